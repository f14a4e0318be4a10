"""Times `ek.update(..., out=ensemble)` beside the same without `out`, a bare product and iterative_ensemble_smoother.

Usage: benchmarks/run update_in_place.py [--cpu]
With --cpu it counts CPU time, for a machine that is busy. Use one BLAS thread then.
"""

import sys
import time

import iterative_ensemble_smoother as ies
import numpy as np

import enkal as ek

JOBS = [(120_000, 800, 120), (800_000, 8_000, 100), (300_000, 300, 60), (40_000, 2_000, 300), (200_000, 20, 150)]
"""Parameters, data and members."""

CLOCK = time.process_time if "--cpu" in sys.argv else time.perf_counter


def least_times(jobs, repeats=3):
    times = np.empty((repeats, len(jobs)))
    for repeat, at in np.ndindex(times.shape):
        start = CLOCK()
        jobs[at]()
        times[repeat, at] = CLOCK() - start
    return times.min(axis=0)


def compare(parameters, data, members, rng):
    ensemble, outputs = rng.standard_normal((members, parameters)), rng.standard_normal((members, data))
    theirs, their_outputs = ensemble.T.copy(), outputs.T.copy()
    weights, zeros = rng.standard_normal((members, members)), np.zeros(data)

    def peer():
        smoother = ies.ESMDA(np.full(data, 100.0), zeros, alpha=1, seed=0)
        smoother.prepare_assimilation(Y=their_outputs)
        smoother.assimilate_batch(X=theirs, overwrite=True)

    in_place, plain, bare, other = least_times(
        [
            lambda: ek.update(ensemble, outputs, zeros, noise_sd=10, seed=0, out=ensemble),
            lambda: ek.update(ensemble, outputs, zeros, noise_sd=10, seed=0),
            lambda: weights @ ensemble,
            peer,
        ]
    )
    times = " | ".join(f"{seconds * 1e3:,.0f}" for seconds in (in_place, plain, bare, other))
    print(f"| {parameters:,} x {data:,} x {members} | {times} | {in_place / bare:.2f} | {other / in_place:.1f}x |")


if __name__ == "__main__":
    print(
        "| Job | In place, ms | Without out | Bare product | Peer, in place | Over bare | Lead |\n" + "|---" * 7 + "|"
    )
    for job in JOBS:
        compare(*job, np.random.default_rng(0))
