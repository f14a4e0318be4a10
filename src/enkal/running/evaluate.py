"""Running the model on a study's batches, the first of which comes with a check of the model."""

import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from typing import Any

import numpy as np

from enkal.errors import FailedRunsError, FailedRunsWarning, InputError
from enkal.jobs import Function, Job
from enkal.problem.layout import Values, member
from enkal.programs.launcher import Launcher
from enkal.programs.process import has_ended, is_running
from enkal.programs.program import Program
from enkal.running.asynchronous.dispatcher import AsynchronousDispatcher
from enkal.running.asynchronous.run import AsynchronousRun
from enkal.running.batch import Batch
from enkal.running.calling import Calling
from enkal.running.dispatcher import Dispatcher
from enkal.running.recorder import Recorder
from enkal.running.resuming.model_check import BrokenModelError, ModelCheck
from enkal.running.workers.pools import Model, Pool, pool_for
from enkal.running.workers.signals import termination_as_exit


@contextmanager
def evaluating(recorder: Recorder, calling: Calling, show: Callable[[], None]) -> Iterator[Callable[[Batch], None]]:
    """Gives a function that makes and records the runs of a batch. The store and the workers are held until the end.

    Its first call checks the model against the runs so far, so call it even if the batch is empty. That call may
    rewind the recorder and leave the batch unmade.
    """
    with ExitStack() as stack:
        stack.enter_context(recorder.writing())
        check = stack.enter_context(closing(ModelCheck(recorder, calling)))
        if isinstance(recorder, AsynchronousRun) and calling.is_program:
            stack.callback(recorder.clear_unneeded_folders)  # once the pool has been closed
        model = model_for(calling.forward, calling.shapes)
        if pool := None if calling.vectorized else pool_for(calling.workers, model, calling.timeout):
            stack.enter_context(termination_as_exit())
            stack.callback(pool.close)
        evaluation = _Evaluation(recorder, calling, model, pool, check, show)
        yield evaluation.run
    if evaluation.broken:
        message = f"{evaluation.broken}. The answer is that of the model which made them"
        warnings.warn(message, FailedRunsWarning, stacklevel=5)


def model_for(forward: Callable[..., Any], shapes: Mapping[str, tuple[int, ...]]) -> Model:
    return Launcher(forward, shapes) if isinstance(forward, Program) else Function(forward)


class _Evaluation:
    def __init__(
        self,
        recorder: Recorder,
        calling: Calling,
        model: Model,
        pool: Pool | None,
        check: ModelCheck,
        show: Callable[[], None],
    ) -> None:
        self._recorder, self._calling, self._model = recorder, calling, model
        self._pool, self._check, self._show = pool, check, show
        self._begun = False
        self.broken = ""
        """Why the model cannot be run. That is no error as long as no new run is needed."""

    def run(self, batch: Batch) -> None:
        if not self._begun:
            self._begun = True
            self._run_with_check(batch := self._after_adopting(batch))
        elif not self.broken:
            self._run(batch)
        if self.broken and len(batch):
            raise FailedRunsError(f"{self.broken}. Mend it, or start afresh")

    def _run_with_check(self, batch: Batch) -> None:
        check = self._check
        check.begin()
        try:
            while check.todo and not self._pool:
                repeat = check.todo.popleft()
                check.take(repeat, self._call(repeat.job))
            if not check.mended:
                self._run(batch)
        except BrokenModelError as error:
            self.broken = str(error)
        else:
            check.conclude()

    def _after_adopting(self, batch: Batch) -> Batch:
        """If the only runs so far lie in a program's folders, some are taken in first, to be checked against."""
        folders = self._recorder.folders() if self._calling.is_program and not self._recorder.any_worked else None
        if not folders or self._recorder.is_vouched_for(self._calling.version):
            return batch
        paths = [folders.of(run_id) for run_id in batch.ids.tolist()]
        rows = [row for row, path in enumerate(paths) if has_ended(path)]
        if not (rows := rows or [row for row, path in enumerate(paths) if is_running(path)]):
            return batch
        self._run(Batch(batch.ids[rows], member(batch.points, rows), self._recorder.seed), adopting=True)
        return self._recorder.ask()

    def _run(self, batch: Batch, *, adopting: bool = False) -> None:
        if self._pool and isinstance(self._recorder, AsynchronousRun) and not adopting:
            dispatcher = AsynchronousDispatcher(self._recorder, self._calling, self._model)
            dispatcher.run_on(self._pool, self._check, self._show)
        elif self._pool:
            Dispatcher(self._recorder, self._calling, self._model, batch).run_on(self._pool, self._check, self._show)
        elif not self._calling.vectorized:
            Dispatcher(self._recorder, self._calling, self._model, batch).run_here(self._show)
        elif len(batch):
            seeds = batch.seeds if self._calling.stochastic else None
            self._recorder.record(batch.ids, self._call_vectorized(batch.points, seeds))

    def _call(self, job: Job) -> Any:
        if not self._calling.vectorized:
            return self._model(job)
        return self._call_vectorized(job.parameters, None if job.seed is None else np.array([job.seed]))

    def _call_vectorized(self, points: Values, seeds: Any) -> Any:
        forward = self._calling.forward
        if (returned := forward(points) if seeds is None else forward(points, seeds)) is None:
            raise InputError("forward returned None; it must return the outputs")
        return returned
