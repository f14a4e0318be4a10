"""The distribution of one block of data, from either of SciPy's interfaces, continuous or discrete."""

from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
from scipy import special, stats

from enkal.errors import InputError
from enkal.linalg.backend import Floats
from enkal.problem.priors.distributions import LARGEST_SCORE

_NEWER_NAMES = {"logsf": "logccdf", "ppf": "icdf"}


class Unfrozen:
    """Stands for `dist(*arguments, **keywords)`, which copies the whole family and takes longer than most densities."""

    def __init__(self, dist: Any, /, *arguments: Any, **keywords: Any) -> None:
        self.dist, self._arguments, self._keywords = dist, arguments, keywords

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # copying asks for such names before there is a `dist`
            raise AttributeError(name)
        method = partial(getattr(self.dist, name), **self._keywords)
        return lambda *first, **options: method(*first, *self._arguments, **options)


class DataDistribution:
    """Its parameters have a leading axis of members. Each method gives NaN where they are invalid.

    `sides` is -1 where a datum is only known to lie below its value, 1 where above, and otherwise 0.
    """

    def __init__(self, name: str, given: Any, members: int) -> None:
        older = isinstance(family := getattr(given, "dist", None), stats.rv_continuous | stats.rv_discrete)
        if not (older or hasattr(given, "icdf")) or isinstance(given, type):
            raise InputError(
                f"{name} must return a SciPy distribution of one variable with its parameters, such as "
                f"stats.poisson(outputs), not a {type(given).__name__}"
            )
        self._given, self._members, self._names = given, members, {} if older else _NEWER_NAMES
        kinds = {kind.__name__ for kind in type(given).__mro__}
        self.is_discrete = isinstance(family, stats.rv_discrete) or "DiscreteDistribution" in kinds

    def _call(self, method: str, *arguments: Any) -> Floats:
        with np.errstate(all="ignore"):
            return getattr(self._given, self._names.get(method, method))(*arguments)

    def support(self) -> Floats:
        return np.array(np.broadcast_arrays(*self._call("support")), float)

    def log_density(self, values: Floats, sides: Floats | None = None) -> Floats:
        """The log of the density or the probability of each value or, for a limit, of all that lies beyond it."""
        density = self._call("logpmf" if self.is_discrete else "logpdf", values)
        if sides is None:
            return density
        below, above = self._tails(values)
        tail = np.where(sides < 0, below, above)
        if (underflowed := np.isneginf(tail) & (sides != 0)).any():
            # SciPy's tails underflow long before its densities, which then still show the way to a better fit.
            lower, upper = self.support()
            tail = np.where(underflowed & np.where(sides < 0, values > lower, values < upper), density, tail)
        return np.where(sides == 0, density, tail)

    def _tails(self, values: Floats) -> tuple[Floats, Floats]:
        """The log of the probabilities of lying strictly below and strictly above each value."""
        return self._call("logcdf", np.ceil(values) - 1 if self.is_discrete else values), self._call("logsf", values)

    @np.errstate(invalid="ignore")  # a datum that was not observed is NaN
    def normal_scores(self, values: Floats, sides: Floats | None = None) -> Floats:
        """Quantile residuals (Dunn and Smyth 1996). A count or a limit is put in the middle of its probability."""
        below, above = self._tails(values)
        if self.is_discrete:
            half = self.log_density(values) - np.log(2)
            middle = np.logaddexp(below, half), np.logaddexp(above, half)
        else:
            middle = below, above
        scores = np.where(middle[0] < middle[1], special.ndtri_exp(middle[0]), -special.ndtri_exp(middle[1]))
        if sides is not None:
            beyond = -sides * special.ndtri_exp(np.where(sides < 0, below, above) - np.log(2))
            scores = np.where(sides == 0, scores, beyond)
        if np.isinf(scores).any():  # a tail underflowed, and so far out the density is a good stand-in for it
            density = np.nan_to_num(self.log_density(values), neginf=0)  # a datum outside the support has none
            far = np.maximum(np.sqrt(2) * np.sqrt(np.abs(density)), LARGEST_SCORE)
            scores = np.where(np.isinf(scores), np.sign(scores) * far, scores)
        return scores

    def quantiles(self, levels: Floats) -> Floats:
        return self._call("ppf", levels)

    def draw(self, shape: tuple[int, ...], rng: np.random.Generator) -> Floats:
        """Of that shape for each member. They are NaN where the parameters are invalid."""
        shape = (self._members, *shape)
        # rvs is far quicker, but the newer interface lacks it, and it refuses invalid parameters and trials as floats.
        with suppress(AttributeError, TypeError, ValueError):
            return self._given.rvs(size=shape, random_state=rng).astype(float)
        return self.quantiles(rng.random(shape))
