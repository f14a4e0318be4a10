"""When the default sampler stops, and on what grounds."""

from dataclasses import replace

import numpy as np

from enkal.core.method import Study
from enkal.core.weights import effective_size, normalised, resample
from enkal.linalg.backend import Floats
from enkal.samplers.emulated.check import FEWEST_CHECKED, LARGEST_SHIFT, Check, check, distance, pareto_k
from enkal.samplers.emulated.particles import marginal_axes
from enkal.samplers.emulated.posterior import EmulatedPosterior
from enkal.samplers.emulated.sampling import PARTICLES, noise_draws, sampled
from enkal.samplers.emulated.state import Approximation, EmulatedState, FreshDraws, Runs
from enkal.samplers.emulated.training import TrainingSet
from enkal.samplers.posterior import log_prior

MOST_HIDDEN = 0.03
"""A missing mode of this mass moves the 5% or 95% quantile by about the largest shift that is allowed."""

MOST_PAST_EDGE, _SURELY_INSIDE = 0.015, 0.05
"""The edge of a region where the model fails must be known so well that only the first share of the particles is
expected beyond it. Those whose chance of that is over the second number are then left out, which moves no marginal
by a tenth of an sd."""

_MOST_UNEXPLORED = 0.01
"""A few of the hundreds of descents end somewhere odd whatever the emulator, so none at all would be too strict."""

_MOST_OPEN_TAILS = 0.25
"""An arm that has been cut short leaves over half of the places past it in doubt."""

_GROWING_ALLOWANCE, _MOST_HIDDEN_ALLOWANCE = 2, 4
"""Each stage whose probes found nothing shows that the emulator overstates its error far away. So from the third
on, both limits grow by the first factor; that on hidden mass by the second at most."""

_FINAL_REFITS = 3
"""On a thin, curved ridge each about halves the error of the final draws."""

_MOST_STAGES_CHECKED = 20
"""Emulators from longer ago say little of the latest."""

_ENOUGH_EFFECTIVE = 800
"""Resampled runs of this effective size place the usual quantiles to under a tenth of a standard deviation."""

_STOCHASTIC_STAGES = 8
"""A stochastic model cannot be checked. By then its emulator's noise is well under its scatter; thrice if it drifts."""

_PATIENCE = 15
"""Stages without inflation before the method may give up. Hard but smooth models have needed a dozen."""

_HOPELESS_SD, _LEAST_PROGRESS = 1.3, 0.8
"""Log-weights with this sd keep under a fifth of their effective size, unless it shrinks faster than that factor."""

_SEARCH_STAGES = {"": 0, "flat": 12, "poor fit": 5, "unresolved poor fit": 5, "unresolved": 12}
"""Stages that search the whole prior before draws that are under suspicion are accepted."""

_REFUTED = 100
"""A fall in log-density, beyond that of the usual draw, which no error of a usable emulator gives."""

_STAGES_FOR_A_MODE = 12
"""Each stage probes the dips, and a line of runs closes in on one in fewer than these."""


def is_explored(latest: Approximation) -> bool:
    """Whether little is left in doubt."""
    if latest.quiet_stages < _SEARCH_STAGES[latest.suspicion]:
        return False
    if latest.open_tails > _MOST_OPEN_TAILS:
        return False
    if latest.mode_in_doubt and latest.quiet_stages < _STAGES_FOR_A_MODE:
        return False
    allowance = _GROWING_ALLOWANCE ** min(max(latest.quiet_stages - 2, 0), 20)
    most_hidden = MOST_HIDDEN * min(allowance, _MOST_HIDDEN_ALLOWANCE)
    return latest.hidden < most_hidden and latest.unexplored < _MOST_UNEXPLORED * allowance


def judged(
    study: Study,
    state: EmulatedState,
    training: TrainingSet,
    posterior: EmulatedPosterior,
    expected_error: float,
    rng: np.random.Generator,
) -> EmulatedState:
    """The state with the latest check, and done if that allows it."""
    latest, runs, draws = state.approximation, state.runs, state.draws
    assert latest is not None
    assert runs is not None
    if study.problem.stochastic:
        enough = latest.exact_stages > _STOCHASTIC_STAGES * (1 if latest.drift < LARGEST_SHIFT else 3)
        return replace(state, done=True, outcome="stochastic") if enough else state
    if draws is None:  # the search has taken every run so far
        return state
    log_ratios = importance_ratios(study, runs, draws)
    state = replace(state, check=(found := _latest_check(draws, log_ratios, expected_error)))
    if found.has_passed and latest.drift < LARGEST_SHIFT and latest.past_edge < MOST_PAST_EDGE and is_explored(latest):
        # The emulator is right. A second, independent sample shows whether it has been sampled well.
        count = (3 if latest.particles.shape[1] <= 8 else 2) * PARTICLES
        second = sampled(posterior, latest, count, rng, refits=_FINAL_REFITS).points
        axes = marginal_axes(posterior, latest.particles)
        if distance(latest.particles @ axes, second @ axes) < LARGEST_SHIFT:
            final = rng.permutation(second[posterior.past_edge(second) < _SURELY_INSIDE])[: 2 * PARTICLES]
            latest = replace(
                latest, particles=final, unknowns=noise_draws(study, runs, training, posterior, final, rng)
            )
            return replace(state, done=True, outcome="checked", approximation=latest)
    late = np.arange(len(log_ratios) // 5, len(log_ratios))
    if is_explored(latest) and np.isfinite(log_ratios[late]).any():
        weights = normalised(log_ratios[late])
        weighted = replace(found, runs=len(weights), effective=effective_size(weights), pareto_k=pareto_k(weights))
        if weighted.effective >= _ENOUGH_EFFECTIVE and not weighted.is_heavy_tailed:
            # The emulator stays imperfect, but as a proposal it has given enough true runs to resample.
            chosen = rng.permutation(late[resample(weights, PARTICLES, rng)])
            rows, final = draws.rows[chosen], draws.particles[chosen]
            unknowns = study.likelihood.draw_unknowns(runs.values_of(rows), posterior.split(final)[1], rng)
            return replace(
                state,
                done=True,
                outcome="weighted",
                resampled=rows,
                approximation=replace(latest, particles=final, unknowns=unknowns),
                check=weighted,
            )
    if latest.exact_stages > _PATIENCE and _is_hopeless(log_ratios):
        return replace(state, done=True, outcome="stalled")
    return state


def refuted(draws: FreshDraws | None, training: TrainingSet) -> list[bool]:
    """For each stage that has draws, whether most proved far less probable than a run that was known before them."""
    if draws is None:
        return []
    log_density = np.full(len(training.ok), -np.inf)
    log_density[training.ok] = training.log_density(training.misfit)
    margin = _REFUTED + training.points.shape[1]
    stages = (draws.rows[draws.stages == stage] for stage in np.unique(draws.stages))
    return [-np.inf < np.median(log_density[rows]) < log_density[: rows.min()].max() - margin for rows in stages]


def importance_ratios(study: Study, runs: Runs, draws: FreshDraws) -> Floats:
    """At each draw, the logarithm of the prior times the true likelihood, over the emulated posterior."""
    log_density, ran = np.full(len(draws.rows), -np.inf), runs.ok[draws.rows]
    particles = draws.particles[ran]
    log_likelihood = study.likelihood.log(runs.values_of(draws.rows[ran]), particles[:, runs.points.shape[1] :])
    log_density[ran] = log_prior(particles) + log_likelihood
    return log_density - draws.log_densities


def _latest_check(draws: FreshDraws, log_ratios: Floats, expected_error: float) -> Check:
    """Of the latest stage's draws, with those of as many earlier stages as give the least standard error.

    Choosing them by the shift that they show would flatter it.
    """
    windows = (draws.stages >= first for first in np.unique(draws.stages)[-_MOST_STAGES_CHECKED:])
    checks = [check(log_ratios[rows], draws.positions[rows], draws.stages[rows], expected_error) for rows in windows]
    return min(checks, key=lambda each: (each.runs < FEWEST_CHECKED, each.standard_error))


def _is_hopeless(log_ratios: Floats) -> bool:
    """Whether the weights vary too much to verify anything, and have stopped improving."""
    _, middle, last = (part[np.isfinite(part)] for part in np.array_split(log_ratios, 3))
    if not (middle.size and last.size):
        return True
    before, now = (float(np.diff(np.quantile(part, [0.16, 0.84]))[0]) / 2 for part in (middle, last))
    return now > max(_HOPELESS_SD, _LEAST_PROGRESS * before)
