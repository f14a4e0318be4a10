"""Travel times: (7.22) of Weissmann (2020)."""

from typing import Any

import numpy as np

from enkal.errors import optional
from enkal.linalg.backend import Floats
from enkal.linalg.storage.sizes import MOST_PER_SIDE, checked_size
from enkal.models.sensors import Sensors, on_nodes, positions
from enkal.models.synthetic import Synthetic, synthetic
from enkal.problem.fields.gaussian import LaplacianField
from enkal.problem.fields.grid import Grid

_START = 1.7  # the radius in cells within which rays are straight; no node is that far from another


class Eikonal:
    """|grad T| = exp(theta) on the unit square, with T = 0 at a source, by fast marching (Sethian 1996).

    It maps the log-slowness theta at every node, (..., cells + 1, cells + 1), to times (..., sources, sensors).
    Second-order differences make the times jump a little where the stencil switches. With `smooth` they are of first
    order, which is less accurate but continuous in theta.
    """

    def __init__(self, cells: int = 32, sensors: Any = 7, sources: Any = 2, *, smooth: bool = False) -> None:
        optional("skfmm", "pde")
        self._order = 1 if smooth else 2
        self.nodes = np.linspace(0, 1, checked_size("cells", cells, 4, MOST_PER_SIDE) + 1)
        self.grid = Grid((len(self.nodes),) * 2, 1.0, "neumann")
        self._reading = Sensors(sensors, self.nodes, 2)
        self.sensors, self.sources = self._reading.points, positions("sources", sources, 1.0, 2)
        self._at_sources = Sensors(self.sources, self.nodes, 2)
        self._distances = np.linalg.norm(self.grid.points - self.sources[:, None, None], axis=-1) / self.nodes[1]

    def __call__(self, theta: Floats) -> Floats:
        return self._reading(self.solution(theta))

    def solution(self, theta: Floats) -> Floats:
        """T at every node, (..., sources, cells + 1, cells + 1). It is NaN if the slowness's range is absurd."""
        march, theta = optional("skfmm", "pde").travel_time, on_nodes("theta", theta, self.grid.shape)
        fields = theta.reshape(-1, *self.grid.shape)
        times = np.full((len(fields), *self._distances.shape), np.nan)
        with np.errstate(invalid="ignore", over="ignore"):
            usable, own = np.ptp(fields, axis=(1, 2)) <= 30, self._at_sources(fields)[..., None, None]
            # scikit-fmm reads arrays in C order, and takes a speed under 2e-16 for a wall.
            speeds, fronts = np.exp(own - fields[:, None], order="C"), self._distances - _START
            for member in np.flatnonzero(usable):
                times[member] = [
                    march(front, speed, order=self._order) for front, speed in zip(fronts, speeds[member], strict=True)
                ]
            times = self.nodes[1] * np.exp(own) * np.where(fronts < 0, self._distances, _START + times)
        times[~usable] = np.nan
        return times.reshape(*theta.shape[:-2], *self._distances.shape)

    def synthetic(self, seed: int | None = 0) -> Synthetic:
        """With prior covariance 10 (9 - Laplacian)^-2, cut to 25 modes as in the source, and noise of 0.01."""
        return synthetic(self, LaplacianField(self.grid, beta=10, tau=3, alpha=2, modes=25), 0.01, seed)
