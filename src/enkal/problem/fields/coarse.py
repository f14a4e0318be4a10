"""The long waves of a field on a fine grid, on a grid that is just fine enough to hold them."""

import numpy as np

from enkal.linalg.backend import Floats, Indices, like
from enkal.problem.fields.grid import Grid
from enkal.problem.fields.series import GridSeries

_FEWEST_POINTS = 4
"""Along an axis, unless the fine grid has fewer."""


class CoarseField:
    """Of the field that `series` sums with these `scales` and `envelope`, on at most about `most` points.

    `kept` lists the field's scores that it takes.
    """

    def __init__(self, series: GridSeries, scales: Floats, envelope: Floats, most: int) -> None:
        fine, box = series.box, _coarser(series.box, most)
        places = np.full(series.width, -1)
        places[series.chosen] = np.arange(len(scales))
        places = places.reshape(fine.shape)[np.ix_(*_same_waves(box, fine))].ravel()
        self.kept: Indices = places[places >= 0]
        inside = [axis[part] for axis, part in zip(fine.axes, series.window, strict=True)]
        window = tuple(map(_covering, box.axes, inside))
        self._series = GridSeries(box, None if (places >= 0).all() else np.flatnonzero(places >= 0), window)
        sds = scales / series.weights
        self._scales = sds[self.kept] * self._series.weights
        nearest = [
            np.minimum(np.searchsorted(given, axis[part]), len(given) - 1)
            for given, axis, part in zip(inside, box.axes, window, strict=True)
        ]
        self.shape = tuple(map(len, nearest))
        self._envelope = np.broadcast_to(envelope, tuple(map(len, inside)))[np.ix_(*nearest)].ravel()

    def anomalies(self, scores: Floats) -> Floats:
        """Flat rows of the field less its mean, from the scores `kept`."""
        terms = self._series.sum(scores * like(self._scales, scores))
        return terms.reshape(len(scores), -1) * like(self._envelope, scores)

    def anomalies_transposed(self, rows: Floats) -> Floats:
        return self._series.sum_transposed(rows * like(self._envelope, rows)) * like(self._scales, rows)


def _coarser(grid: Grid, most: int) -> Grid:
    """The axes with the closest points give way first, so that the shortest waves are alike along all."""
    shape, fewest = np.array(grid.shape), np.minimum(grid.shape, _FEWEST_POINTS)
    while shape.prod() > most and (shape > fewest).any():
        closest = np.argmax(np.where(shape > fewest, shape / grid.extent, 0))
        shape[closest] -= 1 + shape[closest] // 100
    return Grid(shape, grid.extent, grid.boundary)


def _same_waves(coarse: Grid, fine: Grid) -> list[Indices]:
    """Along each axis, where each of the coarse grid's waves comes among the fine one's."""
    if fine.boundary == "periodic":
        return [np.rint(np.fft.fftfreq(side) * side).astype(np.intp) for side in coarse.shape]
    return [np.arange(side) for side in coarse.shape]


def _covering(axis: Floats, inside: Floats) -> slice:
    """The points of `axis` from the last before `inside` to the first after it."""
    return slice(max(int(np.searchsorted(axis, inside[0])) - 1, 0), int(np.searchsorted(axis, inside[-1])) + 1)
