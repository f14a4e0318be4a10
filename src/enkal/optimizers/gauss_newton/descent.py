"""One round of one descent: reading the runs that came back, and choosing the next."""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from enkal.core.failures import Outputs
from enkal.core.method import Diagnostics
from enkal.linalg.backend import Floats
from enkal.optimizers.gauss_newton.audit import Audit, audit_moves
from enkal.optimizers.gauss_newton.choice import PATIENCE, Choice, Outcome, Sweep, choice
from enkal.optimizers.gauss_newton.iterate import Iterate
from enkal.optimizers.gauss_newton.probing import Probing
from enkal.optimizers.gauss_newton.setting import Setting, uses_jacobian
from enkal.optimizers.linearization.directions import directions
from enkal.optimizers.linearization.linear_model import LinearModel
from enkal.optimizers.linearization.optimality import Optimality
from enkal.optimizers.linearization.probes import Stencil
from enkal.optimizers.linearization.quadratic import Quadratic
from enkal.optimizers.linearization.scoring import Point
from enkal.optimizers.linearization.secant import MOST_PARAMETERS
from enkal.optimizers.regularization.rules import PointRule, rule_of

_MOST_AUDITS = 3  # that fail; each makes the probes wider or shorter, and a fourth would try nothing new
_CLEARLY = 5.0  # sds of the objective from run to run, by which the best of an audit's many runs must be better
_SMOOTH_ENOUGH = 0.01  # roughness, over the noise, up to which a difference of slopes says something
_FRESH_RADIUS = 0.1  # at least, when the slopes that made it shrink are thrown away
_LEAST_PROGRESS = 1e-4  # of a poor fit's misfit; a descent that gains less in all its patience is on a plateau
_MOST_FOR_FORECASTS = 100  # parameters, up to which probes give forecasts their errors although there is a jacobian


@dataclass(frozen=True, eq=False)
class Descent:
    """`batch` holds the coordinates to run next, until there is an `outcome`.

    They are a trial, the probes of `stencil` around it, then other trials. With no stencil all are trials. The first
    `measured` lines of the stencil give slopes. While `auditing`, the batch is an audit's pairs, of
    which `measured` are far ones. `outputs` are the slopes of all the model's outputs, once the end is near.
    `blank` says that the last round failed altogether.
    """

    batch: Floats
    probing: Probing
    stencil: Stencil | None = None
    measured: int = 0
    iterate: Iterate | None = None
    outputs: LinearModel | None = None
    sweep: Sweep = field(default_factory=Sweep)
    blank: bool = False
    auditing: bool = False
    failed_audits: int = 0
    remeasured: bool = False
    outcome: Outcome | None = None

    @property
    def probes(self) -> int:
        return 0 if self.stencil is None else len(self.stencil.owners)


def descent_from(setting: Setting, start: Floats, probing: Probing) -> Descent:
    """One whose first round probes the coordinates `start`."""
    descent = Descent(start[None], probing)
    return descent if setting.space.is_fixed else DescentRound(setting, descent).planned(None, start[None], None)


class DescentRound:
    """`least` is the lowest cost at which another descent has ended. One that ends no lower needs no audit."""

    def __init__(self, setting: Setting, descent: Descent, least: float = math.inf) -> None:
        self.setting, self.descent, self._least = setting, descent, least
        self.optimality: Optimality | None = None
        self.report: Diagnostics = {}

    def advanced(self, outputs: Outputs) -> Descent:
        setting, batch, iterate, probes = self.setting, self.descent.batch, self.descent.iterate, self.descent.probes
        residuals, ran = setting.scoring.residuals(outputs), np.flatnonzero(outputs.ok).tolist()
        rows = [row for row in ran if not 0 < row <= probes] or ([] if iterate else ran)
        trials = [setting.scoring.point(batch[row], residuals[row], outputs.values[row]) for row in rows]
        self._change(blank=not ran)
        self.optimality = before = setting.optimality(iterate, self.descent.probing)
        if iterate and before and self.descent.auditing:
            return self._after_audit(iterate, before, residuals, trials)
        probed, checked = None, False
        if self.descent.stencil is not None and outputs.ok[0]:
            probed, checked = self._read(self.descent.stencil, trials[0], residuals[1 : probes + 1], outputs.values)
        pool = setting.whole and checked
        if iterate is None:
            if not trials:
                return Descent(setting.draws(setting.study.members), self.descent.probing, blank=True)
            iterate = self._opened(trials, probed)
            if setting.space.is_fixed:
                return self._ended(iterate, "converged")
        elif iterate.model is None or before is None or np.array_equal(batch[0], iterate.here.coordinates):
            iterate = replace(iterate, idle=iterate.idle + 1, uphill=0, misled=False)
            iterate = iterate.measured(trials[0], probed, pool) if probed else iterate
        else:
            lengths = np.linalg.norm(np.delete(batch, range(1, probes + 1), axis=0) - iterate.here.coordinates, axis=1)
            iterate = iterate.stepped(before, probed, trials, float(lengths.min()), pool)
        if iterate.model is not None and iterate.objective is None:
            iterate = replace(iterate, objective=setting.scoring.objective(iterate.here, iterate.model))
        return self._judged(iterate, probed, checked and iterate.here is trials[0])

    def _change(self, **changes: object) -> None:
        self.descent = replace(self.descent, **changes)  # type: ignore[arg-type]

    def _read(self, stencil: Stencil, point: Point, residuals: Floats, values: Floats) -> tuple[Quadratic | None, bool]:
        """The model that the probes around `point` give, and whether its slopes hold over a useful distance."""
        setting, descent, before, centre = self.setting, self.descent, self.optimality, point.coordinates
        region, probing, probes = setting.space.region, descent.probing, slice(1, descent.probes + 1)
        changes, ok = residuals - point.residual, np.isfinite(residuals[:, 0])
        faces = None if region is None else region.faces(centre)
        moves = descent.batch[probes] - centre if faces is None else faces.along(descent.batch[probes] - centre)
        if descent.measured:
            model = stencil.model(centre, point.residual, moves, changes, ok, descent.measured)
        else:
            model = LinearModel.given(
                centre, point.residual, setting.space.slopes(setting.study.problem, centre), faces
            )
        if before is not None and setting.whole:
            model = model.completed(before.local.model)
        if not model.slopes.any() and not probing.wide:  # outputs that are rounded may move for a longer probe
            self._change(probing=replace(probing, wide=True))
            return None, False
        if not len(model.basis):
            return None, False
        local = Quadratic(model, setting.scoring.objective(point, model), region)
        if probing.wide:
            probing, checked = probing.after_wide(stencil, local, changes, ok)
            known = descent.iterate
            rerun = bool(checked and known and known.fresh and np.array_equal(centre, known.here.coordinates))
            model = stencil.refined(model, changes, ok, probing.roughness(local) / local.objective.weights, rerun)
            local = Quadratic(model, local.objective, region)
        else:
            probing, checked = probing.after_narrow(stencil, local, moves, changes, ok)
        self._change(probing=probing)
        if checked and setting.whole and descent.measured:
            with np.errstate(invalid="ignore", over="ignore"):  # a forecast need not be finite
                changes = values[probes] - point.outputs
                self._change(outputs=stencil.model(centre, point.outputs, moves, changes, ok, descent.measured))
        return (None if probing.wide and not descent.probing.wide and before else local), checked

    def _opened(self, trials: list[Point], probed: Quadratic | None) -> Iterate:
        """From the probed point, unless a draw is better than its first step would be."""
        best, radius = min(trials, key=lambda trial: trial.cost), math.sqrt(self.setting.dimension)
        if probed and trials[0].cost - probed.fall_within(radius, self.setting.tolerance**2) <= best.cost:
            return Iterate(trials[0], trials[0], radius, probed.model, probed.objective, fresh=True, pooled=1)
        return Iterate(best, best, radius)

    def _assessed(self, iterate: Iterate) -> tuple[Iterate, Optimality | None]:
        """After any rule has adapted the prior's weight, which it does once the step that is left is short."""
        probing, rule = self.descent.probing, rule_of(self.setting.study)
        optimality = self.setting.optimality(iterate, probing)
        if optimality and isinstance(rule, PointRule) and optimality.fall < optimality.count * optimality.noise**2:
            self.setting, iterate = self.setting.reweighted(rule.for_point(optimality.local), iterate)
            optimality = self.setting.optimality(iterate, probing)
        if optimality:
            aimed = self.setting.scoring.aimed(iterate.here, optimality.local, optimality.least_damping)
            if aimed is not optimality.local:
                optimality = self.setting.judged(aimed, probing, iterate.pooled)
        self.optimality = optimality
        self._report(iterate, optimality)
        return iterate, optimality

    def _report(self, iterate: Iterate, optimality: Optimality | None) -> None:
        self.report = {"objective": iterate.here.cost / 2, "regularization": self.setting.weight}
        if optimality and (optimality.local.complete or not self.setting.whole):
            self.report |= optimality.figures() | {"radius": iterate.radius}

    def _judged(self, iterate: Iterate, probed: Quadratic | None, checked: bool) -> Descent:
        """The next round: a step, the same point again, an audit, or the end."""
        iterate, optimality = self._assessed(iterate)
        if optimality is None:
            return self._stayed(iterate) if iterate.idle < PATIENCE else self._ended(iterate, "stalled")
        is_smooth = optimality.roughness < _SMOOTH_ENOUGH * optimality.noise
        if probed and probed.complete and is_smooth and self.setting.dimension <= MOST_PARAMETERS:
            iterate = iterate.with_secant(probed, optimality)
        on_plateau = _LEAST_PROGRESS * optimality.local.value if optimality.poor else 0
        if iterate.progress > max(optimality.goal, optimality.objective_sd, on_plateau):
            iterate = replace(iterate, idle=0, progress=0.0)
        probing = self.descent.probing
        match self._choice(iterate, optimality, checked):
            case "step":
                return self.planned(iterate, self.setting.space.projected(iterate.trials(optimality)), optimality)
            case "stay":
                return self._stayed(iterate)
            case "widen":
                self._change(probing=replace(probing, wide=True))
                idle = iterate.idle if probing.wide and iterate.model and iterate.model.curves is not None else 0
                return self._stayed(replace(_afresh(iterate.best, iterate), idle=idle))
            case "stalled" if not (probing.wide or self.descent.remeasured):  # the model may be rougher here
                self._change(probing=replace(probing, length=0.0), remeasured=True)
                return self._stayed(replace(_afresh(iterate.best, iterate), idle=PATIENCE // 2))
            case "converged" if self.setting.whole:
                return self._audit(iterate, optimality)
            case outcome:
                return self._ended(iterate, outcome)

    def _choice(self, iterate: Iterate, optimality: Optimality, checked: bool) -> Choice:
        descent = self.descent
        if descent.probing.wide and descent.probing.samples is None:  # the narrow probes are not to be believed
            return "widen" if iterate.idle < PATIENCE else "stalled"
        if descent.blank or iterate.misled:
            return "stay"
        if iterate.fresh and self.setting.is_exact(optimality.local, optimality.roughness):
            return "converged"
        if self.setting.whole:
            return choice(iterate, optimality, descent.probing, checked)
        sweep, chosen = descent.sweep.choice(iterate, optimality, self.setting.count, descent.measured)
        self._change(sweep=sweep)
        return chosen

    def _audit(self, iterate: Iterate, optimality: Optimality) -> Descent:
        most = self.setting.count if self.descent.probing.wide else self.setting.study.members // 2
        moves, far = audit_moves(optimality, most, self.setting.rng)
        if (
            not len(moves)
            or self.setting.is_exact(optimality.local, optimality.roughness)
            or iterate.here.cost > self._least - optimality.margin
        ):
            return self._ended(iterate, "converged")
        batch = self.setting.space.projected(iterate.here.coordinates + moves)
        return replace(self.descent, batch=batch, iterate=iterate, stencil=None, measured=far, auditing=True)

    def _after_audit(self, iterate: Iterate, optimality: Optimality, residuals: Floats, trials: list[Point]) -> Descent:
        """The end, or a new beginning with nothing pooled: from a run that was clearly better, if there is one."""
        descent, here = self.descent, iterate.here
        self._report(iterate, optimality)
        spread = self.setting.spread(here, optimality.local.objective)
        audit = Audit.of(optimality, descent.batch, residuals, descent.measured, spread)
        bar = here.cost - _CLEARLY * optimality.objective_sd - optimality.margin
        start = min((trial for trial in trials if trial.cost < bar), key=lambda trial: trial.cost, default=here)
        if start is here and (audit.passed or (descent.probing.samples is None and audit.ripple is None)):
            return self._ended(iterate, "converged")
        failed = descent.failed_audits + (start is here)
        if failed >= _MOST_AUDITS:
            return self._ended(iterate, "unconfirmed")
        self._change(probing=descent.probing.after_audit(audit), auditing=False, failed_audits=failed)
        return self._stayed(_afresh(start, iterate))

    def _ended(self, iterate: Iterate, outcome: Outcome) -> Descent:
        return replace(self.descent, iterate=iterate, stencil=None, outcome=outcome)

    def _stayed(self, iterate: Iterate) -> Descent:
        return self.planned(iterate, iterate.here.coordinates[None], self.optimality)

    def planned(self, iterate: Iterate | None, trials: Floats, optimality: Optimality | None) -> Descent:
        """The descent that runs `trials`, and probes around the first."""
        setting, probing, region = self.setting, self.descent.probing, self.setting.space.region
        faces, local = region.faces(trials[0]) if region else None, optimality.local if optimality else None
        axes, new = directions(setting.space.prior, setting.count, self.descent.sweep.probed, local, faces)
        if probing.wide:
            stencil = probing.wide_lines(optimality, axes, faces, setting.rng)
            measured = len(stencil.lines) - 1
        else:
            measured = len(axes) if self._must_probe(iterate, optimality) else 0
            spread = setting.spread(iterate.here, local.objective) if iterate and local else math.inf
            stencil = probing.narrow(axes, measured, optimality, spread, trials[0], faces, setting.rng)
        batch = np.vstack([trials[0], stencil.points(trials[0], region), trials[1:]])
        sweep = self.descent.sweep.extended(new)
        return replace(self.descent, batch=batch, stencil=stencil, measured=measured, iterate=iterate, sweep=sweep)

    def _must_probe(self, iterate: Iterate | None, optimality: Optimality | None) -> bool:
        """A jacobian has the slopes of the data, but not those of forecasts."""
        if not uses_jacobian(self.setting.study.problem):
            return True
        if iterate is None or optimality is None or self.setting.dimension > _MOST_FOR_FORECASTS:
            return False
        has_forecasts = len(iterate.here.outputs) > self.setting.study.problem.observations.size
        return has_forecasts and optimality.near


def _afresh(point: Point, iterate: Iterate) -> Iterate:
    return Iterate(point, point, max(iterate.radius, _FRESH_RADIUS))
