"""Draws pooled from a random ensemble once it has become stationary."""

from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from enkal.core.verdict import Verdict
from enkal.linalg.backend import Floats
from enkal.samplers.mixing import SHORTEST_TRACE, UNMIXED, Mixing, effective_size, mixing_of
from enkal.samplers.particles.flow import Ensemble, FlowState, reached, unsettled
from enkal.samplers.pool import PoolState, pooled, pooled_draws
from enkal.samplers.posterior import ENOUGH_DRAWS

_MIXED, _UNMIXED = 1.05, 1.2  # values of R-hat
_FIRST_REVIEW, _PATIENCE = 20.0, 300.0
"""Times, in units in which a linear problem forgets its state by a factor e."""


@dataclass(frozen=True, kw_only=True, eq=False)
class StationaryState(FlowState, PoolState):
    """The pool takes snapshots at equal times, and is next looked at when the time is `due`."""

    due: float = _FIRST_REVIEW


S = TypeVar("S", bound=StationaryState)


@dataclass(frozen=True)
class BurnIn:
    """The pool from snapshot `first` on. `drift` is how far its two halves differ, in sd or in log sd."""

    first: int
    mixing: Mixing
    drift: float

    @property
    def steady(self) -> bool:
        return self.drift < 0.05 + 6 / np.sqrt(max(self.mixing.effective_size, ENOUGH_DRAWS))


def recorded(state: S, ensemble: Ensemble, interval: float, wanted: int, until: float | None) -> S:
    """Offers the ensemble to the pool if `interval` has passed, and ends the run once there are `wanted` draws."""
    if state.time >= state.offered * interval * (1 - 1e-9):
        state = replace(state, **pooled(state, ensemble.points, ensemble.log_likelihood, ensemble.outputs, wanted))
    if until is not None:
        return replace(state, done=reached(state, until))
    if state.time < state.due:
        return state
    found = burn_in(state)
    enough = found.mixing.within(_MIXED) and found.mixing.effective_size >= wanted
    hopeless = state.time > _PATIENCE and not found.mixing.within(_UNMIXED)
    return replace(state, done=bool(found.steady and (enough or hopeless)), due=1.25 * state.time)


def burn_in(state: StationaryState) -> BurnIn:
    """The burn-in is the first eighth, quarter or half of the time, whichever leaves the largest effective size."""
    trace = state.trace()
    if len(trace) < 2 * SHORTEST_TRACE:
        return BurnIn(len(trace) - 1, UNMIXED, np.inf)
    first = max((len(trace) // part for part in (2, 4, 8)), key=lambda start: effective_size(trace[start:]))
    points = trace[first:, :, :-1]
    if (mixing := mixing_of(points, trace[first:, :, -1])) is UNMIXED:
        return BurnIn(first, mixing, np.inf)
    early, late = (half.reshape(-1, points.shape[2]) for half in np.array_split(points, 2))
    with np.errstate(divide="ignore", invalid="ignore"):
        drifts = (
            (early.mean(axis=0) - late.mean(axis=0)) / late.std(axis=0),
            np.log(early.std(axis=0) / late.std(axis=0)),
        )
    return BurnIn(first, mixing, float(np.abs(drifts).max()))


def stationary_draws(state: StationaryState) -> tuple[Floats, Floats, BurnIn]:
    found = burn_in(state)
    if found.mixing is UNMIXED:
        return state.particles, state.outputs, found
    return *pooled_draws(state, found.first), found


def with_mixing(verdict: Verdict, state: StationaryState, found: BurnIn) -> Verdict:
    if not found.steady:
        return verdict.lowered("unreliable", unsettled(state))
    if not found.mixing.within(_UNMIXED):
        return verdict.lowered(
            "unreliable", f"The members have not mixed: {found.mixing}. They may sit in separate modes; use ek.SMC()."
        )
    return verdict.noting(f"After the burn-in, {found.mixing}.")
