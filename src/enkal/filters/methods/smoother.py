"""The Rauch-Tung-Striebel smoother: the state at each time, given all the observations."""

from collections.abc import Iterator

import numpy as np

from enkal.filters.methods.gain import Spread
from enkal.filters.methods.gaussian import Gaussian, Prediction
from enkal.linalg.backend import Floats
from enkal.linalg.small import compressed, inverse_of_upper, is_well_conditioned


def smoothed(forecasts: list[Floats], beliefs: list[Gaussian]) -> Iterator[Gaussian]:
    """The distributions (2.32) of Weissmann (2020), last first, from each time's forecast mean and filtered belief."""
    later, known = beliefs[-1], None
    yield later
    for time in range(len(beliefs) - 1, 0, -1):
        prediction, gain = beliefs[time].prediction, beliefs[time].gain
        assert prediction is not None
        # An inflated forecast is not the prediction's own result.
        forecast = gain.before if gain is not None and gain.after is beliefs[time].spread else prediction.result
        if known != (prediction, forecast):
            known, (slope, rest) = (prediction, forecast), _regression(prediction, forecast)
        mean = beliefs[time - 1].mean + (later.mean - forecasts[time]) @ slope
        later = Gaussian(mean, Spread(compressed(rest, later.spread.root @ slope)), None, None, {})
        yield later


def _regression(prediction: Prediction, forecast: Spread) -> tuple[Floats, Floats]:
    """Of a state on the next one: the smoother's gain, transposed, and a root of the covariance that is left.

    Least squares on the roots needs no inverse of a forecast covariance that may be singular.
    """
    result, source = prediction.result, prediction.source.root
    scale = np.where(result.sd > 0, result.sd, 1)
    after = np.concatenate([prediction.moved, prediction.added]) / scale
    before = np.concatenate([source, np.zeros(prediction.added.shape)])
    if is_well_conditioned(result.root, result.sd):
        inverse = inverse_of_upper(result.root / scale)
        slope = inverse @ (inverse.T @ (after[: len(source)].T @ source))
    else:
        slope = np.linalg.lstsq(after, before, rcond=1e-13)[0]
    return slope / np.where(forecast.sd > 0, forecast.sd, 1)[:, None], before - after @ slope
