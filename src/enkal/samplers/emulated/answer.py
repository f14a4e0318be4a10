"""The default sampler's draws and verdict, whether or not it has finished."""

from dataclasses import replace

import numpy as np

from enkal.core.method import Answer, Diagnostics, Study
from enkal.core.verdict import Verdict
from enkal.emulator.predictions import ROUGH_FORECAST, emulate_outputs, kept_draws
from enkal.errors import listing
from enkal.linalg.analysis import Analysis
from enkal.linalg.backend import Floats
from enkal.problem.truncation import as_run
from enkal.samplers.emulated.check import LARGEST_SHIFT
from enkal.samplers.emulated.evidence import evidence
from enkal.samplers.emulated.sampling import PARTICLES, emulator_inflation, noise_draws, refitted, sampled
from enkal.samplers.emulated.state import Approximation, EmulatedState, Runs
from enkal.samplers.emulated.symmetry.group import Symmetry
from enkal.samplers.emulated.training import TrainingSet
from enkal.samplers.emulated.verification import MOST_PAST_EDGE, importance_ratios, is_explored, refuted


def emulated_answer(study: Study, state: EmulatedState, rng: np.random.Generator) -> Answer:
    runs, latest = state.runs, state.approximation
    assert runs is not None
    training = TrainingSet.of(study, runs, latest)
    if latest is None:
        return _one_kalman_step(study, runs, training, rng)
    particles, unknowns, verdict = latest.particles, latest.unknowns, _verdict(state, latest, training)
    if runs.absurd.size:
        named = listing(runs.absurd, runs.absurd.size)
        verdict = verdict.noting(f"The runs with ids {named} gave absurdly large outputs, and count as failed.")
    if latest.inflation:  # cut short: go as far as the emulator's error allows
        posterior = refitted(training, latest, latest.inflation)
        error = posterior.emulator.typical_error / len(posterior.emulator.units)
        posterior = posterior.inflated(max(emulator_inflation(posterior, training), error))
        particles = sampled(posterior, latest, PARTICLES, rng).points
        unknowns = noise_draws(study, runs, training, posterior, particles, rng)
    kept = kept_draws(len(particles), runs.values.shape[1], rng)
    draws, unknowns = particles[kept, : runs.points.shape[1]], {name: each[kept] for name, each in unknowns.items()}
    if state.resampled is None:
        draws = as_run(study.problem, training.symmetry.ordered(draws))
        outputs, notes = _predictions(study, replace(runs, points=training.symmetry.ordered(runs.points)), draws, rng)
        draws = training.symmetry.shuffled(draws, rng)
    else:
        rows = state.resampled[kept]
        draws, outputs, notes = as_run(study.problem, runs.points[rows]), runs.values_of(rows), []
    return Answer(
        points=draws,
        outputs=outputs,
        emulated=state.resampled is None,
        verdict=verdict.noting(*notes, *_symmetry_notes(study, training.symmetry)),
        noise_unknowns=unknowns,
        scatter=training.scatter.variances if training.scatter else None,
        failures_modelled=True,
        diagnostics=_evidence(study, state, runs) if verdict.level == "verified" else {},
    )


def _evidence(study: Study, state: EmulatedState, runs: Runs) -> Diagnostics:
    """From the draws that the check used, which are the last. Any from before a symmetry was found are left out."""
    assert state.draws is not None
    assert state.check is not None
    checked = state.draws.copies == state.draws.copies[-1]
    checked[: -state.check.runs] = False
    return evidence(study, importance_ratios(study, runs, state.draws)[checked], state.draws.normalizer_errors[checked])


def _predictions(study: Study, runs: Runs, draws: Floats, rng: np.random.Generator) -> tuple[Floats, list[str]]:
    """The emulated outputs at the draws, and what the verdict should say of them."""
    observed = study.problem.observations.positions
    others = np.setdiff1d(np.arange(runs.values.shape[1]), observed)
    outputs, errors = emulate_outputs(runs.points[runs.ok], runs.values, draws, [observed, others], rng)
    outputs, rough = study.likelihood.within_domain(outputs), errors[others][errors[others] > ROUGH_FORECAST]
    if study.problem.stochastic or not rough.size:
        return outputs, []
    shares = listing((f"{error:.0%}" for error in np.sort(rough)[::-1]), len(rough), most=3)
    return outputs, [
        f"The emulator follows {len(rough):,} of the forecast values only roughly (errors of {shares} of their sd). "
        "ek.predict runs the model itself on the draws."
    ]


def _symmetry_notes(study: Study, symmetry: Symmetry) -> list[str]:
    moved = np.flatnonzero(np.ptp(symmetry.group, axis=0)).tolist()
    if not moved:
        return []
    names = listing(map(study.problem.prior.layout.label, moved), len(moved))
    return [
        f"The outputs stay the same when {names} trade places, so the draws hold all {symmetry.copies} orders equally "
        "often. Sort the components within each draw before you summarise them."
    ]


def _verdict(state: EmulatedState, latest: Approximation, training: TrainingSet) -> Verdict:
    if latest.suspicion == "flat":
        reason = (
            "The fit did not respond to the parameters in any run near these draws, so they are those of the prior. "
            "A small region may fit better: check the model, and narrow the prior to where the parameters matter."
        )
        return Verdict("unreliable", (reason,))
    check = state.check
    if latest.suspicion == "unresolved" and state.done:
        reason = (
            "These draws put most of the data down to noise, and the model varies faster over the prior than the runs "
            "could follow. A narrow region may fit far better: narrow the prior, or look for one with ek.optimize."
        )
        return Verdict("unreliable", (reason,))
    if check and state.outcome == "checked":
        reason = (
            f"Checked against {check.runs} fresh runs ({check.weights}): weighting by the real model would move "
            f"no marginal by more than {max(check.shift, 0.01):.2f} sd."
        )
        return Verdict("verified", (reason,))
    if check and state.outcome == "weighted":
        return Verdict("verified", (f"Resampled from {check.runs:,} importance-weighted real runs ({check.weights}).",))
    settled = not latest.inflation and latest.drift < 2 * LARGEST_SHIFT
    is_refuted = state.outcome == "stalled" and any(refuted(state.draws, training)[-1:])
    if latest.inflation:
        reason = "The runs are still closing in on the posterior, so these draws are only a first guess."
    elif not settled:
        reason = "The emulated posterior still moves from one round to the next."
    elif is_refuted:
        reason = "The model fits far worse at the latest draws than the emulator said, and than its best runs do."
    elif state.outcome == "stochastic":
        reason = "The model's own scatter was taken to be Gaussian, and the same throughout the posterior."
    elif not is_explored(latest):
        reason = "Where the emulator is unsure, the posterior may have mass that these draws lack."
    elif latest.past_edge > MOST_PAST_EDGE:
        reason = f"About {latest.past_edge:.0%} of the draws may lie past the edge of a region where the model fails."
    elif check:
        reason = f"The draws have settled, but {check.runs} fresh runs could not confirm them ({check.weights})."
    else:
        reason = "The draws have settled, but no fresh runs have checked them."
    # Running out of budget is trouble whatever the figures. So is stopping while the draws move, or may lack a mode.
    is_sound = state.done and settled and not is_refuted and (state.outcome == "stochastic" or is_explored(latest))
    verdict = Verdict("approximate" if is_sound else "unreliable", (reason,))
    if state.outcome == "stalled":
        return verdict.noting(
            "More runs stopped improving the emulator. ek.optimize measures whether the model is rough, and names "
            "parameters that the data do not tell apart. If the model is random, declare stochastic=True."
        )
    return verdict


def _one_kalman_step(study: Study, runs: Runs, training: TrainingSet, rng: np.random.Generator) -> Answer:
    likelihood, misfit = study.likelihood, training.misfit
    if training.scatter:
        residuals = likelihood.residuals(runs.values)
    else:
        residuals = training.residuals * np.sqrt(misfit.precisions(training.residuals).max(axis=0))
    points = runs.points[runs.ok]
    update = Analysis(residuals).transform("square-root", 1.0, rng) if len(points) > 1 else None
    with np.errstate(invalid="ignore", over="ignore"):  # a forecast need not be finite
        outputs = likelihood.within_domain(update.apply(runs.values)) if update else runs.values
    return Answer(
        points=as_run(study.problem, update.apply(points)) if update else points,
        outputs=outputs,
        emulated=True,
        verdict=Verdict("unreliable", ("The runs are too few for an emulator, so this is a single Kalman update.",)),
        noise_unknowns=likelihood.draw_unknowns(outputs, np.tile(misfit.best_scores, (len(outputs), 1)), rng),
    )
