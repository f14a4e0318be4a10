"""Maximum-likelihood fits under noise that is not Gaussian, against statsmodels and SciPy."""

import numpy as np
import pytest
from scipy import optimize, stats

import enkal as ek

sm = pytest.importorskip("statsmodels.api")

RNG = np.random.default_rng(0)
DESIGN = np.column_stack([np.ones(120), RNG.standard_normal((120, 2))])
LINEAR = DESIGN @ [1.0, 0.6, -0.4]
COUNTS, SPREAD_COUNTS = RNG.poisson(np.exp(LINEAR)), RNG.poisson(np.exp(LINEAR) * RNG.gamma(2, 1 / 2, 120))
HEAVY = LINEAR + 0.3 * RNG.standard_t(2, 120)

CLOSE = 0.01
"""Standard errors. The search stops within 0.003 of one for each parameter."""


def fitted(link, data, starts=1, **noise):
    problem = ek.Problem(lambda p: link(DESIGN @ p["b"]), prior={"b": stats.norm(np.zeros(3), 1)}, data=data, **noise)
    return ek.optimize(problem, regularization=0, seed=0, starts=starts)


def test_a_poisson_regression_agrees_with_statsmodels():
    result, expected = fitted(np.exp, COUNTS, None, noise=ek.Noise.poisson()), sm.Poisson(COUNTS, DESIGN).fit(disp=0)
    assert result.verdict.level == "verified"
    assert (np.abs(result.estimate["b"] - expected.params) < CLOSE * expected.bse).all()
    np.testing.assert_allclose(result.standard_errors["b"], expected.bse, rtol=CLOSE)
    fit = result.fit
    np.testing.assert_allclose([fit.log_likelihood, fit.aic, fit.bic], [expected.llf, expected.aic, expected.bic], 1e-6)


def test_a_negative_binomial_regression_agrees_with_statsmodels():
    result = fitted(np.exp, SPREAD_COUNTS, noise=ek.Noise.negative_binomial())
    expected, dispersion = sm.NegativeBinomial(SPREAD_COUNTS, DESIGN).fit(disp=0), result.estimate["dispersion"]
    found = np.r_[result.estimate["b"], 1 / dispersion]
    errors = np.r_[result.standard_errors["b"], result.standard_errors["dispersion"] / dispersion**2]
    assert (np.abs(found - expected.params) < CLOSE * expected.bse).all()
    np.testing.assert_allclose(errors, expected.bse, rtol=CLOSE)
    assert result.fit.aic == pytest.approx(expected.aic, rel=1e-6)
    assert (errors[:3] > 1.2 * sm.Poisson(SPREAD_COUNTS, DESIGN).fit(disp=0).bse).all()  # the wrong noise's


@pytest.mark.parametrize("kind", ["student", "limits", "autocorrelated"])
def test_the_fit_and_the_noises_unknowns_maximise_the_likelihood(kind):
    below, walk = HEAVY < 0.5, LINEAR + 0.1 * np.convolve(np.cos(np.arange(130.0) ** 2), np.ones(11), "valid")

    def log_likelihood(x):
        mean, sd = DESIGN @ x[:3], np.exp(x[3])
        if kind == "student":
            return stats.t.logpdf(HEAVY, 4, mean, sd).sum()
        if kind == "limits":
            return np.where(below, stats.norm.logcdf(0.5, mean, sd), stats.norm.logpdf(HEAVY, mean, sd)).sum()
        errors, kept = walk - mean, np.tanh(x[4])
        later = stats.norm.logpdf(errors[1:], kept * errors[:-1], sd * np.sqrt(1 - kept**2))
        return stats.norm.logpdf(errors[0], 0, sd) + later.sum()

    data, noise = {
        "student": (HEAVY, {"noise": ek.Noise.student_t(stats.lognorm(1))}),
        "limits": (np.maximum(HEAVY, 0.5), {"noise_sd": stats.lognorm(1), "censored": -1 * below}),
        "autocorrelated": (walk, {"noise": ek.Noise.autocorrelated(stats.lognorm(1))}),
    }[kind]
    result, best = fitted(np.asarray, data, **noise), optimize.minimize(lambda x: -log_likelihood(x), [1, 0, 0, 0, 1])
    assert result.fit.log_likelihood == pytest.approx(-best.fun, abs=1e-3)
    assert result.rounds <= 6  # the model is linear, so only the trust radius holds a step back
