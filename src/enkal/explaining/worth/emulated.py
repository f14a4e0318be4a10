"""Posteriors without some data, from the default sampler's emulator, refitted to the stored runs for each."""

from dataclasses import dataclass

import numpy as np

from enkal.core.method import Study
from enkal.core.weights import effective_size, normalised, resample
from enkal.emulator.interpolant import Frame
from enkal.emulator.predictions import ROUGH_FORECAST, emulate_outputs
from enkal.errors import counted
from enkal.explaining.quantities import Arrays, centre_and_width, forecast_names, quantities, typical
from enkal.explaining.runs import StudyRuns
from enkal.explaining.worth.worth import Moments
from enkal.linalg.backend import Flags, Floats
from enkal.problem.problem import Problem
from enkal.results import contents
from enkal.samplers.emulated.exploration.local_modes import local_modes
from enkal.samplers.emulated.particles import sample_particles
from enkal.samplers.emulated.posterior import fit_posterior
from enkal.samplers.emulated.sampling import emulator_inflation
from enkal.samplers.emulated.state import Runs
from enkal.samplers.emulated.training import TrainingSet

_SCOUTING, _PARTICLES = 600, 3000
"""A first, small sample shows where the emulator must be accurate. The second gives an sd to 1.5%."""

_EFFECTIVE = 0.8
"""Reweighting serves while it leaves this share of the draws effective. Beyond, the draws lack the new tails."""

_MOST_RESAMPLED = 8
"""Up to so many groups are each sampled afresh in any case, which would also find a mode that one of them ruled out."""

_COPIES = 4
"""Of each draw, on average, when they are resampled. Rounding the weights then changes little."""

_LARGEST_ERROR, _AMONG = 1.0, 0.8
"""In the log-likelihood, among that share of the draws. More could reshape the posterior."""


@dataclass(frozen=True, eq=False)
class _Sample:
    """`scores` are those of the noise's unknowns, and `draws` has every quantity.

    It is `sound` if the emulator's error in the log-likelihood is small.
    """

    points: Floats
    scores: Floats
    draws: Arrays
    rough: set[str]
    sound: bool


class Emulation:
    """A `StandIn` for problems that the default sampler can take."""

    def __init__(self, runs: StudyRuns, groups: int, rng: np.random.Generator) -> None:
        assert runs.problem is not None
        assert runs.placed is not None
        self._study_runs, self._problem, self._rng = runs, runs.problem, rng
        points, values, ok = runs.placed
        self._runs = Runs(points, ok, values[ok], np.inf, np.empty(0, np.intp))
        self.basis = f"The figures without a group come from an emulator of {counted(int(ok.sum()), 'run')}."
        self.result = _moments(quantities(runs.result))
        self._whole = self._sample(self._problem, runs.posterior_points())
        if not self._whole.sound:  # a fit of the emulator can be unlucky, and this one would put every figure in doubt
            self._whole = self._sample(self._problem, self._whole.points)
        self.with_all = Moments(_moments(self._whole.draws), self._whole.rough)
        self._outputs = self._emulated_outputs() if groups > _MOST_RESAMPLED else None

    def without(self, dropped: Flags) -> Moments:
        fewer, whole = self._problem.without_data(dropped).for_outputs(self._study_runs.outputs), self._whole
        if (weights := self._weights(fewer)) is not None:
            rows = resample(weights, _COPIES * len(weights), self._rng)
            return Moments(_moments({name: each[rows] for name, each in whole.draws.items()}), whole.rough)
        sample = self._sample(fewer, self._particles(fewer, whole.points, _SCOUTING)[0])
        return Moments(_moments(sample.draws), sample.rough)

    def _weights(self, fewer: Problem) -> Floats | None:
        """Those that turn the draws with all data into draws with fewer, if any can."""
        likelihood, scores = self._problem.likelihood, self._whole.scores
        if self._outputs is None or fewer.likelihood.free != likelihood.free or likelihood.has_hard_edges:
            return None
        with np.errstate(all="ignore"):
            logs = fewer.likelihood.log(self._outputs, scores) - likelihood.log(self._outputs, scores)
        if not np.isfinite(logs).all():
            return None
        return weights if effective_size(weights := normalised(logs)) > _EFFECTIVE * len(logs) else None

    def _emulated_outputs(self) -> Floats:
        runs, columns = self._runs, [np.arange(self._runs.values.shape[1])]
        outputs, _ = emulate_outputs(runs.points[runs.ok], runs.values, self._whole.points, columns, self._rng, False)
        return self._problem.likelihood.within_domain(outputs)

    def _particles(self, problem: Problem, near: Floats, count: int) -> tuple[Floats, Floats, float]:
        """Draws of the parameters' and the noise's scores, and the emulator's error in their log-likelihood.

        The emulator is fitted for accuracy at the points `near`.
        """
        training = TrainingSet.of(Study(problem, count), self._runs, None)
        posterior = fit_posterior(training, 0.0, Frame.of(near), [])
        widened = posterior.inflated(emulator_inflation(posterior, training))
        scores = training.misfit.best_scores
        earlier = np.hstack([near, scores + self._rng.standard_normal((len(near), len(scores)))])
        particles = sample_particles(widened, earlier, local_modes(widened, self._rng), count, self._rng).points
        errors = posterior.expected(self._rng.permutation(particles)[:_SCOUTING], np.inf)[1]
        return particles[:, : near.shape[1]], particles[:, near.shape[1] :], float(np.quantile(errors, _AMONG))

    def _sample(self, problem: Problem, near: Floats) -> _Sample:
        points, scores, error = self._particles(problem, near, _PARTICLES)
        points, result = problem.prior.snapped(points), self._study_runs.result
        forecasts, errors = self._study_runs.emulated_forecasts(points, self._rng)
        names = forecast_names(result)
        draws = {names[key]: each for key, each in forecasts.items()}
        draws |= contents.named(result.unrolled(problem.prior.values(points)), "parameter")
        rough = {names[key] for key, each in errors.items() if typical(each) > ROUGH_FORECAST}
        sound = error <= _LARGEST_ERROR
        return _Sample(points, scores, draws, rough if sound else set(draws), sound)


def _moments(draws: Arrays) -> Arrays:
    return {name: centre_and_width(each) for name, each in draws.items()}
