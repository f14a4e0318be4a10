"""The default sampler under each kind of noise, against quadrature of a likelihood that is written out here."""

import numpy as np
import pytest
from scipy import special, stats

import enkal as ek
from enkal.samplers.emulated.check import distance

ACCURATE = 0.2  # posterior sds, in the worst marginal
X = np.linspace(0.2, 2, 8)
COUNTS = np.array([0, 1, 0, 4, 1, 2, 11, 5.0])
LEVELS = np.array([0.4, 0.3, 1.3, 0.9, 1.1, 2.6, 1.7, 3.4])
BLUNDER = np.array([0.3, 0.4, 0.8, 1.0, 12, 1.4, 1.8, 2.1])
DRIFTING = X + np.array([0.5, 0.6, 0.55, 0.4, 0.1, -0.2, -0.3, -0.35])
SIZE = stats.lognorm(1, scale=0.5)


def model(u):
    return X * np.exp(u[:, None])


def size(z):
    return 0.5 * np.exp(z)


def by_quadrature(log_terms, dimension):
    """Draws of the normal scores. `log_terms(mean, z)` has a row for each node, given the second score z."""
    rng, width = np.random.default_rng(0), 0.02 if dimension == 2 else 0.001
    axis = np.arange(-5, 5, width)
    nodes = np.stack(np.meshgrid(*[axis] * dimension), axis=-1).reshape(-1, dimension)
    log_density = log_terms(model(nodes[:, 0]), nodes[:, -1:]).sum(axis=1) - 0.5 * (nodes**2).sum(axis=1)
    return rng.choice(nodes, 20_000, p=special.softmax(log_density)) + width * (rng.random((20_000, dimension)) - 0.5)


def gaussian(errors, sd):
    return -0.5 * (errors / sd) ** 2 - np.log(sd)


def autoregression(errors, correlation):
    innovations = gaussian(errors[:, 1:] - correlation * errors[:, :-1], 0.4 * np.sqrt(1 - correlation**2))
    return np.hstack([gaussian(errors[:, :1], 0.4), innovations])


def negative_binomial(mean, r):
    return (
        special.gammaln(COUNTS + r)
        - special.gammaln(r)
        + r * np.log(r)
        + COUNTS * np.log(mean)
        - (COUNTS + r) * np.log(r + mean)
    )


def with_limits(mean, sd):
    terms = gaussian(LEVELS - mean, sd)
    terms[:, :2], terms[:, -1:] = special.log_ndtr((0.5 - mean[:, :2]) / sd), special.log_ndtr((mean[:, -1:] - 2) / sd)
    return terms


# The problem's arguments, the prior of its unknown, the right terms, and those of a plausible mistake.
CASES = {
    "poisson": (
        {"data": COUNTS, "noise": ek.Noise.poisson()},
        None,
        lambda mean, z: COUNTS * np.log(mean) - mean,
        lambda mean, z: gaussian(COUNTS - mean, np.sqrt(COUNTS + 1)),
    ),
    "negative binomial": (
        {"data": COUNTS, "noise": ek.Noise.negative_binomial(SIZE)},
        SIZE,
        lambda mean, z: negative_binomial(mean, size(z)),
        lambda mean, z: negative_binomial(mean, 1 / size(z)),
    ),
    "binomial": (
        {"data": COUNTS, "noise": ek.Noise.binomial(12), "forward": lambda u: model(u) / (1 + model(u))},
        None,
        lambda odds, z: COUNTS * np.log(odds) - 12 * np.log1p(odds),
        lambda odds, z: COUNTS * np.log(odds / (1 + odds)) - 24 * odds / (1 + odds),
    ),
    "log-normal": (
        {"data": LEVELS, "noise": ek.Noise.log_normal(SIZE)},
        SIZE,
        lambda mean, z: gaussian(np.log(LEVELS / mean), size(z)),
        lambda mean, z: gaussian(np.log(LEVELS / mean) + size(z) ** 2 / 2, size(z)),
    ),
    "student's t": (
        {"data": BLUNDER, "noise": ek.Noise.student_t(SIZE, degrees=3)},
        SIZE,
        lambda mean, z: -2 * np.log1p(((BLUNDER - mean) / size(z)) ** 2 / 3) - np.log(size(z)),
        lambda mean, z: -3 * np.log1p(((BLUNDER - mean) / size(z)) ** 2 / 5) - np.log(size(z)),
    ),
    "laplace": (
        {"data": BLUNDER, "noise": ek.Noise.laplace(0.3)},
        None,
        lambda mean, z: -np.abs(BLUNDER - mean) / 0.3,
        lambda mean, z: -np.abs(BLUNDER - mean) / 0.6,
    ),
    "share of the prediction": (
        {"data": LEVELS, "noise": ek.Noise.gaussian(0.1, share=SIZE)},
        SIZE,
        lambda mean, z: gaussian(LEVELS - mean, 0.1 + size(z) * mean),
        lambda mean, z: gaussian(LEVELS - mean, 0.1 + size(z) * LEVELS),
    ),
    "autocorrelated": (
        {"data": DRIFTING, "noise": ek.Noise.autocorrelated(0.4)},
        stats.uniform(),
        lambda mean, z: autoregression(DRIFTING - mean, special.ndtr(z)),
        lambda mean, z: autoregression(DRIFTING - mean, special.ndtr(z) ** 2),
    ),
    "scale": (
        {"data": LEVELS, "noise": ek.Noise.gaussian(0.4).adjusted(scale=SIZE)},
        SIZE,
        lambda mean, z: gaussian(LEVELS - size(z) * mean, 0.4),
        lambda mean, z: gaussian(LEVELS - mean / size(z), 0.4),
    ),
    "offset": (
        {"data": DRIFTING, "noise": ek.Noise.gaussian(0.3).adjusted(offset=stats.norm())},
        stats.norm(),
        lambda mean, z: gaussian(DRIFTING - mean - z, 0.3),
        lambda mean, z: gaussian(DRIFTING - mean + z, 0.3),
    ),
    "an offset that makes up for a negative mean": (
        {
            "data": COUNTS,
            "noise": ek.Noise.poisson().adjusted(offset=stats.norm(2)),
            "forward": lambda u: np.outer(u, np.ones(8)),
        },
        stats.norm(2),
        lambda mean, z: np.nan_to_num(stats.poisson.logpmf(COUNTS, np.log(mean / X) + 2 + z), nan=-1e30),
        lambda mean, z: np.where(
            mean > X, np.nan_to_num(stats.poisson.logpmf(COUNTS, np.log(mean / X) + 2 + z), nan=-1e30), -np.inf
        ),
    ),
    "hard edges": (
        {"data": DRIFTING, "noise": ek.Noise(lambda mean: stats.uniform(mean - 0.8, 1.6))},
        None,
        lambda mean, z: np.where(np.abs(DRIFTING - mean) < 0.8, 0, -np.inf),
        lambda mean, z: gaussian(DRIFTING - mean, 0.8 / np.sqrt(3)),
    ),
    "limits": (
        {"data": ["<0.5", "< 0.5", *LEVELS[2:-1], ">2"], "noise_sd": SIZE},
        SIZE,
        lambda mean, z: with_limits(mean, size(z)),
        lambda mean, z: gaussian(np.r_[0.5, 0.5, LEVELS[2:-1], 2] - mean, size(z)),
    ),
    "limits on counts": (
        {"data": [3, 3, 3, 3, 3, 3, 3, 3], "censored": [-1, -1, -1, 0, -1, -1, 1, 1], "noise": ek.Noise.poisson()},
        None,
        lambda mean, z: np.log(
            np.c_[
                stats.poisson.cdf(2, mean[:, [0, 1, 2, 4, 5]]),
                stats.poisson.pmf(3, mean[:, 3]),
                stats.poisson.sf(3, mean[:, 6:]),
            ]
            + 1e-300
        ),
        lambda mean, z: np.log(
            np.c_[
                stats.poisson.cdf(3, mean[:, [0, 1, 2, 4, 5]]),
                stats.poisson.pmf(3, mean[:, 3]),
                stats.poisson.sf(3, mean[:, 6:]),
            ]
            + 1e-300
        ),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_each_kind_of_noise_agrees_with_quadrature(name):
    arguments, unknown, right, wrong = CASES[name]
    arguments = {"forward": model} | arguments
    result = ek.sample(ek.Problem(arguments.pop("forward"), prior=stats.norm(), vectorized=True, **arguments), seed=0)
    scores = np.column_stack([result.samples, *(special.ndtri(unknown.cdf(each)) for each in result.noise_sd.values())])
    assert result.verdict.level == "verified"
    assert result.runs <= 120
    assert scores.shape[1] == (1 if unknown is None else 2)
    assert distance(by_quadrature(right, scores.shape[1]), scores) < ACCURATE
    assert distance(by_quadrature(wrong, scores.shape[1]), scores) > ACCURATE


def test_a_limit_among_correlated_errors_integrates_to_the_right_likelihood():
    times, mean = np.array([0, 1, 3, 4.0]), np.array([[0.1, 0.4, 0.2, 0.9]])
    noise = ek.Noise.autocorrelated(0.5, 0.8, times=times)
    likelihood = ek.Problem(None, prior=stats.norm(), data=[0.3, "<0.1", ">0.5", 1.2], noise=noise).likelihood
    nodes, weights = special.roots_hermitenorm(40)
    scores = np.stack(np.meshgrid(nodes, nodes), axis=-1).reshape(-1, 2)
    found = np.exp(likelihood.log(np.repeat(mean, len(scores), axis=0), scores)) @ np.outer(weights, weights).ravel()

    middles = np.arange(0.005, 4, 0.01)
    below, above = (each.ravel() for each in np.meshgrid(0.1 - middles, 0.5 + middles))
    joint = stats.multivariate_normal(mean[0], 0.25 * 0.8 ** np.abs(times - times[:, None]))
    exact = joint.pdf(np.column_stack(np.broadcast_arrays(0.3, below, above, 1.2))).sum() * 0.01**2
    assert found / weights.sum() ** 2 == pytest.approx(exact, rel=1e-3)


def test_a_model_may_give_its_own_sds():
    def forward(p):
        return {"y": np.outer(p["level"], X), "spread": np.outer(np.exp(p["log_sd"]), X), "unused": p["level"]}

    noise = ek.Noise(lambda outputs: {"y": stats.norm(outputs["y"], outputs["spread"])})
    prior = {"level": stats.norm(), "log_sd": stats.norm()}
    result = ek.sample(ek.Problem(forward, prior=prior, data={"y": LEVELS}, noise=noise, vectorized=True), seed=0)
    exact = by_quadrature(lambda mean, z: gaussian(LEVELS - X * np.log(mean / X), np.exp(z) * X), 2)
    assert result.verdict.level == "verified"
    assert distance(exact, np.c_[result.samples["level"], result.samples["log_sd"]]) < ACCURATE


def test_an_emulated_mean_count_is_never_negative_and_the_exports_follow_the_noise(tmp_path):
    def forward(p):
        return np.maximum(p["rate"] * (np.arange(8) - p["onset"]), 0)

    data, prior = np.array([0, 0, 0, np.nan, 1, 5, 4, 9]), {"rate": stats.lognorm(1), "onset": stats.uniform(0, 4)}
    ek.sample(ek.Problem(forward, prior=prior, data=data, noise=ek.Noise.poisson()), seed=0).save(tmp_path / "r")
    result = ek.load(tmp_path / "r")
    tree, means = result.to_datatree(), result.predictions
    simulated = tree["posterior_predictive"]["output"].values[0]
    assert result.verdict.level == "verified"
    assert means.min() >= 0
    np.testing.assert_array_equal(simulated, np.round(np.abs(simulated)))
    assert np.var((simulated - means)[:, -1]) == pytest.approx(means[:, -1].mean(), rel=4 * np.sqrt(2 / len(means)))
    seen = np.isfinite(data)
    expected = stats.poisson.logpmf(data[seen], means[:, seen])
    np.testing.assert_allclose(tree["log_likelihood"]["output"].values[0], expected, atol=1e-12)
    assert result.plot_predictions().dataLim.y0 >= 0
