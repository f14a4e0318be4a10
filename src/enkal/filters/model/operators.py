"""A model's parts at one time, as maps of rows that hold a state and then its parameters' normal scores."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from enkal.errors import FailedRunsError, InputError, counted, listing
from enkal.filters.model.angles import Angles
from enkal.filters.model.labels import in_order
from enkal.linalg.backend import Array, Floats, host_floats, is_foreign, like, namespace, to_host
from enkal.linalg.roots import Root
from enkal.problem.labels import Axis, axes_of
from enkal.problem.layout import as_given, by_name
from enkal.problem.priors.prior import Prior


class BlowUpError(FailedRunsError):
    """The state or its outputs stopped being finite. From `assimilate`, `track` holds the time steps before that."""

    track: Any = None


def blown_up(what: str, rows: Array) -> BlowUpError:
    """The error for `rows`, whose square sum is not finite."""
    rows = np.atleast_2d(to_host(rows))
    bad = np.flatnonzero(~(np.abs(rows) < np.sqrt(np.finfo(rows.dtype).max / rows.size)).all(axis=1))
    who = f" for {len(bad):,} of {len(rows):,} members ({listing(bad, len(bad))})" if len(rows) > 1 and bad.size else ""
    return BlowUpError(
        f"{what} blew up{who}, to NaN, infinity or an overflow. The model may need shorter steps of its own, "
        "or the filter may have moved the state to where the model is not defined"
    )


class Operator:
    """`step` or `observe`. It is `linear` if it was given as a matrix or a number.

    `labels` are those of what it gives and of the state, by which any labelled matrix or result is put in order.
    """

    def __init__(
        self,
        name: str,
        given: Any,
        size: int,
        parameters: Prior | None,
        stochastic: bool,
        jacobian: Any,
        labels: tuple[Axis | None, Axis | None],
    ) -> None:
        self._labels = labels
        self._name, self._size, self._parameters, self._stochastic = name, size, parameters, stochastic
        self._function, self._jacobian = given, jacobian
        self._width = size if name == "step" else None
        self.linear = not callable(given)
        if self.linear:
            self._matrix = self._resident = self._checked(name, in_order(name, given, *labels))
        if stochastic and self.linear:
            raise InputError("stochastic=True needs step to be a function. Give a matrix's noise as model_sd")
        if jacobian is not None and (self.linear or not callable(jacobian)):
            raise InputError(f"{name}_jacobian must be a function, and is only for a {name} that is a function")

    def _checked(self, name: str, given: Any) -> Any:
        """The transpose of a user's matrix, or a number."""
        sparse = hasattr(given, "tocsr")
        matrix = given.tocsr().astype(float) if sparse else host_floats(name, given)
        if not np.isfinite(matrix.data if sparse else matrix).all():
            raise InputError(f"{name} holds NaN or infinity")
        if matrix.ndim == 0 or (matrix.shape in ((1,), (1, 1)) and self._size == 1 and not sparse):
            return matrix.item()
        shape = matrix.shape
        matrix = matrix.reshape(1, -1) if matrix.ndim == 1 else matrix
        if matrix.ndim != 2 or matrix.shape[1] != self._size or self._width not in (None, matrix.shape[0]):
            hint = ". Wrap a matrix for each time step in ek.Varying" * (matrix.ndim == 3)
            hint += ". For several variables, initial takes arrays: stats.norm([0, 0], 1)" * (self._size == 1)
            raise InputError(
                f"{name} has shape {shape}, but initial has {counted(self._size, 'variable')}, so it needs the shape "
                f"({self._width or 'data'}, {self._size}){hint}"
            )
        return matrix.T if sparse else matrix.T.copy()

    def times(self, states: Array) -> Array:
        """A linear operator's product with rows that hold no parameters."""
        matrix = self._matrix
        if type(matrix) is float:
            return states * matrix
        if type(states) is np.ndarray:
            return states.dot(matrix) if type(matrix) is np.ndarray else states @ matrix
        if hasattr(matrix, "tocsr"):
            raise InputError(f"a sparse {self._name} needs a NumPy ensemble. Give it as a function")
        if type(self._resident) is not type(states):
            self._resident = like(matrix, states)
        return states @ like(self._resident, states)

    def __call__(self, rows: Array, rng: np.random.Generator | None = None) -> Array:
        states = rows if self._parameters is None else rows[:, : self._size]
        if self.linear:
            return like(self.times(states), rows)
        # A copy, because a function may well work in place.
        arguments = [states.copy() if type(states) is np.ndarray else namespace(states).asarray(states, copy=True)]
        if self._parameters is not None:
            values = by_name("parameters", self._parameters.values(to_host(rows[:, self._size :])))
            arguments.append(as_given({key: like(value, rows) for key, value in values.items()}))
        result = self._function(*arguments, rng) if self._stochastic else self._function(*arguments)
        if type(result) is not np.ndarray or result.dtype != np.float64:
            if len(axes_of(result)) == 2:
                result = in_order(f"the result of {self._name}", result, self._labels[0])
            foreign = is_foreign(result) and is_foreign(rows)
            result = result if foreign else host_floats(f"the result of {self._name}", result, keep_float32=True)
        result, members = like(result, rows), rows.shape[0]
        if result.shape == (members,) and self._width in (None, 1):
            return result[:, None]
        if result.ndim != 2 or result.shape[0] != members or self._width not in (None, result.shape[1]):
            raise InputError(
                f"{self._name} returned shape {tuple(result.shape)} for states of shape {tuple(states.shape)}. "
                f"It must return ({members}, {self._width or 'data'}), a row for each member"
            )
        return result

    def linearised(self, mean: Floats, root: Floats, angles: Angles | None) -> tuple[Floats, Floats]:
        """The value at `mean`, and `root` times the transposed derivative there (Weissmann 2020, 2.3.5).

        `angles` are those among the values, which a function may wrap.
        """
        if self.linear:
            if self._parameters is None:
                return self.times(mean), self.times(root)
            return self.times(mean[: self._size]), self.times(root[:, : self._size])
        if self._jacobian is not None:
            value = self(mean[None])[0]
            name = f"{self._name}_jacobian"
            jacobian = np.atleast_2d(host_floats(name, in_order(name, self._jacobian(mean.copy()), *self._labels)))
            if jacobian.shape != (len(value), len(mean)):
                raise InputError(f"{self._name}_jacobian returned {jacobian.shape}, not {(len(value), len(mean))}")
            return value, root @ jacobian.T
        # Each difference is small beside the variable's spread, yet large beside its round-off.
        sd = np.linalg.norm(root, axis=0)
        varied = np.flatnonzero(sd)
        points = np.tile(mean, (len(varied) + 1, 1))
        at = (np.arange(1, len(points)), varied)
        points[at] += np.maximum(1e-6 * sd, 1.5e-8 * np.abs(mean))[varied]
        values = self(points)
        changes = values[1:] - values[0]
        if angles is not None and changes.shape[1] <= len(angles.turn):
            changes = angles.shortest(changes)
        return values[0].copy(), (root[:, varied] / (points[at] - mean[varied])) @ changes

    def term_sizes(self, sizes: Floats) -> Floats | float:
        """How large the terms of each value are, for a state's variables of these sizes. It is 0 if unknown."""
        if not self.linear:
            return 0.0
        return (
            sizes[: self._size] * abs(self._matrix)
            if type(self._matrix) is float
            else sizes[: self._size] @ abs(self._matrix)
        )


@dataclass(frozen=True, eq=False)
class Transition:
    step: Operator
    noise: Root

    def moved(self, members: Array, rng: np.random.Generator) -> Array:
        """Each member one step on, with its own draw of the noise: (2.44) of Weissmann (2020)."""
        moved = self.step(members, rng)
        if moved.shape[1] < members.shape[1]:
            moved = namespace(moved).concat([moved, members[:, moved.shape[1] :]], axis=1)
        return self.noise.added(moved, rng)
