"""The Kalman update with its gain tapered, entry by entry.

Let B = U s V' be the whitened output anomalies times sqrt(h / n), D each member's scaled innovation, A the anomalies
of the parameters, and Q = (I + B'B)^(-1/2). The plain update adds -D Q Q B' A / sqrt(n). A taper T goes in one of two
places:

    stated     -D   (T o (Q Q B' A))    the gain itself, as in Emerick and Reynolds (2013)
    adaptive   -D Q (T o (Q B' A))      the covariance of the parameters with the decorrelated outputs B Q

Q keeps each output nearest to itself, as the noise's whitening does once it is `aligned`. Outputs such as pressures are
all correlated with the same broad features, and what each adds to the others lies in their differences. B Q holds just
that, so that a correlation with it can be judged by itself. Outside the members' span Q knows only the noise, and not
how far the outputs vary. The plain update ignores that part of D, but a taper brings it in, so it is scaled down to the
size of whitened noise.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from enkal.linalg.analysis import UpdateRule
from enkal.linalg.backend import (
    BLOCK_SIZE,
    DEVICE_BLOCK_SIZE,
    Array,
    blocks,
    is_foreign,
    like,
    namespace,
    square_sum,
    standard_normal,
    take,
)
from enkal.linalg.covariance import Covariance
from enkal.linalg.localization.tapers import Taper
from enkal.linalg.transform import Recombination

SIGNIFICANT = 3.3
"""The t statistic at which a correlation counts half. Chance gives one as large about once in a thousand."""

MOST_IN_FLOAT64 = 10**8
"""Of pairs of a parameter and a datum. Past it the adaptive change, but not the ensemble, is held in float32."""


def tapered_update(
    residuals: Array,
    noise: Covariance,
    taper: Taper | None,
    rule: UpdateRule,
    step: float,
    added: Array,
    parameters: int,
) -> Recombination:
    """`residuals` are whitened by `noise`. With no `taper` it is adaptive. `added` perturbs the residuals."""
    xp, members = namespace(residuals), residuals.shape[0]
    scale = math.sqrt(step / (members - 1))
    anomalies = _centred(residuals) * scale
    axes, singular, left = xp.linalg.svd(anomalies.T, full_matrices=False)
    spanned = like(singular > max(residuals.shape) * xp.finfo(singular.dtype).eps * singular[0], singular)
    axes, singular = axes * spanned, singular * spanned
    root = xp.sqrt(1 + singular * singular)
    moves = (residuals + added) * -scale
    if rule == "square-root":  # the anomalies take the reduced gain of Whitaker and Hamill (2002)
        moves += (left.T * (singular / (1 + root))) @ axes.T
    if taper is not None:
        gain = (left.T * (singular / root**2)) @ axes.T
        sd = xp.sqrt(noise.variances())  # in the data's own order, and free of their units
        return _Stated((noise.colour(moves) / sd).T, (noise.whiten_transposed(gain) * sd).T, taper)
    along = moves @ axes
    moves -= along @ axes.T
    directions = residuals.shape[1] - float(xp.sum(spanned))
    allowed = math.sqrt((1 + min(step, 1)) * directions * members / (members - 1))
    moves *= min(1.0, allowed / (math.sqrt(square_sum(moves)) + 1e-300))
    moves = noise.aligned(moves + (along / root) @ axes.T)
    outputs = noise.aligned((left.T * (singular / root)) @ axes.T)
    norms = _norms(outputs)
    moves, outputs = moves * norms, (outputs / norms).T
    if xp is np and parameters * outputs.shape[0] > MOST_IN_FLOAT64 and np.abs(moves).max() < 1e30:
        moves, outputs = moves.astype(np.float32), outputs.astype(np.float32, order="C")
    return _Adaptive(moves, outputs, *_explained(left * spanned[:, None], singular))


def _explained(left: Array, singular: Array) -> tuple[Array, float]:
    """F and m, such that a unit column a has the residual variance (1 - |F a|^2) / m after regression on the outputs.

    The residual is (I + B B')^-1 a, and m is its degrees of freedom. If the outputs explain every direction, only the
    weights' ratios matter, so they are scaled up out of reach of round-off.
    """
    xp = namespace(left)
    least = float(xp.min(xp.where(singular > 0, singular, singular[0])))
    lost = 1 - 1 / (1 + (singular * min(1.0, 10 / (least + 1e-300))) ** 2) ** 2
    return xp.sqrt(lost)[:, None] * left, left.shape[1] - 1 - float(xp.sum(lost))


def perturbations(residuals: Array, rule: UpdateRule, step: float, rng: np.random.Generator) -> Array:
    """What `rule` adds to the residuals."""
    return _centred(standard_normal(rng, residuals.shape, residuals)) * step**-0.5 if rule == "perturbed" else 0.0


def _centred(columns: Array) -> Array:
    """A constant column gives exact zeros."""
    anomalies = columns - columns[0, :]
    anomalies -= namespace(columns).mean(anomalies, axis=0)
    return anomalies


def _norms(columns: Array) -> Array:
    """Never zero, and safe from overflow."""
    xp = namespace(columns)
    largest = xp.max(xp.abs(columns), axis=0)
    largest = xp.where(largest > 0, largest, xp.ones_like(largest))
    scaled = columns / largest
    return largest * xp.sqrt(xp.maximum(xp.sum(scaled * scaled, axis=0), xp.ones_like(largest)))


def _tile_size(columns: Array) -> int:
    return DEVICE_BLOCK_SIZE if is_foreign(columns) else BLOCK_SIZE // 2


@dataclass(frozen=True, eq=False)
class _Stated(Recombination):
    """`moves` and `gain` have a row for each datum."""

    moves: Array
    gain: Array
    taper: Taper

    block_size = 2**20  # the more parameters there are to sort into tiles, the tighter those are

    def __post_init__(self) -> None:
        if isinstance(self.moves, np.ndarray):
            vars(self).update(moves=np.ascontiguousarray(self.moves), gain=np.ascontiguousarray(self.gain))

    def on(self, block: slice) -> Recombination:
        return replace(self, taper=self.taper.on(block))

    def moved(self, columns: Array) -> Array:
        moves, gain = like(self.moves, columns), like(self.gain, columns)
        pieces, order = [], []
        if isinstance(columns, np.ndarray):
            columns = np.ascontiguousarray(columns)  # or each tile would copy them all
        for tile in self.taper.tiles(_tile_size(columns), columns):
            piece = take(columns, tile.columns, axis=1)
            if len(tile.data):
                local = take(gain, tile.data) @ (piece - piece[0, :])
                local *= tile.weights
                piece += take(moves, tile.data).T @ local
            else:
                piece += namespace(piece).sum(piece * 0, axis=0)  # a bad value spreads through its column here too
            pieces.append(piece)
            order.append(tile.columns)
        back = np.empty(columns.shape[1], np.intp)
        back[np.concatenate(order)] = np.arange(len(back))
        return take(namespace(columns).concat(pieces, axis=1), back, axis=1)


@dataclass(frozen=True, eq=False)
class _Adaptive(Recombination):
    """`outputs` has a row of unit length for each datum. The taper is t^4 / (t^4 + SIGNIFICANT^4)."""

    moves: Array
    outputs: Array
    explained: Array
    freedom: float

    block_size = 2**15
    threaded = True

    def moved(self, columns: Array) -> Array:
        width = columns.shape[1]
        anomalies = _centred(columns)
        norms = _norms(anomalies)
        anomalies /= norms
        xp, along = namespace(columns), like(self.explained, columns) @ anomalies
        unexplained = xp.abs(1 - xp.sum(along * along, axis=0)) + 8 * xp.finfo(columns.dtype).eps
        if self.outputs.dtype == xp.float32:
            anomalies = like(anomalies, self.outputs)
        threshold = like((unexplained * (SIGNIFICANT**2 / self.freedom)) ** 2 + 1e-30, anomalies)
        change = xp.zeros_like(anomalies)
        for data in blocks(self.outputs.shape[0], width, max(_tile_size(columns), 64 * width)):
            correlations = like(self.outputs[data, :], anomalies) @ anomalies
            signal = correlations * correlations
            signal *= signal
            signal /= signal + threshold
            correlations *= signal
            change += like(self.moves[:, data], anomalies) @ correlations
        change = like(change, columns)
        change *= norms
        change += columns
        return change
