"""One Gaussian process that all outputs share (Rasmussen and Williams 2006).

Between runs with values x and mode scores u, each output has a covariance in proportion to

    c + a x.x' + b u.u' + g exp(-|u - u'|^2 / 2) + n,

where the noise n is on the diagonal only. The first linear term lets sensitivity lie anywhere, and the second lets it
be smooth. The third is the model's curvature. The noise is what none of them can follow. Each round of runs has its
own, since early rounds lie far from the posterior, and a run that fits worse than most of its round has more.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from enkal.linalg.backend import Array, Floats, Indices, solve_lower
from enkal.linalg.regression import gaussian_kernel, positive_inverse, principal_axes

CONSTANT = 10.0
"""The variance c of the mean, where the other terms start at 1 in all: as good as unbounded."""

_LEAST_NOISE = 1e-11
"""Of the kernel's mean diagonal. It keeps the matrix positive definite in float64."""

_LEAST_VARIANCE = 1e-4
"""Of the largest, at the start of a search. Its steps multiply, so a variance that had died would not come back."""

_FEW = 500

_COMPONENTS = 40
"""Principal components of the outputs that judge the variances. They must be far fewer than the runs."""


@dataclass(frozen=True, eq=False)
class Runs:
    """Training runs, newest last. `outputs` are in units of the noise, less their mean over the newest round.

    `rounds` numbers each run's round from 0. `remoteness` is its chi-square over its round's median, but at least 1.
    """

    outputs: Floats
    rounds: Indices
    remoteness: Floats
    mean: Floats

    @classmethod
    def of(cls, outputs: Floats, rounds: Indices) -> "Runs":
        misfit = np.vecdot(outputs, outputs) + outputs.shape[1]
        typical = np.array([np.median(misfit[rounds == each]) for each in range(rounds[-1] + 1)])
        mean = outputs[rounds == rounds[-1]].mean(axis=0)
        return cls(outputs - mean, rounds, np.maximum(misfit / typical[rounds], 1), mean)

    @property
    def newest(self) -> Indices:
        return np.flatnonzero(self.rounds == self.rounds[-1])

    def few(self) -> Indices:
        """Rows for a search that all would make slow: some of the first round, which shows the most, and the newest."""
        first = np.flatnonzero(self.rounds == 0)[: _FEW // 4]
        return np.union1d(first, np.arange(len(self.rounds))[len(first) - _FEW :])

    def part(self, rows: Indices) -> "Runs":
        return Runs(self.outputs[rows], self.rounds[rows], self.remoteness[rows], self.mean)

    @cached_property
    def components(self) -> tuple[Floats, Floats]:
        """The leading components of the outputs, and the weight of each: less for one that the noise hides."""
        squares, axes = principal_axes(self.outputs / np.sqrt(self.remoteness * len(self.rounds))[:, None])
        count = min(_COMPONENTS, max(len(self.rounds) // 4, 1))
        weights = squares[:count] / (1 + squares[:count])
        return self.outputs @ axes[:count].T, weights / weights.sum()


@dataclass(frozen=True, eq=False)
class Process:
    """`terms` are the three kernels between the runs, `variances` is (a, b, g), and `noises` has one for each round."""

    runs: Runs
    terms: tuple[Floats, Floats, Floats]
    variances: Floats
    noises: Floats

    @classmethod
    def of(cls, runs: Runs, products: Floats, modes: Floats, variances: Floats, noises: Floats) -> "Process":
        """`products` are x.x'. A new round starts with the noise of the one before."""
        terms = products, modes @ modes.T, gaussian_kernel(modes, modes)
        variances = np.maximum(variances, _LEAST_VARIANCE * variances.max())
        return cls(runs, terms, variances, np.pad(noises, (0, runs.rounds[-1] + 1 - len(noises)), "edge"))

    def rest(self) -> Floats:
        """The covariance between the runs, without the term a x.x'."""
        covariance = self.variances[1] * self.terms[1]
        covariance += self.variances[2] * self.terms[2]
        covariance += CONSTANT
        floor = _LEAST_NOISE * (covariance.diagonal().mean() + self.variances[0] * self.terms[0].diagonal().mean())
        covariance[np.diag_indices_from(covariance)] += self.noises[self.runs.rounds] * self.runs.remoteness + floor
        return covariance

    def covariance(self, boost: float = 1.0) -> Floats:
        """With a multiplied by `boost`."""
        return self.rest() + boost * self.variances[0] * self.terms[0]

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

    def retuned(self) -> "Process":
        """With variances that raise the marginal likelihood, by one step of MacKay's (1992) fixed point.

        For the covariance K, it multiplies the variance of a term T by y'K^-1 T K^-1 y / tr(K^-1 T).
        """
        runs, duals = self.runs, self.component_duals()
        seen = np.array([np.vdot(duals, term @ duals) for term in self.terms])
        expected = np.array([np.vdot(self.precision, term) for term in self.terms])
        noise_seen = np.bincount(runs.rounds, np.vecdot(duals, duals) * runs.remoteness)
        noise_expected = np.bincount(runs.rounds, self.precision.diagonal() * runs.remoteness)
        variances, noises = self.variances * _ratio(seen, expected), self.noises * _ratio(noise_seen, noise_expected)
        total = variances.sum() + noises.min()
        return Process(runs, self.terms, variances / total, noises / total)


def _ratio(seen: Array, expected: Array, largest: float = 1e3) -> Floats:
    """Round-off can take either to zero or below, once a term explains nothing or everything."""
    tiny = np.finfo(float).eps * np.abs(expected).max()
    return np.clip(np.maximum(seen, tiny) / np.maximum(expected, tiny), 1 / largest, largest)
