"""A filter that takes its data one observation at a time. `assimilate` is a loop around it."""

import copy
from contextlib import suppress
from dataclasses import asdict
from typing import Any

import numpy as np

from enkal import archive
from enkal.core.verdict import Verdict
from enkal.errors import InputError, chosen_seed, whole_number
from enkal.filters.health import Health
from enkal.filters.methods.ensemble_kalman import ETKF
from enkal.filters.methods.gaussian import Gaussian
from enkal.filters.methods.kalman import KalmanFilter
from enkal.filters.methods.kalman_blocks import Block, KalmanBlocks
from enkal.filters.methods.members import Members
from enkal.filters.methods.method import FilterMethod, Innovation
from enkal.filters.methods.particle import ParticleFilter, Particles
from enkal.filters.model.labels import as_labelled, labels_along
from enkal.filters.model.operators import BlowUpError
from enkal.filters.model.sensor import Sensor
from enkal.filters.model.state_space import StateSpace
from enkal.filters.model.varying import at_time
from enkal.filters.observations import Observation, observation, placed
from enkal.filters.tracks.estimates import EstimateRows, Estimates, parameter_moments
from enkal.linalg.backend import Array, Flags, Floats, namespace, on_device_of, widest
from enkal.linalg.storage.sizes import MOST_TIME_STEPS, checked_size
from enkal.problem.fingerprint import fingerprint
from enkal.problem.labels import Axis
from enkal.problem.layout import Values

_MOST_SENSORS = 8

_SPARE_DATA = 32
"""Blocks of time steps factor a matrix of data by data. That pays up to this many more data than twice the state."""


class Filter:
    """Call `predict()` to move on a time step, then `update(y)` if it has an observation. Its memory never grows.

    The arguments are those of `assimilate`. A call that raises an error leaves the estimate as it was.

    Attributes:
        time: The time step that the estimate is for. It is -1 until the first `predict`.
        log_likelihood: Of the observations so far.
    """

    def __init__(
        self,
        model: StateSpace,
        method: FilterMethod[Any] | None = None,
        *,
        members: int | None = None,
        seed: int | None = None,
        lag: int = 0,
    ) -> None:
        if not isinstance(model, StateSpace):
            raise InputError(f"model must be an ek.StateSpace, not a {type(model).__name__}")
        self.model, self.method = model, _method_for(model, method, members is not None or bool(lag))
        self.seed = chosen_seed(seed)
        self._rng = generator(self.seed, "filter")
        self.belief = on_device_of(model.initial.ensemble, self.method.start)(
            model, members, whole_number("lag", lag, 0), self._rng
        )
        self._predict = on_device_of(model.initial.ensemble, self.method.predict)
        self._update = on_device_of(model.initial.ensemble, self.method.update)
        self.time, self.log_likelihood = -1, 0.0
        self._updated, self._health = True, Health(self.method.joint_chi_square)
        self._weighted = isinstance(self.method, Particles)
        self._sensors: dict[int | bytes, Sensor] = {}
        self._blocks: KalmanBlocks | None = None

    def predict(self, inputs: Any = None) -> None:
        """Moves the estimate on by one time step. A model with a `control` needs the `inputs` that act in it."""
        with np.errstate(all="ignore"):
            self.advance(self.model.checked_inputs(as_labelled(inputs), None))

    def update(self, y: Any) -> Innovation | None:
        """Conditions the estimate on this time step's observation. NaN, or None for all of it, means not observed.

        Returns how the observation compared with its forecast, or None if nothing was observed.
        """
        if self._updated:
            raise InputError(
                "call predict() before each update(): initial is the state one step before the first observation, "
                "and a time step takes one observation"
            )
        data, observed = self.checked(y)
        with np.errstate(all="ignore"):
            return None if data is None else self.condition(data, observed)

    def checked(self, y: Any) -> Observation:
        """An observation in the order of the model's labels. By default they are those of the first observation."""
        if type(y) is not np.ndarray and (own := labels_along(y := as_labelled(y), -1)) is not None:
            known = self.model.data_labels
            if known is not None and (self.model.steady_observe or _same_set(own, known)):
                y = placed(y, own, known)
            else:
                self.model, self._sensors = self.model.for_series(own), {}
        return observation(y, self.time)

    def advance(self, inputs: Floats | None) -> None:
        """`predict`, with a checked row of inputs, for a caller that has silenced NumPy's warnings."""
        time = self.time + 1
        try:
            belief = self._predict(self.model, self.belief, self.model.transition(time), self._rng)
            self.belief = belief if inputs is None else belief.pushed(self.model.pushes(time, inputs)[0])
        except Exception as error:
            dated(error, time)
            if isinstance(error, BlowUpError) and self._health.lost:
                error.add_note(self.verdict.reasons[0])
            raise
        self.time, self._updated = time, False

    def condition(self, data: Floats, observed: Flags | None) -> Innovation:
        """`update`, for checked data. `observed` is None if they are complete."""
        try:
            key = len(data) if observed is None else observed.tobytes()
            sensor = self._sensors.get(key) or on_device_of(self.model.initial.ensemble, self._new_sensor)(
                key, np.isfinite(data)
            )
            present = data if observed is None else data[observed]
            self.belief, innovation = self._update(self.model, self.belief, sensor, present, self._rng)
        except Exception as error:
            dated(error, self.time)
            raise
        self._updated = True
        self.log_likelihood += innovation.log_likelihood
        self._health.add(self.time, innovation, sensor)
        if self._weighted:
            self._health.add_weights(self.time, innovation.effective_size)
        elif sensor.present_angles is not None:
            self._health.add_angles(self.time, sensor.present_angles, innovation.sd)
        if observed is None:
            return innovation
        residual, sd, ranks = innovation.residual, innovation.sd, innovation.ranks
        ranks = None if ranks is None else sensor.with_gaps(ranks)
        return innovation._replace(residual=sensor.with_gaps(residual), sd=sensor.with_gaps(sd), ranks=ranks)

    def take_block(self, table: Floats, inputs: Floats | None) -> Block | None:
        """Predicts and updates for every row at once, if the method and the model allow it. Else it does nothing."""
        model, complete = self.model, np.ones(table.shape[1], bool)
        steady = type(self.method) is KalmanFilter and model.steady_transition and model.steady_sensor
        if not steady or len(complete) > 2 * model.size + _SPARE_DATA:
            return None
        with suppress(InputError):  # a step at a time says where it arises, if it does
            sensor = self._sensors.get(len(complete)) or self._new_sensor(len(complete), complete)
            if sensor.angles is not None or sensor.exact is not None:
                return None
            self._blocks = self._blocks or KalmanBlocks(model.transition(0), sensor, model.size)
            pushes = None if inputs is None else model.pushes(self.time + 1, inputs)
            if (block := self._blocks.filtered(self.belief, table, pushes)) is not None:
                self._health.add_block(self.time + 1, block.residuals, block.residual_sds, block.chi_squares, sensor.sd)
                self.belief, self.time = block.belief, self.time + len(table)
                self.log_likelihood += block.log_likelihood
            return block
        return None

    def _new_sensor(self, key: int | bytes, observed: Flags) -> Sensor:
        kind = widest(self.belief.members[:1, :1]) if self.method.has_members else self.belief.mean
        sensor = self.model.sensor(self.time, observed, kind)
        if len(self._sensors) == _MOST_SENSORS:
            self._sensors.clear()
        if self.model.steady_sensor:
            self._sensors[key] = sensor
        return sensor

    @property
    def mean(self) -> Floats:
        mean = self.belief.moments()[0][: self.model.size].copy()
        return mean if self.model.angles is None else self.model.angles.wrapped(mean)

    @property
    def sd(self) -> Floats:
        return self.belief.moments()[1][: self.model.size].copy()

    @property
    def covariance(self) -> Floats:
        """Of the state. It is worked out when asked for, and has a row and a column for each variable."""
        if isinstance(self.belief, Gaussian):
            root = self.belief.spread.root[:, : self.model.size]
            return root.T @ root
        points = self.belief.cloud(0)[0][:, : self.model.size]
        return np.atleast_2d(np.cov(points.T, aweights=self.weights, ddof=int(self.weights is None)))

    @property
    def ensemble(self) -> Array | None:
        """A copy of the members, (members, state), in the library and on the device of `initial`."""
        if not isinstance(self.belief, Members):
            return None
        return namespace(self.belief.members).asarray(self.belief.members[:, : self.model.size], copy=True)

    @property
    def weights(self) -> Floats | None:
        """The members' weights, or None if they are equal."""
        weights = getattr(self.belief, "weights", None)
        return None if weights is None else weights.copy()

    @property
    def parameter_mean(self) -> Values:
        """Shaped like the model's `parameters`, or None if it has none."""
        return parameter_moments(self.model, self.belief)[0]

    @property
    def parameter_sd(self) -> Values:
        return parameter_moments(self.model, self.belief)[1]

    @property
    def verdict(self) -> Verdict:
        """How far to trust the filter, judged from the innovations so far."""
        return self._health.verdict(self.method.promise(self.model), self.method.remedy)

    def forecast(self, steps: int, *, inputs: Any = None, keep_ensembles: bool = False) -> Estimates:
        """The next `steps` time steps, with no further data. The filter itself stays where it is."""
        ahead = copy.copy(self)
        ahead._rng = copy.deepcopy(self._rng)
        kept = EstimateRows.numbers_each(self.model, self.belief, keep_ensembles)
        steps = checked_size("steps", steps, 1, MOST_TIME_STEPS, kept)
        inputs = self.model.checked_inputs(inputs, steps)
        recorder = EstimateRows(self.model, steps, keep_ensembles)
        for row in range(steps):
            ahead.predict(None if inputs is None else inputs[row])
            recorder.write(row, ahead.belief)
        return Estimates(**recorder.fields(steps))

    def smoothed(self) -> Estimates:
        """The last `lag` time steps and the present one, oldest first, given all the data so far."""
        if not isinstance(self.belief, Members) or not self.belief.lag:
            raise InputError("smoothed() needs an ensemble method and a lag, as in ek.Filter(model, ek.ETKF(), lag=5)")
        count = min(self.belief.lag, self.time) + 1
        recorder = EstimateRows(self.model, count, False)
        for row in range(count):
            recorder.write(row, self.belief.earlier(count - 1 - row))
        return Estimates(**recorder.fields(count))

    def save(self, path: archive.PathLike) -> None:
        """Writes one file of plain data, from which `Filter.load` goes on as if there had been no break."""
        content = {"identity": self._identity(), "seed": self.seed, "generator": self._rng.bit_generator.state}
        content |= {"time": self.time, "updated": self._updated, "log_likelihood": self.log_likelihood}
        content["data_labels"] = self.model.data_labels
        archive.write(path, "filter", content | {"belief": self.belief.saved(), "health": asdict(self._health)})

    @classmethod
    def load(cls, path: archive.PathLike, model: StateSpace, method: FilterMethod[Any] | None = None) -> "Filter":
        """The filter that `save` wrote. The file holds no code, so give the same model and method again."""
        saved = archive.read(path, "filter")
        if method is None and isinstance(model, StateSpace):
            method = default_method(model, "ensembles" in saved["belief"])
        loaded = cls(model, method, seed=saved["seed"])
        now, then = loaded._identity(), saved["identity"]
        if different := sorted(name for name in now | then if now.get(name) != then.get(name)):
            raise InputError(f"{path} was saved from another filter. These differ: {', '.join(different)}")
        if saved.get("data_labels"):
            loaded.model = model.for_series(archive.restored(Axis, saved["data_labels"]))
        loaded._rng.bit_generator.state = saved["generator"]
        loaded.belief, loaded._health = loaded.method.restored(model, saved["belief"]), Health(**saved["health"])
        loaded.time, loaded._updated, loaded.log_likelihood = saved["time"], saved["updated"], saved["log_likelihood"]
        return loaded

    def _identity(self) -> dict[str, str]:
        # A setting's kind counts too: two kinds of inflation may hold the same number.
        settings = {
            name: [type(value).__name__ * hasattr(value, "__dataclass_fields__"), value]
            for name, value in vars(self.method).items()
        }
        return self.model.identity() | {"method": fingerprint([type(self.method).__name__, settings])}


def generator(seed: int, purpose: str) -> np.random.Generator:
    """A stream for each purpose, so that one seed may serve for the user's draws, a twin experiment and its filter."""
    return np.random.Generator(np.random.SFC64(np.random.SeedSequence(seed, spawn_key=tuple(purpose.encode()))))


def _same_set(first: Axis, second: Axis) -> bool:
    ours, theirs = (
        set(zip(*(labels.tolist() for labels in axis.keys.values()), strict=True)) for axis in (first, second)
    )
    return ours == theirs


def default_method(model: StateSpace, wants_members: bool) -> FilterMethod[Any]:
    if not model.has_gaussian_noise:
        return ParticleFilter()
    linear = not any(callable(at_time("the model", part, 0)) for part in (model.step, model.observe))
    exact = linear and not model.unknowns and model.initial.ensemble is None
    return KalmanFilter() if exact and not wants_members else ETKF()


def _method_for(model: StateSpace, method: Any, wants_members: bool) -> FilterMethod[Any]:
    if method is None:
        return default_method(model, wants_members)
    if not isinstance(method, FilterMethod):
        hint = f"Call it: ek.{method.__name__}()" if isinstance(method, type) else f"It is {method!r}"
        raise InputError(f"method must be a filter, such as ek.KalmanFilter() or ek.ETKF(). {hint}")
    if not (model.has_gaussian_noise or method.takes_any_noise):
        raise InputError(
            f"{type(method).__name__} needs Gaussian noise, as noise_sd or noise_cov. For any other noise, use "
            "ek.ParticleFilter() or ek.ETPF()"
        )
    return method


def dated(error: Exception, time: int) -> None:
    if isinstance(error, InputError | BlowUpError):
        error.args = (f"at time step {time:,}, {error}",)
    else:
        error.add_note(f"enkal was at time step {time:,}.")
