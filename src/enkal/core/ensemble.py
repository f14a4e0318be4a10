"""What the ensemble Kalman methods share: their state, and one step of it."""

from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from enkal.core.failures import Outputs, refilled
from enkal.core.method import State
from enkal.linalg.backend import Floats, blocks
from enkal.linalg.storage.spill import copied
from enkal.linalg.transform import Recombination
from enkal.problem.priors.prior import Prior
from enkal.problem.priors.spatial import SpatialPrior


@dataclass(frozen=True, kw_only=True, eq=False)
class EnsembleState(State):
    """An ensemble after `steps` Kalman steps whose lengths add up to `time`.

    `outputs` belong to `points`. They are the model's own once the method is done, and until then what the last
    update predicts. In a localised study, `tapered` says whether the taper is still in use, and `first_misfits` are
    the median chi-square before the first step and what that step would have left without a taper.
    """

    outputs: Floats | None = None
    steps: int = 0
    time: float = 0.0
    tapered: bool = True
    first_misfits: Floats | None = None


E = TypeVar("E", bound=EnsembleState)


def advanced(state: E, outputs: Outputs, update: Recombination, step: float, rng: np.random.Generator) -> E:
    """The state after `update`, which was made from the members that ran."""
    update = refilled(update, outputs.ok, rng)
    predicted, points = predicted_outputs(update, outputs), update.apply(state.points)
    return replace(state, points=points, outputs=predicted, steps=state.steps + 1, time=state.time + step)


@np.errstate(invalid="ignore", over="ignore")  # a forecast need not be finite
def predicted_outputs(update: Recombination, outputs: Outputs) -> Floats:
    return update.apply(outputs.values)


def finished(state: E, outputs: Outputs) -> E:
    """The final state: the members that ran, with their outputs."""
    points, values = survivors(state.points, outputs), survivors(outputs.values, outputs)
    return replace(state, points=points, outputs=values, done=True)


def survivors(rows: Floats, outputs: Outputs) -> Floats:
    return rows if len(outputs.chi_square) == len(rows) else copied(rows, rows=np.flatnonzero(outputs.ok))


def spread(prior: Prior, points: Floats) -> float:
    """The ensemble's root mean square standard deviation in scores: 1 for the prior, 0 once it has collapsed."""
    if isinstance(prior, SpatialPrior):
        return prior.spread(points)
    scores = prior.scores(points)
    members, width = scores.shape
    total = 0.0
    for block in blocks(width, members):
        anomalies = scores[:, block] - scores[:, block].sum(axis=0) / members
        total += float(np.vdot(anomalies, anomalies))
    return (total / (members - 1) / max(width, 1)) ** 0.5
