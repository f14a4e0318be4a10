"""The default sampler without rounds, on a simulated clock."""

import itertools
import zlib
from dataclasses import replace

import numpy as np
import pytest
from problems import assert_same_result
from scipy import stats
from simulated_workers import SimulatedWorkers

import enkal as ek
from enkal.samplers.emulated.asynchronous import method, stages
from enkal.samplers.emulated.check import LARGEST_SHIFT, distance


def curved(u):
    return u + 0.2 * u**3


def problem(forward=curved, **stated):
    return ek.Problem(forward, **{"prior": stats.norm(), "data": 0.3, "noise_sd": 0.5} | stated)


def error(result, forward=curved, data=0.3, noise_sd=0.5):
    grid = np.linspace(-6, 6, 20_001)
    mass = np.nan_to_num(stats.norm.pdf(grid) * stats.norm.pdf([forward(u) for u in grid], data, noise_sd)).cumsum()
    exact = np.interp(np.linspace(0, 1, 4000), mass / mass[-1], grid)
    return distance(exact[:, None], result.samples[:, None])


def log_normal(u):
    return np.exp(0.9 * np.random.default_rng(zlib.crc32(np.float64(u).tobytes())).standard_normal() + 0.5 * u)


def sample(stated, count=12, duration=log_normal, on_end=lambda: None, **options):
    with SimulatedWorkers(count, duration, 0.5, on_end) as workers:
        return ek.sample(stated, workers=workers, **{"seed": 0, "asynchronous": True} | options), workers


def interrupting(after):
    count = itertools.count()

    def on_end():
        if next(count) == after:
            raise KeyboardInterrupt

    return on_end


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    store = tmp_path_factory.mktemp("asynchronous")
    return *sample(problem(), store=store), store


def test_every_worker_is_busy_even_during_refits_and_the_answer_is_right(finished):
    result, workers, _ = finished
    assert (result.verdict.level, workers.most_at_once) == ("verified", 12)
    assert error(result) < LARGEST_SHIFT
    assert workers.share_busy > 0.95
    assert sorted(result.run_table.parameters) == sorted(workers.ended)
    assert result.runs == len(workers.ended) < len(workers.begun)


def test_a_store_replays_the_order_in_which_runs_ended(finished):
    result, _, store = finished
    for name in ("state.npz", "result.npz"):
        (store / name).unlink()
    again, workers = sample(problem(), count=3, store=store)
    assert_same_result(again, result)
    assert len(workers.begun) == 1  # the check of the model
    with pytest.raises(ek.InputError, match=r"timing \(it was asynchronous\)"):
        ek.sample(problem(), store=store)


def test_a_store_without_its_order_goes_on_from_all_of_its_runs(tmp_path):
    first, before = sample(problem(), store=tmp_path, max_runs=40)
    for name in ("state.npz", "steps.json"):
        (tmp_path / name).unlink()
    result, after = sample(problem(), store=tmp_path)
    assert (result.verdict.level, result.runs) == ("verified", first.runs + len(after.ended) - 1)
    assert len(set(before.ended) & set(after.begun)) == 1


def kinked(u):
    """An emulator of the quick runs alone is a straight line, which gives the slow region an eighth of the mass."""
    return u + 8 * max(u - 0.8, 0)


def closing_at_once(state):
    """The wrong twin: each stage counts with whichever of its draws have ended by the next step."""
    shortened = []
    for stage in state.open_stages:
        is_in = np.isin(stage.serials, state.serials)
        if draws := stage.draws:
            draws = type(draws)(**{name: each[is_in[draws.rows]] for name, each in vars(draws).items()})
            draws = replace(draws, rows=np.cumsum(is_in)[draws.rows] - 1)
        shortened.append(stages.OpenStage.of(stage.serials[is_in], draws, stage.particles))
    return stages.with_ended(replace(state, open_stages=shortened))


@pytest.mark.parametrize("twin", [False, True])
def test_slow_runs_that_would_change_the_answer_are_waited_for(twin, monkeypatch):
    if twin:
        monkeypatch.setattr(method, "with_ended", closing_at_once)
    stated = {"data": 0.0, "noise_sd": 1.0}
    result, _ = sample(problem(kinked, **stated), 48, lambda u: 1000 if u > 0.8 else 1 + log_normal(u) / 10)
    assert result.verdict.level == "verified"
    assert (error(result, kinked, **stated) > LARGEST_SHIFT) == twin


def test_one_run_of_the_prior_that_hangs_holds_nothing_up():
    durations = itertools.chain([1e9], itertools.repeat(1))
    result, workers = sample(problem(), duration=lambda _: next(durations))
    assert result.verdict.level == "verified"
    assert workers.now < 100


def test_the_budget_is_kept_and_may_be_raised(tmp_path):
    result, workers = sample(problem(), store=tmp_path, max_runs=29)
    assert result.runs == len(workers.begun) == 29
    assert "budget of 29 runs" in " ".join(result.verdict.reasons)
    assert sample(problem(), store=tmp_path)[0].verdict.level == "verified"


def test_an_interrupted_study_loses_nothing_and_may_be_saved(tmp_path):
    with pytest.raises(KeyboardInterrupt) as stopped:
        sample(problem(), on_end=interrupting(30))
    (run := stopped.value.run).save(tmp_path / "run.npz")
    made = set(run.tables()[0].parameters)
    assert len(made) == run.runs > 25
    with SimulatedWorkers(12, log_normal, 0.5) as workers:
        result = ek.finish(ek.Run.load(tmp_path / "run.npz", problem()), workers=workers)
    assert result.verdict.level == "verified"
    assert made < set(result.run_table.parameters)
    assert len(made & set(workers.begun)) == 1


def failing_below_zero(u):
    if u < -0.2:
        raise ValueError("out of range")
    return curved(u)


def test_failures_that_end_first_do_not_stop_the_study():
    result, workers = sample(problem(failing_below_zero, data=1.0), duration=lambda u: 0.01 if u < -0.2 else 1 + u)
    assert result.verdict.level == "verified"
    assert error(result, lambda u: np.nan if u < -0.2 else curved(u), data=1.0) < LARGEST_SHIFT
    assert sorted(each.parameters for each in result.failures) == sorted(u for u in workers.ended if u < -0.2)


def test_a_model_that_always_fails_stops_the_study_until_it_is_mended(tmp_path):
    with pytest.raises(ek.FailedRunsError, match="ZeroDivisionError"):
        sample(problem(lambda u: 1 / 0), store=tmp_path)
    assert sample(problem(), store=tmp_path, max_runs=70)[0].history
    with pytest.raises(ek.InputError, match="shape"):
        sample(problem(lambda u: np.zeros(3)))


def test_earlier_runs_are_reused(finished):
    result, _ = sample(problem(data=0.5), reuse=finished[0], seed=1)
    assert result.verdict.level == "verified"
    assert error(result, data=0.5) < LARGEST_SHIFT
    assert f"{finished[0].runs} runs of earlier work" in " ".join(result.verdict.reasons)


def test_a_stochastic_models_runs_are_taken_in_pairs():
    def noisy(u, seed):
        return u + 0.4 * np.random.default_rng(seed).standard_normal()

    durations = iter(np.random.default_rng(0).lognormal(0, 0.5, 10_000))
    result, _ = sample(problem(noisy, stochastic=True, noise_sd=0.3), duration=lambda _: next(durations))
    assert result.verdict.level == "approximate"
    assert error(result, lambda u: u) < 2 * LARGEST_SHIFT


def never(_):
    raise AssertionError("the model was run")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ek.sample(problem(never), ek.ESMDA(), asynchronous=True), "ESMDA needs whole rounds"),
        (lambda: ek.sample(problem(never, prior=stats.norm(np.zeros(101))), asynchronous=True), "100 parameters"),
        (lambda: ek.sample(problem(never, vectorized=True), asynchronous=True), "vectorized"),
        (lambda: ek.sample(problem(never), asynchronous="no"), "True or False"),
        (lambda: ek.Run(problem(never), asynchronous=True), "ask and tell go by whole rounds"),
    ],
)
def test_what_needs_rounds_refuses_before_any_run(call, message):
    with pytest.raises(ek.InputError, match=message):
        call()
