"""The default sampler past 100 parameters, against posteriors that are known exactly."""

import numpy as np
import pytest
from scipy import special, stats

import enkal as ek

SIZE = 120


def linear(data=10, noise_sd=0.1, size=SIZE):
    """A matrix, data, and the posterior's mean and sd under a standard normal prior."""
    rng = np.random.default_rng(0)
    matrix = rng.standard_normal((size, data)) / np.sqrt(size)
    observed = rng.standard_normal(size) @ matrix + noise_sd * rng.standard_normal(data)
    covariance = np.linalg.inv(np.eye(size) + matrix @ matrix.T / noise_sd**2)
    return matrix, observed, covariance @ matrix @ observed / noise_sd**2, np.sqrt(covariance.diagonal())


def problem_of(forward, data, size=SIZE, **noise):
    noise = noise or {"noise_sd": 0.1}
    return ek.Problem(forward, prior=stats.norm(np.zeros(size), 1), data=data, vectorized=True, **noise)


def sample(problem, **options):
    return ek.sample(problem, seed=0, progress=False, **options)


def errors(draws, mean, sd):
    """Of the mean and of the spread, in units of the standard errors of so many independent draws."""
    of_mean = np.sqrt(np.mean(((draws.mean(axis=0) - mean) / sd) ** 2) * len(draws))
    return of_mean, np.sqrt(np.mean(np.log(draws.std(axis=0) / sd) ** 2) * 2 * len(draws))


def marginals(log_likelihoods, grid):
    """The mean and sd of each standard normal unknown, from its own log-likelihood on a grid."""
    weights = special.softmax(log_likelihoods - grid[:, None] ** 2 / 2, axis=0)
    mean = grid @ weights
    return mean, np.sqrt(grid**2 @ weights - mean**2)


def curved():
    """A model that no emulator of a few hundred runs follows to within the noise."""
    rng = np.random.default_rng(1)
    first, second = rng.standard_normal((2, SIZE, 8)) / np.sqrt(SIZE)

    def forward(x):
        return x @ first + 0.15 * np.sin(2 * x) @ second

    return forward, forward(rng.standard_normal(SIZE)) + 0.03 * rng.standard_normal(8)


def test_a_linear_model_is_verified_and_its_draws_are_exact():
    matrix, data, mean, sd = linear()
    result = sample(problem_of(lambda x: x @ matrix, data))
    assert result.verdict.level == "verified"
    assert result.method == "LargeEmulated()"
    assert result.runs <= 500
    assert max(errors(result.samples, mean, sd)) < 1.5
    assert errors(result.samples, mean + 0.1 * sd, sd)[0] > 2


def test_forecasts_come_from_real_runs_of_the_draws():
    matrix, data, _, _ = linear()
    result = sample(problem_of(lambda x: {"seen": x @ matrix, "peak": x.max(axis=1)}, {"seen": data}))
    assert (result.verdict.level, result.emulated) == ("verified", False)
    assert np.array_equal(result.predictions["peak"], result.samples.max(axis=1))
    assert len(result.samples) >= 400


def test_an_unknown_noise_level_is_inferred():
    matrix, data, _, _ = linear(data=130)
    result = sample(problem_of(lambda x: x @ matrix, data, noise_sd=stats.halfnorm()), members=100)
    levels, (squares, axes) = np.linspace(0.01, 0.5, 500), np.linalg.eigh(matrix.T @ matrix)
    variances = np.maximum(squares, 0) + levels[:, None] ** 2
    weights = special.softmax(-(np.log(variances) + (data @ axes) ** 2 / variances).sum(axis=1) / 2 - levels**2 / 2)
    mean = weights @ levels
    draws = result.noise_sd["noise_sd"]
    assert result.verdict.level == "verified"
    assert max(errors(draws[:, None], mean, np.sqrt(weights @ levels**2 - mean**2))) < 4


def test_counts_are_verified():
    counts, grid = np.array([0, 1, 3, 8, 20, 60]), np.linspace(-6, 6, 601)
    result = sample(problem_of(lambda x: np.exp(2 + 0.7 * x[:, :6]), counts, noise=ek.Noise.poisson()), members=100)
    mean, sd = marginals(stats.poisson.logpmf(counts, np.exp(2 + 0.7 * grid[:, None])), grid)
    assert result.verdict.level == "verified"
    assert max(errors(result.samples[:, :6], mean, sd)) < 2.5


def test_heavy_tailed_noise_of_unknown_spread_sets_blunders_aside():
    matrix, data, mean, sd = linear(data=40, size=4)
    data[::10] += 5
    noise = ek.Noise.student_t(stats.lognorm(1, scale=0.3), 4)
    result = sample(problem_of(lambda x: x[:, :4] @ matrix, data, noise=noise), members=40, max_runs=150)
    # Least squares would be about ten sds off. Student's t weighs Gaussian errors a little differently from it.
    assert np.sqrt(np.mean(((result.estimate[:4] - mean) / sd) ** 2)) < 1
    assert result.verdict.level != "unreliable"


def test_draws_that_the_emulator_cannot_confirm_are_mended_until_they_fit():
    forward, data = curved()
    result = sample(problem_of(forward, data, noise_sd=0.03), members=60)
    assert (result.verdict.level, result.emulated) == ("approximate", False)
    assert np.allclose(result.predictions, forward(result.samples), rtol=1e-12)
    assert result.history[-1]["emulator_error"] > 1
    chi_square = np.median(np.square((result.predictions - data) / 0.03).sum(axis=1))
    assert chi_square < 1.5 * len(data)
    assert f"median chi-square of {chi_square:.4g}" in result.verdict.reasons[0]


@pytest.mark.parametrize("budget", [50, 90, 300])
def test_a_budget_is_kept_and_a_larger_one_goes_on(budget, tmp_path):
    problem = problem_of(*curved(), noise_sd=0.03)
    first = sample(problem, members=60, max_runs=budget, store=tmp_path)
    assert 0.7 * budget <= first.runs <= budget
    assert (first.verdict.level == "unreliable") == (budget < 300)
    second = sample(problem, members=60, max_runs=budget + 200, store=tmp_path)
    assert second.history[: first.rounds] == first.history
    assert first.runs < second.runs <= budget + 200


@pytest.mark.parametrize("offset", [0.0, 0.5, 1.0])
def test_a_second_mode_is_never_verified(offset):
    """The sum's square fits on both sides of zero."""
    problem = problem_of(lambda x: (x.sum(axis=1, keepdims=True) / np.sqrt(SIZE) + offset) ** 2, [1.0], noise_sd=0.1)
    assert sample(problem, members=60).verdict.level != "verified"


@pytest.mark.parametrize("seed", [4, 5])
def test_a_mode_beyond_the_first_round_is_never_verified(seed):
    """An eighth of the posterior lies past a fold two prior sds out, which no run of these first rounds reaches."""
    problem = problem_of(lambda x: np.abs(x[:, :3] - [2, -50, -50]), [0.5, 50, 50], 101)
    assert ek.sample(problem, seed=seed, max_runs=600, progress=False).verdict.level != "verified"


def test_modes_of_single_unknowns_are_never_verified_with_the_wrong_weights():
    problem = problem_of(lambda x: (x[:, :5] + 0.5) ** 2, np.ones(5), noise_sd=0.05)
    assert sample(problem, members=100).verdict.level != "verified"


def test_the_draws_keep_out_of_a_region_where_the_model_fails():
    matrix, data, mean, sd = linear()
    edge = mean[0] + sd[0]
    result = sample(problem_of(lambda x: np.where(x[:, :1] < edge, x @ matrix, np.nan), data))
    truth = stats.truncnorm(-np.inf, 1, mean[0], sd[0])
    assert result.samples[:, 0].max() < edge
    assert max(errors(result.samples[:, :1], truth.mean(), truth.std())) < 4


def test_a_model_that_ignores_its_parameters_gives_the_prior_and_says_so():
    result = sample(problem_of(lambda x: np.ones((len(x), 3)), np.ones(3)), members=60)
    assert result.verdict.level == "unreliable"
    assert "does not respond" in result.verdict.reasons[0]


def test_every_kind_of_prior_can_be_mixed():
    rng = np.random.default_rng(4)
    covariance = np.exp(-np.abs(np.arange(30.0)[:, None] - np.arange(30)) / 5)
    prior = {
        "grid": ek.Matern(ek.Grid((8, 8), boundary="neumann"), length=0.3),
        "mesh": ek.LogNormal(ek.Matern(rng.random((40, 2)), length=0.2)),
        "series": stats.multivariate_normal(np.zeros(30), 1e6 * covariance),
        "level": stats.norm(0, 1e-3),
    }

    def forward(p):
        return p["grid"][:, 3] + np.log(p["mesh"][:, :8]) + p["series"][:, :24:3] / 1e3 + 1e3 * p["level"][:, None]

    problem = ek.Problem(forward, prior=prior, data=rng.standard_normal(8), noise_sd=0.2, vectorized=True)
    result, size = sample(problem), problem.prior.size
    matrix = forward(problem.prior.values(np.eye(size)))
    gain = np.linalg.solve(matrix.T @ matrix + 0.2**2 * np.eye(8), matrix[-1])
    mean, sd = gain @ problem.observations.values, np.sqrt(1 - gain @ matrix[-1])
    assert result.verdict.level == "verified"
    assert max(errors(1e3 * result.samples["level"][:, None], mean, sd)) < 4


def test_draws_fit_data_that_depend_a_little_on_everything():
    """A few hundred runs show only a small part of each slope among 2,000 unknowns."""
    matrix, data, _, _ = linear(data=3, size=2000)
    result = sample(problem_of(lambda x: x @ matrix, data, 2000), members=60)
    assert result.verdict.level == "approximate"
    assert np.median(np.square((result.samples @ matrix - data) / 0.1).sum(axis=1)) < 6


def test_the_spread_of_a_hierarchy_is_inferred():
    """Every slope is in proportion to the spread, and it is that which keeps the spread from growing."""
    rng, grid = np.random.default_rng(5), np.linspace(-5, 5, 501)
    mixing = np.eye(SIZE)[:, :30] + rng.standard_normal((SIZE, 30)) / np.sqrt(SIZE)
    data = 0.7 * rng.standard_normal(SIZE) @ mixing + 0.2 * rng.standard_normal(30)
    prior = {"effects": stats.norm(np.zeros(SIZE), 1), "spread": stats.lognorm(0.5)}
    problem = ek.Problem(
        lambda p: p["spread"][:, None] * p["effects"] @ mixing, prior=prior, data=data, noise_sd=0.2, vectorized=True
    )
    squares, axes = np.linalg.eigh(mixing.T @ mixing)
    variances = np.exp(grid)[:, None] * squares + 0.2**2
    mean, sd = marginals(-(np.log(variances) + (data @ axes) ** 2 / variances).sum(axis=1, keepdims=True) / 2, grid)
    result = sample(problem, members=100)
    assert max(errors(2 * np.log(result.samples["spread"][:, None]), mean, sd)) < 4


def test_a_network_whose_slopes_average_to_nothing_is_fitted_and_flagged():
    rng = np.random.default_rng(6)
    inputs = rng.standard_normal((10, 40))

    def network(x):
        hidden = np.tanh(x[:, :110].reshape(len(x), 11, 10) @ inputs / 3)
        return np.einsum("nh,nhk->nk", x[:, 110:], hidden) / 3

    data = network(rng.standard_normal((1, 121)))[0] + 0.05 * rng.standard_normal(40)
    problem = problem_of(network, data, 121, noise_sd=0.05)
    results = sample(problem, members=60, max_runs=1200), sample(problem, method=ek.ESMDA(localization=None))
    default, smoother = (np.median(np.square(each.predictions - data).sum(axis=1)) for each in results)
    assert default < smoother
    assert results[0].verdict.level == "unreliable"
