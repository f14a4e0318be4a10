"""Sampling a posterior that is cheap to evaluate, by sequential Monte Carlo."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from enkal.core.smc import next_stage
from enkal.core.weights import normalised, resample
from enkal.emulator.interpolant import Frame
from enkal.linalg.backend import Floats
from enkal.samplers.emulated.moves import Population, Target
from enkal.samplers.mixture import Mixture, fit_mixture
from enkal.samplers.posterior import log_prior

_MOST_STAGES = 80
"""The last takes all of the likelihood that is left, so that a hopeless emulator costs a bounded time."""

_KEPT_SHARE = 0.45
"""Of the effective size at each stage: just under the half that a likelihood with an edge may take at any step."""

_FEW_PARAMETERS = 12
"""Half of the particles join at the last stage only, or three quarters if there are more parameters than this."""

_AT_MODES, _AT_EARLIER = 300, 200
"""The points to which the defensive proposal is fitted."""

_WELL_FITTED = 0.6
"""A proposal that is accepted more often than this has the target's shape. On a thin, curved ridge the share is 0.4."""

_ALL_INFORMED = 6
"""Up to this many parameters, a proposal in all of them at once is accepted often enough."""

_UNINFORMED, _FULLY_INFORMED = 0.02, 50
"""An axis is left to the prior if it has under this share of the most information, counted up to the second number."""

_MOST_GRADIENTS = 500
"""The informed axes are found from the gradients at so many draws."""


@dataclass(frozen=True, eq=False)
class Particles:
    """Equally weighted draws with their log-density, whose integral has the logarithm `log_total`.

    `path` holds points from every stage, so it covers the whole prior. The integral of any f is about the sum of
    f exp(`path_log_volume`) over it, in units in which the density's own is 1.
    """

    points: Floats
    log_density: Floats
    log_total: float
    path: Floats
    path_log_volume: Floats


def sample_particles(
    target: Target, earlier: Floats | None, modes: Floats, count: int, rng: np.random.Generator, refits: int = 0
) -> Particles:
    """Moves standard normal draws to the posterior through the densities prior x likelihood^t.

    `earlier` are draws from a like posterior, and `modes` are ends of descents on this one. A defensive proposal
    around both keeps a narrow mode from being lost on the way, and gives a small one its due weight.

    Proposals that were fitted to particles with too light a tail are slow to fill it. So while the last proposals fit
    poorly, the particles are moved again under new ones, up to `refits` times.
    """
    dimension = modes.shape[1]
    informed = np.eye(dimension) if earlier is None else informed_axes(target, earlier)
    defensive = None if earlier is None else _defensive_proposal(target, earlier, modes, informed, rng)
    final, count = count, count // 2 if dimension <= _FEW_PARAMETERS else max(count // 4, 4 * dimension)
    population = Population(target, target.ordered(rng.standard_normal((count, dimension))), informed, rng)
    log_totals, temperatures, path = [0.0], [0.0], [(population.points, population.log_likelihood)]
    while temperatures[-1] < 1:
        share = 0 if len(path) == _MOST_STAGES else _KEPT_SHARE
        stage = next_stage(population.log_likelihood, temperatures[-1], rng, kept=share, final_count=final)
        temperatures.append(stage.temperature)
        log_totals.append(log_totals[-1] + stage.log_gain)
        population.keep(stage.rows)
        accepted = population.mix(stage.temperature, defensive)
        kept = np.linspace(0, len(population.points) - 1, count).astype(int)
        path.append((population.points[kept], population.log_likelihood[kept]))
    for _ in range(refits):
        if accepted < _WELL_FITTED:
            accepted = population.mix(1.0, defensive)
    points, log_likelihood = (np.concatenate(part) for part in zip(*path, strict=True))
    stages = special.logsumexp(np.outer(temperatures, log_likelihood) - np.array(log_totals)[:, None], axis=0)
    log_volume = -stages - log_prior(points) - np.log(count) - log_totals[-1]
    log_density = log_prior(population.points) + population.log_likelihood
    return Particles(population.points, log_density, float(log_totals[-1]), points, log_volume)


def _defensive_proposal(
    target: Target, earlier: Floats, modes: Floats, informed: Floats, rng: np.random.Generator
) -> Mixture:
    log_density = log_prior(modes) + target.log_likelihood(modes)
    deep_enough = np.minimum(log_density - log_density.max() + modes.shape[1] + 3, 0)
    chosen = modes[resample(normalised(deep_enough), _AT_MODES, rng)]
    population = Population(target, np.vstack([chosen, rng.permutation(earlier)[:_AT_EARLIER]]), informed, rng)
    population.spread_out(Frame.of(earlier).root)
    return fit_mixture(population.points @ informed, rng, detail=2)


def informed_axes(target: Target, draws: Floats) -> Floats:
    """Orthonormal columns along which the likelihood matters, the best informed first. Elsewhere the prior rules."""
    gradients = target.gradient(draws[:: -(-len(draws) // _MOST_GRADIENTS)])
    information, axes = np.linalg.eigh(gradients.T @ gradients / len(gradients))
    matters = (np.cumsum(information) > 1) & (information > _UNINFORMED * min(information[-1], _FULLY_INFORMED))
    return axes[:, ::-1][:, : len(axes) if len(axes) <= _ALL_INFORMED else max(int(matters.sum()), 2)]


def marginal_axes(target: Target, draws: Floats) -> Floats:
    """The directions whose marginals are checked: each coordinate, and the combinations that the data inform most."""
    return np.hstack([np.eye(draws.shape[1]), informed_axes(target, draws)[:, :_ALL_INFORMED]])
