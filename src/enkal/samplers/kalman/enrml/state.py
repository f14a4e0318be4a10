"""What `EnRML` remembers."""

from dataclasses import dataclass

import numpy as np

from enkal.core.method import State
from enkal.linalg.backend import Flags, Floats


@dataclass(frozen=True, kw_only=True, eq=False)
class EnRMLState(State):
    """`members` are the last accepted iterate, and `points` are a trial step from it.

    Only those that `ran` have `outputs`. `noise` perturbs each member's residuals, and is drawn once.

    In the full form, member j minimises |scores - prior_scores[j]|^2 + |residuals + noise[j]|^2, and `left` is the
    length of the Gauss-Newton step from `members`. Those of which a trial `missed`, by failing, may be left `behind`
    the others, and are then no draws.

    In the approximate form, `weight` is the sum of the accepted steps' lengths, and `trial` is that of the step to
    `points`. In both, the objective has `levelled` once a step hardly lowers it.
    """

    noise: Floats
    members: Floats | None = None
    outputs: Floats | None = None
    ran: Flags | None = None
    damping: float = 0.0
    steps: int = 0
    rejections: int = 0
    prior_scores: Floats | None = None
    left: float = np.inf
    missed: Flags | None = None
    behind: Flags | None = None
    levelled: bool = False
    weight: float = 0.0
    trial: float = 0.0

    def accepted(self) -> tuple[Floats, Floats, Flags]:
        """`members`, `outputs` and `ran`, which the first round gives."""
        assert self.members is not None
        assert self.outputs is not None
        assert self.ran is not None
        return self.members, self.outputs, self.ran
