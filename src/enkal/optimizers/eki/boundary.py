"""How the members of `EKI` keep to bounds and linear constraints (Weissmann 2020, chapter 4)."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from enkal.errors import positive_number
from enkal.linalg.backend import Floats
from enkal.problem.region import Faces, Region

_SHORT_OF = 0.99  # the share of the way to a face that a member behind a barrier may go at once


@dataclass(frozen=True)
class Barrier:
    """The log-barrier form (4.5): members stay strictly inside, and minimise iota Phi - sum(log(distance to a face)).

    `sharpness` is iota. With m faces, the misfit Phi ends within m / iota of its least (Remark 4.2.3). The barrier is
    preconditioned like the misfit, unlike in (4.13), since only then is that minimum a fixed point.
    """

    sharpness: float = 1e6

    def __post_init__(self) -> None:
        object.__setattr__(self, "sharpness", positive_number("sharpness", self.sharpness))


Boundary: TypeAlias = Literal["span", "project"] | Barrier


def restrained(
    region: Region | None, boundary: Boundary, before: Floats, moves: Floats, root: Floats, step: float
) -> Floats:
    """`before + moves`, kept inside, for moves that minimise `step` times Phi plus a penalty.

    `root` is R with R'R the inverse Hessian of that sum, so the minimum within the region is a projection in that
    metric. For a Kalman step R is the updated anomalies, and the members stay in their span (Albers et al. 2019).
    """
    if region is None:
        return before + moves
    if boundary != "project":
        moves = moves.copy()
        for row, point in enumerate(before):
            faces = region.faces(point)
            move, basis = faces.along(moves[row]), faces.along(root)
            if isinstance(boundary, Barrier):
                moves[row] = _behind_barrier(faces, move, basis, step / boundary.sharpness)
            else:
                moves[row] = faces.allowed(move, basis)
    return region.projected(before + moves)


def nudged(region: Region | None, boundary: Boundary, before: Floats, moves: Floats) -> Floats:
    """`before + moves`, kept inside, for moves that minimise nothing."""
    if region is None:
        return before + moves
    if isinstance(boundary, Barrier):
        rooms = [region.faces(point).room(move[None])[0] for point, move in zip(before, moves, strict=True)]
        moves = moves * np.minimum(1, 0.5 * np.array(rooms))[:, None]
    return region.projected(before + moves)


def _behind_barrier(faces: Faces, move: Floats, root: Floats, weight: float) -> Floats:
    """w @ root, where w minimises |w - free|^2 / 2 - weight sum(log(slack)) and `free` gives `move`.

    It is found by a primal-dual interior-point method, which lowers the weight to its value from one that is easy.
    """
    free = np.linalg.lstsq(root.T, move, rcond=1e-12)[0]
    rows, slack = faces.seen_from(root), np.maximum(faces.slack, 1e-14)
    found, gap = np.zeros(len(root)), max(weight, float(free @ free))
    forces = gap / slack
    for _ in range(200 if len(slack) else 0):
        aim = max(weight, 0.1 * float(forces @ slack) / len(slack))
        scale = np.sqrt(forces / slack)
        system = np.vstack([np.eye(len(root)), rows * scale[:, None]])
        change = np.linalg.lstsq(system, np.r_[free - found, -aim / slack / scale], rcond=0)[0]
        used = rows @ change
        pushed = (aim + forces * used) / slack - forces
        share = min(1.0, _SHORT_OF / max(float((used / slack).max()), float((-pushed / forces).max()), 1e-100))
        found, slack, forces = found + share * change, slack - share * used, forces + share * pushed
        if aim == weight and share == 1 and np.abs(used / slack).max() < 1e-4:
            break
    return (found if len(slack) else free) @ root
