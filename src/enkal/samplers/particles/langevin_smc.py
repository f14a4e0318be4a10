"""Sequential Monte Carlo with interacting Langevin moves (Weissmann 2020, 6.6.4)."""

from dataclasses import dataclass, replace

import numpy as np

from enkal.core.failures import Outputs
from enkal.core.method import Answer, Diagnostics, Study
from enkal.core.smc import next_stage, unfinished
from enkal.core.weights import RESAMPLINGS, Resampling
from enkal.errors import one_of, positive_number
from enkal.problem.problem import Problem
from enkal.samplers.kalman.linearity import unadjusted_verdict
from enkal.samplers.particles import flow, settings
from enkal.samplers.particles.langevin import longest_step
from enkal.samplers.particles.mobility import Global
from enkal.samplers.particles.unknown_noise import heavy_tailed
from enkal.samplers.posterior import drawn, log_likelihoods, require

_MOST_MOVES = 50  # at one temperature, however stiff the model
_FOR_HEAVY_TAILS = 8  # times as long


@dataclass(frozen=True, kw_only=True, eq=False)
class LangevinSMCState(flow.FlowState):
    """`time` and `moves` count from the last resampling."""

    temperature: float = 0.0
    moves: int = 0


@dataclass(frozen=True)
class LangevinSMC(flow.Flow[LangevinSMCState]):
    """Tempered SMC whose particles move by ALDI (6.54), with the misfit scaled by the temperature.

    The temperatures are chosen as for `SMC`. The moves have no Metropolis test, so the result is at best approximate.

    Args:
        jacobian: Whether to use `Problem.jacobian`.
        time: How long the dynamics run at each temperature, unless that takes over 50 steps. Both are eight times
            as many where few data leave a noise level open.
        resampling: "systematic", "stratified", "residual" or "multinomial".
    """

    jacobian: bool = False
    time: float = 1.0
    resampling: Resampling = "systematic"

    state_type = LangevinSMCState

    def __post_init__(self) -> None:
        object.__setattr__(self, "time", positive_number("time", self.time))
        settings.check_switches(self, "jacobian")
        one_of("resampling", self.resampling, RESAMPLINGS)

    def default_members(self, problem: Problem) -> int:
        return max(512, 4 * problem.prior.size)

    def default_max_runs(self, study: Study) -> int:
        return 2000 * study.members

    def start(self, study: Study, rng: np.random.Generator) -> LangevinSMCState:
        require(self, study, jacobian=self.jacobian, span=True)
        return LangevinSMCState(points=study.problem.prior.initial(study.members, rng))

    def step(
        self, study: Study, state: LangevinSMCState, outputs: Outputs, rng: np.random.Generator
    ) -> tuple[LangevinSMCState, Diagnostics]:
        ensemble, diagnostics = flow.ensemble_after(study, state, outputs, rng), {"temperature": state.temperature}
        first = state.velocity is None
        if not first:
            state = self._with_step(state, ensemble)
        if first or (not state.retries and self._moved_enough(study, state)):
            if state.temperature == 1:
                return replace(state, done=True), diagnostics
            log_likelihood = log_likelihoods(study, outputs) if first else ensemble.log_likelihood
            stage = next_stage(log_likelihood, state.temperature, rng, self.resampling)
            points, values, residuals = (
                rows[stage.rows] for rows in (ensemble.points, ensemble.outputs, ensemble.residuals)
            )
            state = LangevinSMCState(points=points, temperature=stage.temperature)
            state = self._with_step(
                state, flow.Ensemble(study, points, values, residuals, np.zeros_like(ensemble.misses))
            )
        state = flow.diffused(state, Global(state.particles), rng, self.time * _passes(study, state))
        return replace(state, moves=state.moves + 1), diagnostics

    def _moved_enough(self, study: Study, state: LangevinSMCState) -> bool:
        passes = _passes(study, state)
        return flow.reached(state, self.time * passes) or state.moves >= _MOST_MOVES * passes

    def _with_step(self, state: LangevinSMCState, ensemble: flow.Ensemble) -> LangevinSMCState:
        whole = Global(ensemble.points)
        velocity = ensemble.langevin_drift(whole, self.jacobian, True, state.temperature)
        return flow.with_step(state, ensemble, velocity, whole.whitener, longest_step(ensemble.study))

    def answer(self, study: Study, state: LangevinSMCState, rng: np.random.Generator) -> Answer:
        if state.temperature < 1:
            return drawn(study, state.particles, state.outputs, unfinished(state.temperature), rng)
        verdict = unadjusted_verdict(study, state.particles, state.outputs, self.jacobian, local=False)
        if not state.done:
            verdict = verdict.lowered("unreliable", "The particles have not finished their last moves.")
        return drawn(study, state.particles, state.outputs, verdict, rng)


def _passes(study: Study, state: LangevinSMCState) -> int:
    """More if the members infer very different noise levels: the weights then miss a core that only moves can find."""
    return _FOR_HEAVY_TAILS if heavy_tailed(study) and np.min(state.mobility_scales) < 1 else 1
