"""How much one more measurement is expected to narrow each quantity, whatever value it may give.

The variance that is left is that of the quantity about its regression on the measurement, over the posterior's draws.
The regression is piecewise linear, and the noise is integrated by quadrature.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from enkal.errors import InputError, positive_number
from enkal.explaining.quantities import Arrays, centre_and_width, places, shown_names
from enkal.explaining.runs import StudyRuns
from enkal.linalg.backend import Floats
from enkal.problem.layout import entry_name

_DRAWS_FOR_A_BEND, _MOST_BENDS = 150, 7
"""With fewer draws the regression is a straight line, which is exact for a Gaussian posterior."""

_NODES = 9
"""Of the quadrature, which then reaches past 4 sds of the noise."""

_MOST_FIGURES = 2**24
"""They take 128 MB."""

_DEPENDENT = 1e-10
"""Functions with so small a share of the largest variance repeat the others, as they do where knots coincide."""

_FAR = 6
"""Draws are held within so many sds, lest one in a heavy tail decide the variance."""


def planned_measurements(runs: StudyRuns, planned: Any, labels: Mapping[str, str]) -> dict[str, tuple[Floats, float]]:
    """For each value that `planned` names: its draws, and the sd of the noise. Of an array, those without a datum."""
    if not isinstance(planned, Mapping):
        raise InputError("planned must be a dict of the noise's sd by the name of an output, such as {'peak': 0.5}")
    layout, measurements = runs.outputs, {}
    observed = np.flatnonzero(np.isfinite(runs.data))
    for name, sd in planned.items():
        columns = places("planned", name, layout, "output", labels)
        sd = positive_number(f"the sd in {entry_name('planned', name)}", sd)
        columns = unseen if (unseen := np.setdiff1d(columns, observed)).size else columns
        if not (columns := columns[np.isfinite(runs.predictions[:, columns]).all(axis=0)]).size:
            raise InputError(f"planned names {name!r}, which the model does not give at every draw")
        for at, title in zip(columns, shown_names(layout, "output", labels, columns), strict=True):
            measurements[title] = runs.predictions[:, at], sd
    return measurements


@np.errstate(all="ignore")
def expected_sd_ratios(measurements: dict[str, tuple[Floats, float]], draws: Arrays) -> dict[str, Arrays]:
    """For each measurement and quantity: the root of the mean variance after it, over the sd before it."""
    if (figures := len(measurements) * sum(each[0].size for each in draws.values())) > _MOST_FIGURES:
        raise InputError(f"planned names {len(measurements):,} values, for {figures:,} figures in all. Name fewer")
    standard = {name: _standardised(each) for name, each in draws.items()} if measurements else {}
    ratios = {}
    for title, (values, sd) in measurements.items():
        basis = _whitened_basis(values, sd) / (len(values) - 1)
        by_chance = float(np.square(basis).sum())
        explained = {name: np.square(np.tensordot(basis.T, each, 1)).sum(axis=0) for name, each in standard.items()}
        left = {name: np.clip((1 - share) / (1 - by_chance), 0, 1) for name, share in explained.items()}
        ratios[title] = {name: np.asarray(np.sqrt(share)) for name, share in left.items()}
    return ratios


def _standardised(draws: Floats) -> Floats:
    centre, width = centre_and_width(draws)
    held = np.clip((draws - centre) / np.where(width > 0, width, draws.std(axis=0)), -_FAR, _FAR)
    return (held - held.mean(axis=0)) / held.std(axis=0, ddof=1)


def _whitened_basis(values: Floats, sd: float) -> Floats:
    """Functions of the measurement that are uncorrelated and of unit variance, each averaged over the noise."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(_NODES)
    weights, values = weights / weights.sum(), values - np.median(values)
    measured = (values + sd * nodes[:, None]) / np.hypot(values.std(), sd)
    bends = min(len(values) // _DRAWS_FOR_A_BEND, _MOST_BENDS)
    levels, shares = np.arange(1, bends + 1) / (bends + 1), np.repeat(weights, len(values))
    knots = np.quantile(measured.ravel(), levels, weights=shares, method="inverted_cdf") if bends else levels
    functions = np.concatenate([measured[..., None], np.maximum(measured[..., None] - knots, 0)], axis=-1)
    functions -= np.tensordot(weights, functions, 1).mean(axis=0)
    variances, axes = np.linalg.eigh(np.einsum("n,ndi,ndj->ij", weights, functions, functions) / (len(values) - 1))
    kept = variances > _DEPENDENT * variances[-1]
    return np.tensordot(weights, functions, 1) @ (axes[:, kept] / np.sqrt(variances[kept]))
