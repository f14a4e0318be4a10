"""The keys of a study file that say how a table is written and which of its columns are meant."""

from typing import Any

import numpy as np

from enkal.cli.study_file.sections import Section
from enkal.errors import InputError
from enkal.formats.source import Column
from enkal.formats.tables.table import Table
from enkal.linalg.backend import Floats

FORMAT_KEYS = {
    **dict.fromkeys(("separator", "decimal", "thousands", "comment", "dates", "time_zone", "sheet"), ("text",)),
    **dict.fromkeys(("skip", "unit_rows"), ("a whole number",)),
    "time_of_day": ("text", "a whole number"),
    "widths": ("a list of numbers",),
    "no_data": ("a number", "text", "a list"),
    "encoding": ("text",),
}


def table_format(section: Section) -> dict[str, Any]:
    return {key: section.get(key, *kinds) for key, kinds in FORMAT_KEYS.items() if key in section.content}


def column_at(section: Section, key: str, default: Any) -> Any:
    return _checked(section, key, section.get(key, "text", "a whole number", default=default))


def columns_at(section: Section, key: str, default: list[Column]) -> list[Column]:
    given = section.get(key, "a list", "text", default=default)
    return [_checked(section, key, column) for column in ([given] if isinstance(given, str) else given)]


def _checked(section: Section, key: str, column: Any) -> Any:
    if not (column is None or (isinstance(column, str) and column.strip()) or (type(column) is int and column > 0)):
        section.refuse(f"a column is a name, or a position that counts from 1; {column!r} is neither", key)
    return column


def finite_numbers(table: Table, column: Column) -> Floats:
    """NaN where a cell says that it has no value."""
    return finite(table, table.numbers(table.rows, table.index(column), missing_allowed=True))


def finite(table: Table, values: Floats) -> Floats:
    if np.isinf(values).any():
        raise InputError(f"{table.where(int(np.isinf(values).argmax()))}: a value is infinite")
    return values
