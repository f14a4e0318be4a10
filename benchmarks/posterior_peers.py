"""Model runs to an accurate posterior: the default sampler beside emcee, nautilus and ES-MDA.

The peers get the benefit of hindsight. emcee's figure is the shortest of a ladder of chain lengths whose second
half is accurate; nautilus's is the cheapest of a ladder of live points. A user could not know where to stop.

Usage: benchmarks/run posterior_peers.py [CASE ...] [--acceptance FOLDER]
"""

import argparse
import warnings
from pathlib import Path

import emcee
import nautilus
import numpy as np
from scipy import special
from scorecards import ACCEPTANCE, acceptance_cases

import enkal as ek

MOST_RUNS = 300_000
SMALL_CASES = ["bimodal", "elliptic", "pumping_test", "kilpisjarvi", "influenza", "lynx_hare", "eight_schools"]


class Target:
    """A case as the peers see it: a log-likelihood of normal scores, among them the unknown noise levels'."""

    def __init__(self, case):
        self.problem = ek.Problem(
            case.forward, prior=case.prior, data=case.data, noise_sd=case.noise_sd, vectorized=True
        )
        self.parameters = self.problem.prior.size
        self.unknowns = self.problem.likelihood.unknown_sds
        self.size, self.runs = self.parameters + len(self.unknowns), 0

    def values(self, scores):
        sds = {unknown.name: unknown.sd(scores[:, self.parameters + i]) for i, unknown in enumerate(self.unknowns)}
        return self.problem.prior.values(scores[:, : self.parameters]) | sds

    def log_likelihood(self, scores):
        self.runs += len(scores)
        values = self.values(scores)
        outputs = self.problem.forward(values)
        residuals = self.problem.likelihood.residuals(
            np.hstack(list(outputs.values())) if isinstance(outputs, dict) else outputs
        )
        total = 0
        for unknown in self.unknowns:
            residuals[:, unknown.columns] *= unknown.reference / values[unknown.name][:, None]
            total -= unknown.count * np.log(values[unknown.name])
        return np.nan_to_num(total - 0.5 * (residuals**2).sum(axis=1), nan=-1e300, neginf=-1e300)


def with_emcee(target, is_accurate):
    walkers = max(16, 4 * target.size)
    moves = [(emcee.moves.DEMove(), 0.8), (emcee.moves.StretchMove(), 0.2)]
    sampler = emcee.EnsembleSampler(
        walkers, target.size, lambda z: target.log_likelihood(z) - 0.5 * (z**2).sum(axis=1), moves=moves, vectorize=True
    )
    sampler.random_state = np.random.RandomState(0).get_state()
    start = np.random.default_rng(0).standard_normal((walkers, target.size))
    while target.runs < MOST_RUNS:
        start = sampler.run_mcmc(start, max(20, sampler.iteration // 4))
        if is_accurate(target.values(sampler.get_chain(discard=sampler.iteration // 2, flat=True))):
            return f"{target.runs:,}"
    return f"over {MOST_RUNS:,}"


def with_nautilus(target, is_accurate):
    for live in (100, 300, 1000):
        target.runs = 0
        sampler = nautilus.Sampler(
            special.ndtri, target.log_likelihood, n_dim=target.size, n_live=live, n_networks=1, vectorized=True, seed=0
        )
        sampler.run(n_eff=500, n_like_max=MOST_RUNS)
        points, log_weights, _ = sampler.posterior()
        if is_accurate(target.values(np.random.default_rng(0).choice(points, 4000, p=special.softmax(log_weights)))):
            return f"{target.runs:,}"
    return "not accurate"


def compare(name, case, quantiles, cases):
    def error(samples):
        return cases.posterior_error(case.columns(samples), quantiles)

    cells = [name]
    for method, members in [(None, None), (ek.ESMDA(), 200)]:
        result = ek.sample(Target(case).problem, method, members=members, seed=0, progress=False)
        cells.append(f"{result.runs:,} ({error(result.samples):.2f})")
    with warnings.catch_warnings(action="ignore"):
        cells += [peer(Target(case), lambda s: error(s) <= cases.ACCURATE) for peer in (with_emcee, with_nautilus)]
    print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=SMALL_CASES)
    parser.add_argument("--acceptance", type=Path, default=ACCEPTANCE)
    options = parser.parse_args()
    cases, references = acceptance_cases(options.acceptance)
    print(f"emcee {emcee.__version__}, nautilus {nautilus.__version__}\n")
    print("| Case | enkal (error) | ES-MDA (error) | emcee | nautilus |\n|---|---|---|---|---|")
    for name in options.cases:
        compare(name, cases.CASES[name](), references[name], cases)
