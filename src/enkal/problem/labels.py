"""Labels along the axes of an array, as plain NumPy arrays. pandas and xarray are read here, and never imported."""

import datetime
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import numpy as np

from enkal.errors import InputError

_COMPLEX = "complex"


@dataclass(frozen=True, eq=False)
class Axis:
    """What tells apart the places along one axis.

    Attributes:
        keys: For each key, such as "well" or "date", an array of numbers, text, times or durations with a label for
            each place. A key may have the name "". An axis without labels has no keys.
        name: That of the dimension, if it has one.
        zoned: The keys whose times came with a time zone. They are held in UTC.
    """

    keys: dict[str, Any] = field(default_factory=dict)
    name: str = ""
    zoned: Sequence[str] = ()

    @classmethod
    def of(cls, keys: Mapping[str, Any], name: str = "") -> "Axis":
        """From any sequences of labels. An axis with one key takes that key's name."""
        zoned = [key for key, labels in keys.items() if _has_zone(labels)]
        plain = {key: _plain(labels) for key, labels in keys.items()}
        return cls(plain, name or (next(iter(keys)) if len(keys) == 1 else ""), zoned)

    def __getitem__(self, places: Any) -> "Axis":
        return Axis({key: labels[places] for key, labels in self.keys.items()}, self.name, self.zoned)

    @property
    def size(self) -> int:
        """The number of places, if the axis has labels."""
        return len(next(iter(self.keys.values())))

    def identity(self) -> str:
        """The labels as text, whatever their precision."""
        return "\n".join(_text(label, False) for labels in self.keys.values() for label in labels)

    def text(self, place: int) -> str:
        """One place in words, such as "well=A, date=2020-03-01"."""
        words = {key: _text(labels[place], key in self.zoned) for key, labels in self.keys.items()}
        return ", ".join(f"{key}={word}" if key else word for key, word in words.items()) or str(place)

    @property
    def is_unnamed_integers(self) -> bool:
        return not self.name and list(self.keys) == [""] and self.keys[""].dtype.kind in "iu"

    @property
    def is_numbering(self) -> bool:
        """Whether the labels are only 0, 1, 2, ..., which pandas gives to whatever has none."""
        return self.is_unnamed_integers and np.array_equal(self.keys[""], np.arange(len(self.keys[""])))


Axes: TypeAlias = tuple[Axis, ...]
"""One for each axis of an array, or none if the array has no labels."""

PARTS = Axis({"part": np.array(["real", "imag"])}, _COMPLEX)
"""The last axis of complex values that are held as real ones."""


def is_complex(axes: Axes) -> bool:
    return bool(axes) and axes[-1].name == _COMPLEX


@dataclass(frozen=True, eq=False)
class Labelled:
    """Values with an `Axis` for each of their axes. It can stand wherever a pandas or xarray object can."""

    values: Any
    axes: Axes

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.asarray(self.values, dtype, copy=copy)


def axes_of(value: Any) -> Axes:
    if type(value) is np.ndarray:
        return ()
    if isinstance(value, Labelled):
        return value.axes
    if is_a(value, "pandas", "Series") or is_a(value, "pandas", "DataFrame"):
        return tuple(map(_index_axis, value.axes))
    if is_a(value, "xarray", "DataArray"):
        return tuple(_dimension_axis(value, at) for at in range(value.ndim))
    return ()


def is_a(value: Any, library: str, kind: str) -> bool:
    """A library that has not been imported cannot have made `value`."""
    return isinstance(value, getattr(sys.modules.get(library), kind, ()))


def named_columns(name: str, value: Any) -> dict[str, Any] | None:
    """The columns of a data frame whose titles are text, or None for anything else."""
    titles = list(getattr(value, "columns", ()))
    if not titles or not all(isinstance(title, str) for title in titles):
        return None
    if len(set(titles)) < len(titles):
        repeated = next(title for title in titles if titles.count(title) > 1)
        raise InputError(f"{name} has several columns called {repeated!r}. Give each a name of its own")
    return {title: value[title] for title in titles}


def named_entries(value: Any) -> dict[str, Any] | None:
    """The values along the only axis that is labelled by text, by those labels. None if there is not just one."""
    axes = axes_of(value)
    texts = [at for at, axis in enumerate(axes) if [each.dtype.kind for each in axis.keys.values()] == ["U"]]
    if len(texts) != 1:
        return None
    (at,), entries = texts, np.moveaxis(np.asarray(value), texts[0], 0)
    names, others = next(iter(axes[at].keys.values())).tolist(), axes[:at] + axes[at + 1 :]
    if len(set(names)) < len(names):
        return None
    return {name: Labelled(entry, others) for name, entry in zip(names, entries, strict=True)}


def flattened(axes: Axes, shape: tuple[int, ...]) -> Axis:
    """The keys of every element, in the order of `ravel`. An axis without labels counts its places."""
    if len(axes) == 1:
        return axes[0]
    keys: dict[str, Any] = {}
    zoned = []
    for at, (axis, places) in enumerate(zip(axes, np.indices(shape).reshape(len(shape), -1), strict=True)):
        for key, labels in (axis.keys or {axis.name: np.arange(shape[at])}).items():
            name = key if key and key not in keys else f"level_{len(keys)}"
            keys[name] = labels[places]
            zoned += [name] if key in axis.zoned else []
    return Axis(keys, zoned=zoned)


def _index_axis(index: Any) -> Axis:
    if index.nlevels == 1:
        return Axis.of({"" if index.name is None else str(index.name): index})
    names = [f"level_{at}" if name is None else str(name) for at, name in enumerate(index.names)]
    return Axis.of({name: index.get_level_values(at) for at, name in enumerate(names)})


def _dimension_axis(array: Any, at: int) -> Axis:
    dimension = array.dims[at]
    name = "" if dimension == f"dim_{at}" else str(dimension)  # what xarray calls a dimension that has no name
    if dimension not in array.indexes:
        return Axis(name=name)
    index = array.indexes[dimension]
    return Axis.of({name: index}) if index.nlevels == 1 else replace(_index_axis(index), name=name)


def _has_zone(labels: Any) -> bool:
    return getattr(next(iter(labels[:1]), None), "tzinfo", None) is not None


def _plain(labels: Any) -> Any:
    """Labels in a type that NumPy can compare and save without pickling."""
    if is_a(labels, "pandas", "PeriodIndex"):
        labels = labels.to_timestamp()
    if is_a(labels, "pandas", "DatetimeIndex") and labels.tz is not None:
        labels = labels.tz_convert(None)
    array = np.asarray(labels)
    if array.dtype.kind in "biufUMm":
        return array
    items = array.tolist()
    if all(isinstance(item, datetime.date) for item in items):
        return np.array([in_utc(item) for item in items], "datetime64")
    if all(isinstance(item, datetime.timedelta) for item in items):
        return np.array(items, "timedelta64")
    if all(isinstance(item, int | float) for item in items):
        return np.array(items)
    return np.array([item.decode(errors="replace") if isinstance(item, bytes) else str(item) for item in items])


def in_utc(time: datetime.date) -> datetime.date:
    """Without its time zone, if it has one."""
    if isinstance(time, datetime.datetime) and time.tzinfo is not None:
        return time.astimezone(datetime.UTC).replace(tzinfo=None)
    return time


def _text(label: Any, zoned: bool) -> str:
    if isinstance(label, np.datetime64):
        return str(np.datetime_as_string(label, unit="auto")) + (" UTC" if zoned else "")
    if isinstance(label, np.timedelta64) and not np.isnat(label):
        return str(datetime.timedelta(seconds=float(label / np.timedelta64(1, "s"))))
    return f"{label:.12g}" if isinstance(label, float) else str(label)
