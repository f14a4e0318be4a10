"""Sending a model to a process that enkal did not start."""

import enum
import pickle
import threading
from typing import Any

from enkal.errors import InputError
from enkal.jobs import Job

_MOST_MODELS = 4
_models: dict[str, Any] = {}
_guard = threading.Lock()


class _Reply(enum.Enum):
    MODEL_UNKNOWN = enum.auto()


MODEL_UNKNOWN = _Reply.MODEL_UNKNOWN
"""The outcome of a job that came without the model to a worker that lacks it."""


def packed(model: Any) -> bytes:
    import cloudpickle

    try:
        return cloudpickle.dumps(model)
    except Exception as error:
        raise InputError(
            f"the model cannot be sent to workers ({error}). Open files, locks and connections inside the model, "
            "or pass a ThreadPoolExecutor as workers"
        ) from error


def unpacked(model: bytes) -> Any:
    try:
        return pickle.loads(model)
    except Exception as error:
        raise InputError(
            f"a worker cannot load the model ({type(error).__name__}: {error}). It needs the same Python and modules"
        ) from error


def run_job(token: str, model: bytes | None, job: Job, attempt: str = "") -> Any:
    """`attempt` tells a retry from the run before it. Dask's executor answers equal calls from its memory."""
    with _guard:
        if token not in _models:
            if model is None:
                return MODEL_UNKNOWN
            if len(_models) == _MOST_MODELS:
                del _models[next(iter(_models))]
            _models[token] = unpacked(model)
        known = _models[token]
    return known(job)
