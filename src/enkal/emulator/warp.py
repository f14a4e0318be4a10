"""A logarithmic scale for outputs that range over many decades."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from enkal.linalg.backend import Floats

_MOST_LOG = 60.0
"""Extrapolation is cut off here, so that squares of residuals stay finite."""

_NO_KNEE = 1e100
"""With this knee a column stays as it is."""


@dataclass(frozen=True, eq=False)
class Warp:
    """Takes residuals, output minus datum, to a scale that is linear in outputs below `knee` and logarithmic above.

    That is asinh(output / knee), shifted and stretched so that a small residual keeps its value.
    """

    data: Floats
    knee: Floats

    @cached_property
    def _stretch(self) -> Floats:
        return np.hypot(self.knee, self.data)

    @cached_property
    def _at_data(self) -> Floats:
        return np.arcsinh(self.data / self.knee)

    def __call__(self, residuals: Floats) -> Floats:
        return self._stretch * (np.arcsinh((residuals + self.data) / self.knee) - self._at_data)

    def inverse(self, warped: Floats) -> Floats:
        return self.knee * np.sinh(np.clip(warped / self._stretch + self._at_data, -_MOST_LOG, _MOST_LOG)) - self.data

    def inverse_slope(self, residuals: Floats) -> Floats:
        """That of `inverse`, where it gives these residuals."""
        return np.sqrt(np.square(self.knee) + np.square(residuals + self.data)) / self._stretch

    def extended(self, count: int) -> "Warp":
        """With so many more columns, which it leaves as they are."""
        return Warp(np.pad(self.data, (0, count)), np.pad(self.knee, (0, count), constant_values=_NO_KNEE))
