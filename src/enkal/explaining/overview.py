"""The few numbers of an explanation that a summary or a plot has room for. One stands for each long array."""

from itertools import accumulate, compress
from typing import NamedTuple

import numpy as np

from enkal.explaining.combinations import Combination
from enkal.explaining.data import ExplanationData
from enkal.explaining.quantities import Arrays, typical
from enkal.explaining.tables import labelled, term_label
from enkal.linalg.backend import Floats
from enkal.results.plots.marginals import LONGEST_LIST

_SLIGHT, _WIDTH = 0.15, 64
"""A combination is written without the terms of so little weight beside the first, and in so many characters."""


class Item(NamedTuple):
    """One value of the quantity `name`, or all of them if `at` is None."""

    title: str
    name: str
    at: int | None

    def of(self, array: Floats) -> float:
        """That value, or the root mean square of all."""
        return typical(array) if self.at is None else float(array.flat[self.at])


def items(explanation: ExplanationData, figures: Arrays) -> list[Item]:
    found = []
    for name, array in figures.items():
        if array.size > LONGEST_LIST:
            found.append(Item(f"{name} ({array.size:,} values)", name, None))
        else:
            found += [Item(title, name, at) for at, title in enumerate(labelled(explanation, name, array.shape))]
    return found


class Effects(NamedTuple):
    """A row for each group or measurement, and a column for each forecast and parameter."""

    rows: list[str]
    columns: list[Item]
    sd_ratio: Floats
    moved: Floats
    rough: Floats

    def strongest(self, rows: int, columns: int, forecasts: set[str]) -> "Effects":
        """The rows that change most, in that order, and the forecasts and then the parameters that change most."""
        with np.errstate(all="ignore"):  # twice the divergence of one normal distribution from another
            change = np.nan_to_num(self.sd_ratio**2 - 1 - 2 * np.log(self.sd_ratio) + self.moved**2, posinf=1e300)
        is_parameter = np.array([item.name not in forecasts for item in self.columns])
        across = np.sort(np.lexsort([-change.max(axis=0), is_parameter])[:columns])
        ranked_by = across if is_parameter[across].all() else across[~is_parameter[across]]
        down = np.argsort(-change[:, ranked_by].max(axis=1), kind="stable")[:rows]
        tables = (table[np.ix_(down, across)] for table in (self.sd_ratio, self.moved, self.rough))
        return Effects([self.rows[at] for at in down], [self.columns[at] for at in across], *tables)


def effects_without(explanation: ExplanationData) -> Effects:
    groups = explanation.without.values()
    columns = items(explanation, next(iter(groups)).moved)
    return Effects(
        list(explanation.without),
        columns,
        np.array([[item.of(each.sd_ratio[item.name]) for item in columns] for each in groups]),
        np.array([[item.of(each.moved[item.name]) for item in columns] for each in groups]),
        np.array([[item.name in each.rough for item in columns] for each in groups]),
    )


def effects_planned(explanation: ExplanationData) -> Effects:
    columns = items(explanation, next(iter(explanation.planned.values())))
    ratios = np.array([[item.of(each[item.name]) for item in columns] for each in explanation.planned.values()])
    return Effects(list(explanation.planned), columns, ratios, np.zeros(ratios.shape), np.zeros(ratios.shape))


def formula(explanation: ExplanationData, combination: Combination) -> str:
    """Such as "log k - 0.5 log s"."""
    (first, _), *others = compress(combination.terms.items(), np.abs(combination.weights) >= _SLIGHT)
    terms = [
        f"{'-' if factor < 0 else '+'} {abs(factor):.2g} ".replace(" 1 ", " ") + term_label(explanation, term)
        for term, factor in others
    ]
    sums = list(accumulate(terms, "{} {}".format, initial=term_label(explanation, first)))
    shown = max(sums, key=lambda text: len(text) if len(text) <= _WIDTH else -len(text))
    return shown if shown == sums[-1] else f"{shown} + ..."
