"""What all of these samplers must do, beyond the conformance suite."""

import numpy as np
import pytest
from problems import matches_moments, problem_l
from sampler_problems import Gaussian
from scipy import stats

import enkal as ek

EXACT = [ek.RandomWalk(), ek.PCN(), ek.MALA(), ek.SMC()]
UNBIASED = [*EXACT, ek.ALDI(), ek.EnRML(), ek.GaussianApproximation()]
EVERY = [*UNBIASED, ek.EKS(), ek.CBS(), ek.FokkerPlanck(), ek.LangevinSMC()]
GRADIENT_FREE = [method for method in EVERY if method != ek.MALA()]


def each(methods):
    return pytest.mark.parametrize("method", methods, ids=lambda method: type(method).__name__)


def independent_draws(result):
    """At most 1,000, which leaves room for the small bias of the approximate methods."""
    return min(result.diagnostics.get("effective_size", np.inf), len(result.predictions), 1000)


@each(UNBIASED)
def test_a_linear_posterior_is_recovered_within_monte_carlo_error(method):
    truth = Gaussian(np.random.default_rng(0).standard_normal((6, 3)))
    result = ek.sample(truth.problem, method, seed=0)
    count = result.diagnostics.get("effective_size", len(result.samples))
    assert matches_moments(truth.whitened(result.samples), 0, 1, count)
    assert not matches_moments(Gaussian(1.5 * truth.matrix).whitened(result.samples), 0, 1, count)
    assert result.verdict.level == ("verified" if method in EXACT else "approximate")
    np.testing.assert_allclose(result.predictions, result.samples @ truth.matrix.T, atol=1e-10)


@each([method for method in EVERY if method != ek.PCN()])
def test_a_condition_number_of_1e8_costs_only_a_longer_start(method):
    mild, hard = Gaussian.conditioned(1e4), Gaussian.conditioned(1e8)
    result = ek.sample(hard.problem, method, seed=0)
    assert result.verdict.level != "unreliable"
    assert matches_moments(hard.whitened(result.samples), 0, 1, independent_draws(result))
    assert result.rounds < 10 * ek.sample(mild.problem, method, seed=0).rounds  # and not 100 or 10,000 times as many


@each(GRADIENT_FREE)
@pytest.mark.parametrize("noise_sd", [0.1, stats.halfnorm()], ids=["known", "unknown"])
def test_a_model_that_never_responds_is_unreliable(method, noise_sd):
    problem = ek.Problem(
        lambda u: np.ones((len(u), 3)), prior=stats.norm(), data=[3, 2, 4], noise_sd=noise_sd, vectorized=True
    )
    verdict = ek.sample(problem, method, seed=0).verdict
    assert verdict.level == "unreliable"
    assert "does not respond" in verdict.reasons[0]


@each(GRADIENT_FREE)
def test_correlated_noise_with_missing_data(method):
    """One value seen 10 times with all correlations 0.9 has the posterior variance 0.476."""
    data, noise = np.r_[np.ones(10), np.nan, np.nan], 0.9 + 0.1 * np.eye(12)
    problem = ek.Problem(
        lambda u: np.tile(u[:, None], 12), prior=stats.norm(), data=data, noise_cov=noise, vectorized=True
    )
    result = ek.sample(problem, method, seed=0)
    assert matches_moments(result.samples, 1 - 0.476, 0.476, independent_draws(result))


@each(GRADIENT_FREE)
def test_an_unknown_noise_level_is_inferred(method):
    data = 1 + 0.3 * np.random.default_rng(0).standard_normal(60)
    problem = ek.Problem(
        lambda u: np.tile(u[:, None], 60), prior=stats.norm(), data=data, noise_sd=stats.lognorm(1), vectorized=True
    )
    result = ek.sample(problem, method, seed=0)
    mean, sd = np.meshgrid(np.linspace(0.7, 1.3, 151), np.linspace(0.15, 0.5, 151))
    weights = np.exp(stats.norm(mean[..., None], sd[..., None]).logpdf(data).sum(axis=-1))
    weights *= stats.norm.pdf(mean) * stats.lognorm(1).pdf(sd)
    for draws, grid in ((result.samples, mean), (result.noise_sd["noise_sd"], sd)):
        centre = np.average(grid, weights=weights)
        variance = np.average((grid - centre) ** 2, weights=weights)
        assert matches_moments(draws, centre, variance, independent_draws(result))


@each([*EXACT[:2], ek.SMC(), ek.ALDI(), ek.CBS(), ek.LangevinSMC(), ek.EnRML()])
def test_no_draw_lies_where_the_model_fails(method):
    result = ek.sample(problem_l(lambda u: np.where(u < 1.8, u, np.nan)), method, seed=0)
    assert result.samples.max() < 1.8
    if method in EXACT:
        truth = stats.truncnorm(-np.inf, 0.2 / 0.2**0.5, 1.6, 0.2**0.5)
        assert matches_moments(result.samples, truth.mean(), truth.var(), independent_draws(result))
        assert result.verdict.level == "verified"


@each(GRADIENT_FREE)
def test_one_absurd_run_does_no_harm(method):
    calls = []

    def forward(u):
        calls.append(None)
        return np.where((np.arange(len(u)) == 3) & (len(calls) <= 2), 1e30, u)

    result = ek.sample(problem_l(forward), method, seed=0)
    assert matches_moments(result.samples, 1.6, 0.2, independent_draws(result))
    assert method in EXACT or result.failures[0].member == 3  # to an exact sampler it is only a bad fit


@each(GRADIENT_FREE)
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_model_that_breaks_down_stops_the_study_and_it_can_go_on(method, bad):
    broken = [False]
    problem = problem_l(lambda u: np.full_like(u, bad) if broken[0] else u)
    run = ek.Run(problem, method, members=12, max_runs=24, seed=0)
    ek.finish(run)
    broken[0], run.max_runs = True, 600
    if not run.done:
        with pytest.raises(ek.FailedRunsError, match=r"12 of 12|now fails where it worked"):
            ek.finish(run)
    broken[0] = False
    assert np.isfinite(ek.finish(run).samples).all()


@each(EVERY)
def test_bad_input_is_refused_before_any_run(method):
    draws = ek.Problem(None, prior=ek.Draws(np.arange(40.0)), data=1.0, noise_sd=1, jacobian=np.ones_like)
    if method != ek.EnRML():
        with pytest.raises(ek.InputError, match="needs the prior's density"):
            ek.Run(draws, method)
    if method == ek.MALA() or hasattr(method, "jacobian"):
        with pytest.raises(ek.InputError, match=r"Problem\(jacobian"):
            ek.Run(problem_l(None), method if method == ek.MALA() else type(method)(jacobian=True))
    if isinstance(method, ek.CBS | ek.GaussianApproximation | ek.FokkerPlanck | ek.LangevinSMC):
        with pytest.raises(ek.InputError, match="more members than parameters: at least 5, not 4"):
            ek.Run(Gaussian.conditioned(1).problem, method, members=4)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: ek.ALDI(locality=0), "locality must be a positive"),
        (lambda: ek.ALDI(jacobian=np.sin), r"goes in Problem\(jacobian"),
        (lambda: ek.EKS(time=-1), "time must be a positive"),
        (lambda: ek.PCN(effective_size=0.5), "effective_size must be a whole"),
        (lambda: ek.SMC(resampling="best"), "resampling must be one of"),
        (lambda: ek.CBS(memory=1), "below 1"),
        (lambda: ek.EnRML(step_length=2), "at most 1"),
        (lambda: ek.EnRML(damping="auto"), "damping"),
        (lambda: ek.GaussianApproximation(preconditioned=False), "needs jacobian=True"),
        (lambda: ek.FokkerPlanck(jacobian=True, preconditioned=False, locality=1), "cannot go with"),
        (lambda: ek.FokkerPlanck(bandwidth="wide"), "bandwidth"),
        (lambda: ek.FokkerPlanck(bandwidth=[1, 0]), "each of bandwidth"),
        (lambda: ek.Run(problem_l(None), ek.FokkerPlanck(bandwidth=[1, 1])), "2 values"),
        (lambda: ek.Run(problem_l(None), ek.FokkerPlanck(), members=10**6), "at most 10,000"),
        (lambda: ek.Run(problem_l(None), ek.PCN(), members=5 * 10**6), "members times parameters"),
    ],
)
def test_bad_settings_are_refused(build, message):
    with pytest.raises(ek.InputError, match=message):
        build()


@each(GRADIENT_FREE)
def test_many_outputs_take_a_small_multiple_of_their_own_memory(method, peak_bytes):
    slopes = np.linspace(0, 0.01, 100_000)
    problem = ek.Problem(lambda u: np.outer(u, slopes), prior=stats.norm(), data=slopes, noise_sd=1, vectorized=True)
    peak = peak_bytes(lambda: ek.sample(problem, method, members=20, max_runs=200, seed=0))
    assert peak < 12 * 20 * slopes.nbytes + 2 * 2**27  # the last is the pool's fixed limit, and its copy


@each(GRADIENT_FREE)
def test_missing_outputs_are_named(method):
    """If member j lacks only output j, no run is whole. If one member lacks one output, the rest still use it."""
    problem = ek.Problem(None, prior=stats.norm(np.zeros(2), 1), data=np.zeros(60), noise_sd=1)
    run = ek.Run(problem, method, members=30, seed=0)
    with pytest.raises(ek.FailedRunsError, match=r"member 1: NaN or infinite at output\[1\]"):
        run.tell(run.ask().ids, np.where(np.eye(30, 60), np.nan, 0))

    def forward(u):
        return np.where((np.arange(len(u))[:, None] == 5) & [False, True] & (run.runs == 0), np.nan, u)

    problem = ek.Problem(forward, prior=stats.norm(np.zeros(2), 1), data=[0, 2], noise_sd=0.5, vectorized=True)
    run = ek.Run(problem, method, members=40, max_runs=2000, seed=0)
    result = ek.finish(run)
    assert result.estimate[1] == pytest.approx(1.6, abs=4 * (0.2 / 40) ** 0.5)
    assert (result.failures[0].member, result.failures[0].reason) == (5, "NaN or infinite at output[1]")
