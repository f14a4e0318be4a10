"""A Gaussian prior that is fitted to `Draws`, for a method that needs a density.

The sample covariance of J realisations has rank J - 1, and correlations that err by 1 / sqrt(J) however far apart two
values lie. Multiplying it by a taper, entry by entry, mends both (Houtekamer and Mitchell 2001). The taper is the one
with which some of the realisations best predict the correlations of the others. It may be none.
"""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import TypeAlias

import numpy as np
from scipy import linalg, spatial, stats

from enkal.linalg.backend import Floats, Indices, blocks
from enkal.linalg.localization.neighbours import gaspari_cohn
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

_FOLDS, _JUDGED_VALUES = 5, 600
_REACHES = 2.0 ** np.arange(-5, 1.1, 0.5)
"""Where a taper by distance falls to 0, as a share of the diagonal of the positions' box."""

_KEPT_SHARES = (0.0, 0.2, 0.5, 1.0)
"""What a taper by correlation leaves of a weak one. All of it is no taper."""

_NUGGET = 1e-8
"""Added to the correlation of each value with itself, against round-off."""

Taper: TypeAlias = Callable[[Floats, Indices, Indices], Floats]
"""From the correlations of some values with some others, and which those are, to their weights."""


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
        taper = _best_taper(standard, None if positions is None else positions[self._varying])
        self.root, self._own_scores = _factored(standard, taper)
        self.tapered = taper is not None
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


def _by_correlation(kept: float, correlations: Floats, rows: Indices, columns: Indices) -> Floats:
    return kept + (1 - kept) * correlations**2


def _by_distance(positions: Floats, correlations: Floats, rows: Indices, columns: Indices) -> Floats:
    return gaspari_cohn(spatial.distance.cdist(positions[rows], positions[columns]))


def _tapers(positions: Floats | None) -> Iterator[Taper | None]:
    """Each is positive definite, and so by Schur's theorem is its product with a covariance."""
    for kept in reversed(_KEPT_SHARES):
        yield None if kept == 1 else partial(_by_correlation, kept)
    if positions is not None and positions.shape[1] <= 3 and (diagonal := np.linalg.norm(np.ptp(positions, axis=0))):
        yield from (partial(_by_distance, positions / (reach * diagonal)) for reach in _REACHES)


def _best_taper(standard: Floats, positions: Floats | None) -> Taper | None:
    """By the squared error of the covariances between some of the values, in cross-validation."""
    judged = np.random.default_rng(0).permutation(standard.shape[1])[:_JUDGED_VALUES]
    standard, tapers = standard[:, judged], list(_tapers(positions))
    errors = np.zeros(len(tapers))
    for fold in range(_FOLDS):
        held_out = np.arange(len(standard)) % _FOLDS == fold
        fitted = standard[~held_out] - standard[~held_out].mean(axis=0)
        covariances, wanted = fitted.T @ fitted / (len(fitted) - 1), np.cov(standard[held_out], rowvar=False)
        sd = np.sqrt(covariances.diagonal() + _NUGGET)
        correlations = covariances / sd / sd[:, None]
        for index, taper in enumerate(tapers):
            weights = 1.0 if taper is None else taper(correlations, judged, judged)
            errors[index] += np.square(weights * covariances - wanted).sum()
    return tapers[int(errors.argmin())]


def _factored(standard: Floats, taper: Taper | None) -> tuple[Floats, Floats]:
    """A root R of the tapered correlations R'R, and the scores of the realisations."""
    members, count = standard.shape
    if taper is None:
        left, singular, right = np.linalg.svd(standard / math.sqrt(members - 1), full_matrices=False)
        kept = singular > np.sqrt(np.finfo(float).eps) * singular[0]
        return singular[kept, None] * right[kept], math.sqrt(members - 1) * left[:, kept]
    matrix, every = standard.T @ standard / (members - 1), np.arange(count)
    for rows in blocks(count, count):
        matrix[rows] *= taper(matrix[rows], every[rows], every)
    matrix[np.diag_indices(count)] += _NUGGET
    root = linalg.cholesky(matrix.T, overwrite_a=True)
    return root, linalg.solve_triangular(root, standard.T, trans="T").T
