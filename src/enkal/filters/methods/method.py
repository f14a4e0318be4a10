"""The protocol of a filter: pure steps from one belief about the state to the next."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

import numpy as np

from enkal.core.verdict import Verdict
from enkal.filters.model.operators import Transition
from enkal.filters.model.sensor import Sensor
from enkal.filters.model.state_space import StateSpace
from enkal.linalg.backend import Floats


class Innovation(NamedTuple):
    """How one observation compares with its forecast.

    Attributes:
        residual: The observation minus its forecast.
        sd: The standard deviation that the filter expected of `residual`, noise included.
        chi_square: The squared, standardised residual, summed. It averages the number of data if all is well.
        log_likelihood: The log-density of the observation, given the earlier ones.
        ranks: For each datum, the share of the members' simulated observations that lie below it.
        effective_size: The number of equally weighted members that the weighted ones are worth.
        inflation: The factor by which the forecast's spread was widened, averaged over the variables.
    """

    residual: Floats
    sd: Floats
    chi_square: float
    log_likelihood: float
    ranks: Floats | None = None
    effective_size: float = np.inf
    inflation: float = 1.0


class Belief(ABC):
    """A distribution of the state and, after it, of the parameters' normal scores. It is never changed."""

    @abstractmethod
    def moments(self) -> tuple[Floats, Floats]:
        """The mean and the standard deviation, on the host."""

    @abstractmethod
    def cloud(self, start: int) -> tuple[Floats, Floats]:
        """Points that stand for the columns from `start` on, and their weights."""

    @abstractmethod
    def pushed(self, push: Floats) -> "Belief":
        """With `push` added to the state."""

    @abstractmethod
    def saved(self) -> dict[str, Any]:
        """Plain data, from which `FilterMethod.restored` makes it again."""


B = TypeVar("B", bound=Belief)


class FilterMethod(ABC, Generic[B]):
    """A frozen dataclass of settings. `Filter` calls its steps, so none has a time loop of its own."""

    has_members: ClassVar[bool]
    joint_chi_square: ClassVar[bool] = True
    takes_any_noise: ClassVar[bool] = False

    @abstractmethod
    def start(self, model: StateSpace, members: int | None, lag: int, rng: np.random.Generator) -> B:
        """The belief one step before the first observation. Raises `InputError` if the method does not suit."""

    @abstractmethod
    def predict(self, model: StateSpace, belief: B, transition: Transition, rng: np.random.Generator) -> B:
        """The prediction step, (2.33) of Weissmann (2020)."""

    @abstractmethod
    def update(
        self, model: StateSpace, belief: B, sensor: Sensor, data: Floats, rng: np.random.Generator
    ) -> tuple[B, Innovation]:
        """The Bayesian assimilation step, (2.34) of Weissmann (2020). `data` holds only the values that are present."""

    @abstractmethod
    def restored(self, model: StateSpace, saved: dict[str, Any]) -> B: ...

    @abstractmethod
    def promise(self, model: StateSpace) -> Verdict:
        """The verdict if the innovations show nothing wrong."""

    @property
    @abstractmethod
    def remedy(self) -> str:
        """What to try if this filter loses the state."""
