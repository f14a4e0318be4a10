from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import stats

import enkal as ek

SQUARE = stats.uniform(np.zeros(2), 1)


def product(x):
    """On the unit square, its variance of 7/144 is 3/144 from each parameter alone and 1/144 from both."""
    return x[..., 0] * x[..., 1]


def assert_covered(found, first_order, total):
    for ends, known in ((found.first_order_interval, first_order), (found.total_interval, total)):
        assert (ends[0, 0] <= known).all()
        assert (known <= ends[1, 0]).all()


def test_ishigami_is_verified_from_a_few_hundred_runs():
    def ishigami(x):
        return np.sin(x[0]) * (1 + 0.1 * x[2] ** 4) + 7 * np.sin(x[1]) ** 2

    alone, joint = np.array([(1 + 0.1 * np.pi**4 / 5) ** 2 / 2, 49 / 8, 0]), 0.01 * np.pi**8 * (1 / 18 - 1 / 50)
    known = np.array([alone, alone + joint * np.array([1, 0, 1])]) / (alone.sum() + joint)
    found = ek.sensitivity(ishigami, stats.uniform([-np.pi] * 3, 2 * np.pi), seed=1)
    assert found.verdict.level == "verified"
    assert found.runs < 300
    assert np.vstack([found.first_order, found.total]) == pytest.approx(known, abs=0.02)
    assert_covered(found, *known)
    with pytest.raises(AssertionError):
        assert_covered(found, known[1], known[1])


def test_what_the_emulator_cannot_follow_widens_the_intervals():
    found = ek.sensitivity(lambda x: x[0] + 0.2 * np.sin(400 * np.pi * x[1]), SQUARE, seed=0, max_runs=64)
    shares = np.array([1 / 12, 0.02]) / (1 / 12 + 0.02)
    assert "reach over 0.02" in found.verdict.reasons[0]
    assert_covered(found, shares, shares)


def test_a_small_region_of_failures_is_never_verified():
    found = ek.sensitivity(lambda x: x.sum() if x[0] < 0.98 else np.nan, SQUARE, seed=0)
    assert found.verdict.level == "approximate"
    assert f"{len(found.failures)} of {found.runs} runs failed" in found.verdict.reasons[0]


def test_an_output_that_spans_decades_is_verified_only_in_logarithms():
    prior = stats.lognorm([1.0, 2.0])
    plain = ek.sensitivity(product, prior, seed=0, max_runs=64)
    assert plain.verdict.level != "verified"
    assert "name it in `log`" in str(plain.verdict)
    logged = ek.sensitivity(product, prior, log="output", seed=0)
    assert (logged.verdict.level, logged.outputs) == ("verified", ["log output"])
    assert logged.total[0] == pytest.approx([0.2, 0.8], abs=0.02)


def test_groups_and_arrays_count_as_one():
    prior = {"a": stats.norm(0, 1), "b": stats.norm(0, 2), "k": stats.norm(np.zeros(2), 1)}

    def model(p):
        return {"sum": p["a"] + p["b"] + p["k"] @ [1, 2], "unused": 3.0}

    found = ek.sensitivity(model, prior, groups={"both": ["a", "b"]}, seed=0, max_runs=32)
    assert (found.inputs, found.outputs) == (["both", "k"], ["sum", "unused"])
    assert found.total[0] == pytest.approx([0.5, 0.5], abs=0.02)
    assert np.isnan(found.total[1]).all()
    apart = ek.sensitivity(model, prior, split="k", outputs="sum", seed=0, max_runs=32)
    assert apart.to_dataframe()["first order"].tolist() == pytest.approx([0.1, 0.4, 0.1, 0.4], abs=0.02)


def test_a_store_resumes_and_workers_change_nothing(tmp_path):
    calls = []

    def counting(x):
        calls.append(x)
        return product(x)

    with ThreadPoolExecutor(2) as workers:
        whole = ek.sensitivity(product, SQUARE, seed=0, max_runs=64, workers=workers)
    assert whole.total[0] == pytest.approx([4 / 7] * 2, abs=0.02)
    begun = ek.sensitivity(counting, SQUARE, seed=0, store=tmp_path / "runs", max_runs=32)
    assert begun.verdict.level == "unreliable"
    resumed = ek.sensitivity(counting, SQUARE, store=tmp_path / "runs", max_runs=64)
    assert np.array_equal(resumed.total_interval, whole.total_interval)
    assert len(calls) <= whole.runs + 1  # one is repeated, to check the model
    resumed.save(tmp_path / "indices.npz")
    assert str(ek.load(tmp_path / "indices.npz")) == str(whole)


def test_reused_runs_are_learned_from_but_check_nothing():
    first = ek.sensitivity(product, SQUARE, seed=0, max_runs=32)
    second = ek.sensitivity(product, SQUARE, seed=0, max_runs=32, reuse=first)
    assert f"learned from {first.runs} runs" in str(second.verdict)
    own = second.run_table[second.run_table.ids >= 0].parameter_rows
    assert not np.isin(own, first.run_table.parameter_rows).any()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"prior": None}, "its prior"),
        ({"prior": ek.Draws(np.eye(5))}, "Draws"),
        ({"prior": stats.norm(np.zeros(101))}, "at most 100"),
        ({"prior": {"x": stats.multivariate_normal(cov=[[1, 0.8], [0.8, 1]])}, "split": "x"}, "depend on each other"),
        ({"tolerance": 0}, "tolerance"),
        ({"outputs": "flow"}, "'flow'"),
        ({"groups": {"a": "parameter[0]", "b": "parameter"}}, "twice"),
    ],
)
def test_bad_input_is_named(arguments, cause):
    with pytest.raises(ek.InputError, match=cause):
        ek.sensitivity(product, **{"prior": SQUARE} | arguments)
