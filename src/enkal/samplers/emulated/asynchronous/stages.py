"""Stages whose runs are still going, and what may be concluded before they have ended.

Slow runs are often those with extreme parameters, which is where an emulator errs most. The draws that end first would
flatter it, and so would the stages that end first. So stages count in the order of their planning, and only whole.
"""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from enkal.core.method import Study
from enkal.linalg.backend import Floats, Indices
from enkal.samplers.emulated.check import distance
from enkal.samplers.emulated.particles import marginal_axes
from enkal.samplers.emulated.posterior import EmulatedPosterior
from enkal.samplers.emulated.state import EmulatedState, FreshDraws
from enkal.samplers.emulated.training import TrainingSet
from enkal.samplers.emulated.verification import judged

UNPLANNED = -1
"""In place of a serial number, for a point that was taken from the reserve. Nothing waits for its run."""

_NOT_IN = -1


@dataclass(frozen=True, eq=False)
class OpenStage:
    """A stage that does not count yet.

    Attributes:
        serials: Those of its points, in ascending order.
        rows: Where each of them lies among the runs, once it is in.
        draws: Those that will check its emulator, if any will. Their `rows` are places in `serials`.
        particles: That emulator's, if it has no inflation.
    """

    serials: Indices
    rows: Indices
    draws: FreshDraws | None
    particles: Floats | None

    @classmethod
    def of(cls, serials: Indices, draws: FreshDraws | None, particles: Floats | None) -> "OpenStage":
        return cls(serials, np.full(len(serials), _NOT_IN), draws, particles)

    def with_runs(self, serials: Indices, first_row: int) -> "OpenStage":
        """Given the serial numbers of consecutive runs, of this stage or not."""
        own, rows = np.flatnonzero(np.isin(serials, self.serials)), self.rows.copy()
        rows[np.searchsorted(self.serials, serials[own])] = first_row + own
        return replace(self, rows=rows)

    @property
    def has_ended(self) -> bool:
        """A stage that only closes in on the posterior checks nothing, and is as good with one point less."""
        return bool(np.count_nonzero(self.rows == _NOT_IN) <= (self.particles is None))


@dataclass(frozen=True, kw_only=True, eq=False)
class AsynchronousState(EmulatedState):
    """`points` are those of the latest plan alone, and `draws` has only those of stages that have ended.

    Attributes:
        serials: A serial number for each of `points`, by which its run is known whenever it ends.
        planned: How many points have been planned so far.
        reserve: Points for workers that have nothing else to do before the next plan is ready.
        open_stages: Oldest first.
        checked_particles: Those of the latest stage that has ended, until a judgement has been made on it.
    """

    serials: Indices = field(default_factory=lambda: np.empty(0, np.intp))
    planned: int = 0
    reserve: Floats = field(default_factory=lambda: np.empty(0))
    open_stages: list[OpenStage] = field(default_factory=list)
    checked_particles: Floats | None = None


def with_ended(state: AsynchronousState) -> AsynchronousState:
    """Once the runs of `state.serials` are in, which are about to join `state.runs`."""
    first_row = len(state.runs.ok) if state.runs else 0
    stages = [stage.with_runs(state.serials, first_row) for stage in state.open_stages]
    draws, particles = state.draws, state.checked_particles
    while stages and stages[0].has_ended:
        stage = stages.pop(0)
        particles = stage.particles
        if stage.draws:
            ended = replace(stage.draws, rows=stage.rows[stage.draws.rows])
            draws = draws.joined(ended) if draws else ended
    return replace(state, open_stages=stages, draws=draws, checked_particles=particles)


def judged_on_ended_stages(
    study: Study, state: AsynchronousState, training: TrainingSet, posterior: EmulatedPosterior, *others: Any
) -> EmulatedState:
    """`judged`, as if the open stages had never been planned, and only if another stage has ended.

    The check is of that stage's emulator, so the latest particles must have stayed close to its particles.
    """
    latest, checked, still_open = state.approximation, state.checked_particles, len(state.open_stages)
    if latest is None or checked is None:
        return state
    axes = marginal_axes(posterior, latest.particles)
    counted = replace(
        latest,
        exact_stages=latest.exact_stages - still_open,
        quiet_stages=max(latest.quiet_stages - still_open, 0),
        drift=max(latest.drift, distance(posterior.ordered(checked) @ axes, latest.particles @ axes)),
    )
    after = judged(study, replace(state, approximation=counted, checked_particles=None), training, posterior, *others)
    return after if after.done else replace(after, approximation=latest)
