"""Draws of the parameters and forecasts before any data, and what those of the forecasts rest on."""

import numpy as np

from enkal.core.run_table import RunTable
from enkal.emulator.design import prior_design
from enkal.errors import counted, listing
from enkal.explaining.quantities import Arrays, forecast_names, typical
from enkal.explaining.runs import StudyRuns
from enkal.linalg.backend import Floats
from enkal.problem.priors.angle import unwrapped
from enkal.problem.problem import Problem
from enkal.results import contents
from enkal.samplers.emulated.method import is_small

_MOST_DRAWS, _FEWEST_DRAWS, _MOST_NUMBERS = 4096, 50, 2**22
"""Enough draws to give an sd to 1%, or as many as fit in 32 MB."""

_EMULATED_DRAWS = 2048
_FOLLOWED = 0.15
"""An emulator that errs by less than this share of a forecast's prior sd tells it better than a few dozen runs do."""


def prior_points(problem: Problem, count: int, rng: np.random.Generator) -> Floats:
    prior = problem.prior
    if prior.members:
        return prior.initial(prior.members, rng)
    points = prior_design(count, prior.size, rng) if is_small(problem) else rng.standard_normal((count, prior.size))
    return points if problem.region is None else problem.region.conditioned(points, rng)


def parameter_priors(runs: StudyRuns, rng: np.random.Generator) -> Arrays:
    """From the problem, or else the draws that the result has kept. Angles lie around their estimates."""
    result, problem, draws = runs.result, runs.problem, dict(runs.result.context.prior)
    if problem is not None and (result.samples is not None or problem.region is None):
        count = int(np.clip(_MOST_NUMBERS // problem.prior.layout.size, _FEWEST_DRAWS, _MOST_DRAWS))
        values = problem.prior.values(prior_points(problem, count, rng))
        draws |= values if isinstance(values, dict) else {"": values}
    for key, period in result.context.periods.items():
        if key in draws:
            draws[key] = unwrapped(draws[key], result.estimate[key] if key else result.estimate, period)
    return contents.named(draws, "parameter")


def forecast_priors(runs: StudyRuns, first: RunTable | None, rng: np.random.Generator) -> tuple[Arrays, list[str]]:
    """The draws of each forecast, and notes on them. `first` are the runs that were drawn from the prior."""
    if not (names := forecast_names(runs.result)):
        return {}, []
    if first is None:
        return {}, ["The forecasts have no prior here, since none of the runs at hand were drawn from the prior."]
    worked = first[first.gave_numbers]
    draws = runs.forecasts(worked.outputs_as(runs.outputs.shapes))
    emulated = _emulated(runs, rng)
    notes = []
    if emulated:
        notes.append(
            f"The prior of {listing((names[key] for key in emulated), len(emulated))} is that of an emulator, which "
            f"follows runs that it has not seen to within {_FOLLOWED:.0%} of the prior's sd."
        )
    if rest := [name for key, name in names.items() if key not in emulated]:
        failed = f", without the {len(first) - len(worked):,} that failed" if len(worked) < len(first) else ""
        notes.append(
            f"The prior of {listing(rest, len(rest))} rests on {counted(len(worked), 'run')} at draws of the prior"
            f"{failed}. So its sd may be off by {(2 / len(worked)) ** 0.5:.0%}, or more if it has a long tail."
        )
    return {names[key]: each for key, each in (draws | emulated).items()}, notes


def _emulated(runs: StudyRuns, rng: np.random.Generator) -> Arrays:
    """Those forecasts that an emulator of all runs follows over the prior."""
    problem = runs.problem
    if problem is None or not is_small(problem) or runs.placed is None or not runs.placed[2].all():
        return {}
    if _EMULATED_DRAWS * (runs.outputs.size - problem.observations.layout.size) > _MOST_NUMBERS:
        return {}
    draws = problem.prior.snapped(prior_points(problem, _EMULATED_DRAWS, rng))
    outputs, errors = runs.emulated_forecasts(draws, rng)
    return {key: outputs[key] for key in outputs if typical(errors[key]) < _FOLLOWED}
