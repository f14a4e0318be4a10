"""Runs far from the draws whose outputs come close to the best run's.

A second sharp mode is too narrow for an emulator that was fitted to the first, which may then rule it out wrongly. Such
a run shows it without the emulator.
"""

import numpy as np

from enkal.emulator.interpolant import Frame
from enkal.samplers.emulated.training import TrainingSet

_CLOSE = 200
"""A squared distance between outputs, in units of the noise. A mode may well lie within a few sds of such a run."""

_FAR_FOR_ITS_OUTPUTS = 1000
"""The run's squared distance from the draws, in their sds, is so many times that. In their mode the two are alike."""

_NEAR_THE_DRAWS = 1000
"""A squared distance in the draws' sds. A best run further off than this belongs to another place than they do."""


def has_near_miss(training: TrainingSet, frame: Frame) -> bool:
    """`frame` is that of the draws' scores, which vary even where a discrete value does not.

    Until the best run lies among the draws, it tells neither the fit nor the noise.
    """
    row = training.log_density(training.misfit).argmax()
    best = training.residuals[[row]]
    gaps = np.square(training.residuals - best) @ training.misfit.precisions(best)[0]
    distances = np.square(frame(training.points[training.ok])).sum(axis=1)
    is_near_miss = (gaps < _CLOSE) & (distances > _FAR_FOR_ITS_OUTPUTS * (1 + gaps))
    return bool(distances[row] < _NEAR_THE_DRAWS and is_near_miss.any())
