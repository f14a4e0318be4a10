"""Workers on a simulated clock, so that a study of slow runs takes no longer than its arithmetic."""

import heapq
import itertools
import time
from concurrent.futures import Future, ThreadPoolExecutor
from types import SimpleNamespace
from unittest import mock


class SimulatedWorkers(ThreadPoolExecutor):
    """Use it in a `with` block. A run takes `duration(parameters)` seconds, and ends when the study next waits.

    A step of an asynchronous method takes `step_seconds`, or by default the processor time that it needs.
    `on_end` is called before each run ends.
    """

    def __init__(self, count, duration, step_seconds=None, on_end=lambda: None):
        super().__init__(count)
        self.now = self.busy = 0.0
        self.begun, self.ended, self.most_at_once = [], [], 0
        self._duration, self._step_seconds, self._on_end = duration, step_seconds, on_end
        self._events, self._order = [], itertools.count()
        self._patches = [
            mock.patch(
                "enkal.running.dispatcher.queue.SimpleQueue", return_value=SimpleNamespace(get=self._next, put=id)
            ),
            mock.patch("enkal.running.asynchronous.dispatcher._in_a_thread", self._step),
        ]

    def __enter__(self):
        for patch in self._patches:
            patch.start()
        return self

    def __exit__(self, *_):
        for patch in self._patches:
            patch.stop()

    def submit(self, work, job):
        self.begun.append(job.parameters)
        self.most_at_once = max(self.most_at_once, len(self.begun) - len(self.ended))
        return self._after(self._duration(job.parameters), work(job), job)

    @property
    def share_busy(self):
        return self.busy / (self.now * self._max_workers)

    def _step(self, work):
        began, stepped = time.process_time(), work()
        return self._after(self._step_seconds or time.process_time() - began, stepped, None)

    def _after(self, seconds, outcome, job):
        heapq.heappush(self._events, (self.now + seconds, next(self._order), future := Future(), outcome, job))
        return future

    def _next(self, timeout):
        self._on_end()
        then, _, future, outcome, job = heapq.heappop(self._events)
        self.busy += (then - self.now) * (len(self.begun) - len(self.ended))
        self.now = then
        if job:
            self.ended.append(job.parameters)
        if not future.cancelled():
            future.set_result(outcome)
        return future
