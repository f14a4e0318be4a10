import json
import resource
import signal
import subprocess
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from problems import DECAYED, assert_same_result, decay, decay_problem, problem_l
from processes import is_gone, lines, python, wait_until
from scipy import stats

import enkal as ek
from enkal import archive
from enkal.store import log


class Counted:
    """`decay`, which fails for some members and is interrupted at one call."""

    def __init__(self, interrupt_at=None):
        self.calls, self.interrupt_at = [], interrupt_at

    def __call__(self, p):
        if len(self.calls) == self.interrupt_at:
            raise KeyboardInterrupt
        self.calls.append(p)
        if p["size"] > 2.6:
            raise ValueError("too large")
        return decay(p)


def study(forward, store=None, method=None, **options):
    """The model's version is stated, so that no run is repeated to check it."""
    problem = decay_problem(forward, **{"version": "1"} | options.pop("problem", {}))
    return ek.sample(problem, method or ek.ESMDA(3), store=store, **{"members": 16, "seed": 0} | options)


def interrupted(store, at):
    with pytest.raises(KeyboardInterrupt):
        study(Counted(at), store)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_stopped_after_11_of_round_2_it_makes_the_other_5_and_members_keep_their_draws(tmp_path):
    interrupted(tmp_path, 16 + 11)
    resumed, unbroken = Counted(), Counted()
    result = study(resumed, tmp_path)
    assert_same_result(result, study(unbroken))
    assert resumed.calls == unbroken.calls[27:]
    assert result.failures[0].round == 1
    assert "ValueError: too large" in result.failures[0].traceback


@pytest.mark.parametrize(
    ("change", "name"),
    [
        ({"problem": {"data": {"level": DECAYED + 1e-9}}}, "data"),
        ({"problem": {"noise_sd": 0.2}}, "noise"),
        ({"problem": {"prior": {"size": stats.norm(2, 0.5), "rate": stats.uniform()}}}, "prior"),
        ({"method": ek.ESMDA(4)}, r"method \(it was ESMDA\(steps=3\)\)"),
        ({"members": 17}, r"members \(it was 16\)"),
        ({"seed": 1}, r"seed \(it was 0\)"),
    ],
)
def test_another_study_is_refused_and_the_store_is_untouched(tmp_path, change, name):
    interrupted(tmp_path, 20)
    before = contents(tmp_path)
    with pytest.raises(ek.InputError, match=f"other {name}\\. "):
        study(decay, tmp_path, **change)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("solve", [ek.sample, ek.optimize])
def test_the_default_methods_resume_exactly(tmp_path, solve):
    unbroken, made = solve(decay_problem(Counted()), seed=0), 0
    for _ in range(3):
        model = Counted(unbroken.runs // 4)
        with pytest.raises(KeyboardInterrupt):
            solve(decay_problem(model, version="1"), seed=0, store=tmp_path)
        made += len(model.calls)
    model = Counted()
    assert_same_result(solve(decay_problem(model, version="1"), store=tmp_path), unbroken)
    assert made + len(model.calls) == unbroken.runs


def test_a_drawn_seed_and_the_members_are_remembered(tmp_path):
    first = study(Counted(), tmp_path, seed=None)
    assert_same_result(study(Counted(), tmp_path, seed=None, members=None), first)


def test_a_larger_budget_goes_on_as_one_longer_study(tmp_path):
    model = Counted()
    assert study(model, tmp_path, max_runs=40).runs == 32
    assert_same_result(study(model, tmp_path, max_runs=64), study(Counted()))
    assert len(model.calls) == 64


@pytest.mark.parametrize("harm", ["lost", "garbled", "from another version"])
def test_without_a_usable_state_the_runs_are_replayed(tmp_path, harm):
    interrupted(tmp_path, 40)
    state = tmp_path / "state.npz"
    if harm == "from another version":
        saved = archive.read(state, "run")
        archive.write(state, "run", saved | {"state": saved["state"] | {"retired_field": 1}})
    else:
        state.unlink() if harm == "lost" else state.write_bytes(state.read_bytes()[:500])
    with pytest.raises(KeyboardInterrupt):
        study(Counted(1), tmp_path)
    model = Counted()
    assert_same_result(study(model, tmp_path), study(Counted()))
    assert len(model.calls) == 64 - 41


def test_a_run_made_at_other_parameters_is_never_taken_for_this_one(tmp_path):
    study(Counted(), tmp_path / "other", seed=1)
    interrupted(tmp_path / "store", 0)
    (tmp_path / "store/runs.log").write_bytes((tmp_path / "other/runs.log").read_bytes())
    assert_same_result(study(Counted(), tmp_path / "store"), study(Counted()))


@pytest.fixture(scope="module")
def twelve_runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("store")
    interrupted(folder, 12)
    return folder / "runs.log"


def by_id(path):
    return {table.ids.item(): (table.parameters, table.output_rows, table.errors) for table in log.read(path)}


@given(st.data())
def test_a_damaged_byte_loses_one_run_and_a_cut_log_goes_on(twelve_runs, data):
    content, whole = bytearray(twelve_runs.read_bytes()), by_id(twelve_runs)
    at, harmed = data.draw(st.integers(0, len(content) - 1)), twelve_runs.with_name(".harmed")
    harmed.write_bytes(content[:at] + content)  # as if a write had been cut short, and the study had gone on
    np.testing.assert_equal(by_id(harmed), whole)
    content[at] ^= data.draw(st.integers(1, 255))
    harmed.write_bytes(content)
    found = by_id(harmed)
    assert len(found) == 11
    np.testing.assert_equal(found, {run_id: whole[run_id] for run_id in found})


def test_long_arrays_are_kept_whole_and_in_their_own_precision(tmp_path):
    draws = np.random.default_rng(0).standard_normal((8, 50, 60)).astype(np.float32)
    problem = ek.Problem(lambda u: u[0, :2], prior=ek.Draws(draws), data=[1, 2], noise_sd=1)
    ek.sample(problem, ek.ESMDA(1), store=tmp_path)
    stored = ek.RunTable.joined(log.read(tmp_path / "runs.log"))
    np.testing.assert_array_equal(stored.parameters[:8], draws, strict=True)
    np.testing.assert_equal(stored.outputs, stored.parameters[:, 0, :2])


@contextmanager
def disk_full_at(size):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize("size", [100, 2000, 4000, 7000])
@pytest.mark.parametrize("in_memory", [False, True])
def test_a_full_disk_leaves_a_study_resumable(tmp_path, size, in_memory):
    model = Counted()
    with pytest.raises(OSError, match="too large") as caught, disk_full_at(size):
        study(model, tmp_path)
    if in_memory and hasattr(caught.value, "run"):
        ek.finish(caught.value.run)
    assert_same_result(study(model, tmp_path), study(Counted()))
    assert len(model.calls) <= 64 + 1


def test_ask_and_tell_go_on_from_a_store_and_an_outdated_run_is_refused(tmp_path):
    def opened():
        return ek.Run(decay_problem(None), ek.ESMDA(3), members=16, seed=0, store=tmp_path)

    outdated = opened()
    while not (run := opened()).done:
        batch = run.ask()
        run.tell(batch.ids[-5:], [decay(batch[index]) for index in range(len(batch))[-5:]])
    assert_same_result(run.result(), study(decay))
    with pytest.raises(ek.InputError, match="moved on"):
        outdated.tell(0, None)


def test_a_vectorised_model_resumes_too(tmp_path):
    calls = []
    problem = problem_l(lambda u: calls.append(u) or u + 0 * (1 / (len(calls) - 3)))
    with pytest.raises(ZeroDivisionError):
        ek.sample(problem, ek.ESMDA(3), seed=0, store=tmp_path)
    assert_same_result(ek.sample(problem, ek.ESMDA(3), store=tmp_path), ek.sample(problem_l(), ek.ESMDA(3), seed=0))
    assert [len(batch) == 1 for batch in calls] == [False, False, False, True, False, False]  # one run is the check


def test_after_a_round_of_failures_they_are_run_again_and_the_study_may_be_mended(tmp_path):
    for _ in range(2):
        with pytest.raises(ek.FailedRunsError, match="16 of 16"):
            study(lambda p: 1 / 0, tmp_path)
    assert_same_result(study(decay, tmp_path, members=20), study(decay, members=20))


def test_a_model_that_does_not_match_the_data_leaves_no_failures_behind(tmp_path):
    with pytest.raises(ek.InputError, match="shape"):
        study(lambda p: {"level": [1, 2]}, tmp_path)
    assert_same_result(study(decay, tmp_path), study(decay))


def test_a_folder_of_other_files_or_a_later_format_is_refused(tmp_path):
    (tmp_path / "thesis.tex").touch()
    for store, message in [(tmp_path, "thesis.tex"), (tmp_path / "thesis.tex", "is a file"), (True, "path")]:
        with pytest.raises(ek.InputError, match=message):
            study(decay, store)
    (tmp_path / "study.json").write_text('{"version": 3, "identity": {}}')
    with pytest.raises(ek.InputError, match="Upgrade"):
        study(decay, tmp_path)


def test_a_second_writer_in_the_same_process_is_refused(tmp_path):
    result = study(lambda p: study(decay, tmp_path) if p["size"] > 2.6 else decay(p), tmp_path)
    assert "in use" in result.failures[0].reason


_WITH_TWO_WORKERS = """
import os, signal, sys, time
import numpy as np
import enkal as ek
from problems import TIMES, decay_problem

def closure(log):
    def forward(p):
        with open(log, "a") as file:
            print(os.getpid(), file=file)
        if len(open(log).readlines()) > 20:
            open(f"{log}.{os.getpid()}.asleep", "w").close()
            time.sleep(100)
        return {"level": p["size"] * np.exp(-p["rate"] * TIMES), "half_life": np.log(2) / p["rate"]}
    return forward

signal.signal(signal.SIGINT, signal.default_int_handler)
ek.sample(decay_problem(closure(sys.argv[1])), ek.ESMDA(3), members=16, seed=0, workers=2, store=sys.argv[2])
"""


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda how: how.name)
def test_a_signal_ends_the_workers_and_the_study_resumes_serially_elsewhere(tmp_path, how):
    log, store, model = tmp_path / "log", tmp_path / "store", Counted()
    with python("-c", _WITH_TWO_WORKERS, log, store, stderr=subprocess.DEVNULL) as process:
        try:
            wait_until(lambda: len(list(tmp_path.glob("*.asleep"))) == 2)
            with pytest.raises(ek.InputError, match="in use"):
                study(decay, store)
        finally:
            process.send_signal(how)
    wait_until(lambda: all(map(is_gone, lines(log))))
    finished = len(lines(log)) - 2
    assert_same_result(study(lambda p: model.calls.append(p) or decay(p), store), study(decay))
    assert len(model.calls) == 64 - finished + 1  # its version was not stated before, so one run is repeated
    assert not any(b"closure" in content or b"pickle" in content for content in contents(store).values())


@pytest.mark.parametrize("kind", ["function", "program"])
def test_killed_at_50_random_moments_it_ends_as_an_unbroken_study(tmp_path, kind):
    assert python(Path(__file__).with_name("killed_often.py"), tmp_path, kind).wait() == 0
    result, calls = ek.load(tmp_path / "result"), lines(tmp_path / "calls")
    assert_same_result(result, ek.load(tmp_path / "unbroken"))
    kills = json.loads((tmp_path / "kills").read_text())
    assert len(kills) == 50
    assert len({made for made, _ in kills}) > 30, "the kills must fall all along the study"
    assert result.failures
    for made, held in kills:
        assert not set(held) & set(calls[made:])
    # A program outlives the study and is adopted. A function dies with it, which costs the run that was under way.
    assert len(calls) <= result.runs + (50 if kind == "function" else 0)
