"""What a best fit minimises, with unknown noise levels fitted beside the parameters."""

from dataclasses import dataclass

import numpy as np

from enkal.linalg.backend import Floats
from enkal.problem.likelihoods.likelihood import Likelihood
from enkal.problem.likelihoods.unknown_sd import UnknownSd
from enkal.problem.priors.distributions import LARGEST_SCORE

_FINEST = 1e-10  # an unknown sd stays above this share of its prior's median, so that an exact fit has a finite cost


@dataclass(frozen=True, eq=False)
class Objective:
    """|weights * residuals|^2 + regularization * |scores|^2, which is twice (5.8) of Weissmann (2020).

    `noise_sds` are the unknown noise levels that suit one point best, and `weights` whiten by them. `constant` is
    what they cost. With it the sum is exact at that point and too high elsewhere, so any fall in it is a true one.
    """

    regularization: float
    weights: Floats
    noise_sds: Floats
    constant: float = 0.0

    @classmethod
    def at(cls, likelihood: Likelihood, residual: Floats, regularization: float) -> "Objective":
        weights, sds, constant = np.ones(len(residual)), [], 0.0
        for unknown in likelihood.unknown_sds:
            part = residual[unknown.columns]
            ratio, score = _best_level(unknown, float(part @ part), regularization)
            weights[unknown.columns] = 1 / ratio
            sds.append(ratio * unknown.reference)
            constant += 2 * unknown.count * np.log(ratio) + regularization * score**2
        return cls(regularization, weights, np.array(sds), constant)

    def weighted(self, residuals: Floats) -> Floats:
        return residuals * self.weights

    def misfit(self, residuals: Floats) -> Floats:
        return np.square(self.weighted(residuals)).sum(axis=-1)

    def __call__(self, scores: Floats, residuals: Floats) -> Floats:
        return self.misfit(residuals) + self.regularization * np.vecdot(scores, scores)


def _best_level(unknown: UnknownSd, squares: float, regularization: float) -> tuple[float, float]:
    """The best sd as a multiple of its prior's median, and its normal score."""
    lower, upper = -LARGEST_SCORE, LARGEST_SCORE
    for _ in range(7):
        scores = np.linspace(lower, upper, 41)
        ratios = np.clip(unknown.sd(scores) / unknown.reference, _FINEST, 1e100)
        best = int((squares / ratios**2 + 2 * unknown.count * np.log(ratios) + regularization * scores**2).argmin())
        lower, upper = scores[max(best - 1, 0)], scores[min(best + 1, 40)]
    return float(ratios[best]), float(scores[best])
