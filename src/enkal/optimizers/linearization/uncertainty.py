"""The standard errors of a fit, some of whose parameters may lie on a bound or have no effect."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import linalg

from enkal.linalg.backend import Floats
from enkal.optimizers.linearization.optimality import Optimality

ON_BOUND = 1e-9
"""The distance, in prior sds, within which a point touches a bound."""

_FLAT = 300.0  # a direction whose standard error is this many long moves does not change the outputs
_CLEAR = 2.0  # times its own error, which a slope must exceed to count
_LEAK = 1e-3  # of a quantity's whole slope; errors in the slopes can turn a flat direction by so much


@dataclass(frozen=True, eq=False)
class Uncertainty:
    """`root` is R with R'R the covariance, given the bounds that the fit touches, and its rows are orthogonal.

    It leaves out the directions in which nothing changes. A long move along each of those is a row of `flat`.
    """

    root: Floats
    flat: Floats

    @classmethod
    def of(cls, optimality: Optimality, noise: float) -> "Uncertainty":
        """`noise` is the sd of the weighted residuals."""
        local = optimality.local
        gains, mix = np.sqrt(local.squares.curvatures), np.eye(optimality.count)
        if local.faces is not None and (touched := local.faces.slack < ON_BOUND).any():
            free = linalg.null_space(local.faces.seen_from(local.axes)[touched]).T
            turn, gains, _ = np.linalg.svd(free * gains, full_matrices=False)
            mix = turn.T @ free
        errors = optimality.roughness * np.sqrt(len(local.model.residual) * mix**2 @ local.slope_errors)
        # Wide probes go on until they show a slope, so only narrow ones can mistake their errors for one.
        least = np.maximum(optimality.noise / (_FLAT * local.reach), 0 if optimality.sampled else _CLEAR * errors)
        seen = (gains > least) | bool(local.objective.regularization)
        axes = mix @ local.axes
        return cls(noise * axes[seen] / gains[seen, None], local.reach * axes[~seen])

    def errors(self, slopes: Floats | None = None) -> Floats:
        """Of each coordinate, or of quantities whose `slopes` in the coordinates are the columns of a matrix.

        It is infinite for one that a flat direction changes.
        """
        if slopes is None:
            return self.given(self.root, self.flat, np.ones(self.root.shape[1]))
        return self.given(self.root @ slopes, self.flat @ slopes, np.linalg.norm(slopes, axis=0))

    def given(self, along_root: Floats, along_flat: Floats, whole: Floats) -> Floats:
        """The same from each quantity's change along the rows of `root` and of `flat`, and its `whole` slope."""
        errors, reach = np.linalg.norm(along_root, axis=0), np.linalg.norm(self.flat[:1])
        return np.where(
            np.linalg.norm(along_flat, axis=0) > np.maximum(errors, _LEAK * reach * whole), math.inf, errors
        )
