"""One run of a model, as a worker sees it. Workers import this, so it imports nothing heavy."""

import traceback
from dataclasses import dataclass
from pathlib import Path
from typing import Any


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
    return ModelError(type(failure).__name__ + f": {message}" * bool(message), trace)


@dataclass(frozen=True)
class Function:
    """A Python model, as a map from a job to its outputs or its `ModelError`."""

    forward: Any

    def __call__(self, job: Job) -> Any:
        try:
            return self.forward(job.parameters) if job.seed is None else self.forward(job.parameters, job.seed)
        except Exception as error:
            return described(error.with_traceback(error.__traceback__ and error.__traceback__.tb_next))
