"""Localisation as a part of a Kalman method: when it is on, one tapered step, and what a verdict says of it."""

import copy
import math
from dataclasses import replace
from typing import Any

import numpy as np

from enkal.core.ensemble import E, predicted_outputs
from enkal.core.failures import Outputs, refilled
from enkal.core.method import Method, S, Study
from enkal.core.verdict import Verdict
from enkal.errors import InputError
from enkal.linalg.analysis import Analysis, UpdateRule
from enkal.linalg.backend import Floats
from enkal.linalg.localization.tapered import perturbations, tapered_update
from enkal.linalg.localization.tapers import DistanceTaper, Taper, taper_for
from enkal.linalg.storage.memory import require_memory
from enkal.linalg.storage.spill import applied, is_mapped
from enkal.problem.layout import entry_name
from enkal.problem.priors.draws import Draws
from enkal.problem.priors.spatial import SpatialPrior, width
from enkal.problem.problem import Problem

_FOR_EACH_MEMBER, _IN_ALL = 5, 100
"""With more parameters than both of these, sampling error outweighs what a taper leaves out."""

_FEW_DIRECTIONS = 0.1
"""Without a taper, each direction that the data determine takes about 1 / J of every parameter's variance. Up to this
share in all, a taper would do more harm."""

_LEAST_FALL = 1 / 3
"""A taper that lets through less than this share of the fall in misfit has found no local structure."""

_MOST_MISFIT = 10.0
"""Times what the noise explains. A taper always leaves some misfit, but not this much."""


class KalmanMethod(Method[S]):
    """A method that moves one ensemble by Kalman updates, which its `localization` may taper."""

    localization: Any

    def prepared(self, study: Study) -> Study:
        """The study, in coordinates that have positions if it is localised. Refuses what would fail later."""
        localized = outnumbered(study) if _is_auto(self.localization) else self.localization is not None
        _require_memory(study, copies=2 if localized else 1)
        if not localized:
            return study
        problem = copy.copy(study.problem)
        problem.prior = SpatialPrior(problem.prior, study.members if isinstance(self.localization, str) else 0)
        problem.prior.bounds = study.problem.prior.bounds
        study = replace(study, problem=problem)
        study_taper(study, self.localization, check=True)
        return study


def parameter_count(problem: Problem) -> int:
    return sum(map(width, problem.prior.entries.values()))


def outnumbered(study: Study) -> bool:
    """Whether the members are so few for the parameters that "auto" turns localisation on."""
    return parameter_count(study.problem) > max(_FOR_EACH_MEMBER * study.members, _IN_ALL)


def is_localized(study: Study) -> bool:
    return isinstance(study.problem.prior, SpatialPrior)


def _is_auto(localization: Any) -> bool:
    return isinstance(localization, str) and localization == "auto"


def _require_memory(study: Study, copies: int) -> None:
    held = 0
    for entry in study.problem.prior.entries.values():
        if not isinstance(entry, Draws):
            held += 8 * math.prod(entry.shape)
        elif not is_mapped(entry.array):
            held += entry.array[0].nbytes
    remedy = "Use fewer members, or give the realisations as a memory map: ek.Draws(np.load(file, mmap_mode='r'))"
    require_memory(f"the ensemble of {study.members:,} members", copies * study.members * held, remedy)


def study_taper(study: Study, localization: Any, *, check: bool = False) -> Taper | None:
    prior, observations = study.problem.prior, study.problem.observations
    assert isinstance(prior, SpatialPrior)
    by_prior = isinstance(localization, DistanceTaper) and localization.coords is None
    if prior.by_modes and not (by_prior or isinstance(localization, str)):
        raise InputError(
            f"{entry_name('prior', prior.by_modes[0])} moves by its modes, which a taper cannot place. "
            "Give realisations of it as ek.Draws, or use localization='adaptive'"
        )
    coords = prior.coords if by_prior else None
    return taper_for(localization, prior.size, observations.layout.size, observations.positions, coords, check=check)


def localized_step(
    study: Study, localization: Any, state: E, outputs: Outputs, rule: UpdateRule, step: float, rng: np.random.Generator
) -> E:
    """The state after a step on `outputs.residuals`. With "auto", the taper is dropped where it cannot help."""
    residuals = outputs.residuals
    plain = Analysis(residuals.copy(), max(step, 1.0))
    if _is_auto(localization) and state.tapered:
        if not state.steps:
            state = replace(state, tapered=plain.signal().degrees > _FEW_DIRECTIONS * len(residuals))
        elif state.first_misfits is not None:
            before, untapered = state.first_misfits
            helps = abs(before - np.median(outputs.chi_square)) > _LEAST_FALL * (before - untapered)
            state = replace(state, tapered=bool(helps), first_misfits=None)
    update = refilled(plain.transform(rule, step, rng), outputs.ok, rng)
    predicted = predicted_outputs(update, outputs)
    if state.tapered:
        taper, added = study_taper(study, localization), perturbations(residuals, rule, step, rng)
        update = tapered_update(residuals, study.likelihood.covariance, taper, rule, step, added, state.points.shape[1])
        update = refilled(update, outputs.ok, rng)
        if not state.steps:
            left = np.square(study.likelihood.residuals(study.likelihood.within_domain(predicted))).sum(axis=1)
            state = replace(state, first_misfits=np.array([np.median(outputs.chi_square), np.median(left)]))
    points = applied(update, state.points)
    return replace(state, points=points, outputs=predicted, steps=state.steps + 1, time=state.time + step)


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


def with_misfit(verdict: Verdict, study: Study, residuals: Floats) -> Verdict:
    """Unreliable if the members are still far from the data, which a taper can cause."""
    typical, data = float(np.median(np.square(residuals).sum(axis=1))), study.problem.observations.size
    if typical < _MOST_MISFIT * (data + 2):
        return verdict
    return verdict.lowered(
        "unreliable",
        f"The members do not fit the data (chi-square {typical:.3g} for {data:,} data). If the model and the noise are "
        "right, the taper cuts too much: use more members, or a wider one.",
    )
