"""A Gaussian process that learns which parameters act by themselves and which together.

Its kernel is the product over the parameters of 1 - w + w exp(-(x - y)^2 / (2 l^2)). Multiplied out, that has a term
for each set of parameters, and a small w leaves little to the terms in which many of them meet.
"""

import numpy as np
from scipy import linalg, optimize, special

from enkal.linalg.backend import Floats, blocks

_SEARCH = {"maxfun": 40, "ftol": 1e-4}
"""A rough optimum predicts as well as an exact one, and the next round's search goes on from it."""

_IN_CACHE = 2**15
"""So many values of the kernel stay in a processor's cache while each parameter's factor is multiplied in."""

_FIRST_LOG_LENGTH, _FIRST_LOG_NUGGET = 0.3, -6.0
"""A search begins with a smooth function in which about two parameters act together."""

_LOG_LENGTHS, _LOG_ODDS, _LOG_NUGGETS = (-2.5, 4.0), (-10.0, 6.0), (-20.0, 2.0)
"""The limits of l, in sds of the prior, of the log-odds of w, and of the nugget, which keeps the kernel definite."""

_PRIOR_SD = 3.0
"""Of each log-length and log-odds about its start. It keeps a few runs from dismissing a parameter."""


class ProductProcess:
    """`settings` are the logarithms of every l, the log-odds of every w, and the logarithm of the nugget."""

    def __init__(self, points: Floats, values: Floats, settings: Floats) -> None:
        self.settings, size = settings, points.shape[1]
        self._scales, self._shares = np.exp(-settings[:size]) / np.sqrt(2), special.expit(settings[size:-1])
        self._centres = points * self._scales
        self._kernel = self._to_runs(points)
        self._factor = linalg.cholesky(self._kernel + np.exp(settings[-1]) * np.eye(len(points)), lower=True)
        self._precision = linalg.cho_solve((self._factor, True), np.eye(len(points)))
        self._values, self._weights = values, linalg.cho_solve((self._factor, True), values)
        self.left_out_errors = self._weights / self._precision.diagonal()[:, None]

    def __call__(self, points: Floats) -> Floats:
        parts = blocks(len(points), len(self._centres), _IN_CACHE)
        return np.vstack([self._to_runs(points[rows]) @ self._weights for rows in parts])

    def _to_runs(self, points: Floats) -> Floats:
        kernel = np.ones((len(points), len(self._centres)))
        for column, centres, share in zip((points * self._scales).T, self._centres.T, self._shares, strict=True):
            factor = np.subtract.outer(column, centres)
            np.exp(np.negative(np.square(factor, out=factor), out=factor), out=factor)
            factor *= share
            factor += 1 - share
            kernel *= factor
        return kernel

    def surprise(self) -> tuple[float, Floats]:
        """Minus the log-likelihood of one column, at the best common variance, and its gradient in the settings."""
        count, squares = len(self._centres), float(np.vdot(self._values, self._weights))
        by_kernel = (self._precision - count / squares * self._weights @ self._weights.T) / 2
        weighted, by_lengths, by_odds = by_kernel * self._kernel, [], []
        for centres, share in zip(self._centres.T, self._shares, strict=True):
            distances = np.square(np.subtract.outer(centres, centres))
            bump = share * np.exp(-distances)
            relative = weighted / (1 - share + bump)
            by_lengths.append(2 * np.vdot(relative, bump * distances))
            by_odds.append((1 - share) * np.vdot(relative, bump - share))
        value = count / 2 * np.log(squares) + np.log(self._factor.diagonal()).sum()
        return float(value), np.array([*by_lengths, *by_odds, np.exp(self.settings[-1]) * np.trace(by_kernel)])


def learned_settings(points: Floats, values: Floats, earlier: Floats | None) -> Floats:
    """The most probable ones. The search starts afresh as well, since few runs may have misled the `earlier` one."""
    size = points.shape[1]
    plain = np.repeat([_FIRST_LOG_LENGTH, -np.log(size / 2), _FIRST_LOG_NUGGET], [size, size, 1])
    stiffness = np.append(np.full(2 * size, _PRIOR_SD**-2), 0)

    def objective(settings: Floats) -> tuple[float, Floats]:
        value, gradient = ProductProcess(points, values, settings).surprise()
        pull = stiffness * (settings - plain)
        return (value + pull @ (settings - plain) / 2) / len(points), (gradient + pull) / len(points)

    limits = [*[_LOG_LENGTHS] * size, *[_LOG_ODDS] * size, _LOG_NUGGETS]
    found = [
        optimize.minimize(objective, start, jac=True, method="L-BFGS-B", bounds=limits, options=_SEARCH)
        for start in ([plain] if earlier is None else [earlier, plain])
    ]
    return min(found, key=lambda each: each.fun).x
