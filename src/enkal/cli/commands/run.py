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
from enkal.errors import whole_number
from enkal.results.result import Result
from enkal.running.solve import finish
from enkal.running.workers.signals import termination_as_exit
from enkal.samplers.large.method import LargeEmulated

_SHARE_FOR_REALISATIONS = 0.2
"""Of a budget of runs, the most that is kept back for a control file's ensemble files."""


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
    if file.pest and not opened.runs:
        sys.stderr.writelines(f"{remark}\n" for remark in file.pest.remarks())
    is_idle = opened.done and opened.is_vouched_for(file.problem.version) and not file.pest
    with opened.writing(), termination_as_exit(), file.workers.started(1 if is_idle else workers) as started:
        result = finish(opened, workers=started, timeout=file.model.timeout, retries=file.model.retries, progress=True)
        realisations = _realisations(file, file.pest, result, budget, started) if file.pest else None
        return concluded(file, result, realisations)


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
