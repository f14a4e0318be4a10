"""The density that the exact samplers draw from.

A point is a row of the parameters' normal scores, followed by those of the noise's unknowns if it has any.
"""

import numpy as np

from enkal.core.failures import Outputs
from enkal.core.method import Study
from enkal.linalg.backend import Floats
from enkal.problem.likelihoods.gaussian import GaussianLikelihood
from enkal.samplers import posterior


def dimension(study: Study) -> int:
    return study.problem.prior.size + study.likelihood.free


def split(study: Study, points: Floats) -> tuple[Floats, Floats]:
    """The parameters' scores, and the noise's."""
    size = study.problem.prior.size
    return points[:, :size], points[:, size:]


def prior_draws(study: Study, rng: np.random.Generator) -> Floats:
    draws, region = rng.standard_normal((study.members, dimension(study))), study.problem.region
    return draws if region is None else region.conditioned(draws, rng)


def log_likelihoods(study: Study, points: Floats, outputs: Outputs) -> Floats:
    """Without `log_constant`. It is minus infinity where the run failed."""
    if isinstance(study.likelihood, GaussianLikelihood):
        return posterior.log_likelihoods(study, outputs)
    found = np.full(len(points), -np.inf)
    found[outputs.ok] = study.likelihood.log(outputs.values[outputs.ok], split(study, points[outputs.ok])[1])
    return found


def log_constant(study: Study) -> float:
    return study.likelihood.log_constant if isinstance(study.likelihood, GaussianLikelihood) else 0.0


def standardised(study: Study, points: Floats, outputs: Floats) -> Floats:
    """Residuals in units of the noise that goes with each point."""
    likelihood = study.likelihood
    if not likelihood.is_least_squares:
        return likelihood.standardised(outputs, likelihood.unknowns_at(split(study, points)[1]))
    residuals = likelihood.residuals(outputs)
    return residuals * np.sqrt(posterior.precisions(study, residuals))
