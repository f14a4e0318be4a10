"""Fields that the emulator sees on coarser grids, and data that it learns by their components."""

import numpy as np
import pytest
from scipy import stats

import enkal as ek
from enkal.emulator.large import fit
from enkal.problem.priors import latent
from enkal.samplers.large import reach

FIELD = ek.Matern(ek.Grid((24, 24), boundary="neumann"), length=0.15, smoothness=2)


@pytest.fixture
def _low_limits(monkeypatch):
    """With them, a field of 576 points is treated as one of 100,000 is."""
    monkeypatch.setattr(latent, "_COARSE_POINTS", 100)
    monkeypatch.setattr(reach, "MOST_UNKNOWNS", 200)


def against_the_exact_posterior(forward, noise_sd, **options):
    """The result for a linear model of `FIELD`, and the errors of its mean and its spread in each point's sds."""
    rng = np.random.default_rng(0)
    data = rng.normal(forward(FIELD.draw(1, rng))[0], noise_sd)
    problem = ek.Problem(forward, prior=FIELD, data=data, noise_sd=noise_sd, vectorized=True)
    result = ek.sample(problem, seed=0, progress=False, **options)
    fields = problem.prior.values(np.eye(FIELD.size))
    matrix, root = forward(fields) / noise_sd, fields.reshape(FIELD.size, -1)
    gain = np.linalg.solve(np.eye(FIELD.size) + matrix @ matrix.T, root)
    mean, sd = matrix @ data / noise_sd @ gain, np.sqrt(np.sum(root * gain, axis=0))
    return result, (result.estimate.ravel() - mean) / sd, np.log(result.sd.ravel() / sd)


def rms(values):
    return np.sqrt(np.mean(values**2))


@pytest.mark.parametrize("boundary", ["neumann", "dirichlet", "periodic", None])
def test_a_coarser_grid_holds_the_long_waves_of_the_same_field(boundary):
    field = ek.Matern(ek.Grid((60, 45), **{"boundary": boundary} if boundary else {}), length=0.2, smoothness=2)
    coarse, rng = field.coarsened(1000), np.random.default_rng(0)
    scores = rng.standard_normal((200, field.size))
    values = coarse.anomalies(scores[:, coarse.kept])
    gradients = rng.standard_normal(values.shape)
    assert len(coarse.kept) <= 1000
    assert np.vdot(values, gradients) == pytest.approx(
        np.vdot(scores[:, coarse.kept], coarse.anomalies_transposed(gradients))
    )
    fine = field.anomalies(scores)
    nearest = np.corrcoef(values[:, np.ravel_multi_index(np.array(coarse.shape) // 3, coarse.shape)], fine.T)[0, 1:]
    assert nearest.max() > 0.98
    assert values.std() == pytest.approx(fine.std(), rel=0.1)


@pytest.mark.usefixtures("_low_limits")
def test_a_field_on_a_coarser_grid_has_the_right_posterior():
    result, mean, spread = against_the_exact_posterior(lambda x: x[:, 2::6, 2::6].reshape(len(x), -1), 0.2, members=100)
    assert result.method == "LargeEmulated()"
    assert result.verdict.level != "unreliable"
    assert max(rms(mean), rms(spread)) < 0.15


@pytest.mark.usefixtures("_low_limits")
def test_data_on_detail_that_the_coarser_grid_lacks_are_never_verified():
    def roughness(x):
        return np.diff(x[:, ::8, 10:17], n=6)[..., 0]

    noise_sd = roughness(FIELD.draw(100, 0)).std() / 3
    assert against_the_exact_posterior(roughness, noise_sd, members=60, max_runs=400)[0].verdict.level != "verified"


def test_data_that_are_learned_by_their_components_give_the_right_posterior(monkeypatch):
    monkeypatch.setattr(fit, "MOST_SLOPES", 576 * 100)
    result, mean, spread = against_the_exact_posterior(lambda x: x[:, ::2].reshape(len(x), -1), 1.0, members=100)
    assert result.verdict.level != "unreliable"
    assert max(rms(mean), rms(spread)) < 0.15


@pytest.mark.parametrize(
    ("prior", "data", "method"),
    [
        (ek.Matern(ek.Grid((250, 250), boundary="neumann"), length=0.1), 10, ek.LargeEmulated()),
        (ek.Matern(ek.Grid((250, 250), boundary="neumann"), length=0.1), 10_000, ek.LargeEmulated()),
        (ek.Matern(ek.Grid((250, 250), boundary="neumann"), length=0.002), 10, ek.ESMDA()),
        (stats.norm(np.zeros(60_000)), 10, ek.ESMDA()),
        (stats.norm(np.zeros(5_000)), 10_000, ek.ESMDA()),
    ],
    ids=["smooth", "smooth with many data", "rough", "unrelated", "unrelated with many data"],
)
def test_past_the_limits_the_default_depends_on_how_smooth_the_prior_is(prior, data, method):
    assert ek.Run(ek.Problem(None, prior=prior, data=np.zeros(data), noise_sd=1), members=10).method == method
