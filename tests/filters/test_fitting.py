"""A state-space model's settings, by maximum likelihood."""

import numpy as np
import pytest
from scipy import stats

import enkal as ek


def test_the_nile_variances_are_the_published_ones(data_folder):
    flow = np.loadtxt(data_folder / "nile/nile.csv", delimiter=",", skiprows=1, usecols=1)

    def level(p):
        start = stats.norm(flow[0], p["noise"] ** 0.5)
        return ek.StateSpace(1, 1, initial=start, noise_cov=p["noise"], model_cov=p["level"])

    fit = ek.fit_state_space(level, flow[1:], prior=dict.fromkeys(["noise", "level"], stats.loguniform(1, 1e6)), seed=0)
    assert fit.estimate == pytest.approx({"noise": 15099, "level": 1469.1}, rel=1e-3)
    assert fit.verdict.level == "verified"
    assert "standard error" in fit.summary()


NOISE = np.random.default_rng(0).normal(3, 2, 40)
PRIOR = {"mean": stats.norm(0, 5), "sd": stats.lognorm(1)}


def constant(mean, sd, model_sd=0):
    return ek.StateSpace(1, 1, initial=[mean], noise_sd=sd, model_sd=model_sd)


def test_a_constant_has_the_textbook_estimates_and_errors():
    fit = ek.fit_state_space(lambda p: constant(**p), NOISE, prior=PRIOR, seed=0)
    sd = NOISE.std()
    assert fit.estimate == pytest.approx({"mean": NOISE.mean(), "sd": sd}, rel=1e-5)
    assert fit.standard_errors == pytest.approx({"mean": sd / 40**0.5, "sd": sd / 80**0.5}, rel=1e-2)


def test_settings_that_the_data_do_not_fix_are_named():
    prior = {"a": stats.norm(), "b": stats.norm()}
    fit = ek.fit_state_space(lambda p: constant(p["a"] + p["b"], 2), NOISE, prior=prior, seed=0)
    assert np.isnan(list(fit.standard_errors.values())).all()
    assert (fit.verdict.level, "do not fix a, b" in fit.verdict.reasons[0]) == ("approximate", True)


def test_a_variance_of_zero_is_at_the_edge():
    fit = ek.fit_state_space(
        lambda sd: constant(3, 2, sd), 3 + 2 * (-1) ** np.arange(40), prior=stats.lognorm(2), seed=0
    )
    assert (fit.estimate < 1e-3, np.isnan(fit.standard_errors)) == (True, True)


def test_an_ensemble_finds_what_the_kalman_filter_does():
    def model(sd, step=0.8):
        return ek.StateSpace(step, 1, initial=stats.norm(), noise_sd=sd, model_sd=0.3)

    data = ek.twin(model(1), 40, seed=0).observations
    kalman = ek.fit_state_space(model, data, prior=stats.lognorm(1), seed=0)
    ensemble = ek.fit_state_space(lambda sd: model(sd, lambda x: 0.8 * x), data, prior=stats.lognorm(1), seed=0)
    assert ensemble.estimate == pytest.approx(kalman.estimate, abs=kalman.standard_errors / 2)
    assert ensemble.verdict.level == "approximate"


def test_a_prior_that_allows_invalid_settings_is_blamed():
    with pytest.raises(ek.InputError, match="The prior must allow only valid ones"):
        ek.fit_state_space(lambda sd: constant(0, sd), NOISE, prior=stats.norm(), seed=0)
