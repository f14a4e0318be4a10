"""Values with marginals of their own, whose normal scores are correlated: a Gaussian copula."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from enkal.errors import InputError
from enkal.linalg.backend import Floats, Indices
from enkal.problem.priors.distributions import Entry

_ROUNDING = 1e-4
"""A matrix that was written with a few digits can have eigenvalues this far below zero, as a share of its largest."""


class Block(NamedTuple):
    """Values that are correlated with each other, and with no others."""

    indices: Indices
    correlation: Floats


class Copula:
    """With normal marginals it is the multivariate normal distribution. `name` is what a message calls the matrix."""

    def __init__(self, name: str, marginals: Entry, blocks: Sequence[Block]) -> None:
        self._name, self._marginals, self._blocks = name, marginals, blocks
        self.shape, self.size = marginals.shape, marginals.size

    def values(self, coordinates: Floats) -> Floats:
        scores = coordinates.reshape(-1, self.size).copy()
        for block, root in zip(self._blocks, self._roots, strict=True):
            scores[:, block.indices] = scores[:, block.indices] @ root.T
        return self._marginals.values(scores)

    def identity(self) -> Any:
        return ["copula", self._marginals.identity(), [list(block) for block in self._blocks]]

    @cached_property
    def _roots(self) -> list[Floats]:
        return [self._root(block.correlation) for block in self._blocks]

    def _root(self, correlation: Floats) -> Floats:
        """L with LL' the correlation. That of a smooth field is singular, and has no Cholesky factor."""
        try:
            return np.linalg.cholesky(correlation)
        except np.linalg.LinAlgError:
            variances, axes = np.linalg.eigh(correlation)
        if variances[0] < -_ROUNDING * variances[-1]:
            raise InputError(f"{self._name} is no covariance matrix: it gives some combination a negative variance")
        return (axes * np.sqrt(np.maximum(variances, 0))) @ axes.T
