"""The combinations of parameters that the data determine best and worst.

They solve the generalised eigenproblem of the posterior's covariance against the prior's, so they are uncorrelated
under both. A field takes part through its mean and its leading patterns under the prior.
"""

from dataclasses import dataclass

import numpy as np

from enkal.explaining.narrowing import Narrowing
from enkal.explaining.quantities import Arrays, centre_and_width, on_scale
from enkal.linalg.backend import Floats
from enkal.problem.layout import element_names
from enkal.results.plots.marginals import LONGEST_LIST

_DRAWS_FOR_EACH = 10
"""Draws for each term. The combinations that are found are then about a tenth wider than the best ones."""

_MOST_TERMS = 60

_MOST_FOR_PATTERNS, _MOST_VALUES = 500, 5000
"""A field's patterns are found from at most so many draws, and so many of its values, evenly spaced."""

_BY_CHANCE = 4
"""Standard errors. If no correlation among the prior's draws is larger, the prior has none."""

_CONSTANT = 1e-6
"""Of the largest variance. The prior holds a combination with less fixed, as it does the sum of fractions."""

_FAR = 4
"""Draws are held within so many sds, lest one in a heavy tail make a combination of its own."""


@dataclass(frozen=True, eq=False)
class Combination:
    """A sum of parameters, or of their logarithms, with the share of its prior sd that is left.

    Attributes:
        terms: The name of each term and its factor, in the parameters' own units. The weightiest is first, with 1.
        weights: For each term, the factor times the term's sd, relative to the first. That is under the prior or under
            the posterior, whichever gives more, since a term that is slight before the data may not be so after them.
    """

    terms: dict[str, float]
    weights: list[float]
    sd_left: float


def combinations(draws: Arrays, priors: Arrays, narrowed: dict[str, Narrowing]) -> tuple[list[Combination], bool]:
    """From the best determined to the worst, and whether the terms span all of the parameters in `draws`."""
    if not (names := [name for name in draws if name in priors]):
        return [], False
    count = min(len(priors[name]) for name in names)
    room = min(min(count, len(draws[names[0]])) // _DRAWS_FOR_EACH, _MOST_TERMS)
    are_few = sum(draws[name][0].size for name in names) <= room
    terms: list[tuple[int, str, Floats, Floats]] = []
    for name in names:
        logged = narrowed[name].logarithmic
        before, after = (on_scale(each, logged).reshape(len(each), -1) for each in (priors[name][:count], draws[name]))
        if are_few or before.shape[1] <= LONGEST_LIST:
            labels = zip(element_names(name, logged.shape), logged.flat, strict=True)
            terms += [
                (0, f"log {text}" if log else text, before[:, at], after[:, at])
                for at, (text, log) in enumerate(labels)
            ]
        else:
            terms += _patterns(f"log {name}" if logged.all() else name, before, after, room)
    terms = [term for term in terms if np.ptp(term[2]) > 0 and np.isfinite(term[3]).all()]
    chosen = sorted(terms, key=lambda term: (term[0], term[3].std() / term[2].std()))[:room]
    if len(chosen) < 2:
        return [], False
    _, titles, befores, afters = zip(*chosen, strict=True)
    are_all = are_few and len(names) == len(draws)
    return _solved(list(titles), np.column_stack(befores), np.column_stack(afters)), are_all


def _patterns(name: str, before: Floats, after: Floats, most: int) -> list[tuple[int, str, Floats, Floats]]:
    """Each with its rank. They are found from half of the prior's draws and measured on the others too.

    A pattern has more variance among the draws that gave it than it truly has, so those are scaled to the others.
    """
    some = slice(None, None, -(-before.shape[1] // _MOST_VALUES))
    before, after = before[:, some].astype(float), after[:, some].astype(float)
    half = min(len(before) // 2, _MOST_FOR_PATTERNS)
    sd = np.where(np.ptp(before, axis=0) > 0, before.std(axis=0), np.inf)
    standard = (before[:half] - before[:half].mean(axis=0)) / sd
    standard -= standard.mean(axis=1, keepdims=True)
    mixes = np.linalg.eigh(standard @ standard.T)[1][:, ::-1]
    patterns = standard.T @ mixes[:, : min(most, before.shape[1] - 1)] / sd[:, None]
    terms = [(0, f"mean of {name}", before.mean(axis=1), after.mean(axis=1))]
    for rank, (old, new) in enumerate(zip((before @ patterns).T, (after @ patterns).T, strict=True), 1):
        centre, width = old[half:].mean(), old[half:].std()
        if width > 0 < old[:half].std():
            old = np.concatenate([(old[:half] - old[:half].mean()) / old[:half].std(), (old[half:] - centre) / width])
            terms.append((rank, f"pattern {rank} of {name}", old, (new - centre) / width))
    return terms


def _solved(titles: list[str], before: Floats, after: Floats) -> list[Combination]:
    centre, sd = centre_and_width(before)
    sd = np.where(sd > 0, sd, before.std(axis=0))
    prior = np.cov(np.clip((before - centre) / sd, -_FAR, _FAR).T)
    if np.abs(prior - np.diag(prior.diagonal())).max() < _BY_CHANCE / np.sqrt(len(before)):
        prior = np.diag(prior.diagonal())
    variances, axes = np.linalg.eigh(prior)
    varies = variances > _CONSTANT * variances[-1]
    whitener = axes[:, varies] / np.sqrt(variances[varies])
    # Some combination is always narrow by chance, so half of the draws find them and the others measure them.
    finding, measuring = np.array_split(np.clip((after - np.median(after, axis=0)) / sd, -_FAR, _FAR) @ whitener, 2)
    mixes = np.linalg.eigh(np.atleast_2d(np.cov(finding.T)))[1]
    found, narrowed = [], centre_and_width(after)[1] / sd
    for left, weights in zip((measuring @ mixes).std(axis=0, ddof=1).tolist(), (whitener @ mixes).T, strict=True):
        order = np.argsort(-np.abs(weights), kind="stable")
        factors = weights[order] / sd[order]
        terms = {titles[at]: float(factor) for at, factor in zip(order, factors / factors[0], strict=True)}
        more = np.maximum(narrowed[order] / narrowed[order[0]], 1) if narrowed[order[0]] else 1
        found.append(Combination(terms, (more * weights[order] / weights[order[0]]).tolist(), left))
    return sorted(found, key=lambda each: each.sd_left)
