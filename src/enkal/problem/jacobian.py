"""The derivative that a user supplies for the model."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from enkal.errors import InputError
from enkal.linalg.backend import Floats, host_numbers
from enkal.problem.labels import Axes, Axis, axes_of, is_complex, named_columns
from enkal.problem.layout import Layout
from enkal.problem.matching import aligned, as_parts


def flat_jacobian(returned: Any, data: Layout, parameters: Layout) -> Floats:
    """What `jacobian` returned, with a row for each datum and a column for each parameter."""
    if not isinstance(returned, Mapping) and len(data.shapes) > 1:
        return _whole(returned, data, parameters)
    if len(data.shapes) == 1 and not (isinstance(returned, Mapping) and set(data.shapes) & set(returned)):
        returned = dict.fromkeys(data.shapes, returned)
    _check_names(returned, data)
    rows = []
    for key, shape in data.shapes.items():
        name = f"jacobian of {key!r}" if key else "jacobian"
        rows.append(_by_parameter(name, returned[key], data.axes[key], shape, parameters))
    return np.vstack(rows)


def _whole(returned: Any, data: Layout, parameters: Layout) -> Floats:
    """One matrix for data with several keys."""
    if not any(data.shapes.values()):
        return _by_parameter("jacobian", returned, (Axis.of({"": list(data.shapes)}),), (data.size,), parameters)
    if data.table or (any(data.axes.values()) and (axes_of(returned) or np.iscomplexobj(returned))):
        raise InputError(f"jacobian must return a dict with {list(data.shapes)}, to say which rows belong to which")
    return _by_parameter("jacobian", returned, (), (data.size,), parameters)


def _by_parameter(name: str, part: Any, axes: Axes, shape: tuple[int, ...], parameters: Layout) -> Floats:
    """The rows of one key of the data. Columns that bear the parameters' names are taken by name."""
    if (columns := named_columns(name, part)) and columns.keys() & parameters.shapes.keys():
        part = columns
    if isinstance(part, Mapping):
        _check_names(part, parameters)
        sizes = parameters.shapes.items()
        return np.hstack([_block(f"jacobian for {key!r}", part[key], axes, shape, by) for key, by in sizes])
    if len(parameters.shapes) == 1:
        return _block(name, part, axes, shape, next(iter(parameters.shapes.values())))
    along = Axis() if any(parameters.shapes.values()) else Axis.of({"": list(parameters.shapes)})
    return _block(name, part, axes, shape, (parameters.size,), (along,))


def _check_names(returned: Mapping[str, Any], layout: Layout) -> None:
    if not set(layout.shapes) <= set(returned):
        raise InputError(f"jacobian returned the keys {list(returned)}, but {list(layout.shapes)} are expected")


def _block(
    name: str, value: Any, axes: Axes, outputs: tuple[int, ...], inputs: tuple[int, ...], input_axes: Axes = ()
) -> Floats:
    if has_parts := is_complex(axes):
        axes, outputs = axes[:-1], outputs[:-1]
    all_axes = (axes or (Axis(),) * len(outputs)) + (input_axes or (Axis(),) * len(inputs))
    if len(axes_of(value)) == len(axes) and math.prod(inputs) == 1:
        all_axes = axes
    array = aligned(name, value, all_axes, outputs + inputs) if axes_of(value) else host_numbers(name, value)
    flat = math.prod(outputs), math.prod(inputs)
    if np.squeeze(array).shape not in (tuple(n for n in shape if n != 1) for shape in (outputs + inputs, flat)):
        raise InputError(f"{name} has shape {array.shape}, but {outputs + inputs} is expected: data by parameters")
    if has_parts:
        return as_parts(array.reshape(flat)).transpose(0, 2, 1).reshape(-1, flat[1])
    if array.dtype.kind == "c":
        raise InputError(f"{name} must be real numbers, as the data are, but it is complex")
    return array.reshape(flat)
