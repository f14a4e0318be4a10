"""How often the default sampler's verdict is wrong, on the random problems of `random_problems`.

The reference is a population of tempered chains on the model itself. A short one is replaced by one with far more work
if it disagrees with the answer, or if the true parameters fit better than all its draws. With --cache, references and
attempts are kept, so an interrupted run goes on. The sampler was developed on seeds below 40,000.

Usage: benchmarks/run posterior_verdicts.py [FIRST_SEED [COUNT]] [--cache FOLDER]
"""

import argparse
import time
from pathlib import Path

import numpy as np
from hard_posteriors import tempered
from random_problems import KINDS, NOISE_SPREAD, RandomProblem
from verdict_honesty import FALSE_ABOVE, LEVELS, cached, posterior_error

import enkal as ek

SHORT, LONG = (2000, 6), (16_000, 15)  # chains, and their moves at each temperature
DISAGREES = 0.2
MOST_RUNS = 1000  # the few problems that go past this would take most of the time
TWO_LIKE_PARTS = ("two_peaks", "exponentials")
FAR = 1.0  # no "approximate" answer should be further off


class Case(RandomProblem):
    def noise_factor(self, scores):
        return 1.0 if self.known else np.exp(NOISE_SPREAD * scores[:, -1])

    def log_likelihood(self, scores):
        residuals, factor = self.residuals(scores.T[: len(self.truth), :, None]), self.noise_factor(scores)
        log = -np.vecdot(residuals, residuals) / (2 * factor**2) - len(self.data) * np.log(factor)
        return np.nan_to_num(log, nan=-1e200, neginf=-1e200)

    def reference(self, work):
        """The quantiles of each column, and whether the draws fit as well as the truth does."""
        size = len(self.truth) + (not self.known)
        scores, log = tempered(self.log_likelihood, size, *work, np.random.default_rng(0))
        if self.name in TWO_LIKE_PARTS:  # chains seldom cross between the two orders, which are equally probable
            scores[::2, : len(self.truth)] = np.roll(scores[::2, : len(self.truth)], len(self.truth) // 2, axis=1)
        columns = [*self.values(scores.T[: len(self.truth)])] + [self.sd * self.noise_factor(scores)] * (not self.known)
        truth = np.r_[self.truth, 0][None, :size]
        return np.quantile(columns, LEVELS, axis=1).tolist(), bool(log.max() > self.log_likelihood(truth)[0] - 1)


def attempt(seed, references):
    """The kind of problem, its name, the level, the error, the runs and the CPU seconds."""
    case, began = Case.drawn(seed), time.process_time()
    result = ek.sample(case.problem(), max_runs=MOST_RUNS, seed=seed, progress=False)
    seconds = time.process_time() - began
    columns = np.column_stack([*result.samples.values(), *result.noise_sd.values()][: len(case.truth) + 1 - case.known])
    for work in (SHORT, LONG):
        quantiles, fits = cached(references, f"reference-{seed}-{work[0]}", lambda work=work: case.reference(work))
        error = posterior_error(columns, quantiles)
        if fits and (error < DISAGREES or result.verdict.level == "unreliable"):
            break
    return [case.kind, case.name, result.verdict.level, error, result.runs, seconds]


def report(label, rows):
    _, _, levels, errors, runs, _ = (np.array(column) for column in zip(*rows, strict=True))
    verified, approximate = levels == "verified", levels == "approximate"
    cells = [
        f"{len(rows):,}",
        f"{verified.mean():.1%}",
        f"{(errors[verified] > FALSE_ABOVE).sum()} of {verified.sum()}",
        f"{(errors[approximate] > FAR).sum()} of {approximate.sum()}",
        f"{np.median(runs):.0f}",
    ]
    print("|", " | ".join([label, *cells]), "|")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("first", nargs="?", type=int, default=40_000)
    parser.add_argument("count", nargs="?", type=int, default=1000)
    parser.add_argument("--cache", type=Path)
    options = parser.parse_args()
    with np.errstate(all="ignore"):
        seeds = range(options.first, options.first + options.count)
        rows = [cached(options.cache, f"{seed}", lambda seed=seed: attempt(seed, options.cache)) for seed in seeds]
    print(f'| Kind | Problems | Verified | Of those, off by over {FALSE_ABOVE} | "Approximate" off by over 1 | Runs |')
    print("|---|---|---|---|---|---|")
    for kind in KINDS:
        report(kind, [row for row in rows if row[0] == kind])
    report("all", rows)
