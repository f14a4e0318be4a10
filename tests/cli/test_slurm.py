"""Studies on a real Slurm of one node, which .ci/slurm starts. Only the tests' own jobs are touched."""

import os
import shlex
import shutil
import subprocess
import sys
import time
import uuid
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest
from processes import lines, python, script, wait_until

from enkal.store.lock import is_locked

pytestmark = pytest.mark.slurm

PATIENCE = 300
FOLDER = Path("my 100% study's")
MODEL = """
give_up() {{ echo 0 0 | awk -f model.awk; exit $(($$ % 2)); }}
trap give_up TERM
if [ -e {hold} ]; then
    echo "${{SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID}}${{SLURM_ARRAY_TASK_ID:+_$SLURM_ARRAY_TASK_ID}}" >> {held}
    while [ -e {hold} ]; do sleep 0.5 & wait $!; done
fi
awk -f model.awk input.txt
"""
"""While a file exists it hangs. When it is told to end, it writes wrong outputs and exits with 0 or 1."""


def slurm(*words, cwd="."):
    return subprocess.run(words, cwd=cwd, capture_output=True, text=True, check=True).stdout.strip()


class Queue:
    """The jobs of one test, which share a name."""

    def __init__(self, folder):
        self._folder = folder
        self.name = f"enkal-test-{uuid.uuid4().hex[:8]}"

    def ids(self, *filters):
        return slurm("squeue", "--noheader", "--array", "--format=%i", f"--name={self.name}", *filters).split()

    def processes(self):
        """Slurm can lose sight of a job's processes, so an empty queue does not show that they have ended."""
        commands = (" ".join(process.info["cmdline"] or []) for process in psutil.process_iter(["cmdline"]))
        return [command for command in commands if f"{self._folder}/" in command]

    def wait_until_empty(self):
        wait_until(lambda: time.sleep(0.5) or not self.ids(), PATIENCE)

    def use_up_time_of(self, job):
        """Slurm then ends the job as at any time limit, and the test need not wait for a whole minute."""
        slurm("scontrol", "update", f"JobId={job}", "EndTime=now+2")


@pytest.fixture
def queue(tmp_path):
    if not shutil.which("sbatch") or subprocess.run(["sinfo"], capture_output=True).returncode:
        pytest.skip("no Slurm answers here; .ci/slurm starts one")
    yield (jobs := Queue(tmp_path))
    slurm("scancel", f"--name={jobs.name}")
    wait_until(lambda: time.sleep(0.2) or not jobs.processes(), PATIENCE)


@pytest.fixture
def study(enkal, tmp_path):
    """In an awkward folder, with a model that hangs until `hold` is removed."""
    script(Path("model"), MODEL.format(hold=tmp_path / "hold", held=tmp_path / "held"))
    enkal.edit('["awk", "-f", "model.awk", "input.txt"]', '["./model"]\nfiles = ["model.awk"]')
    files = list(Path().iterdir())
    FOLDER.mkdir()
    for file in files:
        shutil.copy(file, FOLDER)
    Path("hold").touch()
    return enkal


def use_queue(enkal, queue, settings):
    workers = f'[workers]\ncluster = "slurm"\nmemory = "200 MB"\ninterface = "lo"\njob_name = "{queue.name}"'
    enkal.edit("seed = 0", f"seed = 0\n{workers}\n{settings}", FOLDER / "problem.toml")


@contextmanager
def running(log):
    with log.open("w") as stream, python("-m", "enkal", "run", FOLDER, stdout=stream, stderr=stream) as process:
        try:
            yield process
        finally:
            process.terminate()
            print(log.read_text(), file=sys.stderr)


def next_held_job(seen):
    (job,) = wait_until(lambda: set(lines(Path("held"))) - seen, PATIENCE)
    seen.add(job)
    return job


def assert_equals_an_unbroken_study(enkal):
    for folder in (FOLDER, Path()):
        status, _, message = enkal("run", folder)
        assert status == 0, message
        assert enkal.json("status", folder)["failed"] == 0
    assert (FOLDER / "problem.results/draws.csv").read_text() == Path("problem.results/draws.csv").read_text()


def test_a_study_survives_all_that_can_end_a_job_and_equals_an_unbroken_one(study, queue, tmp_path, monkeypatch):
    pytest.importorskip("dask_jobqueue")
    holds_the_first = f'mkdir {tmp_path}/first 2> /dev/null && hold=--hold\nexec {shutil.which("sbatch")} $hold "$@"'
    Path("bin").mkdir()
    script(Path("bin/sbatch"), holds_the_first)
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}:{os.environ['PATH']}")
    monkeypatch.setenv("DASK_DISTRIBUTED__DEPLOY__LOST_WORKER_TIMEOUT", f"{PATIENCE}s")  # for Slurm to name an ending
    ends_the_second = f"if mkdir {tmp_path}/second; then exit 1; fi"
    use_queue(study, queue, f'jobs = 2\nwalltime = "01:00:00"\njob_script_prologue = "{ends_the_second}"')
    seen = set()
    with running(log := Path("log")) as process:
        for _ in range(6):
            slurm("scancel", next_held_job(seen))
        queue.use_up_time_of(next_held_job(seen))
        next_held_job(seen)
        (never_started,) = queue.ids("--states=PENDING")
        slurm("scancel", never_started)
        wait_until(lambda: len(set(queue.ids("--states=RUNNING"))) == 2, PATIENCE)
        Path("hold").unlink()
        assert process.wait(PATIENCE) == 0
    for news in (
        "waiting in the queue because of: JobHeld",
        "failed before it connected",
        "reached its time limit (walltime is 01:00:00)",
        f"{never_started} was cancelled before it connected",
    ):
        assert news in log.read_text()
    assert log.read_text().count("was cancelled, and is replaced") == 6
    assert "Traceback" not in log.read_text()
    assert_equals_an_unbroken_study(study)
    assert list(FOLDER.glob("problem.store/logs/*.err"))
    assert not list(FOLDER.rglob(".keys*"))
    queue.wait_until_empty()


def test_a_function_that_waits_for_a_program_survives_cancellations_too(study, queue):
    pytest.importorskip("dask_jobqueue")
    calls = 'def simulate(p):\n    subprocess.run(["./model"], check=True)\n    return model.simulate(p)\n'
    for folder in (Path(), FOLDER):
        (folder / "calls.py").write_text(f"import subprocess, model\n{calls}")
        (folder / "input.txt").write_text("1 1\n")
    study.use_model('[model]\nfunction = "calls.py:simulate"')
    shutil.copy("problem.toml", FOLDER)
    use_queue(study, queue, "cores = 3")
    seen = set()
    with running(Path("log")) as process:
        for _ in range(4):
            job = next_held_job(seen)
            time.sleep(3)  # a function waits for the signal for a share of its own time
            slurm("scancel", job)
        next_held_job(seen)
        Path("hold").unlink()
        assert process.wait(PATIENCE) == 0
    assert_equals_an_unbroken_study(study)


def test_a_study_whose_jobs_cannot_start_stops_with_their_last_words(study, queue):
    pytest.importorskip("dask_jobqueue")
    use_queue(study, queue, 'job_script_prologue = "echo no module named solver >&2; exit 1"')
    with running(log := Path("log")) as process:
        assert process.wait(PATIENCE) == 1
    assert "3 jobs in a row ended before they connected" in log.read_text()
    assert "no module named solver" in log.read_text()
    queue.wait_until_empty()


def test_a_study_inside_a_job_that_is_cancelled_again_and_again_equals_an_unbroken_one(study, queue):
    command = shlex.join([sys.executable, "-m", "enkal", "run", str(FOLDER), "--workers=6"])
    sbatch = ("sbatch", f"--job-name={queue.name}", "--output=log", "--mem=1G", f"--wrap=exec {command}")
    for attempt in range(1, 4):
        slurm(*sbatch)
        wait_until(lambda attempt=attempt: len(lines(Path("held"))) >= 6 * attempt, PATIENCE)
        slurm("scancel", lines(Path("held"))[-1])
        queue.wait_until_empty()
        wait_until(lambda: not is_locked(FOLDER / "problem.store/lock"), PATIENCE)
        assert [study.json("status", FOLDER)[key] for key in ("runs", "folders_finished")] == [0, 0]
    Path("hold").unlink()
    assert_equals_an_unbroken_study(study)


def test_of_200_cancelled_array_tasks_none_has_finished_or_failed(study, queue):
    study.edit("members = 6", "members = 201", FOLDER / "problem.toml")
    (printed,) = [line for line in study("ask", FOLDER, "--folders").out.splitlines() if "sbatch" in line]
    sbatch, *arguments = shlex.split(printed)
    slurm(sbatch, f"--job-name={queue.name}", "--output=/dev/null", *arguments)
    ended = set()
    while len(ended) < 201:
        tasks = sorted(wait_until(lambda: set(lines(Path("held"))) - ended, PATIENCE))
        if not ended:
            queue.use_up_time_of(tasks[0])
            ended.add(tasks.pop(0))
        if tasks:
            slurm("scancel", *tasks)
        ended.update(tasks)
    queue.wait_until_empty()
    report = study.json("tell", FOLDER)
    assert (report["taken"], report["waiting"]) == (0, 201)

    Path("hold").unlink()
    shutil.copytree(FOLDER, "copy")
    options = (f"--job-name={queue.name}", "--output=/dev/null", "--array=1-4")
    slurm(sbatch, *options, "../copy/problem.store/round-1.sh", "+197", cwd=FOLDER)
    queue.wait_until_empty()
    assert "Took 0 runs." in study("tell", FOLDER).out
    assert "Took 4 runs." in study("tell", "copy").out
