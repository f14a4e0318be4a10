"""Run folders that a scheduler's job array works through while no enkal process is alive."""

import itertools
import shlex
from collections.abc import Iterator
from pathlib import Path

from enkal.archive import replacing
from enkal.cli.places import shown
from enkal.cli.study_file.study import StudyFile
from enkal.jobs import Job, ModelError
from enkal.programs.launcher import Launcher
from enkal.programs.process import LOCK, STATUS, STDERR, STDOUT, is_running
from enkal.programs.program import Program
from enkal.running.run import Run
from enkal.store.store import Folders

_RUN = """#!/bin/sh
# Makes this folder's run, unless it has been made or is being made.
cd "$(dirname "$0")" || exit 1
exec 9>> {lock}
flock -n 9 2> /dev/null
[ $? = 1 ] && exit 0
case $(cat {status} 2> /dev/null) in "" | 129 | 130 | 137 | 143) ;; *) exit 0 ;; esac
rm -f -- {status} {outputs}
echo $$ >&9
{command} < /dev/null > {stdout} 2> {stderr}
status=$?
echo $status > {status}
exit $status
"""
_ARRAY = """#!/bin/sh
# Makes one run. Its number, from 1 to {tasks}, is the first argument or the index in a job array.
task=${{1:-${{SLURM_ARRAY_TASK_ID:-${{PBS_ARRAY_INDEX:-${{PBS_ARRAYID:-${{LSB_JOBINDEX:-$SGE_TASK_ID}}}}}}}}}}
case $task in
{cases}
*) echo "give the number of a run, from 1 to {tasks}" >&2; exit 2 ;;
esac
cd {parent} || exit 1
[ -f "$folder/enkal-run.sh" ] || exit 0
exec sh "$folder/enkal-run.sh"
"""


def write(file: StudyFile, run: Run) -> tuple[Path, int]:
    """Writes the folders that are not there yet. Returns the script for the array, and its number of tasks."""
    launcher, folders = _launcher(file), []
    for _, job, folder in _jobs(file, run):
        folders.append(folder)
        script = folder / "enkal-run.sh"
        if (
            is_running(folder)
            or launcher.has_finished(job, folder)
            or (launcher.is_prepared(job, folder) and script.exists())
        ):
            continue
        command, inputs = launcher.prepare(job, folder), launcher.program.inputs(job)[1]
        outputs = shlex.join(sorted({output.file for output in launcher.program.outputs.values()} - inputs.keys()))
        text = _RUN.format(
            command=shlex.join(command), outputs=outputs, lock=LOCK, status=STATUS, stdout=STDOUT, stderr=STDERR
        )
        script.write_text(text, "utf-8", "surrogateescape")
    cases = "\n".join(f"{task}) folder={folder.name} ;;" for task, folder in enumerate(folders, 1))
    text = _ARRAY.format(tasks=len(folders), cases=cases, parent=shlex.quote(str(folders[0].parent)))
    # A script is never changed, since jobs that are still in the queue may count on its numbers.
    paths = (file.places.store / f"round-{len(run.history) + 1}{f'-{n}' * (n > 1)}.sh" for n in itertools.count(1))
    content = text.encode(errors="surrogateescape")
    path = next(path for path in paths if not path.exists() or path.read_bytes() == content)
    with replacing(path) as stream:
        stream.write(content)
    path.chmod(path.stat().st_mode | 0o100)
    return path, len(folders)


def instructions(script: Path, tasks: int, tell: str) -> str:
    name = shlex.quote(shown(script))
    return (
        f"Their folders are ready. Submit the script as a job array, or run it here:\n"
        f"  sbatch --array=1-{tasks} {name}\n"
        f"  seq {tasks} | xargs -n 1 -P 4 sh {name}\n"
        f"When some or all have finished:\n  {tell}"
    )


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
