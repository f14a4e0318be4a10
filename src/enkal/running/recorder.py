"""Handing out runs and taking their outputs back, durably if there is a store. Studies and predictions share it."""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from enkal.core.failures import Failure
from enkal.jobs import is_failure
from enkal.linalg.backend import Floats, Indices
from enkal.problem.layout import Layout, Values, by_name, member
from enkal.problem.outputs import split_outputs
from enkal.running.batch import Batch
from enkal.store.journal import Columns, Entry
from enkal.store.ledger import Ledger, Returned
from enkal.store.store import Store

_MOST_PARAMETERS_KEPT = 1000
_NO_STORE = nullcontext()
_SAME = 1e-10
"""Parameters this close, relative to their size, differ only by round-off, as they may on another machine."""


class Recorder(ABC):
    def __init__(self, data: Layout, size: int, seed: int, store: Store | None) -> None:
        self.seed, self.store = seed, store
        self.runs = 0
        """Model evaluations so far, failed ones included."""
        self.failures: list[Failure] = []
        self._ledger = Ledger(data, size)
        self._flat: tuple[int, Floats] | None = None

    @abstractmethod
    def ask(self) -> Batch: ...

    @abstractmethod
    def progress(self) -> tuple[str, int, list[str]]:
        """For a progress bar: the round's title, its size, and some figures."""

    @abstractmethod
    def _points(self) -> Values:
        """The parameters of every run of the current round."""

    @property
    def waiting(self) -> int:
        """How many runs the current round still needs."""
        return self._ledger.waiting

    @property
    def waiting_ids(self) -> Indices:
        return self._ledger.waiting_ids()

    @property
    def any_worked(self) -> bool:
        """Whether any run has given outputs of the right shape."""
        return bool(self._ledger.first_id or np.count_nonzero(self._ledger.told) > len(self._ledger.errors))

    @property
    def ids_issued(self) -> int:
        """Every id so far is below it."""
        return self._ledger.first_id + len(self._ledger.told)

    def record(self, ids: Any, outputs: Any) -> None:
        """The first half of `tell`: it keeps the outputs, or refuses them all, and computes nothing."""
        if self.record_plain(ids, outputs):
            return
        with self.writing():
            rows = self._ledger.rows(ids)
            if np.ndim(ids) == 0:
                worked = self._ledger.enter_each(rows, [outputs])
            elif isinstance(outputs, list | tuple):
                worked = self._ledger.enter_each(rows, list(outputs))
            elif is_failure(outputs):
                worked = self._ledger.enter_each(rows, [outputs] * len(rows))
            else:
                worked = self._ledger.enter_batch(rows, outputs)
            self.runs += len(rows)
            if self.store:
                self.store.append(self._ledger, rows, worked, self._flat_points())

    def record_plain(self, ids: Any, outputs: Any) -> bool:
        """`record`, if the outputs need neither conversion nor storing. Says whether that was so."""
        taken = 0 if self.store else self._ledger.enter_plain(ids, outputs)
        self.runs += taken
        return taken > 0

    def worked(self, run_id: int) -> bool:
        """Whether a run of this round has given every output that is needed."""
        return run_id - self._ledger.first_id not in self._ledger.errors

    def writing(self) -> AbstractContextManager[None]:
        """Keeps other writers out of the store."""
        return self.store.writing() if self.store else _NO_STORE

    def _saved_runs(self) -> dict[str, Any]:
        return {"runs": self.runs, "failures": list(map(vars, self.failures)), "ledger": self._ledger.saved()}

    def _restore_runs(self, saved: dict[str, Any]) -> None:
        self.runs, self._ledger = saved["runs"], Ledger.restored(self._ledger.data, saved["ledger"])
        self.failures = [Failure(**failure) for failure in saved["failures"]]

    def _flat_points(self, points: Values = None) -> Floats:
        if self._flat is None or self._flat[0] != self._ledger.first_id:
            named = by_name("prior", self._points() if points is None else points)
            self._flat = self._ledger.first_id, self.as_kept(named)
        return self._flat[1]

    @staticmethod
    def as_kept(named: dict[str, Floats]) -> Floats:
        """Parameters as the store keeps them: all, or an even selection from a large array."""
        arrays = [array.reshape(len(array), -1) for array in named.values()]
        return np.hstack([array[:, :: -(-array.shape[1] // _MOST_PARAMETERS_KEPT)] for array in arrays], dtype=float)

    def as_returned(self, outputs: Any, *, batched: bool) -> Returned:
        """One run's outputs as the store keeps them."""
        return Returned(np.zeros(1, np.intp), *split_outputs(outputs, 1 if batched else None, self._ledger.data))

    def first_points(self) -> Values:
        """The parameters of the runs whose ids count from 0."""
        return self._points()

    def _take_kept_runs(self) -> None:
        """Enters the runs of this round that the store already holds, if they were made at the same parameters."""
        if not (self.store and self.store.kept):
            return
        ledger, kept = self._ledger, self.store.kept
        groups: dict[Columns | None, list[Entry]] = {}
        for row, told in enumerate(ledger.told.tolist()):
            if (entry := kept.pop(ledger.first_id + row, None)) and not told:
                groups.setdefault(entry.outcome if isinstance(entry.outcome, Columns) else None, []).append(entry)
        for columns, entries in groups.items():
            points, table = self._flat_points(), np.array([entry.row for entry in entries])
            rows, split = table[:, 0].astype(np.intp) - ledger.first_id, 1 + points.shape[1]
            same = (np.abs(table[:, 1:split] - points[rows]) <= _SAME * np.abs(points[rows])).all(axis=1)
            if columns is None:
                errors = [entries[index].outcome for index in np.flatnonzero(same)]
                ledger.enter_each(rows[same], errors)
            elif same.any():
                ledger.enter(columns.returned(rows[same], table[same]))
            self.runs += int(same.sum())

    def _parameter_count(self) -> int:
        return sum(array[0].size for array in by_name("prior", self._points()).values())

    def _failures(self, reasons: dict[int, str], round_number: int) -> list[Failure]:
        if not reasons:
            return []
        ledger, small = self._ledger, self._parameter_count() <= _MOST_PARAMETERS_KEPT
        points = self._points() if small else None
        return [
            Failure(
                id=ledger.first_id + row,
                round=round_number,
                member=row,
                reason=reason,
                traceback=ledger.errors.get(row, ("", ""))[1],
                parameters=member(points, row) if small else None,
            )
            for row, reason in sorted(reasons.items())
        ]


def first_traceback(failures: list[Failure]) -> str:
    """A paragraph for the end of an error's message."""
    raised = next((failure for failure in failures if failure.traceback), None)
    return f"\n\nThe model's error for member {raised.member}:\n{raised.traceback}" if raised else ""
