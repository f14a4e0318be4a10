"""Matching a state-space model's parts to the labels of its state, its data and its time steps."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from enkal.errors import InputError
from enkal.linalg.backend import host_floats
from enkal.problem.labelled_data import aligned_noise
from enkal.problem.labels import Axis, Labelled, axes_of, is_a
from enkal.problem.layout import UNNAMED, Layout
from enkal.problem.matching import places_of


def labels_along(value: Any, at: int) -> Axis | None:
    """Those of one axis of `value`, if it has any but pandas' own numbers."""
    axes = axes_of(value)
    return axes[at] if axes and axes[at].keys and not axes[at].is_numbering else None


def as_labelled(value: Any) -> Any:
    """A dict of numbers as a vector with their names as labels."""
    return Labelled(list(value.values()), (Axis.of({"": list(value)}),)) if isinstance(value, Mapping) else value


def in_order(name: str, value: Any, *wanted: Axis | None) -> Any:
    """A labelled array with its last axes in the order of the `wanted` labels. Anything else is left as it is."""
    given = axes_of(value)
    if not given:
        return value
    array = host_floats(name, value)
    for at, labels in zip(range(-1, -len(given) - 1, -1), reversed(wanted), strict=False):
        if labels is not None and (places := places_of(name, labels, given[at])) is not None:
            if len(places) < array.shape[at]:
                raise InputError(f"{name} has {array.shape[at]:,} labels along an axis that needs {len(places):,}")
            array = array.take(places, at)
    return array


def noise_in_order(name: str, noise: Any, labels: Axis | None) -> Any:
    """Standard deviations or a covariance, in any of their forms."""
    if labels is None or noise is None:
        return noise
    layout = Layout({UNNAMED: (labels.size,)}, "", {UNNAMED: (labels,)})
    return aligned_noise(name, as_labelled(noise), layout)


def in_time_order(name: str, rows: Any, times: Axis | None) -> Any:
    """Labelled rows, one for each time step, in the order of the observations. Later ones follow, for a forecast."""
    if times is None or (own := labels_along(rows, 0)) is None or (places := places_of(name, times, own)) is None:
        return rows
    if (np.diff(places) > 0).all():
        places = np.concatenate([places, np.arange(places[-1] + 1, len(rows))])
    return rows[places] if is_a(rows, "xarray", "DataArray") else rows.iloc[places]
