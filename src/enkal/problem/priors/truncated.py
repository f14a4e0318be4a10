"""Any continuous distribution, cut off at limits."""

from typing import Any

import numpy as np

from enkal.errors import InputError
from enkal.linalg.backend import Floats, host_floats
from enkal.problem.priors.distributions import LARGEST_SCORE, Marginals, independent_entry
from enkal.problem.priors.quantiles import CLOSED_FORMS


class Truncated(Marginals):
    """A distribution with no mass outside `lower` and `upper`, and its own shape between them.

    Args:
        distribution: A continuous SciPy distribution of independent values, such as `stats.lognorm(1, scale=5)`.
        lower: A number, an array shaped like the distribution, or None for no limit.
        upper: The same.
    """

    def __init__(self, distribution: Any, lower: Any = None, upper: Any = None) -> None:
        whole = independent_entry("the distribution of Truncated", distribution)
        least, most = _limit("lower", lower, -np.inf, whole.shape), _limit("upper", upper, np.inf, whole.shape)
        if not (least < most).all():
            raise InputError(f"Truncated needs lower below upper, not {lower!r} and {upper!r}")
        first, last = whole.scores_around(least.ravel(), most.ravel())
        if not (np.maximum(first, -LARGEST_SCORE) < np.minimum(last, LARGEST_SCORE)).all():
            raise InputError(f"the distribution of Truncated has no mass between {lower!r} and {upper!r}")

        def quantile(z: Floats) -> Floats:
            return whole.values(CLOSED_FORMS["truncnorm"](z.reshape(-1, whole.size), first, last)).reshape(z.shape)

        super().__init__("Truncated", quantile, (least, most), ["truncated", whole.identity(), least, most])


def _limit(name: str, given: Any, missing: float, shape: tuple[int, ...]) -> Floats:
    array = host_floats(name, missing if given is None else given)
    if array.shape not in ((), shape):
        raise InputError(f"{name} has shape {array.shape}, but the distribution has {shape}")
    return np.full(shape, array)
