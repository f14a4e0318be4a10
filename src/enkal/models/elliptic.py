"""The linear source problem (2.11) of Weissmann (2020)."""

from typing import Any

import numpy as np
from scipy import linalg

from enkal.linalg.backend import Floats
from enkal.linalg.storage.sizes import MOST_VARIABLES, checked_size
from enkal.models.sensors import Sensors, on_nodes
from enkal.models.synthetic import Synthetic, synthetic
from enkal.problem.fields.gaussian import LaplacianField
from enkal.problem.fields.grid import Grid


class Elliptic:
    """-p'' + p = source on (0, pi), with p = 0 at both ends, by linear finite elements.

    It maps the source at the inner `nodes` to p at the sensors, and `matrix` is that map.
    """

    def __init__(self, cells: int = 256, sensors: Any = 15) -> None:
        cells = checked_size("cells", cells, 3, MOST_VARIABLES)
        self.grid = Grid(cells - 1, np.pi, "dirichlet")
        (self.nodes,), width = self.grid.axes, np.pi / cells
        reading = Sensors(sensors, np.linspace(0, np.pi, cells + 1), 1)
        self.sensors = reading.points
        diagonal, beside = 2 / width + 2 * width / 3, width / 6 - 1 / width
        bands = np.repeat([[beside], [diagonal]], cells - 1, axis=1)
        adjoint = np.pad(linalg.solveh_banded(bands, reading.matrix.toarray()[:, 1:-1].T).T, ((0, 0), (1, 1)))
        self.matrix = width / 6 * (adjoint[:, :-2] + 4 * adjoint[:, 1:-1] + adjoint[:, 2:])

    def __call__(self, source: Floats) -> Floats:
        return on_nodes("source", source, self.grid.shape) @ self.matrix.T

    def synthetic(self, seed: int | None = 0) -> Synthetic:
        """With prior covariance 10 (-Laplacian)^-1, cut to 32 modes, and noise of 0.01."""
        prior = LaplacianField(self.grid, beta=10, tau=0, alpha=1, modes=min(32, len(self.nodes)))
        return synthetic(self, prior, 0.01, seed)
