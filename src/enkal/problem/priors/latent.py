"""The Gaussian values that lie behind a prior's parameters, as a linear map of its scores.

A field's scores are weights of waves, each of which reaches everywhere. What a model's output depends on is easier to
see point by point, in the field's values. So is which of them are neighbours.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from scipy import sparse, spatial

from enkal.linalg.backend import Floats, Indices, blocks
from enkal.linalg.regression import principal_axes
from enkal.problem.fields.coarse import CoarseField
from enkal.problem.fields.derived import LevelSet, LogNormal
from enkal.problem.fields.gaussian import GaussianField
from enkal.problem.fields.grid import Grid
from enkal.problem.priors.distributions import Correlated, Entry
from enkal.problem.priors.draws import Draws
from enkal.problem.priors.fitted import FittedPrior
from enkal.problem.priors.prior import Prior

_MODES = 128
"""Leading modes of each correlated part. A model's curvature in later ones is too slight to learn from its runs."""

_COARSE_POINTS = 2**13
"""Of a field's coarser grid. The sampler's time grows in proportion."""

_MOSTLY = 0.9
"""The share of a part's variance that its `directions` hold. The rest has under a third of its sd."""

_PROBES = 16
_BLOCK = 2**22
_RELATED = 0.5
"""Values with no positions are neighbours only if their correlation exceeds this."""


@dataclass(frozen=True, eq=False)
class Part:
    """`size` scores and the `width` values that `forward` makes of them. With no `forward`, they are the values."""

    size: int
    width: int
    forward: Callable[[Floats], Floats] | None = None
    backward: Callable[[Floats], Floats] | None = None
    neighbours: Any = None
    """A sparse matrix whose rows average over each value's neighbourhood."""
    variances: Floats | None = None
    """What each of all the part's scores adds to the values' variance, if they differ."""
    kept: Indices | None = None
    """Which of all its scores `forward` takes, if only some."""

    @property
    def all_variances(self) -> Floats:
        return np.ones(self.size) if self.variances is None else self.variances

    @property
    def resolved(self) -> Indices:
        return np.arange(self.size) if self.kept is None else self.kept


class Latent:
    """x = R z, for a prior's scores z. Each value in x has a prior sd of about 1.

    A distribution's value is its normal score, and a field's is its Gaussian field at one point. If it is `coarse`,
    large fields have only their long waves, on coarser grids, and z is only the scores that are `resolved`.
    """

    def __init__(self, prior: Prior, coarse: bool = False) -> None:
        entries = [entry for entry in prior.entries.values() if not isinstance(entry, Draws)]
        self._parts = [part for entry in entries for part in _parts(entry, coarse)]
        if isinstance(prior, FittedPrior):
            self._parts.append(_of_root(prior.root))
        self._scores = _slices([part.size for part in self._parts])
        self.parts = _slices([part.width for part in self._parts])
        """Where each part's values lie."""
        self.size, self.width = self._scores[-1].stop, self.parts[-1].stop
        places = _slices([len(part.all_variances) for part in self._parts])
        kept = np.concatenate([at.start + part.resolved for at, part in zip(places, self._parts, strict=True)])
        self.all_scores = places[-1].stop
        self.resolved: Indices | slice = kept if any(part.kept is not None for part in self._parts) else slice(None)
        """Where z lies among all the prior's scores."""

    @property
    def lost(self) -> float:
        """The largest share of a part's variance that is not resolved."""
        return max(1 - part.all_variances[part.resolved].sum() / part.all_variances.sum() for part in self._parts)

    @property
    def directions(self) -> int:
        """How many scores it takes to hold most of the variance of every part."""
        held = (np.cumsum(np.sort(part.all_variances)[::-1]) for part in self._parts)
        return sum(int(np.searchsorted(each, _MOSTLY * each[-1])) + 1 for each in held)

    def values(self, scores: Floats) -> Floats:
        values = np.empty((len(scores), self.width), scores.dtype)
        for part, source, target in zip(self._parts, self._scores, self.parts, strict=True):
            for rows in blocks(len(scores), part.size, _BLOCK):
                values[rows, target] = part.forward(scores[rows, source]) if part.forward else scores[rows, source]
        return values

    def pull(self, gradients: Floats) -> Floats:
        """R' times each row: a gradient in the values as one in the scores."""
        pulled = np.empty((len(gradients), self.size), gradients.dtype)
        for part, target, source in zip(self._parts, self._scores, self.parts, strict=True):
            pulled[:, target] = part.backward(gradients[:, source]) if part.backward else gradients[:, source]
        return pulled

    @cached_property
    def neighbours(self) -> Any:
        """A sparse matrix whose rows average over each value's neighbourhood, which may be that value alone."""
        each = [sparse.eye_array(part.width) if part.neighbours is None else part.neighbours for part in self._parts]
        return sparse.block_diag(each, format="csr").astype(np.float32)

    @cached_property
    def modes(self) -> Any:
        """Sparse rows that take the values to unrelated standard normal mode scores.

        A correlated part has its leading modes, and any other part has its values themselves.
        """
        each = [_leading_modes(part) if part.forward else sparse.eye_array(part.size) for part in self._parts]
        return sparse.block_diag(each, format="csr")

    @cached_property
    def mode_variances(self) -> Floats:
        """The variance of the values along each mode."""
        return 1 / self.modes.power(2).sum(axis=1)


_KNOWN: WeakKeyDictionary[Prior, dict[bool, Latent]] = WeakKeyDictionary()


def latent_of(prior: Prior, *, coarse: bool = False) -> Latent:
    """It is remembered for as long as the prior lives, since its modes are slow to find."""
    known = _KNOWN.setdefault(prior, {})
    if coarse not in known:
        known[coarse] = Latent(prior, coarse)
    return known[coarse]


def _slices(sizes: list[int]) -> list[slice]:
    return [slice(stop - size, stop) for size, stop in zip(sizes, np.cumsum(sizes).tolist(), strict=True)]


def _parts(entry: Entry, coarse: bool) -> Iterator[Part]:
    if isinstance(entry, LogNormal):
        yield from _parts(entry.logarithm, coarse)
    elif isinstance(entry, LevelSet):
        yield from _unrelated(entry.size - sum(field.size for field in entry.fields))
        for field in entry.fields:
            yield from _parts(field, coarse)
    elif isinstance(entry, GaussianField):
        yield from _unrelated(entry.settings.size)
        yield _of_field(entry, coarse)
    elif isinstance(entry, Correlated):
        root = entry.anomalies(np.eye(entry.size))
        sd = np.linalg.norm(root, axis=0)
        yield _of_root(root / np.where(sd > 0, sd, 1))
    else:
        yield from _unrelated(entry.size)


def _unrelated(size: int) -> list[Part]:
    return [Part(size, size)] if size else []


def _of_field(field: GaussianField, coarse: bool) -> Part:
    if coarse and (coarser := field.coarsened(_COARSE_POINTS)):
        part = _of_anomalies(coarser, len(coarser.kept), _on_grid(coarser.shape))
        return replace(part, variances=field.term_variances(), kept=coarser.kept)
    neighbours = _on_grid(field.shape) if isinstance(field.where, Grid) else _nearest(field.points)
    return replace(_of_anomalies(field, field.size - field.settings.size, neighbours), variances=field.term_variances())


def _of_anomalies(field: GaussianField | CoarseField, size: int, neighbours: Any) -> Part:
    probes = field.anomalies(np.random.default_rng(0).standard_normal((_PROBES, size)))
    sd = float(np.sqrt(np.mean(probes**2))) or 1.0
    return Part(
        size,
        probes.shape[1],
        lambda scores: field.anomalies(scores) / sd,
        lambda gradients: field.anomalies_transposed(gradients / sd),
        neighbours,
    )


def _on_grid(shape: tuple[int, ...]) -> Any:
    """Each point with the ring around it, weighted 1, 2, 1 along every axis."""
    weights = sparse.eye_array(1)
    for side in shape:
        weights = sparse.kron(weights, sparse.diags_array([1.0, 2.0, 1.0], offsets=[-1, 0, 1], shape=(side, side)))
    return _averaging(weights)


def _nearest(points: Floats) -> Any:
    """As many neighbours as a grid of that dimension would give."""
    count = min(3 ** points.shape[1], len(points))
    nearest = spatial.KDTree(points).query(points, count)[1].ravel()
    rows = np.repeat(np.arange(len(points)), count)
    return _averaging(sparse.coo_array((np.ones(len(rows)), (rows, nearest)), shape=(len(points),) * 2))


def _of_root(root: Floats, count: int = 9) -> Part:
    """For correlations root' root. The neighbours of a value are the `count` that are most correlated with it."""
    size, width = root.shape
    single, related = root.astype(np.float32), []
    for rows in blocks(width, width, _BLOCK):
        correlations = np.abs(single[:, rows].T @ single) + np.eye(rows.stop - rows.start, width, rows.start)
        least = np.partition(correlations, -min(count, width), axis=1)[:, -min(count, width), None]
        related.append(sparse.csr_array(correlations >= np.maximum(least, _RELATED), dtype=float))

    def matching(rows: Floats) -> Floats:
        return single if rows.dtype == single.dtype else root

    neighbours = _averaging(sparse.vstack(related))
    return Part(size, width, lambda scores: scores @ matching(scores), lambda rows: rows @ matching(rows).T, neighbours)


def _averaging(weights: Any) -> Any:
    return sparse.diags_array(1 / weights.sum(axis=1)) @ weights


def _leading_modes(part: Part, passes: int = 2) -> Any:
    """The leading eigenvectors of R R' over their sds, by subspace iteration (Halko, Martinsson and Tropp 2011)."""
    assert part.forward is not None
    assert part.backward is not None
    axes = np.random.default_rng(0).standard_normal((min(_MODES + _PROBES, part.size), part.size))
    for _ in range(passes):
        axes = np.linalg.qr(part.backward(part.forward(axes)).T)[0].T
    variances, shapes = principal_axes(part.forward(axes))
    return sparse.csr_array(shapes[:_MODES] / np.sqrt(variances[:_MODES, None]))
