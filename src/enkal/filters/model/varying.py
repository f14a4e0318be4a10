"""Parts of a state-space model that change with time."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from enkal.errors import InputError


@dataclass(frozen=True, eq=False)
class Varying:
    """Stands for an argument of `StateSpace` that changes with time.

    `source` is a function of the time step, or a sequence with an entry for each. Time step 0 is that of the first
    observation, and `step` at time step t leads from t - 1 to t.
    """

    source: Callable[[int], Any] | Any

    def __post_init__(self) -> None:
        if not (callable(self.source) or (hasattr(self.source, "__len__") and hasattr(self.source, "__getitem__"))):
            raise InputError(f"Varying needs a function of the time step or a sequence, not {self.source!r}")


def at_time(name: str, value: Any, time: int) -> Any:
    if not isinstance(value, Varying):
        return value
    if callable(value.source):
        return value.source(time)
    if time >= len(value.source):
        raise InputError(f"{name} is given for only {len(value.source):,} time steps")
    return getattr(value.source, "iloc", value.source)[time]  # pandas would take it for a label
