"""Fits of a model that is linear in the prior's scores, which need no runs once its slopes are known."""

import copy
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from enkal.learning.kappa.fits.curves import SPACING, FitCurves, around, differenced
from enkal.learning.kappa.fits.systems import System
from enkal.learning.kappa.loss import Loss, LossSlopes, gathered
from enkal.learning.kappa.pairs import Pairs, with_data
from enkal.learning.kappa.runs import Runs
from enkal.learning.kappa.weights import Weights
from enkal.linalg.backend import Floats
from enkal.problem.likelihoods.gaussian import GaussianLikelihood
from enkal.problem.likelihoods.likelihood import Likelihood
from enkal.problem.observations import Observations
from enkal.problem.problem import Problem

_OF_NOISE, _OF_SIGNAL = 1e-3, 1e-4  # a run may miss the linear model by neither share
_RETRIES = 3
_CANDIDATES, _EACH_KIND = 200, 12  # of fits at which the model is run
_MOST_PATTERNS = 8  # of missing data, whose factors are kept


class NotLinearError(Exception):
    """A run has missed the linear model."""


class _Group(NamedTuple):
    """Pairs that lack the same data."""

    system: System
    sides: Floats
    slopes: Callable[[FitCurves], LossSlopes]


def _stated_slopes(problem: Problem) -> Floats:
    """From `jacobian`: the change in every output, observed or not, as a row for each score."""
    plain, layout = copy.copy(problem), problem.observations.layout
    plain.likelihood = GaussianLikelihood(
        Observations(layout.split(np.zeros(layout.size)), like=layout), "noise_sd", 1.0
    )
    return plain.slopes(np.zeros(problem.prior.dimension))


class LinearFits:
    """It raises `NotLinearError` whenever runs show that the model or the penalty's terms are not linear."""

    def __init__(self, problem: Problem, weights: Weights, loss: Loss, runs: Runs, differences: bool) -> None:
        self._problem, self._weights, self._loss, self._runs = problem, weights, loss, runs
        self._differences, dimension = differences, problem.prior.dimension
        self._pattern = lru_cache(_MOST_PATTERNS)(self._observed)
        self._factored = lru_cache(_MOST_PATTERNS)(self._factor)
        self._last: tuple[Pairs, list[_Group]] | None = None
        # Four runs unmask most models that are not linear, before one is spent on each score.
        one, other = np.random.default_rng(runs.seed).standard_normal((2, dimension))
        scores = np.array([0 * one, one, other, -one - other])
        columns = weights.parts.at(scores)
        self._parts_origin = columns[0]
        self._compare_parts(columns[3:], 3 * columns[0] - columns[1] - columns[2])
        outputs = self._ran(scores)
        self._origin = outputs[0]
        self._compare(problem.likelihood, outputs[3:], 3 * outputs[0] - outputs[1] - outputs[2])
        units = np.eye(dimension)
        self._parts_matrix = weights.parts.at(units) - self._parts_origin if weights.penalty.terms else units
        if problem.jacobian is not None:
            self._matrix = _stated_slopes(problem)
            with suppress(NotLinearError):  # the jacobian may be only approximate
                self._check(problem.likelihood, scores[1:], outputs[1:])
                return
        self._matrix = self._ran(units) - self._origin
        self._check(problem.likelihood, scores[1:], outputs[1:])

    def slopes(self, pairs: Pairs, logs: Floats) -> LossSlopes:
        return gathered([group.slopes(self._curves(group, logs)) for group in self._groups(pairs)], len(logs))

    def confirm(self, pairs: Pairs, logs: Floats) -> None:
        """Runs the model at fits far from the prior's median: the furthest, those with an extreme score, and others."""
        found = []
        for system, sides, _ in self._groups(pairs):
            fits = system.fits(sides, np.exp(logs))
            lengths = np.square(fits) @ np.vecdot(system.axes, system.axes)
            found.append(fits[np.argsort(lengths)[-_CANDIDATES:]] @ system.axes)
        scores = np.vstack(found)
        sizes = np.vecdot(scores, scores), scores.max(axis=1), -scores.min(axis=1)
        chosen = [np.argsort(size)[-_EACH_KIND:] for size in sizes]
        scores = scores[np.union1d(chosen, np.linspace(0, len(scores) - 1, _EACH_KIND, dtype=int))]
        self._check(self._pattern(np.isnan(pairs.data).all(axis=0).tobytes()), scores, self._ran(scores))

    def _curves(self, group: _Group, logs: Floats) -> FitCurves:
        if not self._differences:
            return group.system.curves(group.sides, np.exp(logs))
        fits = np.array([group.system.fits(group.sides, np.exp(each)) for each in (logs, *around(logs, SPACING))])
        return differenced(fits[0], fits[1:], SPACING)

    def _groups(self, pairs: Pairs) -> Iterable[_Group]:
        if self._last and self._last[0] is pairs:
            return self._last[1]
        places: dict[bytes, list[int]] = {}
        for row, missing in enumerate(np.isnan(pairs.data)):
            places.setdefault(missing.tobytes(), []).append(row)

        def prepared() -> Iterator[_Group]:
            for missing, rows in places.items():
                part, seen = pairs if len(places) == 1 else pairs[np.array(rows)], self._pattern(missing)
                system, losses = self._factored(missing)
                yield _Group(system, system.sides(seen.residuals(part.data - self._origin)), losses(part.truths))

        if len(places) > _MOST_PATTERNS:
            return prepared()
        self._last = pairs, list(prepared())
        return self._last[1]

    def _observed(self, missing: bytes) -> Likelihood:
        """Data of zero, so that residuals are just whitened."""
        return with_data(self._problem, np.where(np.frombuffer(missing, bool), np.nan, 0.0)).likelihood

    def _factor(self, missing: bytes) -> tuple[System, Callable[[Floats], Callable[[FitCurves], LossSlopes]]]:
        slopes, weights = self._pattern(missing).residuals(self._matrix), self._weights
        if not np.isfinite(slopes).all():
            raise NotLinearError
        if weights.owned.shape == (1, len(slopes)) and weights.owned.all():
            system = System.ridge(slopes, float(np.exp(weights.lower[0])))
        else:
            fixed = weights.of_columns(weights.start) * ~weights.owned.any(axis=0)
            system = System.general(slopes, self._parts_matrix, self._parts_origin, fixed, weights.owned)
        return system, self._loss.along(system.axes)

    def _ran(self, scores: Floats) -> Floats:
        """Runs that fail are made again, since they may fail by chance."""
        outputs, rows = np.empty((len(scores), self._problem.observations.layout.size)), np.arange(len(scores))
        for _ in range(1 + _RETRIES):
            outputs[rows] = self._runs.outputs(self._problem.prior.points(scores[rows]))
            if not len(rows := np.flatnonzero(self._runs.failed(outputs))):
                return outputs
        raise NotLinearError

    def _check(self, seen: Likelihood, scores: Floats, outputs: Floats) -> None:
        self._compare(seen, outputs, self._origin + scores @ self._matrix)
        if self._weights.penalty.terms:
            self._compare_parts(self._weights.parts.at(scores), self._parts_origin + scores @ self._parts_matrix)

    def _compare(self, seen: Likelihood, outputs: Floats, expected: Floats) -> None:
        misses, signals = (
            np.linalg.norm(seen.covariance.whiten(seen.observations.observed(outputs - other)), axis=1)
            for other in (expected, self._origin)
        )
        # A fit may lie so near the median that its own signal is round-off.
        if not (
            misses <= np.minimum(_OF_NOISE * np.sqrt(seen.observations.size), _OF_SIGNAL * np.maximum(signals, 1e-3))
        ).all():
            raise NotLinearError

    def _compare_parts(self, columns: Floats, expected: Floats) -> None:
        owners = self._weights.parts.owners
        for own in owners == np.unique(owners)[:, None]:
            sizes = np.abs(columns[:, own]).max() + np.abs(self._parts_origin[own]).max()
            if np.abs(columns - expected)[:, own].max() > 1e-6 * sizes:
                raise NotLinearError
