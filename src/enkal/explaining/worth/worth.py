"""How each quantity would move and widen without each group of data."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from enkal.explaining.quantities import Arrays, typical
from enkal.linalg.backend import Flags, Floats

_LARGEST_MOVE, _LARGEST_RATIO = 0.75, 1.35
"""With all of the data, a stand-in for the model must give the result's mean and sd to within these. A few hundred
draws miss by a quarter as much by chance."""


@dataclass(frozen=True, eq=False)
class Worth:
    """What the posterior would be without one group of `data`. The dicts are by the names of the quantities.

    Attributes:
        moved: The change in the mean, in the sds of the posterior with all data.
        sd_ratio: The sd without the group, over the sd with it.
        rough: The quantities whose figures cannot be trusted, since the runs tell too little of the model out there.
    """

    data: int
    moved: dict[str, Floats]
    sd_ratio: dict[str, Floats]
    rough: list[str]


class Moments(NamedTuple):
    """Each quantity's mean and sd along a leading axis, and the names of those that are in doubt."""

    of: Arrays
    rough: set[str]


class StandIn(Protocol):
    """Gives posteriors without running the model. `basis` is a sentence on how."""

    basis: str
    result: Arrays
    """The moments of the result itself, on the same scale as the others."""
    with_all: Moments

    def without(self, dropped: Flags) -> Moments: ...


@np.errstate(all="ignore")
def worths(stand_in: StandIn, groups: dict[str, Flags], observed: Flags) -> dict[str, Worth]:
    """Each is measured from the stand-in's own posterior, so that its errors largely cancel."""
    whole = stand_in.with_all
    moved, ratios = _changes(stand_in.result, whole.of)
    unlike = {
        name
        for name in moved
        if typical(moved[name]) > _LARGEST_MOVE or typical(np.log(ratios[name] + 1e-300)) > np.log(_LARGEST_RATIO)
    }
    found = {}
    for group, dropped in groups.items():
        fewer = stand_in.without(dropped)
        rough = [name for name in whole.of if name in unlike | whole.rough | fewer.rough]
        found[group] = Worth(int(np.count_nonzero(dropped & observed)), *_changes(whole.of, fewer.of), rough)
    return found


def _changes(before: Arrays, after: Arrays) -> tuple[Arrays, Arrays]:
    sds = {name: np.where(before[name][1] > 0, before[name][1], np.nan) for name in after}
    moved = {name: np.asarray((each[0] - before[name][0]) / sds[name]) for name, each in after.items()}
    return moved, {name: np.asarray(each[1] / sds[name]) for name, each in after.items()}
