"""A group of permutations that leave the outputs as they are, and the one order in which the sampler works.

Every mode of such a model has a copy for each permutation. One emulator can follow a single copy far better than all of
them, and every run informs it, whichever copy it was made in. The order is chosen as in the relabelling of mixtures
(Celeux 1998), so that the draws are most compact.
"""

from dataclasses import dataclass, replace

import numpy as np

from enkal.linalg.backend import Flags, Floats, Indices
from enkal.samplers.mixture import floored

_STARTS, _REFINEMENTS, _MOST_DRAWS = 8, 4, 400
"""The search for the most compact order. It has local optima, and reaches one in two or three refinements."""


@dataclass(frozen=True, eq=False)
class Symmetry:
    """`group` has a permutation of the parameters in each row, the identity first.

    A point is in order if no permutation takes it further along `direction`. Points may have further columns, for the
    noise's unknowns, which stay as they are.
    """

    group: Indices
    direction: Floats

    @classmethod
    def generated(cls, permutations: Indices) -> "Symmetry":
        """By these rows, which may be none."""
        size = permutations.shape[1]
        group = np.arange(size)[None]
        while True:
            grown = np.unique(np.vstack([group, *(group[:, each] for each in permutations)]), axis=0)
            if len(grown) == len(group):
                return cls(group, np.arange(size, dtype=float))
            group = grown

    @classmethod
    def none(cls, size: int) -> "Symmetry":
        return cls.generated(np.empty((0, size), np.intp))

    @property
    def copies(self) -> int:
        return len(self.group)

    def __contains__(self, permutation: Indices) -> bool:
        return bool((self.group == permutation).all(axis=1).any())

    def suited_to(self, draws: Floats) -> "Symmetry":
        """With the order in which `draws` have the least volume, so that its edge cuts no mode in two."""
        if self.copies == 1:
            return self
        draws = draws[:: -(-len(draws) // _MOST_DRAWS), : len(self.direction)]
        starts = [draws.mean(axis=0), *draws[:: -(-len(draws) // _STARTS)]]
        found = [replace(self, direction=start)._refined(draws) for start in starts]
        return min(found, key=lambda each: np.linalg.slogdet(_covariance(each.ordered(draws)))[1])

    def _refined(self, draws: Floats) -> "Symmetry":
        """By Fisher's discriminant between the copies."""
        symmetry = self
        for _ in range(_REFINEMENTS):
            draws = symmetry.ordered(draws)
            pooled = _covariance(draws)[self.group[:, :, None], self.group[:, None, :]].mean(axis=0)
            symmetry = replace(self, direction=np.linalg.solve(pooled, draws.mean(axis=0)))
        return symmetry

    def is_in_order(self, points: Floats) -> Flags:
        return self._best(points) == 0

    def ordered(self, points: Floats) -> Floats:
        return points if self.copies == 1 else self._permuted(points, self._best(points))

    def shuffled(self, points: Floats, rng: np.random.Generator) -> Floats:
        """Each in a copy that is chosen at random."""
        return points if self.copies == 1 else self._permuted(points, rng.integers(self.copies, size=len(points)))

    def _best(self, points: Floats) -> Indices:
        return (points[:, : len(self.direction)] @ self.direction[np.argsort(self.group, axis=1)].T).argmax(axis=1)

    def _permuted(self, points: Floats, choices: Indices) -> Floats:
        return np.hstack([np.take_along_axis(points, self.group[choices], axis=1), points[:, len(self.direction) :]])


def _covariance(draws: Floats) -> Floats:
    covariance = np.cov(draws.T)
    return floored(covariance, np.trace(covariance))
