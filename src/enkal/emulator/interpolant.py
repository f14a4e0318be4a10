"""Multiquadric interpolation with a linear trend, which is also a Gaussian process and so knows its own error."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from enkal.linalg.backend import Floats, blocks

_LEAST_NUGGET = 1e-11


@dataclass(frozen=True, eq=False)
class Frame:
    """Coordinates in which a cloud of points has mean zero and unit covariance."""

    centre: Floats
    root: Floats
    inverse: Floats

    @classmethod
    def around(cls, centre: Floats, covariance: Floats) -> "Frame":
        variances, axes = np.linalg.eigh(covariance)
        sds = np.sqrt(np.maximum(variances, 1e-15 * variances[-1] + 1e-30))
        return cls(centre, (axes * sds) @ axes.T, (axes / sds) @ axes.T)

    @classmethod
    def of(cls, points: Floats) -> "Frame":
        return cls.around(points.mean(axis=0), np.atleast_2d(np.cov(points.T)))

    def __call__(self, points: Floats) -> Floats:
        return (points - self.centre) @ self.inverse


class Multiquadric:
    """sqrt(1 + |x - y|^2) from any points x to the centres y.

    It is smooth at short range and grows only linearly, so one fit serves runs that crowd ever closer together.
    """

    def __init__(self, centres: Floats) -> None:
        self._terms = np.vstack([-2 * centres.T, np.ones(len(centres)), 1 + np.vecdot(centres, centres)])

    def __call__(self, points: Floats) -> Floats:
        squares = np.column_stack([points, np.vecdot(points, points), np.ones(len(points))]) @ self._terms
        return np.sqrt(np.maximum(squares, 1, out=squares), out=squares)


class Interpolant:
    """Fits `values` at `points`, with the kernel -sqrt(1 + |(x - y) metric|^2) in the coordinates of `frame`.

    `nugget` is the variance, relative to the kernel's, by which each value may miss.
    """

    def __init__(self, points: Floats, values: Floats, frame: Frame, metric: Floats, nugget: Floats) -> None:
        self.points, self.values, self.frame, self.metric = points, values, frame, metric
        self.local = frame(points)
        self.centres = self.local @ metric
        count, width = points.shape
        self._to_centres = Multiquadric(self.centres)
        self.kernel = self._to_centres(self.centres)
        trend = self._trend(self.local)
        system = np.zeros((count + width + 1,) * 2)
        system[:count, :count] = -self.kernel
        system[:count, count:], system[count:, :count] = trend, trend.T
        # Round-off in the kernel grows with the distance from the centre, and the nugget must cover it.
        floor = _LEAST_NUGGET * (1 + 0.01 * np.vecdot(self.centres, self.centres))
        system[np.diag_indices(len(system))] += np.concatenate([nugget + floor, np.full(width + 1, -1e-12)])
        self._inverse = np.linalg.inv(system)
        self.precision = self._inverse[:count, :count]
        coefficients = self._inverse[:, : len(values)] @ values
        self.weights, self._slopes = coefficients[: len(values)], coefficients[len(values) :]
        self.left_out_variance = 1 / np.maximum(np.diagonal(self.precision), 1e-300)
        self.left_out_errors = self.weights * self.left_out_variance[:, None]
        """Each value minus its prediction from all the others."""

    @staticmethod
    def _trend(local: Floats) -> Floats:
        return np.hstack([np.ones((len(local), 1)), local])

    def __call__(self, points: Floats) -> Floats:
        return np.vstack([self.with_kernel(points[rows])[0] for rows in self.batches(points)])

    def batches(self, points: Floats) -> Iterator[slice]:
        """Rows few enough that their kernel stays in the cache."""
        return blocks(len(points), min(len(self.centres), 400), 50_000)

    def with_kernel(self, points: Floats) -> tuple[Floats, Floats]:
        local = self.frame(points)
        kernel = self._to_centres(local @ self.metric)
        return self._slopes[0] + local @ self._slopes[1:] - kernel @ self.weights, kernel

    def pull_back(self, points: Floats, kernel: Floats, sensitivities: Floats) -> Floats:
        """The gradient at each point of a function whose gradient in the values is `sensitivities`."""
        shares = sensitivities @ self.weights.T
        shares /= kernel
        stretched = shares @ self.centres - shares.sum(axis=1, keepdims=True) * (self.frame(points) @ self.metric)
        return (stretched @ self.metric.T + sensitivities @ self._slopes[1:].T) @ self.frame.inverse

    def jacobians(self, points: Floats) -> Floats:
        """(points, coordinates, values)."""
        stretched, bends = self.frame(points) @ self.metric, []
        for rows in blocks(len(points), self.centres.size):
            offsets = self.centres.T - stretched[rows, :, None]
            offsets *= 1 / self._to_centres(stretched[rows])[:, None]
            bends.append(offsets.reshape(-1, len(self.centres)) @ self.weights)
        return self.frame.inverse @ (self.metric @ np.vstack(bends).reshape(*points.shape, -1) + self._slopes[1:])

    def uncertainty(self, points: Floats) -> tuple[Floats, Floats]:
        """The predictive variance relative to the kernel's, and the kernel between the points and the runs."""
        basis = self._basis(points)
        return np.maximum(-1 - np.vecdot(basis @ self._inverse, basis), 0), -basis[:, : len(self.centres)]

    def covariance(self, points: Floats) -> Floats:
        basis, stretched = self._basis(points), self.frame(points) @ self.metric
        return -Multiquadric(stretched)(stretched) - basis @ self._inverse @ basis.T

    def _basis(self, points: Floats) -> Floats:
        local = self.frame(points)
        return np.hstack([-self._to_centres(local @ self.metric), self._trend(local)])
