"""Looking for modes on the lines along which one parameter at a time leaves the best run.

A phase or a sign gives a second mode that differs from the first in that parameter alone.
"""

import numpy as np
from scipy import special
from scipy.spatial import distance

from enkal.emulator.emulator import Emulator
from enkal.linalg.backend import Floats
from enkal.samplers.emulated.exploration.local_modes import not_ruled_out, squares_at
from enkal.samplers.emulated.posterior import EmulatedPosterior

_CANDIDATES, _SPREAD = 16, 1.2
"""Points on each line: enough to follow a few periods, over a little more than the prior's width."""

_SCORES, _STEP = np.linspace(-3, 3, 121, retstep=True)
"""Where the emulator is searched for dips."""


def along_axes(posterior: EmulatedPosterior, rng: np.random.Generator) -> Floats:
    """Particles that are spread over the lines, to be judged as the ends of descents are."""
    scores = _SPREAD * special.ndtri((np.arange(_CANDIDATES) + rng.random()) / _CANDIDATES)
    points = _lines(posterior.emulator, scores).reshape(-1, posterior.dimension)
    return np.hstack([points, np.tile(posterior.misfit.best_scores, (len(points), 1))])


def dips(emulator: Emulator, draws: Floats) -> Floats:
    """The emulated misfit's lowest minimum on each line, away from the draws, if it might fit. The deepest is first."""
    lines, inner = _lines(emulator, _SCORES), _SCORES[1:-1]
    squares = squares_at(emulator, lines.reshape(-1, draws.shape[1])).reshape(lines.shape[:2])
    is_away = (inner < draws.min(axis=0)[:, None] - _STEP) | (inner > draws.max(axis=0)[:, None] + _STEP)
    is_dip = is_away & (squares[:, 1:-1] < np.minimum(squares[:, :-2], squares[:, 2:]))
    depths = np.where(is_dip, squares[:, 1:-1], np.inf)
    order = np.argsort(depths.min(axis=1))[: is_dip.any(axis=1).sum()]
    return not_ruled_out(emulator, lines[order, 1 + depths.argmin(axis=1)[order]], draws)


def unvisited(emulator: Emulator, tried: Floats, count: int) -> Floats:
    """Points on the lines that lie furthest from all runs and from each other, in quantiles of the prior.

    They are for a model that the emulator cannot follow over the prior, so that it would show no dip by itself.
    """
    candidates = _lines(emulator, special.ndtri((np.arange(_CANDIDATES) + 0.5) / _CANDIDATES)).reshape(
        -1, tried.shape[1]
    )
    levels, chosen = special.ndtr(candidates), []
    gaps = distance.cdist(levels, special.ndtr(tried)).min(axis=1)
    for _ in range(count):
        chosen.append(int(gaps.argmax()))
        gaps = np.minimum(gaps, np.linalg.norm(levels - levels[chosen[-1]], axis=1))
    return candidates[chosen]


def _lines(emulator: Emulator, scores: Floats) -> Floats:
    """(parameter that is varied, score that it takes, parameters)."""
    best = emulator.interpolant.points[0]
    lines, each = np.tile(best, (len(best), len(scores), 1)), np.arange(len(best))
    lines[each, :, each] = scores
    return lines
