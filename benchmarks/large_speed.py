"""The default sampler's own time for each run, and its peak memory, on one large problem.

Usage: python benchmarks/large_speed.py [SIDE [DATA [RUNS]]]

The unknown is a field of SIDE x SIDE points, and each datum is the sum of its exponential over one patch. Past the
limits of `LargeEmulated`, as with 316 10000 1000, the default is localised ES-MDA.
"""

import resource
import sys
import time

import numpy as np
from scipy import sparse

import enkal as ek

PATCH = 4


def patches(side, count, rng):
    """A matrix that sums each of `count` square patches of the field."""
    corners = rng.integers(side - PATCH, size=(count, 2)) @ [side, 1]
    cells = (corners[:, None] + (side * np.arange(PATCH)[:, None] + np.arange(PATCH)).ravel()).ravel()
    return sparse.csr_array((np.ones(len(cells)), (np.repeat(np.arange(count), PATCH**2), cells)), (count, side**2))


def main(side=64, count=100, runs=1000):
    rng = np.random.default_rng(0)
    prior, sums = ek.Matern(ek.Grid((side, side), boundary="neumann"), length=0.05, sd=0.4), patches(side, count, rng)

    def forward(fields):
        return np.log(np.exp(fields).reshape(len(fields), -1) @ sums.T)

    data = forward(prior.draw(1, rng))[0] + 0.05 * rng.standard_normal(count)
    run, seconds = ek.Run(ek.Problem(None, prior=prior, data=data, noise_sd=0.05), max_runs=runs, seed=0), 0.0
    while not run.done:
        batch = run.ask()
        outputs, began = forward(batch.points), time.perf_counter()
        run.tell(batch.ids, outputs)
        seconds += time.perf_counter() - began
    result, peak = run.result(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"{side**2:,} unknowns, {count:,} data: {result.method}, {result.runs:,} runs, {result.verdict.level}")
    print(f"{seconds / result.runs:.3f} s a run, {peak:.2f} GB at the peak")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
