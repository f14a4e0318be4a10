"""Whether repeats of a run differ from it by enough to matter."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from enkal.linalg.backend import Floats
from enkal.problem.likelihoods.gaussian import GaussianLikelihood
from enkal.problem.likelihoods.likelihood import Likelihood

_MATTERS = 0.1
"""A change in the outputs of this length, in units of the noise, moves no posterior mean by more sds than this."""

_LEAST_NOISE = 1e-6
"""As a share of the stated noise, for a run that fits exactly."""

_LEAST_SPREAD = 1e-3
"""As a share of an output's size, so that round-off does not count in one that hardly varies."""

_TINY = 1e-75
"""Stands for a size of zero, and leaves room to square what is divided by it."""

_REPLICATES, _WITHIN_SCATTER = 6, 6.0
"""A model that does not repeat itself is run so often, and has changed only by more than so many times its scatter."""


class RunOutputs(NamedTuple):
    """One run's row of the outputs that the data name, and each of its forecasts laid flat."""

    fitted: Floats
    forecasts: dict[str, Floats]


def may_be_scatter(repeats: list[RunOutputs]) -> bool:
    """Whether another repeat is needed to tell a change from the model's own scatter."""
    if len(repeats) < 2:
        return True
    first, last = (np.concatenate([each.fitted, *each.forecasts.values()]) for each in (repeats[0], repeats[-1]))
    return len(repeats) < _REPLICATES and not np.array_equal(first, last, equal_nan=True)


def distance(run: RunOutputs, likelihood: Likelihood | None) -> float:
    """How badly a run fits, roughly."""
    if not likelihood:
        return 0.0
    if isinstance(likelihood, GaussianLikelihood):
        return float(np.abs(likelihood.residuals(run.fitted[None])).sum())
    return float(np.abs(likelihood.observations.observed(run.fitted[None]) - likelihood.observations.values).sum())


def change(old: RunOutputs, repeats: list[RunOutputs], others: list[RunOutputs], noise: Likelihood | None) -> str:
    """How the repeats differ from the old run, or "". The `others` show how far each forecast ranges."""
    if noise:
        data = noise.observations
        rows = np.vstack([old.fitted, *(each.fitted for each in repeats)])
        if (at := _most_changed(_in_units_of_noise(noise, rows))) is not None:
            return _now_and_then(data.label(at), data.observed(rows)[:, at])
    for key, was in old.forecasts.items():
        known = np.isfinite(was)
        if not known.any() or not all(key in each.forecasts for each in repeats):  # it may no longer be wanted
            continue
        if any(each.forecasts[key].shape != was.shape for each in repeats):
            return f"its output {key!r} has another shape"
        rows = np.vstack([was, *(each.forecasts[key] for each in repeats)])[:, known]
        alike = np.array([each.forecasts[key] for each in others if len(each.forecasts.get(key, ())) == len(was)])
        spread = _finite(alike[:, known]).std(axis=0) + _LEAST_SPREAD * np.abs(rows[0]).max()
        unit = np.maximum(spread * np.sqrt(known.sum()), _TINY)
        if (at := _most_changed(_finite(rows) / unit)) is not None:
            return _now_and_then(f"a value of {key!r}", rows[:, at])
    return ""


def _most_changed(rows: Floats) -> int | None:
    """The column in which the later rows differ most from the first, if they differ by enough in all."""
    gap, repeats = rows[1:].mean(axis=0) - rows[0], rows[1:]
    scatter = np.sqrt(repeats.var(axis=0, ddof=1).sum()) if len(repeats) == _REPLICATES else 0.0
    return int(np.abs(gap).argmax()) if np.linalg.norm(gap) > max(_MATTERS, _WITHIN_SCATTER * scatter) else None


def _in_units_of_noise(likelihood: Likelihood, rows: Floats) -> Floats:
    """The noise may be unknown or overstated, so for each key it is taken to be no more than the first row's misfit.

    Noise that is not Gaussian has no one size, and a small share of each output stands for it.
    """
    data = likelihood.observations
    if not isinstance(likelihood, GaussianLikelihood):
        sizes = np.abs(data.observed(rows)[0])
        return data.observed(rows) / (_LEAST_SPREAD * np.maximum(sizes, _LEAST_NOISE * sizes.max() + _TINY))
    residuals = likelihood.residuals(rows)
    edges = np.searchsorted(data.positions, [0, *(at.stop for at in data.layout.slices.values())])
    for start, stop in pairwise(np.unique(edges)):
        residuals[:, start:stop] /= np.clip(np.sqrt(np.mean(residuals[0, start:stop] ** 2)), _LEAST_NOISE, 1)
    return residuals


def _finite(values: Floats) -> Floats:
    return np.where(np.isfinite(values), values, 0)


def _now_and_then(name: str, values: Floats) -> str:
    return f"{name} is now {values[1]:.7g}, where it was {values[0]:.7g}"
