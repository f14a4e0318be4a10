"""The correlations of many values, from few realisations.

The sample correlations of J realisations have rank J - 1, and err by 1 / sqrt(J) however far apart two values lie.
Multiplying them by a taper, entry by entry, mends both (Houtekamer and Mitchell 2001). Patterns that reach everywhere
would be cut too, so the leading principal components are left whole (Fan, Liao and Mincheva 2013). The taper and the
number of those are the ones that make held-out realisations most likely. Every taper is positive semidefinite, and so
by Schur's theorem is its product with a covariance.
"""

import math
from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np
from scipy import linalg, spatial

from enkal.linalg.backend import Floats, Indices, blocks
from enkal.linalg.localization.neighbours import gaspari_cohn

_FOLDS, _JUDGED_VALUES, _JUDGING_NOISE = 5, 200, 0.05
"""Each fold is judged on so many of the values, as if measured with errors of this share of their variance."""

_REACHES = 2.0 ** np.arange(-5, 1.1, 0.5)
"""Where a taper by distance falls to 0, as a share of the diagonal of the positions' box."""

_STEPS = (1, 2, 4, 8)
"""How many links apart two values may be from one that they share."""

_WHOLE = (0, 1, 2, 3, 5, 8, 12, 18)
"""The numbers of leading components that are tried."""

_CHANCE = 9.0
"""Unrelated values have a squared correlation of over this / J about three times in a thousand."""

_NUGGET = 1e-8
"""Added to the correlation of each value with itself, against round-off."""


@dataclass(frozen=True, eq=False)
class Taper:
    """By `positions`, in units of its reach. Or by `steps` along links; with none, each value is on its own."""

    positions: Floats | None = None
    steps: int = 0


@dataclass(frozen=True, eq=False)
class Estimate:
    """`whole` leading components, and the rest tapered."""

    taper: Taper
    whole: int


class _Sample:
    """Realisations as rows, whose values each have a variance of about 1."""

    def __init__(self, rows: Floats) -> None:
        self.mean = rows.mean(axis=0)
        self._anomalies = (rows - self.mean) / math.sqrt(len(rows) - 1)
        self.components = np.linalg.eigh(self._anomalies @ self._anomalies.T)[1][:, ::-1].T @ self._anomalies
        """Largest first. Their products add up to the covariance."""

    @cached_property
    def _links(self) -> Floats:
        """Each squared correlation, as far as it exceeds chance."""
        unit = (self._anomalies / (np.linalg.norm(self._anomalies, axis=0) + _NUGGET)).astype(np.float32)
        links = np.square(unit.T @ unit)
        links -= _CHANCE / len(unit)
        np.maximum(links, 0, out=links)
        np.fill_diagonal(links, 1)
        return links

    def weights(self, taper: Taper, values: Indices) -> Floats:
        """Without positions, two values are near if they are linked to the same others.

        That rests on many correlations, so it is far steadier than their own. It also falls smoothly from 1, as a
        taper must if a smooth field is to stay so.
        """
        if taper.positions is not None:
            weights, places = np.empty((len(values),) * 2), taper.positions[values]
            for rows in blocks(len(values), len(values)):
                weights[rows] = gaspari_cohn(spatial.distance.cdist(places[rows], places))
            return weights
        if not taper.steps:
            return np.eye(len(values))
        links = self._links
        if len(values) * taper.steps > len(links):  # squaring the whole is then less work
            reached = np.linalg.matrix_power(links, taper.steps)[values].astype(float)
        else:
            reached = reduce(np.matmul, [links] * (taper.steps - 1), links[values]).astype(float)
        reached /= np.linalg.norm(reached, axis=1, keepdims=True)
        return reached @ reached.T

    def covariance(self, weights: Floats, whole: int, values: Indices) -> Floats:
        leading, rest = np.split(self.components[:, values], [whole])
        covariance = rest.T @ rest
        covariance *= weights
        covariance += leading.T @ leading
        return covariance


def best_estimate(standard: Floats, positions: Floats | None) -> Estimate | None:
    """For standardised realisations. It is None if their sample correlations do best as they are."""
    tapers = [Taper(steps=steps) for steps in (0, *_STEPS)]
    if positions is not None and positions.shape[1] <= 3 and (diagonal := np.linalg.norm(np.ptp(positions, axis=0))):
        tapers += [Taper(positions / (reach * diagonal)) for reach in _REACHES]
    rng, surprises, untapered = np.random.default_rng(0), np.zeros((len(tapers), len(_WHOLE))), 0.0
    for fold in range(_FOLDS):
        held_out = np.arange(len(standard)) % _FOLDS == fold
        values = rng.permutation(standard.shape[1])[:_JUDGED_VALUES]
        sample = _Sample(standard[~held_out])
        judges = (standard[held_out] - sample.mean)[:, values]
        untapered += _surprise(sample.covariance(np.ones(1), 0, values), judges)
        for row, taper in zip(surprises, tapers, strict=True):
            weights = sample.weights(taper, values)
            row += [_surprise(sample.covariance(weights, whole, values), judges) for whole in _WHOLE]
    best, whole = np.unravel_index(surprises.argmin(), surprises.shape)
    return Estimate(tapers[best], _WHOLE[whole]) if surprises.min() < untapered - 1 else None


def _surprise(covariance: Floats, rows: Floats) -> float:
    """Twice minus the log-likelihood of `rows`."""
    factor = np.linalg.cholesky(covariance + _JUDGING_NOISE * np.eye(len(covariance)))
    squares = np.square(linalg.solve_triangular(factor, rows.T, lower=True, check_finite=False)).sum()
    return float(squares + 2 * len(rows) * np.log(factor.diagonal()).sum())


def factored(standard: Floats, estimate: Estimate | None) -> tuple[Floats, Floats]:
    """A root R of the estimated correlations R'R, and the scores z of the realisations z R."""
    members, count = standard.shape
    if estimate is None:
        left, singular, right = np.linalg.svd(standard / math.sqrt(members - 1), full_matrices=False)
        kept = singular > np.sqrt(np.finfo(float).eps) * singular[0]
        return singular[kept, None] * right[kept], math.sqrt(members - 1) * left[:, kept]
    sample, every = _Sample(standard), np.arange(count)
    matrix = sample.covariance(sample.weights(estimate.taper, every), estimate.whole, every)
    matrix[np.diag_indices(count)] += _NUGGET
    root = linalg.cholesky(matrix.T, overwrite_a=True)
    return root, linalg.solve_triangular(root, standard.T, trans="T").T
