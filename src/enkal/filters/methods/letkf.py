"""The local ensemble transform Kalman filter, for states that are spread out in space."""

from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from enkal.errors import InputError
from enkal.filters.methods.ensemble_kalman import Analysed, EnsembleKalman
from enkal.filters.methods.inflation import AdaptiveInflation
from enkal.filters.methods.members import Comparison, Members
from enkal.filters.model.sensor import Sensor
from enkal.filters.model.state_space import StateSpace
from enkal.linalg.backend import BLOCK_SIZE, DEVICE_BLOCK_SIZE, Array, is_foreign, namespace, take
from enkal.linalg.gram import Signal
from enkal.linalg.localization.local import local_update
from enkal.linalg.localization.neighbours import Neighbours, lengths, neighbours, positions


@dataclass(frozen=True)
class LETKF(EnsembleKalman):
    """An `ETKF` analysis for each variable, from the data near it (Hunt, Kostelich and Szunyogh 2007).

    A datum's precision is multiplied by the Gaspari-Cohn taper, which falls to zero at `radius`: a number, or one
    for each axis of the model's `coords`. Parameters take the average of the local updates. There is no joint
    density of the data, so chi-square and the log-likelihood take them one at a time.
    """

    radius: Any = field()
    default_members: ClassVar[int] = 20
    joint_chi_square: ClassVar[bool] = False

    def start(self, model: StateSpace, members: int | None, lag: int, rng: np.random.Generator) -> Members:
        if model.coords is None:
            raise InputError("LETKF needs each variable's position. Give coords to StateSpace")
        lengths("radius", self.radius, model.coords.shape[1])
        return super().start(model, members, lag, rng)

    def analysed(
        self, model: StateSpace, belief: Members, sensor: Sensor, seen: Comparison, rng: np.random.Generator
    ) -> Analysed:
        if not sensor.independent:
            raise InputError("LETKF needs independent noise: noise_sd, or variances. For correlated noise use ek.ETKF")
        cache = self._neighbours(model, belief, sensor)
        near = cache[-1]
        members, *past = local_update(_at_full_width(seen.whitened, sensor), near, [belief.members, *belief.past])
        signal = _signal(near, sensor, seen, model.unknowns) if isinstance(self.inflation, AdaptiveInflation) else None
        log_determinant = 2 * float(np.log(seen.sd / sensor.sd).sum())
        after = Members(members, None, tuple(past), belief.lag, belief.memory, cache)
        return Analysed(after, seen.separately(), log_determinant, signal)

    def _neighbours(self, model: StateSpace, belief: Members, sensor: Sensor) -> tuple[Sensor, Any, Neighbours]:
        """The search is made again only when the data's positions change, and not when some data are missing."""
        if belief.cache is not None and belief.cache[0] is sensor:
            return belief.cache
        if sensor.coords is None:
            raise InputError("LETKF needs each datum's position. Give observed_coords to StateSpace")
        places = positions("observed_coords", sensor.coords, sensor.width).copy()
        if belief.cache is not None and np.array_equal(belief.cache[1], places):
            return sensor, places, belief.cache[2]
        assert model.coords is not None
        members = belief.members.shape[0]
        pairs = (DEVICE_BLOCK_SIZE if is_foreign(belief.members) else BLOCK_SIZE) // members
        return sensor, places, neighbours(model.coords, places, self.radius, model.period, pairs, members)

    @property
    def remedy(self) -> str:
        return "Try a smaller radius, more members, or a larger model_sd."


def _signal(near: Neighbours, sensor: Sensor, seen: Comparison, unknowns: int) -> Signal:
    """At each point, with each nearby datum as a direction of its own. Parameters take the average."""
    shares = 1 - (sensor.sd / seen.sd) ** 2
    shares, pulls = _at_full_width(np.array([shares, shares * (seen.residual / seen.sd) ** 2]), sensor)
    figures = [near.sums(pulls), near.sums(shares), np.sqrt(2 * near.sums(shares**2, 2))]
    if unknowns:
        figures = [np.pad(each, (0, unknowns), constant_values=each.sum() / max(near.reached, 1)) for each in figures]
    return Signal(*figures)


def _at_full_width(residuals: Array, sensor: Sensor) -> Array:
    """With a column of zeros for each missing datum."""
    if sensor.positions is None:
        return residuals
    xp = namespace(residuals)
    columns = np.full(sensor.width, sensor.size)
    columns[sensor.positions] = np.arange(sensor.size)
    return take(xp.concat([residuals, xp.zeros_like(residuals[:, :1])], axis=1), columns, axis=1)
