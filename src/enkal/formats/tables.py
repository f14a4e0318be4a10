"""Text tables, as programs write them and as people save them."""

import csv
import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from difflib import get_close_matches
from itertools import islice
from pathlib import Path
from typing import TypeAlias

import numpy as np

from enkal.errors import InputError, listing
from enkal.formats.cells import NUMBER, TableFormat, as_key, cells_of, parsed, plain, reader, why_no_number
from enkal.linalg.backend import Floats

Column: TypeAlias = str | int
"""A name in the header, or a position that counts from 1."""

_SEPARATORS = (";", "\t", ",", " ")
_HEADER_WITHIN, _UNITS_WITHIN = 100, 5
_MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "none")
_DECIMAL_COMMA = re.compile(r"[+-]?\d*,\d+(?:[ed][+-]?\d+)?", re.I)
_NO_VALUES = re.compile(r"\s*(#(?![A-Z]+[/!?])(\s|#|\D*$)|\x1a?$)")  # #N/A and the well #12 are cells, not comments
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")


class Table:
    """The rows of a file, without blank lines, comments after a #, or anything above the header.

    The header is the first line that has every name among `columns`. If none is a name, there is no header.
    """

    def __init__(self, path: Path, name: str, form: TableFormat, columns: Sequence[Column]) -> None:
        self.name, self._form = name, form
        lines = form.lines(path, name)
        self.ends_abruptly = bool(lines[-1].strip())
        """Whether the last line has no line end."""
        self.header: list[str] = []
        start, self._separator = self._beginning(lines, [column for column in columns if isinstance(column, str)])
        self._named: dict[str, list[int]] = {}
        for at, title in enumerate(self.header):
            self._named.setdefault(plain(title), []).append(at)
        self.rows: list[list[str]] = []
        self.lines: list[int] = []
        """The line at which each row ends."""
        self._read(lines, start)
        self._decimal = form.decimal or self._decimal_mark()
        self._width = len(self.header)
        if columns and not self.header and self._separator == " ":
            self._width = Counter(map(len, self.rows)).most_common(1)[0][0]

    def index(self, column: Column) -> int:
        if isinstance(column, int):
            return column - 1
        found = self._named.get(plain(column), [])
        found = [at for at in found if self.header[at] == column] or found
        if len(found) != 1:
            raise InputError(f"{self.name} has {len(found) or 'no'} column{'s' * bool(found)} named {column!r}")
        return found[0]

    def where(self, row: int) -> str:
        return f"{self.name}, line {self.lines[row]}"

    def cell(self, row: int, index: int) -> str:
        """Raises `InputError` if the row's cells do not line up with the columns."""
        cells, blanks = self.rows[row], self._separator == " "
        if self._width and (any(cells[self._width :]) or (blanks and len(cells) < self._width)):
            hint = {
                ",": ". Decimal commas need quotes or another separator",
                " ": ". Blanks are taken to separate them",
            }
            raise InputError(
                f"{self.where(row)}: there are {len(cells)} cells, but the table has {self._width} columns"
                + hint.get(self._separator, "")
            )
        if index >= max(self._width, len(cells)):
            raise InputError(f"{self.where(row)}: there is no column {index + 1}, as the line ends after {len(cells)}")
        return cells[index] if index < len(cells) else ""  # spreadsheets drop empty cells at the end

    def number(self, row: int, index: int, *, missing_allowed: bool) -> float:
        text = self.cell(row, index)
        value = self.parsed(text)
        if value in self._form.marks or text in self._form.marks:
            fault = f"{text} is the no-data value"
        elif value is not None:
            return value
        elif text.casefold() in _MISSING:
            fault = f"{text!r} is not a number" if text else "a value is missing"
        else:
            raise InputError(
                f"{self.where(row)}: {text[:40]!r} is not a number{self._advice(row, text, missing_allowed)}"
            )
        if missing_allowed:
            return math.nan
        raise InputError(f"{self.where(row)}: {fault}")

    def numbers(self, rows: Sequence[int], indices: Sequence[int] | None = None) -> Floats:
        """Those of these rows, one after another: at these indices, or else all. None may be missing."""

        def wanted(row: int) -> Sequence[int]:
            return range(self.filled(row)) if indices is None else indices

        if self._decimal == "." and not self._form.marks:
            with suppress(ValueError, IndexError):  # all at once, if they are plain
                texts: list[str] = []
                for row in rows:
                    texts += map(self.rows[row].__getitem__, wanted(row))
                if all(self._width in (0, len(self.rows[row])) for row in rows) and "_" not in "".join(texts):
                    return np.fromiter(map(float, texts), float, len(texts))
        return np.array([self.number(row, index, missing_allowed=False) for row in rows for index in wanted(row)])

    def filled(self, row: int) -> int:
        """How many cells a row has, not counting what follows a separator at the end of the line."""
        return len(self.rows[row]) - (not self.rows[row][-1])

    def key(self, row: int, index: int) -> float | str:
        """A cell that names something, as a number if it is one."""
        text = self.cell(row, index)
        return as_key(text.replace(",", ".") if self._decimal == "," and self.parsed(text) is not None else text)

    def parsed(self, text: str) -> float | None:
        return parsed(text, self._decimal)

    def _beginning(self, lines: list[str], names: list[str]) -> tuple[int, str]:
        """The index of the first line of values, and the separator."""
        form, wanted = self._form, set(map(plain, names))
        filled = list(islice((at for at in range(form.skip, len(lines)) if lines[at].strip(' \t,;"')), _HEADER_WITHIN))
        found = None
        for at in filled:
            line = lines[at].strip(" ")
            if not names and not _NO_VALUES.match(line):
                return at, form.separator or self._separator_of(line)
            # A title may mention every name too, so the header is the last such line above the first row of numbers.
            if found and _has_number(cells_of(line, found[1])):
                break
            for mark, header in self._as_header(line) if names else ():
                if wanted <= set(map(plain, header)):
                    found, self.header = (at + 1, mark), header
                    break
        if found:
            return found
        if not (filled and names):
            raise InputError(f"{self.name} is empty" + f" after line {form.skip}" * bool(form.skip))
        if not (header := self._likeliest_header([lines[at].strip(" ") for at in filled], wanted)):
            last = next(line.strip() for line in reversed(lines) if line.strip())
            raise InputError(f"{self.name} has no table with a column {names[0]!r}. Its last line is {last[:120]!r}")
        lacking = [name for name in names if plain(name) not in map(plain, header)]
        by_plain = {plain(title): title for title in header}
        close = [by_plain[each] for name in lacking for each in get_close_matches(plain(name), by_plain, 1, 0.45)]
        raise InputError(
            f"{self.name} has no column {' or '.join(map(repr, lacking))}, only {listing(header, len(header), 12)}"
            + f". Did you mean {' and '.join(map(repr, close))}?" * (len(close) == len(lacking))
        )

    def _likeliest_header(self, lines: list[str], wanted: set[str]) -> list[str]:
        """A line of words with rows of as many cells below it; or else one that has some of the wanted names."""
        best: tuple[tuple[bool, int, int], list[str]] = ((False, 0, len(max(lines, key=len))), [])
        for at, line in enumerate(lines):
            for mark, header in self._as_header(line):
                below = (cells_of(other, mark) for other in lines[at + 1 : at + _UNITS_WITHIN])
                row = next(filter(_has_number, below), [])
                titles = [title for title in header if title]
                heads_rows = len(titles) <= len(row) <= len(header) and not _has_number(header)
                if (rank := (heads_rows, len(wanted & set(map(plain, titles))), len(titles))) > best[0]:
                    best = rank, titles
        return best[1]

    def _as_header(self, line: str) -> Iterator[tuple[str, list[str]]]:
        """The ways to read a line as a header. NumPy and others write one as a comment."""
        for mark in self._form.separator or [mark for mark in _SEPARATORS if mark in line] + [";"]:
            yield mark, cells_of(line.removeprefix("#") if mark == " " or line.startswith("# ") else line, mark)
            yield mark, cells_of(line.removeprefix("#"), mark)

    def _separator_of(self, line: str) -> str:
        blanks_apart = re.search(r"\d\s+[-+\d]", line) and not re.search(r",\s", line)
        if ";" in line:
            return ";"
        if "," in line and self._form.decimal != "," and not blanks_apart:
            return ","
        return "\t" if "\t" in line and " " not in line else " "

    def _read(self, lines: list[str], start: int) -> None:
        kept = [at for at in range(start, len(lines)) if not _NO_VALUES.match(lines[at])]
        rows = reader([lines[at] + "\n" for at in kept], self._separator)
        try:
            for row in rows:
                cells = list(map(str.strip, row))
                if any(cells) and cells != self.header:
                    self.rows.append(cells)
                    self.lines.append(kept[rows.line_num - 1] + 1)
        except csv.Error as error:
            raise InputError(f"{self.name}, line {kept[rows.line_num - 1] + 1}: {error}. Check its quotes") from None
        if not self.rows:
            raise InputError(f"{self.name} has no rows of values")

    def _decimal_mark(self) -> str:
        """A comma if some number can only be read with one. 1,234 alone could be either."""
        cells = (cell for row in self.rows if "," in "".join(row) for cell in row if "," in cell)
        return "," if any(_DECIMAL_COMMA.fullmatch(cell) and not _THOUSANDS.fullmatch(cell) for cell in cells) else "."

    def _advice(self, row: int, text: str, missing_allowed: bool) -> str:
        if row == 0 and not self.header:
            otherwise = ". If this line is a title or a header, name the column or set skip"
        elif row == 0 and not _has_number(self.rows[0]):
            otherwise = ". If this line holds units, delete it or put # and a blank before it"
        else:
            otherwise = ". If it means that there is no value, list it under no_data" * missing_allowed
        return why_no_number(text, self._decimal) or otherwise


def _has_number(cells: list[str]) -> bool:
    return any(NUMBER.fullmatch(cell.replace(",", ".")) for cell in cells)
