"""Starting a program in a folder so that its end is known even if the study is not there to see it."""

import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from enkal.jobs import LostRunError, lost_run, timed_out
from enkal.programs.watcher import STATUS as STATUS
from enkal.programs.watcher import watcher

STDOUT, STDERR = "stdout.txt", "stderr.txt"
LOCK = ".enkal-lock"

_FROM_OUTSIDE = ("SIGHUP", "SIGINT", "SIGKILL", "SIGTERM")
_POLL = 0.05


class Processes:
    """The programs that one study is running."""

    def __init__(self) -> None:
        self._running: set[int] = set()
        self._guard, self._stopped = threading.Lock(), threading.Event()

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Processes, ()

    def run(self, command: Sequence[str], folder: Path, timeout: float | None, environment: Mapping[str, str]) -> None:
        """Returns once the command has ended and the folder has a status."""
        watching = watcher()
        with ExitStack() as stack, self._guard:
            if self._stopped.is_set():
                raise LostRunError("the study was stopped")
            stdout, stderr = (stack.enter_context((folder / name).open("wb")) for name in (STDOUT, STDERR))
            lock = stack.enter_context(_lock(folder))
            process = subprocess.Popen(
                [*watching, *command],
                cwd=folder,
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                env=os.environ | environment if environment else None,
                start_new_session=True,
                pass_fds=[lock] if lock and watching else [],
            )
            self._running.add(process.pid)
            with suppress(OSError):  # through the lock's own descriptor, as a Windows share refuses any other
                os.write(lock or -1, b"%d\n" % process.pid)
        timer = threading.Timer(timeout or 0, _expire, (process.pid, folder, timeout))
        try:
            if timeout:
                timer.start()
            process.wait()
        except BaseException:
            end_tree(process.pid)
            process.wait()
            raise
        finally:
            self._running.discard(process.pid)
            timer.cancel()
            if timer.ident:
                timer.join()
        if not watching and not self._stopped.is_set() and not status_of(folder):
            (folder / STATUS).write_text(str(process.returncode))
        if not status_of(folder):
            if process.returncode < 0 or self._stopped.is_set():
                raise lost_run("the program was ended from outside")
            raise OSError(f"cannot write {folder / STATUS}. Is the disk full?")

    def wait_for(self, folder: Path, timeout: float | None) -> None:
        """Waits for a program that an earlier study, or a job array, has running in the folder."""
        while is_running(folder):
            if timeout and time.time() - (folder / LOCK).stat().st_mtime > timeout:
                _expire(_pid_in(folder), folder, timeout)
            if self._stopped.wait(_POLL):
                raise LostRunError("the study was stopped")

    def stop(self) -> None:
        with self._guard:
            self._stopped.set()
            for pid in list(self._running):
                end_tree(pid)


def status_of(folder: Path) -> str:
    """The exit status or "timed out ...". It is empty until the program has ended."""
    try:
        # NFS remembers for up to a minute that a file was missing. Opening a folder makes it ask the server again.
        for holder in (folder.parent, folder):
            with suppress(PermissionError):
                os.scandir(holder).close()
        return (folder / STATUS).read_text().strip()
    except FileNotFoundError:
        return ""


def has_ended(folder: Path) -> bool:
    """Whether the folder's program came to an end of its own, or timed out."""
    return bool(status := status_of(folder)) and not ended_from_outside(status)


def is_running(folder: Path) -> bool:
    if status_of(folder) or not (folder / LOCK).exists():
        return False
    with _lock(folder) as lock:
        return lock is None and not status_of(folder)


def exit_code(status: str) -> int | None:
    """As `subprocess` gives it, so negative for a signal. A shell reports a signal as 128 more than its number."""
    if not status.isdecimal():
        return None
    return 128 - int(status) if int(status) - 128 in set(signal.Signals) else int(status)


def ended_from_outside(status: str) -> bool:
    code = exit_code(status) or 0
    return code < 0 and signal.Signals(-code).name in _FROM_OUTSIDE


def ending(code: int) -> str:
    return (
        f"was ended by {signal.Signals(-code).name}" if -code in set(signal.Signals) else f"exited with status {code}"
    )


def end_tree(pid: int, *, children_only: bool = False) -> None:
    """Kills a process that enkal started, then its descendants and any group that it leads."""
    import psutil

    with suppress(psutil.Error):
        root = psutil.Process(pid)
        children = root.children(recursive=True)
        for process in children if children_only else [root, *children]:
            with suppress(psutil.Error):
                process.kill()
    if sys.platform != "win32" and not children_only:
        with suppress(OSError):
            os.killpg(pid, signal.SIGKILL)


def end_in(folder: Path) -> None:
    """Kills the folder's program, if it is running on this machine."""
    if is_running(folder) and (pid := _pid_in(folder)):
        end_tree(pid)


def _expire(pid: int | None, folder: Path, timeout: float) -> None:
    if pid:
        end_tree(pid)
    if not status_of(folder):
        (folder / STATUS).write_text(timed_out(timeout))


def _pid_in(folder: Path) -> int | None:
    """The process that the folder's lock names, if it is on this machine and still works in that folder."""
    import psutil

    with suppress(ValueError, IndexError, OSError, psutil.Error):
        if folder.samefile(psutil.Process(pid := int((folder / LOCK).read_text().split()[-1])).cwd()):
            return pid
    return None


@contextmanager
def _lock(folder: Path) -> Iterator[int | None]:
    """A descriptor that locks the folder for as long as any process has it open, or None if another does so."""
    with (folder / LOCK).open("ab") as file:
        free = True
        try:
            if sys.platform != "win32":
                import fcntl

                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:  # where a file system has no such locks, a running program goes unnoticed
            free = not isinstance(error, BlockingIOError)
        yield file.fileno() if free else None
