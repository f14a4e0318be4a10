"""The default optimiser's starts, minima, verdicts and intervals."""

import zlib

import numpy as np
import pytest
from problems import Linear, assert_same_result, decay_problem
from scipy import optimize, stats

import enkal as ek

T = np.linspace(0, 10, 40)
ERRORS = np.random.default_rng(0).standard_normal(40)
DECAY = 3 * np.exp(-0.4 * T) + 0.1 * ERRORS


def wave(amplitude, noise_sd):
    prior = {"amplitude": stats.uniform(0, 3), "w": stats.uniform(0.5, 11)}
    data = amplitude * np.sin(3.3 * T) + 0.5 * ERRORS
    return ek.Problem(lambda p: p["amplitude"] * np.sin(p["w"] * T), prior=prior, data=data, noise_sd=noise_sd)


def decay(model=lambda p: p["size"] * np.exp(-p["rate"] * T), **changes):
    prior = {"size": stats.uniform(0, 10), "rate": stats.lognorm(1)}
    return ek.Problem(model, **{"prior": prior, "data": DECAY, "noise_sd": 0.1} | changes)


def least_squares(problem, **options):
    return ek.optimize(problem, regularization=0, seed=0, **options)


@pytest.mark.parametrize("seed", range(4))
def test_a_frequency_is_found_among_many_minima_and_the_model_is_not_called_rough(seed):
    result = ek.optimize(wave(1, stats.halfnorm()), seed=seed)
    assert result.estimate["w"] == pytest.approx(3.3, abs=0.1)
    assert "rough" not in str(result.verdict)
    assert [each.objective for each in result.minima] == sorted(each.objective for each in result.minima)
    assert result.minima[0].estimate["w"] == result.estimate["w"]


def test_one_start_at_a_wrong_frequency_gives_a_true_minimum_that_is_only_approximate():
    problem = wave(1, stats.halfnorm())
    result = least_squares(problem, start={"amplitude": 0.2, "w": 7}, starts=1)
    start = [result.estimate["amplitude"], result.estimate["w"]]
    polished = optimize.least_squares(lambda b: b[0] * np.sin(b[1] * T) - problem.observations.values, start)
    assert (result.verdict.level, result.estimate["w"] > 5) == ("approximate", True)
    assert 2 * polished.cost == pytest.approx(40 * result.fit.rmse[""] ** 2, rel=1e-3)


def test_given_starts_descend_side_by_side_and_mirrored_minima_are_both_listed():
    problem = ek.Problem(lambda u: u**2 * T, prior=stats.norm(0, 2), data=4 * T + ERRORS, noise_sd=1)
    one, three = least_squares(problem, start=3.0, starts=1), least_squares(problem, start=[3.0, -1, -3], starts=3)
    assert sorted((round(float(each.estimate)), each.descents) for each in three.minima) == [(-2, 2), (2, 1)]
    assert three.rounds <= one.rounds + 3
    assert "2 minima fit equally well" in str(three.verdict)


def test_starts_is_the_number_of_descents():
    assert sum(each.descents for each in least_squares(wave(1, 0.5), starts=7).minima) == 7


def test_a_results_estimate_is_a_start():
    problem = decay(noise_sd=stats.halfnorm())
    first = least_squares(problem)
    again = least_squares(problem, start=[first.estimate], starts=1)
    assert again.rounds <= 3
    assert again.estimate == pytest.approx(first.estimate, rel=1e-3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"start": {"size": 11}}, "start of size lies outside"),
        ({"start": {"rate": -1}}, "start of rate lies outside"),
        ({"start": {"sise": 1}}, "sise"),
        ({"start": {"size": [[1, 2]]}}, r"start\['size'\] must be finite and of shape"),
        ({"start": {"size": [1, 2], "rate": [1, 2, 3]}}, "one length"),
        ({"start": {"size": [1, 2]}, "starts": 1}, "2 points"),
        ({"starts": 10**9}, "limit"),
        ({"starts": 2, "method": ek.EKI()}, "default method"),
        ({"starts": 2, "members": 2}, "more members than parameters"),
        ({"profile": ["sise"]}, "sise"),
    ],
)
def test_bad_starts_and_profiles_are_refused_before_any_run(options, message):
    with pytest.raises(ek.InputError, match=message):
        least_squares(decay(lambda p: pytest.fail("it ran")), **options)


def test_earlier_runs_give_the_first_start():
    first = least_squares(decay())
    fresh, reused = (least_squares(decay(data=DECAY + 0.01), reuse=runs) for runs in (None, first))
    assert reused.runs < fresh.runs
    assert reused.estimate == pytest.approx(fresh.estimate, rel=1e-3)
    assert ek.optimize(decay(), regularization=ek.Penalty({"rate": 2}), reuse=first, seed=0).runs < fresh.runs


@pytest.mark.parametrize("size", [stats.uniform(0, 2.5), stats.loguniform(1e-3, 2.5), stats.truncnorm(-2, 0.5, 2)])
def test_an_optimum_on_the_priors_edge_is_reached_quickly_with_the_others_errors(size):
    result = least_squares(decay(prior={"size": size, "rate": stats.lognorm(1)}), starts=1)
    rate, covariance = optimize.curve_fit(lambda t, rate: 2.5 * np.exp(-rate * t), T, DECAY)
    assert result.estimate == pytest.approx({"size": 2.5, "rate": rate[0]}, rel=1e-3)
    assert result.runs < 80
    assert np.isnan(result.standard_errors["size"])
    assert result.standard_errors["rate"] == pytest.approx(covariance[0, 0] ** 0.5, rel=0.02)  # it counts one more
    assert ("support for size" in str(result.verdict), "conflict" in str(result.verdict)) == (True, False)


def test_a_tiny_parameter_under_a_wide_uniform_prior():
    prior = {"size": stats.uniform(0, 1e7), "rate": stats.uniform(0, 2)}
    assert least_squares(decay(prior=prior)).estimate == pytest.approx(least_squares(decay()).estimate, rel=1e-3)


def test_a_product_is_verified_with_its_factors_named_and_all_that_is_determined_has_errors():
    def model(p):
        return {"y": p["a"] * p["b"] * np.exp(-p["rate"] * T), "product": p["a"] * p["b"], "ratio": p["a"] / p["b"]}

    prior = {"a": stats.loguniform(0.01, 100), "b": stats.lognorm(1), "rate": stats.lognorm(1)}
    result, plain = least_squares(decay(model, prior=prior, data={"y": DECAY})), least_squares(decay()).standard_errors
    assert (result.verdict.level, len(result.minima)) == ("verified", 1)
    assert "do not determine a, b " in str(result.verdict)
    assert result.standard_errors == pytest.approx({"a": np.inf, "b": np.inf, "rate": plain["rate"]}, rel=0.01)
    assert result.prediction_errors["product"] == pytest.approx(plain["size"], rel=0.01)
    assert np.isinf(result.prediction_errors["ratio"])
    assert "not determined" in result.summary()
    assert result.plot()


def test_a_solvers_tolerance_does_not_stop_a_fit_with_an_undetermined_parameter():
    def model(p):
        exact = p["size"] * np.exp(-p["rate"] * T) + np.exp(-p["fast"] * (T + 1))
        return exact * (1 + 1e-6 * np.random.default_rng(zlib.crc32(exact.tobytes())).standard_normal(40))

    prior = {"size": stats.uniform(0, 10), "rate": stats.lognorm(1), "fast": stats.loguniform(10, 1e6)}
    result = least_squares(decay(model, prior=prior))
    assert result.verdict.level == "verified"
    assert result.fit.chi_square < least_squares(decay()).fit.chi_square + 0.01


def test_one_parameter_has_a_profile_without_descents():
    result = least_squares(ek.Problem(lambda u: u * T, prior=stats.norm(), data=T + ERRORS, noise_sd=1), profile=True)
    np.testing.assert_allclose(result.intervals - result.estimate, [-1.96, 1.96] / np.linalg.norm(T), rtol=1e-3)


def test_the_likelihood_and_the_forecasts_errors_of_a_linear_model():
    linear = Linear()
    covariance = np.linalg.inv(linear.matrix.T @ linear.matrix / 0.25)
    result = least_squares(linear.problem())
    expected = stats.norm.logpdf(linear.data, linear.forward(result.estimate), 0.5).sum()
    assert (result.fit.log_likelihood, result.fit.aic) == pytest.approx((expected, 6 - 2 * expected))
    np.testing.assert_allclose(result.prediction_errors**2, np.diag(linear.matrix @ covariance @ linear.matrix.T), 1e-3)
    unknown = least_squares(decay(noise_sd=stats.halfnorm())).fit
    assert unknown.bic == pytest.approx(3 * np.log(40) + 40 * (1 + np.log(2 * np.pi * unknown.rmse[""] ** 2)))


def test_profiles_end_where_the_best_fit_of_the_rest_is_worse_by_the_chi_square_quantile():
    data = DECAY + ERRORS
    result = least_squares(decay(data=data, noise_sd=1.1), profile=True)
    others = {
        "size": lambda size: optimize.least_squares(lambda x: (size * np.exp(-x * T) - data) / 1.1, 0.4),
        "rate": lambda rate: optimize.least_squares(lambda x: (x * np.exp(-rate * T) - data) / 1.1, 3),
    }
    for name, refitted in others.items():
        rises = [2 * refitted(end).cost - result.fit.chi_square for end in result.intervals[name]]
        np.testing.assert_allclose(np.sqrt(rises), 1.96, atol=0.02)
    below, above = np.abs(result.intervals["rate"] - result.estimate["rate"])
    assert above > 1.3 * below  # which standard errors cannot show
    assert "interval from" in result.summary()


def test_a_profile_that_stays_low_ends_at_the_priors_limit():
    prior = {"fast": stats.lognorm(1, scale=20), "slow": stats.uniform(0, 1e-4)}
    problem = decay(lambda p: 3 * np.exp(-0.4 * T) + np.exp(-p["fast"] * (T + 0.5)) + p["slow"], prior=prior)
    result = least_squares(problem, profile=True)
    np.testing.assert_allclose(result.intervals["slow"], [0, 1e-4], atol=1e-15)
    assert (0 < result.intervals["fast"][0] < 20, result.intervals["fast"][1]) == (True, np.inf)


def test_a_search_with_starts_and_profiles_resumes_exactly_and_its_result_is_saved_whole(tmp_path):
    method, problem = ek.GaussNewton(profile=["rate"]), decay_problem(noise_sd=stats.halfnorm())
    run = ek.Run(problem, method, seed=0, regularization=0)
    while not run.done:
        batch = run.ask()
        run.tell(batch.ids, [problem.forward(p) for p in batch])
        run.save(tmp_path / "run")
        run = ek.Run.load(tmp_path / "run", problem, method)
    run.result().save(tmp_path / "result")
    loaded, unbroken = ek.load(tmp_path / "result"), least_squares(problem, profile="rate")
    assert_same_result(loaded, unbroken)
    np.testing.assert_equal(loaded.intervals, unbroken.intervals)
    assert (np.isfinite(loaded.intervals["rate"]).all(), np.isnan(loaded.intervals["size"]).all()) == (True, True)
    assert loaded.minima[0].descents == unbroken.minima[0].descents > 1


def test_a_model_too_rough_for_a_profile_says_so_and_its_fitted_noise_is_not_called_overstated():
    printed = decay(lambda p: (p["size"] * np.exp(-p["rate"] * T)).round(1), noise_sd=stats.halfnorm())
    result = least_squares(printed, profile=True)
    assert np.isnan(result.intervals["rate"]).all()
    assert ("too rough" in str(result.verdict), "overstated" in str(result.verdict)) == (True, False)


def test_a_model_that_returns_its_residuals_costs_no_more_than_one_that_returns_outputs():
    t = np.linspace(0, 3, 30)
    data = 5 * np.exp(-0.8 * t) + 0.1 * np.random.default_rng(3).standard_normal(30)

    def fit(offset):
        problem = ek.Problem(
            lambda u: u[0] * np.exp(-u[1] * t) - offset,
            prior=stats.norm([4, 1], [2, 0.3]),
            data=data - offset,
            noise_sd=0.13,
        )
        return ek.optimize(problem, regularization=0, seed=0)

    plain, residual = fit(0.0), fit(data)
    assert residual.verdict.level == plain.verdict.level == "verified"
    assert residual.runs <= 1.2 * plain.runs
