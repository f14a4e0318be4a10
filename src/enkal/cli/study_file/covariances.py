"""A file with the covariance of a table's data."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from enkal.cli.study_file.sections import Section
from enkal.errors import InputError
from enkal.formats.keys.columns import KeyColumn
from enkal.formats.keys.equality import common_codes
from enkal.formats.pest.matrices import BINARY, read_matrix
from enkal.formats.source import Column, TableFormat
from enkal.linalg.backend import Floats, Indices
from enkal.programs.outputs import Output

_PEST_SUFFIXES = (".cov", ".mat", *BINARY)


def covariance_of(section: Section, keys: Mapping[Column, KeyColumn], count: int) -> Floats:
    """A bare matrix has the order of the data's rows. One with names for its rows and columns is matched by them."""
    path = section.existing("noise_cov", section.get("noise_cov", "text"))
    with section.blamed("noise_cov"):
        if path.suffix.lower() in _PEST_SUFFIXES or _has_names(path):
            named = read_matrix(path)
            rows, columns = (_places(path, names, keys) for names in (named.rows, named.columns))
            return named.dense()[np.ix_(rows, columns)]
        matrix = np.atleast_2d(Output(path.name).read(path.parent))
        if matrix.shape != (count, count):
            raise InputError(f"{path.name} has shape {matrix.shape}, but the data have {count:,} rows")
        return matrix


def _has_names(path: Path) -> bool:
    """Whether it is a CSV file whose first cell is empty or a word, as pandas and R write one."""
    if path.suffix.lower() != ".csv":
        return False
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        corner = file.readline().partition(",")[0].strip('" ')
    return not corner or corner[0].isalpha()


def _places(path: Path, names: list[str], keys: Mapping[Column, KeyColumn]) -> Indices:
    """Where among these names each datum is."""
    if len(keys) != 1 or not names:
        raise InputError(
            f"the rows of {path.name} are matched by name, so it needs names, and the data exactly one key"
        )
    (key,) = keys.values()
    codes = common_codes([[key], [KeyColumn.given(names, key.form or TableFormat())]])[0].tolist()
    place_of = {code: place for place, code in enumerate(codes[len(key) :])}
    for row, code in enumerate(codes[: len(key)]):
        if code not in place_of:
            raise InputError(f"{path.name} has no row and column named {key.text(row)!r}")
    return np.array([place_of[code] for code in codes[: len(key)]])
