"""Matérn fields whose correlation reaches further in one direction than in another."""

import math
from typing import Any

import numpy as np

from enkal.linalg.backend import Floats
from enkal.problem.fields.gaussian import Matern
from enkal.problem.fields.grid import Grid


class AnisotropicMatern(Matern):
    """A field that is isotropic once its coordinates have been turned and stretched.

    Args:
        points: Where its values lie: (*shape, axes).
        ratios: The length along each axis, as a multiple of `length`.
        angle: The degrees by which the first two axes are turned anticlockwise.
        is_grid: Whether the points are evenly spaced, with each axis of `shape` along an axis of space. Unless it is
            turned, such a field needs no stored basis, and can be far larger.
        settings: Those of `Matern`.
    """

    def __init__(self, points: Floats, ratios: Floats, angle: float, is_grid: bool, **settings: Any) -> None:
        shape, axes = points.shape[:-1], points.shape[-1]
        stretched = (points - points.reshape(-1, axes)[0]) @ _turn(angle, axes) / ratios
        if is_grid and not angle:
            far_corners = (stretched[tuple(-row)] for row in np.eye(len(shape), dtype=int))
            super().__init__(Grid(shape, [np.linalg.norm(corner) for corner in far_corners]), **settings)
        else:
            super().__init__(stretched.reshape(-1, axes), **settings)
        self.where, self.shape, self._anisotropy = points.reshape(-1, axes), shape, [ratios, angle]

    def identity(self) -> Any:
        return [super().identity(), list(self.shape), self._anisotropy]


def _turn(angle: float, axes: int) -> Floats:
    """Its columns are the turned axes."""
    turn, cos, sin = np.eye(axes), math.cos(math.radians(angle)), math.sin(math.radians(angle))
    if angle:
        turn[:2, :2] = [[cos, -sin], [sin, cos]]
    return turn
