"""A noise level that is inferred with the parameters. It never enters the model, so it costs no runs."""

from functools import cached_property
from typing import Any

import numpy as np

from enkal.errors import InputError
from enkal.linalg.backend import Floats
from enkal.problem.priors.distributions import LARGEST_SCORE, Marginals, distribution_entry

_NODES = 161
_LOG_RANGE, _LOG_STEP = 60.0, 0.05


class UnknownSd:
    """The sd of one block of data, which is `columns` of the residuals.

    Those residuals are whitened by `reference`, the prior's median, and `squares` below is their sum of squares.
    """

    def __init__(self, argument: str, name: str, distribution: Any, columns: slice) -> None:
        self.name, self.columns = name, columns
        self.count = columns.stop - columns.start
        self.entry = distribution_entry(argument, distribution)
        if not isinstance(self.entry, Marginals) or self.entry.shape:
            raise InputError(f"{argument} must be the distribution of one number. For several levels, use dict data")
        least, self.reference = self.sd(np.array([-LARGEST_SCORE, 0.0])).tolist()
        if least < 0:
            raise InputError(f"{argument} allows negative values. Use a prior such as stats.halfnorm or stats.lognorm")

    def sd(self, scores: Floats) -> Floats:
        """The sd at these normal scores of its prior."""
        return self.entry.values(scores.reshape(-1, 1)).reshape(scores.shape)

    def log_likelihood(self, squares: Floats) -> Floats:
        """The block's log-likelihood with the sd integrated out, up to a constant."""
        return self._tabulated(squares, 0)

    def precision(self, squares: Floats) -> Floats:
        """The posterior mean of (reference / sd)^2, which is the weight that the block's squares carry."""
        return np.exp(self._tabulated(squares, 1))

    def draw(self, squares: Floats, rng: np.random.Generator) -> Floats:
        """A draw of the sd given each of `squares`."""
        scores, log_density, _ = self._conditional(squares)
        cumulative = np.cumsum(np.exp(log_density - log_density.max(axis=1, keepdims=True)), axis=1)
        node = (cumulative < rng.random((len(squares), 1)) * cumulative[:, -1:]).sum(axis=1)
        width = scores[:, 1] - scores[:, 0]
        return self.sd(scores[:, 0] + width * (node + rng.random(len(squares)) - 0.5))

    @cached_property
    def _log_ratios(self) -> tuple[Floats, Floats]:
        scores = np.linspace(-LARGEST_SCORE, LARGEST_SCORE, 7401)
        with np.errstate(divide="ignore", over="ignore"):
            return scores, np.clip(np.log(self.sd(scores) / self.reference), -150, 150)

    def _conditional(self, squares: Floats) -> tuple[Floats, Floats, Floats]:
        """For each of `squares`: a grid of scores around the mode, the log joint density, and log(sd / reference)."""
        lower, upper = np.full(len(squares), -LARGEST_SCORE), np.full(len(squares), LARGEST_SCORE)
        rows = np.arange(len(squares))
        for nodes in (41, 41, 41, _NODES):
            scores = np.linspace(lower, upper, nodes, axis=1)
            log_ratio = np.interp(scores, *self._log_ratios)
            log_density = -0.5 * (scores**2 + squares[:, None] * np.exp(-2 * log_ratio)) - self.count * log_ratio
            near = log_density >= log_density.max(axis=1, keepdims=True) - 20
            lower = scores[rows, np.maximum(near.argmax(axis=1) - 1, 0)]
            upper = scores[rows, np.minimum(nodes - near[:, ::-1].argmax(axis=1), nodes - 1)]
        return scores, log_density, log_ratio

    @cached_property
    def _table(self) -> tuple[Floats, Floats]:
        """At equal steps of log(squares / count): the log-likelihood, and the log of the precision."""
        squares = self.count * np.exp(np.arange(-_LOG_RANGE, _LOG_RANGE + _LOG_STEP / 2, _LOG_STEP))
        scores, log_density, log_ratio = self._conditional(squares)
        peak = log_density.max(axis=1)
        weights = np.exp(log_density - peak[:, None])
        total = weights.sum(axis=1)
        precision = (weights * np.exp(-2 * log_ratio)).sum(axis=1) / total
        return peak + np.log(total * np.maximum(scores[:, 1] - scores[:, 0], 1e-300)), np.log(precision)

    def _tabulated(self, squares: Floats, column: int) -> Floats:
        position = (np.clip(np.log(squares / self.count + 1e-300), -_LOG_RANGE, _LOG_RANGE) + _LOG_RANGE) / _LOG_STEP
        table = self._table[column]
        # Cubic through four nodes: with many data, the kinks of a linear interpolant would be wider than the posterior.
        node = np.clip(position.astype(np.intp), 1, len(table) - 3)
        t = position - node
        a, b, c, d = table[node - 1], table[node], table[node + 1], table[node + 2]
        return b + t * (c - a / 3 - b / 2 - d / 6 + t * ((a + c) / 2 - b + t * ((d - a) / 6 + (b - c) / 2)))
