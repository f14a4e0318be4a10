"""The verdict on draws from a method that treats the model as linear."""

from typing import Any

import numpy as np

from enkal.core.ensemble import spread
from enkal.core.localized import with_localization, with_misfit
from enkal.core.method import Study
from enkal.core.verdict import Verdict
from enkal.linalg.backend import Floats
from enkal.samplers.kalman.linearity import can_regress, scaled_residuals, with_nonlinearity, with_strays

_COLLAPSED = 0.5
"""Members too few to span the parameters have collapsed if they keep less than this share of their variance."""

_CROWDED = 0.25
"""The share of the members' directions that the data may take up before the spread is in doubt."""

_MOST_USED = 0.6
"""With more of the data used up, the draws of a noise level have under two thirds of its true spread."""

_TOO_NONLINEAR = 3.0
"""Each step takes a new slope, so ES-MDA bears more nonlinearity than a method with one. Past this it was often over a
standard deviation off."""

_LINEAR = Verdict("approximate", ("Kalman updates are exact only for a linear model with Gaussian priors.",))


def with_collapse(verdict: Verdict, study: Study, points: Floats) -> Verdict:
    """For fewer members than parameters, and no taper."""
    if (kept := spread(study.problem.prior, points) ** 2) < _COLLAPSED:
        return verdict.lowered(
            "unreliable",
            f"The ensemble has collapsed: {study.members} members are too few for what the data determine, and "
            f"they kept {kept:.0%} of their variance. Use more members.",
        )
    return verdict.noting(
        f"{study.members} members cannot span all the parameters, so the spread is likely too small. "
        "More members would help."
    )


def _determined_share(residuals: Floats) -> float:
    """The directions that the data determine, as a share of the members, from the final whitened residuals.

    Each such direction takes 1 / J of the variance even of a parameter that it has nothing to do with.
    """
    anomalies = (residuals - residuals.mean(axis=0)) / np.sqrt(len(residuals) - 1)
    gram = anomalies @ anomalies.T if anomalies.shape[1] > len(anomalies) else anomalies.T @ anomalies
    return float(np.minimum(np.linalg.eigvalsh(gram), 1).sum()) / len(residuals)


def localized_verdict(study: Study, localization: Any, points: Floats, outputs: Floats, tapered: bool) -> Verdict:
    """At best "approximate". `outputs` are the model's own at `points`."""
    verdict, residuals = with_localization(_LINEAR, study, localization, tapered), scaled_residuals(study, outputs)
    # A smooth field truly loses most of its variance to a few data, so a small spread alone is no collapse.
    if not tapered and _determined_share(residuals) > _CROWDED:
        verdict = with_collapse(verdict, study, points)
    return with_misfit(with_noise_levels(verdict, study, residuals), study, residuals)


def with_noise_levels(verdict: Verdict, study: Study, residuals: Floats) -> Verdict:
    """All members share one estimate of an unknown level, which is sound only if the fit leaves data over to judge it.

    The variance of their scaled `residuals` is the share of each datum that the fit uses up.
    """
    for unknown in study.likelihood.unknown_sds:
        if (used := float(residuals[:, unknown.columns].var(axis=0).mean())) > _MOST_USED:
            verdict = verdict.lowered(
                "unreliable",
                f"The fit uses up {min(used, 1):.0%} of the data, so the rest hardly tell {unknown.name}, and its "
                "draws are too narrow and may be too high. State the noise, or use the default method.",
            )
    return verdict


def gaussian_verdict(study: Study, points: Floats, outputs: Floats) -> Verdict:
    """At best "approximate". `outputs` are the model's own at `points`."""
    prior, observations = study.problem.prior, study.problem.observations
    verdict = _LINEAR
    if study.members <= prior.size:
        verdict = with_collapse(verdict, study, points)
    elif study.members < 2 * prior.size and not prior.members:
        verdict = verdict.noting("With under two members for each parameter, sampling error is large. Use more.")
    if len(points) < study.members:
        verdict = verdict.noting("If the model fails in a region, the draws keep further from it than they should.")
    chi_square = -2 * study.likelihood.squares.log(study.likelihood.residuals(outputs))
    # In a posterior, chi-square exceeds its least value by about one for each direction that the data inform,
    # and varies further where the prior pulls against the data.
    informed = min(prior.dimension, observations.size, study.members)
    pull = float(np.linalg.norm(prior.scores(points.mean(axis=0, keepdims=True))))
    excess = float(np.quantile(chi_square, 0.9) - chi_square.min())
    if excess > 10 + 3 * informed + 6 * pull:
        verdict = verdict.lowered(
            "unreliable",
            f"A tenth of the draws fit far worse than the best (chi-square higher by over {excess:.3g}), which true "
            "posterior draws would not. The model is too nonlinear for these steps; more of them may help.",
        )
    verdict = with_nonlinearity(verdict, study, points, outputs, _TOO_NONLINEAR)
    if can_regress(study, points) and not prior.members:
        verdict = with_strays(verdict, points)
    return with_noise_levels(verdict, study, scaled_residuals(study, outputs))
