"""The runs so far, in the form that the emulator is fitted to."""

from dataclasses import dataclass

import numpy as np

from enkal.core.method import Study
from enkal.emulator.design import prior_design
from enkal.emulator.interpolant import Frame
from enkal.linalg.backend import Flags, Floats
from enkal.problem.likelihoods.general import NoiseLikelihood
from enkal.problem.likelihoods.local import LocalLikelihood, best_scores
from enkal.problem.likelihoods.squares import SumsOfSquares
from enkal.problem.problem import Problem
from enkal.samplers.emulated.misfit import GaussianMisfit, GeneralMisfit, Misfit
from enkal.samplers.emulated.scatter import Scatter, pair_means
from enkal.samplers.emulated.state import Approximation, Runs
from enkal.samplers.emulated.symmetry.group import Symmetry
from enkal.samplers.emulated.symmetry.twins import Twins, symmetry_of, twins
from enkal.samplers.posterior import log_prior

_CANDIDATES = 8
"""Scores of the noise's unknowns that are tried on every run to rank it: so many from their prior, and as many from
the latest posterior."""


@dataclass(frozen=True, eq=False)
class TrainingSet:
    """`residuals` has a row for each of `points` that is `ok`. A stochastic model's pairs of runs count as one.

    The points are in the order that `symmetry` gives them. Under Gaussian noise, `data` are the data in the residuals'
    units.
    """

    problem: Problem
    twins: list[Twins]
    symmetry: Symmetry
    points: Floats
    ok: Flags
    residuals: Floats
    misfit: Misfit
    scatter: Scatter | None = None
    data: Floats | None = None

    @classmethod
    def of(cls, study: Study, runs: Runs, latest: Approximation | None) -> "TrainingSet":
        problem, likelihood, ok = study.problem, study.likelihood, runs.ok
        pairs = twins(problem, runs)
        symmetry = symmetry_of(pairs, runs).suited_to(latest.particles) if latest else Symmetry.none(problem.prior.size)
        points = symmetry.ordered(runs.points)
        if isinstance(likelihood, NoiseLikelihood):
            misfit = _near_the_best_run(likelihood, runs, latest)
            return cls(problem, pairs, symmetry, points, ok, _rounded(misfit.local.residuals(runs.values)), misfit)
        residuals = _rounded(likelihood.residuals(runs.values))
        if not problem.stochastic:
            data = -_rounded(likelihood.residuals(np.zeros((1, runs.values.shape[1])))[0])
            return cls(problem, pairs, symmetry, points, ok, residuals, GaussianMisfit(likelihood.squares), data=data)
        if len(ok) % 2:  # the last run's twin is still to come
            points, ok = np.vstack([points, points[-1:]]), np.append(ok, False)
        scatter = Scatter.of(ok, residuals, np.linalg.norm(frame_of(latest, symmetry)(points), axis=1))
        points, ok, residuals = pair_means(points, ok, residuals)
        whitened = scatter.whiten(likelihood.unknown_sds, residuals, latest.unknowns if latest else {})
        unit_noise = GaussianMisfit(SumsOfSquares.of(residuals.shape[1]))
        return cls(problem, pairs, symmetry, points, ok, whitened, unit_noise, scatter)

    def log_density(self, misfit: Misfit) -> Floats:
        """Of the posterior, at each run that worked."""
        return log_prior(self.points[self.ok]) + misfit.log(self.residuals)

    def first_inflation(self) -> float:
        """That at which the data say about as much as the prior, even if most runs lie on a plateau far from them."""
        anomalies = self.residuals - np.median(self.residuals, axis=0)
        spread, nearest = np.median(np.vecdot(anomalies, anomalies)), np.vecdot(self.residuals, self.residuals).min()
        return float(max(spread, nearest - self.residuals.shape[1])) / self.points.shape[1]

    def least_variance(self) -> float:
        """That of the noise on the most precise group of data, judged by the three runs that fit best."""
        best = np.argsort(-self.misfit.log(self.residuals), kind="stable")[:3]
        return 1 / float(self.misfit.precisions(self.residuals[best]).mean(axis=0).max())


def frame_of(latest: Approximation | None, symmetry: Symmetry) -> Frame:
    """That of the latest particles' parameters, or of the prior."""
    dimension = len(symmetry.direction)
    if latest is None:
        return Frame.around(np.zeros(dimension), np.eye(dimension))
    return Frame.of(symmetry.ordered(latest.particles[:, :dimension]))


def _near_the_best_run(likelihood: NoiseLikelihood, runs: Runs, latest: Approximation | None) -> GeneralMisfit:
    candidates: Floats = np.empty((1, 0))
    if likelihood.free:
        candidates = prior_design(_CANDIDATES, likelihood.free, np.random.default_rng(0))
        if latest is not None:
            some = latest.particles[:: len(latest.particles) // _CANDIDATES]
            candidates = np.vstack([candidates, some[:, -likelihood.free :]])
    count = len(runs.values)
    fits = np.array([likelihood.log(runs.values, np.tile(row, (count, 1))) - row @ row / 2 for row in candidates])
    candidate, best = np.unravel_index(np.argmax(fits + log_prior(runs.points[runs.ok])), fits.shape)
    scores = best_scores(likelihood, runs.values[best], candidates[candidate])
    return GeneralMisfit(
        LocalLikelihood(likelihood, runs.values[best], scores), np.unique([*candidates, scores], axis=0)
    )


def _rounded(residuals: Floats) -> Floats:
    """To 32 bits. Sampling amplifies any difference, and this erases those that a change of units leaves."""
    fractions, exponents = np.frexp(residuals)
    return np.ldexp(np.round(fractions * 2**32), exponents - 32)
