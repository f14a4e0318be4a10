"""Each quantity's prior beside its posterior."""

from dataclasses import dataclass

import numpy as np

from enkal.explaining.quantities import Arrays, centre_and_width, forecast_names, on_scale, suits_logarithms
from enkal.linalg.backend import Flags, Floats
from enkal.results import contents
from enkal.results.data import ResultData
from enkal.results.plots.canvas import around
from enkal.results.statistics import STATISTICS, described

DETERMINED, UNDETERMINED = 0.5, 0.85
"""Shares of the prior's sd that are left. Under the first, the data say three times as much as the prior does. Over
the second, they say about a third as much or less."""


@dataclass(frozen=True, eq=False)
class Narrowing:
    """One parameter or forecast. Each array is shaped like it, and is NaN where its prior is not known.

    Attributes:
        prior, posterior: With a leading axis of the mean, the sd, and the 5%, 50% and 95% quantiles. For a best fit,
            the posterior is the normal distribution that its standard error stands for.
        sd_left: The posterior's sd as a share of the prior's.
        moved: How far the mean has moved from the prior's, in the prior's sds.
        logarithmic: Whether those two are of the logarithm, as they are where the prior is positive and skewed.
    """

    prior: Floats
    posterior: Floats
    sd_left: Floats
    moved: Floats
    logarithmic: Flags


def judgement(sd_left: float) -> str:
    if np.isnan(sd_left):
        return ""
    return "determined" if sd_left < DETERMINED else "partly" if sd_left < UNDETERMINED else "not determined"


def narrowings(result: ResultData, draws: Arrays, priors: Arrays) -> dict[str, Narrowing]:
    errors = {} if result.standard_errors is None else contents.named(result.standard_errors, "parameter")
    if result.prediction_errors is not None:
        of_outputs = contents.named(result.prediction_errors, "output")
        errors |= {name: of_outputs[key] for key, name in forecast_names(result).items()}
    return {name: _narrowing(each, priors.get(name), errors.get(name, np.nan)) for name, each in draws.items()}


@np.errstate(all="ignore")
def _narrowing(draws: Floats, prior: Floats | None, error: Floats | float) -> Narrowing:
    """One draw is a best fit, which has a standard `error`."""
    if prior is None:
        prior = np.full((len(STATISTICS), *draws.shape[1:]), np.nan)
    logged = np.asarray(suits_logarithms(prior) & ~(draws <= 0).any(axis=0))
    if len(draws) > 1:
        posterior, (centre, width) = described(draws), centre_and_width(on_scale(draws, logged))
    else:
        best, error = draws[0].astype(float), np.broadcast_to(error, draws.shape[1:])
        posterior = np.stack([best, error, *around(best, error)])
        centre, width = on_scale(best, logged), np.where(logged, error / best, error)
    before, spread = centre_and_width(on_scale(prior, logged))
    spread = np.where(spread > 0, spread, np.nan)
    return Narrowing(
        described(prior), posterior, np.asarray(width / spread), np.asarray((centre - before) / spread), logged
    )
