"""Running the model on a batch."""

import math
import queue
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from itertools import islice
from typing import Any

from enkal.errors import InputError, positive_number, whole_number
from enkal.jobs import Function, Job, LostRunError, is_failure
from enkal.linalg.backend import host_floats
from enkal.problem.layout import UNNAMED, member
from enkal.problem.problem import Problem
from enkal.programs.launcher import Launcher
from enkal.programs.program import Program
from enkal.running.batch import Batch
from enkal.running.recorder import Recorder
from enkal.running.workers.pools import Model, Pool, pool_for
from enkal.running.workers.remote import MODEL_UNKNOWN
from enkal.running.workers.signals import termination_as_exit
from enkal.store.store import Folders

_MALFORMED_AT_START = 3
_MOST_LOSSES = 3
"""A run that loses its worker this often is taken to be the cause, and fails."""


@dataclass(frozen=True, kw_only=True)
class Calling:
    """How a model is called, and where. `shapes` are those of the outputs that the data fix."""

    forward: Callable[..., Any]
    vectorized: bool
    stochastic: bool
    shapes: Mapping[str, tuple[int, ...]]
    workers: Any = 1
    timeout: float | None = None
    retries: int = 0

    @classmethod
    def of(cls, problem: Problem, **options: Any) -> "Calling":
        """For the problem's own model. The options are `workers`, `timeout` and `retries`."""
        if problem.forward is None:
            raise InputError("forward is None, so there is no model to run. Use ek.Run with ask and tell")
        how = {"vectorized": problem.vectorized, "stochastic": problem.stochastic}
        return cls(forward=problem.forward, shapes=problem.observations.layout.shapes, **how | options)

    def __post_init__(self) -> None:
        object.__setattr__(self, "retries", whole_number("retries", self.retries, 0))
        if self.timeout is not None:
            object.__setattr__(self, "timeout", positive_number("timeout", self.timeout))
        if self.vectorized and isinstance(self.forward, Program):
            raise InputError("a Program makes one run at a time, so it cannot be vectorized")
        if self.vectorized and (self.workers != 1 or self.timeout or self.retries):
            raise InputError("a vectorized model is called once a round, so it takes no workers, timeout or retries")


@contextmanager
def evaluating(recorder: Recorder, calling: Calling, show: Callable[[], None]) -> Iterator[Callable[[Batch], None]]:
    """Gives a function that makes and records the runs of a batch. The store and the workers are held until the end."""
    with ExitStack() as stack:
        stack.enter_context(recorder.writing())
        if calling.vectorized:
            yield lambda batch: _run_vectorized(recorder, calling, batch)
        else:
            model = model_for(calling.forward, calling.shapes)
            if pool := pool_for(calling.workers, model, calling.timeout):
                stack.enter_context(termination_as_exit())
                stack.callback(pool.close)
            yield lambda batch: Dispatcher(recorder, calling, model, batch).run(pool, show)


def _run_vectorized(recorder: Recorder, calling: Calling, batch: Batch) -> None:
    returned = calling.forward(batch.points, batch.seeds) if calling.stochastic else calling.forward(batch.points)
    if returned is None:
        raise InputError("forward returned None; it must return the outputs")
    recorder.record(batch.ids, returned)


def model_for(forward: Callable[..., Any], shapes: Mapping[str, tuple[int, ...]]) -> Model:
    return Launcher(forward, shapes) if isinstance(forward, Program) else Function(forward)


class Dispatcher:
    """Keeps the workers busy with one batch, and records each run as it ends."""

    def __init__(self, recorder: Recorder, calling: Calling, model: Model, batch: Batch) -> None:
        self._recorder, self._calling, self._model, self._batch = recorder, calling, model, batch
        self._ids, self._todo = batch.ids.tolist(), deque(range(len(batch)))
        store = recorder.store if isinstance(model, Launcher) else None
        self._folders = Folders(store, (failure.id for failure in recorder.failures)) if store else None
        self._retried: dict[int, int] = {}
        self._lost: dict[int, int] = {}
        self._malformed: dict[int, InputError] = {}
        self._failed: set[int] = set()

    def run(self, pool: Pool | None, show: Callable[[], None]) -> None:
        """With no pool, the runs are made in this thread."""
        if pool:
            self._run_on(pool, show)
        todo, ids, call, record_plain = self._todo, self._ids, self._model.__call__, self._recorder.record_plain
        while todo:
            job = self._job(index := todo.popleft())
            if not record_plain(ids[index], outcome := call(job)):
                self._take(index, job, outcome)
            show()
        for index, error in self._malformed.items():
            self._recorder.record(self._ids[index], error.with_traceback(None))

    def _run_on(self, pool: Pool, show: Callable[[], None]) -> None:
        flying: dict[Future[Any], tuple[int, Job]] = {}
        ended: queue.SimpleQueue[Future[Any]] = queue.SimpleQueue()
        try:
            while self._todo or flying:
                while self._todo and len(flying) < pool.slots:
                    job = self._job(index := self._todo.popleft())
                    flying[future := pool.submit(job)] = index, job
                    future.add_done_callback(ended.put)
                with suppress(queue.Empty):  # waking now and then keeps the progress shown and Ctrl-C heard
                    future = ended.get(timeout=1)
                    self._take(*flying.pop(future), pool.outcome(future))
                show()
        except BaseException:
            for future, (index, job) in flying.items():
                with suppress(Exception):  # whatever stopped the study is the error to report
                    if future.done() and not is_failure(outcome := pool.outcome(future)):
                        self._take(index, job, outcome)
                    future.cancel()
            raise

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
