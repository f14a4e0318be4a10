"""Where the emulator's error matters most to the posterior."""

from dataclasses import dataclass

import numpy as np

from enkal.core.weights import normalised
from enkal.linalg.backend import Floats
from enkal.samplers.emulated.particles import Particles
from enkal.samplers.emulated.posterior import EmulatedPosterior
from enkal.samplers.posterior import log_prior

_MOST_CANDIDATES = 2000
"""Each costs a predictive variance, which is far dearer than a prediction."""

_OUTSIDE = 0.01
"""A place lies outside the particles if its density is lower than that of all but this share of them."""

_REMOTE = 10.0
"""Where a run has under e^-10 of a chance to fit, no probe could settle the doubt, however large that region is.
Whether a narrow mode lies there is left to the descents."""

_HOPE, _MOST_HOPE = 2, 6
"""Probes go where the mass would be if the emulator erred by so many sds, and by at most the second number in the
log-density. Its error nearly always shortens a tail, which the draws then cannot check."""


@dataclass(frozen=True, eq=False)
class Acquisition:
    """`log_scores` is the logarithm of the posterior mass that is in doubt at each of `candidates`.

    `hidden` is the mass that may lie outside the particles, given the emulator's error there, relative to theirs.
    `typical` is the root mean square of that error in the log-density over the particles, with each capped at 1.
    """

    candidates: Floats
    log_scores: Floats
    hidden: float
    typical: float


def acquisition(posterior: EmulatedPosterior, particles: Particles, rng: np.random.Generator) -> Acquisition:
    rows = rng.permutation(len(particles.path))[:_MOST_CANDIDATES]
    points, log_volume = particles.path[rows], particles.path_log_volume[rows] + np.log(len(particles.path) / len(rows))
    log_expected, error = posterior.expected(points, np.max(particles.log_density - log_prior(particles.points)))
    log_feasible, log_density = posterior.log_feasible(points), log_prior(points) + posterior.log_likelihood(points)
    log_expected += log_prior(points) + log_feasible
    lowest = np.quantile(particles.log_density, _OUTSIDE)
    log_mass = np.where(log_expected > lowest - _REMOTE, log_expected, log_density) + log_volume
    in_doubt = np.minimum(error, 1) - np.expm1(log_feasible)
    outside = log_density < lowest
    gained = np.exp(np.minimum(log_mass, 50)) - np.exp(log_density + log_volume)
    mean_square = normalised(log_density + log_volume) @ np.minimum(error, 1) ** 2
    hidden = float(np.maximum(gained[outside], 0).sum())
    hoped = np.maximum(log_mass, log_density + log_volume + np.minimum(_HOPE * error, _MOST_HOPE))
    return Acquisition(points, hoped + np.log(in_doubt + 1e-9), hidden, float(mean_square) ** 0.5)
