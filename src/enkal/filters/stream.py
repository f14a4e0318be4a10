"""A filter that takes its data one observation at a time. `assimilate` is a loop around it."""

import copy
from dataclasses import asdict
from typing import Any

import numpy as np

from enkal import archive
from enkal.core.verdict import Verdict
from enkal.errors import InputError, chosen_seed, whole_number
from enkal.filters.estimates import EstimateRows, Estimates, parameter_moments
from enkal.filters.health import Health
from enkal.filters.methods.ensemble_kalman import ETKF
from enkal.filters.methods.gaussian import Gaussian
from enkal.filters.methods.kalman import KalmanFilter
from enkal.filters.methods.members import Members
from enkal.filters.methods.method import FilterMethod, Innovation
from enkal.filters.methods.particle import Particles
from enkal.filters.observations import observation
from enkal.filters.operators import BlowUpError, Sensor
from enkal.filters.state_space import StateSpace
from enkal.filters.varying import at_time
from enkal.linalg.backend import Array, Flags, Floats, namespace, on_device_of, widest
from enkal.linalg.storage.sizes import MOST_TIME_STEPS, checked_size
from enkal.problem.fingerprint import fingerprint
from enkal.problem.layout import Values

_MOST_SENSORS = 8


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

    def predict(self) -> None:
        """Moves the estimate on by one time step."""
        with np.errstate(all="ignore"):
            self.advance()

    def update(self, y: Any) -> Innovation | None:
        """Conditions the estimate on this time step's observation. NaN, or None for all of it, means not observed.

        Returns how the observation compared with its forecast, or None if nothing was observed.
        """
        if self._updated:
            raise InputError(
                "call predict() before each update(): initial is the state one step before the first observation, "
                "and a time step takes one observation"
            )
        data, observed = observation(y, self.time)
        with np.errstate(all="ignore"):
            return None if data is None else self.condition(data, observed)

    def advance(self) -> None:
        """`predict`, for a caller that has silenced NumPy's warnings."""
        time = self.time + 1
        try:
            self.belief = self._predict(self.model, self.belief, self.model.transition(time), self._rng)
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
        if observed is None:
            return innovation
        residual, sd, ranks = innovation.residual, innovation.sd, innovation.ranks
        ranks = None if ranks is None else sensor.with_gaps(ranks)
        return innovation._replace(residual=sensor.with_gaps(residual), sd=sensor.with_gaps(sd), ranks=ranks)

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
        return self.belief.moments()[0][: self.model.size].copy()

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

    def forecast(self, steps: int, *, keep_ensembles: bool = False) -> Estimates:
        """The next `steps` time steps, with no further data. The filter itself stays where it is."""
        ahead = copy.copy(self)
        ahead._rng = copy.deepcopy(self._rng)
        kept = EstimateRows.numbers_each(self.model, self.belief, keep_ensembles)
        steps = checked_size("steps", steps, 1, MOST_TIME_STEPS, kept)
        recorder = EstimateRows(self.model, steps, keep_ensembles)
        for row in range(steps):
            ahead.predict()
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
        archive.write(path, "filter", content | {"belief": self.belief.saved(), "health": asdict(self._health)})

    @classmethod
    def load(cls, path: archive.PathLike, model: StateSpace, method: FilterMethod[Any] | None = None) -> "Filter":
        """The filter that `save` wrote. The file holds no code, so give the same model and method again."""
        saved = archive.read(path, "filter")
        if method is None and "ensembles" in saved["belief"]:
            method = ETKF()
        loaded = cls(model, method, seed=saved["seed"])
        now, then = loaded._identity(), saved["identity"]
        if different := sorted(name for name in now | then if now.get(name) != then.get(name)):
            raise InputError(f"{path} was saved from another filter. These differ: {', '.join(different)}")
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


def _method_for(model: StateSpace, method: Any, wants_members: bool) -> FilterMethod[Any]:
    if method is None:
        linear = not any(callable(at_time("the model", part, 0)) for part in (model.step, model.observe))
        exact = linear and not model.unknowns and model.initial.ensemble is None
        return KalmanFilter() if exact and not wants_members else ETKF()
    if not isinstance(method, FilterMethod):
        hint = f"Call it: ek.{method.__name__}()" if isinstance(method, type) else f"It is {method!r}"
        raise InputError(f"method must be a filter, such as ek.KalmanFilter() or ek.ETKF(). {hint}")
    return method


def dated(error: Exception, time: int) -> None:
    if isinstance(error, InputError | BlowUpError):
        error.args = (f"at time step {time:,}, {error}",)
    else:
        error.add_note(f"enkal was at time step {time:,}.")
