"""Deterministic particles whose density is taken to be Gaussian (Weissmann 2020, 6.3)."""

from dataclasses import dataclass

import numpy as np

from enkal.core.failures import Outputs
from enkal.core.method import Answer, Diagnostics, Study
from enkal.core.verdict import Verdict
from enkal.problem.problem import Problem
from enkal.samplers.kalman.linearity import emulated_outputs, noise_weights, with_nonlinearity, with_strays
from enkal.samplers.particles import flow
from enkal.samplers.particles.equilibrium import DeterministicFlow, EquilibriumState, draw_count, reviewed, with_rest
from enkal.samplers.particles.mobility import Global
from enkal.samplers.particles.unknown_noise import with_tails
from enkal.samplers.posterior import drawn, require


@dataclass(frozen=True)
class GaussianApproximation(DeterministicFlow[EquilibriumState]):
    """d theta / dt = -grad Phi_R + C^-1 (theta - mean), which is (6.21), or that times C as in Example 6.5.1.

    On a linear problem the particles' mean and covariance C, which divides by J, become exactly the posterior's
    (6.22). The draws come from the Gaussian with those moments, so their predictions are emulated.

    Args:
        jacobian: Whether to use `Problem.jacobian`. Otherwise the cross-covariance stands in for it (6.49).
        preconditioned: Whether to multiply by C. If not, it needs the Jacobian, and is slow where the data determine
            some directions far better than others.
        time: Run until this time, in place of until rest.
    """

    jacobian: bool = False
    preconditioned: bool = True
    time: float | None = None

    state_type = EquilibriumState

    def default_members(self, problem: Problem) -> int:
        return max(200, 2 * problem.prior.size + 2)

    def start(self, study: Study, rng: np.random.Generator) -> EquilibriumState:
        require(self, study, jacobian=self.jacobian, span=True)
        return EquilibriumState(points=study.problem.prior.initial(study.members, rng))

    def step(
        self, study: Study, state: EquilibriumState, outputs: Outputs, rng: np.random.Generator
    ) -> tuple[EquilibriumState, Diagnostics]:
        ensemble = flow.ensemble_after(study, state, outputs, rng)
        whole = Global(ensemble.points)
        # All share one noise level. The heavy tails of an unknown one would let a few particles carry the covariance.
        weights = noise_weights(study, ensemble.residuals) ** 2
        with np.errstate(over="ignore", invalid="ignore"):
            if self.preconditioned:
                velocity = ensemble.pull(whole, self.jacobian, 0.0, weights) + whole.anomalies
            else:
                velocity = ensemble.pull(
                    None, self.jacobian, whole.anomalies @ whole.whitener @ whole.whitener.T, weights
                )
        state = flow.with_step(state, ensemble, velocity, whole.whitener, 0.5)
        if not state.retries:
            state = reviewed(state, whole.whitener, self.time)
        diagnostics = {"spread": whole.spread, "time": state.time, "step": state.step}
        return state if state.done else flow.drifted(state, rng, self.time), diagnostics

    def answer(self, study: Study, state: EquilibriumState, rng: np.random.Generator) -> Answer:
        reason = "The method takes the posterior to be Gaussian in normal scores, so on a nonlinear model it is biased."
        verdict = with_nonlinearity(Verdict("approximate", (reason,)), study, state.particles, state.outputs)
        verdict = with_strays(with_tails(verdict, study, state.particles, state.outputs), state.particles)
        centre, count = state.particles.mean(axis=0), draw_count(state.outputs)
        points = centre + study.problem.prior.initial(count, rng) @ Global(state.particles).root
        predicted = emulated_outputs(study, points, np.arange(count) % study.members, state.particles, state.outputs)
        return drawn(study, points, predicted, with_rest(verdict, state), rng, emulated=True)
