"""One Gaussian process that all outputs share (Rasmussen and Williams 2006).

Between runs with p features x and mode scores u, each output has a covariance in proportion to

    c + (a_0 + a_1 s_1 s_1' + a_2 s_2 s_2' + ...) x.x' / p + b u.u' + g exp(-|u - u'|^2 / 2) + n.

The first linear term lets sensitivity lie anywhere. Its slopes may change with a few modulators s, such as a gain or
the spread of a hierarchy. The second linear term lets sensitivity be smooth, and the third term is the model's
curvature. The noise n, on the diagonal only, is what none of them can follow. Each round of runs has its own, since
early rounds lie far from the posterior, and a run that fits worse than most of its round has more.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from enkal.emulator.large.features import Features
from enkal.emulator.large.runs import Runs
from enkal.linalg.backend import Array, Floats, solve_lower
from enkal.linalg.regression import gaussian_kernel, gram, positive_inverse

CONSTANT = 10.0
"""The variance c of the mean, where the other terms start at 1 in all: as good as unbounded."""

_LEAST_NOISE = 1e-11
"""Of the kernel's mean diagonal. It keeps the matrix positive definite in float64."""

_LEAST_VARIANCE = 1e-4
"""Of the largest, at the start of a search. Its steps multiply, so a variance that had died would not come back."""


@dataclass(frozen=True, eq=False)
class Variances:
    """a_0, a_1, ... in `linear`; b; g; and n for each round. Only their ratios matter."""

    linear: Floats
    smooth: float
    curved: float
    noises: Floats

    def revived(self, rounds: int) -> "Variances":
        """To start a search from. A new round has the noise of the one before."""
        least = _LEAST_VARIANCE * max(self.linear[0], self.smooth, self.curved)
        noises = np.pad(self.noises, (0, rounds - len(self.noises)), "edge")
        return Variances(
            np.r_[max(self.linear[0], least), self.linear[1:]], max(self.smooth, least), max(self.curved, least), noises
        )


@dataclass(frozen=True, eq=False)
class Process:
    """`factors` has a column of ones and one for each s. The other arrays are the three kernels between the runs."""

    runs: Runs
    variances: Variances
    factors: Floats
    products: Floats
    smooth: Floats
    curved: Floats

    @classmethod
    def of(cls, runs: Runs, features: Features, factors: Floats, variances: Variances) -> "Process":
        products, modes = gram(features.values) / features.values.shape[1], features.mode_scores
        variances = variances.revived(runs.rounds[-1] + 1)
        return cls(runs, variances, factors, products, modes @ modes.T, gaussian_kernel(modes, modes))

    def rest(self) -> Floats:
        """The covariance between the runs, without the term in x.x'."""
        variances = self.variances
        covariance = variances.smooth * self.smooth
        covariance += variances.curved * self.curved
        covariance += CONSTANT
        linear = self.products.diagonal() * (self.factors**2 @ variances.linear)
        floor = _LEAST_NOISE * (covariance.diagonal() + linear)
        covariance[np.diag_indices_from(covariance)] += (
            variances.noises[self.runs.rounds] * self.runs.remoteness + floor
        )
        return covariance

    def covariance(self, boost: float = 1.0) -> Floats:
        """With every a multiplied by `boost`."""
        return self.rest() + ((boost * self.variances.linear * self.factors) @ self.factors.T) * self.products

    @cached_property
    def precision(self) -> Floats:
        return positive_inverse(self.covariance())

    def component_duals(self) -> Floats:
        """K^-1 y for each component y of the outputs, scaled so that y'K^-1 y is its weight times the runs."""
        components, weights = self.runs.components
        duals = self.precision @ components
        return duals * np.sqrt(weights / np.mean(duals * components, axis=0))

    def surprise(self) -> float:
        """Twice minus the log marginal likelihood of each run, with each component at its most likely scale."""
        components, weights = self.runs.components
        factor = np.linalg.cholesky(self.covariance())
        squares = np.square(solve_lower(factor, components.T)).sum(axis=1)
        return float(weights @ np.log(squares) + 2 * np.log(factor.diagonal()).mean())

    def newest_error(self) -> float:
        """The log of the newest runs' mean square leave-one-out error, averaged over the components."""
        (components, weights), rows = self.runs.components, self.runs.newest
        errors = self.precision[rows] @ components / self.precision.diagonal()[rows, None]
        return float(weights @ np.log(np.mean(errors**2, axis=0)))

    def support(self, factors: Floats) -> Floats:
        """The ratio by which `retuned` would multiply the variance of s s' x.x', for each column s of `factors`."""
        seen, expected = self._weighted_products
        return _ratio(np.sum(factors * (seen @ factors), axis=0), np.sum(factors * (expected @ factors), axis=0))

    @cached_property
    def _weighted_products(self) -> tuple[Floats, Floats]:
        duals = self.component_duals()
        return (duals @ duals.T) * self.products, self.precision * self.products

    def retuned(self, steps: int = 1) -> "Process":
        """With variances that raise the marginal likelihood, by steps of MacKay's (1992) fixed point.

        For the covariance K, each multiplies the variance of a term T by y'K^-1 T K^-1 y / tr(K^-1 T).
        """
        runs, duals, old = self.runs, self.component_duals(), self.variances
        smooth, curved = (
            variance * float(_ratio(np.vdot(duals, term @ duals), np.vdot(self.precision, term)))
            for variance, term in ((old.smooth, self.smooth), (old.curved, self.curved))
        )
        seen = np.bincount(runs.rounds, np.vecdot(duals, duals) * runs.remoteness)
        noises = old.noises * _ratio(seen, np.bincount(runs.rounds, self.precision.diagonal() * runs.remoteness))
        linear = old.linear * self.support(self.factors)
        total = linear[0] + smooth + curved + noises.min()
        process = replace(self, variances=Variances(linear / total, smooth / total, curved / total, noises / total))
        return process.retuned(steps - 1) if steps > 1 else process


def _ratio(seen: Array, expected: Array, largest: float = 1e3) -> Floats:
    """Round-off can take either to zero or below, once a term explains nothing or everything."""
    tiny = np.finfo(float).eps * np.abs(expected).max() + np.finfo(float).tiny
    return np.clip(np.maximum(seen, tiny) / np.maximum(expected, tiny), 1 / largest, largest)
