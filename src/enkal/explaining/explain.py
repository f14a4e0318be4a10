"""From a result to its explanation, without any run of the model."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from enkal.archive import PathLike
from enkal.core.run_table import RunTable
from enkal.errors import InputError
from enkal.explaining.combinations import Combination, combinations
from enkal.explaining.explanation import Explanation
from enkal.explaining.narrowing import Narrowing, narrowings
from enkal.explaining.priors import forecast_priors, parameter_priors
from enkal.explaining.quantities import Arrays, forecast_names, quantities
from enkal.explaining.runs import StudyRuns
from enkal.explaining.worth.emulated import Emulation
from enkal.explaining.worth.groups import data_groups
from enkal.explaining.worth.linear import Linearization, design_of
from enkal.explaining.worth.planned import expected_sd_ratios, planned_measurements
from enkal.explaining.worth.worth import StandIn, Worth, worths
from enkal.linalg.backend import Flags
from enkal.problem.problem import Problem
from enkal.results import contents
from enkal.results.result import Result
from enkal.samplers.emulated.method import is_small

_NEEDS_POSTERIOR = "a posterior, which ek.sample gives. It can reuse the runs of this best fit"
_FEW_DRAWS = 200
"""With fewer, an sd is off by over a tenth often enough to be worth saying."""


def explain(
    result: Result,
    problem: Problem | None = None,
    *,
    groups: Mapping[str, Any] | None = None,
    planned: Mapping[str, float] | None = None,
    store: PathLike | None = None,
    labels: Mapping[str, str] | None = None,
) -> Explanation:
    """Which parameters the data determine, and which data matter. It never runs the model.

    Args:
        result: From any method, or from `ek.load`. Of a best fit, only the standard errors are set beside the prior.
        problem: The one that gave the result. It is needed to leave data out, since a result holds no likelihood.
        groups: The groups of data to leave out in turn, by name. Each is a list of names such as "head" and "head[3]",
            a mask shaped like the data, or a dict of masks. By default each key of the data is a group or, if there
            is only one, each datum. `{}` leaves none out.
        planned: The sd of the Gaussian noise on measurements that might be made, by the name of an output or of one
            of its values. Each value without a datum is judged by itself.
        store: The study's folder, for a result that was too large to keep its runs.
        labels: Your own names for values, such as `{"k[0]": "clay"}`.
    """
    if not isinstance(result, Result):
        raise InputError(f"result must come from ek.sample, ek.optimize or ek.load; it is a {type(result).__name__}")
    is_fit, labels, rng = result.samples is None, dict(labels or {}), np.random.default_rng(result.seed)
    if is_fit and (groups or planned):
        raise InputError(f"the worth of data needs {_NEEDS_POSTERIOR}")
    if groups and problem is None:
        raise InputError("leaving data out needs their likelihood. Give the problem: ek.explain(result, problem, ...)")
    runs, draws = StudyRuns(result, problem, store), quantities(result)
    dropped = {} if is_fit or runs.problem is None else data_groups(runs.problem.observations, groups, labels)
    measurements = {} if planned is None else planned_measurements(runs, planned, labels)

    priors = parameter_priors(runs, rng)
    if first := runs.from_prior(priors):  # a result keeps no draws of a large field's prior, but these runs are some
        priors = contents.named(result.unrolled(first.parameters), "parameter") | priors
    of_forecasts, notes = forecast_priors(runs, first, rng)
    narrowed = narrowings(result, draws, priors | of_forecasts)
    if draws.keys() - priors.keys() - set(forecast_names(result).values()):
        notes.append("The result has no draws of the prior of its largest parameters. Give the problem too.")
    combined: list[Combination] = []
    without: dict[str, Worth] = {}
    if is_fit:
        notes.append(f"Combinations of parameters and the worth of data need {_NEEDS_POSTERIOR}.")
    else:
        combined = _combinations(result, draws, priors, narrowed, notes)
        without = _worths(runs, first, narrowed, dropped, notes, rng)
    figures, forecasts = result.diagnostics, forecast_names(result).values()
    evidence = figures.get("log_evidence"), figures.get("log_evidence_sd", np.nan)
    return Explanation(
        parameters={name: each for name, each in narrowed.items() if name not in forecasts},
        forecasts={name: narrowed[name] for name in forecasts},
        combinations=combined,
        without=without,
        planned=expected_sd_ratios(measurements, draws),
        log_evidence=None if evidence[0] is None else (evidence[0], evidence[1]),
        notes=notes,
        goal=result.goal,
        level=result.verdict.level,
        labels=labels,
    )


def _combinations(
    result: Result, draws: Arrays, priors: Arrays, narrowed: dict[str, Narrowing], notes: list[str]
) -> list[Combination]:
    inputs = {name: draws[name] for name in contents.named(result.inputs, "parameter")}
    found, are_all = combinations(inputs, priors, narrowed)
    if (count := len(next(iter(inputs.values())))) < _FEW_DRAWS:
        notes.append(f"The result has only {count} draws, so by chance each sd may be off by {(2 / count) ** 0.5:.0%}.")
    if found and not are_all:
        notes.append(
            f"The draws suffice for combinations of {len(found)} terms only, so the data may determine others too. "
            "A field enters by its mean and by the patterns in which its prior varies most."
        )
    elif not found and sum(map(contents.width, inputs.values())) > 1:
        notes.append("The draws are too few to tell which combinations of parameters the data determine.")
    return found


def _worths(
    runs: StudyRuns,
    first: RunTable | None,
    narrowed: dict[str, Narrowing],
    groups: dict[str, Flags],
    notes: list[str],
    rng: np.random.Generator,
) -> dict[str, Worth]:
    if runs.problem is None:
        notes.append("To see which data matter, give the problem too: ek.explain(result, problem).")
    if runs.problem is None or not groups:
        return {}
    stand_in: StandIn
    if is_small(runs.problem) and not runs.problem.stochastic and runs.placed is not None:
        stand_in = Emulation(runs, len(groups), rng)
    elif design := design_of(runs, first):
        stand_in = Linearization(runs, design, narrowed)
    else:
        notes.append(
            "The runs at hand are too few to tell which data matter. A large result keeps none: give its store."
        )
        return {}
    found = worths(stand_in, groups, np.isfinite(runs.data))
    notes.append(stand_in.basis)
    if any(each.rough for each in found.values()):
        notes.append(
            "Figures marked ? may be far off, since the runs tell too little of the model without those data. To be "
            "sure, leave the data out and sample again, reusing these runs."
        )
    return found
