"""The part of the objective's curvature that Gauss-Newton leaves out: the residuals times their second derivatives.

Where residuals remain and the data hardly see some direction, it is most of the curvature there, and Gauss-Newton
zigzags across that direction in ever shorter steps. The change in the slopes from one round to the next measures it at
no cost in runs (Dennis, Gay and Welsch 1981).
"""

from dataclasses import dataclass

import numpy as np

from enkal.linalg.backend import Floats
from enkal.optimizers.linearization.linear_model import LinearModel
from enkal.optimizers.linearization.quadratic import Quadratic

MOST_PARAMETERS = 200
"""With more, a descent has too few steps to learn a matrix from, and factoring it would cost more than they do."""


@dataclass(frozen=True, eq=False)
class Secant:
    """`curvature` is that part, as known when the slopes of `model` had been measured."""

    model: LinearModel
    curvature: Floats

    @classmethod
    def after(cls, older: "Secant | None", local: Quadratic, residual: Floats) -> "Secant":
        """Given new slopes, and the `residual` that is expected to remain."""
        model, weighted = local.model, local.objective.weighted
        if older is None:
            return cls(model, np.zeros((len(model.centre), len(model.centre))))
        move, curvature = model.centre - older.model.centre, older.curvature
        left = weighted(residual - local.objective.target)
        new, old = (each.basis.T @ (weighted(each.slopes) @ left) for each in (model, older.model))
        change, seen = new - old, move @ curvature @ move
        if not move.any():
            return cls(model, curvature)
        if seen:  # it shrinks with the residuals
            curvature = curvature * min(1.0, abs(float(move @ change / seen)))
        slopes = weighted(model.slopes)
        metric = (
            model.basis.T @ (slopes @ weighted(model.change(move))) + local.objective.regularization * move + change
        )
        if not metric @ move > 0:
            metric = move
        metric, error = metric / (metric @ move), change - curvature @ move
        update = np.outer(error, metric)
        return cls(model, curvature + update + update.T - (error @ move) * np.outer(metric, metric))

    def root(self) -> Floats:
        """R with R'R the positive part. Where it is negative, a longer trial step does as well."""
        values, vectors = np.linalg.eigh(self.curvature)
        return (vectors * np.sqrt(np.maximum(values, 0))).T[values > 0]
