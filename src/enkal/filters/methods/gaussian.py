"""What the filters with one mean and one covariance share. The covariance is kept as a root R, with R'R = C.

So it cannot lose its symmetry or turn indefinite, and a prior that is 1e16 times wider than the noise is handled.
"""

import math
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from enkal.errors import InputError
from enkal.filters.methods.inflation import Memory
from enkal.filters.methods.method import Belief, FilterMethod, Innovation
from enkal.filters.model.operators import Operator, Transition, blown_up
from enkal.filters.model.sensor import Sensor
from enkal.filters.model.state_space import StateSpace
from enkal.linalg.backend import Floats, square_sum
from enkal.linalg.gram import Signal
from enkal.linalg.small import SQUARING_PAYS, compressed, inverse_of_upper, safe_root, svd

MOST_VARIABLES = 10_000

_NEGLIGIBLE = 1e-8
"""The noise that stands for none, as a share of the forecast's sd. Its square is lost in round-off."""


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
            return along, _short_square_sum(along)
        # With more data than the covariance has rank, no matrix of data by data is formed.
        assert self._axes is not None
        whitened = self.sensor.noise.whiten(residual[None].copy())[0]
        along, across = whitened.dot(self._inverse), whitened - self._axes.dot(whitened).dot(self._axes)
        return along, square_sum(across) + _short_square_sum(along)

    def signal(self, residual: Floats) -> Signal:
        along = self.standardised(residual)[0]
        if self._axes is not None:
            signal = self._singular**2
            return Signal.along_axes(signal, along * np.sqrt(1 + signal))
        shares = np.eye(len(along)) - self._inverse.T @ self._inverse
        return Signal.of_shares(float(along @ shares @ along), shares)


@dataclass(slots=True, eq=False)
class Prediction:
    """The covariance part of (2.37): `result` has the root [R F'; noise], whose first part is `moved`."""

    source: Spread
    transition: Transition
    moved: Floats
    noise: Floats
    result: Spread

    @classmethod
    def of(cls, belief: "Gaussian", transition: Transition, moved: Floats) -> "Prediction":
        last = belief.prediction
        noise = last.noise if last and last.transition is transition else transition.noise.matrix(len(belief.mean))
        if not math.isfinite(square_sum(moved)):
            raise blown_up("the covariance", moved.ravel())
        return cls(belief.spread, transition, moved, noise, Spread(compressed(moved, noise)))


@dataclass(slots=True, eq=False)
class Gaussian(Belief):
    """`prediction` and `gain` are the last ones that were used."""

    mean: Floats
    spread: Spread
    prediction: Prediction | None
    gain: Gain | None
    memory: Memory

    def moments(self) -> tuple[Floats, Floats]:
        return self.mean, self.spread.sd

    def cloud(self, start: int) -> tuple[Floats, Floats]:
        root = compressed(self.spread.root[:, start:])
        points = self.mean[start:] + math.sqrt(len(root)) * np.concatenate([root, -root])
        return points, np.full(len(points), 1 / len(points))

    def pushed(self, push: Floats) -> "Gaussian":
        mean = self.mean.copy()
        mean[: len(push)] += push
        return replace(self, mean=mean)

    def saved(self) -> dict[str, Any]:
        return {"mean": self.mean, "root": self.spread.root, "memory": self.memory}


class GaussianFilter(FilterMethod[Gaussian]):
    has_members: ClassVar[bool] = False

    def start(self, model: StateSpace, members: int | None, lag: int, rng: np.random.Generator) -> Gaussian:
        name = type(self).__name__
        if members is not None:
            raise InputError(f"{name} has no members. Leave that argument out")
        if lag:
            raise InputError(f"lag is for ensemble methods, not {name}. Kalman filters take smooth=True in assimilate")
        if model.stochastic:
            raise InputError(f"{name} cannot follow a stochastic step. Use ek.ETKF() or ek.ParticleFilter()")
        if model.size > MOST_VARIABLES:
            raise InputError(f"{name} keeps a full covariance, for at most {MOST_VARIABLES:,} variables. Use ek.LETKF")
        mean, state_root = model.initial.moments(model.angles)
        root = np.pad(state_root, (0, model.unknowns))
        root[len(state_root) :, model.size :] = np.eye(model.unknowns)
        return Gaussian(np.pad(mean, (0, model.unknowns)), Spread(compressed(root)), None, None, {})

    def update(
        self, model: StateSpace, belief: Gaussian, sensor: Sensor, data: Floats, rng: np.random.Generator
    ) -> tuple[Gaussian, Innovation]:
        """(2.39) of Weissmann (2020), with `observe` linearised at the forecast."""
        mean, spread, gain = belief.mean, belief.spread, belief.gain
        if gain is not None and gain.before is spread and gain.sensor is sensor and sensor.observe.linear:
            expected = sensor.observe.times(mean)
        else:
            self._check(sensor.observe)
            expected, seen = sensor.observe.linearised(mean, spread.root, sensor.angles)
            seen = sensor.present(seen)
            if not math.isfinite(square_sum(seen)):
                raise blown_up("the result of observe", seen.ravel())
            if sensor.exact is not None:
                sizes = np.abs(expected) + sensor.observe.term_sizes(np.abs(mean) + spread.sd)
                sensor = sensor.resolved(_NEGLIGIBLE * Spread(seen).sd, sensor.present(sizes) + np.abs(data))
            gain = Gain(spread, seen, sensor)
        residual = data - (expected if sensor.positions is None else sensor.present(expected))
        if sensor.present_angles is not None:
            residual = sensor.present_angles.shortest(residual)
        along, chi_square = gain.standardised(residual)
        if not math.isfinite(chi_square):
            raise blown_up("the result of observe, less the data,", residual)
        innovation = Innovation(residual, gain.sd, chi_square, sensor.log_density(chi_square, gain.log_determinant))
        return Gaussian(mean + along.dot(gain.moves), gain.after, belief.prediction, gain, belief.memory), innovation

    def _check(self, operator: Operator) -> None:
        """Raises `InputError` if the method cannot use this operator."""

    def restored(self, model: StateSpace, saved: dict[str, Any]) -> Gaussian:
        return Gaussian(saved["mean"], Spread(saved["root"]), None, None, saved["memory"])


def _short_square_sum(vector: Floats) -> float:
    length = math.hypot(*vector.tolist())  # for a few numbers, a third of the time of a NumPy call
    return length * length


def finite(mean: Floats) -> Floats:
    if not math.isfinite(_short_square_sum(mean)):
        raise blown_up("the state", mean)
    return mean
