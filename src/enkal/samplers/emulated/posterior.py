"""The posterior as the runs so far suggest it."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from enkal.emulator.emulator import MOST_RUNS, Emulator, fit_emulator, thinned
from enkal.emulator.feasibility import Feasibility
from enkal.emulator.interpolant import Frame
from enkal.emulator.metric import Scales
from enkal.linalg.backend import Floats, Indices
from enkal.linalg.rows import first_occurrences
from enkal.problem.problem import Problem
from enkal.samplers.emulated.misfit import Misfit
from enkal.samplers.emulated.symmetry.group import Symmetry
from enkal.samplers.emulated.training import TrainingSet
from enkal.samplers.emulated.warped import better_of, worth_warping

_REACH = 2.5
"""Residuals up to this many times longer than nine in ten of the relevant runs' are emulated as they are."""

_WALL = 1e12
"""The fall in log-density past a constraint, for each width of the prior. A slope leads particles back in."""

_RARELY_WORKS = 0.1
"""Failure is the rule where the chance of success is under this share of that at the best run."""

_TRUSTED_ERROR = 25
"""A squared error, in units of the noise. Draws that reached this far would fail the check."""

_BEST_RUNS = 5
"""The noise's level is judged at this many of the best runs."""


@dataclass(frozen=True, eq=False)
class EmulatedPosterior:
    """An emulator of the residuals, their likelihood, and the chance that a run works.

    A particle is a row of the parameters' normal scores, followed by those of the noise's unknowns if it has any.
    If the model has a `symmetry`, only particles that are in order have mass. If it `is_cautious`, so have only those
    at which the emulator expects a moderate error.
    """

    emulator: Emulator
    misfit: Misfit
    feasibility: Feasibility | None
    problem: Problem
    symmetry: Symmetry
    is_cautious: bool = False

    @property
    def dimension(self) -> int:
        """The number of parameters."""
        return len(self.emulator.scales.metric)

    def inflated(self, inflation: float) -> "EmulatedPosterior":
        return replace(self, misfit=self.misfit.inflated(inflation))

    def split(self, particles: Floats) -> tuple[Floats, Floats]:
        """The emulator sees one score for each discrete value, so that it has no jumps to learn."""
        return self.problem.prior.snapped(particles[:, : self.dimension]), particles[:, self.dimension :]

    def ordered(self, particles: Floats) -> Floats:
        return self.symmetry.ordered(particles)

    def log_feasible(self, particles: Floats) -> Floats:
        points, region = particles[:, : self.dimension], self.problem.region
        learned = np.zeros(len(points)) if self.feasibility is None else self.feasibility.log(self.split(points)[0])
        if self.symmetry.copies > 1:
            learned = learned - _WALL * ~self.symmetry.is_in_order(points)
        return learned if region is None else learned - _WALL * region.excess(points)

    def past_edge(self, particles: Floats) -> Floats:
        """The chance that each lies in a region where the model fails, as against failing now and then anywhere."""
        if self.feasibility is None or not self.feasibility.has_edge:
            return np.zeros(len(particles))
        log_feasible = self.log_feasible(particles)
        return -np.expm1(np.minimum(log_feasible - np.median(log_feasible), 0))

    def log_likelihood(self, particles: Floats, floor: Floats | float = -np.inf) -> Floats:
        """It includes the chance of success, since there is no mass where the model fails.

        Caution is dear to work out and can only lower it, so that is skipped where it is under `floor` already.
        """
        points, scores = self.split(particles)
        log_likelihood = self._with_success(self.misfit.log(self.emulator(points), scores), points)
        if self.is_cautious:
            above = log_likelihood > floor
            log_likelihood[above] -= self._distrust(points[above])
        return log_likelihood

    def with_gradient(self, particles: Floats) -> tuple[Floats, Floats]:
        """The log-likelihood, and the gradient of its smooth part, which leaves out the chance of success."""
        points, scores = self.split(particles)
        residuals, gradient = self._residuals_and_gradient(points, scores)
        return self._with_success(self.misfit.log(residuals, scores), points) - self._distrust(points), gradient

    def gradient(self, particles: Floats) -> Floats:
        return self._residuals_and_gradient(*self.split(particles))[1]

    def _residuals_and_gradient(self, points: Floats, scores: Floats) -> tuple[Floats, Floats]:
        residuals, pull_back = self.emulator.with_pull_back(points)
        by_residuals, by_scores = self.misfit.gradient(residuals, scores)
        return residuals, np.hstack([pull_back(by_residuals), by_scores])

    def _distrust(self, points: Floats) -> Floats:
        """What caution takes off the log-likelihood: the mean effect of the emulator's error past the trusted one."""
        if not self.is_cautious:
            return np.zeros(len(points))
        return np.maximum(self.emulator.squared_error(points) * self.precision - _TRUSTED_ERROR, 0) / 2

    def _with_success(self, log_likelihood: Floats, points: Floats) -> Floats:
        """Failed runs cannot correct the emulator, so where they are the rule it may not beat the best run."""
        log_feasible = self.log_feasible(points)
        if self.feasibility is not None:
            best, log_feasible_there = self._at_best_run
            is_failing = log_feasible < log_feasible_there + np.log(_RARELY_WORKS)
            log_likelihood = np.where(is_failing, np.minimum(log_likelihood, best), log_likelihood)
        return log_likelihood + log_feasible

    @cached_property
    def _at_best_run(self) -> tuple[float, float]:
        """The log-likelihood, and the logarithm of the chance of success."""
        point = self.emulator.interpolant.points[:1]
        return self.misfit.log(self.emulator(point), self.misfit.best_scores[None])[0], self.log_feasible(point)[0]

    def expected(self, particles: Floats, best: float) -> tuple[Floats, Floats]:
        """The log-likelihood averaged over the emulator's own error, and the sd of that error's effect on it.

        Neither includes the chance of success. The average is a variational bound: the log-likelihood at the mean
        square that the residuals have given the data, less the divergence of that distribution from the emulator's.
        It is exact for known Gaussian noise. Unlike the fit at the most hopeful residuals, it does not take an
        unknown noise level to zero. No place is hoped to fit better than `best`, for what is left there is noise.
        """
        (points, scores), (shares, axes) = self.split(particles), self.emulator.error_axes
        squashed, stretch = self.emulator.parts(points)
        along = squashed @ axes * stretch[:, None]
        spread = (self.emulator.squared_error(points) * stretch**2)[:, None] * shares * self.precision
        pull = spread / (1 + spread)
        likely = np.copysign(np.sqrt(np.square(along / (1 + spread)) + pull / self.precision), along)
        divergence = (along**2 * self.precision * pull / (1 + spread) + np.log1p(spread) - pull).sum(axis=1) / 2
        log_likelihood = np.minimum(self.misfit.log(likely @ axes.T * self.emulator.units, scores), best) - divergence
        log_likelihood -= self._distrust(points)
        return log_likelihood, np.sqrt((spread * (along**2 * self.precision / (1 + spread) + spread / 2)).sum(axis=1))

    @cached_property
    def precision(self) -> float:
        """That of the noise in the interpolant's units, which were chosen for an earlier inflation."""
        best = self.emulator(self.emulator.interpolant.points[:_BEST_RUNS])
        return float(np.mean(self.misfit.precisions(best) * self.emulator.units**2))


def fit_posterior(training: TrainingSet, inflation: float, frame: Frame, starts: list[Scales]) -> EmulatedPosterior:
    """Fitted for accuracy within `frame`, and near the runs that are probable under this inflation."""
    points, ok, misfit = training.points, training.ok, training.misfit.inflated(inflation)
    dimension = points.shape[1]
    fewest = 6 + 2 * dimension  # enough for the emulator's linear trend, twice over
    rows = np.arange(ok.sum())
    if training.symmetry.copies > 1:  # twins now coincide, and each would hide the other's leave-one-out error
        rows = first_occurrences(points[ok])
    order, relevance = _ranked(training.log_density(misfit)[rows], dimension, fewest)
    order = rows[order]
    kept = thinned(relevance, MOST_RUNS)
    order, relevance, residuals = order[kept], relevance[kept], training.residuals[order[kept]]

    def fitted(misfit: Misfit, residuals: Floats) -> tuple[Emulator, Misfit]:
        units = misfit.precisions(residuals[:fewest]).mean(axis=0) ** -0.5
        lengths = np.linalg.norm(residuals / units, axis=1)
        reach = _REACH * float(np.quantile(lengths[relevance == 1], 0.9)) + 1e-300
        weights = np.sqrt(relevance) / np.maximum(lengths, reach)
        misfit, residuals = misfit.reduced(residuals, units, weights, dimension)
        units = misfit.precisions(residuals[:fewest]).mean(axis=0) ** -0.5
        return fit_emulator(points[ok][order], residuals, units, relevance, reach, frame, starts), misfit

    warped, best = worth_warping(training, misfit, residuals, fewest), fitted(misfit, residuals)
    emulator, misfit = best if warped is None else better_of(best, fitted(warped, warped.warp(residuals)))
    used = np.concatenate([np.flatnonzero(ok)[order], np.flatnonzero(~ok)[-MOST_RUNS:]])
    feasibility = None if ok.all() else Feasibility(points[used], ok[used], frame)
    return EmulatedPosterior(emulator, misfit, feasibility, training.problem, training.symmetry)


def _ranked(log_density: Floats, dimension: int, fewest: int) -> tuple[Indices, Floats]:
    """The runs from the most to the least probable, and the relevance of each in that order.

    Runs as probable as posterior draws are fully relevant, and so are the best `fewest` in any case. Beyond those,
    relevance falls to a quarter over half as wide a range of log-density again.
    """
    order = np.argsort(-log_density, kind="stable")
    log_density = log_density[order]
    among_draws = 3 + 3 * np.sqrt(dimension)  # four sds of a Gaussian's log-density, and a margin for few dimensions
    edge = min(log_density[0] - among_draws, log_density[:fewest][-1])
    return order, 1 / (1 + (np.minimum(log_density - edge, 0) / (0.5 * (log_density[0] - edge))) ** 2) ** 2
