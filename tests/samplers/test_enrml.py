import numpy as np
import pytest
from problems import matches_moments, problem_l
from sampler_problems import Gaussian
from scipy import stats

import enkal as ek


def test_the_noise_is_drawn_once():
    result = ek.sample(problem_l(), ek.EnRML(steps=30, step_length=0.5, damping=0), members=5000, seed=0)
    assert matches_moments(result.samples, 1.6, 0.2)
    assert not matches_moments(result.samples, 1.6, 0.04 + 0.16 / 3)  # what redrawing it would give


@pytest.mark.parametrize("members", [4, 30])
def test_one_undamped_step_is_the_ensemble_smoother(members):
    truth = Gaussian.conditioned(100, size=6)
    run = ek.Run(truth.problem, ek.EnRML(damping=0), members=members, seed=0)
    first, noise = run.state.points, run.state.noise
    result, prior = ek.finish(run), np.cov(first.T)
    gain = np.linalg.solve(truth.matrix @ prior @ truth.matrix.T + np.eye(6), truth.matrix @ prior)
    np.testing.assert_allclose(result.samples, first - (first @ truth.matrix.T - truth.data + noise) @ gain, atol=1e-9)
    assert result.rounds == 2
    assert ("4 members are too few" in str(result.verdict)) == (members == 4)


def test_damping_converges_where_plain_steps_do_not():
    problem = ek.Problem(lambda u: np.arctan(5 * u), prior=stats.norm(2, 0.5), data=0.0, noise_sd=0.02, vectorized=True)
    damped, plain = (ek.sample(problem, ek.EnRML(damping=damping), seed=0) for damping in ("adaptive", 0))
    assert np.std(damped.samples) == pytest.approx(0.004, rel=4 / 200**0.5)
    assert damped.verdict.level == "approximate"
    assert plain.verdict.level == "unreliable"


@pytest.mark.parametrize("width", [3, 500])
def test_draws_are_updated_and_what_is_constant_stays_so(width):
    draws = np.random.default_rng(0).standard_normal((200, width))
    draws[:, 1] = 0.1
    problem = ek.Problem(lambda u: u[:, :2], prior=ek.Draws(draws), data=[2.0, 5.0], noise_sd=0.5, vectorized=True)
    result = ek.sample(problem, ek.EnRML(), seed=0)
    assert (result.samples[:, 1] == 0.1).all()
    assert matches_moments(result.samples[:, 0], 1.6, 0.2)


@pytest.mark.parametrize("seed", range(4))
def test_members_that_failed_runs_left_behind_are_no_draws(seed):
    rng, scales = np.random.default_rng(seed), np.logspace(0, 3, 4)

    def flaky(u):
        return np.where(rng.random((len(u), 1)) < 0.3, np.nan, u * scales)

    problem = ek.Problem(flaky, prior=stats.norm(np.zeros(4)), data=np.zeros(4), noise_sd=1, vectorized=True)
    assert np.abs(ek.sample(problem, ek.EnRML(), seed=seed).samples * np.hypot(1, scales)).max() < 5
