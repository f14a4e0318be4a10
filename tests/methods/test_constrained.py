"""Bounds and linear constraints, for every optimiser that takes them."""

import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from problems import Linear, decay_problem
from scipy import optimize, stats

import enkal as ek
from enkal.linalg.least_distance import shortest

TRANSFORMED = ek.EKI(inflation=ek.CovarianceInflation(), step_size=ek.Growing(0.1, 3))
EXACT = {
    "default": None,
    "transformed": TRANSFORMED,
    "barrier": ek.EKI(inflation=ek.CovarianceInflation(), step_size=ek.Growing(0.1, 3), boundary=ek.Barrier()),
}
OTHERS = {
    "span": ek.EKI(),
    "project": ek.EKI(boundary="project", update="perturbed"),
    "momentum": ek.EKI(momentum=True, inflation=[1.05, ek.AdditiveInflation(0.1)], boundary=ek.Barrier()),
    "CBO": ek.CBO(),
}
ALL = EXACT | OTHERS
LINEAR = Linear(4, 9, seed=3)
PRIORS = {
    "independent": stats.norm(np.zeros(4), 1),
    "correlated": stats.multivariate_normal(np.zeros(4), 0.5 + 0.5 * np.eye(4)),
    "uniform": stats.uniform(np.full(4, -4), 8),
}


def misfit(u):
    return np.sum((LINEAR.forward(u) - LINEAR.data) ** 2) / 0.25


def solved(method, seen, **changes):
    problem = LINEAR.problem(lambda u: seen.append(u.copy()) or LINEAR.forward(u), **changes)
    return ek.optimize(problem, method, regularization=0, seed=0, max_runs=2500 if method in EXACT.values() else 300)


def assert_honest(name, result, least):
    if name in EXACT:
        assert result.verdict.level == "verified"
    if result.verdict.level == "verified":
        assert misfit(result.estimate) < least + 0.01 * max(1, least / 5)


@pytest.mark.parametrize("name", ALL)
@pytest.mark.parametrize("prior", PRIORS)
def test_bounds_are_kept_and_their_best_fit_is_found(name, prior):
    lower, upper, seen = np.array([-0.5, 0.3, -np.inf, -1]), np.array([0.2, 3, 0.1, 1]), []
    expected = optimize.lsq_linear(LINEAR.matrix, LINEAR.data, (lower, upper), method="bvls")
    assert 0 < np.count_nonzero(expected.active_mask) < 4
    result = solved(ALL[name], seen, prior=PRIORS[prior], bounds=(lower, upper))
    assert ((lower <= np.vstack(seen)) & (np.vstack(seen) <= upper)).all()
    assert_honest(name, result, misfit(expected.x))
    if name == "default":
        np.testing.assert_equal(np.isnan(result.standard_errors), expected.active_mask != 0)
        assert "on a bound" in result.summary()


@pytest.mark.parametrize("name", [name for name in ALL if name != "CBO"])
@pytest.mark.parametrize("prior", ["independent", "uniform"])
def test_linear_constraints_are_kept_and_their_best_fit_is_found(name, prior):
    rows, seen = np.array([[1.0, 1, 1, 1], [1, -1, 0, 0], [0, 0, -1, 2]]), []
    lower, upper = [1, 0.5, -np.inf], [1, np.inf, -0.5]
    limits = [optimize.LinearConstraint(rows[:1], 1, 1), optimize.LinearConstraint(rows[1:], lower[1:], upper[1:])]
    expected = optimize.minimize(misfit, np.zeros(4), constraints=limits, tol=1e-12)
    result = solved(ALL[name], seen, prior=PRIORS[prior], constraints=ek.LinearConstraint(rows, lower, upper))
    sums = np.vstack([*seen, result.estimate]) @ rows.T
    assert (sums[:, 1].min() >= 0.5, sums[:, 2].max() <= -0.5) == (True, True)
    np.testing.assert_allclose(sums[:, 0], 1, rtol=1e-12)
    assert_honest(name, result, expected.fun)


def test_members_that_solve_the_bounds_stay_in_their_span():
    linear, seen = Linear(8, 9), []
    problem = linear.problem(lambda u: seen.append(u.copy()) or linear.forward(u), bounds=(-0.4, 0.4))
    for boundary, rank in (("span", 3), ("project", 4)):
        seen.clear()
        ek.optimize(problem, ek.EKI(boundary=boundary), members=4, max_runs=16, seed=0)
        assert min(np.linalg.matrix_rank(np.vstack(seen) - seen[0][0], tol=1e-9), 4) == rank


def test_a_soft_barrier_ends_at_its_own_minimum():
    method = ek.EKI(
        inflation=ek.CovarianceInflation(), step_size=ek.Growing(1, 3), boundary=ek.Barrier(2), stop="budget"
    )
    problem = ek.Problem(lambda u: u, prior=stats.norm(), data=2.0, noise_sd=1, bounds=(None, 1))
    result = ek.optimize(problem, method, regularization=0, seed=0, max_runs=400)
    expected = optimize.minimize_scalar(lambda u: (u - 2) ** 2 - np.log(1 - u), bounds=(-3, 1)).x
    assert (result.estimate == pytest.approx(expected, abs=1e-3), result.verdict.level) == (True, "approximate")


@pytest.mark.parametrize("method", [None, ek.EKI()], ids=["default", "EKI"])
def test_a_start_outside_the_bounds_is_moved_inside(method):
    result = ek.optimize(decay_problem(bounds=({"size": 5}, {"rate": 3})), method, seed=0)
    assert result.estimate["size"] == pytest.approx(5, abs=1e-6)
    assert result.estimate["size"] >= 5


@pytest.mark.parametrize("seed", range(3))
def test_a_rough_model_on_a_bound(seed):
    def rough(u):
        return LINEAR.forward(u) + 0.1 * np.random.default_rng(zlib.crc32(u.tobytes())).standard_normal(9)

    expected = optimize.lsq_linear(LINEAR.matrix, LINEAR.data, (-0.6, 0.6), method="bvls")
    problem = LINEAR.problem(rough, vectorized=False, bounds=(-0.6, 0.6))
    result = ek.optimize(problem, regularization=0, seed=seed)
    assert (misfit(result.estimate) < misfit(expected.x) + 4, result.verdict.level) == (True, "verified")


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"bounds": ({"size": 3}, {"size": 2})}, "size are crossed"),
        ({"bounds": (1, 1)}, "empty"),
        ({"bounds": (np.nan, None)}, "NaN"),
        ({"bounds": (None, {"rate": -1})}, "rate leave none of its prior's support"),
        ({"bounds": ({"speed": 0}, None)}, "speed"),
        ({"bounds": ({"size": [0, 1]}, None)}, "shape"),
        ({"bounds": [0, 1, 2]}, "pair"),
        ({"constraints": ek.LinearConstraint({"rate": 1}, upper=-1)}, "infeasible"),
        ({"constraints": ek.LinearConstraint({"size": 1, "rate": 1}, upper=1), "bounds": (0.6, None)}, "infeasible"),
        ({"constraints": ek.LinearConstraint({"size": [1, 2]}, [1, 1], [1, 1])}, "infeasible"),
        ({"constraints": ek.LinearConstraint({"size": 0}, 1)}, "not all zero"),
        ({"constraints": ek.LinearConstraint({"size": 1}, 2, 1)}, "lower limit"),
        ({"constraints": [(1, 2)]}, "LinearConstraint"),
        ({"constraints": ek.LinearConstraint({"size": [1, 0], "rate": [0, 1]}, 1, 1)}, "nothing to fit"),
        ({"jacobian": 3}, "jacobian"),
    ],
)
def test_bad_limits_are_refused_with_the_reason(changes, cause):
    with pytest.raises(ek.InputError, match=cause):
        decay_problem(**changes)


def test_methods_that_cannot_keep_to_bounds_refuse_them():
    with pytest.raises(ek.InputError, match="no constraints"):
        ek.sample(decay_problem(constraints=ek.LinearConstraint({"size": 1, "rate": 1}, upper=3)), ek.ESMDA())
    with pytest.raises(ek.InputError, match="default method"):
        ek.optimize(decay_problem(bounds=(0, 3)), ek.UKI())


def test_a_study_does_not_resume_under_other_bounds(tmp_path):
    ek.Run(decay_problem(bounds=(0, 3)), regularization=1).save(tmp_path / "run")
    with pytest.raises(ek.InputError, match="bounds"):
        ek.Run.load(tmp_path / "run", decay_problem(bounds=(0, 4)))


@given(seed=st.integers(0, 10**6), count=st.integers(1, 12), scale=st.sampled_from([1e-8, 1, 1e8]))
def test_the_shortest_vector_meets_the_conditions_of_optimality(seed, count, scale):
    rng = np.random.default_rng(seed)
    rows = rng.standard_normal((count, 4))
    limits = scale * (rows @ rng.standard_normal(4) + rng.exponential(0.3, count))
    found = shortest(rows, limits) / scale
    slack = limits / scale - rows @ found
    assert slack.min() > -1e-9
    assert optimize.nnls(np.c_[rows[slack < 1e-9].T, np.zeros(4)], -found)[1] < 1e-9
