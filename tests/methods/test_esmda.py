import numpy as np
import pytest
from problems import Linear, matches_moments, problem_l
from scipy import special, stats

import enkal as ek
from enkal.core.steps import adaptive_step


@pytest.mark.parametrize("steps", ["adaptive", 1, 4, [0.1, 0.9], [28 / 3, 7, 4, 2]], ids=str)
@pytest.mark.parametrize("data", [2, 30])
def test_the_square_root_form_is_exact_on_linear_problems(steps, data):
    linear = Linear(3, data)
    result = ek.sample(linear.problem(), ek.ESMDA(steps, "square-root"), members=8, seed=0)
    np.testing.assert_allclose(result.estimate, linear.mean, atol=1e-10)
    np.testing.assert_allclose(np.cov(result.samples.T), linear.cov, atol=1e-10)
    assert sum(row["step"] for row in result.history) == pytest.approx(1, abs=1e-12)
    assert result.verdict.level == "approximate"


@pytest.mark.parametrize("steps", [4, "adaptive"])
def test_noise_is_redrawn_at_each_step(steps):
    assert matches_moments(ek.sample(problem_l(), ek.ESMDA(steps, "perturbed"), members=5000, seed=0).samples, 1.6, 0.2)


def test_that_test_rejects_noise_that_is_not_redrawn():
    ensemble = np.random.default_rng(1).standard_normal((5000, 1))
    for _ in range(4):
        ensemble = ek.update(ensemble, ensemble, [2], noise_cov=0.25, step=0.25, seed=0)
    assert not matches_moments(ensemble, 1.6, 0.2)


def test_the_adaptive_step_follows_iglesias_and_yang():
    for misfits in (np.array([10.0, 20, 60]), np.array([1.0, 1, 1, 1, 1, 400])):
        expected = max(8 / (2 * misfits.mean()), np.sqrt(8 / (2 * misfits.var(ddof=1))))
        assert adaptive_step(2 * misfits, 8) == pytest.approx(expected)


def test_a_very_sharp_likelihood():
    problem = ek.Problem(lambda u: u, prior=stats.norm(), data=0.5, noise_sd=1e-9, vectorized=True)
    result = ek.sample(problem, ek.ESMDA(update="square-root"), seed=0)
    assert result.samples.std(ddof=1) == pytest.approx(1e-9, rel=1e-4)
    assert "0.5000000" in result.summary() or "0.4999999" in result.summary()


def test_a_budget_without_the_last_round_gives_emulated_predictions():
    linear = Linear()
    whole, cut = (ek.sample(linear.problem(), ek.ESMDA(4), members=20, max_runs=runs, seed=0) for runs in (100, 80))
    assert (whole.emulated, cut.emulated) == (False, True)
    np.testing.assert_equal(cut.samples, whole.samples)
    np.testing.assert_allclose(cut.predictions, whole.predictions, atol=1e-12)


def test_collapse_is_unreliable():
    result = ek.sample(Linear(200, 100).problem(), ek.ESMDA(), members=20, seed=0)
    assert result.verdict.level == "unreliable"
    assert "collapsed" in result.verdict.reasons[0]


def test_draws_that_miss_the_data_are_unreliable():
    problem = ek.Problem(lambda u: u**2, prior=stats.norm(), data=2, noise_sd=0.05, vectorized=True)
    result = ek.sample(problem, ek.ESMDA(2), seed=0)
    assert result.verdict.level == "unreliable"
    assert "nonlinear" in result.verdict.reasons[0]


def unknown_noise(parameters, count):
    """A linear problem, and the exact mean and sd of its noise level."""
    rng, levels = np.random.default_rng(1), np.linspace(1e-3, 3, 3000)
    matrix = rng.standard_normal((parameters, count)) / parameters**0.5
    data = rng.standard_normal(parameters) @ matrix + 0.1 * rng.standard_normal(count)
    squares, axes = np.linalg.eigh(matrix.T @ matrix)
    logs = stats.norm(0, np.sqrt(squares.clip(0) + levels[:, None] ** 2)).logpdf(data @ axes).sum(axis=1)
    weights = special.softmax(logs - levels**2 / 2)
    prior, mean = stats.norm(np.zeros(parameters)), weights @ levels
    problem = ek.Problem(lambda u: u @ matrix, prior=prior, data=data, noise_sd=stats.halfnorm(), vectorized=True)
    return problem, mean, np.sqrt(weights @ (levels - mean) ** 2)


@pytest.mark.parametrize(("parameters", "count", "level"), [(30, 90, "approximate"), (101, 101, "unreliable")])
def test_a_noise_level_is_found_and_is_doubted_if_the_fit_uses_up_the_data(parameters, count, level):
    problem, mean, sd = unknown_noise(parameters, count)
    result = ek.sample(problem, ek.ESMDA(), seed=0)
    assert result.noise_sd["noise_sd"].mean() == pytest.approx(mean, abs=sd / 2)
    assert result.verdict.level == level == ek.sample(problem, ek.EnRML(), seed=0).verdict.level


def test_draws_that_fit_well_but_miss_a_funnel_are_unreliable():
    problem = ek.Problem(
        lambda u: np.exp(1.5 * u[:, :1]) * u[:, 1:],
        prior=stats.norm(np.zeros(6)),
        data=[0.3, -0.5, 0.1, 0.9, -0.2],
        noise_sd=0.4,
        vectorized=True,
    )
    verdict = ek.sample(problem, ek.ESMDA(), seed=0).verdict
    assert verdict.level == "unreliable"
    assert "too nonlinear" in verdict.reasons[0]


@pytest.mark.parametrize(
    "settings", [{"steps": 0}, {"steps": 0.5}, {"steps": [0.5, 0.2]}, {"steps": "auto"}, {"update": "x"}]
)
def test_bad_settings_are_refused(settings):
    with pytest.raises(ek.InputError, match=next(iter(settings))):
        ek.ESMDA(**settings)
