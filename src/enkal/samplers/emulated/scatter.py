"""A stochastic model's own scatter, estimated from points that were each run twice."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from enkal.linalg.backend import Flags, Floats
from enkal.linalg.covariance import Diagonal, LowRankPlusDiagonal
from enkal.problem.likelihoods.unknown_sd import UnknownSd

_FEWEST_PAIRS, _MOST_PAIRS = 16, 400
"""A variance is known to a third from the first number of pairs, and to 7% from the second."""

_MOST_WIDENING = 1.5
"""The correction for an estimated covariance grows without bound as the pairs run out, and is cut off here."""


def pair_means(points: Floats, ok: Flags, rows: Floats) -> tuple[Floats, Flags, Floats]:
    """Consecutive pairs of runs as single ones. `rows` has a row for each run that is `ok`, and so has the result."""
    counts = ok.reshape(-1, 2).sum(axis=1)
    starts = (np.cumsum(counts) - counts)[counts > 0]
    return points[::2], counts > 0, np.add.reduceat(rows, starts) / counts[counts > 0, None]


@dataclass(frozen=True, eq=False)
class Scatter:
    """Its covariance is about `factor @ factor.T + diag(diagonal)`, in whitened residuals."""

    factor: Floats
    diagonal: Floats

    @classmethod
    def of(cls, ok: Flags, residuals: Floats, distances: Floats) -> "Scatter":
        """From the two thirds of the pairs that lie nearest the posterior, by the `distances` of their runs."""
        both = np.repeat(ok.reshape(-1, 2).all(axis=1), 2)
        paired = residuals[both[ok]]
        nearest = np.argsort(distances[both][::2], kind="stable")
        nearest = nearest[: np.clip(2 * len(nearest) // 3, _FEWEST_PAIRS, _MOST_PAIRS)]
        deviations = (paired[::2] - paired[1::2])[nearest] / np.sqrt(2)
        pairs, size = deviations.shape
        if not pairs:
            return cls(np.zeros((size, 1)), np.zeros(size))
        factor = deviations.T / np.sqrt(pairs)
        # An estimated covariance weighs the data wrongly, and makes them look more precise than they are. Each
        # effect is about pairs / (pairs - directions), for the directions in which the scatter beats the noise.
        strengths = np.linalg.svdvals(factor) ** 2
        factor *= pairs / max(pairs - float(np.sum(strengths / (1 + strengths))) - 2, pairs / _MOST_WIDENING)
        # With fewer pairs than data, some directions would seem to have no scatter at all.
        return cls(factor, np.vecdot(factor, factor) * (size / (size + pairs)) ** 2)

    @property
    def variances(self) -> Floats:
        return np.vecdot(self.factor, self.factor)

    def whiten(self, unknowns: Sequence[UnknownSd], residuals: Floats, sds: dict[str, Floats]) -> Floats:
        """`residuals` in units of noise and scatter together, given draws of the unknown sds if there are any yet."""
        noise = np.ones(residuals.shape[1])
        for unknown in unknowns:
            noise[unknown.columns] = np.mean(np.square(sds.get(unknown.name, unknown.reference) / unknown.reference))
        return LowRankPlusDiagonal(self.factor, Diagonal(np.sqrt(noise + self.diagonal))).whiten(residuals.copy())

    def draw_sds(self, unknowns: Sequence[UnknownSd], residuals: Floats, rng: np.random.Generator) -> dict[str, Floats]:
        """For each row of the model's mean residuals, a draw of every unknown sd."""
        return {unknown.name: self._draw_sd(unknown, residuals[:, unknown.columns], rng) for unknown in unknowns}

    def _draw_sd(self, unknown: UnknownSd, residuals: Floats, rng: np.random.Generator) -> Floats:
        axes, lengths, _ = np.linalg.svd(self.factor[unknown.columns], full_matrices=False)
        along = np.square(residuals @ axes)
        rest = np.maximum(np.vecdot(residuals, residuals) - along.sum(axis=1), 0)
        scores, width = np.linspace(-7, 7, 1401, retstep=True)
        noise = (
            np.clip(unknown.sd(scores) / unknown.reference, 1e-50, 1e50) ** 2 + self.diagonal[unknown.columns].mean()
        )
        total = noise + lengths[:, None] ** 2
        cost = along @ (1 / total) + rest[:, None] / noise + scores**2
        cost += np.log(total).sum(axis=0) + (unknown.count - len(lengths)) * np.log(noise)
        chosen = np.argmax(rng.gumbel(size=cost.shape) - cost / 2, axis=1)
        return unknown.sd(scores[chosen] + width * (rng.random(len(chosen)) - 0.5))
