"""Sets of points that teach an emulator the most."""

import warnings

import numpy as np
from scipy import special
from scipy.spatial import distance
from scipy.stats import qmc

from enkal.core.weights import normalised, resample
from enkal.emulator.emulator import Emulator
from enkal.linalg.backend import Floats, Indices, blocks

_MOST_CANDIDATES = 500
"""Probes are chosen among so many, whose covariance matrix is formed."""

_MOST_FILLERS = 1000
"""Gap fillers are chosen among so many draws."""

_FILLED, _SEEN = 3, 6
"""Gaps are filled out to this many sds of the draws, and runs beyond the second number fill none."""


def prior_design(count: int, dimension: int, rng: np.random.Generator) -> Floats:
    """Normal scores that cover the prior more evenly than independent draws."""
    with warnings.catch_warnings(action="ignore"):  # any count is even enough, not only a power of two
        return special.ndtri(qmc.Sobol(dimension, rng=rng).random(count) + 2.0**-31)


def probes(emulator: Emulator, candidates: Floats, log_scores: Floats, count: int, rng: np.random.Generator) -> Floats:
    """Candidates in proportion to their acquisition scores, each chosen as if the earlier ones had been run."""
    rows = np.argsort(-(log_scores / 2 + rng.gumbel(size=len(log_scores))))[: max(_MOST_CANDIDATES, 2 * count)]
    candidates, log_scores = candidates[rows], log_scores[rows]
    covariance = emulator.interpolant.covariance(candidates)
    first = np.maximum(np.diagonal(covariance), 1e-300)
    left, columns = first.copy(), np.zeros((count, len(rows)))
    chosen: list[int] = []
    for index in range(count):
        scores = log_scores + 2 * np.log(np.maximum(left / first, 1e-12))
        scores[chosen] = -np.inf
        best = int(resample(normalised(scores), 1, rng)[0])
        pivot = max(left[best], 1e-3 * first[best]) + emulator.scales.nugget + 1e-9
        columns[index] = (covariance[best] - columns[:index, best] @ columns[:index]) / np.sqrt(pivot)
        columns[index] = np.clip(columns[index], -np.sqrt(left), np.sqrt(left))
        left = np.maximum(left - columns[index] ** 2, 0)
        chosen.append(best)
    return candidates[chosen]


def furthest(candidates: Floats, taken: Floats, count: int) -> Indices:
    """The rows of the candidates that lie furthest from the points `taken` and from each other, chosen one by one."""
    gaps, chosen = distance.cdist(candidates, taken).min(axis=1), np.empty(count, np.intp)
    for index in range(count):
        chosen[index] = gaps.argmax()
        gaps = np.minimum(gaps, np.linalg.norm(candidates - candidates[chosen[index]], axis=1))
    return chosen


def gap_fillers(draws: Floats, tried: Floats, count: int) -> Floats:
    """Draws with some coordinate as far as possible from that of every run, in standard deviations of the draws.

    The emulator feels sure along a parameter that has never had an effect, though it may have one past a threshold.
    """
    centre, sd = draws.mean(axis=0), draws.std(axis=0) + 1e-300
    candidates, runs = (draws[:_MOST_FILLERS] - centre) / sd, (tried - centre) / sd
    runs = runs[np.abs(runs).max(axis=1) < _SEEN]
    gaps = np.full(candidates.shape, np.inf)
    for rows in blocks(len(runs), candidates.size):
        gaps = np.minimum(gaps, np.abs(candidates - runs[rows, None]).min(axis=0))
    gaps[np.abs(candidates) > _FILLED] = 0
    chosen: list[int] = []
    for _ in range(count):
        chosen.append(int(np.argmax(np.square(np.minimum(gaps, _FILLED + _SEEN + 1)).sum(axis=1))))
        gaps = np.minimum(gaps, np.abs(candidates - candidates[chosen[-1]]))
    return draws[chosen]
