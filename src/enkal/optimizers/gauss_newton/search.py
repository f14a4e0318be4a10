"""One round of the default optimiser: reading the runs that came back, and choosing the next."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from enkal.core.failures import Outputs
from enkal.core.method import Diagnostics, State, Study
from enkal.linalg.backend import Floats
from enkal.optimizers.gauss_newton.audit import Audit, audit_points
from enkal.optimizers.gauss_newton.choice import choice
from enkal.optimizers.gauss_newton.descent import PATIENCE, Descent, Point
from enkal.optimizers.gauss_newton.minima import Minimum
from enkal.optimizers.gauss_newton.probing import Probing
from enkal.optimizers.gauss_newton.sweep import Sweep
from enkal.optimizers.linearization.directions import directions
from enkal.optimizers.linearization.linear_model import LinearModel
from enkal.optimizers.linearization.optimality import Optimality
from enkal.optimizers.linearization.probes import Stencil
from enkal.optimizers.linearization.quadratic import Quadratic
from enkal.optimizers.objective import Objective
from enkal.optimizers.regularization.rules import PointRule, first_weight, rule_of
from enkal.optimizers.starts import inside
from enkal.problem.problem import Problem

_OFF_CENTRE = 0.03  # the median can be a saddle, as it is for a mixture whose parts have equal priors
_MOST_AUDITS = 3
_MOST_GIVEN = 2000  # parameters, up to which a jacobian is used
_MORE_DRAWS = 20  # a new start is the best of many draws, which cost little beside a descent


@dataclass(frozen=True, kw_only=True, eq=False)
class SearchState(State):
    """`points` are a lead, the probes of `stencil` around it, then other trials. With no stencil all are trials.

    The first `measured` lines of the stencil give slopes. `blank` says that the last round failed altogether. While
    `auditing`, the points are those of an audit, with `measured` far pairs. This descent has failed `audits` before.
    """

    weight: float
    probing: dict[str, Any]
    stencil: dict[str, Any] | None = None
    measured: int = 0
    descent: dict[str, Any] | None = None
    minimum: dict[str, Any] | None = None
    sweep: dict[str, Any] = field(default_factory=dict)
    blank: bool = False
    auditing: bool = False
    audits: int = 0


def uses_jacobian(problem: Problem) -> bool:
    return problem.jacobian is not None and problem.prior.dimension <= _MOST_GIVEN


class Search:
    """A state, unpacked for one round."""

    def __init__(self, study: Study, state: SearchState, tolerance: float, rng: np.random.Generator) -> None:
        self.study, self.problem, self.tolerance, self.rng = study, study.problem, tolerance, rng
        self.state, self.probing, self.sweep = state, Probing(**state.probing), Sweep(**state.sweep)
        dimension = self.problem.prior.dimension
        self.count = dimension if uses_jacobian(self.problem) else min(dimension, study.members - 1)
        self.whole = self.count == dimension

    @classmethod
    def begun(
        cls, study: Study, tolerance: float, rng: np.random.Generator, centre: Floats | None = None
    ) -> SearchState:
        """Probes near the prior's median, and draws from the prior with the members that are left.

        A warm start only probes its `centre`, which is one row of scores within the region.
        """
        state = SearchState(points=np.empty(0), weight=first_weight(study), probing=vars(Probing()))
        search, dimension = cls(study, state, tolerance, rng), study.problem.prior.dimension
        if centre is not None:
            return search.planned(None, centre, None)
        centre = inside(study.problem, _OFF_CENTRE / math.sqrt(dimension) * rng.standard_normal((1, dimension)))
        state = search.planned(None, centre, None)
        return replace(state, points=np.vstack([state.points, search.draws(study.members - len(state.points))]))

    def draws(self, count: int) -> Floats:
        draws = self.rng.standard_normal((max(count, 2), self.problem.prior.dimension))
        return self.problem.prior.points(inside(self.problem, draws)[: max(count, 0)])

    def objective(self, point: Point) -> Objective:
        return Objective.at(self.problem.likelihood, point.residual, self.state.weight)

    def cost(self, point: Point) -> float:
        objective = self.objective(point)
        return float(objective(point.scores, point.residual)) + objective.constant

    def optimality(self, descent: Descent) -> Optimality | None:
        if descent.model is None or not len(descent.model.basis):
            return None
        local = Quadratic(descent.model, self.objective(descent.here), self.problem.region)
        return Optimality(
            local,
            self.probing.roughness(local),
            self.probing.samples is not None,
            self.tolerance,
            max(descent.pooled, 1),
            self.problem.stochastic,
        )

    def advanced(self, outputs: Outputs) -> tuple[SearchState, Diagnostics]:
        scores = self.problem.prior.scores(self.state.points)
        residuals = np.full((len(scores), outputs.residuals.shape[1]), np.nan)
        residuals[outputs.ok] = outputs.residuals
        probes = 0 if self.state.stencil is None else len(self.state.stencil["owners"])
        ran = np.flatnonzero(outputs.ok).tolist()
        rows = [row for row in ran if not 0 < row <= probes] or ([] if self.state.descent else ran)
        trials = [Point(scores[row].copy(), residuals[row].copy(), outputs.values[row].copy()) for row in rows]
        self.state = replace(self.state, blank=not outputs.ok.any())
        descent = Descent.restored(self.state.descent) if self.state.descent else None
        before = self.optimality(descent) if descent else None
        if self.state.auditing:
            assert descent is not None
            assert before is not None
            return self._audited(descent, before, Audit.of(before, scores, residuals, self.state.measured), trials)
        lead, checked = None, False
        if self.state.stencil is not None and outputs.ok[0]:
            objective = before.local.objective if before else self.objective(trials[0])
            lead, checked = self._read(scores[: probes + 1], residuals[: probes + 1], objective, before)
        if not descent:
            if not trials:
                return replace(self.state, points=self.draws(self.study.members), stencil=None), {}
            descent = self._opened(trials, lead)
        elif before is None or np.array_equal(
            self.state.points[0], self.problem.prior.points(descent.here.scores[None])[0]
        ):
            descent = replace(descent, idle=descent.idle + 1, uphill=0, lost=False)
            if lead is not None:
                descent = descent.measured(trials[0], lead.model, pool=self.whole and checked)
        else:
            lengths = np.linalg.norm(np.delete(scores, range(1, probes + 1), axis=0) - descent.here.scores, axis=1)
            descent = descent.stepped(
                before, (trials[0], lead) if lead else None, trials, float(lengths.min()), pool=self.whole and checked
            )
        return self._judged(descent, checked and descent.here.outputs is trials[0].outputs)

    def _read(
        self, scores: Floats, residuals: Floats, objective: Objective, before: Optimality | None
    ) -> tuple[Quadratic | None, bool]:
        """The model that a lead and its probes give, and whether its slopes hold over a useful distance."""
        assert self.state.stencil is not None
        stencil, region = Stencil(**self.state.stencil), self.problem.region
        centre, residual = scores[0].copy(), residuals[0].copy()
        moves, changes, ok = scores[1:] - centre, residuals[1:] - residual, np.isfinite(residuals[1:, 0])
        faces = None if region is None else region.faces(centre)
        moves = moves if faces is None else faces.along(moves)
        if self.state.measured:
            model = stencil.model(centre, residual, moves, changes, ok, self.state.measured)
        else:
            model = LinearModel.given(centre, residual, self.problem.slopes(centre), faces)
        if before is not None and self.whole:
            model = model.completed(before.local.model)
        if not len(model.basis):
            self.probing = replace(self.probing, wide=True)
            return None, False
        local = Quadratic(model, objective, region)
        if self.probing.wide:
            self.probing, checked = self.probing.after_wide(stencil, local, changes, ok)
            rerun = checked and before is not None and self._repeats(centre)
            model = stencil.refined(model, changes, ok, self.probing.roughness(local) / objective.weights, rerun)
            return Quadratic(model, objective, region), checked
        self.probing, checked = self.probing.after_narrow(stencil, local, moves, changes, ok)
        return (None if self.probing.wide and before else local), checked

    def _repeats(self, centre: Floats) -> bool:
        """Whether this point's own run is already in the model."""
        descent = self.state.descent
        return bool(descent and descent["fresh"] and np.array_equal(centre, descent["here"]["scores"]))

    def _opened(self, trials: list[Point], lead: Quadratic | None) -> Descent:
        """A new descent: from the probed point, unless a draw is better than its first step would be."""
        best, radius = min(trials, key=self.cost), math.sqrt(self.problem.prior.dimension)
        if lead is not None:
            descent = Descent(trials[0], trials[0], lead.model, radius, fresh=True, pooled=1)
            fall = lead.fall_within(radius, self.tolerance**2)
            if self.cost(trials[0]) - fall <= self.cost(best):
                return descent
        return Descent(best, best, radius=radius)

    def _judged(self, descent: Descent, checked: bool) -> tuple[SearchState, Diagnostics]:
        """The next round: a step, another look at the same point, or the end of this descent."""
        if (
            isinstance(rule := rule_of(self.study), PointRule)
            and (optimality := self.optimality(descent))
            and optimality.fall < optimality.count * optimality.noise**2
        ):
            self.state = replace(self.state, weight=rule.for_point(optimality.local))
        optimality = self.optimality(descent)
        report = self._report(descent, optimality)
        if optimality is None:
            if descent.idle >= PATIENCE:
                return self._ended(self.reached(descent, None, "stalled"), None), report
            return self.planned(descent, descent.here.scores[None], None), report
        if self.state.minimum and (
            known := Minimum(**self.state.minimum).again(descent.here.scores, 2 * report["objective"])
        ):
            return self._ended(known, optimality), report
        if descent.progress > max(
            optimality.goal, optimality.objective_sd, 1e-4 * optimality.local.value * optimality.poor
        ):
            descent = replace(descent, idle=0, progress=0.0)
        match self._choice(descent, optimality, checked):
            case "widen":
                return self._widened(descent, optimality), report
            case "stay":
                return self.planned(descent, descent.here.scores[None], optimality), report
            case "step":
                trials = descent.trials(optimality, self.problem.region, self.whole)
                return self.planned(descent, trials, optimality), report
            case "converged" if self.whole and (state := self._auditing(descent, optimality)):
                return state, report
            case outcome:
                return self._ended(self.reached(descent, optimality, outcome), optimality), report

    def _report(self, descent: Descent, optimality: Optimality | None) -> Diagnostics:
        report = {"objective": self.cost(descent.here) / 2, "regularization": self.state.weight}
        if optimality is None or (self.whole and not optimality.local.complete):
            return report
        return report | optimality.figures() | {"radius": descent.radius}

    def _auditing(self, descent: Descent, optimality: Optimality) -> SearchState | None:
        """The state that audits this fit, if there is room to. A smooth model's round stays within `members`."""
        most = self.count if self.probing.wide else self.study.members // 2
        scores, far = audit_points(optimality, most, self.problem.region, self.rng)
        if not len(scores):
            return None
        state = replace(self.state, probing=vars(self.probing), descent=descent.plain(), stencil=None)
        return replace(state, points=self.problem.prior.points(scores), measured=far, auditing=True)

    def _audited(
        self, descent: Descent, optimality: Optimality, audit: Audit, trials: list[Point]
    ) -> tuple[SearchState, Diagnostics]:
        """The end of this descent, or a new look with nothing pooled: from a run that was clearly better, if any."""
        report, bar = (
            self._report(descent, optimality),
            self.cost(descent.here) - 5 * optimality.objective_sd - optimality.noise**2,
        )
        start = min((trial for trial in trials if self.cost(trial) < bar), key=self.cost, default=descent.here)
        if audit.passed and start is descent.here:
            return self._ended(self.reached(descent, optimality, "converged"), optimality), report
        self.state = replace(self.state, auditing=False, audits=self.state.audits + (start is descent.here))
        if self.state.audits >= _MOST_AUDITS:
            return self._ended(self.reached(descent, optimality, "unconfirmed"), optimality), report
        self.probing = self.probing.after_audit(audit)
        anew = Descent(start, start, radius=max(descent.radius, 0.1))
        return self.planned(anew, start.scores[None], self.optimality(descent)), report

    def _choice(self, descent: Descent, optimality: Optimality, checked: bool) -> str:
        """One of "step", "stay" and "widen", or the outcome of the descent."""
        if self.probing.wide and self.probing.samples is None:  # the narrow probes are not to be believed
            return "widen" if descent.idle < PATIENCE else "stalled"
        if self.state.blank or descent.lost:
            return "stay"
        obscured = optimality.spurious_fall > max(optimality.fall / 4, optimality.goal)
        if obscured and not self.probing.wide and (descent.idle > 1 or optimality.arrived):
            return "widen"
        if self.whole:
            return choice(descent, optimality, self.probing, checked)
        self.sweep, chosen = self.sweep.choice(descent, optimality, self.count, self.state.measured)
        return chosen

    def _widened(self, descent: Descent, optimality: Optimality) -> SearchState:
        idle = descent.idle if self.probing.wide and descent.model and descent.model.duals is not None else 0
        self.probing = replace(self.probing, wide=True)
        descent = Descent(descent.best, descent.best, radius=max(descent.radius, 0.1), idle=idle)
        return self.planned(descent, descent.here.scores[None], optimality)

    def planned(self, descent: Descent | None, trials: Floats, optimality: Optimality | None) -> SearchState:
        """The state that runs `trials`, and probes around the first."""
        region, probing, state = self.problem.region, self.probing, self.state
        faces, local = region.faces(trials[0]) if region else None, optimality.local if optimality else None
        axes, new = directions(self.problem.prior, self.count, self.sweep.probed, local, faces)
        if probing.wide:
            stencil = probing.wide_lines(optimality, axes, faces, self.rng)
            measured = len(stencil.lines) - 1
        else:
            measured = 0 if uses_jacobian(self.problem) else len(axes)
            stencil = probing.narrow(axes, measured, optimality, trials[0], faces, self.rng)
        scores = np.vstack([trials[0], stencil.points(trials[0], region), trials[1:]])
        return replace(
            state,
            points=self.problem.prior.points(scores),
            probing=vars(probing),
            stencil=vars(stencil),
            measured=measured,
            descent=descent.plain() if descent else None,
            sweep=vars(self.sweep.extended(new)),
        )

    def reached(self, descent: Descent, optimality: Optimality | None, outcome: str) -> Minimum:
        """The best end so far, if this descent ends now."""
        point = descent.here if outcome in ("converged", "flat", "too rough", "unconfirmed") else descent.best
        minimum = Minimum.at(self.problem, point, self.objective(point), outcome, optimality, self.whole)
        return minimum if self.state.minimum is None else Minimum(**self.state.minimum).beside(minimum)

    def _ended(self, minimum: Minimum, optimality: Optimality | None) -> SearchState:
        """The last state, or the draws for another start."""
        done = minimum.settled or not self.whole or rule_of(self.study) is not None
        rough = optimality is not None and optimality.roughness > 1e-6
        probing = Probing(wide=self.probing.wide and rough, samples=self.probing.samples if rough else None)
        probing = replace(probing, ripple=self.probing.ripple)
        points = self.state.points if done else self.draws(self.study.members + _MORE_DRAWS)
        return SearchState(
            points=points, done=done, weight=self.state.weight, probing=vars(probing), minimum=vars(minimum)
        )
