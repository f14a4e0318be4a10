"""Whole numbers and categories. Each value owns an interval of scores, with that value's probability."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
from scipy import special, stats

from enkal.errors import InputError
from enkal.linalg.backend import Floats, host_floats
from enkal.problem.priors.distributions import LARGEST_SCORE, Marginals, WithinReach
from enkal.problem.priors.quantiles import from_tails


class Discrete(Marginals):
    """A discrete SciPy distribution. The model gets integers if all of its values are whole."""

    continuous = False
    names: tuple[str, ...] = ()

    def __init__(self, name: str, distribution: Any) -> None:
        if isinstance(distribution, stats.rv_discrete) and not hasattr(distribution, "xk"):
            raise InputError(f"{name} is a family of distributions. Give its parameters, as in stats.poisson(3)")
        self._distribution = distribution
        frozen = hasattr(distribution, "ppf")
        tails = (distribution.ppf, distribution.isf) if frozen else (distribution.icdf, distribution.iccdf)
        with np.errstate(all="ignore"):
            lower, upper, median = np.broadcast_arrays(*distribution.support(), tails[0](0.5))
        if (lower == upper).any():
            raise InputError(f"{name} has only one value. Leave it out of the prior, and set it in the model")
        # Wider than the support, so that values stay on its edges.
        super().__init__(name, WithinReach(partial(from_tails, *tails)), (lower - 1, upper + 1), None)
        self._listed = getattr(getattr(distribution, "dist", distribution), "xk", ())
        self.is_whole = not np.any(np.append(self._listed, median) % 1)

    def for_model(self, values: Floats) -> Any:
        return values.astype(np.int64) if self.is_whole else values

    def scores(self, values: Floats) -> Floats:
        """The median of the scores that give each value."""
        shares = self._distribution.cdf(values) - self._distribution.pmf(values) / 2
        return np.clip(special.ndtri(shares), -LARGEST_SCORE, LARGEST_SCORE).reshape(-1, self.size)

    def identity(self) -> Any:
        """Quantiles would not tell two close probabilities apart."""
        values = self.values(np.outer(np.linspace(-3, 3, 25), np.ones(self.size)))
        return ["discrete", self.names, self._listed, values, [f"{score:.9g}" for score in self.scores(values).flat]]


class Categorical(Discrete):
    """One of a few alternatives.

    Args:
        values: Numbers, of which the model gets one. Or names: the model then gets a name's position, counted from 0,
            and the summary shows the name. A dict gives the probability of each, in place of `probabilities`.
        probabilities: They are equal by default, and are scaled to add up to 1.
    """

    def __init__(self, values: Any, probabilities: Any = None) -> None:
        if isinstance(values, Mapping) and probabilities is None:
            probabilities = list(values.values())
        listed = list(values) if isinstance(values, Mapping) or np.ndim(values) == 1 else []
        if len(listed) < 2 or len(set(listed)) < len(listed):
            raise InputError(f"Categorical needs a list of two or more different values, not {values!r}")
        if all(isinstance(value, str) for value in listed):
            self.names, listed = tuple(map(str, listed)), list(range(len(listed)))
        numbers = host_floats("the values of Categorical, unless all are names,", listed)
        weights = np.ones(len(listed)) if probabilities is None else host_floats("probabilities", probabilities)
        if weights.shape != numbers.shape or not (np.isfinite(weights + numbers) & (weights > 0)).all():
            raise InputError(f"Categorical needs finite values, and a probability above zero for each of {len(listed)}")
        super().__init__("Categorical", stats.rv_discrete(values=(numbers, weights / weights.sum())))
