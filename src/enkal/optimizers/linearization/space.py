"""The coordinates in which the default optimiser searches.

In normal scores the edge of a uniform prior lies at infinity, and the model's slopes vanish on the way there. A search
would creep towards an optimum on the edge for ever, and take any point near it for a minimum. So where the prior has no
weight, a score z that leads to such an edge is replaced by (Phi(z) - 1/2) / phi(0). That equals z to second order at
the median, is linear in a uniform parameter, and reaches the edge at a finite distance, where it meets a bound.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property, partial
from weakref import WeakKeyDictionary

import numpy as np
from scipy import sparse, special

from enkal.linalg.backend import Flags, Floats
from enkal.optimizers.starts import inside
from enkal.problem.layout import as_given
from enkal.problem.priors.distributions import Entry, Marginals
from enkal.problem.priors.prior import Prior
from enkal.problem.problem import Problem
from enkal.problem.region import Faces, Region

_EDGE = math.sqrt(math.pi / 2)
_EDGE_SCORE = 8.3  # its tail probability is under round-off, so its value is the edge's
_CLEAR_SCORE = 5.0  # up to it, a difference of scores still moves a value by much more than round-off
_TAIL_SCORES = np.array([3.0, 4.0, 5.0])
_LEVEL = 0.25  # the most by which the log of a density may change over those scores, if it stays finite at the edge


class Held(Region):
    """`region`, in which every move is at right angles to the `rows`."""

    def __init__(self, region: Region | None, rows: Floats) -> None:
        self._region, self._rows = region, rows

    def faces(self, point: Floats) -> Faces:
        none = self._rows[:0]
        faces = (
            self._region.faces(point) if self._region else Faces(sparse.csr_array(none), none[:, 0], none, none[:, 0])
        )
        gaps = np.r_[faces.gaps, np.zeros(len(self._rows))]
        return replace(faces, equal_rows=np.vstack([faces.equal_rows, self._rows]), gaps=gaps)

    def projected(self, points: Floats) -> Floats:
        return self._region.projected(points) if self._region else points


@dataclass(frozen=True, eq=False)
class SearchSpace:
    """`prior` and `region` take search coordinates for scores. `edges` marks each one's lower and upper edge."""

    prior: Prior
    region: Region | None
    edges: Flags | None = None

    @classmethod
    def of(cls, problem: Problem, regularization: object) -> "SearchSpace":
        if regularization == 0 and problem.prior not in _WITH_EDGES:
            _WITH_EDGES[problem.prior] = _with_edges(problem)
        return (_WITH_EDGES[problem.prior] if regularization == 0 else None) or cls(problem.prior, problem.region)

    def holding(self, axis: int) -> "SearchSpace":
        """The same, but that no descent moves this coordinate."""
        return replace(self, region=Held(self.region, np.eye(1, self.prior.dimension, axis)))

    @cached_property
    def is_fixed(self) -> bool:
        """Whether a descent has no direction left to move in."""
        if not isinstance(self.region, Held):
            return False
        centre = self.projected(np.zeros((1, self.prior.dimension)))[0]
        return bool(np.linalg.matrix_rank(self.region.faces(centre).equal_rows) == len(centre))

    def scores(self, coordinates: Floats) -> Floats:
        return coordinates if self.edges is None else _scores(coordinates, self.edges)

    def coordinates(self, scores: Floats) -> Floats:
        """The nearest that a descent may take."""
        if self.edges is not None:
            scores = np.where(_leads_to(self.edges, scores), _EDGE * special.erf(scores / math.sqrt(2)), scores)
        return self.projected(scores)

    def projected(self, coordinates: Floats) -> Floats:
        return coordinates if self.region is None else self.region.projected(coordinates)

    def drawn(self, problem: Problem, scores: Floats) -> Floats:
        """Draws of the prior's scores, as coordinates within any bounds and constraints."""
        return self.coordinates(inside(problem, scores))

    def slopes(self, problem: Problem, coordinates: Floats) -> Floats:
        """From the problem's `jacobian`: the change in the residuals, as a row for each coordinate."""
        if self.edges is None:
            return problem.slopes(coordinates)
        scores, changed = self.scores(coordinates), _leads_to(self.edges, coordinates)
        scores[changed] = np.clip(scores[changed], -_CLEAR_SCORE, _CLEAR_SCORE)
        return problem.slopes(scores) * np.exp(np.where(changed, scores**2 / 2, 0))[:, None]


_WITH_EDGES: WeakKeyDictionary[Prior, SearchSpace | None] = WeakKeyDictionary()
"""Finding the edges takes longer than a round's algebra, so it is done once for each prior."""


def without_edges(problem: Problem, scores: Floats) -> Floats:
    """With 0 for each score that leads to an edge. The prior's density stays finite there, so that is no tail."""
    edges = SearchSpace.of(problem, 0).edges
    return scores if edges is None else np.where(_leads_to(edges, scores), 0, scores)


def _with_edges(problem: Problem) -> SearchSpace | None:
    given = problem.prior
    entries: dict[str, Entry] = dict(given.entries)
    edges = np.zeros((2, given.dimension), bool)
    bounds = np.outer([-np.inf, np.inf], np.ones(given.layout.size))
    for key, entry in given.entries.items():
        if isinstance(entry, Marginals) and entry.continuous and (found := _edges_of(entry)).any():
            edges[:, given.scored.slices[key]], at = found, given.layout.slices[key]
            unlimited = np.multiply.outer([-np.inf, np.inf], np.ones(entry.shape))
            entries[key] = Marginals(key, partial(_values, entry, found), unlimited, None)
            ends = entries[key].values(np.outer([-_EDGE, _EDGE], np.ones(entry.size))).reshape(2, -1)
            bounds[:, at] = np.where(found, ends, bounds[:, at])
    if not edges.any():
        return None
    prior, (lower, upper) = Prior(as_given(entries)), given.bounds or bounds
    prior.bounds = np.maximum(lower, bounds[0]), np.minimum(upper, bounds[1])
    return SearchSpace(prior, Region(prior, problem.constraints), edges)


def _edges_of(entry: Marginals) -> Flags:
    """On which sides the support ends while the density is neither 0 nor infinite."""
    sides = []
    for side in (-1, 1):
        values = entry.values(np.outer(side * _TAIL_SCORES, np.ones(entry.size))).reshape(len(_TAIL_SCORES), -1)
        nearer, further = np.diff(values, axis=0) / np.diff(special.ndtr(-_TAIL_SCORES))[:, None]
        with np.errstate(all="ignore"):  # a value may no longer change out there
            sides.append(np.abs(np.log(further / nearer)) < _LEVEL)
    return np.array(sides)


def _leads_to(edges: Flags, coordinates: Floats) -> Flags:
    return np.where(coordinates < 0, edges[0], edges[1])


def _scores(coordinates: Floats, edges: Flags) -> Floats:
    tails = np.clip((_EDGE - np.abs(coordinates)) / (2 * _EDGE), special.ndtr(-_EDGE_SCORE), 0.5)
    return np.where(_leads_to(edges, coordinates), -np.sign(coordinates) * special.ndtri(tails), coordinates)


def _values(entry: Marginals, edges: Flags, coordinates: Floats) -> Floats:
    """They go on past an edge as a mirror image, so that central differences on it give the right slope."""
    rows = coordinates.reshape(-1, entry.size)
    within = np.clip(rows, np.where(edges[0], -_EDGE, -np.inf), np.where(edges[1], _EDGE, np.inf))
    values = entry.values(_scores(within, edges))
    if (within != rows).any():
        values += values - entry.values(_scores(2 * within - rows, edges))
    return values.reshape(coordinates.shape)
