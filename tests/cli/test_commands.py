import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest
from processes import lines, python, wait_until
from scipy import stats

import enkal as ek

FUNCTION = '[model]\nfunction = "model.py:simulate"'


def draws(folder="problem.results"):
    return np.loadtxt(Path(folder, "draws.csv"), delimiter=",", skiprows=1)


def in_python(solve=ek.sample, method=None, **options):
    def forward(p):
        return p["base"] + p["slope"] * np.array([1, 2, 2.5, 6, 8])

    prior = {"slope": stats.norm(1, 2), "base": stats.uniform(0, 10)}
    problem = ek.Problem(forward, prior=prior, data=[4.1, 5.2, 5.4, np.nan, 10.9], noise_sd=0.5)
    return solve(problem, method or ek.ESMDA(2), members=6, seed=0, **options)


@pytest.mark.parametrize("model", [None, FUNCTION])
def test_run_gives_what_python_gives_from_any_folder(enkal, model, tmp_path, monkeypatch):
    if model:
        enkal.use_model(model)
    monkeypatch.chdir(tmp_path.parent)
    report, expected = enkal.json("run", tmp_path, "--workers", 2), in_python()
    monkeypatch.chdir(tmp_path)
    slope, base = expected.samples.values()
    np.testing.assert_allclose(draws(), np.c_[slope, base, base + 18 * slope], rtol=1e-12)
    assert report["summary"]["slope"]["mean"] == pytest.approx(slope.mean())
    assert (report["runs"], report["verdict"]) == (18, expected.verdict.level)
    assert [row["name"] for row in enkal.rows("problem.results/summary.csv")] == ["slope", "base", "late"]
    fit = enkal.rows("problem.results/fit.csv")[4]
    assert list(fit.values())[:4] == ["level[well=B time=4]", "B", "4.0", "10.9"]
    gap = enkal.rows("problem.results/fit.csv")[3]
    assert (gap["data"], float(gap["mean"])) == ("", pytest.approx((base + 6 * slope).mean()))
    assert float(fit["mean"]) == pytest.approx((base + 8 * slope).mean())
    assert "Verdict:" in enkal("run").out


def test_groups_change_only_the_noise(enkal):
    enkal.edit("noise_sd = 0.5", 'group = "well"\nnoise_sd = "error"\nnoise_sd_by_group = { a = 0.5 }')
    enkal.edit("steps = 2", 'steps = 2\nupdate = "square-root"')
    report = enkal.json("run")
    expected = in_python(method=ek.ESMDA(2, "square-root"))
    assert list(report["fit"]["rmse"]) == ["level_A", "level_B"]
    np.testing.assert_allclose(draws()[:, 0], expected.samples["slope"], rtol=1e-8)
    fitted = [float(row["mean"]) for row in enkal.rows("problem.results/fit.csv") if row["data"]]
    np.testing.assert_allclose(fitted, expected.predictions.mean(axis=0)[[0, 1, 2, 4]], rtol=1e-8)


def test_a_best_fit_by_a_named_method_with_a_nested_part(enkal):
    enkal.use_model(FUNCTION)
    enkal.edit('"ESMDA"\nsteps = 2', '"eki"\nregularization = 0\nstep_size = { name = "Growing", factor = 3 }')
    expected = in_python(ek.optimize, ek.EKI(step_size=ek.Growing(factor=3)), regularization=0)
    best = {name: row["estimate"] for name, row in enkal.json("run")["summary"].items()}
    slope, base = expected.estimate.values()
    assert best == pytest.approx({"slope": slope, "base": base, "late": base + 18 * slope}, rel=1e-4)
    assert float(enkal.rows("problem.results/fit.csv")[0]["model"]) == pytest.approx(base + slope, rel=1e-4)


def test_the_default_best_fit_keeps_to_bounds(enkal):
    enkal.edit("sd = 2", "sd = 2, bounds = [-inf, 0.5]")
    enkal.edit('name = "ESMDA"\nsteps = 2\nmembers = 6', 'goal = "optimize"\nregularization = 0')
    best = {name: row["estimate"] for name, row in enkal.json("run")["summary"].items()}
    base = np.mean([4.1, 5.2, 5.4, 10.9] - 0.5 * np.array([1, 2, 2.5, 8]))
    assert best == pytest.approx({"slope": 0.5, "base": base, "late": base + 9}, rel=1e-3)


def test_a_budget_makes_the_result_unreliable_until_it_is_raised(enkal):
    assert enkal.json("status")["state"] == "not started"
    assert enkal("run", "--max-runs", 6).status == 3
    assert enkal.json("status")["state"] == "out of runs"
    enkal("run")
    np.testing.assert_allclose(draws()[:, 0], in_python().samples["slope"], rtol=1e-12)
    assert "finished" in enkal("status").out
    assert "store" not in enkal.json("check")
    enkal.edit("4.1", "4.2", "data.csv")
    status, _, message = enkal("ask")
    assert (status, "other data" in message) == (2, True)
    assert "other data" in enkal("check").out


def test_a_model_that_always_fails_says_why_and_can_be_mended(enkal):
    enkal.edit("{ print", '{ print "no licence" > "/dev/stderr"; exit 7; print', "model.awk")
    for command in ("check", "run"):
        status, _, message = enkal(command)
        assert status == 1
        assert "exited with status 7" in message
        assert "no licence" in message
    enkal.edit("exit 7;", "if ($1 < -0.5) exit 7;", "model.awk")
    failed = enkal.json("run")["failed"]
    assert len(enkal.rows("problem.results/failures.csv")) == failed == enkal.json("status")["failed"] > 0


@pytest.mark.parametrize("model", [None, FUNCTION])
def test_check_shows_outputs_beside_the_data_and_makes_no_store(enkal, model):
    if model:
        enkal.use_model(model)
    report = enkal.json("check")
    assert report["outputs"]["level[well=A time=2.5]"] == pytest.approx({"data": 5.4, "model": 7.5})
    assert report["forecasts"] == pytest.approx({"late": 23})
    assert not Path("problem.store").exists()


def test_check_finds_a_forecast_that_cannot_be_read(enkal):
    enkal.edit("time = 9", "time = 99")
    status, out, _ = enkal("check")
    assert (status, "no row with well = B, time = 99" in out) == (1, True)


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL], ids=lambda how: how.name)
def test_status_watches_a_running_study_which_then_survives_a_signal(enkal, tmp_path, how):
    wait = f"echo >> {tmp_path}/calls; while [ $(wc -l < {tmp_path}/calls) -gt 8 ] && [ ! -e {tmp_path}/go ]"
    Path("slow.sh").write_text(f"{wait}; do sleep 0.02; done; awk -f model.awk input.txt")
    enkal.edit('"awk", "-f", "model.awk", "input.txt"]', '"sh", "slow.sh"]\nfiles = ["model.awk"]')
    with python("-m", "enkal", "run", stderr=subprocess.PIPE, text=True) as process:
        try:
            wait_until(lambda: len(lines(tmp_path / "calls")) == 9)
            report, second = enkal.json("status"), enkal("run")
        finally:
            process.send_signal(how)
        assert "Traceback" not in process.stderr.read()
    Path("go").touch()
    assert process.returncode == (143 if how == signal.SIGTERM else -9)
    seen = [report[key] for key in ("state", "runs", "round", "round_finished", "folders_running")]
    assert seen == ["running", 8, 2, 2, 1]
    assert (second.status, "in use" in second.err) == (2, True)
    assert enkal.json("status")["state"] == "stopped"
    enkal("run")
    np.testing.assert_allclose(draws()[:, 0], in_python().samples["slope"], rtol=1e-12)
    assert len(lines(tmp_path / "calls")) == 18 + 1 + (how == signal.SIGTERM)  # one is the check of the model


def test_predict_runs_a_scenario_over_the_draws(enkal):
    Path("wet.toml").write_text('[model]\ncommand = ["echo", "{{ 2 * slope }}"]\n[forecasts]\n')
    enkal.edit("[forecasts]\n", '[forecasts]\ntwice = { file = "stdout.txt", column = 1 }', "wet.toml")
    assert "no result yet" in enkal("predict", "wet.toml").err
    enkal("run")
    assert enkal.json("predict", "problem.toml", "wet.toml", "--draws", 4)["draws"] == 4
    draw, slope, _, twice = draws("wet.results").T
    np.testing.assert_equal([slope, twice], [draws()[draw.astype(int), 0], 2 * slope])
    Path("dry.toml").write_text('[model]\nfunction = "dry.py:f"')
    Path("dry.py").write_text(f"def f(p):\n    assert p['slope'] > {slope.min()}\n    return 1")
    assert "runs failed" in enkal("predict", "dry.toml").out
    assert enkal.rows("dry.results/summary.csv")[0]["mean"] == "1.0"
    assert "AssertionError" in enkal.rows("dry.results/failures.csv")[0]["reason"]


def test_names_stay_text(enkal):
    enkal.use_model("")
    enkal.edit("slope =", '"=1+1, \\"x\\"" =')
    enkal.edit("[data.level]", '[data."@../up"]\ncolumn = "level"')
    header = list(enkal.rows(enkal.json("ask")["file"])[0])
    assert header[1:4] == ['\'=1+1, "x"', "base", "'@../up[well=A time=1]"]
    assert enkal.json("tell", "problem.round-1.csv")["taken"] == 0


def test_init_overwrites_nothing_and_its_model_matches_its_data(enkal):
    assert "already has problem.toml" in enkal("init", ".").err
    assert enkal("init", "new study").status == 0
    outputs = enkal.json("check", "new study")["outputs"].values()
    assert max(abs(output["data"] - output["model"]) for output in outputs) < 5


def test_help_loads_nothing_heavy():
    code = "import sys; from enkal.cli.main import parser; parser().format_help(); sys.exit('numpy' in sys.modules)"
    assert python("-c", code).wait() == 0
