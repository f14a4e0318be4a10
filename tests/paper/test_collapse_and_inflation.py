"""Weissmann (2020), chapter 3: the elliptic problem with exact data and unit noise, from the prior's leading modes."""

from functools import cache

import numpy as np
import pytest
from example_scripts import example
from scipy import integrate, stats

import enkal as ek
from enkal.models import Elliptic

pytestmark = pytest.mark.paper

COLLAPSE, MODEL = example("inflate_against_collapse"), Elliptic(256, 15)
mean_square = COLLAPSE.mean_square


def paths(model, members, count, *settings, **more):
    """The times, and the errors (paths, times, members, nodes)."""
    found = [COLLAPSE.path(model, members, seed, *settings, **more) for seed in range(count)]
    return found[0][0], np.array([errors for _, errors in found])


@cache
def until_1000(members):
    return paths(MODEL, members, 100, 40, ek.Growing(0.02, 1.27))


def slope(times, values):
    return stats.linregress(np.log(times), np.log(values)).slope


def test_short_steps_follow_the_preconditioned_gradient_flow():
    """3.2, and Stuart (2021): on a linear model, each member moves by -C grad Phi. The error halves with the step."""
    rng = np.random.default_rng(0)
    matrix, data, first = rng.standard_normal((6, 3)), rng.standard_normal(6), rng.standard_normal((5, 3))

    def velocity(_, flat):
        members = flat.reshape(5, 3)
        return (-(members @ matrix.T - data) @ matrix @ np.cov(members.T)).ravel()

    flow = integrate.solve_ivp(velocity, (0, 1), first.ravel(), rtol=1e-10, atol=1e-12).y[:, -1].reshape(5, 3)
    counts, errors = np.array([100, 200, 400, 800]), []
    for count in counts:
        problem = ek.Problem(lambda u: u @ matrix.T, prior=ek.Draws(first), data=data, noise_sd=1, vectorized=True)
        method = ek.EKI("unperturbed", 1 / count, stop="budget")
        result = ek.optimize(problem, method, regularization=0, max_runs=5 * count, seed=0)
        errors.append(np.abs(result.ensemble - flow).max())
    print(f"errors {np.array(errors)}, of order {slope(1 / counts, errors):.2f}")
    assert slope(1 / counts, errors) == pytest.approx(1, abs=0.05)


def test_the_ensemble_stays_in_its_initial_span():
    for inflation, stays in [((), True), (ek.AdditiveInflation(0.1), False)]:
        errors = np.vstack(COLLAPSE.path(MODEL, 5, 0, 30, ek.Growing(0.1, 1.5), inflation)[1])
        assert (np.linalg.matrix_rank(errors - errors[0], tol=1e-9) == 4) == stays


@pytest.mark.parametrize("members", [5, 15])
def test_the_spread_obeys_its_bounds(members):
    """(3.26), and Theorem 3.4.9 at p = floor((J + 3) / 2) - 1, over 100 paths up to t = 1000."""
    times, errors = until_1000(members)
    residuals = MODEL(errors)
    sizes = np.linalg.norm(residuals - residuals.mean(axis=2, keepdims=True), axis=3)
    squares = (sizes**2).mean(axis=(0, 2))
    bound = 1 / ((members + 1) / members**2 * times + 1 / squares[0])
    power, data = (members + 3) // 2 - 1, 15
    moments = (sizes**power).mean(axis=(0, 2))
    constant = power / members**2 * (1 - ((power - 2 + members) * (members - 1) + power - 2) / (2 * members**2))
    rate = 2 / power * constant * data ** (-2 / power) * members ** (1 - 2 / power)
    higher = (members / (rate * times + (data ** ((power - 1) / 2) * moments[0]) ** (-2 / power))) ** (power / 2)
    print(f"greatest shares of the bounds: {(squares / bound)[1:].max():.2f}, {(moments / higher).max():.2g}")
    assert (squares <= bound * (1 + 1e-12)).all()
    assert (moments <= higher).all()
    assert (squares / bound)[1:].max() > 0.8  # the bound is tight


@pytest.mark.parametrize("members", [5, 15])
def test_the_spread_of_the_parameters_and_the_residual_fall_monotonically(members):
    """Propositions 3.4.15 and 3.4.16."""
    _, errors = until_1000(members)
    for values in (mean_square(errors, spread=True), mean_square(MODEL(errors))):
        print(f"from {values[0]:.3g} to {values[-1]:.3g}; greatest ratio {(values[1:] / values[:-1]).max():.4f}")
        assert (np.diff(values) < 0).all()


@pytest.mark.parametrize("members", [5, 15])
def test_every_path_collapses_as_the_root_of_time(members):
    """Theorem 3.4.12, from t = 1e8 to 1e16."""
    times, errors = paths(MODEL, members, 10, 58, ek.Growing(0.1, 2))
    rates = [slope(times[30:], mean_square(MODEL(path)[None], spread=True)[30:]) / 2 for path in errors]
    print(f"rates from {min(rates):.3f} to {max(rates):.3f}")
    assert rates == pytest.approx([-0.5] * 10, abs=0.05)


def test_tikhonov_eki_collapses_in_the_parameters_too():
    """Corollary 5.2.2."""
    times, errors = paths(MODEL, 15, 20, 40, ek.Growing(0.1, 1.5), regularization=1)
    plain = paths(MODEL, 15, 20, 40, ek.Growing(0.1, 1.5))[1]
    rates = [slope(times[20:], mean_square(each, spread=True)[20:]) for each in (errors, plain)]
    print(f"rates of the parameters' spread from t = {times[20]:.0g} to {times[-1]:.0g}: {np.round(rates, 2)}")
    assert rates[0] == pytest.approx(-1, abs=0.05)
    assert rates[1] > -0.6


@pytest.mark.parametrize(("members", "cells", "sensors"), [(15, 256, 15), (3, 16, 3)])
def test_inflation_drives_the_residual_to_zero_where_plain_eki_stalls(members, cells, sensors):
    model = Elliptic(cells, sensors)
    runs = [paths(model, members, 20, 45, ek.Growing(0.1, 2), part) for part in COLLAPSE.INFLATIONS.values()]
    plain, three_quarters, half = (mean_square(model(errors)) for _, errors in runs)
    wrong = np.array([mean_square(errors)[-1] / (cells - 1) for _, errors in runs])
    spreads = np.array([mean_square(model(errors), spread=True) for _, errors in runs])
    by_path = np.square(model(runs[0][1])).sum(axis=3).mean(axis=2)
    kept = np.median(by_path[:, -1] / by_path[:, -10])  # while the time grew 500-fold
    print(f"plain, 3/4 and 1/2: residuals {plain[-1]:.2g}, {three_quarters[-1]:.2g}, {half[-1]:.2g}")
    print(f"errors {wrong.round(3)}, spreads {spreads[:, -1]}; a typical plain path kept {kept:.2f} of its residual")
    print(f"greatest ratio of an inflated spread to the plain one: {(spreads[1:, 2:] / spreads[0, 2:]).max():.2f}")
    assert plain[-1] < plain[0]
    assert kept < 1.01
    assert kept > 500**-0.25  # far slower than the spread, which falls as 1 / t
    assert half[-1] < 1e-8 * plain[-1]
    assert half[-1] < three_quarters[-1] < 0.1 * plain[-1]
    assert max(wrong[1:]) < 0.6 * wrong[0]
    assert (spreads[:, -1] < 1e-9 * spreads[:, 0]).all()
    assert (spreads[1:, 2:] < spreads[0, 2:]).all()  # the thesis finds that inflation keeps the spread higher
