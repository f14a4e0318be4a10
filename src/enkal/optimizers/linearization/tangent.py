"""The model's slopes at one point, for methods whose own members do not give them."""

import numpy as np

from enkal.core.failures import Outputs
from enkal.core.method import Study
from enkal.linalg.backend import Floats
from enkal.optimizers.linearization.directions import directions
from enkal.optimizers.linearization.linear_model import LinearModel
from enkal.optimizers.linearization.optimality import Optimality
from enkal.optimizers.linearization.probes import Stencil, clear_of
from enkal.optimizers.linearization.quadratic import Quadratic
from enkal.optimizers.objective import Objective
from enkal.problem.problem import Problem

_LENGTH = 1e-6


def centre_of(problem: Problem, points: Floats) -> Floats:
    """The mean of `points` in scores, within any constraints."""
    centre = problem.prior.scores(points.mean(axis=0, keepdims=True))
    return (centre if problem.region is None else problem.region.projected(centre))[0]


def tangent_points(problem: Problem, centre: Floats) -> Floats:
    """The points to run: `centre`, and a short step in each direction unless the problem has a `jacobian`."""
    scores = centre[None]
    if problem.jacobian is None:
        faces = problem.region.faces(centre) if problem.region else None
        lines = _LENGTH * directions(problem.prior, len(centre), 0, None, faces)[0]
        if faces is not None:
            lines = _LENGTH * np.vstack(clear_of(faces, 2 * lines))
        scores = np.vstack(
            [scores, Stencil.along(lines, np.ones(len(lines), int), faces).points(centre, problem.region)]
        )
    return problem.prior.points(scores)


def tangent(study: Study, points: Floats, outputs: Outputs, weight: float) -> Quadratic | None:
    """From the runs at `tangent_points`, or None if they give no slope. `weight` is that of the prior."""
    problem = study.problem
    if not outputs.ok[0]:
        return None
    scores, residuals = problem.prior.scores(points[outputs.ok]), outputs.residuals
    faces = problem.region.faces(scores[0]) if problem.region else None
    if problem.jacobian is None:
        moves = scores[1:] - scores[0]
        model = LinearModel.fitted(
            scores[0], residuals[0], faces.along(moves) if faces else moves, residuals[1:] - residuals[0]
        )
    else:
        model = LinearModel.given(scores[0], residuals[0], problem.slopes(scores[0]), faces)
    if not len(model.basis):
        return None
    return Quadratic(model, Objective.at(problem.likelihood, model.residual, weight), problem.region)


def regressed(study: Study, scores: Floats, residuals: Floats, weight: float) -> Quadratic | None:
    """The slopes that an ensemble's own runs give at its mean, within its span, or None if it has collapsed."""
    centre, residual = scores.mean(axis=0), residuals.mean(axis=0)
    if np.abs(scores - centre).max() < 1e-9:
        return None
    model = LinearModel.fitted(centre, residual, scores - centre, residuals - residual, least=1e-10)
    return Quadratic(model, Objective.at(study.problem.likelihood, residual, weight), None)


def distance_left(local: Quadratic | None, outputs: Outputs, tolerance: float) -> float:
    """The Gauss-Newton step that remains, in standard errors. It is infinite if the runs cannot show a minimum."""
    if local is None or not outputs.ok.all():
        return np.inf
    optimality = Optimality(local, 0.0, False, tolerance)
    return float(np.sqrt(max(optimality.fall, 0))) / optimality.noise if optimality.determined else np.inf
