"""Worker processes on this machine. Each has a pipe of its own, so one can die or be ended without the others."""

import os
import pickle
import queue
import signal
import sys
import threading
import time
from typing import Any

from enkal.jobs import Job, LostRunError, ModelError, lost_run, timed_out
from enkal.programs.process import end_tree, ending
from enkal.running.workers.remote import unpacked

THREAD_SETTINGS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")
_TICK = 0.5


def thread_limits(workers: int) -> dict[str, str]:
    """Environment variables that share the cores among workers, unless the user has set any of them."""
    if workers == 1 or any(name in os.environ for name in THREAD_SETTINGS):
        return {}
    from loky import cpu_count

    return dict.fromkeys(THREAD_SETTINGS, str(max(1, cpu_count() // workers)))


class LocalProcesses:
    """Calling it runs a job in the calling thread's own process, which is started, or replaced, when needed.

    `model` is a packed `Function`, which only those processes load.
    """

    def __init__(self, model: bytes, count: int) -> None:
        from loky.backend import get_context

        # Unlike multiprocessing's own, these processes neither fork threads nor run the user's script again.
        self._context = get_context("loky")
        self._model, self._count, self._environment = model, count, thread_limits(count)
        self._workers: dict[int, tuple[Any, Any]] = {}
        self._guard, self._stopped = threading.Lock(), False

    def __reduce__(self) -> tuple[type, tuple[bytes, int]]:
        return LocalProcesses, (self._model, self._count)

    def __call__(self, job: Job) -> Any:
        thread = threading.get_ident()
        try:
            if thread not in self._workers:
                self._start(thread)
                self._exchange(thread, self._model, None)
            return self._exchange(thread, pickle.dumps(job), job.timeout)
        except ModelError as error:
            self._end(thread)
            return error

    def stop(self) -> None:
        with self._guard:
            self._stopped = True
            alive = [process for process, _ in self._workers.values() if process.is_alive()]
            for process in alive:
                end_tree(process.pid)
            for process in alive:
                process.join()

    def _start(self, thread: int) -> None:
        with self._guard:
            if self._stopped:
                raise LostRunError("the study was stopped")
            ours, theirs = self._context.Pipe()
            process = self._context.Process(target=_serve, args=(theirs,), env=self._environment)
            process.start()
            theirs.close()
            self._workers[thread] = process, ours

    def _end(self, thread: int) -> None:
        with self._guard:
            if thread in self._workers:
                process, pipe = self._workers.pop(thread)
                if process.is_alive():
                    end_tree(process.pid)
                process.join()
                pipe.close()

    def _exchange(self, thread: int, message: bytes, timeout: float | None) -> Any:
        process, pipe = self._workers[thread]
        deadline = time.monotonic() + (timeout or float("inf"))
        try:
            pipe.send_bytes(message)
            while not pipe.poll(min(_TICK, max(deadline - time.monotonic(), 0))):
                if timeout and time.monotonic() >= deadline:
                    raise ModelError(timed_out(timeout))
                if not process.is_alive():  # the model's own children may be holding the pipe open
                    raise EOFError
            raised, reply = pickle.loads(pipe.recv_bytes())
        except (EOFError, OSError):
            with self._guard:
                process.join(_TICK)
            raise lost_run(f"its worker {ending(process.exitcode or 0)}") from None
        if raised:
            raise reply
        return reply


def _serve(pipe: Any) -> None:
    """A worker's life: the model comes first, then jobs. It ends with the study, even in the middle of a run."""
    signal.signal(signal.SIGINT, lambda *_: None)  # Ctrl-C is for the study to handle
    inbox: queue.SimpleQueue[bytes] = queue.SimpleQueue()

    def listen() -> None:
        try:
            while True:
                inbox.put(pipe.recv_bytes())
        finally:
            end_tree(os.getpid(), children_only=True)
            os._exit(0)

    threading.Thread(target=listen, daemon=True).start()
    model = None
    while True:
        message, outcome = inbox.get(), None
        try:
            if model is None:
                model = unpacked(message)
            else:
                outcome = model(pickle.loads(message))
            reply = pickle.dumps((False, outcome))
        except BaseException as error:
            reply = pickle.dumps((True, error))
        for stream in (sys.stdout, sys.stderr):
            if stream:
                stream.flush()
        pipe.send_bytes(reply)
