"""All that this sampler asks of a likelihood."""

from typing import Protocol

import numpy as np

from enkal.linalg.backend import Floats
from enkal.problem.likelihoods.general import NoiseLikelihood
from enkal.problem.likelihoods.likelihood import Likelihood
from enkal.problem.likelihoods.local import LocalLikelihood


class NoiseView(Protocol):
    """A likelihood over residuals, which are the outputs in units of the noise. `scores` are the noise's unknowns."""

    def residuals(self, outputs: Floats) -> Floats: ...

    def outputs(self, residuals: Floats) -> Floats:
        """The inverse of `residuals`."""

    def log(self, residuals: Floats, scores: Floats) -> Floats: ...

    def gradient(self, residuals: Floats, scores: Floats) -> Floats:
        """Of `log`. Its first columns are those of the residuals."""


class _Gaussian:
    """Unknown noise levels are integrated out, so it has no scores."""

    def __init__(self, likelihood: Likelihood, outputs: Floats) -> None:
        self._likelihood, self._outputs = likelihood, outputs

    def residuals(self, outputs: Floats) -> Floats:
        return self._likelihood.residuals(outputs)

    def outputs(self, residuals: Floats) -> Floats:
        outputs, observations = np.tile(self._outputs, (len(residuals), 1)), self._likelihood.observations
        outputs[:, observations.positions] = observations.values + self._likelihood.covariance.colour(residuals)
        return outputs

    def log(self, residuals: Floats, scores: Floats) -> Floats:
        return self._likelihood.squares.log(residuals)

    def gradient(self, residuals: Floats, scores: Floats) -> Floats:
        return -residuals * self._likelihood.squares.precisions(residuals)


def noise_view(likelihood: Likelihood, outputs: Floats, scores: Floats) -> NoiseView:
    """As seen from one row of `outputs` and of `scores`. What the likelihood does not read stays as in that row."""
    if isinstance(likelihood, NoiseLikelihood):
        return LocalLikelihood(likelihood, outputs, scores)
    return _Gaussian(likelihood, outputs)


def outputs_needed(likelihood: Likelihood) -> int:
    """How many of a row's first outputs the likelihood must be given."""
    return (likelihood if isinstance(likelihood, NoiseLikelihood) else likelihood.observations).layout.size


def redrawn_scores(noise: NoiseView, residuals: Floats, scores: Floats, rng: np.random.Generator) -> Floats:
    """Metropolis steps for the noise's unknowns, given each row of residuals.

    Their posterior's width is not known, so the steps run through every scale from the prior's down to a thousandth.
    """
    if not scores.size:
        return scores
    scores, density = scores.copy(), noise.log(residuals, scores) - np.vecdot(scores, scores) / 2
    for step in np.geomspace(1, 1e-3, 7):
        for column in range(scores.shape[1]):
            trial = scores.copy()
            trial[:, column] += step * rng.standard_normal(len(scores))
            at_trial = noise.log(residuals, trial) - np.vecdot(trial, trial) / 2
            with np.errstate(invalid="ignore"):
                taken = at_trial - density > -rng.standard_exponential(len(scores))
            scores[taken], density[taken] = trial[taken], at_trial[taken]
    return scores
