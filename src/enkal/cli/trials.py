"""The few runs with which `enkal check` tries a model: does it read its parameters as they are meant?"""

import shutil
import tempfile
import time
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from enkal.cli.study_file.models import ModelSettings
from enkal.cli.study_file.study import StudyFile
from enkal.errors import FailedRunsError, InputError, listing
from enkal.jobs import Job, ModelError, described, is_failure
from enkal.linalg.backend import Floats
from enkal.problem.layout import Layout, member
from enkal.problem.outputs import split_outputs
from enkal.problem.priors.draws import Draws
from enkal.programs.program import Program
from enkal.running.evaluate import model_for
from enkal.running.workers.pools import pool_for
from enkal.running.workers.signals import termination_as_exit

_NUDGE = 1e-7 * 0.7390851332151607
_SECONDS_TO_SPARE, _MOST_RUNS = 20, 50


class Trial(NamedTuple):
    """One run. `faults` says why forecasts could not be read."""

    fitted: Floats
    forecasts: dict[str, Floats]
    faults: list[str]
    seconds: float

    def equals(self, other: "Trial") -> bool:
        pairs: list[tuple[Any, Any]] = [
            (self.fitted, other.fitted),
            *((each, other.forecasts.get(key, [])) for key, each in self.forecasts.items()),
        ]
        return all(np.array_equal(*pair, equal_nan=True) for pair in pairs)


def centres(file: StudyFile) -> tuple[dict[str, Any], dict[str, Any]]:
    """The prior's median in round numbers, and very nearly the same with all the digits of a real run."""
    short, long, below, above = file.point(0), file.point(0), file.point(-1), file.point(1)
    for name, prior in file.prior.items():
        if not isinstance(prior, Draws):
            spread = np.maximum(np.minimum(above[name] - short[name], short[name] - below[name]), 1e-300)
            short[name] = np.round(short[name], 2 - int(np.floor(np.log10(spread.min()))))
            long[name] = short[name] + _NUDGE * spread
    return short, long


def tried(model: ModelSettings, data: Layout, parameters: dict[str, Any], folder: Path) -> Trial:
    """Raises `ModelError` if the run fails."""
    seed: Any = 1 if model.stochastic else None
    if model.vectorized:
        parameters, seed = member(parameters, None), seed and np.array([seed])
    shutil.rmtree(folder, ignore_errors=True)
    job, call, began = (
        Job(parameters, seed, folder, model.timeout),
        model_for(model.needed(), data.shapes),
        time.monotonic(),
    )
    if pool := pool_for(1, call, job.timeout):
        with termination_as_exit(), closing(pool):
            outcome = pool.outcome(pool.submit(job))
    else:
        outcome = call(job)
    if is_failure(outcome):
        raise described(outcome)
    outcome = outcome if data.shapes or isinstance(outcome, Mapping) else {"output": outcome}
    try:
        fitted, forecasts = split_outputs(outcome, 1 if model.vectorized else None, data)
    except InputError as error:
        model.section.refuse(str(error).replace("forward", "the model"))
    causes = {name: outcome.get(name) for name, array in forecasts.items() if array is None}
    faults = [
        f"the forecast {name!r}: {cause if isinstance(cause, Exception) else 'it is not an array of numbers'}"
        for name, cause in causes.items()
    ]
    usable = {name: array for name, array in forecasts.items() if array is not None}
    return Trial(fitted, usable, faults, time.monotonic() - began)


def probed(file: StudyFile, first: Trial) -> tuple[list[str], list[str]]:
    """The faults and the doubts that a few more runs reveal."""
    (short, long), above, observations = centres(file), file.point(1), file.problem.observations

    def run(parameters: dict[str, Any]) -> Trial | None:
        """In a folder beside the first run's, as a cluster's temporary one may be small or forbid programs."""
        with tempfile.TemporaryDirectory(dir=file.places.results if command else None) as folder:
            try:
                return tried(file.model, observations.layout, parameters, Path(folder, "run"))
            except (ModelError, FailedRunsError):
                return None

    if (command := isinstance(file.problem.forward, Program)) and (rounded := run(short)):
        gaps = np.abs(
            file.problem.likelihood.residuals(rounded.fitted) - file.problem.likelihood.residuals(first.fitted)
        )
        if gaps.max() > 0.1:
            if (again := run(long)) and not again.equals(first):
                if file.model.stochastic:
                    return [], ["the model does not repeat itself for one seed, so its inputs could not be tested."]
                return [], ["two runs at the same parameters differ. If the model is random, set stochastic = true."]
            at = int(gaps.argmax())
            was, now = (observations.observed(trial.fitted)[0, at] for trial in (rounded, first))
            fault = (
                f"an output is {was:.6g} if the parameters are round numbers, but {now:.6g} if they have all their "
                "digits, as in real runs. If the program reads fixed columns, write {{ name | width(10) }} in the "
                "template, with the column's width."
            )
            return [fault], []
    one_by_one = len(long) <= _MOST_RUNS and len(long) * first.seconds < _SECONDS_TO_SPARE
    groups = [[name] for name in long] if one_by_one else [list(long)]
    moved = [(names, run(long | {name: above[name] for name in names})) for names in groups]
    idle = [name for names, trial in moved if trial and trial.equals(first) for name in names]
    if len(idle) == len(long):
        return ["no parameter changes the outputs. Does the model read the input that enkal writes?"], []
    if idle:
        return [], [f"no output changes if {listing(idle, len(idle))} is raised by one sd. Does the model read it?"]
    if not one_by_one:
        return [], ["the model is slow, so its parameters were moved only all at once, and not one by one."]
    return [], []
