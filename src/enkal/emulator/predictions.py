"""Outputs and forecasts at posterior draws, emulated from the runs near them."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from enkal.emulator.interpolant import Frame, Multiquadric
from enkal.emulator.metric import Examples, Scales, learn, plain_scales
from enkal.emulator.reduction import principal
from enkal.linalg.backend import Flags, Floats, Indices

_MOST_RUNS = 700
_MOST_SINGLY = 4
_MOST_PATTERNS = 8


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
            runs = _Runs(points[rows], values[np.ix_(rows, columns)], relevance[rows], frame)
            emulated, error = runs.at(draws, rng, noisy)
            if not rows.all():
                known = np.isfinite(outputs[:, columns])
                emulated, error = np.where(known, emulated, outputs[:, columns]), np.ones(len(columns))
            outputs[:, columns], errors[columns] = emulated, error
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


@dataclass(frozen=True, eq=False)
class _Runs:
    points: Floats
    values: Floats
    relevance: Floats
    frame: Frame

    def at(self, draws: Floats, rng: np.random.Generator, noisy: bool) -> tuple[Floats, Floats]:
        values, signs = self.values, np.sign(self.values[0])
        sizes = values * signs
        # A column of one sign that spans a wide range may be smoother in logarithms. Its left-out errors decide.
        logged = (sizes.min(axis=0) > 0) & (sizes.max(axis=0) > 3 * sizes.min(axis=0))
        logs = np.log(sizes, where=logged, out=values.copy())
        scales = self._scales(logs)
        if logged.any():
            both = np.hstack([logs[:, logged], values[:, logged]])
            in_logs, plain = np.hsplit(np.abs(self._examples(both).fit(self.frame, scales).left_out_errors), 2)
            logged[logged] = self.relevance @ in_logs < self.relevance @ np.minimum(plain / sizes[:, logged], 1e6)
        targets = np.where(logged, logs, values)
        fit = self._examples(targets - targets[0]).fit(self.frame, scales)
        # Each draw borrows the left-out error of a run near it, so noise is added only where the emulator errs.
        variance, kernel = fit.uncertainty(draws)
        choices = min(len(values) - 1, 3)
        donors = np.argpartition(kernel, choices, axis=1)[np.arange(len(draws)), rng.integers(choices, size=len(draws))]
        noise = fit.left_out_errors[donors]
        noise *= np.sqrt(np.minimum((variance + scales.nugget) / fit.left_out_variance[donors], 4))[:, None]
        outputs = fit(draws)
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
        return Examples(self.points, values, self.relevance, np.zeros(len(values)))

    def _scales(self, values: Floats) -> Scales:
        changes, dimension = values - values[0], self.points.shape[1]
        typical = np.median(np.abs(changes[self.relevance >= self.relevance.max()]), axis=0)
        changes /= np.where(typical > 0, typical, np.abs(changes).max(axis=0) + 1e-300)
        few = principal(changes, np.sqrt(self.relevance), dimension, 0.01) / np.sqrt(values.shape[1])
        return learn(self._examples(few), self.frame, plain_scales(dimension), 1e-5)


def _like_the_runs(outputs: Floats, values: Floats) -> Floats:
    """Keeps what every run shows: a sign, or a few distinct values, as of a count or a yes and no."""
    ordered = np.sort(values, axis=0)
    np.clip(outputs, np.where(ordered[0] >= 0, 0, -np.inf), np.where(ordered[-1] <= 0, 0, np.inf), out=outputs)
    for column in np.flatnonzero(np.count_nonzero(np.diff(ordered, axis=0), axis=0) < len(values) // 8):
        levels = np.unique(ordered[:, column])
        outputs[:, column] = levels[np.searchsorted((levels[1:] + levels[:-1]) / 2, outputs[:, column])]
    return outputs
