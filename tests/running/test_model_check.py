import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import partial
from unittest.mock import Mock

import numpy as np
import pytest
from problems import DECAYED, TIMES, assert_same_result, decay, decay_problem
from processes import script
from scipy import stats

import enkal as ek
from enkal.store import log


def study(forward, store, max_runs=None, workers=1, **problem):
    options = {"members": 8, "seed": 0, "store": store, "max_runs": max_runs, "workers": workers}
    return ek.sample(decay_problem(forward, **problem), ek.ESMDA(2), **options)


def shifted(by, calls, scatter=0.0):
    def forward(p, seed=None):
        calls.append(p)
        noise = np.random.default_rng(seed or len(calls)).standard_normal(len(TIMES))
        return decay(p) | {"level": decay(p)["level"] + by + scatter * noise}

    return forward


@pytest.mark.parametrize("max_runs", [8, None])
def test_a_changed_function_is_refused_and_no_run_is_lost(tmp_path, max_runs):
    study(shifted(0.0, calls := []), tmp_path, max_runs)
    with pytest.raises(ek.InputError, match=r"runs of another model.*level\[\d\] is now"):
        study(shifted(0.05, []), tmp_path)
    assert_same_result(study(shifted(0.0, later := []), tmp_path), study(decay, None))
    assert len(calls) + len(later) == 24 + 1


def test_a_harmless_edit_costs_one_run_and_the_store_says_what_it_gave(tmp_path, capsys):
    first = study(decay, tmp_path)
    assert not capsys.readouterr().err
    assert_same_result(study(shifted(1e-6, calls := []), tmp_path), first)
    assert len(calls) == 1
    assert "24 runs came from the store" in capsys.readouterr().err


def test_a_stated_version_skips_the_check_once_it_is_known_and_another_is_refused(tmp_path):
    study(decay, tmp_path)
    with pytest.raises(ek.InputError, match="another model"):
        study(shifted(0.05, []), tmp_path, version="2")
    for expected in (1, 0):
        study(shifted(0.0, calls := []), tmp_path, version="1")
        assert len(calls) == expected
    with pytest.raises(ek.InputError, match=r"other model version \(it was 1\)"):
        study(decay, tmp_path, version="2")
    with pytest.raises(ek.InputError, match="another model"):
        study(shifted(0.05, []), tmp_path)


@pytest.mark.parametrize("how", ["loaded", "stopped"])
def test_a_study_without_a_store_is_checked_when_it_goes_on(tmp_path, how):
    settings = {"by": 0.0}
    problem = decay_problem(lambda p: shifted(settings["by"], [])(p))
    run = ek.Run(problem, ek.ESMDA(2), members=8, seed=0, max_runs=8)
    ek.finish(run)
    run.max_runs, settings["by"] = 24, 0.05
    run.save(tmp_path / "run")
    run = ek.Run.load(tmp_path / "run", problem, ek.ESMDA(2)) if how == "loaded" else run
    with pytest.raises(ek.InputError, match="another model"):
        ek.finish(run)
    settings["by"] = 0.0
    assert_same_result(ek.finish(run), study(decay, None))


def failing(failure, calls):
    return lambda p: calls.append(p) or (failure() if p["size"] > 2.3 else decay(p))


FAILURES = [lambda: 1 / 0, lambda: {"level": TIMES * np.nan}, lambda: {"level": TIMES + 1e30}, lambda: {"level": [1]}]


@pytest.mark.parametrize("failure", FAILURES)
@pytest.mark.parametrize("workers", [1, 3])
def test_failures_stand_until_the_model_is_mended_and_are_then_made_again(tmp_path, failure, workers):
    first = study(failing(failure, []), tmp_path)
    assert first.failures
    with ThreadPoolExecutor(workers) as threads:
        options = {"workers": threads if workers > 1 else 1}
        assert_same_result(study(failing(failure, calls := []), tmp_path, **options), first)
        assert sorted(p["size"] > 2.3 for p in calls) == [False, True]
        assert_same_result(study(shifted(0.0, calls := []), tmp_path, **options), study(decay, None))
    assert len(calls) == 2 + sum(failure.round == 1 for failure in first.failures) + 16
    assert_same_result(study(shifted(0.0, calls := []), tmp_path), study(decay, None))
    assert len(calls) == 1


def test_a_mended_scenario_runs_only_the_draws_that_failed(tmp_path):
    result, calls = study(decay, None), []
    limit = np.median(result.samples["size"])
    with pytest.warns(ek.FailedRunsWarning):
        ek.predict(result, lambda p: None if p["size"] > limit else p["size"], store=tmp_path)
    found = ek.predict(result, lambda p: calls.append(p) or p["size"], store=tmp_path)
    np.testing.assert_equal(found, result.samples["size"])
    assert len(calls) == 2 + 4


@pytest.mark.parametrize("by", [0.0, 0.05])
def test_with_workers_the_round_runs_beside_the_check_and_counts_only_if_that_passes(tmp_path, by):
    study(shifted(0.0, before := []), tmp_path, 8)
    others, all_made = [], threading.Event()

    def forward(p):
        if p in before:  # the check ends only after the whole round
            assert all_made.wait(20)
        elif others.append(p) or len(others) == 8:
            all_made.set()
        return shifted(by, [])(p)

    with ThreadPoolExecutor(3) as threads, pytest.raises(ek.InputError) if by else nullcontext():
        study(forward, tmp_path, 16, threads)
    assert len(others) == 8
    assert len(log.read(tmp_path / "runs.log")) == (8 if by else 16)


def reading_program(folder):
    """It multiplies by a file that no digest sees, and crashes above 0.5 while another such file exists."""
    (folder / "factor").write_text("1")
    crash = f'[ -e {folder}/bug ] && awk "BEGIN {{ exit !($1 > 0.5) }}" && exit 1'
    script(folder / "model", f'echo $1 >> {folder}/calls; {crash}; awk "{{ print \\$1 * $1 }}" {folder}/factor')
    program = ek.Program(["./model", "{{ u }}"], outputs="stdout.txt", base=folder)
    problem = ek.Problem(program, prior={"u": stats.norm()}, data=0.5, noise_sd=0.5)
    return partial(ek.sample, problem, ek.ESMDA(1), members=8, seed=0, workers=4, store=folder / "store")


def test_a_program_that_reads_a_changed_file_is_refused_and_leaves_no_folder_to_adopt(tmp_path):
    sample = reading_program(tmp_path)
    sample(max_runs=8)
    (tmp_path / "factor").write_text("2")
    with pytest.raises(ek.InputError, match="another model"):
        sample()
    assert not list((tmp_path / "store/runs").iterdir())
    (tmp_path / "factor").write_text("1")
    assert_same_result(sample(), sample(store=None))


def test_a_mended_program_does_not_adopt_its_old_crashes(tmp_path):
    sample = reading_program(tmp_path)
    (tmp_path / "bug").touch()
    assert sample().failures
    (tmp_path / "bug").unlink()
    assert_same_result(sample(), sample(store=None))


def test_runs_that_lie_only_in_folders_are_checked_too(tmp_path, monkeypatch):
    sample = reading_program(tmp_path)
    monkeypatch.setattr(ek.Run, "record", Mock(side_effect=KeyboardInterrupt))  # as if killed before it heard of any
    with pytest.raises(KeyboardInterrupt):
        sample(workers=1)
    monkeypatch.undo()
    (tmp_path / "factor").write_text("2")
    with pytest.raises(ek.InputError, match="another model"):
        sample()


def learn(forward, store, **options):
    rng = np.random.default_rng(0)
    truths = rng.standard_normal((20, 3))
    problem = ek.Problem(forward, prior=stats.norm(np.zeros(3)), data=np.zeros(3), noise_sd=0.5)
    data = truths + 0.5 * rng.standard_normal((20, 3))
    return ek.learn_regularization(problem, truths, data, seed=0, store=store, **options)


def test_a_learner_checks_its_model_even_if_every_run_is_stored(tmp_path):
    first, calls = learn(lambda u: u, tmp_path), []
    assert learn(lambda u: calls.append(u) or u, tmp_path).kappa == first.kappa
    assert len(calls) == 1
    with pytest.raises(ek.InputError, match="another model"):
        learn(lambda u: u * [1, 1, 2], tmp_path)


def test_a_learner_makes_its_failures_again_once_they_are_mended(tmp_path):
    assert learn(lambda u: None if u[0] > 0.9 else u, tmp_path).failures
    mended = learn(lambda u: u, tmp_path)
    assert (mended.kappa, mended.failures) == (learn(lambda u: u, None).kappa, [])


def test_an_unknown_noise_level_is_judged_by_the_misfit_and_not_by_a_vague_prior(tmp_path):
    def fit(forward):
        return ek.sample(decay_problem(forward, noise_sd=stats.halfnorm(scale=100)), seed=0, store=tmp_path)

    fit(decay)
    with pytest.raises(ek.InputError, match="another model"):
        fit(shifted(0.5, []))


@pytest.mark.parametrize("stochastic", [False, True])
def test_a_models_own_scatter_is_no_change_but_a_shift_beyond_it_is(tmp_path, stochastic):
    def fit(forward):
        problem = decay_problem(forward, stochastic=stochastic)
        return ek.sample(problem, None if stochastic else ek.ESMDA(2), seed=0, store=tmp_path)

    first = fit(shifted(0.0, [], 0.05))
    assert_same_result(fit(shifted(1e-9, calls := [], 0.05)), first)
    assert len(calls) == (1 if stochastic else 6)
    with pytest.raises(ek.InputError, match="another model"):
        fit(shifted(1.0, [], 0.05))


def test_a_changed_forecast_or_scenario_is_refused(tmp_path):
    result = study(decay, tmp_path / "study")
    with pytest.raises(ek.InputError, match="'half_life' is now"):
        study(lambda p: decay(p) | {"half_life": 1 / p["rate"]}, tmp_path / "study")
    ek.predict(result, lambda p: p["size"], store=tmp_path / "scenario")
    with pytest.raises(ek.InputError, match="another model"):
        ek.predict(result, lambda p: 1.1 * p["size"], store=tmp_path / "scenario")


def test_a_large_vectorised_model_is_compared_too(tmp_path):
    def fit(forward):
        problem = ek.Problem(forward, prior=stats.norm(np.zeros(1500)), data=DECAYED[:2], noise_sd=1, vectorized=True)
        return ek.sample(problem, ek.ESMDA(2, localization=None), members=8, seed=0, store=tmp_path)

    assert_same_result(fit(lambda u: u[:, :2]), fit(lambda u: u[:, [0, 1]]))
    with pytest.raises(ek.InputError, match="another model"):
        fit(lambda u: u[:, 1:3])


def test_a_model_that_no_longer_runs_stops_a_study_but_not_the_reading_of_one(tmp_path):
    study(decay, tmp_path, 8)
    with pytest.raises(ek.FailedRunsError, match=r"now fails where it worked.*ZeroDivisionError"):
        study(lambda p: 1 / 0, tmp_path)
    first = study(decay, tmp_path)
    with pytest.warns(ek.FailedRunsWarning, match="now fails"):
        assert_same_result(study(lambda p: 1 / 0, tmp_path), first)


@pytest.mark.parametrize(
    ("returned", "most_calls"), [({"levels": DECAYED}, 2), ({"level": np.ones(99)}, 2), ({"level": [1, 2]}, 4)]
)
def test_outputs_that_do_not_fit_the_data_stop_the_study_at_once_even_after_a_crash(returned, most_calls):
    calls = []
    with pytest.raises(ek.InputError, match="forward"):
        study(lambda p: calls.append(p) or (returned if len(calls) > 1 else 1 / 0), None)
    assert len(calls) == most_calls
