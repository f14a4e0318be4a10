"""The trust region of one descent: which steps to try, and which of them to take."""

import math
from dataclasses import dataclass, replace

import numpy as np

from enkal.linalg.backend import Floats
from enkal.optimizers.linearization.linear_model import LinearModel
from enkal.optimizers.linearization.optimality import Optimality
from enkal.optimizers.linearization.quadratic import Quadratic
from enkal.optimizers.linearization.scoring import Point
from enkal.optimizers.linearization.secant import Secant
from enkal.optimizers.objective import Objective

_LONGER, _SHORTER = 4.0, 0.25  # times the radius: the trials that are run beside the probed one, in case it is wrong
_WORTH_LONGER = 1.5  # times the radius, which the undamped step must exceed
_CORRECTION = 0.2  # a step that overshoots a curved valley is kept if one this many times as long would put it right
_MOST_UPHILL = 3  # such steps in a row
_PROBED_SHARE = 0.7  # of the best trial's fall; the probed one wins with this much, as its slopes save a round
_POOR_RATIO, _GOOD_RATIO = 0.3, 0.7  # of the actual to the predicted fall
_BY_CHANCE = 3.0  # sds of the objective from run to run
_FAST = 0.2  # of the misfit; while a step gains more, the residuals are on their way to zero
_REMEMBERED = 3  # steps


@dataclass(frozen=True, eq=False)
class Iterate:
    """Steps start from `here`, which has been worse than `best` for `uphill` rounds.

    `model` and `objective` are centred there. The model is `fresh` if it was measured there, in `pooled` rounds, and
    `misled` if slopes that were carried over from elsewhere gave no step. `radius` is the length of the step to be
    probed next. `proven` is the length of the last step, if the objective fell about as predicted. `idle` rounds have
    passed in which it fell by only `progress`. `costs` are the least costs before each of the last few steps.
    """

    here: Point
    best: Point
    radius: float
    model: LinearModel | None = None
    objective: Objective | None = None
    fresh: bool = False
    pooled: int = 0
    uphill: int = 0
    misled: bool = False
    idle: int = 0
    progress: float = 0.0
    proven: float = 0.0
    costs: tuple[float, ...] = ()
    secant: Secant | None = None

    def fall_over(self, steps: int) -> float:
        """How far the cost fell in so many steps, or infinity if there have been fewer."""
        return self.costs[-steps] - self.best.cost if len(self.costs) >= steps else math.inf

    def stepping(self, local: Quadratic) -> Quadratic:
        """`local` with the residuals' own curvature, once the misfit stops falling fast (Fletcher and Xu 1987)."""
        if self.secant is None or self.fall_over(1) > _FAST * local.value:
            return local
        return local.augmented(self.secant.root())

    def with_secant(self, probed: Quadratic, optimality: Optimality) -> "Iterate":
        """Only the residuals that the next step would leave count as lasting."""
        local = optimality.local
        move = local.step(local.damping_for(self.radius, optimality.least_damping))
        return replace(self, secant=Secant.after(self.secant, probed, local.model.residual + local.model.change(move)))

    def trials(self, optimality: Optimality) -> Floats:
        """Steps of several dampings. The first is to be probed."""
        local, least = self.stepping(optimality.denoised()), optimality.least_damping
        centre = local.model.centre
        longest = max(2 * math.sqrt(len(centre)), float(np.linalg.norm(centre)))  # across the prior, or back to it
        undamped = min(max(float(np.linalg.norm(local.step(least))), np.finfo(float).eps), longest)
        radius = min(self.radius, undamped)
        lengths = [radius]
        if undamped > _WORTH_LONGER * radius:
            lengths.append(min(_LONGER * radius, longest))
        if undamped > self.proven or optimality.sampled:
            lengths.append(_SHORTER * radius)
        return centre + np.array([local.curved_step(local.damping_for(length, least)) for length in lengths])

    def measured(self, point: Point, local: Quadratic, pool: bool) -> "Iterate":
        """After a round that probed `here`."""
        pooled = self.pooled + 1 if pool and self.fresh else 1
        model = local.model.pooled(self.model) if self.model is not None and pooled > 1 else local.model
        return replace(self, here=point, model=model, objective=local.objective, fresh=True, pooled=pooled)

    def stepped(
        self, before: Optimality, probed: Quadratic | None, trials: list[Point], shortest: float, pool: bool
    ) -> "Iterate":
        """After a round of `trials`, the first of which was `probed` if that is given. `shortest` is the length of the
        shortest step that was tried. Where the new `here` was not probed, its `objective` is left to be filled in.
        """
        slack, old = _BY_CHANCE * before.objective_sd, before.local.model
        winner = min(trials, key=lambda trial: trial.cost, default=None)
        fall = self.best.cost - winner.cost if winner else -math.inf
        moved = replace(
            self,
            best=winner if winner and fall > 0 else self.best,
            uphill=0 if fall > -slack else self.uphill,
            idle=self.idle + 1,
            progress=self.progress + max(fall, 0),
            pooled=1,
            proven=0.0,
            costs=(*self.costs, self.best.cost)[-_REMEMBERED:],
        )
        if probed is not None and moved.uphill < _MOST_UPHILL:
            length, actual = self._distance(trials[0]), self.best.cost - probed.cost
            model = self._through_here(probed.model)
            promised = actual + _fall_by_correction(probed, model, length, before.least_damping)
            if promised > max(_PROBED_SHARE * fall, 0) - slack:
                predicted = self.stepping(before.local).fall_within(length, before.least_damping)
                ratio = (before.local.cost - probed.cost + slack) / predicted if predicted > 0 else 1.0
                growth = 1 if actual < -slack or ratio < _POOR_RATIO else 2 if ratio < _GOOD_RATIO else 3
                if pool and self.fresh and _still_holds(before, model):
                    moved, model = replace(moved, pooled=self.pooled + 1), model.pooled(old)
                return replace(
                    moved,
                    here=trials[0],
                    model=model,
                    objective=probed.objective,
                    fresh=True,
                    radius=max(growth * length, self.radius if ratio > _POOR_RATIO else 0),
                    uphill=0 if fall > -slack else self.uphill + 1,
                    proven=length if ratio > _GOOD_RATIO else 0.0,
                )
        if winner and fall > -slack:
            model = self._through_here(
                old.carried(winner.coordinates, winner.residual, probed.model if probed else None)
            )
            radius = _WORTH_LONGER * self._distance(winner)
            return replace(
                moved, here=winner, model=model, objective=None, fresh=False, radius=radius, misled=not self.fresh
            )
        if before.local.cost > self.best.cost + slack:  # the steps uphill have led nowhere
            moved = replace(moved, here=self.best, model=old.carried(self.best.coordinates, self.best.residual))
            return replace(moved, objective=None, fresh=False, radius=_SHORTER * self.radius, misled=True)
        if not self.fresh:
            return replace(moved, radius=self.radius / 2, misled=True)
        return replace(moved, radius=shortest / 3, pooled=self.pooled)

    def _distance(self, point: Point) -> float:
        return float(np.linalg.norm(point.coordinates - self.here.coordinates))

    def _through_here(self, model: LinearModel) -> LinearModel:
        """With the bend that the step has shown, unless wide probes have measured more."""
        if model.curves is not None:
            return model
        return model.through(self.here.coordinates, self.here.residual)


def _fall_by_correction(local: Quadratic, bent: LinearModel, length: float, least_damping: float) -> float:
    """What a short step would gain after one of this `length`, less the error that the model's bend would put in it.

    A valley's wall is steep but straight, so a short step gets down it. An exponential that has blown up is not.
    """
    move = local.step(local.damping_for(_CORRECTION * length, least_damping)) if length else np.zeros_like(bent.centre)
    return max(local.fall(move) - float(local.objective.squares(bent.bend(move))), 0)


def _still_holds(before: Optimality, new: LinearModel) -> bool:
    """Whether a step stayed within half of the probes, and the model predicted its end as well as roughness allows."""
    old = before.local.model
    if old.duals is None or new.duals is None or len(new.duals) < len(new.basis) or len(new.basis) == 0:
        return False
    error = before.local.objective.squares(new.residual - old.predicted(new.centre))
    expected = before.roughness**2 * len(new.residual) * (1 / old.runs + 1 / new.runs)
    return bool(np.linalg.norm(new.duals @ (new.centre - old.centre)) < 0.5 and error < _BY_CHANCE * expected)
