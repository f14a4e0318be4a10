"""Finding the values of earlier runs by name, once data have been dropped, added, sorted or regrouped."""

import math
from dataclasses import replace

import numpy as np

from enkal.core.run_table import Names, RunTable, Shapes
from enkal.linalg.backend import Indices
from enkal.problem.layout import Layout

_MOST_NAMED = 100_000
"""More values take seconds to name, and belong to studies that no method could learn from."""

_MISSING = -1


def names_of(data: Layout) -> Names:
    """From the labels of the data."""
    keys = [key for key, axes in data.axes.items() if axes] if data.size <= _MOST_NAMED else []
    return {key: list(map(data.label, range(data.slices[key].start, data.slices[key].stop))) for key in keys}


def realigned(tables: list[RunTable], names: Names, data: Shapes) -> list[RunTable]:
    """Tables of one source, with their named outputs arranged as `names` has them. A value that they lack is NaN."""
    if not names or tables[0].output_names in ({}, names):
        return tables
    plans: dict[str, tuple[Shapes, Indices]] = {}
    arranged = []
    for table in tables:
        if (kind := repr(table.output_shapes)) not in plans:
            plans[kind] = _plan(table, names, data)
        shapes, columns = plans[kind]
        rows = np.where(columns == _MISSING, np.nan, table.output_rows[:, columns])
        arranged.append(replace(table, output_shapes=shapes, output_rows=rows))
    return arranged


def _plan(table: RunTable, names: Names, data: Shapes) -> tuple[Shapes, Indices]:
    """The new shapes, and the old column of each value in them."""
    old, had = Layout(table.output_shapes, ""), table.output_names
    columns = {key: list(range(at.start, at.stop)) for key, at in old.slices.items()}
    column_of = {
        name: column
        for key in had.keys() & columns.keys()
        if len(had[key]) == len(columns[key])
        for name, column in zip(had[key], columns[key], strict=True)
    }
    picked = {key: each for key, each in columns.items() if key not in had or had[key] == names.get(key)}
    shapes = {key: old.shapes[key] for key in picked}
    for key in sorted(names.keys() - picked.keys()):
        found, shape = [column_of.get(name, _MISSING) for name in names[key]], data.get(key, (len(names[key]),))
        if max(found, default=_MISSING) != _MISSING and math.prod(shape) == len(found):
            picked[key], shapes[key] = found, shape
    return shapes, np.array([column for each in picked.values() for column in each], np.intp)
