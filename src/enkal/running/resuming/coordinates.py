"""From the parameters of earlier runs to the coordinates in which a method moves under today's prior."""

import math

import numpy as np

from enkal.core.run_table import RunTable, rows_of
from enkal.linalg.backend import Flags, Floats
from enkal.problem.fields.derived import LogNormal
from enkal.problem.layout import by_name
from enkal.problem.priors.distributions import Entry, Marginals
from enkal.problem.priors.prior import Prior
from enkal.problem.problem import Problem
from enkal.samplers.scores import scores_of

_MOST_SLOPES = 2**24
"""Scores times values, in the largest field that is inverted."""

_NEAR = 1e-6
"""A point stands for a run if it gives its parameters to within this share of their size among the runs."""


def points_of(problem: Problem, runs: RunTable) -> tuple[Floats, Flags]:
    """A point for each run, and whether it gives that run's parameters and meets any bounds and constraints.

    That is never so outside the prior's support, for `Draws`, or for a field that is neither Gaussian nor log-normal.
    """
    prior, values = problem.prior, by_name("prior", runs.parameters)
    entries = prior.entries.items()
    large = any(
        each.size * math.prod(each.shape) > _MOST_SLOPES for _, each in entries if not isinstance(each, Marginals)
    )
    if large or prior.members or prior.size != sum(entry.size for _, entry in entries):
        return np.empty((len(runs), prior.size)), np.zeros(len(runs), bool)
    points = np.hstack([_scores(entry, values[key].astype(float)) for key, entry in entries])
    if problem.region is not None:
        points = problem.region.projected(points)
    errors = np.abs(rows_of(by_name("prior", prior.values(points))) - runs.parameter_rows)
    return points, np.asarray((errors <= _NEAR * np.abs(runs.parameter_rows).max(axis=0)).all(axis=1))


def _scores(entry: Entry, values: Floats) -> Floats:
    """Exact for independent parameters. For others, least squares as if the values were linear in the scores."""
    if isinstance(entry, Marginals):
        return scores_of(Prior(entry), values)[0]
    if isinstance(entry, LogNormal):
        return _scores(entry.logarithm, np.log(np.maximum(values, np.finfo(float).tiny)))
    origin = entry.values(np.zeros((1, entry.size))).ravel()
    slopes = entry.values(np.eye(entry.size)).reshape(entry.size, -1) - origin
    sds = np.linalg.norm(slopes, axis=0)
    sds[sds == 0] = 1
    return np.linalg.lstsq((slopes / sds).T, ((values.reshape(len(values), -1) - origin) / sds).T)[0].T
