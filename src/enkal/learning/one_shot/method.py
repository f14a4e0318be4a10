"""The penalty as a wrapper around an optimiser: Algorithms 12 and 13 of Weissmann (2020), and the default."""

import math
from dataclasses import dataclass, replace
from typing import Any, ClassVar, cast

import numpy as np

from enkal import archive
from enkal.core.failures import Outputs
from enkal.core.method import Answer, Diagnostics, Goal, Method, State, Study
from enkal.core.steps import adaptive_step
from enkal.learning.one_shot.problem import OFF_CENTRE, Joint
from enkal.learning.one_shot.slopes import Slopes, probe_moves
from enkal.learning.one_shot.stages import Stage, figures, inner_study, joint
from enkal.learning.one_shot.verdicts import Candidate
from enkal.linalg.backend import Floats
from enkal.optimizers.default import GaussNewton
from enkal.optimizers.eki.method import EKI
from enkal.optimizers.eki.stopping import EKIState
from enkal.problem.problem import Problem

_MOST_ROUNDS, _MOST_ROUNDS_GIVEN = 30, 100
"""At one penalty, and at one of the user's sequence."""
_MOST_STAGES, _PATIENCE, _MOST_TRIES = 30, 2, 6
_NARROW = 0.1
_OFF_SADDLE = 0.03


@dataclass(frozen=True, eq=False, repr=False)
class Penalized(Method[Stage]):
    """Runs `method` at each of `penalties` in turn (Algorithm 12), or once, reaching each at its entry in `times`
    (Algorithm 13). It begins and ends with a check of the slopes.

    If it is `automatic`, any `penalties` count from the measured unit. Further searches follow, each with a check
    that chooses the next penalty.
    """

    method: Method[Any] | None
    penalties: Floats | None
    times: Floats | None
    automatic: bool
    state_regularization: float
    tolerance: float

    goal: ClassVar[Goal] = "best fit"
    state_type = Stage
    takes_outliers = True  # they are judged once the residual has its weight

    def __repr__(self) -> str:
        return f"one-shot {self.method or type(self._optimizer(1)).__name__}"

    @property
    def _sequence(self) -> list[float]:
        """The penalties of Algorithm 12, if it is that."""
        return [] if self.penalties is None or self.times is not None else self.penalties.tolist()

    def _flows(self, number: int) -> bool:
        return self.times is not None and number == 1

    def _optimizer(self, number: int) -> Method[Any]:
        """Gauss-Newton's tolerance is for each unknown, and the check's is for all of them together."""
        if isinstance(self.method, GaussNewton):
            return replace(self.method, starts=1)
        return self.method or (EKI() if self._flows(number) else GaussNewton(self.tolerance / 100, starts=1))

    def default_members(self, problem: Problem) -> int:
        unknowns, optimizer = cast(Joint, problem).unknowns, self._optimizer(1)
        if isinstance(optimizer, EKI):
            return 10 + unknowns + unknowns // 2
        return max(optimizer.default_members(cast(Joint, problem).augmented), unknowns + 8)

    def default_max_runs(self, study: Study) -> int:
        stages = len(self._sequence) or _MOST_STAGES
        return stages * _MOST_ROUNDS_GIVEN * max(2 * study.members, study.problem.prior.size)

    def runs_needed(self, state: Stage) -> int:
        if state.inner is not None:
            return self._optimizer(state.number).runs_needed(state.inner)
        if not state.number:  # there is no going on without the whole first check
            return len(state.points) if state.rounds >= _MOST_TRIES else 0
        return int(not state.rounds)  # one run shows that the model is up

    def start(self, study: Study, rng: np.random.Generator) -> Stage:
        problem = joint(study)
        self._optimizer(1).start(inner_study(study), rng)  # a method that cannot run is refused before any run
        return _checking(problem, Stage(points=np.empty(0), centre=_origin(problem, rng)))

    def step(self, study: Study, state: Stage, outputs: Outputs, rng: np.random.Generator) -> tuple[Stage, Diagnostics]:
        if state.inner is None:
            return self._checked(study, state, outputs, rng)
        problem, optimizer, inner, report = joint(study), self._optimizer(state.number), state.inner, {}
        seen = state.weighted(study, self.state_regularization, outputs, optimizer.expects_outliers(inner))
        if seen.ok.any():
            row, lowest = np.flatnonzero(seen.ok)[seen.chi_square.argmin()], float(seen.chi_square.min())
            latest = state.candidate(problem, state.points[row, : problem.unknowns], outputs.values[row])
            report = figures(problem, latest)
            if lowest < state.lowest:
                best = state.best if _best(state).checked else latest
                state = replace(state, leader=latest.point, lowest=lowest, best=best)
        if len(seen.chi_square) < optimizer.runs_needed(inner):  # they ran, but overflow at this penalty
            return self._searched(study, state, rng), report
        if self._flows(state.number):
            return self._flowed(study, state, cast(EKIState, inner), seen, rng), report
        inner, own = optimizer.step(inner_study(study), inner, seen, rng)
        # One descent is enough, and it need not be audited, since the check is the judge.
        arrived = own.get("distance", math.inf) < self.tolerance / 10
        ended = arrived and isinstance(optimizer, GaussNewton)
        return self._moved(study, state, inner, ended, rng), report

    def answer(self, study: Study, state: Stage, rng: np.random.Generator) -> Answer:
        """In the coordinates of the parameters alone."""
        best = state.answer
        point = best.point[: joint(study).parameters]
        advice = "Let the penalty grow further or more slowly, or leave penalty out."
        if self.automatic:
            remedy = "a larger network" if best.network else "a state that starts nearer the solution"
            advice = f"Another seed or {remedy} may help."
        if study.members <= len(best.point):
            advice = f"Use more members than the {len(best.point):,} unknowns."
        verdict = best.verdict(self.tolerance, state.done, advice)
        if state.done and state.rival:
            verdict = best.beside(state.rival, verdict)
        return Answer(
            points=point[None],
            outputs=best.outputs[None],
            emulated=False,
            verdict=verdict,
            best=point,
            best_outputs=best.outputs,
            error_root=best.distances.error_root if best.distances and verdict.level != "unreliable" else None,
            regularization=cast(float, study.regularization),
            diagnostics={"penalty": best.penalty},
        )

    def resumed(self, study: Study, state: Stage) -> Stage:
        """A state that was read from a file. If the optimiser has changed since, it goes on from its best run."""
        if state.inner is None:
            return state
        try:
            return replace(state, inner=archive.restored(self._optimizer(state.number).state_type, state.inner))
        except TypeError:
            return _checking(joint(study), state if state.leader is None else replace(state, centre=state.leader))

    def _flowed(self, study: Study, state: Stage, inner: EKIState, seen: Outputs, rng: np.random.Generator) -> Stage:
        """One step of Algorithm 13. While the penalty grows, a rising sum of squares is no sign of a stall."""
        assert self.penalties is not None
        assert self.times is not None
        method, growing = cast(EKI, self._optimizer(1)), inner.time < self.times[-1]
        if growing:
            method, inner = replace(method, stop="budget"), replace(inner, lowest=math.inf)
        if self.method is None:
            # The flow has settled only after many decades of time. A network's valleys bend, so it needs short steps.
            least = inner.time * (0.15 if joint(study).model.network else 1)
            method = replace(method, step_size=max(adaptive_step(seen.chi_square, seen.residuals.shape[1]), least))
        inner, _ = method.step(inner_study(study), inner, seen, rng)
        if growing and not inner.done:
            penalty = float(np.interp(inner.time, self.times, self.penalties)) * (state.unit if self.automatic else 1)
            state = replace(state, penalty=penalty, rounds=0, lowest=math.inf)
        return self._moved(study, state, inner, False, rng)

    def _moved(self, study: Study, state: Stage, inner: State, ended: bool, rng: np.random.Generator) -> Stage:
        """The optimiser's next round or, if this search has ended, the next search or a check."""
        problem = joint(study)
        if not (ended or inner.done or state.rounds >= (_MOST_ROUNDS_GIVEN if self._sequence else _MOST_ROUNDS)):
            return _searching(problem, replace(state, rounds=state.rounds + 1), inner)
        found = self._optimizer(state.number).answer(inner_study(study), inner, rng)
        if found.best is not None and found.verdict.level != "unreliable":
            state = replace(state, leader=state.placed(problem, found.best))
        return self._searched(study, state, rng)

    def _searched(self, study: Study, state: Stage, rng: np.random.Generator) -> Stage:
        """The next search or a check, from where this search has led."""
        state = state if state.leader is None else replace(state, centre=state.leader)
        if self._sequence and state.number < len(self._sequence):
            return self._begun(study, state, self._sequence[state.number], rng)
        return _checking(joint(study), state)

    def _begun(self, study: Study, state: Stage, penalty: float, rng: np.random.Generator) -> Stage:
        state = replace(state, number=state.number + 1, penalty=penalty, rounds=0, lowest=math.inf, probes=None)
        problem, optimizer = joint(study), self._optimizer(state.number)
        # An ensemble as wide as the prior would lose what has been found, and so would a network's long steps.
        if state.number > 1 and (problem.model.network or not isinstance(optimizer, GaussNewton)):
            state = replace(state, width=_NARROW)
        if not isinstance(optimizer, GaussNewton):
            return _searching(problem, state, optimizer.start(inner_study(study), rng))
        # The state stays, since a step to every side may leave the equation's domain. The parameters move a little,
        # since a low penalty draws them to their medians, which can be a saddle.
        near = np.zeros((1, problem.unknowns))
        near[0, : problem.parameters] = _OFF_SADDLE * rng.standard_normal(problem.parameters) / problem.parameters**0.5
        return _searching(problem, state, optimizer.start_at(inner_study(study), near, rng))

    def _checked(
        self, study: Study, state: Stage, outputs: Outputs, rng: np.random.Generator
    ) -> tuple[Stage, Diagnostics]:
        """Takes in the runs of a check, and asks again for those that failed."""
        problem, probes = joint(study), np.where(outputs.ok[:, None], outputs.values, np.nan)
        column = problem.observations.positions[0]
        if state.probes is not None:
            again, probes = probes, state.probes.copy()
            probes[np.isnan(probes[:, column])] = again
        failed = np.isnan(probes[:, column])
        if not state.number:
            state = replace(state, best=Candidate(state.centre, probes[failed.argmin()].copy(), 0.0, math.inf))
        if failed.any() and state.rounds < _MOST_TRIES:
            if failed.all() and not state.number:  # the start may lie outside the equation's domain
                centre = (-1) ** (state.rounds + 1) * _origin(problem, rng, state.sizes)
                moved = _checking(problem, replace(state, centre=centre, probes=None))
                return replace(moved, rounds=state.rounds + 1), {}
            state = replace(state, points=state.points[~outputs.ok], probes=probes, rounds=state.rounds + 1)
            return state, figures(problem, _best(state))
        if not state.number:
            slopes = Slopes(problem, state.centre, state.reach(problem), probes, opening=True)
            return self._opened(study, state, slopes, rng), figures(problem, _best(state))
        latest = _best(state) if failed[0] else state.candidate(problem, state.centre, probes[0])
        if failed.any():
            latest = replace(latest, obstacle="failed")
        else:
            slopes = Slopes(problem, state.centre, state.reach(problem), probes, opening=False)
            found = slopes.distances(cast(float, study.regularization), self.state_regularization)
            if ((sizes := slopes.sizes(state.sizes)) < state.sizes).any():
                anew = Stage(points=state.points, centre=state.centre, sizes=sizes, best=latest)
                return _checking(problem, anew), figures(problem, latest)
            latest = replace(latest, obstacle=found) if isinstance(found, str) else replace(latest, distances=found)
        return self._chosen(study, state, latest, rng), figures(problem, latest)

    def _opened(self, study: Study, state: Stage, slopes: Slopes, rng: np.random.Generator) -> Stage:
        (natural, first), stated = slopes.scales(), joint(study).residual_sd
        sd = natural if stated is None else stated
        unit = float(np.median(sd / natural)) ** 2
        state = replace(state, sd=sd, terms=slopes.term_sizes, unit=unit, first=first * unit)
        if self.penalties is None:
            return self._begun(study, state, state.first, rng)
        return self._begun(study, state, float(self.penalties[0]) * (unit if self.automatic else 1), rng)

    def _chosen(self, study: Study, state: Stage, latest: Candidate, rng: np.random.Generator) -> Stage:
        """The end, or the next search. A high penalty slows a network down, so it rises only if the residual counts."""
        best, found, network = _best(state), latest.distances, joint(study).model.network
        rises = not network or found is None or found.infeasibility > found.parameters / 5
        idle = 0 if latest.beats(best, 1.25) or (rises and state.penalty < state.unit) else state.idle + 1
        finished = latest.verified(self.tolerance)
        state = replace(state, best=(latest if finished or latest.beats(best) else best), idle=idle)
        spent = idle >= _PATIENCE or state.number >= _MOST_STAGES
        if finished or spent or not self.automatic or self._flows(state.number):
            return self._ended(study, state, rng)
        return self._begun(study, state, state.penalty * ((10 if network else 100) if rises else 1), rng)

    def _ended(self, study: Study, state: Stage, rng: np.random.Generator) -> Stage:
        """The last state, or a second descent if the fit is poor or a network's flow has ended far off."""
        problem, best = joint(study), _best(state)
        poor = best.distances is not None and best.distances.poor and best.near
        astray = self._flows(state.number) and best.verdict(self.tolerance, True, "").level == "unreliable"
        if self.automatic and state.rival is None and (poor or astray):
            # A far lower penalty frees the state to follow the data, which leads out of most local minima.
            unchecked = replace(best, distances=None, obstacle="")
            state = replace(state, centre=_origin(problem, rng, state.sizes), rival=state.best, best=unchecked, idle=0)
            return self._begun(study, state, state.first * (1 if problem.model.network else 1e-4), rng)
        if state.rival:
            rival, margin = state.rival, -0.1 if best.verified(self.tolerance) else 0.1
            if rival.cost < best.cost + margin or (not best.near and rival.beats(best)):
                state = replace(state, best=state.rival, rival=state.best)
        return replace(state, done=True, probes=None)


def _origin(problem: Joint, rng: np.random.Generator, sizes: Floats | float = 1.0) -> Floats:
    """Beside the medians, or for a network's weights at a draw, since equal weights would stay equal.

    A state on a grid moves to one side only, since an equation may need it to be positive.
    """
    draws = rng.standard_normal(problem.unknowns)
    centre, own = OFF_CENTRE * draws, slice(problem.parameters, None)
    if problem.model.network is None:
        centre[own] = OFF_CENTRE + np.abs(centre[own])
    elif problem.model.network.drawn:
        centre[own] = draws[own]
    return centre * sizes


def _best(state: Stage) -> Candidate:
    assert state.best is not None
    return state.best


def _searching(problem: Joint, state: Stage, inner: State) -> Stage:
    return replace(state, points=problem.padded(state.placed(problem, inner.points)), inner=inner)


def _checking(problem: Joint, state: Stage) -> Stage:
    moves = probe_moves(problem, state.reach(problem), opening=not state.number)
    return replace(state, points=problem.padded(state.centre[None]) + moves, inner=None, rounds=0)
