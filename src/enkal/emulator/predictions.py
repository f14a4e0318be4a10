"""Outputs and forecasts at posterior draws, emulated from the runs near them."""

from collections.abc import Iterator

import numpy as np

from enkal.emulator.interpolant import Frame, Interpolant, Multiquadric
from enkal.emulator.metric import Examples, Scales, learn, plain_scales
from enkal.emulator.reduction import principal
from enkal.linalg.backend import Flags, Floats, Indices, blocks

ROUGH_FORECAST = 0.3
"""An emulator's error of this share of a forecast's sd widens it by 5%, which shows in its intervals."""

_MOST_RUNS = 700
_MOST_SINGLY = 4
_MOST_PATTERNS = 8

_MOST_FOR_SCALES = 5000
"""Columns from which one group's length scales are learned. More would cost memory and tell nothing new."""

_BLOCK_SIZE = 2**21
"""Numbers that are emulated at once, so that the working arrays stay small beside the outputs themselves."""

_MOST_NUMBERS, _FEWEST_DRAWS = 50_000_000, 1000
"""A result's predictions take up to 400 MB. A thousand draws still give a posterior mean to 0.03 sd."""


def kept_draws(draws: int, outputs: int, rng: np.random.Generator) -> Indices:
    """Which of its draws a result holds, if each has that many emulated outputs: all, or a random choice that fits."""
    most = max(_MOST_NUMBERS // outputs, _FEWEST_DRAWS)
    return np.arange(draws) if draws <= most else np.sort(rng.choice(draws, most, replace=False))


def emulate_outputs(
    points: Floats, values: Floats, draws: Floats, groups: list[Indices], rng: np.random.Generator, noisy: bool = True
) -> tuple[Floats, Floats]:
    """The outputs at `draws`, and each column's error, from 0 to 1, relative to its spread over them.

    Each group of columns gets length scales of its own, since a forecast may turn on a parameter that the data
    do not see. If `noisy`, the emulator's error is added, so an output that it cannot follow keeps its spread.
    A draw whose nearest run has no finite value for a column takes that value.
    """
    frame = Frame.of(draws)
    local, local_draws = frame(points), frame(draws)
    radii = np.linalg.norm(local, axis=1)
    fewest = 2 * local.shape[1] + 8
    edge = max(float(np.quantile(np.linalg.norm(local_draws, axis=1), 0.95)), np.sort(radii)[:fewest][-1])
    near = rng.permutation(np.flatnonzero(radii <= 2.5 * edge))
    near = near[np.argsort(radii[near] > edge, kind="stable")][:_MOST_RUNS]
    points, values, relevance = points[near], values[near], np.minimum(edge / (radii[near] + 1e-300), 1) ** 4
    finite = np.isfinite(values)
    outputs, errors = values[Multiquadric(local[near])(local_draws).argmin(axis=1)], np.ones(values.shape[1])
    for rows, columns in (part for group in groups for part in _parts(finite, group)):
        if rows.all() or relevance[rows].sum() >= fewest:
            shown = columns[:: -(-len(columns) // _MOST_FOR_SCALES)]
            emulator = _Emulator(points[rows], relevance[rows], frame, values[np.ix_(rows, shown)], draws, rng)
            for block in (columns[at] for at in blocks(len(columns), len(draws), _BLOCK_SIZE)):
                emulated, errors[block] = emulator.outputs(values[np.ix_(rows, block)], noisy)
                if not rows.all():
                    emulated, errors[block] = np.where(np.isfinite(outputs[:, block]), emulated, outputs[:, block]), 1
                outputs[:, block] = emulated
    return outputs, errors * finite.any(axis=0)


def _parts(finite: Flags, group: Indices) -> Iterator[tuple[Flags, Indices]]:
    """Sets of columns to fit together, with the runs in which they are finite."""
    if len(group) <= _MOST_SINGLY:
        yield from ((finite[:, column], np.array([column])) for column in group)
        return
    for _ in range(_MOST_PATTERNS):
        if group.size:
            rows = finite[:, group[np.argmax(finite[:, group].sum(axis=0))]]
            alike = (finite[:, group] == rows[:, None]).all(axis=0)
            yield rows, group[alike]
            group = group[~alike]


class _Emulator:
    """From runs at `points` to `draws`, for any columns of their outputs. Its length scales suit `examples`."""

    def __init__(
        self, points: Floats, relevance: Floats, frame: Frame, examples: Floats, draws: Floats, rng: np.random.Generator
    ) -> None:
        self._points, self._relevance, self._frame, self._draws = points, relevance, frame, draws
        self._scales = self._learned_scales(_in_logarithms(examples)[0])
        # Each draw borrows the left-out error of a run near it, so noise is added only where the emulator errs.
        fit = self._fit(examples[:, :1])
        variance, kernel = fit.uncertainty(draws)
        choices = min(len(points) - 1, 3)
        nearest = np.argpartition(kernel, choices, axis=1)
        self._donors = nearest[np.arange(len(draws)), rng.integers(choices, size=len(draws))]
        ratios = (variance + self._scales.nugget) / fit.left_out_variance[self._donors]
        self._error_scales = np.sqrt(np.minimum(ratios, 4))[:, None]

    def outputs(self, values: Floats, noisy: bool) -> tuple[Floats, Floats]:
        """At the draws, from these columns of the runs, and each column's error."""
        signs, (logs, logged) = np.sign(values[0]), _in_logarithms(values)
        if logged.any():  # the left-out errors decide whether logarithms are smoother
            both = np.hstack([logs[:, logged], values[:, logged]])
            in_logs, plain = np.hsplit(np.abs(self._fit(both).left_out_errors), 2)
            relative = np.minimum(plain / np.abs(values[:, logged]), 1e6)
            logged[logged] = self._relevance @ in_logs < self._relevance @ relative
        targets = np.where(logged, logs, values)
        fit = self._fit(targets - targets[0])
        noise = fit.left_out_errors[self._donors] * self._error_scales
        outputs = fit(self._draws)
        outputs += targets[0]
        if noisy:
            outputs += noise
        # Against the middle of the spread, which a long tail cannot inflate.
        low, high = np.quantile(outputs[:400], [0.16, 0.84], axis=0)
        errors = np.sqrt(np.mean(np.minimum(np.abs(noise[:400]), (high - low) / 2) ** 2, axis=0))
        errors /= np.maximum((high - low) / 2, 1e-300)
        outputs[:, logged] = signs[logged] * np.exp(np.minimum(outputs[:, logged], 700))
        return _like_the_runs(outputs, values), errors

    def _examples(self, values: Floats) -> Examples:
        return Examples(self._points, values, self._relevance, np.zeros(len(values)))

    def _fit(self, values: Floats) -> Interpolant:
        return self._examples(values).fit(self._frame, self._scales)

    def _learned_scales(self, values: Floats) -> Scales:
        changes, dimension = values - values[0], self._points.shape[1]
        typical = np.median(np.abs(changes[self._relevance >= self._relevance.max()]), axis=0)
        changes /= np.where(typical > 0, typical, np.abs(changes).max(axis=0) + 1e-300)
        few = principal(changes, np.sqrt(self._relevance), dimension, 0.01) / np.sqrt(values.shape[1])
        return learn(self._examples(few), self._frame, plain_scales(dimension), 1e-5)


def _in_logarithms(values: Floats) -> tuple[Floats, Flags]:
    """With the logarithm of the size in each column of one sign that spans a wide range, and which those are."""
    sizes = values * np.sign(values[0])
    logged = (sizes.min(axis=0) > 0) & (sizes.max(axis=0) > 3 * sizes.min(axis=0))
    return np.log(sizes, where=logged, out=values.copy()), logged


def _like_the_runs(outputs: Floats, values: Floats) -> Floats:
    """Keeps what every run shows: a sign, or a few distinct values, as of a count or a yes and no."""
    ordered = np.sort(values, axis=0)
    np.clip(outputs, np.where(ordered[0] >= 0, 0, -np.inf), np.where(ordered[-1] <= 0, 0, np.inf), out=outputs)
    for column in np.flatnonzero(np.count_nonzero(np.diff(ordered, axis=0), axis=0) < len(values) // 8):
        levels = np.unique(ordered[:, column])
        outputs[:, column] = levels[np.searchsorted((levels[1:] + levels[:-1]) / 2, outputs[:, column])]
    return outputs
