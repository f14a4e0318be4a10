"""Runs around a point that measure the model's slopes, how it bends, and how rough it is."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg

from enkal.linalg.backend import Flags, Floats, Indices
from enkal.optimizers.linearization.linear_model import LinearModel
from enkal.problem.region import Faces, Region

_LOPSIDED = 0.3  # with less room on one side than this share of the other's, both probes go to the other
_THIRD, _FOURTH, _FOURTH_IF_ONE_SIDED = 0.27, 0.43, 0.79  # uneven, so that no ripple keeps in step with the probes
_CLEAR_BEND = 2.0  # a bend's mean square, over what roughness alone would give it
_CLEAR_OFFSET = 9.0  # the same for a centre that its neighbours predict badly: three sds
_ROUND_OFF = 1e-9
_NEW_FACE = 1e-6  # the sine of the angle by which a face must differ from the others


@dataclass(frozen=True, eq=False)
class Stencil:
    """Probes on lines through a centre. Probe i lies at `offsets[i]` times row `owners[i]` of `lines`, plus its square
    times that row of `curves`. Curved lines follow a valley, and so can reach much further along it.

    One probe on a line gives a slope, two give the bend too, and four give the roughness too.
    """

    lines: Floats
    owners: Indices
    offsets: Floats
    curves: Floats

    @classmethod
    def along(cls, lines: Floats, counts: Indices, faces: Faces | None) -> "Stencil":
        """`counts` probes on each line: on both sides of the centre if there is room, and otherwise on one."""
        ahead, behind = (np.full(len(lines), np.inf) if faces is None else faces.room(side * lines) for side in (1, -1))
        ahead, behind = np.minimum(ahead, 1), np.minimum(behind, 1)
        first = np.where(ahead >= behind, ahead, -behind)
        second = np.where(
            np.minimum(ahead, behind) > _LOPSIDED * np.abs(first), np.where(first > 0, -behind, ahead), first / 2
        )
        fourth = np.where(first * second < 0, _FOURTH * second, _FOURTH_IF_ONE_SIDED * first)
        offsets = np.column_stack([first, second, _THIRD * first, fourth])
        owners, places = np.nonzero((np.arange(4) < counts[:, None]) & (first != 0)[:, None])
        return cls(lines, owners, offsets[owners, places], np.zeros_like(lines))

    def points(self, centre: Floats, region: Region | None) -> Floats:
        points = (
            centre
            + self.offsets[:, None] * self.lines[self.owners]
            + self.offsets[:, None] ** 2 * self.curves[self.owners]
        )
        return points if region is None else region.projected(points)

    def difference(self, line: int, order: int, ok: Flags) -> tuple[Indices, Floats] | None:
        """The probes and weights that give a line's Taylor coefficient of this order, or None if one has failed.

        The weights apply to differences from the centre. Orders 1 and 2 use the line's first two probes.
        """
        probes = np.flatnonzero(self.owners == line)[: max(order, 2)]
        if len(probes) < order or not ok[probes].all():
            return None
        return probes, np.linalg.inv(self.offsets[probes, None] ** np.arange(1, len(probes) + 1))[order - 1]

    def term(self, line: int, order: int, changes: Floats, ok: Flags) -> tuple[Floats, float] | None:
        """That coefficient of `changes`, and the factor by which it carries the roughness of one run."""
        if (found := self.difference(line, order, ok)) is None:
            return None
        probes, weights = found
        return weights @ changes[probes], float(np.hypot(np.linalg.norm(weights), weights.sum()))

    def model(
        self, centre: Floats, residual: Floats, moves: Floats, changes: Floats, ok: Flags, lines: int
    ) -> LinearModel:
        """From the first `lines` lines. `moves` are those that were really made, and `changes` are in the residuals."""
        both = np.hstack([moves, changes])
        terms = [term[0] / term[1] for line in range(lines) if (term := self.term(line, 1, both, ok))]
        rows = np.reshape(terms, (len(terms), both.shape[1]))
        return LinearModel.fitted(centre, residual, rows[:, : len(centre)], rows[:, len(centre) :])

    def refined(self, model: LinearModel, changes: Floats, ok: Flags, roughness: Floats, rerun: bool) -> LinearModel:
        """`model` with the bends that stand out from the `roughness` of each residual, and a smoother residual.

        The last line's probes predict the centre. Its own run adds to that, unless it is a `rerun`.
        """
        last = len(self.lines) - 1
        bends = np.zeros((last, changes.shape[1]))
        for line in range(last):
            term = self.term(line, 2, changes, ok)
            if term and np.mean((term[0] / roughness) ** 2) > _CLEAR_BEND * term[1] ** 2:
                bends[line] = term[0]
        model = replace(
            model,
            duals=np.linalg.pinv(self.lines[:last]).T,
            bends=bends,
            curves=self.curves[:last],
            runs=float(not rerun),
        )
        if found := self.difference(last, 4, ok):
            probes, weights = found[0], found[1] / found[1].sum()
            offset, runs = weights @ changes[probes], 1 / float(weights @ weights)
            if np.mean((offset / roughness) ** 2) < _CLEAR_OFFSET * (1 + 1 / runs):
                residual = model.residual + offset * runs / (runs + model.runs)
                return replace(model, residual=residual, runs=runs + model.runs)
        return model


def clear_of(faces: Faces, lines: Floats) -> tuple[Floats, Floats]:
    """Directions that span the same space as `lines`, and have room beside the faces that `lines` would cross.

    Returns the directions that each lead away from one such face, and an orthonormal basis of those along all.
    """
    span = linalg.orth(faces.along(lines / np.linalg.norm(lines, axis=1, keepdims=True)).T, _ROUND_OFF).T
    near = np.flatnonzero(faces.slack < np.abs(faces.rows @ lines.T).max(axis=1, initial=0) / 2)
    normals, free = [], span
    for face in near[np.argsort(faces.slack[near], kind="stable")]:
        row = faces.rows[[face]].toarray()[0]
        if np.linalg.norm(across := free @ row) > _NEW_FACE:
            normals.append(span @ row)
            free = np.linalg.qr(across[:, None], mode="complete")[0][:, 1:].T @ free
    away = -np.linalg.pinv(np.reshape(normals, (len(normals), len(span)))).T @ span
    return away / np.linalg.norm(away, axis=1, keepdims=True), free
