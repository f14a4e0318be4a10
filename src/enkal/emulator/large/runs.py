"""The runs that the emulator is fitted to."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from enkal.linalg.backend import Floats, Indices
from enkal.linalg.regression import principal_axes

_FEW = 500

_COMPONENTS = 40
"""Principal components of the outputs that judge the variances. They must be far fewer than the runs."""


@dataclass(frozen=True, eq=False)
class Runs:
    """Training runs, newest last. `outputs` are in units of the noise, less their mean over the newest round.

    `rounds` numbers each run's round from 0. `remoteness` is its chi-square over its round's median, but at least 1.
    """

    outputs: Floats
    rounds: Indices
    remoteness: Floats
    mean: Floats

    @classmethod
    def of(cls, outputs: Floats, rounds: Indices) -> "Runs":
        misfit = np.vecdot(outputs, outputs) + outputs.shape[1]
        typical = np.array([np.median(misfit[rounds == each]) for each in range(rounds[-1] + 1)])
        mean = outputs[rounds == rounds[-1]].mean(axis=0)
        return cls(outputs - mean, rounds, np.maximum(misfit / typical[rounds], 1), mean)

    @property
    def newest(self) -> Indices:
        return np.flatnonzero(self.rounds == self.rounds[-1])

    def few(self) -> Indices:
        """Rows for a search that all would make slow: some of the first round, which shows the most, and the newest."""
        first = np.flatnonzero(self.rounds == 0)[: _FEW // 4]
        return np.union1d(first, np.arange(len(self.rounds))[len(first) - _FEW :])

    def part(self, rows: Indices) -> "Runs":
        return Runs(self.outputs[rows], self.rounds[rows], self.remoteness[rows], self.mean)

    @cached_property
    def components(self) -> tuple[Floats, Floats]:
        """The leading components of the outputs, and the weight of each: less for one that the noise hides."""
        squares, axes = principal_axes(self.outputs / np.sqrt(self.remoteness * len(self.rounds))[:, None])
        count = min(_COMPONENTS, max(len(self.rounds) // 4, 1))
        weights = squares[:count] / (1 + squares[:count])
        return self.outputs @ axes[:count].T, weights / weights.sum()
