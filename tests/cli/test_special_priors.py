from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import enkal as ek
from enkal.cli.places import Places
from enkal.cli.study_file.study import StudyFile

SLOPE = 'slope = { prior = "normal", mean = 1, sd = 2 }'
FUNCTION = '[model]\nfunction = "model.py:simulate"'


def add(enkal, prior):
    enkal.edit(SLOPE, f"{SLOPE}\nextra = {{ prior = {prior} }}")


@pytest.mark.parametrize(
    ("stated", "expected"),
    [
        ('"dirichlet", size = 3', stats.dirichlet([1, 1, 1])),
        ('"dirichlet", concentrations = [1, 2.5]', stats.dirichlet([1, 2.5])),
        ('"uniform", lower = 1, upper = 9, size = 3, ordered = true', ek.Ordered(stats.uniform(1, 8), 3)),
        ('"angle", period = 360, start = -180, size = 2', ek.Angle(None, 360, -180, 2)),
        ('"angle", period = 24, mean = 23, sd = 2', ek.Angle(stats.norm(23, 2), 24)),
        ('"integer", lower = 1, upper = 4', stats.randint(1, 5)),
        ('"poisson", mean = 3, size = 2', stats.poisson([3, 3])),
        ('"categorical", values = ["a", "b"], probabilities = [1, 3]', ek.Categorical({"a": 0.25, "b": 0.75})),
        ('"lognormal", median = 2, log_sd = 1, upper = 3', ek.Truncated(stats.lognorm(1, scale=2), upper=3)),
    ],
)
def test_a_prior_is_that_of_the_library(enkal, stated, expected):
    add(enkal, stated)
    enkal.use_model(FUNCTION)
    entry = StudyFile(Places(Path("problem.toml"))).prior["extra"]
    found, wanted = (ek.Problem(None, prior=each, data=0, noise_sd=1).prior for each in (entry, expected))
    scores = np.random.default_rng(0).standard_normal((30, wanted.size))
    np.testing.assert_array_equal(found.values(scores), wanted.values(scores))


@pytest.mark.parametrize(
    ("stated", "message"),
    [
        ('"dirichlet"', "two or more fractions"),
        ('"dirichlet", concentrations = [1, 0]', "extra.concentrations: must be finite and above zero"),
        ('"angle"', "extra.period: missing"),
        ('"angle", period = 360, mean = 3', "extra.sd: missing"),
        ('"integer", lower = 1.5, upper = 4', "extra.lower: must be a whole number"),
        ('"categorical", values = ["a", "a"]', "extra: Categorical needs a list of two or more different"),
        ('"normal", mean = 0, sd = 1, ordered = true', "extra.size: missing"),
        ('"lognormal", median = 2, log_sd = 1, upper = -3', "no mass"),
    ],
)
def test_a_mistake_is_named_by_its_key(enkal, stated, message):
    add(enkal, stated)
    assert message in enkal("check").err


def test_a_program_gets_whole_numbers_without_a_point(enkal):
    add(enkal, '"integer", lower = 1, upper = 4')
    enkal.edit("{{ base }}", "{{ base }} {{ extra }}", "input.template")
    enkal.edit("{ print", "$3 !~ /^[1-4]$/ { exit 1 }\n{ print", "model.awk")
    enkal("run")
    result = ek.load("problem.results/result.npz")
    assert not result.failures
    assert set(result.samples["extra"]) <= {1, 2, 3, 4}


def test_constraints_limit_a_best_fit(enkal):
    enkal.use_model(FUNCTION)
    enkal.edit('name = "ESMDA"\nsteps = 2\nmembers = 6', 'goal = "optimize"')
    enkal.edit("[method]", "[constraints.total]\ncoefficients = { slope = 1, base = 2 }\nupper = 5\n\n[method]")
    enkal("run")
    best = ek.load("problem.results/result.npz").estimate
    assert best["slope"] + 2 * best["base"] == pytest.approx(5)
