"""Deviance residuals (McCullagh and Nelder 1989), which turn a likelihood into a sum of squares exactly."""

from collections.abc import Callable

import numpy as np

from enkal.linalg.backend import Floats

_SIZES = 10.0 ** np.arange(-30, 31)
"""The outputs among which each datum's best is first sought, beside the datum itself. They span any units."""

_ZOOMS, _NODES = 18, 13
"""Each zoom narrows the search six times, so together they reach round-off."""

_IMPOSSIBLE = 1e12
"""The deviance of a datum without density: finite, and beyond any that matters."""


class Deviance:
    """With l_i the log-density of datum i, and g_i the output at which it peaks, the residual at an output G_i is
    sign(G_i - g_i) sqrt(2 l_i(g_i) - 2 l_i(G_i)).

    `terms` gives every l_i for rows of observed outputs.
    """

    def __init__(self, terms: Callable[[Floats], Floats], data: Floats) -> None:
        columns = np.arange(len(data))
        nodes = np.sort(np.vstack([data, np.tile(np.r_[-_SIZES, 0, _SIZES][:, None], len(data))]), axis=0)
        self._best, self.peaks = data, np.full(len(data), -np.inf)
        for _ in range(_ZOOMS + 1):
            heights = np.nan_to_num(terms(nodes), nan=-np.inf, neginf=-np.inf)
            highest = nodes[heights.argmax(axis=0), columns]
            self._best = np.where(heights.max(axis=0) > self.peaks, highest, self._best)
            self.peaks = np.maximum(heights.max(axis=0), self.peaks)
            lower = np.where(nodes < self._best, nodes, nodes[0]).max(axis=0)
            upper = np.where(nodes > self._best, nodes, nodes[-1]).min(axis=0)
            nodes = np.linspace(lower, upper, _NODES)

    def residuals(self, observed: Floats, terms: Floats) -> Floats:
        return np.where(observed < self._best, -1, 1) * np.sqrt(np.clip(2 * (self.peaks - terms), 0, _IMPOSSIBLE))
