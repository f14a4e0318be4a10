"""What the filters with members share: the ensemble, its prediction step, and its comparison with the data."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from enkal.errors import InputError
from enkal.filters.methods.inflation import Memory
from enkal.filters.methods.method import Belief, FilterMethod
from enkal.filters.model.operators import Transition, blown_up
from enkal.filters.model.sensor import Sensor
from enkal.filters.model.state_space import StateSpace
from enkal.linalg.backend import (
    Array,
    Floats,
    constant,
    equal_weights,
    like,
    namespace,
    on_device_of,
    square_sum,
    standard_normal,
    to_host,
)
from enkal.linalg.storage.sizes import MOST_MEMBERS, checked_size

_TABLE = 2**16

_COPIES = 3
"""Of the ensemble that a step holds at once: before it, the model's own, and after it."""


@dataclass(slots=True, eq=False)
class Members(Belief):
    """An ensemble, (2.43) of Weissmann (2020).

    `weights` are None if they are equal. `past` holds the members at up to `lag` earlier times, latest first. Each
    update moves those too, which makes the filter a fixed-lag smoother. `cache` is the method's, and is not saved.
    """

    members: Array
    weights: Floats | None
    past: tuple[Array, ...]
    lag: int
    memory: Memory
    cache: Any = None
    _moments: tuple[Floats, Floats] | None = None

    def moments(self) -> tuple[Floats, Floats]:
        if self._moments is None:
            self._moments = on_device_of(self.members, moments)(self.members, self.weights)
        return self._moments

    def cloud(self, start: int) -> tuple[Floats, Floats]:
        points = to_host(self.members[:, start:])
        return points, equal_weights(len(points)) if self.weights is None else self.weights

    def earlier(self, steps: int) -> "Members":
        """The belief about the state `steps` ago."""
        return Members(self.past[steps - 1], self.weights, (), 0, {}) if steps else self

    def mapped(self, move: Callable[[Array], Array], weights: Floats | None = None) -> "Members":
        return Members(move(self.members), weights, tuple(map(move, self.past)), self.lag, self.memory, self.cache)

    def pushed(self, push: Floats) -> "Members":
        push = np.pad(push, (0, self.members.shape[1] - len(push)))
        return replace(self, members=self.members + like(push, self.members), _moments=None)

    def saved(self) -> dict[str, Any]:
        ensembles = [to_host(each) for each in (self.members, *self.past)]
        return {"ensembles": ensembles, "weights": self.weights, "lag": self.lag, "memory": self.memory}


def moments(members: Array, weights: Floats | None = None) -> tuple[Floats, Floats]:
    """The mean and standard deviation, on the host. With equal weights the variance divides by J - 1."""
    count = members.shape[0]
    average = constant(equal_weights, count, members) if weights is None else weights
    mean = average @ members
    squares = members - mean
    squares *= squares
    variance = (constant(_unbiased_weights, count, members) if weights is None else weights) @ squares
    return to_host(mean), np.sqrt(to_host(variance))


def _sizes(members: Array) -> Floats:
    return np.hypot(*moments(members))


def _unbiased_weights(count: int) -> Floats:
    return np.full(count, 1 / (count - 1))


def _table(count: int) -> Floats:
    draws = np.random.default_rng(count).standard_normal(count // 2)
    return np.concatenate([draws, -draws])


def _noise_for_ranks(model: Array, rng: np.random.Generator) -> Array:
    """Standard normal draws like `model`. A random window on a fixed table is free, and serves for a histogram."""
    count = model.shape[0] * model.shape[1]
    if count > _TABLE // 2:
        return standard_normal(rng, model.shape, model)
    start = int(rng.random() * (_TABLE - count))
    window = constant(_table, _TABLE, model)[start : start + count]
    return window.reshape(model.shape) if type(window) is np.ndarray else namespace(model).reshape(window, model.shape)


class Comparison:
    """The members' outputs beside the data: `whitened` residuals, and what each datum by itself says of them.

    `residual` and `sd` are the innovation's, and `ranks` is the share of simulated observations below the real one.
    `sensor` has a negligible noise on any exact data. If the members are compared `singly`, each one's error in an
    angle takes the short way round. Otherwise their errors stay together, so that they have a covariance.
    """

    __slots__ = ("ranks", "residual", "sd", "sensor", "whitened")

    def __init__(
        self,
        members: Array,
        weights: Floats | None,
        sensor: Sensor,
        data: Floats,
        rng: np.random.Generator,
        *,
        singly: bool = False,
    ) -> None:
        outputs = sensor.present(sensor.observe(members))
        scaled = like(outputs, sensor.inverse_sd) - like(data, sensor.inverse_sd)
        if (angles := sensor.present_angles) is not None:
            scaled = angles.shortest(scaled) if singly else angles.gathered(scaled)
        if sensor.exact is not None:
            # The analysis squares the ratio of spread to noise, which must leave digits for the other data.
            negligible = float(namespace(members).finfo(members.dtype).eps) ** (1 / 3)
            sizes = np.abs(data) + sensor.present(np.zeros(sensor.width) + sensor.observe.term_sizes(_sizes(members)))
            sensor = sensor.resolved(negligible * moments(scaled)[1], sizes)
        self.sensor = sensor
        whitened = None if sensor.independent else sensor.noise.whiten(namespace(scaled).asarray(scaled, copy=True))
        scaled *= sensor.inverse_sd
        if not math.isfinite(square_sum(scaled)):
            raise blown_up("the result of observe, less the data,", scaled)
        self.whitened = scaled if whitened is None else whitened
        mean, sd = moments(scaled, weights)
        self.residual, self.sd = mean * sensor.minus_sd, np.hypot(sd, 1) * sensor.sd
        average = constant(equal_weights, scaled.shape[0], scaled) if weights is None else weights
        self.ranks = to_host(average @ like(scaled < _noise_for_ranks(scaled, rng), scaled))

    def separately(self) -> float:
        """Chi-square, if the data are taken one at a time."""
        return square_sum(self.residual / self.sd)


class EnsembleFilter(FilterMethod[Members]):
    has_members: ClassVar[bool] = True
    default_members: ClassVar[int]
    matches_moments: ClassVar[bool]

    def start(self, model: StateSpace, members: int | None, lag: int, rng: np.random.Generator) -> Members:
        given = None if model.initial.ensemble is None else model.initial.ensemble.shape[0]
        count = given or self.default_members
        if members is not None:
            count = checked_size("members", members, 2, MOST_MEMBERS, _COPIES * (model.size + model.unknowns))
        if given not in (None, count):
            raise InputError(f"members is {count:,}, but initial is an ensemble of {given:,}. Leave members out")
        ensemble = model.initial.draw(count, rng, self.matches_moments)
        if model.unknowns:
            scores = like(rng.standard_normal((count, model.unknowns)), ensemble)
            ensemble = namespace(ensemble).concat([ensemble, scores], axis=1)
        return Members(ensemble if model.angles is None else model.angles.gathered(ensemble), None, (), lag, {})

    def predict(self, model: StateSpace, belief: Members, transition: Transition, rng: np.random.Generator) -> Members:
        moved = transition.moved(belief.members, rng)
        if not math.isfinite(square_sum(moved)):
            raise blown_up("the state", moved)
        past = (belief.members, *belief.past[: belief.lag - 1]) if belief.lag else ()
        if not transition.step.linear:  # a function may hand back the same buffer each time
            moved = namespace(moved).asarray(moved, copy=True)
        if model.angles is not None:
            moved = model.angles.gathered(moved, belief.weights)
        return Members(moved, belief.weights, past, belief.lag, belief.memory, belief.cache)

    def restored(self, model: StateSpace, saved: dict[str, Any]) -> Members:
        given = model.initial.ensemble
        members, *past = (each if given is None else like(each, given) for each in saved["ensembles"])
        return Members(members, saved["weights"], tuple(past), saved["lag"], saved["memory"])
