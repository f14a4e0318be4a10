"""Run folders that a scheduler's job array works through while no enkal process is alive."""

import itertools
import re
import shlex
import stat
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from enkal.archive import replacing
from enkal.cli import job_scripts
from enkal.cli.places import shown
from enkal.cli.study_file.study import StudyFile
from enkal.jobs import Job, ModelError
from enkal.programs.launcher import Launcher
from enkal.programs.process import is_running
from enkal.programs.program import Program
from enkal.running.run import Run
from enkal.store.store import Folders

_USUAL_LAST_INDEX = 1000
"""Of an array, under Slurm's default MaxArraySize."""
_SECONDS_FOR_AN_ANSWER = 10


def write(file: StudyFile, run: Run) -> tuple[Path, int]:
    """Writes the folders that are not there yet. Returns the script for the array, and its number of tasks."""
    launcher, folders = _launcher(file), []
    for _, job, folder in _jobs(file, run):
        folders.append(folder)
        if not (is_running(folder) or launcher.has_finished(job, folder)):
            _make_ready(launcher, job, folder, file.places.file.parent)
    # A script is never changed, since jobs that are still in the queue may count on its numbers.
    for suffix in itertools.chain([""], (f"-{number}" for number in itertools.count(2))):
        path = file.places.store / f"round-{len(run.history) + 1}{suffix}.sh"
        content = job_scripts.array_script(path, folders).encode(errors="surrogateescape")
        if not path.exists() or path.read_bytes() == content:
            break
    with replacing(path) as stream:
        stream.write(content)
    path.chmod(path.stat().st_mode | stat.S_IXUSR)
    return path, len(folders)


def _make_ready(launcher: Launcher, job: Job, folder: Path, study: Path) -> None:
    command = launcher.program.inputs(job)[0]
    if launcher.is_prepared(job, folder) and job_scripts.has_script(folder, study, command):
        return
    launcher.prepare(job, folder)
    job_scripts.make_links_relative(folder, study)
    text = job_scripts.run_script(folder, study, command)
    (folder / job_scripts.RUN_SCRIPT).write_text(text, "utf-8", "surrogateescape")


def instructions(script: Path, tasks: int, tell: str) -> str:
    name, most = shlex.quote(shown(script)), _last_index()
    arrays = [f"sbatch --array=1-{min(tasks, most)} {name}"]
    arrays += [f"sbatch --array=1-{min(tasks - before, most)} {name} +{before}" for before in range(most, tasks, most)]
    return "\n".join(
        [
            "Their folders are ready. Submit the script as a job array:",
            *(f"  {array}" for array in arrays),
            "Or run it here:",
            f"  seq {tasks} | xargs -n 1 -P 4 sh {name}",
            "When some or all have finished:",
            f"  {tell}",
        ]
    )


def _last_index() -> int:
    """The highest that this machine's Slurm allows in an array."""
    with suppress(OSError, subprocess.SubprocessError):
        settings = subprocess.run(["scontrol", "show", "config"], capture_output=True, timeout=_SECONDS_FOR_AN_ANSWER)
        if (size := re.search(rb"^MaxArraySize\s*=\s*(\d+)", settings.stdout, re.MULTILINE)) and int(size[1]) > 1:
            return int(size[1]) - 1
    return _USUAL_LAST_INDEX


def harvest(file: StudyFile, run: Run) -> None:
    """Records the runs whose folders have finished."""
    launcher = _launcher(file)
    for run_id, job, folder in _jobs(file, run):
        if launcher.has_finished(job, folder):
            try:
                outcome = launcher.outcome(folder)
            except ModelError as error:
                outcome = error
            run.record(run_id, outcome)
            if run.worked(run_id):
                launcher.clear(folder, outcome)


def _launcher(file: StudyFile) -> Launcher:
    if not isinstance(program := file.problem.forward, Program):
        file.model.section.refuse("run folders need a command. Without one, ask and tell exchange a CSV file")
    return Launcher(program, file.problem.observations.layout.shapes)


def _jobs(file: StudyFile, run: Run) -> Iterator[tuple[int, Job, Path]]:
    assert run.store is not None
    batch, folders = run.ask(), Folders(run.store, (failure.id for failure in run.failures))
    for index, run_id in enumerate(batch.ids.tolist()):
        yield run_id, Job(batch[index], int(batch.seeds[index]) if file.model.stochastic else None), folders.of(run_id)
