"""The mean and the spread of a field, or of any long array of parameters."""

from functools import partial
from typing import Any

import numpy as np

from enkal.errors import InputError
from enkal.linalg.backend import Floats
from enkal.results import contents
from enkal.results.data import ResultData
from enkal.results.plots import canvas
from enkal.results.plots.canvas import PRIOR, Axes, Panel
from enkal.results.plots.marginals import is_field

_MOST_POINTS = 50_000


def field_names(result: ResultData) -> list[str]:
    return [name for name, array in contents.parameters(result).items() if is_field(result, name, array)]


def field_panels(
    result: ResultData, name: str | None = None, log: bool | None = None, limits: Any = (None, None)
) -> list[Panel]:
    arrays = {key: array for key, array in contents.parameters(result).items() if array.ndim > 1}
    if not arrays:
        raise InputError("no parameter is an array, so there is no field to plot. Use plot_marginals")
    name = canvas.chosen([max(arrays, key=lambda key: arrays[key].size) if name is None else name], arrays)[0]
    values, title = arrays[name], canvas.label(name)
    errors = None if result.standard_errors is None else contents.named(result.standard_errors, "parameter").get(name)
    prior = contents.named(result.context.prior, "parameter").get(name)
    key = name if isinstance(result.estimate, dict) else ""
    where = result.context.positions.get(key)
    if np.shape(limits) != (2,):
        raise InputError(f"limits must be a pair (lowest, highest), not {limits!r}")
    if key in result.context.logarithmic if log is None else log:
        if values.min() <= 0:
            raise InputError(f"{name!r} has values that are not positive, so it has no logarithm to plot")
        errors = None if errors is None else errors / values[0] / np.log(10)
        prior = np.log10(prior) if prior is not None and prior.min() > 0 else None
        values, title = np.log10(values), f"log10 {title}"
    axes = where if isinstance(where, list) else list(where.T) if where is not None else None
    if (len(axes) if axes else values.ndim - 1) == 1:
        return [partial(_profile, title, axes[0] if axes else None, values, errors, prior, limits)]
    if isinstance(where, np.ndarray) and values.ndim == 2:
        at: Any = (canvas.thinned(len(where), _MOST_POINTS),)
        draw = partial(_points, where[at])
    else:
        at = _plane(values.shape[1:], where)
        if values.ndim > 3:
            title += f"[{', '.join(str(part) if isinstance(part, int) else ':' for part in at)}]"
        x, y = _positions(values.shape[1:], where, at)
        is_mesh = any(not np.ptp(x, axis=axis).any() and not np.ptp(y, axis=1 - axis).any() for axis in (0, 1))
        draw = partial(_map, x, y, where is not None) if is_mesh else partial(_points, np.c_[x.ravel(), y.ravel()])
    values = values[:, *at]
    if len(values) > 1:
        layers = {"mean": values.mean(axis=0, dtype=float), "sd": values.std(axis=0, ddof=1, dtype=float)}
    else:
        layers = {"best fit": values[0]} | ({} if errors is None else {"standard error": errors[at]})
    styles = [{"cmap": "viridis", "vmin": limits[0], "vmax": limits[1]}, {"cmap": "magma"}]
    return [
        partial(draw, f"{title}: {what}", layer, style)
        for (what, layer), style in zip(layers.items(), styles, strict=False)
    ]


def _profile(
    title: str, x: Any, values: Floats, errors: Floats | None, prior: Floats | None, limits: Any, ax: Axes
) -> None:
    ax.set(xlabel="index" if x is None else "position", ylabel=title)
    x = np.arange(contents.width(values)) if x is None else x
    order = np.argsort(x)[canvas.thinned(len(x))]
    if prior is not None:
        interval = canvas.quantiles(prior.reshape(len(prior), -1)[:, order])
        canvas.band(ax, x[order], interval, "prior, 90%", PRIOR, faint=True)
    values = values.reshape(len(values), -1)[:, order]
    if len(values) > 1:
        canvas.band(ax, x[order], canvas.quantiles(values), "posterior, 90%")
    else:
        sd = np.nan if errors is None else errors.ravel()[order]
        canvas.band(ax, x[order], canvas.around(values[0], sd), "best fit" + ", 90%" * (errors is not None))
    ax.set_ylim(*limits)
    canvas.legend(ax)


def _plane(shape: tuple[int, ...], where: Any) -> tuple[Any, ...]:
    """The middle slice that is a map: level if the heights are known, and otherwise along the longest axes."""
    if isinstance(where, list):
        kept = [0, 1]
    elif where is None or where.shape[1] < 3:
        kept = np.argsort(shape, kind="stable")[-2:].tolist()
    else:
        rises = [np.ptp(where[:, 2].reshape(shape), axis=axis).max() for axis in range(len(shape))]
        kept = np.argsort(rises, kind="stable")[:2].tolist()
    return tuple(canvas.thinned(side) if axis in kept else side // 2 for axis, side in enumerate(shape))


def _positions(shape: tuple[int, ...], where: Any, at: tuple[Any, ...]) -> tuple[Floats, Floats]:
    """The x and the y of each value of that slice. An array without positions is drawn as it is printed."""
    if isinstance(where, np.ndarray):
        return where[:, 0].reshape(shape)[at], where[:, 1].reshape(shape)[at]
    along = where or [np.arange(side) for side in shape]
    first, second = np.meshgrid(*(axis[part] for axis, part in zip(along, at, strict=False) if isinstance(part, slice)))
    return (first.T, second.T) if where else (second.T, first.T)


def _map(x: Floats, y: Floats, placed: bool, title: str, values: Floats, style: dict[str, Any], ax: Axes) -> None:
    canvas.colour_bar(ax, ax.pcolormesh(x.T, y.T, values.T, shading="nearest", rasterized=True, **style))
    ax.yaxis.set_inverted(not placed)
    _framed(ax, title, ("x", "y") if placed else ("column", "row"))


def _points(where: Floats, title: str, values: Floats, style: dict[str, Any], ax: Axes) -> None:
    size = float(np.clip(25_000 / len(where), 1, 80))
    canvas.colour_bar(ax, ax.scatter(*where.T[:2], size, values.ravel(), linewidths=0, rasterized=True, **style))
    _framed(ax, title, ("x", "y"))


def _framed(ax: Axes, title: str, labels: tuple[str, str]) -> None:
    across, up = ax.dataLim.size
    ax.set(xlabel=labels[0], ylabel=labels[1], aspect="equal" if across / 5 <= up <= 5 * across else "auto")
    ax.set_title(title, fontsize="medium")
