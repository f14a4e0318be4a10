"""How often the default sampler says "verified" of a wrong posterior, over many seeds and awkward cases.

The error is the worst marginal's distance from a reference, in posterior sds. The script fails if more verified
answers are wrong than chance allows at the promised rate, or if few are verified at all. With --cache, attempts and
references are kept, so an interrupted run goes on. Empty that folder to measure changed code.

Usage: benchmarks/run verdict_honesty.py [CASE ...] [--short] [--seeds N] [--acceptance FOLDER] [--cache FOLDER]
"""

import argparse
import json
import sys
import time
from pathlib import Path

import field_posteriors
import hard_posteriors
import numpy as np
from scipy import special, stats
from scorecards import ACCEPTANCE, acceptance_cases

import enkal as ek

CASES = hard_posteriors.CASES | field_posteriors.CASES
SHORT = [
    *("banana", "ring", "cauchy_tails", "four_modes", "unequal_modes", "frequency", "narrow_peak"),
    *("failing_edge", "kinks", "jump", "sharp", "far_from_the_prior", "absorption", "saturation"),
]
"""One case of each kind of trouble, among those whose references take seconds."""

LEVELS = np.array([0.05, 0.25, 0.5, 0.75, 0.95])
FALSE_ABOVE = 0.3
PROMISED_RATE = 0.005
"""Of verified answers that are false."""

BAD_LUCK = 0.005
"""How often a sampler that keeps the promise may fail here, whatever its seeded course."""

LEAST_VERIFIED = 0.75
"""A sampler that never said "verified" would be honest, and useless."""


def posterior_error(columns, quantiles):
    """The draws' share below each reference quantile, against its level, as normal scores: the worst column's RMS."""
    shares = np.mean(columns[:, None] <= np.array(quantiles), axis=0)
    gaps = special.ndtri(np.clip(shares, 0.001, 0.999)).T - special.ndtri(LEVELS)
    return float(np.linalg.norm(gaps, axis=1).max() / np.sqrt(len(LEVELS)))


def cached(folder, name, compute):
    if folder is None:
        return compute()
    folder.mkdir(parents=True, exist_ok=True)
    if not (path := folder / f"{name}.json").exists():
        path.write_text(json.dumps(compute()))
    return json.loads(path.read_text())


def attempts(name, options):
    """A row for each seed: runs, rounds, seconds, the error, and whether it was verified."""
    cases, references = (CASES, {}) if name in CASES else _acceptance(options)
    case = cases[name]()
    quantiles = references.get(name) or cached(
        options.cache, name, lambda: np.quantile(hard_posteriors.reference(case), LEVELS, axis=0).tolist()
    )

    def attempt(seed):
        problem = ek.Problem(case.forward, prior=case.prior, data=case.data, noise_sd=case.noise_sd, vectorized=True)
        began = time.process_time()
        result = ek.sample(problem, seed=seed, progress=False)
        seconds = time.process_time() - began
        error = posterior_error(case.scored(result) if name in CASES else case.columns(result.samples), quantiles)
        return [result.runs, result.rounds, seconds, error, result.verdict.level == "verified"]

    seeds = range(options.first, options.first + options.seeds)
    return np.array([cached(options.cache, f"{name}-{seed}", lambda seed=seed: attempt(seed)) for seed in seeds])


def _acceptance(options):
    module, references = acceptance_cases(options.acceptance)
    return module.CASES, references


def complaint(errors, verified):
    """Why these attempts speak against the verdicts, or None."""
    count, false = int(verified.sum()), int((errors[verified] > FALSE_ABOVE).sum())
    print(f"\n{len(errors)} attempts, {count} verified, {false} of those with an error above {FALSE_ABOVE}")
    if count < LEAST_VERIFIED * len(errors):
        return f"Under {LEAST_VERIFIED:.0%} of the attempts were verified"
    if false > (allowed := stats.binom(count, PROMISED_RATE).isf(BAD_LUCK)):
        return f"Too many verified answers are wrong: chance explains at most {allowed:.0f}"
    return None


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*")
    parser.add_argument("--short", action="store_true", help="a few cheap cases, which need no other files")
    parser.add_argument("--seeds", type=int, default=4)
    parser.add_argument("--first", type=int, default=100, help="the first seed")
    parser.add_argument("--acceptance", type=Path, default=ACCEPTANCE)
    parser.add_argument("--cache", type=Path)
    options = parser.parse_args()
    print("| Case | Runs | Rounds | CPU seconds | Verified | Worst verified error | Worst other error |")
    print("|---|---|---|---|---|---|---|")
    tables = []
    for name in options.cases or (SHORT if options.short else [*_acceptance(options)[0], *CASES]):
        tables.append(table := attempts(name, options))
        (runs, rounds, seconds), errors, verified = np.median(table[:, :3], axis=0), table[:, 3], table[:, 4] > 0
        worst = [f"{errors[rows].max():.2f}" if rows.any() else "" for rows in (verified, ~verified)]
        cells = [name, f"{runs:,.0f}", f"{rounds:.0f}", f"{seconds:.1f}", f"{verified.sum()} of {len(table)}", *worst]
        print("|", " | ".join(cells), "|", flush=True)
    *_, errors, verified = np.vstack(tables).T
    sys.exit(complaint(errors, verified > 0))
