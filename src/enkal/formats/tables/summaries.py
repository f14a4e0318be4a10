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
from enkal.linalg.backend import Flags, Floats, Indices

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

_NEVER_A_NAME = re.compile(_WHOLE_WORD.format(r"means?|averages?|median|quartile|percentile|st\w*\.? ?dev\w*|variance"))
"""Unlike Total, Max or SE, these name no well or analyte, so after W1, W2 and W3 they need no matching value."""
_VALUE = "a number or a date"

_LAST_ROWS = 20
"""In which a label is looked at even if it begins with a digit, as 95th percentile does."""
_EXACT = 1e-6
_TOLERANCE = 0.01
"""A summary is often made from values with more digits than the file has."""
_LEAST_SUMMED = 3
"""Of rows whose sum or mean, under a label that is no known word, is taken for more than chance."""


def refuse_summaries(table: Table, index: int, values: Floats) -> None:
    """`values` are those of the column at `index`. A row is a summary if its label and its value both say so.

    In a key column of numbers or dates the label is enough, and in the last row an exact sum or mean may be.
    """
    measured = np.isfinite(values)
    labelled = [(column, label, rows[measured[rows]]) for column, label, rows in _labels(table, index)]
    others = measured.copy()
    for _, _, rows in labelled:
        others[rows] = False
    for column, label, rows in labelled if others.any() else ():
        statistics = [each for words, each in _STATISTICS.items() if re.search(_WHOLE_WORD.format(words), plain(label))]
        if len(rows) and (
            _holds_values(table, column, others)
            or (_NEVER_A_NAME.search(plain(label)) and _stands_out(table, column, label, others))
            or all(_sums_up(table, row, index, values, others, statistics) for row in rows.tolist())
        ):
            raise _refusal(table, rows[0], label)
    if index and np.count_nonzero(measured) > _LEAST_SUMMED:
        _refuse_a_last_row_under_any_label(table, values, measured)


def _refuse_a_last_row_under_any_label(table: Table, values: Floats, measured: Flags) -> None:
    last = int(table.rows[measured][-1])
    label, above = table.grid.row(last)[0], measured & (table.rows < last)
    lacks_key = not label and 0 in map(table.index, table.source.keys)  # which has a message of its own
    if lacks_key or not values[last] or _shape(label) == _VALUE:
        return
    is_sum, is_mean = np.isclose(values[last], [values[above].sum(), values[above].mean()], _EXACT, 0)
    if (is_sum and _shape(label) not in _shapes(table, 0, above)) or (is_mean and _stands_out(table, 0, label, above)):
        raise _refusal(table, last, label)


def _stands_out(table: Table, column: int, label: str, rows: Flags) -> bool:
    """Whether these rows are all labelled after one pattern, which this label does not follow."""
    shapes = _shapes(table, column, rows)
    return int(np.count_nonzero(rows)) > 1 and len(shapes) == 1 and not shapes & {_shape(label), ""}


def _shapes(table: Table, column: int, rows: Flags) -> set[str]:
    return set(map(_shape, set(table.grid.texts(table.grid.positions(rows, column)))))


def _refusal(table: Table, row: Any, label: str) -> InputError:
    return InputError(
        f"{table.where(row)}: the row {label!r} sums up others, and is no measurement. "
        "Delete it, or put # and a blank before it. If it is a measurement, set summary_rows = false"
    )


def _shape(label: str) -> str:
    """W4 is one more of W1, W2 and W3, and so is D of A, B and C."""
    if is_number(label) or looks_like_date(label):
        return _VALUE
    return "a letter" if len(label) == 1 else re.sub(r"\d+", "0", label)


def _labels(table: Table, index: int) -> Iterator[tuple[int, str, Indices]]:
    """Each text that names a statistic, with its column and its rows."""
    grid, keys = table.grid, list(map(table.index, table.source.keys))
    for column in sorted(set(range(table.width or int(grid.counts.max()))) - {index}):
        may_be_words = grid.initials[grid.positions(slice(None), column)] >= ord("A")
        may_be_words[-_LAST_ROWS:] = True
        rows = table.rows[may_be_words]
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
