"""A job's script. dask-jobqueue writes and submits it; here is what it leaves out or gets wrong for a study."""

import math
import re
import shlex
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import dask
import dask_jobqueue

from enkal.running.workers.local import THREAD_SETTINGS

_WORKER = "enkal.running.workers.queues.worker"
_MEBIBYTE = 2**20


@dataclass(frozen=True)
class JobSettings:
    """`scheduler` is as in dask-jobqueue's class names, such as "SLURM". `options` are for its job class."""

    scheduler: str
    runs_at_a_time: int
    cores_per_run: int
    logs: Path
    options: dict[str, Any]

    def option(self, key: str) -> Any:
        """As the study gives it, or else the user's own Dask configuration. dask-jobqueue's defaults do not count."""
        configured = f"jobqueue.{self.scheduler.lower()}.{key}"
        return self.options.get(key, dask.config.get(configured, None, config=dask.config.collect()))

    def job(self, address: str, name: str, keys: str) -> Any:
        """One of dask-jobqueue's jobs, not yet submitted."""
        settings = self

        class Job(job_class(self.scheduler)):  # type: ignore[misc]
            worker_process_threads = settings.runs_at_a_time
            worker_process_memory = 0  # no limit: Dask would measure the worker's memory, and not that of its runs

            def job_script(self) -> str:
                return re.sub(rf"{re.escape(stand_in)}(\S*)", settings._log_path, super().job_script())

        # dask-jobqueue would make the log folder at once, and quotes no path. Its own walltime is 30 minutes.
        without_walltime = {f"jobqueue.{self.scheduler.lower()}.walltime": self.option("walltime")}
        with tempfile.TemporaryDirectory() as stand_in, dask.config.set(without_walltime):
            return Job(address, name=name, log_directory=stand_in, **self._job_options(keys))

    def _job_options(self, keys: str) -> dict[str, Any]:
        threads = " ".join(f"{name}={self.cores_per_run}" for name in THREAD_SETTINGS)
        cores = self.runs_at_a_time * self.cores_per_run
        ours = {
            "cores": cores,
            "processes": 1,
            "python": self.option("python") or shlex.quote(sys.executable),
            "worker_command": f"{_WORKER} {shlex.quote(keys)}",
            "job_script_prologue": [f"export {threads}", *(self.option("job_script_prologue") or [])],
        }
        options = {"job_name": "enkal"} | self.options | ours
        return options | self._sge_resources(cores) if self.scheduler == "SGE" else options

    def _sge_resources(self, cores: int) -> dict[str, Any]:
        """dask-jobqueue asks SGE for neither cores nor memory. SGE counts memory for each core."""
        directives = list(self.option("job_extra_directives") or [])
        if cores > 1 and not any("-pe" in directive.split() for directive in directives):
            directives.append(f"-pe smp {cores}")
        memory = math.ceil(dask.utils.parse_bytes(self.options["memory"]) / cores / _MEBIBYTE)
        resources = self.option("resource_spec") or f"mem_free={memory}M"
        return {"job_extra_directives": directives, "resource_spec": resources}

    def _log_path(self, file: re.Match[str]) -> str:
        folder = str(self.logs)
        if self.scheduler == "HTCondor" or re.fullmatch(r"[\w/.-]+", folder):  # HTCondor takes the rest of the line
            return folder + file[1]
        if self.scheduler == "SLURM":
            folder = folder.replace("%", "%%").replace('"', '\\"')
        return f'"{folder}{file[1]}"'


def job_class(scheduler: str) -> Any:
    return getattr(dask_jobqueue, f"{scheduler}Cluster").job_cls
