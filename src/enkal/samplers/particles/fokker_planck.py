"""The deterministic Fokker-Planck particle system (Weissmann 2020, 6.4 and 6.5)."""

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from enkal.core.failures import Outputs
from enkal.core.method import Answer, Diagnostics, Study
from enkal.core.verdict import Verdict
from enkal.errors import InputError, one_of
from enkal.linalg.backend import Floats
from enkal.problem.layout import Values
from enkal.problem.problem import Problem
from enkal.samplers.kalman.linearity import emulated_outputs, noise_weights, unadjusted_verdict
from enkal.samplers.particles import flow, settings
from enkal.samplers.particles.bandwidth import Bandwidth, checked_bandwidth, curvature_root, kernel_root
from enkal.samplers.particles.equilibrium import DeterministicFlow, EquilibriumState, draw_count, reviewed, with_rest
from enkal.samplers.particles.kernels import KernelDensity
from enkal.samplers.particles.mobility import Global
from enkal.samplers.particles.scores import scores_of
from enkal.samplers.particles.unknown_noise import heavy_tailed
from enkal.samplers.posterior import drawn, log_prior, precisions, require

_WIDEST, _NARROWEST = 3.0, 0.6
"""The kernel's variance and the draws', as shares of the posterior's, beyond which the draws are of no use."""

_FOR_THE_TOTAL = 40_000  # draws, which give the density's constant to about half a percent


@dataclass(frozen=True, kw_only=True, eq=False)
class FokkerPlanckState(EquilibriumState):
    """`root` is that of the kernel at `particles`. `anchors` are the first members, if the kernel keeps them."""

    root: Floats | None = None
    anchors: Floats | None = None


@dataclass(frozen=True)
class FokkerPlanck(DeterministicFlow[FokkerPlanckState]):
    """Particles that climb the posterior and repel each other through a kernel, d theta / dt = C F (6.31, 6.32).

    The forms are plain (6.31), preconditioned (6.41), localised (6.45), and those two gradient-free (6.50, 6.51).
    The draws come from the density (6.35), so their predictions are emulated. The history has the potential (6.33).

    Args:
        jacobian: Whether to use `Problem.jacobian`. Otherwise the cross-covariance stands in for it, which is biased
            on a nonlinear model.
        preconditioned: Whether C is the ensemble's covariance. Otherwise it is the identity, which needs the Jacobian.
        locality: gamma in (6.42). C is then the covariance of the members within about sqrt(gamma) prior standard
            deviations, which keeps separate modes.
        kernel: "gaussian" (6.37), or "data-driven" (6.38) on the first members if the bandwidth is fixed, and on the
            current ones otherwise.
        bandwidth: The kernel's covariance B. A number, or one for each parameter, times the prior's variance (6.36).
            Or the factor of (6.57) times: for "auto", the posterior's covariance as estimated from the model's slopes;
            for "adaptive", the ensemble's covariance (6.39); for "inflated", its diagonal plus the prior's / (1 + t).
        stein: Whether the pull towards the data is averaged over each particle's neighbours, as in (6.34). The
            average is of the gradients and its weights add up to 1, since as printed it depends on the density's
            unknown constant.
        time: Run until this time, in place of until rest.
    """

    jacobian: bool = False
    preconditioned: bool = True
    locality: float | None = None
    kernel: Literal["gaussian", "data-driven"] = "gaussian"
    bandwidth: Bandwidth = "auto"
    stein: bool = False
    time: float | None = None

    state_type = FokkerPlanckState

    def __post_init__(self) -> None:
        super().__post_init__()
        settings.check_switches(self, "stein")
        settings.check_optional_numbers(self, "locality")
        one_of("kernel", self.kernel, ("gaussian", "data-driven"))
        object.__setattr__(self, "bandwidth", checked_bandwidth(self.bandwidth))
        if self.locality is not None and not self.preconditioned:
            raise InputError("locality shapes the preconditioner, so it cannot go with preconditioned=False")

    def default_members(self, problem: Problem) -> int:
        return max(200, 8 * problem.prior.size)

    def start(self, study: Study, rng: np.random.Generator) -> FokkerPlanckState:
        require(self, study, jacobian=self.jacobian, span=True)
        settings.check_pairs(self, study)
        prior = study.problem.prior
        if isinstance(self.bandwidth, tuple) and len(self.bandwidth) != prior.size:
            raise InputError(f"bandwidth has {len(self.bandwidth)} values, but there are {prior.size} parameters")
        points = prior.initial(study.members, rng)
        anchored = self.kernel == "data-driven" and not isinstance(self.bandwidth, str)
        return FokkerPlanckState(points=points, anchors=points if anchored else None)

    def step(
        self, study: Study, state: FokkerPlanckState, outputs: Outputs, rng: np.random.Generator
    ) -> tuple[FokkerPlanckState, Diagnostics]:
        ensemble = flow.ensemble_after(study, state, outputs, rng)
        points, whole = ensemble.points, Global(ensemble.points)
        residuals = _typical(study, ensemble.residuals)
        root = kernel_root(self.bandwidth, points, residuals, state.time + state.step, self.stein)
        density = self._density(state, points, root)
        mobility = flow.mobility_of(points, whole, self.locality) if self.preconditioned else None
        with np.errstate(over="ignore", invalid="ignore"):
            if self.stein:
                repulsion = density.repulsion() if mobility is None else mobility.times(density.repulsion())
                velocity: Floats = repulsion + density.shares @ ensemble.pull(mobility, self.jacobian)
            else:
                velocity = ensemble.pull(mobility, self.jacobian, density.repulsion())
        # The density has the particles' covariance plus the kernel's, and stays wide if they collapse.
        whitener = np.linalg.inv(np.linalg.qr(np.vstack([whole.anomalies / len(points) ** 0.5, root]), mode="r"))
        state = flow.with_step(
            state, ensemble, ensemble.mobility_scales * velocity, whitener, max(0.5, 0.1 * state.time)
        )
        if not state.retries:
            state = reviewed(replace(state, root=root), whitener, self.time)
        potential = float((density.log_sums - np.log(len(points)) - ensemble.log_likelihood - log_prior(points)).sum())
        diagnostics = {"potential": potential, "time": state.time, "step": state.step}
        return state if state.done else flow.drifted(state, rng, self.time), diagnostics

    def answer(self, study: Study, state: FokkerPlanckState, rng: np.random.Generator) -> Answer:
        particles, outputs = state.particles, state.outputs
        points, parents = self._density(state, particles, state.root).draw(draw_count(outputs), rng)
        predicted = emulated_outputs(study, points, parents, particles, outputs)
        verdict = unadjusted_verdict(study, particles, outputs, self.jacobian, self.locality is not None)
        verdict = flow.with_neighbours(verdict, state, self.locality)
        verdict = _with_width(with_rest(verdict, state), study, state, points)
        return drawn(study, points, predicted, verdict, rng, emulated=True)

    def density(self, run: Any, values: Values) -> Floats:
        """The density (6.35) of an `ek.Run` of this method, at `values`: shaped like the prior, with a leading axis."""
        if getattr(run, "method", None) != self or run.state.velocity is None:
            raise InputError("run must be an ek.Run of this method that has finished at least one round")
        density = self._density(run.state, run.state.particles, run.state.root)
        scores, log_slopes = scores_of(run.problem.prior, values)
        log_total = density.log_total(_FOR_THE_TOTAL, np.random.default_rng(run.seed))
        return np.exp(density.log_density(scores) - log_total + log_slopes)

    def _density(self, state: FokkerPlanckState, points: Floats, root: Floats | None) -> KernelDensity:
        assert root is not None
        if self.kernel == "gaussian":
            return KernelDensity(points, root)
        return KernelDensity(points, root, points if state.anchors is None else state.anchors)


def _typical(study: Study, residuals: Floats) -> Floats:
    """In units of the members' mean noise level, as far as the data determine it.

    With few data that mean is the heavy tails', which would make the kernel far too wide, so the median stands in.
    """
    if heavy_tailed(study):
        return residuals * np.sqrt(np.median(precisions(study, residuals), axis=0))
    return residuals * noise_weights(study, residuals)


def _with_width(verdict: Verdict, study: Study, state: FokkerPlanckState, draws: Floats) -> Verdict:
    """Compares the kernel, and the draws, with the covariance that the model's slopes imply."""
    assert state.root is not None
    residuals = _typical(study, study.likelihood.residuals(state.outputs))
    whitener = np.linalg.inv(curvature_root(state.particles, residuals))
    if (wide := np.linalg.norm(state.root @ whitener, 2) ** 2) > _WIDEST:
        reason = f"The kernel's variance is up to {wide:.3g} times the posterior's, so the draws are too wide."
        return verdict.lowered("unreliable", f"{reason} Use a smaller bandwidth, or the default.")
    if (narrow := float(((draws - draws.mean(axis=0)) @ whitener).var(axis=0).mean())) < _NARROWEST:
        reason = f"The particles have collapsed to {narrow:.0%} of the variance that the model's slopes imply."
        return verdict.lowered("unreliable", f"{reason} Use more members, or a larger bandwidth.")
    return verdict.noting("The kernel adds a bias of its own, which falls slowly with more members.")
