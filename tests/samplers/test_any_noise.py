"""The samplers under noise that is not Gaussian, against quadrature and with a wrong twin."""

from dataclasses import dataclass
from functools import cache

import numpy as np
import pytest
from problems import matches_moments
from scipy import special, stats

import enkal as ek
from enkal.core.failures import Outputs
from enkal.samplers.gradients import log_posterior_gradients

TIMES, RATE, SPREAD = np.linspace(0, 2, 8), stats.lognorm(0.5), stats.lognorm(0.7, scale=0.3)
COUNTS = np.array([11, 6, 9, 3, 4, 0, 2, 1])
LEVELS = np.array([10.2, 7.3, 5.9, 9.0, 3.0, 2.5, 1.7, 1.2])  # the fourth is a blunder
WAVY = 10 * np.exp(-TIMES) + np.array([0.3, 0.5, 0.4, 0.1, -0.3, -0.4, -0.5, -0.2])
SCORES = np.linspace(-4.5, 4.5, 451)


def decay(rate):
    return 10 * np.exp(-rate[..., None] * TIMES)


def autoregression(errors, sd):
    shocks = stats.norm(0.6 * errors[..., :-1], 0.8 * sd).logpdf(errors[..., 1:])
    return np.concatenate([stats.norm(0, sd).logpdf(errors[..., :1]), shocks], axis=-1)


@dataclass(frozen=True, eq=False)
class Case:
    """`log_densities` are those of the data, given their means and a spread."""

    noise: ek.Noise
    data: np.ndarray
    log_densities: object

    def problem(self, **more):
        prior = {"rate": RATE}
        return ek.Problem(
            lambda p: decay(p["rate"]), prior=prior, data=self.data, noise=self.noise, vectorized=True, **more
        )


CASES = {
    "poisson": Case(ek.Noise.poisson(), COUNTS, lambda mean, _: stats.poisson(mean).logpmf(COUNTS)),
    "student": Case(
        ek.Noise(lambda mean, spread: stats.t(3, mean, spread), spread=SPREAD),
        LEVELS,
        lambda mean, spread: stats.t(3, mean, spread).logpdf(LEVELS),
    ),
    "uniform": Case(  # at the spread's median, no rate explains the data
        ek.Noise(lambda mean, spread: stats.uniform(mean - spread, 2 * spread), spread=SPREAD),
        WAVY,
        lambda mean, spread: stats.uniform(mean - spread, 2 * spread).logpdf(WAVY),
    ),
    "correlated": Case(
        ek.Noise.autocorrelated(SPREAD, 0.6), WAVY, lambda mean, spread: autoregression(WAVY - mean, spread)
    ),
}


def jacobian(p):
    return (-TIMES * decay(p["rate"]))[..., None]


@cache
def quadrature(name, gaussian=False):
    """The log-evidence, and the means and variances of the logs of the rate and the spread."""
    scores = np.stack(np.meshgrid(SCORES / 3, SCORES), axis=-1).reshape(-1, 2)
    logs = scores * [0.5, 0.7] + np.log([1, 0.3])
    mean, spread, case = decay(np.exp(logs[:, 0])), np.exp(logs[:, 1:]), CASES[name]
    wrong = stats.norm(mean, 1 if name == "poisson" else spread)
    terms = wrong.logpdf(case.data) if gaussian else case.log_densities(mean, spread)
    joint = terms.sum(axis=1) + stats.norm.logpdf(scores).sum(axis=1)
    weights = special.softmax(joint)
    return special.logsumexp(joint) + np.log(0.02**2 / 3), weights @ logs, weights @ (logs - weights @ logs) ** 2


def matches(result, name, count, gaussian=False):
    logs, (_, mean, variance) = np.log(np.column_stack(list(result.samples.values()))), quadrature(name, gaussian)
    return matches_moments(logs, mean[: logs.shape[1]], variance[: logs.shape[1]], count)


@pytest.mark.parametrize("name", CASES)
def test_smc_gives_the_posterior_and_the_evidence(name):
    result = ek.sample(CASES[name].problem(), ek.SMC(), seed=0)
    assert result.verdict.level == "verified"
    assert matches(result, name, 1000)
    assert not matches(result, name, 1000, gaussian=True)
    error = 4 * result.diagnostics["log_evidence_sd"]
    assert result.diagnostics["log_evidence"] == pytest.approx(quadrature(name)[0], abs=error)
    if name != "uniform":  # a Gaussian happens to explain those data as well
        assert result.diagnostics["log_evidence"] != pytest.approx(quadrature(name, True)[0], abs=error)


def test_smc_says_so_if_no_draw_can_explain_the_data():
    problem = Case(ek.Noise(lambda mean: stats.uniform(mean - 0.01, 0.02)), WAVY, None).problem()
    with pytest.raises(ek.InputError, match="no probability at any of 100 draws"):
        ek.sample(problem, ek.SMC(), members=100, seed=0)


@pytest.mark.parametrize(
    ("method", "name"),
    [(ek.RandomWalk(500), "correlated"), (ek.PCN(500), "poisson"), (ek.MALA(500), "student")],
)
def test_chains_give_the_posterior(method, name):
    result = ek.sample(CASES[name].problem(jacobian=jacobian), method, members=128, seed=0)
    assert result.verdict.level == "verified"
    assert matches(result, name, 500)
    assert not matches(result, name, 500, gaussian=True)


def test_the_gradient_takes_in_the_noises_unknowns():
    study = ek.Run(CASES["correlated"].problem(jacobian=jacobian), ek.MALA()).study
    points = np.random.default_rng(0).standard_normal((5, 2))

    def log_posterior(z):
        terms = CASES["correlated"].log_densities(decay(np.exp(0.5 * z[:, 0])), 0.3 * np.exp(0.7 * z[:, 1:]))
        return terms.sum(axis=1) - np.vecdot(z, z) / 2

    expected = np.transpose([log_posterior(points + move) - log_posterior(points - move) for move in 1e-5 * np.eye(2)])
    outputs = Outputs(decay(np.exp(0.5 * points[:, 0])), np.ones(5, bool), None, None)
    np.testing.assert_allclose(log_posterior_gradients(study, points, outputs), expected / 2e-5, rtol=1e-5)


def test_the_search_finds_a_far_mode_under_noise_with_an_unknown():
    def forward(u):
        return np.column_stack([np.tile(1 - np.exp(-(((u - 4.2) / 0.4) ** 2)), (14, 1)).T, u / 30])

    noise = ek.Noise.student_t(stats.lognorm(0.3, scale=0.1), 5)
    problem = ek.Problem(forward, prior=stats.norm(), data=np.zeros(15), noise=noise, vectorized=True)
    result = ek.sample(problem, ek.SMC(), members=1000, seed=0)
    assert result.verdict.level != "unreliable"
    assert result.samples.min() > 3.5


@pytest.mark.parametrize(
    "method",
    [ek.ESMDA(), ek.EnRML(), ek.ALDI(), ek.CBS(), ek.GaussianApproximation(), ek.FokkerPlanck(), ek.LangevinSMC()],
    ids=lambda method: type(method).__name__,
)
def test_ensemble_methods_take_counts_through_their_deviance_and_refuse_a_noise_with_unknowns(method):
    """They are not exact, so they are held to what 100 independent draws could show."""
    result = ek.sample(CASES["poisson"].problem(), method, seed=0)
    excused = method == ek.GaussianApproximation() and result.verdict.level == "unreliable"
    assert excused or matches(result, "poisson", 100)
    assert not matches(result, "poisson", 100, gaussian=True)
    assert result.predictions.min() > 0
    with pytest.raises(ek.InputError, match="only if it has no unknowns"):
        ek.Run(CASES["student"].problem(), method)


@pytest.mark.parametrize("method", [ek.ESMDA(), ek.EKI()], ids=["ESMDA", "EKI"])
def test_predicted_counts_of_an_unfinished_study_are_never_negative(method):
    prior = stats.lognorm(2)
    problem = ek.Problem(lambda u: np.full(3, u), prior=prior, data=np.zeros(3), noise=ek.Noise.poisson())
    assert ek.finish(ek.Run(problem, method, members=30, max_runs=30, seed=0)).predictions.min() >= 0
