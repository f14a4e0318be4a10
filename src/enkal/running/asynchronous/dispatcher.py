"""Keeping the workers busy for the whole of an asynchronous study."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from enkal.running.asynchronous.run import AsynchronousRun, Step, Stepped
from enkal.running.calling import Calling
from enkal.running.dispatcher import Dispatcher, Task
from enkal.running.resuming.model_check import ModelCheck, Repeat
from enkal.running.workers.pools import Model, Pool, runs_at_a_time

_RECOUNT_AFTER = 1.0
"""In seconds. A cluster's workers come and go, and counting them takes a message to its scheduler."""


class AsynchronousDispatcher(Dispatcher):
    """The method steps in a thread of its own, while this one records runs and hands out points from the reserve.

    No more runs are handed out than there are workers, since one that waited in a queue would go stale.
    """

    def __init__(self, run: AsynchronousRun, calling: Calling, model: Model) -> None:
        super().__init__(run, calling, model, run.every_run())
        self._run = run
        self._stepping: tuple[Step, Future[Stepped]] | None = None
        self._counted_at, self._workers = -_RECOUNT_AFTER, 1
        self._todo.clear()
        self._next_id = 0
        # A program may have gone on with points from the reserve while the study was away.
        while self._folders and self._folders.of(run.ids_issued).exists() and run.take_from_reserve(run.max_runs):
            pass
        self._follow()

    def _follow(self) -> None:
        """Takes up the runs that the study has asked for since."""
        self._batch, waiting = self._run.every_run(), self._run.waiting_ids
        self._ids = self._batch.ids.tolist()
        if len(new := waiting[waiting >= self._next_id]):
            self._todo.extend((new - self._ids[0]).tolist())
            self._next_id = int(new[-1]) + 1

    def _slots(self, pool: Pool) -> float:
        """Where their number is not known, or none has started yet, it is taken to be that of a round."""
        if (now := time.monotonic()) >= self._counted_at + _RECOUNT_AFTER:
            self._counted_at, self._workers = now, runs_at_a_time(self._calling.workers) or self._run.study.members
        return self._workers

    def _next(self, check: ModelCheck) -> Task | None:
        may_add = not (self._todo or check.todo or check.mended or self._malformed)
        if may_add and self._run.take_from_reserve(self._workers):
            self._follow()
        return super()._next(check)

    def _keep_busy(self, pool: Pool, check: ModelCheck) -> bool:
        run = self._run
        if self._stepping and self._stepping[1].done():
            (step, future), self._stepping = self._stepping, None
            run.complete(step, future.result())
            self._follow()
        if run.state.done:
            self._stop_runs()
        if run.any_worked or not (self._flying or self._todo):
            self._record_malformed()
        super()._keep_busy(pool, check)
        may_step = check.confirmed and not (self._stepping or self._todo or check.mended)
        if may_step and (due := run.due_step(self._workers)):
            self._stepping = due, _in_a_thread(due.work)
            self._stepping[1].add_done_callback(self._ended.put)
        return bool(self._flying or self._stepping)

    def _stop_runs(self) -> None:
        """Those that have begun on the pool's own workers end when it is closed."""
        self._todo.clear()
        for future, task in list(self._flying.items()):
            if not isinstance(task, Repeat):
                future.cancel()
                del self._flying[future]


def _in_a_thread(work: Callable[[], Any]) -> "Future[Any]":
    """Unlike an executor's thread, it does not hold up a study that is interrupted."""
    future: Future[Any] = Future()

    def call() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=call, name="enkal-step", daemon=True).start()
    return future
