"""What every method, check and plot may ask about the noise."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from enkal.linalg.backend import Floats
from enkal.linalg.covariance import Covariance
from enkal.problem.layout import Layout
from enkal.problem.likelihoods.squares import SumsOfSquares
from enkal.problem.likelihoods.unknown_sd import UnknownSd
from enkal.problem.observations import Observations
from enkal.problem.priors.distributions import Entry


class Likelihood(ABC):
    """The density of the data, given the model's outputs.

    Throughout, `outputs` has a whole row for each run, forecasts included, and `scores` has a row of the `free`
    normal scores of the noise's unknowns. Without `scores`, those unknowns are at their priors' medians.

    Attributes:
        unknowns: The prior of each unknown of the noise, by the name under which a result reports it.
        free: How many normal scores a method must carry beside the parameters' to infer those unknowns. It is 0 for
            Gaussian noise, whose `unknown_sds` are integrated out.
        is_least_squares: Whether `squares.log(residuals(outputs))` is the log-likelihood, up to a constant. Any
            method that was written for Gaussian noise then has the right posterior as its target.
        has_hard_edges: Whether the support of the noise moves with the outputs, as that of a uniform one does. The
            likelihood may then be flat where it is not zero, and yet say much.
        covariance: That by which the `residuals` were whitened, with each unknown sd at its prior's median.
    """

    observations: Observations
    unknowns: dict[str, Entry]
    free: int
    is_least_squares: bool
    has_hard_edges: bool = False
    covariance: Covariance
    unknown_sds: Sequence[UnknownSd] = ()
    squares: SumsOfSquares

    def for_outputs(self, layout: Layout) -> "Likelihood":
        """This likelihood, once the first runs have shown which outputs there are beside those with data."""
        return self

    def within_domain(self, outputs: Floats) -> Floats:
        """Emulated outputs, moved to where the noise allows them: a mean count is never negative."""
        return outputs

    def unknowns_at(self, scores: Floats) -> dict[str, Floats]:
        """The values that the `free` scores stand for, latent ones included."""
        return {}

    @property
    @abstractmethod
    def log_constant(self) -> float:
        """Where it `is_least_squares`, what `log` adds to `squares.log` of the residuals."""

    @abstractmethod
    def log(self, outputs: Floats, scores: Floats | None = None) -> Floats:
        """The log-density of the data at each row, with its constant."""

    @abstractmethod
    def residuals(self, outputs: Floats) -> Floats:
        """Gaussian working residuals as a new array, with a column for each datum. They grow with the outputs."""

    @abstractmethod
    def draw_unknowns(self, outputs: Floats, scores: Floats | None, rng: np.random.Generator) -> dict[str, Floats]:
        """The value of each unknown that goes with each posterior draw."""

    @abstractmethod
    def standardised(self, outputs: Floats, unknowns: dict[str, Floats]) -> Floats:
        """Residuals that are independent and standard normal if these outputs and unknowns are the true ones."""

    @abstractmethod
    def identity(self) -> Any:
        """Plain data that differ if the noise does."""
