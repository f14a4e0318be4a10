"""One run of a model, as a worker sees it. Workers import this, so it imports nothing heavy."""

import os
import time
import traceback
from dataclasses import dataclass
from pathlib import Path
from typing import Any

SIGNAL_LAG = 1
"""The seconds within which a scheduler that ends a job is taken to have signalled all of its processes."""
_PAUSE_SHARE = 0.1
"""Of a function's own time, so that a quick one is not held up."""
_INSTANT = 0.01
"""In seconds. A function that is quicker has waited for no other process."""
_JOB_VARIABLES = ("SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID", "SGE_TASK_ID", "OAR_JOB_ID", "_CONDOR_JOB_AD")


@dataclass(slots=True)
class Job:
    """`seed` is for a stochastic model. `folder` is where an external program runs, if the study has a store."""

    parameters: Any
    seed: int | None = None
    folder: Path | None = None
    timeout: float | None = None


class ModelError(RuntimeError):
    """A run failed. `reason` is one line, and `details` is a traceback or the end of a program's messages."""

    def __init__(self, reason: str, details: str = "") -> None:
        super().__init__(reason, details)
        self.reason, self.details = reason, details

    def __str__(self) -> str:
        return f"{self.reason}\n{self.details}".strip()


class LostRunError(ModelError):
    """A run was ended from outside, which says nothing about the model."""


def is_in_a_job() -> bool:
    """Whether this process belongs to a job of a cluster's scheduler."""
    return any(name in os.environ for name in _JOB_VARIABLES)


def lost_run(reason: str) -> LostRunError:
    """For a run whose process was killed. If its whole job is ending, the caller is next, and reports no loss."""
    if is_in_a_job():
        time.sleep(SIGNAL_LAG)
    return LostRunError(reason)


def timed_out(seconds: float) -> str:
    return f"timed out after {seconds:g} s"


def is_failure(outcome: Any) -> bool:
    """Whether a run's outcome stands for no outputs at all: an exception, None or a lone NaN."""
    return outcome is None or isinstance(outcome, Exception) or (isinstance(outcome, float) and outcome != outcome)


def described(failure: Any) -> ModelError:
    """A failed outcome as text, which can pass between processes whatever the exception held."""
    if isinstance(failure, ModelError):
        return failure
    if not isinstance(failure, Exception):
        return ModelError(f"the model returned {failure}")
    message = str(failure).strip().partition("\n")[0][:300]
    trace = "".join(traceback.format_exception(failure)) if failure.__traceback__ else ""
    name = type(failure).__name__
    return ModelError(f"{name}: {message}" if message else name, trace)


@dataclass(frozen=True)
class Function:
    """A Python model, as a map from a job to its outputs or its `ModelError`."""

    forward: Any

    def __call__(self, job: Job) -> Any:
        began = time.monotonic()
        try:
            outcome = self.forward(job.parameters) if job.seed is None else self.forward(job.parameters, job.seed)
        except Exception as error:
            outcome = described(error.with_traceback(error.__traceback__ and error.__traceback__.tb_next))
        # The model may have waited for a program that a scheduler has just ended. If so, this process is next.
        if (took := time.monotonic() - began) > _INSTANT and is_in_a_job():
            time.sleep(min(_PAUSE_SHARE * took, SIGNAL_LAG))
        return outcome
