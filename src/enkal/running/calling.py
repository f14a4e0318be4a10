"""How a model is called."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from enkal.errors import InputError, positive_number, whole_number
from enkal.problem.likelihoods.likelihood import Likelihood
from enkal.problem.problem import Problem
from enkal.programs.program import Program


@dataclass(frozen=True, kw_only=True)
class Calling:
    """How a model is called, and where. A scenario has no `likelihood`. `version` is the one that is stated.

    `integers` names the parameters that the model gets as integers, which a run table holds as floats.
    """

    forward: Callable[..., Any]
    vectorized: bool
    stochastic: bool
    likelihood: Likelihood | None = None
    version: str | None = None
    integers: tuple[str, ...] = ()
    workers: Any = 1
    timeout: float | None = None
    retries: int = 0

    @classmethod
    def of(cls, problem: Problem, **options: Any) -> "Calling":
        """For the problem's own model. The options are `workers`, `timeout` and `retries`."""
        if problem.forward is None:
            raise InputError("forward is None, so there is no model to run. Use ek.Run with ask and tell")
        how = {name: getattr(problem, name) for name in ("vectorized", "stochastic", "likelihood", "version")}
        integers = tuple(key for key, entry in problem.prior.discrete.items() if entry.is_whole)
        return cls(forward=problem.forward, integers=integers, **how | options)

    @property
    def shapes(self) -> Mapping[str, tuple[int, ...]]:
        """Those of the outputs that the data fix."""
        return self.likelihood.observations.layout.shapes if self.likelihood else {}

    @property
    def is_program(self) -> bool:
        return isinstance(self.forward, Program)

    def __post_init__(self) -> None:
        object.__setattr__(self, "retries", whole_number("retries", self.retries, 0))
        if self.timeout is not None:
            object.__setattr__(self, "timeout", positive_number("timeout", self.timeout))
        if self.vectorized and self.is_program:
            raise InputError("a Program makes one run at a time, so it cannot be vectorized")
        if self.vectorized and (self.workers != 1 or self.timeout or self.retries):
            raise InputError("a vectorized model is called once a round, so it takes no workers, timeout or retries")
