"""When a deterministic particle system has come to rest."""

from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from enkal.core.verdict import Verdict
from enkal.linalg.backend import Floats
from enkal.samplers.particles.flow import FlowState, reached, unsettled

_TOLERANCE = 0.02


@dataclass(frozen=True, kw_only=True, eq=False)
class EquilibriumState(FlowState):
    """`landmark` is where the particles were at the last review, and `change` is what that review found."""

    landmark: Floats | None = None
    due: float = 2.0
    change: float = np.inf


E = TypeVar("E", bound=EquilibriumState)


def reviewed(state: E, whitener: Floats, until: float | None) -> E:
    """Done at the time `until`, or else once half as much time again has hardly changed the mean and covariance.

    Single particles may go on trading places for far longer. On a nonlinear model there may be no rest at all, so it
    is also done once the change is small and has stopped falling.
    """
    assert state.particles is not None
    ended = until is not None and reached(state, until)
    if state.time < state.due:
        return replace(state, done=ended)
    change = np.inf
    if state.landmark is not None:
        centre = state.particles.mean(axis=0)
        old, new = ((points - centre) @ whitener for points in (state.landmark, state.particles))
        widening = np.linalg.norm(new.T @ new - old.T @ old, 2) / len(new) / 2
        change = float(max(np.linalg.norm(old.mean(axis=0)), widening))
    creeping = state.time > 8 and 0.8 * state.change < change < 0.5
    done = ended if until is not None else change < _TOLERANCE or creeping
    return replace(state, landmark=state.particles, due=1.5 * state.time, change=change, done=done)


def draw_count(outputs: Floats) -> int:
    """How many draws to make from the particles' density. They cost memory, but no runs."""
    return max(len(outputs), min(2000, 2**22 // outputs.shape[1]))


def with_rest(verdict: Verdict, state: EquilibriumState) -> Verdict:
    if state.change < _TOLERANCE:
        return verdict
    reason = unsettled(state)
    return verdict.lowered("approximate" if state.change < 5 * _TOLERANCE else "unreliable", reason)
