"""What samplers of a density share: what they need of a problem, the density at their runs, and their answer."""

from typing import Any

import numpy as np

from enkal.core.failures import Outputs
from enkal.core.method import Answer, Study
from enkal.core.verdict import Verdict
from enkal.errors import InputError
from enkal.linalg.backend import Floats
from enkal.problem.likelihoods.gaussian import Likelihood
from enkal.problem.observations import Observations

ENOUGH_DRAWS = 400
"""Independent draws that place the usual quantiles to about a tenth of a standard deviation."""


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
    observations = study.problem.observations
    ran = Likelihood.of(observations).log(outputs.residuals) if observations.unknown_sds else -0.5 * outputs.chi_square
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
    observations = study.problem.observations
    if not observations.unknown_sds:
        return np.ones((len(residuals), 1))
    return Likelihood.of(observations).precisions(residuals)


def drawn(
    study: Study, points: Floats, outputs: Floats, verdict: Verdict, rng: np.random.Generator, **more: Any
) -> Answer:
    """These draws as an answer, each with a draw of the unknown noise levels."""
    observations = study.problem.observations
    sds = None
    if observations.unknown_sds:
        sds = Likelihood.of(observations).draw_sds(observations.residuals(outputs), rng)
    if verdict.level != "unreliable" and _fit_alike(observations, outputs):
        verdict = verdict.lowered(
            "unreliable",
            "The fit does not respond to the parameters among these draws, so only the prior shapes them. "
            "A small region may fit better: check the model, and narrow the prior to where the parameters matter.",
        )
    more.setdefault("emulated", False)
    return Answer(points=points, outputs=outputs, verdict=verdict, noise_sds=sds, **more)


def _fit_alike(observations: Observations, outputs: Floats) -> bool:
    """Whether the log-likelihood is all but constant over some hundreds of the draws."""
    residuals = observations.residuals(outputs[:: max(1, len(outputs) // ENOUGH_DRAWS)])
    return bool(Likelihood.of(observations).log(residuals).std() < 1e-3)
