"""One descent from one start: what it remembers, and what it makes of a round's runs."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from enkal.linalg.backend import Floats
from enkal.optimizers.linearization.linear_model import LinearModel
from enkal.optimizers.linearization.optimality import Optimality
from enkal.optimizers.linearization.quadratic import Quadratic
from enkal.problem.region import Region

PATIENCE = 12
"""Idle rounds after which a descent has stalled."""
_MENDING = 0.2
"""A step that overshoots a curved valley is kept if one this many times as long would put it right."""
_MOST_UPHILL = 3
_RADII = (1.0, 4.0, 0.25)
"""The lengths of one round's trial steps, as multiples of the radius. The first is probed as well."""


@dataclass(frozen=True, eq=False)
class Point:
    """A run that worked."""

    scores: Floats
    residual: Floats
    outputs: Floats


@dataclass(frozen=True, eq=False)
class Descent:
    """Steps start from `here`, which may be worse than `best` for up to `_MOST_UPHILL` rounds.

    `model` is centred there. It is `fresh` if it was measured there, in `pooled` rounds. `radius` is the length of
    the step to be probed next. `idle` rounds have passed in which the objective fell by only `progress`.
    It is `lost` if slopes that were carried over have misled it. `proven` is the length of the last step, if the
    objective fell about as predicted.
    """

    here: Point
    best: Point
    model: LinearModel | None = None
    radius: float = 1.0
    fresh: bool = False
    pooled: int = 0
    uphill: int = 0
    lost: bool = False
    idle: int = 0
    progress: float = 0.0
    proven: float = 0.0

    def plain(self) -> dict[str, Any]:
        return vars(self) | {"here": vars(self.here), "best": vars(self.best), "model": self.model and vars(self.model)}

    @classmethod
    def restored(cls, plain: dict[str, Any]) -> "Descent":
        parts = {"here": Point(**plain["here"]), "best": Point(**plain["best"])}
        fields: dict[str, Any] = plain | parts | {"model": plain["model"] and LinearModel(**plain["model"])}
        return cls(**fields)

    def trials(self, optimality: Optimality, region: Region | None, whole: bool) -> Floats:
        """Steps of several dampings, the lead first. `whole` says that the model covers every direction."""
        local, least = optimality.denoised(), optimality.least_damping
        centre = local.model.centre
        longest = max(2 * math.sqrt(len(centre)), float(np.linalg.norm(centre)))
        undamped = min(max(float(np.linalg.norm(local.step(least))), 1e-100), longest)
        radius = min(self.radius, undamped)
        factors = [factor for factor in _RADII if factor <= 1 or undamped > 1.5 * radius]
        if undamped <= self.proven and not optimality.sampled:
            factors = [1.0]  # a shorter one in reserve would seldom be needed
        dampings = [local.damping_for(min(factor * radius, longest), least) for factor in factors]
        points = centre + np.array([local.curved_step(damping) for damping in dampings])
        if whole and self.pooled == 1 and not self.idle and not self.progress:
            # A parameter with no effect at all goes back to its median.
            points[:, ~(local.model.basis.T @ local.model.slopes).any(axis=1) & (np.abs(centre) < 3)] = 0
        return points if region is None else region.projected(points)

    def measured(self, point: Point, model: LinearModel, pool: bool) -> "Descent":
        """After a round that probed `here`."""
        pooled = self.pooled + 1 if pool and self.fresh else 1
        if self.model is not None and pooled > 1:
            model = model.pooled(self.model)
        return replace(self, here=point, model=model, fresh=True, pooled=pooled)

    def stepped(
        self, before: Optimality, lead: tuple[Point, Quadratic] | None, trials: list[Point], shortest: float, pool: bool
    ) -> "Descent":
        """After a round of `trials`. One of them is the `lead`, if it ran, whose slopes were measured too.

        `shortest` is the length of the shortest step that was tried.
        """
        objective, start, slack = before.local.objective, self.here.scores, 3 * before.objective_sd
        lowest = float(objective(self.best.scores, self.best.residual))
        falls = [lowest - float(objective(trial.scores, trial.residual)) for trial in trials]
        fall = max(falls, default=-math.inf)
        winner = trials[falls.index(fall)] if trials else self.best
        moved = replace(self, idle=self.idle + 1, progress=self.progress + max(fall, 0), pooled=1, proven=0.0)
        moved = replace(moved, best=winner if fall > 0 else self.best, uphill=0 if fall > -slack else self.uphill)
        if lead is not None:
            point, local = lead
            length, actual = float(np.linalg.norm(point.scores - start)), lowest - local.value
            promised = actual + local.fall_within(_MENDING * length, before.least_damping)
            if promised > max(0.7 * fall, 0) - slack and moved.uphill < _MOST_UPHILL:
                predicted = before.local.fall_within(length, before.least_damping)
                ratio = (before.local.value - local.value + slack) / max(predicted, 1e-300)
                radius = length * (1 if actual < -slack or ratio < 0.3 else 2 if ratio < 0.7 else 3)
                if ratio > 0.3:
                    radius = max(radius, self.radius)
                model = local.model if local.model.bends is not None else local.model.through(start, self.here.residual)
                uphill = 0 if fall > -slack else self.uphill + 1
                if pool and self.fresh and _still_holds(before, model):
                    moved, model = replace(moved, pooled=self.pooled + 1), model.pooled(before.local.model)
                moved = replace(moved, radius=radius, uphill=uphill, proven=length * (ratio > 0.7))
                return replace(moved, here=point, model=model, fresh=True)
        if fall > -slack:
            length = float(np.linalg.norm(winner.scores - start))
            model = before.local.model.carried(winner.scores, winner.residual, lead and lead[1].model)
            model = (
                model if model.bends is not None and len(model.bends) > 1 else model.through(start, self.here.residual)
            )
            return replace(moved, here=winner, model=model, fresh=False, radius=1.5 * length)
        if before.local.value > lowest + slack:
            model = before.local.model.carried(self.best.scores, self.best.residual)
            return replace(moved, here=self.best, model=model, fresh=False, radius=self.radius / 4, lost=True)
        if not self.fresh:
            return replace(moved, radius=self.radius / 2, lost=True)
        return replace(moved, radius=shortest / 3, pooled=self.pooled)


def _still_holds(before: Optimality, new: LinearModel) -> bool:
    """Whether a step stayed well within the probes, and the model predicted its end as well as roughness allows."""
    old = before.local.model
    if old.duals is None or new.duals is None or len(new.duals) < len(new.basis) or len(new.basis) == 0:
        return False
    error = before.local.objective.misfit(new.residual - old.predicted(new.centre))
    expected = before.roughness**2 * len(new.residual) * (1 / old.runs + 1 / new.runs)
    return bool(np.linalg.norm(new.duals @ (new.centre - old.centre)) < 0.5 and error < 3 * expected)
