"""SciPy distributions as maps from independent standard normal scores to values."""

import math
from collections.abc import Callable
from functools import cached_property, partial
from numbers import Real
from typing import Any, Protocol, runtime_checkable

import numpy as np
from scipy import stats

from enkal.errors import InputError
from enkal.linalg.backend import Floats, blocks, host_floats
from enkal.problem.priors.quantiles import CLOSED_FORMS, from_tails

LARGEST_SCORE = 37.0
"""Beyond it a normal tail probability underflows."""

_SEARCHED = 40.0  # bounds are sought up to the hyperbolic sine of this, in scores
_BISECTIONS = 50  # they leave a score's last few bits
_TAIL = np.array([6.0, 8.0, 10.0, 13.0, 16.0, 20.0, 25.0, 30.0, 34.0, LARGEST_SCORE])
_PROBES = np.array([-2.0, -0.5, 0.0, 0.5, 2.0])


@runtime_checkable
class Entry(Protocol):
    """One named part of a prior."""

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one value."""

    @property
    def size(self) -> int:
        """The number of coordinates in which methods move it."""

    def values(self, coordinates: Floats) -> Floats:
        """A new array (members, *shape) for coordinates (members, size)."""

    def identity(self) -> Any:
        """Plain data that differ if the entry does."""


class Marginals:
    """Independent values, each the quantile of its distribution at its score."""

    continuous = True
    """Whether the values that the model gets change smoothly with the scores."""

    def __init__(self, name: str, quantile: Callable[[Floats], Floats], support: Any, identity: Any) -> None:
        lower, upper = np.broadcast_arrays(*(np.asarray(edge, float) for edge in support))
        if not (lower < upper).all():
            raise InputError(f"{name} has invalid parameters, such as a scale that is zero, negative or NaN")
        self.shape: tuple[int, ...] = lower.shape
        self.size = math.prod(self.shape)
        self.quantile, self._identity = quantile, identity
        # A value never rounds onto the edge of the support, where a model might take a logarithm or divide.
        self._lower, self._upper = np.nextafter(lower, upper), np.nextafter(upper, lower)
        with np.errstate(all="ignore"):
            if not self.size or not np.isfinite(quantile(np.zeros(self.shape))).all():
                raise InputError(f"{name} is empty, or has parameters that are not finite")

    def values(self, coordinates: Floats) -> Floats:
        scores = coordinates.reshape(-1, *self.shape)
        values = np.empty(scores.shape)
        with np.errstate(all="ignore"):
            for rows in blocks(len(scores), self.size):
                np.minimum(np.maximum(self.quantile(scores[rows]), self._lower), self._upper, out=values[rows])
        return values

    def for_model(self, values: Floats) -> Floats:
        """`values` in the form that the model gets, which need not rise with the scores."""
        return values

    def scores(self, values: Floats) -> Floats:
        """The inverse of `values`, by bisection. Off the support it gives the largest score."""
        flat, width = values.reshape(-1, self.size), LARGEST_SCORE
        scores = np.zeros(flat.shape)
        for _ in range(_BISECTIONS):
            width /= 2
            scores += np.where(self.values(scores).reshape(flat.shape) < flat, width, -width)
        return scores

    def scores_around(self, lower: Floats, upper: Floats) -> tuple[Floats, Floats]:
        """The narrowest interval of scores whose values reach these limits. It is infinite where they do not bind."""
        limits, outwards = np.stack([lower, upper]), np.array([[-1.0], [1.0]])
        outer = np.broadcast_to(outwards * _SEARCHED, limits.shape)
        inner = -outer

        def reached(positions: Floats) -> Any:
            return outwards * self.values(np.sinh(positions)).reshape(limits.shape) >= outwards * limits

        binds = reached(outer)
        for _ in range(64 if binds.any() else 0):
            middle = (inner + outer) / 2
            beyond = reached(middle)
            inner, outer = np.where(beyond, inner, middle), np.where(beyond, middle, outer)
        edges = np.where(binds, np.sinh(outer), outwards * np.inf)
        edges = np.where(reached(np.broadcast_to(-outwards * _SEARCHED, limits.shape)), -outwards * np.inf, edges)
        return edges[0], edges[1]

    def identity(self) -> Any:
        if self._identity is not None:
            return self._identity
        # Rounded, so that another version of SciPy gives the same identity.
        return [f"{value:.9g}" for value in self.values(np.repeat(_PROBES, self.size).reshape(-1, self.size)).flat]


class Correlated:
    """A multivariate normal distribution."""

    def __init__(self, name: str, distribution: Any) -> None:
        self._mean = host_floats(name, distribution.mean)
        self.shape: tuple[int, ...] = self._mean.shape
        self.size = self._mean.size
        self._covariance = distribution.cov_object
        if not np.isfinite(self._mean).all():
            raise InputError(f"{name} has a mean that is not finite")
        try:
            self._covariance.colorize(self._mean)
            self._colour = self._covariance.colorize
        except (NotImplementedError, AttributeError):  # the covariance was given as a plain matrix
            root = _square_root(np.asarray(distribution.cov))
            self._colour = lambda scores: scores @ root

    def values(self, coordinates: Floats) -> Floats:
        return self._mean + self.anomalies(coordinates)

    def anomalies(self, coordinates: Floats) -> Floats:
        """The values less their mean."""
        return self._colour(coordinates)

    def identity(self) -> Any:
        probe = self._colour(np.cos(np.arange(1.0, 2 * self.size + 1)).reshape(2, -1))
        return ["multivariate_normal", self._mean, [f"{value:.6g}" for value in probe.flat]]


def _square_root(covariance: Floats) -> Floats:
    """R with R'R = covariance. It scales with the parameters' units, and allows a singular covariance."""
    sd = np.sqrt(np.diagonal(covariance))
    scale = np.where(sd > 0, sd, 1)
    variances, axes = np.linalg.eigh(covariance / scale / scale[:, None])
    variances[variances < len(sd) * np.finfo(float).eps] = 0
    return (axes * np.sqrt(variances)) @ axes.T * sd


def is_distribution(value: object) -> bool:
    return hasattr(value, "rvs") or hasattr(value, "icdf") or isinstance(value, Marginals)


def is_discrete(distribution: Any) -> bool:
    frozen = isinstance(getattr(distribution, "dist", distribution), stats.rv_discrete)
    return frozen or "DiscreteDistribution" in _kinds(distribution)


def _kinds(value: object) -> set[str]:
    """The names of its classes, which SciPy does not export."""
    return {kind.__name__ for kind in type(value).__mro__}


def independent_entry(name: str, distribution: Any) -> Marginals:
    """The entry for a continuous distribution whose values are independent."""
    if not isinstance(entry := distribution_entry(name, distribution), Marginals):
        raise InputError(f"{name} must be that of independent values, such as stats.norm([0, 0], 1)")
    return entry


def distribution_entry(name: str, distribution: Any) -> Entry:
    """The entry for a frozen SciPy distribution, or for one of the newer kind such as `stats.Normal`."""
    family, kinds = getattr(distribution, "dist", None), _kinds(distribution)
    if isinstance(distribution, Marginals) and distribution.continuous:
        return distribution
    if is_discrete(distribution) or isinstance(distribution, Marginals):
        raise InputError(f"{name} is discrete or an angle, which only a parameter itself can be. Give a continuous one")
    if isinstance(family, stats.rv_continuous):
        return _frozen_entry(name, distribution)
    if "multivariate_normal_frozen" in kinds:
        return Correlated(name, distribution)
    if isinstance(distribution, stats.rv_histogram):
        return _generic_entry(name, distribution.ppf, distribution.isf, distribution.support(), None)
    if isinstance(distribution, type | stats.rv_continuous):
        raise InputError(f"{name} is a family of distributions. Call it with its parameters, as in stats.norm(0, 1)")
    if "Normal" in kinds:
        mean, sd = distribution.mean(), distribution.standard_deviation()
        return _frozen_entry(name, stats.norm(mean, sd))
    if hasattr(distribution, "icdf") and hasattr(distribution, "iccdf"):
        return _generic_entry(name, distribution.icdf, distribution.iccdf, distribution.support(), None)
    advice = "Put several in a dict"
    if isinstance(distribution, Real):
        advice = "To hold a parameter at one value, leave it out of the prior and set it in the model"
    elif isinstance(distribution, tuple | list) and all(isinstance(each, Real) for each in distribution):
        advice = "For a range from a to b, use stats.uniform(a, b - a)"
    raise InputError(
        f"{name} must be a SciPy distribution of one variable, such as stats.norm(0, 1), stats.multivariate_normal, "
        f"stats.dirichlet, a random field or ek.Draws; it is a {type(distribution).__name__}. {advice}"
    )


def _frozen_entry(name: str, distribution: Any) -> Entry:
    family = distribution.dist
    names = [*(family.shapes or "").replace(",", " ").split(), "loc", "scale"]
    given = {"loc": 0.0, "scale": 1.0} | dict(zip(names, distribution.args, strict=False)) | distribution.kwds
    parameters = [host_floats(f"{key} of {name}", given[key]).copy() for key in names]
    try:
        with np.errstate(all="ignore"):
            support = family.support(*parameters)
        support = np.broadcast_arrays(*support, *parameters)[:2]
    except ValueError:
        raise InputError(f"{name} has parameters of mismatched shapes {[p.shape for p in parameters]}") from None
    known = type(family) is type(getattr(stats, family.name, None))
    identity = [family.name, *parameters] if known else None
    if not (known and family.name in CLOSED_FORMS):
        lower, upper = (lambda p: family.ppf(p, *parameters)), (lambda p: family.isf(p, *parameters))
        return _generic_entry(name, lower, upper, support, identity)
    standard, (*shapes, loc, scale) = CLOSED_FORMS[family.name], parameters

    def quantile(z: Floats) -> Floats:
        return loc + scale * standard(z, *shapes)

    exact_everywhere = family.name in ("norm", "lognorm")
    return Marginals(name, quantile if exact_everywhere else WithinReach(quantile), support, identity)


def _generic_entry(name: str, lower: Any, upper: Any, support: Any, identity: Any) -> Entry:
    return Marginals(name, WithinReach(partial(from_tails, lower, upper)), support, identity)


class WithinReach:
    """A quantile function that levels off in each tail before SciPy's gives NaN or turns back, as some do far out."""

    def __init__(self, quantile: Callable[[Floats], Floats]) -> None:
        self._quantile = quantile

    def __call__(self, z: Floats) -> Floats:
        if np.abs(z).max(initial=0) > _TAIL[0]:
            z = np.clip(z, *self._reach)
        return self._quantile(z)

    @cached_property
    def _reach(self) -> list[Floats]:
        edges = []
        for side in (-1, 1):
            outwards = side * np.array([self._quantile(np.array(side * score)) for score in _TAIL])
            sound = np.isfinite(outwards[1:]) & (outwards[1:] >= outwards[:-1])
            edges.append(side * _TAIL[np.logical_and.accumulate(sound).sum(axis=0)])
        return edges
