"""Looking for modes on the lines along which one parameter at a time leaves the best run.

A phase or a sign gives a second mode that differs from the first in that parameter alone.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from enkal.emulator.design import furthest
from enkal.emulator.emulator import Emulator
from enkal.linalg.backend import Floats
from enkal.samplers.emulated.exploration.local_modes import CAUTION, START_SD, not_ruled_out, squares_at
from enkal.samplers.emulated.posterior import EmulatedPosterior

_CANDIDATES = 16
"""Points on each line: enough to follow a few periods."""

_SCORES, _STEP = np.linspace(-3, 3, 121, retstep=True)
"""Where the emulator is searched for dips."""

_DEEP = 0.1
"""A dip under this share of the ridge beside it is a valley of the model's, and no ripple of the emulator's."""

_COMPARED = 100
"""So many draws give the misfit of a usual one."""


def along_axes(posterior: EmulatedPosterior, rng: np.random.Generator) -> Floats:
    """Particles that are spread over the lines, to be judged as the ends of descents are."""
    scores = START_SD * special.ndtri((np.arange(_CANDIDATES) + rng.random()) / _CANDIDATES)
    points = _lines(posterior.emulator, scores).reshape(-1, posterior.dimension)
    return np.hstack([points, np.tile(posterior.misfit.best_scores, (len(points), 1))])


@dataclass(frozen=True, eq=False)
class Dips:
    """The emulated misfit's lowest minimum on each line, away from the draws, if it might fit. The deepest is first.

    They are `in_doubt` if one lies far below the ridge that parts it from the draws, and may well fit as they do.
    """

    points: Floats
    in_doubt: bool

    @classmethod
    def of(cls, emulator: Emulator, draws: Floats) -> "Dips":
        lines, inner = _lines(emulator, _SCORES), _SCORES[1:-1]
        squares = squares_at(emulator, lines.reshape(-1, draws.shape[1])).reshape(lines.shape[:2])
        excess = squares - np.median(squares_at(emulator, draws[:_COMPARED]))
        is_away = (inner < draws.min(axis=0)[:, None] - _STEP) | (inner > draws.max(axis=0)[:, None] + _STEP)
        is_dip = is_away & (excess[:, 1:-1] < np.minimum(excess[:, :-2], excess[:, 2:]))
        depths = np.where(is_dip, excess[:, 1:-1], np.inf)
        axes = np.argsort(depths.min(axis=1))[: is_dip.any(axis=1).sum()]
        if not len(axes):
            return cls(draws[:0], False)
        nodes = 1 + depths.argmin(axis=1)[axes]
        points, (left, middle, right) = lines[axes, nodes], (excess[axes, nodes + side] for side in (-1, 0, 1))
        points[np.arange(len(axes)), axes] += _STEP / 2 * (left - right) / (left - 2 * middle + right)  # a parabola's
        is_between = (_SCORES - _SCORES[nodes, None]) * (_SCORES - emulator.interpolant.points[0, axes, None]) <= 0
        is_deep = middle < _DEEP * np.where(is_between, excess[axes], 0).max(axis=1)
        return cls(
            not_ruled_out(emulator, points, draws), len(not_ruled_out(emulator, points[is_deep], draws, CAUTION)) > 0
        )


def unvisited(emulator: Emulator, tried: Floats, count: int) -> Floats:
    """Points on the lines that lie furthest from all runs and from each other, in quantiles of the prior.

    They are for a model that the emulator cannot follow over the prior, so that it would show no dip by itself.
    """
    candidates = _lines(emulator, special.ndtri((np.arange(_CANDIDATES) + 0.5) / _CANDIDATES)).reshape(
        -1, tried.shape[1]
    )
    return candidates[furthest(special.ndtr(candidates), special.ndtr(tried), count)]


def _lines(emulator: Emulator, scores: Floats) -> Floats:
    """(parameter that is varied, score that it takes, parameters)."""
    best = emulator.interpolant.points[0]
    lines, each = np.tile(best, (len(best), len(scores), 1)), np.arange(len(best))
    lines[each, :, each] = scores
    return lines
