"""Estimates of the state at a run of time steps."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from enkal.errors import InputError
from enkal.filters.methods.members import Members
from enkal.filters.methods.method import Belief
from enkal.filters.model.angles import Angles
from enkal.filters.model.labels import in_order
from enkal.filters.model.state_space import StateSpace
from enkal.linalg.backend import Floats, host_floats
from enkal.problem.labels import Axis, axes_of
from enkal.problem.layout import Values, as_given, by_name


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Estimates:
    """Every array has a row for each time step.

    Attributes:
        mean: (times, state).
        sd: (times, state).
        parameter_mean: Shaped like the model's `parameters`, with a leading axis, or None if it has none.
        parameter_sd: The same.
        ensembles: (times, members, state), if they were kept.
        weights: (times, members), if the ensembles were kept.
        state_labels: Those of the state's variables, if the model has any.
        angles: Which variables are angles. Their means and members lie within their range.
    """

    mean: Floats
    sd: Floats
    parameter_mean: Values = None
    parameter_sd: Values = None
    ensembles: Floats | None = None
    weights: Floats | None = None
    state_labels: Axis | None = None
    angles: Angles | None = None

    @property
    def spread(self) -> Floats:
        """At each time, the root mean square of `sd`: the error that the filter believes it makes."""
        return _root_mean_square(self.sd)

    def rmse(self, truth: Any) -> Floats:
        """At each time, the root mean square error against a known `truth`, such as a twin experiment's."""
        errors = self.mean - self.checked_truth(truth)
        return _root_mean_square(errors if self.angles is None else self.angles.shortest(errors))

    def checked_truth(self, truth: Any) -> Floats:
        """`truth` in the shape and the order of `mean`."""
        truth = host_floats("truth", in_order("truth", truth, self.state_labels) if len(axes_of(truth)) == 2 else truth)
        if (truth[:, None] if truth.ndim == 1 else truth).shape != self.mean.shape:
            raise InputError(f"truth has shape {truth.shape}, but the estimates have {self.mean.shape}")
        return truth.reshape(self.mean.shape)

    def __repr__(self) -> str:
        return f"<Estimates of {self.mean.shape[1]:,} variables at {len(self.mean):,} time steps>"


def _root_mean_square(rows: Floats) -> Floats:
    return np.sqrt(np.vecdot(rows, rows) / rows.shape[1])


def parameter_moments(model: StateSpace, belief: Belief) -> tuple[Values, Values]:
    """The parameters' mean and standard deviation, in the user's units."""
    if model.parameters is None:
        return None, None
    scores, weights = belief.cloud(model.size)
    means, sds = {}, {}
    for key, values in by_name("parameters", model.parameters.values(scores)).items():
        rows = values.reshape(len(values), -1)
        mean = weights @ rows
        means[key], sds[key] = (
            part.reshape(values.shape[1:])[()] for part in (mean, (weights @ (rows - mean) ** 2) ** 0.5)
        )
    return as_given(means), as_given(sds)


class EstimateRows:
    """Fills the fields of `Estimates`, a row at a time."""

    def __init__(self, model: StateSpace, times: int, keep_ensembles: bool) -> None:
        self._model, self._times, self._keep = model, times, keep_ensembles
        self._mean, self._sd = np.empty((2, times, model.size + model.unknowns))
        self._extras: dict[tuple[str, str], Floats] = {}

    @staticmethod
    def numbers_each(model: StateSpace, belief: Belief, keep_ensembles: bool) -> int:
        """How many a row takes."""
        members = belief.members.shape[0] if keep_ensembles and isinstance(belief, Members) else 0
        return (2 + members) * model.size

    def write(self, row: int, belief: Belief) -> None:
        self._mean[row], self._sd[row] = belief.moments()
        if self._model.unknowns:
            for name, values in zip(
                ("parameter_mean", "parameter_sd"), parameter_moments(self._model, belief), strict=True
            ):
                for key, value in by_name(name, values).items():
                    self._write(name, key, row, value)
        if self._keep and isinstance(belief, Members):
            points, weights = belief.cloud(0)
            self._write("ensembles", "", row, points[:, : self._model.size])
            self._write("weights", "", row, weights)

    def write_moments(self, rows: slice, means: Floats, sds: Floats) -> None:
        """For a model without parameters."""
        self._mean[rows], self._sd[rows] = means, sds

    def _write(self, name: str, key: str, row: int, value: Floats) -> None:
        if (name, key) not in self._extras:
            self._extras[name, key] = np.empty((self._times, *value.shape), value.dtype)
        self._extras[name, key][row] = value

    def fields(self, rows: int) -> dict[str, Any]:
        """Of the first `rows` time steps."""
        named: dict[str, dict[str, Floats]] = {}
        for (name, key), array in self._extras.items():
            named.setdefault(name, {})[key] = array[:rows]
        size = self._model.size
        fields: dict[str, Any] = {"mean": self._mean[:rows, :size], "sd": self._sd[:rows, :size]}
        fields |= {name: as_given(arrays) for name, arrays in named.items()}
        if (angles := self._model.angles) is not None:
            fields |= {name: angles.wrapped(fields[name]) for name in ("mean", "ensembles") if name in fields}
        return fields | {"state_labels": self._model.state_labels, "angles": angles}
