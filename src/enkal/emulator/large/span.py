"""Outputs that are too many for slopes of their own, as their principal components.

An emulator that treats all outputs alike predicts a weighted sum of the runs' outputs. So it loses nothing by working
in their span, whose size is that of the runs however many the data are.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from enkal.emulator.large.runs import Runs
from enkal.linalg.backend import Floats
from enkal.linalg.regression import principal_axes

_MOST_COMPONENTS = 800
"""The chains' time grows with their number. What later ones hold counts as the emulator's error."""


@dataclass(frozen=True, eq=False)
class Span:
    """The outputs are `mean` + components @ `axes`, whose rows are orthonormal."""

    mean: Floats
    axes: Floats

    @classmethod
    def of(cls, runs: Runs, most: int) -> "Span":
        """Of at most `most` axes. Each round counts alike, or the first would crowd out those near the posterior."""
        squares = np.vecdot(runs.outputs, runs.outputs)
        sizes = (np.bincount(runs.rounds, squares) / np.bincount(runs.rounds))[runs.rounds] + 1
        axes = principal_axes(runs.outputs / np.sqrt(sizes)[:, None])[1][: min(most, _MOST_COMPONENTS)]
        return cls(runs.mean, axes if len(axes) else np.eye(1, len(runs.mean)))

    def outputs(self, components: Floats) -> Floats:
        return self.mean + components @ self.axes


class SpanGaussian:
    """A Gaussian density of the outputs, as one of their components. `weighted` multiplies rows by its precision.

    `centre` is one row, or has one for each row of components.
    """

    def __init__(self, span: Span, centre: Floats, weighted: Callable[[Floats], Floats]) -> None:
        gaps, pulled = np.atleast_2d(centre - span.mean), weighted(span.axes)
        self._precision, self._slope = pulled @ span.axes.T, gaps @ pulled.T
        self._constant = -np.vecdot(gaps, weighted(gaps)) / 2
        squares, axes = principal_axes(self._precision)
        self._root = squares[:, None] ** 0.25 * axes

    def density(self, components: Floats) -> tuple[Floats, Floats]:
        """Its logarithm at each row, and the gradient of that."""
        gradient = self._slope - components @ self._precision
        return self._constant + np.vecdot(components, self._slope + gradient) / 2, gradient

    def root_rows(self, rows: Floats) -> Floats:
        """rows A, where A'A is the precision."""
        return rows[:, : len(self._root)] @ self._root
