"""Parts of `EKI` that keep its ensemble from collapsing too soon (Weissmann 2020, 3.2.2)."""

import math
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from enkal.core.inflation import AdditiveInflation, check_inflation
from enkal.errors import InputError, positive_number
from enkal.linalg.backend import Floats


@dataclass(frozen=True)
class CovarianceInflation:
    """Adds `size / (t**decay + offset)` times the prior's covariance to the ensemble's in the drift, at time t.

    This is (3.30), with alpha for `decay` and R for `offset`; a decay of 0 gives (3.15). With bounds it is the
    transformed method (4.11), by Remark 4.3.2. It needs the model's slopes at the mean, from `Problem.jacobian` or
    else from one more run for each parameter in every round.

    The added drift is applied after the Kalman step and implicitly, with any bounds solved inside it, so it is stable
    for steps of any length. It begins with the second step, is cut short where the model proves too nonlinear,
    and as in (3.30) adds no noise.
    """

    size: float = 1.0
    decay: float = 0.5
    offset: float = 1.0

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            object.__setattr__(self, name, positive_number(name, value, or_zero=name == "decay"))
        if self.decay >= 1:
            raise InputError(
                f"decay must be under 1, or the inflation fades before it has done its work; not {self.decay:g}"
            )

    def over(self, time: float, step: float) -> float:
        """The inflation times the length of a step that begins at `time`."""
        return step * self.size / ((time + step) ** self.decay + self.offset)


Inflation: TypeAlias = float | AdditiveInflation | CovarianceInflation


def inflation_parts(given: Any) -> tuple[Inflation, ...]:
    """Checks one kind of inflation or a list of them. A factor of 1 is left out."""
    parts: list[Inflation] = []
    for part in given if isinstance(given, list | tuple) else [given]:
        check_inflation(part, AdditiveInflation, CovarianceInflation)
        if isinstance(part, AdditiveInflation):
            parts.append(AdditiveInflation(positive_number("for EKI, the inflation's sd", part.sd)))
        elif part != 1:
            parts.append(part if isinstance(part, CovarianceInflation) else float(part))
    if len({type(part) for part in parts}) < len(parts):
        raise InputError(f"inflation takes at most one of each kind, not {given!r}")
    return tuple(parts)


def widening(scores: Floats, factor: float, additive: AdditiveInflation | None, rng: np.random.Generator) -> Floats:
    """The moves that widen the ensemble about its mean."""
    anomalies = scores - scores.mean(axis=0)
    if additive is None:
        return (factor - 1) * anomalies
    draws = rng.standard_normal(scores.shape)
    spread = math.sqrt(np.vdot(anomalies, anomalies) / (len(scores) - 1) / scores.shape[1])
    return (factor - 1) * anomalies + additive.sd * spread * (draws - draws.mean(axis=0))
