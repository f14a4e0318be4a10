"""From the training set to draws of the emulated posterior and of the noise's unknowns."""

import numpy as np

from enkal.core.method import Study
from enkal.emulator.metric import Scales
from enkal.emulator.predictions import emulate_outputs
from enkal.linalg.backend import Floats
from enkal.samplers.emulated.exploration.local_modes import local_modes
from enkal.samplers.emulated.particles import Particles, sample_particles
from enkal.samplers.emulated.posterior import EmulatedPosterior, fit_posterior
from enkal.samplers.emulated.state import Approximation, Runs
from enkal.samplers.emulated.training import TrainingSet, frame_of

PARTICLES = 2000
"""Two samples of this size agree to about 0.06 sd, well within what the checks allow."""


def refitted(training: TrainingSet, last: Approximation | None, inflation: float) -> EmulatedPosterior:
    """Fitted for accuracy where the last particles lie."""
    starts = [Scales(metric, last.nugget) for metric in last.metrics] if last else []
    return fit_posterior(training, inflation, frame_of(last, training.symmetry), starts)


def emulator_inflation(posterior: EmulatedPosterior, training: TrainingSet) -> float:
    """What the emulator cannot follow in a rough model acts as noise. A stochastic model's scatter is counted apart."""
    return 0.0 if training.scatter else posterior.emulator.typical_error / training.residuals.shape[1]


def sampled(
    posterior: EmulatedPosterior,
    last: Approximation | None,
    count: int,
    rng: np.random.Generator,
    modes: Floats | None = None,
    refits: int = 0,
) -> Particles:
    """Always from the prior, so that mass which an earlier emulator missed can be found."""
    modes = local_modes(posterior, rng) if modes is None else modes
    return sample_particles(posterior, posterior.ordered(last.particles) if last else None, modes, count, rng, refits)


def noise_draws(
    study: Study,
    runs: Runs,
    training: TrainingSet,
    posterior: EmulatedPosterior,
    particles: Floats,
    rng: np.random.Generator,
) -> dict[str, Floats]:
    """The value of each of the noise's unknowns at each particle."""
    likelihood, (points, scores) = study.likelihood, posterior.split(particles)
    if training.scatter and likelihood.unknown_sds:
        residuals = likelihood.residuals(runs.values)
        every = [np.arange(residuals.shape[1])]
        means, _ = emulate_outputs(runs.points[runs.ok], residuals, points, every, rng, noisy=False)
        return training.scatter.draw_sds(likelihood.unknown_sds, means, rng)
    return posterior.misfit.draw_unknowns(posterior.emulator(points), scores, rng)
