"""One stage of the default sampler: refit the emulator, sample it, then stop or plan the next runs."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from enkal.core.method import Study
from enkal.emulator.interpolant import Frame
from enkal.linalg.backend import Floats
from enkal.problem.likelihoods.goodness import explains_little, fits_poorly
from enkal.samplers.emulated.check import LARGEST_SHIFT, distance
from enkal.samplers.emulated.exploration.acquisition import acquisition
from enkal.samplers.emulated.exploration.lines import Dips, along_axes
from enkal.samplers.emulated.exploration.local_modes import Places, local_modes
from enkal.samplers.emulated.exploration.near_misses import has_near_miss
from enkal.samplers.emulated.exploration.plan import planned, planned_size
from enkal.samplers.emulated.exploration.tails import most_open_tail, past_tails
from enkal.samplers.emulated.particles import Particles, marginal_axes
from enkal.samplers.emulated.posterior import EmulatedPosterior
from enkal.samplers.emulated.sampling import PARTICLES, emulator_inflation, noise_draws, refitted, sampled
from enkal.samplers.emulated.state import Approximation, EmulatedState, FreshDraws, Runs, Suspicion
from enkal.samplers.emulated.training import TrainingSet
from enkal.samplers.emulated.verification import judged, refuted
from enkal.samplers.posterior import FLAT, log_prior

_NEGLIGIBLE_INFLATION = 0.3
"""An inflation under this share of the noise's variance widens the posterior by under 15%, and is dropped."""


def advanced(
    study: Study, state: EmulatedState, rng: np.random.Generator, judge: Callable[..., EmulatedState] = judged
) -> tuple[EmulatedState, Floats]:
    """The state after a stage's runs are in, and the next stage's points."""
    assert state.runs is not None
    last, size = state.approximation, planned_size(study)
    training = TrainingSet.of(study, state.runs, last)
    inflation = last.inflation if last else training.first_inflation()
    posterior = refitted(training, last, inflation)
    inflation, least_variance = _next_inflation(inflation, posterior, training), training.least_variance()
    inflation = inflation if inflation > _NEGLIGIBLE_INFLATION * least_variance else 0.0
    posterior = posterior.inflated(inflation + emulator_inflation(posterior, training))
    # Fitted to a sharp posterior in a long valley, an emulator can invent a new mode far away at every stage. A descent
    # leaves few runs in that valley to prevent it.
    posterior = replace(posterior, is_cautious=state.descent_rounds > 0 or any(refuted(state.draws, training)))
    modes = local_modes(posterior, rng)
    count = max(PARTICLES // (2 if inflation else 1), 2 * size)
    particles = sampled(posterior, last, count, rng, modes)
    modes = np.vstack([modes, posterior.ordered(along_axes(posterior, rng))])
    tails = modes[:0] if inflation else posterior.ordered(past_tails(particles.points, posterior.dimension))
    mode_places, tail_places = Places.of(posterior, modes, particles), Places.of(posterior, tails, particles)
    errors = acquisition(posterior, particles, rng)
    points = posterior.split(particles.points)[0]
    frame, axes = Frame.of(points), marginal_axes(posterior, particles.points)
    drift = distance(posterior.ordered(last.particles) @ axes, particles.points @ axes) if last else np.inf
    emulator, scores = posterior.emulator, particles.points[:, : posterior.dimension]
    latest = Approximation(
        stage=last.stage + 1 if last else 1,
        inflation=inflation,
        least_variance=least_variance,
        exact_stages=(last.exact_stages if last else 0) + (inflation == 0),
        particles=particles.points,
        unknowns=noise_draws(study, state.runs, training, posterior, particles.points, rng),
        # The length scales may stay the same in the parameters' own units, or shrink with the particles.
        metrics=np.array([frame.root @ emulator.interpolant.frame.inverse, np.eye(len(frame.root))])
        @ emulator.scales.metric,
        nugget=emulator.scales.nugget,
        drift=drift,
        quiet_stages=last.quiet_stages + 1 if last and drift < LARGEST_SHIFT else 0,
        hidden=errors.hidden,
        unexplored=float(mode_places.unresolved.mean()),
        open_tails=most_open_tail(tail_places.unresolved, posterior.dimension),
        mode_in_doubt=not inflation
        and (has_near_miss(training, Frame.of(scores)) or Dips.of(emulator, points).in_doubt),
        past_edge=float(posterior.past_edge(particles.points).mean()),
        suspicion="" if inflation else _suspicion(study, state.runs, state.draws, posterior, particles),
    )
    state = replace(state, approximation=latest)
    if last and last.exact_stages:
        state = judge(study, state, training, posterior, errors.typical, rng)
    if state.done:
        return state, state.points[:0]
    return planned(study, state, training.twins, posterior, particles, errors, mode_places, tail_places, rng)


def _suspicion(
    study: Study, runs: Runs, draws: FreshDraws | None, posterior: EmulatedPosterior, particles: Particles
) -> Suspicion:
    if np.std(particles.log_density - log_prior(particles.points)) < FLAT and not study.likelihood.has_hard_edges:
        return "flat"
    if study.problem.stochastic:
        return ""
    is_resolved = posterior.emulator.is_resolved
    if fits_poorly(study.likelihood, runs.values, study.problem.prior.size):
        return "poor fit" if is_resolved else "unresolved poor fit"
    # The latest draws are judged, since the emulator may have taken a lone run that fits well for noise.
    rows = draws.rows[(draws.stages == draws.stages[-1]) & runs.ok[draws.rows]] if draws else np.empty(0, np.intp)
    values = runs.values_of(rows) if len(rows) else runs.values
    return "unresolved" if not is_resolved and explains_little(study.likelihood, values) else ""


def _next_inflation(inflation: float, posterior: EmulatedPosterior, training: TrainingSet) -> float:
    """As little as the emulator's squared error allows, and half of what it was in any case."""
    error = posterior.emulator.typical_error
    if training.scatter:  # the mean of two runs keeps half of the scatter, which no emulator can follow
        error -= len(posterior.emulator.units) / 2
    return min(error / posterior.dimension**0.5, inflation / 2)
