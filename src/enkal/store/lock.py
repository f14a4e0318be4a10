"""One writer at a time. The operating system holds the lock, so it ends with its process however that dies."""

import errno
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

# A POSIX record lock reaches across NFS and, unlike flock, does not live on in forked workers. But it does not
# exclude its own process, where closing any descriptor of the file releases it.
_held_here: set[Path] = set()
_guard = threading.Lock()


@contextmanager
def locked(path: Path) -> Iterator[bool]:
    """Holds the lock at `path` if it is free, and says whether it was."""
    path = path.resolve()
    with _guard:
        descriptor = None if path in _held_here else os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
        _held_here.add(path)
    if descriptor is None:
        yield False
        return
    try:
        yield _is_free(descriptor, take=True)
    finally:
        os.close(descriptor)
        _held_here.discard(path)


def is_locked(path: Path) -> bool:
    with _guard:
        if path.resolve() in _held_here or not path.exists():
            return path.exists()
        with path.open("rb") as file:
            return not _is_free(file.fileno(), take=False)


def _is_free(descriptor: int, *, take: bool) -> bool:
    try:
        if sys.platform == "win32":
            import msvcrt

            msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
        else:
            os.lockf(descriptor, os.F_TLOCK if take else os.F_TEST, 0)
    except OSError as error:
        if error.errno in (errno.EACCES, errno.EAGAIN):
            return False
        raise OSError(error.errno, f"this file system cannot lock a store ({error.strerror})") from None
    return True
