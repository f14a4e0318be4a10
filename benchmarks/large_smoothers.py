"""The default `sample` beside enkal's own ES-MDA, with and without localisation, where its emulator has least to go on.

The large cases come as 100 `Draws` whose values are shuffled, so that they have no positions. Their error is that of
the mean, in posterior sds. The network has one hidden layer of 20 tanh units and 241 weights, and its error is that of
the mean prediction at new inputs, in noise sds. Each row gives the medians of the seeds.

Usage: benchmarks/run large_smoothers.py [--cases rays network ...] [--seeds 0 1 2] [--max-runs 1000]
"""

import argparse
import importlib
from functools import partial
from pathlib import Path

import numpy as np
from scipy import stats
from scorecards import ACCEPTANCE, acceptance_cases

import enkal as ek

METHODS = {"default": None, "ES-MDA": ek.ESMDA(localization=None), "localised": ek.ESMDA(localization="adaptive")}
REALISATIONS, INPUTS, UNITS, DATA, NOISE_SD = 100, 10, 20, 100, 0.05


def shuffled(case, reference, seed):
    """A problem, and the error of a result."""
    rng, shape = np.random.default_rng(seed), reference["mean"].shape
    order = rng.permutation(reference["mean"].size)
    array = np.array([case.unknowns.values(each) for each in rng.standard_normal((REALISATIONS, case.unknowns.size))])

    def error(result):
        return np.sqrt(np.mean(((result.estimate[order].reshape(shape) - reference["mean"]) / reference["sd"]) ** 2))

    prior = ek.Draws(array.reshape(REALISATIONS, -1)[:, np.argsort(order)])
    problem = ek.Problem(
        lambda values: case.model(values[order].reshape(shape))[0], prior=prior, data=case.data, noise_sd=case.noise_sd
    )
    return problem, error


def network(seed):
    rng = np.random.default_rng(seed)
    seen, new = (np.insert(rng.standard_normal((INPUTS, count)), 0, 1, axis=0) for count in (DATA, 500))

    def outputs(weights, inputs=seen):
        first, second, bias = np.split(weights, [-UNITS - 1, -1], axis=1)
        hidden = np.tanh(first.reshape(len(weights), UNITS, -1) @ inputs / np.sqrt(len(inputs)))
        return bias + np.einsum("nu,nuk->nk", second, hidden) / np.sqrt(UNITS)

    def error(result):
        return np.sqrt(np.mean((outputs(result.samples, new).mean(axis=0) - outputs(truth, new)) ** 2)) / NOISE_SD

    truth = rng.standard_normal((1, UNITS * (INPUTS + 2) + 1))
    data, prior = rng.normal(outputs(truth)[0], NOISE_SD), stats.norm(np.zeros(truth.size))
    return ek.Problem(outputs, prior=prior, data=data, noise_sd=NOISE_SD, vectorized=True), error


def row(make, method, seeds, max_runs):
    figures, levels = [], []
    for seed in seeds:
        problem, error = make(seed)
        result = ek.sample(problem, method, seed=seed, max_runs=max_runs, progress=False)
        misfits = np.mean(problem.likelihood.residuals(result.predictions) ** 2, axis=1)
        figures.append([error(result), np.median(misfits), result.runs])
        levels.append(result.verdict.level)
    error, misfit, runs = np.median(figures, axis=0)
    return f"error {error:.2f}, chi-square {misfit:.1f} for each datum, {runs:,.0f} runs ({', '.join(levels)})"


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--acceptance", type=Path, default=ACCEPTANCE)
    parser.add_argument("--cases", nargs="*", default=["patients", "rays", "flow_gentle", "network"])
    parser.add_argument("--seeds", nargs="*", type=int, default=[0, 1, 2])
    parser.add_argument("--max-runs", type=int)
    arguments = parser.parse_args()
    acceptance_cases(arguments.acceptance)
    large = importlib.import_module("large")
    for name in arguments.cases:
        make = network
        if name != "network":
            make = partial(
                shuffled, large.CASES[name][0](), large.reference_in(arguments.acceptance / "large.npz", name)
            )
        for label, method in METHODS.items():
            print(f"{name}, {label}: {row(make, method, arguments.seeds, arguments.max_runs)}", flush=True)


if __name__ == "__main__":
    main()
