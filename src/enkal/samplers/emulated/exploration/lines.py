"""Looking for modes on the lines along which one parameter at a time leaves the best run.

A phase or a sign gives a second mode that differs from the first in that parameter alone.
"""

import numpy as np
from scipy import special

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
    """The minima of the emulated misfit on the lines, away from the draws, that might fit. The deepest come first."""
    lines, inner = _lines(emulator, _SCORES), _SCORES[1:-1]
    squares = squares_at(emulator, lines.reshape(-1, draws.shape[1])).reshape(lines.shape[:2])
    is_away = (inner < draws.min(axis=0)[:, None] - _STEP) | (inner > draws.max(axis=0)[:, None] + _STEP)
    is_dip = is_away & (squares[:, 1:-1] < np.minimum(squares[:, :-2], squares[:, 2:]))
    return not_ruled_out(emulator, lines[:, 1:-1][is_dip][np.argsort(squares[:, 1:-1][is_dip])], draws)


def _lines(emulator: Emulator, scores: Floats) -> Floats:
    """(parameter that is varied, score that it takes, parameters)."""
    best = emulator.interpolant.points[0]
    lines, each = np.tile(best, (len(best), len(scores), 1)), np.arange(len(best))
    lines[each, :, each] = scores
    return lines
