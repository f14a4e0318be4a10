"""Starts a study again and again, and kills it at random moments: killed_often.py FOLDER function|program

It forks, so that fifty starts do not each import SciPy. It saves the result, the result of an unbroken study, and
for each kill the number of model calls and the parameters of the runs that the store held. The model's version is
stated, so no run is repeated to check it.
"""

import json
import os
import random
import signal
import sys
import tempfile
import time
import traceback
from pathlib import Path

from processes import lines, script
from scipy import stats

import enkal as ek
from enkal.store import log

folder, kind = Path(sys.argv[1]), sys.argv[2]
calls, store = folder / "calls", folder / "store"


def function(p):
    with calls.open("a") as file:
        print(repr(float(p["u"])), file=file)
    time.sleep(0.001)
    return None if str(p["u"]).endswith("7") else p["u"]


script(folder / "model", f'echo "$1" >> {calls}; case $1 in *7) exit 1;; esac; echo "$1"')
program = ek.Program(["./model", "{{ u }}"], outputs="stdout.txt", base=folder)
problem = ek.Problem(
    function if kind == "function" else program, prior={"u": stats.norm()}, data=2, noise_sd=0.5, version="1"
)


def study(**options):
    return ek.sample(problem, ek.ESMDA(24), members=12, seed=0, workers=1 if kind == "function" else 2, **options)


tempfile.tempdir = str(folder)
study().save(folder / "unbroken")
calls.unlink()
kills, chance = [], random.Random(0)
while len(kills) < 50:
    if not (child := os.fork()):
        try:
            study(store=store)
            signal.pause()
        except Exception:
            traceback.print_exc()
        os._exit(1)
    # A few runs after each start, or at times during the start itself, and then at any point within a run or a step.
    target, deadline = len(lines(calls)) + chance.randrange(4), time.monotonic() + 1
    while len(lines(calls)) < target and time.monotonic() < deadline:
        time.sleep(0.0005)
    time.sleep(chance.uniform(0, 0.004))
    os.kill(child, signal.SIGKILL)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGKILL
    held = [repr(u) for table in log.read(store / "runs.log") for u in table.parameters["u"].tolist()]
    kills.append([len(lines(calls)), held])
study(store=store).save(folder / "result")
(folder / "kills").write_text(json.dumps(kills))
