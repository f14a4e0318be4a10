"""What `sensitivity` returns, with the ways to show, export and save it."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import numpy as np

from enkal.core.failures import Failure
from enkal.core.run_table import RunTable
from enkal.core.verdict import Verdict
from enkal.errors import counted
from enkal.explaining.plots import name_rows
from enkal.explaining.shown import Shown, dataframe
from enkal.linalg.backend import Floats
from enkal.results.display import Block, Table
from enkal.results.plots import canvas
from enkal.results.summary import digits_for, number

_MOST_TABLES, _MOST_ROWS, _MOST_COLUMNS, _MOST_PANELS = 4, 16, 6, 9


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Sensitivity(Shown):
    """What `sensitivity` returns. Print it for a summary.

    Attributes:
        inputs, outputs: The names of the groups of parameters, and of the outputs' values.
        first_order: The share of each output's variance that a group causes by itself, with a row for each output and
            a column for each group. It is NaN for an output that is constant or was not given.
        total: The share that it causes by itself and together with others. A group with none can be held fixed.
        first_order_interval, total_interval: Their 95% intervals, with a leading axis of the two ends.
        mean, sd: Of each output over the prior.
        emulator_error: For each output, as a share of its sd, by the last check.
        verdict: How far to trust the indices, and why.
        runs, rounds, failures, seed, run_table: As in a `Result`.
    """

    _kind: ClassVar[str] = "sensitivity"

    inputs: list[str]
    outputs: list[str]
    first_order: Floats
    total: Floats
    first_order_interval: Floats
    total_interval: Floats
    mean: Floats
    sd: Floats
    emulator_error: Floats
    verdict: Verdict
    runs: int
    rounds: int
    failures: list[Failure]
    seed: int
    run_table: RunTable | None

    def blocks(self) -> list[Block]:
        cost = f"{counted(self.runs, 'run')} in {counted(self.rounds, 'round')}"
        lines: list[Block] = [
            f"Sobol indices over the prior: {cost}" + (f", {len(self.failures):,} failed" if self.failures else "")
        ]
        if len(rows := self._varying()) > _MOST_TABLES:
            return [
                *lines,
                "",
                "The total index of the parameters that matter most",
                self._totals(rows),
                "",
                self.verdict,
            ]
        for row in rows:
            mean = number(self.mean[row], digits_for(self.mean[row], self.sd[row]))
            lines += ["", f"{self.outputs[row]} has mean {mean} and sd {number(self.sd[row], 3)}", self._table(row)]
        return [*lines, "", self.verdict]

    def plot(self, names: Any = None, *, ax: Any = None) -> Any:
        """The indices of some outputs with their intervals or, of over 9, their total indices as lines."""
        rows = (
            self._varying()
            if names is None
            else [self.outputs.index(each) for each in canvas.chosen(names, self.outputs)]
        )
        if not 0 < len(rows) <= _MOST_PANELS:
            return canvas.drawn([partial(self._lines, rows)], ax)
        return canvas.drawn([partial(self._bars, row, row == rows[0]) for row in rows], ax)

    def to_dataframe(self) -> Any:
        """A pandas DataFrame with a row for each output and group."""
        return dataframe(list(self.rows()), 2)

    def rows(self) -> Iterator[list[Any]]:
        """Those of that table, under its header."""
        yield [
            "output",
            "input",
            "first order",
            "first order from",
            "first order to",
            "total",
            "total from",
            "total to",
        ]
        figures = np.stack([self.first_order, *self.first_order_interval, self.total, *self.total_interval], axis=-1)
        for output, table in zip(self.outputs, figures.tolist(), strict=True):
            yield from ([output, name, *row] for name, row in zip(self.inputs, table, strict=True))

    def _varying(self) -> list[int]:
        return np.flatnonzero(np.isfinite(self.total[:, 0])).tolist()

    def _leading(self, rows: list[int], most: int) -> list[int]:
        return np.argsort(-self.total[rows].max(axis=0, initial=0), kind="stable")[:most].tolist()

    def _table(self, row: int) -> Table:
        table = [["", "first order", "95% interval", "total", "95% interval"]]
        for at in self._leading([row], _MOST_ROWS):
            table.append([self.inputs[at]])
            for index, ends in ((self.first_order, self.first_order_interval), (self.total, self.total_interval)):
                table[-1] += [f"{index[row, at]:.3f}", f"{ends[0, row, at]:.3f} to {ends[1, row, at]:.3f}"]
        more = len(self.inputs) - _MOST_ROWS
        return [*table, [f"... {more} more", "", "", "", ""]] if more > 0 else table

    def _totals(self, rows: list[int]) -> Table:
        shown, columns = rows[canvas.thinned(len(rows), _MOST_ROWS)], self._leading(rows, _MOST_COLUMNS)
        reach = np.abs(self.total_interval - self.total).max(axis=(0, 2))
        table = [["", *(self.inputs[at] for at in columns), "within"]]
        table += [
            [self.outputs[row], *(f"{each:.2f}" for each in (*self.total[row, columns], reach[row]))] for row in shown
        ]
        more = len(rows) - len(shown)
        return [*table, [f"... {more:,} more", *[""] * (len(columns) + 1)]] if more else table

    def _bars(self, row: int, explained: bool, ax: Any) -> None:
        columns = self._leading([row], _MOST_ROWS)
        kinds = (
            ("first order", self.first_order, self.first_order_interval, -0.2, canvas.ANSWER),
            ("total", self.total, self.total_interval, 0.2, canvas.CONTRAST),
        )
        for name, index, ends, offset, colour in kinds:
            reach = np.abs(ends[:, row, columns] - index[row, columns])
            ax.barh(np.arange(len(columns)) + offset, index[row, columns], 0.38, xerr=reach, color=colour, label=name)
        name_rows(ax, [self.inputs[at] for at in columns])
        ax.set(xlim=(0, 1), xlabel=f"share of the variance of {canvas.label(self.outputs[row])}")
        if explained:
            canvas.legend(ax)

    def _lines(self, rows: list[int], ax: Any) -> None:
        x = np.arange(len(rows))
        for at, colour in zip(self._leading(rows, _MOST_COLUMNS), canvas.PALETTE, strict=False):
            ax.fill_between(x, *self.total_interval[:, rows, at], color=colour, alpha=0.25, linewidth=0)
            ax.plot(x, self.total[rows, at], color=colour, label=canvas.label(self.inputs[at]))
        named = canvas.thinned(len(rows), _MOST_ROWS)
        ax.set_xticks(
            x[named], [canvas.label(self.outputs[row]) for row in rows[named]], rotation=90, fontsize="x-small"
        )
        ax.set(ylim=(0, 1), ylabel="total index")
        canvas.legend(ax)

    def __repr__(self) -> str:
        return f"<Sensitivity: {self.verdict.level}, from {self.runs:,} runs; print it for a summary>"
