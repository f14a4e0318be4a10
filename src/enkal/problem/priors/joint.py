"""Values that limit each other: fractions of a whole, and values in order. Each score places one, given the last."""

from typing import Any

import numpy as np
from scipy import special, stats

from enkal.errors import InputError, whole_number
from enkal.linalg.backend import Floats
from enkal.problem.priors.distributions import LARGEST_SCORE, independent_entry


class Fractions:
    """A Dirichlet distribution. Each fraction takes a share of what the earlier ones left, with a beta distribution."""

    def __init__(self, name: str, concentrations: Floats) -> None:
        if len(concentrations) < 2:
            raise InputError(f"{name} needs two or more fractions")
        self._concentrations = concentrations.astype(float)
        self.shape: tuple[int, ...] = concentrations.shape
        self.size = len(concentrations) - 1
        own, later = self._concentrations[:-1], _tail_sums(self._concentrations)[1:]
        self._taken = independent_entry(name, stats.beta(own, later))
        self._left = independent_entry(name, stats.beta(later, own))  # one minus a share near 1 would be round-off

    def values(self, coordinates: Floats) -> Floats:
        fractions = np.ones((len(coordinates), *self.shape))
        fractions[:, 1:] = np.cumprod(self._left.values(-coordinates), axis=1)
        fractions[:, :-1] *= self._taken.values(coordinates)
        return np.maximum(fractions, np.finfo(float).tiny)

    def scores(self, values: Floats) -> Floats:
        return self._taken.scores((values / np.maximum(_tail_sums(values), np.finfo(float).tiny))[:, :-1])

    def identity(self) -> Any:
        return ["dirichlet", self._concentrations]


def _tail_sums(rows: Floats) -> Floats:
    return np.cumsum(rows[..., ::-1], axis=-1)[..., ::-1]


class Ordered:
    """`size` independent draws from one distribution, sorted from the least to the greatest.

    It suits change points, the depths of layers, and components that could otherwise trade places.

    Args:
        distribution: A continuous SciPy distribution of one number.
        size: The number of values.
    """

    def __init__(self, distribution: Any, size: int) -> None:
        self._each = independent_entry("the distribution of Ordered", distribution)
        if self._each.shape:
            raise InputError(
                "Ordered takes the distribution of one number, and a size. To keep values with different priors in "
                "order, give the problem an ek.LinearConstraint"
            )
        self.size = whole_number("size", size, 2)
        self.shape: tuple[int, ...] = (self.size,)
        self._to_place = np.arange(self.size, 0, -1)

    def values(self, coordinates: Floats) -> Floats:
        """The least of k uniform draws leaves a share U^(1/k) above it, in which the others are uniform again."""
        log_above = np.cumsum(special.log_ndtr(-coordinates) / self._to_place, axis=1)
        scores = np.clip(-special.ndtri_exp(log_above), -LARGEST_SCORE, LARGEST_SCORE)
        return self._each.values(scores).reshape(coordinates.shape)

    def scores(self, values: Floats) -> Floats:
        log_above = special.log_ndtr(-self._each.scores(values.ravel()).reshape(values.shape))
        log_shares = np.minimum(np.diff(log_above, axis=1, prepend=0) * self._to_place, 0)
        return np.clip(-special.ndtri_exp(log_shares), -LARGEST_SCORE, LARGEST_SCORE)

    def identity(self) -> Any:
        return ["ordered", self._each.identity(), self.size]
