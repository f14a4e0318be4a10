"""Ending a study in good order when it is told to end."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_TERMINATIONS = [number for number in signal.Signals if number.name in ("SIGTERM", "SIGHUP")]
"""What a scheduler sends, and what a terminal sends when it closes."""


@contextmanager
def termination_as_exit() -> Iterator[None]:
    """SIGTERM and SIGHUP unwind the study as Ctrl-C does, so that its workers, programs and jobs end with it.

    A signal that is handled or ignored already, as under nohup, is left as it is.
    """
    owner, unwinding = os.getpid(), False

    def stop(number: int, _: Any) -> None:
        nonlocal unwinding
        if os.getpid() != owner:  # an executor's forked worker inherits this handler, and must still just die
            os._exit(128 + number)
        if not unwinding:  # a hang-up comes from both the terminal and the shell, and must not cut the unwinding short
            unwinding = True
            raise SystemExit(128 + number)

    in_main_thread = threading.current_thread() is threading.main_thread()
    taken = [number for number in _TERMINATIONS if in_main_thread and signal.getsignal(number) == signal.SIG_DFL]
    for number in taken:
        signal.signal(number, stop)
    try:
        yield
    finally:
        for number in taken:
            signal.signal(number, signal.SIG_DFL)
