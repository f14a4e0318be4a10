"""Moving one parameter of a minimum at a time across its prior, to find where a descent could do better.

Minima often differ in one parameter alone: a frequency, the place of a peak, or a rate that is too fast to matter. A
line of runs finds its value where draws of all the parameters together seldom would. The other parameters follow by
their slopes, at no cost in runs.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from enkal.core.least_squares import LeastSquares
from enkal.linalg.backend import Flags, Floats, Indices
from enkal.linalg.rows import first_occurrences
from enkal.optimizers.gauss_newton.setting import Setting
from enkal.optimizers.multistart.minima import Minimum

_MOST_SCANNED = 40  # parameters; more are a field's modes, which mean little one at a time
_MOST_NUMBERS = 2**24  # residuals that are kept
_NODES, _MOST_HALVINGS = 7, 3  # so a line on which the outputs oscillate gets 56 runs
_TRUSTED = 0.3  # prior sds; the other parameters follow no further than this for a gain of one squared standard error
_VISIBLE = 0.1  # noise sds; a smaller change in the outputs has no direction to speak of
_TURNS_BACK = -0.25  # the cosine of the angle between chords; between unrelated outputs it is -1/2
_OSCILLATING = 4  # such turns on one line, each of over a noise sd
_WORTH_HALVING = 1.0  # squared standard errors, promised between two nodes
_ALIGNED, _ALIGNED_IF_SUSPECT = 2.0, 1.0  # noise sds of the residuals, along the change that a node makes
_OVERSHOOT = 4.0  # times that. Up to it, the node costs less than half of what a linear model would make it
_RETURNED = 0.4  # of the furthest that the outputs went on the way. Seven nodes come so near to a period of a wave
_LOWEST_RIDGE = 3.0  # noise sds; a lower one parts no minima
_MOST_STARTS = 3


def can_scan(setting: Setting) -> bool:
    numbers = setting.dimension * _NODES * setting.study.problem.observations.size
    return setting.dimension <= _MOST_SCANNED and numbers <= _MOST_NUMBERS


@dataclass(frozen=True, eq=False)
class Scan:
    """Node i has the coordinate `axes[i]` at the prior's quantile `levels[i]`. The last nodes are the `batch` to run.

    For the others, `starts` are their coordinates once the rest have followed, and `changes` are what that does to all
    that the objective squares, in noise sds, or NaN if the run failed. `distances` are the lengths of the changes that
    the runs themselves made, before the rest followed. The outputs `oscillate` if a line turns back.
    """

    axes: Indices
    levels: Floats
    batch: Floats
    starts: Floats
    changes: Floats
    distances: Floats
    halvings: int = 0
    oscillates: bool = False

    @classmethod
    def of(cls, setting: Setting, minimum: Minimum) -> "Scan":
        """The minimum itself is a node on each line."""
        count, centre = setting.dimension, minimum.point.coordinates
        here = np.zeros((count, len(minimum.point.residual) + count))
        levels = special.ndtr(setting.space.scores(centre))
        scan = cls(np.arange(count), levels, centre, np.tile(centre, (count, 1)), here, np.zeros(count))
        levels = (np.arange(_NODES) + setting.rng.uniform(0.1, 0.9, (count, 1))) / _NODES
        return scan._extended(setting, minimum, np.repeat(np.arange(count), _NODES), levels.ravel())

    def _extended(self, setting: Setting, minimum: Minimum, axes: Indices, levels: Floats) -> "Scan":
        scores = np.tile(setting.space.scores(minimum.point.coordinates), (len(axes), 1))
        scores[np.arange(len(axes)), axes] = special.ndtri(levels)
        batch = setting.space.coordinates(scores)
        return replace(self, axes=np.r_[self.axes, axes], levels=np.r_[self.levels, levels], batch=batch)

    def advanced(self, setting: Setting, minimum: Minimum, residuals: Floats) -> "Scan":
        """After the runs of `batch`. It goes on between nodes that may hide something, until the batch is empty."""
        assert minimum.slopes is not None
        model = minimum.slopes.model
        slopes = _squared(minimum, model.change(model.basis.T @ model.basis), model.basis.T @ model.basis)
        changes = _squared(minimum, residuals - minimum.point.residual, self.batch - minimum.point.coordinates)
        distances = np.r_[self.distances, np.linalg.norm(changes, axis=1)]
        starts, axes = self.batch.copy(), self.axes[-len(self.batch) :]
        for axis in np.unique(axes):
            rows, others = (axes == axis) & np.isfinite(changes).all(axis=1), slopes.copy()
            others[axis] = 0
            moves = _TRUSTED * LeastSquares.of(_TRUSTED * others, changes[rows], np.zeros(len(others))).step()
            starts[rows] += moves
            changes[rows] += moves @ others
        scan = replace(
            self,
            starts=np.vstack([self.starts, starts]),
            changes=np.vstack([self.changes, changes]),
            distances=distances,
        )
        halves = [scan._halves(minimum, axis) for axis in range(setting.dimension)]
        axes = np.repeat(np.arange(setting.dimension), [len(levels) for levels, _ in halves])
        scan = replace(
            scan, halvings=self.halvings + 1, oscillates=self.oscillates or any(turns for _, turns in halves)
        )
        if self.halvings >= _MOST_HALVINGS or not len(axes) or scan.changes.size > _MOST_NUMBERS / 2:
            return replace(scan, batch=self.batch[:0])
        return scan._extended(setting, minimum, axes, np.concatenate([levels for levels, _ in halves]))

    def _halves(self, minimum: Minimum, axis: int) -> tuple[Floats, bool]:
        """Where to halve a line: where it turns back, or a chord passes nearer the data. And whether it oscillates."""
        nodes = np.flatnonzero((self.axes == axis) & np.isfinite(self.changes).all(axis=1))
        nodes = nodes[np.argsort(self.levels[nodes])]
        here = _here(minimum)
        ends, chords = here + self.changes[nodes], np.diff(self.changes[nodes], axis=0)
        squares = np.maximum(np.vecdot(chords, chords), _VISIBLE**2)
        visible = squares > _VISIBLE**2
        lengths = np.sqrt(squares)
        turns = (
            (np.vecdot(chords[1:], chords[:-1]) < _TURNS_BACK * lengths[1:] * lengths[:-1]) & visible[1:] & visible[:-1]
        )
        nearest = ends[:-1] + np.clip(-np.vecdot(ends[:-1], chords) / squares, 0, 1)[:, None] * chords
        is_flat = minimum.errors is not None and math.isinf(minimum.errors[axis])
        promising = here @ here - np.vecdot(nearest, nearest) > (_VISIBLE if is_flat else _WORTH_HALVING)
        halved = visible & (promising | np.r_[turns, False][: len(chords)] | np.r_[False, turns][: len(chords)])
        return (self.levels[nodes][1:] + self.levels[nodes][:-1])[halved] / 2, bool(
            (turns & (lengths[1:] > 1)).sum() >= _OSCILLATING
        )

    def promising(self, minimum: Minimum) -> Floats:
        """Starts for descents, the likeliest first: nodes that fit better, bend towards the data, or return."""
        changes, here = np.nan_to_num(self.changes), _here(minimum)
        distances = np.linalg.norm(changes, axis=1)
        aligned = -changes @ here / np.maximum(distances, _VISIBLE)
        least = _ALIGNED_IF_SUSPECT if minimum.poor or minimum.patterned else _ALIGNED
        is_better = distances * (2 * aligned - distances) > _VISIBLE
        bends = (aligned > least) & (distances > _VISIBLE) & (distances < _OVERSHOOT * aligned)
        nodes = np.flatnonzero(is_better | bends | self._returns())
        nodes = nodes[np.argsort(-aligned[nodes], kind="stable")]
        firsts = first_occurrences(self.axes[nodes])
        return self.starts[nodes[firsts[:_MOST_STARTS]]]

    def _returns(self) -> Flags:
        """On each line, the node whose outputs come back nearest to the minimum's, as a phase's do after a period."""
        distances, flags = self.distances, np.zeros(len(self.axes), bool)
        for axis in np.unique(self.axes):  # the minimum itself is the node of that number
            nodes = np.flatnonzero((self.axes == axis) & np.isfinite(distances))
            offsets = self.levels[nodes] - self.levels[axis]
            is_between = (offsets * offsets[:, None] >= 0) & (np.abs(offsets) <= np.abs(offsets[:, None]))
            ridges = np.where(is_between, distances[nodes], 0).max(axis=1)
            back = nodes[(distances[nodes] < _RETURNED * ridges) & (ridges > _LOWEST_RIDGE)]
            flags[back[np.argsort(distances[back])[:1]]] = True
        return flags


def _squared(minimum: Minimum, changes: Floats, moves: Floats) -> Floats:
    """The changes in all that the objective squares, in noise sds."""
    assert minimum.slopes is not None
    objective = minimum.slopes.objective
    return np.hstack([objective.weighted(changes), math.sqrt(objective.regularization) * moves]) / minimum.slopes.noise


def _here(minimum: Minimum) -> Floats:
    assert minimum.slopes is not None
    return _squared(minimum, minimum.point.residual - minimum.slopes.objective.target, minimum.point.coordinates)
