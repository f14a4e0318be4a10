"""Mixtures of Student's t distributions, fitted to a cloud of points, as proposals."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from enkal.core.weights import resample
from enkal.linalg.backend import Floats

_MOST_COMPONENTS = 8
_MOST_POINTS = 1000


@dataclass(frozen=True, eq=False)
class Mixture:
    shares: Floats
    means: Floats
    covariances: Floats

    @classmethod
    def joined(cls, first: "Mixture", second: "Mixture", share: float) -> "Mixture":
        """`second` with the weight `share`, and `first` with the rest."""
        return cls(
            np.concatenate([(1 - share) * first.shares, share * second.shares]),
            np.concatenate([first.means, second.means]),
            np.concatenate([first.covariances, second.covariances]),
        )

    @property
    def degrees(self) -> int:
        return 4 + self.means.shape[1]

    @cached_property
    def roots(self) -> tuple[Floats, Floats]:
        roots = np.linalg.cholesky(self.covariances)
        return roots, np.linalg.inv(roots)

    def whitened(self, points: Floats) -> Floats:
        """(components, points, coordinates). The points lie last in memory, where NumPy is several times faster."""
        return (self.roots[1] @ (np.ascontiguousarray(points.T) - self.means[:, :, None])).mT

    def by_component(self, points: Floats) -> Floats:
        """The log of each component's share of the density, (components, points), up to one constant."""
        whitened = self.whitened(points)
        scale = np.log(self.shares) - np.log(np.diagonal(self.roots[0], axis1=1, axis2=2)).sum(axis=1)
        power = (self.degrees + points.shape[1]) / 2
        return scale[:, None] - power * np.log(1 + np.einsum("knd,knd->kn", whitened, whitened) / self.degrees)

    def log_density(self, points: Floats) -> Floats:
        parts = self.by_component(points)
        peak = parts.max(axis=0)
        return peak + np.log(np.exp(parts - peak).sum(axis=0))

    @property
    def log_constant(self) -> float:
        """What makes `log_density` that of a probability."""
        half, size = self.degrees / 2, self.means.shape[1] / 2
        return float(special.gammaln(half + size) - special.gammaln(half) - size * np.log(self.degrees * np.pi))

    def draw(self, count: int, rng: np.random.Generator) -> Floats:
        counts = np.bincount(resample(self.shares, count, rng), minlength=len(self.shares))
        steps = rng.standard_normal((count, self.means.shape[1]))
        steps *= np.sqrt(self.degrees / rng.chisquare(self.degrees, (count, 1)))
        for size, end, mean, root in zip(counts, np.cumsum(counts), self.means, self.roots[0], strict=True):
            steps[end - size : end] = mean + steps[end - size : end] @ root.T
        return steps[rng.permutation(count)]


def fit_mixture(points: Floats, rng: np.random.Generator, detail: int = 1) -> Mixture:
    """By a few steps of expectation-maximisation. Several components are kept only if they fit clearly better.

    `detail` multiplies the number of components, for points that are not the ones to be moved.
    """
    count, dimension = points.shape
    single = _maximised(points, np.ones((1, count)))
    components = min(detail * count // (40 + 2 * dimension**2), detail * _MOST_COMPONENTS)
    if components > 2:
        return _fitted(points[rng.permutation(count)[:_MOST_POINTS]], single, components, rng)
    if count < 20 * dimension:
        return single
    several = _fitted(points, single, 3, rng)
    gain = np.sum(several.log_density(points) - single.log_density(points))
    return several if gain > 3 * dimension * (dimension + 3) else single


def _fitted(points: Floats, single: Mixture, components: int, rng: np.random.Generator) -> Mixture:
    # Seeds far from each other, so that a small separate mode gets a component of its own.
    whitened = single.whitened(points)[0].T
    distances = [np.square(whitened - whitened[:, :1]).sum(axis=0)]
    for _ in range(components - 1):
        nearest = np.min(distances, axis=0) + 1e-300
        distances.append(np.square(whitened - whitened[:, resample(nearest / nearest.sum(), 1, rng)]).sum(axis=0))
    mixture = _maximised(points, np.eye(components)[:, np.argmin(distances, axis=0)])
    for _ in range(4 + points.shape[1] // 4):
        mixture = _maximised(points, special.softmax(mixture.by_component(points), axis=0))
    return mixture


def _maximised(points: Floats, responsibility: Floats) -> Mixture:
    responsibility = responsibility[responsibility.sum(axis=1) >= 1]
    counts, dimension = responsibility.sum(axis=1), points.shape[1]
    means = responsibility @ points / counts[:, None]
    anomalies = np.ascontiguousarray(points.T) - means[:, :, None]
    scatter = (anomalies * responsibility[:, None]) @ anomalies.mT
    pooled = scatter.sum(axis=0) / counts.sum()
    # A component with few points leans on the others' shape.
    lean = np.where(counts < 4 * dimension, dimension, 0.01)[:, None, None]
    covariances = (scatter + lean * pooled) / (counts[:, None, None] + lean)
    return Mixture(counts / counts.sum(), means, floored(covariances, np.trace(pooled)))


def floored(covariances: Floats, trace: Floats | float) -> Floats:
    """Widened by round-off's share of `trace`, so that those of a collapsed cloud can be factored."""
    return covariances + (1e-14 * trace + 1e-28) * np.eye(covariances.shape[-1])
