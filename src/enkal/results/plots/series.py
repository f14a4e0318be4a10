"""Laying labelled values out as series: along their time or place, and apart for each of their other labels."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from enkal.errors import InputError, optional
from enkal.linalg.backend import Indices
from enkal.problem.labels import PARTS, Axes, Axis, flattened, is_complex
from enkal.results.plots import canvas

_MOST_TICKS = 24


@dataclass(frozen=True, eq=False)
class Series:
    """Some `rows` of a flattened array, which lie at `x`, or at their index if it is None.

    `along` names x. Values that lie at their index may have `ticks`, their labels.
    """

    rows: Indices
    x: Any = None
    along: str = ""
    title: str = ""
    ticks: Axis | None = None

    def label(self, ax: canvas.Axes) -> None:
        if self.along or self.ticks:
            ax.set_xlabel(canvas.label(self.along))
        if self.title:
            ax.set_title(canvas.label(self.title), fontsize="medium")
        if self.ticks:
            rows = self.rows[canvas.thinned(len(self.rows), _MOST_TICKS)]
            ax.set_xticks(rows, [canvas.label(self.ticks.text(row)) for row in rows], rotation=90, fontsize="x-small")


def date_ticks(ax: canvas.Axes) -> None:
    """If dates of any type have been drawn along x, they get labels short enough not to run together."""
    dates = optional("matplotlib.dates", "plot")
    if isinstance(locator := ax.xaxis.get_major_locator(), dates.DateLocator):
        ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator))


def split_series(name: str, axes: Axes, shape: tuple[int, ...], x: Any, most: int) -> list[Series]:
    """At `most` that many series of an array. `x`, if the user gave it, takes the place of the labels."""
    rows = np.arange(math.prod(shape))
    if x is not None:
        parts = len(PARTS.keys["part"]) if is_complex(axes) else 1
        if np.size(x) * parts != len(rows):
            raise InputError(f"x has {np.size(x):,} values, but {name!r} has {len(rows) // parts:,}")
        titles = [PARTS.text(part) for part in range(parts)] if is_complex(axes) else [""]
        return [Series(rows[part::parts], np.ravel(x), title=title) for part, title in enumerate(titles)]
    if not any(axis.keys and not axis.is_numbering for axis in axes):
        return [Series(rows)]
    labels = flattened(axes, shape)
    ordered = [key for key, values in labels.keys.items() if values.dtype.kind in "iufMm"]
    along = max(ordered, key=lambda key: len(np.unique(labels.keys[key])), default=None)
    others = Axis({key: values for key, values in labels.keys.items() if key != along}, zoned=labels.zoned)
    codes = [np.unique(values, return_inverse=True)[1] for values in others.keys.values()]
    groups = np.unique(np.column_stack([0 * rows, *codes]), axis=0, return_inverse=True)[1].ravel()
    if along is None or groups.max() >= most:
        return [Series(rows, ticks=labels)]
    places, along = plottable(labels, along)
    members = sorted((np.flatnonzero(groups == group) for group in range(groups.max() + 1)), key=min)
    return [Series(each, places[each], along, others.text(each[0]) if others.keys else "") for each in members]


def plottable(labels: Axis, key: str) -> tuple[Any, str]:
    """The labels of one key as Matplotlib takes them, and a title for their axis."""
    values = labels.keys[key]
    if values.dtype.kind == "m":
        return values / np.timedelta64(1, "s"), f"{key} (s)"
    return values, f"{key} (UTC)" if key in labels.zoned else key
