"""Comparing an emulated posterior with fresh runs of the real model, by importance weights."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from enkal.core.weights import effective_size, normalised
from enkal.linalg.backend import Floats, Indices

LARGEST_SHIFT = 0.2
"""In sds: two posteriors whose marginals are this close would lead nobody to different conclusions."""

FEWEST_CHECKED = 30
"""With fewer draws, a region of a tenth of the mass would escape them all one time in twenty."""

_LEVELS = np.array([0.05, 0.25, 0.5, 0.75, 0.95])

_SPREAD_IN_QUANTILES = 0.6
"""A change v in the relative variance moves those quantiles by v / 2 times their root mean square score, 1.12."""

_UNEVEN = 4
"""The shape of the weights' tail says nothing until the largest is this many times the mean."""


def positions(points: Floats, sample: Floats) -> Floats:
    """Where each coordinate of `points` lies in the marginal of `sample`, as a normal score."""
    ranks = [np.searchsorted(np.sort(column), values) for column, values in zip(sample.T, points.T, strict=True)]
    return special.ndtri((np.column_stack(ranks) + 1) / (len(sample) + 2))


def distance(first: Floats, second: Floats) -> float:
    """How far apart two samples' worst marginals are, in standard deviations, over five quantiles."""
    gaps = positions(np.quantile(second, _LEVELS, axis=0), first) - special.ndtri(_LEVELS)[:, None]
    return float(np.sqrt(np.mean(gaps**2, axis=0)).max())


def pareto_k(weights: Floats) -> float:
    """The shape of a generalised Pareto fit to the largest weights (Zhang and Stephens 2009).

    It is drawn towards 0.5 with the weight of ten draws, which steadies it for few (Vehtari et al. 2024).
    """
    size = int(min(0.2 * len(weights), 3 * np.sqrt(len(weights))))
    ordered = np.sort(weights)
    tail = ordered[-size:] - ordered[-size - 1]
    if size < 5 or tail[size // 4] <= 0:
        return 0.0
    count = 30 + int(np.sqrt(size))
    rates = 1 / tail[-1] + (1 - np.sqrt(count / (np.arange(count) + 0.5))) / (3 * tail[size // 4])
    shapes = np.log1p(-rates[:, None] * tail).mean(axis=1)
    rate = normalised(size * (np.log(-rates / shapes) - shapes - 1)) @ rates
    return float(np.log1p(-rate * tail).sum() + 10 * 0.5) / (size + 10)


@dataclass(frozen=True)
class Check:
    """`shift` bounds how far importance weights from `runs` fresh runs would move a marginal, in its sds.

    It includes twice its `standard_error`.
    """

    runs: int
    shift: float
    standard_error: float
    effective: float
    pareto_k: float

    @property
    def is_heavy_tailed(self) -> bool:
        """Whether a weighted mean of so many runs cannot be trusted, by the limit of Vehtari et al. (2024)."""
        return bool(self.pareto_k > min(0.7, 1 - 1 / np.log10(max(self.runs, 10))))

    @property
    def has_passed(self) -> bool:
        return self.runs >= FEWEST_CHECKED and self.shift < LARGEST_SHIFT and not self.is_heavy_tailed

    @property
    def weights(self) -> str:
        """How even they are, for a verdict."""
        tail = f", Pareto k {self.pareto_k:.2f}" if self.pareto_k else ""
        return f"effective size {self.effective:.0f}{tail}"


def check(log_ratios: Floats, scores: Floats, batches: Indices, expected_error: float) -> Check:
    """`log_ratios` are of the true to the emulated density, at draws whose `positions` are `scores`.

    The weights' covariance with a score and with its square gives the shift in a marginal's mean and spread. Its
    standard error falls with the weights' own spread, so a good emulator is confirmed by few runs. That spread
    is taken to be at least `expected_error`, the emulator's own estimate, in case the draws missed a bad region.
    Each of `batches` had its own emulator, so its weights are normalised by themselves.
    """
    weights = np.zeros(len(log_ratios))
    for batch in np.unique(batches):
        rows = batches == batch
        if not np.isfinite(log_ratios[rows]).any():
            return Check(len(weights), np.inf, np.inf, 0.0, np.inf)
        weights[rows] = normalised(log_ratios[rows]) * rows.mean()
    excess = weights - 1 / len(weights)
    shifts = np.hypot(excess @ scores, _SPREAD_IN_QUANTILES * (excess @ (scores**2 - 1)))
    standard_error = max(float(np.linalg.norm(excess)), expected_error / np.sqrt(len(weights)))
    tail = pareto_k(weights) if weights.max() * len(weights) > _UNEVEN else 0.0
    return Check(len(weights), float(shifts.max() + 2 * standard_error), standard_error, effective_size(weights), tail)
