"""What plots and exports need from the problem, so that a saved result can be shown without it."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import special

from enkal.core.method import Answer
from enkal.linalg.backend import Floats
from enkal.problem.fields.derived import LogNormal
from enkal.problem.fields.field import Field
from enkal.problem.fields.grid import Grid
from enkal.problem.labels import Axes
from enkal.problem.layout import Layout, by_name
from enkal.problem.likelihoods.gaussian import GaussianLikelihood
from enkal.problem.likelihoods.general import NoiseLikelihood
from enkal.problem.likelihoods.likelihood import Likelihood
from enkal.problem.priors.angle import Angle
from enkal.problem.priors.distributions import Entry, Marginals
from enkal.problem.priors.draws import Draws
from enkal.problem.priors.prior import settings_of
from enkal.problem.problem import Problem

_MOST_DRAWS, _MOST_VALUES, _MOST_NUMBERS = 400, 1000, 100_000
"""Of the prior: enough draws for a smooth density, of as many values as anyone would plot, in under a megabyte."""

_SIMULATIONS = 2000
"""Sets of data simulated at a best fit, which place the edges of a 90% band to a twentieth of the noise."""

_MOST_SIMULATED = 2**24
"""Numbers, which take 130 MB."""


@dataclass(frozen=True, eq=False, repr=False)
class ProblemContext:
    """Each dict is by the name of a parameter or of an output.

    Attributes:
        prior: Draws of the smallest entries of the prior, up to 1,000 values in all, and of unknown noise levels.
        positions: Where a field's values lie: a list of a grid's axes, or an array with a row for each value.
        fitted: The outputs at a best fit, or the posterior's mean prediction.
        known_sd: The sd of each datum's noise and of the model's scatter, without any unknown noise level.
        levels: The name of the unknown noise level that these data have.
        logarithmic: The parameters that are the exponential of a field.
        independent: Whether the noise on each datum is independent of that on the others.
        periods: The length of a turn, for the parameters that are angles.
        categories: The parameters that are discrete, with the names of their values if they have any.
        axes: The labels of the data that have any. Complex data have a last axis of their parts, here and in `fitted`.
        residuals, simulated, log_likelihoods: For noise that is not Gaussian, whose code a result cannot hold: the
            data's quantile residuals, data as the noise would give them at each draw or many times at a best fit, and
            the log-density of each datum at each draw. With very many data, the last two are of evenly spaced draws.
    """

    prior: dict[str, Floats]
    positions: dict[str, Any]
    fitted: dict[str, Floats]
    known_sd: dict[str, Floats]
    levels: dict[str, str]
    logarithmic: list[str]
    independent: bool
    axes: dict[str, Axes] = field(default_factory=dict)
    residuals: dict[str, Floats] = field(default_factory=dict)
    simulated: dict[str, Floats] = field(default_factory=dict)
    log_likelihoods: dict[str, Floats] = field(default_factory=dict)
    periods: dict[str, float] = field(default_factory=dict)
    categories: dict[str, list[str]] = field(default_factory=dict)


def context_of(problem: Problem, answer: Answer, outputs: Layout, residuals: Floats, seed: int) -> ProblemContext:
    """`residuals` are the standardised ones of the observed data."""
    positions = {}
    for key, entry in problem.prior.entries.items():
        if (where := entry.coords if isinstance(entry, Draws) else getattr(entry, "where", None)) is not None:
            positions[key] = where.axes if isinstance(where, Grid) else _axes_if_grid(where, entry.shape)
    with np.errstate(invalid="ignore", over="ignore"):  # outputs without data need not be finite
        fitted = answer.outputs.mean(axis=0)
    if answer.best_outputs is not None:
        fitted[: len(answer.best_outputs)] = answer.best_outputs[: len(fitted)]
    likelihood = problem.likelihood
    known_sd, levels = ({}, {}) if isinstance(likelihood, NoiseLikelihood) else _noise(likelihood, answer.scatter)
    is_diagonal = not isinstance(likelihood, GaussianLikelihood) or likelihood.argument == "noise_sd"
    return ProblemContext(
        prior=_prior_draws(problem),
        positions=positions,
        fitted=by_name("outputs", outputs.split(fitted)),
        known_sd=known_sd,
        levels=levels,
        logarithmic=[key for key, entry in problem.prior.entries.items() if isinstance(entry, LogNormal)],
        independent=is_diagonal and answer.scatter is None,
        axes={key: axes for key, axes in problem.observations.layout.axes.items() if axes},
        **(
            _under_any_noise(likelihood, answer, fitted, residuals, seed)
            if isinstance(likelihood, NoiseLikelihood)
            else {}
        ),
        periods={key: entry.period for key, entry in problem.prior.entries.items() if isinstance(entry, Angle)},
        categories={key: list(entry.names) for key, entry in problem.prior.discrete.items()},
    )


def _axes_if_grid(points: Floats, shape: tuple[int, ...]) -> Any:
    """The coordinates along each axis if that is all there is to `points`, and otherwise the points."""
    if points.shape[1] != len(shape):
        return points
    along = [
        np.moveaxis(column.reshape(shape), axis, -1).reshape(-1, shape[axis]) for axis, column in enumerate(points.T)
    ]
    return [rows[0].copy() for rows in along] if all((rows == rows[0]).all() for rows in along) else points


def _under_any_noise(
    likelihood: NoiseLikelihood, answer: Answer, fitted: Floats, residuals: Floats, seed: int
) -> dict[str, dict[str, Floats]]:
    observations = likelihood.observations
    count = len(answer.outputs) if answer.best is None else _SIMULATIONS
    rows = np.arange(0, count, -(-count * observations.layout.size // _MOST_SIMULATED))
    if answer.best is not None:
        rows = np.zeros_like(rows)
    outputs = answer.outputs[rows] if answer.best is None else fitted[None][rows]
    unknowns = {name: values[rows] for name, values in answer.noise_unknowns.items()}

    def by_key(observed: Floats) -> dict[str, Floats]:
        whole = np.full((*observed.shape[:-1], observations.layout.size), np.nan)
        whole[..., observations.positions] = observed
        return by_name("data", observations.layout.split(whole))

    simulated = likelihood.simulated(outputs, unknowns, np.random.default_rng(seed))
    return {
        "residuals": by_key(-residuals),
        "simulated": by_name("data", observations.layout.split(simulated)),
        "log_likelihoods": by_key(likelihood.terms_given(outputs, unknowns)) if answer.best is None else {},
    }


def _noise(likelihood: Likelihood, scatter: Floats | None) -> tuple[dict[str, Floats], dict[str, str]]:
    observations = likelihood.observations
    shares = np.ones(observations.size)
    levels: dict[str, str] = {}
    for unknown in likelihood.unknown_sds:
        shares[unknown.columns] = 0
        first, last = observations.positions[unknown.columns][[0, -1]]
        slices = observations.layout.slices.items()
        levels |= {key: unknown.name for key, at in slices if at.start <= last and first < at.stop}
    sd = np.full(observations.layout.size, np.nan)
    sd[observations.positions] = np.sqrt(
        likelihood.covariance.variances() * (shares if scatter is None else shares + scatter)
    )
    return by_name("data", observations.layout.split(sd)), levels


def _prior_draws(problem: Problem) -> dict[str, Floats]:
    entries = problem.prior.entries | problem.likelihood.unknowns
    kept, width = set(), 0
    for key in sorted(entries, key=lambda key: math.prod(entries[key].shape)):
        if width + (size := math.prod(entries[key].shape)) <= _MOST_VALUES:
            kept.add(key)
            width += size
    count = min(_MOST_DRAWS, _MOST_NUMBERS // max(width, 1), problem.prior.members or _MOST_DRAWS)
    rng, draws = np.random.default_rng(0), {}
    for key, entry in entries.items():
        if key in kept:
            draws[key] = (
                entry.array[:count].copy() if isinstance(entry, Draws) else entry.values(_scores(entry, count, rng))
            )
        if isinstance(entry, Field):
            draws |= settings_of(key, entry, _scores(entry, count, rng))
    return draws


def _scores(entry: Entry, count: int, rng: np.random.Generator) -> Floats:
    if isinstance(entry, Marginals):  # evenly spaced quantiles, so that a plot of the density is smooth
        return rng.permuted(np.tile(special.ndtri((np.arange(count)[:, None] + 0.5) / count), entry.size), axis=0)
    # The rows overlap in memory, so a field of a million scores costs no more than one row.
    return np.lib.stride_tricks.sliding_window_view(rng.standard_normal(count + entry.size - 1), entry.size)
