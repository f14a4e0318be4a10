"""The scripts of a job array, run by hand as a scheduler would run them."""

import os
import shlex
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from processes import lines, script, wait_until

from enkal.cli import job_array
from enkal.programs import process

SYSTEM = {"PATH": "/usr/bin:/bin"}
SCRIPT = "problem.store/round-1.sh"
MODEL = "awk -f model.awk input.txt"


def use_script(enkal, text, settings='files = ["model.awk"]'):
    script(Path("model"), text)
    enkal.edit('["awk", "-f", "model.awk", "input.txt"]', f'["./model"]\n{settings}')


def sh(*words, cwd=".", **environment):
    return subprocess.run(["sh", *map(str, words)], cwd=cwd, env=SYSTEM | environment, capture_output=True, text=True)


def finished(study):
    return [path.parent.name for path in sorted(Path(study).glob("problem.store/runs/*/.enkal-status"))]


@pytest.mark.parametrize("keeps_the_original", [True, False], ids=["copied", "moved"])
def test_a_study_elsewhere_uses_its_own_folders_program_and_links(enkal, keeps_the_original):
    use_script(enkal, MODEL, 'links = ["model.awk"]')
    os.mkdir("a")
    for file in [path for path in Path().iterdir() if path.is_file()]:
        file.rename("a" / file)
    enkal("ask", "a", "--folders")
    shutil.copytree("a", other := Path("b's $copy"), symlinks=True)
    if keeps_the_original:
        script(Path("a/model"), "exit 1")
        Path("a/model.awk").write_text("")
    else:
        shutil.rmtree("a")
    shutil.copy(other / SCRIPT, spooled := Path("spooled").absolute())
    sh(SCRIPT, 1, cwd=other)
    sh(other / SCRIPT, 2)
    sh(spooled, PBS_O_WORKDIR=str(other.absolute()), PBS_ARRAY_INDEX="3")
    assert (finished("a"), finished(other)) == ([], ["000000", "000001", "000002"])
    assert "Took 3 runs." in enkal("tell", other).out
    assert "Submit it from the folder that holds problem.store" in sh(spooled, 4).stderr


def test_finished_folders_survive_a_move(enkal):
    os.mkdir("a")
    enkal.edit('"model.awk"', '"../model.awk"')
    for name in ("problem.toml", "data.csv", "input.template"):
        shutil.move(name, "a")
    enkal("ask", "a", "--folders")
    sh("a/" + SCRIPT, 1)
    shutil.move("a", "b")
    sh("b/" + SCRIPT, 2)
    assert "Took 2 runs." in enkal("tell", "b").out


def test_a_status_is_found_although_the_file_system_remembers_it_as_missing(tmp_path, monkeypatch):
    """As an NFS client does, until the folder is opened."""
    (tmp_path / process.STATUS).write_text("0\n")
    opened, scandir, read_text = [], os.scandir, Path.read_text
    monkeypatch.setattr(os, "scandir", lambda folder: opened.append(folder) or scandir(folder))
    monkeypatch.setattr(Path, "read_text", lambda path: read_text(path if path.parent in opened else tmp_path / "none"))
    assert process.has_ended(tmp_path)


def test_a_program_that_this_machine_lacks_fails_no_run(enkal, monkeypatch):
    for machine in ("laptop", "cluster"):
        os.mkdir(folder := Path.cwd().parent / f"{Path.cwd().name}-{machine}")
        script(folder / "solver", MODEL)
        monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")
        if machine == "laptop":
            enkal.edit('["awk", "-f", "model.awk", "input.txt"]', '["solver"]\nfiles = ["model.awk"]')
            enkal("ask", "--folders")
            shutil.rmtree(folder)
    assert "solver is not here" in sh(SCRIPT, 1).stderr
    assert enkal.json("tell")["taken"] == 0
    sh(enkal.json("ask", "--folders")["script"], 1)
    assert "Took 1 run." in enkal("tell").out


@pytest.mark.parametrize("exit_status", [0, 1])
def test_a_program_that_exits_before_its_watcher_is_signalled_has_not_finished(enkal, tmp_path, exit_status):
    first_attempt = f"""trap '{MODEL}; exit {exit_status}' TERM
        echo spoilt >> input.txt; touch checkpoint; echo $$ > {tmp_path}/pid; while :; do /bin/sleep 0.01; done"""
    use_script(enkal, f"[ -e {tmp_path}/pid ] || {{ {first_attempt}; }}; [ ! -e checkpoint ] && {MODEL}")
    enkal("ask", "--folders")
    inputs = (folder := Path("problem.store/runs/000000")).joinpath("input.txt").read_text()
    script(tmp_path / "sleep", f"touch {tmp_path}/paused; until [ -e {tmp_path}/go ]; do /bin/sleep 0.01; done")
    with subprocess.Popen(["sh", SCRIPT, "1"], env={"PATH": f"{tmp_path}:{SYSTEM['PATH']}"}) as task:
        (pid,) = wait_until(lambda: lines(tmp_path / "pid"))
        os.kill(int(pid), signal.SIGTERM)
        wait_until(lambda: Path("paused").exists() or task.poll() is not None)
        task.terminate()
    Path("go").touch()
    wait_until(lambda: not process.is_running(folder))
    assert enkal.json("tell")["taken"] == 0
    assert sh(SCRIPT, 1).returncode == 0
    assert (folder / "input.txt").read_text() == inputs
    assert not list(folder.glob("*.tar"))
    assert "Took 1 run." in enkal("tell").out


@pytest.mark.parametrize(("state", "taken"), [("RUNNING", 1), ("COMPLETING", 0)])
def test_a_run_has_not_finished_if_slurm_is_ending_its_job(enkal, tmp_path, state, taken):
    enkal("ask", "--folders")
    script(tmp_path / "squeue", f'case "$*" in *=7_1\\ *) echo {state} ;; esac')
    task = {"SLURM_JOB_ID": "8", "SLURM_ARRAY_JOB_ID": "7", "SLURM_ARRAY_TASK_ID": "1"}
    sh(SCRIPT, PATH=f"{tmp_path}:{SYSTEM['PATH']}", **task)
    assert enkal.json("tell")["taken"] == taken


def test_without_the_flock_command_a_run_is_still_made_once(enkal, tmp_path):
    (tools := tmp_path / "bin").mkdir()
    for name in ("sh", "awk", "cat", "date", "dirname", "ls", "mv", "perl", "rm", "sleep", "tar"):
        (tools / name).symlink_to(shutil.which(name) or pytest.skip(f"needs {name}"))
    use_script(enkal, f"echo >> {tmp_path}/began; until [ -e {tmp_path}/go ]; do sleep 0.01; done; {MODEL}")
    enkal("ask", "--folders")
    with subprocess.Popen(["sh", SCRIPT, "1"], env={"PATH": str(tools)}):
        try:
            wait_until(Path("began").exists)
            assert enkal.json("status")["folders_running"] == 1
            assert sh(SCRIPT, 1, PATH=str(tools)).returncode == 0
        finally:
            Path("go").touch()
    assert len(lines(Path("began"))) == 1


def test_a_round_that_is_larger_than_an_array_is_submitted_in_parts(enkal, tmp_path, monkeypatch):
    script(tmp_path / "scontrol", "echo 'MaxArraySize            = 5'")
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    commands = [shlex.split(line) for line in enkal("ask", "--folders").out.splitlines() if "sbatch" in line]
    assert [command[1] for command in commands] == ["--array=1-4", "--array=1-2"]
    for command in commands:
        sh(*command[2:], SLURM_ARRAY_TASK_ID="2")
    assert finished(".") == ["000001", "000005"]
    script(tmp_path / "scontrol", "exit 1")
    assert f"--array=1-1 {SCRIPT} +2000" in job_array.instructions(Path(SCRIPT).absolute(), 2001, "")
