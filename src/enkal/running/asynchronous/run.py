"""A study whose method steps while runs are still going."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, TypeAlias

import numpy as np

from enkal import archive
from enkal.core.failures import Outputs, screen_runs
from enkal.core.method import Answer, Diagnostics, Method, State, Study
from enkal.core.run_table import RunTable
from enkal.errors import InputError, counted
from enkal.linalg.backend import Indices
from enkal.problem.layout import Values, member
from enkal.results.result import Result
from enkal.running.asynchronous.issued import Issued
from enkal.running.batch import Batch
from enkal.running.randomness import STEP
from enkal.running.resuming.kept import KeptRuns
from enkal.running.run import Run, median
from enkal.samplers.emulated.asynchronous.method import MOST_WIDTH, RESERVE_PER_WORKER, AsynchronousEmulated
from enkal.samplers.emulated.asynchronous.stages import AsynchronousState
from enkal.samplers.emulated.method import MOST_DATA, MOST_PARAMETERS, Emulated, replicates

Stepped: TypeAlias = tuple[State, Diagnostics]


@dataclass(frozen=True)
class Step:
    """One step of the method, on the runs in `rows`. `work` changes nothing, so another thread may call it."""

    rows: Indices
    members: int
    reasons: dict[int, str]
    chi_square: float
    work: Callable[[], Stepped]
    starts_over: bool


class AsynchronousRun(Run):
    """One `Round` holds every run, and grows by each plan and by each point that is taken from the reserve."""

    is_asynchronous: ClassVar[bool] = True
    method: AsynchronousEmulated
    state: AsynchronousState
    _issued: Issued

    def _planned(self, study: Study) -> tuple[Method[Any], Study]:
        if self._named != Emulated():
            name = type(self._named).__name__
            raise InputError(f"asynchronous is for the default sampler. {name} needs whole rounds, so leave it out")
        if study.problem.vectorized:
            raise InputError("a vectorized model is called once a round, so it cannot be asynchronous")
        if (method := super()._planned(study)[0]) != Emulated():
            raise InputError(
                f"asynchronous needs a prior made of distributions, at most {MOST_PARAMETERS} parameters and at most "
                f"{MOST_DATA:,} data. This problem goes to {type(method).__name__}, which needs whole rounds. Leave "
                "asynchronous out, and set members to a multiple of the workers"
            )
        return AsynchronousEmulated(), study

    def identity(self) -> dict[str, Any]:
        return super().identity() | {"asynchronous": True}

    @property
    def waiting_ids(self) -> Indices:
        """As many as the budget allows."""
        return self._round.waiting_ids()[: 0 if self.state.done else max(self.max_runs - self.runs, 0)]

    @property
    def waiting(self) -> int:
        return len(self.waiting_ids)

    def _over_budget(self) -> bool:
        return not self.waiting

    def ask(self) -> Batch:
        self.advance()
        every = self.every_run()
        return Batch(self.waiting_ids, member(every.points, self.waiting_ids - self._round.first_id), self.seed)

    def every_run(self) -> Batch:
        """All that have been asked for, ended or not."""
        return Batch(np.arange(self._round.first_id, self.ids_issued), self._points(), self.seed)

    def progress(self) -> tuple[str, int, list[str]]:
        title, _, figures = super().progress()
        return title, self.waiting + len(self._new_rows()), figures

    def take_from_reserve(self, workers: int) -> bool:
        """Asks for another run, unless the budget or these workers' share of the reserve is spent."""
        count = replicates(self.problem)
        most = min(RESERVE_PER_WORKER * workers, len(self.state.reserve))
        has_room = self.runs + self._round.waiting + count <= self.max_runs
        if has_room := has_room and self._issued.reserve_used(self.state) + count <= most:
            self._grow_to(len(self._round.told) + count)
        return has_room

    def advance(self) -> None:
        """Takes any step that is due because no run is on its way."""
        while not self.waiting and (step := self.due_step(1)):
            with self.writing():
                self.complete(step, step.work())

    def due_step(self, workers: int) -> Step | None:
        """To be asked only once every waiting run has begun. Raises `FailedRunsError` if too many have failed."""
        if self.state.done:
            return None
        rows = self._new_rows()
        worked = np.array([self.worked(self._round.first_id + row) for row in rows], bool)
        ready = self.method.ready(self.study, self.state, self._issued.serials[rows], worked, idle=not self.waiting)
        return self._prepared(rows[ready], max(self.study.members, min(workers, MOST_WIDTH))) if len(ready) else None

    def complete(self, step: Step, stepped: Stepped) -> None:
        """Goes on from what `step.work` gave. The store has the step before any run of its plan can begin."""
        if self.store:
            ids = (step.rows + self._round.first_id).tolist()
            entry = {"ids": ids, "members": step.members, "next_id": self.ids_issued}
            self.store.save_steps(self.store.steps() | {str(len(self.history) + 1): entry})
        self._apply(step, stepped)
        if self.store and (self.store.save_is_due or not self.waiting):
            self.store.save_state(self._saved())

    def clear_unneeded_folders(self) -> None:
        """Those of the programs that were still going when the study ended."""
        if self.state.done and (folders := self.folders()):
            folders.discard(self._round.waiting_ids().tolist())

    def _new_rows(self) -> Indices:
        """Of runs that have ended since the method was last told. A stochastic model's come in pairs."""
        is_new, count = self._round.told & ~self._issued.taken, replicates(self.problem)
        return np.flatnonzero(np.repeat(is_new.reshape(-1, count).all(axis=1), count))

    def _prepared(self, rows: Indices, members: int) -> Step:
        current, expected = self._round, self._round.layout
        settled = current if current.is_settled else current.settled()
        if len(current.errors) < current.told.sum():
            self._bind(settled.layout)
        state = replace(self.state, points=self._issued.points[rows], serials=self._issued.serials[rows])
        values, keep_outliers = settled.values[rows], self.method.expects_outliers(state)
        residuals, chi_square, unusable = screen_runs(self.study.likelihood, values, keep_outliers=keep_outliers)
        reasons = {int(rows[at]): current.errors.get(rows[at], [why])[0] for at, why in unusable.items()}
        needed = self.method.runs_needed(state)
        if len(chi_square) < needed and np.isin(self.state.serials, state.serials).all():
            raise self._reopened(reasons, len(rows), needed)
        current.settle()
        outputs = Outputs(values, ~np.isin(rows, list(reasons)), residuals, chi_square)
        work: Callable[[], Stepped]
        work = partial(self.method.step, replace(self.study, members=members), state, outputs, self._generator(STEP))
        if starts_over := self._learned and current.layout.shapes != expected.shapes:
            ids = rows + current.first_id
            tables = [table[(table.ids < current.first_id) | np.isin(table.ids, ids)] for table in self.tables()]
            work = partial(self._stepped_from, [table for table in tables if len(table)])
        return Step(rows, members, reasons, median(chi_square), work, starts_over)

    def _stepped_from(self, tables: list[RunTable]) -> Stepped:
        return self._learned_again(tables), {}

    def _apply(self, step: Step, stepped: Stepped) -> None:
        state, diagnostics = stepped
        assert isinstance(state, AsynchronousState)
        current, number = self._round, len(self.history) + 1
        self._issued.taken[step.rows] = True
        late = np.flatnonzero(current.told & ~self._issued.taken).tolist()
        row: dict[str, Any] = {"round": number, "runs": self.runs - len(late), "failed": len(step.reasons)}
        row |= {"chi_square": step.chi_square} | diagnostics
        if self._keep_ensembles:
            row |= {key: member(each, step.rows) for key, each in self._ensembles().items()}
        failed_late = {at: current.errors[at][0] for at in late if state.done and at in current.errors}
        self.failures += self._failures(step.reasons | failed_late, number)
        self.history.append(row)
        self.state = state
        self._issued.add_plan(state, starts_over=step.starts_over)
        current.grow_to(len(self._issued.points))
        self._allow(self.method.default_max_runs(replace(self.study, members=step.members)))

    def _allow(self, runs: int) -> None:
        """The default budget grows with the stages, which grow with the workers."""
        if self._default_budget:
            self._max_runs = max(self._max_runs, runs)

    def _grow_to(self, size: int) -> None:
        self._issued.add_reserve(self.state, size - len(self._round.told))
        self._round.grow_to(len(self._issued.points))

    def _points(self) -> Values:
        return self.study.problem.prior.values(self._issued.points)

    def _result_of(self, answer: Answer) -> Result:
        if stopped := self._round.waiting * self.state.done:
            note = f"The study ended without {counted(stopped, 'run')} that it had asked for and no longer needed."
            answer = replace(answer, verdict=answer.verdict.noting(note))
        earlier, self._kept = self._kept, KeptRuns(self._kept.tables)
        if self._round.told.any():
            table, size = self._round_table(self._round), self.study.members
            for at in range(0, len(table), size):  # in parts, so that as many are kept as there is room for
                self._kept.add(table[at : at + size])
        try:
            return super()._result_of(answer)
        finally:
            self._kept = earlier

    def _started(self) -> None:
        self._issued = Issued.of(self.state)

    def _saved(self) -> dict[str, Any]:
        return super()._saved() | {"issued": self._issued}

    def _restore(self, saved: dict[str, Any], tables: list[RunTable]) -> None:
        super()._restore(saved, tables)
        self._issued = archive.restored(Issued, saved["issued"])
        self._allow(saved["max_runs"] * saved["default_budget"])

    def _take_unclaimed(self) -> bool:
        """Takes the steps that the store has recorded, each on the runs that it had then."""
        steps = self.store.steps() if self.store else {}
        while entry := steps.get(str(len(self.history) + 1)):
            rows = np.array(entry["ids"]) - self._round.first_id
            if not (self._entered_up_to(entry["next_id"]) and np.isin(rows, self._new_rows()).all()):
                break
            step = self._prepared(rows, entry["members"])
            self._apply(step, step.work())
        else:
            if self._entered_up_to(max([self.ids_issued - 1, *self._unclaimed]) + 1):
                return True
        self._unclaimed = {}
        if self.store:
            self.store.save_steps({})
        self._start_from_stored()
        return False

    def _entered_up_to(self, next_id: int) -> bool:
        """Whether the stored runs below this id are those that the study asks for."""
        self._grow_to(next_id - self._round.first_id)
        return self.ids_issued == next_id and self._enter_unclaimed()


def run_for(*arguments: Any, asynchronous: bool = False, **options: Any) -> Run:
    """It takes the arguments of `Run`."""
    if not isinstance(asynchronous, bool | np.bool_):
        raise InputError(f"asynchronous must be True or False, not {asynchronous!r}")
    return (AsynchronousRun if asynchronous else Run)(*arguments, **options)
