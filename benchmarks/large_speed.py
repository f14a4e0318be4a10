"""The default sampler's own CPU time for each run, its peak memory, and its error, on one large problem.

The unknown is a field of SIDE x SIDE points, and each datum is the log of the sum of its exponential over one patch.
The error is the root mean square of the mean field's, where the prior's is 0.4. Coverage is that of the 90% intervals.

Usage: python benchmarks/large_speed.py [SIDE [DATA [RUNS]]] [--patch 4] [--smoothness 1.5] [--esmda]
"""

import argparse
import resource
import time

import numpy as np
from scipy import sparse

import enkal as ek


def patches(side, count, patch, rng):
    """A matrix that sums each of `count` square patches of the field."""
    corners = rng.integers(side - patch, size=(count, 2)) @ [side, 1]
    cells = (corners[:, None] + (side * np.arange(patch)[:, None] + np.arange(patch)).ravel()).ravel()
    return sparse.csr_array((np.ones(len(cells)), (np.repeat(np.arange(count), patch**2), cells)), (count, side**2))


def main(side, count, runs, patch, smoothness, esmda):
    rng = np.random.default_rng(0)
    prior = ek.Matern(ek.Grid((side, side), boundary="neumann"), length=0.05, sd=0.4, smoothness=smoothness)
    sums, truth = patches(side, count, patch, rng), prior.draw(1, rng)

    def forward(fields):
        return np.log([sums @ np.exp(field).ravel() for field in fields])

    problem = ek.Problem(None, prior=prior, data=forward(truth)[0] + 0.05 * rng.standard_normal(count), noise_sd=0.05)
    began = time.process_time()
    run = ek.Run(problem, ek.ESMDA() if esmda else None, max_runs=runs, seed=0)
    while not run.done:
        batch = run.ask()
        paused = time.process_time()
        ids, outputs = batch.ids, forward(batch.points)
        del batch
        began += time.process_time() - paused
        run.tell(ids, outputs)
    result = run.result()
    seconds, peak = time.process_time() - began, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    low, high = np.quantile(result.samples[:, ::4, ::4], [0.05, 0.95], axis=0)
    covered = np.mean((low < truth[0, ::4, ::4]) & (truth[0, ::4, ::4] < high))
    misfit = np.median(np.mean(((result.predictions - problem.observations.values) / 0.05) ** 2, axis=1))
    print(f"{side**2:,} unknowns, {count:,} data: {result.method}, {result.runs:,} runs, {result.verdict.level}")
    print(f"{seconds / result.runs:.3f} s a run, {peak:.2f} GB at the peak")
    error = np.sqrt(np.mean((result.estimate - truth) ** 2))
    print(f"error {error:.4f}, coverage {covered:.0%}, chi-square of the draws {misfit:.2f} for each datum")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    for name, default in (("side", 64), ("count", 100), ("runs", 1000)):
        parser.add_argument(name, type=int, nargs="?", default=default)
    parser.add_argument("--patch", type=int, default=4)
    parser.add_argument("--smoothness", type=float, default=1.5)
    parser.add_argument("--esmda", action="store_true")
    main(**vars(parser.parse_args()))
