"""Variables and data that come back to themselves after a full turn.

A filter holds an angle as a plain number that may run past north. Differences take the short way round, and only
what is reported is put back into the angle's range.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from enkal.errors import InputError
from enkal.linalg.backend import Array, Floats, Indices, host_floats, like, namespace, to_host
from enkal.linalg.small import compressed
from enkal.problem.labels import Axis

_VAGUE = 0.1
"""The sd, in turns, above which the short way round may be the wrong one. Half a turn is five of them."""


@dataclass(frozen=True, eq=False)
class Angles:
    """For each column, where its range starts and the length of a full turn. Both are 0 if it is no angle.

    Rows that are given to it may lack its last columns.
    """

    start: Floats
    turn: Floats

    @classmethod
    def stated(cls, name: str, given: Any, size: int, labels: Axis | None) -> "Angles | None":
        """From a dict of each angle's index or label and its full turn, or its range."""
        if given is None:
            return None
        if not isinstance(given, Mapping):
            raise InputError(f"{name} must be a dict of each angle's index and its full turn, such as {{2: 360}}")
        start, turn = np.zeros((2, size))
        for key, value in given.items():
            ends = host_floats(f"{name}[{key!r}]", value)
            ends = np.array([0, ends]) if ends.ndim == 0 else ends
            if ends.shape != (2,) or not 0 < ends[1] - ends[0] < math.inf:
                raise InputError(f"{name}[{key!r}] must be a full turn, such as 360, or a range, such as (-180, 180)")
            at = _index(name, key, size, labels)
            start[at], turn[at] = ends[0], ends[1] - ends[0]
        return cls(start, turn) if given else None

    def __getitem__(self, columns: Indices | slice) -> "Angles":
        return Angles(self.start[columns], self.turn[columns])

    def shortest(self, differences: Array) -> Array:
        """Each at most half a turn in size."""
        return differences - self._whole_turns(differences)

    def any_vague(self, sd: Floats) -> bool:
        return bool((sd * self._per_turn(len(sd)) > _VAGUE).any())

    def agreeing(self, residuals: Floats, forecast_root: Floats, noise_sd: Floats) -> Floats:
        """Each angle's residual within half a turn of what those before it lead one to expect.

        Two readings on either side of the point opposite a vague forecast would otherwise go round different ways.
        """
        at, residuals = self.indices, residuals.copy()
        root, expected = compressed(forecast_root[:, at], np.diag(noise_sd[at])), np.zeros(len(at))
        for row, column in enumerate(at):
            surprise = math.remainder(residuals[column] - expected[row], self.turn[column])
            residuals[column] = expected[row] + surprise
            expected += surprise / root[row, row] * root[row]
        return residuals

    def wrapped(self, rows: Floats) -> Floats:
        """Each angle within its range."""
        start, turn = self.start[: rows.shape[-1]], self.turn[: rows.shape[-1]]
        with np.errstate(invalid="ignore"):
            return np.where(turn > 0, start + (rows - start) % turn, rows).astype(rows.dtype, copy=False)

    def gathered(self, members: Array, weights: Floats | None = None) -> Array:
        """The members within half a turn of their circular mean, so that their plain mean and covariance make sense."""
        xp, count, size = namespace(members), members.shape[0], members.shape[1]
        phases = members * like(2 * np.pi * self._per_turn(size), members)
        average = like(np.full(count, 1 / count) if weights is None else weights, members)
        centre = np.arctan2(to_host(average @ xp.sin(phases)), to_host(average @ xp.cos(phases)))
        return members - self._whole_turns(members - like(centre * self.turn[:size] / (2 * np.pi), members))

    def _whole_turns(self, rows: Array) -> Array:
        size = rows.shape[-1]
        return namespace(rows).round(rows * like(self._per_turn(size), rows)) * like(self.turn[:size], rows)

    def _per_turn(self, size: int) -> Floats:
        return np.divide(1, self.turn[:size], out=np.zeros(size), where=self.turn[:size] > 0)

    def through(self, coefficients: Floats) -> "Angles | None":
        """Those of the data of a linear `observe`, whose `coefficients` on `indices` are (angles, data).

        A datum is an angle if it adds or subtracts angles of one kind, such as a heading plus a compass's bias.
        """
        start, turn = np.zeros((2, coefficients.shape[1]))
        for datum, column in enumerate(coefficients.T):
            used = self.indices[column != 0]
            if used.size and (np.abs(column[column != 0]) == 1).all() and np.ptp(self.turn[used]) == 0:
                start[datum], turn[datum] = self.start[used[0]], self.turn[used[0]]
        return Angles(start, turn) if turn.any() else None

    @property
    def indices(self) -> Indices:
        return np.flatnonzero(self.turn)

    def padded(self, count: int) -> "Angles":
        return Angles(np.pad(self.start, (0, count)), np.pad(self.turn, (0, count)))


def _index(name: str, key: Any, size: int, labels: Axis | None) -> int:
    if isinstance(key, int | np.integer) and -size <= key < size:
        return int(key)
    names = next(iter(labels.keys.values())).tolist() if labels else []
    if key not in names:
        known = f", or one of the labels {names}" if names else ""
        raise InputError(f"{name} has the key {key!r}. It must be an index from 0 to {size - 1}{known}")
    return names.index(key)
