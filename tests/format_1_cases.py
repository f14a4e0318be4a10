"""Studies that enkal 0.1 stored in format_1_defaults, finished and halfway. Never write those files again.

They were made by running this file with that version.
"""

import shutil
from pathlib import Path

import numpy as np
from scipy import stats

import enkal as ek

FILES = Path(__file__).parent / "running" / "format_1_defaults"
TIMES = np.arange(8.0)


def decay(calls):
    def forward(p):
        calls.append(p)
        return {"level": p["size"] * np.exp(-p["rate"] * TIMES), "half_life": np.log(2) / p["rate"]}

    prior = {"size": stats.lognorm(1), "rate": stats.lognorm(1)}
    data = {"level": 2 * np.exp(-0.4 * TIMES) + 0.03 * np.sin(5 * TIMES)}
    return ek.Problem(forward, prior=prior, data=data, noise_sd=stats.halfnorm(scale=0.3))


def long_array(calls):
    return ek.Problem(lambda u: calls.append(u) or u[:2], prior=stats.norm(np.zeros(1001)), data=[1, 1], noise_sd=1)


CASES = {
    "posterior": (ek.sample, decay, {}),
    "fit": (ek.optimize, decay, {}),
    "large": (ek.sample, long_array, {"members": 3}),
    "chains": (ek.sample, decay, {"method": ek.RandomWalk(), "max_runs": 400}),
}

if __name__ == "__main__":
    for name, (solve, problem, options) in CASES.items():
        result = solve(problem([]), seed=1, store=FILES / f"{name}-finished", **options)
        halfway = result.history[max(len(result.history) // 2 - 1, 0)]["runs"]
        solve(problem([]), seed=1, store=FILES / f"{name}-halfway", **options | {"max_runs": halfway})
        print(name, result.runs, halfway, result.verdict.level, repr(result.estimate)[:150])
    shutil.rmtree(FILES / "chains-finished")
    for lock in FILES.glob("*/lock"):
        lock.unlink()
