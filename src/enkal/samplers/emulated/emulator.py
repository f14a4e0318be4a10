"""The posterior as the runs so far suggest it."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from enkal.emulator.feasibility import Feasibility
from enkal.emulator.interpolant import Frame, Interpolant
from enkal.emulator.metric import Examples, Scales, learn, plain_scales
from enkal.emulator.reduction import principal
from enkal.linalg.backend import Flags, Floats, Indices
from enkal.problem.likelihoods.gaussian import Likelihood
from enkal.samplers.posterior import log_prior

MOST_RUNS = 2000
"""The emulator is fitted to at most this many runs."""

_MOST_RUNS_FOR_SCALES = 900
_LEAST_RELEVANCE = 0.1


@dataclass(frozen=True, eq=False)
class Emulator:
    """An interpolant of the residuals, each divided by its entry of `units`, and their likelihood."""

    interpolant: Interpolant
    units: Floats
    likelihood: Likelihood
    feasibility: Feasibility | None
    scales: Scales
    relevance: Floats

    def blurred(self, blur: float) -> "Emulator":
        return replace(self, likelihood=self.likelihood.blurred(blur))

    def residuals(self, points: Floats) -> Floats:
        return self.interpolant(points) * self.units

    def log_feasible(self, points: Floats) -> Floats:
        return np.zeros(len(points)) if self.feasibility is None else self.feasibility.log(points)

    def log_likelihood(self, points: Floats) -> Floats:
        """It includes the chance of success, since there is no mass where the model fails."""
        return self.likelihood.log(self.residuals(points)) + self.log_feasible(points)

    def with_gradient(self, points: Floats) -> tuple[Floats, Floats]:
        """The log-likelihood, and the gradient of its smooth part, which leaves out the chance of success."""
        log_likelihood, gradient = self.log_feasible(points), np.empty_like(points)
        for rows in self.interpolant.batches(points):
            values, kernel = self.interpolant.with_kernel(points[rows])
            residuals = values * self.units
            sensitivities = -residuals * self.likelihood.precisions(residuals) * self.units
            gradient[rows] = self.interpolant.pull_back(points[rows], kernel, sensitivities)
            log_likelihood[rows] += self.likelihood.log(residuals)
        return log_likelihood, gradient

    @property
    def typical_error(self) -> float:
        """The squared error of the relevant runs when left out, summed over the residuals."""
        squares = np.square(self.interpolant.left_out_errors * self.units).sum(axis=1)
        return float(np.average(np.sqrt(squares), weights=self.relevance)) ** 2

    def squared_error(self, points: Floats) -> Floats:
        """What it expects in the interpolant: the predictive variance, scaled by the errors of the nearest runs."""
        variance, kernel = self.interpolant.uncertainty(points)
        nearness = np.square(1 / (kernel**2 - 1 + 1e-9))
        errors = self.interpolant.left_out_errors
        ratios = np.vecdot(errors, errors) / self.interpolant.left_out_variance
        return variance * (nearness @ ratios) / nearness.sum(axis=1)

    def expected(self, points: Floats) -> tuple[Floats, Floats]:
        """The log-likelihood averaged over the emulator's own error, and the sd of that error's effect on it.

        Neither includes the chance of success.
        """
        shares, axes = self._error_axes
        along = self.interpolant(points) @ axes
        spread = self.squared_error(points)[:, None] * shares * self.sharpness
        shrunk = (along / np.sqrt(1 + spread)) @ axes.T * self.units
        log_likelihood = self.likelihood.log(shrunk) - 0.5 * np.log1p(spread).sum(axis=1)
        return log_likelihood, np.sqrt((spread * (along**2 * self.sharpness / (1 + spread) + spread / 2)).sum(axis=1))

    @cached_property
    def sharpness(self) -> float:
        """The noise's precision in the interpolant's units, which were chosen for an earlier blur."""
        best = self.residuals(self.interpolant.frame.centre + self.interpolant.local[:5] @ self.interpolant.frame.root)
        return float(np.mean(self.likelihood.precisions(best) * self.units**2))

    @cached_property
    def _error_axes(self) -> tuple[Floats, Floats]:
        """The principal axes of the left-out errors' directions, with their shares."""
        errors = self.interpolant.left_out_errors
        squares = np.vecdot(errors, errors) + 1e-300
        directions = errors * np.sqrt(self.relevance / squares)[:, None]
        sizes, axes = np.linalg.eigh(directions.T @ directions / self.relevance.sum())
        return np.maximum(sizes, 0), axes


def ranked(points: Floats, residuals: Floats, likelihood: Likelihood, least: int) -> tuple[Indices, Floats]:
    """The runs from the most to the least probable, and the relevance of each in that order.

    Runs as probable as posterior draws are fully relevant, and so are the best `least` in any case.
    """
    log_density = log_prior(points) + likelihood.log(residuals)
    order = np.argsort(-log_density, kind="stable")
    log_density, dimension = log_density[order], points.shape[1]
    edge = min(log_density[0] - 3 - 3 * np.sqrt(dimension), log_density[:least][-1])
    return order, 1 / (1 + (np.minimum(log_density - edge, 0) / (0.5 * (log_density[0] - edge))) ** 2) ** 2


def fit_emulator(
    points: Floats, ok: Flags, residuals: Floats, likelihood: Likelihood, frame: Frame, starts: list[Scales]
) -> Emulator:
    """`residuals` has a row for each of `points` that is `ok`. `frame` and `likelihood` say where accuracy matters."""
    dimension = points.shape[1]
    least = 6 + 2 * dimension
    order, relevance = ranked(points[ok], residuals, likelihood, least)
    order, relevance = _thinned(order, relevance, MOST_RUNS)
    residuals = residuals[order]
    units = np.average(likelihood.precisions(residuals[:least]), axis=0) ** -0.5
    lengths = np.linalg.norm(residuals / units, axis=1)
    reach = 2.5 * float(np.quantile(lengths[relevance == 1], 0.9)) + 1e-300
    likelihood, residuals = reduced(
        likelihood, residuals, units, np.sqrt(relevance) / np.maximum(lengths, reach), dimension
    )
    units = np.average(likelihood.precisions(residuals[:least]), axis=0) ** -0.5

    options = [
        _squashed(points[ok][order], residuals / units, relevance, factor * reach)
        for factor in (max(30, float(np.quantile(lengths, 0.75)) / reach), 1)
    ]
    starts = starts + plain_scales(dimension)
    subset = _thinned(np.arange(len(order)), relevance, _MOST_RUNS_FOR_SCALES)[0]
    if lengths.max() > reach:
        loose, tight = (examples.taken(subset).error(frame, starts[0]) for examples in options)
        if 3 * tight < loose:  # squashing hides the way to other valleys, so it must earn its place
            options.reverse()
    scales = learn(options[0].taken(subset), frame, starts, 1e-4)
    feasibility = None
    if not ok.all():
        used = np.concatenate([np.flatnonzero(ok)[order], np.flatnonzero(~ok)[-MOST_RUNS:]])
        feasibility = Feasibility(points[used], ok[used], frame)
    return Emulator(options[0].fit(frame, scales), units, likelihood, feasibility, scales, relevance)


def reduced(
    likelihood: Likelihood, residuals: Floats, units: Floats, weights: Floats, dimension: int
) -> tuple[Likelihood, Floats]:
    """The likelihood on fewer columns, and the residuals in them. Each group keeps its sum of squares.

    `units` is the noise's sd in each column.
    """
    groups = likelihood.membership.T > 0
    pieces = [principal(residuals[:, group], weights, dimension, 0.03 * units[group][0]) for group in groups]
    group = np.repeat(np.arange(len(pieces)), [piece.shape[1] for piece in pieces])
    return replace(likelihood, membership=np.eye(len(pieces))[group]), np.hstack(pieces)


def _thinned(order: Indices, relevance: Floats, most: int) -> tuple[Indices, Floats]:
    """At most `most` runs, spread evenly over the relevant ones and more thinly over the rest."""
    if len(order) <= most:
        return order, relevance
    lower, upper = 0.0, 1e3
    for _ in range(40):
        rate = (lower + upper) / 2
        shares = np.minimum(rate * (relevance + 0.02), 1)
        lower, upper = (rate, upper) if shares.sum() < most else (lower, rate)
    kept = np.flatnonzero(np.diff(np.ceil(np.cumsum(shares) - 1e-9), prepend=0))[:most]
    return order[kept], relevance[kept]


def _squashed(points: Floats, values: Floats, relevance: Floats, reach: float) -> Examples:
    """Values longer than `reach` are shortened and fitted loosely. They still say "not here", and cause no ripples."""
    excess = np.maximum(np.linalg.norm(values, axis=1) / reach, 1)
    return Examples(
        points,
        values * ((1 + np.log(excess)) / excess)[:, None],
        np.maximum(relevance, _LEAST_RELEVANCE),
        0.01 * np.log(excess) ** 2,
    )
