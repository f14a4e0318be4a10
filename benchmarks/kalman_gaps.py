"""Times the Kalman filter beside filterpy's where data are missing here and there, so that no gain settles.

Usage: python benchmarks/kalman_gaps.py
enkal runs `assimilate` with all its diagnostics. filterpy is not asked for the log-likelihood. Times are CPU times.
"""

import time
from functools import partial

import numpy as np
from scipy import stats
from survey import filterpy_kalman

import enkal as ek

SIZES = [(1, 1, 3000), (4, 2, 3000), (10, 6, 1500), (30, 12, 500), (90, 35, 120), (200, 20, 40)]
"""States, data and time steps."""


def least_times(*jobs, repeats=7):
    times = np.empty((repeats, len(jobs)))
    for repeat, at in np.ndindex(times.shape):
        start = time.process_time()
        jobs[at]()
        times[repeat, at] = time.process_time() - start
    return times.min(axis=0)


def main():
    rng = np.random.default_rng(0)
    print("| States | Data | Missing | enkal, µs a step | filterpy | Lead |\n|---|---|---|---|---|---|")
    for size, count, steps in SIZES:
        step, observe = 0.95 * np.linalg.qr(rng.standard_normal((size, size)))[0], rng.standard_normal((count, size))
        model = ek.StateSpace(step, observe, initial=stats.norm(np.zeros(size), 1), noise_sd=1, model_sd=0.2)
        data = ek.twin(model, steps, seed=0).observations
        for name, shape in {"rows": (steps, 1), "cells": data.shape}.items():
            rows = np.where(rng.random(shape) < 0.15, np.nan, data)
            ours, theirs = partial(ek.assimilate, model, rows), partial(filterpy_kalman, step, observe, rows)
            np.testing.assert_allclose(ours().mean, theirs(), atol=1e-8)
            own, peer = least_times(ours, theirs) / steps * 1e6
            print(f"| {size} | {count} | 15% of {name} | {own:.0f} | {peer:.0f} | {peer / own:.2f}x |")


if __name__ == "__main__":
    main()
