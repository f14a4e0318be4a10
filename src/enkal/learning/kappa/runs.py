"""Every model run of a learning study: one count, one store and one set of workers for all of its fits."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from enkal.archive import PathLike
from enkal.core.failures import describe
from enkal.errors import FailedRunsError, InputError, chosen_seed, whole_number
from enkal.linalg.backend import Flags, Floats
from enkal.problem.layout import Values, member
from enkal.problem.problem import Problem
from enkal.programs.program import Program
from enkal.running.batch import Batch
from enkal.running.evaluate import Calling, evaluating
from enkal.running.progress import progress_bar
from enkal.running.recorder import Recorder, first_traceback
from enkal.store.identity import model_fingerprints
from enkal.store.journal import Columns, Entry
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
        super().__init__(problem.observations.layout, 0, chosen_seed(seed), opened)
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
        if problem.forward is None:
            raise InputError("forward is None, so there is no model to run")
        calling = Calling.of(problem, **options)
        if isinstance(problem.forward, Program):
            problem.forward.check(member(self._values, 0), problem.stochastic, shapes)
        with progress_bar(self, progress) as self._show, evaluating(self, calling, self._show) as self._evaluate:
            if self.store:
                identity = {"purpose": "learning regularization", "seed": self.seed} | problem.fingerprints()
                self.store.claim(identity | self._identity, model_fingerprints(problem.forward))
                self.store.read_runs(None)
                for run_id in sorted(self.store.kept, reverse=True):  # the model may have been down at the end
                    if _worked(self.store.kept[run_id]):
                        break
                    del self.store.kept[run_id]
            yield

    def outputs(self, points: Floats) -> Floats:
        """One round. A row for each point, laid out like the data, with NaN for a run that failed."""
        if self.runs + len(points) > self._most:
            raise OutOfRunsError
        ledger, observations = self._ledger, self._problem.observations
        ledger.next_round(len(points))
        self._values, self._flat = self._problem.prior.values(points), None
        self.rounds += 1
        self._take_kept_runs()
        if self.waiting:
            self._evaluate(self.ask())
            self._show()
        ledger.settle()
        outputs = ledger.values[:, : observations.layout.size]
        failed = np.flatnonzero(self.failed(outputs)).tolist()
        reasons = {row: ledger.errors.get(row, ("NaN or infinite outputs",))[0] for row in failed}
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
        whole = len(ids) == len(self._ledger.told)
        return Batch(ids, self._values if whole else member(self._values, ids - self._ledger.first_id), self.seed)

    def progress(self) -> tuple[str, int, list[str]]:
        figures = [f"{self.runs:,} runs"] + [f"{len(self.failures):,} failed"] * bool(self.failures)
        return f"{self.title}, round {self.rounds}", len(self._ledger.told), figures

    def _points(self) -> Values:
        return self._values


def _worked(entry: Entry) -> bool:
    return isinstance(entry.outcome, Columns) and bool(np.isfinite(entry.returned().fitted).any())
