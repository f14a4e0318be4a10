"""The protocol of a method: a pure state machine that never calls the model."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any, ClassVar, Generic, Literal, TypeAlias, TypeVar

import numpy as np

from enkal.core.best_fit import FitReport
from enkal.core.failures import Outputs, least_survivors
from enkal.core.verdict import Verdict
from enkal.linalg.backend import Floats
from enkal.problem.likelihoods.likelihood import Likelihood
from enkal.problem.problem import Problem

Goal = Literal["posterior", "best fit"]

Diagnostics: TypeAlias = dict[str, float]
"""What a method adds to the history for one round."""


@dataclass(frozen=True)
class Study:
    """What stays fixed from round to round. `regularization` weighs the prior in a best fit.

    It is a number, or the name and settings of a rule that adapts it. `max_runs` is the budget if the user set one,
    which may be raised between rounds.
    """

    problem: Problem
    members: int
    regularization: float | dict[str, Any] = 1.0
    max_runs: int | None = None

    @property
    def likelihood(self) -> Likelihood:
        return self.problem.likelihood


@dataclass(frozen=True, kw_only=True, eq=False)
class State:
    """All that a method remembers. Each field is plain data: an array, a number, a string or None.

    It may also be a list, tuple, dict or dataclass of plain data, which is restored by the field's annotation.
    `points` are the coordinates to run next, a row for each run, unless the method is `done`.
    """

    points: Floats
    done: bool = False


@dataclass(frozen=True, kw_only=True, eq=False)
class Answer:
    """A method's answer so far, in coordinates.

    `points` are equally weighted draws, or an optimiser's ensemble. `outputs` has a row for each, and is `emulated`
    unless the model itself was run there. An optimiser also gives `best`, and the outputs at it as `best_outputs`.
    `noise_unknowns` has each unknown of the noise by name, with a row for each point or one row for the best fit.
    `scatter` is the variance that a stochastic or rough model adds to each whitened residual.
    `error_root` is R with R'R the covariance of `best` in scores, where that has a meaning, and `regularization` is
    the weight of the prior in it. `failures_modelled` says that the verdict already allows for failed runs.
    A `report` has standard errors that allow for bounds and undetermined parameters, and more.
    `diagnostics` are the method's own figures about the whole answer.
    """

    points: Floats
    outputs: Floats
    emulated: bool
    verdict: Verdict
    best: Floats | None = None
    best_outputs: Floats | None = None
    noise_unknowns: dict[str, Floats] = field(default_factory=dict)
    scatter: Floats | None = None
    error_root: Floats | None = None
    report: FitReport | None = None
    regularization: float | None = None
    failures_modelled: bool = False
    diagnostics: Diagnostics = field(default_factory=dict)


S = TypeVar("S", bound=State)


class Method(ABC, Generic[S]):
    """A frozen dataclass of settings. All randomness comes from `rng`, which depends on the seed and the round only."""

    goal: ClassVar[Goal]
    state_type: ClassVar[type[State]]
    takes_unknown_noise: ClassVar[bool] = False
    takes_any_noise: ClassVar[bool] = False
    """Without it, a method takes a `Noise` only if that makes the misfit a sum of squares of working residuals."""
    takes_stochastic_models: ClassVar[bool] = False
    takes_bounds: ClassVar[bool] = False
    takes_outliers: ClassVar[bool] = False
    """Whether runs that lie absurdly far from the rest reach `step` as they are, and not as failures."""

    @abstractmethod
    def default_members(self, problem: Problem) -> int: ...

    def default_max_runs(self, study: Study) -> int:
        return 100 * study.members

    def expects_outliers(self, state: S) -> bool:
        """Whether this round's runs may lie absurdly far apart without having failed."""
        return self.takes_outliers

    def runs_needed(self, state: S) -> int:
        """How many of `state.points` must run successfully for `step` to be called."""
        return least_survivors(len(state.points))

    @abstractmethod
    def start(self, study: Study, rng: np.random.Generator) -> S:
        """The first state. Raises `InputError` if the method cannot solve this problem."""

    def start_from(self, study: Study, points: Floats, outputs: Outputs, rng: np.random.Generator) -> S | None:
        """A first state that has learned from earlier runs of the same model, or None if the method has no use for any.

        The runs were made at `points`, which lie within the prior's support and any bounds, but follow no known
        distribution: other data, another prior or another method may have chosen them. So they never count as fresh
        checks. At least one worked. Runs that lie absurdly far from the rest are among them, and a forecast that a
        run did not give is NaN. `answer` may be called on the state, before any step.
        """
        return None

    @abstractmethod
    def step(self, study: Study, state: S, outputs: Outputs, rng: np.random.Generator) -> tuple[S, Diagnostics]:
        """The next state, given the outputs at `state.points`."""

    @abstractmethod
    def answer(self, study: Study, state: S, rng: np.random.Generator) -> Answer:
        """The answer after at least one step, whether or not the method is done."""
