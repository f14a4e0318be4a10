"""Where a best fit or a draw may lie, in normal scores: the set (4.1) of Weissmann (2020)."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from enkal.errors import InputError
from enkal.linalg.backend import Floats, Indices, blocks
from enkal.linalg.least_distance import shortest, shortest_with
from enkal.problem.fields.field import Field
from enkal.problem.layout import entry_name
from enkal.problem.priors.distributions import Marginals
from enkal.problem.priors.prior import Prior
from enkal.problem.priors.quantiles import CLOSED_FORMS

_ROUND_OFF = 1e-14
_LONGEST_MOVE = 2.0  # in scores; a quantile function can be far from linear beyond it
_TRIAL_DRAWS, _LEAST_MASS = 200_000, 1e-4  # of the prior. Those that are inside then number at least 20


@dataclass(frozen=True, eq=False)
class Faces:
    """The region as seen from one point: a move m needs `rows @ m <= slack` and `equal_rows @ m = gaps`.

    Each row has unit length, so `slack` is the distance to that face in scores.
    """

    rows: Any
    slack: Floats
    equal_rows: Floats
    gaps: Floats

    def along(self, moves: Floats) -> Floats:
        """The part of each move that keeps the equalities."""
        return moves - moves @ np.linalg.pinv(self.equal_rows) @ self.equal_rows if len(self.gaps) else moves

    def seen_from(self, root: Floats) -> Floats:
        """`rows @ root.T`, with zeros where a row of `root` runs along a face but for round-off."""
        approach = self.rows @ root.T
        return np.where(np.abs(approach) > 1e-12 * np.linalg.norm(root, axis=1), approach, 0)

    def allowed(self, move: Floats, root: Floats) -> Floats:
        """The allowed move `move + u @ root` with the shortest u. Both arguments must keep the equalities."""
        limits = np.maximum(self.slack, 0) - self.rows @ move
        change = None if limits.min(initial=0) >= 0 else shortest(self.seen_from(root), limits)
        return move if change is None else move + change @ root

    def room(self, moves: Floats) -> Floats:
        """How many times each of `moves` fits before it crosses a face."""
        approach = (self.rows @ moves.T).T
        towards = approach > 1e-9 * np.linalg.norm(moves, axis=1, keepdims=True)
        times = np.divide(np.maximum(self.slack, 0), approach, out=np.full(approach.shape, np.inf), where=towards)
        return times.min(axis=1, initial=np.inf)


class Region:
    """Bounds on independent parameters make a box in scores. All other limits are on sums of the values.

    Those sums are linear in the scores if the prior is Gaussian. Otherwise they are linearised point by point.
    """

    def __init__(self, prior: Prior, constraints: tuple[Floats, Floats, Floats]) -> None:
        self._prior = prior
        layout = prior.layout
        lower, upper = prior.bounds or (np.full(layout.size, -np.inf), np.full(layout.size, np.inf))
        self.lower, self.upper = np.full(prior.dimension, -np.inf), np.full(prior.dimension, np.inf)
        summed = np.isfinite(lower) | np.isfinite(upper)
        for key, entry in prior.entries.items():
            at = layout.slices[key]
            name = entry_name("prior", key)
            if summed[at].any() and isinstance(entry, Field):
                raise InputError(f"bounds cannot limit the random field {name}. Transform it instead")
            if isinstance(entry, Marginals):
                if not entry.continuous and (summed[at].any() or constraints[0][:, at].any()):
                    raise InputError(f"{name} is an angle or discrete, so only its prior can limit it")
                scores = prior.scored.slices[key]
                self.lower[scores], self.upper[scores] = entry.scores_around(lower[at], upper[at])
                summed[at] = False
        if (empty := np.flatnonzero(self.lower >= self.upper)).size:
            raise InputError(f"bounds of {prior.scored.label(int(empty[0]))} leave none of its prior's support")
        picked = sparse.eye_array(layout.size, format="csr")[np.flatnonzero(summed)]
        self._sums = sparse.vstack([picked, sparse.csr_array(constraints[0])], format="csr")
        self._least, self._most = np.r_[lower[summed], constraints[1]], np.r_[upper[summed], constraints[2]]
        self._coefficients = {key: self._sums[:, at].T for key, at in layout.slices.items() if self._sums[:, at].nnz}
        self._keys = list(self._coefficients)
        self._equal = self._least == self._most
        identity = sparse.eye_array(prior.dimension, format="csr")
        self._box_rows = sparse.vstack([-identity, identity], format="csr")[np.isfinite(np.r_[self.lower, self.upper])]
        self.is_box = not len(self._equal)
        inside = self._nearest(np.zeros(prior.dimension))
        if inside is None and prior.members and not len(constraints[0]):
            raise InputError(
                "no combination of the Draws keeps to the bounds. Give ek.Draws(array, bounds=...) instead"
            )
        if inside is None:
            raise InputError("the constraints are infeasible: no point meets them, the bounds and the prior's support")
        self._inside = inside
        if self._equal.any() and np.linalg.matrix_rank(self.faces(inside).equal_rows) == prior.dimension:
            raise InputError("the equality constraints fix every parameter, so there is nothing to fit")

    def faces(self, point: Floats) -> Faces:
        slack = np.r_[point - self.lower, self.upper - point]
        slack = slack[np.isfinite(slack)]
        if self.is_box:
            return Faces(self._box_rows, slack, np.empty((0, len(point))), np.empty(0))
        sums, round_off = self._sums_at(point)
        rows = (self._sums @ self._prior.derivative(point, self._keys)).toarray()
        lengths = np.linalg.norm(rows, axis=1)
        lengths[lengths == 0] = 1
        rows /= lengths[:, None]
        # Aiming a little inside leaves an inequality true whichever way the user's own sum is rounded.
        sides = np.r_[sums - self._least - 2 * round_off, self._most - sums - 2 * round_off] / np.tile(lengths, 2)
        kept = np.isfinite(sides) & ~np.tile(self._equal, 2)
        return Faces(
            sparse.vstack([self._box_rows, sparse.csr_array(np.vstack([-rows, rows])[kept])], format="csr"),
            np.r_[slack, sides[kept]],
            rows[self._equal],
            ((self._least - sums) / lengths)[self._equal],
        )

    def projected(self, points: Floats) -> Floats:
        """Each point that is outside, moved the shortest way onto the region: P of Weissmann (2020), 4.2."""
        if self.is_box:
            return np.clip(points, self.lower, self.upper)
        projected = np.empty_like(points)
        for row, point in enumerate(points):
            # Far out in a prior's tail the linearisation can fail. The point is then drawn towards one that is inside.
            tries = (self._nearest(self._inside + share * (point - self._inside)) for share in (1, 0.5, 0.1))
            projected[row] = next((found for found in tries if found is not None), self._inside)
        return projected

    def filled(self, draws: Floats) -> Floats:
        """Draws of the prior, moved strictly inside so that they keep a spread. In a box they are the prior's there."""
        boxed = np.isfinite(self.lower) | np.isfinite(self.upper)
        draws = draws.copy()
        draws[:, boxed] = CLOSED_FORMS["truncnorm"](draws[:, boxed], self.lower[boxed], self.upper[boxed])
        if self.is_box:
            return self.projected(draws)
        mean = draws.mean(axis=0)
        tries = (self._nearest(mean, margin) for margin in 0.3 * 0.25 ** np.arange(12))
        centre = next((found for found in tries if found is not None), self._inside)
        faces = self.faces(centre)
        moves = faces.along(draws - mean)
        return self.projected(centre + moves / (1 + 1 / np.maximum(faces.room(moves), 1e-300))[:, None])

    def require_volume(self) -> None:
        """Refuses a region in which a sampler could not start."""
        if self._equal.any():
            raise InputError(
                "an equality constraint leaves a posterior no volume. Work out one parameter from the others in the "
                "model, or use stats.dirichlet for fractions that sum to 1"
            )
        if self.mass < _LEAST_MASS:
            raise InputError(
                f"under {_LEAST_MASS:.2%} of the prior meets the constraints, which is too little to draw from. Move "
                "the prior towards them, or use ek.Ordered for values in order and stats.dirichlet for fractions"
            )

    def excess(self, points: Floats) -> Floats:
        """How far each point's worst sum lies past its limit, in units of its range under the prior, or 0."""
        return self._excess(points[:, self._limited])

    @cached_property
    def mass(self) -> float:
        """The share of the prior that keeps to the limits on sums."""
        return sum(map(len, self._accepted(_TRIAL_DRAWS, np.random.default_rng(0)))) / _TRIAL_DRAWS

    @property
    def mass_error(self) -> float:
        """The standard error of the logarithm of `mass`, which is counted among a finite number of draws."""
        return math.sqrt((1 - self.mass) / (self.mass * _TRIAL_DRAWS))

    def conditioned(self, draws: Floats, rng: np.random.Generator) -> Floats:
        """Draws of the prior, with those that break a limit on a sum drawn again until they keep to all."""
        draws, outside = draws.copy(), np.flatnonzero(self.excess(draws))
        while len(outside):
            found = np.vstack([*self._accepted(int(2 * len(outside) / self.mass), rng)])[: len(outside)]
            draws[np.ix_(outside[: len(found)], self._limited)] = found
            outside = outside[len(found) :]
        return draws

    @cached_property
    def _limited(self) -> Indices:
        """The scores that the limited sums depend on."""
        return np.r_[*(self._prior.scored.slices[key] for key in self._keys)]

    def _accepted(self, count: int, rng: np.random.Generator) -> Iterator[Floats]:
        """Those of `count` draws of the limited scores that keep to the limits, in blocks."""
        for rows in blocks(count, sum(math.prod(self._prior.entries[key].shape) for key in self._keys)):
            scores = rng.standard_normal((len(range(count)[rows]), len(self._limited)))
            yield scores[self._excess(scores) == 0]

    def _excess(self, scores: Floats) -> Floats:
        sums, first = np.zeros((len(scores), len(self._least))), 0
        for key, coefficients in self._coefficients.items():
            entry = self._prior.entries[key]
            values = entry.values(scores[:, first : first + entry.size])
            sums += values.reshape(len(scores), math.prod(entry.shape)) @ coefficients
            first += entry.size
        ranges = abs(self._sums) @ self._prior.scales
        return (np.maximum(self._least - sums, sums - self._most) / ranges).max(axis=1, initial=0)

    def _sums_at(self, point: Floats) -> tuple[Floats, Floats]:
        """The limited sums, and the round-off in each."""
        values = self._prior.flat(point[None])[0]
        return self._sums @ values, _ROUND_OFF * (abs(self._sums) @ (np.abs(values) + self._prior.scales))

    def _nearest(self, point: Floats, margin: float = 0.0) -> Floats | None:
        """A point near `point` that is about `margin` inside every face, by Newton's method, or None."""
        for attempt in range(60):
            point = np.clip(point, self.lower, self.upper)
            if self.is_box:
                return point
            sums, round_off = self._sums_at(point)
            if not np.isfinite(round_off).all():
                return None
            allowed = np.where(self._equal, round_off, -round_off)
            if (np.maximum(self._least - sums, sums - self._most) <= allowed).all() and (attempt or not margin):
                return point
            faces = self.faces(point)
            move = shortest_with(faces.rows.toarray(), faces.slack - margin, faces.equal_rows, faces.gaps)
            if move is None:
                return None
            point = point + move / max(1, np.abs(move).max() / (_LONGEST_MOVE * 1.5**attempt))
        return None
