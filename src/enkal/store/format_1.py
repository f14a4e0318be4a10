"""Reading the log of a store of format version 1, whose rows have no names and keep long arrays only in part."""

import json
import math
import struct
import zlib
from collections.abc import Iterator
from dataclasses import replace
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np

from enkal.core.run_table import RunTable, Shapes, rows_of, shapes_of
from enkal.linalg.backend import Floats
from enkal.problem.layout import UNNAMED, Layout

_FRAME = struct.Struct("<QI")
_COLUMNS, _RUNS, _FAILURE = b"C", b"R", b"F"
_MOST_KEPT = 1000
"""Of an array with more values, only an even selection was kept."""


def read(path: Path, parameters: Shapes, outputs: Shapes) -> list[RunTable]:
    """The log's runs, named as in `parameters` and in `outputs`, which begins with those that had data."""
    kept = shapes_of(thinned({key: np.empty((1, *shape), bool) for key, shape in parameters.items()}))
    tables, columns = [], None
    for content in _records(path):
        kind, body = content[:1], content[1:]
        if kind == _COLUMNS:
            columns = json.loads(body)
        elif kind == _RUNS and columns:
            forecasts = {key: tuple(shape) for key, shape in columns["forecasts"].items() if shape is not None}
            shapes = _leading(outputs, columns["fitted"]) | forecasts
            rows = np.frombuffer(body, "<f8").reshape(-1, 1 + columns["parameters"] + Layout(shapes, "").size)
            table = _table(rows, _leading(kept, columns["parameters"]), shapes, None)
            tables.append(replace(table, unusable=tuple(columns["forecasts"].keys() - forecasts.keys())))
        elif kind == _FAILURE:
            stated = json.loads(body)
            rows, error = np.array([[stated["id"], *stated["parameters"]]]), (stated["reason"], stated["details"])
            tables.append(_table(rows, _leading(kept, len(stated["parameters"])), {}, error))
    return tables


def renamed(saved: dict[str, Any]) -> dict[str, Any]:
    """A saved study under today's names. One of format 1 is marked as such."""
    return saved | {"round": saved["ledger"], "format_1": True} if "ledger" in saved else saved


def thinned(named: dict[str, Floats]) -> dict[str, Floats]:
    """Parameters with a leading axis, as that log kept them."""
    strides = {key: math.ceil(array[0].size / _MOST_KEPT) for key, array in named.items()}
    return {
        key: array if strides[key] == 1 else array.reshape(len(array), -1)[:, :: strides[key]]
        for key, array in named.items()
    }


def with_whole_parameters(table: RunTable, first_round: dict[str, Floats]) -> RunTable:
    """The table with its long arrays whole again, if it holds runs of the first round, which can be drawn anew."""
    if table.parameter_shapes == shapes_of(first_round) or table.ids.max() >= len(next(iter(first_round.values()))):
        return table
    whole = {key: array[table.ids] for key, array in first_round.items()}
    if not np.allclose(rows_of(thinned(whole)), table.parameter_rows, atol=0):
        return table
    return replace(table, parameter_shapes=shapes_of(whole), parameter_rows=rows_of(whole))


def _leading(shapes: Shapes, size: int) -> Shapes:
    """The first of `shapes`, which hold `size` values. If none do, the values have no name."""
    sizes = list(accumulate(map(math.prod, shapes.values()), initial=0))
    return dict(list(shapes.items())[: sizes.index(size)]) if size in sizes else {UNNAMED: (size,)}


def _table(rows: Floats, parameters: Shapes, outputs: Shapes, error: Any) -> RunTable:
    split = 1 + Layout(parameters, "").size
    return RunTable(
        parameter_shapes=parameters,
        output_shapes=outputs,
        parameter_rows=rows[:, 1:split],
        output_rows=rows[:, split:],
        ids=rows[:, 0].astype(np.intp),
        seeds=np.zeros(len(rows), np.intp),
        errors=[error] * len(rows),
    )


def _records(path: Path) -> Iterator[bytes]:
    """Each record that passes its checksum. After a damaged one, the next is looked for a byte at a time."""
    content, position = path.read_bytes() if path.exists() else b"", 0
    while (start := position + _FRAME.size) < len(content):
        length, checksum = _FRAME.unpack_from(content, position)
        plausible = 0 < length <= len(content) - start and content[start : start + 1] in (_COLUMNS, _RUNS, _FAILURE)
        if plausible and zlib.crc32(record := content[start : start + length]) == checksum:
            yield record
            position = start + length
        else:
            position += 1
