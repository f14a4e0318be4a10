"""From the values of one entry of a prior back to its normal scores."""

import numpy as np

from enkal.linalg.backend import Floats
from enkal.problem.fields.derived import LogNormal
from enkal.problem.priors.distributions import Entry, Marginals
from enkal.problem.priors.joint import Fractions, Ordered

Invertible = Marginals | Fractions | Ordered


def entry_scores(entry: Entry, values: Floats) -> Floats:
    """Where there is no inverse, least squares as if the values were linear in the scores."""
    if isinstance(entry, Invertible):
        return entry.scores(values)
    if isinstance(entry, LogNormal):
        return entry_scores(entry.logarithm, np.log(np.maximum(values, np.finfo(float).tiny)))
    origin = entry.values(np.zeros((1, entry.size))).ravel()
    slopes = entry.values(np.eye(entry.size)).reshape(entry.size, -1) - origin
    sds = np.linalg.norm(slopes, axis=0)
    sds[sds == 0] = 1
    return np.linalg.lstsq((slopes / sds).T, ((values.reshape(len(values), -1) - origin) / sds).T)[0].T
