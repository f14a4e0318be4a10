"""What an unknown noise level does to a particle system: heavy tails, and members that are far stiffer than others.

A member that fits far better than the rest infers a far smaller noise, and its stiffness would hold them all up. So its
covariance C is scaled down by a factor g. With the term C grad g in a Langevin drift, that keeps the posterior.
"""

import numpy as np

from enkal.core.method import Study
from enkal.core.verdict import Verdict
from enkal.linalg.backend import Floats
from enkal.samplers.kalman.linearity import noise_weights, regression
from enkal.samplers.posterior import precisions

_STIFFEST = 3.0  # times the precision that the members infer on average
_NUDGE = 0.01  # a relative finite difference
_FEW_DATA = 5  # beyond the parameters. Student's t has a fourth moment from this many degrees of freedom on
_NEARLY_GAUSSIAN = 7  # degrees of freedom. With fewer, a Gaussian's 90% intervals are too narrow by a fifth or more


def heavy_tailed(study: Study) -> bool:
    """Whether some noise level has so few data that the posterior may have a narrow core and heavy tails."""
    least = study.problem.prior.size + _FEW_DATA
    return any(unknown.count < least for unknown in study.likelihood.unknown_sds)


def with_tails(verdict: Verdict, study: Study, points: Floats, outputs: Floats) -> Verdict:
    """For Gaussian draws. An unknown noise level makes the posterior like Student's t, which they may not stand for.

    Its degrees of freedom are the data, plus what the level's prior is worth in data, less what the fit uses up.
    """
    if not study.likelihood.unknown_sds:
        return verdict
    residuals = study.likelihood.residuals(outputs)
    _, gains, axes = np.linalg.svd(regression(points, residuals * noise_weights(study, residuals))[0], False)
    leverages = (gains**2 / (1 + gains**2)) @ axes**2
    for unknown in study.likelihood.unknown_sds:
        squares = np.square(residuals[:, unknown.columns]).sum(axis=1).mean()
        mean, nudged = unknown.precision(squares * np.array([1, 1 + _NUDGE]))
        variance = 2 * (mean - nudged) / (_NUDGE * squares + 1e-300)  # of the precision, which is like a chi-square
        if 2 * mean**2 < variance * (_NEARLY_GAUSSIAN + leverages[unknown.columns].sum()):
            reason = "Few data leave the noise level open, so the posterior has heavy tails that these draws lack"
            return verdict.lowered("unreliable", f"{reason}. They are too narrow. Use ek.SMC(), or state the noise.")
    return verdict


def mobility_scales(study: Study, residuals: Floats) -> Floats:
    """Each member's g, as a column."""
    return 1 / np.maximum(_excess(study, residuals).max(axis=1, keepdims=True), 1)


def scale_weights(study: Study, residuals: Floats) -> Floats | float:
    """What to add to the residuals' precisions, so that the pull towards the data includes grad log g."""
    if not study.likelihood.unknown_sds:
        return 0.0
    likelihood, excess = study.likelihood.squares, _excess(study, residuals)
    falls = np.log(likelihood.precisions(residuals * (1 + _NUDGE)) / likelihood.precisions(residuals))
    squares = likelihood.squares(residuals) @ likelihood.membership.T
    binds = (excess > 1) & (excess == excess.max(axis=1, keepdims=True)) & (squares > 0)
    return np.divide(falls / _NUDGE, squares, out=np.zeros(squares.shape), where=binds)


def _excess(study: Study, residuals: Floats) -> Floats:
    return precisions(study, residuals) / (_STIFFEST * noise_weights(study, residuals) ** 2)
