"""Asynchronous studies on real workers."""

import json
import time
from collections import Counter
from pathlib import Path

import pytest
from processes import is_gone, lines, python, script, wait_until
from scipy import stats

import enkal as ek
from enkal.cli.main import main
from enkal.store.store import Store

STUDY = """
[parameters]
u = { prior = "normal", mean = 0, sd = 1 }

[data.y]
file = "data.csv"
noise_sd = 0.5

[model]
command = ["./model"]
templates = { "in.txt" = "in.tpl" }
outputs = { y = "out.txt" }

[method]
asynchronous = true
seed = 0

[workers]
count = 4
"""


def problem(forward):
    return ek.Problem(forward, prior=stats.norm(), data=0.3, noise_sd=0.5)


def test_a_killed_study_repeats_no_finished_run_and_stops_its_last_programs(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    for name, text in {"problem.toml": STUDY, "data.csv": "y\n0.3\n", "in.tpl": "{{ u }}\n"}.items():
        Path(name).write_text(text)
    hang = f"case $PWD in */000001) if [ -e {tmp_path}/hang ]; then echo $$ > {tmp_path}/pid; sleep 60; fi;; esac"
    script(tmp_path / "model", f"{hang}\nsleep 0.02; (echo y; cat in.txt) > out.txt; cat in.txt >> {tmp_path}/ended")
    Path("hang").touch()
    with python("-m", "enkal", "run") as study:
        try:
            wait_until(lambda: len(Store("problem.store").steps()) >= 2 and lines(tmp_path / "pid"), 30)
        finally:
            study.kill()
    # The kill may fall between the record of a run and the removal of its folder.
    recorded = {run_id for table in Store("problem.store").tables() for run_id in table.ids.tolist()}
    capfd.readouterr()
    assert main(["run", "--json"]) == 0
    assert json.loads(capfd.readouterr().out)["verdict"] == "verified"
    assert [count for count in Counter(lines(tmp_path / "ended")).values() if count > 1] == [2]  # the model's check
    wait_until(lambda: is_gone(lines(tmp_path / "pid")[0]))
    assert {int(folder.name) for folder in Path("problem.store/runs").iterdir()} <= recorded
    assert main(["ask"])
    assert "ask and tell go by whole rounds" in capfd.readouterr().err


def test_time_outs_are_survived_on_local_processes():
    def forward(u):
        time.sleep(600 if u > 1 else 0)
        return u

    result = ek.sample(problem(forward), asynchronous=True, workers=3, timeout=0.3, max_runs=24, seed=0)
    assert result.runs == 24
    assert {each.reason for each in result.failures} == {"timed out after 0.3 s"}
    assert len(result.failures) == (result.run_table.parameters > 1).sum()


def test_dask_and_a_lone_worker_serve_too():
    distributed = pytest.importorskip("distributed")
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
    with distributed.Client(
        processes=False, protocol="tcp://", n_workers=1, threads_per_worker=3, **loopback
    ) as client:
        for workers in (client, 1):
            result = ek.sample(problem(lambda u: u), asynchronous=True, workers=workers, seed=0)
            assert result.verdict.level == "verified"
            assert result.estimate == pytest.approx(0.24, abs=0.09)
