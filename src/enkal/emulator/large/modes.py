"""Choosing among the prior's modes: those in which the emulator may be curved, and those that change its slopes."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy import special

from enkal.emulator.large.features import Features
from enkal.emulator.large.process import Process
from enkal.linalg.backend import Floats, Indices, blocks
from enkal.problem.priors.latent import Latent

_MOST_MODES = 128
_BY_CHANCE = 0.05
"""How often any one of the modes may stand out though none does."""

_DETERMINED = 0.5
"""A slope is known once the runs have taken away this share of its prior variance."""

MOST_SLOPES = 20_000_000
"""Of every output in every feature. Each modulator adds as many again."""

_MOST_MODULATORS, _STEPS = 6, 2
_FIRST_SHARE, _FAINT = 0.1, 1e-3
"""A modulator's variance over a_0, which is the square of the share by which one prior sd of it changes the slopes.
It is first tried at the one, and is dropped once it has fallen to the other."""

_WORTHWHILE = 0.03
"""By so much a modulator must lower the log of the unexplained variance."""

_BLOCK = 2**22


def _shares(relevance: Floats) -> Floats:
    """Each of the most relevant modes' share of their relevance, and 0 for the others."""
    shares = relevance.copy()
    shares[np.argsort(-relevance, kind="stable")[_MOST_MODES:]] = 0
    return shares / shares.sum()


def relevant_modes(latent: Latent, relevance: Floats) -> Floats:
    """The most relevant of the prior's modes as rows, each with its share of the relevance as its variance."""
    shares = _shares(relevance)
    chosen = np.flatnonzero(shares)
    return latent.modes[chosen].toarray() * np.sqrt(shares[chosen, None])


def _scores_in_blocks(latent: Latent, features: Features) -> Iterator[tuple[slice, Floats]]:
    """Some of the prior's modes at a time, with a row of each one's scores at the runs."""
    by_value = np.ascontiguousarray(features.values.T)
    for block in blocks(latent.modes.shape[0], len(features.values), _BLOCK):
        yield block, (latent.modes[block].astype(by_value.dtype) @ by_value).astype(float)


def factors_of(latent: Latent, features: Features, modulators: Indices) -> Floats:
    """A column of ones, and then the scores of the modes `modulators` at the runs."""
    return np.insert(features.values @ latent.modes[modulators].toarray().T, 0, 1, axis=1)


def modulated(latent: Latent, process: Process, features: Features, modulators: Indices) -> tuple[Process, Indices]:
    """With the modes that change the slopes, beginning from `modulators`, which `process` has.

    The mode with the most `support` is tried next, and is kept if the marginal likelihood rises enough.
    """
    variances = process.variances
    kept = np.r_[True, variances.linear[1:] > _FAINT * variances.linear[0]]
    if not kept.all():
        process = replace(
            process, factors=process.factors[:, kept], variances=replace(variances, linear=variances.linear[kept])
        )
        modulators = modulators[kept[1:]]
    most = min(
        _MOST_MODULATORS, MOST_SLOPES // (latent.width * process.runs.outputs.shape[1]) - 1, latent.modes.shape[0]
    )
    while len(modulators) < most:
        support = np.concatenate([process.support(scores.T) for _, scores in _scores_in_blocks(latent, features)])
        support[modulators] = 0
        more, variances = np.append(modulators, support.argmax()), process.variances
        variances = replace(variances, linear=np.append(variances.linear, _FIRST_SHARE * variances.linear[0]))
        trial = replace(process, factors=factors_of(latent, features, more), variances=variances).retuned(_STEPS)
        if not trial.surprise() < process.retuned().surprise() - _WORTHWHILE:
            break
        process, modulators = trial, more
    return process, modulators


def updated_relevance(latent: Latent, process: Process, features: Features, relevance: Floats) -> Floats:
    """The expected square of the outputs' slope in each mode's score.

    For scores u at the runs, let Q = u'K^-1 y and S = u'K^-1 u. A slope with the prior variance v then has the mean
    v Q and the variance v (1 - v S) (Tipping and Faul 2003). A mode whose slope is neither known nor stands out keeps
    v: were modes chosen for fitting these runs by chance, leaving a run out would no longer show the error.
    """
    duals, count = process.component_duals(), len(relevance)
    prior = process.variances.linear[0] / latent.width * latent.mode_variances + process.variances.smooth * _shares(
        relevance
    )
    quality, sparsity = np.empty(count), np.empty(count)
    for block, scores in _scores_in_blocks(latent, features):
        quality[block] = np.square(scores @ duals).sum(axis=1)
        sparsity[block] = np.vecdot(scores @ process.precision, scores)
    degrees = 1 / (np.square(process.runs.components[1]).sum() or 1)
    stands_out = quality > sparsity * special.chdtri(degrees, _BY_CHANCE / count) / degrees
    determined = np.clip(prior * sparsity, 0, 1)
    expected = prior**2 * quality + prior * (1 - determined)
    return np.where(stands_out | (determined > _DETERMINED), expected, prior) + np.finfo(float).tiny
