"""The model's slopes at one point, and how it bends where that is known."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg

from enkal.linalg.backend import Floats
from enkal.problem.region import Faces

_ROUND_OFF = 1e-14  # of the longest move; a direction that the moves span by less was not measured
_INSIDE, _OUTSIDE = 1e-3, 0.9  # sines of a direction's angle from a subspace, if it lies in it and if it is missing


@dataclass(frozen=True, eq=False)
class LinearModel:
    """The residuals near `centre` are `residual + (basis @ move) @ slopes`.

    The rows of `basis` are orthonormal directions. The error in a row of `slopes` is that of one run over its entry
    in `lengths`, which is zero for a slope that was carried over from another point. `residual` is as accurate as the
    mean of `runs` runs. Where they are known, `bends` add the second-order term `(duals @ move)**2 @ bends`, less
    the change along any `curves` that the probes followed.
    """

    centre: Floats
    residual: Floats
    basis: Floats
    slopes: Floats
    lengths: Floats
    runs: float = 1.0
    duals: Floats | None = None
    bends: Floats | None = None
    curves: Floats | None = None

    @classmethod
    def fitted(
        cls, centre: Floats, residual: Floats, moves: Floats, changes: Floats, least: float = 0.0
    ) -> "LinearModel":
        """By regression, along directions longer than `least`. The rows of `changes` are equally accurate."""
        mix, lengths, basis = np.linalg.svd(moves, full_matrices=False)
        kept = lengths > max(least, _ROUND_OFF * lengths.max(initial=0))
        return cls(centre, residual, basis[kept], mix[:, kept].T @ changes / lengths[kept, None], lengths[kept])

    @classmethod
    def given(cls, centre: Floats, residual: Floats, slopes: Floats, faces: Faces | None) -> "LinearModel":
        """From exact slopes, a row for each coordinate. If they are not finite, it has no directions."""
        basis = np.eye(len(centre)) if faces is None or not len(faces.gaps) else linalg.null_space(faces.equal_rows).T
        if not np.isfinite(slopes).all():
            basis = basis[:0]
        return cls(centre, residual, basis, basis @ slopes, np.ones(len(basis)))

    def change(self, moves: Floats) -> Floats:
        return moves @ self.basis.T @ self.slopes

    def spans(self, move: Floats) -> bool:
        return bool(np.linalg.norm(move - move @ self.basis.T @ self.basis) <= _INSIDE * np.linalg.norm(move))

    def bend(self, move: Floats) -> Floats:
        if self.duals is None or self.bends is None:
            return np.zeros_like(self.residual)
        shares = (self.duals @ move) ** 2
        return shares @ self.bends - (0 if self.curves is None else self.change(shares @ self.curves))

    def predicted(self, point: Floats) -> Floats:
        return self.residual + self.change(point - self.centre) + self.bend(point - self.centre)

    def pooled(self, older: "LinearModel") -> "LinearModel":
        """Both measurements as one. `older` must be centred near enough for its slopes to hold here."""
        moves = np.vstack([model.lengths[:, None] * model.basis for model in (self, older)])
        changes = np.vstack([model.lengths[:, None] * model.slopes for model in (self, older)])
        runs = self.runs + older.runs
        residual = (self.runs * self.residual + older.runs * older.predicted(self.centre)) / runs
        both = self.fitted(self.centre, residual, moves, changes)
        return replace(both, runs=runs, duals=self.duals, bends=self.bends, curves=self.curves)

    def completed(self, other: "LinearModel") -> "LinearModel":
        """With the slopes of `other` along the directions that this one lacks."""
        if len(self.basis) >= len(other.basis):
            return self
        _, outside, axes = np.linalg.svd(other.basis - other.basis @ self.basis.T @ self.basis, full_matrices=False)
        missing = axes[outside > _OUTSIDE]
        return replace(
            self,
            basis=np.vstack([self.basis, missing]),
            slopes=np.vstack([self.slopes, other.change(missing)]),
            lengths=np.r_[self.lengths, np.zeros(len(missing))],
        )

    def through(self, point: Floats, residual: Floats) -> "LinearModel":
        """With the one bend that takes it through another run."""
        move = point - self.centre
        if not move @ move > 0:
            return self
        bend = residual - self.residual - self.change(move)
        return replace(self, duals=move[None] / (move @ move), bends=bend[None], curves=None)

    def carried(self, point: Floats, residual: Floats, other: "LinearModel | None" = None) -> "LinearModel":
        """Slopes for a run that was not probed: these, or those between these and `other`'s if it lies on the way."""
        model = self
        if other is not None and (way := other.centre - self.centre).any():
            share = float(np.clip((point - self.centre) @ way / (way @ way), 0, 1))
            overlap = other.basis @ self.basis.T
            difference = overlap @ self.slopes - overlap @ overlap.T @ other.slopes
            model = replace(other, slopes=other.slopes + (1 - share) * difference)
        return replace(model, centre=point, residual=residual, runs=1.0)
