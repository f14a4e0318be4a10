"""How far a one-shot answer can be trusted."""

import math
from dataclasses import dataclass

from enkal.core.verdict import Verdict
from enkal.linalg.backend import Floats

_NEAR = 0.3
"""An answer within this many standard errors of the best fit is approximate."""
_STATE = 0.1
"""An error of this share of the state counts as one standard error."""
_BALANCED = 1e-7
_SMALL_RESIDUAL = 1e-3

_FLAT = "The outputs do not respond to some parameters here, so other values may fit as well or better."

OBSTACLES = {
    "large": "the network has too many values to measure the slopes in each",
    "rough": "short moves do not change the residual smoothly. Compute it in float64",
    "free": (
        "the equation leaves the observed state undetermined, or as good as that on so fine a grid. Check that it "
        "includes the boundary conditions, and make any that is unknown a parameter"
    ),
    "failed": "runs beside the answer failed",
}


@dataclass(frozen=True, eq=False)
class Distances:
    """How far a point is from the best fit among those that satisfy the equation, to first order.

    Solving the equation at these parameters would move the outputs by `outputs` noise sds in all, and the state by a
    share `state`. It would leave a share `left` of the equation's terms unbalanced. The best fit is then `parameters`
    standard errors away, and `error_root` is R with R'R its covariance in scores. `cost` is the sum of squares with
    the equation solved, which is `poor` if the noise and the prior cannot explain it.
    """

    outputs: float
    state: float
    left: float
    parameters: float
    cost: float
    poor: bool
    error_root: Floats | None

    @property
    def infeasibility(self) -> float:
        """What the residual amounts to, in standard errors."""
        return max(self.outputs, self.state / _STATE)

    @property
    def worst(self) -> float:
        return max(self.infeasibility, self.parameters)


@dataclass(frozen=True, eq=False)
class Candidate:
    """A point that was run, at `penalty`, with its `residual` as a share of the size of the equation's terms.

    A `network`'s terms are measured along smooth changes, so a small share says something. On a grid it does not: a
    fine one can hide any error in it. Once it is checked it has `distances`, or else a key of `OBSTACLES`.
    """

    point: Floats
    outputs: Floats
    penalty: float
    residual: float
    network: bool = False
    distances: Distances | None = None
    obstacle: str = ""

    @property
    def checked(self) -> bool:
        return bool(self.distances or self.obstacle)

    def beats(self, other: "Candidate", factor: float = 1.0) -> bool:
        """Whether this one, which is checked, is better by `factor`."""
        if other.distances:
            return self.distances is not None and self.distances.worst * factor < other.distances.worst
        return not other.checked or self.distances is not None or self.residual * factor < other.residual

    def verified(self, tolerance: float) -> bool:
        return self.distances is not None and self.distances.worst <= tolerance and self.distances.left <= _BALANCED

    @property
    def near(self) -> bool:
        return self.distances is not None and self.distances.worst <= _NEAR and self.distances.left <= _BALANCED

    @property
    def cost(self) -> float:
        """That of the minimum which it is near, if any."""
        return self.distances.cost if self.distances and self.near else math.inf

    def beside(self, rival: "Candidate", verdict: Verdict) -> Verdict:
        """A poor fit stands only if a second descent ends at the same."""
        if self.distances is None or not self.distances.poor or rival.cost < self.cost + 1 + 1e-3 * self.cost:
            return verdict
        reason = (
            "Converged to a poor fit, and a second descent ended elsewhere, so a better one may exist. "
            "Try a narrower prior, or a state that starts nearer the data."
        )
        return verdict.lowered("unreliable", reason)

    def verdict(self, tolerance: float, done: bool, advice: str) -> Verdict:
        """`advice` says how to get nearer."""
        if not done:
            return Verdict("unreliable", ("The search has not converged.",))
        if (found := self.distances) is None:
            size = f"The residual is {self.residual:.1g} of the size of the equation's terms"
            why = f"The distance from the best fit could not be measured, since {OBSTACLES[self.obstacle]}."
            if self.residual <= _SMALL_RESIDUAL:
                return Verdict("approximate" if self.network else "unreliable", (f"{why} {size}.",))
            return Verdict("unreliable", (f"Infeasible: the equation is not satisfied. {size}. {advice}", why))
        solving = (
            f"Solving the equation exactly would move the outputs by {found.outputs:.1g} times the noise, "
            f"and the state by {found.state:.1g} of its size."
        )
        away = f"about {found.parameters:.1g} standard errors from the best fit that satisfies the equation"
        if found.left > _BALANCED:
            reason = (
                "Infeasible: no state near this one satisfies all the equations. Check whether they contradict each "
                "other, and whether the state is free enough."
            )
            return Verdict("unreliable", (reason,))
        if self.verified(tolerance):
            verdict = Verdict("verified", (f"Converged: the parameters are {away}. This is a local minimum.", solving))
            if found.error_root is None:
                return verdict.lowered("approximate", _FLAT)
            return verdict
        if self.near:
            return Verdict("approximate", (f"The parameters are {away}. {advice}", solving))
        if found.infeasibility > _NEAR:
            return Verdict("unreliable", (f"Infeasible: the equation is not satisfied. {solving} {advice}",))
        return Verdict("unreliable", (f"Stalled {away}. {advice}", solving))
