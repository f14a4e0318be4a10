"""The EIT experiment on the slides of Stuart (2021), after Chada, Iglesias, Roininen and Stuart (2018)."""

import numpy as np
import pytest
from scipy import stats

import enkal as ek
from enkal.models import eit

pytestmark = pytest.mark.paper

GRID = ek.Grid((41, 41), 2, "neumann")
INCLUSIONS = [((-0.4, 0.35), 0.3), ((0.4, -0.25), 0.35)]
WRONG_LENGTH = 0.02


def inside(points):
    return np.any([np.linalg.norm(points - centre, axis=1) < radius for centre, radius in INCLUSIONS], axis=0)


def recovered(length, smoothness, seed):
    """The share of the inclusions' area that is wrong, and the estimate."""
    fine, model = (eit.EIT(eit.disc(16, nodes=nodes), contact_impedance=0.01) for nodes in (8000, 900))
    data = fine(np.where(inside(fine.body.centres), 5.0, 1.0))
    noise_sd = 0.005 * np.abs(data) + 0.001
    data += noise_sd * np.random.default_rng(seed).standard_normal(data.shape)
    mesh_error = fine(1.0) - model(1.0)
    rows, columns = np.rint((model.body.centres + 1) / GRID.spacing).astype(int).T
    level = ek.Matern(GRID, length=length, smoothness=smoothness)
    problem = ek.Problem(
        lambda p: model(p["kappa"][:, rows, columns]) + mesh_error,
        prior={"kappa": ek.LevelSet(level, thresholds=0.5, values=[1, 5])},
        data=data,
        noise_sd=noise_sd,
        vectorized=True,
    )
    method = ek.EKI(update="perturbed", stop="discrepancy")
    estimate = ek.optimize(problem, method, members=200, max_runs=4000, regularization=0, seed=seed).estimate
    truth = inside(model.body.centres)
    return ((estimate["kappa"][rows, columns] > 3) != truth).sum() / truth.sum(), estimate


@pytest.mark.parametrize("seed", range(3))
def test_hierarchical_eki_recovers_from_a_wrong_length_and_beats_a_fixed_one(seed):
    fixed, _ = recovered(WRONG_LENGTH, 2.0, seed)
    learned, estimate = recovered(stats.lognorm(1.0, scale=WRONG_LENGTH), stats.uniform(1, 2), seed)
    print(f"wrong area: {fixed:.2f} fixed, {learned:.2f} hierarchical; length {estimate['kappa_length']:.3f}")
    assert learned < 0.25
    assert fixed > 0.75
    assert estimate["kappa_length"] > 4 * WRONG_LENGTH
