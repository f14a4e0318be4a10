"""What the filters with one mean and one covariance share. The covariance is kept as a root R, with R'R = C.

So it cannot lose its symmetry or turn indefinite, and a prior that is 1e16 times wider than the noise is handled.
"""

import math
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from enkal.errors import InputError
from enkal.filters.methods.gain import ExactGain, Gain, Spread, short_square_sum
from enkal.filters.methods.inflation import Memory
from enkal.filters.methods.method import Belief, FilterMethod, Innovation
from enkal.filters.model.operators import Operator, Transition, blown_up
from enkal.filters.model.sensor import Sensor
from enkal.filters.model.state_space import StateSpace
from enkal.linalg.backend import Floats, square_sum
from enkal.linalg.small import compressed

MOST_VARIABLES = 10_000


@dataclass(slots=True, eq=False)
class Prediction:
    """The covariance part of (2.37): `result` has the root [R F'; added], whose first part is `moved`.

    `added` is the `noise` of the transition, followed by the rows of any error of linearising.
    """

    source: Spread
    transition: Transition
    moved: Floats
    noise: Floats
    added: Floats
    result: Spread

    @classmethod
    def of(cls, belief: "Gaussian", transition: Transition, moved: Floats, error: Floats | None = None) -> "Prediction":
        noise = belief.noise_of(transition)
        if not math.isfinite(square_sum(moved)):
            raise blown_up("the covariance", moved.ravel())
        added = noise if error is None else np.concatenate([noise, error])
        return cls(belief.spread, transition, moved, noise, added, Spread(compressed(moved, added)))


@dataclass(slots=True, eq=False)
class Gaussian(Belief):
    """`prediction` and `gain` are the last ones that were used."""

    mean: Floats
    spread: Spread
    prediction: Prediction | None
    gain: Gain | ExactGain | None
    memory: Memory

    def noise_of(self, transition: Transition) -> Floats:
        """The root of its noise. That of the last prediction serves again if the transition is the same."""
        last = self.prediction
        return last.noise if last and last.transition is transition else transition.noise.matrix(len(self.mean))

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
        angles, seen = sensor.present_angles, None
        if gain is not None and gain.before is spread and gain.sensor is sensor and sensor.observe.linear:
            expected = sensor.observe.times(mean)
        else:
            self._check(sensor.observe)
            expected, seen = sensor.observe.linearised(mean, spread.root, sensor.angles)
            seen = sensor.present(seen)
            if not math.isfinite(square_sum(seen)):
                raise blown_up("the result of observe", seen.ravel())
            if (exact := sensor.exact) is None:
                gain = Gain(spread, seen if angles is None else seen.copy(), sensor)  # which whitens it in place
            else:
                sizes = np.abs(expected) + sensor.observe.term_sizes(np.abs(mean) + spread.sd)
                sensor = sensor.resolved(np.zeros(len(data)), sensor.present(sizes) + np.abs(data))
                gain = ExactGain(spread, seen, sensor, exact)
        residual = data - (expected if sensor.positions is None else sensor.present(expected))
        if angles is not None:
            residual = angles.shortest(residual)
            if len(angles.indices) > 1 and angles.any_vague(gain.sd):
                seen = sensor.present(sensor.observe.times(spread.root)) if seen is None else seen
                residual = angles.agreeing(residual, seen, sensor.sd)
        along, chi_square = gain.standardised(residual)
        if not math.isfinite(chi_square):
            raise blown_up("the result of observe, less the data,", residual)
        innovation = Innovation(residual, gain.sd, chi_square, sensor.log_density(chi_square, gain.log_determinant))
        return Gaussian(mean + along.dot(gain.moves), gain.after, belief.prediction, gain, belief.memory), innovation

    def _check(self, operator: Operator) -> None:
        """Raises `InputError` if the method cannot use this operator."""

    def restored(self, model: StateSpace, saved: dict[str, Any]) -> Gaussian:
        return Gaussian(saved["mean"], Spread(saved["root"]), None, None, saved["memory"])


def finite(mean: Floats) -> Floats:
    if not math.isfinite(short_square_sum(mean)):
        raise blown_up("the state", mean)
    return mean
