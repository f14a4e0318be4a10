"""Refusing a job before it takes more memory than there is."""

import sys
from collections.abc import Iterator
from pathlib import Path

from enkal.errors import InputError

_ALWAYS_THERE = 2**26


def memory_limit() -> int:
    """The most bytes that this process may use: the machine's, or less if a limit or a container says so."""
    import psutil

    limits = [psutil.virtual_memory().total]
    if sys.platform == "linux":
        import resource

        limits += [resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA)]
        limits += _group_limits(Path("/proc/self/cgroup"), Path("/sys/fs/cgroup"))
    return min(limit for limit in limits if limit > 0)


def _group_limits(membership: Path, root: Path) -> Iterator[int]:
    """Those of the process's control group and of all above it. Slurm sets one on the job, some levels up."""
    for line in _text(membership).splitlines():
        _, controllers, group = line.split(":", 2)
        if controllers in ("", "memory"):  # versions 2 and 1
            name, inner = "memory.limit_in_bytes" if controllers else "memory.max", Path(group.lstrip("/"))
            stated = (_text(root / controllers / folder / name) for folder in (inner, *inner.parents))
            yield from map(int, filter(str.isdigit, stated))


def _text(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""


def _gigabytes(size: int) -> str:
    return f"{size / 1e9:,.{0 if size > 1e11 else 2}f} GB"


def require_memory(what: str, size: int, remedy: str) -> None:
    """`size` is in bytes."""
    if size > _ALWAYS_THERE and size > (limit := memory_limit()):
        raise InputError(f"{what} would take {_gigabytes(size)}, but there are {_gigabytes(limit)}. {remedy}")
