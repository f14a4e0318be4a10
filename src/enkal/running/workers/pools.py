"""One interface to every kind of `workers`."""

import math
import sys
import threading
import uuid
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, Executor, Future, ThreadPoolExecutor
from typing import Any, NamedTuple, TypeAlias
from weakref import WeakSet

from enkal.errors import InputError, whole_number
from enkal.jobs import Function, Job, LostRunError
from enkal.linalg.storage.sizes import checked_size
from enkal.programs.launcher import Launcher
from enkal.running.workers.local import LocalProcesses, thread_limits
from enkal.running.workers.remote import MODEL_UNKNOWN, packed, run_job

Model: TypeAlias = Function | Launcher

MOST_WORKERS = 100_000
"""Far more than one study can keep busy."""


class QueueCluster(NamedTuple):
    """A Dask cluster of jobs that enkal keeps in a queue. `failure` gets an exception if it has to give them up."""

    client: Any
    failure: "Future[None]"


class Pool(ABC):
    """Takes `slots` jobs at a time. A job ends in outputs or a `ModelError`; an exception stops the study."""

    slots: float = 1

    @abstractmethod
    def submit(self, job: Job) -> "Future[Any]": ...

    def outcome(self, future: "Future[Any]") -> Any:
        return future.result()

    @abstractmethod
    def close(self) -> None:
        """Ends whatever the pool itself started."""


def pool_for(workers: Any, model: Model, timeout: float | None) -> Pool | None:
    """None if the runs are best made by the caller itself."""
    if isinstance(workers, QueueCluster):
        return Queued(model, workers)
    on_dask = _is_dask(workers)
    if on_dask or isinstance(workers, Executor):
        if timeout is not None and isinstance(model, Function):
            raise InputError(
                "timeout cannot end a Python function on an executor or a Dask cluster. "
                "Use a number of workers, or run the model as an ek.Program"
            )
        if isinstance(workers, ThreadPoolExecutor):
            return Threads(model, workers)
        return Dask(model, workers) if on_dask else Foreign(model, workers)
    try:
        count = whole_number("workers", workers, 1)
    except InputError:
        raise InputError(
            f"workers must be a number of processes, a concurrent.futures.Executor or a Dask Client, not {workers!r}"
        ) from None
    checked_size("workers", count, 1, MOST_WORKERS)
    if isinstance(model, Launcher):  # a program is a process already
        model.environment = thread_limits(count)
        return Threads(model, count)
    return None if count == 1 and timeout is None else Threads(LocalProcesses(packed(model), count), count)


def runs_at_a_time(workers: Any) -> int | None:
    """How many they can make just now, if that can be known."""
    if isinstance(workers, QueueCluster):
        workers = workers.client
    if _is_dask(workers):
        return sum(workers.nthreads().values())
    return getattr(workers, "_max_workers", None) if isinstance(workers, Executor) else int(workers)


def _is_dask(workers: Any) -> bool:
    return "distributed" in sys.modules and isinstance(workers, sys.modules["distributed"].Client)


class Threads(Pool):
    """Threads that each call `work`, which mostly waits for another process."""

    def __init__(self, work: Callable[[Job], Any], threads: int | ThreadPoolExecutor) -> None:
        self._work, self._own = work, isinstance(threads, int)
        self._executor = ThreadPoolExecutor(threads, "enkal") if isinstance(threads, int) else threads
        self.slots = self._executor._max_workers

    def submit(self, job: Job) -> "Future[Any]":
        return self._executor.submit(self._work, job)

    def close(self) -> None:
        if isinstance(self._work, Launcher | LocalProcesses):
            self._work.stop()
        if self._own:
            self._executor.shutdown(cancel_futures=True)


class Foreign(Pool):
    """Any executor. The model goes with each worker's first job, and again only to a worker that asks for it."""

    def __init__(self, model: Model, executor: Executor) -> None:
        self._executor, self._token, self._packed = executor, uuid.uuid4().hex, packed(model)
        self.slots = runs_at_a_time(executor) or math.inf
        self._unsent = self.slots

    def submit(self, job: Job) -> "Future[Any]":
        self._unsent -= 1
        model = self._packed if self._unsent >= 0 else None
        return self._executor.submit(run_job, self._token, model, job, uuid.uuid4().hex)

    def outcome(self, future: "Future[Any]") -> Any:
        try:
            outcome = future.result()
        except BrokenExecutor as error:
            error.add_note("An executor that lost a worker cannot go on. workers=N replaces its workers by itself.")
            raise
        if outcome is MODEL_UNKNOWN:
            self._unsent = max(self._unsent, 0) + 1
        return outcome

    def close(self) -> None:
        pass


class Dask(Pool):
    """The model is a task's result, so Dask copies it once to each worker, and remakes it if all copies are lost."""

    slots = math.inf

    def __init__(self, model: Callable[[Job], Any], client: Any) -> None:
        self._client, self._token = client, uuid.uuid4().hex
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            self._model = client.submit(bytes, packed(model), key=f"enkal_model-{self._token}")

    def submit(self, job: Job) -> "Future[Any]":
        return self._client.submit(run_job, self._token, self._model, job, key=f"enkal_run-{uuid.uuid4().hex}")

    def outcome(self, future: Any) -> Any:
        try:
            return future.result()
        except sys.modules["distributed"].KilledWorker:
            return LostRunError("its worker died")
        finally:
            future.release()  # or Dask would make the run again if the worker that holds its result died

    def close(self) -> None:
        self._model.release()


class Queued(Dask):
    """A function runs beside each worker and not in it, so it may start processes, hold the GIL, crash or time out."""

    def __init__(self, model: Model, cluster: QueueCluster) -> None:
        super().__init__(LocalProcesses(packed(model), 1) if isinstance(model, Function) else model, cluster.client)
        self._failure, self._guard = cluster.failure, threading.Lock()
        self._futures: WeakSet[Any] = WeakSet()
        self._failure.add_done_callback(self._cancel_all)

    def submit(self, job: Job) -> "Future[Any]":
        with self._guard:
            self._raise_any_failure()
            self._futures.add(future := super().submit(job))
        return future

    def outcome(self, future: Any) -> Any:
        if future.cancelled():
            self._raise_any_failure()
        return super().outcome(future)

    def _cancel_all(self, _: object) -> None:
        """This wakes the study, which is waiting for a run to end."""
        with self._guard:
            self._client.cancel([future for future in self._futures if not future.done()])

    def _raise_any_failure(self) -> None:
        if self._failure.done():
            self._failure.result()
