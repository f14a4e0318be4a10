"""pCN proposals about a mixture that is fitted to the particles, in place of the prior."""

import numpy as np
from scipy import special

from enkal.linalg.backend import Flags, Floats
from enkal.samplers.mixture import Mixture, fit_mixture
from enkal.samplers.posterior import log_prior

_POINTS_A_PARAMETER = 4  # with fewer, a fitted covariance is a worse guide than the prior's
_TO_MODES = 0.2  # their share of the mixture


def proposals(
    particles: Floats, step_sizes: Floats, independent: Flags, modes: Mixture | None, rng: np.random.Generator
) -> tuple[Floats, Floats, Floats]:
    """New points, and the logs of their acceptance ratio and their importance weight, both without the likelihoods.

    Each half of the particles moves by a mixture fitted to the other half, since a proposal that has seen a particle
    would bias it. Copies of one particle are neighbours, and so share a half. Particles that are too few for a
    covariance use the prior, which is plain pCN. Those marked `independent` draw afresh, and so can change modes.
    Any `modes` join the mixture.
    """
    half = len(particles) // 2
    if half < _POINTS_A_PARAMETER * particles.shape[1]:
        step_sizes = np.where(independent, 1, step_sizes)[:, None]
        points = np.sqrt(1 - step_sizes**2) * particles + step_sizes * rng.standard_normal(particles.shape)
        return points, np.zeros(len(points)), np.zeros(len(points))
    points, (before, after) = np.empty(particles.shape), np.empty((2, len(particles)))
    for own, other in ((slice(half), slice(half, None)), (slice(half, None), slice(half))):
        mixture, old = fit_mixture(particles[other], rng), particles[own]
        mixture = mixture if modes is None else Mixture.joined(mixture, modes, _TO_MODES)
        by_component = mixture.by_component(old)
        new = _stepped(mixture, old, by_component, step_sizes[own], rng)
        new[independent[own]] = mixture.draw(len(old), rng)[independent[own]]
        points[own], before[own], after[own] = new, special.logsumexp(by_component, axis=0), mixture.log_density(new)
    before, after = log_prior(particles) - before, log_prior(points) - after
    return points, after - before, after - mixture.log_constant - particles.shape[1] / 2 * np.log(2 * np.pi)


def _stepped(
    mixture: Mixture, points: Floats, by_component: Floats, step_sizes: Floats, rng: np.random.Generator
) -> Floats:
    """A move that is reversible for the mixture.

    Student's t is a Gaussian of random scale. So each point draws a component and a scale from their distribution
    given the point, and takes a pCN step in that Gaussian.
    """
    count, dimension = points.shape
    chosen = (by_component + rng.gumbel(size=by_component.shape)).argmax(axis=0)
    whitened = mixture.whitened(points)[chosen, np.arange(count)]
    variances = (mixture.degrees + np.vecdot(whitened, whitened)) / rng.chisquare(mixture.degrees + dimension, count)
    noise = (step_sizes * np.sqrt(variances))[:, None] * rng.standard_normal(points.shape)
    moved = np.sqrt(1 - step_sizes**2)[:, None] * whitened + noise
    for index, root in enumerate(mixture.roots[0]):
        moved[chosen == index] = mixture.means[index] + moved[chosen == index] @ root.T
    return moved
