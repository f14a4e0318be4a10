"""From the parameters of earlier runs to the coordinates in which a method moves under today's prior."""

import math

import numpy as np

from enkal.core.run_table import RunTable
from enkal.linalg.backend import Flags, Floats
from enkal.problem.layout import by_name
from enkal.problem.priors.inverse import Invertible, entry_scores
from enkal.problem.problem import Problem

_MOST_SLOPES = 2**24
"""Scores times values, in all the fields that are inverted."""

_ROUND_OFF = 1e-9
"""A point stands for a run if it gives its parameters to within this share of their size."""

_NEAR_ZERO = 1e-4
"""A value that is inverted by itself counts as at least this share of its largest, and any other as all of it."""


def points_of(problem: Problem, runs: RunTable) -> tuple[Floats, Flags]:
    """A point for each run, and whether it gives that run's parameters and meets any bounds and constraints.

    That is never so outside the prior's support, for `Draws`, or for a field that is neither Gaussian nor log-normal.
    """
    prior, region, stored = problem.prior, problem.region, by_name("prior", runs.parameters)
    entries = prior.entries.values()
    slopes = sum(each.size * math.prod(each.shape) for each in entries if not isinstance(each, Invertible))
    if slopes > _MOST_SLOPES or prior.members or prior.size != sum(each.size for each in entries):
        return np.empty((len(runs), prior.size)), np.zeros(len(runs), bool)
    points = np.hstack([entry_scores(entry, stored[key].astype(float)) for key, entry in prior.entries.items()])
    placed = np.ones(len(runs), bool)
    if region is not None:
        points = np.clip(points, region.lower, region.upper)
        if not region.is_box:
            placed = region.excess(points) <= _ROUND_OFF
    for key, values in by_name("prior", prior.values(points)).items():
        found, wanted = (each.reshape(len(runs), -1) for each in (values, stored[key]))
        share = _NEAR_ZERO if isinstance(prior.entries[key], Invertible) else 1
        sizes = np.maximum(np.abs(wanted), share * np.abs(wanted).max(axis=0))
        placed &= (np.abs(found - wanted) <= _ROUND_OFF * sizes).all(axis=1)
    return points, placed
