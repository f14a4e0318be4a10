"""Fitting the emulator to all runs so far. Left-out runs choose among its structures, output by output."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import optimize

from enkal.emulator.large.emulator import Emulator, renumbered
from enkal.emulator.large.features import Features
from enkal.emulator.large.locality import DenseFit, local_fit, shared_fit
from enkal.emulator.large.modes import MOST_SLOPES, factors_of, modulated, relevant_modes, updated_relevance
from enkal.emulator.large.polynomials import Polynomials, sparse_fits
from enkal.emulator.large.process import CONSTANT, Process, Variances
from enkal.emulator.large.runs import Runs
from enkal.emulator.large.span import Span
from enkal.linalg.backend import Floats, Indices
from enkal.problem.priors.latent import Latent

_STEPS = 3
"""Of the search for the variances. It starts where that of the last round ended, or else is made three times."""

_EXACT = 1e-3
"""With errors whose squares add up to less than this, in units of the noise, there is nothing more to learn."""

_REACH = 1.0
"""How many prior sds beyond the runs a polynomial is followed."""

_LARGEST_POWER, _POWER_TOLERANCE = 2.0, 0.003
"""Per prior sd. A stronger warp would leave a few values to explain everything."""

_WORTHWHILE = 0.15
"""A warp slows the sampling, so it must lower the log of the newest runs' squared error by this much."""

_MOST_WARPS, _FEWEST_VALUES = 3, 20
"""Only the largest parts of the prior are warped. The process itself can follow the curvature in a few values."""


@dataclass(frozen=True, eq=False)
class Settings:
    """What a fit hands on to the next.

    `powers` are the warp's. `relevance` has a number for each of the prior's modes, and `modulators` lists some of
    those. `sparse` says that most outputs were polynomials, which gain nothing from a warp.
    """

    variances: Variances
    powers: Floats
    relevance: Floats
    modulators: Indices
    sparse: bool = False

    @classmethod
    def initial(cls, latent: Latent) -> "Settings":
        variances = Variances(linear=np.full(1, 0.3), smooth=0.3, curved=0.3, noises=np.full(1, 0.1))
        return cls(variances, np.zeros(latent.width), latent.mode_variances**2, np.empty(0, np.intp))


@dataclass(frozen=True, eq=False)
class Fit:
    """`errors` has a row for each of `runs`: its outputs less what the other runs predict of them.

    `local` says that each output has its own variances for its slopes.
    """

    emulator: Emulator
    settings: Settings
    runs: Runs
    errors: Floats
    local: bool


def fitted(latent: Latent, scores: Floats, outputs: Floats, rounds: Indices, earlier: Settings | None) -> Fit:
    """`outputs` are in units of the noise, at `scores`. `rounds` numbers each run's round from 0."""
    runs, values = Runs.of(outputs, rounds), latent.values(scores)
    if latent.width * outputs.shape[1] > MOST_SLOPES:
        return _in_span(latent, values, runs, earlier)
    features, process, settings = _tuned(latent, values, runs, earlier)
    dense, local = shared_fit(process, features), None
    polynomials: list[Polynomials] = []
    errors = dense.errors
    if np.square(errors[runs.newest]).sum(axis=1).mean() > _EXACT:
        local = local_fit(process, features, latent.neighbours)
        dense = local or dense
        polynomials, errors = sparse_fits(runs, features.values, dense.errors)
    emulator = _emulator(latent, process, features, settings, dense, polynomials)
    return Fit(
        emulator, replace(settings, sparse=2 * len(emulator.dense) < outputs.shape[1]), runs, errors, local is not None
    )


def _in_span(latent: Latent, values: Floats, runs: Runs, earlier: Settings | None) -> Fit:
    """Components have no place, so all share their variances. The errors are those of the outputs themselves."""
    span = Span.of(runs, MOST_SLOPES // latent.width)
    components = replace(runs, outputs=runs.outputs @ span.axes.T, mean=np.zeros(len(span.axes)))
    features, process, settings = _tuned(latent, values, components, earlier)
    emulator = _emulator(latent, process, features, settings, shared_fit(process, features), [])
    missed = process.precision @ components.outputs / process.precision.diagonal()[:, None]
    errors = runs.outputs - (components.outputs - missed) @ span.axes
    return Fit(replace(emulator, span=span), settings, runs, errors, local=False)


def _tuned(latent: Latent, values: Floats, runs: Runs, earlier: Settings | None) -> tuple[Features, Process, Settings]:
    settings = earlier or Settings.initial(latent)
    if earlier:  # the prior's runs alone are too far from the posterior to show what is linear there
        powers = np.zeros(latent.width) if earlier.sparse else _best_powers(latent, values, runs, earlier)
        settings = replace(earlier, powers=powers)
    for _ in range(1 if earlier else 3):
        features, process = _process(latent, values, runs, settings)
        process, modulators = process.retuned(_STEPS), settings.modulators
        if earlier:
            process, modulators = modulated(latent, process, features, modulators)
        relevance = updated_relevance(latent, process, features, settings.relevance)
        settings = Settings(process.variances, settings.powers, relevance, modulators)
    return features, process, settings


def _process(latent: Latent, values: Floats, runs: Runs, settings: Settings) -> tuple[Features, Process]:
    features = Features.of(values, settings.powers, relevant_modes(latent, settings.relevance), runs.newest)
    return features, Process.of(runs, features, factors_of(latent, features, settings.modulators), settings.variances)


def _best_powers(latent: Latent, values: Floats, runs: Runs, settings: Settings) -> Floats:
    """A power for each value, found by the marginal likelihood for one large part of the prior at a time.

    A value that is a modulator has its own, since a gain or a spread often scales the slopes by its exponential.
    """
    rows, powers = runs.few(), settings.powers.copy()
    values, runs = values[rows], runs.part(rows)

    def warped_by(power: float, part: slice) -> Process:
        powers[part] = power
        return _process(latent, values, runs, replace(settings, powers=powers))[1]

    def best_power(part: slice) -> float:
        search = optimize.minimize_scalar(
            lambda power: warped_by(power, part).surprise(),
            bounds=(-_LARGEST_POWER, _LARGEST_POWER),
            options={"xatol": _POWER_TOLERANCE},
        )
        return float(search.x)

    large = sorted(latent.parts, key=lambda part: part.start - part.stop)[:_MOST_WARPS]
    large = [part for part in large if part.stop - part.start >= _FEWEST_VALUES]
    for part in large:
        best = best_power(part)
        helps = warped_by(best, part).newest_error() < warped_by(0.0, part).newest_error() - _WORTHWHILE
        powers[part] = best if helps else 0.0
    for mode in settings.modulators:
        value, *others = latent.modes[[mode]].indices.tolist()
        if not others and not any(part.start <= value < part.stop and powers[part].all() for part in large):
            powers[value] = best_power(slice(value, value + 1))
    return powers


def _emulator(
    latent: Latent,
    process: Process,
    features: Features,
    settings: Settings,
    fit: DenseFit,
    polynomials: list[Polynomials],
) -> Emulator:
    offset = process.runs.mean.copy()
    dense = np.setdiff1d(np.arange(len(offset)), [column for each in polynomials for column in each.columns])
    offset[dense] += CONSTANT * fit.duals[:, dense].sum(axis=0)
    picked, polynomials = renumbered(polynomials)
    seen, used = features.values[:, picked], slice(None if len(dense) else 0)
    return Emulator(
        offset=offset,
        powers=settings.powers,
        centre=features.centre,
        dense=dense,
        rows=np.vstack([*fit.slopes[:, dense], latent.modes[settings.modulators].toarray(), features.modes[used]]),
        factors=len(fit.slopes),
        anchors=features.mode_scores[used, used],
        curvature=process.variances.curved * fit.duals[used, dense],
        picked=picked,
        limits=np.array([seen.min(axis=0) - _REACH, seen.max(axis=0) + _REACH]),
        polynomials=polynomials,
    )
