"""The runs of one round, as they come in."""

from collections import Counter
from typing import Any, NamedTuple

import numpy as np

from enkal.core.run_table import RunTable
from enkal.errors import InputError, counted, listing
from enkal.jobs import described, is_failure
from enkal.linalg.backend import Floats, Indices
from enkal.problem.layout import UNNAMED, Layout
from enkal.problem.outputs import same_but_for_ones, split_outputs


class Returned(NamedTuple):
    """What some runs gave: a row of `fitted` outputs for each, and forecasts, which are None if unusable."""

    rows: Indices
    fitted: Floats
    forecasts: dict[str, Floats | None]


class Round:
    """Which runs of the current round are in, with their outputs or errors. Row i has the id `first_id + i`.

    The forecasts of the first round are held aside until `settle` has seen them all, so the order in which runs end
    cannot matter. They then join `layout`. A forecast that is missing or malformed is NaN, and fails no run.
    Until then, `layout` may have the forecasts that earlier runs lead one to expect.
    """

    def __init__(self, data: Layout, size: int) -> None:
        self.data = self.layout = data
        self._lone_shape = data.shapes.get(UNNAMED)
        self.first_id = 0
        self.gaps: dict[str, list[int]] = {}
        """For each forecast, the ids of the runs that worked but did not give it."""
        self.unreadable: dict[str, list[Any]] = {}
        """For each forecast that a program's files did not give, the lowest such id, and the cause."""
        self._unkept: set[str] = set()
        self._aside: dict[int, dict[str, Floats | None]] | None = {}
        self._open(size)

    def _open(self, size: int) -> None:
        self.told = np.zeros(size, bool)
        self.errors: dict[int, tuple[str, str]] = {}
        """The reason and the traceback, by row, of runs that gave no outputs."""
        self._values: Floats | None = None

    def next_round(self, size: int) -> None:
        self.first_id += len(self.told)
        self._open(size)

    def grow_to(self, size: int) -> None:
        """Asks for more runs, beside those that are waiting."""
        if more := size - len(self.told):
            self._values = np.vstack([self.values, np.full((more, self.layout.size), np.nan)])
            self.told = np.append(self.told, np.zeros(more, bool))

    @property
    def values(self) -> Floats:
        """A row of outputs for each run, NaN where there are none."""
        if self._values is None:
            self._values = np.full((len(self.told), self.layout.size), np.nan)
        return self._values

    def waiting_ids(self) -> Indices:
        if self._values is None and not self.errors:
            return np.arange(self.first_id, self.first_id + len(self.told))
        return (~self.told).nonzero()[0] + self.first_id

    @property
    def waiting(self) -> int:
        return self.told.tobytes().count(0)  # for a few runs, a third of the time of NumPy's count

    def rows(self, ids: Any) -> Indices:
        """The rows of runs that are waiting for outputs."""
        if self._is_whole(ids):
            return ids - self.first_id
        given = np.atleast_1d(ids)
        if given.ndim != 1 or (given.size and given.dtype.kind not in "iu"):
            raise InputError(f"ids must be whole numbers from batch.ids, not {ids!r}")
        rows = given.astype(np.intp) - self.first_id
        if rows.size and (rows.min() < 0 or rows.max() >= len(self.told)):
            _refuse("unknown", given[(given < 0) | (rows >= len(self.told))])
            _refuse("stale: their round is over", given[rows < 0])
        _refuse("stale: their outputs are already in", given[self.told[rows]])
        if rows.size > 1:
            ordered = np.sort(given)
            _refuse("given twice", np.unique(ordered[1:][ordered[1:] == ordered[:-1]]))
        return rows

    def enter_plain(self, ids: Any, outcome: Any) -> int:
        """A short cut for one waiting run, or a whole round, whose outputs need no conversion. Counts what it took."""
        if type(outcome) is not np.ndarray or outcome.dtype.char != "d":
            return 0
        if type(ids) is int:
            row, told = ids - self.first_id, self.told
            if outcome.shape != self._lone_shape or not 0 <= row < len(told) or told.item(row):
                return 0
            self.values[row] = outcome if outcome.ndim == 1 else outcome.ravel()
            told[row] = True
            return 1
        if outcome.shape[1:] != self._lone_shape or outcome.shape[:1] != self.told.shape or not self._is_whole(ids):
            return 0
        self._values = outcome.reshape(len(outcome), self.data.size).copy()
        self.told.fill(True)
        return len(outcome)

    def _is_whole(self, ids: Any) -> bool:
        """Whether `ids` are those of a round with no run in yet, as it was asked for. That is the usual case."""
        if type(ids) is not np.ndarray or ids.shape != self.told.shape or ids.dtype != np.intp:
            return False
        return ids.tobytes() == self.waiting_ids().tobytes()

    def enter_batch(self, rows: Indices, returned: Any) -> list[Returned]:
        """Enters outputs that have a leading axis."""
        self.enter(batch := Returned(rows, *split_outputs(returned, len(rows), self.data)))
        return [batch]

    def enter_each(self, rows: Indices, outcomes: list[Any]) -> list[Returned]:
        """Enters each run's outputs, its exception, or None if it failed. If any are malformed, none is entered."""
        if len(outcomes) != len(rows):
            raise InputError(f"there are {len(rows)} ids, but outputs for {len(outcomes)} runs")
        failed = {at: described(outcome).args for at, outcome in enumerate(outcomes) if is_failure(outcome)}
        worked = [
            Returned(rows[at : at + 1], *split_outputs(outcome, None, self.data))
            for at, outcome in enumerate(outcomes)
            if at not in failed
        ]
        for returned in worked:
            self.enter(returned)
        self.errors.update({int(rows[at]): error for at, error in failed.items()})
        self.told[rows] = True
        return worked

    def enter(self, returned: Returned) -> None:
        rows, fitted, forecasts = returned
        self.values[rows, : self.data.size] = fitted
        if self._aside is None:
            self._place(rows, forecasts)
        elif forecasts:
            for at, row in enumerate(rows.tolist()):
                self._aside[row] = {key: each if each is None else each[at : at + 1] for key, each in forecasts.items()}
        self.told[rows] = True

    def enter_table(self, rows: Indices, table: RunTable) -> None:
        """Enters runs that were made before."""
        worked = np.array([error is None for error in table.errors])
        layout, outputs = Layout(table.output_shapes, ""), table.output_rows[worked]
        forecasts: dict[str, Floats | None] = dict.fromkeys(table.unusable)
        for key in layout.shapes.keys() - self.data.shapes.keys():
            forecasts[key] = outputs[:, layout.slices[key]].reshape(len(outputs), *layout.shapes[key])
        self.enter(Returned(rows[worked], table.outputs_as(self.data.shapes)[worked], forecasts))
        self.errors |= {row: error for row, error in zip(rows.tolist(), table.errors, strict=True) if error}
        self.told[rows] = True

    @property
    def is_settled(self) -> bool:
        return self._aside is None

    def settle(self) -> None:
        """Gives each forecast the shape that most runs gave it."""
        if self._aside is None:
            return
        votes: dict[str, Counter[tuple[int, ...]]] = {}
        for row in sorted(self._aside):
            for key, array in self._aside[row].items():
                if array is not None:  # a NaN in place of an array counts only if there is nothing else
                    votes.setdefault(key, Counter())[array.shape[1:]] += not np.isnan(array.flat[:1]).all()
        shapes = {key: votes[key].most_common(1)[0][0] for key in sorted(votes)}
        layout = Layout(self.data.shapes | shapes, "output") if votes else self.layout
        if layout.shapes != self.layout.shapes:
            blank = np.full((len(self.told), layout.size - self.data.size), np.nan)
            self._values = np.hstack([self.values[:, : self.data.size], blank])
        self.layout, aside, self._aside = layout, self._aside, None
        for row in np.flatnonzero(self.told).tolist() if aside else ():
            self._place(np.array([row]), aside.get(row, {}))

    def settled(self) -> "Round":
        """A settled copy, which leaves this round open to any forecast."""
        copy = Round.restored(self.data, self.saved() | {"gaps": {}})
        copy.settle()
        return copy

    def _place(self, rows: Indices, forecasts: dict[str, Floats | None]) -> None:
        self._unkept |= forecasts.keys() - self.layout.shapes.keys()
        for key in self.layout.shapes.keys() - self.data.shapes.keys():
            array = forecasts.get(key)
            if array is not None and same_but_for_ones(array.shape[1:], self.layout.shapes[key]):
                self.values[rows, self.layout.slices[key]] = array.reshape(len(rows), array.size // max(len(rows), 1))
                continue
            worked = rows[np.isfinite(self.values[rows, : self.data.size]).any(axis=1)] if self.data.size else rows
            if worked.size:
                self.gaps.setdefault(key, []).extend((worked + self.first_id).tolist())

    def notes(self) -> list[str]:
        """What a result should say about its forecasts."""
        notes = [
            f"The forecast {key!r} is NaN for {counted(len(ids), 'run')}, which did not give it as "
            f"numbers of shape {self.layout.shapes[key]}. The fit is not affected."
            for key, ids in sorted(self.gaps.items())
        ]
        if unkept := listing(map(repr, sorted(self._unkept)), len(self._unkept)):
            notes.append(f"Not kept as forecasts, since no run of the first round gave them as numbers: {unkept}.")
        causes = sorted(self.unreadable.items())
        return notes + [f"The forecast {key!r} could not be read: {cause}." for key, (_, cause) in causes]

    def reopen(self, rows: list[int]) -> None:
        """Forgets these runs, so that they are asked for again."""
        self.told[rows] = False
        self.values[rows] = np.nan
        self.errors = {row: error for row, error in self.errors.items() if self.told[row]}
        if self._aside:
            self._aside = {row: forecasts for row, forecasts in self._aside.items() if self.told[row]}

    def saved(self) -> dict[str, Any]:
        return {
            "shapes": self.layout.shapes,
            "first_id": self.first_id,
            "told": self.told,
            "values": self.values[self.told],
            "errors": [[row, *error] for row, error in self.errors.items()],
            "aside": None if self._aside is None else list(self._aside.items()),
            "gaps": self.gaps,
            "unkept": sorted(self._unkept),
            "unreadable": self.unreadable,
        }

    @classmethod
    def restored(cls, data: Layout, saved: dict[str, Any]) -> "Round":
        restored = cls(data, len(saved["told"]))
        restored.layout, restored.first_id, restored.told = (
            Layout(saved["shapes"], "output"),
            saved["first_id"],
            saved["told"],
        )
        restored.values[restored.told] = saved["values"]
        restored.errors = {row: (reason, trace) for row, reason, trace in saved["errors"]}
        restored._aside = None if saved["aside"] is None else dict(saved["aside"])
        restored.gaps, restored._unkept = saved["gaps"], set(saved["unkept"])
        restored.unreadable = saved.get("unreadable", {})
        return restored


def _refuse(why: str, ids: Any) -> None:
    if ids.size:
        raise InputError(f"the ids {listing(ids, ids.size)} are {why}")
