"""Draws pooled over time in bounded memory: whenever the pool is full, every other snapshot is dropped."""

from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np

from enkal.core.method import State
from enkal.linalg.backend import Floats

_MOST_POINT_NUMBERS, _MOST_OUTPUT_NUMBERS = 2**25, 2**24  # 256 and 128 MB

Snapshots = dict[str, Floats]
"""Pieces (time, members, columns) by their lengths. These are different powers of two and the longest is
the oldest, so adding a snapshot seldom copies many."""


@dataclass(frozen=True, kw_only=True, eq=False)
class PoolState(State):
    """Evenly spaced ones of the `offered` snapshots of an ensemble.

    `pool` holds the coordinates and, last, the log-likelihood. `output_pool` may be thinned further.
    """

    offered: int = 0
    pool: Snapshots = field(default_factory=dict)
    output_pool: Snapshots = field(default_factory=dict)

    def trace(self) -> Floats:
        return _whole(self.pool)


P = TypeVar("P", bound=PoolState)


def pooled(state: PoolState, points: Floats, log_likelihood: Floats, outputs: Floats, wanted: int) -> dict[str, Any]:
    """The pool's fields after one more snapshot. It has room for several times `wanted` draws, memory permitting."""
    index, changes = state.offered, dict[str, Any](offered=state.offered + 1)
    room = max(128, 4 * wanted // len(points))
    for_points = _capacity(min(room, max(32, _MOST_POINT_NUMBERS // points.size)))
    if index % _spacing(index, for_points) == 0:
        changes["pool"] = _appended(state.pool, np.concatenate([points, log_likelihood[:, None]], axis=1), for_points)
        for_outputs = _capacity(min(for_points, max(4, _MOST_OUTPUT_NUMBERS // outputs.size)))
        if index % _spacing(index, for_outputs) == 0:
            changes["output_pool"] = _appended(state.output_pool, outputs, for_outputs)
    return changes


def emptied(state: P) -> P:
    return replace(state, offered=0, pool={}, output_pool={})


def pooled_draws(state: PoolState, first: int = 0) -> tuple[Floats, Floats]:
    """The points and outputs, as rows, from snapshot `first` of the trace on."""
    trace, outputs = state.trace(), _whole(state.output_pool)
    every = _spacing(len(trace) - 1, len(outputs))
    skipped = min(-(-first // every), len(outputs) - 1)
    trace, outputs = trace[::every][skipped:], outputs[skipped:]
    ran = np.isfinite(trace[:, :, -1])
    return trace[:, :, :-1][ran], outputs[ran]


def _capacity(most: int) -> int:
    return 1 << (most.bit_length() - 1)


def _spacing(index: int, capacity: int) -> int:
    """The least power of two at which snapshots 0 to `index` fit."""
    return 1 << (index // capacity).bit_length()


def _appended(pool: Snapshots, snapshot: Floats, capacity: int) -> Snapshots:
    full = pool.get(str(capacity))
    pool = dict(pool) if full is None else {str(capacity // 2): full[::2].copy()}
    pieces, length = [snapshot[None]], 1
    while (older := pool.pop(str(length), None)) is not None:
        pieces, length = [older, *pieces], 2 * length
    pool[str(length)] = np.concatenate(pieces) if length > 1 else pieces[0]
    return pool


def _whole(pool: Snapshots) -> Floats:
    return np.concatenate(sorted(pool.values(), key=len, reverse=True))
