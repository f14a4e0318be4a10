"""A prior given by the user's own realisations."""

import math
from typing import Any

import numpy as np

from enkal.errors import InputError
from enkal.linalg.backend import Floats, blocks, host_floats
from enkal.linalg.storage.spill import is_mapped, spilled
from enkal.linalg.storage.stored import as_mapped, is_stored


class Draws:
    """Realisations, members first, that are both the prior and the initial ensemble.

    `array` is never changed. It is not copied either, unless it is a Zarr, HDF5 or Dask array, which goes into a
    temporary file if it is large. `coords` gives each parameter's position, one row for each.
    `bounds` is `(lower, upper)`, each a number, an array shaped like one realisation, or None; updated values
    are clipped to them.

    Every Kalman update recombines the members. So where a realisation has more values than there are members,
    methods move only the weights of that combination, and a state stays small however large the field is.
    """

    def __init__(self, array: Any, coords: Any = None, bounds: Any = None) -> None:
        self.array = as_mapped("Draws", array) if is_stored(array) else host_floats("Draws", array, keep_float32=True)
        if self.array.ndim == 0 or len(self.array) < 2 or not self.array.size:
            raise InputError(
                f"Draws needs at least 2 realisations along its first axis; its shape is {self.array.shape}"
            )
        self.members = len(self.array)
        self.shape: tuple[int, ...] = self.array.shape[1:]
        self._flat = self.array.reshape(self.members, -1)
        least, most = self._flat.min(axis=0), self._flat.max(axis=0)
        if not (np.isfinite(least).all() and np.isfinite(most).all()):
            first = next(index for index, row in enumerate(self._flat) if not np.isfinite(row).all())
            raise InputError(f"Draws holds NaN or infinity, first in realisation {first}")
        self.positive = bool(least.min() > 0)
        self._fixed = np.flatnonzero(least == most)
        self._by_weights = math.prod(self.shape) > self.members
        self.size = self.members if self._by_weights else math.prod(self.shape)
        self.coords = None if coords is None else self._checked_coords(coords)
        self.bounds = None if bounds is None else self._checked_bounds(bounds, least, most)

    def _checked_coords(self, coords: Any) -> Floats:
        positions = host_floats("coords of Draws", coords)
        count = math.prod(self.shape)
        if not {self.shape, (count,)} & {positions.shape, positions.shape[:-1]} or not np.isfinite(positions).all():
            raise InputError(
                f"coords of Draws needs a finite position for each of {count} values; got {positions.shape}"
            )
        return positions.reshape(count, -1)

    def _checked_bounds(self, bounds: Any, least: Floats, most: Floats) -> tuple[Floats, Floats]:
        try:
            lower, upper = (
                np.broadcast_to(np.asarray(default if edge is None else edge, self.array.dtype), self.shape).ravel()
                for edge, default in zip(bounds, (-np.inf, np.inf), strict=True)
            )
        except (TypeError, ValueError):
            raise InputError(
                f"bounds of Draws must be (lower, upper), each a number or of shape {self.shape}"
            ) from None
        if not (lower <= upper).all():
            raise InputError("bounds of Draws are crossed or NaN: each lower bound must be at most its upper bound")
        if (outside := np.flatnonzero((least < lower) | (most > upper))).size:
            raise InputError(f"Draws lie outside their bounds, first at value {outside[0]} of a realisation")
        return lower, upper

    def initial(self) -> Floats:
        """The coordinates of the realisations themselves."""
        return np.eye(self.members) if self._by_weights else self._flat.astype(float)

    def values(self, coordinates: Floats) -> Floats:
        empty = spilled if is_mapped(self.array) else np.empty
        flat = empty((len(coordinates), self._flat.shape[1]), self.array.dtype)
        if not self._by_weights:
            flat[:] = coordinates
        elif self.array.dtype == coordinates.dtype:
            np.matmul(coordinates, self._flat, out=flat)
        else:  # float32 realisations are combined in float64, a block at a time
            for block in blocks(flat.shape[1], self.members):
                flat[:, block] = coordinates @ self._flat[:, block].astype(float)
        flat[:, self._fixed] = self._flat[0, self._fixed]
        if self.bounds is not None:
            np.clip(flat, *self.bounds, out=flat)
        return flat.reshape(-1, *self.shape)

    def identity(self) -> Any:
        return {"draws": self.array, "bounds": self.bounds, "coords": self.coords}
