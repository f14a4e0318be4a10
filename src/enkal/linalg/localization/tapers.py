"""Tapers: how much each datum may move each parameter."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import array_api_compat as compat
import numpy as np

from enkal.errors import InputError
from enkal.linalg.backend import BLOCK_SIZE, Array, Flags, Floats, Indices, blocks, host_floats, like, namespace
from enkal.linalg.localization.neighbours import gaspari_cohn, lengths, positions

_NARROWEST = 16


@dataclass(frozen=True, eq=False)
class DistanceTaper:
    """Localisation by distance, with the taper of Gaspari and Cohn (1999).

    Args:
        radius: The distance at which a datum stops counting. It is a number, one for each axis (None for no limit),
            or a matrix whose rows are the semi-axes of a tilted ellipse.
        data_coords: A position for each datum: (data,) or (data, axes).
        coords: A position for each parameter. `sample` and `optimize` take them from the prior if it has them.
        period: The length after which an axis wraps round, or one for each axis (None where it does not).
    """

    radius: Any
    data_coords: Any
    coords: Any = None
    period: Any = None

    def placed(self, parameters: int, data: int, observed: Indices, coords: Floats | None = None) -> "Taper":
        """`coords` serve if the taper has none. A row of NaN in them has no position, and every datum moves it."""
        if self.coords is not None:
            coords = positions("coords", self.coords, parameters)
        elif coords is None:
            raise InputError("DistanceTaper needs coords: a position for each parameter")
        places = positions("data_coords", self.data_coords, data, observed)
        axes = coords.shape[1]
        if places.shape[1] != axes:
            raise InputError(f"coords has {axes} axes, but data_coords has {places.shape[1]}")
        period, origin = lengths("period", self.period, axes), places.mean(axis=0)
        if np.asarray(self.radius, object).ndim < 2:
            scale = 1 / lengths("radius", self.radius, axes)
            period = np.multiply(period, scale, where=scale > 0, out=np.full(axes, np.inf))
            return _Distances(coords, origin, np.diag(scale), (places - origin) * scale, period)
        ellipse = host_floats("radius", self.radius)
        if ellipse.shape != (axes, axes) or not np.isfinite(ellipse).all() or np.linalg.matrix_rank(ellipse) < axes:
            raise InputError(f"a matrix for radius needs {axes} independent rows of {axes} numbers: the semi-axes")
        if np.isfinite(period).any():
            raise InputError("with a period, radius must be a number or one for each axis")
        metric = np.linalg.inv(ellipse)
        return _Distances(coords, origin, metric, (places - origin) @ metric, period)


class Tile(NamedTuple):
    """Some parameters, the data that move them, and the taper as (data, parameters), or 1."""

    columns: Indices
    data: Indices
    weights: Array


class Taper(ABC):
    @abstractmethod
    def on(self, block: slice) -> "Taper":
        """The taper of these parameters alone."""

    @abstractmethod
    def tiles(self, size: int, model: Array) -> Iterator[Tile]:
        """Tiles of about `size` weights like `model`, which hold each parameter once."""


@dataclass(frozen=True, eq=False)
class _Distances(Taper):
    """`(coords - origin) @ metric` is in units of the radius, as `places` and `period` are."""

    coords: Floats
    origin: Floats
    metric: Floats
    places: Floats
    period: Floats

    def on(self, block: slice) -> Taper:
        return _Distances(self.coords[block], self.origin, self.metric, self.places, self.period)

    def tiles(self, size: int, model: Array) -> Iterator[Tile]:
        """A k-d tree of the parameters, in which each box hands on only the data that are in its range."""
        points = self.metric.T @ (self.coords - self.origin).T
        nowhere, everything = np.isnan(points[0]), np.arange(len(self.places))
        unplaced = np.flatnonzero(nowhere)
        for block in blocks(len(unplaced), len(everything), size):
            yield Tile(unplaced[block], everything, 1.0)
        boxes = [] if nowhere.all() else [(np.flatnonzero(~nowhere), everything)]
        while boxes:
            columns, data = boxes.pop()
            inside = points.take(columns, axis=1)
            low, high = inside.min(axis=1), inside.max(axis=1)
            centre, half = (low + high) / 2, (high - low) / 2
            offsets = self.places[data] - centre
            gaps = [np.abs(_wrapped(along, period)) for along, period in zip(offsets.T, self.period, strict=True)]
            near = np.square(np.maximum(np.transpose(gaps) - half, 0)).sum(axis=1) < 1
            near = _padded(near, model)
            data = data[near]
            if len(columns) <= _NARROWEST or len(columns) * len(data) <= size:
                yield Tile(columns, data, self._weights(inside - centre[:, None], offsets[near].T, model))
            else:
                middle = len(columns) // 2
                columns = columns[np.argpartition(inside[half.argmax()], middle)]
                boxes += [(columns[middle:], data), (columns[:middle], data)]

    def _weights(self, points: Floats, places: Floats, model: Array) -> Array:
        squares: Array = None
        for here, there, period in zip(points, places, self.period.tolist(), strict=True):
            gap = _wrapped(like(there, model)[:, None] - like(here, model), period)
            gap *= gap
            squares = gap if squares is None else squares + gap
        return gaspari_cohn(namespace(model).sqrt(squares))


def _padded(wanted: Flags, model: Array) -> Indices:
    """Where `wanted` holds. JAX compiles anew for each shape, so it gets others too, up to a power of two."""
    count = int(wanted.sum())
    if count and compat.is_jax_array(model):
        count = 1 << (count - 1).bit_length()
    return np.argsort(~wanted, kind="stable")[:count]


def _wrapped(gap: Array, period: float) -> Array:
    return gap if period == np.inf else gap - period * namespace(gap).round(gap / period)


@dataclass(frozen=True, eq=False)
class _Given(Taper):
    """`source` is a matrix with a row for each of `rows`, or a function of an array of them."""

    source: Any
    rows: range
    data: int
    observed: Indices

    def on(self, block: slice) -> Taper:
        return _Given(
            self.source if callable(self.source) else self.source[block], self.rows[block], self.data, self.observed
        )

    def tiles(self, size: int, model: Array) -> Iterator[Tile]:
        for block in blocks(len(self.rows), self._across(), max(4 * size, _NARROWEST * self._across())):
            rows = self.rows[block]
            given = self.source(np.arange(rows.start, rows.stop)) if callable(self.source) else self.source[block]
            given = given.tocsr() if hasattr(given, "tocsr") else host_floats("localization", given)
            if given.shape != (len(rows), self.data):
                raise InputError(
                    f"localization gave shape {given.shape} for {len(rows):,} parameters and {self.data:,} data"
                )
            if isinstance(given, np.ndarray):
                yield self._tile(block, np.arange(len(self.observed)), given[:, self.observed], model)
            else:
                yield from self._sparse_tiles(block, given[:, self.observed], size, model)

    def _across(self) -> int:
        """The numbers that a row holds."""
        return max(1, self.source.nnz // max(1, len(self.rows))) if hasattr(self.source, "nnz") else self.data

    def _sparse_tiles(self, block: slice, given: Any, size: int, model: Array) -> Iterator[Tile]:
        """Halves the rows until the data that they use are few enough to be written out."""
        data, count = np.unique(given.indices), given.shape[0]
        if count <= _NARROWEST or count * len(data) <= 4 * size:
            yield self._tile(block, data, host_floats("localization", given[:, data].toarray()), model)
        else:
            middle = block.start + count // 2
            yield from self._sparse_tiles(slice(block.start, middle), given[: count // 2], size, model)
            yield from self._sparse_tiles(slice(middle, block.stop), given[count // 2 :], size, model)

    @staticmethod
    def _tile(block: slice, data: Indices, weights: Floats, model: Array) -> Tile:
        most = weights.max(axis=0)
        if not (weights.min(initial=0) >= 0 and most.max(initial=0) <= 1 + 1e-6):
            raise InputError("the weights of localization must lie from 0 to 1")
        used = _padded(most > 0, model)
        weights = weights if len(used) == len(data) and most.all() else weights[:, used]
        return Tile(np.arange(block.start, block.stop), data[used], like(weights.T, model))


def check_localization(value: Any, *words: str) -> None:
    known = value in words if isinstance(value, str) else callable(value) or hasattr(value, "shape")
    known = known and not isinstance(value, type)
    if not (known or value is None or isinstance(value, DistanceTaper)):
        raise InputError(
            f"localization must be {', '.join(map(repr, words))}, an ek.DistanceTaper, a matrix of weights "
            f"(parameters, data), a function that gives rows of one, or None; not {value!r:.60}"
        )


def taper_for(
    value: Any, parameters: int, data: int, observed: Indices, coords: Floats | None = None, *, check: bool = False
) -> Taper | None:
    """The taper that a user's `localization` states, or None if it is to be found from the members.

    A user's own weights are checked as they are used. With `check` they are all gone through beforehand.
    """
    if isinstance(value, str):
        return None
    if isinstance(value, DistanceTaper):
        return value.placed(parameters, data, observed, coords)
    if not callable(value) and tuple(value.shape) != (parameters, data):
        raise InputError(
            f"localization has shape {tuple(value.shape)}; it needs a row for each of {parameters:,} parameters "
            f"and a column for each of {data:,} data"
        )
    taper = _Given(value.tocsr() if hasattr(value, "tocsr") else value, range(parameters), data, observed)
    if check:
        deque(taper.tiles(BLOCK_SIZE, np.empty(0)), maxlen=0)
    return taper
