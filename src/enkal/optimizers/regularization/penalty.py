"""Several weights, and terms of the user's own, in place of one weight on the prior (Weissmann 2020, (7.1))."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np

from enkal.core.failures import Outputs
from enkal.core.method import Answer, Diagnostics, Goal, Method, Study
from enkal.errors import InputError, positive_number
from enkal.linalg.backend import Floats, host_floats
from enkal.linalg.covariance import Diagonal, joined
from enkal.problem.layout import Layout, by_name, member
from enkal.problem.likelihoods.gaussian import GaussianLikelihood
from enkal.problem.likelihoods.likelihood import Likelihood
from enkal.problem.likelihoods.squares import SumsOfSquares
from enkal.problem.observations import Observations
from enkal.problem.priors.prior import Prior
from enkal.problem.problem import Problem

REST = "prior"
_PROBE = 1e-5  # in scores, for the slopes of the user's terms


@dataclass(frozen=True)
class Penalty:
    """For `optimize(regularization=...)`: half the sum of each weight times its part's sum of squares.

    Args:
        weights: By name. A name of the prior weighs that parameter's normal scores, and a name in `terms` that term.
            "prior" weighs the scores of all other parameters, and is 1 if it is left out. The prior of an unknown
            noise level gets the least weight that any parameter has.
        terms: Functions that take one member's parameters, in this process, and return an array that should be small.
    """

    weights: Mapping[str, float]
    terms: Mapping[str, Callable[[Any], Any]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not (isinstance(self.weights, Mapping) and isinstance(self.terms, Mapping)):
            raise InputError("a Penalty takes a dict of weights, and a dict of functions for the terms of your own")
        given = by_name("a Penalty", self.weights).items()
        weights = {name: positive_number(f"the weight of {name!r}", value, or_zero=True) for name, value in given}
        for name, term in self.terms.items():
            if not callable(term) or name not in weights or name == REST:
                raise InputError(f"the term {name!r} must be a function, with a weight and a name other than {REST!r}")
        object.__setattr__(self, "weights", weights)
        object.__setattr__(self, "terms", dict(self.terms))


class Parts:
    """What a penalty squares, as columns: the prior's scores, then the terms.

    `owners` has, for each column, the place of its weight in `names` and `weights`.
    """

    def __init__(self, penalty: Penalty, prior: Prior) -> None:
        self._prior, self._terms = prior, penalty.terms
        weights = {**penalty.weights, REST: penalty.weights.get(REST, 1.0)}
        self.names, self.weights = list(weights), np.array(list(weights.values()))
        owners = np.full(prior.dimension, self.names.index(REST))
        for index, name in enumerate(self.names):
            if name in prior.scored.slices and name in self._terms:
                raise InputError(f"the Penalty's term {name!r} has the name of a parameter. Rename it")
            if name in prior.scored.slices:
                owners[prior.scored.slices[name]] = index
            elif name not in (REST, *self._terms):
                known = [*filter(None, prior.scored.slices), *self._terms, REST]
                raise InputError(f"the Penalty weighs {name!r}, but the names that can have a weight are {known}")
        median = member(prior.values(prior.points(np.zeros((1, prior.dimension)))), 0)
        self._sizes = {name: np.size(term(copy.deepcopy(median))) for name, term in self._terms.items()}
        self.owners = np.concatenate([owners, *(np.full(n, self.names.index(key)) for key, n in self._sizes.items())])

    def at(self, scores: Floats) -> Floats:
        """The columns, with a row for each row of scores."""
        if not self._terms:
            return scores
        values = self._prior.values(self._prior.points(scores))
        terms = [[self._term(name, member(values, row)) for row in range(len(scores))] for name in self._terms]
        return np.hstack([scores, *map(np.array, terms)])

    def _term(self, name: str, values: Any) -> Floats:
        found = host_floats(f"the Penalty's term {name!r}", self._terms[name](values)).ravel()
        if len(found) != self._sizes[name] or not np.isfinite(found).all():
            raise InputError(f"the Penalty's term {name!r} must always return {self._sizes[name]} finite numbers")
        return found

    def signature(self) -> str:
        """The terms' sizes at two fixed points, which tell apart functions that have the same name."""
        if not self._terms:
            return ""
        dimension = self._prior.dimension
        columns = self.at(np.outer([1, -2], np.cos(np.arange(dimension) ** 2)))[:, dimension:]
        terms = np.split(columns, np.cumsum(list(self._sizes.values()))[:-1], axis=1)
        return " ".join(f"{np.linalg.norm(term):.9g}" for term in terms)

    def slopes(self, scores: Floats) -> Floats:
        """The change in the columns, as a row for each score."""
        moves = _PROBE * np.eye(len(scores))
        return (self.at(scores + moves) - self.at(scores - moves)) / (2 * _PROBE)


class _MoreData(Observations):
    """The data, then `count` zeros."""

    def __init__(self, given: Observations, count: int) -> None:
        vars(self).update(vars(given))
        self.layout = Layout(given.layout.shapes | {"(penalty)": (count,)}, "output")
        self.flat, self.values = np.r_[given.flat, np.zeros(count)], np.r_[given.values, np.zeros(count)]
        self._columns = self.positions = np.r_[given.positions, given.layout.size + np.arange(count)]
        self.size = given.size + count


class _MoreNoise(GaussianLikelihood):
    """The likelihood of the data, and of `count` zeros with unit noise."""

    def __init__(self, given: Likelihood, count: int) -> None:
        if not isinstance(given, GaussianLikelihood):
            raise InputError("a Penalty needs Gaussian noise without limits. Give regularization as a number")
        vars(self).update(vars(given))
        self.observations = _MoreData(given.observations, count)
        self.covariance = joined([given.covariance, Diagonal(np.ones(count))])
        self.squares = SumsOfSquares.of(self.observations.size, self.unknown_sds)


class _Extended(Problem):
    """The least weight on any score is `least`. All weight beyond it enters as more data, as in (5.1)."""

    def __init__(self, given: Problem, penalty: Penalty) -> None:
        vars(self).update(vars(given))
        self._given, self._parts = given, Parts(penalty, given.prior)
        weights, dimension = self._parts.weights[self._parts.owners], given.prior.dimension
        self.least = float(weights[:dimension].min())
        weights[:dimension] -= self.least
        self._kept, self._roots = weights > 0, np.sqrt(weights[weights > 0])
        self.likelihood = _MoreNoise(given.likelihood, len(self._roots))

    def added(self, points: Floats) -> Floats:
        return self._parts.at(self.prior.scores(points))[:, self._kept] * self._roots

    def slopes(self, scores: Floats) -> Floats:
        return np.hstack([self._given.slopes(scores), self._parts.slopes(scores)[:, self._kept] * self._roots])


@dataclass(frozen=True, repr=False)
class PenalizedOptimizer(Method[Any]):
    """An optimiser that sees a penalty as more outputs of the model. They cost no runs, and no result shows them.

    `signature` keeps a store from being resumed after a term has been edited.
    """

    method: Method[Any]
    penalty: Penalty
    signature: str
    _studies: dict[Study, Study] = field(default_factory=dict, init=False, repr=False, compare=False)

    goal: ClassVar[Goal] = "best fit"

    def __post_init__(self) -> None:
        if getattr(self.method, "localization", None) is not None:
            raise InputError("a Penalty cannot be combined with localization. Give regularization as a number")
        for name in ("state_type", "takes_unknown_noise", "takes_stochastic_models", "takes_bounds"):
            object.__setattr__(self, name, getattr(self.method, name))

    def __repr__(self) -> str:
        return f"{self.method!r} with a Penalty"

    def _inner(self, study: Study) -> Study:
        if study not in self._studies:
            problem = _Extended(study.problem, self.penalty)
            self._studies[study] = replace(study, problem=problem, regularization=problem.least)
        return self._studies[study]

    def default_members(self, problem: Problem) -> int:
        return self.method.default_members(problem)

    def default_max_runs(self, study: Study) -> int:
        return self.method.default_max_runs(self._inner(study))

    def expects_outliers(self, state: Any) -> bool:
        return self.method.expects_outliers(state)

    def runs_needed(self, state: Any) -> int:
        return self.method.runs_needed(state)

    def start(self, study: Study, rng: np.random.Generator) -> Any:
        return self.method.start(self._inner(study), rng)

    def start_from(self, study: Study, points: Floats, outputs: Outputs, rng: np.random.Generator) -> Any:
        return self.method.start_from(self._inner(study), points, self._extended(study, points, outputs), rng)

    def step(self, study: Study, state: Any, outputs: Outputs, rng: np.random.Generator) -> tuple[Any, Diagnostics]:
        return self.method.step(self._inner(study), state, self._extended(study, state.points, outputs), rng)

    def _extended(self, study: Study, points: Floats, outputs: Outputs) -> Outputs:
        problem, width = self._inner(study).problem, study.problem.observations.layout.size
        assert isinstance(problem, _Extended)
        added = problem.added(points)
        ran = added[outputs.ok]
        values = np.hstack([outputs.values[:, :width], added, outputs.values[:, width:]])
        residuals = np.hstack([outputs.residuals, ran])
        return Outputs(values, outputs.ok, residuals, outputs.chi_square + np.vecdot(ran, ran))

    def answer(self, study: Study, state: Any, rng: np.random.Generator) -> Answer:
        inner, data = self._inner(study), study.problem.observations
        answer = self.method.answer(inner, state, rng)
        added = slice(data.layout.size, inner.problem.observations.layout.size)
        if (report := answer.report) is not None and report.output_errors is not None:
            report = replace(report, output_errors=np.delete(report.output_errors, added))
        return replace(
            answer,
            report=report,
            outputs=np.delete(answer.outputs, added, axis=1),
            best_outputs=None if answer.best_outputs is None else np.delete(answer.best_outputs, added),
            scatter=None if answer.scatter is None else answer.scatter[: data.size],
            regularization=None,
        )


def penalized(method: Method[Any], regularization: Any, prior: Prior) -> tuple[Method[Any], Any]:
    """Both as they are, unless `regularization` is a `Penalty`, which then becomes a part of the method."""
    if not isinstance(regularization, Penalty):
        return method, regularization
    return PenalizedOptimizer(method, regularization, Parts(regularization, prior).signature()), None
