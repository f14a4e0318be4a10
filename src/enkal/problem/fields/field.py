"""What every random field has."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

import numpy as np

from enkal.errors import InputError, whole_number
from enkal.linalg.backend import Floats, host_floats
from enkal.problem.priors.distributions import LARGEST_SCORE, Entry, distribution_entry, is_distribution


class Field(ABC):
    """A prior whose `size` standard normal scores make one array of `shape`, on the grid or points `where`."""

    shape: tuple[int, ...]
    size: int
    where: Any

    @abstractmethod
    def values(self, coordinates: Floats) -> Floats:
        """A new array (members, *shape) for scores (members, size)."""

    @abstractmethod
    def identity(self) -> Any:
        """Plain data that differ if the field does."""

    def inferred(self, coordinates: Floats) -> dict[str, Floats]:
        """The settings that are inferred with the field, one value for each member."""
        return {}

    def truncation_loss(self, coordinates: Floats) -> float:
        """The variance of the modes that are left out, as a multiple of these members' own."""
        return 0.0

    def draw(self, count: int, seed: int | np.random.Generator | None = None) -> Floats:
        """Independent realisations: (count, *shape)."""
        return self.values(np.random.default_rng(seed).standard_normal((whole_number("count", count, 1), self.size)))

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self.size:,} scores for values of shape {self.shape}>"


class Settings:
    """Named numbers, any of which may be a distribution. The unknown ones take a field's first `size` scores."""

    def __init__(self, given: Mapping[str, Any], *, least: float = -math.inf) -> None:
        self.known: dict[str, float] = {}
        self.unknown: dict[str, Entry] = {}
        for name, value in given.items():
            if is_distribution(value):
                self.unknown[name] = entry = distribution_entry(name, value)
                if entry.size != 1:
                    raise InputError(f"{name} must be a number or the distribution of one number")
                if self.lowest(name) < least:
                    raise InputError(f"the prior of {name} allows values under {least:g}. Try stats.lognorm or uniform")
                continue
            number = host_floats(name, value)
            if number.shape or not np.isfinite(number) or number < least:
                kind = "finite number" if least == -math.inf else f"finite number of at least {least:g}"
                raise InputError(f"{name} must be a {kind}, or a distribution, not {value!r}")
            self.known[name] = float(number)
        self.size = len(self.unknown)

    def at(self, coordinates: Floats) -> dict[str, Any]:
        """Each setting as a number, or as a column with a row for each member."""
        return self.known | {name: values[:, None] for name, values in self.inferred(coordinates).items()}

    def inferred(self, coordinates: Floats) -> dict[str, Floats]:
        entries = enumerate(self.unknown.items())
        return {name: entry.values(coordinates[:, [column]]).ravel() for column, (name, entry) in entries}

    def lowest(self, name: str) -> float:
        if name in self.known:
            return self.known[name]
        return self.unknown[name].values(np.array([[-LARGEST_SCORE]])).item()

    def identity(self) -> Any:
        return [self.known, {name: entry.identity() for name, entry in self.unknown.items()}]


def pointwise(name: str, value: Any, shape: tuple[int, ...]) -> Floats:
    """A checked copy of a number or of an array of the field's shape."""
    array = host_floats(name, value).copy()
    if array.shape not in ((), shape) or not np.isfinite(array).all():
        raise InputError(f"{name} must be a finite number or an array of shape {shape}; its shape is {array.shape}")
    return array
