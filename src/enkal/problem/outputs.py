"""From what a model returns to flat rows of outputs."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from enkal.errors import InputError
from enkal.linalg.backend import Floats, host_numbers
from enkal.problem.labels import Axis, Labelled, axes_of, named_columns, named_entries
from enkal.problem.layout import UNNAMED, Layout, entry_name
from enkal.problem.matching import as_parts, conformed


def split_outputs(returned: Any, members: int | None, data: Layout) -> tuple[Floats, dict[str, Floats | None]]:
    """Rows in the order of `data`, and the forecasts, from one run's outputs or, given `members`, from a batch's.

    A forecast has a leading axis, or is None if it is no array of numbers. Only the data's keys can be refused.
    """
    lead, count = (() if members is None else (members,)), 1 if members is None else members
    returned = _keyed_like(returned, data, len(lead))
    if data.shapes.keys() - returned.keys():
        advice = ". A column of data that labels the rows belongs in its index" if data.table else ""
        raise InputError(f"forward returned the keys {list(returned)}, but {list(data.shapes)} are expected{advice}")
    pieces = []
    for key, shape in data.shapes.items():
        array = conformed(entry_name("forward's output", key), returned[key], data.axes[key], shape, members)
        if not same_but_for_ones(array.shape, lead + shape):
            hint = f" ({members} members along the first axis)" if lead else ""
            name = entry_name("forward", key)
            raise InputError(f"{name} returned shape {array.shape}, but {lead + shape} is expected{hint}")
        pieces.append(array.reshape(count, array.size // max(count, 1)))
    forecasts: dict[str, Floats | None] = {}
    for key in sorted(returned.keys() - data.shapes.keys(), key=str):
        forecasts[name := str(key) or repr(key)] = None
        with suppress(InputError):
            array = host_numbers(name, returned[key])
            array = as_parts(array) if array.dtype.kind == "c" else array
            if array.shape[: len(lead)] == lead:
                forecasts[name] = array.copy() if lead else array[None].copy()
    return pieces[0] if len(pieces) == 1 else np.hstack([np.empty((count, 0)), *pieces]), forecasts


def _keyed_like(returned: Any, data: Layout, leading_axes: int) -> Mapping[Any, Any]:
    """The outputs by the keys of the data. The labels of one array can stand for keys, and keys for labels."""
    if UNNAMED in data.shapes:
        return {UNNAMED: _stacked(returned, data, leading_axes) if isinstance(returned, Mapping) else returned}
    if isinstance(returned, Mapping):
        return returned
    entries, columns = named_columns("forward's output", returned) or named_entries(returned), len(data.shapes)
    if data.table and columns == 1 and not (entries and entries.keys() >= data.shapes.keys()):
        return dict.fromkeys(data.shapes, returned)
    if entries:
        return entries
    if data.table and (table := host_numbers("forward's output", returned)).shape[leading_axes + 1 :] == (columns,):
        rows = axes_of(returned)[:-1]
        return {key: Labelled(column, rows) for key, column in zip(data.shapes, np.moveaxis(table, -1, 0), strict=True)}
    raise InputError(f"forward must return a dict with {list(data.shapes)}, not a {type(returned).__name__}")


def _stacked(returned: Mapping[Any, Any], data: Layout, leading_axes: int) -> Labelled:
    """A dict of numbers as one array, for data that are one row of labelled values."""
    axes = data.axes[UNNAMED]
    if len(axes) == 1 and axes[0].keys and not axes[0].is_numbering:
        values = host_numbers("forward's output", list(returned.values()))
        if values.ndim == 1 + leading_axes:
            return Labelled(values.T, (*[Axis()] * leading_axes, Axis.of({"": list(returned)})))
    raise InputError("forward returned a dict, but data is one array. Give data as a dict with the same keys")


def same_but_for_ones(found: tuple[int, ...], expected: tuple[int, ...]) -> bool:
    """Axes of length one cannot be misread, so a column may stand for a vector and a number for a vector of one."""
    return found == expected or [n for n in found if n != 1] == [n for n in expected if n != 1]
