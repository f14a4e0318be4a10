"""Fits of any model by the default optimiser, and their derivatives by the weights."""

from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import linalg
from scipy.sparse import linalg as iterative

from enkal.learning.kappa.fits.curves import SPACING, FitCurves, around, differenced, implicit
from enkal.learning.kappa.fits.searches import PairFit, Searches
from enkal.learning.kappa.loss import Loss, LossSlopes, gathered
from enkal.learning.kappa.pairs import Pairs, with_data
from enkal.learning.kappa.weights import Weights
from enkal.linalg.backend import Floats
from enkal.problem.problem import Problem

BLURRED = 0.25
"""The share of a difference of fits, squared, that their roughness may make up."""

_WIDEST = 1.0
_LEAST_JUDGED = 8  # pairs, before the differences are widened
_WARM_WITHIN = 1.0  # in log kappa; further off, a warm search might keep to a minimum that `optimize` would not find
_MOST_AT_ONCE, _MOST_NUMBERS = 32, 2**22
_PROBE = 1e-3  # in scores, for the change in a jacobian


class _Known(NamedTuple):
    """A pair's fit at `logs`, or None if it had none. It descends from a search from scratch at `searched`."""

    searched: Floats
    logs: Floats
    curve: FitCurves | None


class NonlinearFits:
    def __init__(self, problem: Problem, weights: Weights, loss: Loss, searches: Searches, differences: bool) -> None:
        self._problem, self._weights, self._loss, self._searches = problem, weights, loss, searches
        self._differences, self.spacing = differences, SPACING
        self._known: dict[int, _Known] = {}
        self._noise = self._signal = 0.0
        self._judged = 0

    @property
    def blur(self) -> float:
        """The share of the squared differences at this spacing that rough fits explain."""
        return self._noise / self._signal if self._signal else 0.0

    def slopes(self, pairs: Pairs, logs: Floats) -> LossSlopes:
        """Without the pairs that could not be fitted."""
        if self.blur > BLURRED and self._judged >= _LEAST_JUDGED and self.spacing < _WIDEST:
            self.spacing, self._noise, self._signal, self._judged = 2 * self.spacing, 0.0, 0.0, 0
        self._known = {place: self._known[place] for place in pairs.places.tolist() if place in self._known}
        dimension, parts = self._problem.prior.dimension, []
        size = 2 * len(logs) * dimension * (dimension + self._problem.observations.layout.size)
        step = min(max(_MOST_NUMBERS // size, 1), _MOST_AT_ONCE)
        for start in range(0, len(pairs), step):
            some = pairs[start : start + step]
            if curves := self._curves(some, logs):
                stacked = (
                    np.concatenate(each, axis=-2)
                    for each in zip(*(vars(c).values() for c in curves.values()), strict=True)
                )
                parts.append(self._loss.slopes(FitCurves(*stacked), some.truths[list(curves)]))
        return gathered(parts, len(logs))

    def _curves(self, pairs: Pairs, logs: Floats) -> dict[int, FitCurves]:
        """By row."""
        problems, searches = [with_data(self._problem, data) for data in pairs.data], {}
        for row, place in enumerate(pairs.places.tolist()):
            known, near = self._known.get(place), None
            if known is None or np.abs(logs - known.searched).max() > _WARM_WITHIN:
                known = _Known(logs, logs, None)
            elif known.curve is None:
                continue
            else:
                near = known.curve.fits[0] + (logs - known.logs) @ known.curve.first[:, 0]
            self._known[place] = _Known(known.searched, logs, None)
            searches[row] = self._searches.begun(problems[row], self._weights.regularization(logs), near)
        found = self._searches.finished(list(searches.values()))
        fits = {row: fit for row, fit in zip(searches, found, strict=True) if fit}
        if self._differences:
            curves = self._differenced(problems, fits, logs)
        else:
            curves = {row: curve for row, fit in fits.items() if (curve := self._implicit(problems[row], fit, logs))}
        for row, curve in curves.items():
            self._known[int(pairs.places[row])] = self._known[int(pairs.places[row])]._replace(curve=curve)
        return curves

    def _differenced(self, problems: list[Problem], fits: dict[int, PairFit], logs: Floats) -> dict[int, FitCurves]:
        settings = [self._weights.regularization(each) for each in around(logs, self.spacing)]
        searches = [self._searches.begun(problems[row], each, fits[row].scores) for row in fits for each in settings]
        found, curves = self._searches.finished(searches) if searches else [], {}
        for index, (row, fit) in enumerate(fits.items()):
            others = [other for other in found[index * len(settings) : (index + 1) * len(settings)] if other]
            if len(others) < len(settings):
                continue
            curves[row] = curve = differenced(fit.scores[None], np.array([[o.scores] for o in others]), self.spacing)
            if not all(each.sharp for each in (fit, *others)):
                # The second difference of rough fits is mostly their error, with three times the first's variance.
                # Taken for a bend, it could make the minimum seem far sharper than it is.
                self._noise += float(np.vdot(curve.second, curve.second)) * self.spacing**4 / 3
                curve.second[:] = 0
            self._signal += float(np.vdot(curve.first, curve.first)) * 4 * self.spacing**2
            self._judged += 1
        return curves

    def _implicit(self, problem: Problem, fit: PairFit, logs: Floats) -> FitCurves | None:
        """Lemma 7.1.14 of Weissmann (2020). The Hessian's second-order part comes from differences of `jacobian`."""
        parts, weights, scores = self._weights.parts, self._weights.of_columns(logs), fit.scores
        residual = problem.likelihood.residuals(fit.outputs[None])[0]
        slopes, rows, pulls = problem.slopes(scores), parts.slopes(scores), weights * parts.at(scores[None])[0]
        gauss_newton = slopes @ slopes.T + (rows * weights) @ rows.T
        try:
            factor = linalg.cho_factor(gauss_newton)
        except (linalg.LinAlgError, ValueError):  # the fit is not determined, or the jacobian is not finite
            return None

        def hessian(move: Floats) -> Floats:
            step = _PROBE / (np.linalg.norm(move) or 1)
            ends = [
                problem.slopes(end) @ residual + parts.slopes(end) @ pulls
                for end in scores + np.outer([step, -step], move)
            ]
            return gauss_newton @ move + (ends[0] - ends[1]) / (2 * step)

        def roughly(sides: Floats) -> Floats:
            return linalg.cho_solve(factor, sides.T, check_finite=False).T

        exact, near = (iterative.LinearOperator(gauss_newton.shape, each, dtype=float) for each in (hessian, roughly))
        solved = [
            iterative.cg(exact, -rows @ (own * pulls), rtol=1e-5, maxiter=50, M=near) for own in self._weights.owned
        ]
        if any(unfinished for _, unfinished in solved):
            return None
        terms = [partial(np.dot, b=(rows * weights * own) @ rows.T) for own in self._weights.owned]
        return implicit(scores[None], np.array([[first] for first, _ in solved]), terms, roughly)
