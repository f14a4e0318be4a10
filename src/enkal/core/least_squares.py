"""The damped least-squares step of Levenberg (1944) and Marquardt (1963), for one problem or a batch of them."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from enkal.linalg.backend import Floats, Indices

_MOST_NEWTON_STEPS = 30  # for a damping; they converge from below, and seldom number ten
_LENGTH_PRECISION = 1e-10  # relative, so that a step depends on nothing but its length
_SHRINK, _GROW = 0.25, 3.0  # a trust radius after a step that failed or worked, as a multiple of that step


@dataclass(frozen=True, eq=False)
class LeastSquares:
    """A sum of squares near a point, to second order: a move m adds 2 g.(A m) + c.(A m)^2.

    The rows of `axes` (A) are orthonormal, and `curvatures` (c) and `gradient` (g) have an entry for each. Leading
    axes, which a damping or a length broadcasts against, hold a batch of problems. Moves are within the span of `axes`.
    """

    axes: Floats
    curvatures: Floats
    gradient: Floats

    @classmethod
    def of(cls, slopes: Floats, residuals: Floats, offsets: Floats) -> "LeastSquares":
        """|residuals + m @ slopes|^2 + |offsets + m|^2, where `slopes` is (..., parameters, data).

        With normal scores as `offsets`, that is minus twice a log-posterior. The slopes are never squared, which
        would lose the weak directions of a sharp fit.
        """
        size = slopes.shape[-2]
        identity = np.broadcast_to(np.eye(size), (*slopes.shape[:-1], size))
        _, gains, axes = np.linalg.svd(np.linalg.qr(np.concatenate([slopes.mT, identity], axis=-2), mode="r"))
        gradient = np.vecdot(slopes, residuals[..., None, :]) + offsets
        curvatures = np.maximum(gains, 1) ** 2  # only round-off takes a gain below the identity's
        return cls(axes, curvatures, np.vecdot(axes, gradient[..., None, :]))

    def step(self, damping: float | Floats = 0.0) -> Floats:
        """The move that minimises the sum plus `damping` times the move's own squared length."""
        return -((self.gradient / self._damped(damping))[..., None, :] @ self.axes)[..., 0, :]

    def root(self, damping: float | Floats = 0.0) -> Floats:
        """R with R'R the inverse of half the damped Hessian. Undamped, that is the covariance of Laplace's method."""
        return self.axes / np.sqrt(self._damped(damping))[..., None]

    def fall(self, move: Floats) -> Floats:
        """How far the sum is predicted to fall."""
        along = np.vecdot(self.axes, move[..., None, :])
        return -np.vecdot(2 * self.gradient + self.curvatures * along, along)

    def damping_for(self, length: float | Floats, least: float = 0.0) -> Floats:
        """The least damping, from `least` up, whose step is no longer than `length`.

        One over the step's length is concave and nearly linear in the damping, so Newton's method on it converges
        from below (Moré and Sorensen 1983). It starts where the longest of the step's components is short enough.
        """
        lengths = np.asarray(length)
        damping = (np.abs(self.gradient) / lengths[..., None] - self.curvatures).max(axis=-1, initial=least)
        for _ in range(_MOST_NEWTON_STEPS):
            damped = self._damped(damping)
            squares = np.square(self.gradient / damped / lengths[..., None])
            excess = np.sqrt(squares.sum(axis=-1)) - 1
            if not (long := excess > _LENGTH_PRECISION).any():
                break
            rate = np.where(long, (squares / damped).sum(axis=-1), np.inf)
            damping = damping + excess * squares.sum(axis=-1) / rate
        return damping

    def _damped(self, damping: float | Floats) -> Floats:
        return self.curvatures + np.asarray(damping)[..., None]


def descended(
    cost: Callable[[Floats, Indices], Floats],
    expansion: Callable[[Floats, Indices], LeastSquares],
    starts: Floats,
    steps: int,
    negligible: float = 0.0,
) -> Floats:
    """Where trust-region descents from each row of `starts` are after `steps`, on a function that is cheap to call.

    Both functions take the points of the descents that still go on, and their rows among `starts`. A descent ends
    when its next step is predicted to gain no more than `negligible`. The first radius is the typical length of a
    draw of normal scores.
    """
    points, rows = starts.copy(), np.arange(len(starts))
    costs, radii = cost(starts, rows), np.full(len(points), np.sqrt(points.shape[1]))
    for _ in range(steps):
        local = expansion(points[rows], rows)
        moves = local.step(local.damping_for(radii[rows]))
        trial_costs = cost(points[rows] + moves, rows)
        better = trial_costs < costs[rows]
        points[rows[better]] += moves[better]
        costs[rows[better]] = trial_costs[better]
        lengths = np.linalg.norm(moves, axis=1)
        radii[rows] = np.maximum(lengths * np.where(better, _GROW, _SHRINK), np.finfo(float).eps)
        if not (rows := rows[local.fall(moves) > negligible]).size:
            break
    return points
