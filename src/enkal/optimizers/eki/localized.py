"""Ensemble Kalman inversion with localisation. `running.localized` puts it in the place of the plain method."""

import math
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal

import numpy as np

from enkal.core.ensemble import finished
from enkal.core.failures import Outputs
from enkal.core.localized import LocalizedState, localized_step, spatial, with_localization, with_misfit
from enkal.core.method import Answer, Diagnostics, Goal, Method, Study
from enkal.core.steps import Growing, adaptive_step
from enkal.core.verdict import Verdict
from enkal.linalg.analysis import UpdateRule
from enkal.linalg.backend import Floats
from enkal.problem.problem import Problem

_PATIENCE = 3


@dataclass(frozen=True, kw_only=True, eq=False)
class LocalizedEKIState(LocalizedState):
    """Once the steps are over, `members` holds the ensemble, and `points` its mean, whose outputs are `at_mean`."""

    members: Floats | None = None
    at_mean: Floats | None = None
    lowest: float = math.inf
    idle: int = 0


@dataclass(frozen=True)
class LocalizedEKI(Method[LocalizedEKIState]):
    """The prior enters as the initial ensemble, and not as more data (Iglesias and Yang 2021).

    For a linear model, the members' mean after steps that add up to 1 / regularization is the best fit. With no
    regularization the steps go on until the misfit stops falling. The arguments are those of `EKI`.

    Bounds clip the values that the model gets, and not the members, whose mean could otherwise never reach one.
    """

    localization: Any = "auto"
    update: UpdateRule = "square-root"
    step_size: Literal["adaptive"] | float | Growing = "adaptive"
    stop: str = "convergence"

    goal: ClassVar[Goal] = "best fit"
    state_type = LocalizedEKIState

    def default_members(self, problem: Problem) -> int:
        return 100

    def runs_needed(self, state: LocalizedEKIState) -> int:
        return super().runs_needed(state) if state.members is None else 0

    def start(self, study: Study, rng: np.random.Generator) -> LocalizedEKIState:
        return LocalizedEKIState(points=study.problem.prior.initial(study.members, rng))

    def step(
        self, study: Study, state: LocalizedEKIState, outputs: Outputs, rng: np.random.Generator
    ) -> tuple[LocalizedEKIState, Diagnostics]:
        if state.members is not None:
            return replace(state, done=True, at_mean=outputs.values[0] if outputs.ok[0] else None), {}
        assert not isinstance(study.regularization, dict)
        data, misfit = study.problem.observations.size, float(outputs.chi_square.mean())
        diagnostics = {"spread": spatial(study).spread(state.points), "time": state.time}
        idle = 0 if misfit < 0.95 * state.lowest else state.idle + 1
        state = replace(state, idle=idle, lowest=min(misfit, state.lowest))
        left = 1 / study.regularization - state.time if study.regularization else math.inf
        stalled = self.stop != "budget" and not study.regularization and idle >= _PATIENCE
        if left <= 1e-12 * state.time or stalled or (self.stop == "discrepancy" and misfit <= data):
            state = finished(state, outputs)
            mean = state.points.mean(axis=0, keepdims=True, dtype=float)
            return replace(state, members=state.points, points=mean, done=False), diagnostics | {"step": 0.0}
        if isinstance(self.step_size, str):  # a misfit that the taper leaves must not hold the steps back
            step = max(adaptive_step(outputs.chi_square, data), state.time)
        else:
            step = self.step_size.length(state.steps) if isinstance(self.step_size, Growing) else self.step_size
        step = min(step, left)
        state = localized_step(study, self.localization, state, outputs, self.update, step, rng)
        return state, diagnostics | {"step": step}

    def answer(self, study: Study, state: LocalizedEKIState, rng: np.random.Generator) -> Answer:
        assert state.outputs is not None
        members = state.points if state.members is None else state.members
        with np.errstate(invalid="ignore", over="ignore"):  # a forecast need not be finite
            outputs = state.outputs.mean(axis=0) if state.at_mean is None else state.at_mean
        if not state.done:
            verdict = Verdict("unreliable", ("The search has not finished.",))
        elif state.at_mean is None:
            verdict = Verdict("unreliable", ("The model failed at the members' mean, which is the estimate.",))
        else:
            reason = "This is the members' mean. They are too few to test whether it is a minimum."
            verdict = Verdict("approximate", (reason,))
            verdict = with_misfit(verdict, study, np.square(study.problem.observations.residuals(outputs[None])).sum(1))
        return Answer(
            points=members,
            outputs=state.outputs,
            emulated=state.members is None,
            verdict=with_localization(verdict, study, self.localization, state.tapered),
            best=members.mean(axis=0, dtype=float),
            best_outputs=outputs,
        )
