"""Where optimisers start, and whether they end at the edge of the prior."""

import numpy as np

from enkal.errors import listing
from enkal.linalg.backend import Floats
from enkal.problem.priors.distributions import Correlated, Marginals
from enkal.problem.priors.prior import Prior
from enkal.problem.problem import Problem


def inside(problem: Problem, draws: Floats) -> Floats:
    """Scores drawn from the prior, moved inside the bounds and constraints."""
    return draws if problem.region is None else problem.region.filled(draws)


def at_edges(problem: Problem, scores: Floats) -> str:
    """The names of parameters whose scores are so far out that their values hardly move any more."""
    prior = problem.prior
    found: list[int] = []
    for key, entry in prior.entries.items():
        if isinstance(entry, Marginals) and entry.continuous:
            at = prior.scored.slices[key]
            median, value, further = entry.values(np.outer([0, 1, 2], scores[at])).reshape(3, -1)
            found += (at.start + np.flatnonzero(np.abs(further - value) < 2e-3 * np.abs(value - median))).tolist()
    return listing(map(prior.scored.label, found), len(found))


def leading_modes(prior: Prior, count: int) -> Floats:
    """Unit directions in scores: each entry's modes by falling variance, with the entries taking turns."""
    ranked: list[tuple[int, slice, Floats]] = []
    for key, entry in prior.entries.items():
        at, modes = prior.scored.slices[key], np.eye(min(count, entry.size), entry.size)  # a series is in order
        if isinstance(entry, Marginals):
            widths = np.ptp(entry.values(np.outer([-1, 1], np.ones(entry.size))), axis=0).ravel()
            modes = modes[:, np.argsort(np.argsort(-widths, kind="stable"))]
        elif isinstance(entry, Correlated):
            modes = np.linalg.svd(
                prior.derivative(np.zeros(prior.dimension), [key])[prior.layout.slices[key], at].toarray()
            )[2][:count]
        ranked += [(rank, at, mode) for rank, mode in enumerate(modes)]
    found = np.zeros((count, prior.dimension))
    for row, (_, at, mode) in zip(found, sorted(ranked, key=lambda item: item[0]), strict=False):
        row[at] = mode
    return found
