"""The backward heat problem: Example 2.1.3 of Weissmann (2020)."""

from typing import Any

import numpy as np
from scipy import fft

from enkal.errors import positive_number
from enkal.linalg.backend import Floats
from enkal.linalg.storage.sizes import MOST_VARIABLES, checked_size
from enkal.models.sensors import on_nodes, positions
from enkal.models.synthetic import Synthetic, synthetic
from enkal.problem.fields.gaussian import LaplacianField
from enkal.problem.fields.grid import Grid


class Heat:
    """u_t = u_xx on (0, 1), with u = 0 at both ends, by the sine series (2.4). The source's (2.3) misprints u_xx.

    It maps the first temperature at the inner `nodes` to that at the sensors after `time`, and `matrix` is that map.
    """

    def __init__(self, cells: int = 128, sensors: Any = 31, time: float = 0.005) -> None:
        cells = checked_size("cells", cells, 3, MOST_VARIABLES)
        self.grid = Grid(cells - 1, 1.0, "dirichlet")
        (self.nodes,), self.sensors = self.grid.axes, positions("sensors", sensors, 1.0, 1)
        waves = np.pi * np.arange(1, cells)
        later = np.sin(self.sensors * waves) * np.exp(-(waves**2) * positive_number("time", time))
        self.matrix = fft.dst(later, 1) / cells

    def __call__(self, temperature: Floats) -> Floats:
        return on_nodes("temperature", temperature, self.grid.shape) @ self.matrix.T

    def synthetic(self, seed: int | None = 0) -> Synthetic:
        """With prior covariance 1000 (25 - Laplacian)^-2, cut to 32 modes, and noise of 0.01."""
        prior = LaplacianField(self.grid, beta=1000, tau=5, alpha=2, modes=min(32, len(self.nodes)))
        return synthetic(self, prior, 0.01, seed)
