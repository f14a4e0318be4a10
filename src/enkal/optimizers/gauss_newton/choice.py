"""What a descent does next, when each round probes every direction."""

from enkal.optimizers.gauss_newton.descent import PATIENCE, Descent
from enkal.optimizers.gauss_newton.probing import Probing
from enkal.optimizers.linearization.optimality import Optimality

_FLAT_LOOKS = 4
_LEAST_POOLED, _MOST_POOLED = 10, 100


def choice(descent: Descent, optimality: Optimality, probing: Probing, checked: bool) -> str:
    """One of "step", "stay" and "widen", or the outcome of the descent. `checked` says that the slopes were."""
    wide = probing.wide
    stalled = descent.idle >= PATIENCE * (1 + wide) + min(descent.pooled, _MOST_POOLED)
    if descent.fresh and not stalled:
        if optimality.too_rough and wide:
            return "stay" if descent.pooled < _LEAST_POOLED or optimality.rounds_needed < _MOST_POOLED else "too rough"
        if optimality.arrived:
            if not (wide or optimality.determined):
                return "widen"
            if not (checked and optimality.local.complete and probing.sampled(optimality)):
                return "stay"
            # Each further look is wider, so after a few, a direction that shows nothing is flat for a long way.
            return "converged" if optimality.determined else "flat" if descent.idle >= _FLAT_LOOKS else "stay"
    if stalled or descent.radius < 1e-12 * optimality.local.reach:
        return "stalled" if wide else "widen"
    return "stay" if optimality.arrived else "step"
