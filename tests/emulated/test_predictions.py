"""Emulated outputs for a result, when there are very many."""

import tracemalloc

import numpy as np

from enkal.emulator import predictions
from enkal.emulator.predictions import emulate_outputs, kept_draws


def emulated(columns):
    rng = np.random.default_rng(0)
    points, draws, slopes = rng.standard_normal((40, 2)), rng.standard_normal((500, 2)), rng.random((2, columns))
    return emulate_outputs(points, np.exp(points @ slopes) - (slopes[0] > 0.5), draws, [np.arange(columns)], rng)


def test_blocks_of_columns_change_nothing_and_bound_the_memory(monkeypatch):
    whole = emulated(4000)
    # 128 columns at a time. BLAS rounds those past a multiple of its vector's length differently.
    monkeypatch.setattr(predictions, "_BLOCK_SIZE", 128 * 500)
    tracemalloc.start()
    in_blocks = emulated(4000)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    for found, expected in zip(in_blocks, whole, strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-6, atol=1e-6)
    assert peak < 2 * whole[0].nbytes


def test_draws_are_left_out_only_where_their_outputs_would_not_fit():
    rng = np.random.default_rng(0)
    assert [len(set(kept_draws(4000, outputs, rng))) for outputs in (12_500, 25_000, 10**6)] == [4000, 2000, 1000]
