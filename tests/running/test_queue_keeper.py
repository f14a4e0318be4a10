"""The keeper's decisions, with a stand-in for Dask's scheduler and scripts for the queue's commands."""

import os
from collections import namedtuple
from types import SimpleNamespace

import pytest
from processes import lines, script, wait_until

pytest.importorskip("dask_jobqueue")

from enkal.running.workers.queues import keeper
from enkal.running.workers.queues.listing import Listing, State
from enkal.running.workers.queues.scripts import JobSettings

Task = namedtuple("Task", "key")


@pytest.fixture
def queue(tmp_path, monkeypatch):
    """Its listing is the file `listed`, in which a later line replaces an earlier one."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setattr(keeper, "_TICK", 0.005)
    monkeypatch.setattr(keeper, "_SHORTEST_WAIT", 0.01)
    script(tmp_path / "sbatch", 'echo >> jobs; id=$(($(wc -l < jobs))); echo "$id PENDING None" >> listed; echo $id')
    script(tmp_path / "scancel", "echo $1 >> cancelled")
    for command in ("squeue", "qstat", "condor_q"):
        script(tmp_path / command, "cat listed")
    return tmp_path


class Executing(dict):
    """One run, which is older than any job. It counts how often it is looked at."""

    looks = 0

    def items(self):
        self.looks += 1
        return [(Task("run"), 1e6)]


def end_job(queue, scheduler, number, state):
    wait_until(lambda: len(lines(queue / "listed")) == 2 * number - 1)
    scheduler.workers["address"] = SimpleNamespace(name=f"enkal-{number}", executing=(executing := Executing()))
    wait_until(lambda: executing.looks)
    scheduler.workers.clear()
    with (queue / "listed").open("a") as listed:
        print(number, state, file=listed)


def test_a_run_may_lose_any_number_of_jobs_but_not_outlast_three(queue, capsys):
    scheduler = SimpleNamespace(address="tls://127.0.0.1:1", workers={})
    settings = JobSettings("SLURM", 1, 1, queue, {"memory": "1 GB"})
    endings = ["CANCELLED None", "PREEMPTED None", "NODE_FAIL NodeDown"] * 2
    endings += ["TIMEOUT TimeLimit", "OUT_OF_MEMORY None", "COMPLETING TimeLimit"]
    with keeper.Keeper(settings, 1, scheduler, "keys") as kept:
        for number, state in enumerate(endings, 1):
            end_job(queue, scheduler, number, state)
        with pytest.raises(OSError, match=r"outlasted 3 whole jobs. The last, 9, reached its time limit \(walltime is"):
            kept.failure.result(60)
    assert "Job 8 ran out of memory, and is replaced. A run that began with it had not ended" in capsys.readouterr().err
    assert lines(queue / "cancelled") == [str(number) for number in range(1, 10)]


@pytest.mark.parametrize(
    ("scheduler", "ids", "listed"),
    [
        ("PBS", ("41", "4"), "server:\nJob ID  Username Queue\n------\n41.server me  workq  enkal  Q\n"),
        ("SGE", ("41", "4"), "job-ID  prior  name\n------\n     41 0.55500 enkal  me  qw  01/02/2027\n"),
        ("HTCondor", ("41.0", "4.0"), "-- Schedd: head\n ID  OWNER\n  41.0   me   1/2  12:00\n\nTotal: 4 jobs\n"),
    ],
)
def test_a_job_has_ended_if_a_listing_that_is_understood_lacks_it(queue, scheduler, ids, listed):
    listing = Listing(scheduler)
    assert listing.states(ids) == {}
    (queue / "listed").write_text("a layout of the site's own: 41\n")
    assert listing.states(ids) == {}
    (queue / "listed").write_text(listed)
    assert list(listing.states(ids).values()) == [State(), State("ended")]
