"""What the descents of one round share."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from enkal.core.method import Study
from enkal.linalg.backend import Floats
from enkal.optimizers.gauss_newton.iterate import Iterate
from enkal.optimizers.gauss_newton.probing import Probing
from enkal.optimizers.linearization.optimality import Optimality
from enkal.optimizers.linearization.quadratic import Quadratic
from enkal.optimizers.linearization.scoring import Point, Scoring, scoring_for
from enkal.optimizers.linearization.space import SearchSpace
from enkal.optimizers.objective import Objective
from enkal.problem.likelihoods.gaussian import GaussianLikelihood
from enkal.problem.problem import Problem

_MOST_GIVEN = 2000  # parameters, up to which a jacobian is used; its factors grow with their cube
_SINGLE_PRECISION = 1e-6  # of the outputs' change over a prior sd


def uses_jacobian(problem: Problem) -> bool:
    is_gaussian = isinstance(problem.likelihood, GaussianLikelihood)
    return problem.jacobian is not None and is_gaussian and problem.prior.dimension <= _MOST_GIVEN


@dataclass(frozen=True, eq=False)
class Setting:
    """`weight` is that of the prior."""

    study: Study
    space: SearchSpace
    tolerance: float
    weight: float
    rng: np.random.Generator

    @cached_property
    def scoring(self) -> Scoring:
        return scoring_for(self.study.likelihood, self.weight)

    @property
    def dimension(self) -> int:
        return self.study.problem.prior.dimension

    @property
    def count(self) -> int:
        """How many directions a round probes."""
        return self.dimension if uses_jacobian(self.study.problem) else min(self.dimension, self.study.members - 1)

    @property
    def whole(self) -> bool:
        """Whether those are all that there are."""
        return self.count == self.dimension

    def points(self, coordinates: Floats) -> Floats:
        return self.study.problem.prior.points(self.space.scores(coordinates))

    def draws(self, count: int, width: float = 1.0) -> Floats:
        """Of the prior, as coordinates. Constraints keep draws apart by their mean, which takes two."""
        return self.space.drawn(self.study.problem, width * self.rng.standard_normal((max(count, 2), self.dimension)))[
            :count
        ]

    def optimality(self, iterate: Iterate | None, probing: Probing) -> Optimality | None:
        """None where no slope is known."""
        if iterate is None or iterate.model is None or iterate.objective is None or not len(iterate.model.basis):
            return None
        return self.judged(Quadratic(iterate.model, iterate.objective, self.space.region), probing, iterate.pooled)

    def judged(self, local: Quadratic, probing: Probing, pooled: int) -> Optimality:
        roughness, sampled = probing.roughness(local), probing.samples is not None
        joins_noise = self.study.problem.stochastic or self.is_exact(local, roughness)
        return Optimality(local, roughness, sampled, self.tolerance, max(pooled, 1), joins_noise)

    def is_exact(self, local: Quadratic, roughness: float) -> bool:
        """Whether the noise is unknown, and all that is left to fit it to is the model's round-off."""
        floor = roughness * math.sqrt(len(local.model.residual))
        is_round_off = math.sqrt(local.value / 2) <= floor < _SINGLE_PRECISION * np.linalg.norm(local.gains)
        return bool(self.study.likelihood.unknown_sds and is_round_off)

    def reweighted(self, weight: float, iterate: Iterate) -> tuple["Setting", Iterate]:
        """Both with another weight on the prior."""
        setting = replace(self, weight=weight)
        here, best = (
            setting.scoring.point(point.coordinates, point.residual, point.outputs)
            for point in (iterate.here, iterate.best)
        )
        objective = setting.scoring.objective(here, iterate.model) if iterate.model else None
        return setting, replace(iterate, here=here, best=best, objective=objective, costs=())

    def spread(self, point: Point, objective: Objective) -> float:
        """The sd of the fitted outputs about their means, in units of the noise."""
        observations, level = self.study.problem.observations, point.outputs.copy()
        for at in observations.layout.slices.values():
            if (observed := np.isfinite(observations.flat[at])).any():
                level[at] = level[at][observed].mean()
        change = point.residual - self.scoring.residual(level)
        return float(np.sqrt(objective.squares(change) / len(change)))
