"""`enkal run`."""

from enkal.cli.conclusion import concluded
from enkal.cli.places import Places
from enkal.cli.report import Report
from enkal.cli.study_file.study import StudyFile, set_aside
from enkal.running.solve import finish
from enkal.running.workers.signals import termination_as_exit


def run(study: Places, workers: int | None, max_runs: int | None, restart: bool) -> Report:
    file = StudyFile(study)
    file.model.needed()
    if restart:
        set_aside(study.store)
    opened = file.open(max_runs)
    with opened.writing(), termination_as_exit(), file.workers.started(1 if opened.done else workers) as started:
        result = finish(opened, workers=started, timeout=file.model.timeout, retries=file.model.retries, progress=True)
        return concluded(file, result)
