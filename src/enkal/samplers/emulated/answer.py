"""The default sampler's draws and verdict, whether or not it has finished."""

import numpy as np

from enkal.core.method import Answer, Study
from enkal.core.verdict import Verdict
from enkal.emulator.predictions import emulate_outputs
from enkal.errors import listing
from enkal.linalg.analysis import Analysis
from enkal.linalg.backend import Floats
from enkal.problem.likelihoods.gaussian import Likelihood
from enkal.samplers.emulated.evidence import Evidence
from enkal.samplers.emulated.stage import CLOUD_SIZE, LARGEST_DRIFT, cloud_of, is_explored, least_blur, noise_draws
from enkal.samplers.emulated.state import EmulatedState

_ROUGH_FORECAST = 0.3


def emulated_answer(study: Study, state: EmulatedState, rng: np.random.Generator) -> Answer:
    assert state.values is not None
    if state.cloud is None:
        return _one_kalman_step(study, state.tried[state.ok], state.values, rng)
    evidence, observations = Evidence.of(study.problem, state), study.problem.observations
    draws, sds, outputs, verdict = state.cloud, state.cloud_sds, state.outputs, _verdict(state)
    if state.absurd.size:
        named = listing(state.absurd, state.absurd.size)
        verdict = verdict.noting(f"The runs with ids {named} gave absurdly large outputs, and count as failed.")
    if verdict.level == "verified" and state.outputs is None:
        verdict = _with_failed_draws(verdict, state)
    if state.blur:  # cut short: go as far as the emulator's error allows
        emulator = evidence.emulator(state, state.blur)
        emulator = emulator.blurred(max(least_blur(emulator, evidence), emulator.typical_error / len(emulator.units)))
        draws = cloud_of(emulator, state, CLOUD_SIZE, rng).points
        sds = noise_draws(study, state, evidence, emulator, draws, rng)
    if outputs is None:
        groups = [observations.positions, np.setdiff1d(np.arange(state.values.shape[1]), observations.positions)]
        outputs, errors = emulate_outputs(state.tried[state.ok], state.values, draws, groups, rng)
        if not study.problem.stochastic and (rough := errors[groups[1]][errors[groups[1]] > _ROUGH_FORECAST]).size:
            shares = listing((f"{error:.0%}" for error in np.sort(rough)[::-1]), len(rough), most=3)
            verdict = verdict.noting(
                f"The emulator follows {len(rough):,} of the forecast values only roughly (errors of {shares} of "
                "their sd). ek.predict runs the model itself on the draws."
            )
    return Answer(
        points=draws,
        outputs=outputs,
        emulated=state.outputs is None,
        verdict=verdict,
        noise_sds=sds,
        scatter=evidence.scatter.variances if evidence.scatter else None,
        failures_modelled=True,
    )


def _with_failed_draws(verdict: Verdict, state: EmulatedState) -> Verdict:
    ran = state.ok[state.draw_rows[-state.checked_runs :]]
    if ran.all():
        return verdict
    return verdict.noting(
        f"{np.sum(~ran)} of those {len(ran)} runs failed. If that was not chance, the posterior reaches an edge past "
        "which the model fails, and some of the draws lie just beyond it."
    )


def _verdict(state: EmulatedState) -> Verdict:
    weights = f"effective size {state.effective:.0f}" + f", Pareto k {state.pareto_k:.2f}" * bool(state.pareto_k)
    if state.suspicion == "flat":
        reason = (
            "The fit did not respond to the parameters in any run near these draws, so they are those of the prior. "
            "A small region may fit better: check the model, and narrow the prior to where the parameters matter."
        )
        return Verdict("unreliable", (reason,))
    if state.outcome == "checked":
        reason = (
            f"Checked against {state.checked_runs} fresh runs ({weights}): weighting by the real model would move "
            f"no marginal by more than {max(state.shift, 0.01):.2f} sd."
        )
        return Verdict("verified", (reason,))
    if state.outcome == "weighted":
        return Verdict(
            "verified", (f"Resampled from {state.checked_runs:,} importance-weighted real runs ({weights}).",)
        )
    settled = not state.blur and state.drift < 2 * LARGEST_DRIFT
    if state.blur:
        reason = "The runs are still closing in on the posterior, so these draws are only a first guess."
    elif not settled:
        reason = "The emulated posterior still moves from one round to the next."
    elif state.outcome == "stochastic":
        reason = "The model's own scatter was taken to be Gaussian, and the same throughout the posterior."
    elif not is_explored(state):
        reason = "Where the emulator is unsure, the posterior may have mass that these draws lack."
    elif state.checked_runs:
        reason = f"The draws have settled, but {state.checked_runs} fresh runs could not confirm them ({weights})."
    else:
        reason = "The draws have settled, but no fresh runs have checked them."
    # Running out of budget is trouble whatever the figures; so is stopping while the draws still move.
    verdict = Verdict("approximate" if state.done and settled else "unreliable", (reason,))
    if state.outcome == "stalled":
        return verdict.noting(
            "More runs stopped improving the emulator. The model may be rough or jump: tighten its solver's "
            "tolerances, or declare stochastic=True if it is random."
        )
    return verdict


def _one_kalman_step(study: Study, points: Floats, values: Floats, rng: np.random.Generator) -> Answer:
    observations = study.problem.observations
    likelihood, residuals = Likelihood.of(observations), observations.residuals(values)
    weights = np.sqrt(likelihood.precisions(residuals).max(axis=0))
    update = Analysis(residuals * weights).transform("square-root", 1.0, rng)
    with np.errstate(invalid="ignore", over="ignore"):  # a forecast need not be finite
        outputs = update.apply(values)
    return Answer(
        points=update.apply(points),
        outputs=outputs,
        emulated=True,
        verdict=Verdict("unreliable", ("The runs are too few for an emulator, so this is a single Kalman update.",)),
        noise_sds=likelihood.draw_sds(observations.residuals(outputs), rng),
    )
