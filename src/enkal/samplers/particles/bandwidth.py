"""The covariance B of the Fokker-Planck system's kernel, in normal scores."""

from collections.abc import Iterable, Sequence
from typing import Literal, TypeAlias

import numpy as np

from enkal.errors import one_of, positive_number
from enkal.linalg.backend import Floats
from enkal.samplers.kalman.linearity import regression
from enkal.samplers.particles.mobility import Global, log_gaussians, softmax_rows

Bandwidth: TypeAlias = Literal["auto", "adaptive", "inflated"] | float | Sequence[float]


def checked_bandwidth(bandwidth: Bandwidth) -> Bandwidth:
    if isinstance(bandwidth, str):
        one_of("bandwidth, unless it is a number or a list,", bandwidth, ("auto", "adaptive", "inflated"))
        return bandwidth
    if isinstance(bandwidth, Iterable):
        return tuple(positive_number("each of bandwidth", value) for value in bandwidth)
    return positive_number("bandwidth", bandwidth)


def rule_of_thumb(count: int, dimension: int) -> float:
    """c / J^delta of (6.57)."""
    return float((4 / (dimension + 2) / count) ** (1 / (dimension + 4)))


def kernel_root(bandwidth: Bandwidth, points: Floats, residuals: Floats, time: float, smoothed: bool) -> Floats:
    """R with R'R = B. If the kernel also `smoothed` the gradient, the density would be too wide by about 2 B."""
    factor = rule_of_thumb(*points.shape)
    if bandwidth == "auto":
        # The rule suits a Gaussian. Finer structure calls for a narrower kernel, down to one that still reaches about
        # sqrt(J) particles.
        finer = float(np.clip(factor * len(points) ** (1 / points.shape[1]), 1, 6))
        if smoothed:
            return (factor / finer) ** 0.5 * curvature_root(points, residuals)
        return factor**0.5 * curvature_root(points, residuals, finer)
    if bandwidth == "adaptive":
        return (factor / len(points)) ** 0.5 * np.linalg.qr(points - points.mean(axis=0), mode="r")
    if bandwidth == "inflated":
        return np.diag(np.sqrt(factor * (points.var(axis=0) + 1 / (1 + time))))
    return np.diag(np.sqrt(np.broadcast_to(np.asarray(bandwidth), points.shape[1])))


def curvature_root(points: Floats, residuals: Floats, finer: float = 1.0) -> Floats:
    """R with R'R = (I + E[DG' DG])^-1, which on a linear problem is the posterior's covariance.

    It does not shrink with the particles, as their own covariance does. The mean slope comes from a regression, and
    the rest from how the regression's errors differ between neighbours, which sees the slopes inside separate modes.
    That part is multiplied by `finer`.
    """
    whole, (count, dimension) = Global(points), points.shape
    slope, errors = regression(points, residuals)
    white = whole.anomalies @ whole.whitener
    logs = log_gaussians(white, white)
    inverse_squares = 1 / (0.01 - 2 * logs)
    logs *= 4 / rule_of_thumb(count, dimension)
    logs[np.diag_indices(count)] = -np.inf
    pairs, _ = softmax_rows(logs)
    pairs *= inverse_squares
    pairs *= inverse_squares
    pairs *= log_gaussians(errors, errors, -0.5)
    # sum_ji pairs_ji (z_j - z_i)(z_j - z_i)', without an array of all the differences
    cross = white.T @ (pairs @ white)
    local = (white.T * (pairs.sum(axis=0) + pairs.sum(axis=1))) @ white - cross - cross.T
    squares, axes = np.linalg.eigh(finer * dimension / count * local)
    rest = np.sqrt(np.maximum(squares, 0))[:, None] * axes.T @ whole.whitener.T
    return np.linalg.inv(np.linalg.qr(np.vstack([np.eye(dimension), slope.T, rest]), mode="r")).T
