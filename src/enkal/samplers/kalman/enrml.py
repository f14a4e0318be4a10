"""Ensemble randomised maximum likelihood with Levenberg-Marquardt damping (Chen and Oliver 2013)."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal, TypeVar

import numpy as np

from enkal.core.ensemble import spread
from enkal.core.failures import Outputs
from enkal.core.method import Answer, Diagnostics, Goal, Method, State, Study
from enkal.core.verdict import Level, Verdict
from enkal.errors import InputError, one_of, positive_number, whole_number
from enkal.linalg.analysis import Analysis
from enkal.linalg.backend import Flags, Floats
from enkal.linalg.localization.tapers import check_localization
from enkal.problem.problem import Problem
from enkal.samplers.kalman.linearity import noise_weights, regression, scaled_residuals, with_nonlinearity
from enkal.samplers.posterior import drawn

_CONVERGED = 0.03
"""The Gauss-Newton step that is left, in posterior standard deviations for each parameter."""

_MOST_REJECTIONS = 4


@dataclass(frozen=True, kw_only=True, eq=False)
class DampedState(State):
    """`members` are the last accepted iterate, and `points` are a trial step from it.

    Only those that `ran` have `outputs`. `noise` perturbs each member's residuals, and is drawn once.
    """

    noise: Floats
    members: Floats | None = None
    outputs: Floats | None = None
    ran: Flags | None = None
    damping: float = 0.0
    steps: int = 0
    rejections: int = 0

    def accepted(self) -> tuple[Floats, Floats, Flags]:
        """`members`, `outputs` and `ran`, which the first round gives."""
        assert self.members is not None
        assert self.outputs is not None
        assert self.ran is not None
        return self.members, self.outputs, self.ran


D = TypeVar("D", bound=DampedState)


@dataclass(frozen=True, kw_only=True, eq=False)
class EnRMLState(DampedState):
    """Member j minimises |scores - prior_scores[j]|^2 + |residuals + noise[j]|^2.

    `left` is the length of the Gauss-Newton step from `members`. Those of which a trial `missed`, by failing, may be
    left `behind` the others, and are then no draws.
    """

    prior_scores: Floats
    left: float = np.inf
    missed: Flags | None = None
    behind: Flags | None = None


@dataclass(frozen=True)
class EnRML(Method[EnRMLState]):
    """An iterative smoother. Each member fits its own perturbed data, while staying near its own prior draw.

    All take Gauss-Newton steps with one slope, the ensemble's regression of outputs on parameters. It is exact for a
    linear model with Gaussian priors and many members, and approximate otherwise.

    Args:
        steps: The most steps. It stops sooner if it converges, or if no step lowers the objective.
        step_length: The share of each step that is taken, at most 1.
        damping: Levenberg-Marquardt's lambda, which adds to the prior's precision. "adaptive" starts from the misfit,
            falls after a step that lowers the objective, and rises after one that does not, which is taken back.
            With a number, every step is kept.
        localization: "adaptive", a `DistanceTaper` or your own taper, as for `update`. The prior's term is then left
            out, and the steps stop once the members fit to within the noise.
    """

    steps: int = 50
    step_length: float = 1.0
    damping: Literal["adaptive"] | float = "adaptive"
    localization: Any = None

    goal: ClassVar[Goal] = "posterior"
    state_type: ClassVar[type[State]] = EnRMLState
    takes_unknown_noise = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "steps", whole_number("steps", self.steps, 1))
        object.__setattr__(self, "step_length", positive_number("step_length", self.step_length))
        check_localization(self.localization, "adaptive")
        if self.step_length > 1:
            raise InputError(f"step_length must be at most 1, not {self.step_length}")
        if isinstance(self.damping, str):
            one_of("damping, unless it is a number,", self.damping, ("adaptive",))
        else:
            object.__setattr__(self, "damping", positive_number("damping", self.damping, or_zero=True))

    def default_members(self, problem: Problem) -> int:
        return int(np.clip(5 * problem.prior.size, 100, 400))

    def default_max_runs(self, study: Study) -> int:
        return study.members * (self.steps + 1)

    def start(self, study: Study, rng: np.random.Generator) -> EnRMLState:
        points = study.problem.prior.initial(study.members, rng)
        return EnRMLState(points=points, prior_scores=study.problem.prior.scores(points), noise=perturbed(study, rng))

    def step(
        self, study: Study, state: EnRMLState, outputs: Outputs, rng: np.random.Generator
    ) -> tuple[EnRMLState, Diagnostics]:
        prior, state = study.problem.prior, self._judged(study, state, outputs)
        members, values, ran = state.accepted()
        scores, residuals = prior.scores(members), scaled_residuals(study, values[ran])
        state = self._started(state, typical_misfit(residuals))
        model = _LinearModel(state, scores, residuals)
        lengths = model.step(0.0, rng)[1]
        left = float(np.sqrt(np.median(lengths**2)))
        missed = ~outputs.ok if state.missed is None else state.missed | ~outputs.ok
        state = replace(state, missed=missed, behind=missed & (lengths > max(0.3, 3 * left)))
        diagnostics = {"spread": spread(prior, members), "damping": state.damping, "step_left": left}
        if left < _CONVERGED or self._spent(state):
            return replace(state, left=left, done=True), diagnostics
        change = self._length(state) * model.step(state.damping, rng)[0]
        points = members + (prior.points(scores + change) - prior.points(scores))
        return replace(state, points=points, steps=state.steps + 1, left=left), diagnostics

    def _judged(self, study: Study, state: EnRMLState, outputs: Outputs) -> EnRMLState:
        """Keeps the trial step, or takes it back. A member whose run failed stays at its last one that worked."""
        if state.members is None or state.outputs is None or state.ran is None:
            return replace(state, members=state.points, outputs=outputs.values, ran=outputs.ok)
        moved = (outputs.ok | ~state.ran)[:, None]
        now: dict[str, Any] = {
            "members": np.where(moved, state.points, state.members),
            "outputs": np.where(moved, outputs.values, state.outputs),
            "ran": state.ran | outputs.ok,
        }
        weights = noise_weights(study, study.problem.observations.residuals(state.outputs[state.ran]))
        before, after = (_objective(study, trial, state.ran, weights) for trial in (state, replace(state, **now)))
        return self._chosen(state, replace(state, **now), after < before)

    def _started(self, state: D, misfit: float) -> D:
        """With its first damping, before the first step."""
        if state.steps:
            return state
        return replace(state, damping=0.5 * misfit if isinstance(self.damping, str) else self.damping)

    def _chosen(self, state: D, trial: D, better: bool) -> D:
        """The rule of Levenberg and Marquardt."""
        if not isinstance(self.damping, str):
            return trial
        if better:
            return replace(trial, damping=state.damping / 10, rejections=0)
        return replace(state, damping=4 * state.damping + 1, rejections=state.rejections + 1)

    def _length(self, state: DampedState) -> float:
        return self.step_length * 0.5**state.rejections

    def _spent(self, state: DampedState) -> bool:
        return state.steps == self.steps or state.rejections == _MOST_REJECTIONS

    def answer(self, study: Study, state: EnRMLState, rng: np.random.Generator) -> Answer:
        members, values, ran = state.accepted()
        kept = ran if state.behind is None or (ran & ~state.behind).sum() < 2 else ran & ~state.behind
        points, outputs = members[kept], values[kept]
        reason = "All members share one linear model, so the draws are biased if the model is nonlinear."
        verdict = with_nonlinearity(Verdict("approximate", (reason,)), study, points, outputs)
        if state.left >= _CONVERGED:
            level: Level = "approximate" if state.done and state.left < 0.5 else "unreliable"
            verdict = verdict.lowered(
                level, f"It stopped with the members {state.left:.2g} sd short of their best fits."
            )
        if study.members <= study.problem.prior.size:
            share = spread(study.problem.prior, points) ** 2
            verdict = verdict.lowered(
                "unreliable" if share < 0.5 else "approximate",
                f"{study.members} members cannot span all the parameters, so the spread is likely too small: "
                f"they kept {share:.0%} of their variance. Use more members.",
            )
        return drawn(study, points, outputs, verdict, rng)


def perturbed(study: Study, rng: np.random.Generator) -> Floats:
    """Centred draws of the whitened noise."""
    noise = rng.standard_normal((study.members, study.problem.observations.size))
    return noise - noise.mean(axis=0)


def typical_misfit(residuals: Floats) -> float:
    """The median chi-square for each datum."""
    return float(np.median(np.vecdot(residuals, residuals))) / residuals.shape[1]


def _objective(study: Study, state: EnRMLState, rows: Flags, weights: Floats) -> float:
    members, values, _ = state.accepted()
    misfits = study.problem.observations.residuals(values[rows]) * weights + state.noise[rows]
    distances = (study.problem.prior.scores(members) - state.prior_scores)[rows]
    return float(np.vdot(misfits, misfits) + np.vdot(distances, distances))


class _LinearModel:
    """The regression G of residuals on coordinates in which the prior ensemble has unit covariance."""

    def __init__(self, state: EnRMLState, scores: Floats, residuals: Floats) -> None:
        assert state.ran is not None
        first, ran = state.prior_scores - state.prior_scores.mean(axis=0), state.ran
        left, singular, axes = np.linalg.svd(first, full_matrices=False)
        kept, scale = singular > 1e-9 * singular[0], (len(first) - 1) ** 0.5
        self._first, self._basis = scale * left[:, kept], singular[kept, None] / scale * axes[kept]
        offsets = (scores - state.prior_scores) @ (axes[kept].T * (scale / singular[kept]))
        coordinates = self._first + offsets
        self._slope, _ = regression(coordinates[ran], residuals)
        # A member that has yet to run goes by what the regression predicts for it.
        every = residuals.mean(axis=0) + (coordinates - coordinates[ran].mean(axis=0)) @ self._slope
        every[ran] = residuals
        self._gradients = offsets + (every + state.noise) @ self._slope.T

    def step(self, damping: float, rng: np.random.Generator) -> tuple[Floats, Floats]:
        """-((1 + lambda) I + G G')^-1 times the gradients, in scores, and each one's length in that metric.

        That inverse is h times the covariance of the prior ensemble after a Kalman step of length h = 1 / (1 + lambda).
        """
        length, (count, rank) = 1 / (1 + damping), self._first.shape
        updated = Analysis(self._first @ self._slope, length).transform("square-root", length, rng).apply(self._first)
        root = self._first.T @ updated * (length**0.5 / (count - 1))
        half = self._gradients @ root.T
        return -half @ root @ self._basis, np.sqrt(np.vecdot(half, half) / rank)
