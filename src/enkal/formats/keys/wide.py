"""A table with a column for each value of a key, such as each well, whose titles follow a pattern like "h_{well}"."""

import re
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from enkal.errors import InputError, listing
from enkal.formats.keys.columns import KeyColumn
from enkal.formats.keys.equality import combined, common_codes
from enkal.formats.source import Column
from enkal.formats.tables.table import Table
from enkal.linalg.backend import Indices

_FIELD = re.compile(r"\{([^{}]+)\}")


def keys_in(pattern: Column | None, keys: Collection[Column]) -> list[str]:
    """Those that the pattern names between braces."""
    return [key for key in dict.fromkeys(_FIELD.findall(str(pattern))) if key in keys]


def title(pattern: str, wanted: Mapping[Column, KeyColumn], row: int) -> str:
    return _FIELD.sub(lambda field: wanted[field[1]].text(row) if field[1] in wanted else field[0], pattern)


def columns_for(table: Table, pattern: str, wanted: Mapping[Column, KeyColumn], optional: Any) -> Indices:
    """The index of the column for each wanted row, or -1 if an `optional` one has none. Titles match as keys do."""
    names, expression = list(wanted), re.escape(" ".join(pattern.split()))
    for at, name in enumerate(names):
        expression = expression.replace(re.escape(f"{{{name}}}"), f"(?P<key{at}>.+?)", 1)
    row_keys = set(map(table.index, table.source.keys))
    matches = ((at, re.fullmatch(expression, " ".join(each.split()), re.I)) for at, each in enumerate(table.header))
    titles = {at: match for at, match in matches if match and at not in row_keys}
    count, index_of = len(optional), dict[int, list[int]]()
    codes = np.zeros(count, int)
    if titles:
        found = [
            KeyColumn.given([each[f"key{at}"] for each in titles.values()], table.source.form)
            for at in range(len(names))
        ]
        codes = combined(common_codes([list(wanted.values()), found]), count + len(titles))
        for index, code in zip(titles, codes[count:].tolist(), strict=True):
            index_of.setdefault(code, []).append(index)
    distinct, first, inverse = np.unique(codes[:count], return_index=True, return_inverse=True)
    indices = [index_of.get(code, [-1]) for code in distinct.tolist()]
    for row, each in zip(first.tolist(), indices, strict=True):
        if len(each) > 1:
            raise InputError(f"{table.name} has {len(each)} columns named {title(pattern, wanted, row)!r}")
    columns = np.array([each[0] for each in indices])[inverse]
    if (lacking := (columns < 0) & ~optional).any():
        name, header = title(pattern, wanted, int(lacking.argmax())), table.header
        raise InputError(f"{table.name} has no column {name!r}, only {listing(header, len(header), 12)}")
    return columns
