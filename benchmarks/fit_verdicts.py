"""How often a verified best fit is not the best: random oscillating, narrow, multimodal and badly scaled problems.

Usage: fit_verdicts.py [FIRST_SEED [COUNT]]. The best known fit is the lowest that SciPy reaches from the true
parameters and from the best few of many draws of the prior. The optimiser was developed on seeds below 70,000.
"""

import sys

import numpy as np
from random_problems import KINDS, RandomProblem
from scipy import optimize, special

import enkal as ek

FAR = 2.0  # above the best known, in units of the log-likelihood
DRAWS, POLISHED = 600, 4


class Case(RandomProblem):
    """With the objective that `optimize` minimises."""

    def level(self, squares):
        """The log of the best noise level over `sd`, by Newton's method from the maximum-likelihood one."""
        count, level = len(self.data), 0 if self.known else np.log(squares / len(self.data)) / 2
        for _ in range(0 if self.known else 5):
            scaled = squares * np.exp(-2 * level)
            level -= (count - scaled + self.weight * level / 4) / (2 * scaled + self.weight / 4)
        return level

    def objective(self, scores):
        level = self.level(squares := np.sum(self.residuals(scores) ** 2))
        penalty = self.weight * (scores @ scores + level**2 / 4)
        return (squares * np.exp(-2 * level) + penalty) / 2 + len(self.data) * level

    def polished(self, scores):
        for _ in range(1 if self.known or not self.weight else 2):
            root = np.sqrt(self.weight) * np.exp(self.level(np.sum(self.residuals(scores) ** 2)))
            fit = optimize.least_squares(lambda z, root=root: np.r_[self.residuals(z), root * z], scores, max_nfev=100)
            scores = fit.x
        return scores

    def best_known(self):
        draws = np.random.default_rng(0).standard_normal((DRAWS, len(self.truth)))
        best = np.argsort([np.sum(self.residuals(z) ** 2) for z in draws])[:POLISHED]
        return min(self.objective(self.polished(z)) for z in [self.truth, *draws[best]])

    def scores(self, result):
        levels = [each.cdf(result.estimate[f"b{index}"]) for index, (each, _) in enumerate(self.priors)]
        return np.clip(special.ndtri(levels), -9, 9)


def report(label, rows):
    levels, gaps, runs = (np.array(column) for column in zip(*rows, strict=True))
    verified, far = levels == "verified", gaps >= FAR
    shares = ", ".join(f"{np.mean(levels == level):.1%} {level}" for level in ("verified", "approximate", "unreliable"))
    wrong = f"{(verified & far).sum()} of {verified.sum()} verified ({far[verified].mean():.2%})"
    print(f"{label:13} {len(rows)} fits: {shares}; {far.mean():.1%} not the best, as are {wrong}", end="; ")
    print(f"runs: median {np.median(runs):.0f}, mean {runs.mean():.0f}")


if __name__ == "__main__":
    first, count = [*map(int, sys.argv[1:]), *(70_000, 1000)[len(sys.argv) - 1 :]]
    table = {kind: [] for kind in KINDS}
    with np.errstate(all="ignore"):
        for seed in range(first, first + count):
            case = Case.drawn(seed)
            result = ek.optimize(case.problem(), regularization=case.weight, seed=seed, progress=False)
            gap = case.objective(case.scores(result)) - case.best_known()
            table[case.kind].append((result.verdict.level, gap, result.runs))
    for kind, rows in table.items():
        report(kind, rows)
    report("all", [row for rows in table.values() for row in rows])
