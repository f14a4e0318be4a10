"""Known inputs that push the state, such as a thrust or the rain."""

from typing import Any

import numpy as np

from enkal.errors import InputError, counted
from enkal.filters.model.labels import in_order, labels_along
from enkal.filters.model.varying import Varying, at_time
from enkal.linalg.backend import Floats, host_floats
from enkal.problem.labels import Axis


class Control:
    """The matrix B of x[t] = step(x[t - 1]) + B u[t] + model noise. It is a number if u has one value a variable."""

    def __init__(self, given: Any, size: int, state: Axis | None) -> None:
        self.given, self._size, self._state = given, size, state
        first = at_time("control", given, 0)
        self._labels = labels_along(first, 1) if np.ndim(first) == 2 else state if np.ndim(first) == 0 else None
        self._first = self._matrix(first)

    def _matrix(self, given: Any) -> Floats:
        """(inputs, state), or a number."""
        labels = (self._state,) if np.ndim(given) == 1 else (self._state, self._labels)
        matrix = host_floats("control", in_order("control", given, *labels))
        if matrix.ndim and (matrix.ndim > 2 or len(matrix) != self._size):
            raise InputError(f"control has shape {matrix.shape}, but it needs the shape ({self._size}, inputs)")
        if not np.isfinite(matrix).all():
            raise InputError("control holds NaN or infinity")
        return np.atleast_2d(matrix.T) if matrix.ndim else matrix

    def inputs(self, given: Any, times: int | None) -> Floats:
        """A checked row for each of `times` time steps. If that is None, `given` is one step's."""
        if given is None:
            raise InputError("the model has a control, so it needs inputs. Give zeros where nothing acts")
        one_column = times is not None and np.ndim(given) == 1
        rows = host_floats("inputs", given if one_column else in_order("inputs", given, self._labels))
        rows = rows[:, None] if one_column else np.atleast_2d(rows)
        width = len(self._first) if self._first.ndim else self._size
        if rows.ndim != 2 or rows.shape[1] != width or (len(rows) != 1 if times is None else len(rows) < times):
            steps = "" if times is None else f" for each of {counted(times, 'time step')}, any forecast included"
            raise InputError(f"inputs has shape {np.shape(given)}, but control needs {counted(width, 'value')}{steps}")
        if not np.isfinite(rows[:times]).all():
            raise InputError(f"inputs holds NaN or infinity in row {np.argmin(np.isfinite(rows).all(axis=1)):,}")
        return rows[:times]

    def pushes(self, first_time: int, inputs: Floats) -> Floats:
        """What rows of `inputs` add to the state, from time step `first_time` on."""
        if not isinstance(self.given, Varying):
            return inputs.dot(self._first)
        matrices = (self._matrix(at_time("control", self.given, first_time + row)) for row in range(len(inputs)))
        return np.array([row.dot(matrix) for row, matrix in zip(inputs, matrices, strict=True)])
