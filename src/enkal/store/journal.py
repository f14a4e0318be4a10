"""The file of a store to which every finished run is appended. docs/store.md describes its format."""

import json
import os
import struct
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from enkal.jobs import ModelError
from enkal.linalg.backend import Floats, Indices
from enkal.problem.layout import Layout
from enkal.store.ledger import Returned

_FRAME = struct.Struct("<QI")
_COLUMNS, _RUNS, _FAILURE = b"C", b"R", b"F"


@dataclass(frozen=True, eq=False)
class Columns:
    """What follows the id in a row: so many parameters, so many fitted outputs, then forecasts of these shapes."""

    parameters: int
    fitted: int
    forecasts: dict[str, list[int] | None]

    @cached_property
    def _layout(self) -> Layout:
        return Layout({key: tuple(shape) for key, shape in self.forecasts.items() if shape is not None}, "")

    @cached_property
    def width(self) -> int:
        return 1 + self.parameters + self.fitted + self._layout.size

    def returned(self, rows: Indices, table: Floats) -> Returned:
        start, end = 1 + self.parameters, 1 + self.parameters + self.fitted
        return Returned(rows, table[:, start:end], dict.fromkeys(self.forecasts) | self._layout.split(table[:, end:]))


class Entry(NamedTuple):
    """A finished run, whose record begins at `position`. `row` holds its id, its parameters and any outputs."""

    position: int
    row: Floats
    outcome: Columns | ModelError

    def returned(self) -> Returned:
        """The outputs of a run that did not fail."""
        assert isinstance(self.outcome, Columns)
        return self.outcome.returned(np.zeros(1, np.intp), self.row[None])


def columns_record(parameters: Floats, returned: Returned) -> bytes:
    shapes = {key: None if array is None else array.shape[1:] for key, array in returned.forecasts.items()}
    content = {"parameters": parameters.shape[1], "fitted": returned.fitted.shape[1], "forecasts": shapes}
    return _framed(_COLUMNS + json.dumps(content).encode())


def runs_record(ids: Indices, parameters: Floats, returned: Returned) -> bytes:
    forecasts = [array.reshape(len(ids), array[0].size) for array in returned.forecasts.values() if array is not None]
    return _framed(_RUNS + np.hstack([ids[:, None], parameters, returned.fitted, *forecasts], dtype="<f8").tobytes())


def failure_record(run_id: int, parameters: Floats, reason: str, details: str) -> bytes:
    content = {"id": run_id, "parameters": parameters.tolist(), "reason": reason, "details": details}
    return _framed(_FAILURE + json.dumps(content).encode())


def _framed(content: bytes) -> bytes:
    return _FRAME.pack(len(content), zlib.crc32(content)) + content


def append(path: Path, end: int, records: bytes) -> None:
    """Writes at `end`, over whatever an interrupted write left there, and returns once it is on disk."""
    with path.open("r+b") as file:
        if file.seek(0, os.SEEK_END) > end:
            file.truncate(end)
            file.seek(end)
        file.write(records)
        file.flush()
        os.fsync(file.fileno())


def read(path: Path, start: int) -> tuple[list[Entry], int]:
    """The runs from `start` on, and where the last of them ends."""
    found = list(entries(path, start))
    return [entry for entry, _ in found], found[-1][1] if found else start


def entries(path: Path, start: int) -> Iterator[tuple[Entry, int]]:
    """Each run, and where its record ends."""
    columns, width = None, 0
    for position, content in _records(path, start):
        kind, end = content[:1], position + _FRAME.size + len(content)
        if kind == _COLUMNS:
            columns = Columns(**json.loads(content[1:]))
            width = columns.width
        elif kind == _RUNS and columns is not None:
            rows = np.frombuffer(content, "<f8", offset=1)
            yield from ((Entry(position, rows[at : at + width], columns), end) for at in range(0, len(rows), width))
        elif kind == _FAILURE:
            stated = json.loads(content[1:])
            row = np.array([stated["id"], *stated["parameters"]], float)
            yield Entry(position, row, ModelError(stated["reason"], stated["details"])), end


def _records(path: Path, position: int) -> Iterator[tuple[int, bytes]]:
    """Each record that passes its checksum. A damaged one costs only its own runs, if its length survived."""
    with path.open("rb") as file:
        size = os.fstat(file.fileno()).st_size
        file.seek(position)
        while len(frame := file.read(_FRAME.size)) == _FRAME.size:
            length, checksum = _FRAME.unpack(frame)
            if not 0 < length <= size - position - _FRAME.size:
                return
            if zlib.crc32(content := file.read(length)) == checksum:
                yield position, content
            position += _FRAME.size + length
