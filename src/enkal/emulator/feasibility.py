"""The chance that a run succeeds, as a function of where it is made."""

import numpy as np
from scipy import special

from enkal.emulator.interpolant import Frame, Multiquadric
from enkal.linalg.backend import Flags, Floats

_MOST_CENTRES = 60
"""Of the bumps. Half of them lie at the nearest failed runs."""

_PRIORS = [(1e-3, 1e-3), (2.0, 1e-3), (100.0, 1e-3), (2.0, 4.0), (20.0, 20.0), (100.0, 100.0), (20.0, 400.0)]
"""Prior sds of the log-odds' slope and of its bumps: from failures at random to a sharp, curved edge."""

_SHARP = 20.0
"""Log-odds with at least this slope, in sds of the posterior, stand for an edge and not for a chance."""


class Feasibility:
    """Bayesian logistic regression on linear and kernel features, with the prior that has the most evidence.

    `points` come with the most relevant first. If it `has_edge`, the model fails in a region and works outside it.
    """

    def __init__(self, points: Floats, ok: Flags, frame: Frame) -> None:
        self._frame = frame
        local = frame(points)
        failed = np.flatnonzero(~ok)
        failed = failed[np.argsort(np.vecdot(local[failed], local[failed]), kind="stable")[: _MOST_CENTRES // 2]]
        centres = self._stretched(local[np.concatenate([failed, np.flatnonzero(ok)])[:_MOST_CENTRES]])
        self._to_centres = Multiquadric(centres)
        sizes, axes = np.linalg.eigh(1 / self._to_centres(centres))
        self._whitener = axes[:, sizes > 1e-7] / np.sqrt(sizes[sizes > 1e-7])
        features, width = self._features(points), local.shape[1]
        fits = [
            _logistic(features, ok, np.repeat([3 + 2 * slope + bump, slope, bump], [1, width, self._whitener.shape[1]]))
            for slope, bump in _PRIORS
        ]
        best = int(np.argmax([evidence for evidence, _ in fits]))
        self._coefficients, self.has_edge = fits[best][1], _PRIORS[best][0] >= _SHARP

    @staticmethod
    def _stretched(local: Floats) -> Floats:
        return local * (0.7 / np.sqrt(local.shape[1]))

    def _features(self, points: Floats) -> Floats:
        local = self._frame(points)
        bumps = (1 / self._to_centres(self._stretched(local))) @ self._whitener
        return np.hstack([np.ones((len(points), 1)), local, bumps])

    def log(self, points: Floats) -> Floats:
        return special.log_expit(self._features(points) @ self._coefficients)


def _logistic(features: Floats, ok: Flags, sds: Floats) -> tuple[float, Floats]:
    """Laplace's approximation to the log-evidence, and the most probable coefficients, by damped Newton steps."""
    signed = np.where(ok, 1.0, -1.0)[:, None] * features * sds

    def log_posterior(x: Floats) -> float:
        return float(special.log_expit(signed @ x).sum() - x @ x / 2)

    x = np.zeros(len(sds))
    value = log_posterior(x)
    for _ in range(60):
        wrong = special.expit(-signed @ x)
        hessian = (signed.T * (wrong * (1 - wrong))) @ signed
        hessian[np.diag_indices(len(x))] += 1 + 1e-12 * np.diagonal(hessian)
        step = np.linalg.solve(hessian, wrong @ signed - x)
        while (improved := log_posterior(x + step)) < value - 1e-9 and step.any():
            step /= 2
        x, gain, value = x + step, improved - value, improved
        if gain < 1e-3:
            break
    return value - float(np.linalg.slogdet(hessian)[1]) / 2, x * sds
