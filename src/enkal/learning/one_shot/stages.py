"""What one-shot inversion remembers from round to round, and how its optimiser sees the joint problem."""

import math
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from enkal.core.failures import Outputs, screen
from enkal.core.method import Diagnostics, State, Study
from enkal.learning.one_shot.problem import Joint
from enkal.learning.one_shot.verdicts import Candidate
from enkal.linalg.backend import Floats


@dataclass(frozen=True, kw_only=True, eq=False)
class Stage(State):
    """Search `number`, counted from 1, at `penalty`.

    Its optimiser began at `centre`, `rounds` ago, and is now in the state `inner`. Its best run at this penalty is
    `leader`, whose sum of squares is `lowest`. With no `inner`, the points are those of a check at `centre` that have
    not yet run, and `probes` holds the outputs of the others.

    The first check measures the residual's `sd`, the size of the equation's `terms`, the penalty `unit` from
    which the equation counts for more than the data, and a `first` penalty well below that. `best` is the answer so
    far, and `idle` searches have failed to better it. If the searches begin again, their first answer is the
    `rival`. `sizes` are those of the unknowns in scores: 1, unless a field has proved far smaller.
    """

    centre: Floats
    number: int = 0
    penalty: float = 0.0
    width: float = 1.0
    rounds: int = 0
    inner: Any = None
    leader: Floats | None = None
    lowest: float = math.inf
    probes: Floats | None = None
    sizes: Floats | float = 1.0
    sd: Floats | float = 1.0
    terms: Floats | float = 1.0
    unit: float = 1.0
    best: Candidate | None = None
    idle: int = 0
    first: float = 0.0
    rival: Candidate | None = None

    @property
    def answer(self) -> Candidate:
        """The first descent's stands until the second has ended."""
        found = self.best if self.done else self.rival or self.best
        assert found is not None
        return found

    def reach(self, problem: Joint) -> Floats:
        """The length of a long move in each unknown: its size, or more for a field that has outgrown that."""
        reach = np.ones(problem.unknowns) * self.sizes
        for at in problem.fields.values():
            reach[at] = np.maximum(reach[at], np.sqrt(np.mean(self.centre[at] ** 2)))
        return reach

    def placed(self, problem: Joint, points: Floats) -> Floats:
        """The unknowns at the optimiser's points, whose unit is `width` times a long move."""
        return self.centre + points * (self.width * self.reach(problem))

    def weighted(self, study: Study, state_weight: float, outputs: Outputs, keep_outliers: bool) -> Outputs:
        """This round's runs as the terms whose squares add up to twice (7.34) of Weissmann (2020)."""
        problem = joint(study)
        weights = np.full(problem.unknowns, state_weight)
        weights[: problem.parameters] = study.regularization
        terms = np.full((len(outputs.ok), problem.augmented.observations.size), np.nan)
        misfit, residual = problem.parts(outputs.values[outputs.ok])
        scores = self.points[outputs.ok, : problem.unknowns]
        terms[outputs.ok] = np.hstack([misfit, math.sqrt(self.penalty) * residual / self.sd, np.sqrt(weights) * scores])
        rows, squares, unusable = screen(terms, np.copy, str, keep_outliers=keep_outliers)
        return Outputs(terms, ~np.isin(np.arange(len(terms)), list(unusable)), rows, squares)

    def candidate(self, problem: Joint, point: Floats, outputs: Floats) -> Candidate:
        shares = problem.parts(outputs[None])[1] / self.terms
        residual, network = float(np.sqrt(np.mean(shares**2))), problem.model.network is not None
        return Candidate(point.copy(), outputs.copy(), self.penalty, residual, network)


def joint(study: Study) -> Joint:
    return cast(Joint, study.problem)


def inner_study(study: Study) -> Study:
    """The optimiser's. Its prior is only a spread around the centre, since the true one is among its data."""
    return Study(joint(study).augmented, study.members, 0.0)


def figures(problem: Joint, candidate: Candidate) -> Diagnostics:
    misfit, residual = problem.parts(candidate.outputs[None])
    report = {"chi_square": float(np.vdot(misfit, misfit)), "squared_residual": float(np.vdot(residual, residual))}
    if candidate.penalty:
        report["penalty"] = candidate.penalty
    if candidate.distances:
        report |= {"distance": candidate.distances.parameters, "infeasibility": candidate.distances.infeasibility}
    return report
