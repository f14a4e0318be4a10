"""What every method must do. A new method joins with one line in METHODS."""

import dataclasses
import zlib

import numpy as np
import pytest
from problems import DECAYED, Linear, assert_same_result, decay, decay_problem, problem_l, solve
from sampler_problems import with_jacobian
from scipy import stats

import enkal as ek

METHODS = [
    ek.Emulated(),
    ek.LargeEmulated(),
    ek.ESMDA(),
    ek.ESMDA(update="perturbed"),
    ek.ESMDA(steps=4),
    ek.ESMDA(steps=[0.1, 0.3, 0.6], update="square-root"),
    ek.GaussNewton(),
    ek.EKI(),
    ek.EKI(update="data-perturbed", inflation=[1.02, ek.AdditiveInflation(0.05), ek.CovarianceInflation()]),
    ek.EKI(step_size=0.1, momentum=True),
    ek.UKI(),
    ek.CBO(),
    ek.EKI(update="perturbed", step_size=ek.Growing(0.1, 2)),
    ek.EKI(update="unperturbed", step_size=ek.Growing(0.1, 3)),
    ek.RandomWalk(),
    ek.PCN(),
    ek.MALA(),
    ek.SMC(),
    ek.LangevinSMC(),
    ek.ALDI(),
    ek.ALDI(jacobian=True, locality=2),
    ek.EKS(),
    ek.CBS(),
    ek.GaussianApproximation(),
    ek.FokkerPlanck(),
    ek.FokkerPlanck(locality=2, kernel="data-driven", stein=True),
    ek.EnRML(),
]

pytestmark = pytest.mark.parametrize("method", METHODS, ids=repr)

OPTIONS = {"members": 20, "max_runs": 600, "seed": 1}


@pytest.fixture(autouse=True)
def _jacobian_for_those_that_need_it(method, monkeypatch):
    if isinstance(method, ek.MALA) or getattr(method, "jacobian", False):
        monkeypatch.setattr(ek, "Problem", with_jacobian)


def flaky(p):
    """Fails for one run in eight, repeatably."""
    if zlib.crc32(np.float32(p["size"]).tobytes()) % 8 == 0:
        raise ArithmeticError("no convergence")
    return decay(p)


def outcome(model, p):
    try:
        return model(p)
    except ArithmeticError as error:
        return error


def test_the_seed_decides_the_result(method):
    first = solve(decay_problem(), method, **OPTIONS | {"seed": None})
    assert_same_result(solve(decay_problem(), method, **OPTIONS | {"seed": first.seed}), first)
    other = solve(decay_problem(), method, **OPTIONS | {"seed": first.seed + 1})
    assert not np.array_equal(other.ensemble["size"], first.ensemble["size"])


def test_one_call_equals_ask_and_tell_in_any_order(method):
    run, rng = ek.Run(decay_problem(None), method, **OPTIONS), np.random.default_rng(0)
    while not run.done:
        batch = run.ask()
        np.testing.assert_equal(vars(run.ask()), vars(batch))
        some = rng.permutation(len(batch))[:7]
        run.tell(batch.ids[some], [outcome(flaky, batch[index]) for index in some])
    assert_same_result(run.result(), solve(decay_problem(flaky), method, **OPTIONS))


def test_resumed_equals_unbroken(method, tmp_path):
    run = ek.Run(decay_problem(flaky), method, **OPTIONS)
    while not run.done:
        batch = run.ask()
        run.tell(batch.ids[:11], [outcome(flaky, batch[index]) for index in range(len(batch))[:11]])
        run.save(tmp_path / "run")
        run = ek.Run.load(tmp_path / "run", decay_problem(flaky), method)
    assert_same_result(run.result(), solve(decay_problem(flaky), method, **OPTIONS))


def test_a_larger_budget_goes_on_as_one_longer_study(method):
    run = ek.Run(decay_problem(), method, **OPTIONS | {"max_runs": 30})
    short = ek.finish(run)
    assert short.verdict.level == "unreliable"
    assert any("max_runs" in reason for reason in short.verdict.reasons)
    run.max_runs = OPTIONS["max_runs"]
    assert_same_result(ek.finish(run), solve(decay_problem(), method, **OPTIONS))


@pytest.mark.parametrize("budget", [20, 39, 75])
def test_max_runs_is_kept_and_runs_are_counted(method, budget):
    calls = []
    problem = decay_problem(lambda p: calls.append(p) or flaky(p))
    assert solve(problem, method, **OPTIONS | {"max_runs": budget}).runs == len(calls) <= budget


def test_units_do_not_matter(method):
    round_off = 1e-4 if isinstance(method, ek.LargeEmulated) else 1e-7  # its regressions are in float32
    units = 10.0 ** np.linspace(-12, 9, len(DECAYED))

    def forward(p):
        return {"level": decay({"size": p["size"] * 1e-9, "rate": p["rate"] * 1e7})["level"] * units}

    prior = {"size": stats.norm(2e9, 0.5e9), "rate": stats.lognorm(0.4, scale=0.8e-7)}
    scaled = decay_problem(forward, prior=prior, data={"level": DECAYED * units}, noise_sd=0.1 * units)
    found, expected = solve(scaled, method, **OPTIONS), solve(decay_problem(), method, **OPTIONS)
    assert found.runs == expected.runs
    np.testing.assert_allclose(found.ensemble["size"] * 1e-9, expected.ensemble["size"], rtol=round_off)
    np.testing.assert_allclose(found.ensemble["rate"] * 1e7, expected.ensemble["rate"], rtol=round_off)


def test_inputs_and_states_are_not_modified(method):
    data, sd = DECAYED.copy(), np.full(len(DECAYED), 0.1)
    run = ek.Run(decay_problem(data={"level": data}, noise_sd=sd), method, **OPTIONS)
    while not run.done:
        state, before, batch = run.state, dataclasses.asdict(run.state), run.ask()
        outputs = {"level": np.array([decay(p)["level"] for p in batch])}
        told = outputs["level"].copy()
        run.tell(batch.ids, outputs)
        np.testing.assert_equal(dataclasses.asdict(state), before)
        np.testing.assert_equal(outputs["level"], told)
    np.testing.assert_equal([data, sd], [DECAYED, np.full(len(DECAYED), 0.1)])
    with pytest.raises(dataclasses.FrozenInstanceError):
        run.state.done = False


@pytest.mark.parametrize("vectorized", [True, False])
def test_a_model_may_overwrite_its_argument_and_reuse_its_output(method, vectorized):
    linear, buffers = Linear(), {}

    def careless(u):
        outputs = buffers.setdefault(u.shape, linear.forward(u))
        outputs[...] = linear.forward(u)
        u[...] = np.nan
        return outputs

    expected = solve(linear.problem(vectorized=vectorized), method, **OPTIONS)
    assert_same_result(solve(linear.problem(careless, vectorized=vectorized), method, **OPTIONS), expected)


def test_failed_runs_are_survived_and_reported(method):
    result, clean = solve(decay_problem(flaky), method, **OPTIONS), solve(decay_problem(), method, **OPTIONS)
    assert sum(row["failed"] for row in result.history) == len(result.failures) > 0
    assert "no convergence" in result.summary().replace("\n  ", " ")
    for failure in result.failures:
        assert "in flaky" in failure.traceback
        assert isinstance(outcome(flaky, failure.parameters), ArithmeticError)
    assert result.estimate["rate"] == pytest.approx(clean.estimate["rate"], abs=0.09)  # one posterior sd


def test_nine_of_ten_failing_is_the_same_error(method):
    run = ek.Run(problem_l(None), method, members=10, seed=0)
    batch = run.ask()
    with pytest.raises(ek.FailedRunsError, match="9 of 10 model runs failed"):
        run.tell(batch.ids, np.where(np.arange(10) == 3, batch.points, np.nan))


def test_the_prior_counts_once(method):
    result = solve(problem_l(), method, members=200, seed=0)
    assert result.estimate == pytest.approx(1.6, abs=4 * np.sqrt(0.2 / 200))  # counted twice it gives 1.333


def test_results_save_and_load(method, tmp_path):
    result = solve(decay_problem(flaky), method, **OPTIONS)
    result.save(tmp_path / "result")
    loaded = ek.load(tmp_path / "result")
    assert_same_result(loaded, result)
    assert loaded.failures == result.failures
    assert loaded.summary() == result.summary()
