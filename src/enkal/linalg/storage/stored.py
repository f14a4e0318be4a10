"""Ensembles that are not in memory: Zarr and HDF5 arrays, read a block at a time, and Dask arrays."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from enkal.errors import InputError
from enkal.linalg.backend import Array, Floats, blocks, host_floats, precision
from enkal.linalg.storage.memory import memory_limit
from enkal.linalg.storage.spill import spilled
from enkal.linalg.transform import Recombination

_READ_AT_ONCE = 2**21


def is_stored(value: Any) -> bool:
    """Whether `value` is a chunked array, which should not be read whole. Those of xarray only wrap an array."""
    return type(value) is not np.ndarray and hasattr(value, "chunks") and not hasattr(value, "coords")


def check_lengths(name: str, array: Array) -> None:
    if any(map(math.isnan, array.shape)):
        raise InputError(f"{name} is a Dask array of unknown shape. Call its compute_chunk_sizes() first")


def as_mapped(name: str, array: Array) -> Floats:
    """A chunked array's numbers, copied a block at a time into a temporary file if they are many."""
    check_lengths(name, array)
    if len(array.shape) < 2:
        return host_floats(name, array, keep_float32=True)
    copy = spilled(array.shape, np.float32 if precision(array) == np.float32 else np.float64)
    for block in column_blocks(array):
        copy[:, block] = host_floats(name, array[:, block], keep_float32=True)
    return copy


def column_blocks(*arrays: Array) -> Iterator[slice]:
    """Blocks of whole chunks, unless those would crowd the memory."""
    width = arrays[0].shape[1]
    members = max(1, math.prod(arrays[0].shape) // max(width, 1))
    layouts = (getattr(array, "shards", None) or getattr(array, "chunks", None) for array in arrays)
    chunk = max((int(np.max(layout[1], initial=1)) for layout in layouts if layout), default=1)  # Dask lists each
    across = chunk * max(1, _READ_AT_ONCE // (members * chunk))
    if members * across > _READ_AT_ONCE:
        across = min(across, max(memory_limit() // 128, _READ_AT_ONCE) // members)
    return blocks(width, 1, across)


def streamed(update: Recombination, ensemble: Array, out: Array) -> Array:
    for block in column_blocks(ensemble, out):
        out[:, block] = _updated(update.on(block), ensemble[:, block], block.start)
    return out


def deferred(update: Recombination, ensemble: Array) -> Array:
    """A Dask array, in which each task holds the small matrices and its own parameters' part of a taper."""
    import dask
    import dask.array as da

    if ensemble.numblocks[0] > 1:
        ensemble = ensemble.rechunk({0: -1, 1: "auto"})
    pieces, start = [], 0
    for chunk, width in zip(ensemble.to_delayed()[0], ensemble.chunks[1], strict=True):
        part = dask.delayed(update.on(slice(start, start + width)), traverse=False)
        task = dask.delayed(_updated)(part, chunk, start)
        pieces.append(da.from_delayed(task, (ensemble.shape[0], width), meta=np.empty((0, 0), precision(ensemble))))
        start += width
    return da.concatenate(pieces, axis=1)


def _updated(update: Recombination, columns: Array, start: int) -> Floats:
    with np.errstate(invalid="ignore", over="ignore"):
        updated = update.apply(host_floats("ensemble", columns, keep_float32=True))
    if not (finite := np.isfinite(updated[0])).all():
        raise InputError(
            f"ensemble holds NaN, infinity or values that overflow, at parameter {start + finite.argmin()}"
        )
    return updated
