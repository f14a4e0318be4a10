"""Finding the rows of a program's table that have the wanted keys, or that lie on both sides of them."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from enkal.errors import InputError, listing
from enkal.formats.cells import has_number
from enkal.formats.dates import SET_ORDER
from enkal.formats.keys.columns import KeyColumn, key_text
from enkal.formats.keys.equality import combined, common_codes
from enkal.formats.keys.model_time import ModelTime, comparable
from enkal.formats.source import Column
from enkal.formats.tables.table import Table
from enkal.linalg.backend import Floats, Indices


class _Span(NamedTuple):
    """For each wanted key, where the rows that have it begin and end among the rows in the order of their keys."""

    begins: Indices
    ends: Indices


class KeyedRows:
    """`wanted` has equally long columns, by the table's names for them. Other rows of the table are ignored.

    A key that lies between two rows in the column `along` gets the value on the straight line between them.
    """

    def __init__(
        self, table: Table, wanted: Mapping[Column, KeyColumn], time: ModelTime | None, along: Column | None = None
    ) -> None:
        self._along = along
        self._table, self._names, self._asked = table, list(wanted), list(wanted.values())
        pairs = [comparable(column, table.keys(table.index(name)), time) for name, column in wanted.items()]
        self._wanted, self._found = [pair[0] for pair in pairs], [pair[1] for pair in pairs]
        self._count = len(self._wanted[0])
        self._codes = common_codes([self._wanted, self._found])
        keys = combined(self._codes, self._count + len(table))
        needed = np.isin(keys[self._count :], keys[: self._count]) if along is None else True
        usable = table.rows[needed & ~table.misshapen]
        self._order = usable[np.argsort(keys[self._count :][usable], kind="stable")]
        self._keys, self._sorted = keys[self._count :], keys[self._count :][self._order]
        self._span = self._span_of(keys[: self._count])

    def every(self) -> Indices:
        """The rows with the first wanted key, of which there must be one."""
        if self._span.begins[0] == self._span.ends[0]:
            raise self._lacking(0)
        return self._order[self._span.begins[0] : self._span.ends[0]]

    def numbers(self, indices: Indices, optional: Any) -> tuple[Floats, Indices]:
        """The number for each wanted key, from the column at its index; and the rows that were read.

        Where `optional` is true, any fault gives NaN.
        """
        begins, ends = self._span
        found, between = ends > begins, np.zeros(self._count, bool)
        values, read = np.full(self._count, np.nan), [self._order[begins[found]]]
        if self._along is not None and not found.all():
            between, below, above, share = self._neighbours(self._names.index(self._along), ~found, optional)
            low, high = (self._numbers(rows, between, indices, optional) for rows in (below, above))
            values[between], read = low + share * (high - low), [*read, below, above]
        if (lacking := ~(found | between | optional)).any():
            raise self._lacking(int(lacking.argmax()))
        values[found] = self._numbers(read[0], found, indices, optional)
        return values, np.concatenate(read)

    def _span_of(self, keys: Indices) -> _Span:
        return _Span(np.searchsorted(self._sorted, keys, "left"), np.searchsorted(self._sorted, keys, "right"))

    def _numbers(self, rows: Indices, wanted: Any, indices: Indices, optional: Any) -> Floats:
        """From these rows. Any others that have their keys must repeat their values."""
        table, indices, optional = self._table, indices[wanted], optional[wanted]
        values = np.empty(len(rows))
        values[optional] = table.numbers_or_nan(rows[optional], indices[optional])
        values[~optional] = table.numbers(rows[~optional], indices[~optional])
        begins, ends = self._span_of(self._keys[rows])
        repeated = np.flatnonzero(ends - begins > 1)
        cases, inverse = np.unique(np.stack([begins, ends, indices])[:, repeated], axis=1, return_inverse=True)
        for case, (begin, end, index) in enumerate(cases.T.tolist()):
            twins = self._order[begin:end]
            numbers = table.numbers_or_nan(twins, index)
            if (differing := ~np.isnan(numbers) if np.isnan(numbers[0]) else numbers != numbers[0]).any():
                if not optional[affected := repeated[inverse.ravel() == case]].all():
                    named = self._named([table.keys(table.index(name)) for name in self._names], twins[0])
                    second = table.where(twins[differing.argmax()])
                    raise InputError(f"{second}: a second row with {named}, after {table.line(twins[0])}")
                values[affected] = np.nan
        return values

    def _neighbours(self, along: int, sought: Any, optional: Any) -> tuple[Any, Indices, Indices, Floats]:
        """Which keys have a row on each side with their other keys; those rows; and how far they are from the first."""
        wanted, found, count = self._wanted[along], self._found[along], self._count
        groups = combined(self._codes[:along] + self._codes[along + 1 :], count + len(found))
        places = np.concatenate([wanted.values[wanted.codes], found.values[found.codes]])
        readable = np.isfinite(places[count:]) & ~self._table.misshapen & (wanted.kind == found.kind)
        ranks = combined([groups, np.unique(places, return_inverse=True)[1]], len(places))
        rows = np.flatnonzero(readable)[np.argsort(ranks[count:][readable], kind="stable")]
        after = np.searchsorted(ranks[count:][rows], ranks[:count])
        between = sought & np.isfinite(places[:count]) & (after > 0) & (after < len(rows))
        below, above = rows[after[between] - 1], rows[after[between]]
        group = groups[:count][between]
        usable = (groups[count + below] == group) & (groups[count + above] == group)
        for row in np.flatnonzero(~readable).tolist():
            bridged = usable & (np.minimum(below, above) < row) & (row < np.maximum(below, above))
            if (bridged := bridged & (group == groups[count + row])).any() and self._was_a_row(row, along):
                if not optional[between][bridged].all():
                    self._table.refuse_misshapen(np.array([row]), 0)
                    name = self._names[along]
                    raise InputError(f"{self._table.where(row)}: {found.text(row)!r} is no value of {name}")
                usable &= ~bridged
        between[between], below, above = usable, below[usable], above[usable]
        low, high = places[count + below], places[count + above]
        return between, below, above, (places[:count][between] - low) / (high - low)

    def _was_a_row(self, row: int, along: int) -> bool:
        """Whether a line that cannot be read is a damaged row, and not a remark among the rows."""
        table, found = self._table, self._found[along]
        if table.misshapen[row]:
            return bool(np.isfinite(found.values[found.codes[row]]))
        return has_number(table.grid.row(row))

    def _named(self, columns: list[KeyColumn], row: int) -> str:
        return ", ".join(f"{name} = {_shown(column, row)}" for name, column in zip(self._names, columns, strict=True))

    def _lacking(self, at: int) -> InputError:
        table, named = self._table, self._named(self._asked, at)
        where = f"{table.name}, which ends at {table.line(-1)}," if table.row_word == "line" else table.name
        return InputError(f"{where} has no row with {named}{self._why_not(at)}")

    def _why_not(self, at: int) -> str:
        table = self._table
        same = [codes[self._count :] == codes[at] for codes in self._codes]
        for row in np.flatnonzero(table.misshapen & (same[0] | table.misshapen.all()))[:1]:
            try:
                table.refuse_misshapen(np.array([row]), 0)
            except InputError as error:
                return f" ({error})"
        same = [each & ~table.misshapen for each in same]
        lacking = [key for key in range(len(same)) if not same[key].any()]
        numeric = [key for key, column in enumerate(self._wanted) if column.kind != "names"]
        for key in (lacking or numeric[::-1])[:1]:
            others = np.all([~table.misshapen, *same[:key], *same[key + 1 :]], axis=0)
            return self._about(key, at, others if others.any() else ~table.misshapen)
        return ""

    def _about(self, key: int, at: int, rows: Any) -> str:
        """How one key of a wanted row compares with those of these rows."""
        name, wanted, found = self._names[key], self._wanted[key], self._found[key].at(rows)
        if wanted.kind != found.kind and (doubt := wanted.at([at]).unread_date() or found.unread_date()):
            return f". In {doubt} it is not plain which number is the day. {SET_ORDER}"
        if wanted.kind != found.kind and "names" not in (wanted.kind, found.kind):
            setting = "time_zone" if wanted.is_dates and found.is_dates else "start and time_unit"
            return f". Its {name} holds {found.kind}, but {wanted.kind} are wanted. Set {setting}"
        value, values = wanted.values[wanted.codes[at]], found.values[found.codes]
        with suppress(ValueError):  # there may be no numbers to compare
            nearest = int(np.nanargmin(np.abs(values - value)))
            if values[nearest] == value:
                return f". It has {found.text(nearest)}, but spellings of this number stand for different rows"
            counted = "" if wanted.kind == self._asked[key].kind else f", which is the model's time {value:.8g}"
            advice = ""
            if np.nanmin(values) < value < np.nanmax(values):
                advice = f". For values between rows, set interpolate = {name!r}" if self._along is None else ""
            elif self._along == name:
                advice = ", and nothing is extrapolated"
            return f"{counted}. The nearest {name} is {_shown(found, nearest)}{advice}"
        texts = list(dict.fromkeys(map(found.texts.__getitem__, found.codes.tolist())))
        return f". {name} is one of {listing(map(repr, texts), len(texts))}"


def _shown(column: KeyColumn, row: int) -> str:
    text = column.text(row)
    with suppress(ValueError):
        return key_text(float(text)) if "e" in text.lower() and "." in text else text
    return text
