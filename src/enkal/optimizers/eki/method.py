"""Ensemble Kalman inversion (Iglesias, Law and Stuart 2013; Weissmann 2020, Algorithms 5 and 6, and (3.8))."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal, TypeVar

import numpy as np

from enkal.core.ensemble import advanced, finished, spread, survivors
from enkal.core.failures import Outputs, least_survivors
from enkal.core.inflation import AdditiveInflation
from enkal.core.localized import KalmanMethod, is_localized, localized_step, with_localization
from enkal.core.method import Answer, Diagnostics, Goal, Study
from enkal.core.steps import Growing, adaptive_step
from enkal.core.verdict import Verdict
from enkal.errors import InputError, one_of, positive_number
from enkal.linalg.analysis import UPDATE_RULES, Analysis, UpdateRule
from enkal.linalg.backend import Floats
from enkal.linalg.localization.tapers import check_localization
from enkal.linalg.transform import Recombination
from enkal.optimizers.eki import tempered
from enkal.optimizers.eki.boundary import Barrier, Boundary, nudged, restrained
from enkal.optimizers.eki.inflation import CovarianceInflation, Inflation, inflation_parts, widening
from enkal.optimizers.eki.stopping import OUTCOMES, EKIState, judged
from enkal.optimizers.linearization.quadratic import Quadratic
from enkal.optimizers.linearization.tangent import centre_of, distance_left, regressed, tangent, tangent_points
from enkal.optimizers.regularization.data_perturbed import DataPerturbed
from enkal.optimizers.regularization.rules import Members, Morozov, first_weight, rule_of
from enkal.optimizers.starts import at_edges, inside, leading_modes
from enkal.problem.problem import Problem

Part = TypeVar("Part", bound=Inflation)


@dataclass(frozen=True)
class EKI(KalmanMethod[EKIState]):
    """Repeated Kalman steps, which shrink the ensemble onto a best fit. Its spread is not a posterior.

    The prior's penalty enters as more data (5.1): the scores, times the root of `regularization`, are seen to be 0.

    Args:
        update: "square-root"; "perturbed", which adds noise to the data and to the prior's term (5.5);
            "data-perturbed", which adds it to the data alone (5.6); or "unperturbed".
        step_size: "adaptive", a fixed length h, or `Growing`.
        stop: "convergence"; "discrepancy", which also stops once the members fit to within the noise;
            or "budget", which goes on to `max_runs` unless the ensemble collapses.
        tolerance: How near a minimum counts as converged, in standard errors.
        inflation: As for a filter, a factor for the anomalies or an `AdditiveInflation`; a `CovarianceInflation`; or
            a list with one of each.
        momentum: Whether the members go on by (n - 1) / (n + 2) of their last move after step n (Nesterov).
        initial: "prior" draws the members. With "modes", each is a random multiple of one leading mode (3.5).
        boundary: With bounds or constraints: "span" solves them inside each step, within the ensemble's span;
            "project" moves members back after it (4.3); or a `Barrier`.
        localization: "adaptive", a `DistanceTaper` or your own taper, as for `update`; or "auto", as for `ESMDA`.
            The prior then enters as the initial ensemble, and the steps add up to 1 / `regularization`.
    """

    update: UpdateRule | Literal["data-perturbed"] = "square-root"
    step_size: Literal["adaptive"] | float | Growing = "adaptive"
    stop: Literal["convergence", "discrepancy", "budget"] = "convergence"
    tolerance: float = 0.01
    inflation: Inflation | Sequence[Inflation] = ()
    momentum: bool = False
    initial: Literal["prior", "modes"] = "prior"
    boundary: Boundary = "span"
    localization: Any = None

    goal: ClassVar[Goal] = "best fit"
    state_type = EKIState
    takes_bounds = True

    def __post_init__(self) -> None:
        one_of("update", self.update, (*UPDATE_RULES, "data-perturbed"))
        check_localization(self.localization, "auto", "adaptive")
        one_of("stop", self.stop, ("convergence", "discrepancy", "budget"))
        one_of("initial", self.initial, ("prior", "modes"))
        object.__setattr__(self, "tolerance", positive_number("tolerance", self.tolerance))
        if isinstance(self.step_size, str):
            one_of("step_size, unless it is a number or ek.Growing,", self.step_size, ("adaptive",))
        elif not isinstance(self.step_size, Growing):
            object.__setattr__(self, "step_size", positive_number("step_size", self.step_size))
        if not isinstance(self.boundary, Barrier):
            one_of("boundary, unless it is ek.Barrier,", self.boundary, ("span", "project"))
        if not isinstance(self.momentum, bool):
            raise InputError(f"momentum must be True or False, not {self.momentum!r}")
        object.__setattr__(self, "inflation", inflation_parts(self.inflation))

    def default_members(self, problem: Problem) -> int:
        dimension = problem.prior.dimension
        members = 10 + 2 * dimension if dimension <= 200 else 100
        return max(min(members, dimension), 2) if self.initial == "modes" else members

    def default_max_runs(self, study: Study) -> int:
        probes = self._part(CovarianceInflation) is not None and study.problem.jacobian is None
        return 100 * (study.members + probes * study.problem.prior.dimension)

    def runs_needed(self, state: EKIState) -> int:
        # So many that enough of them are members, whichever of the other runs fail.
        return len(state.points) - state.members + least_survivors(state.members) if state.members else 0

    def prepared(self, study: Study) -> Study:
        study = super().prepared(study)
        parts = ("inflation", "momentum", "initial", "boundary")
        unusual = [name for name in parts if getattr(self, name) != getattr(EKI, name)]
        if self.update == "unperturbed" and study.regularization:  # it shrinks the spread too fast, and so stops short
            unusual.append("update='unperturbed', unless regularization is 0")
        if is_localized(study) and (obstacle := tempered.obstacle_to_localization(study) or " or ".join(unusual)):
            raise InputError(f"EKI cannot combine localization with {obstacle}")
        return study

    def start(self, study: Study, rng: np.random.Generator) -> EKIState:
        problem, prior = study.problem, study.problem.prior
        if self.boundary != "span" and problem.region is None:
            raise InputError(f"boundary is {self.boundary!r}, but the problem has no bounds or constraints")
        if self.stop == "discrepancy" and isinstance(rule_of(study), Morozov):
            raise InputError("stop='discrepancy' would end the search before Morozov's rule has found its weight")
        if self.initial == "prior":
            points = prior.initial(study.members, rng)
        elif prior.members or study.members > prior.dimension:
            raise InputError("initial='modes' needs a prior without Draws, and no more members than parameters")
        else:
            points = rng.standard_normal((study.members, 1)) * leading_modes(prior, study.members)
        if problem.region is not None and not is_localized(study):
            points = prior.points(inside(problem, prior.scores(points)))
        return EKIState(points=points, members=len(points), weight=first_weight(study))

    def step(
        self, study: Study, state: EKIState, outputs: Outputs, rng: np.random.Generator
    ) -> tuple[EKIState, Diagnostics]:
        problem, count = study.problem, state.members
        if state.checking:
            return self._checked(study, state, outputs), {}
        if is_localized(study):
            return self._localized_step(study, state, outputs, rng)
        local = probes = None
        if len(state.points) > count:
            probes, outputs = outputs.part(slice(count, None)), outputs.part(slice(count))
            local = tangent(study, state.points[count:], probes, state.weight)
            state = replace(state, points=state.points[:count])
        scores = problem.prior.scores(survivors(state.points, outputs))
        residuals = _augmented(outputs.residuals, scores, state.weight)
        step = self._step_length(state, np.vecdot(residuals, residuals), residuals.shape[1])
        if (rule := rule_of(study)) and (linear := local or regressed(study, scores, outputs.residuals, state.weight)):
            weight = rule.for_members(Members(scores, outputs.residuals, linear, step), rng)
            if not math.isclose(weight, state.weight, rel_tol=1e-3):  # earlier sums of squares no longer compare
                state = replace(state, lowest=math.inf, at_mean=state.at_mean * max(weight / state.weight, 1))
            state, local = replace(state, weight=weight), local.reweighted(weight) if local else None
            residuals = _augmented(outputs.residuals, scores, weight)
        measured = self._measured(local, probes) if probes else None
        state = judged(study, state, self.stop, self.tolerance, scores, residuals, measured)
        diagnostics = {
            "spread": spread(problem.prior, state.points),
            "time": state.time,
            "regularization": state.weight,
        }
        if state.done:
            return self._ending(problem, finished(state, outputs)), diagnostics | {"step": 0.0}
        state = self._moved(problem, state, outputs, residuals, local, step, rng)
        return self._with_probes(problem, state), diagnostics | {"step": step}

    def answer(self, study: Study, state: EKIState, rng: np.random.Generator) -> Answer:
        assert state.outputs is not None
        problem, members = study.problem, state.previous if state.checking else state.points[: state.members]
        assert members is not None
        outputs = study.likelihood.within_domain(state.outputs)
        with np.errstate(invalid="ignore", over="ignore"):  # a forecast need not be finite
            best_outputs = outputs.mean(axis=0) if state.mean_outputs is None else state.mean_outputs
        best = members.mean(axis=0, dtype=float)
        if is_localized(study):
            verdict = with_localization(tempered.verdict(study, state), study, self.localization, state.tapered)
        else:
            (level, reason), centre = OUTCOMES[state.outcome], centre_of(problem, members)
            verdict = Verdict(level, (reason.format(tolerance=self.tolerance, edges=at_edges(problem, centre)),))
            best = best if problem.region is None else problem.prior.points(centre[None])[0]
        return Answer(
            points=members,
            outputs=outputs,
            emulated=not (state.done or state.checking),
            verdict=verdict,
            best=best,
            best_outputs=best_outputs,
            regularization=state.weight,
        )

    def _step_length(self, state: EKIState, chi_square: Floats, data: int, shortest: float = 0.0) -> float:
        """`shortest` bounds an adaptive one."""
        if isinstance(self.step_size, str):
            return max(adaptive_step(chi_square, data), shortest)
        return self.step_size.length(state.steps) if isinstance(self.step_size, Growing) else self.step_size

    def _localized_step(
        self, study: Study, state: EKIState, outputs: Outputs, rng: np.random.Generator
    ) -> tuple[EKIState, Diagnostics]:
        diagnostics = {"spread": spread(study.problem.prior, state.points), "time": state.time}
        if (state := tempered.judged(state, outputs, self.stop)).checking:
            return state, diagnostics | {"step": 0.0}
        # A misfit that the taper leaves must not hold the steps back, so each at least doubles the data's weight.
        step = self._step_length(state, outputs.chi_square, outputs.residuals.shape[1], shortest=state.time)
        step = min(step, tempered.time_left(state))
        rule = "perturbed" if self.update == "data-perturbed" else self.update  # there is no prior's term to perturb
        return localized_step(study, self.localization, state, outputs, rule, step, rng), diagnostics | {"step": step}

    def _part(self, kind: type[Part]) -> Part | None:
        assert isinstance(self.inflation, tuple)
        return next((part for part in self.inflation if isinstance(part, kind)), None)

    def _with_probes(self, problem: Problem, state: EKIState) -> EKIState:
        if self._part(CovarianceInflation) is None:
            return state
        return replace(
            state, points=np.vstack([state.points, tangent_points(problem, centre_of(problem, state.points))])
        )

    def _moved(
        self,
        problem: Problem,
        state: EKIState,
        outputs: Outputs,
        residuals: Floats,
        local: Quadratic | None,
        step: float,
        rng: np.random.Generator,
    ) -> EKIState:
        """The Kalman step, then covariance inflation, momentum and plain inflation. Each keeps to the region."""
        prior, region = problem.prior, problem.region
        analysis = Analysis(residuals.copy() if self.update == "data-perturbed" else residuals, step)
        update: Recombination
        if self.update == "data-perturbed":
            seen = residuals[:, : problem.observations.size]
            noise = rng.standard_normal(seen.shape) / math.sqrt(step)
            update = DataPerturbed(analysis, analysis.transform("unperturbed", step, rng), seen, noise, step)
        else:
            update = analysis.transform(self.update, step, rng)
        moved = advanced(state, outputs, update, step, rng)
        if region is None and not self.inflation and not self.momentum:
            return moved
        before, scores = prior.scores(state.points), prior.scores(moved.points)
        if region is not None:
            root = analysis.square_root(step).apply(survivors(before, outputs))
            root = (root - root.mean(axis=0)) / math.sqrt(len(root) - 1)
            scores = restrained(region, self.boundary, before, scores - before, root, step)
        if local is not None and (drift := self._part(CovarianceInflation)):
            # A nonlinear model's slopes hold only so far. The radius shrinks whenever the fit at the mean got worse.
            worse = local.value > 1.01 * state.at_mean + 1
            radius = state.radius / 4 if worse else min(2 * state.radius, local.reach * math.sqrt(scores.shape[1]))
            damping = local.damping_for(radius, 1 / drift.over(state.time, step))
            moved = replace(moved, radius=radius, at_mean=local.value)
            boundary: Boundary = self.boundary if isinstance(self.boundary, Barrier) else "span"
            scores = restrained(region, boundary, scores, *local.steps_from(scores, damping), 1.0)
        if self.momentum:
            moved = replace(moved, previous=scores)
            if state.previous is not None:
                scores = nudged(
                    region, self.boundary, scores, state.steps / (state.steps + 3) * (scores - state.previous)
                )
        factor, additive = self._part(float), self._part(AdditiveInflation)
        if factor or additive:
            scores = nudged(region, self.boundary, scores, widening(scores, factor or 1.0, additive, rng))
        return replace(moved, points=prior.points(scores))

    def _measured(self, local: Quadratic | None, probes: Outputs) -> str:
        """The outcome that the slopes at the members' mean show, or "" if they show no minimum."""
        distance = distance_left(local, probes, self.tolerance)
        if distance <= self.tolerance:
            return "converged"
        if isinstance(self.boundary, Barrier) and local is not None and local.faces is not None:
            touched = np.count_nonzero(local.faces.slack < 1)
            return (
                "barrier"
                if distance < math.inf and local.fall(local.step(1e-12)) <= 2.5 * touched / self.boundary.sharpness
                else ""
            )
        return ""

    def _ending(self, problem: Problem, state: EKIState) -> EKIState:
        """Members that lie on a bound cannot tell whether it is the best place. One more round of runs can."""
        state = replace(state, members=len(state.points))
        drift = self._part(CovarianceInflation)
        if problem.region is None or state.outcome not in ("stalled", "subspace") or drift:
            return state
        if problem.prior.dimension > 10 * state.members and problem.jacobian is None:
            return state
        points = tangent_points(problem, centre_of(problem, state.points))
        return replace(state, points=points, previous=state.points, members=0, checking=True, done=False, outcome="")

    def _checked(self, study: Study, state: EKIState, outputs: Outputs) -> EKIState:
        if is_localized(study):
            return replace(state, done=True, mean_outputs=outputs.values[0] if outputs.ok[0] else None)
        outcome = self._measured(tangent(study, state.points, outputs, state.weight), outputs)
        return replace(state, done=True, outcome=outcome or "bounds")


def _augmented(residuals: Floats, scores: Floats, weight: float) -> Floats:
    return np.hstack([residuals, math.sqrt(weight) * scores]) if weight else residuals
