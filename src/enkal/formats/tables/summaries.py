"""Rows that sum up others, such as a total or a median, and that must not pass for measurements."""

import math
import re
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import numpy as np

from enkal.errors import InputError
from enkal.formats.cells import MISSING, is_number, plain
from enkal.formats.dates import looks_like_date
from enkal.formats.tables.table import Table
from enkal.linalg.backend import Floats, Indices

_Statistic: TypeAlias = Callable[[Floats], list[Any]]


def _variances(values: Floats) -> list[Any]:
    return [values.var(), values.var(ddof=1)] if len(values) > 1 else []


_STATISTICS: dict[str, _Statistic] = {
    r"(grand|sub)?tot(als?|ale|aal|alt|aux)?|overall|all|sum(s|me|ma)?|som(me|ma|a)?|(ins)?gesamt\w*|ergebnis|razem"
    r"|celkem|yhteensä|toplam|итого|всего|сумма|合计|合計|总计|総計|\u03c3|∑": lambda values: [
        values.sum(),
        values.mean(),
    ],
    r"means?|averages?|avg|mittel\w*|durchschnitt|moyenne|m[eé]dia|promedio|gemiddelde|średnia|среднее|平均值?": (
        lambda values: [values.mean()]
    ),
    r"m[eé]diaa?n[ae]?|q[123]|quartile|percentile": lambda values: list(np.quantile(values, [0.25, 0.5, 0.75])),
    r"s\.?d|st\.?d|std?\.? ?dev\w*|standard ?\w+|stabw|écart.type|desviación|sem?": lambda values: [
        math.sqrt(variance / count) for variance in _variances(values) for count in (1, len(values))
    ],
    r"var|varian[cz]e?": _variances,
    r"m[ií]n|m[ií]nim\w+|lowest": lambda values: [values.min()],
    r"m[aá]x|m[aá]xim\w+|highest": lambda values: [values.max()],
    r"range": lambda values: [np.ptp(values)],
    r"count|anzahl|n": lambda values: [len(values)],
}
"""The words for each, in the languages in which spreadsheets are common, and the values that they may stand for."""
_WHOLE_WORD = r"(?<![^\W_])(?:{})(?![^\W_])"
_ANY_STATISTIC = re.compile(_WHOLE_WORD.format("|".join(_STATISTICS)))

_TOLERANCE = 0.01
"""A summary is often made from values with more digits than the file has."""
_LEAST_SUMMED = 3
"""Of rows whose sum, under a label that is no known word, is taken for more than chance."""


def refuse_summaries(table: Table, index: int, values: Floats) -> None:
    """`values` are those of the column at `index`. A row is a summary if its label and its value both say so.

    In a key column of numbers or dates the label is enough, and so is an exact sum in the last row.
    """
    measured = np.isfinite(values)
    labelled = [(column, label, rows[measured[rows]]) for column, label, rows in _labels(table, index)]
    others = measured.copy()
    for _, _, rows in labelled:
        others[rows] = False
    for column, label, rows in labelled:
        if len(rows) and others.any():
            statistics = [
                each for words, each in _STATISTICS.items() if re.search(_WHOLE_WORD.format(words), plain(label))
            ]
            sums_up = (_sums_up(table, row, index, values, others, statistics) for row in rows.tolist())
            if _holds_values(table, column, others) or all(sums_up):
                raise _refusal(table, rows[0], label)
    rows = table.rows[measured]
    if (
        index
        and len(rows) > _LEAST_SUMMED
        and values[rows[-1]]
        and math.isclose(values[rows[-1]], values[rows[:-1]].sum())
    ):
        label = table.grid.row(rows[-1])[0]
        above = table.grid.texts(table.grid.positions(rows[:-1], 0))
        lacks_key = not label and 0 in map(table.index, table.source.keys)  # which has a message of its own
        if not (lacks_key or is_number(label) or looks_like_date(label) or _shape(label) in map(_shape, above)):
            raise _refusal(table, rows[-1], label)


def _refusal(table: Table, row: Any, label: str) -> InputError:
    return InputError(
        f"{table.where(row)}: the row {label!r} sums up others, and is no measurement. "
        "Delete it, or put # and a blank before it. If it is a measurement, set summary_rows = false"
    )


def _shape(label: str) -> str:
    """W4 is one more of W1, W2 and W3, and so is D of A, B and C."""
    return "a letter" if len(label) == 1 else re.sub(r"\d+", "0", label)


def _labels(table: Table, index: int) -> Iterator[tuple[int, str, Indices]]:
    """Each text that names a statistic, with its column and its rows."""
    grid, keys = table.grid, list(map(table.index, table.source.keys))
    for column in sorted(set(range(table.width or int(grid.counts.max()))) - {index}):
        rows = table.rows[grid.initials[grid.positions(slice(None), column)] >= ord("A")]
        if column in keys:
            texts, codes = table.keys(column).texts, table.keys(column).codes[rows]
        else:
            texts, codes = grid.spellings(grid.positions(rows, column))
        found: dict[str, list[int]] = {}
        for code in np.unique(codes).tolist():
            if (label := plain(texts[code])) not in MISSING and _ANY_STATISTIC.search(label):
                found.setdefault(texts[code], []).append(code)
        yield from ((column, text, rows[np.isin(codes, each)]) for text, each in found.items())


def _holds_values(table: Table, column: int, rows: Any) -> bool:
    """Whether it is a key column with a number or a date in all these rows."""
    if column not in map(table.index, table.source.keys):
        return False
    keys = table.keys(column)
    return bool(np.isfinite(keys.values[keys.codes[rows]]).all())


def _sums_up(table: Table, row: int, index: int, values: Floats, measured: Any, statistics: list[_Statistic]) -> bool:
    """Whether its value is such a statistic of all measurements, of those above it, or of the block that it ends."""
    above = np.flatnonzero(measured[:row])
    summaries = np.flatnonzero(np.isfinite(values[:row]) & ~measured[:row])
    block = above[above > summaries[summaries < above.max(initial=0)].max(initial=-1)]
    decimals = re.split("[.,]", table.cell(row, index) + ".")[1]
    rounding = 0.5 * 10.0 ** -len(decimals) if decimals.isdigit() else 0
    parts = [values[rows] for rows in (measured, above, block)]
    expected = [each for part in parts if len(part) for statistic in statistics for each in statistic(part)]
    return bool(np.isclose(expected, values[row], _TOLERANCE, rounding).any())
