"""The default sampler's parts, each against an answer that is known."""

from dataclasses import replace

import numpy as np
import pytest
from problems import Linear, matches_moments
from scipy import special, stats

import enkal as ek
from enkal.emulator.design import furthest
from enkal.emulator.feasibility import Feasibility
from enkal.emulator.interpolant import Frame, Interpolant
from enkal.emulator.metric import Examples, _loss, learn, plain_scales
from enkal.samplers.emulated.check import check, distance, pareto_k
from enkal.samplers.emulated.exploration.near_misses import has_near_miss
from enkal.samplers.emulated.exploration.tails import past_tails
from enkal.samplers.emulated.misfit import GaussianMisfit
from enkal.samplers.emulated.particles import informed_axes, sample_particles
from enkal.samplers.emulated.posterior import fit_posterior
from enkal.samplers.emulated.scatter import Scatter, pair_means
from enkal.samplers.emulated.state import Runs
from enkal.samplers.emulated.training import TrainingSet
from enkal.samplers.posterior import log_prior

FRAME = Frame.around(np.array([0.1, 0, -0.2]), np.array([[1, 0.3, 0], [0.3, 2, 0], [0, 0, 0.5]]))
POINTS = np.random.default_rng(0).standard_normal((40, 3))
VALUES = np.c_[np.sin(POINTS @ [1, 0.5, 0]), POINTS[:, 0] * POINTS[:, 2]]
METRIC = np.array([[0.5, 0.1, 0], [0, 0.4, -0.2], [0.1, 0, 0.6]])


def interpolant(rows=slice(None), metric=METRIC, nugget=1e-3, values=VALUES):
    return Interpolant(POINTS[rows], values[rows], FRAME, metric, np.full(len(POINTS[rows]), nugget))


def test_a_linear_model_is_emulated_exactly_however_far_away():
    fit = interpolant(values=3 + POINTS @ METRIC)
    np.testing.assert_allclose(fit(100 * POINTS), 3 + 100 * POINTS @ METRIC, atol=1e-6)


def test_left_out_errors_and_variances_are_those_of_a_refit():
    whole, rest = interpolant(), interpolant(slice(1, None))
    np.testing.assert_allclose(whole.left_out_errors[0], VALUES[0] - rest(POINTS[:1])[0], atol=1e-9)
    assert whole.left_out_variance[0] == pytest.approx(rest.uncertainty(POINTS[:1])[0][0] + 1e-3)
    np.testing.assert_allclose(np.diagonal(rest.covariance(2 * POINTS)), rest.uncertainty(2 * POINTS)[0])


def test_gradients_in_the_points():
    fit, at = interpolant(), 0.7 * POINTS[:5]
    numerical = np.stack([(fit(at + step) - fit(at - step)) / 2e-5 for step in 1e-5 * np.eye(3)], axis=1)
    np.testing.assert_allclose(fit.jacobians(at), numerical, atol=1e-6)
    pulled = fit.pull_back(at, fit.with_kernel(at)[1], np.tile([2.0, -1], (5, 1)))
    np.testing.assert_allclose(pulled, numerical @ [2, -1], atol=1e-6)


def test_gradients_in_the_scales():
    def loss(metric=METRIC, nugget=1e-3):
        return _loss(interpolant(metric=metric, nugget=nugget), np.full(40, 1 / 40), 0.01)

    _, by_metric, by_nugget = loss()
    change = 1e-5 * np.arange(9.0).reshape(3, 3)
    assert np.vdot(by_metric, change) == pytest.approx(
        (loss(METRIC + change)[0] - loss(METRIC - change)[0]) / 2, rel=1e-4
    )
    assert by_nugget == pytest.approx((loss(nugget=1.001e-3)[0] - loss(nugget=0.999e-3)[0]) / 2e-6, rel=1e-4)


def test_length_scales_find_the_one_direction_that_matters():
    points, direction = np.random.default_rng(0).standard_normal((120, 6)), np.ones(6) / np.sqrt(6)
    examples = Examples(points, np.sin(2 * points @ direction)[:, None], np.ones(120), np.zeros(120))
    frame = Frame.around(np.zeros(6), np.eye(6))
    scales = learn(examples, frame, plain_scales(6), 1e-6)
    assert abs(np.linalg.svd(scales.metric)[0][:, 0] @ direction) > 0.99
    assert examples.error(frame, scales) < min(examples.error(frame, plain) for plain in plain_scales(6)) / 5


def test_fewer_columns_keep_the_likelihood():
    linear = Linear(3, 500)
    likelihood = linear.problem(noise_sd=stats.lognorm(1)).likelihood
    misfit, residuals = GaussianMisfit(likelihood.squares), likelihood.residuals(np.tanh(linear.forward(POINTS)))
    smaller, few = misfit.reduced(residuals, np.ones(500), np.ones(40), 3)
    assert few.shape[1] < 52
    np.testing.assert_allclose(smaller.log(few), misfit.log(residuals))


def test_feasibility_tells_an_edge_from_failures_at_random():
    rng = np.random.default_rng(0)
    points, frame = rng.standard_normal((300, 2)), Frame.around(np.zeros(2), np.eye(2))
    either_side = np.array([[0.3, 0], [0.7, 0]])
    edge = np.exp(Feasibility(points, points[:, 0] < 0.5, frame).log(either_side))
    np.testing.assert_allclose(edge, [1, 0], atol=0.05)
    random = np.exp(Feasibility(points, rng.random(300) < 0.8, frame).log(either_side))
    np.testing.assert_allclose(random, 0.8, atol=4 * np.sqrt(0.16 / 300))


class TwoModes:
    """Narrow modes at x0 = -1 and x0 = 2.5. The other coordinates keep their prior."""

    centres, sd = np.array([-1, 2.5]), 0.02

    def log_likelihood(self, points, floor=None):
        return special.logsumexp(-0.5 * ((points[:, :1] - self.centres) / self.sd) ** 2, axis=1)

    def ordered(self, points):
        return points

    def with_gradient(self, points):
        return self.log_likelihood(points), self.gradient(points)

    def gradient(self, points):
        gradient = np.zeros_like(points)
        gradient[:, 0] = (self.centres[(points[:, 0] > 0.75).astype(int)] - points[:, 0]) / self.sd**2
        return gradient


@pytest.mark.parametrize("dimension", [2, 15])
def test_particles_recover_a_small_mode_that_the_earlier_ones_lacked(dimension):
    rng, target = np.random.default_rng(0), TwoModes()
    earlier, modes = rng.standard_normal((2, 1000, dimension))
    earlier[:, 0], modes[:, 0] = -1 + 0.02 * earlier[:, 0], rng.choice(target.centres, 1000)
    particles = sample_particles(target, earlier, modes, 4000, rng)
    masses = 0.02 * np.exp(-0.5 * target.centres**2)
    share = masses[1] / masses.sum()
    assert np.mean(particles.points[:, 0] > 0) == pytest.approx(share, abs=4 * np.sqrt(share / 4000))
    assert matches_moments(particles.points[:, 1], 0, 1)
    assert not matches_moments(particles.points[:, 1], 0, 0.85)
    assert particles.log_total == pytest.approx(np.log(masses.sum()), abs=0.15)
    path = np.exp(log_prior(particles.path) + target.log_likelihood(particles.path) + particles.path_log_volume)
    assert path.sum() == pytest.approx(1, abs=0.1)
    assert abs(informed_axes(target, particles.points)[0, 0]) == pytest.approx(1)


class Ridge:
    """x1 follows x0^2 so closely that the marginal of x0 is the prior's times that of x1 at x0^2."""

    sd = 0.0005

    def _offsets(self, points):
        return (points[:, 1] - points[:, 0] ** 2) / self.sd

    def log_likelihood(self, points, floor=None):
        return -0.5 * self._offsets(points) ** 2

    def ordered(self, points):
        return points

    def with_gradient(self, points):
        return self.log_likelihood(points), self.gradient(points)

    def gradient(self, points):
        return self._offsets(points)[:, None] / self.sd * np.c_[2 * points[:, 0], -np.ones(len(points))]


def test_refitted_proposals_fill_the_tails_of_a_thin_curved_ridge():
    rng, grid = np.random.default_rng(0), np.linspace(-3, 3, 60_001)
    exact = rng.choice(grid, (50_000, 1), p=special.softmax(-(grid**2 + grid**4) / 2))
    exact = np.c_[exact, exact**2 + Ridge.sd * rng.standard_normal(exact.shape)]

    def error(refits):
        streams = map(np.random.default_rng, range(7))  # the same for both, so they differ in the refits alone
        samples = (sample_particles(Ridge(), None, exact[:1], 4000, each, refits) for each in streams)
        return np.median([distance(exact, each.points) for each in samples])

    assert error(3) < 0.85 * error(0)


def test_places_past_the_tails_lie_outside_the_draws_and_half_follow_their_slope():
    draws = np.random.default_rng(0).multivariate_normal([0, 0, 5], [[1, 0.99, 0], [0.99, 1, 0], [0, 0, 1]], 4000)
    places = past_tails(draws, 2)  # the third coordinate is the noise's
    lowest, highest = np.quantile(draws[:, :2], [0.005, 0.995], axis=0)
    below, above = places[:, :2] < lowest, places[:, :2] > highest
    assert (below | above).any(axis=1).all()
    assert min(*below.mean(axis=0), *above.mean(axis=0)) >= 1 / 4
    assert 0.5 < np.mean(np.abs(places[:, 0] - places[:, 1]) < 0.5) < 0.75
    assert past_tails(np.ones((100, 2)), 2).shape == (0, 2)


def test_the_furthest_candidates_keep_away_from_each_other_too():
    candidates = np.array([[1.0], [10], [9.5], [-4], [5.5]])
    assert furthest(candidates, np.zeros((1, 1)), 3).tolist() == [1, 4, 3]


def test_caution_lowers_the_likelihood_only_far_from_the_runs_and_only_where_that_can_matter():
    def forward(u):
        return np.sin(3 * u)

    problem = ek.Problem(forward, prior=stats.norm([0, 0]), data=[0, 0], noise_sd=0.01)
    points = 0.2 * POINTS[:, :2]
    runs = Runs(points, np.ones(len(points), bool), forward(points), np.inf, np.empty(0, int))
    bold = fit_posterior(TrainingSet.of(ek.Run(problem).study, runs, None), 0, Frame.of(points), [])
    cautious, probes = replace(bold, is_cautious=True), np.array([[0.01, 0], [4, -4]])
    (near, far), floor = bold.log_likelihood(probes) - cautious.log_likelihood(probes), bold.log_likelihood(probes) + 1
    assert (near, far > 10) == (0, True)
    assert cautious.with_gradient(probes)[0] == pytest.approx(cautious.log_likelihood(probes))
    assert (cautious.log_likelihood(probes, floor) < floor).all()


@pytest.mark.parametrize(("point", "expected"), [([2 * np.pi + 0.003, 0], True), ([0.003, 0], False), ([1, 0], False)])
def test_a_near_miss_is_a_run_that_almost_fits_far_from_the_draws(point, expected):
    problem = ek.Problem(np.sin, prior=stats.norm([0, 0]), data=[0, 0], noise_sd=0.001)
    draws = 0.001 * POINTS[:, :2]
    points = np.vstack([draws, point])
    runs = Runs(points, np.ones(len(points), bool), np.sin(points), np.inf, np.empty(0, int))
    assert has_near_miss(TrainingSet.of(ek.Run(problem).study, runs, None), Frame.of(draws)) == expected


def test_distance_is_in_standard_deviations():
    first, second = np.random.default_rng(0).standard_normal((2, 40_000, 3))
    assert distance(first, second + np.array([0, 0.3, 0])) == pytest.approx(0.3, abs=0.03)


@pytest.mark.parametrize("shape", [0.2, 0.9])
def test_pareto_k(shape):
    weights = stats.genpareto(shape).rvs(100_000, random_state=np.random.default_rng(0))
    assert pareto_k(weights) == pytest.approx(shape, abs=4 * (1 + shape) / np.sqrt(3 * np.sqrt(100_000)))


def test_the_check_bounds_a_true_shift_and_passes_harmless_error():
    rng = np.random.default_rng(0)

    def bound(shift, noise, expected=0.0):
        scores = rng.standard_normal((200, 5))
        return check(
            shift * scores[:, 2] + noise * rng.standard_normal(200), scores, np.arange(200) // 50, expected
        ).shift

    assert np.mean([bound(0.25, 0.3) > 0.2 for _ in range(200)]) > 0.98
    assert np.mean([bound(0, 0.3) < 0.2 for _ in range(200)]) > 0.98
    assert bound(0, 0, expected=1.0) == pytest.approx(2 / np.sqrt(200))


def test_scatter_from_pairs_some_of_which_failed():
    rng = np.random.default_rng(0)
    ok = rng.random(1400) < 0.9
    rows = (np.repeat(100 * rng.standard_normal((700, 2)), 2, axis=0) + [1, 3] * rng.standard_normal((1400, 2)))[ok]
    np.testing.assert_allclose(Scatter.of(ok, rows, np.zeros(1400)).variances, [1, 9], rtol=4 * np.sqrt(2 / 370))
    some = np.array([True, True, False, False, False, True])
    _, kept, means = pair_means(np.zeros((6, 1)), some, np.array([[1.0], [3], [7]]))
    assert (kept.tolist(), means.tolist()) == ([True, False, True], [[2], [7]])
