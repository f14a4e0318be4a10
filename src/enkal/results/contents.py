"""A result's arrays by the names that plots and exports give them."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from enkal.linalg.backend import Floats
from enkal.problem.labels import Axes
from enkal.problem.layout import Values, by_name, element_names
from enkal.problem.matching import as_parts
from enkal.results.data import ResultData


def named(values: Values, lone_name: str) -> dict[str, Floats]:
    """`values` as a dict, in which a lone array is called `lone_name`. Complex values get an axis of their parts."""
    arrays = values if isinstance(values, Mapping) else by_name(lone_name, values)
    return {
        key or lone_name: as_parts(np.asarray(array)) if np.iscomplexobj(array) else np.asarray(array)
        for key, array in arrays.items()
    }


def parameters(result: ResultData, *, unrolled: bool = False) -> dict[str, Floats]:
    """The posterior's draws, or one row at the best fit, with any fields' settings and unknown noise levels.

    Angles that are `unrolled` have no seam among their draws, as statistics and plots need.
    """
    rows = None if result.samples is None else slice(None)
    others = {name: np.asarray(values)[rows] for name, values in (result.field_settings | result.noise_sd).items()}
    return named(result.unrolled(result.inputs) if unrolled else result.inputs, "parameter") | others


def outputs(result: ResultData) -> dict[str, Floats]:
    """The outputs and forecasts, with the rows of `parameters`."""
    if result.samples is not None:
        return named(result.predictions, "output")
    return {name: value[None] for name, value in fitted(result).items()}


def fitted(result: ResultData) -> dict[str, Floats]:
    """The outputs at a best fit, or the posterior's mean prediction."""
    return named(result.context.fitted, "output")


def forecasts(result: ResultData) -> dict[str, Floats]:
    data = named(result.data, "output")
    predicted = named(result.predictions, "output").keys() - data.keys()
    return {name: array for name, array in outputs(result).items() if name in predicted}


def axes(result: ResultData, name: str) -> Axes:
    """The labels of an output, if it has any."""
    return result.context.axes.get(_key(result, name), ())


def residuals(result: ResultData, name: str) -> Floats:
    """These data minus the model, in units of their noise."""
    if result.context.residuals:
        return result.context.residuals[_key(result, name)]
    errors = named(result.data, "output")[name] - fitted(result)[name]
    return errors / np.sqrt(np.mean(noise_sd(result, name) ** 2, axis=0))


def simulated(result: ResultData, name: str, rng: np.random.Generator) -> Floats:
    """Data as the noise would give them around these outputs, with a leading axis."""
    if result.context.simulated:
        return result.context.simulated[_key(result, name)]
    draws = outputs(result)[name]
    return draws + noise_sd(result, name) * rng.standard_normal(draws.shape)


def log_likelihoods(result: ResultData, name: str) -> Floats:
    """Of each of these data, whose errors must be independent, at each draw."""
    if result.context.log_likelihoods:
        return result.context.log_likelihoods[_key(result, name)]
    errors, sd = outputs(result)[name] - named(result.data, "output")[name], noise_sd(result, name)
    return -0.5 * (errors / sd) ** 2 - np.log(np.sqrt(2 * np.pi) * sd)


def _key(result: ResultData, name: str) -> str:
    """That by which the context knows an output."""
    return name if isinstance(result.data, dict) else ""


def noise_sd(result: ResultData, name: str) -> Floats:
    """The sd of the Gaussian noise on these data, with one row or, if it was unknown, with the rows of `parameters`."""
    key = _key(result, name)
    known = np.asarray(result.context.known_sd[key])[None]
    if (level := result.context.levels.get(key)) is None:
        return known
    return np.hypot(np.nan_to_num(known), np.reshape(result.noise_sd[level], (-1, *[1] * (known.ndim - 1))))


def columns(arrays: Mapping[str, Any]) -> tuple[list[str], Floats]:
    """Arrays with a leading axis, side by side, with a name for each column."""
    floats = {name: np.asarray(array, float) for name, array in arrays.items()}
    names = [label for name, each in floats.items() for label in element_names(name, each.shape[1:])]
    return names, np.hstack([each.reshape(len(each), -1) for each in floats.values()]) if floats else np.empty((1, 0))


def width(array: Floats) -> int:
    """The number of values in one row."""
    return math.prod(array.shape[1:])
