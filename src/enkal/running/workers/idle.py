"""Saying so when most of a study's workers have nothing to do."""

import sys
import time
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from enkal.errors import counted
from enkal.running.workers.pools import runs_at_a_time

_WORTH_SAYING = 60
"""The seconds that a study must have waited for runs. A shorter one is over before anyone could act."""
_MOST = 0.5
_ASYNCHRONOUS = "set asynchronous, which keeps them all busy"


class IdleWatch:
    """Follows the number of runs that a study waits for. At the end of a round it may give its advice, once.

    Args:
        workers: As the study was given them.
        has_members: Whether a larger `members` makes the method's rounds larger.
        can_be_asynchronous: Whether the method could do without rounds.
    """

    def __init__(
        self, workers: Any, *, has_members: bool, can_be_asynchronous: bool, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._workers, self._clock = workers, clock
        self._has_members, self._can_be_asynchronous = has_members, can_be_asynchronous
        self._seconds: defaultdict[tuple[int, int], float] = defaultdict(float)  # by a round's size and runs to go
        self._size = self._waiting = 0
        self._since, self._has_spoken = clock(), False

    def note(self, waiting: int) -> None:
        """To be called when a round begins, and whenever a run has ended."""
        if waiting == self._waiting or self._has_spoken:
            return
        now = self._clock()
        if self._waiting:
            self._seconds[self._size, self._waiting] += now - self._since
        else:
            self._size = waiting
        self._waiting, self._since = waiting, now
        if not waiting and (advice := self._advice()):
            self._has_spoken = True
            print(f"\n{advice}" if sys.stderr.isatty() else advice, file=sys.stderr, flush=True)  # below any bar

    def _advice(self) -> str | None:
        if sum(self._seconds.values()) < _WORTH_SAYING or not (workers := runs_at_a_time(self._workers)):
            return None
        never_asked = outwaited = 0.0
        for (size, waiting), seconds in self._seconds.items():
            never_asked += seconds * max(workers - size, 0)
            outwaited += seconds * (min(size, workers) - min(waiting, workers))
        idle = (never_asked + outwaited) / (workers * sum(self._seconds.values()))
        if idle <= _MOST:
            return None
        cause = self._small_rounds(workers) if never_asked >= outwaited else self._stragglers()
        return f"The {workers:,} workers have been idle for {idle:.0%} of the time, because {cause}."

    def _small_rounds(self, workers: int) -> str:
        largest = max(size for size, _ in self._seconds)
        if largest >= workers:
            cause, remedies = "most rounds have fewer runs than that", ["use fewer workers"]
        else:
            cause, remedies = f"no round has had over {counted(largest, 'run')}", ["use no more workers than that"]
            if self._has_members:
                remedies.insert(0, f"set members = {workers}")
        if self._can_be_asynchronous:
            remedies.insert(0, _ASYNCHRONOUS)
        return f"{cause}. {_either(remedies)}"

    def _stragglers(self) -> str:
        remedies = ["set a timeout if the slowest runs are of no use", "use fewer workers"]
        if self._can_be_asynchronous:
            remedies.insert(0, _ASYNCHRONOUS)
        return f"each round waits for its slowest run. {_either(remedies)}"


def _either(remedies: list[str]) -> str:
    return "; or ".join(remedies).capitalize()
