"""The Kalman filter over a block of time steps at once, for a model that does not change and data with gaps.

Gaps keep the gain from settling, and a step at a time then spends most of its time between NumPy's calls. But the
covariances depend only on where the gaps are. So one loop factors them, another moves the mean, and all else is done
for the whole block. As in `Gain`, what is factored is the joint covariance of the data and the state.
"""

from typing import NamedTuple

import numpy as np

from enkal.filters.methods.gain import Spread
from enkal.filters.methods.gaussian import Gaussian
from enkal.filters.model.operators import Transition
from enkal.filters.model.sensor import Sensor
from enkal.linalg.backend import Flags, Floats, square_sum
from enkal.linalg.small import compressed

_LEAST_PIVOT = 1e-3
"""Of a variable's sd. Squaring then costs six digits. With a smaller one, the block is left to the stepwise filter."""

_SMALLEST_SD = 1e-140
"""Its square is still a number with all its digits."""


class Block(NamedTuple):
    """`belief` is the last one. The rest has a row for each time step, with NaN where a datum is missing."""

    belief: Gaussian
    means: Floats
    sds: Floats
    residuals: Floats
    residual_sds: Floats
    chi_squares: Floats
    log_likelihood: float


class KalmanBlocks:
    """For the data of `sensor`, any of which may be missing at any time step."""

    def __init__(self, transition: Transition, sensor: Sensor, size: int) -> None:
        self._count, identity = sensor.size, np.eye(size)
        self._readout = np.hstack([sensor.present(sensor.observe.times(identity)), identity])
        """From a state to its data, and then to itself."""
        self._advance = np.asfortranarray(transition.step.times(identity) @ self._readout)
        model_noise, noise = transition.noise.matrix(size) @ self._readout, sensor.noise.colour(np.eye(sensor.size))
        self._noise = model_noise.T @ model_noise
        self._noise[: sensor.size, : sensor.size] += noise.T @ noise
        self._factor_room = self._advance_room = np.empty(0)

    def filtered(self, belief: Gaussian, table: Floats, pushes: Floats | None) -> Block | None:
        """From the belief before the first row of `table`. None if that would lose digits, or if anything overflows."""
        count, observed = self._count, np.isfinite(table)
        if (factors := self._factors(belief.spread.root, observed)) is None:
            return None
        roots, pivots = factors[:, count:, count:], factors.diagonal(0, 1, 2)
        forecast_sds = np.sqrt(np.einsum("tij,tij->tj", factors, factors))
        if not (pivots > _LEAST_PIVOT * forecast_sds + _SMALLEST_SD).all():
            return None
        pushed = None if pushes is None else pushes @ self._readout
        means, standardised, residuals = self._means(belief.mean, factors, np.where(observed, table, 0), pushed)
        chi_squares = np.vecdot(standardised, standardised * observed)
        if not np.isfinite(chi_squares.sum() + square_sum(means)):
            return None
        log_determinants = 2 * np.log(pivots[:, :count]).sum() + observed.sum() * np.log(2 * np.pi)
        return Block(
            belief=Gaussian(means[-1].copy(), Spread(roots[-1].copy()), None, None, belief.memory),
            means=means,
            sds=np.sqrt(np.einsum("tij,tij->tj", roots, roots)),
            residuals=np.where(observed, residuals, np.nan),
            residual_sds=np.where(observed, forecast_sds[:, :count], np.nan),
            chi_squares=np.where(observed.any(axis=1), chi_squares, np.nan),
            log_likelihood=-0.5 * float(chi_squares.sum() + log_determinants),
        )

    def _factors(self, root: Floats, observed: Flags) -> Floats | None:
        """The upper factor at each time step. A missing datum is made independent of all else, with the variance 1."""
        from scipy.linalg.blas import dsyrk, dtrmm
        from scipy.linalg.lapack import dpotrf

        count, size = self._count, root.shape[1]
        if len(self._factor_room) < len(observed):  # new memory for each block would cost more than the algebra
            self._factor_room = np.empty((len(observed), count + size, count + size))
            self._advance_room = np.empty((len(observed), count + size, size))
        # Each matrix is stored by columns, so that LAPACK works on it in place.
        factors, advances = (
            room[: len(observed)].transpose(0, 2, 1) for room in (self._factor_room, self._advance_room)
        )
        factors[:], advances[:] = self._noise.T, self._advance
        times, missing = np.nonzero(~observed)
        factors[times, missing] = factors[times, :, missing] = advances[times, :, missing] = 0
        factors[times, missing, missing] = 1
        if len(root) != size or np.tril(root, -1).any():
            root = compressed(root, np.zeros((max(size - len(root), 0), size)))
        for advance, factor, next_root in zip(advances, factors, factors[:, count:, count:], strict=True):
            moved = dtrmm(1.0, root, advance, 0, 0, 0, 0, True)  # by position, since keywords double a call's time
            dsyrk(1.0, moved, 1.0, factor, 1, 0, True)
            if dpotrf(factor, 0, 1, True)[1]:
                return None
            root = next_root
        return factors

    def _means(
        self, mean: Floats, factors: Floats, data: Floats, pushed: Floats | None
    ) -> tuple[Floats, Floats, Floats]:
        """At each time step: the mean, the residuals made independent and standard, and the residuals."""
        from scipy.linalg.blas import dtrsv

        count, standardised = self._count, []
        # Each row is to become the forecast of the data, less the data, and then the mean.
        rows = np.zeros((len(data), factors.shape[1])) if pushed is None else pushed
        rows[:, :count] -= data
        parts = rows, rows[:, :count], rows[:, count:], factors[:, :count, :count], factors[:, :count, count:]
        for row, error, state, root, moves in zip(*parts, strict=True):
            row += mean.dot(self._advance)
            standardised.append(along := dtrsv(root, error, 1, 0, 0, 1))
            state -= along @ moves
            mean = state
        return rows[:, count:], np.array(standardised), -rows[:, :count]
