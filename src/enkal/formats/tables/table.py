"""A table's cells, and the numbers and keys that they hold. A fault is reported with its file and line."""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from enkal.errors import InputError
from enkal.formats.cells import MISSING, has_number, parsed, plain, why_no_number
from enkal.formats.grid import Grid, Spellings
from enkal.formats.keys.columns import KeyColumn
from enkal.formats.source import Column, Source
from enkal.formats.tables.notation import Notation, decimal_shown, possible_thousands_point
from enkal.linalg.backend import Floats, Indices

_DITTO = re.compile(r"[\"\u201c\u201d\u3003]|''|,,|ditto|do\.|-+\s?\"\s?-+", re.I)
_LIMIT_SIGNS = {"<": -1, "\u2264": -1, ">": 1, "\u2265": 1}
_BEFORE_A_LIMIT = "".join(_LIMIT_SIGNS) + "= "
_SHAPE_HINTS = {
    ",": ". Decimal commas need quotes or another separator",
    " ": ". Blanks are taken to separate them. For columns of fixed width, set widths",
}


class Table:
    """Rows and the indices of columns count from 0.

    Args:
        source: What was asked for.
        header: The columns' names, or none.
        grid: The rows of values.
        separator: What stood between the cells, if the file is text.
        row_word: What a message calls the places that `grid.lines` counts.
    """

    def __init__(self, source: Source, header: list[str], grid: Grid, separator: str = "", row_word: str = "line"):
        self.source, self.name, self.header, self.grid = source, source.name, header, grid
        self.separator, self.row_word = separator, row_word
        self.ends_abruptly = False
        """Whether the last line has no line end."""
        self._named: dict[str, list[int]] = {}
        for at, title in enumerate(header):
            self._named.setdefault(plain(title), []).append(at)
        self.used = [self.index(column) for column in source.used]
        """The columns that may show the decimal mark. Nothing is concluded from the others."""
        self._notations: dict[tuple[int, ...], Notation] = {}
        self._keys: dict[int, KeyColumn] = {}

    def __len__(self) -> int:
        return len(self.grid)

    @property
    def rows(self) -> Indices:
        return np.arange(len(self), dtype=np.int32)

    def without(self, rows: Any) -> "Table":
        return Table(self.source, self.header, self.grid.without(rows), self.separator, self.row_word)

    def has(self, name: str) -> bool:
        return plain(name) in self._named

    def index(self, column: Column) -> int:
        if isinstance(column, int):
            return min(column - 1, len(self.grid.initials))  # which is past the end of any row
        found = self._named.get(plain(column), [])
        found = [at for at in found if self.header[at] == column] or found
        if not found:
            raise InputError(f"{self.name} has no column named {column!r}")
        if len(found) > 1:
            raise InputError(f"{self.name} has {len(found)} columns named {column!r}")
        return found[0]

    def line(self, row: int) -> str:
        return f"{self.row_word} {self.grid.lines[row]}"

    def where(self, row: int) -> str:
        return f"{self.name}, {self.line(row)}"

    def cell(self, row: int, index: int) -> str:
        self.refuse_misshapen(np.array([row]), index)
        return next(self.grid.texts(self.grid.positions([row], index)))

    def texts(self, index: int) -> list[str]:
        self.refuse_misshapen(self.rows, index)
        return list(self.grid.texts(self.grid.positions(self.rows, index)))

    @cached_property
    def width(self) -> int:
        """How many columns there are, or 0 if the rows may differ in that."""
        if self.header or not (self.used and self.separator == " " and len(self)):
            return len(self.header)
        return int(np.bincount(self.grid.counts).argmax())

    @cached_property
    def misshapen(self) -> Any:
        """Whether each row's cells fail to line up with the columns."""
        if not self.width:
            return np.zeros(len(self), bool)
        faulty, long = (self.grid.counts < self.width) & (self.separator == " "), self.grid.counts > self.width
        faulty[long] = self.grid.lengths(long, self.width) > 0
        return faulty

    def refuse_misshapen(self, rows: Indices, indices: Any) -> None:
        counts = self.grid.counts[rows]
        faulty = self.misshapen[rows] | (indices >= np.maximum(counts, self.width))
        if not faulty.any():
            return
        row, count, index = (np.broadcast_to(each, faulty.shape)[faulty][0] for each in (rows, counts, indices))
        if self.misshapen[row]:
            hint = _SHAPE_HINTS.get(self.separator, "")
            raise InputError(
                f"{self.where(row)}: there are {count} cells, but the table has {self.width} columns{hint}"
            )
        raise InputError(f"{self.where(row)}: there is no column {index + 1}, as the line ends after {count}")

    def numbers_or_nan(self, rows: Any, indices: Any) -> Floats:
        """The cells at `rows` and `indices`, which broadcast against each other. NaN where a cell gives no number."""
        positions, notation = self.grid.positions(rows, indices), self.notation(indices)
        values, done = np.empty(positions.shape), 0
        for texts in self.grid.blocks(positions.ravel()):
            values.ravel()[done : done + len(texts)] = notation.numbers(texts)
            done += len(texts)
        values[self.source.form.is_no_data(values) | self.misshapen[rows]] = np.nan
        return values

    def numbers(self, rows: Any, indices: Any, *, missing_allowed: Any = False) -> Floats:
        """The same, but a cell must hold a number. Where that is allowed, it may say that there is none."""
        self.refuse_misshapen(rows, indices)
        values, notation = self.numbers_or_nan(rows, indices), self.notation(indices)
        lacking = np.isnan(values)
        rows, indices, allowed = (
            np.broadcast_to(each, values.shape)[lacking] for each in (rows, indices, missing_allowed)
        )
        judged = set()
        for at, case in enumerate(zip(self.grid.texts(self.grid.positions(rows, indices)), allowed, strict=True)):
            if case not in judged and (fault := self._fault(int(rows[at]), *case, notation)):
                raise InputError(f"{self.where(rows[at])}: {fault}")
            judged.add(case)
        return values

    def numbers_and_limits(self, index: int) -> tuple[Floats, Any]:
        """A column of measurements, and each one's side: -1 for a cell such as <0.5, 1 for >1500, and otherwise 0."""
        rows, form, sides = self.rows, self.source.form, np.zeros(len(self), np.int8)
        signed, limits = self.grid.rows_beginning(list(_LIMIT_SIGNS), index), dict[int, float]()
        self.refuse_misshapen(rows, index)
        for row, text in zip(signed.tolist(), self.grid.texts(self.grid.positions(signed, index)), strict=True):
            if text[0] in _LIMIT_SIGNS and not form.is_no_data_text(text):
                notation = self.notation(index)
                if (limit := notation.number(number := text.lstrip(_BEFORE_A_LIMIT))) is None:
                    advice = why_no_number(number, notation.decimal) or ". Write its value, or list it under no_data"
                    raise InputError(f"{self.where(row)}: the limit in {text[:40]!r} is not a number{advice}")
                limits[row], sides[row] = limit, _LIMIT_SIGNS[text[0]]
        values = self.numbers(rows[sides == 0], index, missing_allowed=True)
        if limits:
            values = np.insert(values, np.array(list(limits)) - np.arange(len(limits)), list(limits.values()))
        return values, sides

    def keys(self, index: int) -> KeyColumn:
        """A column that says which row is which. In a misshapen row the key is taken from where it would be."""
        if index not in self._keys:
            texts, codes = self.grid.spellings(self.grid.positions(self.rows, index))
            for code, text in enumerate(texts if self.source.by_hand else ()):
                if not text[:1].isdigit() and _DITTO.fullmatch(text):
                    row = int(np.argmax(codes == code))
                    raise InputError(f"{self.where(row)}: {text} is a ditto mark. Write out what it stands for")
            if (notation := self.notation(index)) != Notation() or "," in "".join(texts):
                texts = [self._standard_key(text, notation) for text in texts]
            try:
                self._keys[index] = self._with_times(KeyColumn.of(Spellings(texts, codes), self.source.form))
            except InputError as error:
                raise InputError(f"{self.name}: {error}") from None
        return self._keys[index]

    def notation(self, indices: Any) -> Notation:
        """That of the numbers in these columns."""
        if (columns := tuple(np.unique(indices).tolist())) not in self._notations:
            form = self.source.form
            decimal = form.decimal or {".": ",", ",": "."}.get(form.thousands or "") or self._decimal(columns)
            self._notations[columns] = Notation(decimal, form.thousands)
        return self._notations[columns]

    def _decimal(self, columns: Sequence[int]) -> str:
        if next(self._texts(columns), None) is None:
            return "."
        if shown := decimal_shown(self._texts(columns)):
            return shown
        if self.separator == ",":  # a quoted "1,2" in another column is as likely a list as a number
            return "."
        if (shown := decimal_shown(self._texts(sorted(set(self.used) - set(columns))))) == ",":
            return shown
        # A point elsewhere proves less, as it may be that of a key such as the well 1.1.
        texts, usual = self._texts(columns, all_cells=True), self.separator == ";" and self.source.by_hand and not shown
        may_group = self.separator != " " or self.source.by_hand
        if may_group and (text := possible_thousands_point(texts, usual=usual)):
            row = next(row for row in range(len(self)) if any(cell.endswith(text) for cell in self.grid.row(row)))
            raise InputError(
                f"{self.where(row)}: {text} could be {parsed(text):g} or {text.replace('.', '')}. "
                'Set decimal = "." for the first, or thousands = "." for the second'
            )
        return "."

    def _texts(self, columns: Sequence[int], *, all_cells: bool = False) -> Iterator[str]:
        """Those that have a point or a comma, or else all, with few repeats and without the signs of limits."""
        rows = self.rows[~self.misshapen] if self.misshapen.any() else slice(None)
        for index in columns:
            positions = self.grid.positions(rows, index)
            for texts in self.grid.blocks(positions if all_cells else positions[self.grid.punctuated[positions] > 0]):
                yield from (text.lstrip(_BEFORE_A_LIMIT) for text in dict.fromkeys(texts))

    def _with_times(self, dates: KeyColumn) -> KeyColumn:
        """Dates get the times of day that the file has in a column of their own."""
        if not (dates.is_dates and (column := self.source.form.time_of_day)):
            return dates
        times = self.grid.texts(self.grid.positions(self.rows, self.index(column)))
        texts = [f"{dates.text(row)} {time}".strip() for row, time in enumerate(times)]
        return KeyColumn.of(Spellings.of([texts]), self.source.form)

    def _standard_key(self, text: str, notation: Notation) -> str:
        if (standard := notation.standard(text)) is None and parsed(text) is not None:
            raise InputError(f"{self.name}: the key {text!r} is not a number{why_no_number(text, notation.decimal)}")
        return standard or text

    def _fault(self, row: int, text: str, missing_allowed: bool, notation: Notation) -> str | None:
        """What is wrong with a cell that gave NaN."""
        form, number = self.source.form, notation.number(text)
        if form.is_no_data_text(text) or (number is not None and form.is_no_data(np.array(number))):
            return None if missing_allowed else f"{text} is the no-data value"
        if number is not None:
            return None
        if text.casefold() in MISSING:
            return None if missing_allowed else f"{text!r} is not a number" if text else "a value is missing"
        advice = why_no_number(text, notation.decimal) or self._advice(row, missing_allowed)
        return f"{text[:40]!r} is not a number{advice}"

    def _advice(self, row: int, missing_allowed: bool) -> str:
        if row == 0 and not self.header:
            return ". If this line is a title or a header, name the column or set skip"
        if row == 0 and not has_number(self.grid.row(0)):
            return ". If this line holds units, set unit_rows. If it means that there is no value, set no_data"
        return ". If it means that there is no value, list it under no_data" if missing_allowed else ""
