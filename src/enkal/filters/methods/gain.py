"""The update of a covariance that is kept as a root, and the gain that goes with it."""

import math

import numpy as np

from enkal.filters.model.sensor import Sensor
from enkal.linalg.backend import Flags, Floats, square_sum
from enkal.linalg.covariance import Diagonal
from enkal.linalg.gram import Signal
from enkal.linalg.small import SQUARING_PAYS, inverse_of_upper, safe_root, svd


class Spread:
    """A covariance. Beliefs share one for as long as it stays the same, which is how a gain is known to still hold."""

    __slots__ = ("_sd", "root")

    def __init__(self, root: Floats) -> None:
        self.root = root
        self._sd: Floats | None = None

    @property
    def sd(self) -> Floats:
        if self._sd is None:
            self._sd = np.sqrt(np.vecdot(columns := self.root.T, columns))
        return self._sd


class Gain:
    """The part of (2.38) and (2.39) in Weissmann (2020) that does not depend on the data.

    With the whitened R A' = U s V', the gain is R' U s / (1 + s^2) V' and the new root is (1 + s^2)^(-1/2) U' R.
    Nothing is subtracted, so nothing cancels. Where little would, one Cholesky factor of the joint covariance of the
    data and the state holds the same parts. `_inverse` takes a whitened residual to independent standard ones.
    """

    def __init__(self, before: Spread, seen: Floats, sensor: Sensor) -> None:
        self.before, self.sensor = before, sensor
        rank, data = seen.shape
        self.sd = np.hypot(Spread(seen).sd, sensor.sd)
        self.sd.setflags(write=False)
        seen = sensor.noise.whiten(seen)
        self._axes: Floats | None = None
        if not (rank >= max(data, SQUARING_PAYS) and self._by_cholesky(seen, before.root)):
            self._by_svd(seen, before.root)
        self._standardise = sensor.whitener.dot(self._inverse) if data <= rank else None

    def _by_cholesky(self, seen: Floats, root: Floats) -> bool:
        data, joint = seen.shape[1], np.concatenate([seen, root], axis=1)
        covariance = joint.T @ joint
        covariance[np.diag_indices(data)] += 1
        if (factor := safe_root(covariance)) is None:
            return False
        self.moves, self.after = factor[:data, data:], Spread(factor[data:, data:])
        self.log_determinant = 2 * float(np.log(factor.diagonal()[:data]).sum())
        self._inverse = inverse_of_upper(factor[:data, :data])
        return True

    def _by_svd(self, seen: Floats, root: Floats) -> None:
        left, singular, self._axes = svd(seen)
        shrink, root = np.hypot(singular, 1.0) ** -1, left.T.dot(root)
        informed = root[: len(singular)]
        informed *= shrink[:, None]
        self.moves, self.after = singular[:, None] * informed, Spread(root)
        self.log_determinant = -2 * sum(map(math.log, shrink.tolist()))
        self._inverse, self._singular = self._axes.T * shrink, singular

    def standardised(self, residual: Floats) -> tuple[Floats, float]:
        """The residual along each axis, which times `moves` is the change to the mean, and chi-square."""
        if self._standardise is not None:
            along = residual.dot(self._standardise)
            return along, short_square_sum(along)
        # With more data than the covariance has rank, no matrix of data by data is formed.
        assert self._axes is not None
        whitened = self.sensor.noise.whiten(residual[None].copy())[0]
        along, across = whitened.dot(self._inverse), whitened - self._axes.dot(whitened).dot(self._axes)
        return along, square_sum(across) + short_square_sum(along)

    def signal(self, residual: Floats) -> Signal:
        along = self.standardised(residual)[0]
        if self._axes is not None:
            signal = self._singular**2
            return Signal.along_axes(signal, along * np.sqrt(1 + signal))
        shares = np.eye(len(along)) - self._inverse.T @ self._inverse
        return Signal.of_shares(float(along @ shares @ along), shares)


class ExactGain:
    """A `Gain` for data of which some have no noise. It conditions on those first, and then on the others.

    The noise that `sensor` gives the exact data is their round-off. It lets a constraint be repeated, but under a vague
    prior it is not small. So it adds nothing to the covariance, and is never weighed against the other data's noise.
    """

    def __init__(self, before: Spread, seen: Floats, sensor: Sensor, exact: Flags) -> None:
        self.before, self.sensor, self._seen, self._exact = before, sensor, seen, exact
        self.sd = np.hypot(Spread(seen).sd, sensor.sd)
        whitened, others = sensor.noise.whiten(seen.copy()), int((~exact).sum())
        left, singular, self._axes = svd(whitened[:, exact])
        self._shrink = np.hypot(singular, 1.0) ** -1
        joint = left.T.dot(np.concatenate([whitened[:, ~exact], before.root], axis=1))
        moves = (singular * self._shrink)[:, None] * joint[: len(singular)]
        joint[: len(singular)] *= self._shrink[:, None] ** 2  # Joseph's form, with no term for the noise
        self._explained, self.moves = moves[:, :others], moves[:, others:]
        self.after, self.log_determinant = Spread(joint[:, others:]), -2 * float(np.log(self._shrink).sum())
        self._rest = None
        if others:
            standard = Sensor(sensor.observe, Diagonal(np.ones(others)), np.ones(others, bool))
            self._rest = rest = Gain(self.after, joint[:, :others], standard)
            self.moves, self.after = np.concatenate([self.moves, rest.moves]), rest.after
            self.log_determinant += rest.log_determinant

    def standardised(self, residual: Floats) -> tuple[Floats, float]:
        whitened = self.sensor.noise.whiten(residual[None].copy())[0]
        exact = whitened[self._exact]
        projected = self._axes.dot(exact)
        along = projected * self._shrink
        chi_square = short_square_sum(along)
        if len(exact) > len(along):
            chi_square += square_sum(exact - projected.dot(self._axes))
        if self._rest is None:
            return along, chi_square
        further, more = self._rest.standardised(whitened[~self._exact] - along.dot(self._explained))
        return np.concatenate([along, further]), chi_square + more

    def signal(self, residual: Floats) -> Signal:
        return Gain(self.before, self._seen.copy(), self.sensor).signal(residual)


def short_square_sum(vector: Floats) -> float:
    length = math.hypot(*vector.tolist())  # for a few numbers, a third of the time of a NumPy call
    return length * length
