"""How long enkal takes to read the 8,175-parameter Freyberg set-up, and what it adds to each run of MODFLOW 6.

Usage: python benchmarks/pest_speed.py [DATA]   It needs mf6 on the PATH, for one run whose outputs are then reread.
"""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from enkal.cli.places import Places
from enkal.cli.study_file.study import StudyFile
from enkal.jobs import Job
from enkal.programs.launcher import Launcher

DATA = Path(sys.argv[1] if len(sys.argv) > 1 else os.environ.get("ENKAL_DATA", "../shared/data"))
REPEATS = 20


def timed(job):
    """Its result, and its seconds on the clock and on the processor."""
    clock, processor = time.perf_counter(), time.process_time()
    return job(), (time.perf_counter() - clock, time.process_time() - processor)


def measure(control):
    file, reading = timed(lambda: StudyFile(Places(control)))
    print(f"{control.name}: read in {reading[0]:.2f} s ({reading[1]:.2f} s of processor time)")
    launcher, batch = Launcher(file.model.forward, file.problem.observations.layout.shapes), file.unstarted.ask()
    finished, folder = file.places.store / "finished", file.places.store / "run"
    subprocess.run(launcher.prepare(Job(batch[0]), finished), cwd=finished, capture_output=True, check=True)

    def one_run(index):
        launcher.prepare(Job(batch[index % len(batch)]), folder)
        launcher.clear(folder, launcher.program.read(finished, {}))

    times = [timed(lambda index=index: one_run(index))[1] for index in range(REPEATS)]
    clock, processor = (1000 * statistics.median(column) for column in zip(*times, strict=True))
    print(f"  making, reading and clearing a run's folder: {clock:.1f} ms ({processor:.1f} ms of processor time)")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        model = Path(shutil.copytree(DATA / "pest/freyberg", Path(temporary, "model"), copy_function=shutil.copyfile))
        model.chmod(0o755)
        for name in ("ies", "glm"):
            measure(model / f"freyberg6_run_{name}.pst")
