"""Bounds and constraints for a posterior, whose prior then has no mass outside them."""

import copy

import numpy as np

from enkal.linalg.backend import Floats
from enkal.problem.layout import as_given
from enkal.problem.priors.distributions import Marginals
from enkal.problem.priors.prior import Prior
from enkal.problem.priors.truncated import Truncated
from enkal.problem.problem import Problem
from enkal.problem.region import Region


def as_run(problem: Problem, points: Floats) -> Floats:
    """The points at which to run the model for these: within any constraints, and one for each discrete value."""
    if problem.region is not None and (outside := problem.region.excess(points) > 0).any():
        points = points.copy()
        points[outside] = problem.region.projected(points[outside])
    return problem.prior.snapped(points)


def with_truncated_prior(problem: Problem) -> Problem:
    """The problem with the bounds of independent parameters inside their priors, where any sampler keeps to them.

    A region remains only if there are other limits.
    """
    prior = problem.prior
    if problem.region is None or prior.bounds is None:
        return problem
    entries = dict(prior.entries)
    for key, entry in prior.entries.items():
        lower, upper = (edge[prior.layout.slices[key]].reshape(entry.shape) for edge in prior.bounds)
        if isinstance(entry, Marginals) and np.isfinite([lower, upper]).any():
            entries[key] = Truncated(entry, lower, upper)
    truncated = copy.copy(problem)
    truncated.prior = Prior(as_given(entries))
    truncated.prior.bounds = prior.bounds
    truncated.region = None if problem.region.is_box else Region(truncated.prior, problem.constraints)
    return truncated
