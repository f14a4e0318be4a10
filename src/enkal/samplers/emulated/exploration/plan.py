"""Where to run the model next."""

from dataclasses import replace

import numpy as np

from enkal.core.method import Study
from enkal.emulator.design import gap_fillers, probes
from enkal.linalg.backend import Floats
from enkal.samplers.emulated.check import positions
from enkal.samplers.emulated.evidence import log_normalizer
from enkal.samplers.emulated.exploration.acquisition import Acquisition
from enkal.samplers.emulated.exploration.images import symmetry_tests, twins_of_draws, untried_images
from enkal.samplers.emulated.exploration.lines import Dips, unvisited
from enkal.samplers.emulated.exploration.local_modes import Places
from enkal.samplers.emulated.particles import Particles
from enkal.samplers.emulated.posterior import EmulatedPosterior
from enkal.samplers.emulated.state import EmulatedState, FreshDraws
from enkal.samplers.emulated.symmetry.twins import Twins
from enkal.samplers.emulated.verification import MOST_HIDDEN, MOST_PAST_EDGE, is_explored

_MOST_GAP_FILLERS = 8
"""Each fills a gap in every parameter at once, so many parameters need no more of them."""


def stage_size(dimension: int) -> int:
    """Enough runs to check the emulator in two or three stages, and for its linear trend two to four times over."""
    return min(8 + 4 * dimension, 32 + 2 * dimension)


def planned_size(study: Study) -> int:
    """The points of a stage: whole rounds, and enough for the number of parameters."""
    least = stage_size(study.problem.prior.size)
    if not study.problem.stochastic:
        return -(-least // study.members) * study.members
    rounds = -(-2 * least // study.members)
    return (rounds + rounds * study.members % 2) * study.members // 2


def planned(
    study: Study,
    state: EmulatedState,
    twins: list[Twins],
    posterior: EmulatedPosterior,
    particles: Particles,
    acquisition: Acquisition,
    modes: Places,
    tails: Places,
    rng: np.random.Generator,
) -> tuple[EmulatedState, Floats]:
    """Particles, which can check the emulator, and probes where it is most in doubt."""
    assert state.runs is not None
    assert state.approximation is not None
    runs, latest, size = state.runs, state.approximation, planned_size(study)
    tried = posterior.ordered(runs.points)
    points = posterior.split(particles.points)[0]

    def probing_among(candidates: Floats, log_scores: Floats, count: int) -> Floats:
        return probes(posterior.emulator, posterior.split(candidates)[0], log_scores, max(count, 0), rng)

    probing = size // 4 if latest.inflation or latest.hidden > MOST_HIDDEN else min(size // 8, 4 + size // 24)
    searching = size // 2 if latest.inflation or not is_explored(latest) else size // 8
    if not latest.inflation and latest.past_edge > MOST_PAST_EDGE:  # that is where the acquisition scores are highest
        probing = max(probing, 5 * size // 8 - searching)
    filling = 0 if latest.inflation else min(size // 8, _MOST_GAP_FILLERS)
    tests = symmetry_tests(posterior, points, runs, twins, rng)[: size // 8 * 2]
    likely = tests if latest.inflation or len(tests) else _second_modes(posterior, points, tried, size // 4)
    at_tails = min(size // 6, int(tails.unresolved.sum()))
    at_modes = min(searching // 3 if latest.suspicion else searching, len(modes.points) // 2) - filling - len(likely)
    special = [
        likely,
        probing_among(tails.points, tails.log_scores, at_tails) if at_tails else points[:0],
        probing_among(acquisition.candidates, acquisition.log_scores, probing),
        probing_among(modes.points, modes.log_scores, at_modes),
        gap_fillers(rng.permutation(points), tried, filling),
    ]
    if latest.suspicion:
        special.append(gap_fillers(rng.standard_normal(points.shape), tried, searching - searching // 3))
    distinct = np.unique(particles.points[:, 0], return_index=True)[1]
    others = np.vstack(special)[:size]
    # Once the draws have passed their check, a few more keep watch on them while the search goes on.
    only_searches = state.check and state.check.has_passed and latest.quiet_stages and not is_explored(latest)
    agreeing, room = [each for each in twins if each.agree], size - len(others)
    twinned = min(size // 8, room // 2) if agreeing and not latest.inflation else 0
    rows = np.resize(rng.permutation(distinct), min(room - twinned, size // 8 if only_searches else size))
    if len(rows) and not (latest.inflation or study.problem.stochastic):
        marginals = np.column_stack([particles.points, particles.log_density])
        log_total, error = log_normalizer(posterior, particles, rng)
        draws = FreshDraws(
            rows=len(tried) + np.arange(len(rows)),
            stages=np.full(len(rows), latest.stage),
            particles=particles.points[rows],
            log_densities=particles.log_density[rows] - log_total - np.log(posterior.symmetry.copies),
            normalizer_errors=np.full(len(rows), error),
            positions=positions(marginals[rows], marginals),
            copies=np.full(len(rows), posterior.symmetry.copies),
        )
        state = replace(state, draws=state.draws.joined(draws) if state.draws else draws)
    drawn = posterior.symmetry.shuffled(points[rows], rng)
    return state, np.vstack([drawn, others, twins_of_draws(posterior, drawn, runs, agreeing, twinned, rng)])


def _second_modes(posterior: EmulatedPosterior, draws: Floats, tried: Floats, most: int) -> Floats:
    """Where a second mode is common: parameters have traded places, or one alone differs."""
    emulator = posterior.emulator
    likely = np.vstack([untried_images(posterior, draws, tried), Dips.of(emulator, draws).points])[:most]
    return likely if emulator.is_resolved else np.vstack([likely, unvisited(emulator, tried, most - len(likely))])
