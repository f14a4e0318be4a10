"""How the data that are present at one time step come about."""

import math
from functools import cached_property
from typing import Any

import numpy as np

from enkal.errors import InputError
from enkal.filters.model.angles import Angles
from enkal.filters.model.operators import Operator
from enkal.linalg.backend import Array, Flags, Floats, host_floats, like, standard_normal, take, to_host
from enkal.linalg.covariance import Covariance, Dense, Diagonal
from enkal.linalg.noise import BlockDiagonal, LowRank, noise_covariance
from enkal.problem.likelihoods.data_distribution import DataDistribution
from enkal.problem.likelihoods.noise import Noise

_ROUND_OFF = 1e-12
"""Of a value's size: the least noise that an exact measurement of it can be said to have."""

_TINY = 1e-140
"""In place of a noise of zero where all values are zero too. Its square is still a number."""


class Sensor:
    """Data with Gaussian noise. `positions` lists them among `width`, and is None if all are present.

    Attributes:
        angles: Those among all the data that `observe` gives, or None.
        exact: Which of the data have no noise, or None. `noise` has the sd 1 for them, until they are `resolved`.
    """

    def __init__(
        self,
        observe: Operator,
        noise: Covariance,
        observed: Flags,
        coords: Any = None,
        angles: Angles | None = None,
        exact: Flags | None = None,
    ) -> None:
        self.observe, self.noise, self.coords, self.angles, self.exact = observe, noise, coords, angles, exact
        self._observed, self.width, self.size = observed, len(observed), noise.size
        self.positions = None if self.size == self.width else np.flatnonzero(observed)
        self.present_angles = angles if angles is None or self.positions is None else angles[self.positions]
        self.independent = isinstance(noise, Diagonal)
        self.inverse_sd = noise.variances() ** -0.5
        self.sd = 1 / host_floats("noise", self.inverse_sd)
        if exact is not None:
            self.sd[exact] = 0
        self.minus_sd = -self.sd
        self._constant = self.size * math.log(2 * math.pi) + noise.log_determinant()

    @cached_property
    def whitener(self) -> Floats:
        """Data by data."""
        return self.noise.whiten(np.eye(self.size))

    def present(self, outputs: Array) -> Array:
        """The columns of `outputs` for which there are data."""
        if outputs.shape[-1] != self.width:
            raise InputError(f"the observation has {self.width:,} values, but observe gives {outputs.shape[-1]:,}")
        return outputs if self.positions is None else take(outputs, self.positions, outputs.ndim - 1)

    def with_gaps(self, values: Floats, gap: float = np.nan) -> Floats:
        """The inverse of `present`, for a vector with data missing."""
        full = np.empty(self.width)
        full.fill(gap)
        full[self.positions] = values
        return full

    def log_density(self, chi_square: float, log_determinant: float) -> float:
        """Of a Gaussian, given the log-determinant of its covariance after whitening by the noise."""
        return -0.5 * (chi_square + log_determinant + self._constant)

    def resolved(self, negligible_sd: Floats, sizes: Floats) -> "Sensor":
        """With a noise on each exact datum that is too small to matter, but above the round-off of those `sizes`.

        The update is then the usual one, and errs by the square of that noise's share of the forecast's sd. Unlike
        the limit itself, it still exists where the forecast is exact too, as when a constraint is repeated.
        """
        assert self.exact is not None
        scales = np.where(self.exact, np.maximum(negligible_sd, _ROUND_OFF * sizes + _TINY), 1)
        if isinstance(self.noise, Dense):
            noise: Covariance = Dense(self.noise.cholesky * like(scales[:, None], self.inverse_sd))
        else:
            noise = Diagonal(like(scales, self.inverse_sd) / self.inverse_sd)
        return Sensor(self.observe, noise, self._observed, self.coords, self.angles)

    def simulated(self, outputs: Array, rng: np.random.Generator) -> Floats:
        """Observations around complete rows of `outputs`."""
        errors = to_host(self.noise.colour(standard_normal(rng, outputs.shape, outputs)))
        return to_host(outputs) + (errors if self.exact is None else errors * ~self.exact)


class DistributionSensor(Sensor):
    """Data with any `Noise`. None of it counts as Gaussian, so `sd` is zero."""

    def __init__(self, observe: Operator, noise: Noise, settings: dict[str, Any], observed: Flags, angles: Any) -> None:
        count = int(observed.sum())
        super().__init__(observe, Diagonal(np.ones(count)), observed, None, angles, np.ones(count, bool))
        self._function, self._settings = noise.distribution, settings

    def distribution(self, outputs: Floats) -> DataDistribution:
        """Of all the data, present or not, for each row of `outputs`."""
        return DataDistribution("noise", self._function(outputs, **self._settings), len(outputs))

    def simulated(self, outputs: Array, rng: np.random.Generator) -> Floats:
        return self.distribution(to_host(outputs)).draw((self.width,), rng)


def gaussian_noise(name: str, stated: Any, observed: Flags, model: Array) -> tuple[Covariance, Flags | None]:
    """The `noise` and the `exact` of a `Sensor`. A datum is exact if its sd, or its row of a covariance, is zero."""
    is_structured = isinstance(stated, LowRank | BlockDiagonal) or hasattr(stated, "tocsr")
    if is_structured or (array := host_floats(name, stated)).all():
        return noise_covariance(name, stated, observed, model), None
    if name == "noise_cov" and array.shape == (observed.size, observed.size):
        zero = ~array.any(axis=0) & ~array.any(axis=1)
        filled = array + np.diag(zero)
    else:
        zero = array == 0
        filled = array + zero
    noise = noise_covariance(name, filled, observed, model)
    exact = np.broadcast_to(zero, observed.shape)[observed]
    return noise, exact if exact.any() else None
