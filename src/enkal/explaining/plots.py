"""The panels of an explanation."""

from functools import partial

import numpy as np

from enkal.explaining.data import ExplanationData
from enkal.explaining.narrowing import DETERMINED, UNDETERMINED
from enkal.explaining.overview import Effects, effects_planned, effects_without, formula, items
from enkal.linalg.backend import Floats
from enkal.results.plots import canvas
from enkal.results.plots.canvas import ANSWER, CONTRAST, PRIOR, Axes, Panel

_MOST_BARS, _MOST_ROWS, _MOST_COLUMNS = 16, 12, 5


def panels(explanation: ExplanationData) -> list[Panel]:
    found: list[Panel] = [partial(_intervals, explanation)]
    if explanation.combinations:
        found.append(partial(_combinations, explanation))
    forecasts = set(explanation.forecasts)
    if explanation.without:
        shown = effects_without(explanation).strongest(_MOST_ROWS, _MOST_COLUMNS, forecasts)
        found.append(partial(_effects, shown, shown.sd_ratio, 1, "factor on the sd without these data"))
        found.append(partial(_effects, shown, shown.moved, 0, "move without these data, in sds"))
    if explanation.planned:
        shown = effects_planned(explanation).strongest(_MOST_ROWS, _MOST_COLUMNS, forecasts)
        found.append(partial(_effects, shown, shown.sd_ratio, 1, "factor on the sd with this measurement"))
    return found


def name_rows(ax: Axes, names: list[str]) -> None:
    """From the top down."""
    ax.set_yticks(range(len(names)), list(map(canvas.label, names)), fontsize="x-small")
    ax.set_ylim(len(names) - 0.4, -0.6)


def _intervals(explanation: ExplanationData, ax: Axes) -> None:
    """In units of the prior, so that any mixture of scales fits on one axis. A field shows its typical width."""
    narrowed = explanation.forecasts | explanation.parameters
    shown = items(explanation, {name: each.sd_left for name, each in narrowed.items()})
    widths = np.array([item.of(narrowed[item.name].sd_left) for item in shown])
    is_parameter = np.array([item.name in explanation.parameters for item in shown])
    rows = np.sort(np.lexsort([widths, is_parameter])[:_MOST_BARS])
    shown, widths = [shown[row] for row in rows], np.where(np.isfinite(widths[rows]), widths[rows], np.nan)
    centres = np.array([0 if item.at is None else item.of(narrowed[item.name].moved) for item in shown])
    ax.axvspan(-canvas.SDS, canvas.SDS, color=PRIOR, alpha=0.2, linewidth=0, label="prior")
    ax.errorbar(centres, range(len(shown)), xerr=canvas.SDS * widths, fmt="|", color=ANSWER, label=explanation.goal)
    name_rows(ax, [item.title for item in shown])
    ax.set_xlabel("prior sds from the prior's mean")
    canvas.legend(ax)


def _combinations(explanation: ExplanationData, ax: Axes) -> None:
    shown = explanation.combinations
    if len(shown) > _MOST_BARS:
        ax.plot(np.arange(len(shown)) + 1, [each.sd_left for each in shown], ".-", color=ANSWER)
        ax.axhspan(DETERMINED, UNDETERMINED, color=PRIOR, alpha=0.2, linewidth=0)
        ax.set(xlabel="combination", ylabel="share of the prior's sd that is left", ylim=(0, None))
        return
    left = np.array([each.sd_left for each in shown])
    ax.barh(range(len(shown)), left, color=np.where(left < UNDETERMINED, ANSWER, CONTRAST), height=0.6)
    ax.axvline(1, color=PRIOR, linestyle="--")
    name_rows(ax, [formula(explanation, each) for each in shown])
    ax.set_xlabel("share of the prior's sd left")


def _effects(effects: Effects, figures: Floats, unchanged: float, title: str, ax: Axes) -> None:
    """A bar for each quantity. It is hollow where the figure is rough."""
    rows = np.arange(len(effects.rows))
    for at, (item, colour) in enumerate(zip(effects.columns, canvas.PALETTE, strict=False)):
        heights = rows + 0.8 * ((at + 0.5) / len(effects.columns) - 0.5)
        faces = np.where(effects.rough[:, at], "white", colour)
        style = {"color": faces, "edgecolor": colour, "linewidth": 0.6, "label": canvas.label(item.title)}
        ax.barh(heights, figures[:, at] - unchanged, 0.7 / len(effects.columns), unchanged, **style)
    ax.use_sticky_edges = False
    ax.axvline(unchanged, color=PRIOR, linestyle="--", zorder=0)
    if unchanged and np.nanmax(figures, initial=0) > 10:
        ax.set_xscale("log")
    name_rows(ax, effects.rows)
    ax.set_xlabel(title)
    canvas.legend(ax)
