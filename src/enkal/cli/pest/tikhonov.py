"""PEST's regularization mode, for a best fit: the regularization equations as a prior, weighed to reach PHIMLIM.

With A the equations, b their values and W their weights, PEST adds mu |W (A x - b)|^2 to phi. That is the term of a
Gaussian prior of precision A'W'WA, and the mu at which phi reaches a target is Morozov's.
"""

import numpy as np

from enkal.cli.pest.priors import PestPrior
from enkal.formats.pest.control import Control
from enkal.linalg.backend import Indices
from enkal.problem.priors.copula import Block

_MOST_PARAMETERS = 5_000  # as the precision is a dense matrix
_UNCONSTRAINED = 1e-3
"""The precision, beside the equations' mean, with which the bounds hold what the equations leave free."""


def regularizing_equations(control: Control) -> Indices:
    """Their rows among the equations of prior information."""
    observations = control.observations
    chosen = np.flatnonzero(observations.regularizing & (observations.weights > 0))
    for at in chosen[chosen < observations.outputs]:
        observations.lines[at].refuse(
            f"regularization by an output of the model, as in the group {observations.groups[at]}, is not supported. "
            "Write it as prior information, or set PESTMODE to estimation, in which its weight stays as it is"
        )
    return chosen - observations.outputs


def regularize(prior: PestPrior, control: Control, rows: Indices) -> None:
    """Replaces the prior's mean and covariance."""
    observations, free = control.observations, prior.free
    if len(free) > _MOST_PARAMETERS:
        observations.lines[observations.outputs + rows[0]].refuse(
            f"regularization mode is supported for up to {_MOST_PARAMETERS:,} adjustable parameters. Sample instead"
        )
    equations, weights = observations.equations[rows], observations.weights[observations.outputs + rows]
    gaps = weights * (observations.values[observations.outputs + rows] - equations @ prior.transformed(prior.held))
    slopes = equations[:, free] * weights[:, None] * prior.sd[free]  # for a step of one sd from the bounds
    precisions, axes = np.linalg.eigh((slopes.T @ slopes).toarray())
    held = precisions > len(free) * np.finfo(float).eps * precisions[-1]
    prior.mean[free] += prior.sd[free] * (axes[:, held] @ (axes[:, held].T @ (slopes.T @ gaps) / precisions[held]))
    covariance = (axes / np.where(held, precisions / precisions[held].mean(), _UNCONSTRAINED)) @ axes.T
    sd = np.sqrt(np.diagonal(covariance))
    prior.sd[free] *= sd
    prior.blocks = [Block(free, covariance / sd / sd[:, None])] if np.count_nonzero(covariance) > len(free) else []
