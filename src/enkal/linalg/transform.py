"""Applying an update, which recombines the members, to arrays of any width."""

import operator
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import nullcontext
from functools import reduce

import array_api_compat as compat
import numpy as np

from enkal.linalg.backend import BLOCK_SIZE, DEVICE_BLOCK_SIZE, Array, Floats, blocks, like, namespace

_MOST_THREADS = 8  # more would only wait for the interpreter's lock

_FEWEST_COLUMNS = 256
"""In a block. BLAS is slower on fewer."""

_BLOCK_SIZE = 2 * BLOCK_SIZE
"""Numbers in a block that only a product and a copy pass over: enough to keep several threads of BLAS busy."""


class Recombination(ABC):
    """A map of the members that acts on each column by itself. A constant column stays exactly as it is."""

    block_size = BLOCK_SIZE
    threaded = False
    """Whether so much of the work lies outside matrix products that each core should take blocks of its own."""

    def on(self, block: slice) -> "Recombination":
        """The map for these columns alone. It differs from the whole if it depends on where they lie."""
        return self

    @abstractmethod
    def moved(self, columns: Array) -> Array:
        """The map, applied in one piece."""

    def apply(self, ensemble: Array, out: Array | None = None) -> Array:
        """The map, applied a block at a time. `out` may be `ensemble` itself."""
        members, width = ensemble.shape
        size = (
            max(self.block_size, _FEWEST_COLUMNS * members) if isinstance(ensemble, np.ndarray) else DEVICE_BLOCK_SIZE
        )
        if out is None:
            if members * width <= size:
                return self.moved(ensemble)
            if compat.is_jax_array(ensemble):  # which cannot be written to
                parts = [self.on(block).moved(ensemble[:, block]) for block in blocks(width, members, size)]
                return namespace(ensemble).concat(parts, axis=1)
            out = namespace(ensemble).empty_like(ensemble)

        def write(block: slice) -> None:
            out[:, block] = self.on(block).moved(ensemble[:, block])

        pieces = list(blocks(width, members, size))
        if self.threaded and len(pieces) > 16 and isinstance(ensemble, np.ndarray):
            _on_threads(write, pieces)
        else:
            for block in pieces:
                write(block)
        return out


def _on_threads(job: Callable[[slice], None], pieces: list[slice]) -> None:
    """On threads, in place of those of BLAS. That limit is the process's, so only its main thread sets it."""
    from concurrent.futures import ThreadPoolExecutor

    from threadpoolctl import ThreadpoolController

    alone = threading.current_thread() is threading.main_thread()
    blas, errors = ThreadpoolController().select(user_api="blas") if alone else None, np.geterr()

    def work(block: slice) -> None:
        with np.errstate(**errors):
            job(block)

    threads = max((pool["num_threads"] for pool in blas.info()), default=1) if blas else 1
    with blas.limit(limits=1) if blas else nullcontext(), ThreadPoolExecutor(min(threads, _MOST_THREADS)) as pool:
        list(pool.map(work, pieces))


class Transform(Recombination):
    """X -> X + F1 @ F2 @ ... @ X. The first factor is (members, rank), and each row of the last sums to zero."""

    def __init__(self, *factors: Array) -> None:
        self._factors = factors
        self._square: Array | None = None

    def moved(self, columns: Array) -> Array:
        # Taking out one member changes nothing in exact arithmetic, and saves the digits that an offset would cost.
        change = columns - columns[0, :]
        if self._square_is_cheaper(columns):
            change = self._as_square(columns) @ change
        else:
            change = like(change, self._factors[0])
            for factor in reversed(self._factors):
                change = factor @ change
            change = like(change, columns)
        change += columns
        return change

    def apply(self, ensemble: Array, out: Array | None = None) -> Array:
        members, width = ensemble.shape
        if members * width <= BLOCK_SIZE:
            return super().apply(ensemble, out)
        square = self._square_is_cheaper(ensemble)
        whole = like(np.eye(members), ensemble) + self._as_square(ensemble) if square else None
        if out is None and whole is not None and not _nearly_constant(ensemble).shape[0]:
            return whole @ ensemble
        if not isinstance(ensemble, np.ndarray) or not (square or ensemble.dtype == self._factors[0].dtype):
            return super().apply(ensemble, out)
        out = np.empty_like(ensemble) if out is None else out
        pieces = list(blocks(width, members, max(_BLOCK_SIZE, _FEWEST_COLUMNS * members)))
        room = np.empty_like(ensemble[:, pieces[0]], subok=False)  # new memory for each block would double the time
        for block in pieces:
            self._write(ensemble[:, block], whole, room[:, : block.stop - block.start], out[:, block])
        return out

    def _write(self, columns: Floats, whole: Floats | None, room: Floats, out: Floats) -> None:
        """By bare products, with the `whole` map's matrix if that is cheaper. Columns that need care are `moved`."""
        delicate = _nearly_constant(columns)
        if 2 * delicate.size > columns.shape[1]:
            out[:] = self.moved(columns)
            return
        with_care = self.moved(columns[:, delicate]) if delicate.size else None
        if whole is not None:
            out[:] = np.matmul(whole, columns, out=room)
        else:
            inner = reduce(lambda product, factor: factor @ product, reversed(self._factors[1:]), columns)
            np.add(columns, np.matmul(self._factors[0], inner, out=room), out=out)
        if with_care is not None:
            out[:, delicate] = with_care

    def _square_is_cheaper(self, columns: Array) -> bool:
        (members, rank), width = self._factors[0].shape, columns.shape[1]
        return width > members and members * (rank + width) < 2 * rank * width

    def _as_square(self, columns: Array) -> Array:
        if self._square is None:
            self._square = reduce(operator.matmul, self._factors)
        return like(self._square, columns)


def _nearly_constant(ensemble: Array) -> Array:
    """The columns whose spread, in the first few members, is so tiny beside their offset that a product blurs it."""
    xp = namespace(ensemble)
    margin = float(xp.finfo(ensemble.dtype).eps) ** (1 / 3)
    first = ensemble[0, :]
    doubtful = xp.nonzero(xp.abs(ensemble[1, :] - first) <= margin * xp.abs(first))[0]
    if doubtful.shape[0] > ensemble.shape[1] // 8:  # a closer look would cost more than it saves
        return doubtful
    columns = ensemble[: min(12, ensemble.shape[0]), :]
    columns = columns[:, doubtful] if xp is np else xp.take(columns, doubtful, axis=1)
    return doubtful[xp.max(columns, axis=0) - xp.min(columns, axis=0) <= margin * xp.abs(columns[0, :])]
