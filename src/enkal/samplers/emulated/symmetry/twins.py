"""Telling from the runs whether an exchange of parameters leaves the outputs as they are.

Two runs are twins if the exchange takes one to the other. It counts as a symmetry if all twins agree, and two pairs of
them show that the exchanged parameters have an effect. Without the second test, two parameters that matter only past a
threshold would pass. Every stage adds twins of its draws, so a symmetry that holds only in places is withdrawn.
"""

from dataclasses import dataclass
from itertools import combinations

import numpy as np

from enkal.linalg.backend import Flags, Floats, Indices
from enkal.problem.problem import Problem
from enkal.samplers.emulated.state import Runs
from enkal.samplers.emulated.symmetry.exchanges import exchanges
from enkal.samplers.emulated.symmetry.group import Symmetry

_AGREEMENT = 1e-4
"""Twins differ by under this share of the exchanged parameters' effect. It allows for a solver's usual tolerance."""

_ROUNDING = 1e-13
"""A relative difference that the order of a sum can cause, even in an output that never varies."""

_LATEST_RUNS = 32
"""An output's variation is judged from so many, which lie nearer to the posterior than the first."""


@dataclass(frozen=True, eq=False)
class Twins:
    """`rows` has those of a pair of runs in each row. `gap` is the largest difference within a pair."""

    exchange: Indices
    rows: Indices
    gap: float

    @property
    def agree(self) -> bool:
        return len(self.rows) > 0 and self.gap < _AGREEMENT

    @property
    def needs_second_pair(self) -> bool:
        return self.agree and len(self.rows) == 1

    def second_pair(self, runs: Runs, rng: np.random.Generator) -> Floats:
        """The first pair, with draws of the prior for the exchanged parameters."""
        point = np.where(self._is_moved, rng.standard_normal(len(self.exchange)), runs.points[self.rows[0, 0]])
        return np.array([point, point[self.exchange]])

    def is_symmetry(self, runs: Runs) -> bool:
        if not self.agree:
            return False
        others = runs.points[:, ~self._is_moved]
        return any(
            (others[first] == others[second]).all() and self.gap < _AGREEMENT * _gap(runs, first, second)
            for first, second in combinations(self.rows[:, 0], 2)
        )

    @property
    def _is_moved(self) -> Flags:
        return self.exchange != np.arange(len(self.exchange))


def twins(problem: Problem, runs: Runs) -> list[Twins]:
    """Those of each exchange that could be a symmetry of the posterior."""
    if problem.stochastic or problem.region is not None or problem.prior.discrete:
        return []
    rows, found = {point.tobytes(): row for row, point in enumerate(runs.points)}, []
    for exchange in exchanges(problem.prior):
        images = enumerate(rows.get(point.tobytes(), -1) for point in runs.points[:, exchange])
        pairs = [(row, image) for row, image in images if image > row and (runs.ok[row] or runs.ok[image])]
        gap = max((_gap(runs, *pair) for pair in pairs), default=0.0)
        found.append(Twins(exchange, np.array(pairs, np.intp).reshape(-1, 2), gap))
    return found


def symmetry_of(found: list[Twins], runs: Runs) -> Symmetry:
    confirmed = [each.exchange for each in found if each.is_symmetry(runs)]
    return Symmetry.generated(np.array(confirmed, np.intp).reshape(-1, runs.points.shape[1]))


def _gap(runs: Runs, first: int, second: int) -> float:
    """The largest difference between two runs' outputs, as a share of each one's own variation, or 1 on a failure."""
    if not (runs.ok[first] and runs.ok[second]):
        return 1.0
    one, other = runs.values_of(np.array([first, second]))
    differs = ~np.isclose(one, other, rtol=_ROUNDING, atol=0, equal_nan=True)
    latest, one, other = runs.values[-_LATEST_RUNS:, differs], one[differs], other[differs]
    with np.errstate(invalid="ignore", over="ignore"):  # a forecast need not be finite
        centre = np.median(latest, axis=0)
        variation = np.abs(one - centre) + np.abs(other - centre) + np.median(np.abs(latest - centre), axis=0)
        return float(np.nan_to_num(np.abs(one - other) / variation, nan=1).max(initial=0))
