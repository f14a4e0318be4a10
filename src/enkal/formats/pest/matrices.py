"""Matrices with named rows and columns: as text, as CSV, and in PEST's three binary forms."""

import csv
import struct
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from enkal.errors import InputError
from enkal.formats.pest.lines import Line, lines_of, text_of
from enkal.linalg.backend import Floats

BINARY = (".jcb", ".jco", ".bin")
_HEADER = struct.Struct("<3i")
_JCB_ENTRY = np.dtype([("row", "<i4"), ("column", "<i4"), ("value", "<f8")])
_JCO_ENTRY = np.dtype([("index", "<i4"), ("value", "<f8")])
_JCB_NAMES, _JCO_NAMES = (200, 200), (12, 20)  # the bytes in a column's name, and in a row's
_DIAGONAL = -1


class Matrix(NamedTuple):
    """`values` is an array or a sparse array. The names are in lower case, and empty if the file has none."""

    values: Any
    rows: list[str]
    columns: list[str]

    def dense(self) -> Floats:
        return self.values.toarray() if sparse.issparse(self.values) else self.values


def read_matrix(path: Path) -> Matrix:
    suffix = path.suffix.lower()
    matrix = _binary(path) if suffix in BINARY else _csv(path) if suffix == ".csv" else _text(path)
    for kind, names in {"row": matrix.rows, "column": matrix.columns}.items():
        if len(set(names)) < len(names):
            raise InputError(f"{path.name} has more than one {kind} called {Counter(names).most_common(1)[0][0]!r}")
    if not np.isfinite(matrix.values.data if sparse.issparse(matrix.values) else matrix.values).all():
        raise InputError(f"{path.name} holds NaN or infinity")
    return matrix


def _numbers(line: Line, words: list[str]) -> Floats:
    try:
        return np.array(words, float)
    except ValueError:  # Fortran's 1.0D+03, or a mistake
        return np.array([line.real("each value", word.strip()) for word in words])


def _text(path: Path) -> Matrix:
    """A line with the numbers of rows and columns and a code, then the values, then the lists of names."""
    first, *lines = lines_of(path) or [Line(path.name, 1, "")]
    try:
        rows, columns, code = map(int, first.words())
    except ValueError:
        first.refuse("a matrix file must begin with three whole numbers: its rows, its columns and a code")
    values, names = list[Floats]([np.empty(0)]), list[list[str]]()
    for line in lines:
        if line.text.startswith("*"):
            names.append([])
        elif names:
            names[-1].append(line.words()[0].lower())
        else:
            values.append(_numbers(line, line.text.split()))
    flat = np.concatenate(values)
    if min(rows, columns) < 1 or len(flat) != (rows if code == _DIAGONAL else rows * columns):
        first.refuse(f"the matrix is {rows:,} by {columns:,} with code {code}, but the file has {len(flat):,} values")
    row_names, column_names = (names[0], names[-1]) if names else ([], [])
    if names and (len(row_names), len(column_names)) != (rows, columns):
        first.refuse(
            f"the matrix is {rows:,} by {columns:,}, but has {len(row_names):,} by {len(column_names):,} names"
        )
    return Matrix(sparse.diags_array(flat) if code == _DIAGONAL else flat.reshape(rows, -1), row_names, column_names)


def _csv(path: Path) -> Matrix:
    """The first row and the first column hold the names."""
    header, *rows = csv_rows(path)
    for line, cells in rows:
        if len(cells) != len(header[1]):
            line.refuse(f"it has {len(cells):,} cells, but the header has {len(header[1]):,}")
    values = np.array([_numbers(line, cells[1:]) for line, cells in rows]).reshape(len(rows), len(header[1]) - 1)
    return Matrix(values, [cells[0].lower() for _, cells in rows], [name.lower() for name in header[1][1:]])


def csv_rows(path: Path, separator: str | None = None) -> list[tuple[Line, list[str]]]:
    """The cells of each line that has any, the header first, without the empty columns that end them all.

    The separator " " stands for any run of blanks. By default it is a comma, unless the header has only another.
    """
    texts, rows, name = text_of(path).split("\n"), [], path.name
    if separator is None:
        header = next((text for text in texts if text.strip() and not text.startswith("#")), "")
        separator = next((mark for mark in ",;\t" if mark in header), ",")
    if separator == " ":
        texts = [" ".join(text.split()) for text in texts]
    reader = csv.reader(texts, delimiter=separator, skipinitialspace=True, strict=True)
    try:
        for cells in reader:
            if any(cells := list(map(str.strip, cells))) and not cells[0].startswith("#"):
                rows.append((Line(name, reader.line_num, ""), cells))
    except csv.Error as error:
        Line(name, reader.line_num, "").refuse(f"its quotes do not pair up ({error})")
    if not rows:
        raise InputError(f"{name} is empty")
    while all(not cells[-1] for _, cells in rows):
        rows = [(line, cells[:-1]) for line, cells in rows]
    return rows


def _binary(path: Path) -> Matrix:
    """The sign of the first number tells the three forms apart, whatever the file is called."""
    content = path.read_bytes()
    try:
        columns, rows, count = _HEADER.unpack_from(content)
        if columns == 0:
            return _dense(content, abs(rows))
        return _listed(content, abs(rows), abs(columns), count, is_jco=columns < 0)
    except (struct.error, ValueError):
        raise InputError(f"{path.name} is cut short, or is none of PEST's binary matrix files") from None


def _listed(content: bytes, rows: int, columns: int, count: int, is_jco: bool) -> Matrix:
    """The entries that are not zero, then the names of the columns, then those of the rows."""
    entry, (column_bytes, row_bytes) = (_JCO_ENTRY, _JCO_NAMES) if is_jco else (_JCB_ENTRY, _JCB_NAMES)
    names_at = _HEADER.size + count * entry.itemsize
    if count < 0 or not rows or len(content) < names_at + columns * column_bytes + rows * row_bytes:
        raise ValueError
    entries = np.frombuffer(content, entry, count, _HEADER.size)
    column, row = np.divmod(entries["index"] - 1, rows) if is_jco else (entries["column"], entries["row"])
    return Matrix(
        sparse.coo_array((entries["value"], (row, column)), (rows, columns)),
        _names(content, names_at + columns * column_bytes, [row_bytes] * rows),
        _names(content, names_at, [column_bytes] * columns),
    )


def _dense(content: bytes, columns: int) -> Matrix:
    """The lengths of the columns' names and those names, then each row: its name's length, its name, its values."""
    lengths = np.frombuffer(content, "<i4", columns, _HEADER.size).tolist()
    at = _HEADER.size + 4 * columns
    column_names, row_names, rows = _names(content, at, lengths), [], []
    at += sum(lengths)
    while at < len(content):
        (length,) = struct.unpack_from("<I", content, at)
        row_names += _names(content, at + 4, [length])
        rows.append(np.frombuffer(content, "<f8", columns, at + 4 + length))
        at += 4 + length + 8 * columns
    return Matrix(np.vstack(rows), row_names, column_names)


def _names(content: bytes, at: int, lengths: list[int]) -> list[str]:
    names = []
    for length in lengths:
        if length < 1:
            raise ValueError
        names.append(content[at : at + length].partition(b"\0")[0].strip().decode(errors="surrogateescape").lower())
        at += length
    return names
