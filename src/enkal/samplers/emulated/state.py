"""What the default sampler remembers."""

from dataclasses import dataclass, field

import numpy as np

from enkal.linalg.backend import Flags, Floats, Indices
from enkal.samplers.kalman.esmda import ESMDAState


def _empty() -> Floats:
    return np.empty(0)


def _no_rows() -> Indices:
    return np.empty(0, np.intp)


@dataclass(frozen=True, kw_only=True, eq=False)
class EmulatedState(ESMDAState):
    """A stage is a planned set of runs and the refit after them. It takes one round unless `members` is small.

    Attributes:
        kalman: Whether the problem is too large to emulate. Only the fields of `ESMDAState` are then used.
        queue: The stage's points that come after `points`.
        tried, ok, values: Every run so far, whether it worked, and the outputs of those that did.
        absurd_above, absurd: The chi-square past which a run counts as failed, and the rows of `tried` that do.
        stage: How many refits there have been.
        blur: The variance that is added to the noise while the emulator is coarse.
        sharp_stages: How many refits there have been since the blur was lifted.
        cloud, cloud_sds: Draws from the emulated posterior, and of the unknown noise levels.
        metrics, nugget: Where the next search for length scales starts.
        draw_rows: The rows of `tried` that were, or will be, honest draws from an unblurred cloud.
        draw_stages, draw_log_densities, draw_positions: Their stage, normalised emulated density and marginal scores.
        outcome: "checked", "weighted", "stochastic", "stalled", or "" while the method goes on.
        checked_runs, shift, effective, pareto_k, drift, hidden, unexplored: The last figures that the verdict rests on.
        quiet_stages: How many refits in a row have left the cloud where it was.
        suspicion: "flat" or "poor fit" if that suggests a better fit where no run has been, or else "".
    """

    kalman: bool = False
    queue: Floats = field(default_factory=_empty)
    tried: Floats = field(default_factory=_empty)
    ok: Flags = field(default_factory=lambda: np.empty(0, bool))
    values: Floats | None = None
    absurd_above: float = 0.0
    absurd: Indices = field(default_factory=_no_rows)
    stage: int = 0
    blur: float = np.inf
    sharp_stages: int = 0
    cloud: Floats | None = None
    cloud_sds: Floats | None = None
    metrics: Floats = field(default_factory=_empty)
    nugget: float = 0.0
    draw_rows: Indices = field(default_factory=_no_rows)
    draw_stages: Indices = field(default_factory=_no_rows)
    draw_log_densities: Floats = field(default_factory=_empty)
    draw_positions: Floats = field(default_factory=_empty)
    outcome: str = ""
    checked_runs: int = 0
    shift: float = np.inf
    effective: float = 0.0
    pareto_k: float = 0.0
    drift: float = np.inf
    hidden: float = np.inf
    unexplored: float = 1.0
    quiet_stages: int = 0
    suspicion: str = ""
