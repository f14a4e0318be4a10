"""The approximate form of Chen and Oliver (2013), with a tapered gain.

The prior's term needs a slope outside the members' span, which they cannot give. So it is left out, and the steps,
once they add up to 1, stop when the members fit to within the noise or their misfit levels off.

Every step sees the same draws of the noise. So the step h that follows a weight t divides them by
sqrt(t) + sqrt(t + h), and for a linear model the members are then the posterior at each weight up to 1.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from enkal.core.failures import Outputs, refilled
from enkal.core.localized import study_taper
from enkal.core.method import Study
from enkal.core.verdict import Verdict
from enkal.linalg.backend import Floats
from enkal.linalg.localization.tapered import tapered_update
from enkal.linalg.storage.spill import applied, copied
from enkal.samplers.kalman.enrml.state import EnRMLState
from enkal.samplers.kalman.gaussian_checks import localized_verdict
from enkal.samplers.kalman.linearity import noise_weights

_LEVELLED = 0.95
"""A step that leaves more than this share of the misfit is not worth another."""

_ENOUGH_WEIGHT = 0.9


def typical_misfit(residuals: Floats) -> float:
    """The median chi-square for each datum."""
    return float(np.median(np.vecdot(residuals, residuals))) / residuals.shape[1]


def tried(study: Study, state: EnRMLState, outputs: Outputs, held_back: bool) -> tuple[EnRMLState, bool]:
    """The state if the trial step is kept, and whether it is better. It may have been `held_back` by its damping."""
    _, values, ran = state.accepted()
    earlier = study.likelihood.residuals(values[ran])
    weights = noise_weights(study, earlier)
    before = typical_misfit(earlier * weights + state.noise[ran])
    after = typical_misfit(outputs.residuals * weights + state.noise[outputs.ok])
    trial = replace(state, members=state.points, outputs=outputs.values, ran=outputs.ok)
    levelled = _LEVELLED * before < after <= before and not held_back
    return replace(trial, weight=state.weight + state.trial, levelled=levelled), after < before


def stepped(
    study: Study, state: EnRMLState, localization: Any, residuals: Floats, length: float, rng: np.random.Generator
) -> EnRMLState:
    """With the next trial, of `length` times the damped step, unless the state is done or has now converged."""
    observations, (members, _, ran) = study.problem.observations, state.accepted()
    weighed = state.weight > 1 - 1e-9
    fits = typical_misfit(residuals) <= 1 + (2 / observations.size) ** 0.5 and not study.likelihood.unknown_sds
    if state.done or (weighed and (fits or state.levelled)):
        return replace(state, done=True)
    step, noise = 1 / (1 + state.damping), state.noise[ran]
    if not weighed:
        step, length = min(step * length, 1 - state.weight), 1.0
        noise = noise / (state.weight**0.5 + (state.weight + step) ** 0.5)
    added = length * (residuals + noise) - residuals  # shortening the innovations shortens the step
    taper = study_taper(study, localization)
    update = tapered_update(residuals, study.likelihood.covariance, taper, "perturbed", step, added, members.shape[1])
    return replace(state, points=applied(refilled(update, ran, rng), members), trial=step * length)


def draws(study: Study, state: EnRMLState, localization: Any) -> tuple[Floats, Floats, Verdict]:
    members, values, ran = state.accepted()
    points, outputs = members if ran.all() else copied(members, rows=np.flatnonzero(ran)), values[ran]
    verdict = localized_verdict(study, localization, points, outputs, tapered=True)
    if not state.done:
        verdict = verdict.lowered("unreliable", "The members' misfit was still falling.")
    elif state.weight < _ENOUGH_WEIGHT:
        verdict = verdict.noting(f"The steps add up to only {state.weight:.2g}, so the draws may be too wide.")
    return points, outputs, verdict
