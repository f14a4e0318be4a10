"""What the localised methods share: one tapered step, and what their verdicts say of it."""

from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from enkal.core.ensemble import EnsembleState
from enkal.core.failures import Outputs, refilled
from enkal.core.method import Study
from enkal.core.verdict import Verdict
from enkal.errors import InputError
from enkal.linalg.analysis import Analysis, UpdateRule
from enkal.linalg.backend import Floats
from enkal.linalg.localization.tapered import perturbations, tapered_update
from enkal.linalg.localization.tapers import DistanceTaper, Taper, taper_for
from enkal.linalg.storage.spill import applied
from enkal.problem.layout import entry_name
from enkal.problem.priors.spatial import SpatialPrior

_FEW = 0.1
"""Without a taper, each direction that the data determine takes about 1 / J of every parameter's variance. Up to this
share in all, a taper would do more harm."""

_IDLE = 1 / 3
"""A taper that lets through less than this share of the fall in misfit has found no local structure."""

_MISFIT = 10.0


@dataclass(frozen=True, kw_only=True, eq=False)
class LocalizedState(EnsembleState):
    """`hoped` is the median chi-square before the first step, and what that step would have left without a taper."""

    tapered: bool = True
    hoped: Floats | None = None


L = TypeVar("L", bound=LocalizedState)


def spatial(study: Study) -> SpatialPrior:
    assert isinstance(study.problem.prior, SpatialPrior)
    return study.problem.prior


def study_taper(study: Study, localization: Any, *, check: bool = False) -> Taper | None:
    prior, observations = spatial(study), study.problem.observations
    by_prior = isinstance(localization, DistanceTaper) and localization.coords is None
    if prior.by_modes and not (by_prior or isinstance(localization, str)):
        raise InputError(
            f"{entry_name('prior', prior.by_modes[0])} moves by its modes, which a taper cannot place. "
            "Give realisations of it as ek.Draws, or use localization='adaptive'"
        )
    coords = prior.coords if by_prior else None
    return taper_for(localization, prior.size, observations.layout.size, observations.positions, coords, check=check)


def is_auto(localization: Any) -> bool:
    return isinstance(localization, str) and localization == "auto"


def localized_step(
    study: Study,
    localization: Any,
    state: L,
    outputs: Outputs,
    rule: UpdateRule,
    step: float,
    rng: np.random.Generator,
    **more: Any,
) -> L:
    """The state after a step on `outputs.residuals`. With "auto", the taper is dropped where it cannot help."""
    residuals, observations = outputs.residuals, study.problem.observations
    plain = Analysis(residuals.copy(), max(step, 1.0))
    if is_auto(localization) and state.tapered:
        if not state.steps:
            state = replace(state, tapered=plain.signal().degrees > _FEW * len(residuals))
        elif state.hoped is not None:
            fall = state.hoped[0] - np.median(outputs.chi_square)
            state = replace(state, tapered=bool(abs(fall) > _IDLE * (state.hoped[0] - state.hoped[1])), hoped=None)
    update = untapered = refilled(plain.transform(rule, step, rng), outputs.ok, rng)
    with np.errstate(invalid="ignore", over="ignore"):  # a forecast need not be finite
        predicted = untapered.apply(outputs.values)
    if state.tapered:
        taper, added = study_taper(study, localization), perturbations(residuals, rule, step, rng)
        update = tapered_update(residuals, observations.noise, taper, rule, step, added, state.points.shape[1])
        update = refilled(update, outputs.ok, rng)
        if not state.steps:
            left = np.square(observations.residuals(predicted)).sum(axis=1)
            state = replace(state, hoped=np.array([np.median(outputs.chi_square), np.median(left)]))
    points = applied(update, state.points)
    return replace(state, points=points, outputs=predicted, steps=state.steps + 1, time=state.time + step, **more)


def with_localization(verdict: Verdict, study: Study, localization: Any, tapered: bool = True) -> Verdict:
    sizes = f"{study.members:,} members and {study.problem.prior.size:,} parameters"
    if not tapered:
        return verdict.noting(
            f"With {sizes} localisation was tried, and dropped: the data are few, or none has a local effect."
        )
    if isinstance(localization, str):
        return verdict.noting(
            f"With {sizes}, adaptive localisation was on: a datum moved a parameter only as far as their correlation "
            "stood out from sampling error. Weaker effects were left out."
        )
    return verdict.noting(f"With {sizes}, the updates were localised by the taper that was given.")


def with_misfit(verdict: Verdict, study: Study, chi_square: Floats) -> Verdict:
    """Unreliable if the members are still far from the data, which a taper can cause."""
    typical, data = float(np.median(chi_square)), study.problem.observations.size
    if typical < _MISFIT * (data + 2):
        return verdict
    return verdict.lowered(
        "unreliable",
        f"The members do not fit the data (chi-square {typical:.3g} for {data:,} data). If the model and the noise are "
        "right, the taper cuts too much: use more members, or a wider one.",
    )
