"""The damped least-squares step."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize

from enkal.core.least_squares import LeastSquares, descended


def batch(seed, decades=0):
    rng = np.random.default_rng(seed)
    slopes = rng.standard_normal((5, 3, 7)) * 10 ** rng.uniform(-decades, decades, (5, 3, 1))
    return slopes, rng.standard_normal((5, 7)), rng.standard_normal((5, 3))


def test_a_step_solves_the_damped_normal_equations_and_falls_as_predicted():
    slopes, residuals, offsets = batch(0)
    local, dampings = LeastSquares.of(slopes, residuals, offsets), np.arange(5.0)
    moves, roots = local.step(dampings), local.root(dampings)
    for each in range(5):
        hessian = slopes[each] @ slopes[each].T + (1 + dampings[each]) * np.eye(3)
        np.testing.assert_allclose(hessian @ moves[each], -slopes[each] @ residuals[each] - offsets[each])
        np.testing.assert_allclose(roots[each].T @ roots[each], np.linalg.inv(hessian))
    before = np.hstack([residuals, offsets])
    after = before + np.hstack([np.einsum("bp,bpd->bd", moves, slopes), moves])
    np.testing.assert_allclose(local.fall(moves), (before**2 - after**2).sum(axis=1))


@given(st.integers(0, 1000), st.integers(0, 12))
def test_a_step_has_the_length_asked_for_unless_the_undamped_one_is_shorter(seed, decades):
    local, lengths = LeastSquares.of(*batch(seed, decades)), np.geomspace(1e-9, 1e3, 7)[:, None]
    found = np.linalg.norm(local.step(local.damping_for(lengths)), axis=-1)
    np.testing.assert_allclose(found, np.minimum(lengths, np.linalg.norm(local.step(), axis=-1)), rtol=1e-8)


def test_descents_side_by_side_reach_the_minimum_of_a_curved_valley():
    def residuals(points):
        return np.column_stack([10 * (points[:, 1] - points[:, 0] ** 2), 5 * (1 - points[:, 0])])

    def cost(points, rows=None):
        return np.square(np.hstack([residuals(points), points])).sum(axis=1)

    def expansion(points, rows):
        return LeastSquares.of(np.array([[[-20 * x, -5], [10, 0]] for x, _ in points]), residuals(points), points)

    best = optimize.minimize(lambda point: cost(point[None])[0], [1.0, 1.0]).x
    ends = descended(cost, expansion, np.random.default_rng(0).standard_normal((20, 2)), 30)
    np.testing.assert_allclose(ends, np.tile(best, (20, 1)), atol=1e-5)
