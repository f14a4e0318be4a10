"""Wall time to a verified posterior, in rounds and asynchronously, when run times vary and depend on a parameter.

Run times are log-normal with a log sd of 0.9, about a median that grows with the first parameter. By default the clock
is simulated, and the sampler's processor time is charged to it. With --real, worker threads sleep.

Usage: benchmarks/run asynchronous.py [CASE ...] [--workers N] [--seconds S] [--seeds N] [--real] [--acceptance FOLDER]
"""

import argparse
import sys
import threading
import time
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from scipy import special
from scorecards import ACCEPTANCE, acceptance_cases

import enkal as ek

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from simulated_workers import SimulatedWorkers

LOG_SD = 0.9
LOG_SLOPE = 0.5
"""A run takes e to this power times as long for each prior sd by which its first parameter is larger."""


def durations(case, seconds):
    name, prior = next(iter(case.prior.items()))

    def duration(parameters):
        value = np.ravel(parameters[name])[0]
        luck = np.random.default_rng(zlib.crc32(value.tobytes())).standard_normal()
        return seconds * np.exp(LOG_SD * luck + LOG_SLOPE * special.ndtri(np.ravel(prior.cdf(value))[0]))

    return duration


def problem_of(case, wait=lambda _: None):
    def forward(parameters):
        wait(parameters)
        outputs = case.forward({name: np.asarray(value)[None] for name, value in parameters.items()})
        return {name: each[0] for name, each in outputs.items()} if isinstance(outputs, dict) else outputs[0]

    return ek.Problem(forward, prior=case.prior, data=case.data, **case.noise())


def simulated(case, duration, count, **options):
    """The result, the seconds that it took, and the share of them for which the workers were busy."""
    began = time.process_time()
    with SimulatedWorkers(count, duration) as workers:
        result = ek.sample(problem_of(case), workers=workers, progress=False, **options)
    seconds = workers.now if options["asynchronous"] else workers.now + time.process_time() - began
    return result, seconds, workers.busy / (count * seconds)


def real(case, duration, count, **options):
    over, slept = threading.Event(), []

    def wait(parameters):
        began = time.monotonic()
        over.wait(duration(parameters))
        slept.append(time.monotonic() - began)

    with ThreadPoolExecutor(count) as workers:
        began = time.monotonic()
        result = ek.sample(problem_of(case, wait), workers=workers, progress=False, **options)
        seconds = time.monotonic() - began
        over.set()
    return result, seconds, sum(slept) / (count * seconds)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("cases", nargs="*", default=["lynx_hare"])
    parser.add_argument("--workers", type=int, default=32)
    parser.add_argument("--seconds", type=float, default=60, help="the median run time")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--real", action="store_true")
    parser.add_argument("--acceptance", type=Path, default=ACCEPTANCE)
    arguments = parser.parse_args()
    cases, references = acceptance_cases(arguments.acceptance)
    timed = real if arguments.real else simulated
    for name in arguments.cases:
        case, totals = cases.CASES[name](), {False: 0.0, True: 0.0}
        duration = durations(case, arguments.seconds)
        for seed in range(arguments.seeds):
            for asynchronous in totals:
                result, seconds, busy = timed(case, duration, arguments.workers, seed=seed, asynchronous=asynchronous)
                totals[asynchronous] += seconds
                error = cases.posterior_error(case.columns(result.samples), references[name])
                print(
                    f"{name}, seed {seed}, {'asynchronous' if asynchronous else 'in rounds':12}: {seconds:7,.0f} s, "
                    f"{result.runs:5,} runs, busy {busy:4.0%}, error {error:.2f}, {result.verdict.level}",
                    flush=True,
                )
        print(f"{name}: asynchronous takes {totals[True] / totals[False]:.2f} of the time of rounds")


if __name__ == "__main__":
    main()
