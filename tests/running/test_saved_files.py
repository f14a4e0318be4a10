"""Files of format version 1 must keep opening. Never write those in format_1 again; add a folder for a new format."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from problems import decay, decay_problem

import enkal as ek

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
