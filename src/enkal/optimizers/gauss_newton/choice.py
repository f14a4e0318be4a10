"""What a descent does next: when each round probes every direction, and when there are too few members for that."""

from dataclasses import dataclass, replace
from typing import Literal

from enkal.optimizers.gauss_newton.iterate import Iterate
from enkal.optimizers.gauss_newton.probing import Probing
from enkal.optimizers.linearization.directions import informed, most_kept
from enkal.optimizers.linearization.optimality import Optimality

Outcome = Literal["converged", "stalled", "too rough", "unconfirmed", "subspace", "unfinished"]
Choice = Literal["step", "stay", "widen"] | Outcome

PATIENCE = 12
"""Idle rounds after which a descent has stalled. A rough model gets twice as many."""

_FLAT_ROUNDS = 4  # each is wider, so after these a direction that shows nothing is flat for a long way
_LEAST_POOLED, _MOST_POOLED = 10, 100  # rounds at one point: before giving it up as too rough, and in all
_COLLAPSED = 1e-12  # a radius that moves nothing but the last digits
_SWEEPS = 3  # idle ones, after which a descent has stalled

# In squared standard errors, as the residuals measure them.
_NO_GAIN = 1e-4  # in one step
_SLOW_STEPS, _SLOW = 3, 1.0  # a gain in so many steps, which is slow if each of them promised `_PROMISED`
_PROMISED = 0.1


def choice(iterate: Iterate, optimality: Optimality, probing: Probing, checked: bool) -> Choice:
    """`checked` says that the slopes were."""
    wide, complete = probing.wide, checked and optimality.local.complete
    stalled = iterate.idle >= PATIENCE * (2 if wide else 1) + min(iterate.pooled, _MOST_POOLED)
    is_hard = _is_hard(iterate, optimality)
    if is_hard and iterate.fresh and not iterate.uphill and optimality.negligible and probing.sampled(optimality):
        return "converged" if complete else "stay"
    if optimality.obscured and not wide and (iterate.idle > 1 or optimality.arrived):
        return "widen"
    if iterate.fresh and not stalled:
        if optimality.too_rough and wide:
            return "stay" if iterate.pooled < _LEAST_POOLED or optimality.rounds_needed < _MOST_POOLED else "too rough"
        if optimality.arrived:
            flat_so_far = wide and not optimality.determined and iterate.idle < _FLAT_ROUNDS
            return "converged" if complete and probing.sampled(optimality) and not flat_so_far else "stay"
    if stalled or iterate.radius < _COLLAPSED * optimality.local.reach:
        return "stalled"
    return "stay" if optimality.arrived else "step"


def _is_hard(iterate: Iterate, optimality: Optimality) -> bool:
    """Whether the tolerance is out of reach: hidden by roughness, or at the end of a valley that is all but level."""
    unit = optimality.noise**2
    if optimality.fall < 4 * optimality.spurious_fall or iterate.fall_over(1) < _NO_GAIN * unit:
        return True
    return iterate.fall_over(_SLOW_STEPS) < _SLOW * unit and optimality.fall > _PROMISED * unit


@dataclass(frozen=True)
class Sweep:
    """With more parameters than members a round sees only some, so only a whole sweep can show a minimum.

    `probed` coordinates have had their turn. The last `quiet` promised a total `fall`, with `gaps` if a probe failed.
    """

    probed: int = 0
    quiet: int = 0
    fall: float = 0.0
    gaps: bool = False

    def extended(self, new: int) -> "Sweep":
        return replace(self, probed=self.probed + new, quiet=self.quiet + new)

    def choice(self, iterate: Iterate, optimality: Optimality, count: int, measured: int) -> tuple["Sweep", Choice]:
        """After a round that `measured` up to `count` directions."""
        local, dimension = optimality.local, len(iterate.here.coordinates)
        if optimality.obscured and not optimality.sampled and (iterate.idle > 1 or optimality.arrived):
            return self, "widen"
        fall = self.fall + max(optimality.fall - 2 * optimality.spurious_fall, 0)
        if fall > optimality.goal * dimension / optimality.count or not iterate.fresh:
            stalled = iterate.idle > PATIENCE + _SWEEPS * dimension / count
            return Sweep(self.probed), "stalled" if stalled else "step" if optimality.fall > 0 else "stay"
        sweep = replace(self, fall=fall, gaps=self.gaps or optimality.count < measured)
        if local.value <= optimality.goal:
            return sweep, "converged"
        if self.quiet < dimension + count:
            return sweep, "stay"
        captured = local.objective.regularization and informed(local) <= most_kept(count) and not sweep.gaps
        return sweep, "too rough" if optimality.too_rough else "converged" if captured else "subspace"
