"""Stating a noise, and what the likelihood then gives to methods and checks."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import enkal as ek
from enkal.problem.likelihoods.goodness import outliers
from enkal.problem.likelihoods.local import LocalLikelihood

COUNTS = np.array([0, 3, 7, 12.0])
MEANS = np.array([[0.5, 2, 9, 11]])


def likelihood(data=COUNTS, **arguments):
    return ek.Problem(None, prior={"u": stats.norm()}, data=data, **arguments).likelihood


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"data": [1, 2.5], "noise": ek.Noise.poisson()}, r"output\[1\] is 2.5, but its noise gives only whole"),
        ({"data": {"n": [1, -2]}, "noise": ek.Noise.negative_binomial()}, r"n\[1\] is -2"),
        ({"data": [3, 13], "noise": ek.Noise.binomial(12)}, r"output\[1\] is 13.* between 0 and 12"),
        ({"data": pd.Series([1, 0], ["A", "B"]), "noise": ek.Noise.log_normal(0.1)}, r"\[B\] is 0"),
        ({"data": ["<0", 1], "noise": ek.Noise.poisson()}, r"output\[0\]"),
        ({"noise": ek.Noise.student_t(-1)}, "invalid settings"),
        ({"noise": ek.Noise.gaussian()}, "invalid settings"),
        ({"noise": ek.Noise.binomial([20, 20])}, r"trials of noise has shape \(2,\)"),
        ({"noise": ek.Noise(lambda mean: mean)}, "must return a SciPy distribution"),
        ({"noise": ek.Noise(lambda mean: stats.norm(mean, [1, 2]))}, "noise failed on outputs"),
        ({"noise": ek.Noise(lambda mean: stats.norm(mean / mean.sum()))}, "axis=-1"),
        ({"noise": ek.Noise.autocorrelated(1, stats.uniform(-1, 2), times=[0, 1, 2.5, 3.5])}, "whole steps"),
        ({"noise": 0.3}, "as noise_sd"),
        ({"noise_sd": ek.Noise.poisson()}, "Give it as noise"),
        ({"noise_sd": 1, "noise": ek.Noise.poisson()}, "exactly one"),
        ({"noise": ek.Noise(lambda mean, u: stats.norm(mean, u), u=stats.expon())}, "'u' is the name of a parameter"),
        ({"noise": ek.Noise.poisson(), "stochastic": True}, "needs Gaussian noise"),
        ({"noise": ek.Noise.autocorrelated(1, times=[0, 1, 1, 2])}, "distinct"),
        ({"noise_sd": 1, "censored": [True, False, False, False]}, "-1 where"),
        ({"noise_cov": np.eye(4), "censored": [1, 0, 0, 0]}, "cannot have a noise_cov"),
        ({"data": ["<LOD", 1], "noise_sd": 1}, "'<LOD'"),
    ],
)
def test_bad_noise_is_refused_by_name_before_any_run(arguments, message):
    with pytest.raises(ek.InputError, match=message):
        likelihood(**arguments)


def test_a_support_that_moves_with_the_outputs_rules_out_no_datum():
    assert likelihood([50.0], noise=ek.Noise(lambda mean: stats.uniform(100 * mean, 1))).log(np.array([[0.495]])) == 0


def test_a_noise_that_reads_an_output_which_the_model_lacks_is_refused():
    noise = ek.Noise(lambda outputs: {"y": stats.norm(outputs["y"], outputs["spraed"])})
    problem = ek.Problem(lambda u: {"y": u, "spread": 1.0}, prior=stats.norm(), data={"y": 1}, noise=noise)
    with pytest.raises(ek.InputError, match="'spraed'"):
        ek.sample(problem, seed=0)


def test_plain_sds_stand_beside_a_noise_and_shared_names_get_their_keys():
    prior = stats.lognorm(1, scale=2)
    noise = {"a": ek.Noise.student_t(prior), "b": ek.Noise.laplace(prior), "c": prior, "d": 3}
    mixed = likelihood(dict.fromkeys("abcd", 1.0), noise=noise)
    expected = sum(
        each.logpdf(1) for each in (stats.t(4, 0, 2), stats.laplace(0, 2), stats.norm(0, 2), stats.norm(0, 3))
    )
    assert list(mixed.unknowns) == ["a_spread", "b_spread", "c_sd"]
    assert mixed.log(np.zeros((1, 4))) == pytest.approx(expected)
    assert list(likelihood({"a": 1, "b": 2}, noise=ek.Noise.laplace(prior)).unknowns) == ["spread"]


def test_settings_and_limits_are_matched_by_label():
    data = pd.Series(["<3", 5, 2], ["A", "B", "C"])
    labelled = likelihood(data, noise=ek.Noise.binomial(pd.Series([4, 6, 5], ["C", "B", "A"])))
    plain = likelihood([3, 5, 2], noise=ek.Noise.binomial([5, 6, 4]), censored=[-1, 0, 0])
    assert labelled.log(np.full((1, 3), 0.4)) == plain.log(np.full((1, 3), 0.4))


def test_the_newer_distributions_of_scipy_work_too():
    newer = likelihood(noise=ek.Noise(lambda mean: stats.Normal(mu=mean, sigma=2)), censored=[-1, 0, 0, 1])
    older = likelihood(noise_sd=2, censored=[-1, 0, 0, 1])
    np.testing.assert_allclose(
        [newer.log(MEANS), *newer.residuals(MEANS).T], [older.log(MEANS), *older.residuals(MEANS).T], rtol=1e-6
    )


def test_gaussian_noise_has_one_likelihood_however_it_is_stated():
    times = np.array([3, 0, 1, 7.0])
    covariance = 4 * 0.6 ** (np.abs(times - times[:, None]) / 2)  # the median step is 2
    correlated = likelihood(noise=ek.Noise.autocorrelated(2, 0.6, times=times))
    assert correlated.log(MEANS) == pytest.approx(likelihood(noise_cov=covariance).log(MEANS))
    np.testing.assert_allclose(likelihood(noise=ek.Noise.gaussian(2)).residuals(MEANS), (MEANS - COUNTS) / 2, atol=1e-6)
    simulated = correlated.simulated(np.repeat(MEANS, 20_000, axis=0), {}, np.random.default_rng(0))
    np.testing.assert_allclose(np.cov(simulated.T), covariance, atol=4 * 4 * np.sqrt(2 / 20_000))


NOISES = [ek.Noise.poisson(), ek.Noise.negative_binomial(3), ek.Noise.student_t(2), ek.Noise.gaussian(1, share=0.2)]
SUMS_OF_SQUARES = [likelihood(noise=noise, censored=[0, -1, 0, 1]) for noise in NOISES]


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.sampled_from(SUMS_OF_SQUARES), st.lists(st.floats(1e-3, 100), min_size=4, max_size=4))
def test_working_residuals_give_the_exact_likelihood(each, outputs):
    outputs = np.array([outputs])
    assert each.is_least_squares
    assert each.log_constant - np.square(each.residuals(outputs)).sum() / 2 == pytest.approx(each.log(outputs)[0])


@pytest.mark.parametrize("noise", [ek.Noise.negative_binomial(), ek.Noise.autocorrelated(1, 0.5)])
def test_a_kalman_method_refuses_a_noise_that_is_no_sum_of_squares(noise):
    with pytest.raises(ek.InputError, match="use the default method"):
        ek.Run(ek.Problem(None, prior=stats.norm(), data=COUNTS, noise=noise), ek.ESMDA())


def test_local_derivatives_are_those_of_the_likelihood():
    each = likelihood(noise=ek.Noise.autocorrelated(stats.lognorm(1), times=[3, 0, 1, 7]))
    local = LocalLikelihood(each, MEANS[0], np.array([0.3, -0.2]))
    point = np.r_[local.here + 0.3, 0.1, 0.4]
    moved = point + 1e-5 * np.vstack([np.eye(6), -np.eye(6)])
    ahead, behind = np.split(local.log(moved[:, :4], moved[:, 4:]), 2)
    np.testing.assert_allclose(local.gradient(point[None, :4], point[None, 4:])[0], (ahead - behind) / 2e-5, rtol=1e-5)
    np.testing.assert_allclose(local.outputs(local.residuals(2 * MEANS)), 2 * MEANS)
    np.testing.assert_allclose(local.information.diagonal()[:4], 1, rtol=1e-5)


@pytest.mark.parametrize("unit", [1e-12, 1e9])
@pytest.mark.parametrize("make", [lambda unit: ek.Noise.student_t(2 * unit), lambda unit: ek.Noise.log_normal(0.3)])
def test_units_do_not_matter(make, unit):
    def residuals(unit):
        each = likelihood((COUNTS + 1) * unit, noise=make(unit))
        return each.residuals(MEANS * unit), LocalLikelihood(each, MEANS[0] * unit, np.empty(0)).residuals(
            2 * MEANS * unit
        )

    np.testing.assert_allclose(residuals(unit), residuals(1), rtol=1e-5)


def test_a_mean_just_below_zero_is_round_off_and_one_far_below_fails_the_run():
    problem = ek.Problem(None, prior=stats.norm(), data=COUNTS, noise=ek.Noise.poisson())
    run = ek.Run(problem, seed=0)
    outputs = np.repeat(MEANS, len(batch := run.ask()), axis=0) * np.exp(batch.points[:, None])
    outputs[:2, 0] = -1e-12, -0.5
    run.tell(batch.ids, outputs)
    assert [(each.member, each.reason) for each in run.failures] == [
        (1, "the noise allows no such outputs, as at output[0] = -0.5")
    ]


def test_a_changed_noise_or_limit_changes_the_fingerprint():
    def fingerprints(degrees=3, **more):
        noise = ek.Noise(lambda mean: stats.t(degrees, mean))
        return ek.Problem(None, prior=stats.norm(), data=COUNTS, noise=noise, **more).fingerprints()

    assert fingerprints() == fingerprints()
    assert fingerprints()["noise"] != fingerprints(4)["noise"]
    assert fingerprints()["data"] != fingerprints(censored=[0, 1, 0, 0])["data"]


def test_the_fingerprint_tells_which_output_the_noise_reads():
    def fingerprint(key):
        noise = ek.Noise(lambda outputs: {"y": stats.norm(outputs["y"], outputs[key])})
        return ek.Problem(None, prior=stats.norm(), data={"y": COUNTS}, noise=noise).fingerprints()["noise"]

    assert fingerprint("small") != fingerprint("large")


def test_a_negative_correlation_counts_whatever_the_unit_of_time():
    noises = (ek.Noise.autocorrelated(1, -0.7, times=unit * np.arange(4)) for unit in (1, 0.1))
    whole, tenths = (likelihood(noise=noise).log(MEANS) for noise in noises)
    assert np.isfinite(whole)
    assert tenths == whole


def test_outliers_are_found_though_they_hide_each_other_and_clean_data_have_none():
    rng, directions = np.random.default_rng(0), np.linalg.qr(np.vander(np.arange(40.0), 2))[0]

    def found(errors):
        residuals = errors - directions @ (errors @ directions)
        return sorted(outliers(residuals / residuals.std(), directions))

    assert found(rng.standard_normal(40) + 30 * np.isin(np.arange(40), [3, 20, 39])) == [3, 20, 39]
    assert sum(bool(found(rng.standard_normal(40))) for _ in range(500)) <= stats.binom.isf(1e-3, 500, 2e-3)


@pytest.mark.parametrize("solve", [ek.sample, ek.optimize])
@pytest.mark.parametrize("noise_sd", [0.1, stats.lognorm(2)])
def test_a_verdict_names_an_outlier_by_its_label(solve, noise_sd):
    x = np.arange(12.0)
    data = pd.Series(1 + 2 * x + 0.1 * np.cos(x**2), pd.Index(list("ABCDEFGHIJKL"), name="well"))
    data["E"] *= 10
    problem = ek.Problem(lambda u: u[0] + u[1] * x, prior=stats.norm([0, 0], 10), data=data, noise_sd=noise_sd)
    (reason,) = (reason for reason in solve(problem, seed=0).verdict.reasons if "outlier" in reason)
    assert reason.startswith("An outlier")
    assert "well=E" in reason
    assert "Student's t" in reason
