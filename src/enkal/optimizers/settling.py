"""What methods share that move until they settle, and then spend one round on checking for a minimum."""

import math
from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import ClassVar, TypeVar

import numpy as np

from enkal.core.failures import Outputs, least_survivors
from enkal.core.method import Answer, Diagnostics, Goal, Method, State, Study
from enkal.core.verdict import Verdict
from enkal.errors import InputError
from enkal.linalg.backend import Floats
from enkal.optimizers.linearization.tangent import distance_left, tangent, tangent_points
from enkal.optimizers.reasons import CONVERGED, UNFINISHED
from enkal.optimizers.regularization.rules import first_weight, rule_of


@dataclass(frozen=True, kw_only=True, eq=False)
class SettlingState(State):
    """`best` is in scores, and `best_outputs` are the model's there or near it. Once it has `settled`, `points`
    measure the `distance` from it to a minimum.
    """

    best: Floats
    best_outputs: Floats | None = None
    settled: bool = False
    distance: float = math.inf


S = TypeVar("S", bound=SettlingState)


class Settling(Method[S]):
    tolerance: float
    goal: ClassVar[Goal] = "best fit"

    @abstractmethod
    def moved(self, study: Study, state: S, outputs: Outputs, rng: np.random.Generator) -> tuple[S, Diagnostics]:
        """One step of the method itself."""

    def weight(self, study: Study) -> float:
        if rule_of(study):
            raise InputError(f"{type(self).__name__} needs a number for regularization. Use a rule with ek.EKI()")
        return first_weight(study)

    def runs_needed(self, state: S) -> int:
        return 0 if state.settled else least_survivors(len(state.points))

    def step(self, study: Study, state: S, outputs: Outputs, rng: np.random.Generator) -> tuple[S, Diagnostics]:
        if state.settled:
            distance = distance_left(tangent(study, state.points, outputs, self.weight(study)), outputs, self.tolerance)
            best_outputs = outputs.values[0].copy() if outputs.ok[0] else state.best_outputs
            return replace(state, done=True, distance=distance, best_outputs=best_outputs), {}
        state, diagnostics = self.moved(study, state, outputs, rng)
        return (
            replace(state, points=tangent_points(study.problem, state.best)) if state.settled else state
        ), diagnostics

    def answer(self, study: Study, state: S, rng: np.random.Generator) -> Answer:
        assert state.best_outputs is not None
        best = study.problem.prior.points(state.best[None])
        return Answer(
            points=best,
            outputs=state.best_outputs[None],
            emulated=not state.done,
            verdict=_verdict(state, self.tolerance),
            best=best[0],
            best_outputs=state.best_outputs,
            regularization=self.weight(study),
        )


def _verdict(state: SettlingState, tolerance: float) -> Verdict:
    if not state.done:
        return Verdict("unreliable", (UNFINISHED,))
    if state.distance <= tolerance:
        return Verdict("verified", (CONVERGED.format(tolerance=tolerance),))
    advice = "The default method of ek.optimize goes on to the minimum itself."
    if state.distance <= 1:
        return Verdict("approximate", (f"Settled about {state.distance:.1g} standard errors from a minimum. {advice}",))
    reason = "Settled where the slopes show no minimum. The model may be rough or flat here."
    return Verdict("unreliable", (f"{reason} {advice}",))
