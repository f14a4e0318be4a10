"""Where the descents of a search have ended, whether to start another, and the verdict on the best."""

import math
from dataclasses import dataclass, replace

import numpy as np

from enkal.core.verdict import Verdict
from enkal.linalg.backend import Floats
from enkal.optimizers.gauss_newton.descent import Point
from enkal.optimizers.linearization.optimality import Optimality
from enkal.optimizers.objective import Objective
from enkal.optimizers.reasons import NOT_UNIQUE, PLATEAU, UNFINISHED
from enkal.problem.problem import Problem

_MOST_STARTS = 8

_TROUBLE = {
    "unfinished": UNFINISHED,
    "stalled": "Stalled: no step lowers the misfit, yet the slopes do not show a minimum. The model may jump or fail "
    "near here, or the best fit may lie at infinity. Check the model here, or try a regularization above 0.",
    "too rough": "Stalled: the model is too rough to place the best fit within a standard error, or the data do not "
    "determine it. Tighten the solver's tolerances, or try a regularization above 0.",
    "unconfirmed": "Stalled: runs a few standard errors from the fit do not bear out its slopes. The model is too "
    "rough for how much it bends here. Tighten the solver's tolerances, or try a regularization above 0.",
    "subspace": "Stalled: no block of parameters improves the fit by itself, but there are too few members to show "
    "that this is a minimum. Use more members than parameters, or at least twice as many as the data inform.",
    "plateau": PLATEAU,
    "many minima": "Converged to a poor fit, and other starts ended at other minima, so a better one may lie "
    "elsewhere. Narrow the prior, or search with ek.CBO().",
}


@dataclass(frozen=True, eq=False)
class Minimum:
    """The best end of `starts` descents, which `hits` of them reached.

    `outcome` is "converged", "flat" if it converged but some direction does not matter, or a key of `_TROUBLE`.
    `cost` is the objective, and a cost within `margin` of it is the same. The fit may be `within_noise`.
    `values` are the parameters over their prior's range. They are `repeated` if all hits had the same.
    If it is not within a known noise, `needed` starts should agree on it.
    """

    scores: Floats
    outputs: Floats
    values: Floats
    noise_sds: Floats
    error_root: Floats | None
    regularization: float
    outcome: str
    cost: float
    margin: float
    poor: bool
    within_noise: bool
    needed: int
    roughness: float
    accuracy: float
    starts: int = 1
    hits: int = 1
    repeated: bool = True

    @classmethod
    def at(
        cls,
        problem: Problem,
        point: Point,
        objective: Objective,
        outcome: str,
        optimality: Optimality | None,
        whole: bool,
    ) -> "Minimum":
        """The end of one descent. `whole` says that `optimality` covers every direction."""
        prior = problem.prior
        poor = optimality is None or optimality.poor
        return cls(
            scores=point.scores,
            outputs=point.outputs,
            values=prior.flat(point.scores[None])[0] / np.where(prior.scales > 0, prior.scales, 1),
            noise_sds=objective.noise_sds,
            error_root=optimality.error_root() if optimality and outcome == "converged" and whole else None,
            regularization=objective.regularization,
            outcome=outcome,
            cost=float(objective(point.scores, point.residual)) + objective.constant,
            margin=0.1 * optimality.noise**2 + 5 * optimality.objective_sd if optimality else 0.0,
            poor=poor,
            within_noise=not (poor or problem.likelihood.unknown_sds),
            needed=_starts_needed(problem, objective, point.residual),
            roughness=optimality.roughness if optimality and optimality.sampled else 0.0,
            accuracy=optimality.accuracy if optimality else math.inf,
        )

    @property
    def converged(self) -> bool:
        return self.outcome in ("converged", "flat")

    def beside(self, new: "Minimum") -> "Minimum":
        """The better of this and the end of one more descent."""
        starts = self.starts + 1
        if abs(new.cost - self.cost) > max(self.margin, new.margin):
            return replace(new if new.cost < self.cost else self, starts=starts)
        repeated = self.repeated and bool(
            np.abs(new.values - self.values).max() < 1e-2 or self._within_errors(new.scores, 3)
        )
        better = (
            new if (new.outcome == "converged", new.converged) > (self.outcome == "converged", self.converged) else self
        )
        return replace(better, starts=starts, hits=self.hits + 1, repeated=repeated)

    def _within_errors(self, scores: Floats, errors: float) -> bool:
        root = self.error_root
        return root is not None and bool((np.abs(scores - self.scores) <= errors * np.linalg.norm(root, axis=0)).all())

    def again(self, scores: Floats, cost: float) -> "Minimum | None":
        """This minimum with one more hit, if a descent has come so near that it need not finish."""
        if -self.margin < cost - self.cost < 10 * self.margin and self._within_errors(scores, 1):
            return replace(self, starts=self.starts + 1, hits=self.hits + 1)
        return None

    @property
    def settled(self) -> bool:
        """Whether another start is not worth its runs."""
        if self.starts >= _MOST_STARTS or (self.within_noise and self.outcome == "converged"):
            return True
        if self.poor and not (self.repeated and self.hits > 1):
            return self.hits > 3 and self.outcome == "converged"
        return self.hits >= (2 if self.within_noise else max(self.needed, 2 if self.hits == self.starts else 3))

    def verdict(self, edges: str) -> Verdict:
        """`edges` names the parameters that lie at a limit of their prior's support."""
        outcome, notes = self.outcome, []
        if outcome == "flat" and not (self.hits > 1 and (self.repeated or not self.poor)):
            outcome = "plateau"
        if outcome == "converged" and self.poor and self.hits == 1 < self.starts:
            outcome = "many minima"
        if self.roughness > 1e-3:
            notes.append(f"The model is rough: its outputs jitter by about {self.roughness:.2g} times the noise.")
        if edges:
            notes.append(f"The fit lies at the edge of the prior's support for {edges}.")
        if outcome in _TROUBLE:
            return Verdict("unreliable", (_TROUBLE[outcome], *notes))
        found = f"Converged to within about {self.accuracy:.1g} standard errors. This is a local minimum."
        if outcome == "flat" and not (edges and self.repeated):
            found = NOT_UNIQUE
        if self.starts > 1:
            found += f" {self.hits} of {self.starts} starts ended at this misfit."
        return Verdict("verified", (found, *notes))


def _starts_needed(problem: Problem, objective: Objective, residual: Floats) -> int:
    """More if neighbouring residuals are alike, as when a model misses a feature of the data, and most if it then
    fits little better than each output's mean would.
    """
    weighted, observations = residual * objective.weights, problem.observations
    if weighted[1:] @ weighted[:-1] * math.sqrt(len(weighted)) <= 2.5 * weighted @ weighted:
        return 2
    means = observations.flat.copy()
    for at in observations.layout.slices.values():
        means[at] = np.nanmean(means[at]) if np.isfinite(means[at]).any() else 0
    return (
        _MOST_STARTS if 4 * weighted @ weighted > objective.misfit(problem.likelihood.residuals(means[None])[0]) else 4
    )
