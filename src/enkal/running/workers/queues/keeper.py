"""Keeping a number of jobs in a queue for as long as a study lasts."""

import asyncio
import itertools
import math
import re
import sys
import threading
import time
from collections import Counter
from collections.abc import Iterable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import dask

from enkal.errors import counted
from enkal.running.workers.queues.listing import INTERRUPTIONS, TIME_LIMIT, Listing, State
from enkal.running.workers.queues.scripts import JobSettings

_TICK = 0.25
_SHORTEST_WAIT, _LONGEST_WAIT = 1, 60
"""In seconds, before a queue is asked or tried again. All of a cluster's users share it, so the waits grow."""
_WAIT_SHARE = 0.1
"""Of the time since a job was last submitted or lost."""
_SPARE_STARTS = 2
"""If all jobs and so many replacements end before they connect, the fault is in the settings."""
_MOST_OUTLASTED = 3
"""A run that has outlasted so many whole jobs will outlast the next."""
_START_SHARE = 0.1
"""A run that began within this part of a job's life has had the whole job."""
_LAST_LINES = 10


@dataclass
class _Job:
    """Times are of `time.monotonic`. `runs` has the time at which each run that is under way began."""

    submitted: Any
    connected_at: float | None = None
    seen_at: float = math.inf
    runs: dict[str, float] = field(default_factory=dict)

    @property
    def id(self) -> str:
        return self.submitted.job_id

    def follow(self, worker: Any) -> None:
        self.seen_at = now = time.monotonic()
        self.connected_at = self.connected_at or now
        self.runs = {task.key: now - seconds for task, seconds in list(worker.executing.items())}

    def runs_from_the_start(self) -> list[str]:
        assert self.connected_at is not None
        start = self.connected_at + max(_START_SHARE * (self.seen_at - self.connected_at), _SHORTEST_WAIT)
        return [run for run, began in self.runs.items() if began <= start]


class Keeper:
    """Submits jobs, replaces those that end, and cancels them all. If that is hopeless, `failure` gets the cause."""

    def __init__(self, settings: JobSettings, count: int, scheduler: Any, keys: str) -> None:
        self._settings, self._count, self._scheduler, self._keys = settings, count, scheduler, keys
        self.failure: Future[None] = Future()
        self._listing, self._stop = Listing(settings.scheduler), threading.Event()
        self._patience = dask.utils.parse_timedelta(dask.config.get("distributed.deploy.lost-worker-timeout"))
        self._jobs: dict[str, _Job] = {}
        self._names = (f"enkal-{number}" for number in itertools.count(1))  # never used twice
        self._outlasted: Counter[str] = Counter()
        self._said: set[str] = set()
        self._false_starts = self._rejections = 0
        self._any_was_accepted = False
        self._changed_at = self._asked_at = self._submit_after = -math.inf
        self._thread = threading.Thread(target=self._keep, daemon=True)

    def __enter__(self) -> "Keeper":
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        self._thread.join()

    def _keep(self) -> None:
        try:
            self._fill()
            self._say(f"Submitted {len(self._jobs)} of {counted(self._count, 'job')}. Runs begin when one starts.")
            while not self._stop.is_set():
                self._retire_ended_jobs()
                self._stop.wait(_TICK)
                self._fill()
        except Exception as error:
            self.failure.set_exception(error)
        finally:
            for job in self._jobs.values():
                asyncio.run(job.submitted.close())

    def _fill(self) -> None:
        while len(self._jobs) < self._count and time.monotonic() >= self._submit_after and not self._stop.is_set():
            job = self._settings.job(self._scheduler.address, name := next(self._names), self._keys)
            try:
                asyncio.run(job.start())
            except (RuntimeError, ValueError, OSError) as error:
                reason = str(error).rpartition("stderr:")[2].strip()
                if not self._any_was_accepted:
                    raise OSError(f"the queue rejected the jobs: {reason}") from None
                self._say(f"The queue rejected a job, which will be submitted again: {reason}")
                self._rejections += 1
                self._hold_back(self._rejections)
            else:
                self._jobs[name], self._changed_at = _Job(job), time.monotonic()
                self._any_was_accepted, self._rejections = True, 0

    def _hold_back(self, setbacks: int) -> None:
        self._submit_after = time.monotonic() + min(_SHORTEST_WAIT * setbacks, _LONGEST_WAIT)

    def _retire_ended_jobs(self) -> None:
        workers = {worker.name: worker for worker in list(self._scheduler.workers.values())}
        for name in self._jobs.keys() & workers.keys():
            if self._jobs[name].connected_at is None:
                self._false_starts = 0
            self._jobs[name].follow(workers[name])
        absent = {name: job for name, job in self._jobs.items() if name not in workers}
        if not absent or not self._is_time_to_ask(absent.values()):
            return
        states, self._asked_at = self._listing.states([job.id for job in absent.values()]), time.monotonic()
        for name, job in absent.items():
            state = states.get(job.id, State())
            if state.obstacle:
                self._say(f"A job is waiting in the queue because of: {state.obstacle}")
            if (state.ending and state.is_final) or time.monotonic() - job.seen_at > self._patience:
                asyncio.run(self._jobs.pop(name).submitted.close())
                ending = state.ending or "lost its connection"
                if job.connected_at is None:
                    self._count_false_start(job, ending, others_work=bool(workers))
                else:
                    self._count_lost_runs(job, ending)

    def _is_time_to_ask(self, absent: Iterable[_Job]) -> bool:
        now = time.monotonic()
        changed_at = max([self._changed_at, *(job.seen_at for job in absent if job.connected_at)])
        return now - self._asked_at >= min(max(_WAIT_SHARE * (now - changed_at), _SHORTEST_WAIT), _LONGEST_WAIT)

    def _count_false_start(self, job: _Job, ending: str, *, others_work: bool) -> None:
        if ending not in INTERRUPTIONS:
            self._false_starts += 1
            self._hold_back(self._false_starts)
            if self._false_starts >= self._count + _SPARE_STARTS and not others_work:
                raise OSError(f"{self._false_starts} jobs in a row ended before they connected. {self._log_of(job)}")
        self._say(f"Job {job.id} {ending} before it connected, and is replaced. See {self._settings.logs}")

    def _count_lost_runs(self, job: _Job, ending: str) -> None:
        """A run is made again however often its job ends, and never counts as failed for that."""
        if ending == TIME_LIMIT:
            ending += f" (walltime is {self._settings.option('walltime') or 'not set, so the queue chose it'})"
        outlasting = [] if ending in INTERRUPTIONS else job.runs_from_the_start()
        self._outlasted.update(outlasting)
        advice = "If a run needs more time or memory, raise walltime or memory. If it hangs, set timeout under [model]"
        if any(self._outlasted[run] >= _MOST_OUTLASTED for run in outlasting):
            raise OSError(f"one run has outlasted {_MOST_OUTLASTED} whole jobs. The last, {job.id}, {ending}. {advice}")
        news = f"Job {job.id} {ending}, and is replaced."
        self._say(f"{news} A run that began with it had not ended. {advice}." if outlasting else news)

    def _log_of(self, job: _Job) -> str:
        number = re.compile(rf"(?<!\d){re.escape(job.id)}(?!\d)")
        for path in sorted(self._settings.logs.iterdir()):
            if number.search(path.name) and (lines := path.read_text(errors="replace").splitlines()[-_LAST_LINES:]):
                return "\n  ".join([f"{path} ends:", *lines]) + "\nMend the cause"
        return f"The last left no log in {self._settings.logs}. The nodes must be able to write there"

    def _say(self, news: str) -> None:
        """Once."""
        if news not in self._said:
            self._said.add(news)
            with suppress(OSError):  # the terminal may have gone
                print(news, file=sys.stderr, flush=True)
