"""The groups of data that are left out in turn."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from enkal.errors import InputError
from enkal.explaining.quantities import places, shown_names
from enkal.linalg.backend import Flags, Indices
from enkal.problem.layout import entry_name
from enkal.problem.observations import Observations

_MOST_SINGLY, _STRETCHES = 60, 20
"""The data of one long array are left out in so many stretches, since none of them would be missed by itself."""


def data_groups(observations: Observations, stated: Any, labels: Mapping[str, str]) -> dict[str, Flags]:
    """For each group, which of `observations.flat` it has. By default each key is one or, of one key, each datum."""
    if stated is None:
        found = _usual(observations, labels)
    elif isinstance(stated, Mapping) and all(isinstance(name, str) for name in stated):
        found = {name: _places(entry_name("groups", name), each, observations, labels) for name, each in stated.items()}
    else:
        raise InputError("groups must be a dict with a name for each group of data, such as {'wells': ['A', 'B']}")
    groups = {name: np.isin(np.arange(observations.layout.size), at) for name, at in found.items()}
    for name, marked in groups.items():
        if not (count := np.count_nonzero(marked[observations.positions])):
            raise InputError(f"{entry_name('groups', name)} has no data")
        if count == observations.size:
            raise InputError(f"{entry_name('groups', name)} has all of the data. Without them, the prior is the answer")
    return groups


def _usual(observations: Observations, labels: Mapping[str, str]) -> dict[str, Indices]:
    keys, positions = dict(observations.blocks()), observations.positions
    if len(keys) > 1:
        return {key: positions[at] for key, at in keys.items()}
    if observations.size == 1:
        return {}
    groups: dict[str, Indices] = {}
    parts = np.array_split(positions, observations.size if observations.size <= _MOST_SINGLY else _STRETCHES)
    ends = shown_names(observations.layout, "output", labels, np.concatenate([part[[0, -1]] for part in parts]))
    for part, first, last in zip(parts, ends[::2], ends[1::2], strict=True):
        name = first if len(part) == 1 else f"{first} to {last}"
        groups[f"{name} #{len(groups) + 1}" if name in groups else name] = part
    return groups


def _places(argument: str, stated: Any, observations: Observations, labels: Mapping[str, str]) -> Indices:
    """Names of data, or a mask that is shaped like the data, or a dict of masks for some of their keys."""
    layout = observations.layout
    if not isinstance(stated, Mapping):
        if np.asarray(stated, object).size == 0 or not isinstance(np.asarray(stated, object).flat[0], bool | np.bool_):
            return places(argument, stated, layout, "output", labels)
        if len(layout.shapes) > 1:
            raise InputError(f"{argument} is one mask, but the data have the keys {list(layout.shapes)}. Give a dict")
        stated = dict.fromkeys(layout.shapes, stated)
    marked = np.zeros(layout.size, bool)
    for key, mask in stated.items():
        if key not in layout.shapes:
            raise InputError(f"{argument} has the key {key!r}, but the data have {list(layout.shapes)}")
        values = observations.per_datum(entry_name(argument, key), mask, key)
        if not np.isin(values, (0, 1)).all():
            raise InputError(f"{entry_name(argument, key)} must be True for the data of the group, and else False")
        marked[layout.slices[key]] = values.ravel() == 1
    return np.flatnonzero(marked)
