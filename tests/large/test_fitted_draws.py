"""`Draws` with the default sampler, which fits a Gaussian to them where that is safe."""

import numpy as np
import pytest
from scipy import stats

import enkal as ek
from enkal.problem.priors.fitted import FittedPrior
from enkal.problem.priors.prior import Prior

GRID = ek.Grid(300, 15.0)
FIELD, POINTS, SEEN = ek.Matern(GRID, length=0.3), GRID.axes[0], np.arange(5, 300, 10)
COVARIANCE = (1 + (gaps := np.abs(POINTS[:, None] - POINTS) / 0.3)) * np.exp(-gaps)
GAIN = np.linalg.solve(COVARIANCE[SEEN][:, SEEN] + 0.3**2 * np.eye(30), COVARIANCE[SEEN]).T
DATA = FIELD.draw(1, 7)[0, SEEN]


def problem(array, forward=lambda field: field[:, SEEN]):
    return ek.Problem(forward, prior=ek.Draws(array), data=DATA, noise_sd=0.3, vectorized=True)


def test_it_ends_nearer_the_posterior_than_es_mda_with_or_without_localisation():
    sd = np.sqrt(1 - np.vecdot(GAIN, COVARIANCE[:, SEEN]))
    methods = None, ek.ESMDA(localization=None), ek.ESMDA(localization="adaptive")
    results = [ek.sample(problem(FIELD.draw(60, 1)), method, seed=0, progress=False) for method in methods]
    default, *others = (np.mean(((result.estimate - GAIN @ DATA) / sd) ** 2) for result in results)
    assert default < min(others)
    assert results[0].samples.shape == (60, 300)
    assert (results[0].verdict.level, results[0].emulated) == ("approximate", False)


def test_the_first_runs_are_the_realisations_and_later_ones_keep_their_type_and_bounds():
    array = np.clip(FIELD.draw(40, 1), -2.5, 2.5).astype(np.float32)
    array[:, 0] = 1.5
    prior = {"field": ek.Draws(array, bounds=(-2.5, 2.5)), "level": stats.norm(0, 0.1)}
    run = ek.Run(ek.Problem(None, prior=prior, data=2 * DATA, noise_sd=0.3), seed=0)
    first = run.ask()
    assert np.array_equal(first.points["field"], array)
    run.tell(first.ids, first.points["field"][:, SEEN] + first.points["level"][:, None])
    later = run.ask().points["field"]
    assert (run.method, later.dtype, np.abs(later).max()) == (ek.LargeEmulated(), np.float32, 2.5)
    assert (later[:, 0] == 1.5).all()


@pytest.mark.parametrize("shape", [np.exp, np.sign, stats.norm.cdf], ids=["log-normal", "facies", "uniform"])
def test_realisations_that_are_not_gaussian_go_to_es_mda(shape):
    stated = problem(shape(FIELD.draw(100, 1)))
    assert ek.Run(stated).method == ek.ESMDA()
    with pytest.raises(ek.InputError, match="must look Gaussian"):
        ek.Run(stated, ek.LargeEmulated())


def test_the_taper_lessens_the_error_of_the_correlations():
    array = FIELD.draw(60, 1)
    root = FittedPrior(Prior(ek.Draws(array))).root
    assert np.linalg.norm(root.T @ root - COVARIANCE) < np.linalg.norm(np.corrcoef(array.T) - COVARIANCE) / 2


def test_realisations_of_one_pattern_are_not_tapered():
    rng = np.random.default_rng(0)
    prior = FittedPrior(Prior(ek.Draws(rng.standard_normal((60, 1)) * rng.standard_normal(200))))
    assert (prior.tapered, prior.size) == (False, 1)


def test_realisations_without_positions_are_tapered_by_the_links_between_their_values():
    order = np.random.default_rng(0).permutation(300)
    array, covariance = FIELD.draw(60, 1)[:, order], COVARIANCE[order][:, order]
    root = FittedPrior(Prior(ek.Draws(array))).root
    assert np.linalg.norm(root.T @ root - covariance) < 0.6 * np.linalg.norm(np.corrcoef(array.T) - covariance)
