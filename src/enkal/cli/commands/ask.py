"""`enkal ask`."""

import shlex
from contextlib import nullcontext

from enkal.cli import job_array, sheets
from enkal.cli.conclusion import concluded
from enkal.cli.edits import following_edits
from enkal.cli.places import Places, shown
from enkal.cli.report import Report
from enkal.cli.study_file.study import StudyFile
from enkal.errors import counted


def ask(study: Places, folders: bool) -> Report:
    file = StudyFile(study)
    file.require_rounds()
    with nullcontext() if file.model.forward else following_edits(file):  # with a model, `run` can check its runs
        run = file.open()
    with run.writing():
        if run.done:
            return concluded(file, run.result())
        batch, number = run.ask(), len(run.history) + 1
        data = {"done": False, "round": number, "ids": batch.ids}
        needs = f"Round {number} needs {counted(len(batch), 'run')}."
        if folders:
            script, tasks = job_array.write(file, run)
            steps = job_array.instructions(script, tasks, study.command("tell"))
            return Report(f"{needs} {steps}", data | {"script": script, "tasks": tasks})
        path = study.file.with_suffix(f".round-{number}.csv")
        fresh = sheets.write(path, file, batch)
    how = f"They are the rows of {shown(path)}{'' if fresh else ', which was written before'}"
    then = f"{study.command('tell')} {shlex.quote(shown(path))}"
    fill = "Fill in the outputs of some or all, with the word failed for a run that failed."
    text = f"{needs} {how}.\n{fill} Then:\n  {then}"
    return Report(text, data | {"file": path})
