"""The emulator for large problems, and the algebra beneath it."""

import array_api_strict
import numpy as np
import pytest
from scipy import stats

import enkal as ek
from enkal.emulator.large.fit import fitted
from enkal.linalg.regression import LowRankUpdate, conjugate_gradients, gram, positive_inverse
from enkal.problem.priors.latent import Latent
from enkal.problem.priors.prior import Prior

POINTS = np.random.default_rng(0).random((30, 2))


@pytest.mark.parametrize(
    "prior",
    [
        *(ek.Matern(ek.Grid((6, 9), boundary=each), length=0.3) for each in ("neumann", "dirichlet", "periodic")),
        ek.Matern(ek.Grid(1100), length=0.05, sd=np.linspace(1, 2, 1100)),
        ek.Matern(ek.Grid((8, 8), boundary="neumann"), length=0.3, modes=20),
        ek.Matern(POINTS, length=0.3),
        ek.Matern(POINTS, length=stats.uniform(0.2, 0.2), modes=25),
        ek.LevelSet(ek.Matern(POINTS, length=0.3), thresholds=[0], values=[1, stats.norm(2)]),
        stats.multivariate_normal(np.zeros(30), np.exp(POINTS @ POINTS.T) + np.eye(30)),
    ],
)
def test_pull_is_the_transpose_of_the_latent_values(prior):
    latent, rng = Latent(Prior(prior)), np.random.default_rng(1)
    scores, gradients = rng.standard_normal((3, latent.size)), rng.standard_normal((3, latent.width))
    assert latent.size == Prior(prior).size
    assert np.vdot(latent.values(scores), gradients) == pytest.approx(np.vdot(scores, latent.pull(gradients)))


@pytest.mark.parametrize("xp", [np, array_api_strict])
def test_the_algebra_agrees_with_dense_formulas(xp):
    rows = np.random.default_rng(2).standard_normal((150, 200))
    matrix, targets = rows @ rows.T + np.eye(150), rows[:, :3]
    given = xp.asarray(matrix)
    assert np.allclose(gram(xp.asarray(rows)), rows @ rows.T)
    assert np.allclose(positive_inverse(given), np.linalg.inv(matrix))
    exact = np.linalg.solve(matrix, targets)
    assert np.allclose(LowRankUpdate(xp.asarray(rows.T)).power(xp.asarray(targets.T), -1), exact.T)
    found = conjugate_gradients(lambda x: given @ x, xp.asarray(targets), xp.eye(150), xp.zeros((150, 3)), 1e-20, 300)
    assert np.allclose(found, exact)


def learned(prior, forward, runs):
    """A fit to two rounds of the prior's draws, and its error on fresh ones as a share of their variance."""
    prior, rng = Prior(prior), np.random.default_rng(3)
    latent, scores = Latent(prior), rng.standard_normal((runs + 50, prior.size)).astype(np.float32)
    outputs, rounds = forward(prior.values(scores.astype(float))), np.arange(runs) // (runs // 2)
    first = fitted(latent, scores[: runs // 2], outputs[: runs // 2], rounds[: runs // 2], None)
    fit = fitted(latent, scores[:runs], outputs[:runs], rounds, first.settings)
    emulator = fit.emulator.reduced(latent)
    points = emulator.along(scores[runs:])
    predicted, pull = emulator.model(points)
    move, weights = 0.01 * rng.standard_normal(points.shape, points.dtype), rng.standard_normal(predicted.shape)
    change = (emulator.model(points + move)[0] - emulator.model(points - move)[0]) / 2
    assert np.vdot(change, weights) == pytest.approx(np.vdot(pull(weights), move), rel=0.02)
    return fit, np.mean((predicted - outputs[runs:]) ** 2) / outputs.var(axis=0).mean()


def test_outputs_of_two_unknowns_each_are_learned_from_far_fewer_runs_than_unknowns():
    fit, error = learned(stats.norm(np.zeros(1000), 0.3), lambda x: 50 * np.exp(x[:, :20] + x[:, 20:40] / 2), 120)
    assert not len(fit.emulator.dense)
    assert error < 1e-3


def test_local_sums_of_an_exponential_are_learned_with_its_power():
    field = ek.Matern(ek.Grid(400, boundary="periodic"), length=0.01, sd=0.5, smoothness=0.5)
    fit, error = learned(field, lambda x: 10 * np.exp(x).reshape(-1, 20, 20).sum(axis=2), 160)
    assert fit.local
    assert fit.settings.powers[0] == pytest.approx(0.5, abs=0.1)
    assert error < 0.02


def test_a_gain_is_found_to_change_every_slope():
    matrix = np.random.default_rng(4).standard_normal((40, 12))
    prior = {"x": stats.norm(np.zeros(40), 1), "gain": stats.norm(1, 0.3)}
    fit, error = learned(prior, lambda p: p["gain"][:, None] * p["x"] @ matrix, 160)
    assert fit.settings.modulators[0] == 40
    assert error < 1e-3
