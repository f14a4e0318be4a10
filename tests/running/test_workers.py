import multiprocessing
import os
import signal
import subprocess
import threading
import time
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor, ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from problems import assert_same_result, problem_l
from processes import is_gone, lines, wait_until
from scipy import stats

import enkal as ek
from enkal import jobs


def study(forward, **options):
    problem = ek.Problem(forward, prior=stats.norm(), data=2, noise_sd=0.5)
    return ek.sample(problem, ek.ESMDA(2), **{"members": 8, "seed": 0} | options)


def models(folder):
    """Closures, which reach a worker by value, as a notebook's functions do."""
    log = folder / "log"

    def note(text):
        with log.open("a") as file:
            print(text, file=file)
        return len(log.read_text().splitlines())

    def first_time(name):
        try:
            (folder / name).touch(exist_ok=False)
        except FileExistsError:
            return False
        return True

    def plain(u):
        return u if u > -1 else 1 / 0

    def dies_once(u):
        if note(u) > 10 and first_time("died"):
            from enkal.store.log import read

            journal = folder / "store/runs.log"  # as with long runs, the earlier ones have been handed in by now
            while journal.exists() and len(read(journal)) < len(log.read_text().splitlines()) - 1:
                time.sleep(0.01)
            time.sleep(0.3)
            os.kill(os.getpid(), signal.SIGKILL)
        return plain(u)

    class Large:
        def __init__(self):
            self.array = np.zeros(500_000)

        def __setstate__(self, state):
            vars(self).update(state)
            note(os.getpid())

        def __call__(self, u):
            time.sleep(0.005)
            return plain(u + self.array[0])

    return plain, dies_once, Large(), note, first_time


@pytest.fixture(scope="module")
def serial(tmp_path_factory):
    result = study(models(tmp_path_factory.mktemp("serial"))[0])
    assert result.failures
    return result


def test_a_worker_that_dies_costs_one_run_and_changes_nothing(serial, tmp_path):
    result = study(models(tmp_path)[1], workers=2)
    assert_same_result(result, serial)
    assert len(lines(tmp_path / "log")) == serial.runs + 1
    assert "ZeroDivisionError" in result.failures[0].traceback


def test_a_large_model_goes_to_each_process_once(serial, tmp_path):
    assert_same_result(study(models(tmp_path)[2], workers=2), serial)
    pids = lines(tmp_path / "log")
    assert len(set(pids)) == len(pids) == 2
    assert all(map(is_gone, pids))


def test_any_executor_gives_the_same_result(serial, tmp_path):
    with ThreadPoolExecutor(3) as threads:
        assert_same_result(study(models(tmp_path)[0], workers=threads), serial)
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as processes:
        assert_same_result(study(models(tmp_path)[2], workers=processes), serial)
        assert len(set(lines(tmp_path / "log"))) == len(lines(tmp_path / "log")) <= 2
        with pytest.raises(BrokenExecutor) as caught:
            study(models(tmp_path)[1], workers=processes)
    assert_same_result(ek.finish(caught.value.run), serial)


@pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning")
def test_dask_gives_the_same_result_when_a_worker_is_killed_in_mid_round(serial, tmp_path):
    distributed = pytest.importorskip("distributed")
    two = {"n_workers": 2, "threads_per_worker": 1, "silence_logs": 50}
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
    with distributed.LocalCluster(**two, **loopback) as cluster, distributed.Client(cluster) as client:
        assert_same_result(study(models(tmp_path)[2], workers=client), serial)
        assert len(set(lines(tmp_path / "log"))) == len(lines(tmp_path / "log")) <= 2
        (tmp_path / "log").unlink()
        assert_same_result(study(models(tmp_path)[1], workers=client, store=tmp_path / "store"), serial)
        assert len(lines(tmp_path / "log")) == serial.runs + 1
        with pytest.raises(ek.InputError, match="timeout cannot"):
            study(abs, workers=client, timeout=1)


@pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning")
def test_a_retry_on_dasks_executor_runs_the_model_again(tmp_path):
    def flaky(u):
        if not (tried := tmp_path / repr(float(u))).exists():
            tried.touch()
            raise RuntimeError("no licence")
        return u

    distributed = pytest.importorskip("distributed")
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
    with distributed.Client(processes=False, protocol="tcp://", n_workers=1, **loopback) as client:
        assert not study(flaky, workers=client.get_executor(), retries=1).failures


def test_a_run_that_hangs_or_always_kills_its_worker_fails_alone(tmp_path):
    note = models(tmp_path)[3]
    first, second = ek.Run(problem_l(), ek.ESMDA(2), members=8, seed=0).ask().points[:2]

    def forward(u):
        if u == first:
            note(subprocess.Popen(["sleep", "100"]).pid)
            time.sleep(100)
        return os._exit(3) if u == second else u

    result = study(forward, workers=2, timeout=1)
    assert [failure.reason for failure in result.failures] == ["timed out after 1 s", "its worker exited with status 3"]
    wait_until(lambda: is_gone(lines(tmp_path / "log")[0]))


def test_without_a_timeout_slow_members_finish():
    slow = set(ek.Run(problem_l(), ek.ESMDA(2), members=8, seed=0).ask().points[:2])
    result = study(lambda u: time.sleep(2 if u in slow else 0.01) or u, workers=4, max_runs=8)
    assert (result.runs, result.failures) == (8, [])


def test_in_a_job_a_slow_function_waits_for_a_signal_that_may_be_on_its_way(monkeypatch):
    pauses, times = [], iter([0, 3, 0, 3, 0, 600, 0, 0.001])
    monkeypatch.setattr(jobs, "time", SimpleNamespace(monotonic=lambda: next(times), sleep=pauses.append))
    monkeypatch.setattr(os, "environ", {})
    for _ in range(4):
        assert jobs.Function(abs)(jobs.Job(-1)) == 1
        os.environ["SLURM_JOB_ID"] = "1"
    assert pauses == pytest.approx([0.3, 1])


def test_a_retry_mends_a_passing_failure(serial, tmp_path):
    plain, *_, first_time = models(tmp_path)
    assert_same_result(study(lambda u: 1 / 0 if first_time(str(u)) else plain(u), retries=1), serial)


def test_workers_share_the_cores(monkeypatch):
    for name in [name for name in os.environ if name.endswith("_THREADS")]:
        monkeypatch.delenv(name)

    def forward(u):
        from threadpoolctl import threadpool_info

        return {"y": u, "threads": max([pool["num_threads"] for pool in threadpool_info()], default=1)}

    problem = ek.Problem(forward, prior=stats.norm(), data={"y": 2}, noise_sd=0.5)
    threads = ek.sample(problem, ek.ESMDA(1), members=4, workers=2).predictions["threads"]
    assert threads.max() <= max(1, os.cpu_count() // 2)


def test_an_interrupt_hands_back_the_runs_that_workers_made(serial, tmp_path):
    plain, _, _, note, first_time = models(tmp_path)

    def forward(u):
        if note(u) > 12 and first_time("interrupted"):
            raise KeyboardInterrupt
        return plain(u)

    with pytest.raises(KeyboardInterrupt) as caught:
        study(forward, workers=2)
    assert caught.value.run.runs >= 10
    assert_same_result(ek.finish(caught.value.run), serial)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"workers": 0}, "workers must be"),
        ({"workers": 10**9}, "the limit is 100,000"),
        ({"workers": "all"}, "workers must be"),
        ({"workers": 2}, "cannot be sent to workers"),
        ({"timeout": 0}, "timeout must be"),
        ({"retries": -1}, "retries must be"),
    ],
)
def test_bad_options_are_refused(options, message):
    lock = threading.Lock()
    with pytest.raises(ek.InputError, match=message):
        study(lambda u: lock, **options)


def test_a_vectorised_model_takes_no_workers():
    with pytest.raises(ek.InputError, match="takes no workers"):
        ek.sample(problem_l(), workers=2)
