"""Weissmann (2020), 2.1: ill-posedness, and too little and too much regularisation. It states no noise level."""

import numpy as np
import pytest
from example_scripts import example
from scipy import optimize, stats

import enkal as ek
from enkal.models import Heat, Network

pytestmark = pytest.mark.paper

SOURCE = example("choose_regularization")


def test_heat_flow_hides_short_waves():
    """Example 2.1.3."""
    model, waves = Heat(time=0.005), np.arange(1, 16)
    left = np.abs(model(np.sin(np.pi * waves[:, None] * model.nodes))).max(axis=1)
    print(f"shares that are left of waves 1, 5 and 15: {left[[0, 4, 14]]}")
    np.testing.assert_allclose(left, np.exp(-0.005 * (np.pi * waves) ** 2), rtol=1e-6)


def test_morozovs_fit_tends_to_the_solution_of_least_norm_as_the_noise_vanishes():
    """Theorems 2.1.11 and 2.1.12. Our weight is their kappa over the noise's variance."""
    modes, levels = SOURCE.PRIOR.values(np.eye(255)), np.array([1e-2, 1e-3, 1e-4, 1e-5])
    distances, kappas = np.empty((2, 4, 10))
    for row, seed in np.ndindex(4, 10):
        truth, problem = SOURCE.experiment(seed, levels[row])
        least = np.linalg.lstsq(SOURCE.MODEL(modes).T, SOURCE.MODEL(truth))[0] @ modes
        fit = ek.optimize(problem, regularization=ek.Morozov(), seed=0)
        distances[row, seed], kappas[row, seed] = SOURCE.error(fit, least), fit.regularization * levels[row] ** 2
    distance, kappa = np.median(distances, axis=1), np.median(kappas, axis=1)
    print(f"distances {distance}, kappas {kappa}, variances over them {levels**2 / kappa}")
    for falling in (distance, kappa, levels**2 / kappa):
        assert (np.diff(falling) < 0).all()
    assert distance[-1] < distance[0] / 100


def test_on_the_elliptic_problem():
    """Example 2.1.15."""
    errors = [
        [SOURCE.error(ek.optimize(problem, regularization=weight, seed=0), truth) for weight in (1e-4, 1, 100)]
        for truth, problem in map(SOURCE.experiment, range(10))
    ]
    little, right, much = np.mean(errors, axis=0)
    print(f"root mean square errors: {little:.3f}, {right:.3f}, {much:.3f}")
    gaps = np.array(errors)[:, [0, 2]] - np.array(errors)[:, [1]]
    assert (gaps.mean(axis=0) > 2 * stats.sem(gaps)).all()


def unregularised(forward, data, start):
    """By SciPy and to the end, since an optimiser that stops early regularises too."""

    def slopes(weights):
        return (forward(weights + 1e-7 * np.eye(len(weights))) - forward(weights)).T / 1e-7

    return optimize.least_squares(lambda weights: forward(weights) - data, start, slopes, max_nfev=1000).x


def test_on_the_network():
    """Example 2.1.16: sin(2 pi x) on [-1, 1], by two hidden layers of ten."""
    network, errors = Network((1, 10, 10, 1)), []
    points, fine = np.linspace(-1, 1, 30), np.linspace(-1, 1, 400)
    for seed in range(3):
        data = np.sin(2 * np.pi * points) + 0.3 * np.random.default_rng(seed).standard_normal(30)
        problem = ek.Problem(
            lambda w: network(w, points),
            prior=stats.norm(np.zeros(network.size), 3),
            data=data,
            noise_sd=0.3,
            vectorized=True,
        )
        right, much = (ek.optimize(problem, regularization=k, max_runs=9000, seed=seed).estimate for k in (0.1, 100))
        fits = unregularised(problem.forward, data, right), right, much
        errors.append([np.sqrt(np.mean((network(fit, fine) - np.sin(2 * np.pi * fine)) ** 2)) for fit in fits])
    print("root mean square errors:", np.mean(errors, axis=0).round(3))
    little, right, much = np.transpose(errors)
    assert (right < np.minimum(little, much)).all()
