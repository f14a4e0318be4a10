"""The shell scripts of a job array. They name no place that a move or a copy of the study would leave behind."""

import os
import shlex
from collections.abc import Sequence
from pathlib import Path

from enkal.programs.process import LOCK, STATUS, STDERR, STDOUT
from enkal.programs.watcher import IN_A_JOB_ARRAY

RUN_SCRIPT = "enkal-run.sh"
_PRISTINE = ".enkal-pristine.tar"
"""A folder's inputs as they were before its first attempt. It is kept until an attempt comes to an end."""

_RUN = """#!/bin/sh
# Makes this folder's run, unless it has been made or is being made.
cd "$(dirname "$0")" || exit 1
study=$(cd -P {study} && pwd)
exec 9>> {lock}
if command -v flock > /dev/null; then
    flock -n 9
else  # as on macOS
    perl -MFcntl=:flock -e 'flock STDIN, LOCK_EX | LOCK_NB or exit($!{{EWOULDBLOCK}} ? 1 : 2)' <&9
fi 2> /dev/null
[ $? = 1 ] && exit 0
ls > /dev/null  # NFS may remember that the status was missing, until the folder is read
case $(cat {status} 2> /dev/null) in "" | 129 | 130 | 137 | 143) ;; *) exit 0 ;; esac
{set_command}[ -x "$1" ] || {{ echo "$1 is not here. Run enkal ask --folders on this machine" >&2; exit 1; }}
if [ -f {pristine} ]; then  # an attempt was killed, and what it left must not reach this one
    find . ! -name . -prune ! -name {lock} ! -name {pristine} ! -name {script} -exec rm -rf {{}} + &&
        tar -xpf {pristine}
else
    tar -cf {pristine}.part {inputs} && mv {pristine}.part {pristine}
fi || exit 1
echo $$ >&9
trap '[ -s {status} ] && [ "$status" -le 128 ] && rm -f {pristine}' EXIT
exec < /dev/null > {stdout} 2> {stderr}
{watcher}"""

_ARRAY = """#!/bin/sh
# Makes one run. Its number, from 1 to {tasks}, is the first argument or the index in a job array.
# An argument such as +1000 is added to the index, since a scheduler limits the size of an array.
index=${{SLURM_ARRAY_TASK_ID:-${{PBS_ARRAY_INDEX:-${{PBS_ARRAYID:-${{LSB_JOBINDEX:-$SGE_TASK_ID}}}}}}}}
case $1 in
+[1-9]*) task=$((${{index:?}} + ${{1#+}})) ;;
*) task=${{1:-$index}} ;;
esac
case $task in
{cases}
*) echo "give the number of a run, from 1 to {tasks}" >&2; exit 2 ;;
esac

# A scheduler runs a copy of this script. The run belongs to the store that holds the one that was submitted.
name={name}
store={store}
run_in() {{
    [ -d "$1/{runs}" ] && [ -f "$1/$name" ] || return
    [ -f "$1/{runs}/$folder/{script}" ] || exit 0
    exec sh "$1/{runs}/$folder/{script}"
}}
run_in "$(dirname "$0")"
if [ -n "$SLURM_JOB_ID" ]; then
    submitted=$(squeue --noheader --jobs="$SLURM_JOB_ID" --format=%o 2> /dev/null | head -n 1)
    run_in "${{submitted%/"$name"*}}"
fi
submitted_from=${{SLURM_SUBMIT_DIR:-${{PBS_O_WORKDIR:-${{LS_SUBCWD:-${{SGE_O_WORKDIR:-.}}}}}}}}
run_in "$submitted_from/$store"
run_in "$submitted_from"
echo "cannot find $store/$name. Submit it from the folder that holds $store" >&2
exit 2
"""


def array_script(path: Path, folders: Sequence[Path]) -> str:
    """The script at `path`, in a store, that makes the run of any one of the store's `folders`."""
    return _ARRAY.format(
        tasks=len(folders),
        cases="\n".join(f"{task}) folder={folder.name} ;;" for task, folder in enumerate(folders, 1)),
        name=path.name,
        store=shlex.quote(path.parent.name),
        runs=folders[0].parent.name,
        script=RUN_SCRIPT,
    )


def run_script(folder: Path, study: Path, command: Sequence[str]) -> str:
    """The script for a folder that has just been prepared. `study` is the folder of the study's file."""
    inputs = sorted(f"./{path.name}" for path in folder.iterdir())
    return _RUN.format(
        study=shlex.quote(_way(folder, study)),
        set_command=_set_command(command, study),
        inputs=shlex.join(inputs),
        pristine=_PRISTINE,
        script=RUN_SCRIPT,
        lock=LOCK,
        status=STATUS,
        stdout=STDOUT,
        stderr=STDERR,
        watcher=IN_A_JOB_ARRAY,
    )


def has_script(folder: Path, study: Path, command: Sequence[str]) -> bool:
    """Whether the folder has a script for this command. On another machine, a program may lie elsewhere."""
    script = folder / RUN_SCRIPT
    return script.exists() and _set_command(command, study) in script.read_text("utf-8", "surrogateescape")


def make_links_relative(folder: Path, study: Path) -> None:
    """Those links in a run's folder that point into the study's."""
    for link in [path for path in folder.rglob("*") if path.is_symlink()]:
        if (target := link.readlink()).is_relative_to(study):
            link.unlink()
            link.symlink_to(Path(_way(link.parent, study), target.relative_to(study)))


def _way(folder: Path, study: Path) -> str:
    """From a folder to the study's. It is absolute if the store is a link to elsewhere, and so does not move along."""
    if folder.resolve().is_relative_to(study.resolve()):
        return os.path.relpath(study.resolve(), folder.resolve())
    return str(study)


def _set_command(command: Sequence[str], study: Path) -> str:
    return f"set -- {' '.join(_word(word, study) for word in command)}\n"


def _word(word: str, study: Path) -> str:
    if word.startswith(f"{study}/"):
        return '"$study"' + shlex.quote(word.removeprefix(str(study)))
    return shlex.quote(word)
