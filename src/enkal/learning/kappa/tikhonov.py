"""Tikhonov's solution and Morozov's choice for a matrix: 2.1.2 of Weissmann (2020)."""

from typing import Any

import numpy as np
from scipy import linalg, optimize

from enkal.errors import InputError, positive_number
from enkal.learning.kappa.fits.systems import System
from enkal.linalg.backend import Floats, host_floats
from enkal.linalg.noise import noise_covariance
from enkal.problem.likelihoods.choice import likelihood_for
from enkal.problem.observations import Observations

_KAPPAS = (1e-28, 1e12)
"""Times the sum of the squared gains. A lower one would fit round-off, and a higher one fits nothing."""


def tikhonov_solution(
    matrix: Any,
    data: Any,
    kappa: float,
    *,
    noise_sd: Any = None,
    noise_cov: Any = None,
    prior_mean: Any = 0.0,
    prior_cov: Any = 1.0,
) -> Floats:
    """The x that minimises |matrix @ x - data|^2 in units of the noise, plus kappa |x - prior_mean|^2 in the prior's.

    Args:
        matrix: Data by parameters.
        data: One vector, or a row for each of several, which gives a row for each. NaN means not observed, and must
            lie in the same places in every row.
        kappa: The weight of the prior. 1 gives the posterior's mean.
        noise_sd: As in `Problem`, but known. Give it or `noise_cov`.
        prior_cov: A variance, a vector of them or a matrix.
    """
    kappa, linear = positive_number("kappa", kappa), _Linear(matrix, data, noise_sd, noise_cov, prior_mean, prior_cov)
    system = System.ridge(linear.slopes, kappa)
    scores = system.fits(system.sides(linear.whitened), np.array([kappa])) @ system.axes
    solutions = linear.mean + linear.prior.colour(scores)
    return solutions[0] if linear.lone else solutions


def morozov_kappa(
    matrix: Any,
    data: Any,
    *,
    tau: float = 1.0,
    noise_sd: Any = None,
    noise_cov: Any = None,
    prior_mean: Any = 0.0,
    prior_cov: Any = 1.0,
) -> float:
    """The kappa whose `tikhonov_solution` misses one vector of data by `tau` times the noise, in root mean square.

    If there is none, the error says which way the data rule it out.
    """
    linear = _Linear(matrix, data, noise_sd, noise_cov, prior_mean, prior_cov)
    if not linear.lone:
        raise InputError("data must be one vector, since each has a kappa of its own")
    whitened, target = linear.whitened[0], positive_number("tau", tau) ** 2 * linear.whitened.size
    _, gains, directions = linalg.svd(linear.slopes, full_matrices=False)
    along = directions @ whitened
    unexplained = float(np.sum((whitened - along @ directions) ** 2))

    def excess(log_kappa: float) -> float:
        """A fit leaves the share kappa / (gain^2 + kappa) of the data along each direction."""
        return float(np.sum((along / (1 + gains**2 / np.exp(log_kappa))) ** 2)) + unexplained - target

    least, most = np.log(_KAPPAS) + np.log(gains @ gains or 1.0)
    if excess(least) >= 0:
        raise InputError(f"no kappa fits the data within {tau:g} times the noise. Raise tau, or check the noise")
    if excess(most) <= 0:
        raise InputError(f"prior_mean itself fits the data within {tau:g} times the noise, so kappa has no limit")
    return float(np.exp(optimize.brentq(excess, least, most)))


class _Linear:
    """In scores and whitened data, with the prior's mean taken off."""

    def __init__(self, matrix: Any, data: Any, noise_sd: Any, noise_cov: Any, mean: Any, prior_cov: Any) -> None:
        matrix = host_floats("matrix", matrix.toarray() if hasattr(matrix, "toarray") else matrix)
        data, self.mean = host_floats("data", data), host_floats("prior_mean", mean)
        if matrix.ndim != 2 or not matrix.size or not np.isfinite(matrix).all():
            raise InputError(f"matrix must be finite numbers, data by parameters; its shape is {matrix.shape}")
        count, size = matrix.shape
        if data.ndim not in (1, 2) or data.shape[-1] != count or not data.size:
            raise InputError(
                f"data has shape {data.shape}, but matrix has {count} rows: give ({count},) or (n, {count})"
            )
        if self.mean.shape not in ((), (size,)) or not np.isfinite(self.mean).all():
            raise InputError(f"prior_mean must be a finite number or {size} of them; its shape is {self.mean.shape}")
        self.lone, rows = data.ndim == 1, np.atleast_2d(data)
        self.likelihood = likelihood_for(seen := Observations(rows[0]), {"noise_sd": noise_sd, "noise_cov": noise_cov})
        if self.likelihood.unknowns:
            raise InputError("noise_sd must be known here. To fit it too, use ek.optimize")
        if np.isinf(rows).any() or (np.isnan(rows) != np.isnan(rows[0])).any():
            raise InputError("every row of data must be finite in the same places, and NaN in the others")
        self.prior = noise_covariance("prior_cov", prior_cov, np.ones(size, bool), matrix)
        self.slopes = self.likelihood.covariance.whiten(self.prior.colour(np.eye(size)) @ seen.observed(matrix.T))
        self.whitened = self.likelihood.covariance.whiten(
            seen.observed(rows - matrix @ np.broadcast_to(self.mean, size))
        )
