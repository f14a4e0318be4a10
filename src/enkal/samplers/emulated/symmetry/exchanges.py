"""The ways in which parameters with the same prior could trade places, as two peaks, decays or reservoirs can."""

import math
from collections.abc import Iterator
from itertools import combinations, product

import numpy as np

from enkal.linalg.backend import Indices
from enkal.problem.priors.prior import Prior

_MOST_EXCHANGES = 10
"""Each costs a run. This allows every way to pair four like parameters, or five components of any size."""

_MOST_PAIRED = 4
"""More parameters with one prior than this have too many pairings to list."""

_COMPARED_SCORES = np.array([[-1.0], [0.3], [2.0]])
"""Priors that agree at these are taken to be the same."""

Pairs = list[tuple[int, int]]


def exchanges(prior: Prior) -> Indices:
    """Permutations of the coordinates, as rows, that exchange parameters with the same prior.

    They are all such exchanges if those are few, and otherwise the exchanges of two whole components, which have one
    place in every set of like parameters of some size.
    """
    like = _like_parameters(prior)
    found: list[Pairs] = []
    if all(len(each) <= _MOST_PAIRED for each in like):
        options = [list(_pairings(each)) for each in like]
        if math.prod(map(len, options)) <= _MOST_EXCHANGES + 1:
            found = [[pair for pairs in choice for pair in pairs] for choice in product(*options)][1:]
    if not found:
        for size in sorted({len(each) for each in like if math.comb(len(each), 2) <= _MOST_EXCHANGES}):
            sets = [each for each in like if len(each) == size]
            found += [[(each[i], each[j]) for each in sets] for i, j in combinations(range(size), 2)]
    permutations = np.tile(np.arange(prior.size), (min(len(found), _MOST_EXCHANGES), 1))
    for row, pairs in zip(permutations, found, strict=False):
        row[np.ravel(pairs)] = np.fliplr(pairs).ravel()
    return permutations


def _like_parameters(prior: Prior) -> list[list[int]]:
    """Sets of two or more coordinates with the same prior."""
    if prior.layout.size != prior.size:
        return []
    quantiles = prior.flat(np.tile(_COMPARED_SCORES, prior.size))
    labels = np.unique(quantiles, axis=1, return_inverse=True)[1].ravel()
    return [np.flatnonzero(labels == label).tolist() for label in np.flatnonzero(np.bincount(labels) > 1)]


def _pairings(items: list[int]) -> Iterator[Pairs]:
    """Every way to pair some of the items, beginning with none."""
    if len(items) < 2:
        yield []
        return
    first, *rest = items
    yield from _pairings(rest)
    for other in rest:
        for pairs in _pairings([each for each in rest if each != other]):
            yield [(first, other), *pairs]
