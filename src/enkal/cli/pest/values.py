"""From the arrays of a problem's prior to a value for each of PEST's parameters."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from enkal.formats.pest.parameters import Parameters
from enkal.linalg.backend import Floats, Indices


@dataclass(frozen=True, eq=False)
class Assignment:
    """`places` has the parameters' indices for each key, shaped like its values. The keys in `logarithms` hold
    decimal logarithms. Parameters that no key gives are at `held`, or follow their `parents` by their `ratios`.
    """

    places: dict[str, Indices]
    logarithms: frozenset[str]
    held: Floats
    parents: Indices
    ratios: Floats

    def values(self, given: Mapping[str, Any]) -> Floats:
        """Before scale and offset, for one member. A key that is left out keeps its initial values."""
        values = self.held.copy()
        for key in self.places.keys() & given.keys():
            values[self.places[key]] = 10.0 ** given[key] if key in self.logarithms else given[key]
        return values[self.parents] * self.ratios

    def identity(self) -> Any:
        """Without the initial values of the parameters that are given, which belong to the prior."""
        held = self.held.copy()
        for indices in self.places.values():
            held[indices] = 0
        return [self.places, sorted(self.logarithms), held, self.parents, self.ratios]


@dataclass(frozen=True, eq=False)
class Borrowed:
    """The parameters of a scenario's control file. Its adjustable ones take the values of their namesakes."""

    study: Assignment
    sources: Indices
    scenario: Assignment

    @classmethod
    def of(cls, study: Assignment, names: list[str], scenario: Parameters) -> "Borrowed":
        index = {name: at for at, name in enumerate(names)}
        shared = np.array([at for at in scenario.adjustable.tolist() if scenario.names[at] in index], int)
        own = Assignment({"shared": shared}, frozenset(), scenario.initial, scenario.parents, scenario.ratios)
        return cls(study, np.array([index[scenario.names[at]] for at in shared], int), own)

    def values(self, given: Mapping[str, Any]) -> Floats:
        return self.scenario.values({"shared": self.study.values(given)[self.sources]})

    def identity(self) -> Any:
        return [self.study.identity(), self.sources, self.scenario.identity()]
