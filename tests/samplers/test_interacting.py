import numpy as np
import pytest
from problems import matches_moments, problem_l
from sampler_problems import Gaussian, bimodal, elliptic
from scipy import stats

import enkal as ek
from enkal.samplers.particles.kernels import KernelDensity
from enkal.samplers.particles.mobility import Global, Local

POINTS = np.random.default_rng(0).standard_normal((7, 3)) + 5


def slopes(function, points, member):
    """Of function(points), in each coordinate of one member."""
    moves = 1e-5 * np.eye(points.size).reshape(-1, *points.shape)[member * 3 : member * 3 + 3]
    return np.array([function(points + move) - function(points - move) for move in moves]) / 2e-5


def covariance(points, member, gamma, features=None):
    """(6.42) to (6.44), as printed."""
    weights = np.exp(-np.square(points - points[member]).sum(axis=1) / (2 * gamma))
    joint = np.cov(np.hstack([points, points if features is None else features]).T, aweights=weights, ddof=0)
    return joint[:3, 3:]


@pytest.mark.parametrize("gamma", [0.7, np.inf])
def test_mobility_follows_its_definition(gamma):
    rng, mobility = np.random.default_rng(1), Global(POINTS) if gamma == np.inf else Local(POINTS, gamma)
    vectors, (residuals, weights) = rng.standard_normal((7, 3)), rng.standard_normal((2, 7, 4))
    noise = np.array([mobility.noise(rng) for _ in range(3000)])
    for j in range(7):
        own = covariance(POINTS, j, gamma)
        expected = own @ vectors[j] + covariance(POINTS, j, gamma, residuals) @ weights[j]
        np.testing.assert_allclose(mobility.times(vectors, residuals, weights)[j], expected)
        divergence = np.einsum("kik->i", slopes(lambda points, j=j: covariance(points, j, gamma), POINTS, j))
        np.testing.assert_allclose(mobility.divergence()[j], divergence, atol=1e-8)
        white = noise[:, j] @ np.linalg.cholesky(np.linalg.inv(own))
        np.testing.assert_allclose(white.T @ white / 3000, np.eye(3), atol=4 * (2 / 3000) ** 0.5)


def test_the_noise_of_a_large_ensemble_has_its_covariance():
    rng = np.random.default_rng(0)
    whole = Global(rng.standard_normal((3000, 3)) @ np.triu(np.ones((3, 3))) * [1, 1e-4, 10])
    white = whole.noise(rng) @ whole.whitener
    np.testing.assert_allclose(white.T @ white / 3000, np.eye(3), atol=4 * (2 / 3000) ** 0.5)


def test_preconditioned_terms_are_affine_invariant_at_condition_number_1e8():
    rng = np.random.default_rng(0)
    points, gradients = rng.standard_normal((2, 20, 3))
    matrix = np.linalg.qr(rng.standard_normal((3, 3)))[0] * [1, 1e-2, 1e-4] @ stats.ortho_group.rvs(3, random_state=0)

    def terms(points, gradients):
        whole = Global(points)
        repulsion = whole.times(KernelDensity(points, 0.6 * whole.root, points).repulsion())
        return np.array([whole.times(gradients), whole.divergence(), whole.noise(np.random.default_rng(1)), repulsion])

    moved = terms(points @ matrix + 3, gradients @ np.linalg.inv(matrix).T)
    np.testing.assert_allclose(moved @ np.linalg.inv(matrix), terms(points, gradients), atol=1e-6)


@pytest.mark.parametrize("anchors", [None, POINTS[::-1] + 0.3], ids=["gaussian", "data-driven"])
def test_the_kernel_terms_follow_their_definitions(anchors):
    root = np.array([[0.9, 0.2, 0], [0, 0.7, 0.1], [0, 0, 1.2]])

    def psi(a, b):
        return np.exp(-0.5 * np.square((a[:, None] - b) @ np.linalg.inv(root)).sum(axis=2))

    def kernel(a, b):
        if anchors is None:
            return psi(a, b)
        return psi(a, b) / np.sqrt(np.outer(psi(a, anchors).sum(axis=1), psi(b, anchors).sum(axis=1)))

    density, elsewhere = KernelDensity(POINTS, root, anchors), POINTS[:4] - 0.5
    potential = lambda points: np.log(kernel(points, points).sum(axis=1)).sum()  # noqa: E731
    assert density.log_sums.sum() == pytest.approx(potential(POINTS))
    np.testing.assert_allclose(density.repulsion(), [-slopes(potential, POINTS, j) for j in range(7)], atol=1e-8)
    there = kernel(elsewhere, POINTS)
    expected = np.log(there.sum(axis=1)) + there @ (1 / kernel(POINTS, POINTS).sum(axis=0))
    np.testing.assert_allclose(density.log_density(elsewhere), expected)


@pytest.mark.parametrize(("method", "within", "pooled"), [(ek.ALDI, 1, 1), (ek.EKS, 4 / 7, 5 / 8)])
def test_eight_members_on_a_standard_gaussian(method, within, pooled):
    problem = ek.Problem(lambda u: 0 * u[:, 0], prior=stats.norm(np.zeros(2), 1), data=0.0, noise_sd=1, vectorized=True)
    draws = ek.sample(problem, method(time=600, effective_size=4000), members=8, seed=0).samples
    error = 4 * np.sqrt(2 / (500 * 8 * 2) * 2)  # the variance forgets itself in a time of about 2
    assert draws.reshape(-1, 8, 2).var(axis=1, ddof=1).mean() == pytest.approx(within, rel=error)
    assert draws.var(axis=0).mean() == pytest.approx(pooled, rel=error)


@pytest.mark.parametrize(("method", "few"), [(ek.EKS(), 10), (ek.CBS(), 12)], ids=["EKS", "CBS"])
def test_the_covariances_bias_falls_with_more_members(method, few):
    truth = Gaussian.conditioned(100)
    draws = (truth.whitened(ek.sample(truth.problem, method, members=count, seed=0).samples) for count in (few, 200))
    before, after = (np.abs(np.log(np.linalg.eigvalsh(np.cov(rows.T)))).max() for rows in draws)
    assert after < before / 3


@pytest.mark.parametrize("form", [{}, {"kernel": "data-driven"}, {"stein": True}], ids=str)
def test_the_densitys_divergence_from_the_posterior_falls_with_more_members(form):
    truth, method, found = Gaussian.conditioned(100, size=6), ek.FokkerPlanck(**form), []
    for count in (10, 300):
        run = ek.Run(truth.problem, method, members=count, seed=0)
        draws = ek.finish(run).samples
        logs = np.log(method.density(run, draws)) - stats.multivariate_normal(truth.mean, truth.cov).logpdf(draws)
        found.append((logs.mean(), logs.std() / len(logs) ** 0.5))
    (before, error), (after, other_error) = found
    assert after < before - 4 * np.hypot(error, other_error)


@pytest.mark.parametrize("form", [{}, {"jacobian": True}, {"jacobian": True, "preconditioned": False}], ids=str)
def test_the_gaussian_approximation_reaches_the_posteriors_moments(form):
    truth = Gaussian.conditioned(5)
    run = ek.Run(truth.problem, ek.GaussianApproximation(time=20, **form), members=6, seed=0)
    ek.finish(run)
    np.testing.assert_allclose(run.state.particles.mean(axis=0), truth.mean, atol=1e-6)
    np.testing.assert_allclose(np.cov(run.state.particles.T, ddof=0), truth.cov, atol=1e-6)


@pytest.mark.parametrize("form", [{"preconditioned": False}, {}, {"locality": 1}, {"kernel": "data-driven"}], ids=str)
def test_with_a_jacobian_and_a_fixed_kernel_the_potential_falls(form):
    result = ek.sample(bimodal(), ek.FokkerPlanck(jacobian=True, bandwidth=0.05, time=1, **form), members=40, seed=0)
    potential = np.array([row["potential"] for row in result.history])
    assert potential[-1] < potential[0] - 100
    assert (potential - np.minimum.accumulate(potential)).max() < 0.02 * (potential[0] - potential[-1])


def test_the_density_is_in_the_users_units_and_matches_the_draws():
    prior = {"a": stats.lognorm(0.5, scale=3), "b": stats.multivariate_normal([1.0], [[4.0]])}
    problem = ek.Problem(lambda p: np.log(p["a"]) + p["b"][0], prior=prior, data=2.0, noise_sd=1)
    method = ek.FokkerPlanck()
    run = ek.Run(problem, method, members=60, seed=0)
    draws = ek.finish(run).samples
    a, b = (grid.ravel() for grid in np.meshgrid(np.arange(-1, 20, 0.2), np.arange(-5, 7, 0.2)))
    mass = method.density(run, {"a": a, "b": b[:, None]}) * 0.2**2
    assert mass.sum() == pytest.approx(1, abs=0.01)
    assert not mass[a < 0].any()
    assert matches_moments(draws["b"], mass @ b, mass @ (b - mass @ b) ** 2)
    with pytest.raises(ek.InputError, match="shaped like the prior"):
        method.density(run, {"a": a})


@pytest.mark.parametrize("method", [ek.ALDI(time=3), ek.GaussianApproximation(time=3)], ids=["ALDI", "Gaussian"])
def test_a_diverging_step_is_retried_smaller(method):
    """The model is flat where the prior's draws lie, and has a wall on the way to the data."""
    problem = ek.Problem(
        lambda u: u + 300 * np.logaddexp(0, 10 * (u - 3.5)), prior=stats.norm(), data=9.0, noise_sd=1, vectorized=True
    )
    result = ek.sample(problem, method, members=8, seed=0)
    times, steps = (np.array([row[name] for row in result.history]) for name in ("time", "step"))
    retried = np.flatnonzero(times[1:] == times[:-1])
    assert retried.size
    assert (steps[retried + 1] < steps[retried]).all()
    assert 2 < np.median(result.samples) < result.samples.max() < 3.5  # up against the wall, and none through it


def test_verdicts_name_the_bias():
    assert "biased on a nonlinear model" in str(ek.sample(problem_l(), ek.ALDI(), seed=0).verdict)
    assert "too nonlinear" in str(ek.sample(bimodal(), ek.GaussianApproximation(), seed=0).verdict)
    assert "too wide" in str(ek.sample(problem_l(), ek.FokkerPlanck(bandwidth=2), seed=0).verdict)
    alone = ek.sample(Gaussian.conditioned(1, size=20).problem, ek.FokkerPlanck(locality=0.5), seed=0).verdict
    assert "too few to span" in alone.reasons[0]
    few = ek.sample(Gaussian.conditioned(1).problem, ek.ALDI(time=20), members=3, seed=0).verdict
    assert few.level == "unreliable"
    assert "cannot span" in str(few)


def with_few_data():
    """A problem whose noise level stays open, and its posterior's quartiles."""
    data = np.array([1.0, 1.2, 0.9])
    problem = ek.Problem(
        lambda u: np.tile(u[:, None], 3),
        prior=stats.norm(0, 10),
        data=data,
        noise_sd=stats.halfcauchy(),
        vectorized=True,
    )
    u, sds = np.linspace(-5, 7, 2401), stats.halfcauchy.ppf(np.linspace(0, 1, 2002)[1::2])[:, None]
    density = stats.norm(0, 10).pdf(u) * np.mean(np.exp(-np.square(u - data[:, None]).sum(0) / 2 / sds**2) / sds**3, 0)
    return problem, np.interp([0.25, 0.75], np.cumsum(density) / density.sum(), u)


def test_langevin_smc_stays_within_its_stated_third_too_wide_with_few_data():
    problem, quartiles = with_few_data()
    widths = [stats.iqr(ek.sample(problem, ek.LangevinSMC(), seed=seed).samples) for seed in range(4)]
    assert 0.9 < np.mean(widths) / np.ptp(quartiles) < 4 / 3


@pytest.mark.parametrize("method", [ek.ALDI(), ek.FokkerPlanck(time=100)], ids=repr)
def test_a_noise_level_that_few_data_leave_open_does_not_widen_the_draws(method):
    problem, quartiles = with_few_data()
    draws = ek.sample(problem, method, seed=0).samples
    assert np.mean((quartiles[0] < draws) & (draws < quartiles[1])) == pytest.approx(0.5, abs=4 * 0.5 / 500**0.5)


@pytest.mark.parametrize("method", [ek.CBS(), ek.GaussianApproximation()], ids=["CBS", "Gaussian"])
def test_gaussian_draws_are_unreliable_where_an_open_noise_level_gives_heavy_tails(method):
    def verdict(count, noise_sd):
        rng = np.random.default_rng(0)
        matrix, data = rng.standard_normal((2, count)), 0.1 * rng.standard_normal(count)
        prior = stats.norm(np.zeros(2), 1)
        problem = ek.Problem(lambda u: u @ matrix, prior=prior, data=data, noise_sd=noise_sd, vectorized=True)
        return ek.sample(problem, method, seed=0).verdict

    assert verdict(5, stats.halfnorm()).level == "unreliable"
    assert "heavy tails" in str(verdict(5, stats.halfnorm()))
    assert verdict(20, stats.halfnorm()).level == "approximate"
    assert verdict(3, stats.lognorm(0.2, scale=0.1)).level == "approximate"


def test_a_covariance_that_a_few_particles_carry_is_unreliable():
    verdict = ek.sample(elliptic(), ek.GaussianApproximation(), seed=0).verdict
    assert verdict.level == "unreliable"
    assert "stray members" in verdict.reasons[0]
