"""Sobol indices of an emulator g, and intervals for those of the model f = g + e itself.

An index is |P f|^2 / |f - mean|^2, where the projection P gives E[f | group] - mean for the first order, and
f - E[f | all others] for the total. So |P f|^2 = |P g|^2 + 2 <P g, e> + |P e|^2. Fresh runs estimate the middle term,
with a standard error, and the last lies between 0 and |e|^2. That needs no assumption that the model is smooth.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from enkal.emulator.design import prior_design
from enkal.linalg.backend import Floats, Indices

Emulator = Callable[[Floats], Floats]

_REPLICATES = 8
"""Independent sets of quasi-random points, whose scatter gives the error of integration."""

_POINTS = 512, 2048, 8192, 32768
"""In each set. The next number is taken only if the error of integration would otherwise matter."""

_MOST_WORK, _MOST_NUMBERS = 1e9, 2**24
"""No more points are taken than need so many terms of the emulator, which is some seconds, or so many outputs."""

_INNER, _MOST_FRESH = 32, 256
"""Draws for a conditional mean at a fresh run, whose own scatter is then part of the standard error."""

_SDS = 2.2
"""A 95% interval, with a standard error that is itself estimated from a few dozen values."""


@dataclass(frozen=True, eq=False)
class Shares:
    """`shares` is (first order and total, groups, outputs), with the standard error `error` from integration.

    `values` are the outputs at the first of the points, and `kurtosis` is theirs.
    """

    shares: Floats
    error: Floats
    mean: Floats
    variance: Floats
    kurtosis: Floats
    values: Floats


class Integration:
    """Over the prior, at points that stay the same for every emulator. `coordinates` maps normal scores to its own."""

    def __init__(self, coordinates: Emulator, groups: Iterable[Indices], size: int, rng: np.random.Generator) -> None:
        self._coordinates, self._groups, self._size = coordinates, list(groups), size
        self._seeds = rng.integers(2**32, size=_REPLICATES)
        self._points: dict[int, list[list[Floats]]] = {}
        self._inner = np.array([coordinates(prior_design(_INNER, size, rng)) for _ in range(_MOST_FRESH)])

    def indices(self, emulator: Emulator, precision: Floats, terms: int) -> Shares:
        """With a standard error under `precision` for each output, if affordable. A point costs `terms`."""
        found = self._indices(emulator, self._pairs(_POINTS[0]))
        for count in _POINTS[1:]:
            work = _REPLICATES * count * (len(self._groups) + 2) * terms
            is_dear = work > _MOST_WORK or 2 * _REPLICATES * count * max(len(precision), self._size) > _MOST_NUMBERS
            if is_dear or not (found.error > precision).any():
                break
            found = self._indices(emulator, self._pairs(count))
        return found

    def _pairs(self, count: int) -> list[list[Floats]]:
        """Each set begins with the points of the smaller ones."""
        if count not in self._points:
            designs = (prior_design(count, 2 * self._size, np.random.default_rng(seed)) for seed in self._seeds)
            self._points[count] = [list(map(self._coordinates, np.hsplit(each, 2))) for each in designs]
        return self._points[count]

    @np.errstate(all="ignore")
    def _indices(self, emulator: Emulator, pairs: list[list[Floats]]) -> Shares:
        """By the estimators of Saltelli and of Jansen. They are 0 for a constant."""
        at_pairs = np.array([[emulator(each) for each in pair] for pair in pairs])
        mean = at_pairs.mean(axis=(0, 1, 2))
        at_pairs = np.where(np.ptp(at_pairs, axis=(0, 1, 2)) > 0, at_pairs - mean, 0)
        parts = np.empty((_REPLICATES, 2, len(self._groups), len(mean)))
        for part, (first, second), (at_first, at_second) in zip(parts, pairs, at_pairs, strict=True):
            for at, group in enumerate(self._groups):
                change = emulator(_mixed(first, second, group)) - mean - at_first
                part[:, at] = np.mean(at_second * change, axis=0), np.mean(change**2, axis=0) / 2
        variances = np.mean(at_pairs**2, axis=(1, 2))
        variance = variances.mean(axis=0)
        scale = np.where(variance > 0, variance, np.inf)
        shares = parts.mean(axis=0) / scale
        error = (parts - shares * variances[:, None, None]).std(axis=0, ddof=1) / np.sqrt(_REPLICATES) / scale
        kurtosis = np.mean((at_pairs**2 / scale) ** 2, axis=(0, 1, 2))
        return Shares(shares, error, mean, variance, kurtosis, np.vstack(list(at_pairs[:, 0, : _POINTS[0]])) + mean)

    @np.errstate(all="ignore")
    def intervals(self, emulator: Emulator, of: Shares, points: Floats, errors: Floats, square: Floats) -> Floats:
        """The lower and upper ends for the model, whose runs at fresh `points` exceed the emulator by `errors`.

        `of` are the emulator's indices, and `square` is a cautious value of |e|^2.
        """
        points, errors = points[:_MOST_FRESH], errors[:_MOST_FRESH] - errors[:_MOST_FRESH].mean(axis=0)
        inner, here = self._inner[: len(points)], emulator(points) - of.mean
        held = np.broadcast_to(points[:, None], inner.shape)

        def averaged(mixed: Floats) -> Floats:
            return emulator(mixed.reshape(-1, inner.shape[2])).reshape(*inner.shape[:2], -1).mean(axis=1) - of.mean

        projections = np.array(
            [
                [averaged(_mixed(inner, held, group)) for group in self._groups],
                [here - averaged(_mixed(held, inner, group)) for group in self._groups],
            ]
        )
        shares = np.clip(of.shares, 0, 1)
        slopes = 2 * (projections - shares[:, :, None] * here)
        terms = slopes * errors
        # A few runs often miss where the errors are largest, so their scatter is scaled up to the cautious square.
        missed = np.nan_to_num(square / np.mean(errors**2, axis=0), nan=1, posinf=1)
        scatter = np.maximum(terms.var(axis=2, ddof=1) * missed, np.mean(slopes**2, axis=2) * square)
        variance = np.maximum(of.variance + np.mean((2 * here + errors) * errors, axis=0), of.variance / 2)
        centre = shares + terms.mean(axis=2) / variance
        margin = _SDS * np.sqrt(scatter / len(points) / variance**2 + of.error**2)
        lower, upper = centre - margin - shares * square / variance, centre + margin + (1 - shares) * square / variance
        return np.clip([np.nan_to_num(lower, nan=0), np.nan_to_num(upper, nan=1)], 0, 1)


def cautious_square(errors: Floats) -> Floats:
    """An upper limit on the mean square of each column."""
    squares = errors**2
    return squares.mean(axis=0) + _SDS * squares.std(axis=0, ddof=1) / np.sqrt(len(squares))


def _mixed(others: Floats, own: Floats, group: Indices) -> Floats:
    mixed = np.array(others)
    mixed[..., group] = own[..., group]
    return mixed
