"""The outputs that a noise allows: any number, those from 0 up as for a mean count, or those from 0 to 1."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from enkal.linalg.backend import Flags, Floats
from enkal.problem.layout import Layout

_JUST_OUTSIDE = 1e-9
_SOLVER_TOLERANCE = 1e-6
"""An output that is outside by this share of the largest in its block is on the edge, but for a solver's error."""

LEAST, MOST = 1e-300, float(np.nextafter(1, 0))
"""As near to 0 and to 1 as an output comes, so that no datum is impossible and a better fit can still be told."""


def same(first: Floats, second: Floats) -> Flags:
    return (first == second) | (np.isnan(first) & np.isnan(second))


@dataclass(frozen=True, eq=False)
class Domain:
    """For each column of a row of outputs, whether it must be `positive`, and whether it is a `chance` too."""

    layout: Layout
    positive: Flags
    chance: Flags

    @classmethod
    def unlimited(cls, layout: Layout) -> "Domain":
        return cls(layout, np.zeros(layout.size, bool), np.zeros(layout.size, bool))

    @classmethod
    def found(cls, layout: Layout, trial: Floats, terms: Callable[[Floats], Floats]) -> "Domain":
        """By putting each block of the `trial` outputs just past 0 and 1, to see if the log-densities turn NaN."""
        domain, valid = cls.unlimited(layout), ~np.isnan(terms(trial))
        for at in layout.slices.values():
            outputs = np.repeat(trial, 4, axis=0)
            outputs[:, at] = np.array([0, 0, 1, 1])[:, None] + _JUST_OUTSIDE * np.array([-1, 1, 1, -1])[:, None]
            below, above_zero, above, below_one = (np.isnan(terms(row[None])) & valid for row in outputs)
            domain.positive[at] = (below & ~above_zero).any()
            domain.chance[at] = domain.positive[at] & (above & ~below_one).any()
        return domain

    def clipped(self, outputs: Floats) -> Floats:
        """Whole rows, moved inside."""
        return np.clip(outputs, np.where(self.positive, LEAST, -np.inf), np.where(self.chance, MOST, np.inf))

    def tidied(self, outputs: Floats) -> Floats:
        """Whole rows, with only those outputs moved inside that are on the edge."""
        least, most = (extreme.reduce(outputs, axis=0, initial=0.5) for extreme in (np.fmin, np.fmax))
        if not ((self.positive & (least < LEAST)) | (self.chance & (most > MOST))).any():
            return outputs
        tidy = self.clipped(outputs)
        with np.errstate(invalid="ignore"):
            for at in self.layout.slices.values():
                largest = np.fmax.reduce(
                    np.abs(outputs[:, at]), axis=1, keepdims=True, initial=LEAST / _SOLVER_TOLERANCE
                )
                far = np.abs(tidy[:, at] - outputs[:, at]) > _SOLVER_TOLERANCE * largest
                np.copyto(tidy[:, at], outputs[:, at], where=far)
        return tidy
