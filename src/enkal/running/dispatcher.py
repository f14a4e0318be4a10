"""Keeping the workers busy with one batch."""

import math
import queue
from collections import deque
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from contextlib import suppress
from itertools import islice
from typing import Any, TypeAlias

from enkal.errors import InputError
from enkal.jobs import Job, LostRunError, is_failure
from enkal.linalg.backend import host_floats
from enkal.problem.layout import UNNAMED, member
from enkal.programs.launcher import Launcher
from enkal.running.batch import Batch
from enkal.running.calling import Calling
from enkal.running.recorder import Recorder
from enkal.running.resuming.model_check import ModelCheck, Repeat
from enkal.running.workers.pools import Model, Pool
from enkal.running.workers.remote import MODEL_UNKNOWN

_MALFORMED_AT_START = 3
_MOST_LOSSES = 3
"""A run that loses its worker this often is taken to be the cause, and fails."""

Task: TypeAlias = tuple[int, Job] | Repeat
"""A run with its place in the batch, or one that checks the model."""


class Dispatcher:
    """Makes the runs of one batch, and records each as it ends."""

    def __init__(self, recorder: Recorder, calling: Calling, model: Model, batch: Batch) -> None:
        self._recorder, self._calling, self._model, self._batch = recorder, calling, model, batch
        self._ids, self._todo = batch.ids.tolist(), deque(range(len(batch)))
        self._folders = recorder.folders() if calling.is_program else None
        self._retried: dict[int, int] = {}
        self._lost: dict[int, int] = {}
        self._malformed: dict[int, InputError] = {}
        self._failed: set[int] = set()
        self._flying: dict[Future[Any], Task] = {}
        self._ended: queue.SimpleQueue[Future[Any]] = queue.SimpleQueue()

    def run_here(self, show: Callable[[], None]) -> None:
        """Makes the runs in this thread."""
        todo, ids, call, record_plain = self._todo, self._ids, self._model.__call__, self._recorder.record_plain
        while todo:
            job = self._job(index := todo.popleft())
            if not record_plain(ids[index], outcome := call(job)):
                self._take(index, job, outcome)
            show()
        self._record_malformed()

    def run_on(self, pool: Pool, check: ModelCheck, show: Callable[[], None]) -> None:
        """The check's runs go first, and the batch's start beside them. Those are held back until it has confirmed."""
        flying = self._flying
        held: deque[tuple[int, Job, Any]] = deque()
        try:
            while self._keep_busy(pool, check):
                with suppress(queue.Empty):  # waking now and then keeps the progress shown and Ctrl-C heard
                    task = flying.pop(future := self._ended.get(timeout=1), None)
                    if isinstance(task, Repeat):
                        check.take(task, pool.outcome(future))
                    elif task:
                        held.append((*task, pool.outcome(future)))
                while held and check.confirmed:
                    self._take(*held.popleft())
                show()
        except BaseException:
            for future, task in flying.items():
                with suppress(Exception):  # whatever stopped the study is the error to report
                    wanted = check.confirmed and future.done()
                    if wanted and not isinstance(task, Repeat) and not is_failure(outcome := pool.outcome(future)):
                        self._take(*task, outcome)
                    future.cancel()
            raise
        self._record_malformed()

    def _keep_busy(self, pool: Pool, check: ModelCheck) -> bool:
        """Hands out runs, and says whether there is anything to wait for."""
        while len(self._flying) < self._slots(pool) and (task := self._next(check)):
            self._flying[future := pool.submit(task.job if isinstance(task, Repeat) else task[1])] = task
            future.add_done_callback(self._ended.put)
        return bool(self._flying)

    def _slots(self, pool: Pool) -> float:
        return pool.slots

    def _next(self, check: ModelCheck) -> Task | None:
        """Once a failure has been mended the study will start again, so the rest of the batch is not wanted."""
        if check.todo:
            return check.todo.popleft()
        if not self._todo or check.mended:
            return None
        job = self._job(index := self._todo.popleft())
        check.before(job)
        return index, job

    def _record_malformed(self) -> None:
        for index, error in self._malformed.items():
            self._recorder.record(self._ids[index], error.with_traceback(None))
        self._malformed.clear()

    def _job(self, index: int) -> Job:
        seed = int(self._batch.seeds[index]) if self._calling.stochastic else None
        folder = self._folders.of(self._ids[index], self._retried.get(index, 0)) if self._folders else None
        return Job(member(self._batch.points, index), seed, folder, self._calling.timeout)

    def _take(self, index: int, job: Job, outcome: Any) -> None:
        if outcome is MODEL_UNKNOWN:
            self._todo.appendleft(index)
        elif not is_failure(outcome):
            self._record(index, job, outcome)
        elif isinstance(outcome, LostRunError) and (losses := self._lost.get(index, 0) + 1) < _MOST_LOSSES:
            self._lost[index] = losses
            self._todo.appendleft(index)
        elif (retry := self._retried.get(index, 0) + 1) <= self._calling.retries:
            self._retried[index] = retry
            self._todo.append(index)
        else:
            self._recorder.record(self._ids[index], outcome)
            self._failed.add(index)
            self._stop_if_all_are_malformed()

    def _record(self, index: int, job: Job, outcome: Any) -> None:
        run_id = self._ids[index]
        try:
            self._recorder.record(run_id, outcome)
        except InputError as error:
            # A solver that gives up returns a short array, which is one failed run. But if a study begins with
            # nothing else, the model and the data do not match, and no run is held against the model.
            if self._recorder.any_worked:
                self._recorder.record(run_id, error.with_traceback(None))
                return
            if _is_whole(outcome, self._calling.shapes):
                raise
            self._malformed[index] = error
            self._stop_if_all_are_malformed()
        else:
            if job.folder and isinstance(self._model, Launcher) and self._recorder.worked(run_id):
                self._model.clear(job.folder, outcome)

    def _stop_if_all_are_malformed(self) -> None:
        """It goes by the first runs that gave outputs, and not by those that ended first."""
        if self._malformed and not self._recorder.any_worked:
            gave_outputs = (index for index in range(len(self._batch)) if index not in self._failed)
            if self._malformed.keys() >= set(islice(gave_outputs, _MALFORMED_AT_START)):
                raise self._malformed[min(self._malformed)]


def _is_whole(outcome: Any, shapes: Mapping[str, tuple[int, ...]]) -> bool:
    """Whether outputs that do not fit are still too complete to come from a solver that gave up."""
    named = outcome if isinstance(outcome, Mapping) else {UNNAMED: outcome}
    sizes = {}
    for key, values in named.items():
        with suppress(InputError):
            sizes[key] = host_floats("", values).size
    misnamed = {size for key, size in sizes.items() if key not in shapes}
    wanted = {key: math.prod(shape) for key, shape in shapes.items()}
    return all(sizes[key] >= size if key in sizes else size in misnamed for key, size in wanted.items())
