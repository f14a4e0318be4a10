"""From the data and the noise as users hold them to plain arrays in one order."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from enkal.errors import InputError
from enkal.linalg.backend import Floats, host_numbers
from enkal.linalg.noise import BlockDiagonal, LowRank, block_sizes
from enkal.problem.labels import PARTS, Axes, Axis, axes_of, flattened, is_complex, named_columns, named_entries
from enkal.problem.layout import Layout, by_name, entry_name
from enkal.problem.limits import split_limits
from enkal.problem.matching import aligned, as_parts, places_of
from enkal.problem.outputs import split_outputs
from enkal.problem.priors.distributions import is_distribution


def read_data(data: Any) -> tuple[Layout, Floats]:
    """The layout of the data, with their labels, and their values end to end."""
    columns = named_columns("data", data)
    arrays, axes = {}, {}
    for key, value in by_name("data", columns or data).items():
        try:
            array = host_numbers(name := entry_name("data", key), split_limits(name, value)[0])
        except InputError as error:
            advice = f". If this column labels the rows, make it the index: data.set_index({key!r})"
            raise InputError(f"{error}{advice if columns else ''}") from None
        arrays[key], axes[key] = array, axes_of(value)
        if array.dtype.kind == "c":
            arrays[key], axes[key] = as_parts(array), (*(axes[key] or [Axis()] * array.ndim), PARTS)
    layout = Layout({key: array.shape for key, array in arrays.items()}, "output", axes, table=columns is not None)
    return layout, np.concatenate([array.ravel() for array in arrays.values()])


def read_sides(data: Any, layout: Layout) -> Floats:
    """For each value of `read_data`: -1 if it was written like "<0.5", 1 if like ">1500", and otherwise 0."""
    sides = np.zeros(layout.size)
    for key, value in by_name("data", named_columns("data", data) or data).items():
        if (found := split_limits(entry_name("data", key), value)[1]) is not None:
            sides[layout.slices[key]] = found.ravel()
    return sides


def read_like(data: Any, layout: Layout) -> tuple[Layout, Floats]:
    """Other data for the same model. If they have the same places as `layout`, they take its order and its labels."""
    with suppress(InputError):
        rows, others = split_outputs(data, None, layout)
        own, flat = read_data(data)
        if not others and own.size == layout.size and (any(layout.axes.values()) or own.shapes == layout.shapes):
            return layout, rows[0].copy()
        return own, flat
    return read_data(data)


def aligned_noise(name: str, noise: Any, data: Layout) -> Any:
    """`noise_sd` or `noise_cov` without labels, in the order of the data. What needs no change is left as it is."""
    if len(data.shapes) > 1 or data.table:
        noise = _by_key(name, noise, data)
    if isinstance(noise, Mapping):
        return {
            key: _for_entry(entry_name(name, key), value, data.axes[key], data.shapes[key])
            if key in data.shapes
            else value
            for key, value in noise.items()
        }
    if len(data.shapes) == 1:
        (key,) = data.shapes
        return _for_entry(name, noise, data.axes[key], data.shapes[key])
    if not any(data.shapes.values()):
        return _for_entry(name, noise, (Axis.of({"": list(data.shapes)}),), (data.size,))
    if any(data.axes.values()) and _has_labels(noise):
        raise InputError(f"{name} has labels, which cannot be matched across the keys of data. Give it as a dict")
    return noise


def _by_key(name: str, noise: Any, data: Layout) -> Any:
    """Noise for data with several keys, as a dict wherever its labels or its shape say what belongs to which."""
    if isinstance(noise, Mapping) or is_distribution(noise):
        return noise
    if not isinstance(noise, LowRank | BlockDiagonal) and not hasattr(noise, "tocsr"):
        shape = np.shape(host_numbers(name, noise))
        is_matrix = name == "noise_cov" and shape == (data.size, data.size)
        entries = named_columns(name, noise) or named_entries(noise) or {}
        if not is_matrix and entries.keys() >= data.shapes.keys():
            return {key: entries[key] for key in data.shapes}
        by_row = len(axes_of(noise)) == 1 and (data.table or _has_labels(noise))
        if by_row and all(len(axes) == 1 for axes in data.axes.values()):
            return dict.fromkeys(data.shapes, noise)
        if not shape or not data.table or len(data.shapes) == 1:
            return noise
        if not is_matrix and not axes_of(noise):
            with suppress(ValueError):
                table = np.broadcast_to(noise, (next(iter(data.shapes.values()))[0], len(data.shapes)))
                return dict(zip(data.shapes, table.T, strict=True))
    if data.table and len(data.shapes) > 1:
        raise InputError(
            f"{name} does not say which of the columns {list(data.shapes)} its values belong to. Give it as a dict by "
            "column, or give data.stack(), whose values run row by row"
        )
    return noise


def _has_labels(noise: Any) -> bool:
    if isinstance(noise, LowRank):
        return _has_labels(noise.factor) or _has_labels(noise.diagonal)
    if isinstance(noise, BlockDiagonal):
        return any(map(_has_labels, noise.blocks))
    return any(axis.keys and not axis.is_numbering for axis in axes_of(noise))


def _for_entry(name: str, noise: Any, axes: Axes, shape: tuple[int, ...]) -> Any:
    if not axes or is_distribution(noise) or hasattr(noise, "tocsr"):
        return noise
    if is_complex(axes):
        return _for_complex(name, noise, axes[:-1], shape[:-1])
    if isinstance(noise, LowRank):
        factor = _rows(f"the factor of {name}", noise.factor, flattened(axes, shape), [0])
        return LowRank(factor, _per_datum(f"the diagonal of {name}", noise.diagonal, axes, shape))
    if isinstance(noise, BlockDiagonal):
        return _blocks(name, noise, flattened(axes, shape)) if _has_labels(noise) else noise
    if _is_matrix(name, noise, shape):
        return _rows(name, noise, flattened(axes, shape), [0, 1])
    return _per_datum(name, noise, axes, shape)


def _is_matrix(name: str, noise: Any, shape: tuple[int, ...]) -> bool:
    """A labelled covariance may cover more than the data, so it is known by having the same labels on both axes."""
    if not name.startswith(("noise_cov", "model_cov")) or host_numbers(name, noise).ndim != 2:
        return False
    rows, columns = np.shape(noise)
    return rows == columns == np.prod(shape) or (rows == columns and len(shape) == 1 and bool(axes_of(noise)))


def _per_datum(name: str, noise: Any, axes: Axes, shape: tuple[int, ...]) -> Any:
    return aligned(name, noise, axes, shape) if axes_of(noise) else noise


def _rows(name: str, noise: Any, data: Axis, along: list[int]) -> Any:
    """A matrix whose axes `along` run over the data."""
    if not (given := axes_of(noise)):
        return noise
    array = host_numbers(name, noise)
    for at in along:
        if (places := places_of(name, data, given[at])) is not None:
            array = array.take(places, at)
    return array


def _blocks(name: str, noise: BlockDiagonal, data: Axis) -> BlockDiagonal:
    """Each block covers the next stretch of the data, within which its labels may be in any order."""
    blocks, start = [], 0
    for at, (block, size) in enumerate(zip(noise.blocks, block_sizes(name, noise), strict=True)):
        blocks.append(_for_entry(f"{name}.blocks[{at}]", block, (data[start : start + size],), (size,)))
        start += size
    return BlockDiagonal(blocks)


def _for_complex(name: str, noise: Any, axes: Axes, shape: tuple[int, ...]) -> Any:
    """Real noise applies to each part. A complex sd or variance gives each part its own."""
    if isinstance(noise, LowRank | BlockDiagonal):
        return noise
    array = host_numbers(name, _for_entry(name, noise, axes, shape))
    if _is_matrix(name, array, shape):
        return np.kron(array, np.eye(2))
    if array.dtype.kind == "c":
        return as_parts(array)
    already_by_part = array.shape == (*shape, 2) or _is_matrix(name, array, (*shape, 2))
    return array if already_by_part else array[..., None]
