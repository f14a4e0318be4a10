"""An emulator of a model's outputs that is accurate near the runs which matter, and knows its own error."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from enkal.emulator.interpolant import Frame, Interpolant
from enkal.emulator.metric import Examples, Scales, learn, plain_scales
from enkal.linalg.backend import Floats, Indices

MOST_RUNS = 2000
"""An emulator is fitted to at most this many runs, since the cost grows with their cube."""

_RUNS_FOR_SCALES, _MORE_FOR_EACH, _MOST_RUNS_FOR_SCALES = 200, 30, 900
"""The search for length scales fits a dozen times, and so takes fewer: more with each parameter, up to the last."""

_LEAST_RELEVANCE = 0.1
"""Far runs keep some weight in that search, since only they show where else the model might fit."""

_NEGLIGIBLE_SQUARE = 1e-4
"""An error of a hundredth of the noise changes no answer."""

_WILD = 30
"""Outputs this many times further off than the relevant runs' would cause ripples there, if fitted as they are."""

_GAIN_FOR_SQUASHING = 3
"""Squashing hides the way to other modes, so it must divide the left-out error by this much to be chosen."""

_RESOLVED = 0.1
"""An emulator that predicts all but this share of its runs' variance would show a place that fits far better."""

_MOST_LOG_STRETCH = 30.0
"""Extrapolation is cut off here, so that squares of outputs stay finite."""

_RIPPLE = 1.0
"""The logarithm of the stretch is 0 near the relevant runs, but for ripples that are smaller than this."""


@dataclass(frozen=True, eq=False)
class Emulator:
    """Outputs as `units` times a squashed vector times a stretch. `relevance` is that of its runs, best first.

    The interpolant's last column is the logarithm of the stretch, which undoes the squashing. Without it, far places
    would seem only mediocre, and under heavy tails or an unknown noise their volume would outweigh a sharp peak.
    """

    interpolant: Interpolant
    units: Floats
    scales: Scales
    relevance: Floats

    def __call__(self, points: Floats) -> Floats:
        squashed, stretch = self.parts(points)
        return squashed * stretch[:, None] * self.units

    def parts(self, points: Floats) -> tuple[Floats, Floats]:
        """The squashed outputs in units of `units`, and their stretch."""
        return _parts(self.interpolant(points))

    def with_pull_back(self, points: Floats) -> tuple[Floats, Callable[[Floats], Floats]]:
        """The outputs, and the map from a function's gradient in them to its gradient in the points."""
        interpolant, batches = self.interpolant, list(self.interpolant.batches(points))
        values, kernels = zip(*(interpolant.with_kernel(points[rows]) for rows in batches), strict=True)
        squashed, stretch = _parts(np.vstack(values))
        outputs = squashed * stretch[:, None] * self.units

        def pull_back(gradient: Floats) -> Floats:
            by_values = np.column_stack(
                [gradient * stretch[:, None] * self.units, np.vecdot(gradient, outputs) * (stretch > 1)]
            )
            pairs = zip(batches, kernels, strict=True)
            return np.vstack([interpolant.pull_back(points[rows], kernel, by_values[rows]) for rows, kernel in pairs])

        return outputs, pull_back

    @property
    def _errors(self) -> Floats:
        """Those of the squashed outputs, for each run when it is left out."""
        return self.interpolant.left_out_errors[:, :-1]

    def left_out(self) -> tuple[Floats, Floats]:
        """The squashed outputs of its runs, and what it predicts for each from all the others."""
        fitted = self.interpolant.values[:, :-1]
        return fitted * self.units, (fitted - self._errors) * self.units

    @property
    def typical_error(self) -> float:
        """The squared error of the relevant runs when left out, summed over the outputs."""
        squares = np.square(self._errors * self.units).sum(axis=1)
        return float(np.average(np.sqrt(squares), weights=self.relevance)) ** 2

    @property
    def unexplained(self) -> float:
        """The share of the variance among all of its runs, near and far, that it fails to predict."""
        squashed = self.parts(self.interpolant.points)[0]
        return float(np.square(self._errors).mean(axis=0).sum() / max(squashed.var(axis=0).sum(), 1e-300))

    @cached_property
    def is_resolved(self) -> bool:
        """Whether it follows the model over the whole prior."""
        return self.unexplained < _RESOLVED

    def squared_error(self, points: Floats) -> Floats:
        """What it expects in the squashed outputs: the predictive variance, scaled by the nearest runs' errors."""
        variance, kernel = self.interpolant.uncertainty(points)
        nearness = np.square(1 / (kernel**2 - 1 + 1e-9))
        ratios = np.vecdot(self._errors, self._errors) / self.interpolant.left_out_variance
        return variance * (nearness @ ratios) / nearness.sum(axis=1)

    @cached_property
    def error_axes(self) -> tuple[Floats, Floats]:
        """The share of the squared error along each principal axis of the left-out errors, and those axes."""
        squares = np.vecdot(self._errors, self._errors) + 1e-300
        directions = self._errors * np.sqrt(self.relevance / squares)[:, None]
        sizes, axes = np.linalg.eigh(directions.T @ directions / self.relevance.sum())
        return np.maximum(sizes, 0), axes


def _parts(values: Floats) -> tuple[Floats, Floats]:
    return values[:, :-1], np.exp(np.clip(values[:, -1] - _RIPPLE, 0, _MOST_LOG_STRETCH))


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
    subset = thinned(relevance, min(_RUNS_FOR_SCALES + _MORE_FOR_EACH * points.shape[1], _MOST_RUNS_FOR_SCALES))
    examples = loose
    if lengths.max() > reach:
        loose_error, tight_error = (each.taken(subset).error(frame, starts[0]) for each in (loose, tight))
        examples = tight if _GAIN_FOR_SQUASHING * tight_error < loose_error else loose
        if lengths.max() > loosely:  # squashing would bend a model that is linear, or nearly so
            whole = _squashed(points, values, relevance, np.inf)
            if whole.taken(subset).error(frame, starts[0]) < min(loose_error, tight_error):
                examples = whole
    scales = learn(examples.taken(subset), frame, starts, _NEGLIGIBLE_SQUARE)
    log_stretch = np.log((lengths + 1e-300) / (np.linalg.norm(examples.values, axis=1) + 1e-300))
    examples = replace(examples, values=np.column_stack([examples.values, log_stretch]))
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
