"""What a queue says of its jobs. dask-jobqueue never asks, and so cannot tell a job that waits from one that died."""

import getpass
import re
import subprocess
from collections.abc import Collection
from typing import NamedTuple

_COMMANDS = {
    "SLURM": ["squeue", "--noheader", "--states=all", "--format=%i %T %r", "--user={user}"],
    "PBS": ["qstat", "-u", "{user}"],
    "Moab": ["showq", "-u", "{user}"],
    "SGE": ["qstat", "-u", "{user}"],
    "LSF": ["bjobs"],
    "OAR": ["oarstat", "-u", "{user}"],
    "HTCondor": ["condor_q", "-nobatch"],
}
_SECONDS_FOR_AN_ANSWER = 30
_ORDINARY_WAITS = ("None", "Priority", "Resources", "Prolog")


class State(NamedTuple):
    """`ending` is empty while a job waits or runs. `obstacle` is any unusual reason for which it waits."""

    ending: str = ""
    obstacle: str = ""
    is_final: bool = True


TIME_LIMIT = "reached its time limit"
_SLURM_INTERRUPTIONS = {"CANCELLED": "was cancelled", "PREEMPTED": "was preempted", "NODE_FAIL": "lost its node"}
_ENDING = "is being ended"
INTERRUPTIONS = frozenset([*_SLURM_INTERRUPTIONS.values(), _ENDING])
"""The endings that neither a study's settings nor its model can have caused."""
_GONE = "ended"
_SLURM_ENDINGS = _SLURM_INTERRUPTIONS | {
    "TIMEOUT": TIME_LIMIT,
    "OUT_OF_MEMORY": "ran out of memory",
    "DEADLINE": "missed its deadline",
    "BOOT_FAIL": "could not be started",
    "FAILED": "failed",
    "COMPLETED": _GONE,
}


class Listing:
    def __init__(self, scheduler: str) -> None:
        self._is_slurm = scheduler == "SLURM"
        self._command = [word.format(user=getpass.getuser()) for word in _COMMANDS[scheduler]]
        self._is_understood = False

    def states(self, ids: Collection[str]) -> dict[str, State]:
        """It is empty if the queue does not answer. Only Slurm tells more than whether a job is still there."""
        try:
            answer = subprocess.run(self._command, capture_output=True, timeout=_SECONDS_FOR_AN_ANSWER, check=True)
        except (OSError, subprocess.SubprocessError):
            return {}
        rows = dict(re.findall(r"^ *(\d+)\S*[ \t]*(.*)$", answer.stdout.decode(errors="replace"), re.MULTILINE))
        found = {job_id: rows.get(job_id.partition(".")[0]) for job_id in ids}
        # A site may lay its listing out otherwise. So absence means nothing until one of the jobs has been seen in it.
        self._is_understood |= any(row is not None for row in found.values())
        return {job_id: self._state(row) for job_id, row in found.items()} if self._is_understood else {}

    def _state(self, row: str | None) -> State:
        if row is None:
            return State(_GONE)
        if not self._is_slurm:
            return State()
        state, _, reason = row.partition(" ")
        if state == "PENDING" and reason not in _ORDINARY_WAITS:
            return State(obstacle=reason)
        if state == "COMPLETING":  # Slurm names most endings only when it has cleaned up, which can take minutes
            return State(TIME_LIMIT) if reason == "TimeLimit" else State(_ENDING, is_final=False)
        return State(_SLURM_ENDINGS.get(state, ""))
