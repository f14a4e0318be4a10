"""A method's state beside the runs that led to it, and every way of getting back to it."""

from contextlib import suppress
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from enkal import archive
from enkal.core.failures import Failure
from enkal.core.method import Answer, Method, State, Study
from enkal.core.run_table import Names, RunTable, rows_of
from enkal.errors import InputError, counted
from enkal.linalg.backend import Floats
from enkal.problem.layout import Layout, Values, by_name
from enkal.results.build import build_result
from enkal.results.result import Result
from enkal.running.batch import seeds_of
from enkal.running.randomness import ANSWER, START, generator
from enkal.running.recorder import Recorder
from enkal.running.resuming import format_1
from enkal.running.resuming.kept import KeptRuns
from enkal.running.resuming.reuse import learned_state
from enkal.running.round import Round
from enkal.store.store import Store


class Resumable(Recorder):
    """A study goes on by the first of these that works.

    1. Its saved state is restored.
    2. If it had finished, its result stands, whatever has become of the method.
    3. The method starts again, and is told the stored runs for as long as it asks for them.
    4. Where it asks for others, it starts from all stored runs, as it does from those that are given to reuse.
    """

    result_type: ClassVar[type[Result]] = Result
    keeps_runs: ClassVar[bool] = True

    def __init__(self, method: Method[Any], study: Study, seed: int, store: Store | None, keep_ensembles: bool) -> None:
        self.method, self.study, self._keep_ensembles = method, study, keep_ensembles
        self.history: list[dict[str, Any]] = []
        self.state = method.start(study, generator(seed, 0, START))
        problem = study.problem
        super().__init__(problem.prior.layout.shapes, problem.observations.layout, len(self.state.points), seed, store)
        self.reused: int | None = None
        """How many runs of earlier work the study has used. None if it was given none."""
        self._names: Names = {}
        self._learned = False
        self._finished: Result | None = None
        self._kept = KeptRuns()
        self._replayed: list[RunTable] = []
        self._unrestored: dict[str, Any] | None = None
        self._started()

    def _started(self) -> None:
        """Called whenever the method has been given a first state."""

    def tables(self) -> list[RunTable]:
        if self.store:
            return self.store.tables()
        told = self._round.settled() if self._round.told.any() else None
        return self._replayed + self._kept.tables + ([self._round_table(told)] if told else [])

    def _points(self) -> Values:
        return self.study.problem.prior.values(self.state.points)

    def _generator(self, purpose: int) -> np.random.Generator:
        return generator(self.seed, len(self.history), purpose)

    def _bind(self, layout: Layout) -> None:
        """Tells the noise which outputs there are, since it may read those without data."""
        if (problem := self.study.problem.for_outputs(layout)) is not self.study.problem:
            self.study = replace(self.study, problem=problem)

    def _has_room(self) -> bool:
        sizes = len(self._round.told), self.study.problem.prior.layout.size, self._round.layout.size
        return self.keeps_runs and self._kept.fit(*sizes)

    def _keep_round(self) -> None:
        if self._has_room():
            self._kept.add(self._round_table(self._round))

    def _round_table(self, settled: Round) -> RunTable:
        rows = np.flatnonzero(settled.told)
        return self._as_table(rows, settled.layout.shapes, settled.values[rows])

    def _result_of(self, answer: Answer) -> Result:
        notes = self._round.notes()
        if self.reused:
            notes.append(f"The study also used {counted(self.reused, 'run')} of earlier work.")
        elif self.reused == 0:
            notes.append("None of the earlier runs could be used. Only the default methods can learn from any run.")
        result = build_result(
            self.study,
            self.method,
            replace(answer, verdict=answer.verdict.noting(*notes)),
            outputs=self._round.layout,
            runs=self.runs,
            history=self.history,
            failures=self.failures,
            seed=self.seed,
        )
        table = self._kept.joined()
        return replace(result, run_table=table and replace(table, version=self.version, output_names=self._names))

    def _saved(self) -> dict[str, Any]:
        return self._saved_runs() | {
            "keep_ensembles": self._keep_ensembles,
            "history": self.history,
            "state": self.state,
            "learned": self._learned,
            "reused": self.reused,
            "version": self.version,
            "run_table": self._kept.joined(),
        }

    def _resume(self, saved: dict[str, Any] | None, tables: list[RunTable]) -> None:
        state = self._state_in(saved) if saved else None
        if saved and state and (saved["keep_ensembles"] or not self._keep_ensembles):
            self._restore(saved, tables)
            if state.points is not saved["state"]["points"]:  # the state has been mended, and asks for other runs
                self._round.next_round(len(state.points))
            self.state = state
            self._replay(tables)
        elif not state and (result := self._result_in(saved, tables)):
            self._finished, self.state = result, State(points=self.state.points[:0], done=True)
            self.history, self.runs, self.failures = result.history, result.runs, result.failures
            self._round = Round(self.data, 0)
            self._replayed = [] if self.store else tables
        else:
            self._unrestored = saved
            self._begin(tables)

    def _restore(self, saved: dict[str, Any], tables: list[RunTable]) -> None:
        self._restore_runs(saved)
        self.history, self._keep_ensembles = saved["history"], saved["keep_ensembles"]
        self._learned, self.reused = saved.get("learned", False), saved.get("reused")
        if self.history or self._learned:
            self._bind(self._round.layout)
        if "run_table" not in saved:
            self._keep(table[table.ids < self._round.first_id] for table in tables)
        elif saved["run_table"]:
            self._keep([archive.restored(RunTable, saved["run_table"])])

    def _keep(self, tables: Any) -> None:
        alike = (table for table in tables if len(table) and table.parameter_shapes == self.parameter_shapes)
        self._kept = KeptRuns(alike if self.keeps_runs else ())

    def _state_in(self, saved: dict[str, Any]) -> State | None:
        """None if the method has changed too much."""
        fields = format_1.todays_fields(saved["state"], self.study) if "format_1" in saved else saved["state"]
        with suppress(TypeError):
            return archive.restored(self.method.state_type, fields) if fields else None
        return None

    def _result_in(self, saved: dict[str, Any] | None, tables: list[RunTable]) -> Result | None:
        """That of a finished study whose state is lost or cannot be restored."""
        if self.store:
            with suppress(OSError, InputError):
                return self.result_type.load(self.store.result_file)
        if not saved or "format_1" not in saved:
            return None
        width = saved["round"]["values"].shape[1]
        rng = generator(self.seed, len(saved["history"]), ANSWER)
        if not (answer := format_1.finished_answer(saved["state"], self.study, width, rng)):
            return None
        self._restore(saved, tables)
        return self._result_of(answer)

    def _tables_in(self, saved: dict[str, Any]) -> list[RunTable]:
        """The runs in a file of `Run.save`."""
        current = Round.restored(self.data, saved["round"]).settled()
        tables = [archive.restored(RunTable, saved["run_table"])] if saved.get("run_table") else []
        if "format_1" in saved and (runs := format_1.runs_in(saved["state"], self.study, current.layout.size)):
            tables.append(self._table_at(*runs, np.arange(len(runs[0])), current))
        if (rows := np.flatnonzero(current.told)).size:
            told = self._table_at(
                saved["state"]["points"][rows], current.values[rows], rows + current.first_id, current
            )
            tables.append(replace(told, errors=[current.errors.get(row) for row in rows.tolist()]))
        return tables

    def _table_at(self, points: Floats, outputs: Floats, ids: Any, current: Round) -> RunTable:
        return RunTable(
            parameter_shapes=self.parameter_shapes,
            output_shapes=current.layout.shapes,
            parameter_rows=rows_of(by_name("prior", self.study.problem.prior.values(points))),
            output_rows=outputs,
            ids=ids,
            seeds=seeds_of(ids, self.seed),
            errors=[None] * len(ids),
        )

    def _start_over(self) -> None:
        self.history, self._finished, self._unrestored, self._learned = [], None, None, False
        self.state = self.method.start(self.study, self._generator(START))
        self._round = Round(self.data, len(self.state.points))
        self._started()

    def _rewind(self, tables: list[RunTable]) -> None:
        self._start_over()
        self._begin(tables)

    def _begin(self, tables: list[RunTable]) -> None:
        """From the first state, with these runs at hand: the study's own, and those of earlier work."""
        earlier = [table if table.ids.max() < 0 else table[table.ids < 0] for table in tables if table.ids.min() < 0]
        self._keep(earlier)
        self._replayed = [] if self.store else tables
        if earlier:
            self.reused = self._learn_from(earlier, first_id=0) or self._take_coinciding(earlier)
        self._replay(tables)
        if self.store and not self._unrestored:
            self.store.save_state(self._saved())

    def _learn_from(self, tables: list[RunTable], first_id: int) -> int:
        """Starts the method from these runs, if it can use them. Returns how many it was given."""
        if not (found := learned_state(self.method, self.study, tables, self._generator(START))):
            return 0
        self.state, layout, count = found
        self._bind(layout)
        self._round = Round(self.data, 0 if self.state.done else len(self.state.points))
        self._round.first_id, self._round.layout, self._learned = first_id, layout, True
        self._started()
        return count

    def _learned_again(self, tables: list[RunTable]) -> State:
        """The state from all runs so far, now that the model proves to give other forecasts than it did before."""
        found = learned_state(self.method, self.study, tables, self._generator(START), self._round.layout)
        return found[0] if found else self.method.start(self.study, self._generator(START))

    def _take_coinciding(self, earlier: list[RunTable]) -> int:
        """Enters the earlier runs that lie just where the first round asks, as those of a prior's own `Draws` do."""
        if self.study.problem.stochastic:
            return 0
        asked = {hash(row.astype(float).tobytes()): at for at, row in enumerate(self._parameter_rows())}
        for table in reversed(earlier):
            places = np.array([asked.pop(hash(row.astype(float).tobytes()), -1) for row in table.parameter_rows])
            if (places >= 0).any():
                self._round.enter_table(places[places >= 0], table[places >= 0])
        return int(self._round.told.sum())

    def _take_unclaimed(self) -> bool:
        if not (as_asked := self._enter_unclaimed()):
            self._start_from_stored()
        return as_asked

    def _start_from_stored(self) -> None:
        tables = self.tables()
        own = {run_id for table in tables for run_id in table.ids.tolist() if run_id >= 0}
        if self._learn_from(tables, first_id=max(own) + 1):
            self.runs, self._unclaimed = max(self.runs, len(own)), {}
            self._keep(self._replayed or tables)
            if before := self._unrestored:
                self.runs, self.history = max(self.runs, before["runs"]), before["history"]
                self.failures = [Failure(**failure) for failure in before["failures"]]
            if self.store:
                self.store.save_state(self._saved())
