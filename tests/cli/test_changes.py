"""A study that is edited after some of its runs were made."""

import json
import re
from pathlib import Path

import pytest
from problems import decay_problem
from processes import lines

import enkal as ek


@pytest.mark.parametrize("budget", [6, 18])
def test_a_changed_forecast_keeps_the_fit_and_is_never_mixed_with_the_old_one(enkal, budget):
    enkal("run", "--max-runs", budget)
    enkal.edit("time = 9", "time = 8")
    assert "To run only the forecasts: enkal predict" in enkal("run").out
    report = enkal.json("run")
    assert (report["runs"], list(report["summary"])) == (18, ["slope", "base"])
    assert "late" not in ek.load("problem.results/result.npz").predictions
    slope, base = (row["mean"] for row in report["summary"].values())
    assert enkal.json("predict")["summary"]["late"]["mean"] == pytest.approx(base + 16 * slope)
    enkal.edit("time = 8", "time = 9")
    assert ("late" in enkal.json("run")["summary"]) == (budget == 18)
    assert "`enkal predict --restart`" in enkal("predict").err
    assert enkal.json("predict", "--restart")["summary"]["late"]["mean"] == pytest.approx(base + 18 * slope)


def test_a_restart_sets_the_old_runs_aside(enkal):
    enkal("run")
    runs = Path("problem.store/runs.log").read_bytes()
    enkal.edit("4.1", "4.2", "data.csv")
    assert "other data" in enkal.json("status")["store"]
    assert enkal.json("run", "--restart")["runs"] == 18
    assert Path("problem.store.old-1/runs.log").read_bytes() == runs
    assert "store" not in enkal.json("status")


@pytest.mark.parametrize("model", [None, 'function = "model.py:simulate"', 'function = "v.py:f"\nvectorized = true'])
def test_a_fixed_parameter_reaches_the_model_and_is_part_of_the_study(enkal, model):
    Path("v.py").write_text("def f(p): return p['base'][:, None] + p['slope'][:, None] * [1, 2, 2.5, 6, 8]")
    if model:
        enkal.use_model(f"[model]\n{model}")
    enkal.edit("base = {", "base = 3 #")
    assert enkal.json("check")["outputs"]["level[well=A time=1]"]["model"] == pytest.approx(4)
    assert "base" not in enkal.json("run")["summary"]
    Path("echo.py").write_text("def f(p): return p['base']")
    Path("echo.toml").write_text('[model]\nfunction = "echo.py:f"')
    assert enkal.json("predict", "echo.toml")["summary"]["output"]["mean"] == 3
    enkal.edit("base = 3", "base = 4")
    assert "other value of base" in enkal("run").err


def test_status_reads_a_store_that_python_made(enkal):
    ek.sample(decay_problem(), ek.ESMDA(2), members=8, max_runs=8, store="study")
    assert "8 runs so far" in (out := enkal("status", "study").out)
    assert "repeat the call that made it" in out
    assert "is a store" in enkal("run", "study").err


def by_default_method(enkal):
    enkal.edit('name = "ESMDA"\nsteps = 2\nmembers = 6\n', "")
    enkal.edit('["awk", "-f", "model.awk", "input.txt"]', '["sh", "model.sh"]\nfiles = ["model.awk"]')
    Path("factor").write_text("1")  # no digest sees it
    scaled = f"awk -v k=$(cat {Path.cwd()}/factor) '{{ print k * $1, $2 }}' OFMT=%.17g input.txt"
    Path("model.sh").write_text(f"echo >> {Path.cwd()}/calls; {scaled} | awk -f model.awk")


EDITS = {
    "a value": ("4.1", "4.6", "data.csv"),
    "a row dropped": ("B,1,5.2,0.5\n", "", "data.csv"),
    "a gap filled": ("B,3,,", "B,3,8.8,0.5", "data.csv"),
    "a forecast measured": ("B,3,,\n", "B,3,,\nB,9,21,0.5\n", "data.csv"),
    "the noise": ("noise_sd = 0.5", 'noise_sd = 0.3\ngroup = "well"'),
    "a prior": ("upper = 10", "upper = 4"),
}


@pytest.mark.parametrize("edit", EDITS)
def test_after_an_edit_run_says_what_changed_keeps_the_results_and_starts_from_the_stored_runs(enkal, edit):
    by_default_method(enkal)
    first = enkal.json("run")
    enkal.edit(*EDITS[edit])
    assert "go on from its runs with `enkal run`" in enkal.json("status")["store"]
    Path("calls").write_text("")
    assert re.search(r"Changed since the last run: .*(data|noise|prior).* starts from \d+ stored", enkal("run").err)
    calls, reused = len(lines(Path("calls"))), enkal.json("run")
    assert json.loads(Path("problem.results.old-1/summary.json").read_text())["summary"] == first["summary"]
    fresh = enkal.json("run", "--restart")
    assert (reused["verdict"], calls) == ("verified", reused["runs"] + 1)
    assert reused["runs"] < fresh["runs"]
    for name, row in fresh["summary"].items():
        assert reused["summary"][name]["mean"] == pytest.approx(row["mean"], abs=0.2 * row["sd"])


def test_data_that_no_run_gave_start_afresh(enkal):
    enkal("run")
    enkal.edit("A,2.5,5.4", "A,3.5,6.4", "data.csv")
    assert re.search(r"starts afresh, as none of the runs .* gave level\[.*3.5", enkal("run").err)
    assert Path("problem.store.old-1").exists()


def test_an_edit_beside_a_changed_model_is_refused_and_all_is_put_back(enkal):
    by_default_method(enkal)
    enkal("run")
    before = Path("problem.store/runs.log").read_bytes(), Path("problem.results/summary.json").read_bytes()
    enkal.edit("4.1", "4.6", "data.csv")
    script = Path("model.sh").read_text()
    Path("model.sh").write_text(f"{script}\n")
    assert "other data and file model.sh" in enkal("run").err
    Path("model.sh").write_text(script)
    Path("factor").write_text("2")
    assert re.search(r"runs of another model.*`enkal run --restart`", enkal("run").err)
    assert (Path("problem.store/runs.log").read_bytes(), Path("problem.results/summary.json").read_bytes()) == before
    assert not list(Path().glob("*.old-*"))
