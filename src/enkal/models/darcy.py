"""Darcy flow, -div(exp(theta) grad p) = source with p = 0 on the boundary: (4.14) and 5.4.2 of Weissmann (2020).

Both models take the log-permeability theta at every node, those on the boundary too, and use centred differences.
The source is a number, or an array over the nodes.
"""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from scipy.linalg import lapack

from enkal.errors import positive_number
from enkal.linalg.backend import Floats
from enkal.linalg.storage.sizes import MOST_PER_SIDE, MOST_VARIABLES, checked_size
from enkal.models.sensors import Sensors, on_nodes
from enkal.models.synthetic import Synthetic, synthetic
from enkal.models.threads import one_blas_thread
from enkal.problem.fields.field import pointwise
from enkal.problem.fields.gaussian import LaplacianField
from enkal.problem.fields.grid import Grid

_BAND_AT_ONCE = 2**18  # members on a small grid are assembled together, as many as stay in the cache


class _Darcy(ABC):
    def __init__(self, dimension: int, cells: int, sensors: Any, length: float, source: Any) -> None:
        cells = checked_size("cells", cells, 3, MOST_PER_SIDE if dimension > 1 else MOST_VARIABLES)
        self.nodes = np.linspace(0, positive_number("length", length), cells + 1)
        self.grid = Grid((len(self.nodes),) * dimension, length, "neumann")
        self._reading = Sensors(sensors, self.nodes, dimension)
        self.sensors = self._reading.points
        self._source = np.broadcast_to(pointwise("source", source, self.grid.shape), self.grid.shape)

    def __call__(self, theta: Floats) -> Floats:
        return self._reading(self.solution(theta))

    def solution(self, theta: Floats) -> Floats:
        """The pressure at every node. It is not finite if the permeability's range defeats the solver."""
        with np.errstate(all="ignore"):
            return self._pressure(on_nodes("theta", theta, self.grid.shape))

    @abstractmethod
    def _pressure(self, theta: Floats) -> Floats: ...

    def synthetic(self, seed: int | None = 0) -> Synthetic:
        """With the prior (1 - Laplacian)^-2 of 4.4.2, scaled from a side of pi and cut to 32 modes.

        The noise is 1% of the greatest pressure in a uniform medium.
        """
        scale, size = np.pi / self.nodes[-1], self._source.size
        prior = LaplacianField(
            self.grid, beta=scale ** (4 - self._source.ndim), tau=scale, alpha=2, modes=min(32, size)
        )
        return synthetic(self, prior, 0.01 * float(np.abs(self.solution(np.zeros(self.grid.shape))).max()), seed)


class Darcy1D(_Darcy):
    """Maps theta (..., cells + 1) to the pressure at the sensors on an interval."""

    def __init__(self, cells: int = 32, sensors: Any = 16, length: float = 1.0, source: Any = 1.0) -> None:
        super().__init__(1, cells, sensors, length, source)

    def _pressure(self, theta: Floats) -> Floats:
        # The flux grows by the source from cell to cell, so one constant solves the system.
        added = self.nodes[1] * np.cumsum(self._source[:-1])
        resistance = self.nodes[1] * np.exp(-(theta[..., 1:] + theta[..., :-1]) / 2)
        first = (resistance @ added / resistance.sum(axis=-1))[..., None]
        return np.cumulative_sum(resistance * (first - added), axis=-1, include_initial=True)


class Darcy2D(_Darcy):
    """Maps theta (..., cells + 1, cells + 1) to the pressure at the sensors on a square."""

    def __init__(self, cells: int = 16, sensors: Any = 4, length: float = np.pi, source: Any = 1.0) -> None:
        super().__init__(2, cells, sensors, length, source)
        self._load = self.nodes[1] ** 2 * self._source[1:-1, 1:-1]

    def _pressure(self, theta: Floats) -> Floats:
        members = theta.reshape(-1, *self.grid.shape)
        pressures = np.zeros(members.shape)
        step = max(_BAND_AT_ONCE // len(self.nodes) ** 3, 1)
        with one_blas_thread:
            for start in range(0, len(members), step):
                pressures[start : start + step, 1:-1, 1:-1] = self._inner_pressure(members[start : start + step])
        return pressures.reshape(theta.shape)

    def _inner_pressure(self, theta: Floats) -> Floats:
        """Nodes of one colour of a chessboard touch only the other colour, so they are eliminated in closed form.

        That halves the banded Cholesky factorisation, which is nearly all of the work.
        """
        root, inner, count = np.exp(theta / 2), len(self._load), len(theta)
        down, across = root[:, 1:, 1:-1] * root[:, :-1, 1:-1], root[:, 1:-1, 1:] * root[:, 1:-1, :-1]
        # With rows of odd length laid end to end, the colours alternate. A spare node pads each row if need be.
        row = inner | 1
        stencil = np.zeros((4, count, inner, row))
        stencil[0] = 1
        stencil[0, ..., :inner] = down[:, 1:] + down[:, :-1] + across[..., 1:] + across[..., :-1]
        stencil[1, :, :-1, :inner], stencil[2, ..., : inner - 1] = down[:, 1:-1], across[..., 1:-1]
        stencil[3, ..., :inner] = self._load
        diagonal, below, right, load = stencil.reshape(4, count, -1)

        # Even node 2 m has the odd neighbours 2 (m + shift) + 1. Those outside the square have links of zero.
        links = np.array([np.roll(below, row, axis=1), np.roll(right, 1, axis=1), right, below])[..., ::2]
        half, evens, odds = (row + 1) // 2, links.shape[2], inner * row // 2
        neighbours = [slice(start, start + evens) for start in (0, half - 1, half, row)]
        shares, kept = links / diagonal[:, ::2], slice(half, half + odds)
        band, reduced = np.zeros((count, evens + row, row + 1)), np.zeros((count, evens + row))
        band[:, kept, 0], reduced[:, kept] = diagonal[:, 1::2], load[:, 1::2]
        for first, at in enumerate(neighbours):
            reduced[:, at] += shares[first] * load[:, ::2]
            for second in range(first, 4):
                band[:, at, neighbours[second].start - at.start] -= shares[first] * links[second]
        for matrix, side in zip(band[:, kept], reduced[:, kept], strict=True):
            _, solved, failed = lapack.dpbsv(matrix.T, side, lower=1, overwrite_ab=1)
            side[:] = np.nan if failed else solved

        pressure = np.empty(load.shape)
        pressure[:, 1::2] = reduced[:, kept]
        pressure[:, ::2] = load[:, ::2] / diagonal[:, ::2] + sum(
            s * reduced[:, at] for s, at in zip(shares, neighbours, strict=True)
        )
        return pressure.reshape(count, inner, row)[..., :inner]
