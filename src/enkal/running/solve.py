"""Whole studies in one call."""

from typing import Any

from enkal.archive import PathLike
from enkal.core.method import Method
from enkal.errors import FailedRunsError, InputError
from enkal.optimizers.default import with_settings
from enkal.problem.problem import Problem
from enkal.results.result import Result
from enkal.running.asynchronous.run import run_for
from enkal.running.calling import Calling
from enkal.running.defaults import method_for
from enkal.running.evaluate import evaluating
from enkal.running.progress import progress_bar
from enkal.running.run import Run
from enkal.running.workers.idle import IdleWatch
from enkal.samplers.emulated.method import Emulated


def sample(
    problem: Problem,
    method: Method[Any] | None = None,
    *,
    members: int | None = None,
    max_runs: int | None = None,
    seed: int | None = None,
    workers: Any = 1,
    store: PathLike | None = None,
    reuse: Any = None,
    timeout: float | None = None,
    retries: int = 0,
    progress: bool | None = None,
    keep_ensembles: bool = False,
    asynchronous: bool = False,
) -> Result:
    """Draws from the posterior.

    Args:
        problem: The model, prior and data.
        method: A sampler, such as `ESMDA(steps=4)`.
        members: Runs in a round.
        max_runs: No round is begun that would go past it. It changes nothing else, except that the default
            sampler of large problems, `LargeEmulated`, plans its rounds within it.
        seed: The same seed gives the same result.
        workers: A number of local processes, a `concurrent.futures.Executor` or a Dask client. It never changes the
            result, unless the study is `asynchronous`.
        store: A folder that keeps every run. The same call with the same folder resumes.
        reuse: Earlier work with the same model: a `Result`, a store's folder, a `RunTable`, or a list of them. The
            data, noise, priors and method may all differ. The default methods learn from those runs.
        timeout: Seconds after which a run is ended, and counts as failed.
        retries: How often a run that crashed or timed out is made again before it counts as failed.
        progress: Whether to show a bar. By default it shows on a terminal and in a notebook.
        keep_ensembles: Give each row of the history the round's "parameters" and "outputs", beside its summaries.
        asynchronous: For the default sampler: keep every worker busy, and never wait for a round's slowest run. The
            result then depends on the order in which runs end.
    """
    method = method_for("posterior", method)
    run = run_for(
        problem,
        method,
        members=members,
        max_runs=max_runs,
        seed=seed,
        store=store,
        reuse=reuse,
        keep_ensembles=keep_ensembles,
        asynchronous=asynchronous,
    )
    return finish(run, workers=workers, timeout=timeout, retries=retries, progress=progress)


def optimize(
    problem: Problem,
    method: Method[Any] | None = None,
    *,
    members: int | None = None,
    max_runs: int | None = None,
    seed: int | None = None,
    workers: Any = 1,
    store: PathLike | None = None,
    reuse: Any = None,
    timeout: float | None = None,
    retries: int = 0,
    progress: bool | None = None,
    keep_ensembles: bool = False,
    regularization: Any = 1.0,
    start: Any = None,
    starts: int | None = None,
    profile: Any = False,
) -> Result:
    """Minimises half of chi-square plus `regularization` times half the squared normal scores.

    With a Gaussian prior, 1 gives the posterior's mode. 0 gives least squares within the prior's support, and the
    prior is then only a starting guess and a scale. `regularization` may also be a rule such as `Morozov()`, or a
    `Penalty`. The other arguments are those of `sample`, but for these, which are settings of the default method.

    Args:
        start: Where to begin, shaped like the prior. A leading axis, or a list of dicts, gives several starts.
        starts: How many descents to make. By default, as many as it takes to trust the best.
        profile: True for 95% profile-likelihood intervals, or the names of the parameters that are to have them.
    """
    method = with_settings(method_for("best fit", method), start, starts, profile)
    run = Run(
        problem,
        method,
        members=members,
        max_runs=max_runs,
        seed=seed,
        regularization=regularization,
        store=store,
        reuse=reuse,
        keep_ensembles=keep_ensembles,
    )
    return finish(run, workers=workers, timeout=timeout, retries=retries, progress=progress)


def finish(
    run: Run, *, workers: Any = 1, timeout: float | None = None, retries: int = 0, progress: bool | None = None
) -> Result:
    """Takes a `Run` to its end with the problem's own model: one that was loaded, say, or that an error stopped.

    An exception that stops the study, Ctrl-C included, carries it as its attribute `run`.
    """
    calling = Calling.of(run.problem, workers=workers, timeout=timeout, retries=retries)
    idle = None
    if workers != 1 and not run.is_asynchronous:
        has_members, is_default = run.method.goal == "posterior", run.method == Emulated()
        idle = IdleWatch(workers, has_members=has_members, can_be_asynchronous=is_default)
    try:
        with progress_bar(run, progress, idle) as show, evaluating(run, calling, show) as evaluate:
            evaluate(run.ask())
            while not run.done:
                show()
                evaluate(run.ask())
    except BaseException as error:
        vars(error)["run"] = run
        if run.runs and not isinstance(error, FailedRunsError | InputError):
            as_run = "as this exception's `run`; ek.finish(error.run)"
            where = f"in {run.store.folder}; the same call" if run.store else as_run
            error.add_note(f"enkal kept {run.runs:,} runs {where} goes on.")
        raise
    return run.result()
