"""From parameter values back to their normal scores, for a density in the user's units."""

import numpy as np

from enkal.errors import InputError
from enkal.linalg.backend import Floats, host_floats
from enkal.problem.layout import Values, by_name, entry_name
from enkal.problem.priors.distributions import LARGEST_SCORE, Correlated, Entry, Marginals
from enkal.problem.priors.prior import Prior
from enkal.samplers.gradients import entry_slopes, marginal_slopes


def scores_of(prior: Prior, values: Values) -> tuple[Floats, Floats]:
    """The scores of values that have a leading axis, and log |d scores / d values|: minus infinity off the support."""
    named = by_name("values", values)
    if missing := [key for key in prior.entries if key not in named]:
        raise InputError(f"values must be shaped like the prior, but {entry_name('prior', missing[0])} has none")
    parts = []
    for key, entry in prior.entries.items():
        name = entry_name("values", key)
        array = host_floats(name, named[key])
        if array.ndim == 0 or array.shape[1:] != entry.shape or not np.isfinite(array).all():
            raise InputError(f"{name} must be finite, with a leading axis and then the shape {entry.shape}")
        parts.append(_inverted(entry_name("prior", key), entry, array.reshape(len(array), -1)))
    if len({len(scores) for scores, _ in parts}) > 1:
        raise InputError("all entries of values need leading axes of the same length")
    return np.hstack([scores for scores, _ in parts]), np.sum([slopes for _, slopes in parts], axis=0)


def _inverted(name: str, entry: Entry, values: Floats) -> tuple[Floats, Floats]:
    if isinstance(entry, Marginals) and entry.continuous:
        scores = entry.scores(values.reshape(-1, *entry.shape))
        slopes = marginal_slopes(entry, scores)
        inside = (np.abs(scores) < LARGEST_SCORE - 1e-6) & (slopes > 0)
        return scores, np.where(inside, -np.log(np.where(inside, slopes, 1)), -np.inf).sum(axis=1)
    origin = np.zeros(entry.size)
    if isinstance(entry, Correlated):
        slopes = entry_slopes(entry, origin)
        sds = np.linalg.norm(slopes, axis=0)
        if sds.all() and np.linalg.matrix_rank(slopes / sds, rtol=1e-7) == entry.size:
            scores = np.linalg.solve(slopes.T, (values - entry.values(origin[None])).T).T
            return scores, np.full(len(values), -np.linalg.slogdet(slopes)[1])
    raise InputError(f"{name} has no density to give: it must be continuous and independent, or a normal of full rank")
