"""The default sampler."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from enkal.core.failures import Outputs, least_survivors
from enkal.core.method import Answer, Diagnostics, Goal, Method, Study
from enkal.emulator.design import prior_design
from enkal.errors import InputError
from enkal.linalg.backend import Floats, Indices
from enkal.linalg.rows import first_occurrences
from enkal.problem.problem import Problem
from enkal.problem.truncation import as_run
from enkal.samplers.emulated.answer import emulated_answer
from enkal.samplers.emulated.exploration import descent
from enkal.samplers.emulated.exploration.plan import planned_size, stage_size
from enkal.samplers.emulated.stage import advanced
from enkal.samplers.emulated.state import EmulatedState, Runs

MOST_PARAMETERS = 100
"""The emulator learns a length scale for each pair of parameters, which past this takes too many runs."""

MOST_DATA = 50_000
"""Every run's residuals are held, several times over."""

_ABSURD = 1e10
"""A run counts as failed if its chi-square is this many times the median of the first round's."""

_ENOUGH_TO_JUDGE = 10
"""If fewer than a fifth of this many first runs work, the fault is in the model or the prior and not in chance."""

_PRIOR_EDGE = 4
"""A run that lies more sds out than this tells little of the prior's bulk."""

_MOST_INHERITED = 5
"""Earlier runs count as quiet stages of search, at half their number and up to this many."""

_MOST_STAGES, _MOST_RUNS, _FEWEST_ROUNDS = 100, 10_000, 20
"""The default budget, which is several times what hard problems have needed."""


@dataclass(frozen=True)
class Emulated(Method[EmulatedState]):
    """Learns an emulator of the outputs from all runs so far, samples it, and checks that against fresh runs.

    The emulator is a linear trend, which alone would give a Kalman update, plus a kernel part whose length scales
    are learned. The noise starts inflated, and is brought down as fast as the emulator's error allows. The result
    is verified when importance weights from fresh runs would no longer move it.

    With `Draws`, over 100 parameters or over 50,000 data, the default for large problems runs in its place.
    """

    goal: ClassVar[Goal] = "posterior"
    state_type = EmulatedState
    takes_unknown_noise = True
    takes_any_noise = True
    takes_bounds = True
    takes_stochastic_models = True

    def default_members(self, problem: Problem) -> int:
        return stage_size(problem.prior.size) * replicates(problem)

    def default_max_runs(self, study: Study) -> int:
        return max(min(_MOST_STAGES * stage_size(study.problem.prior.size), _MOST_RUNS), _FEWEST_ROUNDS * study.members)

    def runs_needed(self, state: EmulatedState) -> int:
        """Once there is something to learn from, a failed run only shows where the model fails."""
        ok = state.runs.ok if state.runs else np.empty(0, bool)
        # The first stage's runs are judged together, once they are all in or are enough to tell.
        runs = len(ok) + len(state.points)
        if state.approximation or (len(state.queue) and runs < _ENOUGH_TO_JUDGE):
            return 0
        return max(least_survivors(runs) - int(ok.sum()), 0)

    def expects_outliers(self, state: EmulatedState) -> bool:
        """Probes lie far from the other runs on purpose, so `step` judges them by the scale of the prior's runs."""
        return state.runs is not None and bool(state.runs.ok.any())

    def start(self, study: Study, rng: np.random.Generator) -> EmulatedState:
        if not is_small(study.problem):  # any other such problem has gone to the default for large ones
            raise InputError(
                f"stochastic=True needs a prior made of distributions, at most {MOST_PARAMETERS} parameters and at "
                f"most {MOST_DATA:,} data. Otherwise fix the model's seed, and add its scatter to the noise"
            )
        return _exploring(study, EmulatedState(points=np.empty(0)), rng)

    def start_from(
        self, study: Study, points: Floats, outputs: Outputs, rng: np.random.Generator
    ) -> EmulatedState | None:
        rows = _in_pairs(points) if study.problem.stochastic else first_occurrences(points)
        if not outputs.ok[rows].any():
            return None
        state = EmulatedState(points=points[:0], runs=(runs := _with_runs(None, points[rows], outputs.taken(rows))))
        if runs.ok.sum() < fewest_runs(study.problem) or not _covers_prior(runs.points):
            return _exploring(study, state, rng)
        return _planning(study, *self._caught_up(study, state, rng))

    def _caught_up(self, study: Study, state: EmulatedState, rng: np.random.Generator) -> tuple[EmulatedState, Floats]:
        """Stages without new runs, for as long as the earlier ones let the emulator close in."""
        state, points = self._advanced(study, state, rng)
        while (latest := state.approximation) and latest.inflation:
            closer, closer_points = self._advanced(study, state, rng)
            if not closer.approximation or closer.approximation.inflation >= latest.inflation / 2:
                return state, points
            state, points = closer, closer_points
        if latest and state.runs and not latest.suspicion:
            # Runs that resolve this posterior come from a study of nearly the same one, which searched the prior too.
            searched = min(len(state.runs.ok) // (2 * planned_size(study)), _MOST_INHERITED)
            state = replace(state, approximation=replace(latest, quiet_stages=searched))
        return state, points

    def step(
        self, study: Study, state: EmulatedState, outputs: Outputs, rng: np.random.Generator
    ) -> tuple[EmulatedState, Diagnostics]:
        state = replace(state, runs=(runs := _with_runs(state.runs, state.points, outputs)))
        if state.descent:
            state = descent.continued(study, state, outputs, rng)
            state = state if state.descent else _planning(study, *self._advanced(study, state, rng))
        elif len(state.queue):
            state = replace(state, points=state.queue[: study.members], queue=state.queue[study.members :])
        elif runs.ok.sum() < fewest_runs(study.problem):
            state = _exploring(study, state, rng)
        else:
            before, state = state, _planning(study, *self._advanced(study, state, rng))
            if descent.is_called_for(study, state, before.approximation):
                # It takes the place of the stage that has just been planned, whose draws are then never run.
                state = descent.begun(study, replace(state, draws=before.draws), rng)
        latest = state.approximation
        return state, {
            "blur": latest.inflation if latest else np.inf,
            "shift": state.check.shift if state.check else np.inf,
            "drift": latest.drift if latest else np.inf,
            "hidden": latest.hidden if latest else np.inf,
            "unexplored": latest.unexplored if latest else 1.0,
            "open_tails": latest.open_tails if latest else 1.0,
        }

    def answer(self, study: Study, state: EmulatedState, rng: np.random.Generator) -> Answer:
        return emulated_answer(study, state, rng)

    def _advanced(self, study: Study, state: EmulatedState, rng: np.random.Generator) -> tuple[EmulatedState, Floats]:
        return advanced(study, state, rng)


def is_small(problem: Problem) -> bool:
    """Whether this sampler can take the problem. `Draws` have no density, so it never takes those."""
    sizes_allow = problem.prior.size <= MOST_PARAMETERS and problem.observations.layout.size <= MOST_DATA
    return sizes_allow and not problem.prior.members


def replicates(problem: Problem) -> int:
    return 2 if problem.stochastic else 1


def fewest_runs(problem: Problem) -> int:
    """For a linear trend, and three more from which to tell its error."""
    return (problem.prior.size + 4) * replicates(problem)


def _with_runs(runs: Runs | None, points: Floats, outputs: Outputs) -> Runs:
    if runs is None:
        runs = Runs(points[:0], outputs.ok[:0], outputs.values[:0], np.inf, np.empty(0, np.intp))
    ok, limit = outputs.ok.copy(), runs.absurd_above
    ok[ok] = outputs.chi_square < limit
    if limit == np.inf and ok.any():
        limit = _ABSURD * (1 + float(np.median(outputs.chi_square)))
    return Runs(
        points=np.vstack([runs.points, points]),
        ok=np.append(runs.ok, ok),
        values=np.vstack([runs.values, outputs.values[ok]]),
        absurd_above=limit,
        absurd=np.append(runs.absurd, len(runs.ok) + np.flatnonzero(outputs.ok & ~ok)),
    )


def _in_pairs(points: Floats) -> Indices:
    """The rows of runs that were made twice at one point, as a stochastic model's must be, each beside its twin."""
    groups = np.unique(points, axis=0, return_inverse=True)[1].ravel()
    order = np.argsort(groups, kind="stable")
    firsts = np.flatnonzero(np.diff(groups[order], prepend=-1))
    firsts = firsts[np.diff(firsts, append=len(order)) > 1]
    return order[np.column_stack([firsts, firsts + 1]).ravel()]


def _covers_prior(points: Floats) -> bool:
    """Whether earlier runs spread over the prior about as a first stage would, in every direction."""
    inside = points[np.abs(points).max(axis=1) < _PRIOR_EDGE]
    if len(inside) < stage_size(points.shape[1]):
        return False
    along = inside @ np.hstack([np.eye(points.shape[1]), np.linalg.eigh(np.atleast_2d(np.cov(inside.T)))[1]])
    return bool(along.min(axis=0).max() < -1 and along.max(axis=0).min() > 1)


def from_prior(study: Study, count: int, rng: np.random.Generator) -> Floats:
    design, region = prior_design(count, study.problem.prior.size, rng), study.problem.region
    return design if region is None else region.conditioned(design, rng)


def replicated(study: Study, points: Floats) -> Floats:
    """The points as they are run: each twice, if the model is stochastic."""
    return np.repeat(as_run(study.problem, points), replicates(study.problem), axis=0)


def _exploring(study: Study, state: EmulatedState, rng: np.random.Generator) -> EmulatedState:
    return _planning(study, state, from_prior(study, planned_size(study), rng))


def _planning(study: Study, state: EmulatedState, points: Floats) -> EmulatedState:
    """The state that runs `points` next."""
    points = replicated(study, points)
    return replace(state, points=points[: study.members], queue=points[study.members :])
