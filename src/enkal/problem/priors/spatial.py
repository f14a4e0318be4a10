"""A prior in coordinates that have positions, for localised methods.

Elsewhere a field moves by its modes, and wide `Draws` by the weights of their combination. Neither has a place, so
here both move by their values at each point.
"""

import math
from functools import cached_property
from typing import Any

import numpy as np

from enkal.linalg.backend import Floats, blocks
from enkal.linalg.storage.spill import copied, is_mapped, spilled
from enkal.problem.fields.derived import LogNormal
from enkal.problem.fields.gaussian import GaussianField
from enkal.problem.layout import Layout
from enkal.problem.priors.distributions import Entry, Marginals
from enkal.problem.priors.draws import Draws
from enkal.problem.priors.prior import Prior, centred_scores, coordinate_shapes

_FOR_MOMENTS = 100


def width(entry: Entry) -> int:
    """The number of values that an entry leaves free."""
    return math.prod(entry.shape) if isinstance(entry, Draws) else entry.size


class _Pointwise:
    """`Draws`, or a Gaussian field or its exponential, with a coordinate for each value."""

    def __init__(self, source: Draws | GaussianField, logarithm: bool) -> None:
        self._source, self._logarithm = source, logarithm
        self.shape, self.size = source.shape, math.prod(source.shape)

    @property
    def coords(self) -> Floats | None:
        return self._source.coords if isinstance(self._source, Draws) else self._source.points

    def initial(self, members: int, rng: np.random.Generator) -> Floats:
        source = self._source
        array = source.array if isinstance(source, Draws) else source.values(centred_scores(members, source.size, rng))
        return array.reshape(len(array), -1)

    def values(self, coordinates: Floats) -> Floats:
        source = self._source
        if isinstance(source, Draws):
            flat = copied(coordinates, source.array.dtype, to_file=is_mapped(source.array))
            if source.bounds is not None:
                np.clip(flat, *source.bounds, out=flat)
        else:
            flat = copied(coordinates, to_file=False)
            if self._logarithm:
                np.exp(np.clip(flat, -700, 700, out=flat), out=flat)
        return flat.reshape(-1, *self.shape)


def _in_space(entry: Entry, fewest: int) -> Any:
    if isinstance(entry, Draws):
        return _Pointwise(entry, False)
    field = entry.logarithm if isinstance(entry, LogNormal) else entry
    if isinstance(field, GaussianField) and not field.settings.size and field.size >= fewest:
        return _Pointwise(field, field is not entry)
    return entry


class SpatialPrior(Prior):
    """`prior` with its entries in their own order. Fields of under `fewest` modes go on moving by those."""

    def __init__(self, prior: Prior, fewest: int) -> None:
        self.entries = prior.entries
        self._movers = {key: _in_space(entry, fewest) for key, entry in prior.entries.items()}
        self.members, self.layout, self.bounds, self._draws = prior.members, prior.layout, None, {}
        self.scored = self._layout = Layout(coordinate_shapes(self._movers), "parameter")
        self.size = self._layout.size

    def initial(self, members: int, rng: np.random.Generator) -> Floats:
        parts = [
            entry.initial(members, rng) if isinstance(entry, _Pointwise) else centred_scores(members, entry.size, rng)
            for entry in self._movers.values()
        ]
        if len(parts) == 1:
            return parts[0]
        return np.concatenate(parts, axis=1, out=spilled((members, self.size), np.result_type(*parts)))

    @property
    def by_modes(self) -> list[str]:
        """The entries whose coordinates are not their values one by one."""
        kept = (_Pointwise, Marginals)
        return [key for key, entry in self._movers.items() if entry.size > 1 and not isinstance(entry, kept)]

    @cached_property
    def coords(self) -> Floats | None:
        """A position for each coordinate, NaN where it has none. None if none has, or if their axes differ."""
        known = {key: entry.coords for key, entry in self._movers.items() if isinstance(entry, _Pointwise)}
        axes = {coords.shape[1] for coords in known.values() if coords is not None}
        if len(axes) != 1:
            return None
        coords = np.full((self.size, axes.pop()), np.nan)
        for key, part in known.items():
            coords[self._layout.slices[key]] = np.nan if part is None else part
        return coords

    @cached_property
    def _moments(self) -> tuple[Floats, Floats]:
        """Each coordinate's mean and standard deviation, which is infinite if it does not vary."""
        mean, sd = np.zeros(self.size), np.ones(self.size)
        for key, entry in self._movers.items():
            if isinstance(entry, _Pointwise):
                draws, at = entry.initial(_FOR_MOMENTS, np.random.default_rng(0)), self._layout.slices[key]
                for block in blocks(entry.size, len(draws)):
                    offsets = draws[:, block].astype(float) - draws[0, block]
                    mean[at][block], sd[at][block] = draws[0, block] + offsets.mean(axis=0), offsets.std(axis=0, ddof=1)
        return mean, np.where(sd > 0, sd, np.inf)

    def scores(self, points: Floats) -> Floats:
        """Each coordinate in units of its own prior. They are correlated."""
        return (points - self._moments[0]) / self._moments[1]

    def tail_probability(self, scores: Floats) -> float:
        """The sum of squares of correlated scores shows nothing, so they are judged only one by one."""
        return 1.0

    def spread(self, points: Floats) -> float:
        """The members' root mean square standard deviation, as a share of the prior's."""
        sd, total = self._moments[1], 0.0
        for block in blocks(self.size, len(points)):
            anomalies = (points[:, block] - points[:, block].mean(axis=0)) / sd[block]
            total += float(np.vdot(anomalies, anomalies))
        return math.sqrt(total / (len(points) - 1) / max(int(np.isfinite(sd).sum()), 1))
