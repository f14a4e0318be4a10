"""The cost of a run under the problem's noise, and the sum of squares that stands for it nearby."""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy import optimize

from enkal.core.failures import Outputs
from enkal.linalg.backend import Floats
from enkal.optimizers.linearization.linear_model import LinearModel
from enkal.optimizers.linearization.quadratic import Quadratic
from enkal.optimizers.objective import Objective
from enkal.problem.likelihoods.general import NoiseLikelihood
from enkal.problem.likelihoods.likelihood import Likelihood
from enkal.problem.likelihoods.local import LocalLikelihood, best_scores

_STEP = 1e-4  # of central differences, in standard errors
_CURVATURE_STEP = 0.02  # the same for differences of the gradient, which is itself a difference
_LEAST_INFORMATION = 1e-6  # on a noise's unknown, in its prior's precision; it keeps a flat one from dividing by 0
_WITHIN = 4.0  # times the expected information; an observed one that differs by more comes from kinks
_MOST_SOLVED, _MOST_ITERATIONS = 100, 60  # parameters, and steps of the search on the linear model
_IMPOSSIBLE = 1e100  # the cost of a run under which the data have no density


@dataclass(frozen=True, eq=False)
class Point:
    """A run that worked. Its `cost` and the noise's `unknowns` are those of an `Objective`."""

    coordinates: Floats
    residual: Floats
    outputs: Floats
    cost: float
    unknowns: Floats


def scoring_for(likelihood: Likelihood, weight: float) -> "Scoring":
    """`weight` is that of the prior."""
    return (FisherScoring if isinstance(likelihood, NoiseLikelihood) else Scoring)(likelihood, weight)


class Scoring:
    """For Gaussian noise, whose residuals are the whitened ones."""

    def __init__(self, likelihood: Likelihood, weight: float) -> None:
        self.likelihood, self.weight = likelihood, weight

    def residuals(self, outputs: Outputs) -> Floats:
        """A row for each run, which is NaN if it failed."""
        residuals = np.full((len(outputs.ok), outputs.residuals.shape[1]), np.nan)
        residuals[outputs.ok] = outputs.residuals
        return residuals

    def residual(self, outputs: Floats) -> Floats:
        """For one row of outputs."""
        return self.likelihood.residuals(outputs[None])[0]

    def point(self, coordinates: Floats, residual: Floats, outputs: Floats) -> Point:
        objective = Objective.at(self.likelihood, residual, self.weight)
        cost = float(objective(coordinates, residual)) + objective.constant
        return Point(coordinates.copy(), residual.copy(), outputs.copy(), cost, objective.unknowns)

    def objective(self, point: Point, model: LinearModel) -> Objective:
        return Objective.at(self.likelihood, point.residual, self.weight)

    def aimed(self, point: Point, local: Quadratic, damping: float) -> Quadratic:
        """`local`, with a damped step that leads to the least cost of the linear model."""
        return local

    def for_errors(self, point: Point, model: LinearModel) -> tuple[Objective, Floats | None]:
        """The objective whose curvature gives standard errors, and R with R'R the covariance of the noise's scores."""
        return self.objective(point, model), None

    def unknowns(self, point: Point) -> dict[str, Floats]:
        """The noise's, by name, each with one row."""
        return {each.name: sd[None] for each, sd in zip(self.likelihood.unknown_sds, point.unknowns, strict=True)}

    def standardised(self, point: Point) -> Floats:
        """Residuals that are independent and standard normal if the model is right."""
        return Objective.at(self.likelihood, point.residual, self.weight).weighted(point.residual)


class FisherScoring(Scoring):
    """For any other noise. The residuals are then the outputs that it reads, and the weights are Fisher's.

    The noise's unknowns follow the parameters at no cost in runs, so they are eliminated from the information, as in
    variable projection (Golub and Pereyra 1973).
    """

    likelihood: NoiseLikelihood

    def __init__(self, likelihood: Likelihood, weight: float) -> None:
        super().__init__(likelihood, weight)
        self._near: dict[Point, LocalLikelihood] = {}

    def residuals(self, outputs: Outputs) -> Floats:
        return np.where(outputs.ok[:, None], outputs.values[:, self.likelihood.columns], np.nan)

    def residual(self, outputs: Floats) -> Floats:
        return outputs[self.likelihood.columns]

    def point(self, coordinates: Floats, residual: Floats, outputs: Floats) -> Point:
        scores = best_scores(self.likelihood, outputs, np.zeros(self.likelihood.free), self.weight)
        cost = min(-2 * float(self.likelihood.log(outputs[None], scores[None])[0]), _IMPOSSIBLE)
        cost += self.weight * float(coordinates @ coordinates + scores @ scores)
        return Point(coordinates.copy(), residual.copy(), outputs.copy(), cost, scores)

    def objective(self, point: Point, model: LinearModel) -> Objective:
        directions = self._directions(point, model)
        return self._with_information(point, directions, self._expected(point, directions))

    def for_errors(self, point: Point, model: LinearModel) -> tuple[Objective, Floats | None]:
        """From the observed information (Efron and Hinkley 1978), unless the likelihood has kinks."""
        near, directions = self._likelihood_near(point), self._directions(point, model)
        information = self._expected(point, directions)
        root = _power(information, -0.5)
        moves = _CURVATURE_STEP * root @ self._embedding(directions)
        ends = np.r_[near.here, point.unknowns] + np.vstack([moves, -moves])
        ahead, behind = np.split(near.gradient(ends[:, : near.size], ends[:, near.size :]), 2)
        ratio = (behind - ahead) @ moves.T / (2 * _CURVATURE_STEP**2)
        ratio = (ratio + ratio.T) / 2 + root @ self._prior_information(len(directions)) @ root
        if (np.abs(np.log(np.maximum(np.linalg.eigvalsh(ratio), 1 / _IMPOSSIBLE))) < math.log(_WITHIN)).all():
            information = _power(information, 0.5) @ ratio @ _power(information, 0.5)
        return self._with_information(point, directions, information), _power(information, -0.5)[:, len(directions) :]

    def aimed(self, point: Point, local: Quadratic, damping: float) -> Quadratic:
        """Fisher's steps converge slowly under heavy tails and never at a kink, and the likelihood costs no runs."""
        count, free = len(local.gains), self.likelihood.free
        if count + free > _MOST_SOLVED:
            return local
        near, root = self._likelihood_near(point), local.squares.root(damping)
        changes = local.model.change(root) * local.objective.weights
        units = np.diag(self._expected(point, changes[:0])) ** -0.5
        steps = _STEP * np.vstack([np.zeros(count + free), np.eye(count + free), -np.eye(count + free)])

        def cost(scaled: Floats) -> tuple[float, Floats]:
            along, noise = np.split(scaled + steps, [count], axis=1)
            moves, scores = along @ root, point.unknowns + noise * units
            ends = np.hstack([local.model.centre + moves, scores])
            halves = (self.weight * np.vecdot(ends, ends) + damping * np.vecdot(moves, moves) - point.cost) / 2
            halves += np.minimum(-near.log(near.here + along @ changes, scores), _IMPOSSIBLE)
            return float(halves[0]), np.subtract(*np.split(halves[1:], 2)) / (2 * _STEP)

        limits = []
        if local.faces is not None and len(local.faces.slack):
            rows = np.pad(local.faces.seen_from(root), ((0, 0), (0, free)))
            limits = [optimize.LinearConstraint(rows, ub=np.maximum(local.faces.slack, 0))]
        options = {"ftol": _STEP**2, "maxiter": _MOST_ITERATIONS}
        found = optimize.minimize(cost, steps[0], jac=True, method="SLSQP", constraints=limits, options=options)
        if not found.fun <= cost(steps[0])[0] + _STEP:
            return local
        return local.with_gradient(-found.x[:count] * np.sqrt(local.squares.curvatures + damping))

    def unknowns(self, point: Point) -> dict[str, Floats]:
        return self.likelihood.unknowns_at(point.unknowns[None])

    def standardised(self, point: Point) -> Floats:
        return self.likelihood.standardised(point.outputs[None], self.unknowns(point))[0]

    def _likelihood_near(self, point: Point) -> LocalLikelihood:
        if point not in self._near:
            self._near[point] = LocalLikelihood(self.likelihood, point.outputs, point.unknowns)
        return self._near[point]

    def _weights(self, point: Point) -> Floats:
        """The change in each working residual for a change in its output."""
        near = self._likelihood_near(point)
        ahead, behind = near.outputs(near.here + np.array([[_STEP], [-_STEP]]))[:, self.likelihood.columns]
        return 2 * _STEP / np.maximum(ahead - behind, 1 / _IMPOSSIBLE)

    def _directions(self, point: Point, model: LinearModel) -> Floats:
        """Orthonormal rows, along which the parameters move the working residuals."""
        return np.linalg.qr((model.slopes * self._weights(point)).T)[0].T

    def _embedding(self, directions: Floats) -> Floats:
        """From moves along `directions` and in the noise's scores, to those of a `LocalLikelihood`."""
        (count, size), free = directions.shape, self.likelihood.free
        return np.block([[directions, np.zeros((count, free))], [np.zeros((free, size)), np.eye(free)]])

    def _prior_information(self, count: int) -> Floats:
        return np.diag(np.r_[np.zeros(count), np.full(self.likelihood.free, self.weight)] + _LEAST_INFORMATION)

    def _expected(self, point: Point, directions: Floats) -> Floats:
        """The Fisher information along `directions` and then on the noise's scores, with their prior's."""
        embedding = self._embedding(directions)
        information = embedding @ (self._likelihood_near(point).information @ embedding.T)
        return information + self._prior_information(len(directions))

    def _with_information(self, point: Point, directions: Floats, information: Floats) -> Objective:
        count, working, weights = len(directions), self._likelihood_near(point).here, self._weights(point)
        covariance = _power(information, -1)[:count, :count]
        # One Newton step along the directions, and the working residuals themselves across them.
        along = directions @ working
        target = point.residual - (working + (covariance @ along - along) @ directions) / weights
        objective = Objective(self.weight, weights, point.unknowns, 0.0, target, directions, _power(covariance, -0.5))
        return replace(objective, constant=point.cost - float(objective(point.coordinates, point.residual)))


def _power(matrix: Floats, exponent: float) -> Floats:
    """Of a symmetric matrix that is positive but for round-off."""
    values, vectors = np.linalg.eigh(matrix)
    return vectors * np.maximum(values, np.finfo(float).eps * values.max()) ** exponent @ vectors.T
