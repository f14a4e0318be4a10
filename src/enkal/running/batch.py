"""Runs that are waiting to be made."""

import hashlib
from dataclasses import dataclass
from functools import cached_property

from enkal.linalg.backend import Indices
from enkal.problem.layout import Values, member


@dataclass(eq=False)
class Batch:
    """Runs that can be made at the same time. `points` is shaped like the prior, with a leading axis like `ids`."""

    ids: Indices
    points: Values
    _study_seed: int

    @cached_property
    def seeds(self) -> Indices:
        """For a stochastic model: a seed for each run."""
        return seeds_of(self.ids, self._study_seed)

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, index: int) -> Values:
        """One run's parameters, as a model that is not vectorised takes them."""
        return member(self.points, index)


def seeds_of(ids: Indices, study_seed: int) -> Indices:
    """Positive 31-bit numbers, as any program can take. No two are alike."""
    prime = 2**31 - 1
    offset = int.from_bytes(hashlib.sha256(str(study_seed).encode()).digest()[:4])
    return 1 + (ids + offset) * 1_103_515_243 % (prime - 1)
