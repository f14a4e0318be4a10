"""The log-likelihood as a function of whitened residuals, with unknown noise levels integrated out."""

from dataclasses import dataclass, replace

import numpy as np

from enkal.linalg.backend import Floats
from enkal.problem.likelihoods.unknown_sd import UnknownSd
from enkal.problem.observations import Observations


@dataclass(frozen=True, eq=False)
class Likelihood:
    """Groups of data, each with an unknown sd or, where that is None, with known noise.

    `membership` (columns, groups) marks each column's group. `blur` is a variance added to the noise, which
    flattens the likelihood. Unlike a power of the likelihood, it shrinks the posterior gradually when the
    noise is unknown, too.
    """

    groups: tuple[UnknownSd | None, ...]
    membership: Floats
    blur: float = 0.0

    @classmethod
    def of(cls, observations: Observations) -> "Likelihood":
        unknowns = observations.unknown_sds
        membership = np.zeros((observations.size, len(unknowns) + 1))
        for group, unknown in enumerate(unknowns):
            membership[unknown.columns, group] = 1
        membership[:, -1] = 1 - membership.sum(axis=1)
        if membership[:, -1].any():
            return cls((*unknowns, None), membership)
        return cls(tuple(unknowns), membership[:, :-1])

    def blurred(self, blur: float) -> "Likelihood":
        return replace(self, blur=blur)

    def squares(self, residuals: Floats) -> Floats:
        return np.square(residuals) @ self.membership

    def log(self, residuals: Floats) -> Floats:
        total = np.zeros(len(residuals))
        for unknown, squares in zip(self.groups, self.squares(residuals).T, strict=True):
            if unknown is None:
                total -= squares / (2 + 2 * self.blur)
            else:
                total += unknown.log_likelihood(squares + unknown.count * self.blur)
        return total

    def precisions(self, residuals: Floats) -> Floats:
        """The weight of each residual: the log-likelihood's gradient is minus the residuals times this."""
        by_group = [
            np.full(len(squares), 1 / (1 + self.blur))
            if unknown is None
            else unknown.precision(squares + unknown.count * self.blur)
            for unknown, squares in zip(self.groups, self.squares(residuals).T, strict=True)
        ]
        return np.column_stack(by_group) @ self.membership.T

    def draw_sds(self, residuals: Floats, rng: np.random.Generator) -> Floats | None:
        """For each row, a draw of every unknown sd. None if there is none."""
        columns = [
            unknown.draw(squares + unknown.count * self.blur, rng)
            for unknown, squares in zip(self.groups, self.squares(residuals).T, strict=True)
            if unknown is not None
        ]
        return np.column_stack(columns) if columns else None
