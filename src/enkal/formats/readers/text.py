"""Text tables, as programs write them and as people save them."""

import csv
import re
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import TextIO

import numpy as np

from enkal.errors import InputError
from enkal.formats.cells import COMMENT_MARKS, has_number
from enkal.formats.grid import Grid
from enkal.formats.readers.fixed_width import lined_up
from enkal.formats.source import Source
from enkal.formats.tables.header import HEADER_WITHIN, Header, cells_of, header_among, lack_of_header
from enkal.formats.tables.rows import only_values
from enkal.formats.tables.table import Table

_CHARACTERS_AT_ONCE = 2**17
_MOST_LINES_IN_A_CELL = 100
_NOTES = re.compile(r"not[aei]|comment|remar|memo|bemerk|anmerk|opmerk|komment|coment|observa[cçz]|osserv|uwag|$", re.I)
"""How the title of a column for notes begins, in some languages; or no title."""


def table(source: Source) -> Table:
    source.refuse_if_too_large()
    with source.opened() as file:
        header = _header(source, file)
        file.seek(0)
        deque(islice(file, header.at + 1), maxlen=0)
        lines = _Lines(source, header, file)
        found = only_values(Table(source, header.titles, Grid.joined(lines.grids()), header.separator))
    found.ends_abruptly = lines.ends_abruptly
    if source.by_hand and header.separator == "," and not source.form.decimal:
        _refuse_split_numbers(found)
    return found


def _header(source: Source, file: TextIO) -> Header:
    """Its `at` counts all the file's lines. A table without one gets one without titles, above its first line."""
    form = source.form
    filled = ((at, _clean(line)) for at, line in enumerate(file) if at >= form.skip and line.strip(' \t\n,;"\ufeff'))
    head = dict(islice(filled, HEADER_WITHIN))
    lines = list(head.values())
    if not lines:
        raise InputError(f"{source.name} is empty after line {form.skip}" if form.skip else f"{source.name} is empty")
    if not source.names:
        first = next((line for line in lines if not line.lstrip().startswith(form.comment or COMMENT_MARKS)), lines[0])
        return Header(min(head) - 1, [], "" if form.widths else form.separator or _separator(first, form.decimal))
    if found := header_among(source, lines):
        return found._replace(at=list(head)[found.at])
    last = deque(chain(head.items(), filled), maxlen=1)[0][1]
    raise lack_of_header(source, lines, last.strip())


def _clean(line: str) -> str:
    """Without its end, a byte-order mark, or the mark with which DOS ends a file."""
    return line.rstrip("\n").replace("\ufeff", "").replace("\x1a", "")


def _separator(line: str, decimal: str | None) -> str:
    """That of a row of numbers."""
    line = line.strip(" ")
    blanks_apart = re.search(r"\d\s+[-+\d]", line) and not re.search(r",\s|\d \d\d?:\d\d", line)
    if ";" in line:
        return ";"
    if "," in line and decimal != "," and not blanks_apart:
        return ","
    return "\t" if "\t" in line and " " not in re.sub(r" (?=\d\d?:\d\d)", "", line) else " "


class _Lines:
    """The lines under the header, which it splits into cells."""

    def __init__(self, source: Source, header: Header, file: TextIO) -> None:
        self._source, self._file, self._separator, self._width = source, file, header.separator, len(header.titles)
        self._taken = header.at + 1
        edge = re.escape(self._separator or " ")
        self._ditto = re.compile(rf'(?<![^{edge}])( *)"(?= *(?:{edge}|$))')
        self.ends_abruptly = False

    def grids(self) -> Iterator[Grid]:
        separator, widths = self._separator, self._source.form.widths
        while text := self._file.read(_CHARACTERS_AT_ONCE):
            text += self._file.readline()
            if "\0" in text:
                raise InputError(f"{self._source.name} has NUL bytes, so it is binary or damaged")
            self.ends_abruptly = bool(text.rpartition("\n")[2].strip())
            text, first = _clean(text.removesuffix("\n") + "\0")[:-1], self._taken + 1
            if not widths and separator != " " and '"' not in text:
                yield (grid := Grid.of_lines(text + "\n", separator, first))
                self._taken += len(grid)
                continue
            lines = text.split("\n")
            if widths:
                rows = [cells_of(line, "", widths) for line in lines]
            elif '"' not in text:
                rows = lined_up(self._source, self._width, lines, first)
            elif not (rows := self._regular(lines)):
                yield self._one_by_one(iter(lines))
                continue
            self._taken += len(lines)
            yield Grid.of_rows(rows, first + np.arange(len(rows)))

    def _regular(self, lines: list[str]) -> list[list[str]]:
        """The rows, if each line is a whole one."""
        with suppress(csv.Error):
            rows = list(csv.reader(lines, delimiter=self._separator, skipinitialspace=True, strict=True))
            if len(rows) == len(lines) and set(map(len, rows)) == {self._width}:
                return rows
        return []

    def _one_by_one(self, lines: Iterator[str]) -> Grid:
        rows, numbers = [], []
        for line in lines:
            self._taken += 1
            rows.append(self._single(line) or self._continued(line, chain(lines, map(_clean, self._file))))
            numbers.append(self._taken)
        return Grid.of_rows(rows, numbers)

    def _single(self, line: str) -> list[str]:
        """The cells of a line, unless it leaves a quote open. A quote that is all of its cell is a ditto mark."""
        separator = self._separator
        if not line.strip() or '"' not in line:
            return (line.split() if separator == " " else line.split(separator)) or [""]
        quoted, with_dittos = cells_of(line, separator), cells_of(self._ditto.sub(r'\1""""', line), separator)
        if with_dittos and (not quoted or len(with_dittos) == self._width):
            return with_dittos
        if quoted:
            return quoted
        literal = line.split() if separator == " " else line.split(separator)
        is_comment = line.lstrip().startswith(self._source.form.comment or COMMENT_MARKS)
        return literal if is_comment or (line.count('"') % 2 == 0 and len(literal) == self._width) else []

    def _continued(self, line: str, following: Iterator[str]) -> list[str]:
        """The cells of a row that has line breaks within quotes. An open quote must never swallow other rows."""
        first, is_row = self._taken, self._is_row(line)
        for more in islice(following, _MOST_LINES_IN_A_CELL):
            self._taken += 1
            if self._is_row(more) and (is_row or '"' not in more):
                break
            if cells := cells_of(line := f"{line}\n{more}", self._separator):
                return cells
        raise InputError(f"{self._source.name}, line {first}: a quote is not closed. Check its quotes")

    def _is_row(self, line: str) -> bool:
        """Whether it would be one, if a quote above it had not been left open."""
        cells = line.split(self._separator)
        return len(cells) >= (self._width if '"' in line else 2) and has_number(map(str.strip, cells))


def _refuse_split_numbers(found: Table) -> None:
    """Between commas, 2,5 is two cells. No row is then too long if a column for notes takes up the extra one."""
    grid, last = found.grid, max(found.used, default=0)
    spare = [at for at in range(last + 1, found.width) if _NOTES.match(found.header[at])]
    if last + 1 < found.width and (grid.counts < found.width).any():
        spare.append(last + 1)
    for index in spare:
        initials = grid.initials[grid.positions(found.rows, index)]
        for row in np.flatnonzero((initials >= ord("0")) & (initials <= ord("9"))).tolist():
            cells = grid.row(row)
            pairs = (",".join(cells[at : at + 2]) for at in map(found.index, found.source.columns))
            split = next((pair for pair in pairs if re.fullmatch(r"[-+]?\d+,\d+", pair)), None)
            if split and cells[index].isdigit() and not found.misshapen[row]:
                raise InputError(
                    f"{found.where(row)}: {split} could be one number with a comma in it, or two cells. "
                    'For the first, save the file with semicolons between cells. For the second, set decimal = "."'
                )
