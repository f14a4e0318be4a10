"""Choosing the prior's modes in which the emulator may be smooth and curved: those that the outputs are steepest in."""

import numpy as np
from scipy import special

from enkal.emulator.large.features import Features
from enkal.emulator.large.process import Process
from enkal.linalg.backend import Floats, blocks
from enkal.problem.priors.latent import Latent

_MOST_MODES = 128
_BY_CHANCE = 0.05
"""How often any one of the modes may stand out though none does."""

_DETERMINED = 0.5
"""A slope is known once the runs have taken away this share of its prior variance."""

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


def updated_relevance(latent: Latent, process: Process, features: Features, relevance: Floats) -> Floats:
    """The expected square of the outputs' slope in each mode's score.

    For scores u at the runs, let Q = u'K^-1 y and S = u'K^-1 u. A slope with the prior variance v then has the mean
    v Q and the variance v (1 - v S) (Tipping and Faul 2003). A mode whose slope is neither known nor stands out keeps
    v: were modes chosen for fitting these runs by chance, leaving a run out would no longer show the error.
    """
    duals, count = process.component_duals(), len(relevance)
    prior = process.variances[0] / latent.width * latent.mode_variances + process.variances[1] * _shares(relevance)
    quality, sparsity, by_value = np.empty(count), np.empty(count), np.ascontiguousarray(features.values.T, float)
    for block in blocks(count, len(duals), _BLOCK):
        scores = latent.modes[block] @ by_value
        quality[block] = np.square(scores @ duals).sum(axis=1)
        sparsity[block] = np.vecdot(scores @ process.precision, scores)
    degrees = 1 / (np.square(process.runs.components[1]).sum() or 1)
    stands_out = quality > sparsity * special.chdtri(degrees, _BY_CHANCE / count) / degrees
    determined = np.clip(prior * sparsity, 0, 1)
    expected = prior**2 * quality + prior * (1 - determined)
    return np.where(stands_out | (determined > _DETERMINED), expected, prior) + np.finfo(float).tiny
