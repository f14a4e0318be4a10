"""The runs behind a result, and which of them were drawn from the prior."""

from functools import cached_property

import numpy as np

from enkal.archive import PathLike
from enkal.core.failures import screen_runs
from enkal.core.run_table import RunTable, distinct, rows_of, shapes_of
from enkal.emulator.predictions import emulate_outputs
from enkal.errors import InputError
from enkal.explaining.quantities import Arrays, centre_and_width, on_scale, suits_logarithms
from enkal.linalg.backend import Flags, Floats
from enkal.problem.layout import Layout, by_name
from enkal.problem.problem import Problem
from enkal.problem.truncation import with_truncated_prior
from enkal.results import contents
from enkal.results.data import ResultData
from enkal.running.resuming.coordinates import points_of
from enkal.samplers.emulated.method import is_small
from enkal.store.store import Store

_FEWEST_PRIOR_RUNS = 6
_MOST_DRAWS = 1000
"""Of a posterior's own, where they are real runs. An exact sampler's table ends long before it reaches them."""

_BY_CHANCE = 2.5
"""Standard errors by which draws of the prior may miss its mean or its sd, beyond the worst of so many values."""

_FEWEST_SPARE = 4
"""Runs beyond the number of parameters: one for a linear trend's constant, and three from which to tell its error."""


class StudyRuns:
    """`problem` is as a sampler saw it, or None. `outputs` lays out the data and then the forecasts."""

    def __init__(self, result: ResultData, problem: Problem | None, store: PathLike | None) -> None:
        self.result, shapes = result, {key: np.shape(each) for key, each in result.context.fitted.items()}
        self.outputs = Layout(shapes, "output", result.context.axes)
        self.data = np.concatenate([each.ravel() for each in contents.named(result.data, "output").values()])
        self.problem = None if problem is None else _as_sampled(result, self.data, problem).for_outputs(self.outputs)
        self._inputs = by_name("result", result.inputs)
        self.table = result.run_table
        is_whole = self.table is not None and np.count_nonzero(self.table.ids >= 0) >= result.runs
        if store is not None and not is_whole and not (self.table and problem and is_small(problem)):
            tables = [each for each in Store(store).tables() if each.parameter_shapes == shapes_of(self._inputs)]
            self.table = RunTable.joined(tables) if tables else self.table

    @cached_property
    def predictions(self) -> Floats:
        """A row of outputs for each posterior draw."""
        return rows_of(contents.outputs(self.result))

    def from_prior(self, prior: Arrays) -> RunTable | None:
        """The first round of this study, or of one that it reused, if it is spread like these draws of the prior."""
        table, history = self.table, self.result.history
        if table is None or not history or self.result.samples is None:
            return None
        own = np.flatnonzero((table.ids >= 0) & (table.ids < history[0]["runs"]))
        for rows in (own, np.flatnonzero(table.ids < 0)[: history[0]["runs"]]):
            first = table[rows]
            if first.gave_numbers.sum() >= _FEWEST_PRIOR_RUNS and _spread_like(self._parameters(first), prior):
                return first
        return None

    def _parameters(self, table: RunTable) -> Arrays:
        return contents.named(self.result.unrolled(table.parameters), "parameter")

    def forecasts(self, rows: Floats) -> Arrays:
        """From rows of outputs."""
        named = contents.named(self.outputs.split(rows), "output")
        return {key: named[key] for key in contents.forecasts(self.result)}

    @cached_property
    def placed(self) -> tuple[Floats, Floats, Flags] | None:
        """The runs' normal scores, their outputs, and which of them worked. None if too few have such scores."""
        tables, problem = [self.table] if self.table else [], self.problem
        if problem is None or problem.prior.members:
            return None
        if self.result.samples is not None and not self.result.emulated:
            tables.append(self._at_draws())
        if not tables:
            return None
        runs = RunTable.joined(tables)
        if not problem.stochastic:
            runs = distinct(runs)
        if len(runs) < problem.prior.size + _FEWEST_SPARE:
            return None
        points, is_placed = points_of(problem, runs)
        points, values = points[is_placed], runs.outputs_as(self.outputs.shapes)[is_placed].astype(float)
        if not len(points):
            return None
        ok = ~np.isin(np.arange(len(points)), list(screen_runs(problem.likelihood, values, keep_outliers=True)[2]))
        return (points, values, ok) if ok.sum() >= problem.prior.size + _FEWEST_SPARE else None

    def emulated_forecasts(self, draws: Floats, rng: np.random.Generator) -> tuple[Arrays, Arrays]:
        """At these normal scores, with each value's error as a share of its spread among them."""
        assert self.problem is not None
        assert self.placed is not None
        (points, values, ok), start = self.placed, self.problem.observations.layout.size
        if start == self.outputs.size:
            return {}, {}
        layout = Layout({key: self.outputs.shapes[key] for key in contents.forecasts(self.result)}, "output")
        outputs, errors = emulate_outputs(points[ok], values[ok, start:], draws, [np.arange(layout.size)], rng)
        return layout.split(outputs), layout.split(errors)

    def _at_draws(self) -> RunTable:
        some = slice(None, None, -(-len(self.predictions) // _MOST_DRAWS))
        inputs = Layout(shapes_of(self._inputs), "").split(rows_of(self._inputs)[some])
        return RunTable.of(inputs, self.outputs.split(self.predictions[some]))

    def posterior_points(self) -> Floats:
        """The normal scores of some of the result's draws."""
        assert self.problem is not None
        return points_of(self.problem, self._at_draws())[0]


def _as_sampled(result: ResultData, data: Floats, problem: Problem) -> Problem:
    if not isinstance(problem, Problem):
        raise InputError(f"problem must be an ek.Problem, not a {type(problem).__name__}")
    if shapes_of(by_name("result", result.inputs)) != problem.prior.layout.shapes:
        raise InputError("the result is not this problem's: it has other parameters")
    if not np.array_equal(data, problem.observations.flat, equal_nan=True):
        raise InputError("the result is not this problem's: it has other data")
    return problem if result.samples is None else with_truncated_prior(problem)


@np.errstate(all="ignore")
def _spread_like(parameters: Arrays, prior: Arrays) -> bool:
    """Whether the values have the prior's means and sds, as nearly as so many draws of it would.

    One value's sd gets twice the room, since that of a few draws is often far too small.
    """
    offsets, ratios = [np.empty(0)], [np.empty(0)]
    for name in parameters.keys() & prior.keys():
        logged = suits_logarithms(prior[name])
        (mean, sd), (centre, width) = (centre_and_width(on_scale(each[name], logged)) for each in (parameters, prior))
        chance = np.sqrt(1 / len(parameters[name]) + 1 / len(prior[name]))
        offsets.append(np.ravel((mean - centre) / width / chance)[np.ravel(width) > 0])
        ratios.append(np.ravel(np.log(sd / width) / chance * np.sqrt(2))[np.ravel(width) > 0])
    shifts, narrowings = np.concatenate(offsets), -np.concatenate(ratios)
    if not shifts.size:
        return True
    limit = _BY_CHANCE + np.sqrt(2 * np.log(shifts.size + 1))
    return bool(np.abs(shifts).max() < limit and np.median(narrowings) < _BY_CHANCE and narrowings.max() < 2 * limit)
