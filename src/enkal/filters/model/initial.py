"""The state's distribution one step before the first observation."""

from typing import Any

import numpy as np

from enkal.errors import InputError
from enkal.filters.model.angles import Angles
from enkal.linalg.backend import Array, Floats, host_floats, is_foreign, namespace
from enkal.linalg.roots import stated_root
from enkal.problem.priors.distributions import Entry, distribution_entry, is_distribution
from enkal.problem.priors.draws import Draws
from enkal.problem.priors.prior import Prior


class Initial:
    """A distribution or random field, a list of them laid end to end, an ensemble, or a state that is known exactly."""

    def __init__(self, value: Any) -> None:
        self.ensemble: Array | None = None
        self._known: Floats | None = None
        parts = list(value) if isinstance(value, list | tuple) else [value]
        self._parts = parts if any(map(_is_random, parts)) else []
        if self._parts:
            names = ["initial"] if len(parts) == 1 else [f"initial[{index}]" for index in range(len(parts))]
            self._prior = Prior({name: _entry(name, part) for name, part in zip(names, parts, strict=True)})
            self.size = self._prior.layout.size
            return
        if isinstance(value, Draws) and value.bounds is not None:
            raise InputError("initial has bounds, which filters do not keep. Filter a logarithm, or clip inside step")
        value = value.array.reshape(value.members, -1) if isinstance(value, Draws) else value
        array = value if is_foreign(value) and value.ndim == 2 else host_floats("initial", value, keep_float32=True)
        xp = namespace(array)
        if array.ndim > 2 or 0 in array.shape or (array.ndim == 2 and array.shape[0] < 2):
            raise InputError(
                "initial must be a distribution, an ensemble of shape (members, state) or one known state; "
                f"its shape is {tuple(array.shape)}"
            )
        if array.dtype not in (xp.float32, xp.float64) or not xp.all(xp.isfinite(array)):
            raise InputError("initial must hold finite numbers, in float64 or float32")
        if array.ndim == 2:
            self.ensemble, self.size = array, array.shape[1]
        else:
            self._known, self.size = np.array(array, float, ndmin=1), array.size

    @property
    def is_gaussian(self) -> bool:
        return self.ensemble is None and all(_is_normal(part) for part in self._parts)

    def draw(self, members: int, rng: np.random.Generator, matched: bool = False) -> Array:
        """Independent draws or, if `matched`, ones whose normal scores have the exact mean and covariance."""
        if self.ensemble is not None:
            return namespace(self.ensemble).asarray(self.ensemble, copy=True)
        if self._known is not None:
            return np.tile(self._known, (members, 1))
        scores = self._prior.initial(members, rng) if matched else rng.standard_normal((members, self._prior.size))
        return np.hstack([values.reshape(members, -1) for values in self._prior.values(scores).values()])

    def moments(self, angles: Angles | None = None) -> tuple[Floats, Floats]:
        """The mean, and R with R'R equal to the covariance."""
        if self.ensemble is not None:
            members = host_floats("initial", self.ensemble)
            members = members if angles is None else angles.gathered(members)
            return members.mean(axis=0), (members - members.mean(axis=0)) / np.sqrt(len(members) - 1)
        if self._known is not None:
            return self._known.copy(), np.zeros((1, self.size))
        from scipy.linalg import block_diag

        means, roots = zip(*map(_moments, self._parts), strict=True)
        return np.concatenate(means), block_diag(*roots)


def _is_random(value: Any) -> bool:
    return is_distribution(value) or (isinstance(value, Entry) and not isinstance(value, Draws))


def _entry(name: str, part: Any) -> Entry:
    if not _is_random(part):
        raise InputError(f"{name} must be a distribution, like the rest of the list; it is a {type(part).__name__}")
    return part if isinstance(part, Entry) else distribution_entry(name, part)


def _is_normal(distribution: Any) -> bool:
    kinds = {kind.__name__ for kind in type(getattr(distribution, "dist", distribution)).__mro__}
    return bool(kinds & {"norm_gen", "multivariate_normal_frozen", "Normal"})


def _moments(distribution: Any) -> tuple[Floats, Floats]:
    if not is_distribution(distribution):
        raise InputError("this method needs the mean and covariance of initial. Give a distribution or an ensemble")
    if hasattr(distribution, "cov"):
        size = len(distribution.mean)
        return distribution.mean, stated_root("initial_cov", distribution.cov, size).matrix(size)
    sd = distribution.std() if hasattr(distribution, "std") else distribution.standard_deviation()
    mean, sd = (array.ravel() for array in np.broadcast_arrays(distribution.mean(), sd))
    if not np.isfinite([mean, sd]).all():
        raise InputError("initial has no finite mean and variance, which this method needs")
    return mean, np.diag(sd)
