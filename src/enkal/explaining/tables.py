"""Every figure of an explanation, as rows under a header."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from enkal.explaining.data import ExplanationData
from enkal.explaining.narrowing import judgement
from enkal.problem.layout import element_names
from enkal.results.statistics import STATISTICS


def labelled(explanation: ExplanationData, name: str, shape: tuple[int, ...]) -> list[str]:
    """What each value of an array is called."""
    return [explanation.labels.get(each, each) for each in element_names(name, shape)]


def term_label(explanation: ExplanationData, term: str) -> str:
    name = term.removeprefix("log ")
    return term.removesuffix(name) + explanation.labels.get(name, name)


def _narrowing(explanation: ExplanationData) -> Iterator[list[Any]]:
    statistics = [f"{when} {each}" for when in ("prior", "posterior") for each in STATISTICS]
    yield ["name", "kind", *statistics, "sd left", "moved", "in logarithms", "judgement"]
    for kind, narrowed in (("parameter", explanation.parameters), ("forecast", explanation.forecasts)):
        for name, each in narrowed.items():
            figures = np.concatenate([each.prior, each.posterior, [each.sd_left, each.moved]])
            rows = figures.reshape(len(figures), -1).T.tolist()
            names = labelled(explanation, name, each.sd_left.shape)
            for label, row, logged in zip(names, rows, each.logarithmic.ravel().tolist(), strict=True):
                yield [label, kind, *row, logged, judgement(row[-2])]


def _combinations(explanation: ExplanationData) -> Iterator[list[Any]]:
    yield ["combination", "term", "factor", "weight", "sd left"]
    for number, each in enumerate(explanation.combinations, 1):
        for (term, factor), weight in zip(each.terms.items(), each.weights, strict=True):
            yield [number, term_label(explanation, term), factor, weight, each.sd_left]


def _without(explanation: ExplanationData) -> Iterator[list[Any]]:
    yield ["group", "name", "data", "moved", "sd ratio", "rough"]
    for group, worth in explanation.without.items():
        for name, moved in worth.moved.items():
            columns = (
                labelled(explanation, name, moved.shape),
                moved.ravel().tolist(),
                worth.sd_ratio[name].ravel().tolist(),
            )
            for label, *figures in zip(*columns, strict=True):
                yield [group, label, worth.data, *figures, name in worth.rough]


def _planned(explanation: ExplanationData) -> Iterator[list[Any]]:
    yield ["measurement", "name", "sd ratio"]
    for measurement, ratios in explanation.planned.items():
        for name, each in ratios.items():
            for label, ratio in zip(labelled(explanation, name, each.shape), each.ravel().tolist(), strict=True):
                yield [measurement, label, ratio]


TABLES: dict[str, tuple[Callable[[ExplanationData], Iterator[list[Any]]], int]] = {
    "narrowing": (_narrowing, 1),
    "combinations": (_combinations, 2),
    "without": (_without, 2),
    "planned": (_planned, 2),
}
"""Each with the number of its columns that say which row is which."""
