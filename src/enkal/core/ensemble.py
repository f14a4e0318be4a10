"""What the ensemble Kalman methods share: their state, and one step of it."""

from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from enkal.core.failures import Outputs, refilled
from enkal.core.method import State
from enkal.linalg.backend import Floats, blocks
from enkal.linalg.storage.spill import copied
from enkal.linalg.transform import Recombination
from enkal.problem.priors.prior import Prior


@dataclass(frozen=True, kw_only=True, eq=False)
class EnsembleState(State):
    """An ensemble after `steps` Kalman steps whose lengths add up to `time`.

    `outputs` belong to `points`. They are the model's own once the method is done, and until then what the last
    update predicts.
    """

    outputs: Floats | None = None
    steps: int = 0
    time: float = 0.0


E = TypeVar("E", bound=EnsembleState)


def advanced(
    state: E, outputs: Outputs, update: Recombination, step: float, rng: np.random.Generator, **more: Any
) -> E:
    """The state after `update`, which was made from the members that ran."""
    update = refilled(update, outputs.ok, rng)
    with np.errstate(invalid="ignore", over="ignore"):  # a forecast need not be finite
        predicted = update.apply(outputs.values)
    points = update.apply(state.points)
    return replace(state, points=points, outputs=predicted, steps=state.steps + 1, time=state.time + step, **more)


def finished(state: E, outputs: Outputs, **more: Any) -> E:
    """The final state: the members that ran, with their outputs."""
    return replace(
        state, points=survivors(state.points, outputs), outputs=survivors(outputs.values, outputs), done=True, **more
    )


def survivors(rows: Floats, outputs: Outputs) -> Floats:
    return rows if len(outputs.chi_square) == len(rows) else copied(rows, rows=np.flatnonzero(outputs.ok))


def spread(prior: Prior, points: Floats) -> float:
    """The ensemble's root mean square standard deviation in scores: 1 for the prior, 0 once it has collapsed."""
    scores = prior.scores(points)
    members, width = scores.shape
    total = 0.0
    for block in blocks(width, members):
        anomalies = scores[:, block] - scores[:, block].sum(axis=0) / members
        total += float(np.vdot(anomalies, anomalies))
    return (total / (members - 1) / max(width, 1)) ** 0.5
