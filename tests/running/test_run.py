import io
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from problems import Linear, assert_same_result, decay, decay_problem, problem_l
from scipy import sparse, stats

import enkal as ek


def test_ids_that_are_stale_unknown_or_repeated_are_refused_and_nothing_is_lost():
    run = ek.Run(problem_l(None), ek.ESMDA(), members=4, seed=0)
    first = run.ask()
    run.tell(first.ids, first.points)
    run.tell(4, run.ask()[0])
    for ids, message in [
        ([5, 0], "stale"),
        ([5, 4], "stale"),
        ([5, 8], "unknown"),
        ([5, -1], "unknown"),
        ([5, 5], "twice"),
    ]:
        with pytest.raises(ek.InputError, match=message):
            run.tell(ids, np.zeros(2))
    for outputs in (np.zeros(3), [0.0], [0.0, [1, 2]]):
        with pytest.raises(ek.InputError):
            run.tell([5, 6], outputs)
    assert (run.ask().ids.tolist(), run.runs) == ([5, 6, 7], 5)


def test_transposed_outputs_are_refused():
    linear = Linear()
    with pytest.raises(ek.InputError, match="10 members along the first axis"):
        ek.sample(linear.problem(lambda u: linear.forward(u).T), members=10)


def test_there_is_no_result_before_a_round_and_no_batch_after_the_last():
    run = ek.Run(problem_l(), ek.ESMDA())
    with pytest.raises(ek.InputError, match="no result yet"):
        run.result()
    ek.finish(run)
    assert len(run.ask()) == 0


def test_regularization_makes_a_run_optimise():
    assert ek.finish(ek.Run(problem_l(), regularization=0, seed=0)).estimate == pytest.approx(2, abs=0.01)


def never(_):
    pytest.fail("the model was run")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda p: ek.sample(p, members=1), "members must be"),
        (lambda p: ek.sample(p, members=20, max_runs=10), "max_runs is 10"),
        (lambda p: ek.sample(p, seed=1.5), "seed must be"),
        (lambda p: ek.sample(p, ek.ESMDA), r"ek\.ESMDA\(\)"),
        (lambda p: ek.sample(p, "esmda"), "method must be"),
        (lambda p: ek.sample(never), "problem must be"),
        (lambda p: ek.sample(problem_l(None)), "ask and tell"),
        (lambda p: ek.optimize(p, ek.ESMDA()), "is a sampler"),
        (lambda p: ek.optimize(p, regularization=-1), "regularization must be"),
        (lambda p: ek.sample(Linear().problem(never, prior=ek.Draws(np.eye(3))), members=5), "Draws set it to 3"),
    ],
)
def test_bad_options_are_refused_before_any_run(call, message):
    with pytest.raises(ek.InputError, match=message):
        call(problem_l(never))


@pytest.mark.parametrize(
    ("change", "method", "name"),
    [
        ({"data": np.ones(6)}, ek.ESMDA(4), "data"),
        ({"noise_sd": 0.6}, ek.ESMDA(4), "noise"),
        ({"prior": stats.norm(np.zeros(3), 1.0000001)}, ek.ESMDA(4), "prior"),
        ({}, ek.ESMDA(5), "method"),
        ({}, ek.EKI(), "method"),
    ],
)
def test_a_saved_run_refuses_another_study(change, method, name, tmp_path):
    ek.Run(Linear().problem(), ek.ESMDA(4)).save(tmp_path / "run")
    with pytest.raises(ek.InputError, match=f"other {name}"):
        ek.Run.load(tmp_path / "run", Linear().problem(**change), method)


def test_300_000_outputs_take_a_small_multiple_of_their_size(peak_bytes):
    x = np.linspace(0, 1, 300_000)
    problem = ek.Problem(lambda u: u[0] + u[1] * x, prior=stats.norm([0, 0]), data=x, noise_sd=1)
    assert peak_bytes(lambda: ek.sample(problem, ek.ESMDA(), members=20, seed=0)) < 5 * 48e6


class Terminal(io.StringIO):
    def isatty(self):
        return True


def test_progress_shows_on_a_terminal_and_in_a_notebook_but_not_in_a_pipe(capsys, monkeypatch):
    ek.sample(problem_l(), ek.ESMDA())
    assert capsys.readouterr() == ("", "")
    monkeypatch.setattr(sys, "stderr", Terminal())
    ek.sample(problem_l(), ek.ESMDA(), progress=False)
    assert not sys.stderr.getvalue()
    ek.sample(problem_l(), ek.ESMDA())
    assert "round 1" in sys.stderr.getvalue()
    monkeypatch.setitem(sys.modules, "ipykernel", sys)
    ek.sample(problem_l(), ek.ESMDA())
    assert "round 1" in capsys.readouterr().out


def test_every_public_name_exists_and_importing_loads_nothing_heavy():
    assert all(getattr(ek, name) for name in ek.__all__)
    subprocess.run([sys.executable, "-c", "import sys, enkal; assert 'numpy' not in sys.modules"], check=True)


def test_the_history_keeps_ensembles_only_if_asked_even_after_the_fact(tmp_path):
    asked = []
    problem = decay_problem(lambda p: asked.append(p["rate"]) or decay(p))
    plain = ek.sample(problem, ek.ESMDA(2), members=8, seed=0, store=tmp_path / "store")
    assert "parameters" not in plain.history[0]
    ek.sample(problem, ek.ESMDA(2), store=tmp_path / "store", keep_ensembles=True).save(tmp_path / "result.npz")
    history = ek.load(tmp_path / "result.npz").history
    np.testing.assert_array_equal(
        np.concatenate([row["parameters"]["rate"] for row in history]), asked[:-1]
    )  # but for the check
    np.testing.assert_equal(history[-1]["outputs"], plain.predictions)


def test_a_whole_round_is_copied_when_it_is_told():
    run = ek.Run(problem_l(None), ek.ESMDA(1), members=4, seed=0, keep_ensembles=True)
    batch = run.ask()
    outputs = batch.points.copy()
    run.record(batch.ids, outputs)
    outputs[:] = np.nan
    run.advance()
    np.testing.assert_array_equal(run.history[0]["outputs"], batch.points)


@pytest.mark.parametrize("form", [np.array, pd.DataFrame, sparse.lil_array, sparse.coo_array])
def test_a_store_tells_one_taper_from_another_in_any_form(form, tmp_path):
    problem, taper = Linear(3, 2).problem(), np.array([[1, 0.5], [0, 1], [0.2, 0]])
    first = ek.sample(problem, ek.ESMDA(1, localization=form(taper)), seed=0, store=tmp_path)
    assert_same_result(ek.sample(problem, ek.ESMDA(1, localization=form(taper)), store=tmp_path), first)
    with pytest.raises(ek.InputError, match="other method"):
        ek.sample(problem, ek.ESMDA(1, localization=form(taper / 2)), store=tmp_path)
