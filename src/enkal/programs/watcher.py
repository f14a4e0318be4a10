"""The shell code that waits for a program and notes its exit status, unless the program was told to end.

A scheduler ends a job by signalling its processes one after another. A program that handles the signal can write
half-made outputs and exit, with any status, before the watching shell's turn has come. So in a job the shell pauses
before it notes the status, and the signal ends it in that pause. Slurm marks a job before it sends any signal, and
signals the job's other nodes separately, so Slurm is also asked.
"""

import sys

from enkal.jobs import SIGNAL_LAG, is_in_a_job

STATUS = ".enkal-status"

_LONG_RUN = 5
"""In seconds. Shorter runs get a shorter pause, and are too many to ask Slurm about."""
_SHORT_PAUSE = SIGNAL_LAG / 5

# Fixed text. The command is in the shell's arguments, which "$@" passes on untouched and never reads as syntax.
_PLAIN = f'"$@"; echo $? > {STATUS}'
_IN_A_JOB = """began=$(date +%s)
"$@"
status=$?
took=$(($(date +%s) - began))
if [ "$took" -lt {long_run} ]; then sleep {short_pause}; else sleep {pause}; fi || kill -KILL $$
job=$SLURM_JOB_ID
[ -z "$SLURM_ARRAY_JOB_ID" ] || job=${{SLURM_ARRAY_JOB_ID}}_$SLURM_ARRAY_TASK_ID
if [ -n "$SLURM_JOB_ID" ] && [ "$took" -ge {asks_from} ]; then
    state=$(squeue --noheader --states=all --jobs="$job" --format=%T 2> /dev/null)
    [ $? -le 128 ] && [ "$state" != COMPLETING ] || kill -KILL $$
fi
echo $status > {status}
exit $status
"""


def _in_a_job(asks_from: int) -> str:
    pauses = {"short_pause": _SHORT_PAUSE, "pause": SIGNAL_LAG}
    return _IN_A_JOB.format(long_run=_LONG_RUN, asks_from=asks_from, status=STATUS, **pauses)


IN_A_JOB_ARRAY = _in_a_job(asks_from=0)
"""Each task is a whole job to Slurm, beside which one question is nothing."""


def watcher() -> list[str]:
    """The words that go before a command. Windows has no such shell, so there are none."""
    if sys.platform == "win32":
        return []
    return ["/bin/sh", "-c", _in_a_job(asks_from=_LONG_RUN) if is_in_a_job() else _PLAIN, "enkal"]
