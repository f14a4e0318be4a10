"""A state that moves in time, and how it is observed."""

import copy
from typing import Any

import numpy as np

from enkal.errors import InputError
from enkal.filters.model.angles import Angles
from enkal.filters.model.control import Control
from enkal.filters.model.initial import Initial
from enkal.filters.model.labels import in_order, in_time_order, labels_along, noise_in_order
from enkal.filters.model.operators import Operator, Transition
from enkal.filters.model.sensor import DistributionSensor, Sensor, gaussian_noise
from enkal.filters.model.varying import Varying, at_time
from enkal.linalg.backend import Array, Flags, Floats, host_floats, is_foreign
from enkal.linalg.localization.neighbours import lengths, positions
from enkal.linalg.roots import stated_root
from enkal.problem.fingerprint import fingerprint
from enkal.problem.labels import Axis, axes_of
from enkal.problem.likelihoods.noise import Noise
from enkal.problem.priors.distributions import is_distribution
from enkal.problem.priors.prior import Prior


class StateSpace:
    """The model x[t] = step(x[t - 1]) + control u[t] + model noise and y[t] = observe(x[t]) + noise.

    These are (2.30) and (2.31) of Weissmann (2020). `step`, `observe`, their Jacobians, `control`, any noise and
    `observed_coords` may each be a `Varying`. Parts that are pandas or xarray objects are matched by label.

    Args:
        step: A matrix (dense or sparse), a number, or a function from (members, state) to (members, state).
        observe: The same, to (members, data). The number 1 observes every variable.
        initial: The state one step before the first observation. It is a SciPy distribution or a list of them, an
            ensemble of shape (members, state), or a vector that is known exactly. An ensemble from another library
            that follows the Array API stays on its device.
        noise_sd: The observations' standard deviation, a number or one for each datum. Zero is an exact measurement.
        noise_cov: In place of `noise_sd`: variances, a covariance matrix, `BlockDiagonal` or `LowRank`.
        noise: In place of either, for particle filters: a `Noise` with known settings, such as `Noise.poisson()`.
        model_sd: The standard deviation of the noise that each step adds, a number or one for each variable.
        model_cov: In place of `model_sd`: variances, a `LowRank` or a covariance matrix, which may be singular.
        control: A matrix of (state, inputs), or a number, through which known `inputs` push the state at each step.
        angles: The variables that wrap around: a dict from each one's index or label to its full turn, such as 360,
            or to its range, such as (-180, 180).
        observed_angles: The same for the data. If `observe` is a matrix or a number, it follows from `angles`.
        parameters: The prior of unknown parameters, as in `Problem`. They are estimated along with the state.
            `step` and `observe`, where they are functions, then get each member's values as a second argument.
        parameter_drift: How far the parameters wander in a step, as a share of their prior standard deviation.
        stochastic: Whether `step` makes random draws of its own. It then gets a NumPy `Generator` as its last argument.
        coords: Each variable's position, (state,) or (state, axes), for `LETKF`.
        observed_coords: Each datum's position. It is `coords` if `observe` is a number.
        period: The length after which coordinates wrap around: a number, or a list with None for an open axis.
        step_jacobian: A function from one state to the (state, state) derivative of `step`, in place of differences.
        observe_jacobian: The same for `observe`, giving (data, state).
    """

    def __init__(
        self,
        step: Any,
        observe: Any,
        *,
        initial: Any,
        noise_sd: Any = None,
        noise_cov: Any = None,
        noise: Any = None,
        model_sd: Any = None,
        model_cov: Any = None,
        control: Any = None,
        angles: Any = None,
        observed_angles: Any = None,
        parameters: Any = None,
        parameter_drift: Any = 0.0,
        stochastic: bool = False,
        coords: Any = None,
        observed_coords: Any = None,
        period: Any = None,
        step_jacobian: Any = None,
        observe_jacobian: Any = None,
    ) -> None:
        if model_sd is not None and model_cov is not None:
            raise InputError("give at most one of model_sd (standard deviations) and model_cov (a covariance)")
        if parameters is not None and (step_jacobian is not None or observe_jacobian is not None):
            raise InputError("Jacobians cannot be given with parameters. Leave them out, and differences are used")
        if parameters is not None and not any(callable(part) or _varies(part) for part in (step, observe)):
            raise InputError("step and observe are both matrices, so nothing would use the parameters")
        self.step, self.observe, self.stochastic = step, observe, stochastic
        self.initial = Initial(initial)
        self.size = self.initial.size
        self.parameters = None if parameters is None else Prior(parameters)
        if self.parameters is not None and self.parameters.members is not None:
            raise InputError("parameters must be distributions, not Draws")
        self.unknowns = 0 if self.parameters is None else self.parameters.size
        """The number of the parameters' normal scores. Filters carry them after the state's own variables."""
        if not self.unknowns and np.any(parameter_drift):
            raise InputError("parameter_drift is given, but there are no parameters")
        self._drift = stated_root("parameter_drift", parameter_drift, self.unknowns).sd
        still = np.arange(self.unknowns) if self._drift is None else np.flatnonzero(self._drift == 0)
        self.constants = still - self.unknowns
        """The columns of parameters that do not drift, counted from the end."""
        self._noise = _stated_noise({"noise_sd": noise_sd, "noise_cov": noise_cov, "noise": noise})
        self._model_noise = ("model_sd", model_sd) if model_cov is None else ("model_cov", model_cov)
        _refuse_priors(self._noise[1], self._model_noise[1])
        self.has_gaussian_noise = noise is None
        self._jacobians = {"step": step_jacobian, "observe": observe_jacobian}
        self.state_labels, self.data_labels = _labels(initial, step, observe)
        self.control = None if control is None else Control(control, self.size, self.state_labels)
        self._angles = Angles.stated("angles", angles, self.size, self.state_labels)
        self.angles = self._angles and self._angles.padded(self.unknowns)
        """With a column for each of the parameters' scores too."""
        self._observed_angles = observed_angles
        self.coords = None
        if coords is not None:
            self.coords = positions("coords", _rows_in_order("coords", coords, self.state_labels), self.size)
            lengths("period", period, self.coords.shape[1])
        self.period = period
        self._observed_coords = self.coords if observed_coords is None and np.isscalar(observe) else observed_coords
        self.steady_observe = not _varies(observe, observe_jacobian)
        self.steady_sensor = self.steady_observe and not _varies(self._noise[1], observed_coords)
        self.steady_transition = not _varies(step, step_jacobian, self._model_noise[1])
        self._transition: Transition | None = None
        if self.steady_transition:
            self._transition = self.transition(0)
        self._observe = self._operator("observe", observe, 0) if self.steady_observe else None

    def for_series(self, data: Axis | None, times: Axis | None = None) -> "StateSpace":
        """This model with its parts in the order of observations that have these labels."""
        if times is None and data is self.data_labels:
            return self

        def timed(name: str, part: Any) -> Any:
            return Varying(in_time_order(name, part.source, times)) if isinstance(part, Varying) else part

        model = copy.copy(self)
        model.data_labels = data or self.data_labels
        model.step, model.observe = timed("step", self.step), timed("observe", self.observe)
        model._noise, model._model_noise = (
            (name, timed(name, part)) for name, part in (self._noise, self._model_noise)
        )
        model._observed_coords = timed("observed_coords", self._observed_coords)
        model.control = self.control and Control(timed("control", self.control.given), self.size, self.state_labels)
        model._observe = self._observe and model._operator("observe", self.observe, 0)
        return model

    def checked_inputs(self, inputs: Any, times: int | None) -> Floats | None:
        """A row for each of `times` time steps, or for one if that is None. None if the model has no control."""
        if self.control is None and inputs is not None:
            raise InputError("inputs are given, but the model has no control. Give StateSpace a control matrix")
        return None if self.control is None else self.control.inputs(inputs, times)

    def pushes(self, first_time: int, inputs: Floats) -> Floats:
        """What rows of checked inputs add to the state, from time step `first_time` on."""
        assert self.control is not None
        return self.control.pushes(first_time, inputs)

    def transition(self, time: int) -> Transition:
        """What leads to time step `time`. It is one object for as long as the model does not change."""
        if self._transition is not None:
            return self._transition
        step, (name, stated) = self._operator("step", self.step, time), self._model_noise
        noise = stated_root(name, noise_in_order(name, at_time(name, stated, time), self.state_labels), self.size)
        if self.unknowns:
            noise = noise.extended(self.size, np.zeros(self.unknowns) if self._drift is None else self._drift)
        return Transition(step, noise)

    def sensor(self, time: int, observed: Flags, model: Array) -> Sensor:
        """How the `observed` data of time step `time` come about, in arrays like `model`."""
        (name, stated), observe, labels = self._noise, self.observer(time), self.data_labels
        stated, angles = at_time(name, stated, time), self._data_angles(observe, len(observed))
        if not self.has_gaussian_noise:
            settings = _known_settings(stated)
            settings = {key: noise_in_order(f"{key} of noise", value, labels) for key, value in settings.items()}
            return DistributionSensor(observe, stated, settings, observed, angles)
        noise, exact = gaussian_noise(name, noise_in_order(name, stated, labels), observed, model)
        coords = _rows_in_order("observed_coords", at_time("observed_coords", self._observed_coords, time), labels)
        return Sensor(observe, noise, observed, coords, angles, exact)

    def _data_angles(self, observe: Operator, width: int) -> Angles | None:
        if self._observed_angles is not None:
            return Angles.stated("observed_angles", self._observed_angles, width, self.data_labels)
        if self._angles is None:
            return None
        if not observe.linear:
            raise InputError(
                "the state has angles and observe is a function, so give observed_angles, or {} if no datum is one"
            )
        return self._angles.through(observe.times(1.0 * (self._angles.indices[:, None] == np.arange(self.size))))

    def observer(self, time: int) -> Operator:
        return self._observe or self._operator("observe", self.observe, time)

    def _operator(self, name: str, value: Any, time: int) -> Operator:
        jacobian = at_time(f"{name}_jacobian", self._jacobians[name], time)
        stochastic = self.stochastic and name == "step"
        labels = self.state_labels if name == "step" else self.data_labels, self.state_labels
        return Operator(name, at_time(name, value, time), self.size, self.parameters, stochastic, jacobian, labels)

    def identity(self) -> dict[str, str]:
        """Digests of the parts that are plain data. Functions cannot be compared."""
        parts = {"step": self.step, "observe": self.observe, "coords": self.coords, "parameter_drift": self._drift}
        parts |= dict([self._noise, self._model_noise], period=self.period, observed_coords=self._observed_coords)
        parts |= {"the state's size": self.size, "parameters": self.parameters and self.parameters.identity()}
        others = {"control": self.control and self.control.given, "angles": self._angles}
        others["observed_angles"] = self._observed_angles and list(self._observed_angles.items())
        parts |= {name: part for name, part in others.items() if part is not None}
        return {name: fingerprint(_plain(value)) for name, value in parts.items()}


def _stated_noise(stated: dict[str, Any]) -> tuple[str, Any]:
    given = [(name, value) for name, value in stated.items() if value is not None]
    if len(given) != 1:
        raise InputError(
            "give exactly one of noise_sd (standard deviations), noise_cov (variances or a covariance) and noise "
            "(any distribution)"
        )
    ((name, value),) = given
    if name == "noise":
        _known_settings(at_time(name, value, 0))
    elif isinstance(value, Noise):
        raise InputError(f"{name} holds an ek.Noise. Give it as noise")
    return name, value


def _known_settings(noise: Any) -> dict[str, Any]:
    if not isinstance(noise, Noise):
        raise InputError(f"noise must be an ek.Noise, not a {type(noise).__name__}. Give Gaussian noise as noise_sd")
    if noise.is_elementwise and "correlation" in noise.settings:
        raise InputError("a filter's noise is independent in time. Make an error that lasts a variable of the state")
    _refuse_priors(*noise.settings.values())
    return {name: value if axes_of(value) else host_floats(name, value) for name, value in noise.settings.items()}


def _refuse_priors(*values: Any) -> None:
    if any(map(is_distribution, values)):
        raise InputError("a filter cannot infer a noise level. Give numbers, or estimate them with ek.fit_state_space")


def _labels(initial: Any, step: Any, observe: Any) -> tuple[Axis | None, Axis | None]:
    """Those of the state, from the first part that has any, and those of the data, if `observe` tells them."""
    state = labels_along(initial, -1) or labels_along(step, -1) or labels_along(observe, -1)
    if np.isscalar(observe):
        return state, state
    return state, labels_along(observe, 0) if len(axes_of(observe)) == 2 else None


def _rows_in_order(name: str, places: Any, labels: Axis | None) -> Any:
    return in_order(name, places, labels, None) if len(axes_of(places)) == 2 else in_order(name, places, labels)


def _varies(*values: Any) -> bool:
    return any(isinstance(value, Varying) for value in values)


def _plain(value: Any) -> Any:
    if isinstance(value, Noise):
        return value.settings
    if hasattr(value, "tocoo"):
        return [value.tocoo().coords, value.tocoo().data]
    return "code" if (callable(value) and not is_foreign(value)) or isinstance(value, Varying) else value
