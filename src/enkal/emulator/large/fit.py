"""Fitting the emulator to all runs so far. Left-out runs choose among its structures, output by output."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import optimize

from enkal.emulator.large.emulator import Emulator, renumbered
from enkal.emulator.large.features import Features
from enkal.emulator.large.locality import DenseFit, local_fit, shared_fit
from enkal.emulator.large.modes import relevant_modes, updated_relevance
from enkal.emulator.large.polynomials import Polynomials, sparse_fits
from enkal.emulator.large.process import CONSTANT, Process, Runs
from enkal.linalg.backend import Floats, Indices
from enkal.linalg.regression import gram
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
    """What a fit hands on to the next: the process's variances, the warp's powers, and each mode's relevance.

    `sparse` says that most outputs were polynomials, which gain nothing from a warp.
    """

    variances: Floats
    noises: Floats
    powers: Floats
    relevance: Floats
    sparse: bool = False

    @classmethod
    def initial(cls, latent: Latent) -> "Settings":
        return cls(np.full(3, 0.3), np.full(1, 0.1), np.zeros(latent.width), latent.mode_variances**2)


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
    settings = earlier or Settings.initial(latent)
    if earlier:  # the prior's runs alone are too far from the posterior to show what is linear there
        powers = np.zeros(latent.width) if earlier.sparse else _best_powers(latent, values, runs, earlier)
        settings = replace(earlier, powers=powers)
    for _ in range(1 if earlier else 3):
        features, process = _process(values, runs, relevant_modes(latent, settings.relevance), settings)
        for _ in range(_STEPS):
            process = process.retuned()
        relevance = updated_relevance(latent, process, features, settings.relevance)
        settings = Settings(process.variances, process.noises, settings.powers, relevance)
    dense, local = shared_fit(process, features), None
    polynomials: list[Polynomials] = []
    errors = dense.errors
    if np.square(errors[runs.newest]).sum(axis=1).mean() > _EXACT:
        local = local_fit(process, features, latent.neighbours)
        dense = local or dense
        polynomials, errors = sparse_fits(runs, features.values, dense.errors)
    emulator = _emulator(process, features, settings.powers, dense, polynomials)
    return Fit(
        emulator, replace(settings, sparse=2 * len(emulator.dense) < outputs.shape[1]), runs, errors, local is not None
    )


def _process(values: Floats, runs: Runs, modes: Floats, settings: Settings) -> tuple[Features, Process]:
    features = Features.of(values, settings.powers, modes, runs.newest)
    products = gram(features.values) / values.shape[1]
    return features, Process.of(runs, products, features.mode_scores, settings.variances, settings.noises)


def _best_powers(latent: Latent, values: Floats, runs: Runs, settings: Settings) -> Floats:
    """A power for each value, found by the marginal likelihood for one part of the prior at a time."""
    rows, powers, modes = runs.few(), settings.powers.copy(), relevant_modes(latent, settings.relevance)
    values, runs = values[rows], runs.part(rows)

    def warped_by(power: float, part: slice) -> Process:
        powers[part] = power
        return _process(values, runs, modes, replace(settings, powers=powers))[1]

    for part in sorted(latent.parts, key=lambda each: each.start - each.stop)[:_MOST_WARPS]:
        if part.stop - part.start >= _FEWEST_VALUES:
            best = optimize.minimize_scalar(
                lambda power, part: warped_by(power, part).surprise(),
                bounds=(-_LARGEST_POWER, _LARGEST_POWER),
                args=(part,),
                options={"xatol": _POWER_TOLERANCE},
            ).x
            helps = warped_by(best, part).newest_error() < warped_by(0.0, part).newest_error() - _WORTHWHILE
            powers[part] = best if helps else 0.0
    return powers


def _emulator(
    process: Process, features: Features, powers: Floats, fit: DenseFit, polynomials: list[Polynomials]
) -> Emulator:
    offset = process.runs.mean.copy()
    dense = np.setdiff1d(np.arange(len(offset)), [column for each in polynomials for column in each.columns])
    offset[dense] += CONSTANT * fit.duals[:, dense].sum(axis=0)
    picked, polynomials = renumbered(polynomials)
    seen, used = features.values[:, picked], slice(None if len(dense) else 0)
    return Emulator(
        offset=offset,
        powers=powers,
        centre=features.centre,
        dense=dense,
        slopes=fit.slopes[dense],
        modes=features.modes[used],
        anchors=features.mode_scores[used, used],
        curvature=process.variances[2] * fit.duals[used, dense],
        picked=picked,
        limits=np.array([seen.min(axis=0) - _REACH, seen.max(axis=0) + _REACH]),
        polynomials=polynomials,
    )
