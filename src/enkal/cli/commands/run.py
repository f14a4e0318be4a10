"""`enkal run`."""

import sys
from typing import Any

from enkal.cli.conclusion import concluded
from enkal.cli.edits import following_edits
from enkal.cli.pest import results as pest_results
from enkal.cli.pest.setup import PestSetup
from enkal.cli.places import Places
from enkal.cli.report import Report
from enkal.cli.study_file.study import StudyFile, set_aside
from enkal.errors import counted, whole_number
from enkal.results.result import Result
from enkal.running.run import Run
from enkal.running.solve import finish
from enkal.running.workers.signals import termination_as_exit
from enkal.samplers.kalman.esmda import ESMDA
from enkal.samplers.large.method import LargeEmulated

_SHARE_FOR_REALISATIONS = 0.2
"""Of a budget of runs, the most that is kept back for a control file's ensemble files."""

_FEW_ROUNDS = 4
"""Adaptive steps seldom apply all of the data's weight in fewer."""


def run(study: Places, workers: int | None, max_runs: int | None, goal: str | None, restart: bool) -> Report:
    file = StudyFile(study, goal)
    file.model.needed()
    if restart:
        set_aside(study.store)
        file = StudyFile(study, goal)  # a model's folder is now taken as it is, and not as the old store knew it
    with following_edits(file):
        return _finished(file, workers, max_runs)


def _finished(file: StudyFile, workers: int | None, max_runs: int | None) -> Report:
    budget = file.options["max_runs"] if max_runs is None else whole_number("--max-runs", max_runs, 1)
    opened = file.open(budget and budget - _kept_back(file, budget))
    if not opened.runs:
        remarks = (file.pest.remarks() if file.pest else []) + (_on_the_budget(opened, budget) if budget else [])
        sys.stderr.writelines(f"{remark}\n" for remark in remarks)
    is_idle = opened.done and opened.is_vouched_for(file.problem.version) and not file.pest
    with opened.writing(), termination_as_exit(), file.workers.started(1 if is_idle else workers) as started:
        result = finish(opened, workers=started, timeout=file.model.timeout, retries=file.model.retries, progress=True)
        realisations = _realisations(file, file.pest, result, budget, started) if file.pest else None
        return concluded(file, result, realisations)


def _on_the_budget(opened: Run, budget: int) -> list[str]:
    """What the user should know of it before any is spent."""
    remarks, method, rounds = [], opened.method, opened.max_runs // max(opened.waiting, 1)
    if opened.max_runs < budget:
        remarks.append(
            f"Of the {budget:,} runs, {budget - opened.max_runs:,} are kept for the ensemble files, "
            f"which leaves the method a budget of {opened.max_runs:,}."
        )
    if isinstance(method, ESMDA) and isinstance(method.steps, str) and rounds < _FEW_ROUNDS:
        remarks.append(
            f"The budget allows only {counted(rounds, 'round')} of {opened.waiting:,} runs, so ES-MDA may well end "
            "unreliable. Raise --max-runs, or lower members under [method] in a study file."
        )
    return remarks


def _kept_back(file: StudyFile, budget: int) -> int:
    if not file.pest:
        return 0
    has_forecasts = len(file.pest.places) > len(file.pest.data.places)
    if has_forecasts and isinstance(file.unstarted.method, LargeEmulated):  # which then ends on real runs of its draws
        return 0
    return max(0, min(file.pest.realisations, int(_SHARE_FOR_REALISATIONS * budget), budget - file.unstarted.waiting))


def _realisations(
    file: StudyFile, setup: PestSetup, result: Result, budget: int | None, workers: Any
) -> pest_results.Realisations | None:
    count = min(setup.realisations, budget - result.runs) if budget else setup.realisations
    if (known := pest_results.already_run(result)) or count < 1:
        return known
    return pest_results.run_anew(result, file.model.calling(), count, file.places.store, workers)
