"""The user's own starts, and choice of parameters to profile, checked and turned into coordinates."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from enkal.errors import InputError
from enkal.linalg.backend import Floats, host_floats
from enkal.problem.layout import by_name, entry_name
from enkal.problem.priors.distributions import Marginals
from enkal.problem.priors.inverse import entry_scores
from enkal.problem.problem import Problem

MOST_STARTS = 100_000
"""A hundred times what the largest published searches make."""

_MOST_PROFILED = 200  # each takes some ten descents of its own
_NEAR = 1e-6  # of a value's range under the prior; a start that is further outside is no matter of round-off


def as_lists(start: Any) -> Any:
    """A copy of `start` that can be compared, as a method's settings must."""
    if isinstance(start, Mapping):
        return {key: host_floats(entry_name("start", key), value).tolist() for key, value in start.items()}
    return [as_lists(each) for each in start] if _is_several(start) else host_floats("start", start).tolist()


def _is_several(start: Any) -> bool:
    return isinstance(start, list | tuple) and bool(start) and all(isinstance(each, Mapping) for each in start)


def start_scores(problem: Problem, start: Any) -> Floats:
    """A row for each point. `start` is shaped like the prior, perhaps with a leading axis, or is a list of such dicts.

    A name that is left out starts at its median, and what a result reports beside the parameters is passed over.
    """
    prior = problem.prior
    if _is_several(start):
        return np.vstack([start_scores(problem, each) for each in start])
    if prior.members:
        raise InputError("start cannot be given with a prior of Draws, which is known only within their span")
    named = by_name("start", start)
    settings = prior.field_settings(np.zeros((1, prior.size)))
    if unknown := named.keys() - prior.entries.keys() - problem.likelihood.unknowns.keys() - settings.keys():
        raise InputError(
            f"start must be shaped like the prior, whose names are {list(prior.entries)}, not {sorted(unknown)}"
        )
    arrays = {
        key: _with_leading_axis(key, named[key], prior.entries[key].shape) for key in prior.entries if key in named
    }
    if len(counts := {len(each) for each in arrays.values()} - {1}) > 1:
        raise InputError(f"the entries of start need leading axes of one length, not {sorted(counts)}")
    scores: Floats = np.zeros((max(counts, default=1), prior.size))
    for key, array in arrays.items():
        scores[:, prior.scored.slices[key]] = entry_scores(prior.entries[key], array)
    if problem.region is not None:
        scores = problem.region.projected(scores)
    found = by_name("prior", prior.values(scores))
    for key, array in arrays.items():
        entry, at = prior.entries[key], prior.layout.slices[key]
        if isinstance(entry, Marginals):  # a field begins at the nearest that its modes can give
            misses = np.abs(found[key] - entry.for_model(array)).reshape(len(scores), -1) > _NEAR * prior.scales[at]
            if misses.any():
                label = prior.layout.label(at.start + int(misses.any(axis=0).argmax()))
                raise InputError(f"the start of {label} lies outside its prior's support, a bound or a constraint")
    return scores


def _with_leading_axis(key: str, value: Any, shape: tuple[int, ...]) -> Floats:
    array = host_floats(name := entry_name("start", key), value)
    if shape not in (array.shape, array.shape[1:]) or not array.size or not np.isfinite(array).all():
        raise InputError(f"{name} must be finite and of shape {shape}, with a leading axis for several starts")
    return array.reshape(-1, *shape)


def profiled_axes(problem: Problem, profile: Any) -> list[int]:
    """The coordinates of the parameters that `profile` names, or for True of all that can have an interval."""
    prior = problem.prior
    usable = [key for key, each in prior.entries.items() if isinstance(each, Marginals)]
    axes = {key: list(range(prior.dimension))[prior.scored.slices[key]] for key in usable}
    if profile is True:
        chosen = [axis for each in axes.values() for axis in each]
    else:
        if sum(map(len, axes.values())) <= 10 * _MOST_PROFILED:
            axes |= {prior.scored.label(axis): [axis] for each in axes.values() for axis in each}
        if unknown := [name for name in profile if name not in axes]:
            raise InputError(
                f"profile names {unknown[0]!r}, but only parameters with independent priors can have an "
                f"interval: {usable}"
            )
        chosen = sorted({axis for name in profile for axis in axes[name]})
    if not 0 < len(chosen) <= _MOST_PROFILED:
        raise InputError(f"profile takes 1 to {_MOST_PROFILED} parameters with independent priors, not {len(chosen):,}")
    return chosen
