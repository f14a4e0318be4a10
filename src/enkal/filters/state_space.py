"""A state that moves in time, and how it is observed."""

from typing import Any

import numpy as np

from enkal.errors import InputError
from enkal.filters.initial import Initial
from enkal.filters.operators import Operator, Sensor, Transition
from enkal.filters.varying import Varying, at_time
from enkal.linalg.backend import Array, Flags, is_foreign
from enkal.linalg.localization.neighbours import lengths, positions
from enkal.linalg.noise import given_noise, noise_covariance
from enkal.linalg.roots import stated_root
from enkal.problem.fingerprint import fingerprint
from enkal.problem.priors.distributions import is_distribution
from enkal.problem.priors.prior import Prior


class StateSpace:
    """The model x[t] = step(x[t - 1]) + model noise and y[t] = observe(x[t]) + noise.

    These are (2.30) and (2.31) of Weissmann (2020). `step`, `observe`, their Jacobians, both kinds of noise and
    `observed_coords` may each be a `Varying`.

    Args:
        step: A matrix (dense or sparse), a number, or a function from (members, state) to (members, state).
        observe: The same, to (members, data). The number 1 observes every variable.
        initial: The state one step before the first observation. It is a SciPy distribution or a list of them, an
            ensemble of shape (members, state), or a vector that is known exactly. An ensemble from another library
            that follows the Array API stays on its device.
        noise_sd: The observations' standard deviation, a number or one for each datum.
        noise_cov: In place of `noise_sd`: variances, a covariance matrix, `BlockDiagonal` or `LowRank`.
        model_sd: The standard deviation of the noise that each step adds, a number or one for each variable.
        model_cov: In place of `model_sd`: variances, a `LowRank` or a covariance matrix, which may be singular.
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
        model_sd: Any = None,
        model_cov: Any = None,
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
        self._noise = given_noise(noise_sd, noise_cov)
        if any(map(is_distribution, (noise_sd, noise_cov, model_sd, model_cov))):
            raise InputError("a filter cannot infer a noise level. Give numbers, and compare them by log_likelihood")
        self._model_noise = ("model_sd", model_sd) if model_cov is None else ("model_cov", model_cov)
        self._jacobians = {"step": step_jacobian, "observe": observe_jacobian}
        self.coords = None if coords is None else positions("coords", coords, self.size)
        self.period = period
        if self.coords is not None:
            lengths("period", period, self.coords.shape[1])
        self._observed_coords = self.coords if observed_coords is None and np.isscalar(observe) else observed_coords
        self.steady_sensor = not _varies(observe, observe_jacobian, self._noise[1], observed_coords)
        self._transition: Transition | None = None
        if not _varies(step, step_jacobian, self._model_noise[1]):
            self._transition = self.transition(0)
        self._observe = None if _varies(observe, observe_jacobian) else self._operator("observe", observe, 0)

    def transition(self, time: int) -> Transition:
        """What leads to time step `time`. It is one object for as long as the model does not change."""
        if self._transition is not None:
            return self._transition
        step, (name, stated) = self._operator("step", self.step, time), self._model_noise
        noise = stated_root(name, at_time(name, stated, time), self.size)
        if self.unknowns:
            noise = noise.extended(self.size, np.zeros(self.unknowns) if self._drift is None else self._drift)
        return Transition(step, noise)

    def sensor(self, time: int, observed: Flags, model: Array) -> Sensor:
        """How the `observed` data of time step `time` come about, in arrays like `model`."""
        name, stated = self._noise
        return Sensor(
            self.observer(time),
            noise_covariance(name, at_time(name, stated, time), observed, model),
            observed,
            at_time("observed_coords", self._observed_coords, time),
        )

    def observer(self, time: int) -> Operator:
        return self._observe or self._operator("observe", self.observe, time)

    def _operator(self, name: str, value: Any, time: int) -> Operator:
        jacobian = at_time(f"{name}_jacobian", self._jacobians[name], time)
        stochastic = self.stochastic and name == "step"
        return Operator(name, at_time(name, value, time), self.size, self.parameters, stochastic, jacobian)

    def identity(self) -> dict[str, str]:
        """Digests of the parts that are plain data. Functions cannot be compared."""
        parts = {"step": self.step, "observe": self.observe, "coords": self.coords, "parameter_drift": self._drift}
        parts |= dict([self._noise, self._model_noise], period=self.period, observed_coords=self._observed_coords)
        parts |= {"the state's size": self.size, "parameters": self.parameters and self.parameters.identity()}
        return {name: fingerprint(_plain(value)) for name, value in parts.items()}


def _varies(*values: Any) -> bool:
    return any(isinstance(value, Varying) for value in values)


def _plain(value: Any) -> Any:
    if hasattr(value, "tocoo"):
        return [value.tocoo().coords, value.tocoo().data]
    return "code" if (callable(value) and not is_foreign(value)) or isinstance(value, Varying) else value
