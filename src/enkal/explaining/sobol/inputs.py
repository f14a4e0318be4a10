"""The independent groups of parameters among which variance is shared out, and the coordinates of the emulator."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import special

from enkal.errors import InputError, listing
from enkal.explaining.quantities import places, value_names
from enkal.linalg.backend import Floats, Indices
from enkal.problem.layout import UNNAMED, entry_name
from enkal.problem.priors.distributions import Marginals
from enkal.problem.priors.prior import Prior
from enkal.problem.problem import Problem
from enkal.samplers.emulated.method import MOST_PARAMETERS

_QUANTILES = 1000


def require_independence(problem: Problem) -> None:
    """Between the prior's entries, each of which must be few enough normal scores for an emulator."""
    prior = problem.prior
    if drawn := [entry_name("prior", key) for key in prior.entries if key not in prior.scored.shapes]:
        raise InputError(f"Sobol indices need distributions to draw from, but {listing(drawn, len(drawn))} is Draws")
    if problem.region is not None:
        limited = (problem.constraints[0] != 0).any(axis=0)
        for key, at in prior.layout.slices.items():
            if prior.bounds is not None and not isinstance(prior.entries[key], Marginals):
                limited[at] |= np.isfinite(prior.bounds[0][at]) | np.isfinite(prior.bounds[1][at])
        names = [entry_name("prior", key) for key, at in prior.layout.slices.items() if limited[at].any()]
        raise InputError(
            f"Sobol indices need independent priors, but constraints or bounds tie {listing(names, len(names))}. State "
            "the limits in one entry of the prior, as with ek.Ordered or stats.dirichlet, which then counts as a group"
        )
    if prior.size > MOST_PARAMETERS:
        largest = max(prior.entries, key=lambda key: prior.entries[key].size)
        raise InputError(
            f"Sobol indices need an emulator of the whole prior, which takes at most {MOST_PARAMETERS} unknowns. This "
            f"prior has {prior.size:,}, of which {entry_name('prior', largest)} has {prior.entries[largest].size:,}"
        )


def input_groups(prior: Prior, groups: Any, split: Any, labels: Mapping[str, str]) -> dict[str, Indices]:
    """The normal scores of each group: first the stated ones, and then what is left of each entry of the prior."""
    if not (groups is None or (isinstance(groups, Mapping) and all(isinstance(name, str) for name in groups))):
        raise InputError("groups must be a dict with a name for each group of parameters, such as {'soil': ['k', 's']}")
    layout, names = prior.layout, [labels.get(name, name) for name in value_names(prior.layout, "parameter")]
    found = {
        name: places(entry_name("groups", name), each, layout, "parameter", labels)
        for name, each in (groups or {}).items()
    }
    counts = np.bincount(np.concatenate([np.empty(0, np.intp), *found.values()]), minlength=layout.size)
    if counts.max() > 1:
        raise InputError(f"groups has {names[int(counts.argmax())]} twice")
    apart = places("split", split, layout, "parameter", labels) if split else np.empty(0, np.intp)
    for key, at in layout.slices.items():
        left = np.flatnonzero(counts[at] == 0) + at.start
        is_lone = key == UNNAMED and isinstance(prior.entries[key], Marginals)
        singly = left if is_lone else np.intersect1d(left, apart)
        own = {names[each]: np.array([each]) for each in singly.tolist()}
        if (rest := np.setdiff1d(left, singly)).size:
            own[(key or "parameter") if len(rest) == at.stop - at.start else f"rest of {key or 'parameter'}"] = rest
        if taken := own.keys() & found.keys():
            raise InputError(f"{taken.pop()!r} is the name of a group and of a parameter outside it. Rename the group")
        found |= own
    return {name: _scores_of(prior, values) for name, values in found.items()}


def _scores_of(prior: Prior, values: Indices) -> Indices:
    scores = []
    for key, at in prior.layout.slices.items():
        inside, own = values[(at.start <= values) & (values < at.stop)], prior.scored.slices[key]
        if isinstance(prior.entries[key], Marginals):
            scores.append(inside - at.start + own.start)
        elif len(inside) == at.stop - at.start:
            scores.append(np.arange(own.start, own.stop))
        elif len(inside):
            raise InputError(
                f"the values of {entry_name('prior', key)} depend on each other, so they have no indices of their own. "
                "Keep them in one group"
            )
    return np.concatenate(scores)


class Coordinates:
    """For each independent parameter: its value, its logarithm or its normal score, whichever has the lightest tails.

    A model is usually smoothest in those, and an emulator has least to extrapolate. They have mean 0 and sd 1.
    """

    def __init__(self, prior: Prior) -> None:
        self._prior = prior
        scores = special.ndtri((np.arange(_QUANTILES) + 0.5) / _QUANTILES)
        options = self._options(np.tile(scores[:, None], prior.size))
        with np.errstate(all="ignore"):
            means, sds = options.mean(axis=1), options.std(axis=1)
            kurtosis = np.mean(((options - means[:, None]) / sds[:, None]) ** 4, axis=1)
        # Rounded, so that a tie goes to the same option in any units.
        self._choice = np.nan_to_num(kurtosis, nan=np.inf).round(2).argmin(axis=0), np.arange(prior.size)
        self._mean, self._sd = means[self._choice], np.where(sds[self._choice] > 0, sds[self._choice], 1)

    def __call__(self, scores: Floats) -> Floats:
        return (self._options(scores)[self._choice[0], :, self._choice[1]].T - self._mean) / self._sd

    @np.errstate(all="ignore")
    def _options(self, scores: Floats) -> Floats:
        scores = self._prior.snapped(scores)
        values = scores.copy()
        for key, at in self._prior.scored.slices.items():
            if isinstance(entry := self._prior.entries[key], Marginals):
                values[:, at] = entry.values(scores[:, at]).reshape(len(scores), entry.size)
        return np.stack([scores, values, np.log(values)])
