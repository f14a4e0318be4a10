"""No real queue is used. A stand-in for sbatch runs the job script on this machine, and all listens on loopback."""

import os
import shutil
import signal
import socket
import ssl
import subprocess
import sys
import time
from contextlib import nullcontext, suppress
from pathlib import Path

import psutil
import pytest
from processes import is_gone, lines, python, script, wait_until

TLS_ALERT = b"\x15\x03\x03\x00\x02\x02\x28"
SLURM = """
[workers]
cluster = "slurm"
jobs = 1
cores = 2
memory = "4 GB"
walltime = "02:00:00"
queue = "short"
interface = "lo"
job_script_prologue = ["export FROM_PROLOGUE=1"]
"""


@pytest.fixture
def on_slurm(enkal):
    shutil.copy("problem.toml", "local.toml")
    enkal.edit("seed = 0", f"seed = 0\n{SLURM}")
    return enkal


def stand_in(monkeypatch, tmp_path, sbatch=None):
    """A job's id is that of its process, and it is in the queue while that process lives."""
    pytest.importorskip("dask_jobqueue")
    jobs = tmp_path / "jobs"
    starts = f'cp "$1" job.sh; setsid bash job.sh > job.log 2>&1 < /dev/null & echo $! | tee -a {jobs}'
    (tmp_path / "bin").mkdir()
    script(tmp_path / "bin/sbatch", sbatch or starts)
    script(tmp_path / "bin/scancel", f'grep -qx "$1" {jobs} && kill -TERM "-$1"')
    script(tmp_path / "bin/squeue", "exit 1")
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}:{os.environ['PATH']}")
    monkeypatch.setenv("DASK_DISTRIBUTED__DEPLOY__LOST_WORKER_TIMEOUT", "0.5s")
    return jobs


def job_script(enkal):
    pytest.importorskip("dask_jobqueue")
    return enkal.json("check", "--no-run")["job_script"]


def answers_without_keys(address):
    """Whether a listener says anything to plain HTTP, or to a TLS client that has no certificate."""
    keyless = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    keyless.check_hostname, keyless.verify_mode = False, ssl.CERT_NONE
    replies = []
    for wrapped in (nullcontext, keyless.wrap_socket):
        with suppress(OSError), socket.create_connection(address, 30) as plain, wrapped(plain) as connection:
            connection.sendall(b"GET /health HTTP/1.0\r\n\r\n")
            replies.append(connection.recv(100))
    return any(len(reply) > len(TLS_ALERT) for reply in replies)


def test_the_job_asks_for_what_dask_jobqueue_would(on_slurm):
    settings = {"cores": 2, "memory": "4 GB", "walltime": "02:00:00", "queue": "short", "job_name": "enkal"}
    theirs = pytest.importorskip("dask_jobqueue").SLURMCluster.job_cls("tls://a", **settings).job_header
    assert set(theirs.splitlines()) < set(job_script(on_slurm).splitlines())
    assert "#SBATCH -t 02:00:00" in theirs
    assert not Path("problem.store").exists()


@pytest.mark.parametrize(
    ("old", "new", "expected", "unexpected"),
    [
        ('walltime = "02:00:00"', "", [], ["#SBATCH -t"]),
        ('["export FROM_PROLOGUE=1"]', '"module load gcc"', ["\nmodule load gcc\n"], []),
        ("cores = 2", "cores = 1\njob_cpu = 8", ["task=8", "OMP_NUM_THREADS=8", "--nthreads 1 "], []),
        ("cores = 2", "cores = 2\ncores_per_run = 3", ["task=6", "OMP_NUM_THREADS=3", "--nthreads 2 "], []),
        ('"slurm"', '"sge"', ["#$ -pe smp 2", "#$ -l mem_free=1908M"], []),
        ('"slurm"', '"sge"\njob_extra_directives = "-pe mp 2"', ["#$ -pe mp 2"], ["smp"]),
        ('"slurm"', '"sge"\nresource_spec = "h_vmem=2G"', ["#$ -l h_vmem=2G"], ["mem_free"]),
        ('"slurm"', '"pbs"', ["ncpus=2:mem=", "/problem.store/logs/"], []),
        ('"slurm"', '"lsf"\nncpus = 4', ["#BSUB -n 4", "OMP_NUM_THREADS=2"], []),
    ],
)
def test_what_a_job_asks_for(on_slurm, old, new, expected, unexpected):
    on_slurm.edit(old, new)
    text = job_script(on_slurm)
    assert [part for part in expected + unexpected if part in text] == expected


def test_the_log_folder_starts_from_the_study_file(on_slurm, tmp_path, monkeypatch):
    pytest.importorskip("dask_jobqueue")
    on_slurm.edit("jobs = 1", 'log_directory = "my logs"')
    monkeypatch.chdir(tmp_path.parent)
    assert f'#SBATCH -e "{tmp_path}/my logs/enkal-%J.err"' in on_slurm.json("check", tmp_path, "--no-run")["job_script"]


def test_jobs_are_replaced_and_cancelled_and_nothing_answers_without_the_keys(on_slurm, tmp_path, monkeypatch):
    jobs = stand_in(monkeypatch, tmp_path)
    Path("slow.sh").write_text(
        f"echo $$ >> {tmp_path}/began; until [ -e {tmp_path}/go ]; do sleep 0.05; done; awk -f model.awk input.txt"
    )
    on_slurm.edit('"awk", "-f", "model.awk", "input.txt"]', '"sh", "slow.sh"]\nfiles = ["model.awk"]')
    with python("-m", "enkal", "run", stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        try:
            wait_until(lambda: len(lines(Path("began"))) == 2)
            job = psutil.Process(int(lines(jobs)[0]))
            ours = [psutil.Process(process.pid), job, *job.children()]
            listening = [each.laddr for one in ours for each in one.net_connections() if each.status == "LISTEN"]
            assert [address.ip for address in listening] == ["127.0.0.1"] * 2
            assert not any(map(answers_without_keys, listening))
            assert [keys.stat().st_mode & 0o777 for keys in tmp_path.rglob(".keys*")] == [0o600]
            time.sleep(1)  # for the job to be seen at work
            os.killpg(job.pid, signal.SIGKILL)
            wait_until(lambda: len(lines(jobs)) == 2)
            process.send_signal(signal.SIGHUP)
            message = process.communicate(timeout=60)[1]
        finally:
            Path("go").touch()
            process.terminate()
    assert process.returncode == 128 + signal.SIGHUP
    assert f"Job {job.pid} lost its connection, and is replaced" in message
    assert "Traceback" not in message
    wait_until(lambda: all(map(is_gone, lines(jobs) + lines(Path("began")))))
    assert not list(tmp_path.rglob(".keys*"))


def test_a_function_in_a_job_has_its_cores_and_may_start_processes_and_time_out(on_slurm, tmp_path, monkeypatch):
    stand_in(monkeypatch, tmp_path)
    Path("busy.py").write_text(
        """import multiprocessing, os, re, model
def simulate(p):
    child = multiprocessing.get_context("fork").Process(target=int)
    child.start(), child.join()
    assert os.environ["OMP_NUM_THREADS"] == "3"
    if not os.path.exists("hung"):
        open("hung", "w").close()
        re.match("(a+)+b", "a" * 99)  # holds the GIL
    return model.simulate(p)
"""
    )
    on_slurm.edit("cores = 2", "cores_per_run = 3")
    on_slurm.use_model('[model]\nfunction = "busy.py:simulate"\ntimeout = 2\nretries = 2')
    with python("-m", "enkal", "run", stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        try:
            message = process.communicate(timeout=120)[1]
        finally:
            process.terminate()
    assert process.returncode == 0, message
    assert "replaced" not in message
    assert [on_slurm.json("status")[key] for key in ("runs", "failed")] == [18, 0]


def test_a_job_that_the_queue_rejects_stops_the_study(on_slurm, tmp_path, monkeypatch):
    stand_in(monkeypatch, tmp_path, "echo invalid partition >&2; exit 1")
    with python("-m", "enkal", "run", stderr=subprocess.PIPE, text=True) as process:
        message = process.communicate(timeout=60)[1]
    assert (process.returncode, "invalid partition" in message, "Traceback" in message) == (1, True, False)


def test_a_scheduler_that_is_already_running(enkal):
    distributed = pytest.importorskip("distributed")
    shutil.copy("problem.toml", "local.toml")
    loopback = {"protocol": "tcp", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(n_workers=1, threads_per_worker=2, processes=False, **loopback) as cluster:
        enkal.edit("seed = 0", f'seed = 0\n[workers]\naddress = "{cluster.scheduler_address}"')
        assert enkal.json("run")["summary"] == enkal.json("run", "local.toml")["summary"]
        assert cluster.workers[0].state.executed_count > 18


def test_mistakes_in_the_clusters_settings(on_slurm, tmp_path, monkeypatch):
    stand_in(monkeypatch, tmp_path, "exit 1")
    on_slurm.edit('"lo"', '"ib9"')
    assert "workers.interface: 'ib9' is not a valid network interface" in on_slurm("run").err
    on_slurm.edit("4 GB", "lots")
    assert "workers: dask-jobqueue refuses" in on_slurm("check").err
    on_slurm.edit("walltime", "wall_time")
    assert "workers.wall_time: unknown key. Did you mean 'walltime'?" in on_slurm("check").err
    monkeypatch.setitem(sys.modules, "dask_jobqueue", None)
    assert "pip install '.[cluster]'" in on_slurm("run").err
    assert on_slurm.json("run", "--workers", 1)["runs"] == 18
