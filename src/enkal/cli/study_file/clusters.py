"""The [workers] table: local processes, a running Dask scheduler, or jobs that dask-jobqueue submits."""

import inspect
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from enkal.cli.places import Places
from enkal.cli.study_file.sections import Section
from enkal.errors import optional, whole_number

_QUEUES = {
    "slurm": "SLURM",
    "pbs": "PBS",
    "lsf": "LSF",
    "sge": "SGE",
    "moab": "Moab",
    "oar": "OAR",
    "htcondor": "HTCondor",
}
_OURS = ("self", "scheduler", "name", "config_name", "security", "protocol")


class Workers:
    def __init__(self, root: Section) -> None:
        self._section = section = root.section("workers")
        self._queue = section.choice("cluster", _QUEUES, None)
        self._address = None if self._queue else section.get("address", "text", default=None)
        if self._queue is None:
            section.allow(*["address"] if self._address else ["count", "cluster", "address"])
        key = "jobs" if self._queue else "count"
        with section.blamed():
            self.count = whole_number(key, section.get(key, "a whole number", default=1), 1)

    def describe(self) -> str:
        if self._queue:
            return f"{self.count} {self._queue} job{'s' * (self.count > 1)}"
        return f"the Dask cluster at {self._address}" if self._address else f"{self.count} on this machine"

    def job_script(self) -> str | None:
        """What each job would run, with stand-ins for what is not known until the study starts."""
        if self._queue is None:
            return None
        kind, options = self._job_queue()
        try:
            return kind.job_cls("tls://SCHEDULER:PORT", name="NAME", **options).job_script()
        except (TypeError, ValueError, AttributeError, ZeroDivisionError) as error:
            self._section.refuse(f"dask-jobqueue refuses these settings: {error}")

    @contextmanager
    def started(self, count: int | None) -> Iterator[Any]:
        """The `workers` of a study. `count` overrides the table."""
        if count is not None or not (self._queue or self._address):
            yield self.count if count is None else whole_number("--workers", count, 1)
            return
        distributed = optional("distributed", "cluster")
        with ExitStack() as stack:
            target = self._address or self._cluster(stack)
            yield stack.enter_context(distributed.Client(target, set_as_default=False))

    def _cluster(self, stack: ExitStack) -> Any:
        kind, options = self._job_queue()
        self.job_script()
        if not shutil.which(command := kind.job_cls.submit_command.split()[0]):
            self._section.refuse(f"{command} is not on the PATH. Use --workers N to run on this machine", "cluster")
        optional("cryptography", "cluster")
        from enkal.cli.job_queues import jobs_in_queue

        return stack.enter_context(jobs_in_queue(kind, options, self.count, Places(self._section.file).store))

    def _job_queue(self) -> tuple[Any, dict[str, Any]]:
        kind = getattr(optional("dask_jobqueue", "cluster"), f"{_QUEUES[self._queue]}Cluster")
        signatures = (
            inspect.signature(vars(base)["__init__"]) for base in kind.job_cls.__mro__[:-1] if "__init__" in vars(base)
        )
        named = (
            key for signature in signatures for key, how in signature.parameters.items() if how.kind != how.VAR_KEYWORD
        )
        self._section.allow("cluster", "jobs", *(key for key in named if key not in _OURS))
        options = {key: value for key, value in self._section.content.items() if key not in ("cluster", "jobs")}
        cores = self._section.get("cores", "a whole number", default=1)
        self._section.get("memory", "text")
        return kind, {"cores": cores, "processes": cores, "job_name": "enkal"} | options
