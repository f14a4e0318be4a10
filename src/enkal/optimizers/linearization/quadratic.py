"""The objective of a linear model, and the damped Gauss-Newton steps that it gives within the bounds."""

import copy
import math
from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy import optimize

from enkal.core.least_squares import LeastSquares
from enkal.linalg.backend import Floats
from enkal.optimizers.linearization.linear_model import LinearModel
from enkal.optimizers.objective import Objective
from enkal.problem.region import Faces, Region

_LENGTH_PRECISION = 0.05  # in the log of the damping; a trust radius is no more exact than that
_MOST_CORRECTION = 0.5  # of a step's length; a larger second-order term shows that the expansion has failed
_STIFFER = 3.0  # times the slope along a line, from which a direction counts as a wall of its valley


class Quadratic:
    """`gains` are the singular values of the weighted slopes, and `squares` is the objective along their axes."""

    def __init__(self, model: LinearModel, objective: Objective, region: Region | None) -> None:
        self.model, self.objective, self._region = model, objective, region
        slopes = objective.weighted(model.slopes)
        count, data = slopes.shape
        self._rotation, gains, self.responses = np.linalg.svd(slopes, full_matrices=count > data)
        self.axes = self._rotation.T @ model.basis
        self.gains = np.pad(gains, (0, count - len(gains)))
        self._data_gradient = self.pull(model.residual - objective.target)
        self.misfit = float(objective.misfit(model.residual))
        self._weigh(objective)
        self._augmented: tuple[Floats, Floats] | None = None
        self.reach = max(1.0, float(np.abs(model.centre).max(initial=0)))
        """The size of a long move: one prior sd, or more far out in the prior's tail."""

    def _weigh(self, objective: Objective) -> None:
        self.objective, weight, centre = objective, objective.regularization, self.model.centre
        gradient = self._data_gradient + weight * (self.axes @ centre)
        self.squares = LeastSquares(self.axes, self.gains**2 + weight, gradient)
        self.value = self.misfit + weight * float(centre @ centre)
        self.cost = self.value + objective.constant

    def reweighted(self, regularization: float) -> "Quadratic":
        """The same with another weight on the prior, without factoring again."""
        other = copy.copy(self)
        other._weigh(replace(self.objective, regularization=regularization))
        return other

    def with_gradient(self, gradient: Floats) -> "Quadratic":
        other = copy.copy(self)
        other.squares = replace(self.squares, gradient=gradient)
        return other

    def augmented(self, root: Floats) -> "Quadratic":
        """One whose steps allow for the further curvature R'R."""
        other, stacked = copy.copy(self), np.vstack([np.diag(np.sqrt(self.squares.curvatures)), root @ self.axes.T])
        _, gains, turn = np.linalg.svd(stacked, full_matrices=False)
        other._augmented = turn, gains**2
        return other

    @property
    def _stepping(self) -> LeastSquares:
        if self._augmented is None:
            return self.squares
        turn, curvatures = self._augmented
        return LeastSquares(turn @ self.axes, curvatures, turn @ self.squares.gradient)

    @cached_property
    def slope_errors(self) -> Floats:
        """The variance of a slope along each axis, over that of one run."""
        return np.square(self._rotation.T / np.where(self.model.lengths > 0, self.model.lengths, np.inf)).sum(axis=1)

    @cached_property
    def faces(self) -> Faces | None:
        return None if self._region is None else self._region.faces(self.model.centre)

    @property
    def complete(self) -> bool:
        """Whether the slopes were measured here along every direction that the equalities leave free."""
        fixed = 0 if self.faces is None or not len(self.faces.gaps) else np.linalg.matrix_rank(self.faces.equal_rows)
        return bool(np.count_nonzero(self.model.lengths) >= len(self.model.centre) - fixed)

    def pull(self, change: Floats) -> Floats:
        """What a change in the residuals adds to the gradient."""
        seen = self.responses @ self.objective.weighted(change)
        return self.gains * np.pad(seen, (0, len(self.gains) - len(seen)))

    def shifted(self, change: Floats) -> "Quadratic":
        """With the gradient that it would have after a change in the residuals."""
        return self.with_gradient(self.squares.gradient + self.pull(change))

    def step(self, damping: float) -> Floats:
        """The allowed move that minimises the objective plus `damping` times its own squared length."""
        squares = self._stepping
        move = squares.step(damping)
        return move if self.faces is None else self.faces.allowed(move, squares.root(damping))

    def steps_from(self, points: Floats, damping: float) -> tuple[Floats, Floats]:
        """The unconstrained damped step from each of `points`, and R with R'R the inverse of the damped Hessian."""
        gradients = self.squares.gradient + (points - self.model.centre) @ self.axes.T * self.squares.curvatures
        return replace(self.squares, gradient=gradients).step(damping), self.squares.root(damping)

    def damping_for(self, radius: float, least: float) -> float:
        """The damping, `least` or more, at which the allowed step is no longer than `radius`."""
        free = float(self._stepping.damping_for(radius, least))
        if self.faces is None:
            return free

        def excess(log_damping: float) -> float:
            return float(np.linalg.norm(self.step(math.exp(log_damping)))) / radius - 1

        if excess(math.log(least)) <= 0:
            return least
        if self.faces.room(self._stepping.step(free)[None])[0] >= 1 and free > least:
            return free
        most = float(np.linalg.norm(self.squares.gradient)) / radius + least
        if excess(math.log(most)) >= 0:
            return most
        # Faces can make the length jump, and without `disp` a search that runs out of steps gives its best.
        return math.exp(optimize.brentq(excess, math.log(least), math.log(most), xtol=_LENGTH_PRECISION, disp=False))

    def curved_step(self, damping: float) -> Floats:
        """The step with geodesic acceleration (Transtrum and Sethna 2012), so that it follows a curved valley."""
        move = self.step(damping)
        curved = self.shifted(self.model.bend(move)).step(damping)
        return curved if np.linalg.norm(curved - move) <= _MOST_CORRECTION * np.linalg.norm(move) else move

    def fall(self, move: Floats) -> float:
        """How far the objective is predicted to fall."""
        return float(self._stepping.fall(move))

    def fall_within(self, radius: float, least_damping: float) -> float:
        return self.fall(self.step(self.damping_for(radius, least_damping))) if radius > 0 else 0.0

    def across(self, change: Floats) -> float:
        """The size of a change in the residuals, judged where no move could undo it. Only that part shifts a fit.

        With hardly more data than parameters, two directions are left to judge by.
        """
        change = self.objective.weighted(change)
        responses = self.responses[: max(len(change) - 2, 0)]
        size = float(np.linalg.norm(change - change @ responses.T @ responses))
        return size / math.sqrt(1 - len(responses) / len(change))

    def undoing(self, change: Floats, line: Floats) -> Floats:
        """The move that best undoes a `change` in the residuals, in the directions much stiffer than `line`."""
        stiff = self.gains**2 * (line @ line) > _STIFFER**2 * self.objective.squares(self.model.change(line))
        return -(self.pull(change)[stiff] / self.gains[stiff] ** 2) @ self.axes[stiff]

    def curve(self, line: Floats) -> Floats:
        """The move that undoes the bend along `line`, if it is shorter than the line."""
        curve = self.undoing(self.model.bend(line), line)
        return curve if curve @ curve < line @ line else 0 * curve
