"""New runs to a verified posterior after an edit, with the runs of the study before it. SMC gives the reference.

Usage: benchmarks/run reuse.py [CASE ...] [--seeds N] [--acceptance FOLDER]
"""

import argparse
from pathlib import Path

import numpy as np
from scipy import stats
from scorecards import ACCEPTANCE, acceptance_cases

import enkal as ek

REFERENCE_MEMBERS = 3000
TIGHTER = {
    "influenza": {"gamma": stats.lognorm(0.05, scale=0.47)},
    "pumping_test": {"k": stats.lognorm(0.04, scale=64)},
    "lynx_hare": {"a": stats.norm(0.5, 0.06)},
}
KNOWN_NOISE = {"influenza": 25.0, "pumping_test": 0.08, "lynx_hare": 0.3}


def each_array(change, data):
    return {key: change(array) for key, array in data.items()} if isinstance(data, dict) else change(data)


def edits(name, case):
    return {
        "a sixth dropped": {"data": each_array(lambda y: np.where(np.arange(len(y)) % 6 == 2, np.nan, y), case.data)},
        "other noise": {"noise_sd": KNOWN_NOISE[name]},
        "a tighter prior": {"prior": case.prior | TIGHTER[name]},
        "far away": {"data": each_array(lambda y: 0.6 * y, case.data)},
    }


def posterior(case, edit, method=None, **options):
    stated = {"prior": case.prior, "data": case.data, "noise_sd": case.noise_sd} | edit
    return ek.sample(ek.Problem(case.forward, vectorized=True, **stated), method, progress=False, **options)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("cases", nargs="*", default=list(TIGHTER))
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--acceptance", type=Path, default=ACCEPTANCE)
    arguments = parser.parse_args()
    cases, _ = acceptance_cases(arguments.acceptance)
    for name in arguments.cases:
        case = cases.CASES[name]()
        before = [posterior(case, {}, seed=seed) for seed in range(arguments.seeds)]
        print(f"{name}: {np.median([each.runs for each in before]):.0f} runs before the edit", flush=True)
        for title, edit in edits(name, case).items():
            reference = posterior(case, edit, ek.SMC(), members=REFERENCE_MEMBERS, seed=0)
            quantiles = np.quantile(case.columns(reference.samples), cases.LEVELS, axis=0)
            after = [posterior(case, edit, reuse=each, seed=100 + each.seed) for each in before]
            errors = [cases.posterior_error(case.columns(each.samples), quantiles) for each in after]
            print(
                f"  {title:16} new runs {[each.runs for each in after]}, worst error {max(errors):.2f}, "
                f"verified {sum(each.verdict.level == 'verified' for each in after)} of {len(after)} "
                f"(the reference is {reference.verdict.level})",
                flush=True,
            )


if __name__ == "__main__":
    main()
