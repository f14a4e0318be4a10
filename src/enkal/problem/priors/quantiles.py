"""Closed forms of the quantile at a normal score, for SciPy's standard (loc 0, scale 1) distributions.

SciPy's frozen `ppf` spends about 0.1 ms a call on checks. Each form here is accurate in both tails.
"""

from collections.abc import Callable

import numpy as np
from scipy import special
from scipy.special import ndtr

from enkal.linalg.backend import Floats


def from_tails(lower: Callable[[Floats], Floats], upper: Callable[[Floats], Floats], z: Floats) -> Floats:
    """The quantile from an inverse CDF and an inverse survival function, each used where it is accurate."""
    tail = ndtr(-np.abs(z))
    return np.where(z <= 0, lower(tail), upper(tail))


def _half_normal(z: Floats) -> Floats:
    return from_tails(lambda p: np.sqrt(2) * special.erfinv(p), lambda p: -special.ndtri(p / 2), z)


def _truncated_normal(z: Floats, a: Floats, b: Floats) -> Floats:
    # Phi(x) = Phi(a) Phi(-z) + Phi(b) Phi(z), in logarithms, and its mirror image above zero.
    below, above = special.log_ndtr(z), special.log_ndtr(-z)
    lower = np.logaddexp(special.log_ndtr(a) + above, special.log_ndtr(b) + below)
    upper = np.logaddexp(special.log_ndtr(-a) + above, special.log_ndtr(-b) + below)
    return np.where(lower < upper, 1, -1) * special.ndtri_exp(np.minimum(lower, upper))


def _gamma(z: Floats, a: Floats) -> Floats:
    return from_tails(lambda p: special.gammaincinv(a, p), lambda p: special.gammainccinv(a, p), z)


def _beta(z: Floats, a: Floats, b: Floats) -> Floats:
    flipped = z > 0
    near_edge = special.betaincinv(np.where(flipped, b, a), np.where(flipped, a, b), ndtr(-np.abs(z)))
    return np.where(flipped, 1 - near_edge, near_edge)


def _log_uniform(z: Floats, a: Floats, b: Floats) -> Floats:
    return np.exp(np.log(a) + ndtr(z) * (np.log(b) - np.log(a)))


CLOSED_FORMS: dict[str, Callable[..., Floats]] = {
    "beta": _beta,
    "cauchy": lambda z: np.sign(z) / np.tan(np.pi * ndtr(-np.abs(z))),
    "expon": lambda z: -special.log_ndtr(-z),
    "gamma": _gamma,
    "halfcauchy": lambda z: np.tan(np.pi / 2 * ndtr(-np.abs(z))) ** -np.sign(z),
    "halfnorm": _half_normal,
    "lognorm": lambda z, s: np.exp(s * z),
    "loguniform": _log_uniform,
    "norm": lambda z: z,
    "truncnorm": _truncated_normal,
    "uniform": ndtr,
}
