"""Large arrays that a study has to keep, held in temporary files so that only the part in use takes memory."""

import math
import mmap
import os
import shutil
import tempfile
from contextlib import suppress
from typing import Any

import numpy as np

from enkal.linalg.backend import Floats, Indices, blocks
from enkal.linalg.storage.memory import require_memory
from enkal.linalg.transform import Recombination

LEAST_SPILLED = 2**26
"""Bytes. A smaller array stays in memory."""

_PIECES = 32


class _Spill(mmap.mmap):
    """A shared map of a file without a name, which goes when its last array does, however the process ends."""


def spilled(shape: tuple[int, ...], dtype: Any) -> Floats:
    """An empty array. It is in memory if it is small, or if the folder for temporary files has no room for it."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if size < LEAST_SPILLED:
        return np.empty(shape, dtype)
    with suppress(OSError):
        if size < shutil.disk_usage(tempfile.gettempdir()).free:  # or finding out would fill the disk for everyone
            return np.ndarray(shape, dtype, _new_file(size))
    what = f"the folder for temporary files has no room for an array of shape {shape}. In memory it"
    require_memory(what, size, "Set TMPDIR to a folder with room for three such arrays")
    return np.empty(shape, dtype)


def _new_file(size: int) -> _Spill:
    with tempfile.TemporaryFile() as file:
        if hasattr(os, "posix_fallocate"):  # a disk that filled up later would end the process
            os.posix_fallocate(file.fileno(), 0, size)
        else:
            file.writelines(bytes(piece.stop - piece.start) for piece in blocks(size, 1, 2**24))
            file.flush()
        return _Spill(file.fileno(), size)


def is_mapped(array: Floats) -> bool:
    """Whether the array lies in a file."""
    return isinstance(_owner(array), mmap.mmap)


def copied(array: Floats, dtype: Any = None, rows: Indices | None = None, *, to_file: bool = True) -> Floats:
    """A copy of an array, or of some of its rows, for which a spilled one is never in memory as a whole."""
    if array.nbytes < LEAST_SPILLED:
        return (
            array.astype(dtype or array.dtype) if rows is None else array[rows].astype(dtype or array.dtype, copy=False)
        )
    rows = np.arange(len(array)) if rows is None else rows
    copy = (spilled if to_file else np.empty)((len(rows), *array.shape[1:]), dtype or array.dtype)
    for piece in blocks(len(rows), _PIECES, len(rows)):
        _release(array, copy)
        for at in range(piece.start, piece.stop):
            copy[at] = array[rows[at]]
    _release(array, copy)
    return copy


def mean_row(array: Floats) -> Floats:
    """The mean along the first axis, for which a spilled array is never in memory as a whole."""
    if array.nbytes < LEAST_SPILLED:
        return array.mean(axis=0)
    total = np.zeros(array.shape[1:])
    for piece in blocks(len(array), _PIECES, len(array)):
        total += array[piece].sum(axis=0, dtype=float)
        _release(array)
    return total / len(array)


def applied(update: Recombination, ensemble: Floats) -> Floats:
    """`update.apply(ensemble)`, spilled if it is large."""
    if ensemble.nbytes < LEAST_SPILLED:
        return update.apply(ensemble)
    out = spilled(ensemble.shape, ensemble.dtype)
    for block in blocks(ensemble.shape[1], _PIECES, max(ensemble.shape[1], 2**25 // len(ensemble))):
        _release(ensemble, out)
        update.on(block).apply(ensemble[:, block], out[:, block])
    _release(ensemble, out)
    return out


def _owner(array: Any) -> Any:
    while isinstance(array, np.ndarray):
        array = array.base
    return array


def _release(*arrays: Floats) -> None:
    """Leaves their pages to the system's cache of files. A user's own map may be private, and would lose changes."""
    for owner in map(_owner, arrays):
        if isinstance(owner, _Spill) and hasattr(mmap, "MADV_DONTNEED"):
            owner.madvise(mmap.MADV_DONTNEED)
