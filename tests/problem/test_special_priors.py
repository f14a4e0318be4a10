import matplotlib.pyplot as plt
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

import enkal as ek
from enkal.problem.fingerprint import fingerprint
from enkal.problem.priors.prior import Prior

EVEN = special.ndtri((np.arange(20_000)[:, None] + 0.5) / 20_000)
PRIORS = [
    stats.dirichlet([0.05, 1, 30, 2]),
    ek.Ordered(stats.lognorm(1), 4),
    ek.Angle(size=2),
    ek.Angle(stats.norm(350, 30), period=360, start=-180),
    ek.Truncated(stats.lognorm([1, 2]), [0.5, 1e3], [2, np.inf]),
    stats.poisson([0.5, 300]),
    stats.randint(-3, 4),
    stats.Binomial(n=10, p=0.3),
    ek.Categorical([0.25, 0.1, 2], [1, 2, 3]),
    ek.Categorical(["clay", "sand"]),
]


def draws(prior, count=20_000):
    prior = Prior(prior)
    return prior.values(np.random.default_rng(0).standard_normal((count, prior.size)))


@given(st.sampled_from(PRIORS), st.lists(st.floats(-1e6, 1e6), min_size=4, max_size=4))
def test_any_scores_give_finite_values(given, scores):
    prior = Prior(given)
    assert np.isfinite(prior.values(np.array([scores[: prior.size]]))).all()


@pytest.mark.parametrize("given", PRIORS)
def test_scores_give_the_values_back(given):
    prior, values = Prior(given), draws(given, 50)
    np.testing.assert_allclose(prior.values(prior.entries[""].scores(values)), values, rtol=1e-9, atol=1e-12)


def test_priors_that_differ_have_different_identities():
    near = [ek.Categorical([0.25, 0.1, 2], [1, 2, 3.001]), ek.Categorical(["sand", "clay"]), ek.Angle(start=1, size=2)]
    assert len({fingerprint(Prior(each).identity()) for each in PRIORS + near}) == len(PRIORS + near)


def test_fractions_and_ordered_values_have_their_beta_marginals():
    alpha, fractions, ordered = np.array([0.5, 1, 30, 2]), draws(stats.dirichlet([0.5, 1, 30, 2])), draws(PRIORS[1])
    for k in range(4):
        assert stats.kstest(fractions[:, k], stats.beta(alpha[k], alpha.sum() - alpha[k]).cdf).pvalue > 1e-3
        shares = stats.lognorm(1).cdf(ordered[:, k])
        assert stats.kstest(shares, stats.beta(k + 1, 4 - k).cdf).pvalue > 1e-3
        assert stats.kstest(shares, stats.beta(k + 1, 4.2 - k).cdf).pvalue < 1e-3


def test_an_angle_is_exactly_uniform_at_its_seam_too():
    values = Prior(ek.Angle(period=24, start=6)).values(EVEN)
    np.testing.assert_allclose(np.sort(values), 6 + 24 * special.ndtr(EVEN[:, 0]), atol=3 * 24 / len(EVEN))


def test_discrete_values_have_their_probabilities_and_are_integers_if_whole():
    for prior, values, shares in [(PRIORS[6], range(-3, 4), [1] * 7), (PRIORS[8], [0.1, 0.25, 2], [2, 1, 3])]:
        found, counts = np.unique(Prior(prior).values(EVEN), return_counts=True)
        assert list(map(repr, found.tolist())) == list(map(repr, np.array(values).tolist()))
        np.testing.assert_allclose(counts, len(EVEN) * np.divide(shares, sum(shares)), atol=1)


def wind(prior=None, direction=358, **more):
    def forward(p):
        return np.array([np.cos(np.radians(p["from"])), np.sin(np.radians(p["from"]))])

    prior = {"from": prior or ek.Angle(period=360)}
    return ek.Problem(forward, prior=prior, data=forward({"from": direction}), noise_sd=np.radians(5), **more)


@pytest.mark.parametrize("method", [None, ek.ESMDA()], ids=["default", "ESMDA"])
def test_summaries_of_an_angle_go_round_the_circle(method, tmp_path):
    ek.sample(wind(None if method is None else ek.Angle(stats.norm(20, 40), 360)), method, seed=0).save(tmp_path / "r")
    result = ek.load(tmp_path / "r")
    assert result.samples["from"].min() < 1 < 359 < result.samples["from"].max()
    assert (result.estimate["from"], result.sd["from"]) == pytest.approx((358, 5), abs=1)
    row = next(line for line in result.summary().splitlines() if line.startswith("from"))
    assert list(map(float, row.split()[1:])) == pytest.approx([358, 5, 350, 358, 366], abs=2)
    lower, upper = np.ravel(result.plot_marginals())[0].get_xlim()
    plt.close("all")
    assert 320 < lower < upper < 400


@pytest.mark.parametrize("direction", [0, 358])
def test_a_best_fit_may_lie_on_the_seam(direction):
    result = ek.optimize(wind(direction=direction), regularization=0, seed=0)
    assert result.verdict.level == "verified"
    assert (result.estimate["from"] - direction + 180) % 360 == pytest.approx(180, abs=0.05)
    assert result.standard_errors["from"] == pytest.approx(5, rel=0.01)


def test_fractions_are_fitted_within_bounds():
    prior = stats.dirichlet([1, 1, 1])
    problem = ek.Problem(lambda u: u, prior=prior, data=[0.2, 0.3, 0.5], noise_sd=0.02, bounds=(None, 0.4))
    assert ek.optimize(problem, regularization=0, seed=0).estimate == pytest.approx([0.25, 0.35, 0.4], abs=1e-3)


def test_a_category_indexes_a_list_is_stored_and_is_summarised_by_name(tmp_path):
    prior = {"soil": ek.Categorical(["clay", "silt", "sand"]), "shift": stats.norm(0, 0.1)}
    problem = ek.Problem(lambda p: [1, 2, 9][p["soil"]] + p["shift"], prior=prior, data=9, noise_sd=0.1)
    ek.sample(problem, seed=0, store=tmp_path / "study", max_runs=32)
    result = ek.sample(problem, store=tmp_path / "study")
    assert "soil is sand (100.0%)" in result.summary()
    for count in (3, 5):  # the second repeats a stored run
        assert ek.predict(result, problem.forward, draws=count, store=tmp_path / "scenario").shape == (count,)
    assert result.plot().axes
    plt.close("all")


def test_bounds_truncate_the_prior_of_a_kalman_method():
    known = {"forward": np.log, "data": 1.0, "noise_sd": 0.3}
    bounded = ek.Problem(prior=stats.lognorm(1), bounds=(0.5, 3), **known)
    truncated = ek.Problem(prior=ek.Truncated(stats.lognorm(1), 0.5, 3), **known)
    np.testing.assert_array_equal(*(ek.sample(each, ek.ESMDA(), seed=0).samples for each in (bounded, truncated)))


def test_a_truncated_distribution_can_be_the_prior_of_a_noise_level():
    level = ek.Truncated(stats.lognorm(1), 0.5, 0.6)
    problem = ek.Problem(lambda u: np.full(3, u), prior=stats.norm(), data=[0, 1, 5], noise_sd=level)
    sds = ek.sample(problem, ek.ESMDA(), seed=0).noise_sd["noise_sd"]
    assert 0.5 < sds.min() < sds.max() < 0.6


def limited(lower, upper):
    constraint = ek.LinearConstraint([1, -1], lower, upper)
    return ek.Problem(None, prior=stats.norm([0, 0], 1), data=0, noise_sd=1, constraints=constraint)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: ek.Truncated(stats.lognorm(1), 3, 2), "lower below upper"),
        (lambda: ek.Truncated(stats.lognorm(1), upper=-1), "no mass"),
        (lambda: ek.Truncated(stats.norm(), [0, 1]), "lower has shape"),
        (lambda: ek.Truncated(stats.poisson(2), 1), "is discrete"),
        (lambda: ek.Ordered(stats.norm([0, 1], 1), 2), "LinearConstraint"),
        (lambda: ek.Ordered(ek.Angle(), 2), "or an angle"),
        (lambda: ek.Angle(period=0), "period"),
        (lambda: ek.Angle(stats.norm(), size=2), "size is for uniform"),
        (lambda: ek.Categorical("abc"), "two or more different"),
        (lambda: ek.Categorical([1, 1]), "two or more different"),
        (lambda: ek.Categorical([1, "b"]), "unless all are names"),
        (lambda: ek.Categorical([1, 2], [1, 0]), "above zero"),
        (lambda: Prior(stats.poisson), "family of distributions"),
        (lambda: Prior(stats.poisson(-1)), "invalid parameters"),
        (lambda: Prior(stats.randint(2, 3)), "only one value"),
        (lambda: wind(bounds=(0, 10)), "only its prior can limit it"),
        (lambda: ek.optimize(wind(stats.randint(0, 360))), r"prior\['from'\] is discrete"),
        (lambda: ek.Run(limited(0, 0), ek.SMC()), "no volume"),
        (lambda: ek.Run(limited(7, 9), ek.SMC()), "too little to draw from"),
        (lambda: ek.Run(limited(0, 1), ek.ESMDA()), "to no constraints"),
    ],
)
def test_bad_input_is_named(make, message):
    with pytest.raises(ek.InputError, match=message):
        make()
