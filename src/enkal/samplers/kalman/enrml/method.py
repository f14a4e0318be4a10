"""Ensemble randomised maximum likelihood with Levenberg-Marquardt damping (Chen and Oliver 2013)."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal

import numpy as np

from enkal.core.ensemble import spread
from enkal.core.failures import Outputs
from enkal.core.localized import KalmanMethod, is_localized
from enkal.core.method import Answer, Diagnostics, Goal, Study
from enkal.errors import InputError, one_of, positive_number, whole_number
from enkal.linalg.backend import Floats
from enkal.linalg.localization.tapers import check_localization
from enkal.problem.problem import Problem
from enkal.samplers.kalman.enrml import approximate, full
from enkal.samplers.kalman.enrml.state import EnRMLState
from enkal.samplers.kalman.linearity import scaled_residuals
from enkal.samplers.posterior import drawn

_MOST_REJECTIONS = 4
"""In a row. Each halves the step and quadruples the damping, so by then the members' slope points the wrong way."""


@dataclass(frozen=True)
class EnRML(KalmanMethod[EnRMLState]):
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
    state_type = EnRMLState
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
        prior = study.problem.prior
        if is_localized(study):
            return EnRMLState(noise=_centred_noise(study, rng), points=prior.initial(study.members, rng))
        points = prior.initial(study.members, rng)
        return EnRMLState(points=points, prior_scores=prior.scores(points), noise=_centred_noise(study, rng))

    def step(
        self, study: Study, state: EnRMLState, outputs: Outputs, rng: np.random.Generator
    ) -> tuple[EnRMLState, Diagnostics]:
        state = self._judged(study, state, outputs)
        members, values, ran = state.accepted()
        residuals = scaled_residuals(study, values[ran])
        if not state.steps:
            first = 0.5 * approximate.typical_misfit(residuals) if isinstance(self.damping, str) else self.damping
            state = replace(state, damping=first)
        diagnostics = {"spread": spread(study.problem.prior, members), "damping": state.damping}
        state = replace(state, done=state.steps == self.steps or state.rejections == _MOST_REJECTIONS)
        length = self.step_length * 0.5**state.rejections
        if is_localized(study):
            state = approximate.stepped(study, state, self.localization, residuals, length, rng)
        else:
            state = full.stepped(study, state, outputs.ok, residuals, length, rng)
            diagnostics["step_left"] = state.left
        return replace(state, steps=state.steps + 1), diagnostics

    def _judged(self, study: Study, state: EnRMLState, outputs: Outputs) -> EnRMLState:
        """Keeps the trial step or takes it back, by the rule of Levenberg and Marquardt."""
        if state.members is None:
            return replace(state, members=state.points, outputs=outputs.values, ran=outputs.ok)
        adaptive = isinstance(self.damping, str)
        if is_localized(study):
            trial, better = approximate.tried(study, state, outputs, held_back=adaptive and state.damping >= 1)
        else:
            trial, better = full.tried(study, state, outputs)
        if not adaptive:
            return trial
        if better:
            return replace(trial, damping=state.damping / 10, rejections=0)
        return replace(state, damping=4 * state.damping + 1, rejections=state.rejections + 1)

    def answer(self, study: Study, state: EnRMLState, rng: np.random.Generator) -> Answer:
        found = approximate.draws(study, state, self.localization) if is_localized(study) else full.draws(study, state)
        return drawn(study, *found, rng)


def _centred_noise(study: Study, rng: np.random.Generator) -> Floats:
    noise = rng.standard_normal((study.members, study.problem.observations.size))
    return noise - noise.mean(axis=0)
