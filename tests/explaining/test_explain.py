"""On a linear model with Gaussian priors, every figure of an explanation has a closed form."""

import numpy as np
import pytest
from scipy import stats

import enkal as ek
from enkal.explaining.worth.emulated import Emulation

SLOPES = np.array([[1, 1, 0], [2, 2, 0], [1, -0.5, 0], [0.5, -1, 0]], float)
DATA, NOISE = np.array([1.0, 2.3, -0.4, -0.9]), 0.3
FORECAST, NEXT = np.array([1, -1, 0.2]), np.array([0, 1, 1])
KEYS = {"sum": [0, 1], "gap": [2, 3]}


def linear(x):
    return {key: x @ SLOPES[rows].T for key, rows in KEYS.items()} | {"peak": x @ FORECAST, "next": x @ NEXT}


def exact(slopes, data, direction, noise=NOISE):
    """The posterior mean and sd of `direction @ x`, under a standard normal prior."""
    weights = np.linalg.solve(slopes @ slopes.T + np.eye(len(data)) * np.square(noise), slopes @ direction)
    return weights @ data, np.sqrt(direction @ direction - weights @ slopes @ direction)


def without(slopes, data, direction, dropped):
    mean, sd = exact(slopes, data, direction)
    moved, wider = exact(np.delete(slopes, dropped, 0), np.delete(data, dropped), direction)
    return (moved - mean) / sd, wider / sd


@pytest.fixture(scope="module")
def problem():
    data = {key: DATA[rows] for key, rows in KEYS.items()}
    return ek.Problem(linear, prior=stats.norm(np.zeros(3)), data=data, noise_sd=NOISE, vectorized=True)


@pytest.fixture(scope="module")
def result(problem):
    return ek.sample(problem, seed=0)


@pytest.fixture(scope="module")
def explanation(result, problem):
    return ek.explain(result, problem, planned={"next": 0.5})


def assert_agrees(worth, name, expected, at=()):
    """To within four standard errors of a thousand independent draws."""
    moved, ratio = expected
    assert worth.moved[name][at] == pytest.approx(moved, abs=4 * np.hypot(1, ratio) / 1000**0.5)
    assert worth.sd_ratio[name][at] == pytest.approx(ratio, rel=4 / 1000**0.5)
    assert not worth.rough


@pytest.mark.parametrize("group", KEYS)
def test_the_worth_of_data_is_that_of_the_closed_form(explanation, group):
    worth = explanation.without[group]
    assert_agrees(worth, "peak", without(SLOPES, DATA, FORECAST, KEYS[group]))
    for at, direction in enumerate(np.eye(3)):
        assert_agrees(worth, "parameter", without(SLOPES, DATA, direction, KEYS[group]), at)


@pytest.mark.parametrize("poor_fits", [1, 2])
def test_one_unlucky_fit_of_the_emulator_does_not_put_every_figure_in_doubt(result, problem, monkeypatch, poor_fits):
    particles, errors = Emulation._particles, iter([5.0] * poor_fits)
    monkeypatch.setattr(Emulation, "_particles", lambda *given: (*particles(*given)[:2], next(errors, 0.0)))
    worth = ek.explain(result, problem, groups={"first": ["sum[0]"]}).without["first"]
    assert bool(worth.rough) == (poor_fits > 1)


def test_the_worth_of_the_wrong_group_would_be_rejected(explanation):
    with pytest.raises(AssertionError):
        assert_agrees(explanation.without["sum"], "peak", without(SLOPES, DATA, FORECAST, KEYS["gap"]))


def test_a_planned_measurement_narrows_as_the_closed_form_says(explanation):
    for direction, found in zip(np.eye(3), explanation.planned["next"]["parameter"], strict=True):
        after = exact(np.vstack([SLOPES, NEXT]), np.zeros(5), direction, [*[NOISE] * 4, 0.5])[1]
        assert found == pytest.approx(after / exact(SLOPES, DATA, direction)[1], abs=0.03)


def test_each_posterior_stands_beside_its_prior(explanation):
    left = [exact(SLOPES, DATA, direction)[1] for direction in np.eye(3)]
    assert explanation.parameters["parameter"].sd_left == pytest.approx(left, rel=0.06)
    peak = explanation.forecasts["peak"]
    assert peak.prior[1] == pytest.approx(np.linalg.norm(FORECAST), rel=0.06)
    assert peak.posterior[1] == pytest.approx(exact(SLOPES, DATA, FORECAST)[1], rel=0.06)
    assert explanation.to_dataframe().loc["parameter[2]", "judgement"] == "not determined"


def test_the_combinations_are_the_eigenvectors(explanation):
    precisions, axes = np.linalg.eigh(np.eye(3) + SLOPES.T @ SLOPES / NOISE**2)
    assert [each.sd_left for each in explanation.combinations] == pytest.approx(precisions[::-1] ** -0.5, rel=0.1)
    best = np.array([explanation.combinations[0].terms[f"parameter[{at}]"] for at in range(3)])
    assert abs(best @ axes[:, -1]) / np.linalg.norm(best) > 0.99


def test_single_data_are_left_out_by_reweighting():
    rng = np.random.default_rng(0)
    slopes = rng.normal(size=(12, 2))
    data = slopes @ [0.5, -1] + NOISE * rng.normal(size=12)
    problem = ek.Problem(lambda x: slopes @ x, prior=stats.norm(np.zeros(2)), data=data, noise_sd=NOISE)
    found = ek.explain(ek.sample(problem, seed=0), problem).without
    assert len(found) == len(data)
    for row, worth in enumerate(found.values()):
        assert_agrees(worth, "parameter", without(slopes, data, np.eye(2)[0], row), 0)


def test_with_many_unknowns_the_worth_of_data_is_exact():
    rng = np.random.default_rng(0)
    slopes, data = rng.normal(size=(6, 120)) / 10, rng.normal(size=6)
    total = slopes[0] + slopes[4] + 0.01

    def model(x):
        return {"head": x @ slopes.T, "total": x @ total}

    problem = ek.Problem(model, prior=stats.norm(np.zeros(120)), data={"head": data}, noise_sd=NOISE, vectorized=True)
    result = ek.sample(problem, ek.ESMDA(steps=1, localization=None), members=600, seed=0)
    worth = ek.explain(result, problem, groups={"first": np.arange(6) < 3}).without["first"]
    assert (worth.moved["total"], worth.sd_ratio["total"]) == pytest.approx(without(slopes, data, total, [0, 1, 2]))


def test_counts_are_left_out_as_the_conjugate_posterior_says():
    exposure, counts = {"few": np.array([1.0, 2]), "many": np.array([10.0, 20])}, {"few": [5, 9], "many": [28, 61]}
    problem = ek.Problem(
        lambda p: {key: p["rate"] * each for key, each in exposure.items()},
        prior={"rate": stats.gamma(2, scale=2)},
        data=counts,
        noise=ek.Noise(stats.poisson),
    )
    whole, fewer = (stats.gamma(2 + count, scale=1 / (0.5 + time)) for count, time in ((103, 33), (14, 3)))
    expected = (fewer.mean() - whole.mean()) / whole.std(), fewer.std() / whole.std()
    assert_agrees(
        ek.explain(ek.sample(problem, seed=0), problem, groups={"many": "many"}).without["many"], "rate", expected
    )


def test_an_explanation_is_saved_and_drawn(explanation, tmp_path):
    explanation.save(tmp_path / "why.npz")
    loaded = ek.load(tmp_path / "why.npz")
    assert str(loaded) == str(explanation)
    assert loaded.to_dataframe("without").equals(explanation.to_dataframe("without"))
    assert sum(ax.has_data() for ax in np.ravel(loaded.plot())) == 5


def test_a_best_fit_has_its_standard_errors_beside_the_prior(problem):
    fit = ek.optimize(problem, seed=0, starts=1)
    left = [exact(SLOPES, DATA, direction)[1] for direction in np.eye(3)]
    assert ek.explain(fit, problem).parameters["parameter"].sd_left == pytest.approx(left, rel=0.05)
    with pytest.raises(ek.InputError, match="needs a posterior"):
        ek.explain(fit, problem, planned={"next": 1})


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"groups": ["sum"]}, "must be a dict"),
        ({"groups": {"a": ["sun"]}}, "'sun'"),
        ({"groups": {"a": ["sum", "gap"]}}, "all of the data"),
        ({"groups": {"a": {"sum": [False, False]}}}, "has no data"),
        ({"planned": {"next": -1}}, "the sd in planned"),
        ({"planned": {"last": 1}}, "'last'"),
    ],
)
def test_bad_input_is_named(result, problem, arguments, cause):
    with pytest.raises(ek.InputError, match=cause):
        ek.explain(result, problem, **arguments)


def test_another_problem_is_refused(result, problem):
    with pytest.raises(ek.InputError, match="other data"):
        ek.explain(result, problem.with_data({"sum": [1, 2], "gap": [0, 0]}))
