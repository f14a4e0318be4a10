"""Peak memory and time for a posterior of 10 parameters from many data, with its summary and its saved file.

Usage: python benchmarks/many_data.py [DATA]
"""

import resource
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from scipy import stats

import enkal as ek

PARAMETERS, NOISE_SD = 10, 0.3


def report(stage: str) -> None:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print(f"{stage:<10} {time.process_time():6.1f} s of CPU so far, peak {peak / 1e6:,.0f} MB")


def main(count: int) -> None:
    rng = np.random.default_rng(0)
    matrix = rng.standard_normal((PARAMETERS, count)) / np.sqrt(PARAMETERS)

    def model(x):
        return x @ matrix + 0.1 * np.tanh(x @ matrix) ** 2

    data = model(np.ones(PARAMETERS)) + NOISE_SD * rng.standard_normal(count)
    problem = ek.Problem(model, prior=stats.norm(np.zeros(PARAMETERS), 1), data=data, noise_sd=NOISE_SD)
    result = ek.sample(problem, seed=0, progress=False)
    report("sampled")
    result.summary()
    with tempfile.TemporaryDirectory() as folder:
        result.save(Path(folder, "result.npz"))
    report("saved")
    error = np.abs(result.predictions[:20] - model(result.samples[:20])).max() / NOISE_SD
    print(f"{count:,} data: {result!r}")
    print(f"{len(result.samples):,} draws; of 20, the worst prediction is {error:.2g} noise sds from the model's own")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 50_000)
