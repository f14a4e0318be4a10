import numpy as np
import pytest
from problems import Linear, assert_same_result, decay, decay_problem, problem_l, solve
from scipy import stats

import enkal as ek

pytestmark = pytest.mark.parametrize("method", [ek.ESMDA(), ek.EKI()], ids=["ESMDA", "EKI"])


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_round_that_fails_wholly_can_be_run_again(method, value):
    linear, broken = Linear(), [True]
    problem = linear.problem(lambda u: linear.forward(u) + (value if broken else 0))
    with pytest.raises(ek.FailedRunsError, match="12 of 12 model runs failed") as caught:
        solve(problem, method, members=12, seed=0)
    broken.clear()
    result, unbroken = ek.finish(caught.value.run), solve(problem, method, members=12, seed=0)
    np.testing.assert_equal(result.ensemble, unbroken.ensemble)
    assert (result.runs, len(result.failures)) == (unbroken.runs + 12, 12)


def test_only_the_failed_members_are_asked_for_again(method):
    run = ek.Run(problem_l(None), method, members=10, seed=0)
    batch = run.ask()
    with pytest.raises(ek.FailedRunsError):
        run.tell(batch.ids, [batch[0], *[None] * 9])
    np.testing.assert_equal([run.ask().ids, run.ask().points], [batch.ids[1:], batch.points[1:]])


def test_the_models_own_traceback_is_shown(method):
    def model_with_a_typo(p):
        return p["sise"]

    with pytest.raises(ek.FailedRunsError, match=r"(?s)in model_with_a_typo.*KeyError: 'sise'"):
        solve(decay_problem(model_with_a_typo), method)


def test_each_member_lacking_another_output_is_an_error_that_says_which(method):
    linear = Linear(3, 60)
    problem = linear.problem(lambda u: np.where(np.eye(30, 60), np.nan, linear.forward(u)))
    with pytest.raises(ek.FailedRunsError, match=r"(?s)30 of 30.*member 5: NaN or infinite at output\[5\]"):
        solve(problem, method, members=30)


@pytest.mark.parametrize("value", [np.nan, 1e15, 1e300])
def test_one_bad_output_costs_one_member(method, value):
    def forward(p):
        outputs = np.c_[p["a"], p["a"], p["b"]]
        outputs[17, 2] = value
        return outputs

    prior = {"a": stats.norm(), "b": stats.norm()}
    problem = ek.Problem(forward, prior=prior, data=[0, 0, 2], noise_sd=0.5, vectorized=True)
    result = solve(problem, method, members=40, seed=0)
    assert result.estimate["b"] == pytest.approx(1.6, abs=4 * np.sqrt(0.2 / 40))
    assert {failure.member for failure in result.failures} == {17}
    assert any(f"{result.rounds} like" in reason and "output[2]" in reason for reason in result.verdict.reasons)
    assert len(np.unique(result.ensemble["b"])) == 39


def test_no_member_is_left_where_the_model_fails(method):
    result = solve(problem_l(lambda u: np.where(u > 2, np.nan, u)), method, members=200, seed=0)
    assert result.ensemble.max() <= 2
    assert any("where the model fails" in reason for reason in result.verdict.reasons)


def test_many_failures_are_unreliable(method):
    problem = problem_l(lambda u: np.where(np.arange(len(u)) % 2, np.nan, u))
    assert solve(problem, method, members=40, seed=0).verdict.level == "unreliable"


def test_a_short_output_is_one_failed_run(method):
    def gives_up(p):
        return decay(p) | {"level": decay(p)["level"][: 3 if p["size"] > 2.8 else None]}

    result = solve(decay_problem(gives_up), method, members=60, seed=0)
    assert "returned shape (3,)" in result.failures[0].reason


@pytest.mark.parametrize(
    ("returned", "message"),
    [
        ({"level": np.ones(3)}, r"forward\['level'\] returned shape \(3,\)"),
        ({"Level": 1}, "keys"),
        (np.ones(8), "dict"),
    ],
)
def test_a_model_that_does_not_match_the_data_is_refused_at_once(method, returned, message):
    calls = []
    with pytest.raises(ek.InputError, match=message):
        solve(decay_problem(lambda p: calls.append(p) or returned), method)
    assert len(calls) == (1 if message == "dict" else 3)  # too few values may be from a solver that gave up


@pytest.mark.parametrize(("vectorized", "error"), [(True, OSError), (False, KeyboardInterrupt)])
def test_an_exception_that_stops_the_study_hands_it_back(method, vectorized, error):
    linear, calls = Linear(), []

    def forward(u):
        calls.append(u)
        if len(calls) == (2 if vectorized else 28):
            raise error
        return linear.forward(u)

    with pytest.raises(error) as caught:
        solve(linear.problem(forward, vectorized=vectorized), method, members=16, seed=0)
    result = ek.finish(caught.value.run)
    assert_same_result(result, solve(linear.problem(vectorized=vectorized), method, members=16, seed=0))
    assert len(calls) == 2 + (result.rounds if vectorized else result.runs)  # the one that raised, and the check
