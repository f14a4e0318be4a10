"""An explanation in a few lines and tables."""

import numpy as np

from enkal.explaining.data import ExplanationData
from enkal.explaining.narrowing import DETERMINED, UNDETERMINED, Narrowing, judgement
from enkal.explaining.overview import Effects, Item, effects_planned, effects_without, formula, items
from enkal.linalg.backend import Floats
from enkal.results.display import Block, Notes, Table
from enkal.results.summary import digits_for, number

_MOST_ROWS, _MOST_EFFECTS, _MOST_COLUMNS = 30, 12, 5
_AT_EITHER_END = 4
"""Of many combinations, so many of the best and of the worst determined are shown."""


def blocks(explanation: ExplanationData) -> list[Block]:
    lines: list[Block] = [f"What the data tell, from a {explanation.goal} that is {explanation.level}"]
    for kind, narrowed in (("parameter", explanation.parameters), ("forecast", explanation.forecasts)):
        lines += ["", _narrowing(explanation, kind, narrowed)] if narrowed else []
    if explanation.combinations:
        lines += ["", _combinations(explanation)]
    if explanation.without:
        lines += ["", "Without a group of data: the factor on each sd, and (in brackets) the mean's move in sds"]
        lines.append(_effects(explanation, "without", effects_without(explanation)))
    if explanation.planned:
        lines += ["", "With one more measurement: the factor that is expected on each sd"]
        lines.append(_effects(explanation, "with", effects_planned(explanation)))
    if explanation.log_evidence:
        value, error = explanation.log_evidence
        lines += ["", f"Log evidence: {value:.2f}" + (f" +- {error:.2f}" if np.isfinite(error) else "")]
    return [*lines, "", Notes(explanation.notes)] if explanation.notes else lines


def _narrowing(explanation: ExplanationData, kind: str, narrowed: dict[str, Narrowing]) -> Table:
    """Of many, the best determined."""
    shown = items(explanation, {name: each.sd_left for name, each in narrowed.items()})
    if more := max(len(shown) - _MOST_ROWS, 0):
        shown = sorted(shown, key=lambda item: np.nan_to_num(item.of(narrowed[item.name].sd_left), nan=np.inf))[:-more]
    rows = [[item.title, *_narrowing_cells(item, narrowed[item.name])] for item in shown]
    return _with_more([[kind, "prior, 5% to 95%", f"{explanation.goal}, 5% to 95%", "sd left", ""], *rows], more)


def _narrowing_cells(item: Item, narrowed: Narrowing) -> list[str]:
    left = item.of(narrowed.sd_left)
    if item.at is None:
        counts = np.count_nonzero(narrowed.sd_left < DETERMINED), np.count_nonzero(narrowed.sd_left < UNDETERMINED)
        told = f"{counts[0]:,} determined, {counts[1] - counts[0]:,} partly"
        return ["", "", _share(left), "" if np.isnan(narrowed.sd_left).all() else told]
    intervals = (_interval(each.reshape(len(each), -1)[:, item.at]) for each in (narrowed.prior, narrowed.posterior))
    scale = " (of log)" if narrowed.logarithmic.flat[item.at] and np.isfinite(left) else ""
    return [*intervals, _share(left) + scale, judgement(left)]


def _interval(statistics: Floats) -> str:
    _, _, lower, middle, upper = statistics
    if not np.isfinite([lower, upper]).all():
        return ""
    digits = digits_for(middle, (upper - lower) / 2)
    return f"{number(lower, digits)} to {number(upper, digits)}"


def _share(share: float) -> str:
    return "" if not np.isfinite(share) else f"{share:.0%}" if share >= 0.0995 else f"{100 * share:.2g}%"


def _combinations(explanation: ExplanationData) -> Table:
    rows = [
        [formula(explanation, each), _share(each.sd_left), judgement(each.sd_left)] for each in explanation.combinations
    ]
    if len(rows) > 2 * _AT_EITHER_END + 1:
        between = explanation.combinations[_AT_EITHER_END:-_AT_EITHER_END]
        determined = sum(each.sd_left < DETERMINED for each in between)
        rows[_AT_EITHER_END:-_AT_EITHER_END] = [[f"... {len(between)} more", "", f"{determined} determined"]]
    return [["combination", "sd left", ""], *rows]


def _effects(explanation: ExplanationData, title: str, effects: Effects) -> Table:
    shown = effects.strongest(_MOST_EFFECTS, _MOST_COLUMNS, set(explanation.forecasts))

    def cell(item: Item, ratio: float, moved: float, rough: bool) -> str:
        if not np.isfinite(ratio):
            return "?" if rough else ""
        move = f" ({round(moved, 1) + 0:{'+' if item.at is not None else ''}.1f})" if title == "without" else ""
        return f"{'? ' if rough else ''}{ratio:.2f}{move}"

    figures = zip(shown.rows, shown.sd_ratio, shown.moved, shown.rough, strict=True)
    rows = [[name, *map(cell, shown.columns, *each)] for name, *each in figures]
    return _with_more([[title, *(item.title for item in shown.columns)], *rows], len(effects.rows) - len(rows))


def _with_more(table: Table, more: int) -> Table:
    return [*table, [f"... {more:,} more", *[""] * (len(table[0]) - 1)]] if more else table
