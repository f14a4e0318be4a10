"""How one array, or a dict of named arrays, lies in a flat vector."""

import math
from collections.abc import Mapping
from itertools import accumulate, pairwise, product
from typing import Any, TypeAlias

import numpy as np

from enkal.errors import InputError
from enkal.linalg.backend import Floats
from enkal.problem.labels import Axes, Axis, Labelled, is_complex

Values: TypeAlias = Any
"""One array or a dict of named arrays, in the user's units."""

UNNAMED = ""
"""The key of a lone array."""


def by_name(argument: str, values: Values) -> dict[str, Any]:
    """`values` as a dict, whichever way the user gave them."""
    if not isinstance(values, Mapping):
        return {UNNAMED: values}
    if not values or not all(isinstance(key, str) and key for key in values):
        raise InputError(f"{argument} needs at least one entry, and names that are strings; it has {list(values)}")
    return dict(values)


def as_given(named: dict[str, Any]) -> Values:
    """The inverse of `by_name`."""
    return named.get(UNNAMED, named)


def entry_name(argument: str, key: str) -> str:
    """How a message refers to one entry of an argument."""
    return f"{argument}[{key!r}]" if key else argument


def element_name(name: str, shape: tuple[int, ...], index: int, axes: Axes = ()) -> str:
    """Such as "k[2, 0]" or, with labels, "head[well=A, date=2020-03-01]"."""
    if not shape:
        return name
    places = zip(axes or [Axis()] * len(shape), np.unravel_index(index, shape), strict=True)
    return f"{name}[{', '.join(axis.text(int(place)) for axis, place in places)}]"


def element_names(name: str, shape: tuple[int, ...]) -> list[str]:
    """`element_name` of every index."""
    indices = product(*([str(index) for index in range(side)] for side in shape))
    return [f"{name}[{', '.join(index)}]" for index in indices] if shape else [name]


def member(batch: Values, index: Any) -> Values:
    """A copy of one member, or of several, from values with a leading axis."""
    if isinstance(batch, dict):
        return {key: array[index].copy() for key, array in batch.items()}
    return batch[index].copy()


def as_complex(parts: Floats) -> Any:
    """From a last axis of the real and the imaginary part."""
    return np.ascontiguousarray(parts, float).view(complex)[..., 0]


class Layout:
    """Named shapes, laid end to end. `lone_name` is what a lone array is called in reports.

    `axes` holds the labels of the entries that have any. A complex entry has a last axis of its two parts, in its
    shape and in its axes. `table` says that the entries are the columns of one data frame.
    """

    def __init__(
        self,
        shapes: Mapping[str, tuple[int, ...]],
        lone_name: str,
        axes: Mapping[str, Axes] | None = None,
        *,
        table: bool = False,
    ) -> None:
        self.axes = {key: (axes or {}).get(key, ()) for key in shapes}
        self.table = table
        self.shapes = {key: tuple(shape) for key, shape in shapes.items()}
        self._lone_name = lone_name
        edges = list(accumulate(map(math.prod, self.shapes.values()), initial=0))
        self.slices = {key: slice(*edge) for key, edge in zip(shapes, pairwise(edges), strict=True)}
        self.size = edges[-1]

    def split(self, flat: Floats) -> Values:
        """Views of the last axis of `flat`, shaped and named."""
        lead = flat.shape[:-1]
        return as_given({key: flat[..., at].reshape(lead + self.shapes[key]) for key, at in self.slices.items()})

    def as_stated(self, flat: Floats) -> Values:
        """`split`, with complex entries as complex numbers."""
        named = by_name("", self.split(flat))
        return as_given(named | {key: as_complex(named[key]) for key in named if is_complex(self.axes[key])})

    def labelled(self, flat: Floats) -> Values:
        """`split` of one vector, with the labels, as data for another problem."""
        named = by_name("", self.split(flat))
        return as_given({key: Labelled(array, self.axes[key]) for key, array in named.items()})

    def label(self, index: int) -> str:
        key = next(key for key, at in self.slices.items() if index < at.stop)
        return element_name(key or self._lone_name, self.shapes[key], index - self.slices[key].start, self.axes[key])
