import re
import runpy
import sys

import matplotlib.pyplot as plt
import numpy as np
import pytest
from example_scripts import EXAMPLES, example

import enkal as ek


def fits_best_at_the_priors_weight(number):
    errors = [number(f"{name}: .*error") for name in ("too little", "too much", "the prior's own", "Morozov's rule")]
    assert max(errors[2:]) < min(errors[:2])
    assert number("Morozov's rule: .*chi-square") == 15


def fits_only_with_inflation(number):
    plain, weak, strong = (number(f"inflation {name}: mean squared residual") for name in ("none", "3/4", "1/2"))
    assert strong < weak < plain
    assert strong < 1e-4 * plain


def reaches_the_bounded_minimum_only_when_transformed(number):
    assert abs(number("transformed:")) < 0.001 < 1 < number("projected:")


def does_better_with_an_adapted_weight(number):
    for kappa in (50, 0.04):
        adapted, fixed, none = (number(f"kappa {kappa}, {name}: .*error") for name in ("bilevel", "fixed", "none"))
        assert adapted < fixed < none


def keeps_the_valley_empty_only_if_localised(number):
    for name in ("ALDI", "Fokker-Planck"):
        assert number(f"{name}, localised: .*mode,") < 10 < number(f"{name}, gradient-free: .*mode,")
    assert number("default sampler:") > 45


def tracks_best_with_an_ensemble(number):
    assert number("EnKF: .*error") < number("3DVAR: .*error") < 1 < number("free run: .*error")


def covers_the_truth_only_if_localised(number):
    assert number("localised: error") < number("no localisation: error")
    assert number("no localisation: .*truth at") < 60 < 80 < number("localised: .*truth at")


def finds_the_clearance(number):
    assert number("\nclearance") == pytest.approx(6.8, abs=0.1)
    assert number("Verdict: verified\n- Checked against") > 0


def finds_the_infection_rate(number):
    assert number("\nbeta") == pytest.approx(1.73, abs=0.02)


def fits_the_tanks_voltages(number):
    assert 0 < number("chi-square") < 3 * 2356
    assert set(np.unique(np.load("image.npy"))) == {0, 1, 2}


def smooths_better_with_the_learned_weight(number):
    assert number("learned: mean squared error") < number("first guess: mean squared error") / 2


def finds_the_conductivity_without_a_solver(number):
    assert max(number(f"Temperature {name}: .*off by") for name in ("on a grid", "as a network")) < 0.1


QUICK = {
    "calibrate_ode_in_parallel": finds_the_clearance,
    "choose_regularization": fits_best_at_the_priors_weight,
    "fit_within_bounds": reaches_the_bounded_minimum_only_when_transformed,
    "influenza": finds_the_infection_rate,
    "map_an_aquifer": covers_the_truth_only_if_localised,
    "track_lorenz_chaos": tracks_best_with_an_ensemble,
}
SLOW = {
    "adapt_regularization": does_better_with_an_adapted_weight,
    "eit_tank": fits_the_tanks_voltages,
    "inflate_against_collapse": fits_only_with_inflation,
    "learn_regularization": smooths_better_with_the_learned_weight,
    "one_shot_inversion": finds_the_conductivity_without_a_solver,
    "sample_two_modes": keeps_the_valley_empty_only_if_localised,
}


def test_every_script_is_checked_and_in_the_gallery():
    page = (EXAMPLES.parent / "docs" / "examples.md").read_text("utf-8")
    for script in EXAMPLES.glob("*.py"):
        assert script.stem in QUICK | SLOW
        assert f"`{script.name}`" in page


@pytest.mark.parametrize("name", [*QUICK, *(pytest.param(name, marks=pytest.mark.paper) for name in SLOW)])
def test_a_script_prints_its_finding_and_draws_it(name, request, tmp_path, monkeypatch, capsys):
    arguments = []
    if name == "eit_tank":
        folder = request.getfixturevalue("data_folder") / "ktc2023"
        arguments = [str(folder / "ref.mat"), str(folder / "training/data1.mat"), "image.npy", "--plot"]
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.argv", [f"{name}.py", *arguments, "figure.png"])
    runpy.run_path(EXAMPLES / f"{name}.py", run_name="__main__")
    plt.close("all")
    printed = capsys.readouterr().out
    (QUICK | SLOW)[name](lambda before: float(re.search(rf"{before} +(-?[\d.]+(e[+-]\d+)?)", printed)[1]))
    colours = plt.imread("figure.png")[..., :3]
    assert colours.shape[1] >= 900
    assert np.mean(np.ptp(colours, axis=2) > 0.2) > 0.002  # axes and labels alone are grey


def test_the_influenza_example_prints_its_summaries_without_matplotlib(capsys, monkeypatch):
    monkeypatch.setattr("sys.argv", ["influenza.py"])
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    runpy.run_path(EXAMPLES / "influenza.py", run_name="__main__")
    assert capsys.readouterr().out.count("Verdict:") == 2


@pytest.mark.parametrize("seed", range(5))
def test_eki_finds_the_published_influenza_fit(seed):
    outbreak = example("influenza")
    problem = ek.Problem(outbreak.simulate, prior=outbreak.PRIOR, data={"in_bed": outbreak.IN_BED}, noise_sd=18)
    result = ek.optimize(problem, ek.EKI(), regularization=0, seed=seed)
    assert result.estimate == pytest.approx({"beta": 1.669, "gamma": 0.443}, rel=0.005)
    assert result.verdict.level == "verified"


def test_the_influenza_counts_are_the_published_ones(data_folder):
    counts = np.loadtxt(data_folder / "influenza_1978/influenza_1978.csv", delimiter=",", skiprows=1, usecols=1)
    np.testing.assert_equal(example("influenza").IN_BED, counts)
