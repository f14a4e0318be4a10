"""A sensitivity analysis in one call."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from enkal.archive import PathLike
from enkal.core.run_table import Names, RunTable
from enkal.errors import InputError, chosen_seed
from enkal.explaining.sobol.question import TOLERANCE, Question
from enkal.explaining.sobol.result import Sensitivity
from enkal.explaining.sobol.rounds import LONE, Rounds
from enkal.problem.layout import UNNAMED, Layout, member
from enkal.problem.observations import Observations
from enkal.problem.problem import Problem
from enkal.problem.truncation import with_truncated_prior
from enkal.programs.program import Program
from enkal.running.calling import Calling
from enkal.running.evaluate import evaluating
from enkal.running.progress import progress_bar
from enkal.running.resuming.names import names_of
from enkal.running.resuming.reuse import earlier_runs
from enkal.store.store import Store


def sensitivity(
    model: Problem | Callable[..., Any],
    prior: Any = None,
    *,
    outputs: Any = None,
    log: Any = None,
    groups: Mapping[str, Any] | None = None,
    split: Any = None,
    tolerance: float = TOLERANCE,
    labels: Mapping[str, str] | None = None,
    members: int | None = None,
    max_runs: int | None = None,
    seed: int | None = None,
    workers: Any = 1,
    store: PathLike | None = None,
    reuse: Any = None,
    timeout: float | None = None,
    retries: int = 0,
    progress: bool | None = None,
    **calling: Any,
) -> Sensitivity:
    """Sobol indices over the prior: the share of each output's variance that each parameter causes.

    It runs the model at points that cover the prior, fits an emulator, and checks that against fresh runs, until the
    intervals are narrow enough. They include the emulator's error. The options from `members` on are as in `sample`.

    Args:
        model: A `Problem`, whose data and noise play no part, or just a model.
        prior: For such a model, as in `Problem`, whose `vectorized`, `stochastic`, `bounds` and `version` apply too.
        outputs: The names of some outputs or of their values, such as "head[3]". By default, all.
        log: The names of outputs whose logarithms are to be analysed. One that spans decades has most of its variance
            in rare extremes, and its logarithm needs far fewer runs. A run fails if such an output is not positive.
        groups: Parameters that are to count as one, by a name for each group: `{"soil": ["k", "s"]}`. Apart from those,
            each entry of the prior is a group, unless the prior is one array of independent values.
        split: The names of arrays of independent parameters, whose values are each to have their own indices.
        tolerance: How far an interval may reach from its index, for the result to be verified.
        labels: Your own names for values, such as `{"k[0]": "clay"}`.
    """
    problem = _problem(model, prior, calling)
    question = Question.of(
        problem,
        outputs=outputs,
        log=log,
        groups=groups,
        split=split,
        tolerance=tolerance,
        labels=labels or {},
        members=members,
        max_runs=max_runs,
    )
    rounds = begun(problem, question, seed, store, reuse)
    return finished(rounds, problem, workers=workers, timeout=timeout, retries=retries, progress=progress)


def begun(
    problem: Problem,
    question: Question,
    seed: int | None,
    store: PathLike | None,
    reuse: Any,
    names: Names | None = None,
) -> Rounds:
    """`names` are those of the outputs' values, as in `Run`."""
    problem, opened = with_truncated_prior(problem), None if store is None else Store(store)
    seed = chosen_seed(opened.identity().get("seed") if opened and seed is None else seed)
    names = names_of(problem.observations.layout) if names is None else names
    if isinstance(problem.forward, Program):
        median = member(problem.prior.values(np.zeros((1, problem.prior.size))), 0)
        problem.forward.check(median, problem.stochastic, problem.observations.layout.shapes)
    rounds = Rounds(problem, question, seed, opened, _earlier(reuse, problem, names), names)
    if opened:
        with opened.writing():
            opened.save_output_names(names)
    return rounds


def finished(rounds: Rounds, problem: Problem, *, progress: bool | None, **options: Any) -> Sensitivity:
    """The options are `workers`, `timeout` and `retries`."""
    calling = Calling.of(problem, **options)
    calling = calling if problem.observations.size else replace(calling, likelihood=None)
    with progress_bar(rounds, progress) as show, evaluating(rounds, calling, show) as evaluate:
        evaluate(rounds.ask())
        while rounds.advance():
            show()
            evaluate(rounds.ask())
    return rounds.result()


class _NoData(Observations):
    def __init__(self) -> None:
        self.layout, self.size, self._columns = Layout({}, LONE), 0, slice(0)


def _problem(model: Any, prior: Any, calling: dict[str, Any]) -> Problem:
    if unknown := sorted(calling.keys() - {"vectorized", "stochastic", "bounds", "version"}):
        raise TypeError(f"sensitivity() got an unexpected keyword argument {unknown[0]!r}")
    if isinstance(model, Problem):
        if prior is not None or calling:
            raise InputError(f"a Problem states its own {next(iter(calling), 'prior')}. Leave that argument out")
        return model
    if not callable(model) or prior is None:
        raise InputError("sensitivity needs an ek.Problem, or a model and its prior")
    problem = Problem(model, prior=prior, data=0.0, noise_sd=1.0, **calling)
    problem.likelihood.observations = _NoData()
    return problem


def _earlier(reuse: Any, problem: Problem, names: Names) -> list[RunTable]:
    """Those that worked. Where the model fails is judged by the study's own runs, which are spread evenly."""
    sources = [] if reuse is None else list(reuse) if isinstance(reuse, list | tuple) else [reuse]
    tables = earlier_runs(
        [each.run_table if isinstance(each, Sensitivity) else each for each in sources], problem, names
    )
    observations, kept = problem.observations, []
    for table in tables:
        if not observations.size and UNNAMED in table.output_shapes:
            table = replace(table, output_shapes={LONE: table.output_shapes[UNNAMED]})
        fitted = observations.observed(table.outputs_as(observations.layout.shapes))
        if (worked := table.gave_numbers & np.isfinite(fitted).all(axis=1)).any():
            kept.append(table[worked])
    return kept
