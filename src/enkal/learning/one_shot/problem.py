"""An inverse problem that is given by an equation and no solver, and the joint problem that stands for it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import stats

from enkal.errors import InputError
from enkal.learning.one_shot.states import NetworkState, as_guess
from enkal.linalg.backend import Floats, host_floats
from enkal.problem.fingerprint import fingerprint
from enkal.problem.layout import UNNAMED, Layout, Values, as_given, by_name, entry_name, member
from enkal.problem.matching import conformed
from enkal.problem.outputs import same_but_for_ones
from enkal.problem.priors.prior import Prior
from enkal.problem.problem import Problem

MOST_UNKNOWNS = 3_000
"""The slopes in all unknowns make a dense matrix, which is factored in every round."""

OFF_CENTRE = 1e-3
"""The start lies this far above the medians, since a state of zeros often has no slope in the parameters."""

_LONE_DATA, _OWN_NAMES = "output", ("residual", "state", "weights")


class OneShotProblem:
    """An equation that ties a state to the parameters, and data on that state. Nothing ever solves the equation.

    Both functions are called here once, to learn their shapes.

    Args:
        residual: `residual(parameters, state)` is zero where the state solves the equation, boundary conditions
            included. It receives what `prior` and `state` look like, and returns an array or a dict of arrays.
        observe: `observe(state)` returns what `data` looks like. If both are arrays, a matrix will do.
        prior: That of the parameters, as for `Problem`, but not `Draws`.
        state: A `NetworkState`. Or, for a state on a grid, an array to start from or a distribution that gives a
            rough centre and size, or a dict of those.
        data: As for `Problem`.
        noise_sd: As for `Problem`, but known.
        noise_cov: As for `Problem`.
        residual_sd: The residual is divided by this before it is penalised: a number, an array or a dict of those.
            By default it is measured, so that the equations' units do not matter.
        vectorized: Whether `residual` and `observe` take a whole batch, with a leading axis of members on every array.
        version: As for `Problem`.
    """

    def __init__(
        self,
        residual: Callable[[Values, Values], Any],
        observe: Any,
        *,
        prior: Any,
        state: Any,
        data: Any,
        noise_sd: Any = None,
        noise_cov: Any = None,
        residual_sd: Any = None,
        vectorized: bool = False,
        version: str | None = None,
    ) -> None:
        if not callable(residual):
            raise InputError(f"residual must be a function of (parameters, state), not a {type(residual).__name__}")
        reduced = Problem(None, prior=prior, data=data, noise_sd=noise_sd, noise_cov=noise_cov, version=version)
        if reduced.likelihood.unknown_sds:
            raise InputError("one-shot inversion cannot infer an unknown noise_sd. Give it as a number")
        network = state if isinstance(state, NetworkState) else None
        guess = Prior(network.guess if network else as_guess("state", state))
        if reduced.prior.members or guess.members:
            raise InputError("one-shot inversion takes no Draws. Give a distribution or a random field")
        if (unknowns := reduced.prior.size + guess.size) > MOST_UNKNOWNS:
            raise InputError(
                f"the parameters and the state have {unknowns:,} unknowns, and at most {MOST_UNKNOWNS:,} are allowed. "
                "Use a coarser grid, fewer modes or a NetworkState"
            )
        self.joint = Joint(Model(residual, observe, network, bool(vectorized)), reduced, guess, residual_sd)


def prefixed(prefix: str, named: Mapping[str, Any]) -> dict[str, Any]:
    return {f"{prefix}.{key}" if key else prefix: value for key, value in named.items()}


def under(prefix: str, named: Mapping[str, Any]) -> dict[str, Any]:
    """The entries that `prefixed` made, by their own names."""
    return {key.partition(".")[2]: value for key, value in named.items() if key.partition(".")[0] == prefix}


@dataclass(frozen=True, eq=False)
class Model:
    """F of Weissmann (2020), 7.2.1: from the parameters and the state's unknowns to the outputs and the residual."""

    residual: Callable[[Values, Values], Any]
    observe: Any
    network: NetworkState | None
    vectorized: bool

    def __call__(self, point: dict[str, Floats]) -> dict[str, Any]:
        state = self.state(point)
        observed = self._observed(as_given({key: field.copy() for key, field in state.items()}))  # either may write
        outputs = dict(observed) if isinstance(observed, Mapping) else {_LONE_DATA: observed}
        residual = self.residual(as_given(under("parameter", point)), as_given(state))
        return outputs | prefixed("residual", by_name("residual's output", residual))

    def state(self, point: dict[str, Floats]) -> dict[str, Floats]:
        """A network's values are moved by any "offset", as a share of each field's largest value."""
        if self.network is None:
            return under("state", point)
        fields = self.network(point["weights"] if self.vectorized else point["weights"][None])
        for key, offset in under("offset", point).items():
            size = np.abs(fields[key]).max(axis=tuple(range(1, fields[key].ndim)), keepdims=True)
            fields[key] = fields[key] + offset * np.where(size > 0, size, 1)
        return fields if self.vectorized else member(fields, 0)

    def _observed(self, state: Values) -> Any:
        if callable(self.observe):
            return self.observe(state)
        shape: Any = getattr(self.observe, "shape", ())
        if isinstance(state, dict) or len(shape) != 2:
            raise InputError("observe must be a function of the state, or a matrix if the state is one array")
        rows = state.reshape(len(state), -1) if self.vectorized else state.ravel()
        if rows.shape[-1] != shape[1]:
            raise InputError(f"observe has {shape[1]} columns, but the state has {rows.shape[-1]} values")
        return (self.observe @ rows.T).T


class Joint(Problem):
    """The problem that is run. Its data are the user's, then zeros for the residual, and the method weighs them.

    Its coordinates are the scores of the `parameters`, then those of the state, which make `unknowns` in all. Offsets
    to a network's values follow. They stay at zero except to measure how the equation depends on those values.
    `reduced` holds the user's own prior, data and noise.
    """

    def __init__(self, model: Model, reduced: Problem, guess: Prior, residual_sd: Any) -> None:
        self.model, self.reduced = model, reduced
        self.parameters, self.unknowns = reduced.prior.size, reduced.prior.size + guess.size
        entries = prefixed("parameter", reduced.prior.entries)
        entries |= prefixed("weights" if model.network else "state", guess.entries)
        observations = reduced.observations
        data = by_name("data", observations.layout.labelled(observations.flat))
        if taken := [key for key in data if key.partition(".")[0] in _OWN_NAMES]:
            raise InputError(f"data has the key {taken[0]!r}, which the result uses for its own. Rename it")
        shapes, self.equations = self._shapes(Prior(entries))
        if model.network and self.parameters + Layout(shapes, "state").size <= MOST_UNKNOWNS:
            entries |= prefixed("offset", {key: stats.norm(np.zeros(shape)) for key, shape in shapes.items()})
        zeros = prefixed("residual", {key: np.zeros(shape) for key, shape in self.equations.shapes.items()})
        data = {key or _LONE_DATA: array for key, array in data.items()} | zeros
        super().__init__(
            model, prior=entries, data=data, noise_sd=1.0, vectorized=model.vectorized, version=reduced.version
        )
        self.residual_sd = None if residual_sd is None else _flat_sd(residual_sd, self.equations)

    def _shapes(self, prior: Prior) -> tuple[dict[str, tuple[int, ...]], Layout]:
        """Those of the state and of the residual, from one call."""
        lead = (1,) * self.model.vectorized
        point = prior.values(OFF_CENTRE * np.random.default_rng(0).uniform(1, 2, (1, prior.size)))
        point = point if lead else member(point, 0)
        with np.errstate(all="ignore"):
            state, returned = self.model.state(point), self.model(point)
        for key, shape in self.reduced.observations.layout.shapes.items():
            name = entry_name("observe's output", key)
            if (key or _LONE_DATA) not in returned:
                raise InputError(
                    f"observe must return {f'a dict with the key {key!r}' if key else 'one array'}, as data is"
                )
            axes = self.reduced.observations.layout.axes[key]
            found = conformed(name, returned[key or _LONE_DATA], axes, shape, *lead).shape
            if not same_but_for_ones(found, lead + shape):
                raise InputError(f"{name} has shape {found[len(lead) :]}, but the data have {shape}")
        shapes = {}
        for key, value in under("residual", returned).items():
            array = host_floats(name := entry_name("residual's output", key), value)
            if array.shape[: len(lead)] != lead or not array.size:
                raise InputError(f"{name} has shape {array.shape}. It needs values{', members first' * len(lead)}")
            shapes[key] = array.shape[len(lead) :]
        return {key: array.shape[len(lead) :] for key, array in state.items()}, Layout(shapes, "residual")

    def parts(self, outputs: Floats) -> tuple[Floats, Floats]:
        """From rows of outputs: the whitened misfit to the data, and the equation's residual in the user's units."""
        observations = self.reduced.observations
        return self.reduced.likelihood.residuals(outputs), outputs[
            :, observations.layout.size : self.observations.layout.size
        ]

    def padded(self, unknowns: Floats) -> Floats:
        """Rows of coordinates, with no offsets."""
        return np.pad(unknowns, ((0, 0), (0, self.prior.size - self.unknowns)))

    @property
    def fields(self) -> dict[str, slice]:
        """The coordinates of each field of a state on a grid."""
        return under("state", self.prior.scored.slices)

    @cached_property
    def augmented(self) -> Problem:
        """The system (7.35) as an optimiser sees it: whitened misfit, residual and scores, all of which should be 0."""
        rows = self.reduced.observations.size + self.equations.size + self.unknowns
        return Problem(None, prior=stats.norm(np.zeros(self.unknowns)), data=np.zeros(rows), noise_sd=1.0)

    def fingerprints(self) -> dict[str, str]:
        parts = {"noise": self.reduced.fingerprints()["noise"], "residual_sd": fingerprint(self.residual_sd)}
        return super().fingerprints() | parts


def _flat_sd(given: Any, equations: Layout) -> Floats:
    named = dict(given) if isinstance(given, Mapping) else dict.fromkeys(equations.shapes, given)
    if set(named) != set(equations.shapes):
        found = "one array" if UNNAMED in equations.shapes else f"the keys {list(equations.shapes)}"
        raise InputError(f"residual_sd has the keys {list(named)}, but residual returns {found}")
    parts = []
    for key, shape in equations.shapes.items():
        sd = host_floats(name := entry_name("residual_sd", key), named[key])
        if sd.shape not in ((), shape) or not (np.isfinite(sd) & (sd > 0)).all():
            raise InputError(f"{name} must be a positive number, or an array of them with the residual's shape {shape}")
        parts.append(np.broadcast_to(sd, shape).ravel())
    return np.concatenate(parts)
