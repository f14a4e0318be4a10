"""Columns between blanks, in which a number that fills its column touches the one before it."""

import re
from itertools import pairwise

from enkal.errors import InputError
from enkal.formats.cells import COMMENT_MARKS, NUMBER, has_number
from enkal.formats.dates import looks_like_date
from enkal.formats.source import Source

_SIGNS_OF_TOUCHING = [
    re.compile(each)
    for each in (r"-(?<=[\d.]-)\d*+\.", r"\+(?<=[\d.]\+)\d*+\.", r"\.\d++(?:[EeDd][-+]\d++)?\.", r"\*\*")
]
"""Each begins with a fixed character, which makes the search several times quicker than one pattern would."""
_JOINT = re.compile(r"(?<=[\d.*])(?=[-+](?!\d{3}(?![\d.])))|(?<=\d)(?=\*\*)|(?<=\*\*)(?=\d)")
"""A sign begins a number, unless it is that of Fortran's bare exponent, as in 1.0-100. So does a row of stars."""


def lined_up(source: Source, width: int, lines: list[str], first_line: int) -> list[list[str]]:
    """The cells of each line. `width` is the header's number of columns, or 0 if there is none."""
    rows = list(map(str.split, lines))
    if not width and not _may_touch("\n".join(lines)):
        return rows
    if width and set(map(len, rows)) <= {0, width}:
        return rows
    numeric = [at for at, row in enumerate(rows) if row and not row[0].startswith(COMMENT_MARKS)]
    most = width or max((len(rows[at]) for at in numeric), default=0)
    complete = next((lines[at] for at in numeric if len(rows[at]) == most and _is_complete(rows[at])), None)
    for at in numeric:
        row = rows[at]
        if len(row) > most:
            rows[at] = _with_whole_dates(row, width)
        elif len(row) < most:
            parted = _parted_at_signs(row)
            fits = len(parted) == most
            rows[at] = (complete and _cut_like(lines[at], complete)) or (parted if fits or not source.used else row)
        elif not width:
            rows[at] = _parted_if_certain(source, row, first_line + at)
    return rows


def _may_touch(text: str) -> bool:
    return any(pattern.search(text) for pattern in _SIGNS_OF_TOUCHING)


def _is_complete(row: list[str]) -> bool:
    return has_number(row) and not _may_touch(" ".join(row))


def _pieces(cell: str) -> list[str]:
    pieces = _JOINT.split(cell)
    numbers = all(NUMBER.fullmatch(piece) or set(piece) == {"*"} for piece in pieces)
    return pieces if numbers and ("." in cell or "*" in cell) else [cell]


def _parted_at_signs(row: list[str]) -> list[str]:
    return [piece for cell in row for piece in _pieces(cell)]


def _parted_if_certain(source: Source, row: list[str], line: int) -> list[str]:
    """With no header to count the columns, 0.5-1.5 may be a range, and parting it would shift the columns after it."""
    parted: list[str] = []
    for cell in row:
        pieces, position = _pieces(cell), len(parted) + 1
        if len(pieces) > 1 and source.used and not re.search(r"[*EeDd]", cell):
            if position in source.keys:
                pieces = [cell]
            elif any(isinstance(column, int) and column > position for column in source.used):
                raise InputError(f"{source.name}, line {line}: {cell} could be one cell or several. Set widths")
        parted += pieces
    return parted


def _cut_like(line: str, complete: str) -> list[str]:
    """The cells, if they end where those of a complete line do, and have as many decimals."""
    models = list(re.finditer(r"\S+", complete))
    ends = [model.end() for model in models]
    if not {cell.end() for cell in re.finditer(r"\S+", line)} <= set(ends):
        return []
    cells = [line[begin:end].strip() for begin, end in pairwise([0, *ends])]
    alike = (
        cell and (set(cell) == {"*"} or _decimals(cell) == _decimals(model[0]))
        for cell, model in zip(cells, models, strict=True)
    )
    return cells if all(alike) else []


def _decimals(cell: str) -> int:
    return len(cell.partition(".")[2])


def _with_whole_dates(row: list[str], width: int) -> list[str]:
    """A blank between a date and its time of day separates no columns, if the header has too few for that."""
    cells, spare = row[:1], len(row) - width
    for cell in row[1:]:
        if spare and looks_like_date(cells[-1]) and looks_like_date(f"{cells[-1]} {cell}"):
            cells[-1], spare = f"{cells[-1]} {cell}", spare - 1
        else:
            cells.append(cell)
    return cells
