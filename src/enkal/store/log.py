"""The run table on disk: a file to which each run is appended as it ends. docs/store.md describes its format."""

import json
import math
import mmap
import os
import struct
import zlib
from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from enkal import archive
from enkal.core.run_table import RunTable, Shapes
from enkal.linalg.backend import blocks

_MARK = b"\x89enkal\xfe\n"
"""Begins every record, so that a reader finds the next one whatever has happened to this one."""

_FRAME = struct.Struct(f"<{len(_MARK)}sQI")


def append(path: Path, tables: Iterable[RunTable]) -> None:
    """Returns once the runs are on disk."""
    with path.open("ab") as file:
        file.writelines(_records(tables))
        file.flush()
        os.fsync(file.fileno())


def write(path: Path, tables: Iterable[RunTable]) -> None:
    """Replaces the whole file, or leaves it as it was."""
    with archive.replacing(path) as file:
        file.writelines(_records(tables))


def read(path: Path) -> list[RunTable]:
    """A table for each record that passes its checksum. Their arrays are views of the file, and take no memory."""
    if not path.exists() or not path.stat().st_size:
        return []
    with path.open("rb") as file:
        content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    tables, view, position = [], memoryview(content), 0
    while 0 <= (position := content.find(_MARK, position)) <= len(content) - _FRAME.size:
        _, length, checksum = _FRAME.unpack_from(content, position)
        start = position + _FRAME.size
        end = start + length
        if start < end <= len(content) and zlib.crc32(view[start:end]) == checksum:
            newline = content.find(b"\n", start, end)
            tables.append(_table(content[start:newline], view[newline + 1 : end]))
            position = end
        else:
            position += 1
    return tables


def _records(tables: Iterable[RunTable]) -> Iterator[bytes]:
    """A record has one failed run, or up to a megabyte or so of runs that gave outputs."""
    for table in tables:
        failed = np.array([error is not None for error in table.errors], bool)
        yield from (_record(table[[row]]) for row in np.flatnonzero(failed))
        worked = table[~failed] if failed.any() else table
        width = table.parameter_rows.shape[1] + table.output_rows.shape[1]
        yield from (_record(worked[rows]) for rows in blocks(len(worked), width))


def _record(table: RunTable) -> bytes:
    header = {
        "parameters": table.parameter_shapes,
        "bytes": 4 if table.parameter_rows.dtype == np.float32 else 8,
        "outputs": {} if table.errors[0] else table.output_shapes,
        "unusable": table.unusable,
        "error": table.errors[0],
    }
    rows = np.empty(len(table), _row_type(header))
    rows["id"], rows["seed"], rows["parameters"] = table.ids, table.seeds, table.parameter_rows
    if not table.errors[0]:
        rows["outputs"] = table.output_rows
    content = json.dumps(header).encode() + b"\n" + rows.tobytes()
    return _FRAME.pack(_MARK, len(content), zlib.crc32(content)) + content


def _table(line: bytes, content: memoryview) -> RunTable:
    header, row_type = _parsed(line)
    rows = np.frombuffer(content, row_type)
    return RunTable(
        parameter_shapes=header["parameters"],
        output_shapes=header["outputs"],
        parameter_rows=rows["parameters"],
        output_rows=rows["outputs"],
        ids=rows["id"],
        seeds=rows["seed"],
        errors=[header["error"] and tuple(header["error"])] * len(rows),
        unusable=tuple(header["unusable"]),
    )


@lru_cache(maxsize=8)  # most records of a log have one header
def _parsed(line: bytes) -> tuple[dict[str, Any], np.dtype]:
    header = json.loads(line)
    for part in ("parameters", "outputs"):
        header[part] = {key: tuple(shape) for key, shape in header[part].items()}
    return header, _row_type(header)


def _row_type(header: dict[str, Any]) -> np.dtype:
    parameters = ("parameters", f"<f{header['bytes']}", (_size(header["parameters"]),))
    return np.dtype([("id", "<i8"), ("seed", "<i8"), parameters, ("outputs", "<f8", (_size(header["outputs"]),))])


def _size(shapes: Shapes) -> int:
    return sum(map(math.prod, shapes.values()))
