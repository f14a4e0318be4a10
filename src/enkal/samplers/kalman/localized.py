"""ES-MDA and EnRML with localisation. `running.localized` puts them in the place of the plain methods."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from enkal.core.failures import Outputs, refilled
from enkal.core.localized import (
    LocalizedState,
    localized_step,
    spatial,
    study_taper,
    with_localization,
    with_misfit,
)
from enkal.core.method import Answer, Diagnostics, Study
from enkal.core.verdict import Verdict
from enkal.linalg.backend import Floats
from enkal.linalg.localization.tapered import tapered_update
from enkal.linalg.storage.spill import applied, copied
from enkal.samplers.kalman.enrml import DampedState, EnRML, perturbed, typical_misfit
from enkal.samplers.kalman.esmda import ESMDA, ESMDAState
from enkal.samplers.kalman.gaussian_checks import LINEAR, determined_share, with_collapse
from enkal.samplers.kalman.linearity import noise_weights, scaled_residuals
from enkal.samplers.posterior import drawn

_LEVELLED = 0.95
_CROWDED = 0.25


@dataclass(frozen=True, kw_only=True, eq=False)
class LocalizedESMDAState(ESMDAState, LocalizedState):
    pass


@dataclass(frozen=True)
class LocalizedESMDA(ESMDA):
    state_type = LocalizedESMDAState

    def start(self, study: Study, rng: np.random.Generator) -> ESMDAState:
        return LocalizedESMDAState(**vars(super().start(study, rng)))

    def _spread(self, study: Study, points: Floats) -> float:
        return spatial(study).spread(points)

    def _paced(self, state: ESMDAState, step: float) -> float:
        """A misfit that the taper leaves must not hold the steps back, so each at least triples the data's weight."""
        return max(step, 2 * state.time)

    def _advanced(
        self, study: Study, state: Any, outputs: Outputs, step: float, rng: np.random.Generator, **more: Any
    ) -> Any:
        return localized_step(study, self.localization, state, outputs, self.update, step, rng, **more)

    def _verdict(self, study: Study, state: Any) -> Verdict:
        verdict = with_localization(LINEAR, study, self.localization, state.tapered)
        residuals = scaled_residuals(study, state.outputs)
        # A smooth field truly loses most of its variance to a few data, so a small spread alone is no collapse.
        if not state.tapered and determined_share(residuals) > _CROWDED:
            verdict = with_collapse(verdict, study, self._spread(study, state.points))
        return with_misfit(verdict, study, np.square(residuals).sum(axis=1))


@dataclass(frozen=True, kw_only=True, eq=False)
class LocalizedEnRMLState(DampedState):
    """`weight` is the sum of the accepted steps' lengths, and `trial` is that of the step to `points`."""

    levelled: bool = False
    weight: float = 0.0
    trial: float = 0.0


@dataclass(frozen=True)
class LocalizedEnRML(EnRML):
    """The approximate form of Chen and Oliver (2013), with a tapered gain.

    The prior's term needs a slope outside the members' span, which they cannot give. So it is left out, and the
    steps, once they add up to 1, stop when the members fit to within the noise or their misfit levels off.

    Every step sees the same draws of the noise. So the step h that follows a weight t divides them by
    sqrt(t) + sqrt(t + h), and for a linear model the members are then the posterior at each weight up to 1.
    """

    state_type = LocalizedEnRMLState

    def start(self, study: Study, rng: np.random.Generator) -> Any:
        return LocalizedEnRMLState(noise=perturbed(study, rng), points=study.problem.prior.initial(study.members, rng))

    def step(self, study: Study, state: Any, outputs: Outputs, rng: np.random.Generator) -> tuple[Any, Diagnostics]:
        state, observations = self._judged(study, state, outputs), study.problem.observations
        members, values, ran = state.accepted()
        residuals = scaled_residuals(study, values[ran])
        state = self._started(state, misfit := typical_misfit(residuals))
        diagnostics = {"spread": spatial(study).spread(members), "damping": state.damping}
        weighed = state.weight > 1 - 1e-9
        fits = misfit <= 1 + (2 / observations.size) ** 0.5 and not observations.unknown_sds
        if self._spent(state) or (weighed and (fits or state.levelled)):
            return replace(state, done=True), diagnostics
        length, step, noise = self._length(state), 1 / (1 + state.damping), state.noise[ran]
        if not weighed:
            step, length = min(step * length, 1 - state.weight), 1.0
            noise = noise / (state.weight**0.5 + (state.weight + step) ** 0.5)
        added = length * (residuals + noise) - residuals  # shortening the innovations shortens the step
        taper = study_taper(study, self.localization)
        update = tapered_update(residuals, observations.noise, taper, "perturbed", step, added, members.shape[1])
        points = applied(refilled(update, ran, rng), members)
        return replace(state, points=points, steps=state.steps + 1, trial=step * length), diagnostics

    def _judged(self, study: Study, state: Any, outputs: Outputs) -> Any:
        """Keeps the trial step, or takes it back."""
        weight = state.weight + state.trial
        trial = replace(state, members=state.points, outputs=outputs.values, ran=outputs.ok, weight=weight)
        if state.outputs is None:
            return trial
        earlier = study.problem.observations.residuals(state.outputs[state.ran])
        weights = noise_weights(study, earlier)
        before, after = (
            typical_misfit(residuals * weights + state.noise[ran])
            for residuals, ran in ((earlier, state.ran), (outputs.residuals, outputs.ok))
        )
        held_back = isinstance(self.damping, str) and state.damping >= 1
        trial = replace(trial, levelled=_LEVELLED * before < after <= before and not held_back)
        return self._chosen(state, trial, after < before)

    def answer(self, study: Study, state: Any, rng: np.random.Generator) -> Answer:
        members, values, ran = state.accepted()
        points, outputs = members if ran.all() else copied(members, rows=np.flatnonzero(ran)), values[ran]
        verdict = with_localization(LINEAR, study, self.localization)
        if not state.done:
            verdict = verdict.lowered("unreliable", "The members' misfit was still falling.")
        elif state.weight < 0.9:
            verdict = verdict.noting(f"The steps add up to only {state.weight:.2g}, so the draws may be too wide.")
        verdict = with_misfit(verdict, study, np.square(scaled_residuals(study, outputs)).sum(axis=1))
        return drawn(study, points, outputs, verdict, rng)
