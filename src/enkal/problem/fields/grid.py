"""Regular grids, and the Laplacian's eigenfunctions on them."""

import math
from dataclasses import dataclass
from functools import lru_cache, reduce
from typing import Any, Literal, get_args

import numpy as np
from scipy import fft

from enkal.errors import InputError, one_of, positive_number, whole_number
from enkal.linalg.backend import Floats

Boundary = Literal["open", "dirichlet", "neumann", "periodic"]

MOST_NUMBERS = 2**27
"""The most points in a grid, and the most numbers in a stored basis: 1 GB."""

_SHORT = 200
"""Up to this many points, a product with a transform's matrix is up to six times quicker than the transform."""


@dataclass(frozen=True, init=False)
class Grid:
    """Evenly spaced points in a box with a corner at the origin. A field's axis k runs along coordinate k.

    Args:
        shape: The number of points along each of one, two or three axes.
        extent: The box's side, or one for each axis.
        boundary: What a field does at the box's faces. "open": nothing, as if the box were cut from a larger field.
            "neumann": it is flat. Both have points on the faces. "dirichlet": it is zero, and the points are the
            inner nodes. "periodic": it wraps round, and the far faces have no points.
    """

    shape: tuple[int, ...]
    extent: tuple[float, ...]
    boundary: Boundary

    def __init__(self, shape: Any, extent: Any = 1.0, boundary: Boundary = "open") -> None:
        one_of("boundary", boundary, get_args(Boundary))
        shape = tuple(whole_number("each side of a grid's shape", n, 2) for n in np.ravel(shape).tolist())
        extent = tuple(positive_number("a grid's extent", side) for side in np.ravel(extent).tolist())
        if not 1 <= len(shape) <= 3 or len(extent) not in (1, len(shape)):
            raise InputError(f"a grid has 1 to 3 axes, and one extent or one for each; found {shape} and {extent}")
        if math.prod(shape) > MOST_NUMBERS:
            raise InputError(f"a grid has at most {MOST_NUMBERS:,} points, not {math.prod(shape):,}")
        vars(self).update(shape=shape, extent=extent * (len(shape) // len(extent)), boundary=boundary)

    @property
    def spacing(self) -> Floats:
        return np.divide(self.extent, np.add(self.shape, {"dirichlet": 1, "periodic": 0}.get(self.boundary, -1)))

    @property
    def axes(self) -> list[Floats]:
        """The coordinates along each axis."""
        first = int(self.boundary == "dirichlet")
        return [step * np.arange(first, first + n) for step, n in zip(self.spacing, self.shape, strict=True)]

    @property
    def points(self) -> Floats:
        """The coordinates of every point: (*shape, axes)."""
        return np.stack(np.meshgrid(*self.axes, indexing="ij"), axis=-1)


def wavenumbers(grid: Grid) -> list[Floats]:
    """Along each axis, in the order that `synthesis` takes them."""
    if grid.boundary == "periodic":
        return [2 * np.pi * fft.fftfreq(n, step) for n, step in zip(grid.shape, grid.spacing, strict=True)]
    return [np.pi * x / step / side for x, step, side in zip(grid.axes, grid.spacing, grid.extent, strict=True)]


def eigenvalues(grid: Grid, shift: Any = (0, 0, 0)) -> Floats:
    """Of minus the Laplacian, one for each point of the grid, flat. `shift` is added to each axis's wavenumbers."""
    return reduce(np.add.outer, [(k + more) ** 2 for k, more in zip(wavenumbers(grid), shift, strict=False)]).ravel()


def unit_weights(grid: Grid) -> Floats:
    """The coefficients for which `synthesis` gives each eigenfunction with unit norm in L2, flat."""
    weights = [np.full(n, side**-0.5) for n, side in zip(grid.shape, grid.extent, strict=True)]
    if grid.boundary != "periodic":
        for along in weights:  # the transforms double every sine, and every cosine but the first and the last
            along[slice(1, -1) if grid.boundary == "neumann" else slice(None)] *= 0.5**0.5
    return reduce(np.multiply.outer, weights).ravel()


def synthesis(grid: Grid, coefficients: Floats) -> Floats:
    """Sums of sines, of cosines or, if periodic, of cos + sin, for rows of coefficients, which it may overwrite."""
    coefficients, axes = coefficients.reshape(-1, *grid.shape), range(1, len(grid.shape) + 1)
    if grid.boundary == "periodic":
        waves = fft.fftn(coefficients, axes=axes)
        return waves.real - waves.imag
    transform = fft.dstn if grid.boundary == "dirichlet" else fft.dctn
    if long := [axis for axis in axes if coefficients.shape[axis] > _SHORT]:
        coefficients = transform(coefficients, 1, axes=long, overwrite_x=True)
    for axis, side in enumerate(grid.shape):
        if side <= _SHORT:
            matrix, after = _as_matrix(transform, side, coefficients.dtype), math.prod(grid.shape[axis + 1 :])
            if after == 1:
                coefficients = coefficients.reshape(-1, side) @ matrix.T
            else:
                coefficients = matrix @ coefficients.reshape(-1, side, after)
    return coefficients.reshape(-1, *grid.shape)


def synthesis_transposed(grid: Grid, values: Floats) -> Floats:
    """The transpose of `synthesis`, as flat rows. It may overwrite `values`.

    The sums of sines and of cos + sin are symmetric matrices. That of cosines is one whose inner columns are doubled.
    """
    if grid.boundary != "neumann":
        return synthesis(grid, values).reshape(len(values), -1)
    doubled = reduce(np.multiply.outer, [np.r_[1.0, np.full(side - 2, 2.0), 1.0] for side in grid.shape])
    doubled = doubled.astype(values.dtype)
    return (synthesis(grid, values / doubled) * doubled).reshape(len(values), -1)


@lru_cache(16)
def _as_matrix(transform: Any, side: int, dtype: Any) -> Floats:
    return transform(np.eye(side), 1, axes=[0]).astype(dtype)
