from concurrent.futures import Executor, ThreadPoolExecutor

import pytest

from enkal.running.workers.idle import IdleWatch


def advice(capsys, workers, rounds, **method):
    """Each round lists the seconds after which its runs end. Between rounds the method thinks for an hour."""
    now = 0.0
    watch = IdleWatch(workers, **{"has_members": True, "can_be_asynchronous": True} | method, clock=lambda: now)
    for endings in rounds:
        began = now = now + 3600
        watch.note(len(endings))
        for ended, seconds in enumerate(sorted(endings), 1):
            now = began + seconds
            watch.note(len(endings) - ended)
    return capsys.readouterr().err


def test_small_rounds_are_named_once_with_what_to_set(capsys):
    assert advice(capsys, 32, [[100] * 8] * 3) == (
        "The 32 workers have been idle for 75% of the time, because no round has had over 8 runs. "
        "Set asynchronous, which keeps them all busy; or set members = 32; or use no more workers than that.\n"
    )
    assert "members" not in advice(capsys, ThreadPoolExecutor(32), [[100] * 8], has_members=False)
    assert "most rounds have fewer runs" in advice(capsys, 8, [[10] * 8, [100]])


def test_stragglers_are_named_with_what_to_set(capsys):
    one_slow = [[10, 10, 10, 170]]
    assert "71% of the time, because each round waits for its slowest run. Set asynch" in advice(capsys, 4, one_slow)
    assert "run. Set a timeout" in advice(capsys, 4, one_slow, can_be_asynchronous=False)


@pytest.mark.parametrize(
    ("workers", "endings"),
    [(4, [90, 95, 100, 105]), (2, [50, 50, 100, 100, 150]), (1, [10, 1000]), (32, [1] * 8), (Executor(), [100])],
    ids=["even", "more runs than workers", "serial", "quick", "unknown size"],
)
def test_nothing_is_said_otherwise(capsys, workers, endings):
    assert not advice(capsys, workers, [endings] * 3)
