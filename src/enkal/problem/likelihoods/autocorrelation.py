"""Gaussian errors that are correlated in time, as the distribution of each datum given those before it."""

from typing import Any

import numpy as np
from scipy import special, stats

from enkal.errors import InputError
from enkal.linalg.backend import Floats, Indices, host_floats
from enkal.problem.likelihoods.data_distribution import Unfrozen

LATENT = "_latent"
"""The name of an unknown that is inferred but not reported."""


class Autoregression:
    """A first-order autoregression at any times: e_i given e_(i-1) is N(r e_(i-1), 1 - r^2), with r = correlation^gap.

    The errors e are in units of their sds. A datum that is only a limit has an unknown value beyond it, on which the
    next datum depends. That value gets a latent normal score, which picks a quantile of its truncated distribution
    (the construction of Geweke, Hajivassiliou and Keane), so the posterior stays exact.
    """

    def __init__(self, values: Floats, sides: Floats | None, times: Any, series: Any) -> None:
        self._shape, self._values = values.shape, values.ravel()
        steps = values.shape[-1] if values.ndim else 1
        position = np.arange(values.size).reshape(values.shape)
        times = self._per_datum("times", position % steps if times is None else _as_numbers(times))
        series = np.unique(
            self._per_datum("series", position // steps if series is None else series), return_inverse=True
        )[1]
        self._order = np.array([i for i in np.lexsort([times, series]) if np.isfinite(self._values[i])], np.intp)
        earlier, later = self._order[:-1], self._order[1:]
        follows = series[earlier] == series[later]
        earlier, later = earlier[follows], later[follows]
        gaps = times[later] - times[earlier]
        if not (gaps > 0).all():
            raise InputError(
                "autocorrelated noise needs distinct, finite times within each series. Give `series` to tell apart "
                "data that were taken at the same time"
            )
        self._previous: Indices = np.arange(values.size)
        self._previous[later] = earlier
        self._gaps = np.zeros(values.size)
        gaps = gaps / np.median(gaps) if gaps.size else gaps
        self._gaps[later] = np.where(np.isclose(gaps, gaps.round(), atol=0), gaps.round(), gaps)
        self.has_whole_gaps = bool((self._gaps % 1 == 0).all())
        """Only then has a negative correlation a meaning."""
        self._sides = np.zeros(values.size) if sides is None else sides.ravel()
        self._limits = earlier[self._sides[earlier] != 0]

    def _per_datum(self, name: str, given: Any) -> Any:
        try:
            return np.broadcast_to(given, self._shape).ravel()
        except ValueError:
            raise InputError(f"{name} has shape {np.shape(given)}, but the data have {self._shape}") from None

    def latent_priors(self) -> dict[str, Any]:
        return {LATENT: stats.norm(np.zeros(len(self._limits)))} if len(self._limits) else {}

    def distribution(self, mean: Floats, sd: Floats, correlation: Floats, **latent: Floats) -> Any:
        shape = mean.shape
        mean, sd, correlation = (np.broadcast_to(x, shape).reshape(len(mean), -1) for x in (mean, sd, correlation))
        carried = np.where(self._gaps > 0, correlation**self._gaps, 0)
        fresh = np.sqrt(1 - carried**2)
        errors = np.where(np.isnan(self._values), 0, (self._values - mean) / sd)
        for at, score in zip(self._limits, latent[LATENT].reshape(len(mean), -1).T if latent else (), strict=True):
            expected, side = carried[:, at] * errors[:, self._previous[at]], self._sides[at]
            log_beyond = special.log_ndtr(side * (expected - errors[:, at]) / fresh[:, at])
            errors[:, at] = expected - side * fresh[:, at] * special.ndtri_exp(log_beyond + special.log_ndtr(score))
        given_earlier: Any = Unfrozen(
            stats.norm, (mean + sd * carried * errors[:, self._previous]).reshape(shape), (sd * fresh).reshape(shape)
        )

        def whole_series(size: Any, random_state: np.random.Generator) -> Floats:
            drawn = fresh * random_state.standard_normal(mean.shape)
            for at in self._order:
                drawn[:, at] += carried[:, at] * drawn[:, self._previous[at]]
            return (mean + sd * drawn).reshape(shape)

        given_earlier.rvs = whole_series  # simulated data follow each other, and not the real data
        return given_earlier


def _as_numbers(times: Any) -> Floats:
    array = np.asarray(times)
    if array.dtype.kind == "M":
        array = array - array.min()
    return array / np.timedelta64(1, "s") if array.dtype.kind == "m" else host_floats("times", times)
