"""Putting labelled values in the order of the data."""

import datetime
from typing import Any

import numpy as np

from enkal.errors import InputError, listing
from enkal.linalg.backend import Floats, Indices, host_numbers
from enkal.problem.labels import Axes, Axis, axes_of, in_utc, is_complex

_ROUND_OFF = 1e-6
"""Numbers are the same label if they differ by less than this share of the smallest step between labels."""

_MEMBERS = Axis()


def conformed(name: str, value: Any, axes: Axes, shape: tuple[int, ...], members: int | None = None) -> Floats:
    """A model's outputs as real numbers, in the order of data that have these `axes` and `shape`.

    The caller checks the shape. Given `members`, the outputs are a batch's, and come back with the members first.
    """
    lead = () if members is None else (members,)
    if not is_complex(axes):
        array = aligned(name, value, axes, shape, members)
        if array.dtype.kind == "c":
            raise InputError(f"{name} must be real numbers, as the data are, but it is complex")
        return array
    array = host_numbers(name, value)
    if array.dtype.kind != "c" and array.shape == lead + shape:  # they are given by part already
        return aligned(name, value, axes, shape, members)
    return as_parts(aligned(name, value, axes[:-1], shape[:-1], members))


def as_parts(array: Any) -> Floats:
    """Complex values as real ones, with a last axis of the real and the imaginary part. A NaN fills both."""
    parts = np.stack([array.real, array.imag], axis=-1)
    parts[np.isnan(array)] = np.nan
    return parts


def aligned(name: str, value: Any, axes: Axes, shape: tuple[int, ...], members: int | None = None) -> Any:
    """`value` as an array, transposed and picked by label. Where either side has no labels, position decides.

    An axis of the data that `value` lacks gets the length one.
    """
    array, given = host_numbers(name, value), axes_of(value)
    if not given or not any(axis.keys or axis.name for axis in axes):
        return array
    if members is not None:
        axes, shape = (_MEMBERS, *axes), (members, *shape)
    if (sources := _paired(name, given, array.shape, axes)) is None:
        return array
    for source, wanted in zip(sources, axes, strict=True):
        if source is not None and (places := places_of(name, wanted, given[source])) is not None:
            array = array.take(places, source)
    order = [source for source in sources if source is not None]
    sides = [1 if source is None else array.shape[source] for source in sources]
    return array.transpose(order + [at for at in range(array.ndim) if at not in order]).reshape(sides)


def _paired(name: str, given: Axes, sides: tuple[int, ...], wanted: Axes) -> list[int | None] | None:
    """For each wanted axis, which of those given it is: by name, or else counting from the last, as NumPy does.

    It is None if too many axes are given.
    """
    names = [axis.name for axis in given]
    distinct = [name for name in names if name and names.count(name) == 1]
    sources = [names.index(axis.name) if axis.name in distinct else None for axis in wanted]
    spare = [at for at in range(len(given)) if at not in sources]
    unmatched = [at for at, source in enumerate(sources) if source is None]
    for at in reversed(spare.copy()):
        if len(spare) > len(unmatched) and sides[at] == 1:
            spare.remove(at)
    if len(spare) > len(unmatched):
        return None
    open_to_choice = [at for at in unmatched if wanted[at] is not _MEMBERS]
    for source, at in zip(reversed(spare), reversed(unmatched), strict=False):
        if len(open_to_choice) > 1 and names[source] and wanted[at].name:
            expected = [axis.name for axis in wanted if axis is not _MEMBERS]
            raise InputError(f"{name} has the dimensions {names}, but the data have {expected}. Name them alike")
        sources[at] = source
    return sources


def places_of(name: str, wanted: Axis, given: Axis) -> Indices | None:
    """Where each wanted label lies among those given. None if they are in the same order, or tell nothing."""
    if not wanted.keys or not given.keys or _numbering_tells_nothing(name, wanted, given):
        return None
    if not wanted.size:
        return np.empty(0, np.intp)
    if not given.size:
        raise InputError(f"{name} is empty")
    if len(wanted.keys) != len(given.keys):
        raise InputError(f"{name} is labelled by {list(given.keys)}, but should be by {list(wanted.keys)}")
    others = iter([key for key in given.keys if key not in wanted.keys])
    pairs = [_comparable(name, wanted, key, given, key if key in given.keys else next(others)) for key in wanted.keys]
    if all(np.array_equal(*pair) for pair in pairs):
        return None
    codes = np.column_stack([np.unique(np.concatenate(pair), return_inverse=True)[1] for pair in pairs])
    ours, theirs = np.split(np.unique(codes, axis=0, return_inverse=True)[1].ravel(), [len(pairs[0][0])])
    if np.array_equal(ours, theirs):
        return None
    counts = np.bincount(theirs, minlength=len(codes))[ours]
    if (lacking := np.flatnonzero(counts == 0)).size:
        raise InputError(
            f"{name} lacks the labels {_listed(wanted, lacking)}, which are needed. "
            f"Its own are {_listed(given, np.arange(len(theirs))) or 'none'}"
        )
    if (repeated := np.flatnonzero(counts > 1)).size:
        raise InputError(f"{name} repeats the labels {_listed(wanted, repeated)}, so it cannot be matched")
    places = np.empty(len(codes), np.intp)
    places[theirs] = np.arange(len(theirs))
    return places[ours]


def _numbering_tells_nothing(name: str, wanted: Axis, given: Axis) -> bool:
    """pandas' own row numbers are labels only against other row numbers, such as those that `dropna` leaves."""
    if not (wanted.is_numbering or given.is_numbering):
        return False
    ours, theirs = (next(iter(axis.keys.values())) for axis in (wanted, given))
    if len(ours) != len(theirs):
        return wanted.is_numbering or not wanted.is_unnamed_integers
    both_integers = wanted.is_unnamed_integers and given.is_unnamed_integers
    if both_integers and not np.array_equal(ours, theirs) and np.array_equal(np.sort(ours), np.sort(theirs)):
        raise InputError(
            f"{name} and the data have the same row numbers in another order, so they could be matched by label or by "
            "position. To match by label, name the index, as with .rename_axis('row'). Else use .to_numpy()"
        )
    return True


def _comparable(name: str, wanted: Axis, our_key: str, given: Axis, their_key: str) -> tuple[Any, Any]:
    """The labels of one key on both sides, in one type."""
    ours, theirs = wanted.keys[our_key], given.keys[their_key]
    zoned = [our_key in wanted.zoned, their_key in given.zoned]
    kinds = ours.dtype.kind + theirs.dtype.kind
    if kinds == "UM":
        ours, zoned[0] = _as_times(ours)
    elif kinds == "MU":
        theirs, zoned[1] = _as_times(theirs)
    kinds = ours.dtype.kind + theirs.dtype.kind
    if set(kinds) <= set("biuf"):
        return ours, _snapped(theirs, ours) if "f" in kinds else theirs
    if kinds[0] != kinds[1]:
        raise InputError(
            f"{name} has labels such as {given.text(0)}, of the type {theirs.dtype}, but the data have labels such as "
            f"{wanted.text(0)}, of the type {ours.dtype}"
        )
    if zoned[0] != zoned[1]:
        raise InputError(f"of {name} and the data, only one has a time zone in its labels. Give both one, or neither")
    return ours, theirs


def _as_times(texts: Any) -> tuple[Any, bool]:
    """Only ISO 8601 is read, in which day and month cannot be confused. Also says if they had a time zone."""
    try:
        times = [datetime.datetime.fromisoformat(text) for text in texts.tolist()]
    except ValueError:
        return texts, False
    return np.array([in_utc(time) for time in times], "datetime64[us]"), any(time.tzinfo for time in times)


def _snapped(numbers: Any, labels: Any) -> Any:
    """`numbers`, with each replaced by the label that it equals but for round-off, as 3 * 0.1 does 0.3."""
    marks, own = (np.unique(each[np.isfinite(each)]).astype(float) for each in (labels, numbers))
    if not marks.size:
        return numbers
    steps = np.concatenate([np.diff(marks), np.diff(own)])
    precision = max(np.finfo(each.dtype).eps for each in (numbers, labels) if each.dtype.kind == "f")
    nearest = marks[np.searchsorted((marks[1:] + marks[:-1]) / 2, numbers)]
    tolerance = 2 * precision * np.abs(nearest) + _ROUND_OFF * (steps.min() if steps.size else 0)
    return np.where(np.abs(numbers - nearest) <= tolerance, nearest, numbers)


def _listed(axis: Axis, places: Indices) -> str:
    return listing((f"({axis.text(place)})" for place in places.tolist()), len(places), 4)
