"""How the state is represented: by its own values, or by the weights of a network."""

from collections.abc import Callable, Mapping
from numbers import Integral
from typing import Any

import numpy as np
from scipy import stats

from enkal.errors import InputError, whole_number
from enkal.linalg.backend import Floats, host_floats
from enkal.models.network import Network
from enkal.problem.layout import Values, as_given, by_name, entry_name
from enkal.problem.priors.distributions import Entry, is_distribution


class NetworkState:
    """A state that is a network's output at fixed points. The weights are found in place of its values.

    Args:
        network: `enkal.models.Network`, or any function of (weights, points). The weights come as one flat NumPy
            array. It may return a NumPy, PyTorch or JAX array, or a dict of them for a state of several fields.
        points: Passed to `network` as they are.
        weights: Their number, if they start as standard normal draws; a distribution to draw them from; or an array
            to start from. A `Network` knows its number.
        vectorized: Whether `network` takes the weights of all members at once, as rows. A `Network` always does.
    """

    def __init__(
        self, network: Callable[[Floats, Any], Any], points: Any, *, weights: Any = None, vectorized: bool = False
    ) -> None:
        if not callable(network):
            raise InputError(f"network must be a function of (weights, points), not a {type(network).__name__}")
        if weights is None and not isinstance(network, Network):
            raise InputError("give weights: their number, a distribution to draw them from, or an array to start from")
        weights = network.size if weights is None and isinstance(network, Network) else weights
        if isinstance(weights, Integral):
            weights = stats.norm(np.zeros(whole_number("weights", weights, 1)))
        self.network, self.points = network, points
        self.vectorized = bool(vectorized) or isinstance(network, Network)
        self.drawn = is_distribution(weights)
        self.guess = as_guess("weights", weights)

    def __call__(self, weights: Floats) -> dict[str, Floats]:
        """Each field of the state, with a row for each row of `weights`."""
        if not self.vectorized:
            each = [self._fields(row) for row in weights]
            return {key: np.stack([fields[key] for fields in each]) for key in each[0]}
        fields = self._fields(weights)
        for array in fields.values():
            if array.shape[:1] != (len(weights),):
                raise InputError(
                    f"network returned shape {array.shape} for {len(weights)} members. With vectorized=True the "
                    "members must lie along the first axis"
                )
        return fields

    def _fields(self, weights: Floats) -> dict[str, Floats]:
        returned = by_name("network's output", self.network(weights, self.points))
        return {key: host_floats(entry_name("network's output", key), value) for key, value in returned.items()}


def as_guess(name: str, given: Any) -> Values:
    """`given` as a prior. An array is its centre, and the array's largest value, or 1 if it is all zeros, its sd."""
    if isinstance(given, Mapping):
        return as_given({key: as_guess(entry_name(name, key), value) for key, value in by_name(name, given).items()})
    if is_distribution(given) or isinstance(given, Entry):
        return given
    array = host_floats(name, given)
    if isinstance(given, Integral) or not array.size or not np.isfinite(array).all():
        raise InputError(f"{name} must be a distribution or a finite array to start from, such as np.zeros(50)")
    return stats.norm(array, np.abs(array).max() or 1.0)
