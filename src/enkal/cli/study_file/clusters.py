"""The [workers] table: local processes, a running Dask scheduler, or jobs in a queue."""

import inspect
import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from enkal.cli.places import Places
from enkal.cli.study_file.sections import Section
from enkal.errors import counted, optional
from enkal.linalg.storage.sizes import checked_size
from enkal.running.workers.pools import MOST_WORKERS

if TYPE_CHECKING:
    from enkal.running.workers.queues.scripts import JobSettings

_QUEUES = {name.lower(): name for name in ("SLURM", "PBS", "LSF", "SGE", "Moab", "OAR", "HTCondor")}
_READ_HERE = ("cluster", "jobs", "cores", "cores_per_run", "log_directory")
_NOT_THE_USERS = ("self", "scheduler", "name", "config_name", "security", "protocol", "worker_command")
_FORMER_NAMES = {
    "env_extra": "job_script_prologue",
    "extra": "worker_extra_args",
    "header_skip": "job_directives_skip",
    "job_extra": "job_extra_directives",
}
"""dask-jobqueue takes these too."""
_LISTS = (*_FORMER_NAMES, *_FORMER_NAMES.values(), "submit_command_extra", "cancel_command_extra")


class Workers:
    def __init__(self, root: Section) -> None:
        self._section = section = root.section("workers")
        self._queue = section.choice("cluster", _QUEUES, None)
        self._address = None if self._queue else section.get("address", "text", default=None)
        if self._queue is None:
            section.allow(*["address"] if self._address else ["count", "cluster", "address"])
        self.count = self._number("jobs" if self._queue else "count")

    def describe(self) -> str:
        if self._queue:
            return counted(self.count, f"{self._queue} job")
        return f"the Dask cluster at {self._address}" if self._address else f"{self.count} on this machine"

    def job_script(self) -> str | None:
        """What each job would run, with stand-ins for what is not known until the study starts."""
        if self._queue is None:
            return None
        settings = self._job_settings()
        try:
            return settings.job("tls://SCHEDULER:PORT", "NAME", "KEYS").job_script()
        except (TypeError, ValueError, AttributeError, KeyError) as error:
            self._section.refuse(f"dask-jobqueue refuses these settings: {error}")

    @contextmanager
    def started(self, count: int | None) -> Iterator[Any]:
        """The `workers` of a study. `count` overrides the table."""
        if count is not None or not (self._queue or self._address):
            yield self.count if count is None else checked_size("--workers", count, 1, MOST_WORKERS)
            return
        distributed = optional("distributed", "cluster")
        with self._jobs() if self._queue else distributed.Client(self._address, set_as_default=False) as workers:
            yield workers

    def _jobs(self) -> AbstractContextManager[Any]:
        self.job_script()
        optional("cryptography", "cluster")
        from distributed.utils import get_ip_interface

        from enkal.running.workers.queues.cluster import jobs_in_queue
        from enkal.running.workers.queues.scripts import job_class

        settings = self._job_settings()
        if not shutil.which(command := job_class(settings.scheduler).submit_command.split()[0]):
            self._section.refuse(f"{command} is not on the PATH. Use --workers N to run on this machine", "cluster")
        if interface := settings.option("interface"):
            try:
                get_ip_interface(interface)
            except ValueError as error:
                self._section.refuse(str(error), "interface")
        return jobs_in_queue(settings, self.count, Places(self._section.file).store)

    def _job_settings(self) -> "JobSettings":
        optional("dask_jobqueue", "cluster")
        from enkal.running.workers.queues.scripts import JobSettings, job_class

        section, scheduler = self._section, _QUEUES[self._queue]
        section.allow(*_READ_HERE, *(key for key in _arguments(job_class(scheduler)) if key not in _NOT_THE_USERS))
        section.get("memory", "text")
        section.get("interface", "text", default=None)
        options = {_FORMER_NAMES.get(key, key): self._option(key) for key in section.content if key not in _READ_HERE}
        runs = self._number("cores")
        cores_in_all = self._number("job_cpu" if "job_cpu" in options else "ncpus")  # Slurm's and LSF's own keys
        cores_per_run = self._number("cores_per_run", default=max(cores_in_all // runs, 1))
        logs = section.get("log_directory", "text", default=Places(section.file).store / "logs")
        return JobSettings(scheduler, runs, cores_per_run, section.file.parent / Path(logs).expanduser(), options)

    def _option(self, key: str) -> Any:
        value = self._section.content[key]
        if key not in _LISTS or (self._queue == "htcondor" and isinstance(value, dict)):
            return value
        lines = self._section.get(key, "text", "a list of texts")
        return lines.splitlines() if isinstance(lines, str) else lines

    def _number(self, key: str, default: int = 1) -> int:
        with self._section.blamed():
            return checked_size(key, self._section.get(key, "a whole number", default=default), 1, MOST_WORKERS)


def _arguments(job_class: type) -> Iterator[str]:
    """The names that it and its bases take."""
    for base in job_class.__mro__[:-1]:
        if "__init__" in vars(base):
            parameters = inspect.signature(vars(base)["__init__"]).parameters
            yield from (name for name, how in parameters.items() if how.kind != how.VAR_KEYWORD)
