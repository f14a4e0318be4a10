"""A view of a run table: it hands out runs, takes their outputs back, and takes up those that a store already has.

Studies, predictions and learners share it.
"""

import warnings
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any

import numpy as np

from enkal.core.failures import Failure
from enkal.core.run_table import RunTable, Shapes, rows_of, shapes_of
from enkal.errors import FailedRunsWarning, InputError
from enkal.jobs import is_failure
from enkal.linalg.backend import Floats, Indices, blocks
from enkal.linalg.storage.spill import spilled
from enkal.problem.layout import Layout, Values, by_name, member
from enkal.problem.outputs import split_outputs
from enkal.running.batch import Batch, seeds_of
from enkal.running.round import Returned, Round
from enkal.store import format_1
from enkal.store.identity import VERSION
from enkal.store.store import Folders, Store

_MOST_PARAMETERS_IN_A_FAILURE = 1000
_NO_STORE = nullcontext()
_SAME = 1e-10
"""Parameters this close, relative to their size, differ only by round-off, as they may on another machine."""


class Recorder(ABC):
    """`data` lays out the outputs that every run must give. The first round has `size` runs."""

    def __init__(self, parameter_shapes: Shapes, data: Layout, size: int, seed: int, store: Store | None) -> None:
        self.parameter_shapes, self.data, self.seed, self.store = parameter_shapes, data, seed, store
        self.runs = 0
        """Model evaluations so far, failed ones included."""
        self.failures: list[Failure] = []
        self.version: str | None = None
        """The stated version of the model that made the runs so far, if that is known."""
        self.restated: set[str] = set()
        """Forecasts that are known to have changed since the runs were made, and so say nothing about the model."""
        self._round = Round(data, size)
        self._rows: tuple[Indices, Floats] | None = None
        self._unclaimed: dict[int, list[tuple[RunTable, int]]] = {}

    @abstractmethod
    def ask(self) -> Batch: ...

    @abstractmethod
    def progress(self) -> tuple[str, int, list[str]]:
        """For a progress bar: the round's title, its size, and some figures."""

    @abstractmethod
    def _points(self) -> Values:
        """The parameters of every run of the current round."""

    @abstractmethod
    def _rewind(self, tables: list[RunTable]) -> None:
        """Goes back to the start, with these runs at hand."""

    @property
    def waiting(self) -> int:
        """How many runs the current round still needs."""
        return self._round.waiting

    @property
    def runs_at_hand(self) -> int:
        """How many runs need not be made again."""
        return self.runs

    @property
    def waiting_ids(self) -> Indices:
        return self._round.waiting_ids()

    @property
    def any_worked(self) -> bool:
        """Whether any run has given outputs of the right shape."""
        return bool(self._round.first_id or np.count_nonzero(self._round.told) > len(self._round.errors))

    @property
    def ids_issued(self) -> int:
        """Every id so far is below it."""
        return self._round.first_id + len(self._round.told)

    def tables(self) -> list[RunTable]:
        """The runs so far, oldest first."""
        return self.store.tables() if self.store else []

    def record(self, ids: Any, outputs: Any) -> None:
        """The first half of `tell`: it keeps the outputs, or refuses them all, and computes nothing."""
        if self.record_plain(ids, outputs):
            return
        with self.writing():
            rows = self._round.rows(ids)
            if np.ndim(ids) == 0:
                worked = self._round.enter_each(rows, [outputs])
            elif isinstance(outputs, list | tuple):
                worked = self._round.enter_each(rows, list(outputs))
            elif is_failure(outputs):
                worked = self._round.enter_each(rows, [outputs] * len(rows))
            else:
                worked = self._round.enter_batch(rows, outputs)
            self.runs += len(rows)
            if self.store:
                self.store.append(self._as_tables(rows, worked))
        if isinstance(outputs, Mapping) and np.ndim(ids) == 0:
            self._report_unreadable(ids, outputs)

    def record_plain(self, ids: Any, outputs: Any) -> bool:
        """`record`, if the outputs need neither conversion nor storing. Says whether that was so."""
        taken = 0 if self.store else self._round.enter_plain(ids, outputs)
        self.runs += taken
        return taken > 0

    def worked(self, run_id: int) -> bool:
        """Whether a run of this round has given every output that is needed."""
        return run_id - self._round.first_id not in self._round.errors

    def writing(self) -> AbstractContextManager[None]:
        """Keeps other writers out of the store."""
        return self.store.writing() if self.store else _NO_STORE

    def folders(self) -> Folders | None:
        """Where a program's runs are made, if there is a store."""
        return Folders(self.store, (failure.id for failure in self.failures)) if self.store else None

    def as_returned(self, outputs: Any, *, batched: bool) -> Returned:
        """One run's outputs, split into those that have data and the forecasts."""
        return Returned(np.zeros(1, np.intp), *split_outputs(outputs, 1 if batched else None, self.data))

    def is_vouched_for(self, version: str | None) -> bool:
        """Whether the runs so far are known to be those of this version, so that none need be repeated."""
        return version is not None and version == self.version

    def vouch(self, version: str) -> None:
        """Records that the runs so far are those of this version of the model."""
        self.version = version
        if self.store:
            self.store.save_model(self.store.model() | {VERSION: version})

    def forget_failures(self, ids: list[int], others: list[RunTable]) -> None:
        """Starts again with only the `others`, so that the runs `ids` are made again where they are still wanted."""
        if self.store:
            self.store.forget_failures(others, ids)
        self.runs, self.failures = 0, []
        self._rewind(self.store.tables() if self.store else others)

    def _open(self, identity: dict[str, Any], model: dict[str, str], earlier: Sequence[RunTable] = ()) -> None:
        """Claims the store, and goes on from what it holds. A new store begins with the `earlier` runs."""
        store = self.store
        assert store is not None
        with store.writing():
            store.claim(identity, model)
            if store.is_format_1:
                first_round = by_name("prior", self._points())
                old = store.tables(self.parameter_shapes, self.data.shapes)
                whole = (format_1.with_whole_parameters(table, first_round) for table in old)
                store.upgrade(replace(table, seeds=seeds_of(table.ids, self.seed)) for table in whole)
            saved, tables = store.saved_state(), store.tables()
            if earlier and not (saved or tables):
                store.begin_with(earlier)
                tables = store.tables()
            elif earlier and not any(table.ids[0] < 0 for table in tables):
                raise InputError(
                    f"the study in {store.folder} began without reuse. Leave reuse out, or name a new store and add "
                    "this one to reuse"
                )
            self.version = store.model().get(VERSION)
            self._resume(saved, tables)

    def _resume(self, saved: dict[str, Any] | None, tables: list[RunTable]) -> None:
        if saved:
            self._restore_runs(saved)
        self._replay(tables)

    def _counts(self) -> list[str]:
        """For a progress bar."""
        return [f"{self.runs:,} runs", *([f"{len(self.failures):,} failed"] if self.failures else [])]

    def _saved_runs(self) -> dict[str, Any]:
        return {"runs": self.runs, "failures": self.failures, "round": self._round.saved()}

    def _restore_runs(self, saved: dict[str, Any]) -> None:
        self.runs, self._round = saved["runs"], Round.restored(self.data, saved["round"])
        self.failures = [Failure(**failure) for failure in saved["failures"]]

    def _replay(self, tables: list[RunTable]) -> None:
        """Takes up these runs, each when its round comes."""
        self._unclaimed = {}
        for table in tables:
            for row in np.flatnonzero(table.ids >= self._round.first_id).tolist():
                self._unclaimed.setdefault(table.ids.item(row), []).append((table, row))
        self._take_unclaimed()

    def _take_unclaimed(self) -> bool:
        return self._enter_unclaimed()

    def _enter_unclaimed(self) -> bool:
        """Enters the runs of this round that were made before. False if some were made at other parameters."""
        if not self._unclaimed:
            return True
        failed_before, as_asked = Counter(failure.id for failure in self.failures), True
        found: dict[RunTable, list[int]] = {}
        for run_id, told in enumerate(self._round.told.tolist(), self._round.first_id):
            if (attempts := self._unclaimed.pop(run_id, None)) and not told:
                here = [(table, row) for table, row in attempts if self._lies_at(table, row)]
                as_asked = as_asked and bool(here)
                if len(here) > failed_before[run_id]:  # a failure that is known already is being asked for again
                    found.setdefault(here[-1][0], []).append(here[-1][1])
        for table, rows in found.items():
            self._round.enter_table(table.ids[rows] - self._round.first_id, table[rows])
            self.runs += len(rows)
        return as_asked

    def _lies_at(self, table: RunTable, row: int) -> bool:
        """Whether a stored run has the parameters that this round asks for under its id."""
        asked, stored = self._parameter_rows()[table.ids[row] - self._round.first_id], table.parameter_rows[row]
        if len(stored) < len(asked):
            named = by_name("prior", Layout(self.parameter_shapes, "").split(asked[None]))
            asked = rows_of(format_1.thinned(named))[0]
        return stored.shape == asked.shape and bool((np.abs(stored - asked) <= _SAME * np.abs(asked)).all())

    def _parameter_rows(self, points: Values = None) -> Floats:
        """`_points` as rows, which are worked out once a round and lie in a file if they are large."""
        if self._rows is None or self._rows[0] is not self._round.told:
            named = by_name("prior", self._points() if points is None else points).values()
            arrays = [array.reshape(len(array), array[0].size) for array in named]
            room = spilled((len(arrays[0]), sum(array.shape[1] for array in arrays)), np.result_type(*arrays))
            self._rows = self._round.told, np.concatenate(arrays, axis=1, out=room)
        return self._rows[1]

    def _as_table(self, rows: Indices, output_shapes: Shapes, outputs: Floats, **more: Any) -> RunTable:
        ids, errors = rows + self._round.first_id, self._round.errors
        return RunTable(
            parameter_shapes=self.parameter_shapes,
            output_shapes=output_shapes,
            parameter_rows=self._parameter_rows()[rows],
            output_rows=outputs,
            ids=ids,
            seeds=seeds_of(ids, self.seed),
            errors=[errors.get(row) for row in rows.tolist()] if errors else [None] * len(rows),
            **more,
        )

    def _as_tables(self, rows: Indices, worked: list[Returned]) -> Iterator[RunTable]:
        """Runs that have just been entered, a few at a time if they are large."""
        for row in self._round.errors.keys() & rows.tolist():
            yield self._as_table(np.array([row]), {}, np.empty((1, 0)))
        for returned in worked:
            forecasts = {key: array for key, array in returned.forecasts.items() if array is not None}
            shapes, unusable = self.data.shapes | shapes_of(forecasts), returned.forecasts.keys() - forecasts.keys()
            for part in blocks(len(returned.rows), self._parameter_rows().shape[1] + returned.fitted.shape[1]):
                outputs = rows_of({"": returned.fitted[part]} | {key: each[part] for key, each in forecasts.items()})
                yield self._as_table(returned.rows[part], shapes, outputs, unusable=tuple(sorted(unusable)))

    def _report_unreadable(self, run_id: int, outputs: Mapping[str, Any]) -> None:
        """A program gives the error in the place of a forecast that it could not read."""
        known = self._round.unreadable
        for name, error in outputs.items():
            if isinstance(error, Exception):
                first, cause = name not in known, [int(run_id), str(error)]
                known[name] = min(cause, known.get(name, cause))  # so that the order in which runs end cannot matter
                if first:
                    advice = "The study goes on; stop it now if you need that forecast"
                    message = f"the forecast {name!r} could not be read from run {run_id}: {error}. {advice}"
                    warnings.warn(message, FailedRunsWarning, stacklevel=2)

    def _failures(self, reasons: dict[int, str], round_number: int) -> list[Failure]:
        if not reasons:
            return []
        small = Layout(self.parameter_shapes, "").size <= _MOST_PARAMETERS_IN_A_FAILURE
        points = self._points() if small else None
        return [
            Failure(
                id=self._round.first_id + row,
                round=round_number,
                member=row,
                reason=reason,
                traceback=self._round.errors.get(row, ("", ""))[1],
                parameters=member(points, row) if small else None,
            )
            for row, reason in sorted(reasons.items())
        ]


def first_traceback(failures: list[Failure]) -> str:
    """A paragraph for the end of an error's message."""
    raised = next((failure for failure in failures if failure.traceback), None)
    return f"\n\nThe model's error for member {raised.member}:\n{raised.traceback}" if raised else ""
