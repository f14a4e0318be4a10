"""What a descent does next, when each round probes every direction."""

from enkal.optimizers.gauss_newton.descent import PATIENCE, Descent
from enkal.optimizers.gauss_newton.survey import Survey
from enkal.optimizers.linearization.prospect import Prospect

_FLAT_LOOKS = 4
_LEAST_POOLED, _MOST_POOLED = 10, 100


def choice(descent: Descent, prospect: Prospect, survey: Survey, checked: bool) -> str:
    """One of "step", "stay" and "widen", or the outcome of the descent. `checked` says that the slopes were."""
    wide = survey.wide
    stalled = descent.idle >= PATIENCE * (1 + wide) + min(descent.pooled, _MOST_POOLED)
    if descent.fresh and not stalled:
        if prospect.blurred and wide:
            return "stay" if descent.pooled < _LEAST_POOLED or prospect.looks_needed < _MOST_POOLED else "too rough"
        if prospect.arrived:
            if not (wide or prospect.determined):
                return "widen"
            if not (checked and prospect.local.complete and survey.sampled(prospect)):
                return "stay"
            # Each further look is wider, so after a few, a direction that shows nothing is flat for a long way.
            return "converged" if prospect.determined else "flat" if descent.idle >= _FLAT_LOOKS else "stay"
    if stalled or descent.radius < 1e-12 * prospect.local.reach:
        return "stalled" if wide else "widen"
    return "stay" if prospect.arrived else "step"
