"""The answer against the data, and the way there."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from enkal.errors import InputError, positive_number
from enkal.linalg.backend import Floats, Indices
from enkal.results import contents
from enkal.results.data import ResultData
from enkal.results.plots import canvas
from enkal.results.plots.canvas import ANSWER, CONTRAST, DATA, PALETTE, PRIOR, Axes, Panel
from enkal.results.plots.marginals import Quantity, marginal
from enkal.results.plots.series import Series, date_ticks, split_series

_LEAST_NOISY_DRAWS = 4000


@dataclass(frozen=True)
class Style:
    """The share of the draws that an interval holds, and how the model is coloured and named."""

    level: float = canvas.LEVEL
    colour: Any = ANSWER
    label: str | None = None

    def __post_init__(self) -> None:
        if positive_number("level", self.level) >= 1:
            raise InputError(f"level must be a share under 1, such as 0.95, not {self.level!r}")


_USUAL = Style()


def prediction_panels(result: ResultData, names: Any = None, x: Any = None, style: Style = _USUAL) -> list[Panel]:
    """By default the data come first, then the forecasts, as far as there is room."""
    outputs, data = contents.outputs(result), contents.named(result.data, "output")
    wanted = list(outputs)[: canvas.MOST_PANELS] if names is None else canvas.chosen(names, outputs)
    if x is None or isinstance(x, Mapping):
        places = {name: x[name] for name in canvas.chosen(x, outputs)} if x else {}
    else:
        placed = list(data) if names is None else wanted  # a forecast of the same length need not be at the same times
        places = dict.fromkeys([name for name in placed if outputs[name][0].size == np.size(x)] or wanted[:1], x)
    panels: list[Panel] = []
    for name in wanted:
        size = contents.width(outputs[name])
        if size == 1 and name not in data:
            panels.append(partial(_forecast, name + " (emulated)" * result.emulated, outputs[name].ravel()))
            continue
        room = max(canvas.MOST_PANELS // len(wanted), 1)
        for each in split_series(name, contents.axes(result, name), outputs[name].shape[1:], places.get(name), room):
            panels.append(partial(_labelled_series, result, name, each, explained=not panels, style=style))
    return panels


def _labelled_series(result: ResultData, name: str, part: Series, ax: Axes, *, explained: bool, style: Style) -> None:
    series(result, name, part.rows, part.x, ax, explained=explained, style=style)
    part.label(ax)


def series(
    result: ResultData, name: str, rows: Indices, x: Any, ax: Axes, *, explained: bool, style: Style = _USUAL
) -> None:
    """Some `rows` of one flattened output, along x or along their index."""
    ax.set(xlabel="index" if x is None else "", ylabel=canvas.label(name))
    if x is None:
        canvas.whole_ticks(ax.xaxis)
    x = rows if x is None else x
    order = np.argsort(x, kind="stable")[canvas.thinned(len(x))]
    if len(order) < len(x):
        ax.set_title(f"{len(order):,} of {len(x):,} values", fontsize="small", loc="right")
    x, rows, share = x[order], rows[order], f"{100 * style.level:g}%"
    draws = contents.outputs(result)[name]
    some = canvas.thinned(len(draws), _LEAST_NOISY_DRAWS)
    draws = draws.reshape(len(draws), -1)[some, rows]
    if (data := contents.named(result.data, "output").get(name)) is not None:
        if result.context.simulated:
            noisy = contents.simulated(result, name, np.random.default_rng(0))
            noisy = noisy.reshape(len(noisy), -1)[:, rows]
        else:
            sd = contents.noise_sd(result, name)
            sd, repeats = sd.reshape(len(sd), -1)[some, rows], _LEAST_NOISY_DRAWS // len(draws)
            # One sequence of noise serves every datum, so that chance does not make the band ragged.
            noisy = draws + sd * np.random.default_rng(0).standard_normal((repeats, len(draws), 1))
        interval = canvas.quantiles(noisy.reshape(-1, len(rows)), style.level)
        known = np.isfinite(interval[0])
        canvas.band(ax, x[known], interval[:, known], f"with noise, {share}", style.colour, faint=True)
        size = float(np.clip(35 / np.sqrt(len(x)), 1.5, 4))
        ax.plot(x, data.ravel()[rows], "o", color=DATA, markersize=size, markeredgewidth=0, label="data", zorder=3)
    what = ("best fit" if result.samples is None else f"model, {share}") + " (emulated)" * result.emulated
    what = what if style.label is None else style.label
    canvas.band(ax, x, canvas.quantiles(draws, style.level), what, style.colour)
    date_ticks(ax)
    if explained:
        canvas.legend(ax)


def _forecast(name: str, values: Floats, ax: Axes) -> None:
    if not (finite := np.isfinite(values)).all():
        ax.set_title(f"{np.mean(~finite):.1%} are not finite", fontsize="small")
    if finite.any():
        marginal(Quantity(name, values[finite]), ax)
    ax.set_xlabel(f"forecast: {canvas.label(name)}")


def residuals(result: ResultData, ax: Axes) -> None:
    data, start, marks = contents.named(result.data, "output"), 0, []
    count = sum(values.size for values in data.values())
    style = {"markersize": float(np.clip(50 / np.sqrt(count), 1, 4)), "markeredgewidth": 0, "rasterized": count > 1000}
    for at, (name, values) in enumerate(data.items()):
        scaled = np.ravel(contents.residuals(result, name))
        marks += ax.plot(start + np.arange(values.size), scaled, "o", color=PALETTE[at % len(PALETTE)], **style)
        start += values.size
    band = ax.axhspan(-canvas.SDS, canvas.SDS, color=PRIOR, alpha=0.2, linewidth=0)
    ax.axhline(0, color=PRIOR, linewidth=0.8)
    reach = max(3, *np.abs(ax.get_ylim()))
    ax.set(xlabel="datum", ylabel="(data - model) / noise sd", ylim=(-reach, reach))
    canvas.whole_ticks(ax.xaxis)
    names = [" " * name.startswith("_") + canvas.label(name) for name in data] * (1 < len(data) <= len(PALETTE))
    canvas.legend(ax, [*marks[: len(names)], band], [*names, "noise, 90%"])


def convergence(result: ResultData, ax: Axes) -> None:
    runs, failed, misfit = (np.array([row[key] for row in result.history]) for key in ("runs", "failed", "chi_square"))
    ax.plot(runs, misfit, "o-" if len(runs) < 60 else "-", color=ANSWER, markersize=3.5, linewidth=1.2)
    if failed.any():
        ax.plot(runs[failed > 0], misfit[failed > 0], "x", color=CONTRAST, label="round with failed runs")
    measure = "chi-square"
    if result.noise_sd:  # the history rests on a guess at the noise, so only its changes mean anything
        measure = "misfit"
    else:
        ax.axhline(result.fit.data, color=PRIOR, linestyle="--", label="number of data")
    ax.set(xlabel="model runs", ylabel=f"a typical run's {measure}", yscale="log" if (misfit > 0).any() else "linear")
    ax.set_xlim(left=0)
    canvas.whole_ticks(ax.xaxis)
    if failed.any() or not result.noise_sd:
        canvas.legend(ax)
