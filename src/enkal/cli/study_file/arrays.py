"""Arrays that a study file names: realisations, positions, covariances and tapers."""

from pathlib import Path
from typing import Any

import numpy as np

from enkal.cli.study_file.sections import Section
from enkal.errors import InputError
from enkal.formats.cells import is_number
from enkal.formats.pest.matrices import BINARY, read_matrix
from enkal.formats.registry import read_table
from enkal.formats.source import Source, TableFormat
from enkal.formats.tables.table import Table
from enkal.linalg.backend import Floats

PEST_SUFFIXES = (*BINARY, ".cov", ".mat")
_MOST_TITLE_LINES = 10
_NAMES_OF_ROWS = ("", "real_name", "id", "name", "draw", "member", "realisation", "realization")


def stored_array(section: Section, key: str, row: str) -> Any:
    """From a .npy file, which stays on disk; from a table; or from a matrix file of PEST. Each row is a `row`."""
    path = section.existing(key, name := section.get(key, "text"))
    if path.suffix.lower() == ".npy":
        try:
            return np.lib.format.open_memmap(path, "r")
        except (ValueError, OSError) as error:
            section.refuse(f"must be a .npy file of numbers, with a row for each {row} ({error})", key)
    with section.blamed(key):
        return read_matrix(path).dense() if path.suffix.lower() in PEST_SUFFIXES else _block_of_numbers(path, name)


def columns_of(section: Section, key: str, titles: list[str], optional: list[str]) -> Floats:
    """The columns with these titles, and with those of the `optional` ones that the table has."""
    path = section.existing(key, name := section.get(key, "text"))
    if path.suffix.lower() == ".npy":
        return np.array(stored_array(section, key, "point"))
    with section.blamed(key):
        table = read_table(Source(path, name, columns=titles, by_hand=True))
        indices = [table.index(title) for title in [*titles, *filter(table.has, optional)]]
        return table.numbers(table.rows[:, None], np.array(indices))


def _block_of_numbers(path: Path, name: str) -> Floats:
    """All of a table but its header and the names of its rows, if it has those."""
    table, titles = read_table(Source(path, name, by_hand=True)), list[str]()
    for _ in range(_MOST_TITLE_LINES):
        if len(table) < 2 or not _is_header(table.grid.row(0), titles, table.grid.row(1)):
            break
        titles = table.grid.row(0)
        table = read_table(Source(path, name, TableFormat(skip=int(table.grid.lines[0])), by_hand=True))
    named_rows = (titles and titles[0].lower() in _NAMES_OF_ROWS) or not is_number(table.grid.row(0)[0])
    columns = np.arange(int(bool(named_rows)), _width(table))
    if not len(columns):
        raise InputError(f"{name} has no columns of numbers")
    return table.numbers(table.rows[:, None], columns)


def _is_header(cells: list[str], above: list[str], below: list[str]) -> bool:
    """pandas numbers the columns that have no names, and leaves the cell above the rows' names empty."""
    is_counted = len(cells) > 1 and cells == list(map(str, range(len(cells)))) and "." in "".join(below)
    return not any(map(is_number, cells)) or (not any(above[1:]) and (is_counted or not cells[0]))


def _width(table: Table) -> int:
    counts = table.grid.counts
    return next(n for n in range(int(counts.max()), 0, -1) if table.grid.lengths(counts >= n, n - 1).any())
