"""The error of best fits against their truths, and its derivatives by the logarithms of the weights."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import combinations
from typing import Any

import numpy as np
from scipy import special

from enkal.errors import InputError
from enkal.learning.kappa.fits.curves import SPACING, FitCurves
from enkal.linalg.backend import Floats, blocks, host_floats
from enkal.problem.layout import UNNAMED, member
from enkal.problem.priors.distributions import Marginals
from enkal.problem.priors.prior import Prior

_SHORT, _LONG = 1e-5, 1e-2  # moves in scores that are safe from round-off, for a slope and for a curvature


@dataclass(frozen=True, eq=False)
class LossSlopes:
    """For each pair: the loss, its gradient and its Hessian. `curvatures` leave out the bend in the fit's path.

    `cases` are equal for pairs that have the same truth.
    """

    cases: Floats
    losses: Floats
    gradients: Floats
    curvatures: Floats
    hessians: Floats

    def __len__(self) -> int:
        return len(self.losses)

    @property
    def truths(self) -> int:
        """How many different ones there are."""
        return len(np.unique(self.cases))


def gathered(parts: Sequence[LossSlopes], weights: int) -> LossSlopes:
    none = LossSlopes(*(np.empty((0, *[weights] * order)) for order in (0, 0, 1, 2, 2)))
    return LossSlopes(*map(np.concatenate, zip(*(vars(part).values() for part in (none, *parts)), strict=True)))


def spreads(prior: Prior) -> Floats:
    """Each value's spread under the prior; within a field, the typical one. A lone array is left in its own units."""
    found = np.ones(prior.layout.size)
    if UNNAMED not in prior.entries:
        scores = special.ndtri((np.arange(500) + 0.5) / 500)
        draws = prior.flat(np.random.default_rng(0).permuted(np.outer(scores, np.ones(prior.dimension)), axis=0))
        halves = np.ptp(np.quantile(draws, [0.16, 0.84], axis=0), axis=0) / 2
        for key, at in prior.layout.slices.items():
            apart = isinstance(prior.entries[key], Marginals)  # each may have units of its own
            found[at] = halves[at] if apart else np.sqrt(np.mean(halves[at] ** 2))
    return np.where(found > 0, found, 1)


class Loss:
    """The user's `function`, or else the sum of squared errors, each over its entry in `spreads`."""

    def __init__(self, prior: Prior, function: Callable[[Any, Any], Any] | None) -> None:
        if function is not None and not callable(function):
            raise InputError(f"loss must be a function of (estimate, truth), not a {type(function).__name__}")
        self._prior, self._function, self._spreads = prior, function, spreads(prior)

    def __call__(self, scores: Floats, truths: Floats) -> Floats:
        values = self._prior.flat(scores)
        if self._function is None:
            errors = self._scaled(values, truths)
            return np.vecdot(errors, errors)
        fits, known = self._prior.layout.split(values), self._prior.layout.split(truths)
        found = [self._function(member(fits, row), member(known, row)) for row in range(len(scores))]
        losses = host_floats("what loss returns", found)
        if losses.size != len(scores) or not np.isfinite(losses).all():
            raise InputError("loss must return one finite number for any estimate that the prior allows")
        return losses.ravel()

    def _scaled(self, values: Floats, others: Floats) -> Floats:
        errors = values - others
        errors *= 1 / self._spreads
        return errors

    def slopes(self, curves: FitCurves, truths: Floats) -> LossSlopes:
        """For curves in scores, by differences of the loss. They cost no model runs."""
        losses = self(curves.fits, truths)

        def sides(moves: Floats) -> tuple[Floats, Floats]:
            return self(curves.fits + moves, truths), self(curves.fits - moves, truths)

        def slope(moves: Floats) -> Floats:
            if not moves.any():
                return np.zeros(len(moves))
            steps = _SHORT / _lengths(moves)
            return np.subtract(*sides(steps[:, None] * moves)) / (2 * steps)

        def bend(moves: Floats) -> Floats:
            return np.add(*sides(moves)) - 2 * losses

        # Long steps, so that a loss with corners, such as the absolute error, shows its average curvature.
        steps = np.maximum(SPACING, _LONG / _lengths(curves.first))
        moves = steps[..., None] * curves.first
        bends = np.eye(len(moves))[..., None] * [bend(move) for move in moves]
        for i, j in combinations(range(len(moves)), 2):
            bends[i, j] = bends[j, i] = (bend(moves[i] + moves[j]) - bends[i, i] - bends[j, j]) / 2
        curvatures = (bends / steps / steps[:, None]).T
        added = np.array([[slope(second) for second in row] for row in curves.second]).T
        gradients = np.array([slope(first) for first in curves.first]).T
        return LossSlopes(_cases(truths), losses, gradients, curvatures, curvatures + added)

    def along(self, axes: Floats) -> "Callable[[Floats], Callable[[FitCurves], LossSlopes]]":
        """For curves whose scores are `coordinates @ axes`: a function of the truths that gives one of the curves."""
        if self._function is None and self._prior_is_linear:
            origin = self._prior.flat(np.zeros((1, axes.shape[1])))
            # Steps of about one score keep round-off out of the differences.
            lengths = _lengths(axes)[:, None]
            basis = lengths * self._scaled(self._prior.flat(axes / lengths), origin)
            products = basis @ basis.T
            return partial(_Squares, basis, products, partial(self._scaled, others=origin))
        return lambda truths: lambda c: self.slopes(FitCurves(c.fits @ axes, c.first @ axes, c.second @ axes), truths)

    @cached_property
    def _prior_is_linear(self) -> bool:
        scores = np.random.default_rng(0).standard_normal((2, self._prior.dimension))
        origin, one, other, far = self._prior.flat(np.array([[0, 0], [1, 0], [0, 1], [30, -20]]) @ scores)
        change = 30 * (one - origin) - 20 * (other - origin)
        return bool((np.abs(far - origin - change) <= 1e-9 * (np.abs(one - origin) + np.abs(other - origin))).all())


class _Squares:
    """|coordinates @ basis - scaled(truths)|^2, worked out in the coordinates, which are few if the data are."""

    def __init__(self, basis: Floats, products: Floats, scaled: Callable[[Floats], Floats], truths: Floats) -> None:
        self._products, self._cases = products, _cases(truths)
        self._targets, self._sizes = np.empty((len(truths), len(basis))), np.empty(len(truths))
        for rows in blocks(*truths.shape):
            some = scaled(truths[rows])
            self._targets[rows], self._sizes[rows] = some @ basis.T, np.vecdot(some, some)

    def __call__(self, curves: FitCurves) -> LossSlopes:
        pulls = curves.fits @ self._products - self._targets
        losses = np.vecdot(pulls - self._targets, curves.fits) + self._sizes
        curvatures = 2 * np.vecdot((curves.first @ self._products)[:, None], curves.first).T
        gradients, added = 2 * np.vecdot(curves.first, pulls).T, 2 * np.vecdot(curves.second, pulls).T
        return LossSlopes(self._cases, np.maximum(losses, 0), gradients, curvatures, curvatures + added)


def _cases(truths: Floats) -> Floats:
    """A number for each row, which two rows share only if they are the same."""
    return np.asarray(np.vecdot(truths, np.sin(np.arange(1.0, truths.shape[1] + 1) ** 2)))


def _lengths(moves: Floats) -> Floats:
    lengths = np.linalg.norm(moves, axis=-1)
    return np.where(lengths > 0, lengths, 1)
