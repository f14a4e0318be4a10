"""What samplers of a density share: what they need of a problem, the density at their runs, and their answer."""

from typing import Any

import numpy as np

from enkal.core.failures import Outputs
from enkal.core.method import Answer, Study
from enkal.core.verdict import Verdict
from enkal.errors import InputError
from enkal.linalg.backend import Floats, blocks
from enkal.problem.likelihoods.likelihood import Likelihood

ENOUGH_DRAWS = 400
"""Independent draws that place the usual quantiles to about a tenth of a standard deviation."""

FLAT = 1e-3
"""A log-likelihood with a smaller sd over the draws does not respond to the parameters."""


def require(method: object, study: Study, *, jacobian: bool = False, span: bool = False, pools: bool = False) -> None:
    """Refuses a prior without a density, a study too large to hold, and one that lacks what the method needs.

    That may be a `jacobian`, or members that `span` the parameters. A method that `pools` keeps many ensembles.
    """
    name, problem = type(method).__name__, study.problem
    if problem.prior.members:
        raise InputError(f"{name} needs the prior's density, and ek.Draws have none. Use ek.ESMDA() or ek.EnRML()")
    if study.members * problem.prior.size > (most := 2**22 if pools else 2**25):
        raise InputError(
            f"{name} takes at most {most:,} for members times parameters, not {study.members:,} x "
            f"{problem.prior.size:,}. Use fewer of either, or ek.ESMDA()"
        )
    if jacobian and problem.jacobian is None:
        raise InputError(f"{method!r} needs the model's derivative. Give it as Problem(jacobian=...)")
    if span and study.members <= problem.prior.size + 1:
        raise InputError(
            f"{name} needs more members than parameters: at least {problem.prior.size + 2}, not {study.members}"
        )


def log_likelihoods(study: Study, outputs: Outputs) -> Floats:
    """For every point of a round. It is minus infinity where the run failed."""
    likelihood = study.likelihood
    ran = likelihood.squares.log(outputs.residuals) if likelihood.unknown_sds else -0.5 * outputs.chi_square
    if len(ran) == len(outputs.ok):
        return ran
    every = np.full(len(outputs.ok), -np.inf)
    every[outputs.ok] = ran
    return every


def log_prior(points: Floats) -> Floats:
    return -0.5 * np.vecdot(points, points)


def negligible(dimension: int) -> float:
    """A gap in log-posterior that no two draws from one mode show."""
    return 15 + dimension


def precisions(study: Study, residuals: Floats) -> Floats:
    """The weight of each residual in the misfit's gradient, which is 1 unless its noise level is unknown."""
    if not study.likelihood.unknown_sds:
        return np.ones((len(residuals), 1))
    return study.likelihood.squares.precisions(residuals)


def drawn(
    study: Study,
    points: Floats,
    outputs: Floats,
    verdict: Verdict,
    rng: np.random.Generator,
    scores: Floats | None = None,
    **more: Any,
) -> Answer:
    """These draws as an answer, each with the noise's unknowns. `scores` are the free ones of those, if it has any."""
    unknowns = study.likelihood.draw_unknowns(outputs, scores, rng)
    if verdict.level != "unreliable" and _fit_alike(study.likelihood, outputs, scores):
        verdict = verdict.lowered(
            "unreliable",
            "The fit does not respond to the parameters among these draws, so only the prior shapes them. "
            "A small region may fit better: check the model, and narrow the prior to where the parameters matter.",
        )
    more.setdefault("emulated", False)
    return Answer(points=points, outputs=outputs, verdict=verdict, noise_unknowns=unknowns, **more)


def _fit_alike(likelihood: Likelihood, outputs: Floats, scores: Floats | None) -> bool:
    """Whether the log-likelihood is all but constant over some hundreds of the draws, and yet rules nothing out."""
    if likelihood.has_hard_edges:
        return False
    some = np.arange(0, len(outputs), max(1, len(outputs) // ENOUGH_DRAWS))
    parts = (some[rows] for rows in blocks(len(some), outputs.shape[1]))
    logs = [likelihood.log(outputs[rows], None if scores is None else scores[rows]) for rows in parts]
    return bool(np.hstack(logs).std() < FLAT)
