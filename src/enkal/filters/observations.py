"""The observations that a user gives, checked, with their labels."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from enkal.errors import InputError
from enkal.filters.model.labels import as_labelled, labels_along
from enkal.linalg.backend import Flags, Floats, host_floats
from enkal.problem.labels import Axis, axes_of, named_columns
from enkal.problem.matching import places_of

Observation: TypeAlias = tuple[Floats | None, Flags | None]
"""The values, or None if all are missing, and which are present, or None if all are."""

_UNEVEN = 1.5
"""The longest step between times over the shortest, from which a row must be missing. Months differ by less."""


def observation(value: Any, time: int) -> Observation:
    if value is None:
        return None, None
    name = f"the observation at time step {time:,}"
    data = np.atleast_1d(host_floats(name, value))
    if data.ndim > 1:
        raise InputError(f"{name} has shape {data.shape}. It must be a number or a vector")
    observed = np.isfinite(data)
    count = np.count_nonzero(observed)
    if count < len(data) and np.isinf(data).any():
        raise InputError(f"{name} holds infinity. Mark a value that was not observed with NaN")
    return (None, None) if not count else (data, None if count == len(data) else observed)


def placed(values: Any, own: Axis, labels: Axis) -> Floats:
    """Values whose last axis has their `own` labels, in the order of the model's `labels`, with NaN for the rest."""
    values = host_floats("observations", values)
    if (places := places_of("the model", own, labels)) is None:
        return values
    if len(np.unique(places)) < len(places):
        raise InputError("the observations repeat a label, so they cannot be matched to the model")
    full = np.full((*values.shape[:-1], labels.size), np.nan)
    full[..., places] = values
    return full


@dataclass(frozen=True, eq=False)
class Series:
    """A `table` of (times, data), or else a list of `rows`, which may be None or differ in length."""

    table: Floats | None
    rows: list[Any]
    width: int
    times: Axis | None = None
    labels: Axis | None = None

    def __len__(self) -> int:
        return len(self.rows if self.table is None else self.table)

    def observations(self, steps: slice) -> Iterator[Observation]:
        """Those of some time steps of the table."""
        assert self.table is not None
        observed = np.isfinite(rows := self.table[steps])
        for row, flags, count in zip(rows, observed, observed.sum(axis=1).tolist(), strict=True):
            yield (None, None) if not count else (row, None if count == self.width else flags)

    def first_uneven_time(self) -> int | None:
        """The first row that follows a longer wait than the others, if the rows have times."""
        if (times := _ordered_labels(self.times)) is None or len(times) < 3:
            return None
        waits = np.diff(times).astype(float)
        long = np.flatnonzero(waits >= _UNEVEN * waits.min())
        return int(long[0]) + 1 if long.size else None


def read_series(observations: Any, labels: Axis | None) -> Series:
    """All are checked at once. `labels` are those of the model's data, if it has any."""
    if isinstance(observations, str | Mapping) or not (
        hasattr(observations, "__len__") or hasattr(observations, "shape")
    ):
        kind = type(observations).__name__
        raise InputError(f"observations must be an array or a list with a row for each time step, not a {kind}")
    series = _listed(observations) if isinstance(observations, list | tuple) else _tabled(observations, labels)
    if not len(series):
        raise InputError("observations is empty")
    return series


def _listed(observations: Any) -> Series:
    if any(isinstance(row, Mapping) or axes_of(row) for row in observations):
        rows = [as_labelled(row) for row in observations]
        return Series(None, rows, max(map(np.size, rows)))
    rows = [observation(row, time)[0] for time, row in enumerate(observations)]
    widths = {len(row) for row in rows if row is not None}
    width = max(widths, default=0)
    if len(widths) != 1:
        return Series(None, rows, width)
    return Series(np.array([np.full(width, np.nan) if row is None else row for row in rows]), [], width)


def _tabled(observations: Any, labels: Axis | None) -> Series:
    axes = axes_of(observations)
    if len(axes) == 2 and _is_time(axes[1]) and not _is_time(axes[0]):
        observations = observations.T
    for title, column in (named_columns("observations", observations) or {}).items():
        host_floats(f"the column {title!r} of observations, unless it is made their index,", column)
    table = host_floats("observations", observations)
    if table.ndim not in (1, 2):
        raise InputError(f"observations has shape {table.shape}. It must be (times, data), or (times,)")
    own = labels_along(observations, 1) if table.ndim == 2 else None
    table = table if table.ndim == 2 else table[:, None]
    if own is not None and labels is not None:
        table = placed(table, own, labels)
    for time in np.flatnonzero(np.isinf(table).any(axis=1))[:1]:
        observation(table[time], int(time))
    times = labels_along(observations, 0)
    if (order := _ordered_labels(times)) is not None and (back := np.flatnonzero(~(order[1:] > order[:-1]))).size:
        assert times is not None
        raise InputError(
            f"observations are not in the order of their index: {times.text(back[0] + 1)} follows "
            f"{times.text(back[0])}. Sort them, with one row for each time. If their order is right, use .to_numpy()"
        )
    return Series(table, [], table.shape[1], times, labels or own)


def _is_time(axis: Axis) -> bool:
    return axis.name.lower() == "time" or any(labels.dtype.kind in "Mm" for labels in axis.keys.values())


def _ordered_labels(times: Axis | None) -> Any:
    """The labels if they are times or numbers, but for what is left of pandas' own row numbers."""
    if times is None or len(times.keys) != 1 or times.is_unnamed_integers:
        return None
    (labels,) = times.keys.values()
    return labels if labels.dtype.kind in "iufMm" else None
