"""Point measurements of a solution on a grid."""

import itertools
from typing import Any

import numpy as np
from scipy import sparse

from enkal.errors import InputError
from enkal.linalg.backend import Floats, host_floats
from enkal.linalg.storage.sizes import MOST_PER_SIDE, checked_size


def positions(name: str, given: Any, length: float, dimension: int) -> Floats:
    """Points (count, dimension) in a cube. A number n gives the shares k / (n + 1) of each side, in all pairings."""
    if np.ndim(given) == 0:
        along = np.linspace(0, length, checked_size(name, given, 1, MOST_PER_SIDE) + 2)[1:-1]
        return np.array(list(itertools.product(along, repeat=dimension)))
    points = host_floats(name, given).copy()
    points = points[:, None] if points.ndim == dimension == 1 else points
    if points.shape[1:] != (dimension,) or not len(points) or not ((points >= 0) & (points <= length)).all():
        raise InputError(f"{name} must be a count, or points (count, {dimension}) between 0 and {length:g}")
    return points


class Sensors:
    """Interpolates linearly along each axis of a cube that has `nodes` on every side."""

    def __init__(self, sensors: Any, nodes: Floats, dimension: int) -> None:
        self.points = positions("sensors", sensors, nodes[-1], dimension)
        self._shape = (len(nodes),) * dimension
        cell = np.minimum(self.points // nodes[1], len(nodes) - 2).astype(int)
        within = self.points / nodes[1] - cell
        corners = np.array(list(itertools.product((0, 1), repeat=dimension)))[:, None]
        weights = np.where(corners, within, 1 - within).prod(axis=-1)
        columns = np.ravel_multi_index(tuple(np.moveaxis(cell + corners, -1, 0)), self._shape)
        rows = np.broadcast_to(np.arange(len(cell)), columns.shape)
        self.matrix = sparse.csr_array(
            (weights.ravel(), (rows.ravel(), columns.ravel())), shape=(len(cell), len(nodes) ** dimension)
        )

    def __call__(self, nodal: Floats) -> Floats:
        """From (..., *nodes) to (..., sensors)."""
        lead = nodal.shape[: nodal.ndim - len(self._shape)]
        return (self.matrix @ nodal.reshape(-1, self.matrix.shape[1]).T).T.reshape(*lead, -1)


def on_nodes(name: str, values: Any, shape: tuple[int, ...]) -> Floats:
    """A model's input, checked to be (..., *shape)."""
    array = host_floats(name, values)
    if array.shape[-len(shape) :] != shape:
        raise InputError(f"{name} must end in the shape of the model's grid, {shape}; its shape is {array.shape}")
    return array
