"""Interacting Langevin dynamics: the ensemble Kalman sampler and its corrected form (Weissmann 2020, 6.2 and 6.5.4)."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from enkal.core.failures import Outputs
from enkal.core.method import Answer, Diagnostics, Study
from enkal.errors import whole_number
from enkal.problem.problem import Problem
from enkal.samplers.kalman.linearity import unadjusted_verdict
from enkal.samplers.particles import flow, settings
from enkal.samplers.particles.mobility import Global
from enkal.samplers.particles.stationary import StationaryState, recorded, stationary_draws, with_mixing
from enkal.samplers.posterior import drawn, require

_MOST_LOSS = 0.25  # of the variance. Beyond it, intervals are too narrow by over an eighth


@dataclass(frozen=True)
class Langevin(flow.Flow[StationaryState]):
    """The settings and the steps of `EKS` and `ALDI`."""

    jacobian: bool = False
    locality: float | None = None
    effective_size: int = 1000
    time: float | None = None
    step_size: float | None = None

    state_type = StationaryState
    corrected: ClassVar[bool]

    def __post_init__(self) -> None:
        settings.check_switches(self, "jacobian")
        settings.check_optional_numbers(self, "locality", "time", "step_size")
        object.__setattr__(self, "effective_size", whole_number("effective_size", self.effective_size, 1))

    def default_members(self, problem: Problem) -> int:
        size = problem.prior.size + 1
        return max(32, 3 * size) if self.corrected and self.locality is None else max(200, 10 * size)

    def default_max_runs(self, study: Study) -> int:
        return study.members * max(3000, int(20 * (self.time or 0) / self._longest(study)))

    def start(self, study: Study, rng: np.random.Generator) -> StationaryState:
        require(self, study, jacobian=self.jacobian, pools=True)
        if self.locality is not None:
            settings.check_pairs(self, study)
        return StationaryState(points=study.problem.prior.initial(study.members, rng))

    def step(
        self, study: Study, state: StationaryState, outputs: Outputs, rng: np.random.Generator
    ) -> tuple[StationaryState, Diagnostics]:
        ensemble, longest = flow.ensemble_after(study, state, outputs, rng), self._longest(study)
        whole = Global(ensemble.points)
        mobility = flow.mobility_of(ensemble.points, whole, self.locality)
        velocity = ensemble.langevin_drift(mobility, self.jacobian, self.corrected)
        state = flow.with_step(state, ensemble, velocity, whole.whitener, longest)
        if state.retries:
            whole = Global(state.particles)
            mobility = flow.mobility_of(state.particles, whole, self.locality)
        else:
            state = recorded(state, ensemble, longest, self.effective_size, self.time)
        diagnostics = {"spread": whole.spread, "time": state.time, "step": state.step}
        return state if state.done else flow.diffused(state, mobility, rng, self.time), diagnostics

    def _longest(self, study: Study) -> float:
        return self.step_size or longest_step(study)

    def answer(self, study: Study, state: StationaryState, rng: np.random.Generator) -> Answer:
        points, outputs, found = stationary_draws(state)
        verdict = unadjusted_verdict(study, points, outputs, self.jacobian, self.locality is not None)
        verdict = with_mixing(flow.with_neighbours(verdict, state, self.locality), state, found)
        count, size = study.members, study.problem.prior.size
        if count <= size + 1:
            verdict = verdict.lowered(
                "unreliable",
                f"{count} members cannot span the posterior of {size} parameters, so the draws keep to a slice of it. "
                f"Use at least {size + 2}.",
            )
        elif not self.corrected:
            loss = (size + 1) / count
            reason = f"Without ALDI's correction, {count} members give a variance {loss:.0%} too small, or more."
            verdict = verdict.lowered("unreliable" if loss > _MOST_LOSS else "approximate", f"{reason} Use ek.ALDI().")
        return drawn(study, points, outputs, verdict, rng, diagnostics=found.mixing.figures())


def longest_step(study: Study) -> float:
    """A step's bias comes from how much the covariance changes within it, which grows with (d + 1) / J."""
    return float(np.clip(0.025 * study.members / (study.problem.prior.size + 1), 0.05, 0.25))


@dataclass(frozen=True)
class ALDI(Langevin):
    """Affine-invariant Langevin dynamics: (6.19) of Weissmann (2020), gradient-free (6.54), or localised (6.53, 6.55).

    d theta = -C grad Phi_R dt + (div C) dt + sqrt(2 C) dW, where C is the ensemble's covariance. With J > d + 1
    members and a Jacobian or a linear model, each member has the posterior as its distribution. Draws are pooled over
    time after a burn-in.

    Args:
        jacobian: Whether to use `Problem.jacobian`. Otherwise the ensemble's cross-covariance stands in for it, which
            is biased on a nonlinear model.
        locality: gamma in (6.42). Each member then uses the covariance of those within about sqrt(gamma) prior
            standard deviations, which keeps separate modes.
        effective_size: It runs until the draws are worth this many independent ones.
        time: Or it runs until this time.
        step_size: The longest step. Steps are shortened where stability demands it.
    """

    corrected = True


@dataclass(frozen=True)
class EKS(Langevin):
    """The ensemble Kalman sampler, (6.17) of Weissmann (2020): `ALDI` without div C, and with the same arguments.

    Its variance is too small by a share of about (d + 1) / J.
    """

    corrected = False
