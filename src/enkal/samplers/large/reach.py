"""Which problems the emulator takes, and whether it sees their fields on coarser grids."""

from enkal.emulator.large.modes import MOST_SLOPES
from enkal.problem.priors.fitted import can_be_fitted
from enkal.problem.priors.latent import Latent, latent_of
from enkal.problem.problem import Problem

MOST_UNKNOWNS, MOST_DATA = 50_000, 50_000
"""That the emulator sees. Every run is kept, which at this size takes a few GB."""

MOST_SCORES = 2**21
"""Of a draw, of which the sampler holds several hundred. Past it, ES-MDA holds fewer, and can keep them in files."""

_MOST_LOST = 0.1
"""The share of a field's variance that a coarser grid may leave out. The data cannot move that part."""

_MOST_DIRECTIONS = 500
"""Outputs that are too many for slopes of their own are learned together, which takes a run for each direction in
which the prior mostly varies. With more directions, a localised smoother does better."""


def is_within_reach(problem: Problem) -> bool:
    prior, data = problem.prior, problem.observations.size
    if (prior.members and not can_be_fitted(prior)) or data > MOST_DATA:
        return False
    if _is_seen_whole(problem):
        return True
    if prior.members or max(prior.size, prior.layout.size) > MOST_SCORES:
        return False
    latent = latent_for(problem)
    if max(latent.size, latent.width) > MOST_UNKNOWNS or latent.lost > _MOST_LOST:
        return False
    return latent.width * data <= MOST_SLOPES or latent.directions <= _MOST_DIRECTIONS


def latent_for(problem: Problem) -> Latent:
    return latent_of(problem.prior, coarse=not _is_seen_whole(problem))


def _is_seen_whole(problem: Problem) -> bool:
    prior = problem.prior
    unknowns = max(prior.size, prior.layout.size)
    return unknowns <= MOST_UNKNOWNS and prior.layout.size * problem.observations.size <= MOST_SLOPES
