"""The model's slopes at one point, and the damped Gauss-Newton steps that they give."""

import copy
import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import linalg, optimize

from enkal.linalg.backend import Floats
from enkal.optimizers.objective import Objective
from enkal.problem.region import Faces, Region


@dataclass(frozen=True, eq=False)
class LinearModel:
    """The whitened residuals near `centre` are `residual + (basis @ move) @ slopes`.

    The rows of `basis` are orthonormal directions in scores. The error in a row of `slopes` is that of one run over
    its entry in `lengths`, which is zero for a slope that was carried over from another point. `residual` is as
    accurate as the mean of `runs` runs. Where they are known, `bends` add `(duals @ move)**2 @ bends`, less the
    change along any `curves` that the probes followed.
    """

    centre: Floats
    residual: Floats
    basis: Floats
    slopes: Floats
    lengths: Floats
    runs: float = 1.0
    duals: Floats | None = None
    bends: Floats | None = None
    curves: Floats | None = None

    @classmethod
    def fitted(
        cls, centre: Floats, residual: Floats, moves: Floats, changes: Floats, least: float = 0.0
    ) -> "LinearModel":
        """By regression, along directions longer than `least`. The rows of `changes` are equally accurate."""
        mix, lengths, basis = np.linalg.svd(moves, full_matrices=False)
        kept = lengths > max(least, 1e-14 * lengths.max(initial=0))
        return cls(centre, residual, basis[kept], mix[:, kept].T @ changes / lengths[kept, None], lengths[kept])

    @classmethod
    def given(cls, centre: Floats, residual: Floats, slopes: Floats, faces: Faces | None) -> "LinearModel":
        """From exact slopes, a row for each score. If they are not finite, it has no directions."""
        basis = np.eye(len(centre)) if faces is None or not len(faces.gaps) else linalg.null_space(faces.equal_rows).T
        if not np.isfinite(slopes).all():
            basis = basis[:0]
        return cls(centre, residual, basis, basis @ slopes, np.ones(len(basis)))

    def pooled(self, older: "LinearModel") -> "LinearModel":
        """Both measurements as one. `older` must be centred near enough for its slopes to hold here."""
        moves = np.vstack([model.lengths[:, None] * model.basis for model in (self, older)])
        changes = np.vstack([model.lengths[:, None] * model.slopes for model in (self, older)])
        runs = self.runs + older.runs
        residual = (self.runs * self.residual + older.runs * older.predicted(self.centre)) / runs
        return replace(
            self.fitted(self.centre, residual, moves, changes),
            runs=runs,
            duals=self.duals,
            bends=self.bends,
            curves=self.curves,
        )

    def predicted(self, point: Floats) -> Floats:
        return self.residual + self.change(point - self.centre) + self.bend(point - self.centre)

    def bend(self, move: Floats) -> Floats:
        if self.duals is None or self.bends is None:
            return np.zeros_like(self.residual)
        shares = (self.duals @ move) ** 2
        return shares @ self.bends - (0 if self.curves is None else self.change(shares @ self.curves))

    def completed(self, other: "LinearModel") -> "LinearModel":
        """With the slopes of `other` along the directions that this one lacks."""
        _, outside, axes = np.linalg.svd(other.basis - other.basis @ self.basis.T @ self.basis, full_matrices=False)
        missing = axes[outside > 0.9]
        return LinearModel(
            self.centre,
            self.residual,
            np.vstack([self.basis, missing]),
            np.vstack([self.slopes, other.change(missing)]),
            np.r_[self.lengths, np.zeros(len(missing))],
        )

    def through(self, point: Floats, residual: Floats) -> "LinearModel":
        """With the one bend that takes it through another run."""
        move = point - self.centre
        if not move @ move > 0:
            return self
        return replace(
            self,
            duals=move[None] / (move @ move),
            bends=(residual - self.residual - self.change(move))[None],
            curves=None,
        )

    def change(self, moves: Floats) -> Floats:
        return moves @ self.basis.T @ self.slopes


class Quadratic:
    """The objective of a linear model, along its principal `axes`. `gains` are the data's singular values on them."""

    def __init__(self, model: LinearModel, objective: Objective, region: Region | None) -> None:
        self.model, self._region = model, region
        count, data = model.slopes.shape
        self.rotation, gains, self.responses = np.linalg.svd(
            model.slopes * objective.weights, full_matrices=count > data
        )
        self.axes = self.rotation.T @ model.basis
        self.gains = np.pad(gains, (0, count - len(gains)))
        self._offsets = np.pad(self.responses @ (model.residual * objective.weights), (0, count - len(gains)))
        self._weigh(objective)
        self.reach = max(1.0, float(np.abs(model.centre).max(initial=0)))
        """The size of a long move in scores: one prior sd, or more far out in the prior's tail."""

    def _weigh(self, objective: Objective) -> None:
        self.objective = objective
        self.curvatures = self.gains**2 + objective.regularization
        self.gradient = self.gains * self._offsets + objective.regularization * (self.axes @ self.model.centre)
        self.value = float(objective(self.model.centre, self.model.residual))

    def reweighted(self, regularization: float) -> "Quadratic":
        """The same with another weight on the prior, without factoring again."""
        other = copy.copy(self)
        other._weigh(replace(self.objective, regularization=regularization))
        return other

    def without_attenuation(self, roughness: float) -> "Quadratic":
        """Errors in the slopes make them seem steeper, and so the minimum nearer. This takes their share off."""
        other, share = copy.copy(self), len(self.model.residual) * roughness**2 * self.slope_errors
        other.curvatures = self.curvatures - np.minimum(share, 0.8 * self.gains**2)
        return other

    def with_gradient(self, gradient: Floats) -> "Quadratic":
        other = copy.copy(self)
        other.gradient = gradient
        return other

    @cached_property
    def slope_errors(self) -> Floats:
        """The variance of a slope along each axis, over that of one run."""
        return np.square(self.rotation.T / np.where(self.model.lengths > 0, self.model.lengths, np.inf)).sum(axis=1)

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
        return self.rotation.T @ (self.model.slopes @ (change * self.objective.weights**2))

    def step(self, damping: float, bend: Floats | None = None) -> Floats:
        """The allowed move that minimises the objective plus `damping` times its own squared length.

        `bend` is added to the residuals first.
        """
        gradient = self.gradient
        if bend is not None:
            gradient = gradient + self.pull(bend)
        root = self.axes / np.sqrt(self.curvatures + damping)[:, None]
        move = -(gradient / np.sqrt(self.curvatures + damping)) @ root
        return move if self.faces is None else self.faces.allowed(move, root)

    def steps_from(self, points: Floats, damping: float) -> tuple[Floats, Floats]:
        """The unconstrained damped step from each of `points`, and R with R'R the inverse of the damped Hessian."""
        gradients = self.gradient + (points - self.model.centre) @ self.axes.T * self.curvatures
        scales = np.sqrt(self.curvatures + damping)
        root = self.axes / scales[:, None]
        return -(gradients / scales) @ root, root

    def damping_for(self, radius: float, least: float) -> float:
        """The damping, `least` or more, at which the step is no longer than `radius`."""

        def excess(log_damping: float) -> float:
            return math.log(max(float(np.linalg.norm(self.step(math.exp(log_damping)))) / radius, 1e-300))

        most = math.log(4 * float(np.linalg.norm(self.gradient)) / radius + least)
        if excess(math.log(least)) <= 0:
            return least
        if excess(most) >= 0:
            return math.exp(most)
        # Faces can make the length jump, and without `disp` a search that runs out of steps gives its best.
        precision = 1e-10 if self.faces is None else 0.05
        return math.exp(optimize.brentq(excess, math.log(least), most, xtol=precision, disp=False))

    def across(self, change: Floats) -> float:
        """The size of a change in the residuals, judged where no move could undo it. Only that part shifts a fit."""
        change, responses = change * self.objective.weights, self.responses[: max(len(change) - 2, 0)]
        size = float(np.linalg.norm(change - change @ responses.T @ responses))
        return size / math.sqrt(1 - len(responses) / len(change))

    def undoing(self, change: Floats, line: Floats) -> Floats:
        """The move that best undoes a `change` in the residuals, in the directions much stiffer than `line`."""
        stiff = self.gains**2 * (line @ line) > 9 * self.objective.misfit(self.model.change(line)) + 1e-100
        return -(self.pull(change)[stiff] / self.gains[stiff] ** 2) @ self.axes[stiff]

    def curve(self, line: Floats) -> Floats:
        """The move that undoes the bend along `line`, if it is short."""
        curve = self.undoing(self.model.bend(line), line)
        return curve if curve @ curve < line @ line else 0 * curve

    def curved_step(self, damping: float) -> Floats:
        """The step, corrected for the model's known bends so that it follows a curved valley."""
        move = self.step(damping)
        bend, along = self.model.bend(move), self.axes @ move
        correction = self.step(damping, bend) - move
        if np.linalg.norm(correction) > 0.5 * np.linalg.norm(move) or along @ along < 1e-100:
            return move
        # Where large residuals remain, the bend changes the objective's own curvature along the step.
        left = (self.model.residual + self.model.change(move)) * self.objective.weights
        left -= left @ self.responses.T @ self.responses
        extra = 2 * left @ (bend * self.objective.weights) / ((self.curvatures + damping) @ along**2)
        scale = 1 / float(np.clip(1 + extra, 0.4, 3)) if abs(extra) < 3 else 1.0
        return scale * move + scale**2 * correction

    def fall_within(self, radius: float, least_damping: float) -> float:
        return self.fall(self.step(self.damping_for(max(radius, 1e-100), least_damping)))

    def fall(self, move: Floats) -> float:
        """How far the objective is predicted to fall."""
        along = self.axes @ move
        return float(-(2 * self.gradient + self.curvatures * along) @ along)
