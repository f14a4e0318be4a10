"""How well each group of data is fitted, round by round. It reads the store without its lock."""

from typing import Any

import numpy as np

from enkal.problem.problem import Problem
from enkal.store.store import Store


def misfit_by_group(problem: Problem, store: Store, history: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """For each key of the data: how many it has, and the median chi-square of each round's runs.

    The last round may be under way. An unknown noise level is taken at its prior's median.
    """
    layout, positions = problem.observations.layout, problem.observations.positions
    columns = {key: (at.start <= positions) & (positions < at.stop) for key, at in layout.slices.items()}
    ids, squares = [np.empty(0, int)], [np.empty((0, len(columns)))]
    for table in store.tables(problem.prior.layout.shapes, layout.shapes):
        outputs = table.outputs_as(layout.shapes)
        if (worked := (table.ids >= 0) & np.isfinite(outputs[:, positions]).all(axis=1)).any():
            with np.errstate(over="ignore"):
                each = np.square(problem.likelihood.residuals(outputs[worked]))
            squares.append(np.column_stack([each[:, own].sum(axis=1) for own in columns.values()]))
            ids.append(table.ids[worked])
    ends = [row["runs"] for row in history]
    rounds, sums = np.searchsorted(ends, np.concatenate(ids), side="right"), np.vstack(squares)
    medians = {int(number) + 1: np.median(sums[rounds == number], axis=0) for number in np.unique(rounds)}
    return [
        {
            "group": key,
            "data": int(own.sum()),
            "chi_square": {number: float(row[at]) for number, row in medians.items()},
        }
        for at, (key, own) in enumerate(columns.items())
        if own.any()
    ]


def misfit_table(groups: list[dict[str, Any]], most_rounds: int) -> list[list[Any]]:
    """A row for each group, under a header, with the first round and the latest ones."""
    numbers = list(groups[0]["chi_square"])
    shown = numbers if len(numbers) <= most_rounds else [numbers[0], *numbers[1 - most_rounds :]]
    rows = [
        [each["group"], each["data"], *(f"{each['chi_square'][number]:.4g}" for number in shown)] for each in groups
    ]
    return [["median chi-square", "data", *(f"round {number}" for number in shown)], *rows]
