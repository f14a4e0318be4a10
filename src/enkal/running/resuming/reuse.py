"""Earlier runs of a model: gathering them, and handing them to a method."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from enkal.core.failures import Outputs, screen_runs
from enkal.core.method import Method, State, Study
from enkal.core.run_table import Names, RunTable, lacking
from enkal.errors import InputError, listing
from enkal.problem.layout import Layout, entry_name
from enkal.problem.problem import Problem
from enkal.results.result import Result
from enkal.running.resuming.coordinates import points_of
from enkal.running.resuming.names import realigned
from enkal.store.identity import VERSION
from enkal.store.store import Store

_MOST_RUNS = 10_000
"""A method is given no more than so many of the latest. An exact sampler leaves far more than any could learn from."""


def earlier_runs(reuse: Any, problem: Problem, names: Names) -> list[RunTable]:
    """The runs in `reuse`, laid out as the problem and `names` are. Those of the nth source have the id -n."""
    sources = [] if reuse is None else list(reuse) if isinstance(reuse, list | tuple) else [reuse]
    earlier = []
    for number, source in enumerate(sources, 1):
        name = f"reuse[{number - 1}]" if len(sources) > 1 else "reuse"
        tables = _tables_in(name, source, problem)
        fitting = _fitting(Path(source).name if isinstance(source, str | os.PathLike) else name, tables, problem, names)
        earlier += [replace(table, ids=np.full(len(table), -number)) for table in fitting]
    return earlier


def _tables_in(name: str, source: Any, problem: Problem) -> list[RunTable]:
    if isinstance(source, RunTable):
        return [source]
    if isinstance(source, Result):
        if source.run_table is None:
            raise InputError(f"{name} is a result that has not kept its runs. Give the folder of its store")
        return [source.run_table]
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"{name} must be a Result, a store's folder or a RunTable, not a {type(source).__name__}")
    if not (store := Store(source)).identity():
        raise InputError(f"{name} must name a store, but there is none in {store.folder}")
    tables = store.tables(problem.prior.layout.shapes, problem.observations.layout.shapes)
    version, names = store.model().get(VERSION), store.output_names()
    return [replace(table, version=version, output_names=names) for table in tables]


def _fitting(name: str, tables: list[RunTable], problem: Problem, names: Names) -> list[RunTable]:
    """Those that have every parameter, and have either failed or given every output that has data."""
    parameters, data = problem.prior.layout.shapes, problem.observations.layout.shapes
    if not (worked := [table for table in tables if table.gave_numbers.any()]):
        raise InputError(f"{name} holds no run that worked")
    last = worked[-1]
    if None not in (last.version, problem.version) and last.version != problem.version:
        raise InputError(f"{name} holds the runs of version {last.version} of the model, not of {problem.version}")
    alike = [table for table in tables if not _other_parameters(table, problem)]
    if not alike:
        raise InputError(f"the runs of {name} have other parameters: {_other_parameters(last, problem)}")
    alike = realigned(alike, names, data)
    if all(lacking(table.output_shapes, data) for table in alike):
        key = lacking(max(alike, key=lambda table: len(table.output_shapes)).output_shapes, data)[0]
        raise InputError(
            f"the runs of {name} did not give {entry_name('data', key)} as it now is, with shape {data[key]}. "
            f"Their outputs are {last.output_shapes}. To leave a datum out, keep its place and make it NaN"
        )
    given = np.zeros(problem.observations.size, bool)
    for table in alike:
        given |= np.isfinite(problem.observations.observed(table.outputs_as(data))).any(axis=0)
    if not given.all():
        raise InputError(f"none of the runs of {name} gave {problem.observations.label(int(given.argmin()))}")
    return [
        replace(table, parameter_shapes=parameters, parameter_rows=table.parameters_as(parameters))
        for table in alike
        if not (table.output_shapes and lacking(table.output_shapes, data))
    ]


def _other_parameters(table: RunTable, problem: Problem) -> str:
    found, wanted = table.parameter_shapes, problem.prior.layout.shapes
    keys = lacking(found, wanted) + [key for key in found if key not in wanted]
    told = (f"{entry_name('prior', key)} was {found.get(key, 'none')} and is {wanted.get(key, 'none')}" for key in keys)
    return listing(told, len(keys), most=3)


def learned_state(
    method: Method[Any], study: Study, tables: list[RunTable], rng: np.random.Generator, layout: Layout | None = None
) -> tuple[State, Layout, int] | None:
    """The state in which `method` starts from these runs, the layout of their outputs, and how many it was given.

    None if it cannot use them. The outputs are laid out like the data and then by name, unless `layout` is given.
    """
    problem = study.problem
    tables = [table for table in tables if table.parameter_shapes == problem.prior.layout.shapes]
    if not tables or type(method).start_from is Method.start_from:
        return None
    runs = _distinct(RunTable.joined(tables[-_MOST_RUNS:])[-_MOST_RUNS:], problem.stochastic)
    points, placed = points_of(problem, runs)
    points, runs, observations = points[placed], runs[placed], problem.observations
    forecasts = sorted(runs.output_shapes.keys() - observations.layout.shapes.keys())
    layout = layout or Layout(
        observations.layout.shapes | {key: runs.output_shapes[key] for key in forecasts}, "output"
    )
    if not len(runs):
        return None
    values = runs.outputs_as(layout.shapes).astype(float)
    study = replace(study, problem=problem.for_outputs(layout))
    residuals, chi_square, reasons = screen_runs(study.likelihood, values, keep_outliers=True)
    ok = ~np.isin(np.arange(len(runs)), list(reasons))
    state = method.start_from(study, points, Outputs(values, ok, residuals, chi_square), rng) if ok.any() else None
    return None if state is None else (state, layout, len(runs))


def _distinct(runs: RunTable, stochastic: bool) -> RunTable:
    """A run that occurs more than once, as a failure that was made again does, counts as it was last."""
    seeds = [seed or -row for row, seed in enumerate(runs.seeds.tolist())] if stochastic else [0] * len(runs)
    last = {(seeds[row], parameters.tobytes()): row for row, parameters in enumerate(runs.parameter_rows)}
    return runs[sorted(last.values())]
