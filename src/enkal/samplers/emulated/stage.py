"""One stage of the default sampler: refit the emulator, sample it, then stop or plan the next runs."""

from dataclasses import replace

import numpy as np

from enkal.core.method import Study
from enkal.core.weights import effective_size, normalised, resample
from enkal.emulator.interpolant import Frame
from enkal.emulator.predictions import emulate_outputs
from enkal.linalg.backend import Floats
from enkal.samplers.emulated.check import Check, check, distance, pareto_k, positions
from enkal.samplers.emulated.cloud import Cloud, informed_axes, sample_cloud
from enkal.samplers.emulated.design import Survey, gap_fillers, probes, survey
from enkal.samplers.emulated.emulator import Emulator
from enkal.samplers.emulated.evidence import Evidence
from enkal.samplers.emulated.scouts import Scouts, scouted, valleys
from enkal.samplers.emulated.state import EmulatedState
from enkal.samplers.posterior import log_prior

CLOUD_SIZE = 2000
LARGEST_SHIFT = 0.2
LARGEST_DRIFT = 0.2
MOST_HIDDEN = 0.03
_MOST_UNEXPLORED = 0.01
LARGEST_PARETO_K = 0.7
_FEWEST_CHECKED = 30
_ENOUGH_EFFECTIVE = 800
_STOCHASTIC_STAGES = 8
_PATIENCE = 15
_SUSPICIOUS_STAGES = {"flat": 12, "poor fit": 5}


def stage_size(dimension: int) -> int:
    return 8 + 4 * dimension


def planned_size(study: Study) -> int:
    """The points of a stage: whole rounds, and enough for the number of parameters."""
    least = stage_size(study.problem.prior.size)
    if not study.problem.stochastic:
        return -(-least // study.members) * study.members
    rounds = -(-2 * least // study.members)
    return (rounds + rounds * study.members % 2) * study.members // 2


def refitted(study: Study, state: EmulatedState, rng: np.random.Generator) -> tuple[EmulatedState, Floats]:
    """The state after a stage's runs are in, and the next stage's points."""
    evidence = Evidence.of(study.problem, state)
    blur = state.blur if state.stage else evidence.first_blur()
    emulator = evidence.emulator(state, blur)
    blur = _next_blur(blur, emulator, evidence)
    emulator = emulator.blurred(blur + least_blur(emulator, evidence))
    size = planned_size(study)
    ends = valleys(emulator, rng)
    cloud = sample_cloud(emulator, state.cloud, ends, max(CLOUD_SIZE // (2 if blur else 1), 2 * size), rng)
    found = survey(emulator, cloud, rng)
    scouts = scouted(emulator, ends, cloud)
    frame, views = Frame.of(cloud.points), _views(emulator, cloud.points)
    new = replace(
        state,
        stage=state.stage + 1,
        blur=blur,
        sharp_stages=state.sharp_stages + (blur == 0),
        cloud=cloud.points,
        cloud_sds=noise_draws(study, state, evidence, emulator, cloud.points, rng),
        # The length scales may stay the same in the parameters' own units, or shrink with the cloud.
        metrics=np.array([frame.root @ emulator.interpolant.frame.inverse, np.eye(len(frame.root))])
        @ emulator.scales.metric,
        nugget=emulator.scales.nugget,
        drift=np.inf if state.cloud is None else distance(state.cloud @ views, cloud.points @ views),
        hidden=found.hidden,
        unexplored=float(scouts.doubt.mean()),
        suspicion="" if blur else _suspicion(evidence, cloud),
    )
    new = replace(new, quiet_stages=state.quiet_stages + 1 if new.drift < LARGEST_DRIFT else 0)
    if state.sharp_stages:
        new = _judged(study, new, evidence, emulator, found, rng)
    return (new, state.points[:0]) if new.done else _planned(new, evidence, emulator, cloud, found, scouts, size, rng)


def is_explored(state: EmulatedState) -> bool:
    """Whether little is left in doubt. More is allowed after each stage whose probes changed nothing."""
    if state.suspicion and state.quiet_stages < _SUSPICIOUS_STAGES[state.suspicion]:
        return False
    allowance = 1.5 ** min(max(state.quiet_stages - 2, 0), 20)
    return state.hidden < MOST_HIDDEN * min(allowance, 4) and state.unexplored < _MOST_UNEXPLORED * allowance


def least_blur(emulator: Emulator, evidence: Evidence) -> float:
    """What the emulator cannot follow in a rough model acts as noise. A stochastic model's scatter is counted apart."""
    return 0.0 if evidence.scatter else emulator.typical_error / evidence.residuals.shape[1]


def cloud_of(emulator: Emulator, state: EmulatedState, count: int, rng: np.random.Generator) -> Cloud:
    """Always from the prior, so that mass which an earlier emulator missed can be found."""
    return sample_cloud(emulator, state.cloud, valleys(emulator, rng), count, rng)


def _views(emulator: Emulator, cloud: Floats) -> Floats:
    """The directions whose marginals are checked: each parameter, and the combinations that the data inform most."""
    return np.hstack([np.eye(cloud.shape[1]), informed_axes(emulator, cloud)[:, :6]])


def noise_draws(
    study: Study, state: EmulatedState, evidence: Evidence, emulator: Emulator, draws: Floats, rng: np.random.Generator
) -> Floats | None:
    observations = study.problem.observations
    if evidence.scatter is None or not observations.unknown_sds:
        return emulator.likelihood.draw_sds(emulator.residuals(draws), rng)
    assert state.values is not None
    residuals, every = observations.residuals(state.values), [np.arange(observations.size)]
    means, _ = emulate_outputs(state.tried[state.ok], residuals, draws, every, rng, noisy=False)
    return evidence.scatter.draw_sds(observations, means, rng)


def _suspicion(evidence: Evidence, cloud: Cloud) -> str:
    if np.std(cloud.log_density - log_prior(cloud.points)) < 1e-3:
        return "flat"
    return "poor fit" if evidence.fits_poorly() else ""


def _next_blur(blur: float, emulator: Emulator, evidence: Evidence) -> float:
    """The likelihood is made as sharp as the emulator's error allows, and twice as sharp as before in any case."""
    error = emulator.typical_error - (len(emulator.units) / 2 if evidence.scatter else 0)
    blur = min(error / np.sqrt(evidence.points.shape[1]), blur / 2)
    return float(blur) if blur > 0.3 * evidence.noise() else 0.0


def _planned(
    state: EmulatedState,
    evidence: Evidence,
    emulator: Emulator,
    cloud: Cloud,
    found: Survey,
    scouts: Scouts,
    size: int,
    rng: np.random.Generator,
) -> tuple[EmulatedState, Floats]:
    """Honest draws from the cloud, which can check it, and probes where it is most in doubt."""
    probing = size // 4 if state.blur or state.hidden > MOST_HIDDEN else min(size // 8, 4 + size // 24)
    scouting = size // 2 if state.blur or not is_explored(state) else size // 8
    filling = 0 if state.blur else min(size // 8, 8)
    doubtful = min(scouting // 3 if state.suspicion else scouting, len(scouts.points) // 2) - filling
    special = [
        probes(emulator, found.points, found.log_doubt, probing, rng),
        probes(emulator, scouts.points, np.log(scouts.doubt + 1e-30), max(doubtful, 0), rng),
        gap_fillers(rng.permutation(cloud.points), state.tried, filling),
    ]
    if state.suspicion:
        special.append(gap_fillers(rng.standard_normal(cloud.points.shape), state.tried, scouting - scouting // 3))
    distinct = np.unique(cloud.points[:, 0], return_index=True)[1]
    rows = np.resize(rng.permutation(distinct), size - sum(map(len, special)))
    points = np.vstack([cloud.points[rows], *special])
    if state.blur or evidence.scatter:
        return state, points
    marginals = np.column_stack([cloud.points, cloud.log_density])
    scores = positions(marginals[rows], marginals)
    return replace(
        state,
        draw_rows=np.append(state.draw_rows, len(state.tried) + np.arange(len(rows))),
        draw_stages=np.append(state.draw_stages, np.full(len(rows), state.stage)),
        draw_log_densities=np.append(state.draw_log_densities, cloud.log_density[rows] - cloud.log_total),
        draw_positions=np.vstack([state.draw_positions.reshape(-1, scores.shape[1]), scores]),
    ), points


def _judged(
    study: Study, state: EmulatedState, evidence: Evidence, emulator: Emulator, found: Survey, rng: np.random.Generator
) -> EmulatedState:
    """The state with the latest figures, and done if they allow it."""
    first = state.cloud
    assert first is not None
    settled = state.drift < LARGEST_DRIFT and is_explored(state)
    if evidence.scatter:
        enough = state.sharp_stages > _STOCHASTIC_STAGES * (1 if state.drift < LARGEST_DRIFT else 3)
        return replace(state, done=True, outcome="stochastic") if enough else state
    log_ratios = evidence.log_density()[state.draw_rows] - state.draw_log_densities
    best = _best_check(state, log_ratios, found.error)
    state = replace(state, checked_runs=best.runs, shift=best.shift, effective=best.effective, pareto_k=best.pareto_k)
    if settled and best.runs >= _FEWEST_CHECKED and best.shift < LARGEST_SHIFT and best.pareto_k < LARGEST_PARETO_K:
        # The emulator is right. A second, independent cloud shows whether it has been sampled well.
        second = cloud_of(emulator, state, (3 if first.shape[1] <= 8 else 2) * CLOUD_SIZE, rng).points
        views = _views(emulator, first)
        if distance(first @ views, second @ views) < LARGEST_DRIFT:
            draws = rng.permutation(second)[: 2 * CLOUD_SIZE]
            sds = noise_draws(study, state, evidence, emulator, draws, rng)
            return replace(state, done=True, outcome="checked", cloud=draws, cloud_sds=sds)
    late = slice(len(log_ratios) // 5, None)
    weights = normalised(log_ratios[late]) if np.isfinite(log_ratios[late]).any() else np.full(1, np.inf)
    effective = effective_size(weights)
    if effective >= _ENOUGH_EFFECTIVE and is_explored(state) and pareto_k(weights) < LARGEST_PARETO_K:
        # The emulator stays imperfect, but as a proposal it has given enough true runs to resample.
        rows = rng.permutation(state.draw_rows[late][resample(weights, CLOUD_SIZE, rng)])
        among_ok = np.cumsum(state.ok)[rows] - 1
        assert state.values is not None
        return replace(
            state,
            done=True,
            outcome="weighted",
            cloud=state.tried[rows],
            outputs=state.values[among_ok],
            cloud_sds=evidence.likelihood.draw_sds(evidence.residuals[among_ok], rng),
            checked_runs=len(weights),
            effective=effective,
            pareto_k=pareto_k(weights),
        )
    if state.sharp_stages > _PATIENCE and _is_hopeless(log_ratios):
        return replace(state, done=True, outcome="stalled")
    return state


def _best_check(state: EmulatedState, log_ratios: Floats, expected_error: float) -> Check:
    """Of the latest stage's draws with those of as many earlier stages as give the tightest bound."""
    stages = np.unique(state.draw_stages)
    firsts = stages[-np.unique(np.geomspace(1, len(stages), 8).round().astype(int))]
    checks = [
        check(log_ratios[rows], state.draw_positions[rows], state.draw_stages[rows], expected_error)
        for rows in (state.draw_stages >= first for first in firsts)
    ]
    return min(checks, key=lambda each: (each.runs < _FEWEST_CHECKED, each.pareto_k >= LARGEST_PARETO_K, each.shift))


def _is_hopeless(log_ratios: Floats) -> bool:
    """Whether the weights vary too much to verify anything, and have stopped improving."""
    _, middle, last = (part[np.isfinite(part)] for part in np.array_split(log_ratios, 3))
    if not (middle.size and last.size):
        return True
    before, now = (float(np.diff(np.quantile(part, [0.16, 0.84]))[0]) / 2 for part in (middle, last))
    return now > max(1.3, 0.8 * before)
