"""Parameters two at a time."""

from functools import partial
from typing import Any

import numpy as np

from enkal.errors import InputError
from enkal.linalg.backend import Floats
from enkal.results.data import ResultData
from enkal.results.plots import canvas
from enkal.results.plots.canvas import ANSWER, PRIOR, Axes, Panel
from enkal.results.plots.marginals import Quantity, marginal, quantities

MOST_PAIRED = 8
_MOST_NAMED = 20
_MARGIN = 0.2


def pairs(result: ResultData, names: Any, ax: Any) -> Any:
    if result.samples is None:
        raise InputError("a best fit has no draws to plot in pairs. Use plot_marginals, or ek.sample")
    shown = quantities(result, names)
    if (count := len(shown)) > MOST_PAIRED:
        return canvas.drawn([partial(_correlations, shown)], ax)
    if ax is None:
        side = max(4.5, 1.7 * count)
        ax = canvas.new_figure(side, side).subplots(count, count, squeeze=False)
    elif np.size(ax) != count**2:
        raise InputError(f"ax holds {np.size(ax)} Axes, but this plot needs {count} by {count}")
    axes = np.reshape(ax, (count, count))
    for (row, column), each in np.ndenumerate(axes):
        if column > row:
            each.set_axis_off()
            continue
        diagonal = partial(marginal, shown[row], margin=_MARGIN)
        canvas.drawn([diagonal if row == column else partial(_scatter, shown[column], shown[row])], each)
        each.tick_params(which="both", labelsize="small", labelbottom=row == count - 1, labelleft=not column)
        each.tick_params(axis="x", labelrotation=45)
        each.set(xlabel=each.get_xlabel() * (row == count - 1), ylabel=each.get_ylabel() * (not column))
    canvas.legend(axes[0, -1], *axes[0, 0].get_legend_handles_labels())
    return axes


def dependence_panel(shown: list[Quantity]) -> Panel:
    """The most strongly correlated pair of a few parameters, or the correlations of many."""
    if len(shown) > MOST_PAIRED:
        return partial(_correlations, shown)
    first, second = np.triu_indices(len(shown), 1)
    at = np.argmax(np.abs(np.nan_to_num(_correlation(shown)))[first, second])
    return partial(_scatter, shown[first[at]], shown[second[at]], explained=True)


def _scatter(across: Quantity, up: Quantity, ax: Axes, *, explained: bool = False) -> None:
    dots = {"marker": "o", "linestyle": "none", "markersize": 2.5, "markeredgewidth": 0}
    if across.prior is not None and up.prior is not None:
        ax.plot(across.prior, up.prior, color=PRIOR, alpha=0.5, label="prior", **dots)
    rows = canvas.thinned(len(up.values), 2000)
    alpha = float(np.clip(12 / np.sqrt(len(up.values[rows])), 0.25, 0.9))
    ax.plot(across.values[rows], up.values[rows], color=ANSWER, alpha=alpha, label="posterior", rasterized=True, **dots)
    if explained:
        canvas.legend(ax)
    for axis, each in {"x": across, "y": up}.items():
        ax.set(**{f"{axis}scale": "log" if each.logarithmic else "linear", f"{axis}label": canvas.label(each.name)})
        ax.set(**{f"{axis}lim": each.unscaled(each.window(_MARGIN))})
        if not each.logarithmic:
            canvas.short_ticks(ax, axis)


def _correlation(shown: list[Quantity]) -> Floats:
    with np.errstate(invalid="ignore", divide="ignore"):  # a parameter may not vary
        return np.corrcoef([each.scaled(each.values) for each in shown])


def _correlations(shown: list[Quantity], ax: Axes) -> None:
    rows = np.arange(len(shown))
    canvas.image(ax, rows, rows, _correlation(shown), cmap="RdBu_r", vmin=-1, vmax=1)
    named = canvas.thinned(len(shown), _MOST_NAMED if len(shown) <= _MOST_NAMED else 10)
    labels = [canvas.label(each.name) for each in shown[named]]
    ax.set_xticks(rows[named], labels, rotation=90, fontsize="x-small")
    ax.set_yticks(rows[named], labels, fontsize="x-small")
    ax.set(aspect="equal", ylim=ax.get_ylim()[::-1])
    ax.set_title("posterior correlation", fontsize="medium")
