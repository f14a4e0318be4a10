"""What must hold before draws are called verified."""

import numpy as np

from enkal.core.weights import normalised
from enkal.emulator.large.fit import Fit
from enkal.linalg.backend import Floats

LARGEST_SHIFT = 0.15
"""In posterior sds. It is about the sampling error in the worst of a few hundred marginals of 400 draws."""

FEWEST_CHECKED = 50

_UNEXPLAINED = 0.1
"""Of an output's variance under the prior. An output that folds back, and so has a second solution, leaves more."""

PROBES, PROBE_WIDTH = 50, 2.0
"""The last runs are drawn from the prior with its sds multiplied by this. A mode with a few percent of the posterior
may lie two or three prior sds out, where no run of the first round need have been, and several of these will be."""

_SURPRISE, _NOISES = 0.25, 3.0
"""No probe may miss its prediction by more than this share of the output's sd over them, plus this many noise sds."""

_APART = 5.0
"""Standard errors. Two samples of one distribution differ by less in each of many thousand marginals."""


def weighting_shift(log_ratios: Floats, values: Floats) -> float:
    """How far importance weights would move a marginal of the draws `values`, in its sds, at most.

    `log_ratios` are those of the real likelihood to the emulated one. The shift in a mean is the covariance of the
    weights with the standardised value, and likewise for the spread. Two standard errors are added. No shift can
    exceed the weights' own coefficient of variation (Cauchy-Schwarz).
    """
    if not np.isfinite(log_ratios).all():
        return np.inf
    excess = normalised(log_ratios) - 1 / len(log_ratios)
    standard = (values - values.mean(axis=0)) / (values.std(axis=0) + np.finfo(values.dtype).tiny)
    shifts, error = np.hypot(excess @ standard, excess @ standard**2 / 2), float(np.linalg.norm(excess))
    return min(float(shifts.max()), error * np.sqrt(len(excess))) + 2 * error


def explains_the_prior(fit: Fit) -> bool:
    """Whether the emulator predicts the first round's runs too, so that another mode would show on it."""
    first = fit.runs.rounds == 0
    variances = fit.runs.outputs[first].var(axis=0)
    return bool((np.mean(fit.errors[first] ** 2, axis=0) <= _UNEXPLAINED * (variances + 1)).all())


def predicts_probes(residuals: Floats, predicted: Floats) -> bool:
    """Given the rows of those that ran, which must be most. An output that folds back does so at some of them."""
    if 2 * len(residuals) < PROBES:
        return False
    return bool((np.abs(residuals - predicted) <= _SURPRISE * residuals.std(axis=0) + _NOISES).all())


def alike(first: Floats, second: Floats) -> bool:
    """Whether two samples agree in the mean and the spread of every column."""
    variances = first.var(axis=0) + np.finfo(np.float32).tiny
    error = np.sqrt(1 / len(first) + 1 / len(second))
    means = (first.mean(axis=0) - second.mean(axis=0)) / np.sqrt(variances)
    spreads = np.log((second.var(axis=0) + np.finfo(np.float32).tiny) / variances) / 2
    return bool(np.abs(means).max() < _APART * error and np.abs(spreads).max() < _APART * error)
