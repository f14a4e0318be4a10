"""Looking just past the ends of the draws' marginals.

An emulator that cannot follow a long tail or a thin arm cuts it short. No draw then goes there to show the error, and
the descents seldom end there.
"""

import numpy as np

from enkal.linalg.backend import Floats

_QUARTILE, _TAIL, _END = 0.75, 0.95, 0.995
"""Draws past the second quantile are moved past the third, by up to the distance between the first two."""

_CANDIDATES = 400
"""For all tails together: as many as there are descents, since each costs a predictive variance."""


def past_tails(particles: Floats, dimension: int) -> Floats:
    """Particles of each parameter's two tails, moved outwards: half in that parameter alone, half as the tail leans.

    Those of one tail come together.
    """
    count, moved = _per_tail(dimension) // 2, [particles[:0]]
    for axis in range(dimension):
        for side in (-1, 1):
            values = side * particles[:, axis]
            quartile, tail, end = np.quantile(values, [_QUARTILE, _TAIL, _END])
            if not tail > quartile:
                continue
            outer, rows = particles[values >= quartile], np.flatnonzero(values >= tail)
            rows = rows[np.linspace(0, len(rows) - 1, count).astype(int)]
            steps = side * (end + (tail - quartile) * (np.arange(count) + 0.5) / count - values[rows])
            along = outer[:, axis] - outer[:, axis].mean()
            for direction in (np.eye(particles.shape[1])[axis], along @ outer / (along @ along)):
                moved.append(particles[rows] + steps[:, None] * direction)
    return np.vstack(moved)


def most_open_tail(unresolved: Floats, dimension: int) -> float:
    """The largest share of one tail's places that are unresolved."""
    return float(unresolved.reshape(-1, _per_tail(dimension)).mean(axis=1).max(initial=0))


def _per_tail(dimension: int) -> int:
    return 2 * max(_CANDIDATES // (4 * dimension), 1)
