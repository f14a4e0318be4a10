"""The likelihood of what the emulator predicts, allowing for its error.

The model's residuals are f = g + e, for the emulator's g and an error e ~ N(0, E). Near the draws, the likelihood of f
is taken to be N(c, 1 / w), which it is exactly for Gaussian noise. That of g is then N(c, 1 / w + E).
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from enkal.emulator.large.span import Span, SpanGaussian
from enkal.linalg.backend import Floats
from enkal.linalg.regression import LowRankUpdate, gram

_LONGEST_STEP = 3.0
"""Where the log-likelihood is not concave, c lies this many of the draws' sds or of the noise's beyond the datum."""

_LEAST_WEIGHT = 1e-12
"""For a datum that says nothing here. Weights are relative to the noise's nominal size."""


@dataclass(frozen=True, eq=False)
class Working:
    """The Gaussian N(centre, 1 / weights) that stands in for the likelihood of the residuals."""

    weights: Floats
    centre: Floats

    @classmethod
    def near(cls, residuals: Floats, gradients: Floats) -> "Working":
        """Its gradient is the regression of the likelihood's `gradients` on the `residuals`, datum by datum.

        That is the variational Gaussian approximation (Opper and Archambeau 2009). An outlier under heavy-tailed
        noise gets a small weight from it, and an unknown noise level gets the one that the residuals show.
        """
        mean, pull = residuals.mean(axis=0), gradients.mean(axis=0)
        variances = residuals.var(axis=0) + np.finfo(np.float32).tiny
        curvature = -np.mean((residuals - mean) * (gradients - pull), axis=0) / variances
        least = np.abs(pull) / (np.abs(mean) + _LONGEST_STEP * np.sqrt(1 + variances))
        weights = np.maximum(np.maximum(curvature, least), _LEAST_WEIGHT)
        return cls(weights, mean + pull / weights)

    def misfits(self, residuals: Floats) -> Floats:
        return np.square(residuals - self.centre) @ self.weights


@dataclass(frozen=True, eq=False)
class Errors:
    """E = rows' rows + diag(variances)."""

    rows: Floats
    variances: Floats

    @classmethod
    def of(cls, errors: Floats) -> "Errors":
        """The mean square of these rows, with its correlations shrunk by the share that sampling error explains.

        Each of them has a variance of about 1 / rows (Schäfer and Strimmer 2005).
        """
        count, data = errors.shape
        variances = np.mean(errors**2, axis=0)
        standard = errors / np.sqrt(count * variances + np.finfo(float).tiny)
        correlations = np.square(gram(standard)).sum() - np.count_nonzero(variances)
        share = data * (data - 1) / count / correlations if correlations > data * (data - 1) / count else 1.0
        return cls(errors * np.sqrt((1 - share) / count), share * variances)

    def total(self, weights: Floats) -> float:
        """The sum of the errors' variances over the noise's. It is about the variance of the log-likelihood's error."""
        return float((np.square(self.rows).sum(axis=0) + self.variances) @ weights)


@dataclass(frozen=True, eq=False)
class Target:
    """N(c, 1 / w + E), whose precision is P = A'A."""

    working: Working
    errors: Errors

    @cached_property
    def _scales(self) -> Floats:
        return (1 / self.working.weights + self.errors.variances) ** -0.5

    @cached_property
    def _correlations(self) -> LowRankUpdate:
        return LowRankUpdate(self.errors.rows * self._scales)

    def root_rows(self, rows: Floats) -> Floats:
        """rows A."""
        return self._correlations.power(rows, -0.5) * self._scales

    def weighted(self, rows: Floats) -> Floats:
        """rows P."""
        return self._correlations.power(rows * self._scales, -1) * self._scales

    def along(self, span: Span | None) -> "Target | SpanGaussian":
        """As a density of what an emulator with this span predicts."""
        return SpanGaussian(span, self.working.centre, self.weighted) if span else self

    def density(self, predicted: Floats) -> tuple[Floats, Floats]:
        """Its logarithm at each row, and the gradient of that."""
        gaps = predicted - self.working.centre
        gradient = -self.weighted(gaps)
        return np.vecdot(gaps, gradient) / 2, gradient

    def promised(self, predicted: Floats, rng: np.random.Generator) -> Floats:
        """A draw of f given g and the data: c - n + P (g + e + n - c) / w, with e ~ N(0, E) and n ~ N(0, 1 / w)."""
        error, noise = self.error_and_noise(len(predicted), rng)
        return self.working.centre - noise - self.density(predicted + error + noise)[1] / self.working.weights

    def error_and_noise(self, count: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
        errors, shape = self.errors, (count, len(self._scales))
        error = rng.standard_normal((count, len(errors.rows))) @ errors.rows
        error += rng.standard_normal(shape) * np.sqrt(errors.variances)
        return error, rng.standard_normal(shape) / np.sqrt(self.working.weights)
