"""Every command, on a control file whose model is linear."""

import subprocess
from pathlib import Path

import numpy as np
import pytest

import enkal as ek


def exact(case, design=(), data=()):
    """The posterior's mean and covariance, with further weighted rows of data."""
    rows = np.vstack([case.design * case.weights[:, None], np.diag(1 / case.sd), *design])
    covariance = np.linalg.inv(rows.T @ rows)
    return covariance @ rows.T @ np.r_[case.data * case.weights, case.mean / case.sd, data], covariance


def best_fit(case):
    assert case("run", "case.pst", "--goal", "optimize").status == 0
    return [case.table("par")[name][0] for name in ("base", "slope")]


def test_check_gives_phi_at_the_initial_values(case):
    found = case.json("check", "case.pst")
    assert found["phi"] == pytest.approx(np.sum(np.square(case.weights * (case.data - case.design @ case.mean))))
    assert found["forecasts"] == {"h9": 11}
    assert found["outputs"]["h2"] == {"data": 5.2, "model": 4}
    assert case("check", "case.pst").out.count("ies_lambda_mults") == 1
    assert sorted(path.name for path in Path().iterdir() if "model." in path.name) == [
        "model.awk",
        "model.ins",
        "model.tpl",
    ]


def test_run_gives_the_posterior_and_real_runs_of_it(case):
    case.add("* prior information\npi1 1.0 * base - 2.0 * slope = 0.5 3.0 pr")
    outcome = case("run", "case.pst")
    assert outcome.status == 0
    assert (outcome.out + outcome.err).count("ies_lambda_mults") == 1
    mean, covariance = exact(case, [[3, -6]], [1.5])
    draws = np.column_stack([ek.load("case.results/result.npz").samples[name] for name in ("base", "slope")])
    error = 4 * np.sqrt(np.diagonal(covariance) / min(len(draws), 400))
    assert (np.abs(draws.mean(axis=0) - mean) < error).all()
    assert (np.abs(draws.mean(axis=0) - exact(case)[0]) > error).all()
    parameters, outputs = case.table("par"), case.table("obs")
    assert list(parameters) == ["base", "slope", "gain", "twin"]
    assert list(outputs) == [
        "h1",
        "h2",
        "h3",
        "h4",
        "h5",
        "h9",
    ]
    assert outputs["h9"] == pytest.approx(parameters["base"] + 9 * parameters["slope"], rel=1e-12)
    assert len(outputs["h9"]) == 40
    assert case.table("phi")["pr"] == pytest.approx(9 * (parameters["base"] - 2 * parameters["slope"] - 0.5) ** 2)

    Path("notes.txt").write_text("A file that comes later is no part of the model.")
    assert case("run", "case.pst").status == 0
    assert np.array_equal(case.table("obs")["h9"], outputs["h9"])
    assert case.json("status", "case.pst")["state"] == "finished"
    assert case("report", "case.pst").status == 0

    Path("dry.pst").write_text(Path("case.pst").read_text().replace("fixed factor   3.0", "fixed factor   1.0"))
    assert case.json("check", "case.pst", "dry.pst")["forecasts"]["h9"] == 9
    assert case("predict", "case.pst", "dry.pst", "--draws", 5).status == 0
    table = np.genfromtxt("dry.results/draws.csv", delimiter=",", names=True)
    assert table["h9"] == pytest.approx(9 * table["slope"])

    case.edit("/ 3", "/ 3.5", "model.awk")
    assert "file model.awk" in case("run", "case.pst").err


def test_the_budget_includes_the_realisations(case):
    case.edit("> model.out", f"> model.out; echo >> {Path('runs.log').absolute()}")
    case("run", "case.pst", "--max-runs", 60)
    assert len(case.table("obs")["h1"]) < Path("runs.log").stat().st_size <= 60


def test_a_budget_that_is_too_small_is_explained_at_the_start(case):
    case.write(**{"case.toml": '[pest]\nfile = "case.pst"\n[method]\nname = "ESMDA"\nmembers = 10\n'})
    status, out, err = case("run", "case.toml", "--max-runs", 15)
    assert status == 3
    assert "Of the 15 runs, 3 are kept for the ensemble files, which leaves the method a budget of 12." in err
    assert "The budget of 12 runs" in out
    assert "only 1 round of 10 runs" in err
    assert "allows only" not in case("run", "case.toml", "--max-runs", 50, "--restart").err


def test_a_best_fit_is_least_squares_with_pests_files(case):
    expected = np.linalg.lstsq(case.design * case.weights[:, None], case.data * case.weights)[0]
    assert best_fit(case) == pytest.approx(expected, rel=1e-4)
    first, *rows = (line.split() for line in Path("case.results/case.par").read_text().splitlines())
    assert first == ["double", "point"]
    assert rows[2][0] == "gain"
    assert list(map(float, rows[2][1:])) == [3, 0.5, -0.5]
    name, group, *numbers = Path("case.results/case.res").read_text().splitlines()[1].split()
    measured, modelled, residual, weight = map(float, numbers)
    assert (name, group, measured, residual, weight) == ("h1", "early", 4.1, measured - modelled, 2)
    assert case.json("run", "case.pst")["goal"] == "best fit"


def test_a_best_fit_can_lie_on_a_bound(case):
    case.edit("1.0  -9.0  11.0", "1.0  -9.0  1.2")
    assert best_fit(case)[1] == pytest.approx(1.2)


def test_a_best_fit_within_bounds_that_say_nothing(case):
    case.edit("1.0  -9.0  11.0", "1.0  -1e10 1e10")
    case.edit("base  none  relative 2.0  -18.0 22.0", "base log factor 2.0 1e-10 1e10")
    case.edit("++par_sigma_range(20)\n", "")
    case.edit("/ 3 * t", "/ 3 * t + 0.01 * $2 * $2", "model.awk")
    base, slope = np.linalg.lstsq(case.design * case.weights[:, None], case.data * case.weights)[0]
    assert best_fit(case) == pytest.approx([base - 0.01 * slope**2, slope], rel=1e-3)


def test_only_an_inequality_that_is_broken_pulls_a_best_fit(case):
    case.edit("h4 8.6  1.0 late", "h4 9.2  1.0 less_than")
    case.edit("h5 10.1 1.0 late", "h5 11.0 1.0 greater_than")
    weights, data = case.weights * [1, 1, 1, 0, 1], np.r_[case.data[:4], 11]
    assert best_fit(case) == pytest.approx(np.linalg.lstsq(case.design * weights[:, None], data * weights)[0], rel=1e-3)


def test_a_best_fit_can_include_the_prior(case):
    case.add("++glm_normal_form(prior)")
    assert best_fit(case) == pytest.approx(exact(case)[0], rel=1e-4)


def test_regularization_mode_reaches_its_target_as_near_the_preferred_values_as_it_can(case):
    case.edit("estimation", "regularisation")
    case.add("* prior information\np1 1.0 * base = 1.0 1.0 regul_a\np2 1.0 * slope = 1.0 3.0 regul_a")
    case.add("* regularisation\n6.0 6.3\n1.0 1e-10 1e10\n1.3 1e-2")
    fit = np.array(best_fit(case))
    residuals = case.weights * (case.data - case.design @ fit)
    assert residuals @ residuals == pytest.approx(6, rel=0.01)
    pulls = (case.design.T @ (case.weights * residuals)) / ([1, 9] * (fit - 1))
    assert pulls[0] == pytest.approx(pulls[1], rel=0.01)


@pytest.mark.filterwarnings("ignore")
def test_pyemu_reads_the_results(case, pyemu):
    case.edit(" ies_lambda_mults(0.1, 1)", "")
    fit, theirs = best_fit(case), pyemu.Pst("case.pst", resfile="case.results/case.res")
    assert theirs.phi == pytest.approx(case.table("phi")["phi"][0])
    assert pyemu.pst_utils.read_parfile("case.results/case.par").parval1["slope"] == pytest.approx(fit[1], rel=1e-14)
    ensemble = pyemu.ObservationEnsemble.from_csv(theirs, "case.results/case.obs.csv")
    assert ensemble.phi_vector["base"] == pytest.approx(theirs.phi)


def test_a_set_up_from_windows_with_several_commands(case):
    case.write(**{"bin/Model.sh": "#!/bin/sh\nawk -f model.awk In/model.in > raw.out", "In/model.in": "stale"})
    Path("bin/Model.sh").chmod(0o755)
    case.edit("awk -f model.awk model.in > model.out", 'BIN\\model.sh > nul\ncp raw.out "Model.OUT"')
    case.edit("model.tpl model.in", "MODEL.TPL in\\model.in")
    assert case.json("check", "case.pst")["forecasts"] == {"h9": 11}
    assert Path("In/model.in").read_text() == "stale"


def test_the_model_may_lie_beside_the_control_files_folder(case):
    case.edit("awk -f model.awk model.in > model.out", "awk -f ..\\model.awk ..\\work\\model.in > ..\\work\\model.out")
    case.edit(
        "model.tpl model.in\nmodel.ins model.out", "../model.tpl ../work/model.in\n../model.ins ../work/model.out"
    )
    case.write(**{"pest/case.pst": Path("case.pst").read_text(), "work/notes": ""})
    assert case.json("check", "pest/case.pst")["forecasts"] == {"h9": 11}
    assert not Path("work/model.out").exists()


@pytest.mark.parametrize(
    ("command", "status", "message"),
    [
        ("model.bat", 2, "line 30: model.bat is a batch file for Windows"),
        ("nowhere.exe", 2, "line 30: the program 'nowhere' is neither in"),
        ("model.awk", 2, "line 30: model.awk is not executable"),
        ("false\nawk -f model.awk model.in > model.out", 1, "exited with status 1"),
        ("true", 1, "model.out was not written"),
    ],
)
def test_a_command_that_cannot_work(case, command, status, message):
    case.write(**{"model.bat": "model.exe", "model.out": "time head\n" + "1 1\n" * 9})
    case.edit("awk -f model.awk model.in > model.out", command)
    outcome = case("check", "case.pst")
    assert outcome.status == status
    assert message in outcome.err


def test_a_job_array(case):
    case.write(**{"case.toml": 'pest.file = "case.pst"\nmethod = { name = "ESMDA", steps = 1, members = 4 }'})
    for _ in range(2):
        asked = case.json("ask", "case.toml", "--folders")
        for task in [subprocess.Popen(["sh", asked["script"], str(task + 1)]) for task in range(asked["tasks"])]:
            assert task.wait() == 0
        told = case.json("tell", "case.toml")
    assert told["done"]
    assert len(case.table("obs")["h9"]) == 4


def test_a_rule_fails_a_run_that_exits_well(case):
    case.write(**{"case.toml": 'pest.file = "case.pst"\nmodel.fail_if = [{ file = "model.out", contains = "head" }]'})
    assert case("check", "case.toml").status == 1
