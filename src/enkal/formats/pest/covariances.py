"""Covariances of named quantities, from a matrix file or from an uncertainty file that joins several."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from enkal.errors import InputError
from enkal.formats.pest.lines import Line, lines_of
from enkal.formats.pest.matrices import BINARY, Matrix, read_matrix
from enkal.linalg.backend import Floats, Indices
from enkal.linalg.noise import checked_correlation
from enkal.problem.priors.copula import Block

_MATRIX_KEYS = ("file", "variance_multiplier", "parameter_list_file", "first_parameter", "last_parameter")


class Uncertainty(NamedTuple):
    """`sd` is NaN for a quantity of which the files say nothing. `files` are all that were read."""

    sd: Floats
    blocks: list[Block]
    files: list[Path]


def read_uncertainty(path: Path, folder: Path, wanted: Sequence[str], listed: Sequence[str]) -> Uncertainty:
    """Of the quantities `wanted`. Others are passed over. `listed` are all, in the order of the control file."""
    files = [path]
    if path.suffix.lower() == ".unc":
        matrices = list(_blocks_of(lines_of(path), folder, listed, files))
    else:
        matrices = [(path.name, read_matrix(path))]
    return uncertainty_of(matrices, wanted)._replace(files=files)


def read_group_covariance(path: Path, members: list[str]) -> Matrix:
    """The file that PEST takes for an observation group. Its rows are in the group's order, unless it names them."""
    lines = lines_of(path) if path.suffix.lower() not in BINARY else []
    words = [(line, word) for line in lines for word in line.text.split()]
    if len(words) == len(members) ** 2 and not any(line.text.startswith("*") for line in lines):
        values = np.array([line.real("each value", word) for line, word in words])
        return Matrix(values.reshape(len(members), -1), members, members)
    matrix = read_matrix(path)
    if matrix.values.shape != (len(members), len(members)):
        raise InputError(f"{path.name} must have a row and a column for each of its group's {len(members):,} members")
    return matrix if set(matrix.rows) == set(members) else Matrix(matrix.values, members, members)


def uncertainty_of(matrices: Sequence[tuple[str, Matrix]], wanted: Sequence[str]) -> Uncertainty:
    """From covariance matrices, each with the name of its file."""
    index, sd, blocks = {name: at for at, name in enumerate(wanted)}, np.full(len(wanted), np.nan), list[Block]()
    for file, matrix in matrices:
        if not matrix.rows or set(matrix.rows) != set(matrix.columns):
            raise InputError(f"{file} is no covariance matrix: its rows and its columns must have the same names")
        names = [name for name in matrix.rows if name in index]
        if not names:
            continue
        at = np.array([index[name] for name in names])
        if (again := np.flatnonzero(~np.isnan(sd[at]))).size:
            raise InputError(f"{file} states the uncertainty of {names[again[0]]}, which was stated before")
        values = _among(matrix, names)
        if (bad := np.flatnonzero(values.diagonal() <= 0)).size:
            raise InputError(f"{file}: the variance of {names[bad[0]]} must be above zero")
        sd[at] = np.sqrt(values.diagonal())
        for rows in linked(values):
            correlation = checked_correlation(file, values[rows][:, rows].toarray(), sd[at[rows]])
            blocks.append(Block(at[rows], correlation))
    return Uncertainty(sd, blocks, [])


def linked(matrix: sparse.csr_array) -> list[Indices]:
    """Each set of two or more rows that a square matrix's entries join, directly or through others."""
    labels = connected_components(matrix != 0, directed=False)[1]
    sets = np.split(np.argsort(labels, kind="stable"), np.cumsum(np.bincount(labels))[:-1])
    return [rows for rows in sets if len(rows) > 1]


def _among(matrix: Matrix, names: list[str]) -> sparse.csr_array:
    rows, columns = ({name: at for at, name in enumerate(axis)} for axis in (matrix.rows, matrix.columns))
    return sparse.csr_array(matrix.values)[[rows[name] for name in names]][:, [columns[name] for name in names]]


def _blocks_of(
    lines: list[Line], folder: Path, listed: Sequence[str], files: list[Path]
) -> Iterator[tuple[str, Matrix]]:
    """The matrix of each block from START to END. The files that they name are added to `files`."""
    start, inside = None, list[Line]()
    for line in lines:
        words = line.text.lower().split()
        if start is None and words not in (["start", "standard_deviation"], ["start", "covariance_matrix"]):
            line.refuse(f"START STANDARD_DEVIATION or START COVARIANCE_MATRIX is expected, not {line.text[:40]!r}")
        elif start is None:
            start, inside = line, []
        elif words != ["end", start.text.lower().split()[1]]:
            inside.append(line)
        else:
            yield (
                _deviations(start, inside)
                if words[1] == "standard_deviation"
                else _matrix(start, inside, folder, listed, files)
            )
            start = None
    if start:
        start.refuse("this block has no END")


def _pair(line: Line) -> tuple[str, str]:
    if len(words := line.words()) != 2:
        line.refuse("a name and one value are expected. Put a file's name in quotes if it has blanks")
    return words[0].lower(), words[1]


def _deviations(start: Line, lines: list[Line]) -> tuple[str, Matrix]:
    sds: dict[str, float] = {}
    for line in lines:
        name, text = _pair(line)
        if name in sds:
            line.refuse(f"{name} is listed twice")
        sds[name] = line.real(f"the standard deviation of {name}", text)
        if sds[name] < 0:
            line.refuse(f"the standard deviation of {name} must be above zero")
    multiplier = sds.pop("std_multiplier", 1.0)
    if not sds:
        start.refuse("this block is empty")
    return start.file, Matrix(sparse.diags_array(np.square(multiplier * np.array([*sds.values()]))), [*sds], [*sds])


def _matrix(
    start: Line, lines: list[Line], folder: Path, listed: Sequence[str], files: list[Path]
) -> tuple[str, Matrix]:
    given: dict[str, tuple[Line, str]] = {}
    for line in lines:
        key, text = _pair(line)
        if key not in _MATRIX_KEYS:
            line.refuse(f"{key!r} is unknown. This block takes {', '.join(_MATRIX_KEYS)}")
        given[key] = line, text

    def file_at(key: str) -> Path:
        files.append(given[key][0].existing(folder, given[key][1]))
        return files[-1]

    def place_of(key: str) -> int:
        line, name = given.get(key) or start.refuse(f"this block lacks {key}")
        return listed.index(name.lower()) if name.lower() in listed else line.refuse(f"the control file has no {name}")

    path = file_at("file") if "file" in given else start.refuse("this block names no file")
    values, rows, columns = read_matrix(path)
    if "parameter_list_file" in given:
        rows = columns = [line.words()[0].lower() for line in lines_of(file_at("parameter_list_file"))]
    elif given.keys() & {"first_parameter", "last_parameter"}:
        rows = columns = list(listed[place_of("first_parameter") : place_of("last_parameter") + 1])
    if values.shape != (len(set(rows)), len(set(columns))):
        start.refuse(f"{path.name} has {values.shape[0]:,} rows, but {len(set(rows)):,} names go with it")
    line, text = given.get("variance_multiplier", (start, "1"))
    return path.name, Matrix(values * line.real("variance_multiplier", text), rows, columns)
