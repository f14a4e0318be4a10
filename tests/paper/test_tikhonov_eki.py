"""Weissmann (2020), 5.4: Tikhonov EKI with the data perturbed (5.6), with fixed and with adapted kappa.

As there, the truth's distribution is fixed, and the prior's covariance is the true kappa times the truth's.
"""

import numpy as np
import pytest
from example_scripts import example
from scipy import stats
from sine_series import sine_basis

import enkal as ek
from enkal.models.darcy import Darcy1D
from enkal.models.network import Network

pytestmark = pytest.mark.paper

ADAPT = example("adapt_regularization")
BASIS = ADAPT.field(1).values(np.eye(15))
MATRIX = ADAPT.MODEL(BASIS)
RULES = dict(zip(("none", "fixed", "7", "8", "9"), ADAPT.RULES.values(), strict=True))


def compared(name, study, rules, seeds):
    """Each rule's squared errors, chi-squares and last kappas over the seeds. `study` returns them for one."""
    table = {rule: np.transpose([study(RULES[rule], seed) for seed in range(seeds)]) for rule in rules}
    for rule, (errors, misfits, kappas) in table.items():
        print(
            f"{name}, {rule}: error {errors.mean():.3g}, chi-square {misfits.mean():.3g}, kappa {np.median(kappas):.3g}"
        )
    return table


def beats(table, better, worse):
    """Whether the error is smaller by two standard errors, seed for seed."""
    gaps = np.log(table[worse][0] / table[better][0])
    return gaps.mean() > 2 * stats.sem(gaps)


def keeps_up(table, rule):
    """Whether the error is at most a fifth above that of a fixed kappa, seed for seed, within two standard errors."""
    gaps = np.log(table[rule][0] / table["fixed"][0])
    print(f"{rule} against fixed: log ratio {gaps.mean():.2f} +- {stats.sem(gaps):.2f}")
    return gaps.mean() < np.log(1.2) + 2 * stats.sem(gaps)


def linear_table(kappa):
    def study(rule, seed):
        truth, problem = ADAPT.experiment(kappa, seed)
        result = ADAPT.fit(problem, rule, 15, seed)
        return np.mean((result.estimate - truth) ** 2), result.fit.chi_square, result.regularization

    return compared(f"linear at {kappa}", study, RULES, 20)


def squared_distances(kappa, problem, fields):
    """From the closed-form solution at a weight of 1: in standard errors, and in the field's own units."""
    hessian, basis = kappa * MATRIX @ MATRIX.T / 0.01 + np.eye(15), np.sqrt(kappa) * BASIS
    best = np.linalg.solve(hessian, np.sqrt(kappa) * MATRIX @ problem.observations.values / 0.01)
    errors = np.linalg.solve(basis.T, fields.T).T - best
    return np.vecdot(errors @ hessian, errors), np.square(errors @ basis).mean()


@pytest.mark.parametrize("kappa", [50, 0.04])
@pytest.mark.parametrize(("members", "decay", "within"), [(15, 0.5, 1e-6), (40, None, 0.01)])
def test_it_reaches_the_closed_form_given_inflation_or_enough_members(kappa, members, decay, within):
    _, problem = ADAPT.experiment(kappa, 0)
    distance, _ = squared_distances(kappa, problem, ADAPT.fit(problem, 1, members, 0, decay, 45).estimate)
    print(f"{np.sqrt(distance):.2g} standard errors away")
    assert distance < within**2


def test_without_inflation_the_members_still_near_the_minimum_all_the_time():
    """Theorem 5.2.3, over 20 paths."""
    distances = np.empty((20, 5))
    for seed in range(20):
        _, problem = ADAPT.experiment(1, seed)
        fits = [ADAPT.fit(problem, 1, 15, seed, None, rounds) for rounds in (1, 3, 6, 12, 24)]
        distances[seed] = [squared_distances(1, problem, fit.ensemble)[1] for fit in fits]
    print(f"mean squared distances: {distances.mean(axis=0).round(2)}")
    assert (np.diff(distances.mean(axis=0)) < 0).all()
    assert distances[:, -1].mean() < distances[:, 0].mean() / 10


@pytest.mark.parametrize("kappa", [50, 0.04])
def test_unregularised_eki_overfits_and_two_of_the_rules_beat_a_fixed_kappa(kappa):
    table = linear_table(kappa)
    assert table["none"][1].mean() < stats.chi2(7).ppf(0.001)
    assert beats(table, "fixed", "none")
    assert all(beats(table, rule, other) for rule in "79" for other in ("fixed", "none"))
    assert keeps_up(table, "8")


def printed_algorithm_8(kappa, seed):
    """The last kappa of the algorithm as printed, without the library: h = 1, and Armijo's rule in kappa from 1."""
    rng, matrix, weight = np.random.default_rng(seed), np.sqrt(kappa) * MATRIX / 0.1, 1.0
    data = rng.standard_normal(15) / np.sqrt(kappa) @ matrix + rng.standard_normal(7)
    members = rng.standard_normal((15, 15))

    def update(weight):
        noise = np.diag(np.r_[np.ones(7), np.ones(15) / weight])
        return gaps @ np.linalg.solve(covariance + noise, covariance[:, 7:])

    def loss(weight):
        return kappa * np.sum((update(weight) @ BASIS) ** 2) / 30

    for _ in range(100):
        covariance = np.cov(np.c_[members @ matrix, members].T, bias=True)
        gaps = np.c_[data - members @ matrix - rng.standard_normal((15, 7)), -members]
        here = loss(weight)
        slope = (loss(weight * (1 + 1e-5)) - here) / (1e-5 * weight)
        trials = weight - slope * 0.5 ** np.arange(25)
        weight = next((k for k in trials if k > 0 and loss(k) <= here + 1e-4 * slope * (k - weight)), weight)
        members = members + update(weight)
    return weight


@pytest.mark.parametrize("kappa", [50, 0.04])
def test_algorithm_8_as_printed_moves_kappa_away_from_the_truth(kappa):
    found = np.median([printed_algorithm_8(kappa, seed) for seed in range(8)])
    print(f"true kappa {kappa}: {found:.2g}")
    assert np.log(found) * np.log(kappa) < 0


def test_the_rules_on_darcy_flow():
    model, basis = Darcy1D(32, 16), sine_basis([32], 1, 31, beta=5 * 4, tau=1, alpha=0.5)

    def study(rule, seed):
        rng = np.random.default_rng(seed)
        truth = rng.standard_normal(31) / np.sqrt(5)
        data = model(truth @ basis) + 0.1 * rng.standard_normal(16)
        problem = ek.Problem(
            lambda z: model(z @ basis), prior=stats.norm(np.zeros(31)), data=data, noise_sd=0.1, vectorized=True
        )
        result = ADAPT.fit(problem, rule, 100, seed, probes=32)
        return np.mean(((result.estimate - truth) @ basis) ** 2), result.fit.chi_square, result.regularization

    table = compared("Darcy", study, ["none", "fixed", "8", "9"], 10)
    assert beats(table, "fixed", "none")
    assert table["none"][1].mean() < table["fixed"][1].mean()
    assert all(keeps_up(table, rule) for rule in "89")


def test_the_rules_on_a_network():
    """The data have noise of sd 1, but are said to have 0.1."""
    network, points, fine = Network((1, 10, 5, 1)), np.linspace(-1, 1, 16), np.linspace(-1, 1, 1024)

    def study(rule, seed):
        data = 5 * np.exp(-(points**2)) - 0.3 + np.random.default_rng(seed).standard_normal(16)
        prior = stats.norm(np.zeros(network.size), np.sqrt(5))
        problem = ek.Problem(lambda w: network(w, points), prior=prior, data=data, noise_sd=0.1, vectorized=True)
        result = ADAPT.fit(problem, rule, 100, seed, 0.75, 20, probes=network.size + 1)
        return (
            np.mean((network(result.estimate, fine) - 5 * np.exp(-(fine**2)) + 0.3) ** 2),
            result.fit.chi_square,
            result.regularization,
        )

    table = compared("network", study, ["none", "fixed", "8", "9"], 10)
    assert beats(table, "fixed", "none")
    assert all(keeps_up(table, rule) for rule in "89")
