"""Which data lie near each point, and how much each counts there."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from enkal.errors import InputError
from enkal.linalg.backend import Array, Floats, Indices, host_floats, namespace, take

MOST_PAIRS = 10**9
"""Of a point and a datum within its radius. Each takes 16 bytes."""


def gaspari_cohn(distance: Array) -> Array:
    """The taper (4.10) of Gaspari and Cohn (1999), with c = 1/2: it falls from 1 at distance 0 to 0 at distance 1."""
    xp, z = namespace(distance), 2 * distance
    # Each piece is held at its value for z = 1 beyond its own range, which is quicker than choosing between them.
    inner, outer = xp.clip(z, 0.0, 1.0), xp.clip(z, 1.0, 2.0)
    near = (((inner * -0.25 + 0.5) * inner + 5 / 8) * inner - 5 / 3) * inner * inner + 1
    rest = (2 - outer) ** 2
    return near * (rest * rest * ((0.4 * outer + 0.8) - 0.2 / outer))


def positions(name: str, value: Any, count: int, used: Indices | slice = slice(None)) -> Floats:
    """The `used` rows of a user's coordinates, which are (count, axes)."""
    array = host_floats(name, value)
    if array.ndim not in (1, 2) or len(array) != count or not array.size:
        raise InputError(f"{name} has shape {array.shape}; it needs a number, or a row, for each of {count:,} values")
    array = array.reshape(count, -1)[used]
    if not np.isfinite(array).all():
        raise InputError(f"{name} holds NaN or infinity")
    return array


def lengths(name: str, value: Any, axes: int) -> Floats:
    """A positive length for each axis, from one or several. None means infinite."""
    items = value if isinstance(value, list | tuple) else [value]
    array = host_floats(name, [np.inf if item is None else item for item in items]).ravel()
    if array.size not in (1, axes) or not (array > 0).all():
        raise InputError(f"{name} must be a positive number, or one for each of the {axes} axes, not {value!r}")
    return np.broadcast_to(array, axes)


class Patch(NamedTuple):
    """Some points' nearby data and the taper at each, both (points, width). Padding has a taper of 0."""

    data: Indices
    taper: Floats


@dataclass(frozen=True, eq=False)
class Neighbours:
    """`patches` cover the points in `order`, or as they stand if that is None. `reached` have some data nearby."""

    patches: list[Patch]
    order: Indices | None
    reached: int
    points: int

    def in_place(self, rows: Array) -> Array:
        """From the patches' order to the points' own."""
        return rows if self.order is None else take(rows, self._back)

    @cached_property
    def _back(self) -> Indices:
        return np.argsort(np.asarray(self.order))

    def sums(self, values: Floats, power: int = 1) -> Floats:
        """For each point, the sum over its data of `values` times a `power` of the taper."""
        sums = [np.vecdot(taper if power == 1 else taper**power, values.take(data)) for data, taper in self.patches]
        return self.in_place(np.concatenate(sums))


def neighbours(points: Floats, data: Floats, radius: Any, period: Any, pairs: int, least_width: int = 1) -> Neighbours:
    """The data within `radius` of each point, by a k-d tree. Axes with a finite `period` wrap around.

    A patch holds about `pairs` entries, counting each point as at least `least_width`. Points with like numbers of
    neighbours share a patch, so that a few crowded points do not pad out all the others.
    """
    from scipy.spatial import KDTree

    if points.shape[1] != data.shape[1]:
        raise InputError(f"coords has {points.shape[1]} axes, but the data's positions have {data.shape[1]}")
    reach, periods = lengths("radius", radius, points.shape[1]), lengths("period", period, points.shape[1])
    origin = np.minimum(points.min(axis=0), data.min(axis=0))
    points, data = (points - origin) / reach, (data - origin) / reach
    # An open axis becomes a loop that is too long to be crossed.
    box = np.maximum(points.max(axis=0), data.max(axis=0)) + 2
    np.divide(periods, reach, out=box, where=np.isfinite(periods) & np.isfinite(reach))
    points, tree = points % box, KDTree(data % box, boxsize=box)
    sample = points[:: -(-len(points) // 1000)]
    if tree.query_ball_point(sample, 1.0, return_length=True).mean() * len(points) > MOST_PAIRS:
        raise InputError(f"radius takes in more than {MOST_PAIRS:,} pairs of a variable and a datum. Make it smaller")
    counts = tree.query_ball_point(points, 1.0, return_length=True)
    order = None if counts.max() <= 1.25 * max(counts.mean(), least_width) else np.argsort(-counts, kind="stable")
    widths = np.maximum(np.full(len(counts), counts.max()) if order is None else counts[order], least_width)
    patches, start, reached = [], 0, 0
    while start < len(points):
        stop = start + max(1, pairs // widths[start])
        chosen = points[start:stop] if order is None else points[order[start:stop]]
        patches.append(_patch(KDTree(chosen, boxsize=box), tree))
        start, reached = stop, reached + int(np.count_nonzero(patches[-1].taper.any(axis=1)))
    return Neighbours(patches, order, reached, len(points))


def _patch(points: Any, data: Any) -> Patch:
    found = points.sparse_distance_matrix(data, 1.0, output_type="ndarray")
    found = found[np.argsort(found["i"], kind="stable")]
    counts = np.bincount(found["i"], minlength=points.n)
    used = np.arange(max(1, counts.max())) < counts[:, None]
    indices, taper = np.zeros(used.shape, np.intp), np.zeros(used.shape)
    indices[used], taper[used] = found["j"], gaspari_cohn(found["v"])
    return Patch(indices, taper)
