"""The default `sample` beside iterative_ensemble_smoother (ies) and pyesmda, at 500 runs, on the large cases.

The error is that of the mean, in posterior sds, as a root mean square over all unknowns. It is the median of the seeds.
Each peer's settings are searched with the reference in hand, which no user has: first the localisation, and then, for
the best two, the members, the steps and their lengths. Its distance tapers get the sensors' positions, the rays' paths,
or which patient each datum belongs to. It spends all its runs on updates. enkal gets no settings and no positions of
data, and has run its draws within the same budget.

Usage: benchmarks/run large_peers.py [--cases rays ...] [--seeds 0 1 2] [--only enkal ies pyesmda]
"""

import argparse
import importlib
import itertools
from functools import cache, partial
from pathlib import Path

import covmats
import iterative_ensemble_smoother as ies
import numpy as np
import pyesmda
from iterative_ensemble_smoother.esmda_adaptive import TaperedAdaptiveESMDA
from pyesmda import _localization as by_correlation
from scipy.spatial.distance import cdist
from scorecards import ACCEPTANCE, acceptance_cases

import enkal as ek

RUNS = 500
LOCALISATIONS = ["none", "threshold", "tempered", 0.2, 0.4, 0.8, 1.6, 3.2]
"""A number is the distance at which the Gaspari-Cohn taper reaches 0, on the unit square."""

STEPS, FIRST_STEPS = [1, 2, 3, 4, 5, 7, 10], 5
GROWTHS = [1, 2.5]
"""Each step is this many times as long as the one before."""


def distances(name, case):
    """From each unknown to each datum, and between the data. Different patients are infinitely far apart."""
    count = len(case.data)
    if name == "patients":
        people = np.arange(case.unknowns.shape[0])
        of_unknowns, of_data = np.repeat(people, 2), np.repeat(people, count // len(people))
        return [np.where(each[:, None] == of_data, 0, 1e9) for each in (of_unknowns, of_data)]
    cells, places = ((np.indices((n, n)).reshape(2, -1).T + 0.5) / n for n in (case.unknowns.n, round(count**0.5)))
    if name != "rays":
        return cdist(cells, places), cdist(places, places)
    first, last = places.T
    off_the_ray = np.abs(first + (last - first) * cells[:, 1:] - cells[:, :1]) / np.hypot(1, last - first)
    return off_the_ray, cdist(places, places) / 2


def tapers(name, case, reach):
    return [pyesmda.distances_to_weights_fifth_order(each, reach / 2) for each in distances(name, case)]


def with_ies(name, case, forward, members, inflations, localisation, seed):
    kinds, options = {"none": ies.ESMDA, "threshold": ies.AdaptiveESMDA, "tempered": TaperedAdaptiveESMDA}, {}
    if localisation not in kinds:
        options = {"localization_callback": partial(np.multiply, tapers(name, case, localisation)[0])}
    elif localisation != "none":
        options = {"n_jobs": 1}
    variances = np.full(len(case.data), case.noise_sd**2)
    smoother = kinds.get(localisation, ies.LocalizedESMDA)(variances, case.data, alpha=inflations, seed=seed)
    for _ in inflations:
        smoother.prepare_assimilation(Y=forward(members))
        members = smoother.assimilate_batch(X=members, **options)
    return members


def with_pyesmda(name, case, forward, members, inflations, localisation, seed):
    transforms = {
        "threshold": by_correlation.CorrelationThresholding(),
        "tempered": by_correlation.CorrelationTempering(by_correlation.gc_correlation_tempering),
    }
    if localisation == "none":
        strategies = []
    elif localisation in transforms:
        strategies = [by_correlation.CorrelationBasedLocalization(transforms[localisation])]
    else:
        strategies = [pyesmda.FixedLocalization(each) for each in tapers(name, case, localisation)]
    solver = pyesmda.ESMDA(
        case.data,
        members,
        covmats.CovViaDiagonal(np.full(len(case.data), case.noise_sd**2)),
        forward,
        n_assimilations=len(inflations),
        cov_obs_inflation_factors=inflations,
        inversion_type="cholesky",
        is_forecast_for_last_assimilation=False,
        is_parallel_analyse_step=False,
        random_state=np.random.default_rng(seed),
        **dict(zip(["C_MD_localization", "C_DD_localization"], strategies, strict=False)),
    )
    solver.solve()
    return solver.m_posterior


def error_of(draws, reference):
    return np.sqrt(np.mean(((draws.mean(axis=0) - reference["mean"]) / reference["sd"]) ** 2))


@np.errstate(all="ignore")
def peer_error(smoother, name, case, reference, seed, setting):
    """It is infinite for a setting with which the members diverge."""
    (localisation, steps, growth), shape, rng = setting, reference["mean"].shape, np.random.default_rng(seed)
    scores = rng.standard_normal((RUNS // steps, case.unknowns.size))
    members = np.column_stack([case.unknowns.values(each).ravel() for each in scores - scores.mean(axis=0)])

    def forward(columns):
        return np.column_stack([case.model(each.reshape(shape))[0] for each in columns.T])

    lengths = float(growth) ** np.arange(steps)
    try:
        members = smoother(name, case, forward, members, lengths.sum() / lengths, localisation, seed)
    except (np.linalg.LinAlgError, ValueError):
        return np.inf
    return np.nan_to_num(error_of(members.T.reshape(-1, *shape), reference), nan=np.inf)


def at_its_best(smoother, name, case, reference, seeds):
    """The first seed picks three settings, and all seeds pick among those."""
    error = cache(partial(peer_error, smoother, name, case, reference))
    first = partial(error, seeds[0])
    kinds = LOCALISATIONS[:4] if name == "patients" else LOCALISATIONS
    kinds = sorted(kinds, key=lambda kind: first((kind, FIRST_STEPS, 1)))[:2]
    settings = sorted(itertools.product(kinds, STEPS, GROWTHS), key=first)[:3]
    medians = {setting: np.median([error(seed, setting) for seed in seeds]) for setting in settings}
    kind, steps, growth = best = min(medians, key=medians.get)
    return f"{medians[best]:.2f} ({RUNS // steps} members, {steps} steps growing by {growth}, localisation {kind})"


def with_enkal(case, reference, seeds):
    problem = ek.Problem(lambda x: case.model(x)[0], prior=case.unknowns.prior, data=case.data, noise_sd=case.noise_sd)
    results = [ek.sample(problem, seed=seed, max_runs=RUNS, progress=False) for seed in seeds]
    errors = [error_of(result.samples, reference) for result in results]
    return f"{np.median(errors):.2f} ({', '.join(result.verdict.level for result in results)})"


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--acceptance", type=Path, default=ACCEPTANCE)
    parser.add_argument("--cases", nargs="*")
    parser.add_argument("--seeds", nargs="*", type=int, default=[0, 1, 2])
    parser.add_argument("--only", nargs="*", default=["enkal", "ies", "pyesmda"])
    arguments = parser.parse_args()
    acceptance_cases(arguments.acceptance)
    large = importlib.import_module("large")
    for name in arguments.cases or large.CASES:
        case, reference = large.CASES[name][0](), large.reference_in(arguments.acceptance / "large.npz", name)
        jobs = {
            "enkal": with_enkal,
            "ies": partial(at_its_best, with_ies, name),
            "pyesmda": partial(at_its_best, with_pyesmda, name),
        }
        for library in arguments.only:
            print(f"{name}, {library}: {jobs[library](case, reference, arguments.seeds)}", flush=True)


if __name__ == "__main__":
    main()
