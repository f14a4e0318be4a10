"""The log-likelihood as a function of whitened residuals, with unknown noise levels integrated out."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from enkal.linalg.backend import Floats
from enkal.problem.likelihoods.unknown_sd import UnknownSd


@dataclass(frozen=True, eq=False)
class SumsOfSquares:
    """Groups of data, each with an unknown sd or, where that is None, with known noise.

    `membership` (columns, groups) marks each column's group. `inflation` is a variance added to the noise, which
    flattens the likelihood. Unlike a power of the likelihood, it shrinks the posterior gradually when the
    noise is unknown, too.
    """

    groups: tuple[UnknownSd | None, ...]
    membership: Floats
    inflation: float = 0.0

    @classmethod
    def of(cls, size: int, unknowns: Sequence[UnknownSd] = ()) -> "SumsOfSquares":
        membership = np.zeros((size, len(unknowns) + 1))
        for group, unknown in enumerate(unknowns):
            membership[unknown.columns, group] = 1
        membership[:, -1] = 1 - membership.sum(axis=1)
        if membership[:, -1].any():
            return cls((*unknowns, None), membership)
        return cls(tuple(unknowns), membership[:, :-1])

    def inflated(self, inflation: float) -> "SumsOfSquares":
        return replace(self, inflation=inflation)

    def squares(self, residuals: Floats) -> Floats:
        return np.square(residuals) @ self.membership

    def log(self, residuals: Floats) -> Floats:
        total = np.zeros(len(residuals))
        for unknown, squares in zip(self.groups, self.squares(residuals).T, strict=True):
            if unknown is None:
                total -= squares / (2 + 2 * self.inflation)
            else:
                total += unknown.log_likelihood(squares + unknown.count * self.inflation)
        return total

    def precisions(self, residuals: Floats) -> Floats:
        """The weight of each residual: the log-likelihood's gradient is minus the residuals times this."""
        by_group = [
            np.full(len(squares), 1 / (1 + self.inflation))
            if unknown is None
            else unknown.precision(squares + unknown.count * self.inflation)
            for unknown, squares in zip(self.groups, self.squares(residuals).T, strict=True)
        ]
        return np.column_stack(by_group) @ self.membership.T

    def draw_sds(self, residuals: Floats, rng: np.random.Generator) -> dict[str, Floats]:
        """For each row, a draw of every unknown sd, by its name."""
        return {
            unknown.name: unknown.draw(squares + unknown.count * self.inflation, rng)
            for unknown, squares in zip(self.groups, self.squares(residuals).T, strict=True)
            if unknown is not None
        }
