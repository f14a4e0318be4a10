"""Learning an interpolant's length scales, along any directions, and its nugget."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import optimize

from enkal.emulator.interpolant import Frame, Interpolant
from enkal.linalg.backend import Floats, Indices

_ITERATIONS = 12


@dataclass(frozen=True, eq=False)
class Scales:
    metric: Floats
    nugget: float


@dataclass(frozen=True, eq=False)
class Examples:
    """Runs to fit. `relevance`, up to 1, is how much each one's error matters; `slack` is added to its nugget."""

    points: Floats
    values: Floats
    relevance: Floats
    slack: Floats

    def taken(self, rows: Indices) -> "Examples":
        return Examples(self.points[rows], self.values[rows], self.relevance[rows], self.slack[rows])

    def error(self, frame: Frame, scales: Scales) -> float:
        return float(self.relevance @ np.linalg.norm(self.fit(frame, scales).left_out_errors, axis=1))

    def fit(self, frame: Frame, scales: Scales) -> Interpolant:
        return Interpolant(self.points, self.values, frame, scales.metric, scales.nugget + self.slack)


def plain_scales(dimension: int) -> list[Scales]:
    """Starting points that favour no direction: for a smooth model, a less smooth one, a noisy one and a wavy one."""
    unit = np.eye(dimension) / np.sqrt(dimension)
    return [Scales(0.15 * unit, 1e-8), Scales(0.6 * unit, 1e-5), Scales(0.4 * unit, 0.03), Scales(5 * unit, 1e-3)]


def learn(examples: Examples, frame: Frame, starts: Sequence[Scales], negligible: float) -> Scales:
    """Improves the best of `starts` by descent on the leave-one-out errors. Squares under `negligible` are ignored."""
    shares = examples.relevance / examples.relevance.sum()
    squares = [np.square(examples.fit(frame, scales).left_out_errors).sum(axis=1) for scales in starts]
    # The loss is quadratic below the typical error and logarithmic above, so a few wild runs cannot steer it.
    knee = negligible + min(float(np.exp(shares @ np.log(each + negligible))) for each in squares)
    dimension = len(frame.centre)
    stiffness = 0.3 / examples.relevance.sum()
    losses = [
        shares @ np.log(each + knee) + stiffness * _anisotropy(scales.metric)[0]
        for each, scales in zip(squares, starts, strict=True)
    ]
    start = starts[int(np.argmin(losses))]
    size = float(np.linalg.norm(start.metric)) * 0.5

    def unpacked(x: Floats) -> Scales:
        change = size * x[2:].reshape(dimension, dimension)
        return Scales(np.exp(x[0]) * (start.metric + change), start.nugget * float(np.exp(4 * x[1])))

    def objective(x: Floats) -> tuple[float, Floats]:
        scales = unpacked(x)
        loss, by_metric, by_nugget = _loss(examples.fit(frame, scales), shares, knee)
        penalty, slope = _anisotropy(scales.metric)
        by_metric += stiffness * slope
        gradient = [np.vdot(by_metric, scales.metric), 4 * by_nugget * scales.nugget]
        return loss + stiffness * penalty, np.concatenate([gradient, size * np.exp(x[0]) * by_metric.ravel()])

    limits = [np.log([0.03 / size, 30 / size]), np.log([1e-11 / start.nugget, 100 / start.nugget]) / 4]
    found = optimize.minimize(
        objective,
        np.zeros(2 + dimension**2),
        jac=True,
        method="L-BFGS-B",
        bounds=[*limits, *[(-1.5, 1.5)] * dimension**2],
        options={"maxfun": _ITERATIONS, "maxiter": _ITERATIONS, "maxls": 4, "ftol": 1e-3},
    )
    return unpacked(found.x) if np.isfinite(found.x).all() else start


def _loss(fit: Interpolant, shares: Floats, knee: float) -> tuple[float, Floats, float]:
    """The weighted mean of log(knee + |error|^2), and its gradients in the metric and in the nugget."""
    errors, precision = fit.left_out_errors, fit.precision
    squares = np.vecdot(errors, errors)
    pull = 2 * shares / (squares + knee) * fit.left_out_variance
    by_kernel = (precision * (pull * squares)) @ precision - (precision @ (pull[:, None] * errors)) @ fit.weights.T
    by_square = -(by_kernel + by_kernel.T) / fit.kernel
    by_centres = by_square.sum(axis=1)[:, None] * fit.centres - by_square @ fit.centres
    return float(shares @ np.log(squares + knee)), fit.local.T @ by_centres, float(np.trace(by_kernel))


def _anisotropy(metric: Floats) -> tuple[float, Floats]:
    """A penalty, zero when all length scales are equal, that keeps a few runs from dismissing a direction."""
    total = float(np.vdot(metric, metric))
    gram = metric.T @ metric + 1e-9 * total * np.eye(len(metric))
    penalty = len(metric) * np.log(total / len(metric)) - np.linalg.slogdet(gram)[1]
    return float(penalty), 2 * (len(metric) * metric / total - metric @ np.linalg.inv(gram))
