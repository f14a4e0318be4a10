"""The default sampler, as a state machine that takes runs in whatever order they end."""

from dataclasses import dataclass, replace

import numpy as np

from enkal.core.failures import Outputs, least_survivors
from enkal.core.method import Diagnostics, Study
from enkal.linalg.backend import Flags, Floats, Indices
from enkal.samplers.emulated.asynchronous.stages import (
    AsynchronousState,
    OpenStage,
    judged_on_ended_stages,
    with_ended,
)
from enkal.samplers.emulated.method import Emulated, fewest_runs, from_prior, replicated, replicates
from enkal.samplers.emulated.stage import advanced
from enkal.samplers.emulated.state import EmulatedState, FreshDraws

MOST_WIDTH = 1000
"""A stage has a point for each worker, up to this many. The emulator gains nothing from larger ones."""

RESERVE_PER_WORKER = 2
"""Runs from one plan's reserve: one to start each worker, and one to last a refit that takes as long as a run."""

_MOST_OPEN_STAGES = 12
"""Run times with a log sd of 1 keep about six open. With twice that, more runs would only be spent in waiting."""

_NEW_SHARE = 0.5
"""A refit waits until so many runs have ended since the last, as a share of a stage."""

_LARGER_BUDGET = 2
"""The default budget is this many times that of rounds, since runs go on while the check waits for the slowest."""


@dataclass(frozen=True, repr=False)
class AsynchronousEmulated(Emulated):
    """Plans the next stage as soon as the last has begun, from the runs that have ended by then.

    `step` takes a state whose `points` and `serials` have been replaced by those of the runs that `ready` chose.
    """

    state_type = AsynchronousState

    def __repr__(self) -> str:
        return repr(Emulated())

    def default_max_runs(self, study: Study) -> int:
        return _LARGER_BUDGET * super().default_max_runs(study)

    def ready(self, study: Study, state: AsynchronousState, serials: Indices, worked: Flags, *, idle: bool) -> Indices:
        """Which of these runs, all ended and new, the next step is to take. None, if it is too soon for a step.

        They are in the order in which they were asked for. `idle` says that no other run is on its way.
        """
        every, is_latest = np.arange(len(serials)), np.isin(serials, state.serials)
        if state.descent:  # the optimiser needs its whole round
            return every[is_latest] if is_latest.sum() == len(state.serials) else every[:0]
        if idle:
            return every
        if len(state.open_stages) >= _MOST_OPEN_STAGES:
            return every if state.open_stages[0].with_runs(serials, 0).has_ended else every[:0]
        if state.approximation is None:  # failures are often quick, so the first runs to end say little of the rest
            enough = worked.sum() >= max(fewest_runs(study.problem), least_survivors(len(serials)))
            if not enough:
                return every if is_latest.sum() == len(state.serials) else every[:0]
        return every if len(serials) >= _NEW_SHARE * len(state.serials) else every[:0]

    def start(self, study: Study, rng: np.random.Generator) -> AsynchronousState:
        return _with_plan(study, AsynchronousState(**vars(super().start(study, rng))), None, rng)

    def start_from(
        self, study: Study, points: Floats, outputs: Outputs, rng: np.random.Generator
    ) -> AsynchronousState | None:
        state = super().start_from(study, points, outputs, rng)
        return _with_plan(study, AsynchronousState(**vars(state)), None, rng) if state else None

    def step(
        self, study: Study, state: EmulatedState, outputs: Outputs, rng: np.random.Generator
    ) -> tuple[AsynchronousState, Diagnostics]:
        assert isinstance(state, AsynchronousState)
        state = with_ended(state)
        after, diagnostics = super().step(study, state, outputs, rng)
        assert isinstance(after, AsynchronousState)
        return _with_plan(study, after, state.draws, rng), diagnostics

    def _advanced(self, study: Study, state: EmulatedState, rng: np.random.Generator) -> tuple[EmulatedState, Floats]:
        return advanced(study, state, rng, judged_on_ended_stages)


def _with_plan(
    study: Study, state: AsynchronousState, ended: FreshDraws | None, rng: np.random.Generator
) -> AsynchronousState:
    """Numbers the points that have just been planned, and holds their draws apart from those that have `ended`."""
    points = np.vstack([state.points, state.queue])
    serials, none = state.planned + np.arange(len(points)), points[:0]
    state = replace(state, points=points, queue=none, serials=serials, planned=state.planned + len(points))
    if state.done or state.descent:
        return replace(state, reserve=none)
    latest, draws = state.approximation, None
    if state.draws and state.runs and state.draws is not ended:
        known = len(ended.rows) if ended else 0
        draws = FreshDraws(**{name: each[known:] for name, each in vars(state.draws).items()})
        draws = replace(draws, rows=draws.rows - len(state.runs.ok))
    stage = OpenStage.of(serials, draws, latest.particles if latest and not latest.inflation else None)
    return replace(state, draws=ended, open_stages=[*state.open_stages, stage], reserve=_reserve(study, state, rng))


def _reserve(study: Study, state: EmulatedState, rng: np.random.Generator) -> Floats:
    """Particles that have not been planned, or draws from the prior while there are none."""
    count = RESERVE_PER_WORKER * MOST_WIDTH // replicates(study.problem)
    if state.approximation is None:
        return replicated(study, from_prior(study, count, rng))
    particles = np.unique(state.approximation.particles[:, : study.problem.prior.size], axis=0)
    unplanned = particles[~np.isin(particles[:, 0], state.points[:, 0])]
    return replicated(study, rng.permutation(unplanned)[:count])
