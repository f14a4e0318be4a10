"""Reading a run's outputs from the files that it wrote."""

import json
import math
import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path, PurePath
from typing import Any

import numpy as np
from numpy.typing import NDArray

from enkal.errors import InputError, counted, whole_number
from enkal.formats.cells import TableFormat, as_key
from enkal.formats.keys import Key, KeyedRows
from enkal.formats.labels import numbers_after
from enkal.formats.tables import Column, Table


class Output:
    """Where a program leaves one array of outputs.

    Args:
        file: Its path in the run's folder; "stdout.txt" is what the program printed. A name that ends in .json or
            .npy is read as such, and any other as a table.
        column: In a table, a name in the header or a position from 1. In JSON, a key, with dots between nested ones.
            By default, every number in the file, row by row.
        keys: Picks and orders a table's rows. It maps each key column to its value for every observation, as in
            `{"well": wells, "time": times}`. Other rows are ignored.
        where: Takes only the rows with these values, as in `{"well": "W1"}`. Without `keys`, it takes them all.
        optional: Positions among `keys` at which a missing or faulty row gives NaN, and fails no run.
        after: In place of `column`, a label such as "MASS RECOVERY". It takes the first number that follows the label
            on its line, from each line that has one.
        shape: The array's shape. By default it is that of the data; for a forecast, that which is found.
        table: `separator`, `decimal`, `skip`, `encoding`, and `no_data`, a value or a list that fails the run.
    """

    def __init__(
        self,
        file: str | PurePath,
        column: Column | None = None,
        *,
        keys: Mapping[Column, Sequence[Any]] | None = None,
        where: Mapping[Column, Any] | None = None,
        optional: Collection[int] = (),
        after: str | None = None,
        shape: int | Sequence[int] | None = None,
        **table: Any,
    ) -> None:
        self.file = inside_folder("an output's file", file)
        self.column = column if column is None or isinstance(column, str) else whole_number("column", column, 1)
        self.shape = None if shape is None else tuple(whole_number("shape", n, 1) for n in np.ravel(shape).tolist())
        if unknown := table.keys() - vars(TableFormat()).keys():
            raise InputError(f"Output has no option {min(unknown)!r}")
        self.form = TableFormat(**table)
        keys, where = keys or {}, where or {}
        self.key_columns = [
            key if isinstance(key, str) else whole_number("a key column", key, 1) for key in (*where, *keys)
        ]
        if self.key_columns and (column is None or not is_table(self.file)):
            raise InputError(f"keys pick rows from a column of a table, so {self.file} must be a table with a column")
        if after is not None and not (isinstance(after, str) and after.strip() and not column and is_table(self.file)):
            raise InputError(f"after must be a label in a text file, and takes the place of column; it is {after!r}")
        columns = list(map(_as_keys, keys.values()))
        if len(set(map(len, columns))) > 1:
            raise InputError(f"the keys of {self.file} need equal lengths; they have {list(map(len, columns))}")
        self._where: Key = tuple(as_key(str(value).strip()) for value in where.values())
        self.keys: list[Key] = [(*self._where, *key) for key in zip(*columns, strict=True)]
        self._optional, self._after = frozenset(optional), after

    def identity(self) -> str:
        return repr(
            (self.file, self.column, self.key_columns, self.keys or self._where, self._after, self.shape, self.form)
        )

    def read(self, folder: Path, shape: tuple[int, ...] | None = None) -> NDArray[np.float64]:
        """Raises `InputError`, naming the file and the line, if the values are not all there."""
        path, where = folder / self.file, self.file
        if not path.is_file():
            raise InputError(f"the program wrote no {self.file}")
        if not is_table(self.file):
            values = self._from_array(path)
        elif self._after:
            values = np.squeeze(numbers_after(path, self.file, self._after, self.form))
            where = f"{self.file}, after {self._after!r},"
        else:
            table = Table(path, self.file, self.form, [self.column, *self.key_columns] if self.column else [])
            values, where = self._from_table(table), f"{self.file}, which ends at line {table.lines[-1]},"
        shape = shape if self.shape is None else self.shape
        if shape is None:
            return values
        if values.size != math.prod(shape):
            raise InputError(f"{where} has {counted(values.size, 'value')}, but {math.prod(shape):,} are expected")
        found, wanted = (tuple(n for n in dimensions if n != 1) for dimensions in (values.shape, shape))
        if len(found) > 1 < len(wanted) and found != wanted:
            raise InputError(f"{self.file} has shape {values.shape}, but {shape} is expected")
        return values.reshape(shape)

    def _from_array(self, path: Path) -> NDArray[np.float64]:
        try:
            if binary := self.file.lower().endswith(".npy"):
                found = np.load(path, allow_pickle=False)
                found = found[..., self.column - 1] if isinstance(self.column, int) else found
            else:
                found = json.loads(path.read_bytes())
            found = _inside(found, self.column) if isinstance(self.column, str) else found
            if isinstance(found, dict):
                raise InputError(f"it holds the keys {list(found)[:12]}; name one")
            values = np.asarray(found).astype(float, casting="same_kind") if binary else np.array(found, float)
        except (ValueError, TypeError, OverflowError, EOFError, IndexError, RecursionError) as error:
            raise InputError(f"{self.file} cannot be read: {error}") from None
        for mark in self.form.marks:
            if not isinstance(mark, str) and (values == mark).any():
                raise InputError(f"{self.file} holds the no-data value {mark}")
        return values

    def _from_table(self, table: Table) -> NDArray[np.float64]:
        gaps: dict[int, float] = {}
        rows: Sequence[int] = range(len(table.rows))
        index = table.index(self.column) if self.column else None
        if self.keys and index is not None:
            keyed = KeyedRows(table, self.key_columns)
            rows = [keyed.one(key, index) for at, key in enumerate(self.keys) if at not in self._optional]
            for at in sorted(self._optional):
                gaps[at] = math.nan
                with suppress(InputError):
                    gaps[at] = table.number(keyed.one(self.keys[at], index), index, missing_allowed=True)
        elif self._where:
            rows = KeyedRows(table, self.key_columns).every(self._where)
        values: NDArray[Any] = table.numbers(rows, None if index is None else [index])
        if gaps:
            values = np.insert(values, np.array(list(gaps)) - np.arange(len(gaps)), list(gaps.values()))
        if (
            table.ends_abruptly
            and table.rows[-1][-1]
            and len(table.rows) - 1 in rows
            and index in (None, len(table.rows[-1]) - 1)
        ):
            _refuse_a_cut_number(table)
        widths = set() if self.column else set(map(table.filled, rows))
        if len(widths) == 1 and len(table.rows) > 1 < min(widths):
            return values.reshape(len(table.rows), -1)
        return values[0, ...] if values.size == 1 else values


def is_table(file: str) -> bool:
    return not file.lower().endswith((".json", ".npy"))


def inside_folder(what: str, path: Any) -> str:
    """A relative path that cannot lead out of a run's folder."""
    pure = PurePath(path) if isinstance(path, str | PurePath) else PurePath()
    if pure.anchor or ".." in pure.parts or not pure.parts:
        raise InputError(f"{what} must be a path inside the run's folder, not {path!r}")
    return pure.as_posix()


def _as_keys(values: Any) -> list[float | str]:
    return [as_key(str(value).strip()) for value in np.ravel(np.array(values, object))]


def _inside(found: Any, key: str) -> Any:
    """A value in nested objects, or in each of a list of them."""
    if isinstance(found, list):
        return [_inside(item, key) for item in found]
    if isinstance(found, dict) and key in found:
        return found[key]
    first, dot, rest = key.partition(".")
    if dot and isinstance(found, dict) and first in found:
        return _inside(found[first], rest)
    raise InputError(f"it has no key {key!r}" + (f", only {list(found)[:12]}" if isinstance(found, dict) else ""))


def _refuse_a_cut_number(table: Table) -> None:
    """Many programs write no last line end, so that alone shows nothing. With a stump of a number, it does."""
    last = table.rows[-1]
    above = (
        [row[len(last) - 1] for row in table.rows[:-1] if len(row) >= len(last)] if len(table.rows) > 1 else last[:-1]
    )
    *others, tail = (re.sub(r"^[+-]?\d*", "", cell) for cell in (*above, last[-1]))
    if len(others) < 2 or tail == ".0":
        return
    fixed_format = len(set(map(len, others))) == 1 and all(
        re.fullmatch(r"[.,]\d{1,9}[ED][+-]\d+", other.upper()) for other in others
    )
    if min(map(len, others)) - len(tail) >= (1 if fixed_format else 3):
        raise InputError(f"{table.where(-1)}: the file is cut short in the number {last[-1]}")
