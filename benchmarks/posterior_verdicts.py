"""How often the default sampler's verdict is wrong, on the random problems of `random_problems`.

The reference begins as a population of tempered chains on the model itself. Those weigh separate modes badly, so where
they disagree with the answer, importance sampling on the model decides, with a proposal that covers both. With --cache,
attempts are kept, so an interrupted run goes on. The sampler was developed on seeds below 61,000.

Usage: benchmarks/run posterior_verdicts.py [FIRST_SEED [COUNT]] [--cache FOLDER]
"""

import argparse
import time
from pathlib import Path

import numpy as np
from hard_posteriors import tempered
from random_problems import KINDS, NOISE_SPREAD, RandomProblem
from scipy import special
from verdict_honesty import FALSE_ABOVE, LEVELS, cached, posterior_error

import enkal as ek
from enkal.samplers.mixture import Mixture, fit_mixture

SHORT, LONG = (2000, 6), (16_000, 15)  # chains, and their moves at each temperature
DISAGREES = 0.2
PROPOSALS, MOST_BATCHES, EFFECTIVE = 20_000, 25, 3000  # of the importance sampler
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

    def chains(self, work):
        """Their scores, and whether they fit as well as the truth does."""
        size = len(self.truth) + (not self.known)
        scores, log = tempered(self.log_likelihood, size, *work, np.random.default_rng(0))
        if self.name in TWO_LIKE_PARTS:  # chains seldom cross between the two orders, which are equally probable
            scores[::2, : len(self.truth)] = np.roll(scores[::2, : len(self.truth)], len(self.truth) // 2, axis=1)
        return scores, log.max() > self.log_likelihood(np.r_[self.truth, 0][None, :size])[0] - 1

    def scores(self, result):
        levels = [each.cdf(result.samples[f"b{index}"]) for index, (each, _) in enumerate(self.priors)]
        noise = [np.log(each / self.sd) / NOISE_SPREAD for each in result.noise_sd.values()] * (not self.known)
        return np.column_stack([*np.clip(special.ndtri(levels), -9, 9), *noise])

    def resampled(self, *clouds):
        """Draws by importance sampling from mixtures around the clouds, or None if the weights stay too uneven."""
        rng, points, log_weights = np.random.default_rng(0), [], []
        mixtures = [fit_mixture(rng.permutation(cloud), rng, detail) for cloud in clouds for detail in (1, 3)]
        proposal = Mixture.joined(Mixture.joined(*mixtures[:2], 0.5), Mixture.joined(*mixtures[2:], 0.5), 0.5)
        for _ in range(MOST_BATCHES):
            points.append(new := proposal.draw(PROPOSALS, rng))
            log_weights.append(self.log_likelihood(new) - np.vecdot(new, new) / 2 - proposal.log_density(new))
            weights = special.softmax(np.concatenate(log_weights))
            if 1 / (weights @ weights) > EFFECTIVE:
                break
        return rng.choice(np.vstack(points), PROPOSALS, p=weights) if 10 / (weights @ weights) > EFFECTIVE else None


def error_of(case, draws, is_claimed):
    """If the answer claims nothing, the first reference will do."""

    def beside(reference):
        return posterior_error(draws, np.quantile(reference, LEVELS, axis=0))

    reference, fits = case.chains(SHORT)
    if not is_claimed or (fits and beside(reference) < DISAGREES):
        return beside(reference)
    if not fits or (better := case.resampled(reference, draws)) is None:
        reference, _ = case.chains(LONG)
        better = case.resampled(reference, draws)
    return beside(reference if better is None else better)


def attempt(seed):
    """The kind of problem, its name, the level, the error, the runs and the CPU seconds."""
    case, began = Case.drawn(seed), time.process_time()
    result = ek.sample(case.problem(), max_runs=MOST_RUNS, seed=seed, progress=False)
    seconds, level = time.process_time() - began, result.verdict.level
    return [
        case.kind,
        case.name,
        level,
        error_of(case, case.scores(result), level != "unreliable"),
        result.runs,
        seconds,
    ]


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
    parser.add_argument("first", nargs="?", type=int, default=61_000)
    parser.add_argument("count", nargs="?", type=int, default=1000)
    parser.add_argument("--cache", type=Path)
    options = parser.parse_args()
    with np.errstate(all="ignore"):
        seeds = range(options.first, options.first + options.count)
        rows = [cached(options.cache, f"{seed}", lambda seed=seed: attempt(seed)) for seed in seeds]
    print(f'| Kind | Problems | Verified | Of those, off by over {FALSE_ABOVE} | "Approximate" off by over 1 | Runs |')
    print("|---|---|---|---|---|---|")
    for kind in KINDS:
        if of_kind := [row for row in rows if row[0] == kind]:
            report(kind, of_kind)
    report("all", rows)
