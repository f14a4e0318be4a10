"""`ek.sample` with no method, as users call it."""

import zlib

import numpy as np
import pytest
from problems import Linear, matches_moments, problem_l
from scipy import stats

import enkal as ek
from enkal.running.asynchronous.run import run_for
from enkal.samplers.emulated import verification
from enkal.samplers.emulated.check import distance
from enkal.samplers.emulated.exploration import descent, plan

ACCURATE = 0.2  # posterior sds, in the worst marginal


def by_quadrature(log_likelihood):
    """Draws from a posterior of two parameters with standard normal priors."""
    rng = np.random.default_rng(0)
    grid = np.stack(np.meshgrid(*[np.arange(-5, 5, 0.0125)] * 2), axis=-1).reshape(-1, 2)
    weights = np.nan_to_num(np.exp(log_likelihood(grid) - 0.5 * (grid**2).sum(axis=1)))
    return rng.choice(grid, 20_000, p=weights / weights.sum()) + 0.0125 * (rng.random((20_000, 2)) - 0.5)


def jitter(u, size):
    return np.array([np.random.default_rng(zlib.crc32(row.tobytes())).standard_normal(size) for row in u])


MODELS = {
    "banana": (lambda u: u[:, 1:] - 1.5 * u[:, :1] ** 2, [-1], 0.1),
    "unequal modes": (lambda u: np.c_[(u[:, 0] - 0.3) ** 2, u[:, 1]], [2, 0], 0.1),
    "kink": (lambda u: np.c_[np.abs(u[:, 0]) + u[:, 1], np.maximum(u[:, 1], 0.3)], [0.8, 0.3], 0.2),
    "failing region": (lambda u: np.where(u.sum(axis=1, keepdims=True) > 0.5, np.nan, u), [0.4, 0.2], 0.3),
}


@pytest.mark.parametrize("name", MODELS)
def test_awkward_posteriors_are_verified_and_right(name):
    forward, data, sd = MODELS[name]
    problem = ek.Problem(forward, prior=stats.norm([0, 0]), data=data, noise_sd=sd, vectorized=True)
    exact = by_quadrature(lambda u: -0.5 * (((forward(u) - data) / sd) ** 2).sum(axis=1))
    result = ek.sample(problem, seed=0)
    assert result.verdict.level == "verified"
    assert len(result.samples) >= 2000
    assert result.runs < 250
    assert distance(exact, result.samples) < ACCURATE < distance(exact, ek.sample(problem, ek.ESMDA(1), seed=0).samples)


def test_draws_are_not_verified_while_their_tails_are_in_doubt(monkeypatch):
    forward, data, sd = MODELS["banana"]
    problem = ek.Problem(forward, prior=stats.norm([0, 0]), data=data, noise_sd=sd, vectorized=True)
    result = ek.sample(problem, seed=0)
    open_tails = [each["open_tails"] for each in result.history]
    assert result.verdict.level == "verified"
    assert open_tails[-1] < 0.05 < max(open_tails)
    monkeypatch.setattr(verification, "_MOST_OPEN_TAILS", -1)
    verdict = ek.sample(problem, seed=0, max_runs=2 * result.runs).verdict
    assert verdict.level == "unreliable"
    assert any("mass that these draws lack" in reason for reason in verdict.reasons)


def test_the_next_value_of_a_discrete_parameter_is_not_taken_for_a_distant_mode():
    prior = {"a": stats.norm(), "k": stats.randint(0, 5)}
    problem = ek.Problem(lambda p: [p["a"] + p["k"], p["a"] - p["k"]], prior=prior, data=[2.3, -1.7], noise_sd=0.15)
    result = ek.sample(problem, seed=0)
    assert (result.verdict.level, set(result.samples["k"])) == ("verified", {2})
    assert result.runs < 120


def test_unknown_noise_for_one_block_of_two():
    x, rng = np.linspace(0, 1, 12), np.random.default_rng(0)
    data = {"a": x + 0.4 * rng.standard_normal(12), "b": 0.8}
    noise = {"a": stats.lognorm(1, scale=0.1), "b": 0.5}
    problem = ek.Problem(lambda p: {"a": p["u"] * x, "b": p["u"]}, prior={"u": stats.norm()}, data=data, noise_sd=noise)
    result = ek.sample(problem, seed=0)

    def log_likelihood(z):
        sd = 0.1 * np.exp(z[:, 1:])
        return stats.norm(z[:, :1] * x, sd).logpdf(data["a"]).sum(axis=1) - 2 * (z[:, 0] - 0.8) ** 2

    scores = np.c_[result.samples["u"], np.log(result.samples["a_sd"] / 0.1)]
    assert distance(by_quadrature(log_likelihood), scores) < ACCURATE
    assert result.estimate["a_sd"] == pytest.approx(result.noise_sd["a_sd"].mean())
    assert "a_sd" in result.summary()


def test_forecasts_follow_a_parameter_that_the_data_do_not_see():
    def forward(p):
        return {"y": p["seen"], "growth": np.exp(0.5 * p["unseen"]), "flood": float(p["seen"] > 1.6)}

    prior = {"seen": stats.norm(), "unseen": stats.norm()}
    results = [ek.sample(ek.Problem(forward, prior=prior, data={"y": 2}, noise_sd=0.5), seed=s) for s in range(3)]
    result = results[0]
    assert result.emulated
    np.testing.assert_allclose(result.predictions["y"], result.samples["seen"], atol=1e-3)
    assert np.std(result.predictions["growth"] - np.exp(0.5 * result.samples["unseen"])) < 0.05
    assert set(result.predictions["flood"]) == {0, 1}
    assert np.mean([each.predictions["flood"] == (each.samples["seen"] > 1.6) for each in results]) > 0.9


def test_a_forecast_that_cannot_be_emulated_keeps_its_spread_and_is_reported():
    problem = ek.Problem(
        lambda u: {"y": u, "chaos": jitter(u, 1)}, prior=stats.norm(), data={"y": 2}, noise_sd=0.5, vectorized=True
    )
    result = ek.sample(problem, seed=0)
    assert result.predictions["chaos"].std() == pytest.approx(1, abs=4 / np.sqrt(2 * result.runs))
    assert any("ek.predict" in reason for reason in result.verdict.reasons)


def test_forecasts_that_are_skewed_or_sometimes_infinite():
    def forward(u):
        return {"y": u, "growth": np.exp(u * np.arange(1, 9)), "wait": 1 / (u - 1) if u > 1 else np.inf}

    result = ek.sample(ek.Problem(forward, prior=stats.norm(), data={"y": 2}, noise_sd=0.5), seed=0)
    np.testing.assert_allclose(result.predictions["growth"][:, -1], np.exp(8 * result.samples), rtol=0.01)
    assert np.mean(np.isinf(result.predictions["wait"]) == (result.samples < 1)) > 0.95
    assert np.median(result.predictions["wait"]) == pytest.approx(1 / 0.6, rel=0.1)
    assert any("ek.predict" in reason for reason in result.verdict.reasons)


@pytest.mark.parametrize("seed", range(3))
def test_a_threshold_that_nearly_all_of_the_prior_misses_is_found(seed):
    rng = np.random.default_rng(0)
    rain = rng.gamma(2, 5, 30)

    def runoff(p):
        return p["share"] * np.maximum(rain - p["storage"], 0)

    prior = {"share": stats.uniform(0, 1), "storage": stats.uniform(0, 1000)}
    data = runoff({"share": 0.6, "storage": 12}) + rng.standard_normal(30)
    result = ek.sample(ek.Problem(runoff, prior=prior, data=data, noise_sd=stats.halfnorm(scale=5)), seed=seed)
    assert np.median(result.samples["storage"]) == pytest.approx(11.5, abs=0.5)


def test_a_narrow_line_along_one_parameter_is_found():
    x = np.linspace(0, 100, 201)

    def line(centre):
        return 3 * np.exp(-2 * (x - centre) ** 2)

    data = line(63) + 0.5 * np.random.default_rng(0).standard_normal(201)
    result = ek.sample(ek.Problem(line, prior=stats.uniform(0, 100), data=data, noise_sd=0.5), seed=0)
    assert result.estimate == pytest.approx(63, abs=0.4)


def test_data_that_are_right_to_four_decimals_pin_down_an_unknown_noise():
    x = np.arange(1, 9.0)
    prior = {"size": stats.lognorm(1, scale=3), "rate": stats.lognorm(1)}
    data = (7 * np.exp(-0.3 * x)).round(4)
    problem = ek.Problem(
        lambda p: p["size"] * np.exp(-p["rate"] * x), prior=prior, data=data, noise_sd=stats.halfnorm()
    )
    result = ek.sample(problem, seed=0)
    assert result.verdict.level == "verified"
    assert np.quantile(result.samples["rate"], [0.05, 0.95]) == pytest.approx(0.3, abs=2e-5)
    assert 1e-5 < np.median(result.samples["noise_sd"]) < 6e-5  # rounding leaves 2.9e-5


def test_a_linear_posterior_far_narrower_than_its_prior_is_verified():
    matrix = np.random.default_rng(0).standard_normal((3, 30))
    problem = ek.Problem(lambda u: u @ matrix, prior=stats.norm(np.zeros(3), 1e5), data=matrix.sum(axis=0), noise_sd=1)
    result = ek.sample(problem, seed=0)
    assert result.verdict.level == "verified"
    assert matches_moments(result.samples, np.ones(3), np.diag(np.linalg.inv(matrix @ matrix.T)))


def test_a_frequency_is_found_though_an_unknown_noise_could_absorb_the_data():
    t = np.linspace(0, 10, 40)
    data = np.sin(6.1 * t) + 0.5 * np.random.default_rng(0).standard_normal(40)
    prior = {"size": stats.uniform(0, 3), "frequency": stats.uniform(0.5, 11)}
    problem = ek.Problem(
        lambda p: p["size"] * np.sin(p["frequency"] * t), prior=prior, data=data, noise_sd=stats.halfnorm()
    )
    assert np.mean(np.abs(ek.sample(problem, seed=0).samples["frequency"] - 6.1) < 0.2) > 0.99


def test_verified_draws_lie_where_the_model_works():
    problem = ek.Problem(
        lambda u: u if u.sum() < 0 else u * np.nan, prior=stats.norm([0, 0]), data=[0.2, 0.3], noise_sd=0.2
    )
    result = ek.sample(problem, seed=0)
    assert result.verdict.level == "verified"
    assert np.mean(result.samples.sum(axis=1) >= 0) < 0.01


def test_a_descent_on_the_model_finds_a_fit_among_plateaus():
    t, rates = np.geomspace(0.1, 10, 8), np.array([0.3, 1, 3, 0.5])

    def forward(u):
        return np.exp(-u[:, :, None] * t).reshape(len(u), -1)

    prior = stats.loguniform(np.full(4, 1e-5), 1e5)
    run = ek.Run(
        ek.Problem(forward, prior=prior, data=forward(rates[None])[0], noise_sd=0.003, vectorized=True), seed=0
    )
    result = ek.finish(run)
    assert run.state.descent_rounds > 0
    assert result.verdict.level == "verified"
    assert result.estimate == pytest.approx(rates, rel=0.01)


@pytest.mark.parametrize("asynchronous", [False, True])
def test_the_runs_of_a_descent_are_not_taken_for_the_draws_that_it_displaced(asynchronous, monkeypatch):
    monkeypatch.setattr(descent, "_MOST_ROUNDS", 3)
    t = np.linspace(0, 1, 12)

    def forward(u):
        return np.sin(300 * u[0] * t + 200 * u[1] * t**2)

    problem = ek.Problem(forward, prior=stats.norm([0, 0]), data=forward([0.4, 0.5]), noise_sd=0.1)
    ek.finish(run := run_for(problem, seed=0, max_runs=300, asynchronous=asynchronous))
    draws, points = run.state.draws, run.state.runs.points
    ran = draws.rows < len(points)
    assert run.state.descent_rounds > 0
    assert ran.any()
    assert np.array_equal(points[draws.rows[ran]], draws.particles[ran])


def test_the_runs_that_check_a_discrete_first_parameter_are_distinct():
    prior = {"k": stats.randint(0, 2), "a": stats.norm()}
    problem = ek.Problem(lambda p: np.array([10 * p["k"], p["a"]]), prior=prior, data=[10, 0.6], noise_sd=0.1)
    result = ek.finish(run := ek.Run(problem, seed=0))
    checked = run.state.runs.points[run.state.draws.rows]
    assert result.verdict.level == "verified"
    assert len(np.unique(checked, axis=0)) == len(checked)


def test_a_model_that_ignores_its_parameters_is_not_verified():
    result = ek.sample(problem_l(np.zeros_like), seed=0)
    assert result.verdict.level == "unreliable"
    assert "did not respond" in result.verdict.reasons[0]


def test_ten_thousand_outputs():
    linear = Linear(2, 10_000)
    result = ek.sample(linear.problem(), seed=0)
    assert result.verdict.level == "verified"
    assert matches_moments(result.samples, linear.mean, np.diag(linear.cov))


def test_more_members_take_fewer_rounds_and_few_work_too():
    many, few = (ek.sample(problem_l(), members=members, seed=0) for members in (200, 3))
    assert (many.runs, many.rounds) == (400, 2)
    assert few.runs == 3 * few.rounds < 100
    assert all(matches_moments(result.samples, 1.6, 0.2) for result in (many, few))


def test_a_small_budget_gives_a_kalman_answer_that_is_not_verified():
    linear = Linear(6, 10)
    result = ek.sample(linear.problem(), members=8, max_runs=8, seed=0)
    assert result.verdict.level == "unreliable"
    assert np.abs((result.estimate - linear.mean) / np.sqrt(np.diag(linear.cov))).max() < 2


def test_es_mda_estimates_the_noise_of_many_parameters():
    linear = Linear(120, 600)
    result = ek.sample(linear.problem(noise_sd=stats.lognorm(1, scale=3)), ek.ESMDA(), seed=0)
    assert result.verdict.level == "approximate"
    assert result.noise_sd["noise_sd"].mean() == pytest.approx(0.5, rel=4 / np.sqrt(2 * 480))
    assert np.abs((result.estimate - linear.mean) / np.sqrt(np.diag(linear.cov))).max() < 0.2


def test_a_very_rough_model_stops_by_itself_with_a_fair_answer():
    linear = Linear(2, 60)
    result = ek.sample(linear.problem(lambda u: linear.forward(u) + 0.2 * jitter(u, 60)), seed=0)
    assert result.verdict.level == "approximate"
    assert any("rough" in reason for reason in result.verdict.reasons)
    assert np.abs((result.estimate - linear.mean) / np.sqrt(np.diag(linear.cov))).max() < 0.5


def test_importance_weights_finish_what_the_emulator_cannot(monkeypatch):
    monkeypatch.setattr(verification, "LARGEST_SHIFT", 0)
    result = ek.sample(problem_l(), members=400, seed=0)
    assert (result.verdict.level, result.emulated) == ("verified", False)
    np.testing.assert_equal(result.predictions, result.samples)
    assert matches_moments(result.samples, 1.6, 0.2, effective=800)


def test_a_model_that_changes_under_it_is_not_verified():
    calls = []
    problem = problem_l(lambda u: calls.append(u) or u + 0.5 * len(calls))
    assert ek.sample(problem, max_runs=120, seed=0).verdict.level == "unreliable"


@pytest.mark.parametrize("members", [None, 7])
@pytest.mark.parametrize("noise_sd", [0.3, stats.lognorm(0.05, scale=0.3)], ids=["known", "unknown"])
def test_a_stochastic_models_scatter_joins_the_noise(members, noise_sd):
    seeds = []

    def forward(u, seed):
        seeds.append(seed)
        return np.full(4, u + 0.4 * np.random.default_rng(seed).standard_normal())  # shared by all four data

    problem = ek.Problem(forward, prior=stats.norm(), data=[1.3, 0.7, 1.1, 0.9], noise_sd=noise_sd, stochastic=True)
    result = ek.sample(problem, members=members, seed=0)
    variance = 1 / (1 + 1 / (0.16 + 0.09 / 4))
    assert result.verdict.level == "approximate"
    assert len(set(seeds)) == len(seeds) == result.runs
    assert matches_moments(result.samples, 1 - variance, variance, effective=result.runs // 3)
    assert not matches_moments(result.samples, 1 - variance, 1 / (1 + 4 / 0.25), effective=result.runs // 3)


def test_failures_are_judged_over_the_whole_first_stage_however_small_its_rounds():
    def problem(limit):
        return ek.Problem(lambda u: u if u > limit else np.nan, prior=stats.norm(0, 1), data=2.0, noise_sd=0.5)

    for seed in range(4):
        assert ek.sample(problem(0), members=2, max_runs=40, seed=seed).runs >= 20
    with pytest.raises(ek.FailedRunsError):
        ek.sample(problem(9), members=2, seed=0)


def test_two_peaks_with_the_same_priors_are_found_in_either_order():
    t = np.linspace(0, 1, 40)

    def forward(p):
        return np.sum(p["height"][..., None] / (1 + ((t - p["place"][..., None]) / 0.1) ** 2), axis=1)

    data = forward({"height": np.array([[1.0, 2.5]]), "place": np.array([[0.3, 0.7]])})[0]
    prior = {"height": stats.lognorm(np.full(2, 0.7)), "place": stats.uniform(np.zeros(2), 1)}
    result = ek.sample(ek.Problem(forward, prior=prior, data=data, noise_sd=0.01, vectorized=True), seed=0)
    assert result.verdict.level == "verified"
    assert np.mean(result.samples["place"][:, 0] < 0.5) == pytest.approx(0.5, abs=0.08)


@pytest.mark.parametrize("bounds", [None, (0, np.inf)])
def test_the_evidence_is_that_of_the_closed_form(bounds):
    x, data, sd = np.array([1.0, 2, 3]), np.array([-0.1, 0.3, 0.2]), 0.3
    exact = stats.multivariate_normal(cov=4 * np.outer(x, x) + sd**2 * np.eye(3)).logpdf(data)
    if bounds:  # the posterior's share that is positive, over the prior's
        exact += np.log(2 * stats.norm.cdf(x @ data / sd**2 / np.sqrt(x @ x / sd**2 + 1 / 4)))
    problem = ek.Problem(lambda slope: slope * x, prior=stats.norm(0, 2), data=data, noise_sd=sd, bounds=bounds)
    found = ek.sample(problem, seed=0).diagnostics
    assert found["log_evidence_sd"] < 0.03
    assert found["log_evidence"] == pytest.approx(exact, abs=4 * found["log_evidence_sd"])


def test_the_error_of_the_evidence_includes_that_of_the_share_that_meets_a_constraint():
    edge, datum, sd = 3.4, 3.6, 0.3  # of the sum of two parameters over its prior sd
    inside = stats.norm(datum / (1 + sd**2), sd / np.hypot(1, sd)).sf(edge)
    exact = stats.norm(0, np.hypot(1, sd)).logpdf(datum) + np.log(inside / stats.norm.sf(edge))
    constraint = ek.LinearConstraint([0.5**0.5, 0.5**0.5], edge, np.inf)
    problem = ek.Problem(
        lambda u: u.sum() / 2**0.5, prior=stats.norm([0, 0]), data=datum, noise_sd=sd, constraints=constraint
    )
    found = ek.sample(problem, seed=0).diagnostics
    assert found["log_evidence"] == pytest.approx(exact, abs=3 * found["log_evidence_sd"])
    assert found["log_evidence_sd"] < 0.15


def test_the_evidence_under_counts_is_that_of_quadrature():
    counts, rates, prior = np.array([3, 7, 4, 6]), np.linspace(0.01, 30, 3000), stats.lognorm(1, scale=3)
    exact = np.log(np.trapezoid(prior.pdf(rates) * stats.poisson.pmf(counts, rates[:, None]).prod(axis=1), rates))
    problem = ek.Problem(lambda rate: np.full(4, rate), prior=prior, data=counts, noise=ek.Noise(stats.poisson))
    found = ek.sample(problem, seed=0).diagnostics
    assert found["log_evidence"] == pytest.approx(exact, abs=min(4 * found["log_evidence_sd"], 0.1))


def test_a_phase_whose_prior_is_wider_than_a_period_has_both_modes():
    t = np.linspace(0, 1, 40)
    data = np.sin(20 * t - 2.8) + 0.2 * np.random.default_rng(0).standard_normal(40)
    prior = {"rate": stats.uniform(10, 20), "phase": stats.uniform(-4, 8)}
    problem = ek.Problem(lambda p: np.sin(p["rate"] * t + p["phase"]), prior=prior, data=data, noise_sd=0.2)
    result = ek.sample(problem, seed=0)
    assert result.verdict.level == "verified"
    assert np.mean(result.samples["phase"] > 0) == pytest.approx(0.5, abs=0.1)


def test_a_phase_has_both_modes_when_it_takes_a_descent_to_find_either():
    t = np.linspace(0, 1, 60)
    data = 2 * np.sin(63 * t + 3) + 0.02 * np.random.default_rng(0).standard_normal(60)
    prior = {"size": stats.uniform(0, 3), "rate": stats.uniform(3, 80), "phase": stats.uniform(-4, 8)}
    problem = ek.Problem(
        lambda p: p["size"] * np.sin(p["rate"] * t + p["phase"]), prior=prior, data=data, noise_sd=0.02
    )
    result = ek.finish(run := ek.Run(problem, seed=0))
    assert (result.verdict.level, run.state.descent_rounds > 0) == ("verified", True)
    assert np.mean(result.samples["phase"] > 0) == pytest.approx(0.5, abs=0.1)


def test_outputs_that_span_many_decades_are_emulated_on_a_logarithmic_scale():
    x = np.linspace(0, 1, 30)

    def forward(u):
        return np.exp(8 * u[:, :1] + 2 * u[:, 1:] * x)

    data = forward(np.array([[0.4, 0.5]]))[0] + np.random.default_rng(0).standard_normal(30)
    result = ek.sample(ek.Problem(forward, prior=stats.norm([0, 0]), data=data, noise_sd=1, vectorized=True), seed=0)
    jacobian = data[:, None] * np.c_[np.full(30, 8), 2 * x]
    sd = np.sqrt(np.diag(np.linalg.inv(jacobian.T @ jacobian)))
    assert result.verdict.level == "verified"
    assert result.runs <= 128
    assert result.samples.std(axis=0) == pytest.approx(sd, rel=0.1)
    assert (np.abs(result.samples.mean(axis=0) - [0.4, 0.5]) < 3 * sd).all()


def test_a_fit_that_the_emulator_extrapolates_where_the_model_fails_does_not_draw_the_runs():
    def forward(u):
        return np.where(u[:, :1] > 1, np.nan, u)

    problem = ek.Problem(forward, prior=stats.norm([0, 0]), data=[3, 0], noise_sd=0.05, vectorized=True)
    result = ek.sample(problem, seed=0, max_runs=200)
    assert np.quantile(result.samples[:, 0], [0.05, 0.95]) == pytest.approx(1, abs=0.1)


def test_stages_that_only_search_verify_nothing(monkeypatch):
    rng = np.random.default_rng(0)
    monkeypatch.setattr(plan, "_second_modes", lambda *_: rng.standard_normal((16, 2)))
    problem = ek.Problem(lambda u: u, prior=stats.norm([0, 0]), data=[1, 0], noise_sd=1, vectorized=True)
    result = ek.sample(problem, seed=0, max_runs=64)
    assert (result.runs, result.verdict.level) == (64, "unreliable")
