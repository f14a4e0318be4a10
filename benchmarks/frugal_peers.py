"""Model runs and error of the default sampler, beside the two most frugal peers, PyVBMC and GPry.

Each peer has its defaults and stops by its own rule. Both work in normal scores, where the prior is standard normal.
PyVBMC has the prior's 16% and 84% quantiles as its plausible bounds, as its manual advises. It is also run with the
posterior's own, which it is told for nothing. GPry needs a box, which is four prior sds each way,
and starts within one. A peer that takes too long is stopped.

Usage: benchmarks/run frugal_peers.py [CASE ...] [--solvers NAME ...] [--seconds S] [--acceptance FOLDER]
"""

import argparse
import contextlib
import io
import signal
import time
import warnings
from pathlib import Path

import gpry
import numpy as np
import pyvbmc
from hard_posteriors import tempered
from posterior_peers import SMALL_CASES, Target
from posterior_verdicts import SHORT
from scorecards import ACCEPTANCE, acceptance_cases

import enkal as ek

DRAWS, BOX, LEAST_LOG_DENSITY = 4000, 4.0, -1e8  # PyVBMC refuses a log-density that is not finite


class OutOfTime(BaseException):
    """Not an Exception, which the peers would catch."""


def log_density(target):
    def function(scores):
        scores = np.reshape(scores, (1, -1))
        return max(float(target.log_likelihood(scores)[0] - 0.5 * (scores**2).sum()), LEAST_LOG_DENSITY)

    return function


def with_enkal(target):
    result = ek.sample(target.problem, seed=0, progress=False)
    target.runs = result.runs
    return result.samples


def with_hindsight(target):
    """The posterior's mean and sd in each score, from runs that are not counted."""
    scores, _ = tempered(target.log_likelihood, target.size, *SHORT, np.random.default_rng(0))
    target.runs = 0
    return scores.mean(axis=0), scores.std(axis=0)


def with_pyvbmc(target, centre=0.0, sd=1.0):
    one, options = np.ones((1, target.size)), {"display": "off"}
    bounds = -np.inf * one, np.inf * one, centre - sd * one, centre + sd * one
    solver = pyvbmc.VBMC(log_density(target), centre * one, *bounds, options, seed=0)
    return target.values(solver.optimize()[0].sample(DRAWS)[0])


def with_gpry(target):
    box = np.tile([-1.0, 1.0], (target.size, 1))
    runner = gpry.Runner(log_density(target), bounds=BOX * box, ref_bounds=box, seed=0, plots=False, verbose=0)
    runner.run()
    if runner.last_mc_samples() is None:
        runner.generate_mc_sample()
    sample = runner.last_mc_samples()
    weights = None if sample["w"] is None else sample["w"] / np.sum(sample["w"])
    return target.values(np.random.default_rng(0).choice(sample["X"], DRAWS, p=weights))


SOLVERS = {
    "enkal": with_enkal,
    "PyVBMC": with_pyvbmc,
    "PyVBMC-told": lambda target: with_pyvbmc(target, *with_hindsight(target)),
    "GPry": with_gpry,
}


def stop(*_):
    raise OutOfTime


def cell(solver, case, error, seconds):
    target, began = Target(case), time.process_time()
    signal.setitimer(signal.ITIMER_PROF, seconds)
    try:
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(io.StringIO()):
            outcome = f"{error(case.columns(solver(target))):.2f}"
    except OutOfTime:
        outcome = "stopped"
    except Exception as fault:
        outcome = type(fault).__name__
    signal.setitimer(signal.ITIMER_PROF, 0)
    return f"{target.runs:,} ({outcome}), {time.process_time() - began:.1f} s"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=SMALL_CASES)
    parser.add_argument("--solvers", nargs="+", choices=SOLVERS, default=list(SOLVERS))
    parser.add_argument("--seconds", type=float, default=120, help="of processor time for each attempt")
    parser.add_argument("--acceptance", type=Path, default=ACCEPTANCE)
    options = parser.parse_args()
    cases, references = acceptance_cases(options.acceptance)
    signal.signal(signal.SIGPROF, stop)
    print("| Case |", " | ".join(options.solvers), "|\n|---|" + "---|" * len(options.solvers))
    for name in options.cases:
        case, quantiles = cases.CASES[name](), references[name]

        def error(columns, quantiles=quantiles):
            return cases.posterior_error(columns, quantiles)

        cells = [cell(SOLVERS[each], case, error, options.seconds) for each in options.solvers]
        print("|", " | ".join([name, *cells]), "|", flush=True)
