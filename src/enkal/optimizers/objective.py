"""What a best fit minimises, as a sum of squares near one run."""

from dataclasses import dataclass

import numpy as np

from enkal.linalg.backend import Floats
from enkal.problem.likelihoods.likelihood import Likelihood
from enkal.problem.likelihoods.unknown_sd import UnknownSd
from enkal.problem.priors.distributions import LARGEST_SCORE

_FINEST = 1e-10  # an unknown sd stays above this share of its prior's median, so that an exact fit has a finite cost
_COARSEST = 1e100  # and below this multiple, whose square is finite
_ZOOMS, _NODES = 7, 41  # each zoom narrows the search for an sd's score twenty times, so together they reach 1e-7


@dataclass(frozen=True, eq=False)
class Objective:
    """|weighted(residuals - target)|^2 + regularization * |scores|^2, which is twice (5.8) of Weissmann (2020).

    With `constant` added, that is the cost of one run: minus twice its log-likelihood, plus the prior's part, with the
    noise's `unknowns` at their best. Those are the sds of Gaussian noise, or the normal scores of any other's.
    Where the noise couples the data, `mixing` changes the weighted residuals' components along its `directions`.
    """

    regularization: float
    weights: Floats
    unknowns: Floats
    constant: float = 0.0
    target: Floats | float = 0.0
    directions: Floats | None = None
    mixing: Floats | None = None

    @classmethod
    def at(cls, likelihood: Likelihood, residual: Floats, regularization: float) -> "Objective":
        """For a likelihood that is a sum of squares. It is too high elsewhere, so any fall in it is a true one."""
        weights, sds, constant = np.ones(len(residual)), [], 0.0
        for unknown in likelihood.unknown_sds:
            part = residual[unknown.columns]
            ratio, score = _best_level(unknown, float(part @ part), regularization)
            weights[unknown.columns] = 1 / ratio
            sds.append(ratio * unknown.reference)
            constant += 2 * unknown.count * np.log(ratio) + regularization * score**2
        return cls(regularization, weights, np.array(sds), float(constant))

    def weighted(self, changes: Floats) -> Floats:
        """Changes in the residuals, in units of the noise."""
        changes = changes * self.weights
        if self.directions is None or self.mixing is None:
            return changes
        along = changes @ self.directions.T
        return changes + (along @ self.mixing - along) @ self.directions

    def squares(self, changes: Floats) -> Floats:
        return np.square(self.weighted(changes)).sum(axis=-1)

    def misfit(self, residuals: Floats) -> Floats:
        return self.squares(residuals - self.target)

    def __call__(self, scores: Floats, residuals: Floats) -> Floats:
        return self.misfit(residuals) + self.regularization * np.vecdot(scores, scores)


def _best_level(unknown: UnknownSd, squares: float, regularization: float) -> tuple[float, float]:
    """The best sd as a multiple of its prior's median, and its normal score where that counts."""

    def ratios(scores: Floats) -> Floats:
        return np.clip(unknown.sd(scores) / unknown.reference, _FINEST, _COARSEST)

    lower, upper = -LARGEST_SCORE, LARGEST_SCORE
    if not regularization:
        return float(np.clip(np.sqrt(squares / unknown.count), *ratios(np.array([lower, upper])))), 0.0
    for _ in range(_ZOOMS):
        scores = np.linspace(lower, upper, _NODES)
        tried = ratios(scores)
        best = int((squares / tried**2 + 2 * unknown.count * np.log(tried) + regularization * scores**2).argmin())
        lower, upper = scores[max(best - 1, 0)], scores[min(best + 1, _NODES - 1)]
    return float(tried[best]), float(scores[best])
