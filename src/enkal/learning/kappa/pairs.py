"""Training pairs of truth and data, checked and laid flat."""

from collections.abc import Iterable, Iterator, Mapping, Sized
from dataclasses import dataclass
from typing import Any

import numpy as np

from enkal.errors import InputError
from enkal.linalg.backend import Floats, Indices, host_floats
from enkal.problem.layout import UNNAMED, Layout, by_name, entry_name
from enkal.problem.outputs import same_but_for_ones
from enkal.problem.priors.distributions import Marginals
from enkal.problem.priors.prior import Prior
from enkal.problem.problem import Problem

_MOST_PAIRS, _MOST_NUMBERS = 10**6, 2**29
_ROUNDING = 1e-6  # of a truth that was kept in single precision
_EMPTY = "there are no pairs to learn from. An iterator is empty once it has been used"


@dataclass(frozen=True, eq=False)
class Pairs:
    """A row for each pair. `places` are their positions in the training set."""

    truths: Floats
    data: Floats
    places: Indices

    def __len__(self) -> int:
        return len(self.places)

    def __getitem__(self, rows: slice | Indices) -> "Pairs":
        return Pairs(self.truths[rows], self.data[rows], self.places[rows])


def joined(parts: Iterable[Pairs]) -> Pairs:
    return Pairs(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))


def with_data(problem: Problem, data: Floats) -> Problem:
    """The problem of fitting another row of data, with the same noise. It has no model, so it is for ask and tell."""
    other = problem.with_data(problem.observations.layout.split(data))
    other.forward = None
    return other


class TrainingSet:
    """An iterator is read only as far as it is used. Anything else is checked at once, before any model run.

    `ruled_out` has the places of the pairs read so far whose truths lie outside the prior's support or the bounds.
    """

    def __init__(self, problem: Problem, pairs: Any, data: Any) -> None:
        self._layouts = {"truth": problem.prior.layout, "data": problem.observations.layout}
        self._whole: Pairs | None = None
        self._lower, self._upper = _limits(problem.prior)
        self.ruled_out: list[int] = []
        if data is not None:
            self._whole = self._stacked(pairs, data)
        elif isinstance(pairs, Iterable) and not isinstance(pairs, Mapping | str):
            self._stream = (self._one(place, pair) for place, pair in enumerate(pairs))
            if isinstance(pairs, Sized):
                self.whole()
        else:
            raise InputError(
                f"pairs is a {type(pairs).__name__}. Give an iterable of (truth, data), or all truths and then all data"
            )

    def __iter__(self) -> Iterator[Pairs]:
        if self._whole is not None:
            yield from (self._whole[row : row + 1] for row in range(len(self._whole)))
            return
        if (first := next(self._stream, None)) is None:
            raise InputError(_EMPTY)
        yield first
        yield from self._stream

    def whole(self) -> Pairs:
        if self._whole is None:
            most = min(_MOST_PAIRS, _MOST_NUMBERS // sum(layout.size for layout in self._layouts.values()))
            read: list[Pairs] = []
            for pair in self:
                if len(read) == most:
                    raise InputError(f"there are over {most:,} pairs. Give an iterator of them to ek.Online()")
                read.append(pair)
            self._whole = joined(read)
        return self._whole

    def _one(self, place: int, pair: Any) -> Pairs:
        if not (isinstance(pair, tuple | list | np.ndarray) and np.iterable(pair) and len(pair) == 2):
            raise InputError(
                f"pair {place} is not a (truth, data). To give all truths and all data, pass them as two arguments"
            )
        kinds = zip(self._layouts.items(), pair, strict=True)
        truth, data = (_rows(f"pair {place}'s {kind}", given, layout, None) for (kind, layout), given in kinds)
        return self._checked(Pairs(truth.copy(), data.copy(), np.array([place])))

    def _stacked(self, truths: Any, data: Any) -> Pairs:
        first = next(iter(by_name("truths", truths).values()))
        if not (isinstance(first, Sized) and np.iterable(first)):
            raise InputError("with data given apart, the truths must be shaped like the prior, with a leading axis")
        if not (count := len(first)):
            raise InputError(_EMPTY)
        kinds = zip(("truths", "data"), (truths, data), self._layouts.values(), strict=True)
        flat_truths, flat_data = (_rows(name, given, layout, count) for name, given, layout in kinds)
        return self._checked(Pairs(flat_truths, flat_data, np.arange(count)))

    def _checked(self, pairs: Pairs) -> Pairs:
        for fault, rows in {
            "truth holds NaN or infinity": ~np.isfinite(pairs.truths).all(axis=1),
            "data hold infinity. Mark a value that was not observed with NaN": np.isinf(pairs.data).any(axis=1),
            "data are all NaN": np.isnan(pairs.data).all(axis=1),
        }.items():
            if rows.any():
                raise InputError(f"pair {pairs.places[rows][0]}'s {fault}")
        outside = (pairs.truths < self._lower) | (pairs.truths > self._upper)
        self.ruled_out += pairs.places[outside.any(axis=1)].tolist()
        return pairs


def _limits(prior: Prior) -> tuple[Floats, Floats]:
    """Just outside the values that the bounds and the prior's distributions allow, so that an edge itself is within."""
    lower, upper = np.outer([-np.inf, np.inf], np.ones(prior.layout.size))
    for key, at in prior.layout.slices.items():
        if isinstance(entry := prior.entries[key], Marginals):
            lower[at], upper[at] = entry._lower.ravel(), entry._upper.ravel()
    if prior.bounds is not None:
        lower, upper = np.maximum(lower, prior.bounds[0]), np.minimum(upper, prior.bounds[1])
    with np.errstate(over="ignore"):
        return lower - _ROUNDING * np.abs(lower) - 1e-300, upper + _ROUNDING * np.abs(upper) + 1e-300


def _rows(name: str, given: Any, layout: Layout, count: int | None) -> Floats:
    """From one value shaped like `layout`, or from `count` of them along a leading axis or in a list of dicts."""
    if count and isinstance(given, list | tuple) and len(given) == count and isinstance(given[0], Mapping):
        return np.vstack([_rows(f"{name}[{row}]", each, layout, None) for row, each in enumerate(given)])
    named = by_name(name, given)
    if layout.shapes.keys() - named.keys():
        found, wanted = (
            "one array" if UNNAMED in keys else f"a dict of {list(keys)}" for keys in (named, layout.shapes)
        )
        raise InputError(f"{name} is {found}, but the problem has {wanted}")
    pieces = []
    for key, shape in layout.shapes.items():
        array, expected = host_floats(entry_name(name, key), named[key]), (count, *shape) if count else shape
        if not same_but_for_ones(array.shape, expected):
            raise InputError(f"{entry_name(name, key)} has shape {array.shape}, but {expected} is expected")
        pieces.append(array.reshape(count or 1, -1))
    return pieces[0] if len(pieces) == 1 else np.hstack(pieces)
