"""Parameters one at a time, against their prior."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy import special

from enkal.errors import InputError
from enkal.linalg.backend import Floats
from enkal.problem.layout import element_name
from enkal.results import contents
from enkal.results.data import ResultData
from enkal.results.plots import canvas
from enkal.results.plots.canvas import ANSWER, DATA, PRIOR, Axes, Panel

LONGEST_LIST = 12
"""A longer array is shown as a field."""
_MOST_ELEMENTS, _MOST_NAMED = 2000, 30


@dataclass(frozen=True, eq=False)
class Quantity:
    """One number: its posterior draws, or its best fit alone with a standard `error`."""

    name: str
    values: Floats
    prior: Floats | None = None
    error: float = np.nan
    truth: float = np.nan

    @cached_property
    def interval(self) -> Floats:
        return canvas.quantiles(self.values) if len(self.values) > 1 else canvas.around(self.values[0], self.error)

    @cached_property
    def logarithmic(self) -> bool:
        return _spans_decades(self.values if len(self.values) > 1 or self.prior is None else self.prior)

    def scaled(self, values: Floats) -> Floats:
        """On the scale on which the draws are spread evenly."""
        return np.log10(np.where(values > 0, values, np.nan)) if self.logarithmic else values

    def unscaled(self, values: Floats) -> Floats:
        return 10**values if self.logarithmic else values

    def window(self, margin: float) -> Floats:
        """Scaled limits that hold nearly all of the draws, or a best fit and its interval, or else its prior."""
        if len(self.values) > 1:
            ends = np.quantile(self.scaled(self.values), [0.002, 0.998])
        else:
            bulk = self.interval if np.isfinite(self.error) or self.prior is None else canvas.quantiles(self.prior)
            shown = self.scaled(np.append(bulk, self.values))
            ends = np.array([np.nanmin(shown), np.nanmax(shown)]) if np.isfinite(shown).any() else np.zeros(2)
        if np.isfinite(truth := self.scaled(np.array(self.truth))):
            ends = np.array([min(ends[0], truth), max(ends[1], truth)])
        span = ends[1] - ends[0] if ends[1] - ends[0] > 1e-12 * abs(ends[0]) else 0.2 * abs(ends[0]) or 1.0
        return ends + span * np.array([-margin, margin])


def _spans_decades(values: Floats) -> bool:
    """Whether they are positive, and far more symmetric on a logarithmic scale than on a linear one."""
    lower, middle, upper = canvas.quantiles(values)
    return bool(values.min() > 0 and upper > 30 * lower and upper - middle > 4 * (middle - lower))


def is_field(result: ResultData, name: str, array: Floats) -> bool:
    return (
        contents.width(array) > LONGEST_LIST
        or (name if isinstance(result.estimate, dict) else "") in result.context.positions
    )


def quantities(result: ResultData, names: Any = None, truth: Any = None) -> list[Quantity]:
    """The elements of these parameters. By default: all but the fields, unless there is nothing else."""
    arrays, prior = contents.parameters(result, unrolled=True), contents.named(result.context.prior, "parameter")
    errors = {} if result.standard_errors is None else contents.named(result.standard_errors, "parameter")
    true = {} if truth is None else contents.named(truth, "parameter")
    for name in canvas.chosen(true, arrays) if true else ():
        if true[name].shape != arrays[name].shape[1:]:
            raise InputError(
                f"truth has shape {true[name].shape} for {name!r}, whose shape is {arrays[name].shape[1:]}"
            )
    places: dict[str, list[tuple[str, int]]] = {}
    for name, array in arrays.items():
        places[name] = [(name, at) for at in range(min(contents.width(array), _MOST_ELEMENTS + 1))]
        places |= {element_name(name, array.shape[1:], at): [(name, at)] for _, at in places[name]}
    if names is None:
        names = [name for name, array in arrays.items() if not is_field(result, name, array)] or arrays
    wanted = [place for name in canvas.chosen(names, places) for place in places[name]]
    if len(wanted) > _MOST_ELEMENTS:
        raise InputError(f"over {_MOST_ELEMENTS:,} parameters cannot be shown one by one. Name some, or use plot_field")

    def column(array: Floats, at: int) -> Floats:
        return array.reshape(len(array), -1)[:, at].astype(float)

    return [
        Quantity(
            element_name(name, arrays[name].shape[1:], at),
            column(arrays[name], at),
            column(prior[name], at) if name in prior else None,
            float(errors[name].flat[at]) if name in errors else np.nan,
            float(true[name].flat[at]) if name in true else np.nan,
        )
        for name, at in wanted
    ]


def marginal_panels(shown: list[Quantity], most: int = canvas.MOST_PANELS) -> list[Panel]:
    """A panel for each, or one for all if there are over `most`."""
    if len(shown) > most:
        return [partial(_intervals, shown)]
    return [partial(marginal, each, explained=each is shown[0]) for each in shown]


def marginal(quantity: Quantity, ax: Axes, *, explained: bool = False, margin: float = 0.35) -> None:
    lower, upper = quantity.window(margin)
    if len(quantity.values) > 1:
        bins = int(np.clip(1.2 * np.sqrt(len(quantity.values)), 12, 48))
        counts, edges = np.histogram(quantity.scaled(quantity.values), bins, (lower, upper))
        density = counts / len(quantity.values) / np.diff(edges)
        ax.stairs(density, quantity.unscaled(edges), fill=True, color=ANSWER, alpha=0.65, label="posterior")
    else:
        ax.axvline(quantity.values[0], color=ANSWER, label="best fit")
        if np.isfinite(quantity.error):
            ax.axvspan(*quantity.interval[::2], color=ANSWER, alpha=0.25, linewidth=0, label="90% interval")
    if np.isfinite(quantity.truth):
        ax.axvline(quantity.truth, color=DATA, linewidth=1.2, label="truth")
    if quantity.prior is not None:
        x = np.linspace(lower, upper, 300)
        density = _density(quantity.scaled(quantity.prior), x)
        ax.plot(quantity.unscaled(x), density, "--", color=PRIOR, linewidth=1.5, label="prior", clip_on=False)
    ax.set(xscale="log" if quantity.logarithmic else "linear", xlim=quantity.unscaled(np.array([lower, upper])))
    ax.set(xlabel=canvas.label(quantity.name), yticks=[], ylim=(0, 1.1 * ax.get_ylim()[1]))
    ax.spines["left"].set_visible(False)
    if not quantity.logarithmic:
        canvas.short_ticks(ax, "x")
    if explained:
        canvas.legend(ax)


def _density(draws: Floats, x: Floats) -> Floats:
    """From the spacing of a few quantiles, which stays smooth however narrow a part of it is shown."""
    shares = special.ndtr(np.linspace(-1, 1, 25 if len(draws) >= 200 else 11) * special.ndtri(1 - 0.5 / len(draws)))
    edges, first = np.unique(np.nanquantile(draws, shares, method="hazen"), return_index=True)
    if len(edges) < 3:
        return np.full(len(x), np.nan)
    heights = np.diff(shares[first]) / np.diff(edges)
    nodes = np.r_[edges[0], (edges[1:] + edges[:-1]) / 2, edges[-1]]
    return np.interp(x, nodes, np.pad(heights, 1, "edge"), left=0, right=0)


def _intervals(shown: list[Quantity], ax: Axes) -> None:
    """Each in units of its prior, so that any mixture of scales fits on one axis."""
    relative = all(each.prior is not None for each in shown)
    marks = [np.append(each.interval, each.truth) for each in shown]
    lower, middle, upper, truth = np.transpose(list(map(_standardised, shown, marks)) if relative else marks)
    rows, few = np.arange(len(shown)), len(shown) <= _MOST_NAMED
    if relative:
        ax.axhspan(-canvas.SDS, canvas.SDS, color=PRIOR, alpha=0.2, linewidth=0, label="prior, 90%")
    name = "posterior" if len(shown[0].values) > 1 else "best fit"
    ax.vlines(rows, lower, upper, color=ANSWER, alpha=0.6, linewidth=2 if few else 0.7)
    size, level = 3.5 if few else 1.5, ", 90%" * bool(np.isfinite(lower).any())
    ax.plot(rows, middle, "o", color=ANSWER, markersize=size, label=name + level)
    if np.isfinite(truth).any():
        ax.plot(rows, truth, "x", color=DATA, markersize=size + 1, label="truth")
    named = canvas.thinned(len(shown), _MOST_NAMED if few else 12)
    ax.set_xticks(rows[named], [canvas.label(each.name) for each in shown[named]], rotation=90, fontsize="x-small")
    ax.set_ylabel("prior sds from its centre" if relative else "value")
    canvas.legend(ax)


def _standardised(quantity: Quantity, values: Floats) -> Floats:
    assert quantity.prior is not None
    prior = canvas.quantiles(quantity.prior)
    if _spans_decades(quantity.prior):
        prior, values = np.log(prior), np.log(np.where(values > 0, values, np.nan))
    return canvas.SDS * (2 * values - prior[0] - prior[2]) / ((prior[2] - prior[0]) or np.nan)
