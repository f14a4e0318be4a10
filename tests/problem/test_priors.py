import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from problems import Linear, kalman
from scipy import special, stats

import enkal as ek
from enkal.problem.priors.prior import Prior
from enkal.problem.priors.quantiles import CLOSED_FORMS

FROZEN = [
    stats.beta(2, 0.7, loc=1, scale=3),
    stats.cauchy(1, 2),
    stats.expon(scale=3),
    stats.gamma(a=0.6, scale=2),
    stats.halfcauchy(scale=5),
    stats.halfnorm(scale=50),
    stats.lognorm(0.7, scale=1.5),
    stats.loguniform(1e-7, 1e-3),
    stats.norm(3, 2),
    stats.truncnorm(-1, np.inf, 0.05, 0.05),
    stats.truncnorm(30, 31),
    stats.uniform(0.1, 9.9),
    stats.weibull_min(1.5),
    stats.t(3),
    stats.triang(0.3),
]


def values(distribution, scores):
    return Prior(distribution).values(np.array(scores, float).reshape(len(scores), -1))


def test_every_closed_form_is_tested():
    assert set(CLOSED_FORMS) <= {distribution.dist.name for distribution in FROZEN}


@pytest.mark.parametrize("distribution", FROZEN, ids=lambda d: d.dist.name)
def test_values_are_scipys_quantiles(distribution):
    z = np.linspace(-4, 4, 33)
    np.testing.assert_allclose(values(distribution, z), distribution.ppf(special.ndtr(z)), rtol=1e-9, atol=1e-14)


@given(st.sampled_from(FROZEN), st.lists(st.floats(-1e6, 1e6), min_size=1, max_size=5))
def test_values_lie_strictly_inside_the_support(distribution, scores):
    lower, upper = distribution.support()
    found = values(distribution, scores)
    assert ((lower < found) & (found < upper)).all()


@pytest.mark.parametrize(
    ("below", "above"),
    [(stats.truncnorm(-1, np.inf), stats.truncnorm(-np.inf, 1)), (stats.weibull_min(2), stats.weibull_max(2))],
)
def test_mirrored_priors_give_mirrored_results(below, above):
    z = np.linspace(-7, 7, 15) if below.dist.name in CLOSED_FORMS else np.linspace(-4, 4, 9)
    np.testing.assert_allclose(values(above, -z), -values(below, z), rtol=1e-9)
    up, down = (
        ek.Problem(lambda u: u, prior=prior, data=data, noise_sd=0.3, vectorized=True)
        for prior, data in [(below, 0.5), (above, -0.5)]
    )
    assert ek.optimize(down, seed=0).estimate == pytest.approx(-ek.optimize(up, seed=0).estimate, abs=0.02 * 0.3)
    levels = [0.1, 0.5, 0.9]
    ups, downs = (ek.sample(problem, ek.ESMDA(), members=4000, seed=0).samples for problem in (up, down))
    np.testing.assert_allclose(np.quantile(-downs, levels), np.quantile(ups, levels), atol=0.05)


def test_newer_distributions():
    z = np.array([-2.0, 0.3, 1])
    np.testing.assert_allclose(values(stats.Normal(mu=[1, 2], sigma=3), np.c_[z, z]), [1, 2] + 3 * z[:, None])
    np.testing.assert_allclose(values(stats.Uniform(a=1, b=3), z), 1 + 2 * special.ndtr(z))
    np.testing.assert_allclose(values(stats.exp(stats.Normal()), z), np.exp(z))


def test_array_parameters_make_independent_entries():
    prior = Prior({"grid": stats.lognorm([[1], [2]], scale=[1, 2, 3]), "one": stats.norm()})
    found = prior.values(np.ones((4, 7)))
    np.testing.assert_allclose(found["grid"][3], np.exp([[1], [2]]) * [1, 2, 3])
    assert found["one"].shape == (4,)


@pytest.mark.parametrize(
    "cov",
    [[[4, 1.9], [1.9, 1]], [[4, 2], [2, 1]], stats.Covariance.from_cholesky([[1e9, 0], [1e-9, 1e-9]])],
    ids=["plain", "singular", "factored"],
)
def test_multivariate_normal(cov):
    distribution = stats.multivariate_normal([1, 0], cov, allow_singular=True)
    prior = Prior(distribution)
    found = prior.values(prior.initial(10, np.random.default_rng(0)))
    np.testing.assert_allclose(np.cov(found.T), distribution.cov, rtol=1e-9)


@pytest.mark.parametrize("parameters", [4, 50])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_draws_are_the_first_batch_and_get_the_kalman_update(parameters, dtype):
    linear = Linear(parameters)
    array = np.random.default_rng(0).exponential(size=(20, parameters)).astype(dtype)
    array[:, 1] = 0.1
    before, problem = array.copy(), linear.problem(prior=ek.Draws(array))
    np.testing.assert_equal(ek.Run(problem).ask().points, array)
    result = ek.sample(problem, ek.ESMDA(steps=3, update="square-root"), seed=0)
    _, mean, cov = kalman(array.astype(float), linear.forward(array), linear.data, np.eye(6) / 4)
    tolerance = 1e4 * np.finfo(dtype).eps * 10
    assert (result.samples.shape, result.samples.dtype) == (array.shape, dtype)
    np.testing.assert_allclose(result.estimate, mean, atol=tolerance)
    np.testing.assert_allclose(np.cov(result.samples.T), cov, atol=tolerance)
    assert (result.samples[:, 1] == dtype(0.1)).all()
    assert result.verdict.level == "approximate"
    np.testing.assert_allclose(ek.optimize(problem, ek.EKI(), seed=0).estimate, mean, atol=0.01)
    np.testing.assert_equal(array, before)


@pytest.mark.parametrize("width", [2, 30])
def test_the_model_never_sees_draws_outside_their_bounds(width):
    seen = []
    prior = {
        "k": ek.Draws(np.random.default_rng(0).uniform(size=(20, width)), bounds=(0, None)),
        "c": stats.norm(0, 0.1),
    }
    problem = ek.Problem(lambda p: seen.append(p["k"]) or p["k"][0] + p["c"], prior=prior, data=-1, noise_sd=0.1)
    assert ek.sample(problem, seed=0).samples["k"].min() == np.min(seen) == 0


@pytest.mark.parametrize("kind", ["draws", "distribution"])
@pytest.mark.parametrize("vectorized", [True, False])
def test_a_large_study_peaks_under_three_ensembles(kind, vectorized, peak_bytes):
    draws = np.random.default_rng(0).normal(size=(40, 100_000))

    def study():
        prior = ek.Draws(draws) if kind == "draws" else stats.norm(np.zeros(100_000))
        problem = ek.Problem(lambda u: 2 * u[..., :5], prior=prior, data=np.ones(5), noise_sd=1, vectorized=vectorized)
        assert len(ek.sample(problem, members=40, seed=0).summary()) < 2000

    assert peak_bytes(study) < 3 * 40 * 100_000 * 8


@pytest.mark.parametrize("prior", [stats.t(3), stats.beta([2, 0.5], 5), stats.skewnorm(3), stats.f(3, 5)])
def test_values_stay_in_order_where_scipys_far_tails_do_not(prior):
    entry = ek.Problem(None, prior=prior, data=0, noise_sd=1).prior.entries[""]
    values = entry.values(np.repeat(np.linspace(-50, 50, 101)[:, None], entry.size, axis=1))
    assert np.abs(values).max() < 1e300
    assert (np.diff(values, axis=0) >= 0).all()
