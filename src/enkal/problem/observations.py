"""The data."""

import copy
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from enkal.errors import InputError
from enkal.linalg.backend import Flags, Floats, host_floats
from enkal.linalg.noise import observed_mask
from enkal.problem.labelled_data import aligned_noise, read_data, read_like, read_sides
from enkal.problem.layout import UNNAMED, Layout, by_name, entry_name


class Observations:
    """The data as one flat vector, which a row of outputs starts with. Forecasts follow it there.

    Data that replace those laid out as `like` keep their order and their labels, if they have the same places.

    Attributes:
        positions: Where in a row of outputs the observed values lie.
        sides: Like `flat`, -1 where the measurement lies somewhere below the value, 1 where above, and otherwise 0.
    """

    def __init__(self, data: Any, censored: Any = None, like: Layout | None = None) -> None:
        self.layout, self.flat = read_data(data) if like is None else read_like(data, like)
        self._find_observed()
        self.sides = read_sides(data, self.layout)
        if censored is not None:
            self._censor(censored)

    def _find_observed(self) -> None:
        self._mask = observed_mask(self.flat)
        self.positions = np.flatnonzero(self._mask)
        self.size = len(self.positions)
        self.values = self.flat[self.positions]
        self._columns = slice(self.size) if self._mask.all() else self.positions

    def without(self, dropped: Flags) -> "Observations":
        """As if the values that `dropped` marks in `flat` had not been observed."""
        fewer = copy.copy(self)
        fewer.flat, fewer.sides = np.where(dropped, np.nan, self.flat), np.where(dropped, 0, self.sides)
        fewer._find_observed()
        return fewer

    def _censor(self, censored: Any) -> None:
        if isinstance(censored, Mapping):
            censored = dict.fromkeys(self.layout.shapes, 0) | dict(censored)
        blocks = self.by_block("censored", aligned_noise("censored", censored, self.layout))
        sides = [_broadcast(entry_name("censored", key), side, mask.shape) for key, (side, mask) in blocks.items()]
        flat = np.where(self._mask, np.concatenate([each.ravel() for each in sides]), 0)
        if not np.isin(flat, (-1, 0, 1)).all() or any(np.asarray(side).dtype == bool for side, _ in blocks.values()):
            raise InputError(
                "censored must hold -1 where the measurement lies below the value in data, 1 where it lies above, "
                "and otherwise 0"
            )
        self.sides = np.where(flat == 0, self.sides, flat)

    def by_block(self, argument: str, stated: Any) -> dict[str, tuple[Any, Flags]]:
        """What is `stated` for each key, or for all the data at once, with which of those data are observed."""
        masks = by_name("data", self.layout.split(self._mask))  # type: ignore[arg-type]
        if not isinstance(stated, Mapping):
            return {UNNAMED: (stated, next(iter(masks.values())) if len(masks) == 1 else self._mask)}
        if set(stated) != set(masks):
            found = "is one array" if UNNAMED in masks else f"has the keys {list(masks)}"
            raise InputError(f"{argument} has the keys {list(stated)}, but data {found}")
        return {key: (stated[key], mask) for key, mask in masks.items()}

    def block(self, key: str) -> tuple[Floats, Floats | None]:
        """The data of one key in their own shape, and their sides if any is a limit."""
        values, sides = (
            each[self.layout.slices[key]].reshape(self.layout.shapes[key]) for each in (self.flat, self.sides)
        )
        return values, sides if sides.any() else None

    def blocks(self) -> Iterator[tuple[str, slice]]:
        """Each key that has data, and where they lie among the observed values."""
        for key, at in self.layout.slices.items():
            start, stop = np.searchsorted(self.positions, [at.start, at.stop]).tolist()
            if start < stop:
                yield key, slice(start, stop)

    def per_datum(self, argument: str, stated: Any, key: str) -> Floats:
        """Numbers that go with the data of one key, matched by label and shaped like them."""
        layout = Layout({key: self.layout.shapes[key]}, "output", self.layout.axes)
        return _broadcast(argument, aligned_noise(argument, stated, layout), layout.shapes[key])

    def observed(self, outputs: Floats) -> Floats:
        """The columns of `outputs` that have data."""
        return outputs[:, self._columns]

    def label(self, index: int) -> str:
        """The name of the observed value at `index`."""
        return self.layout.label(self.positions[index])

    def identity(self) -> dict[str, Any]:
        """By the name that a message gives each part. Labels count, since they decide which outputs a run keeps."""
        data = self.layout.split(self.flat)
        parts = {"data": {"values": data, "sides": self.sides} if self.sides.any() else data}
        labels = [axis.identity() for axes in self.layout.axes.values() for axis in axes if axis.keys]
        return parts | {"labels": labels} if labels else parts


def _broadcast(argument: str, stated: Any, shape: tuple[int, ...]) -> Floats:
    array = host_floats(argument, stated)
    try:
        return np.broadcast_to(array, shape)
    except ValueError:
        raise InputError(f"{argument} has shape {array.shape}, which does not match data of shape {shape}") from None
