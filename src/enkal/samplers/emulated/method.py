"""The default sampler."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from enkal.core.failures import Outputs, least_survivors
from enkal.core.method import Answer, Diagnostics, Goal, Method, Study
from enkal.errors import InputError
from enkal.linalg.backend import Floats
from enkal.problem.problem import Problem
from enkal.samplers.emulated.answer import emulated_answer
from enkal.samplers.emulated.design import prior_design
from enkal.samplers.emulated.stage import planned_size, refitted, stage_size
from enkal.samplers.emulated.state import EmulatedState
from enkal.samplers.kalman.esmda import ESMDA

MOST_PARAMETERS = 100
MOST_OUTPUTS = 50_000

_ABSURD = 1e10  # times the median chi-square of the first round
_ENOUGH_TO_JUDGE = 10
_KALMAN = ESMDA()


@dataclass(frozen=True)
class Emulated(Method[EmulatedState]):
    """Learns an emulator of the outputs from all runs so far, samples it, and checks that against fresh runs.

    The emulator is a linear trend, which alone would give a Kalman update, plus a kernel part whose length scales
    are learned. The likelihood starts blurred and is sharpened as fast as the emulator's error allows. The result
    is verified when importance weights from fresh runs would no longer move it.

    With `Draws`, over 100 parameters or over 50,000 outputs there is no emulator, and it is `ESMDA()`.
    """

    goal: ClassVar[Goal] = "posterior"
    state_type = EmulatedState
    takes_unknown_noise = True
    takes_stochastic_models = True

    def default_members(self, problem: Problem) -> int:
        if _obstacle(problem, problem.observations.layout.size):
            return _KALMAN.default_members(problem)
        return stage_size(problem.prior.size) * (2 if problem.stochastic else 1)

    def default_max_runs(self, study: Study) -> int:
        if _obstacle(study.problem, study.problem.observations.layout.size):
            return _KALMAN.default_max_runs(study)
        return max(min(100 * stage_size(study.problem.prior.size), 10_000), 20 * study.members)

    def runs_needed(self, state: EmulatedState) -> int:
        """Once there is something to learn from, a failed run only shows where the model fails."""
        if state.kalman:
            return super().runs_needed(state)
        # The first stage's runs are judged together, once they are all in or are enough to tell.
        runs = len(state.tried) + len(state.points)
        if state.stage or (len(state.queue) and runs < _ENOUGH_TO_JUDGE):
            return 0
        return max(least_survivors(runs) - int(state.ok.sum()), 0)

    def expects_outliers(self, state: EmulatedState) -> bool:
        """Probes lie far from the other runs on purpose, so `step` judges them by the scale of the prior's runs."""
        return not state.kalman and state.absurd_above > 0

    def start(self, study: Study, rng: np.random.Generator) -> EmulatedState:
        if _obstacle(study.problem, study.problem.observations.layout.size):
            return _by_kalman(study, study.problem.observations.layout.size, rng)
        dimension = study.problem.prior.size
        state = EmulatedState(points=np.empty((0, dimension)), tried=np.empty((0, dimension)))
        return _planning(study, state, prior_design(planned_size(study), dimension, rng))

    def step(
        self, study: Study, state: EmulatedState, outputs: Outputs, rng: np.random.Generator
    ) -> tuple[EmulatedState, Diagnostics]:
        if not state.kalman and _obstacle(study.problem, outputs.values.shape[1]):  # the forecasts are too many
            state = replace(_by_kalman(study, outputs.values.shape[1], rng), points=state.points)
        if state.kalman:
            return _KALMAN.step(study, state, outputs, rng)
        state = _with_runs(state, outputs)
        dimension = study.problem.prior.size
        if len(state.queue):
            state = replace(state, points=state.queue[: study.members], queue=state.queue[study.members :])
        elif state.ok.sum() < (dimension + 4) * (2 if study.problem.stochastic else 1):
            state = _planning(study, state, prior_design(planned_size(study), dimension, rng))
        else:
            state = _planning(study, *refitted(study, state, rng))
        return state, {
            "blur": state.blur,
            "shift": state.shift,
            "drift": state.drift,
            "hidden": state.hidden,
            "unexplored": state.unexplored,
        }

    def answer(self, study: Study, state: EmulatedState, rng: np.random.Generator) -> Answer:
        if not state.kalman:
            return emulated_answer(study, state, rng)
        assert state.outputs is not None
        answer = _KALMAN.answer(study, state, rng)
        why = _obstacle(study.problem, state.outputs.shape[1])
        return replace(answer, verdict=answer.verdict.noting(f"This is the answer of ES-MDA, since {why}."))


def _obstacle(problem: Problem, outputs: int) -> str:
    """Why the problem cannot be emulated, if it cannot."""
    if problem.prior.members:
        return "Draws have no density. A prior made of distributions could be verified"
    if problem.prior.size > MOST_PARAMETERS:
        return (
            f"only up to {MOST_PARAMETERS} parameters can be verified. Fewer, such as a field's leading modes, could be"
        )
    if outputs > MOST_OUTPUTS:
        return f"only up to {MOST_OUTPUTS:,} outputs can be verified. Return fewer, or averages of them"
    return ""


def _by_kalman(study: Study, outputs: int, rng: np.random.Generator) -> EmulatedState:
    if study.problem.stochastic:
        raise InputError(
            f"stochastic=True needs an emulator, but {_obstacle(study.problem, outputs)}. "
            "Or fix the model's seed and add its scatter to the noise"
        )
    return EmulatedState(**vars(_KALMAN.start(study, rng)), kalman=True)


def _with_runs(state: EmulatedState, outputs: Outputs) -> EmulatedState:
    limit = state.absurd_above
    if not limit and len(outputs.chi_square):
        limit = _ABSURD * (1 + float(np.median(outputs.chi_square)))
    ok = outputs.ok.copy()
    ok[ok] = outputs.chi_square < (state.absurd_above or np.inf)
    return replace(
        state,
        tried=np.vstack([state.tried, state.points]),
        ok=np.append(state.ok, ok),
        values=outputs.values[ok] if state.values is None else np.vstack([state.values, outputs.values[ok]]),
        absurd_above=limit,
        absurd=np.append(state.absurd, len(state.ok) + np.flatnonzero(outputs.ok & ~ok)),
    )


def _planning(study: Study, state: EmulatedState, points: Floats) -> EmulatedState:
    """The state that runs `points` next, each twice if the model is stochastic."""
    points = np.repeat(points, 2 if study.problem.stochastic else 1, axis=0)
    return replace(state, points=points[: study.members], queue=points[study.members :])
