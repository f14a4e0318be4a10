"""Any noise, as the user states it."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy import stats

from enkal.errors import InputError
from enkal.linalg.backend import Floats
from enkal.problem.likelihoods.autocorrelation import Autoregression
from enkal.problem.likelihoods.data_distribution import Unfrozen


class Noise:
    """The distribution of the data around the model's outputs, for `Problem(noise=...)`.

    Args:
        distribution: Called as `distribution(outputs, **unknowns)`, it returns the SciPy distribution of the data,
            continuous or discrete. `outputs` has a leading axis of members. For dict data it is the dict of all
            outputs, forecasts too, and a dict of distributions is returned.
        **unknowns: A prior for each of the noise's own unknowns, which are inferred at no cost in runs. They
            reach `distribution` shaped to broadcast against the outputs. A number or an array is a known setting.

    The usual kinds have short names, such as `Noise.poisson()`. Each of their settings may be a number, an array
    shaped like the data, or a prior.
    """

    def __init__(self, distribution: Callable[..., Any], /, **unknowns: Any) -> None:
        if not callable(distribution):
            raise InputError(
                "Noise needs a function from the outputs to the data's distribution, such as stats.poisson or "
                f"lambda mean: stats.t(4, mean, 0.1), not a {type(distribution).__name__}"
            )
        self.is_elementwise = isinstance(distribution, stats.rv_continuous | stats.rv_discrete)
        """Whether it treats every block of dict data alike, and so takes arrays and not their dict."""
        self.distribution = partial(Unfrozen, distribution) if self.is_elementwise else distribution
        self.settings = unknowns

    def for_data(self, values: Floats, sides: Floats | None) -> "Noise":
        """This noise for one block of data. Only errors that are correlated need to know the data."""
        return self

    @staticmethod
    def poisson() -> "Noise":
        """Counts, whose means are the outputs."""
        return Noise(stats.poisson)

    @staticmethod
    def negative_binomial(dispersion: Any = None) -> "Noise":
        """Counts with the variance mean + mean^2 / dispersion. By default that is unknown, from about 0.2 to 500."""
        return _family(_negative_binomial, dispersion=stats.lognorm(2, scale=10) if dispersion is None else dispersion)

    @staticmethod
    def binomial(trials: Any) -> "Noise":
        """Successes among `trials`. The outputs are the chances of success, from 0 to 1."""
        return _family(lambda chance, trials: Unfrozen(stats.binom, trials, chance), trials=trials)

    @staticmethod
    def log_normal(log_sd: Any) -> "Noise":
        """Positive data whose natural logarithms have the sd `log_sd`. The outputs are their medians."""
        return _family(lambda median, log_sd: Unfrozen(stats.lognorm, log_sd, scale=median), log_sd=log_sd)

    @staticmethod
    def student_t(spread: Any, degrees: Any = 4) -> "Noise":
        """Errors with heavy tails, which let a fit pass outliers by. Most lie within twice the `spread`."""
        return _family(
            lambda mean, spread, degrees: Unfrozen(stats.t, degrees, mean, spread), spread=spread, degrees=degrees
        )

    @staticmethod
    def laplace(spread: Any) -> "Noise":
        """Errors whose mean absolute size is `spread`. A best fit then has the least absolute deviations."""
        return _family(lambda mean, spread: Unfrozen(stats.laplace, mean, spread), spread=spread)

    @staticmethod
    def gaussian(sd: Any = 0.0, share: Any = 0.0) -> "Noise":
        """Gaussian errors whose sd is `sd` plus `share` times the size of the output."""
        return _family(
            lambda mean, sd, share: Unfrozen(stats.norm, mean, sd + share * np.abs(mean)), sd=sd, share=share
        )

    @staticmethod
    def autocorrelated(sd: Any, correlation: Any = None, *, times: Any = None, series: Any = None) -> "Noise":
        """Gaussian errors whose correlation falls off exponentially with the time between them.

        `correlation` is that of two data which are the median step apart, and is by default unknown from 0 to 1.
        `times` and `series` are shaped like the data. Errors in different series, such as wells, are independent.
        Without them, the data's last axis holds equal steps of time, and the other axes tell the series apart.
        """
        correlation = stats.uniform(0, 1) if correlation is None else correlation
        return _Autocorrelated(times, series, sd=sd, correlation=correlation)

    def adjusted(self, scale: Any = 1.0, offset: Any = 0.0) -> "Noise":
        """This noise around `scale * outputs + offset`, as for an instrument whose gain or zero is unknown."""
        return _Adjusted(self, scale, offset)


def _family(distribution: Callable[..., Any], /, **settings: Any) -> Noise:
    noise = Noise(distribution, **settings)
    noise.is_elementwise = True
    return noise


def _negative_binomial(mean: Floats, dispersion: Floats) -> Any:
    # A chance that rounds to 1 would make every count but 0 impossible, and hide the way to a better fit.
    chance = dispersion / (dispersion + mean)
    return Unfrozen(stats.nbinom, dispersion, np.where(chance == 1, np.nextafter(1, 0), chance))


class _Autocorrelated(Noise):
    def __init__(self, times: Any, series: Any, **settings: Any) -> None:
        super().__init__(stats.norm, **settings)
        self.is_elementwise, self._times, self._series = True, times, series

    def for_data(self, values: Floats, sides: Floats | None) -> Noise:
        errors = Autoregression(values, sides, self._times, self._series)
        correlation = self.settings["correlation"]
        least = correlation.support()[0] if hasattr(correlation, "support") else correlation
        if not errors.has_whole_gaps and np.min(least) < 0:
            raise InputError("a correlation that can be negative needs times that are whole steps apart")
        return _family(errors.distribution, **self.settings, **errors.latent_priors())


class _Adjusted(Noise):
    def __init__(self, noise: Noise, scale: Any, offset: Any) -> None:
        if taken := {"scale", "offset"} & noise.settings.keys():
            raise InputError(f"this noise already has a setting called {min(taken)!r}, so it cannot be adjusted")

        def distribution(outputs: Floats, scale: Floats, offset: Floats, **settings: Any) -> Any:
            return noise.distribution(scale * outputs + offset, **settings)

        super().__init__(distribution, **noise.settings, scale=scale, offset=offset)
        self.is_elementwise, self._noise = True, noise

    def for_data(self, values: Floats, sides: Floats | None) -> Noise:
        return _Adjusted(self._noise.for_data(values, sides), self.settings["scale"], self.settings["offset"])
