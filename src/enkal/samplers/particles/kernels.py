"""The kernel density of a set of particles (Weissmann 2020, 6.4)."""

import numpy as np

from enkal.core.weights import normalised, resample
from enkal.linalg.backend import Floats, Indices, blocks
from enkal.samplers.particles.mobility import log_gaussians, softmax_rows

_CANDIDATES = 8  # for each draw, so that resampling seldom repeats one


class KernelDensity:
    """The Gaussian kernel (6.37) of covariance B = `root`' `root`, or with `anchors` the data-driven one (6.38).

    The second is a(x) psi(x, y) a(y), where a^-2 is the sum of the Gaussian kernel psi over the anchors. Neither is
    normalised. B and the anchors are held fixed in every derivative (Remark 6.4.6).
    """

    def __init__(self, particles: Floats, root: Floats, anchors: Floats | None = None) -> None:
        self._centre, self._root, self._whitener = particles.mean(axis=0), root, np.linalg.inv(root)
        self._particles = self._whitened(particles)
        self._anchors = None if anchors is None else self._whitened(anchors)
        self._log_a, self._log_a_slope = self._factor(self._particles)
        logs = log_gaussians(self._particles, self._particles)
        if anchors is not None:
            logs += self._log_a
        self.shares, log_sums = softmax_rows(logs)
        """k(theta_j, theta_i) / S_j, where S_j is the sum of that row."""
        self.log_sums = log_sums + self._log_a

    def repulsion(self) -> Floats:
        """The kernel's terms in (6.32): -sum_i grad k(theta_j, theta_i) (1 / S_j + 1 / S_i)."""
        shares, particles = self.shares, self._particles
        totals = 1 + shares.sum(axis=0)[:, None]
        return (totals * (particles - self._log_a_slope) - shares @ particles - shares.T @ particles) @ self._whitener.T

    def draw(self, count: int, rng: np.random.Generator) -> tuple[Floats, Indices]:
        """Draws from (6.35), by resampling weighted draws of the kernels. Also the particle that each came from."""
        points, parents, log_weights = self._weighted(_CANDIDATES * count, rng)
        chosen = rng.permutation(resample(normalised(log_weights), count, rng))
        return self._centre + points[chosen] @ self._root, parents[chosen]

    def log_density(self, points: Floats) -> Floats:
        """The log of (6.35), without its constant."""
        return self._logs(self._whitened(points))[0]

    def log_total(self, count: int, rng: np.random.Generator) -> float:
        """The log of that constant, from `count` draws."""
        log_weights, dimension = self._weighted(count, rng)[2], self._root.shape[0]
        volume = (
            dimension / 2 * np.log(2 * np.pi) + np.linalg.slogdet(self._root)[1] + np.log(len(self._particles) / count)
        )
        return float(softmax_rows(log_weights[None])[1][0] + volume)

    def _weighted(self, count: int, rng: np.random.Generator) -> tuple[Floats, Indices, Floats]:
        parents = rng.permutation(len(self._particles))[np.arange(count) % len(self._particles)]
        points = self._particles[parents] + rng.standard_normal((count, self._root.shape[0]))
        target, proposal = self._logs(points)
        return points, parents, target - proposal

    def _logs(self, points: Floats) -> Floats:
        """At whitened points: the log of (6.35), and that of the sum of the Gaussian kernels."""
        found = np.empty((2, len(points)))
        for rows in blocks(len(points), len(self._particles)):
            logs = log_gaussians(points[rows], self._particles)
            kernels = logs + self._factor(points[rows])[0][:, None] + self._log_a
            found[0, rows] = np.exp(softmax_rows(kernels - self.log_sums)[1]) + softmax_rows(kernels)[1]
            found[1, rows] = softmax_rows(logs)[1]
        return found

    def _whitened(self, points: Floats) -> Floats:
        return (points - self._centre) @ self._whitener

    def _factor(self, points: Floats) -> tuple[Floats, Floats | float]:
        """log a, and its gradient, at whitened points."""
        if self._anchors is None:
            return np.zeros(len(points)), 0.0
        shares, log_sums = softmax_rows(log_gaussians(points, self._anchors))
        return -log_sums / 2, (points - shares @ self._anchors) / 2
