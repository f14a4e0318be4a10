"""Moving each draw until the real model gives the residuals that the emulator promised for it.

A draw z0 with promised residuals f* is moved towards the minimum of

    |z - z0|^2 + (f(z) - f*)' diag(w) (f(z) - f*),

where the model f is taken to be the emulator plus its error at the draw's last run. For a linear emulator that is the
Kalman gain times f* - f(z0), which turns a draw given the imagined error into one given the real error. A step is kept
only if a real run shows that it helped. The run also shows how long the step should have been, were the model linear
along it, and the next is rescaled by as much.
"""

from dataclasses import dataclass, replace

import numpy as np

from enkal.emulator.large.emulator import Emulator
from enkal.emulator.large.span import SpanGaussian
from enkal.linalg.backend import Flags, Floats, Indices, blocks
from enkal.problem.priors.latent import Latent
from enkal.samplers.large.hamiltonian import descended, preconditioner

_CLOSE_ENOUGH = 0.15
"""A draw is left alone once its squared gap from the promise is under this for each datum, in units of the noise."""

_INSISTENCE = 2.0
"""Each round multiplies w by this. The emulator knows only some of the ways to close a gap, so its gain is low."""

_PROGRESS = 0.85
"""Mending goes on while a round cuts the median gap to this share."""

_MOST_RESCALING = 3.0
_MOST_ROUNDS = 6


@dataclass(frozen=True, eq=False)
class Mending:
    """For each draw: z0 in `anchors`, f* in `promised`, and its best run so far in `points` and `residuals`.

    `lengths` are the shares of their steps that the draws take next, and `waiting` lists those that take one.
    """

    emulator: Emulator
    weights: Floats
    anchors: Floats
    promised: Floats
    points: Floats
    residuals: Floats
    lengths: Floats
    waiting: Indices
    rounds: int = 0

    def gaps(self, residuals: Floats, rows: Indices | slice = slice(None)) -> Floats:
        return np.square(residuals - self.promised[rows]) @ self.weights

    @property
    def _insistence(self) -> float:
        return _INSISTENCE**self.rounds

    def _terms(self, points: Floats, residuals: Floats, rows: Indices) -> Floats:
        """Their squares add up to what each draw minimises."""
        gaps = (residuals - self.promised[rows]) * np.sqrt(self._insistence * self.weights)
        return np.hstack([gaps, points - self.anchors[rows]])

    def trials(self, latent: Latent, rng: np.random.Generator) -> Floats:
        """The points to run next, one for each of `waiting`."""
        space, rows, weights = self.emulator.reduced(latent), self.waiting, self._insistence * self.weights
        points, anchors = self.points[rows], self.anchors[rows]
        start, origin = space.along(points), space.along(anchors)
        wanted = self.promised[rows] - self.residuals[rows] + space.outputs(space.model(start)[0])

        def density(predicted: Floats) -> tuple[Floats, Floats]:
            return -np.square(predicted - wanted) @ weights / 2, (wanted - predicted) * weights

        in_span = SpanGaussian(space.span, wanted, lambda rows: rows * weights) if space.span else None
        root_rows = in_span.root_rows if in_span else lambda rows: rows * np.sqrt(weights)
        mass = preconditioner(space.model, space.along(self.points), root_rows, rng)
        moves = descended(space.model, in_span.density if in_span else density, mass, start, origin) - origin
        steps = space.moved(anchors - points, moves)
        steps *= self.lengths[rows, None]
        return points + steps

    def judged(self, trials: Floats, ok: Flags, residuals: Floats) -> tuple["Mending", Flags]:
        """After the runs of `trials`, of which those that are `ok` gave `residuals`. Also marks the trials kept."""
        rows, kept = self.waiting[ok], ok.copy()
        better, ideal, ran = np.empty(len(rows), bool), np.empty(len(rows)), np.flatnonzero(ok)
        for part in blocks(len(rows), trials.shape[1]):
            before = self._terms(self.points[rows[part]], self.residuals[rows[part]], rows[part])
            after = self._terms(trials[ran[part]], residuals[part], rows[part])
            better[part], change = np.vecdot(after, after) < np.vecdot(before, before), after - before
            ideal[part] = -np.vecdot(before, change) / (np.vecdot(change, change) + np.finfo(float).tiny)
        kept[ok] = better
        points, best, lengths = self.points.copy(), self.residuals.copy(), self.lengths.copy()
        points[rows[better]], best[rows[better]] = trials[kept], residuals[better]
        lengths[rows] *= np.clip(ideal, 1 / _MOST_RESCALING, _MOST_RESCALING)
        lengths[self.waiting[~ok]] /= 2
        gaps, rounds = self.gaps(best), self.rounds + 1
        worst_first = np.argsort(-gaps, kind="stable")
        waiting = worst_first[gaps[worst_first] > _CLOSE_ENOUGH * len(self.weights)]
        progress = np.median(gaps[self.waiting] / (self.gaps(self.residuals)[self.waiting] + np.finfo(float).tiny))
        if rounds >= _MOST_ROUNDS or (rounds > 1 and progress > _PROGRESS):
            waiting = waiting[:0]
        return replace(self, points=points, residuals=best, lengths=lengths, waiting=waiting, rounds=rounds), kept
