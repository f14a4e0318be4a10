"""Whether the model still gives the runs that were made before, found by making one or two of them again.

No digest can see every file, module and setting that a model reads, but a run depends on them all.
"""

import shutil
import uuid
from collections import Counter, deque
from collections.abc import Generator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from enkal.core.run_table import RunTable
from enkal.errors import FailedRunsError, InputError
from enkal.jobs import Job, described, is_failure
from enkal.linalg.backend import Flags, Floats
from enkal.problem.layout import Layout, as_given, by_name, member
from enkal.programs.process import has_ended, is_running
from enkal.running.calling import Calling
from enkal.running.recorder import Recorder
from enkal.running.resuming.comparison import RunOutputs, change, distance, may_be_scatter
from enkal.running.workers.remote import MODEL_UNKNOWN

_LATEST = 20
"""The run to repeat is chosen among so many of the latest, which lie nearest to the answer."""

_TRIES = 3
"""So many runs that worked must fail now, before the model counts as broken."""

_ALIKE = 0.5
"""Outputs that were absurd are still so if they are within this share of what they were."""

_Steps = Generator[Job, Any, None]


class Repeat(NamedTuple):
    """A job, and the part of the check that waits for its outcome."""

    job: Job
    steps: _Steps


class BrokenModelError(FailedRunsError):
    """The model fails where it used to work, so nothing can be said of the runs that it made."""


class ModelCheck:
    """Repeats a run that worked, of each source if the study has none of its own yet, and one that failed.

    Whoever makes the runs takes them from `todo`, and gives each outcome to `take`, which raises if the model has
    changed. No new run may be recorded until the check is `confirmed`.
    """

    def __init__(self, recorder: Recorder, calling: Calling) -> None:
        self._recorder, self._calling = recorder, calling
        self._data = calling.likelihood.observations if calling.likelihood else None
        self.todo: deque[Repeat] = deque()
        self.mended = False
        """Whether a run that had failed now works."""
        self._new_folders: list[Path] = []
        self._has_own_runs, self._unconfirmed = False, 0

    def begin(self) -> None:
        recorder = self._recorder
        tables = [] if recorder.is_vouched_for(self._calling.version) else recorder.tables()
        # A store of format 1 kept long arrays only in part, and such runs cannot be repeated.
        tables = [table for table in tables if table.parameter_shapes == recorder.parameter_shapes]
        failed = self._failed(tables)
        sources = _latest_by_source(tables, failed)
        self._has_own_runs, self._unconfirmed = 0 in sources, len(sources)
        for runs in sources.values():
            self._queue(self._compare(runs))
        if failure := self._typical_failure(tables, failed):
            self._queue(self._retry(failure))

    @property
    def confirmed(self) -> bool:
        return not self._unconfirmed

    def take(self, repeat: Repeat, outcome: Any) -> None:
        if outcome is MODEL_UNKNOWN:
            self.todo.append(repeat)
            return
        with suppress(StopIteration):
            self.todo.append(Repeat(repeat.steps.send(outcome), repeat.steps))

    def conclude(self) -> None:
        """Once every outcome is in: forgets the failures of a model that has been mended, and records its version."""
        recorder = self._recorder
        if self.mended:
            tables = recorder.tables()
            marked = list(zip(tables, self._failed(tables), strict=True))
            ids = [run_id for table, failed in marked for run_id in table.ids[failed].tolist()]
            recorder.forget_failures(ids, [table[~failed] for table, failed in marked if not failed.all()])
            self.mended = False
        if self._calling.version is not None:
            recorder.vouch(self._calling.version)

    def before(self, job: Job) -> None:
        """Notes a new run that starts while the check goes on, unless it is one that an earlier session began."""
        if job.folder and not (self.confirmed or has_ended(job.folder) or is_running(job.folder)):
            self._new_folders.append(job.folder)

    def close(self) -> None:
        """Removes the check's own folders, and those of a model that was not confirmed, lest they be adopted later."""
        store = self._recorder.store
        own = list(store.run_folders.glob("check-*")) if store else []
        for folder in own if self.confirmed else own + self._new_folders:
            shutil.rmtree(folder, ignore_errors=True)

    def _queue(self, steps: _Steps) -> None:
        self.todo.append(Repeat(next(steps), steps))

    def _compare(self, runs: list[RunTable]) -> _Steps:
        others, reason = [self._stored(run) for run in runs], ""
        for run in sorted(runs, key=self._blindness)[:_TRIES]:
            repeats: list[RunOutputs] = []
            while may_be_scatter(repeats):
                outcome = yield self._job(run, len(repeats))
                if not (repeat := self._returned(outcome)):
                    reason = described(outcome).reason if is_failure(outcome) else "its outputs are not finite"
                    break
                repeats.append(repeat)
                if not (changed := change(self._stored(run), repeats, others, self._calling.likelihood)):
                    self._unconfirmed -= 1
                    return
            if repeats:
                raise self._refusal(run, changed)
        raise BrokenModelError(f"the model now fails where it worked for {self._name(runs[0])} ({reason})")

    def _retry(self, run: RunTable) -> _Steps:
        outcome = yield self._job(run, 0)
        try:
            repeat = self._returned(outcome)
        except InputError:  # a solver that gives up may return a short array
            return
        was = self._stored(run).fitted
        absurd = self._data and self._usable(was[None])[0]
        self.mended = bool(repeat and not (absurd and np.allclose(repeat.fitted, was, _ALIKE, 0, equal_nan=True)))

    def _failed(self, tables: list[RunTable]) -> list[Flags]:
        """For each table, the runs with no usable outputs, and those that the study found absurd."""
        counted, marks = Counter(failure.id for failure in self._recorder.failures), []
        for table in tables:
            failed = ~self._usable(table.outputs_as(self._recorder.data.shapes)) if self._data else ~table.gave_numbers
            for row, run_id in enumerate(table.ids.tolist() if counted else ()):
                failed[row] |= counted[run_id] > 0
                counted[run_id] -= 1
            marks.append(failed)
        return marks

    def _typical_failure(self, tables: list[RunTable], failed: list[Flags]) -> RunTable | None:
        """The latest of the commonest kind. Those that have been made again, or are about to be, do not count."""
        standing: dict[Any, RunTable] = {}
        for table, marks in zip(tables, failed, strict=True):
            for run_id in table.ids[~marks].tolist() if standing else ():
                standing.pop(run_id, None)
            for row in np.flatnonzero(marks):
                run = table[[row]]
                standing[run.ids.item() if run.ids[0] >= 0 else run] = run
        waiting = set(self._recorder.waiting_ids.tolist())
        kinds: dict[str, list[RunTable]] = {}
        for run in standing.values():
            if run.ids.item() not in waiting:
                kinds.setdefault((run.errors[0] or [""])[0].partition(":")[0], []).append(run)
        return max(kinds.values(), key=len)[-1] if kinds else None

    def _blindness(self, run: RunTable) -> tuple[int, float]:
        """A parameter of zero can hide a change. Apart from that, the run that fits best says most about the answer."""
        misfit = distance(self._stored(run), self._calling.likelihood)
        return int(np.count_nonzero(run.parameter_rows == 0)), misfit

    def _job(self, run: RunTable, attempt: int) -> Job:
        calling, store = self._calling, self._recorder.store
        named = by_name("parameters", run.parameters)
        named |= {key: named[key].astype(np.int64) for key in calling.integers}
        parameters = member(as_given(named), slice(1) if calling.vectorized else 0)
        seed = (run.seeds.item() or 1 + attempt) if calling.stochastic else None
        folder = store.run_folders / f"check-{uuid.uuid4().hex[:8]}" if store and calling.is_program else None
        return Job(parameters, seed, folder, calling.timeout)

    def _usable(self, fitted: Floats) -> Flags:
        return np.asarray(np.isfinite(self._data.observed(fitted) if self._data else fitted).all(axis=1))

    def _stored(self, run: RunTable) -> RunOutputs:
        recorder, slices = self._recorder, Layout(run.output_shapes, "").slices
        names = slices.keys() - recorder.data.shapes.keys() - recorder.restated
        forecasts = {key: run.output_rows[0, slices[key]] for key in sorted(names)}
        return RunOutputs(run.outputs_as(recorder.data.shapes)[0], forecasts)

    def _returned(self, outcome: Any) -> RunOutputs | None:
        """None if the run failed."""
        if is_failure(outcome):
            return None
        _, fitted, forecasts = self._recorder.as_returned(outcome, batched=self._calling.vectorized)
        flat = {key: array.ravel() for key, array in forecasts.items() if array is not None}
        worked = self._usable(fitted)[0] if self._data else any(np.isfinite(array).any() for array in flat.values())
        return RunOutputs(fitted[0], flat) if worked else None

    def _name(self, run: RunTable) -> str:
        if run.ids[0] < 0:
            return "the runs that were given to reuse"
        return f"the runs in {self._recorder.store.folder}" if self._recorder.store else "the runs so far"

    def _refusal(self, run: RunTable, changed: str) -> InputError:
        name, store = self._name(run), self._recorder.store
        advice = "leave those runs out" if run.ids[0] < 0 else "start afresh"
        if store and self._has_own_runs:
            advice = "move that folder away to start afresh"
        elif store:  # it holds only copies of those runs, and is free again
            store.clear()
        return InputError(
            f"{name} are the runs of another model: one was made again, and {changed}. Undo the change, or {advice}"
        )


def _latest_by_source(tables: list[RunTable], failed: list[Flags]) -> dict[int, list[RunTable]]:
    """The latest runs that worked, newest first: the study's own under 0 or, if it has none, each source's."""
    sources: dict[int, list[RunTable]] = {}
    for table, marks in zip(reversed(tables), reversed(failed), strict=True):
        origins = np.minimum(table.ids, 0)
        for origin in set(origins[~marks].tolist()):
            runs = sources.setdefault(origin, [])
            rows = np.flatnonzero(~marks & (origins == origin))[::-1][: _LATEST - len(runs)]
            runs += [table[row : row + 1] for row in rows]
    return {0: sources[0]} if 0 in sources else sources
