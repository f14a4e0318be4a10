"""A Gaussian prior that is fitted to `Draws`, for a method that needs a density."""

import math

import numpy as np
from scipy import stats

from enkal.linalg.backend import Floats
from enkal.linalg.localization.correlations import best_estimate, factored
from enkal.problem.layout import Layout
from enkal.problem.priors.draws import Draws
from enkal.problem.priors.prior import Prior, centred_scores

MOST_VALUES = 4500
"""Their covariance is held whole and factored, which at this size takes 160 MB and a second or two."""

FEWEST_REALISATIONS, MOST_REALISATIONS = 30, 1000

_SKEWNESS, _KURTOSIS = 0.5, 0.6
"""Realisations count as Gaussian while their values' skewness and excess kurtosis are typically within these, beyond
sampling error. A uniform distribution has a kurtosis of -1.2, and a log-normal one of sd 20% a skewness of 0.6."""

_UNRELATED_VALUES = 25
"""However many values a field has, it may have no more than this many that are unrelated."""


def _realisations(prior: Prior) -> dict[str, Draws]:
    return {key: entry for key, entry in prior.entries.items() if isinstance(entry, Draws)}


def _side_by_side(draws: dict[str, Draws]) -> Floats:
    return np.hstack([each.array.reshape(each.members, -1) for each in draws.values()], dtype=float)


def can_be_fitted(prior: Prior) -> bool:
    """Whether the prior's `Draws` are few enough to fit, enough to fit to, and Gaussian as far as they show."""
    draws, members = _realisations(prior), prior.members or 0
    count = sum(math.prod(each.shape) for each in draws.values())
    if count > MOST_VALUES or not FEWEST_REALISATIONS <= members <= MOST_REALISATIONS:
        return False
    for key in draws:
        values = _side_by_side({key: draws[key]})
        values = (values - values[0])[:, np.ptp(values, axis=0) > 0]
        if not values.size:
            return False
        skewness, kurtosis = np.median(stats.skew(values)), np.median(stats.kurtosis(values, bias=False))
        # Two standard errors of the skewness. Those of the kurtosis are twice as large.
        allowance = 2 * math.sqrt(6 / members / min(values.shape[1], _UNRELATED_VALUES))
        if abs(skewness) > _SKEWNESS + allowance or abs(kurtosis) > _KURTOSIS + 2 * allowance:
            return False
    return True


class FittedPrior(Prior):
    """`prior`, with all its `Draws` as one Gaussian: mean + sd * (z @ root), whose scores z come last."""

    def __init__(self, prior: Prior) -> None:
        vars(self).update(vars(prior), _draws={})
        self._fitted = _realisations(prior)
        self._movers = {key: entry for key, entry in prior.entries.items() if key not in self._fitted}
        self._places = Layout({key: each.shape for key, each in self._fitted.items()}, "parameter").slices
        values = _side_by_side(self._fitted)
        self._varying = np.flatnonzero(np.ptp(values, axis=0) > 0)
        self._mean, self._sd = values[0].copy(), values[:, self._varying].std(axis=0, ddof=1)
        self._mean[self._varying] = values[:, self._varying].mean(axis=0)
        standard = (values - self._mean)[:, self._varying] / self._sd
        positions = _positions(self._fitted)
        estimate = best_estimate(standard, None if positions is None else positions[self._varying])
        self.root, self._own_scores = factored(standard, estimate)
        self.tapered = estimate is not None
        self.size = self.scored.size + len(self.root)

    @property
    def dimension(self) -> int:
        return self.size

    def initial(self, members: int, rng: np.random.Generator) -> Floats:
        """The realisations themselves."""
        return np.hstack([centred_scores(members, self.scored.size, rng), self._own_scores])

    def _unclipped(self, points: Floats) -> dict[str, Floats]:
        values, flat = super()._unclipped(points), np.tile(self._mean, (len(points), 1))
        flat[:, self._varying] += self._sd * (points[:, self.scored.size :] @ self.root)
        for key, draws in self._fitted.items():
            part = flat[:, self._places[key]].astype(draws.array.dtype)
            values[key] = (part if draws.bounds is None else np.clip(part, *draws.bounds)).reshape(-1, *draws.shape)
        return {key: values[key] for key in self.entries}


def _positions(draws: dict[str, Draws]) -> Floats | None:
    """Those that were given, or else the indices of arrays that all have one shape."""
    given = [each.coords for each in draws.values() if each.coords is not None]
    if len(given) == len(draws) and len({coords.shape[1] for coords in given}) == 1:
        return np.vstack(given)
    shape, *others = {each.shape for each in draws.values()}
    if others or not shape:
        return None
    return np.tile(np.indices(shape, float).reshape(len(shape), -1).T, (len(draws), 1))
