"""The source problem (7.18) and (7.36) of Weissmann (2020)."""

from typing import Any

import numpy as np

from enkal.linalg.backend import Floats, blocks
from enkal.linalg.storage.sizes import MOST_PER_SIDE, checked_size
from enkal.models.sensors import Sensors, on_nodes
from enkal.models.synthetic import Synthetic, synthetic
from enkal.problem.fields.gaussian import LaplacianField
from enkal.problem.fields.grid import Grid


class Poisson:
    """-Laplacian p = source on the unit square, with p = 0 on its sides.

    It maps the source at the inner nodes, (..., cells - 1, cells - 1), to p at the sensors. Linear finite elements
    with a lumped mass give the five-point scheme, which a sine transform solves.
    """

    def __init__(self, cells: int = 32, sensors: Any = 7) -> None:
        cells = checked_size("cells", cells, 3, MOST_PER_SIDE)
        self.grid = Grid((cells - 1, cells - 1), 1.0, "dirichlet")
        self.nodes = self.grid.axes[0]
        self._reading = Sensors(sensors, np.linspace(0, 1, cells + 1), 2)
        self.sensors = self._reading.points
        along = (2 * cells * np.sin(np.pi * self.nodes / 2)) ** 2
        self._eigenvalues = along[:, None] + along
        # With a row for every node. Up to hundreds of cells a side, products with it beat a fast transform.
        sines = np.sqrt(2 / cells) * np.sin(np.pi * np.outer(self.nodes, np.arange(1, cells)))
        self._sines = np.pad(sines, [(1, 1), (0, 0)])

    def __call__(self, source: Floats) -> Floats:
        sources = on_nodes("source", source, self.grid.shape)
        each = sources.reshape(-1, *self.grid.shape)
        readings = np.empty((len(each), len(self.sensors)))
        for rows in blocks(len(each), self._eigenvalues.size):  # so that the solutions stay in the cache
            readings[rows] = self._reading(self.solution(each[rows]))
        return readings.reshape(*sources.shape[:-2], len(self.sensors))

    def solution(self, source: Floats) -> Floats:
        """p at every node, those on the sides too."""
        inner = self._sines[1:-1]
        waves = inner @ on_nodes("source", source, self.grid.shape) @ inner
        waves /= self._eigenvalues
        return self._sines @ waves @ self._sines.T.copy()

    def synthetic(self, seed: int | None = 0) -> Synthetic:
        """With the prior of (7.36), 100 (1 - Laplacian)^-2, cut to 64 modes, and noise of 1e-4."""
        prior = LaplacianField(self.grid, beta=100, tau=1, alpha=2, modes=min(64, self._eigenvalues.size))
        return synthetic(self, prior, 1e-4, seed)
