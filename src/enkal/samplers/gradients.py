"""The misfit's gradient at many points at once, from `Problem.jacobian`."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from enkal.core.failures import Outputs
from enkal.core.method import Study
from enkal.errors import InputError
from enkal.linalg.backend import Floats, blocks, host_floats
from enkal.problem.jacobian import flat_jacobian
from enkal.problem.layout import member
from enkal.problem.likelihoods.general import NoiseLikelihood
from enkal.problem.priors.distributions import Entry, Marginals
from enkal.problem.problem import Problem
from enkal.samplers.posterior import precisions

_STEP = 1e-4  # of central differences, in scores
_FINE_STEP = 1e-6  # the same for a likelihood, which may be far narrower than the prior
_MOST_NUMBERS = 2**22
_SIDES = np.reshape([_STEP, -_STEP], (2, 1, 1))
_HUGE = 1e200  # a squared length that would overflow in what follows


def log_posterior_gradients(study: Study, points: Floats, outputs: Outputs) -> Floats:
    """Only the prior's, where the run failed."""
    gradients, ran = -points, points[outputs.ok]
    if isinstance(study.likelihood, NoiseLikelihood):
        gradients[outputs.ok] += _by_differences(study, ran, outputs.values[outputs.ok])
    else:
        weights = outputs.residuals * precisions(study, outputs.residuals)
        gradients[outputs.ok] -= pulled_back(study.problem, ran, weights)
    return gradients


def _by_differences(study: Study, points: Floats, outputs: Floats) -> Floats:
    """The gradient of any log-likelihood, along the changes in the outputs that the Jacobian predicts, or 0.

    The points end with the scores of the noise's unknowns.
    """
    problem, (count, width), gradients = study.problem, points.shape, np.empty(points.shape)
    size, data = problem.prior.size, problem.observations.layout.size
    for rows in blocks(count, max(width, data) * (problem.prior.layout.size + outputs.shape[1]), _MOST_NUMBERS):
        sides = points[rows, None] + _FINE_STEP * np.vstack([np.eye(width), -np.eye(width)])
        flat = sides.reshape(-1, width)
        moves = problem.prior.flat(flat[:, :size]).reshape(*sides.shape[:2], -1)
        moves -= problem.prior.flat(points[rows, :size])[:, None]
        moved = np.repeat(outputs[rows, None], 2 * width, axis=1)
        with np.errstate(all="ignore"):
            moved[:, :, :data] += moves @ _jacobians(problem, points[rows, :size]).mT
            logs = study.likelihood.log(moved.reshape(len(flat), -1), flat[:, size:]).reshape(-1, 2, width)
            gradients[rows] = (logs[:, 0] - logs[:, 1]) / (2 * _FINE_STEP)
    return np.where(np.abs(gradients) < _HUGE**0.5, gradients, 0)


def pulled_back(problem: Problem, points: Floats, weights: Floats) -> Floats:
    """The gradient in scores of each point's whitened residuals times its `weights`, or zero if that is huge or NaN."""
    prior, observations = problem.prior, problem.observations
    gradients = np.empty(points.shape)
    with np.errstate(all="ignore"):
        weights = problem.likelihood.covariance.whiten_transposed(weights)[:, None]
        for rows in blocks(len(points), observations.layout.size * prior.layout.size, _MOST_NUMBERS):
            by_value = (weights[rows] @ observations.observed(_jacobians(problem, points[rows])))[:, 0]
            for key, entry in prior.entries.items():
                at = prior.scored.slices[key]
                gradients[rows, at] = _chained(entry, points[rows, at], by_value[:, prior.layout.slices[key]])
        if np.vdot(gradients, gradients) < _HUGE:
            return gradients
        usable = np.vecdot(gradients, gradients)[:, None] < _HUGE
    if len(points) >= 8 and not usable.any():
        raise InputError(f"jacobian gave NaN or infinity at all {len(points)} points at which the model worked")
    return np.where(usable, gradients, 0)


def marginal_slopes(entry: Marginals, scores: Floats) -> Floats:
    """The slope of each value in its own score."""
    ahead, behind = entry.values(scores + _SIDES).reshape(2, *scores.shape)
    return (ahead - behind) * (0.5 / _STEP)


def entry_slopes(entry: Entry, scores: Floats) -> Floats:
    """The slopes of all values at one point, with a row for each score."""
    moves = _STEP * np.eye(entry.size)
    return (entry.values(scores + moves) - entry.values(scores - moves)).reshape(entry.size, -1) / (2 * _STEP)


def _chained(entry: Entry, scores: Floats, by_value: Floats) -> Floats:
    if isinstance(entry, Marginals):
        return by_value * marginal_slopes(entry, scores)
    return np.array([entry_slopes(entry, point) @ row for point, row in zip(scores, by_value, strict=True)])


def _jacobians(problem: Problem, points: Floats) -> Floats:
    """(members, data, parameters), from one call if the model is vectorised."""
    assert problem.jacobian is not None
    values, count = problem.prior.values(points), len(points)
    layouts = problem.observations.layout, problem.prior.layout
    if not problem.vectorized:
        return np.array([flat_jacobian(problem.jacobian(member(values, row)), *layouts) for row in range(count)])
    returned = problem.jacobian(values)
    if isinstance(returned, np.ndarray) and returned.shape == (count, *(layout.size for layout in layouts)):
        return returned
    return np.array([flat_jacobian(_one_of(returned, row, count), *layouts) for row in range(count)])


def _one_of(returned: Any, row: int, count: int) -> Any:
    if isinstance(returned, Mapping):
        return {key: _one_of(part, row, count) for key, part in returned.items()}
    array = host_floats("jacobian", returned)
    if array.shape[:1] != (count,):
        raise InputError(
            f"jacobian has shape {array.shape}, but a vectorised one needs a leading axis of {count} members"
        )
    return array[row]
