"""The covariance that preconditions each member's motion: the whole ensemble's, or that of its neighbours.

As in Weissmann (2020), these covariances divide by J. Nothing here forms a matrix for each member.
"""

from functools import cached_property
from typing import Protocol

import numpy as np

from enkal.linalg.backend import Floats

_MOST_MIXED = 128  # members


class Mobility(Protocol):
    def times(self, vectors: Floats, residuals: Floats | None = None, weights: Floats | None = None) -> Floats:
        """C v for each member's row v of `vectors`, plus the cross-covariance with `residuals` times its `weights`.

        The second term stands for C DG' times the weights, without a derivative (6.49).
        """

    def noise(self, rng: np.random.Generator) -> Floats:
        """A draw of N(0, C) for each member, made by mixing the anomalies."""

    def divergence(self) -> Floats:
        """The divergence of each member's C with respect to that member."""


class Global:
    """One covariance for all (6.40). `rank` is the dimension of the members' span."""

    def __init__(self, points: Floats) -> None:
        self.anomalies = points - points.mean(axis=0)
        self.rank = min(len(points) - 1, points.shape[1])

    @property
    def spread(self) -> float:
        return float(np.sqrt(np.mean(self.anomalies**2)))

    @cached_property
    def _axes(self) -> tuple[Floats, Floats]:
        """The ensemble's sds along its `rank` principal axes, and those axes as rows."""
        _, singular, axes = np.linalg.svd(self.anomalies, full_matrices=False)
        return np.maximum(singular[: self.rank], 1e-14 * singular[0]) / len(self.anomalies) ** 0.5, axes[: self.rank]

    @cached_property
    def whitener(self) -> Floats:
        """Maps rows to coordinates in which the ensemble has unit covariance."""
        sds, axes = self._axes
        return axes.T / sds

    @property
    def root(self) -> Floats:
        """`rank` mixtures of the anomalies, R, with R'R = C."""
        sds, axes = self._axes
        return (np.copysign(sds, axes @ self.anomalies[0]))[:, None] * axes  # an axis has no sign of its own

    def times(self, vectors: Floats, residuals: Floats | None = None, weights: Floats | None = None) -> Floats:
        features, vectors = _joined(self.anomalies, vectors, residuals, weights)
        return np.linalg.multi_dot([vectors, features.T, self.anomalies]) / len(features)

    def noise(self, rng: np.random.Generator) -> Floats:
        count = len(self.anomalies)
        if count <= _MOST_MIXED:
            return rng.standard_normal((count, count)) @ self.anomalies / count**0.5
        # Of so many mixing weights only `rank` have any effect. The rest would cost J^2 draws.
        return rng.standard_normal((count, self.rank)) @ self.root

    def divergence(self) -> Floats:
        """(6.20)."""
        return (self.rank + 1) / len(self.anomalies) * self.anomalies


class Local:
    """Each member weighs the others by their distance (6.42 to 6.44). D is the prior's covariance, as in (6.46)."""

    def __init__(self, points: Floats, gamma: float) -> None:
        self._anomalies, self._gamma = points - points.mean(axis=0), gamma
        self._weights, _ = softmax_rows(log_gaussians(self._anomalies, self._anomalies, gamma))
        self._means = self._weights @ self._anomalies

    def times(self, vectors: Floats, residuals: Floats | None = None, weights: Floats | None = None) -> Floats:
        features, vectors = _joined(self._anomalies, vectors, residuals, weights)
        shares = vectors @ features.T
        shares -= np.vecdot(self._weights, shares)[:, None]
        shares *= self._weights
        return self._mixed(shares)

    def noise(self, rng: np.random.Generator) -> Floats:
        shares = rng.standard_normal(self._weights.shape)
        shares *= np.sqrt(self._weights)
        return self._mixed(shares)

    def divergence(self) -> Floats:
        """(6.52), as w_jj (d + 1) e_j + sum_i w_ji |e_i|^2 e_i / gamma with e_i = theta_i - (the local mean of j)."""
        count, dimension = self._anomalies.shape
        shares = log_gaussians(self._means, self._anomalies, self._gamma)
        shares *= -2
        shares[np.diag_indices(count)] += min(dimension, count - 1) + 1
        shares *= self._weights
        return self._mixed(shares)

    def neighbours(self) -> float:
        """The typical member's effective number of neighbours, itself included."""
        return float(np.median(1 / np.vecdot(self._weights, self._weights)))

    def _mixed(self, shares: Floats) -> Floats:
        """sum_i shares_ji e_i."""
        return shares @ self._anomalies - shares.sum(axis=1, keepdims=True) * self._means


def _joined(
    anomalies: Floats, vectors: Floats, residuals: Floats | None, weights: Floats | None
) -> tuple[Floats, Floats]:
    if residuals is None or weights is None:
        return anomalies, vectors
    return np.hstack([anomalies, residuals - residuals.mean(axis=0)]), np.hstack([vectors, weights])


def log_gaussians(rows: Floats, columns: Floats, variance: float = 1.0) -> Floats:
    """-|a - b|^2 / (2 variance) for each a in `rows` and b in `columns`, from one product. Centre them first."""
    left = np.column_stack([rows, -0.5 * np.vecdot(rows, rows), np.ones(len(rows))])
    right = np.column_stack([columns, np.ones(len(columns)), -0.5 * np.vecdot(columns, columns)])
    return (left / variance) @ right.T


def softmax_rows(logs: Floats) -> tuple[Floats, Floats]:
    """exp(`logs`) with rows that add up to 1, in place, and the log of each row's former sum."""
    peaks = logs.max(axis=1, keepdims=True)
    logs -= peaks
    # Without the floor, far pairs give subnormal numbers, which slow every later product many times over.
    weights = np.exp(np.maximum(logs, -300, out=logs), out=logs)
    totals = weights.sum(axis=1, keepdims=True)
    weights *= 1 / totals
    return weights, (peaks + np.log(totals))[:, 0]
