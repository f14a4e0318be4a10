"""Time steps of an interacting particle system: their length, retries, and members whose runs fail."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, TypeVar

import numpy as np

from enkal.core.failures import Outputs, least_survivors
from enkal.core.method import Goal, Method, State, Study
from enkal.core.verdict import Verdict
from enkal.errors import InputError
from enkal.linalg.backend import Floats, Indices
from enkal.samplers.gradients import pulled_back
from enkal.samplers.particles.mobility import Global, Local, Mobility
from enkal.samplers.particles.unknown_noise import mobility_scales, scale_weights
from enkal.samplers.posterior import precisions

_STABLE, _DIVERGING = 0.7, 4.0
"""A step times the system's fastest rate: what is aimed at, and what is taken back. Euler's limit is 2."""

_MOST_RETRIES = 4  # each with a quarter of the step
_MOST_MISSES = 6  # a member's failed runs in a row, each with half of the step, before it joins another
_SELDOM_ALL_FAIL = 10  # members. Among so many, a round of failures is no chance
_PARTING = 0.3  # how far a member that has joined another moves off, in the ensemble's sds
_STIFF = 1e-3  # a step, in units of the time in which a linear problem settles


@dataclass(frozen=True, kw_only=True, eq=False)
class FlowState(State):
    """The members were at `particles` at `time`, with these `outputs` and `velocity`. `points` are a `step` later.

    There is no velocity before the first step. `misses` counts each member's failed runs in a row, and is -1 if it has
    just joined another. `late_noise` is the half of the last noise that is still to be added. `mobility_scales`
    multiply each member's covariance.
    """

    particles: Floats = field(default_factory=lambda: np.empty(0))
    outputs: Floats = field(default_factory=lambda: np.empty(0))
    velocity: Floats | None = None
    mobility_scales: Floats | float = 1.0
    late_noise: Floats | None = None
    misses: Indices = field(default_factory=lambda: np.empty(0, np.intp))
    time: float = 0.0
    step: float = 0.0
    retries: int = 0


F = TypeVar("F", bound=FlowState)


class Flow(Method[F]):
    """A sampler whose members follow a system of differential equations."""

    goal: ClassVar[Goal] = "posterior"
    takes_unknown_noise = True

    def runs_needed(self, state: F) -> int:
        """Members can wait out a failed run. But all that fail in the first round need others to join."""
        count = len(state.points)
        return least_survivors(count) if state.velocity is None or count >= _SELDOM_ALL_FAIL else 0


@dataclass(frozen=True, eq=False)
class Ensemble:
    """The members after a round, each with the outputs of a run that worked."""

    study: Study
    points: Floats
    outputs: Floats
    residuals: Floats
    misses: Indices

    @property
    def log_likelihood(self) -> Floats:
        return self.study.likelihood.squares.log(self.residuals)

    @property
    def precisions(self) -> Floats:
        return precisions(self.study, self.residuals)

    @cached_property
    def mobility_scales(self) -> Floats:
        return mobility_scales(self.study, self.residuals)

    def pull(
        self, mobility: Mobility | None, jacobian: bool, extra: Floats | float = 0.0, weights: Floats | None = None
    ) -> Floats:
        """C (`extra` - grad Phi_R), where `weights` replace the `precisions`. With no mobility, C is the identity."""
        force = extra - self.points
        weights = -self.residuals * (self.precisions if weights is None else weights)
        if jacobian:
            force += pulled_back(self.study.problem, self.points, weights)
            return force if mobility is None else mobility.times(force)
        assert mobility is not None
        return mobility.times(force, self.residuals, weights)

    def langevin_drift(self, mobility: Mobility, jacobian: bool, corrected: bool, temperature: float = 1.0) -> Floats:
        """That of (6.17), or with the divergence of C if it is `corrected`."""
        with np.errstate(over="ignore", invalid="ignore"):
            weights = temperature * self.precisions + scale_weights(self.study, self.residuals)
            drift = self.pull(mobility, jacobian, weights=weights)
            return self.mobility_scales * (drift + mobility.divergence() if corrected else drift)


def ensemble_after(study: Study, state: FlowState, outputs: Outputs, rng: np.random.Generator) -> Ensemble:
    """A member whose run failed stays where it was. If it was nowhere, or keeps failing, it joins another."""
    if outputs.ok.all():
        return Ensemble(study, state.points, outputs.values, outputs.residuals, np.zeros(len(state.points), np.intp))
    points, values, failed = state.points.copy(), outputs.values.copy(), ~outputs.ok
    misses = failed * (_MOST_MISSES if state.velocity is None else state.misses + 1)
    if state.velocity is not None:
        points[failed], values[failed] = state.particles[failed], state.outputs[failed]
    lost = misses >= _MOST_MISSES
    if lost.any() and not lost.all():
        donors = rng.choice(np.flatnonzero(~lost), np.count_nonzero(lost))
        points[lost], values[lost], misses[lost] = points[donors], values[donors], -1
    return Ensemble(study, points, values, study.likelihood.residuals(values), misses)


def with_step(state: F, ensemble: Ensemble, velocity: Floats, whitener: Floats, longest: float) -> F:
    """The state at the ensemble, with the length of the next step. If the last step diverged, it is taken back instead.

    The system's fastest rate is estimated twice, in the coordinates that `whitener` gives: from how the velocity varies
    between members, and from how each member's velocity changed over the last step. So the rule is affine invariant.
    """
    with np.errstate(all="ignore"):
        spread = (velocity - velocity.mean(axis=0)) @ whitener
        finite = bool(np.isfinite(np.vdot(spread, spread)))
        rate = _secant_rate(state, ensemble, velocity, whitener) if finite else np.inf
    if state.velocity is not None and (
        not finite or (state.step * rate > _DIVERGING and state.retries < _MOST_RETRIES)
    ):
        return replace(state, step=state.step / 4, retries=state.retries + 1, late_noise=None)
    if not finite:
        raise InputError("the prior's draws give outputs or derivatives so large that they overflow. Narrow the prior")
    fastest = np.sqrt(np.linalg.eigvalsh(spread.T @ spread)[-1] / len(spread))
    furthest = np.sqrt(np.vecdot(spread, spread).max() / spread.shape[1])
    step = min(longest, 2 * state.step or longest, _STABLE / max(rate, fastest, furthest / 2, 1e-300))
    now: dict[str, Any] = {"particles": ensemble.points, "outputs": ensemble.outputs, "misses": ensemble.misses}
    now |= {"velocity": velocity, "mobility_scales": ensemble.mobility_scales}
    return replace(state, **now, time=state.time + state.step, step=float(step), retries=0)


def _secant_rate(state: FlowState, ensemble: Ensemble, velocity: Floats, whitener: Floats) -> float:
    if state.velocity is None:
        return 0.0
    moved = (ensemble.misses == 0) & (state.misses >= 0)
    if not moved.any():
        return 0.0
    changes, moves = (
        np.linalg.norm((new - old)[moved] @ whitener, axis=1)
        for new, old in ((velocity, state.velocity), (ensemble.points, state.particles))
    )
    # A member that hardly moved still feels the others' moves. And at rest, both are only round-off.
    return float((changes / np.maximum(moves, max(np.sqrt(np.mean(moves**2)), 1e-6))).max())


def drifted(state: F, rng: np.random.Generator, until: float | None = None) -> F:
    """An Euler step, which does not go past the time `until`. Members that have just joined another move apart."""
    assert state.velocity is not None
    step = state.step if until is None else min(state.step, until - state.time)
    points = state.particles + (step * 0.5 ** np.maximum(state.misses, 0))[:, None] * state.velocity
    if (joined := state.misses < 0).any():
        points[joined] += _PARTING * Global(points).noise(rng)[joined]
    return replace(state, points=points, step=step)


def diffused(state: F, mobility: Mobility, rng: np.random.Generator, until: float | None = None) -> F:
    """A step with the noise sqrt(2 C) dW, by the scheme of Leimkuhler and Matthews (2013).

    Half of each draw is added one step late. For a Gaussian target and a fixed C, the draws then have no bias at any
    stable step, where those of Euler and Maruyama are too wide.
    """
    assert state.velocity is not None
    step = state.step if until is None else min(state.step, until - state.time)
    half = np.sqrt(step / 2 * state.mobility_scales) * mobility.noise(rng)
    # The late half may be what took a member to where the model fails.
    late = half if state.late_noise is None else np.where(state.misses[:, None] == 0, state.late_noise, half)
    return replace(state, points=state.particles + step * state.velocity + half + late, late_noise=half, step=step)


def reached(state: FlowState, time: float) -> bool:
    return state.time >= time * (1 - 1e-12)


def unsettled(state: FlowState) -> str:
    stiff = " The model is so stiff that only tiny steps are stable." if 0 < state.step < _STIFF else ""
    return f"The ensemble had not settled by time {state.time:.3g}.{stiff}"


def mobility_of(points: Floats, whole: Global, locality: float | None) -> Mobility:
    return whole if locality is None else Local(points, locality)


def with_neighbours(verdict: Verdict, state: FlowState, locality: float | None) -> Verdict:
    """Members with too few neighbours cannot move in every direction, and so only seem to be at rest."""
    if locality is None or (found := Local(state.particles, locality).neighbours()) > state.particles.shape[1]:
        return verdict
    reason = f"A member has only {found:.1f} effective neighbours, too few to span the parameters."
    return verdict.lowered("unreliable", f"{reason} Raise locality, or use more members.")
