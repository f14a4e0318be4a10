"""Looking for other places that fit the data, where the emulator may be too coarse to show them.

An emulator's error nearly always worsens a fit, so sampling it finds only the modes and ridges that it already
knows well. Descent finds a mode however shallow the emulator makes it.
"""

from dataclasses import dataclass

import numpy as np

from enkal.core.least_squares import LeastSquares, descended
from enkal.emulator.design import furthest
from enkal.emulator.emulator import Emulator
from enkal.linalg.backend import Floats, Indices
from enkal.samplers.emulated.particles import Particles
from enkal.samplers.emulated.posterior import EmulatedPosterior
from enkal.samplers.posterior import log_prior

_STEPS, _NEGLIGIBLE_FALL = 14, 1.0
"""Enough for a descent to come within a standard deviation of its mode, which is all that is asked of it."""

START_SD = 1.2
"""Descents start from a little wider than the prior, so that a mode in its tail is found too."""

_FEWEST_STARTS, _MOST_STARTS, _WORK = 40, 400, 5e8
"""In a large problem the starts are limited by this many multiplications a step."""

_FROM_RUNS = 4
"""So many start at runs that fit well, since the emulator's dip at a lone one may be too narrow for others to find."""

_FACTORING = 100
"""A small singular value decomposition takes as long as this many matrix products of its size."""

CAUTION = 5
"""The emulator may err by this many times the squared error that it expects."""

_GREAT_CAUTION = 100
"""The same for the few places at which a second mode is common, and which are worth a run on slight grounds."""

_USUAL_ERROR, _DECISIVE_ERROR = 3, 7
"""An error up to the first multiple of that among the particles is no cause for a run. Past both, it surely is."""


def local_modes(posterior: EmulatedPosterior, rng: np.random.Generator) -> Floats:
    """Where descents on the emulator end, as particles. Each has the prior centred on its own start."""
    emulator, misfit = posterior.emulator, posterior.misfit.working
    count = _WORK / (emulator.interpolant.weights.size * posterior.dimension + _FACTORING * posterior.dimension**3)
    shape = int(np.clip(count, _FEWEST_STARTS, _MOST_STARTS)), posterior.dimension
    starts = posterior.ordered(START_SD * rng.standard_normal(shape))
    starts[-_FROM_RUNS:] = _apart(emulator)
    scores = np.tile(misfit.best_scores, (len(starts), 1))

    def squashed(points: Floats) -> Floats:
        return emulator.parts(points)[0] * emulator.units

    def cost(points: Floats, rows: Indices) -> Floats:
        return -misfit.log(squashed(points), scores[rows]) - log_prior(points - starts[rows])

    def expansion(points: Floats, rows: Indices) -> LeastSquares:
        residuals = squashed(points)
        weights = np.sqrt(misfit.precisions(residuals))
        slopes = emulator.interpolant.jacobians(points)[:, :, :-1] * (weights * emulator.units)[:, None]
        return LeastSquares.of(slopes, -misfit.gradient(residuals, scores[rows])[0] / weights, points - starts[rows])

    return np.hstack([posterior.ordered(descended(cost, expansion, starts, _STEPS, _NEGLIGIBLE_FALL)), scores])


def _apart(emulator: Emulator) -> Floats:
    """The best run, and the fully relevant ones that lie furthest from it and from each other."""
    runs = emulator.interpolant.points[emulator.relevance == 1]
    return runs[[0, *furthest(runs, runs[:1], _FROM_RUNS - 1)]]


@dataclass(frozen=True, eq=False)
class Places:
    """Candidates for a probe, as particles, and how far each is `unresolved`."""

    points: Floats
    unresolved: Floats

    @classmethod
    def of(cls, posterior: EmulatedPosterior, points: Floats, particles: Particles) -> "Places":
        return cls(points, _unresolved(posterior, points, particles) if len(points) else np.empty(0))

    @property
    def log_scores(self) -> Floats:
        return np.log(self.unresolved + 1e-30)


def _unresolved(posterior: EmulatedPosterior, places: Floats, particles: Particles) -> Floats:
    """From 0 to 1 for each place: high if it could be as probable as the particles, and the emulator cannot tell."""
    emulator, (points, scores) = posterior.emulator, posterior.split(places)
    some = posterior.split(particles.points)[0][:: len(particles.points) // 200]
    (squashed, stretch), errors = emulator.parts(points), emulator.squared_error(points)
    # The fit if the emulator errs in the data's favour, but no better than that of the particles.
    squares = np.square(squashed).sum(axis=1)
    excess = np.maximum(squares - np.median(squares_at(emulator, some)), 0)
    hoped = squares - excess + np.maximum(np.sqrt(excess) - np.sqrt(CAUTION * errors), 0) ** 2
    log_likelihood = posterior.misfit.log(
        squashed * emulator.units * np.sqrt(hoped / (squares + 1e-300))[:, None], scores
    )
    log_density = log_prior(places) + log_likelihood + posterior.log_feasible(places)
    plausible = np.exp(np.minimum(log_density - np.quantile(particles.log_density, 0.1), 0))
    usual = float(np.median(emulator.squared_error(some)))
    decisive = max(2 / posterior.precision, _DECISIVE_ERROR * usual)
    # Between runs that are all far off in different ways, the squashed outputs may cancel though nothing fits there.
    return plausible / stretch * np.clip((errors - _USUAL_ERROR * usual) / decisive, 0, 1) ** 2


def not_ruled_out(emulator: Emulator, candidates: Floats, draws: Floats, caution: float = _GREAT_CAUTION) -> Floats:
    """Those that might fit as well as the draws, if the emulator's squared error is `caution` times what it expects."""
    if not len(candidates):
        return candidates
    excess = squares_at(emulator, candidates) - squares_at(emulator, draws[:1])
    return candidates[excess < caution * emulator.squared_error(candidates)]


def squares_at(emulator: Emulator, points: Floats) -> Floats:
    """The sum of the squared residuals, as they are squashed."""
    return np.square(emulator.parts(points)[0]).sum(axis=1)
