"""Finding a table's rows by the values in its key columns."""

from collections.abc import Sequence
from typing import TypeAlias

from enkal.errors import InputError, listing
from enkal.formats.cells import as_key, key_text
from enkal.formats.tables import Column, Table

Key: TypeAlias = tuple[float | str, ...]


class KeyedRows:
    """A key matches one that is equal, or else one that is equal but for letter case and single-precision round-off."""

    def __init__(self, table: Table, columns: Sequence[Column]) -> None:
        self._table, self._columns = table, columns
        self._exact: dict[Key, list[int]] = {}
        self._loose: dict[Key, list[int]] = {}
        self._misshapen: dict[int, InputError] = {}
        indices = [table.index(column) for column in columns]
        for row in range(len(table.rows)):
            try:
                self._exact.setdefault(tuple([table.key(row, at) for at in indices]), []).append(row)
            except InputError as error:  # a program's closing remarks, or the row that is then missing
                self._misshapen[row] = error

    def every(self, key: Key) -> list[int]:
        """The rows with this key, of which there must be one."""
        if key not in self._exact and not self._loose:
            for other, rows in self._exact.items():
                self._loose.setdefault(_loose(other), []).extend(rows)
        if found := self._exact.get(key) or self._loose.get(_loose(key)):
            return found
        where = f"{self._table.name}, which ends at line {self._table.lines[-1]},"
        raise InputError(f"{where} has no row with {self._named(key)}{self._why_not(key)}")

    def one(self, key: Key, value_at: int) -> int:
        """The row with this key. Any others must repeat its value."""
        table, found = self._table, self.every(key)
        if len(found) > 1 and len({table.cell(row, value_at) for row in found}) > 1:
            first = table.lines[found[0]]
            raise InputError(f"{table.where(found[1])}: a second row with {self._named(key)}, after line {first}")
        return found[0]

    def _named(self, key: Key) -> str:
        return ", ".join(f"{column} = {key_text(part)}" for column, part in zip(self._columns, key, strict=True))

    def _why_not(self, key: Key) -> str:
        for row, error in self._misshapen.items():
            if not self._exact or as_key(self._table.rows[row][0]) in key:
                return f" ({error})"
        for at, part in enumerate(key):
            values = list(dict.fromkeys(other[at] for other in self._exact))
            if _loose((part,)) not in {_loose((value,)) for value in values}:
                if isinstance(part, float) and (numbers := [each for each in values if isinstance(each, float)]):
                    nearest = min(numbers, key=lambda number: abs(number - part))
                    return f". The nearest {self._columns[at]} is {key_text(nearest)}"
                return f". {self._columns[at]} is one of {listing(map(repr, values), len(values))}"
        return ""


def _loose(key: Key) -> Key:
    # Rounding would make whole numbers, such as ids or seconds, match their neighbours.
    return tuple(
        part.casefold() if isinstance(part, str) else part if abs(part) >= 1e6 else float(f"{part:.7g}") for part in key
    )
