"""Files of every format version must keep opening. Never write those in format_* again; add a folder for a new one."""

import shutil
from pathlib import Path

import format_1_cases
import numpy as np
import pytest
from problems import decay, decay_problem

import enkal as ek
from enkal.running import randomness
from enkal.running.resuming import resumable
from enkal.store.store import Store

FILES = Path(__file__).with_name("format_1")


def model(calls):
    """The files come from ESMDA(3) with 8 members and seed 0, and were saved after 11 runs, of which some failed."""
    return decay_problem(lambda p: calls.append(p) or (decay(p) if p["size"] < 2.6 else None))


def assert_is_the_posterior(result):
    assert (result.runs, result.rounds, result.seed, result.failures[0].round) == (32, 4, 0, 1)
    assert result.estimate == pytest.approx({"size": 2, "rate": 0.7}, rel=0.15)
    np.testing.assert_allclose(result.predictions["half_life"], np.log(2) / result.samples["rate"])


def test_a_store_resumes(tmp_path):
    calls, store = [], shutil.copytree(FILES / "store", tmp_path / "store")
    assert_is_the_posterior(ek.sample(model(calls), ek.ESMDA(3), store=store))
    assert len(calls) == 32 - 11 + 2  # one that worked and one that failed are repeated


def test_a_saved_run_goes_on():
    calls = []
    assert_is_the_posterior(ek.finish(ek.Run.load(FILES / "run.npz", model(calls), ek.ESMDA(3))))
    assert len(calls) == 32 - 11 + 1


def test_a_saved_result_loads():
    result = ek.load(FILES / "result.npz")
    assert_is_the_posterior(result)
    assert "half_life" in result.summary()


def test_a_damaged_record_loses_its_own_run_alone(tmp_path):
    calls, store = [], shutil.copytree(FILES / "store", tmp_path / "store")
    (store / "state.npz").unlink()
    content = bytearray((store / "runs.log").read_bytes())
    first_run = 12 + int.from_bytes(content[:8], "little")
    content[first_run + 3] ^= 16  # in its length
    (store / "runs.log").write_bytes(content)
    assert_is_the_posterior(ek.sample(model(calls), ek.ESMDA(3), store=store))
    assert len(calls) == 32 - 11 + 2 + 1


@pytest.fixture
def reopened(tmp_path, monkeypatch):
    """Goes on from a store or its state alone, with methods that no longer draw the same points."""

    def reopen(name, how="store", forward=None):
        if not name.startswith("large"):  # its first round is drawn anew, to make the long array whole
            monkeypatch.setattr(resumable, "generator", lambda *key: randomness.generator(*key, 1))
        calls, store = [], tmp_path / name
        if not store.exists():
            shutil.copytree(format_1_cases.FILES / name, store)
        solve, stated, options = format_1_cases.CASES[name.partition("-")[0]]
        problem = stated(calls)
        problem.forward = forward or problem.forward
        if how == "store":
            return solve(problem, store=store, **options), len(calls)
        run = ek.Run.load(store / "state.npz", problem, options.get("method"))
        run.max_runs = options.get("max_runs", 1000)
        return ek.finish(run), len(calls)

    return reopen


@pytest.mark.parametrize("how", ["store", "file"])
@pytest.mark.parametrize(("name", "runs", "rate"), [("posterior", 64, 0.40083609319507), ("fit", 74, 0.40069306332234)])
def test_a_finished_default_study_stays_finished_with_its_own_answer(reopened, how, name, runs, rate):
    for _ in range(2):
        result, calls = reopened(f"{name}-finished", how)
        assert (result.runs, calls, result.verdict.level) == (runs, 1, "verified")
        assert result.estimate["rate"] == pytest.approx(rate, rel=1e-12)
    assert (result.sd or result.standard_errors)["rate"] > 0
    np.testing.assert_allclose(result.predictions["half_life"], np.log(2) / result.ensemble["rate"], rtol=1e-2)


@pytest.mark.parametrize("how", ["store", "file"])
@pytest.mark.parametrize(("name", "stored"), [("posterior", 32), ("fit", 23)])
def test_an_unfinished_default_study_uses_its_runs(reopened, how, name, stored):
    result, calls = reopened(f"{name}-halfway", how)
    assert (result.verdict.level, calls) == ("verified", result.runs - stored + 1)
    assert result.estimate["rate"] == pytest.approx(0.4007, abs=0.003)


@pytest.mark.parametrize(("name", "stored"), [("large-finished", 6), ("large-halfway", 3), ("chains-halfway", 192)])
def test_other_states_go_on_under_todays_names(reopened, name, stored):
    result, calls = reopened(name)
    assert calls == result.runs - stored + 1


def test_a_long_array_that_was_kept_in_part_can_still_be_checked(reopened):
    with pytest.raises(ek.InputError, match="another model"):
        reopened("large-finished", forward=lambda u: u[2:4])


def test_an_old_store_can_be_reused_and_is_left_as_it_was(tmp_path):
    store = shutil.copytree(format_1_cases.FILES / "fit-finished", tmp_path / "store")
    before = {path.name: path.read_bytes() for path in store.iterdir()}
    assert ek.Run(format_1_cases.decay([]), reuse=store).reused > 50
    assert {path.name: path.read_bytes() for path in store.iterdir()} == before


def test_the_run_table_and_a_learned_regularization_of_format_2_open():
    """The table is that of the same model, with 16 runs."""
    store = Store(FILES.with_name("format_2") / "store")
    table = ek.RunTable.joined(store.tables())
    worked = table.parameters["size"] < 2.6
    assert (sorted(table.ids), store.model()) == (list(range(16)), {"model version": "1"})
    assert [error is None for error in table.errors] == worked.tolist() != [True] * 16
    np.testing.assert_equal(table.outputs["half_life"][worked], np.log(2) / table.parameters["rate"][worked])
    assert "from 20 pairs" in ek.load(FILES.with_name("format_2") / "learned.npz").summary()
