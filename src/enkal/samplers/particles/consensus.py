"""Consensus-based sampling (Carrillo, Hoffmann, Stuart and Vaes 2022)."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from enkal.core.failures import Outputs
from enkal.core.method import Answer, Diagnostics, Goal, Method, Study
from enkal.core.verdict import Verdict
from enkal.core.weights import effective_size, normalised, tempering_step
from enkal.errors import InputError, positive_number, whole_number
from enkal.problem.problem import Problem
from enkal.samplers.kalman.linearity import with_nonlinearity
from enkal.samplers.particles import flow
from enkal.samplers.particles.stationary import StationaryState, recorded, stationary_draws
from enkal.samplers.particles.unknown_noise import with_tails
from enkal.samplers.posterior import drawn, log_likelihoods, log_prior, require

_LARGEST_POWER = 2.0  # higher ones converge little faster, and leave fewer effective members


@dataclass(frozen=True)
class CBS(Method[StationaryState]):
    """Each member moves to M + a (theta - M) + N(0, (1 - a^2) (1 + b) C).

    M and C are the ensemble's mean and covariance when it is weighted by the posterior density to the power b, which is
    chosen each round to keep half of the effective size. With many members a Gaussian posterior is the fixed point.
    The ensemble is always nearly Gaussian, and uses the misfit alone, so the model may be rough.

    Args:
        memory: a, at least 0 and below 1.
        effective_size: It runs until the draws are worth this many independent ones.
    """

    memory: float = 0.0
    effective_size: int = 1000

    goal: ClassVar[Goal] = "posterior"
    state_type = StationaryState
    takes_unknown_noise = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "memory", positive_number("memory", self.memory, or_zero=True))
        object.__setattr__(self, "effective_size", whole_number("effective_size", self.effective_size, 1))
        if self.memory >= 1:
            raise InputError(f"memory must be below 1 for the members to move, not {self.memory}")

    def default_members(self, problem: Problem) -> int:
        return max(200, int(20 * problem.prior.size**1.25))

    def default_max_runs(self, study: Study) -> int:
        return int(1000 * study.members / (1 - self.memory))

    def start(self, study: Study, rng: np.random.Generator) -> StationaryState:
        require(self, study, span=True, pools=True)
        return StationaryState(points=study.problem.prior.initial(study.members, rng))

    def step(
        self, study: Study, state: StationaryState, outputs: Outputs, rng: np.random.Generator
    ) -> tuple[StationaryState, Diagnostics]:
        points, ensemble = state.points, flow.ensemble_after(study, state, outputs, rng)
        log_posteriors = log_likelihoods(study, outputs) + log_prior(points)
        power = tempering_step(log_posteriors, _LARGEST_POWER, len(outputs.chi_square) / 2)
        weights = normalised(power * log_posteriors)
        mean = weights @ points
        variance = (1 - self.memory**2) * (1 + power) / (1 - 1 / max(effective_size(weights), 2))
        root = np.linalg.qr(np.sqrt(variance * weights)[:, None] * (points - mean), mode="r")
        moved = mean + self.memory * (points - mean) + rng.standard_normal(points.shape) @ root
        time = state.time + (1 - self.memory) * power / (1 + power)  # the rate at which a Gaussian's mean converges
        state = replace(state, points=moved, particles=ensemble.points, outputs=ensemble.outputs, time=time)
        return recorded(state, ensemble, 0.25, self.effective_size, None), {"time": time, "power": power}

    def answer(self, study: Study, state: StationaryState, rng: np.random.Generator) -> Answer:
        points, outputs, found = stationary_draws(state)
        reason = "The draws are nearly Gaussian in the prior's normal scores, so on a nonlinear model they are biased."
        verdict = with_nonlinearity(Verdict("approximate", (reason,)), study, points, outputs)
        verdict = with_tails(verdict, study, points, outputs)
        if not (found.steady and state.done):
            verdict = verdict.lowered("unreliable", flow.unsettled(state))
        if study.members < (least := 5 * (study.problem.prior.size + 1)):
            verdict = verdict.lowered("unreliable", f"With fewer than {least} members the covariance is too noisy.")
        return drawn(study, points, outputs, verdict, rng)
