"""The parameters and forecasts that are explained, the names of their values, and how their widths are measured."""

from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np

from enkal.errors import InputError, listing
from enkal.linalg.backend import Flags, Floats, Indices, blocks
from enkal.problem.layout import Layout, element_names
from enkal.results import contents
from enkal.results.data import ResultData
from enkal.results.statistics import described

Arrays: TypeAlias = dict[str, Floats]
"""By the name of a parameter or of a forecast."""

_TAIL = 0.01
"""So many of the draws at either end are pulled in, since the sd of a heavy tail would be all chance."""

_SKEWED = 1.5
"""A positive quantity is taken in logarithms if its upper tail is this many times as long as its lower one."""


def forecast_names(result: ResultData) -> dict[str, str]:
    """What each forecast is called beside the parameters, of which one may have the same name."""
    taken = contents.named(result.estimate, "parameter").keys() | result.noise_sd.keys()
    return {key: f"{key} (forecast)" if key in taken else key for key in contents.forecasts(result)}


def quantities(result: ResultData) -> Arrays:
    """The draws of every forecast and parameter, or one row at a best fit."""
    forecasts = contents.forecasts(result)
    named = {name: forecasts[key] for key, name in forecast_names(result).items()}
    return named | contents.parameters(result, unrolled=True)


@np.errstate(all="ignore")
def centre_and_width(draws: Floats) -> Floats:
    """The mean and the sd in place of the first axis, over the finite values, with the tails pulled in."""
    table = draws.reshape(len(draws), -1)
    moments = np.empty((2, table.shape[1]))
    for block in blocks(table.shape[1], len(table)):
        ordered = np.sort(np.where(np.isfinite(table[:, block]), table[:, block], np.nan).astype(float), axis=0)
        finite = np.isfinite(ordered)
        counts = finite.sum(axis=0)
        cut = (_TAIL * counts).astype(np.intp)
        lower, upper = np.take_along_axis(ordered, np.array([cut, counts - 1 - cut]), axis=0)
        offsets = np.clip(ordered, lower, upper) - lower  # so that a constant has a width of exactly zero
        mean = offsets.sum(axis=0, where=finite) / counts
        moments[:, block] = lower + mean, np.sqrt(np.square(offsets - mean).sum(axis=0, where=finite) / (counts - 1))
    return moments.reshape(2, *draws.shape[1:])


@np.errstate(all="ignore")
def suits_logarithms(draws: Floats) -> Flags:
    """For each value: whether its draws are positive, and more symmetric in logarithms than as they are."""
    lower, middle, upper = described(draws)[2:]
    return np.asarray(~(draws <= 0).any(axis=0) & (upper - middle > _SKEWED * (middle - lower)))


@np.errstate(all="ignore")
def on_scale(values: Floats, logged: Flags) -> Floats:
    return np.where(logged, np.log(values), values) if logged.any() else values


def typical(values: Floats) -> float:
    """The root mean square of those that are finite, by which one number stands for a field."""
    finite = np.asarray(values)[np.isfinite(values)]
    return float(np.sqrt(np.mean(finite**2))) if finite.size else np.nan


def places(argument: str, names: Any, layout: Layout, lone_name: str, labels: Mapping[str, str]) -> Indices:
    """Where some values lie in `layout`. Each name is an array's, a value's such as "k[3]", or one of the `labels`."""
    wanted = [names] if isinstance(names, str) or not np.iterable(names) else list(names)
    known = {key or lone_name: range(at.start, at.stop) for key, at in layout.slices.items()}
    arrays = list(known)
    if not all(isinstance(name, str) and name in known for name in wanted):
        for at, name in enumerate(value_names(layout, lone_name)):
            aliases = name, layout.label(at), labels.get(name, name)
            known |= {alias: range(at, at + 1) for alias in aliases if alias not in known}
    for name in wanted or [None]:
        if not isinstance(name, str) or name not in known:
            raise InputError(
                f"{argument} names {name!r}, which is none of {listing(arrays, len(arrays), 12)}, nor one of their "
                f"values, such as {list(known)[-1]!r}"
            )
    return np.unique([at for name in wanted for at in known[name]]).astype(np.intp)


def shown_names(layout: Layout, lone_name: str, labels: Mapping[str, str], positions: Indices) -> list[str]:
    """What the values at these positions are called: by the user's `labels`, or else by the layout's own."""
    plain = value_names(layout, lone_name)
    return [labels.get(plain[at]) or layout.label(at) for at in positions.tolist()]


def value_names(layout: Layout, lone_name: str) -> list[str]:
    return [name for key, shape in layout.shapes.items() for name in element_names(key or lone_name, shape)]
