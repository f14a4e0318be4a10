"""Reading a run's outputs from the files that it wrote."""

import math
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import fields
from itertools import islice
from pathlib import Path, PurePath
from typing import Any

import numpy as np

from enkal.errors import InputError, counted, whole_number
from enkal.formats.dates import SET_ORDER
from enkal.formats.keys import wide
from enkal.formats.keys.columns import KeyColumn
from enkal.formats.keys.equality import may_be_among, told_apart
from enkal.formats.keys.matching import KeyedRows
from enkal.formats.keys.model_time import ModelTime, comparable
from enkal.formats.listings import numbers_after
from enkal.formats.registry import TEXT, format_named, format_of, read_table
from enkal.formats.source import Column, Source, TableFormat
from enkal.formats.tables.table import Table
from enkal.linalg.backend import Flags, Floats, Indices

_KEYS_AT_ONCE = 10_000
_ROWS_COMPARED = 1000
"""With the last one, to see how many digits a program writes."""


class Output:
    """Where a program leaves one array of outputs.

    Args:
        file: Its path in the run's folder; "stdout.txt" is what the program printed. A name that ends in .json, .npy,
            .nc or .xlsx is read as such, and any other as a text table.
        column: In a table, a name in the header or a position from 1. In NetCDF, a variable. In JSON, a key, with dots
            between nested ones. By default, every number in the file, row by row. If there is a column for each value
            of a key, it is the pattern of their names, such as "{well}" or "head_{well}".
        keys: Picks and orders a table's rows. It maps each key column to its value for every observation, as in
            `{"well": wells, "time": times}`. Other rows are ignored.
        where: Takes only the rows with these values, as in `{"well": "W1"}`. Without `keys`, it takes them all.
        optional: Positions among `keys` at which a missing or faulty row gives NaN, and fails no run.
        interpolate: One of `keys`, such as "time". A value between two rows is then interpolated linearly. One outside
            the rows still fails the run.
        start: The date at which the model's time is 0, if one side has dates and the other numbers.
        time_unit: What the model's time counts, such as "days".
        after: In place of `column`, a label such as "MASS RECOVERY". It takes the first number that follows the label
            on its line, from each line that has one.
        shape: The array's shape. By default it is that of the data; for a forecast, that which is found.
        table: How the table is written, where it does not show that: `separator`, `decimal`, `thousands`, `widths`,
            `skip`, `unit_rows`, `comment`, `dates`, `time_zone`, `time_of_day`, `sheet`, `encoding`; and `no_data`,
            a value or a list that fails the run.
    """

    def __init__(
        self,
        file: str | PurePath,
        column: Column | None = None,
        *,
        keys: Mapping[Column, Sequence[Any] | KeyColumn] | None = None,
        where: Mapping[Column, Any] | None = None,
        optional: Collection[int] = (),
        interpolate: Column | None = None,
        start: Any = None,
        time_unit: str | None = None,
        after: str | None = None,
        shape: int | Sequence[int] | None = None,
        **table: Any,
    ) -> None:
        self.file = inside_folder("an output's file", file)
        self.column = column if column is None else _column("column", column)
        self.shape = None if shape is None else tuple(whole_number("shape", n, 1) for n in np.ravel(shape).tolist())
        if unknown := table.keys() - {each.name for each in fields(TableFormat)}:
            raise InputError(f"Output has no option {min(unknown)!r}")
        self.form = TableFormat(**table)
        self._is_keyed, self._after, self._interpolate = bool(keys), after, interpolate
        self.keys = self._key_columns(keys or {}, where or {})
        """Each key column's value for every observation, those of `where` included."""
        self._optional = np.isin(np.arange(max(map(len, self.keys.values()), default=0)), list(optional))
        self._time = None if start is None and time_unit is None else ModelTime(start, time_unit, self.form)
        if self.keys and (column is None or not is_table(self.file)):
            raise InputError(f"keys pick rows from a column of a table, so {self.file} must be a table with a column")
        if after is not None and not (isinstance(after, str) and after.strip() and not column and is_text(self.file)):
            raise InputError(f"after must be a label in a text file, and takes the place of column; it is {after!r}")
        self._check_interpolation(keys or {})

    def _key_columns(self, keys: Mapping[Column, Any], where: Mapping[Column, Any]) -> dict[Column, KeyColumn]:
        columns = [KeyColumn.given(values, self.form) for values in keys.values()]
        if len(lengths := set(map(len, columns))) > 1 or 0 in lengths:
            raise InputError(f"the keys of {self.file} need equal lengths above 0; they have {list(map(len, columns))}")
        fixed = [KeyColumn.given(value, self.form) for value in where.values()]
        if any(len(each) != 1 for each in fixed) or where.keys() & keys.keys():
            raise InputError(f"where takes one value for each column that is not among keys, not {where!r}")
        columns = [each.at(np.zeros(max(lengths, default=1), int)) for each in fixed] + columns
        names = [_column("a key column", name) for name in (*where, *keys)]
        return dict(zip(names, told_apart(columns), strict=True))

    def _check_interpolation(self, keys: Collection[Column]) -> None:
        along = self._interpolate
        if along is not None and not any(along == key for key in keys if key not in wide.keys_in(self.column, keys)):
            raise InputError(f"interpolate must name one of the keys of the rows, {list(keys)}, not {along!r}")
        for name, column in self.keys.items():
            if (self._time or name == along) and (doubt := column.unread_date()):
                raise InputError(f"in {doubt} it is not plain which number is the day. {SET_ORDER}")
            if name == along and column.kind == "names":
                raise InputError(f"interpolate needs numbers or dates, but {name} is {column.text(0)!r}")

    def identity(self, *, with_rows: bool = True) -> str:
        """It stays the same when a version adds a setting, so that stores keep opening."""
        rows = map(repr, zip(*(column.identity() for column in self.keys.values()), strict=True))
        blocks = iter(lambda: ", ".join(islice(rows, _KEYS_AT_ONCE)), "")
        picked = []
        if with_rows:
            picked = [repr(list(self.keys)), f"[{', '.join(blocks)}]" if self._is_keyed else next(rows, "()")]
        before, after = (self.file, self.column), (self._after, self.shape, self.form)
        stated = f"({', '.join([*map(repr, before), *picked, *map(repr, after)])})"
        further = {"interpolate": self._interpolate, "time": self._time} | self.form.further_settings()
        return stated + "".join(f" {name}={value!r}" for name, value in further.items() if value is not None)

    def read(self, folder: Path, shape: tuple[int, ...] | None = None) -> Floats:
        """Raises `InputError`, naming the file and the line, if the values are not all there."""
        if not (path := folder / self.file).is_file():
            raise InputError(f"the program wrote no {self.file}")
        source, where = self._source(path), self.file
        if self._after:
            values, where = np.squeeze(numbers_after(source, self._after)), f"{self.file}, after {self._after!r},"
        elif (reader := format_of(source).array) and not self.keys:
            values = reader(source)
            if (marked := self.form.is_no_data(values)).any():
                raise InputError(f"{self.file} holds the no-data value {values[marked][0]:g}")
        else:
            table = read_table(source)
            values, where = self._from_table(table), f"{self.file}, which ends at {table.line(-1)},"
        shape = shape if self.shape is None else self.shape
        if shape is None:
            return values
        if values.size != math.prod(shape):
            raise InputError(f"{where} has {counted(values.size, 'value')}, but {math.prod(shape):,} are expected")
        found, wanted = (tuple(n for n in dimensions if n != 1) for dimensions in (values.shape, shape))
        if len(found) > 1 < len(wanted) and found != wanted:
            raise InputError(f"{self.file} has shape {values.shape}, but {shape} is expected")
        return values.reshape(shape)

    def _source(self, path: Path) -> Source:
        across = wide.keys_in(self.column, self.keys)
        row_keys = [key for key in self.keys if key not in across]
        columns = [self.column] if self.column else []
        if across:  # the header is known by the rows' keys, or else by the first column that is needed
            needed = int(self._optional.argmin())
            named = any(isinstance(key, str) for key in row_keys)
            columns = [] if named else [wide.title(str(self.column), self.keys, needed)]
        return Source(path, self.file, self.form, columns, row_keys, is_wanted=self._is_wanted)

    def _is_wanted(self, key: Column, cells: list[str]) -> Flags:
        if key == self._interpolate or key not in self.keys:
            return np.ones(len(cells), bool)
        return may_be_among(*comparable(self.keys[key], KeyColumn.given(cells, self.form), self._time))

    def _from_table(self, table: Table) -> Floats:
        if not self.column:
            return _every_number(table)
        row_keys, rows = {key: self.keys[key] for key in table.source.keys}, table.rows
        indices = self._indices(table)
        if self._is_keyed and row_keys:
            keyed = KeyedRows(table, row_keys, self._time, self._interpolate)
            values, rows = keyed.numbers(np.maximum(indices, 0), self._optional)
        elif self._is_keyed:
            if len(table) > 1:
                raise InputError(f"{table.where(1)}: there is a second row, but no key to pick one by")
            values = table.numbers(0, np.where(indices < 0, indices.max(), indices), missing_allowed=self._optional)
        else:
            rows = KeyedRows(table, row_keys, self._time).every() if row_keys else rows
            values = table.numbers(rows, indices[0])
        if self._is_keyed:
            values[indices < 0] = np.nan
        if len(table) - 1 in rows and table.grid.counts[-1] - 1 in indices:
            _refuse_a_cut_number(table)
        return values[0, ...] if values.size == 1 else values

    def _indices(self, table: Table) -> Indices:
        """That of the column for each observation."""
        assert self.column
        if not (across := wide.keys_in(self.column, self.keys)):
            return np.full(max(len(self._optional), 1), table.index(self.column))
        indices = wide.columns_for(table, str(self.column), {key: self.keys[key] for key in across}, self._optional)
        table.used += np.unique(indices[indices >= 0]).tolist()
        return indices


def is_table(file: str) -> bool:
    return format_named(file).table is not None


def is_text(file: str) -> bool:
    return format_named(file) is TEXT


def inside_folder(what: str, path: Any) -> str:
    """A relative path that cannot lead out of a run's folder."""
    pure = PurePath(path) if isinstance(path, str | PurePath) else PurePath()
    if pure.anchor or ".." in pure.parts or not pure.parts:
        raise InputError(f"{what} must be a path inside the run's folder, not {path!r}")
    return pure.as_posix()


def _column(what: str, column: Any) -> Column:
    return column if isinstance(column, str) else whole_number(what, column, 1)


def _every_number(table: Table) -> Floats:
    """As a matrix, if the rows are equally long. A separator at the end of a line begins no further cell."""
    grid = table.grid
    counts = grid.counts - (grid.initials[grid.firsts + grid.counts - 1] == 0)
    rows = np.repeat(table.rows, counts)
    values = table.numbers(rows, np.arange(len(rows)) - np.repeat(np.cumsum(counts) - counts, counts))
    _refuse_a_cut_number(table)
    if len(table) > 1 and counts.min() == counts.max() > 1:
        return values.reshape(len(table), -1)
    return values[0, ...] if values.size == 1 else values


def _refuse_a_cut_number(table: Table) -> None:
    """Many programs write no last line end, so that alone shows nothing. With a stump of a number, it does."""
    grid, last = table.grid, table.grid.row(len(table) - 1)
    if not (table.ends_abruptly and last[-1]):
        return
    rows = np.flatnonzero(grid.counts[:-1] >= len(last))[-_ROWS_COMPARED:]
    above = list(grid.texts(grid.positions(rows, len(last) - 1))) if len(table) > 1 else last[:-1]
    *others, tail = (re.sub(r"^[+-]?\d*", "", cell) for cell in (*above, last[-1]))
    if len(others) < 2 or tail == ".0":
        return
    fixed_format = len(set(map(len, others))) == 1 and all(
        re.fullmatch(r"[.,]\d{1,9}[ED][+-]\d+", other.upper()) for other in others
    )
    if min(map(len, others)) - len(tail) >= (1 if fixed_format else 3):
        raise InputError(f"{table.where(-1)}: the file is cut short in the number {last[-1]}")
