"""An emulator of a model's outputs that is accurate near the runs which matter, and knows its own error."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from enkal.emulator.interpolant import Frame, Interpolant
from enkal.emulator.metric import Examples, Scales, learn, plain_scales
from enkal.linalg.backend import Floats, Indices

MOST_RUNS = 2000
"""An emulator is fitted to at most this many runs, since the cost grows with their cube."""

_MOST_RUNS_FOR_SCALES = 900
"""The search for length scales fits a dozen times, and so takes fewer."""

_LEAST_RELEVANCE = 0.1
"""Far runs keep some weight in that search, since only they show where else the model might fit."""

_NEGLIGIBLE_SQUARE = 1e-4
"""An error of a hundredth of the noise changes no answer."""

_WILD = 30
"""Outputs this many times further off than the relevant runs' would cause ripples there, if fitted as they are."""

_GAIN_FOR_SQUASHING = 3
"""Squashing hides the way to other modes, so it must divide the left-out error by this much to be chosen."""


@dataclass(frozen=True, eq=False)
class Emulator:
    """An interpolant of outputs, each divided by its entry of `units`. `relevance` is that of its runs, best first."""

    interpolant: Interpolant
    units: Floats
    scales: Scales
    relevance: Floats

    def __call__(self, points: Floats) -> Floats:
        return self.interpolant(points) * self.units

    @property
    def typical_error(self) -> float:
        """The squared error of the relevant runs when left out, summed over the outputs."""
        squares = np.square(self.interpolant.left_out_errors * self.units).sum(axis=1)
        return float(np.average(np.sqrt(squares), weights=self.relevance)) ** 2

    def squared_error(self, points: Floats) -> Floats:
        """What it expects in the interpolant: the predictive variance, scaled by the errors of the nearest runs."""
        variance, kernel = self.interpolant.uncertainty(points)
        nearness = np.square(1 / (kernel**2 - 1 + 1e-9))
        errors = self.interpolant.left_out_errors
        ratios = np.vecdot(errors, errors) / self.interpolant.left_out_variance
        return variance * (nearness @ ratios) / nearness.sum(axis=1)

    @cached_property
    def error_axes(self) -> tuple[Floats, Floats]:
        """The share of the squared error along each principal axis of the left-out errors, and those axes."""
        errors = self.interpolant.left_out_errors
        squares = np.vecdot(errors, errors) + 1e-300
        directions = errors * np.sqrt(self.relevance / squares)[:, None]
        sizes, axes = np.linalg.eigh(directions.T @ directions / self.relevance.sum())
        return np.maximum(sizes, 0), axes


def fit_emulator(
    points: Floats, outputs: Floats, units: Floats, relevance: Floats, reach: float, frame: Frame, starts: list[Scales]
) -> Emulator:
    """`outputs` are measured from the data. Divided by `units`, those of the relevant runs are shorter than `reach`.

    `frame` is that of the region where accuracy matters, and the search for length scales begins at `starts`.
    """
    values = outputs / units
    lengths = np.linalg.norm(values, axis=1)
    loosely = max(_WILD * reach, float(np.quantile(lengths, 0.75)))
    loose, tight = (_squashed(points, values, relevance, limit) for limit in (loosely, reach))
    starts = starts + plain_scales(points.shape[1])
    subset = thinned(relevance, _MOST_RUNS_FOR_SCALES)
    examples = loose
    if lengths.max() > reach:
        loose_error, tight_error = (each.taken(subset).error(frame, starts[0]) for each in (loose, tight))
        examples = tight if _GAIN_FOR_SQUASHING * tight_error < loose_error else loose
    scales = learn(examples.taken(subset), frame, starts, _NEGLIGIBLE_SQUARE)
    return Emulator(examples.fit(frame, scales), units, scales, relevance)


def thinned(relevance: Floats, most: int) -> Indices:
    """At most `most` runs, spread evenly over the relevant ones and fifty times more thinly over the rest."""
    if len(relevance) <= most:
        return np.arange(len(relevance))
    lower, upper = 0.0, 1e3
    for _ in range(40):
        rate = (lower + upper) / 2
        shares = np.minimum(rate * (relevance + 1 / 50), 1)
        lower, upper = (rate, upper) if shares.sum() < most else (lower, rate)
    return np.flatnonzero(np.diff(np.ceil(np.cumsum(shares) - 1e-9), prepend=0))[:most]


def _squashed(points: Floats, values: Floats, relevance: Floats, limit: float) -> Examples:
    """Values longer than `limit` are shortened and fitted loosely. They still say "not here", and cause no ripples."""
    excess = np.maximum(np.linalg.norm(values, axis=1) / limit, 1)
    return Examples(
        points,
        values * ((1 + np.log(excess)) / excess)[:, None],
        np.maximum(relevance, _LEAST_RELEVANCE),
        np.square(np.log(excess) / 10),
    )
