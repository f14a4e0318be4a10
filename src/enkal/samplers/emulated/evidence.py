"""The evidence, or marginal likelihood: the emulator's own, corrected by the fresh runs that checked it."""

import numpy as np
from scipy import special

from enkal.core.method import Diagnostics, Study
from enkal.core.weights import normalised
from enkal.linalg.backend import Floats
from enkal.samplers.emulated.moves import Target
from enkal.samplers.emulated.particles import Particles
from enkal.samplers.mixture import fit_mixture
from enkal.samplers.posterior import log_prior

_ITERATIONS = 20
"""The fixed point is reached in under ten, from the tempering's own estimate."""


def log_normalizer(target: Target, particles: Particles, rng: np.random.Generator) -> tuple[float, float]:
    """The logarithm of the target's likelihood averaged over the prior, and its standard error.

    It is found by bridge sampling (Meng and Wong 1996) between half of the particles and a mixture that is fitted to
    the others. Unlike the estimate from tempering, its error does not grow with the sharpness of the posterior.
    """
    fitted, held = np.array_split(np.arange(len(particles.points)), 2)
    mixture = fit_mixture(particles.points[fitted], rng)
    drawn = mixture.draw(len(held), rng)
    constant = mixture.log_constant + drawn.shape[1] / 2 * np.log(2 * np.pi)
    at_held = particles.log_density[held] - mixture.log_density(particles.points[held]) - constant
    at_drawn = log_prior(drawn) + target.log_likelihood(drawn) - mixture.log_density(drawn) - constant
    estimate = particles.log_total
    for _ in range(_ITERATIONS):
        above, below = special.log_expit(at_drawn - estimate), special.log_expit(estimate - at_held)
        estimate += float(special.logsumexp(above) - special.logsumexp(below))
    return estimate, float(np.hypot(_relative_error(above), _relative_error(below)))


def evidence(study: Study, log_ratios: Floats, normalizer_errors: Floats) -> Diagnostics:
    """`log_ratios` are of the prior times the true likelihood to a normalised emulated posterior, at its draws."""
    region = study.problem.region
    mass, mass_error = (1.0, 0.0) if region is None else (region.mass, region.mass_error)
    estimate = special.logsumexp(log_ratios) - np.log(len(log_ratios) * mass)
    sd = np.linalg.norm([_relative_error(log_ratios), normalizer_errors.mean(), mass_error])
    return {"log_evidence": float(estimate), "log_evidence_sd": float(sd)}


def _relative_error(log_terms: Floats) -> float:
    """The standard error of the terms' mean, as a share of that mean."""
    return float(np.linalg.norm(normalised(log_terms) - 1 / len(log_terms)))
