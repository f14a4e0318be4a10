"""Noise in a study file gives the likelihood that it names."""

from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from enkal.cli.places import Places
from enkal.cli.study_file.study import StudyFile

DATA = "well,time,level,n,w\nA,1,4,10,2\nB,1,5,10,1\nA,2.5,6,20,0.5\nB,3,,,\nB,4,11,20,4\n"
LEVELS, OBSERVED = np.array([4, 5, 6, 11]), [0, 1, 2, 4]
WEIGHTS, TRIALS = np.array([2, 1, 0.5, 4]), np.array([10, 10, 20, 20])
UNKNOWN = '{ prior = "lognormal", median = 2, log_sd = 1 }'


def problem(enkal, noise, data=DATA):
    Path("data.csv").write_text(data)
    enkal.edit("noise_sd = 0.5", noise)
    enkal.edit('name = "ESMDA"\nsteps = 2\nmembers = 6', "")
    return StudyFile(Places(Path("problem.toml").absolute())).problem


def assert_likelihood(found, log_density):
    """Up to a constant, with any unknowns at their priors' medians."""
    outputs = np.array([[0.3, 0.5, 0.4, 0.9, 0.6], [0.5, 0.4, 0.2, 0.1, 0.7]])
    logs = found.likelihood.log(outputs, np.zeros((2, found.likelihood.free)))
    expected = [np.sum(log_density(row)) for row in outputs[:, OBSERVED]]
    assert logs[1] - logs[0] == pytest.approx(expected[1] - expected[0])


@pytest.mark.parametrize(
    ("noise", "log_density", "unknowns"),
    [
        ('noise = "Poisson"', lambda m: stats.poisson.logpmf(LEVELS, m), []),
        ('noise = "negative binomial"', lambda m: stats.nbinom.logpmf(LEVELS, 10, 10 / (10 + m)), ["dispersion"]),
        ('noise = { name = "binomial", trials = "n" }', lambda m: stats.binom.logpmf(LEVELS, TRIALS, m), []),
        ('noise = { name = "lognormal", log_sd = 0.5 }', lambda m: stats.lognorm.logpdf(LEVELS, 0.5, 0, m), []),
        (
            f'noise = {{ name = "student-t", spread = {UNKNOWN} }}',
            lambda m: stats.t.logpdf(LEVELS, 4, m, 2),
            ["spread"],
        ),
        ('noise = { name = "laplace", spread = "w" }', lambda m: stats.laplace.logpdf(LEVELS, m, WEIGHTS), []),
        ('noise = { name = "gaussian", sd = 1, share = "5%" }', lambda m: stats.norm.logpdf(LEVELS, m, 1 + m / 20), []),
        (f"noise_sd = 3\nscale = {UNKNOWN}\noffset = 1", lambda m: stats.norm.logpdf(LEVELS, 2 * m + 1, 3), ["scale"]),
        ('weights = "w"', lambda m: stats.norm.logpdf(LEVELS, m, 1 / WEIGHTS), []),
        (f'weights = "w"\nnoise_sd = {UNKNOWN}', lambda m: stats.norm.logpdf(LEVELS, m, 2 / WEIGHTS), ["sd"]),
    ],
)
def test_each_short_name_means_its_distribution(enkal, noise, log_density, unknowns):
    found = problem(enkal, noise)
    assert list(found.likelihood.unknowns) == unknowns
    assert_likelihood(found, log_density)


def test_errors_are_correlated_along_the_time_key_within_each_well(enkal):
    found = problem(enkal, 'noise = { name = "autocorrelated", sd = 2, correlation = 0.6 }')
    covariance, median_step = np.eye(4), 2.25
    covariance[[0, 2, 1, 3], [2, 0, 3, 1]] = 0.6 ** (np.array([1.5, 1.5, 3, 3]) / median_step)
    assert_likelihood(found, lambda m: stats.multivariate_normal.logpdf(LEVELS, m, 4 * covariance))


def test_cells_with_a_sign_are_limits(enkal):
    text = "well;time;level\nA;1;<0,5\nB;1;5\nA;2,5;\u2265 6\nB;3;<LOD\nB;4;11\n"
    found = problem(enkal, 'noise_sd = 2\nno_data = "<LOD"\ngroup = "well"', text)
    assert found.observations.sides.tolist() == [-1, 1, 0, 0, 0]
    assert found.observations.values.tolist() == [0.5, 6, 5, 11]
    report = enkal.json("check")
    assert report["outputs"]["level[well=A time=1]"] == {"data": 0.5, "model": pytest.approx(6), "limit": "<"}
    assert ">6" in enkal("check").out


def test_a_weight_of_zero_leaves_a_datum_out(enkal):
    assert problem(enkal, 'weights = "w"', DATA.replace("20,4", "20,0")).observations.values.tolist() == [4, 5, 6]


@pytest.mark.parametrize("name", ["bare.txt", "bare.npy", "named.csv", "named.cov"])
def test_a_covariance_comes_from_a_file(enkal, name):
    covariance, order = np.diag([1.0, 2, 3, 4, 5]) + 0.5, [4, 2, 0, 1, 3]
    names, shuffled = [f"o{at}" for at in order], covariance[np.ix_(order, order)].astype(str)
    np.savetxt("bare.txt", covariance)
    np.save("bare.npy", covariance)
    Path("named.csv").write_text("\n".join(map(",".join, [["", *names], *np.c_[names, shuffled]])))
    Path("named.cov").write_text("\n".join(["5 5 1", *map(" ".join, shuffled), "* row and column names", *names]))
    enkal.edit('["well", "time"]', '["id"]')
    found = problem(enkal, f'noise_cov = "{name}"', "id,level\nO0,4\nO1,5\nO2,6\nO3,\nO4,11\n")
    assert_likelihood(found, lambda m: stats.multivariate_normal.logpdf(LEVELS, m, covariance[OBSERVED][:, OBSERVED]))


@pytest.mark.parametrize(
    ("noise", "message"),
    [
        ('noise = "poison"', "data.level.noise.name: 'poison' is unknown. Did you mean 'poisson'?"),
        ('noise = "binomial"', "data.level.noise.trials: missing"),
        ('noise = "gaussian"', "needs sd, share or both"),
        ('noise = { name = "laplace", sd = 1 }', "data.level.noise.sd: unknown key"),
        ('noise = { name = "laplace", spread = -1 }', "noise.spread: cannot be negative"),
        ('noise = { name = "autocorrelated", sd = 1, times = "well" }', "noise.times: must name the key"),
        ('noise = "poisson"\nnoise_sd = 1', "noise_sd: does not go with noise"),
        ('noise = "poisson"', "level[well=A, time=1]"),
        ('noise_cov = "input.template"', "data.level.noise_cov: input.template"),
        ('weights = "level"\ngroup = "well"\nnoise_cov = "data.csv"', "does not go with noise_cov"),
    ],
)
def test_a_mistake_in_the_noise_names_its_key(enkal, noise, message):
    enkal.edit("noise_sd = 0.5", noise)
    assert message in enkal.json("check", "--no-run")["error"]


def test_counts_with_a_limit_are_fitted_and_reported(enkal):
    enkal.use_model('[model]\nfunction = "model.py:simulate"')
    enkal.edit('"normal", mean = 1, sd = 2', '"lognormal", median = 1, log_sd = 0.5')
    problem(enkal, 'noise = "poisson"', DATA.replace("A,1,4", "A,1,<4").replace("B,3,", "B,3,9"))
    assert enkal.json("run")["verdict"] == "verified"
    assert enkal("report").status == 0


def test_a_labelled_output_is_matched_by_its_keys_also_in_groups(enkal):
    Path("model.py").write_text(
        "import pandas\ndef simulate(p):\n"
        "    rows = pandas.read_csv('data.csv').set_index(['well', 'time'])[::-1]\n"
        "    return rows['level'].fillna(0) + p['slope'] + p['base']"
    )
    enkal.use_model('[model]\nfunction = "model.py:simulate"')
    enkal.edit("noise_sd = 0.5", 'noise_sd = 0.5\ngroup = "well"')
    outputs = [each for each in enkal.json("check")["outputs"].values() if each["data"]]
    assert [each["model"] - each["data"] for each in outputs] == pytest.approx([6] * 4)
