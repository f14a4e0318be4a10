"""Finding the header among the first lines of a table, and with it the separator."""

import csv
from collections.abc import Iterator, Sequence
from difflib import get_close_matches
from itertools import accumulate
from typing import NamedTuple

from enkal.errors import InputError, listing
from enkal.formats.cells import has_number, plain
from enkal.formats.source import Source

HEADER_WITHIN = 100
"""Lines that are not blank. A logger's preamble takes some dozens."""

_SEPARATORS = (";", "\t", ",", "|", " ")
_ROWS_WITHIN = 5
"""Lines below the header. Units and rules may come first."""


class Header(NamedTuple):
    at: int
    """Its index among the lines that were searched."""
    titles: list[str]
    separator: str


def cells_of(line: str, separator: str, widths: Sequence[int] | None = None) -> list[str]:
    """There are none if the line's quotes do not pair up."""
    if widths:
        return [line[end - width : end].strip() for width, end in zip(widths, accumulate(widths), strict=True)]
    if separator == " ":
        line = line.replace("\t", " ").strip()
    try:
        return list(map(str.strip, next(csv.reader([line], delimiter=separator, skipinitialspace=True, strict=True))))
    except csv.Error:
        return []


def header_among(source: Source, lines: Sequence[str]) -> Header | None:
    """A title may mention every wanted name too, so it is the last such line above the first row of numbers."""
    wanted, found = set(map(plain, source.names)), None
    for at, line in enumerate(lines):
        if found and has_number(cells_of(line, found.separator, source.form.widths)):
            break
        for separator, titles in _readings(source, line):
            if wanted <= set(map(plain, titles)):
                found = Header(at, titles, separator)
                break
    return found


def lack_of_header(source: Source, lines: Sequence[str], last_line: str) -> InputError:
    """A program that gave up often says why in its `last_line`."""
    if not (titles := _likeliest(source, lines)):
        return InputError(
            f"{source.name} has no table with a column {source.names[0]!r}. Its last line is {last_line[:120]!r}"
        )
    by_plain = {plain(title): title for title in titles}
    lacking = [name for name in source.names if plain(name) not in by_plain]
    close = [by_plain[each] for name in lacking for each in get_close_matches(plain(name), by_plain, 1, 0.45)]
    guess = f". Did you mean {' and '.join(map(repr, close))}?" if len(close) == len(lacking) else ""
    if not source.by_hand and len(lacking) == 2 and lacking[0] in source.columns and lacking[1] in source.keys:
        guess += f'{" " if guess else ". "}If there is a column for each {lacking[1]}, set column = "{{{lacking[1]}}}"'
    return InputError(
        f"{source.name} has no column {' or '.join(map(repr, lacking))}, only {listing(titles, len(titles), 12)}{guess}"
    )


def _likeliest(source: Source, lines: Sequence[str]) -> list[str]:
    """A line of words with rows of as many cells below it; or else one that has some of the wanted names."""
    wanted = set(map(plain, source.names))
    best: tuple[tuple[bool, int, int], list[str]] = ((False, 0, len(max(lines, key=len))), [])
    for at, line in enumerate(lines):
        for separator, cells in _readings(source, line):
            below = (cells_of(other, separator, source.form.widths) for other in lines[at + 1 : at + _ROWS_WITHIN])
            row = next(filter(has_number, below), [])
            titles = [title for title in cells if title]
            heads_rows = len(titles) <= len(row) <= len(cells) and not has_number(cells)
            if (rank := (heads_rows, len(wanted & set(map(plain, titles))), len(titles))) > best[0]:
                best = rank, titles
    return best[1]


def _readings(source: Source, line: str) -> Iterator[tuple[str, list[str]]]:
    """The ways to read a line as a header. NumPy, COMSOL and others write one as a comment."""
    if widths := source.form.widths:
        yield "", cells_of(f" {line[1:]}" if line.startswith("#") else line, "", widths)
        return
    line = line.strip(" ")
    bare = line.lstrip("#%!")
    for separator in source.form.separator or [each for each in _SEPARATORS if each in line] + [";"]:
        is_comment = bare.startswith(" ") or (separator == " " and line.startswith("#"))
        yield separator, cells_of(bare if is_comment else line, separator)
        if bare != line:
            yield separator, cells_of(line if is_comment and separator != " " else bare, separator)
