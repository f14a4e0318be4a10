"""Whether a study is localised, and the method and coordinates that it then runs with."""

import copy
import math
from dataclasses import replace
from typing import Any

from enkal.core.localized import is_auto, study_taper
from enkal.core.method import Method, Study
from enkal.errors import InputError
from enkal.linalg.storage.memory import require_memory
from enkal.linalg.storage.spill import is_mapped
from enkal.optimizers.eki.localized import LocalizedEKI
from enkal.optimizers.eki.method import EKI
from enkal.optimizers.gauss_newton.method import GaussNewton
from enkal.problem.priors.draws import Draws
from enkal.problem.priors.spatial import SpatialPrior, width
from enkal.samplers.emulated.method import MOST_PARAMETERS, Emulated
from enkal.samplers.kalman.enrml import EnRML
from enkal.samplers.kalman.esmda import ESMDA
from enkal.samplers.kalman.localized import LocalizedEnRML, LocalizedESMDA

OUTNUMBERED = 5
"""Localisation comes on by itself with more parameters than this for each member."""

MOST_PROBED = 5_000
"""The default optimiser measures a slope in every parameter, with a run for each, up to this many."""


def localized(method: Method[Any], study: Study) -> tuple[Method[Any], Study]:
    """Both as they are, if the study is not localised."""
    problem = study.problem
    parameters = sum(map(width, problem.prior.entries.values()))
    many = parameters > max(OUTNUMBERED * study.members, MOST_PARAMETERS)
    local: Any = None
    if isinstance(method, Emulated) and many and not problem.stochastic:
        local = LocalizedESMDA()
    elif isinstance(method, ESMDA) and method.localization is not None and (many or not is_auto(method.localization)):
        local = LocalizedESMDA(**vars(method))
    elif isinstance(method, EnRML) and method.localization is not None:
        local = LocalizedEnRML(**vars(method))
    elif isinstance(method, EKI) and method.localization is not None:
        local = _inversion(method, study)
    elif isinstance(method, GaussNewton) and method == GaussNewton() and many and not _obstacle(study):
        too_many = problem.prior.members or parameters > MOST_PROBED
        local = LocalizedEKI() if too_many and not problem.jacobian else None
    if local is not None or isinstance(method, ESMDA | EnRML | EKI):
        _check_memory(study, 1 if local is None else 2)
    if local is None:
        return method, study
    problem = copy.copy(problem)
    problem.prior = SpatialPrior(problem.prior, study.members if isinstance(local.localization, str) else 0)
    problem.prior.bounds = study.problem.prior.bounds
    study = replace(study, problem=problem)
    study_taper(study, local.localization, check=True)  # a taper that does not fit is refused before any run
    return local, study


def _check_memory(study: Study, copies: int) -> None:
    held = 0
    for entry in study.problem.prior.entries.values():
        if not isinstance(entry, Draws):
            held += 8 * math.prod(entry.shape)
        elif not is_mapped(entry.array):
            held += entry.array[0].nbytes
    remedy = "Use fewer members, or give the realisations as a memory map: ek.Draws(np.load(file, mmap_mode='r'))"
    require_memory(f"the ensemble of {study.members:,} members", copies * study.members * held, remedy)


def _obstacle(study: Study) -> str:
    if len(study.problem.constraints[0]):
        return "constraints"
    if study.problem.observations.unknown_sds:
        return "an unknown noise_sd"
    return "a rule for regularization" if isinstance(study.regularization, dict) else ""


def _inversion(method: EKI, study: Study) -> LocalizedEKI:
    unusual = [
        name
        for name in ("inflation", "momentum", "initial", "boundary")
        if getattr(method, name) != getattr(EKI(), name)
    ]
    if method.update == "unperturbed" and study.regularization:  # it shrinks the spread too fast, and so stops short
        unusual.append("update='unperturbed', unless regularization is 0")
    if obstacle := _obstacle(study) or " or ".join(unusual):
        raise InputError(f"EKI cannot combine localization with {obstacle}")
    update = "perturbed" if method.update == "data-perturbed" else method.update  # there is no prior's term to perturb
    return LocalizedEKI(method.localization, update, method.step_size, method.stop)
