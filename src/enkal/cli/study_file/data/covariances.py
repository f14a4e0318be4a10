"""A file with the covariance of a table's data."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from enkal.cli.study_file.arrays import PEST_SUFFIXES, stored_array
from enkal.cli.study_file.sections import Section
from enkal.errors import InputError
from enkal.formats.cells import is_number
from enkal.formats.keys.columns import KeyColumn
from enkal.formats.keys.equality import common_codes
from enkal.formats.pest.matrices import read_matrix
from enkal.formats.registry import read_table
from enkal.formats.source import Column, Source, TableFormat
from enkal.linalg.backend import Floats, Indices


def covariance_of(section: Section, keys: Mapping[Column, KeyColumn], count: int) -> Floats:
    """If the data have one key and the matrix has names, those are matched. Otherwise it has the order of the rows."""
    path = section.existing("noise_cov", section.get("noise_cov", "text"))
    with section.blamed("noise_cov"):
        named = read_matrix(path) if len(keys) == 1 and _has_names(path) else None
        if named and named.rows not in ([], list(map(str, range(count)))):  # pandas numbers what has no names
            rows, columns = (_places(path, names, *keys.values()) for names in (named.rows, named.columns))
            return named.dense()[np.ix_(rows, columns)]
        matrix = np.array(stored_array(section, "noise_cov", "datum"), float, ndmin=2)
        if matrix.shape != (count, count):
            raise InputError(f"{path.name} has shape {matrix.shape}, but the data have {count:,} rows")
        return matrix


def _has_names(path: Path) -> bool:
    """Whether it is a PEST matrix, or a table with a header and a column more than it has rows."""
    if path.suffix.lower() != ".csv":
        return path.suffix.lower() in PEST_SUFFIXES
    table = read_table(Source(path, path.name))
    return not is_number(table.grid.row(0)[0]) and table.grid.counts[0] == len(table)


def _places(path: Path, names: list[str], key: KeyColumn) -> Indices:
    """Where among these names each datum is."""
    codes = common_codes([[key], [KeyColumn.given(names, key.form or TableFormat())]])[0].tolist()
    place_of = {code: place for place, code in enumerate(codes[len(key) :])}
    for row, code in enumerate(codes[: len(key)]):
        if code not in place_of:
            raise InputError(f"{path.name} has no row and column named {key.text(row)!r}")
    return np.array([place_of[code] for code in codes[: len(key)]])
