"""Angles, and anything else that comes round again."""

import math
from typing import Any

import numpy as np
from scipy import special

from enkal.errors import InputError, positive_number, whole_number
from enkal.linalg.backend import Floats, host_floats
from enkal.problem.priors.distributions import LARGEST_SCORE, Marginals, independent_entry

_SHARPNESS = 8.0
"""Half a turn, over the width of the uniform prior's soft edges. With softer ones, an angle far from the seam would
have a second copy of some weight a turn away. Harder ones would bend the map from scores more sharply."""


class Angle(Marginals):
    """A value on a circle. The model gets it between `start` and `start + period`, and summaries go round the circle.

    Methods move along the unrolled circle, so they pass the seam as they would any other place.

    Args:
        distribution: A continuous SciPy distribution, which is wrapped round the circle. By default it is uniform.
        period: A whole turn, such as 360 for degrees or 24 for hours.
        start: Where the range of the values begins.
        size: The number of independent angles, for an array of uniform ones.
    """

    continuous = False

    def __init__(self, distribution: Any = None, period: float = math.tau, start: float = 0.0, size: int | None = None):
        self.period = positive_number("period", period)
        if (first := host_floats("start", start)).shape or not np.isfinite(first):
            raise InputError(f"start must be a finite number, not {start!r}")
        self.start = float(first)
        if distribution is None:
            shape = () if size is None else (whole_number("size", size, 1),)
            unrolled = Marginals("Angle", self._uniform, (np.full(shape, -np.inf), np.inf), ["uniform", shape])
        elif size is None:
            unrolled = independent_entry("the distribution of Angle", distribution)
        else:
            raise InputError("size is for uniform angles. Give the distribution arrays, as in stats.norm([0, 0], 1)")
        identity = ["angle", unrolled.identity(), self.period, self.start]
        super().__init__("Angle", unrolled.quantile, (np.full(unrolled.shape, -np.inf), np.inf), identity)

    def _uniform(self, z: Floats) -> Floats:
        """The quantile of a uniform angle plus logistic noise. Wrapped round the circle, that is exactly uniform."""
        z = np.clip(z, -LARGEST_SCORE, LARGEST_SCORE)
        below, above = (np.log(np.sinh(_SHARPNESS * special.ndtr(side))) for side in (z, -z))
        return self.start + self.period / 2 * (1 + (below - above) / _SHARPNESS)

    def for_model(self, values: Floats) -> Floats:
        wrapped = self.start + (values - self.start) % self.period
        return np.where(wrapped < self.start + self.period, wrapped, self.start)  # round-off can reach the end

    def scores(self, values: Floats) -> Floats:
        return super().scores(unwrapped(values, self.values(np.zeros((1, self.size))), self.period))

    def mean(self, draws: Floats) -> Floats:
        """That of the draws, each taken within half a turn of their mean direction."""
        direction = np.angle(np.exp(1j * math.tau / self.period * draws).mean(axis=0)) * self.period / math.tau
        return self.for_model(unwrapped(draws, direction, self.period).mean(axis=0))[()]


def unwrapped(angles: Floats, centre: Floats, period: float) -> Floats:
    """The same angles, within half a turn of `centre`."""
    return angles - period * np.round((angles - centre) / period)
