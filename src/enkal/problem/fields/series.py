"""Series in the Laplacian's eigenfunctions on a box: Weissmann (2020), (2.27)."""

import math
from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np
from scipy import fft

from enkal.errors import InputError
from enkal.linalg.backend import Floats, Indices
from enkal.problem.fields.grid import (
    MOST_NUMBERS,
    Grid,
    eigenvalues,
    synthesis,
    synthesis_transposed,
    unit_weights,
    wavenumbers,
)


@dataclass(frozen=True)
class Truncation:
    """Keeps the leading terms of an expansion: `modes` of them, or as many as hold `share` of the variance."""

    modes: int | None = None
    share: float | None = None

    def __bool__(self) -> bool:
        return self.modes is not None or self.share is not None

    def count(self, variances: Floats, total: float) -> int:
        """For variances in falling order, out of `total`."""
        if self.share is not None:
            return min(int(np.searchsorted(np.cumsum(variances), self.share * total)) + 1, len(variances))
        return min(self.modes or len(variances), len(variances))


def lowest_first(squares: Floats) -> Indices:
    """The order of rising eigenvalues. Those equal but for round-off keep their order, whatever the units."""
    return np.argsort(np.round(squares / squares.max() * (2**40 / math.pi)), kind="stable")


class GridSeries:
    """The eigenfunctions `kept` of `box`, summed by a fast transform and then cut to `window`."""

    def __init__(self, box: Grid, kept: Indices | None, window: tuple[slice, ...] = ()) -> None:
        self.box, self._kept, self._window = box, kept, (slice(None), *window)
        self.window = window or (slice(None),) * len(box.shape)
        self.chosen = chosen = slice(None) if kept is None else kept
        self.eigenvalues, self.weights = eigenvalues(box)[chosen], unit_weights(box)[chosen]
        self.width = math.prod(box.shape)
        """Numbers of working memory for one member."""

    @cached_property
    def mean_squares(self) -> Floats:
        """Of each cosine, over the window."""
        sides = zip(wavenumbers(self.box), self.box.axes, self._window[1:], self.box.extent, strict=True)
        along = [
            np.mean(np.cos(np.outer(k, x[at])) ** 2, axis=1) * np.where(k, 2, 1) / side for k, x, at, side in sides
        ]
        return reduce(np.multiply.outer, along).ravel()[self.chosen]

    def sum(self, coefficients: Floats) -> Floats:
        """Each coefficient is times its `weights` already. They may be overwritten."""
        if self._kept is not None:
            leading, coefficients = coefficients, np.zeros((len(coefficients), self.width), coefficients.dtype)
            coefficients[:, self._kept] = leading
        return synthesis(self.box, coefficients)[self._window]

    def sum_transposed(self, values: Floats) -> Floats:
        """The transpose of `sum`, for flat rows of values."""
        whole = np.zeros((len(values), *self.box.shape), values.dtype)
        whole[self._window] = values.reshape(whole[self._window].shape)
        return synthesis_transposed(self.box, whole)[:, self.chosen]


class PointSeries:
    """The cosines `kept` of `box`, stored at points inside it."""

    def __init__(self, box: Grid, kept: Indices, points: Floats) -> None:
        refuse_large_basis(len(kept), len(points))
        self.eigenvalues, self.weights = eigenvalues(box)[kept], np.ones(len(kept))
        self.width = len(kept)
        cosines = (
            np.cos(np.outer(k, x))[index] * np.sqrt(np.where(index, 2, 1) / side)[:, None]
            for k, x, index, side in zip(
                wavenumbers(box), points.T, np.unravel_index(kept, box.shape), box.extent, strict=True
            )
        )
        self._basis = reduce(np.multiply, cosines)
        self.mean_squares = np.vecdot(self._basis, self._basis) / len(points)

    def sum(self, coefficients: Floats) -> Floats:
        return coefficients @ self._basis

    def sum_transposed(self, values: Floats) -> Floats:
        """The transpose of `sum`."""
        return values @ self._basis.T


def padded(grid: Grid, margin: float) -> tuple[Grid, tuple[slice, ...]]:
    """A Neumann box at least `margin` beyond an open grid on every side, and the grid's place in it."""
    extra = np.ceil(margin / grid.spacing - 1e-9)
    if np.prod(grid.shape + 2 * extra) > MOST_NUMBERS / 2:
        raise InputError(
            "the field's length is too long beside the open grid's spacing for a fast transform. "
            "Truncate it with modes or variance_share, or give the grid a boundary"
        )
    sides = list(zip(grid.shape, extra.astype(int).tolist(), strict=True))
    cells = np.array([fft.next_fast_len(n - 1 + 2 * more, real=True) for n, more in sides])
    return Grid(cells + 1, cells * grid.spacing, "neumann"), tuple(slice(more, more + n) for n, more in sides)


def refuse_large_basis(modes: int, points: int) -> None:
    if modes * points > MOST_NUMBERS:
        raise InputError(
            f"this field needs {modes:,} or more modes at {points:,} points, and the limit is {MOST_NUMBERS:,} "
            "numbers. Give fewer modes or a smaller variance_share, or use a Grid with no truncation"
        )
