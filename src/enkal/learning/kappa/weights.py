"""The weights that are learned, as a vector of logarithms within bounds."""

from collections.abc import Mapping
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from enkal.errors import InputError, positive_number
from enkal.linalg.backend import Floats
from enkal.optimizers.regularization.penalty import REST, Parts, Penalty
from enkal.problem.priors.prior import Prior

_RANGE = 1e6


class Weights:
    """Every positive weight that `initial` states is learned. `owned` marks, for each, its columns of `parts`."""

    def __init__(self, prior: Prior, initial: Any, bounds: Any) -> None:
        self._lone = isinstance(initial, Real)
        if self._lone:
            initial = {REST: positive_number("initial", initial)}
        if not isinstance(initial, Mapping | Penalty):
            raise InputError(f"initial must be a number, a dict of numbers or an ek.Penalty, not {initial!r}")
        self.penalty = initial if isinstance(initial, Penalty) else Penalty(initial)
        self.parts = Parts(self.penalty, prior)
        self.names = [name for name, weight in self.penalty.weights.items() if weight]
        if not self.names:
            raise InputError("every weight of initial is 0, and a weight of 0 is not learned")
        self._places = [self.parts.names.index(name) for name in self.names]
        self.owned = self.parts.owners == np.array(self._places)[:, None]
        if idle := [name for name, columns in zip(self.names, self.owned, strict=True) if not columns.any()]:
            raise InputError(f"the weight {idle[0]!r} applies to nothing. Leave it out")
        start = self.parts.weights[self._places]
        if not (bounds is None or (isinstance(bounds, tuple | list) and len(bounds) == 2)):
            raise InputError("bounds must be a pair (lower, upper), each a number, a dict of numbers or None")
        lower, upper = bounds or (None, None)
        lower, upper = self._edge("lower", lower, start / _RANGE), self._edge("upper", upper, start * _RANGE)
        for label, least, first, most in zip(self.labels, lower, start, upper, strict=True):
            if not (least <= first <= most and least < most):
                raise InputError(f"{label} starts at {first:g}, so its bounds cannot be {least:g} and {most:g}")
        self.start, self.lower, self.upper = np.log([start, lower, upper])

    def _edge(self, side: str, given: Any, default: Floats) -> Floats:
        named = given if isinstance(given, Mapping) else dict.fromkeys(self.names, given)
        if unknown := [name for name in named if name not in self.names]:
            raise InputError(f"the {side} bounds name {unknown}, but the weights that are learned are {self.names}")
        edges = (
            edge if named.get(name) is None else named[name] for name, edge in zip(self.names, default, strict=True)
        )
        return np.array([positive_number(f"the {side} bound of kappa", edge) for edge in edges])

    @property
    def labels(self) -> list[str]:
        return ["kappa"] if self._lone else [f"kappa[{name!r}]" for name in self.names]

    def kept(self, logs: Floats) -> Floats:
        return np.clip(logs, self.lower, self.upper)

    def of_columns(self, logs: Floats) -> Floats:
        """The weight on each column of `parts`, whether it is learned or fixed."""
        weights = self.parts.weights.copy()
        weights[self._places] = np.exp(logs)
        return weights[self.parts.owners]

    def as_given(self, items: list[Any]) -> Any:
        """An item for each weight: alone if `initial` was a number, and otherwise by name."""
        return items[0] if self._lone else dict(zip(self.names, items, strict=True))

    def regularization(self, logs: Floats) -> float | Penalty:
        """What `optimize` takes."""
        learned = self.as_given(np.exp(logs).tolist())
        return learned if self._lone else replace(self.penalty, weights={**self.penalty.weights, **learned})
