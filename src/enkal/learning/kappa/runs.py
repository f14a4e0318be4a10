"""Every model run of a learning study: one count, one store and one set of workers for all of its fits."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from enkal.archive import PathLike
from enkal.core.failures import describe
from enkal.core.run_table import RunTable
from enkal.errors import FailedRunsError, chosen_seed, whole_number
from enkal.linalg.backend import Flags, Floats
from enkal.problem.layout import Values, member
from enkal.problem.problem import Problem
from enkal.programs.program import Program
from enkal.running.batch import Batch
from enkal.running.calling import Calling
from enkal.running.evaluate import evaluating
from enkal.running.progress import progress_bar
from enkal.running.recorder import Recorder, first_traceback
from enkal.store.identity import model_fingerprints
from enkal.store.store import Store


class OutOfRunsError(Exception):
    """The next round would go past `max_runs`."""


class Runs(Recorder):
    """A store keeps no state but the runs. The study is repeated from its start, and finds them already made."""

    def __init__(
        self, problem: Problem, identity: dict[str, Any], seed: int | None, max_runs: int | None, store: PathLike | None
    ) -> None:
        opened = None if store is None else Store(store)
        if seed is None and opened:
            seed = opened.identity().get("seed")
        super().__init__(problem.prior.layout.shapes, problem.observations.layout, 0, chosen_seed(seed), opened)
        self.rounds, self.title = 0, "probing the model"
        self._problem, self._identity = problem, identity
        self._most = np.inf if max_runs is None else whole_number("max_runs", max_runs, 1)
        self._values = problem.prior.values(problem.prior.points(np.zeros((1, problem.prior.dimension))))
        self._evaluate: Callable[[Batch], None]
        self._show: Callable[[], None]

    @contextmanager
    def working(self, progress: bool | None, **options: Any) -> Iterator[None]:
        """Holds the store and the workers. The options are `workers`, `timeout` and `retries`."""
        problem, shapes = self._problem, self._problem.observations.layout.shapes
        calling = Calling.of(problem, **options)
        if isinstance(problem.forward, Program):
            problem.forward.check(member(self._values, 0), problem.stochastic, shapes)
        with progress_bar(self, progress) as self._show, evaluating(self, calling, self._show) as self._evaluate:
            if self.store:
                identity = {"purpose": "learning regularization", "seed": self.seed} | problem.fingerprints()
                self._open(identity | self._identity, model_fingerprints(problem.forward, problem.version))
                # The learner cannot be rewound, so it must know at once whether the stored failures still hold.
                if any(self.failed(table.outputs_as(shapes)).any() for table in self.tables()):
                    self._evaluate(self.ask())
            yield
            self._evaluate(self.ask())  # if every run came from the store, the model has not been checked yet

    def outputs(self, points: Floats) -> Floats:
        """One round. A row for each point, laid out like the data, with NaN for a run that failed."""
        if self.runs + len(points) > self._most:
            raise OutOfRunsError
        current, observations = self._round, self._problem.observations
        current.next_round(len(points))
        self._values = self._problem.prior.values(points)
        self.rounds += 1
        self._take_unclaimed()
        if self.waiting:
            self._evaluate(self.ask())
            self._show()
        current.settle()
        outputs = current.values[:, : observations.layout.size]
        failed = np.flatnonzero(self.failed(outputs)).tolist()
        reasons = {row: current.errors.get(row, ("NaN or infinite outputs",))[0] for row in failed}
        self.failures += self._failures(reasons, self.rounds)
        return outputs

    def failed(self, outputs: Floats) -> Flags:
        return np.asarray(~np.isfinite(self._problem.observations.observed(outputs)).all(axis=1))

    def gave_up(self) -> FailedRunsError:
        last = [failure for failure in self.failures if failure.round == self.failures[-1].round]
        kept = f"\nThe runs that worked are in {self.store.folder}; the same call goes on." if self.store else ""
        return FailedRunsError(
            f"no fit can go on: {len(self.failures):,} of {self.runs:,} model runs have failed. The last were:\n"
            f"{describe({failure.member: failure.reason for failure in last})}{kept}{first_traceback(last)}"
        )

    def ask(self) -> Batch:
        ids = self.waiting_ids
        return Batch(ids, member(self._values, ids - self._round.first_id), self.seed)

    def progress(self) -> tuple[str, int, list[str]]:
        return f"{self.title}, round {self.rounds}", len(self._round.told), self._counts()

    def _points(self) -> Values:
        return self._values

    def _resume(self, saved: dict[str, Any] | None, tables: list[RunTable]) -> None:
        while tables and not tables[-1].gave_numbers.any():  # the model may have been down at the end
            tables.pop()
        self._replay(tables)

    def _rewind(self, tables: list[RunTable]) -> None:
        self._replay(tables)
