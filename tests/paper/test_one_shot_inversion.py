"""Weissmann (2020), 7.2.4."""

import numpy as np
import pytest
from one_shot_cases import linear, nonlinear, poisson

pytestmark = pytest.mark.paper


def test_both_algorithms_and_bfgs_match_the_tikhonov_solution_on_the_grid():
    case = linear()
    sequence, growing = case.by_algorithm(12), case.by_algorithm(13)
    estimate, residual, runs = case.by_bfgs()
    assert case.error(estimate) < 1e-4
    assert 1e-9 < residual < 1e-8  # at the last penalty's minimum, whatever the method
    for result in (sequence, growing):
        assert result.diagnostics["penalty"] == pytest.approx(1e6)
        assert case.error(result.estimate) < 1e-4
        assert np.sum(case.residual(result.estimate, result.state) ** 2) == pytest.approx(residual, rel=0.1)
        assert result.verdict.level == "verified"
    assert growing.runs < sequence.runs / 10
    assert growing.runs < runs


@pytest.mark.parametrize("make", [linear, nonlinear, poisson])
def test_algorithm_13_with_a_network_matches_the_reduced_solution(make):
    errors, courses = [], []
    for case in map(make, range(3)):
        result = case.by_algorithm(13, network=True)
        errors.append(case.error(result.estimate))
        last = {row["penalty"]: row["squared_residual"] for row in result.history[1:]}
        courses.append(np.interp(case.last * np.array([1e-3, 1e-2, 1e-1, 1]), list(last), list(last.values())))
        assert result.verdict.level != "verified" or errors[-1] < 0.01
    print(f"errors {np.round(errors, 4)}")
    assert np.median(errors) < 0.05
    falling = np.median(courses, axis=0)
    assert (falling[1:] < falling[:-1] / 2).all()


@pytest.mark.parametrize("make", [linear, nonlinear, poisson])
@pytest.mark.parametrize(("network", "within"), [(False, 0.01), (True, 0.1)])
def test_the_default_needs_neither_a_penalty_nor_the_residuals_size(make, network, within):
    case = make(seed=9)
    result = case.by_default(network)
    assert case.error(result.estimate) < within
    assert result.verdict.level in ("verified", "approximate" if network else "verified")


def test_with_a_network_bfgs_is_feasible_too_but_takes_far_more_runs():
    """The thesis's quasi-Newton method found no feasible estimate, which does not reproduce."""
    case = linear()
    result, (estimate, residual, runs) = case.by_algorithm(13, network=True), case.by_bfgs(network=True)
    assert max(case.error(result.estimate), case.error(estimate)) < 0.02
    assert max(result.diagnostics["squared_residual"], residual) < 1e-6
    assert result.runs < runs / 10
