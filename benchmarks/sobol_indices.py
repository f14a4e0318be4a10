"""Runs to Sobol indices within 0.02, beside SALib, and how honest the verdicts are on other functions.

Usage: benchmarks/run sobol_indices.py [FUNCTION ...] [--seeds N] [--alone]

SALib's runs are the fewest, among its sizes 2^k (d + 2), at which all first-order and total indices are within 0.02
for nine seeds in ten. It is told when to stop, and enkal is not. It is run on ishigami and borehole only.
"""

import argparse
import time
import warnings

import numpy as np
from scipy import stats
from scipy.stats import qmc

import enkal as ek

TOLERANCE = 0.02
SALIB_SEEDS = 40


def uniform(lower, upper):
    return stats.uniform(np.array(lower, float), np.subtract(upper, lower))


def cube(size):
    return uniform([0] * size, [1] * size)


def ishigami(x):
    return np.sin(x[:, 0]) * (1 + 0.1 * x[:, 2] ** 4) + 7 * np.sin(x[:, 1]) ** 2


def borehole(x):
    well, radius, upper, upper_head, lower, lower_head, length, conductivity = x.T
    log = np.log(radius / well)
    resistance = 1 + 2 * length * upper / (log * well**2 * conductivity) + upper / lower
    return 2 * np.pi * upper * (upper_head - lower_head) / (log * resistance)


def g_function(x):
    weights = np.array([0, 1, 4.5, 9, 99, 99])
    return np.prod((np.abs(4 * x - 2) + weights) / (1 + weights), axis=1)


def piston(x):
    mass, area, volume, spring, pressure, ambient, filling = x.T
    force = pressure * area + 19.62 * mass - spring * volume / area
    gas = pressure * volume * ambient / filling
    stroke = area / (2 * spring) * (np.sqrt(force**2 + 4 * spring * gas) - force)
    return 2 * np.pi * np.sqrt(mass / (spring + area**2 * gas / stroke**2))


def friedman(x):
    return 10 * np.sin(np.pi * x[:, 0] * x[:, 1]) + 20 * (x[:, 2] - 0.5) ** 2 + 10 * x[:, 3] + 5 * x[:, 4]


FUNCTIONS = {
    "ishigami": (ishigami, uniform([-np.pi] * 3, [np.pi] * 3)),
    "borehole": (
        borehole,
        uniform([0.05, 100, 63070, 990, 63.1, 700, 1120, 9855], [0.15, 50000, 115600, 1110, 116, 820, 1680, 12045]),
    ),
    "piston": (piston, uniform([30, 0.005, 0.002, 1000, 9e4, 290, 340], [60, 0.02, 0.01, 5000, 11e4, 296, 360])),
    "friedman": (friedman, cube(10)),
    "kinks": (g_function, cube(6)),
    "jump": (lambda x: x[:, 0] + 0.5 * x[:, 1] + 1.0 * (x[:, 1] + x[:, 2] > 1.2), cube(3)),
    "switch": (lambda x: np.where(x[:, 0] > 0.35, 2 * x[:, 1], x[:, 2] - 0.5) + 0.3 * x[:, 3], cube(4)),
    "corner": (lambda x: x[:, 0] + x[:, 1] + 2 * ((x[:, 1] > 0.85) & (x[:, 2] > 0.85)), cube(3)),
    "failures": (lambda x: x[:, 0] + x[:, 1] + 30 * np.maximum(x[:, 2] - 0.95, 0), cube(3)),
    "rare jump": (lambda x: x[:, 0] + 0.5 * x[:, 1] + 1.0 * (x[:, 2] > 0.96), cube(3)),
    "ripple": (lambda x: x[:, 0] + x[:, 1] ** 2 + 0.2 * np.sin(300 * x[:, 2]), cube(3)),
    "peak": (lambda x: x[:, 0] + 2 * np.exp(-60 * ((x[:, 1] - 0.7) ** 2 + (x[:, 2] - 0.3) ** 2)), cube(4)),
    "long tail": (lambda x: x[:, 0] * x[:, 1] + x[:, 2] ** 2, stats.lognorm([0.5, 0.8, 0.4])),
    "threshold": (lambda x: np.maximum(x[:, 0] + 0.5 * x[:, 1] - 1, 0) + 0.1 * x[:, 2], stats.norm(np.zeros(4))),
}

FAILS = {"failures": lambda x: x[:, 2] > 0.95}


def as_run(name):
    """The model and its prior. Where the model fails, its function is seen only by `known`."""
    function, prior = FUNCTIONS[name]
    return (lambda x: np.where(FAILS[name](x), np.nan, function(x))) if name in FAILS else function, prior


def known(name):
    """First-order and total indices: Ishigami's in closed form, and the others' from 2^19 (d + 2) runs."""
    if name == "ishigami":
        alone, joint = np.array([(1 + 0.1 * np.pi**4 / 5) ** 2 / 2, 49 / 8, 0]), 0.01 * np.pi**8 * (1 / 18 - 1 / 50)
        return np.array([alone, alone + joint * np.array([1, 0, 1])]) / (alone.sum() + joint)
    function, prior = FUNCTIONS[name]
    size = prior.mean().size
    first, second = map(prior.ppf, np.hsplit(qmc.Sobol(2 * size, rng=1).random(2**19) + 2.0**-31, 2))
    here, there = function(first), function(second)
    changes = [function(np.where(np.arange(size) == at, second, first)) - here for at in range(size)]
    return np.array([np.mean((there - there.mean()) * changes, 1), np.mean(np.square(changes), 1) / 2]) / here.var()


def salib_runs(name, truth):
    """The runs that suffice for half of the seeds, and for nine in ten."""
    from SALib.analyze import sobol as analysis
    from SALib.sample import sobol as sampling

    function, prior = FUNCTIONS[name]
    bounds = np.transpose(prior.support())
    problem = {"num_vars": len(bounds), "names": list(map(str, range(len(bounds)))), "bounds": bounds.tolist()}
    half = None
    for power in range(5, 16):
        errors = []
        for seed in range(SALIB_SEEDS):
            points = sampling.sample(problem, 2**power, calc_second_order=False, seed=seed + 1)
            with warnings.catch_warnings(action="ignore"):
                found = analysis.analyze(problem, function(points), calc_second_order=False, num_resamples=2)
            errors.append(np.abs([found["S1"], found["ST"]] - truth).max())
        share = np.mean(np.array(errors) <= TOLERANCE)
        half = half or (len(points) if share >= 0.5 else None)
        if share >= 0.9:
            break
    return half, len(points)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("functions", nargs="*", default=list(FUNCTIONS))
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--alone", action="store_true", help="without SALib")
    arguments = parser.parse_args()
    for name in arguments.functions:
        truth, began = known(name), time.process_time()
        found = [
            ek.sensitivity(*as_run(name), vectorized=True, seed=seed, progress=False) for seed in range(arguments.seeds)
        ]
        seconds = (time.process_time() - began) / len(found)
        errors = np.array([np.abs([each.first_order[0], each.total[0]] - truth).max() for each in found])
        ends = np.array([[each.first_order_interval[:, 0], each.total_interval[:, 0]] for each in found])
        covered = (ends[:, :, 0] - 1e-3 <= truth) & (truth <= ends[:, :, 1] + 1e-3)  # the truth's own error
        verified = np.array([each.verdict.level == "verified" for each in found])
        print(
            f"{name:10} runs {[each.runs for each in found]}, worst error {errors.max():.3f}, "
            f"verified {verified.sum()} of {len(found)} ({np.sum(verified & (errors > TOLERANCE))} wrongly), "
            f"intervals cover {covered.mean():.0%} and up to {np.ptp(ends, axis=2).max():.2f} wide, {seconds:.1f} s",
            flush=True,
        )
        if name in ("ishigami", "borehole") and not arguments.alone:
            half, most = salib_runs(name, truth)
            runs = np.median([each.runs for each in found])
            print(f"{'':10} SALib needs {most:,} runs, {most / runs:.0f} times as many ({half:,} for half the seeds)")


if __name__ == "__main__":
    main()
