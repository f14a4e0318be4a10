"""What the deterministic particle systems share, such as when they have come to rest."""

from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from enkal.core.method import Study
from enkal.core.verdict import Verdict
from enkal.errors import InputError
from enkal.linalg.backend import Floats
from enkal.samplers.particles import settings
from enkal.samplers.particles.flow import Flow, FlowState, reached, unsettled

_AT_REST, _NEARLY_AT_REST, _SMALL = 0.02, 0.1, 0.5
"""Changes of the mean or the spread between two reviews, in the particles' sds."""

_SETTLING_TIME, _STILL_FALLING = 8.0, 0.8
"""After this time, by which a linear problem is at rest, a change must fall to this share of the last to go on."""

_DRAWS, _MOST_NUMBERS = 2000, 2**22


@dataclass(frozen=True, kw_only=True, eq=False)
class EquilibriumState(FlowState):
    """`last_reviewed` is where the particles were at the last review, and `change` is what that review found."""

    last_reviewed: Floats | None = None
    due: float = 2.0
    change: float = np.inf


E = TypeVar("E", bound=EquilibriumState)


class DeterministicFlow(Flow[E]):
    jacobian: bool
    preconditioned: bool
    time: float | None

    def __post_init__(self) -> None:
        settings.check_switches(self, "jacobian", "preconditioned")
        settings.check_optional_numbers(self, "time")
        if not self.preconditioned and not self.jacobian:
            raise InputError("preconditioned=False needs jacobian=True: only the preconditioned form is gradient-free")

    def default_max_runs(self, study: Study) -> int:
        return study.members * max(1000, int(20 * (self.time or 0)))


def reviewed(state: E, whitener: Floats, until: float | None) -> E:
    """Done at the time `until`, or else once half as much time again has hardly changed the mean and covariance.

    Single particles may go on trading places for far longer. On a nonlinear model there may be no rest at all, so it
    is also done once the change is small and has stopped falling.
    """
    ended = until is not None and reached(state, until)
    if state.time < state.due:
        return replace(state, done=ended)
    change = np.inf
    if state.last_reviewed is not None:
        centre = state.particles.mean(axis=0)
        old, new = ((points - centre) @ whitener for points in (state.last_reviewed, state.particles))
        widening = np.linalg.norm(new.T @ new - old.T @ old, 2) / len(new) / 2
        change = float(max(np.linalg.norm(old.mean(axis=0)), widening))
    creeping = state.time > _SETTLING_TIME and _STILL_FALLING * state.change < change < _SMALL
    done = ended if until is not None else change < _AT_REST or creeping
    return replace(state, last_reviewed=state.particles, due=1.5 * state.time, change=change, done=done)


def draw_count(outputs: Floats) -> int:
    """How many draws to make from the particles' density. They cost memory, but no runs."""
    return max(len(outputs), min(_DRAWS, _MOST_NUMBERS // outputs.shape[1]))


def with_rest(verdict: Verdict, state: EquilibriumState) -> Verdict:
    if state.change < _AT_REST:
        return verdict
    reason = unsettled(state)
    return verdict.lowered("approximate" if state.change < _NEARLY_AT_REST else "unreliable", reason)
