"""Posteriors without some data, if the outputs and the quantities are jointly Gaussian under the prior.

Every column y of the runs is written as m + z A, with z standard normal. Both m and A are linear in that column, by
one map for all columns. So any likelihood's residuals can be mapped alike, and conditioning on them is a Kalman update.
"""

from typing import NamedTuple

import numpy as np

from enkal.core.run_table import RunTable
from enkal.errors import counted
from enkal.explaining.narrowing import Narrowing
from enkal.explaining.quantities import Arrays, centre_and_width, forecast_names, on_scale, quantities
from enkal.explaining.runs import StudyRuns
from enkal.explaining.worth.worth import Moments
from enkal.linalg.backend import Flags, Floats
from enkal.problem.layout import Values
from enkal.problem.problem import Problem
from enkal.results import contents

_MOST_SCORES, _MOST_RUNS = 1500, 2000
"""A regression on the parameters, and each update, factor a matrix with a row for each run."""

_RUNS_FOR_EACH, _FEWEST_RUNS = 3, 300
"""The regression takes the latest runs, which lie nearest to the posterior."""

_DEGENERATE = 1e-7
"""Runs that span some direction less than this, relative to the others, have not varied it."""

_MOST_FITTED = 0.5
"""Of the prior's runs. If the data pin down more directions than this, chance correlations decide the answer."""


class Design(NamedTuple):
    """Runs, with the map from a column of theirs to its mean, in the first row, and then to A."""

    parameters: Values
    outputs: Floats
    to_moments: Floats
    is_ensemble: bool


def design_of(runs: StudyRuns, first: RunTable | None) -> Design | None:
    """A regression on the normal scores if the runs allow one, and otherwise the anomalies of the prior's runs."""
    problem = runs.problem
    assert problem is not None
    if problem.prior.size <= _MOST_SCORES and problem.region is None and runs.placed is not None:
        points, values, ok = runs.placed
        rows = np.flatnonzero(ok)[-int(np.clip(_RUNS_FOR_EACH * points.shape[1], _FEWEST_RUNS, _MOST_RUNS)) :]
        count = points.shape[1] + 1
        basis, triangle = np.linalg.qr(np.column_stack([np.ones(len(rows)), points[rows]]), mode="complete")
        if (sizes := np.abs(triangle.diagonal())).min() > _DEGENERATE * sizes.max():
            # What the regression leaves over, as a stochastic model's scatter, counts as further unknowns.
            left_over = basis[:, count:].T / np.sqrt(len(rows) - count)
            to_moments = np.vstack([np.linalg.solve(triangle[:count], basis[:, :count].T), left_over])
            return Design(problem.prior.values(points[rows]), values[rows], to_moments, False)
    if first is None:
        return None
    outputs = first.outputs_as(runs.outputs.shapes).astype(float)
    rows = np.flatnonzero(np.isfinite(problem.observations.observed(outputs)).all(axis=1))[:_MOST_RUNS]
    if (count := len(rows)) < 3:
        return None
    to_moments = np.vstack([np.full(count, 1 / count), (np.eye(count) - 1 / count) / np.sqrt(count - 1)])
    return Design(first[rows].parameters, outputs[rows], to_moments, True)


class Linearization:
    """A `StandIn` for problems of any size. A parameter whose prior is skewed is taken in logarithms."""

    def __init__(self, runs: StudyRuns, design: Design, narrowed: dict[str, Narrowing]) -> None:
        assert runs.problem is not None
        self._runs, self._problem, self._design = runs, runs.problem, design
        result, count = runs.result, counted(len(design.outputs), "run")
        self.basis = f"The figures without a group take the model to be linear, with slopes fitted to {count}."
        if design.is_ensemble:
            self.basis = (
                f"The figures without a group take the model to be linear, with the covariances of {count} at draws "
                f"of the prior. By chance, each sd may be off by {(2 / len(design.outputs)) ** 0.5:.0%}."
            )
        parameters, draws = contents.named(result.unrolled(design.parameters), "parameter"), quantities(result)
        for name in parameters:
            parameters[name], draws[name] = (
                on_scale(each[name], narrowed[name].logarithmic) for each in (parameters, draws)
            )
        forecasts = runs.forecasts(design.outputs)
        columns = {name: forecasts[key] for key, name in forecast_names(result).items()} | parameters
        with np.errstate(all="ignore"):  # a forecast need not be finite
            self._mapped = {name: np.tensordot(design.to_moments, each - each[0], 1) for name, each in columns.items()}
            self.result = {name: centre_and_width(draws[name] - each[0]) for name, each in columns.items()}
        self.with_all = self._conditioned(self._problem)

    def without(self, dropped: Flags) -> Moments:
        return self._conditioned(self._problem.without_data(dropped).for_outputs(self._runs.outputs))

    def _residuals(self, problem: Problem) -> Floats:
        """With each unknown of the noise at its posterior median."""
        likelihood, outputs = problem.likelihood, self._design.outputs
        unknowns = likelihood.unknowns_at(np.zeros((len(outputs), likelihood.free)))
        for name, draws in self._runs.result.noise_sd.items():
            unknowns[name] = np.repeat(np.median(draws, axis=0)[None], len(outputs), axis=0)
        return likelihood.standardised(outputs, unknowns)

    @np.errstate(all="ignore")
    def _conditioned(self, problem: Problem) -> Moments:
        mapped = self._design.to_moments @ self._residuals(problem)
        if not np.isfinite(mapped).all():
            return Moments({name: each[:2] * np.nan for name, each in self._mapped.items()}, set(self._mapped))
        mean, slopes = mapped[0], mapped[1:]
        axes, singular, _ = np.linalg.svd(slopes, full_matrices=False)
        left = 1 / (1 + singular**2)
        centre = -left * (axes.T @ (slopes @ mean))
        # As in any regression, the runs that gave the covariances are fitted better than the truth would be.
        fitted = float(np.sum(1 - left)) / (len(slopes) - 1) if self._design.is_ensemble else 0.0
        moments: Arrays = {}
        for name, each in self._mapped.items():
            rows = each[1:].reshape(len(slopes), -1)
            along = axes.T @ rows
            variance = (np.square(rows - axes @ along).sum(axis=0) + left @ along**2) / (1 - min(fitted, _MOST_FITTED))
            moments[name] = np.stack([each[0].ravel() + centre @ along, np.sqrt(variance)]).reshape(2, *each.shape[1:])
        return Moments(moments, set(moments) if fitted > _MOST_FITTED else set())
