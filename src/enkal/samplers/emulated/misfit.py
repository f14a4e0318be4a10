"""The likelihood as a function of the residuals that are emulated, for Gaussian noise and for any other."""

from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from enkal.emulator.reduction import principal_axes, projected
from enkal.linalg.backend import Floats
from enkal.problem.likelihoods.local import LocalLikelihood
from enkal.problem.likelihoods.squares import SumsOfSquares

_NEGLIGIBLE = 0.03
"""A combination of residuals that varies by less than this, in units of the noise, needs no column of its own."""

_IMPOSSIBLE = -1e30
"""The log-likelihood of data that the noise rules out. It is finite, so that differences of two are numbers."""


class Misfit(Protocol):
    """`scores` are those of the noise's unknowns, which a particle carries after its parameters."""

    @property
    def best_scores(self) -> Floats:
        """Those that suit the best run."""

    @property
    def working(self) -> "Misfit":
        """That which takes the emulated residuals as they are, on whatever scale they are emulated."""
        return self

    def unwarped(self, residuals: Floats) -> Floats:
        """From the scale on which they are emulated to that of the noise."""
        return residuals

    def inflated(self, inflation: float) -> "Misfit":
        """With this variance added to the noise."""

    def log(self, residuals: Floats, scores: Floats | None = None) -> Floats:
        """The log-likelihood. Without `scores`, it is roughly that which the most probable ones give each row."""

    def gradient(self, residuals: Floats, scores: Floats) -> tuple[Floats, Floats]:
        """By the residuals, and by the scores."""

    def precisions(self, residuals: Floats) -> Floats:
        """The weight of each residual in the least-squares problem that stands for the likelihood near it."""

    def reduced(self, residuals: Floats, units: Floats, weights: Floats, dimension: int) -> "tuple[Misfit, Floats]":
        """The same on fewer columns, and the residuals in those. `units` is the noise's sd in each column."""

    def draw_unknowns(self, residuals: Floats, scores: Floats, rng: np.random.Generator) -> dict[str, Floats]:
        """The value of each of the noise's unknowns for each row."""


@dataclass(frozen=True, eq=False)
class GaussianMisfit(Misfit):
    """Its unknown noise levels are integrated out, so it has no scores."""

    squares: SumsOfSquares

    @property
    def best_scores(self) -> Floats:
        return np.empty(0)

    def inflated(self, inflation: float) -> "GaussianMisfit":
        return GaussianMisfit(self.squares.inflated(inflation))

    def log(self, residuals: Floats, scores: Floats | None = None) -> Floats:
        return self.squares.log(residuals)

    def gradient(self, residuals: Floats, scores: Floats) -> tuple[Floats, Floats]:
        return -residuals * self.precisions(residuals), scores

    def precisions(self, residuals: Floats) -> Floats:
        return self.squares.precisions(residuals)

    def reduced(self, residuals: Floats, units: Floats, weights: Floats, dimension: int) -> tuple[Misfit, Floats]:
        """Each group of data keeps its sum of squares, so the likelihood of the runs stays exactly as it was."""
        return self.on_axes(residuals, self.axes(residuals, units, weights, dimension))

    def axes(self, residuals: Floats, units: Floats, weights: Floats, dimension: int) -> list[Floats | None]:
        """The principal axes of each group."""
        return [
            principal_axes(residuals[:, group], weights, dimension, _NEGLIGIBLE * units[group][0])
            for group in self.squares.membership.T > 0
        ]

    def on_axes(self, residuals: Floats, axes: list[Floats | None]) -> "tuple[GaussianMisfit, Floats]":
        groups = self.squares.membership.T > 0
        pieces = [projected(residuals[:, group], each) for group, each in zip(groups, axes, strict=True)]
        membership = np.repeat(np.eye(len(pieces)), [piece.shape[1] for piece in pieces], axis=0)
        return GaussianMisfit(replace(self.squares, membership=membership)), np.hstack(pieces)

    def draw_unknowns(self, residuals: Floats, scores: Floats, rng: np.random.Generator) -> dict[str, Floats]:
        return self.squares.draw_sds(residuals, rng)


@dataclass(frozen=True, eq=False)
class GeneralMisfit(Misfit):
    """The residuals are in units of the noise at the best run. The log-likelihood is divided by 1 + `inflation`.

    `candidates` are rows of scores among which some suit any run. If the residuals were reduced, they are the
    components along `axes`, and then the length of what those leave out, which counts as Gaussian.
    """

    local: LocalLikelihood
    candidates: Floats
    inflation: float = 0.0
    axes: Floats | None = None

    @property
    def best_scores(self) -> Floats:
        return self.local.scores

    def inflated(self, inflation: float) -> "GeneralMisfit":
        """So that errors of that variance cost about a half for each datum, as they would under Gaussian noise.

        Heavy tails and an unknown scale make large errors cheap already, and such a likelihood is divided by less.
        """
        local = self.local
        errors = np.sqrt(inflation) * np.outer([0, 1, -1], np.random.default_rng(0).choice([-1, 1], local.size))
        here, *moved = GeneralMisfit(local, self.candidates).log(local.here + errors)
        return replace(self, inflation=float(np.clip(2 * (here - np.mean(moved)) / local.size, 0, inflation)))

    def log(self, residuals: Floats, scores: Floats | None = None) -> Floats:
        if scores is None:
            each = [self.log(residuals, np.tile(row, (len(residuals), 1))) - row @ row / 2 for row in self.candidates]
            return np.max(each, axis=0)
        if self.axes is None:
            log_likelihood = self.local.log(residuals, scores)
        else:
            log_likelihood = self.local.log(residuals[:, :-1] @ self.axes.T, scores) - residuals[:, -1] ** 2 / 2
        return np.maximum(log_likelihood, _IMPOSSIBLE) / (1 + self.inflation)

    def gradient(self, residuals: Floats, scores: Floats) -> tuple[Floats, Floats]:
        whole = residuals if self.axes is None else residuals[:, :-1] @ self.axes.T
        by_residuals, by_scores = np.hsplit(
            np.clip(self.local.gradient(whole, scores), _IMPOSSIBLE, -_IMPOSSIBLE), [self.local.size]
        )
        if self.axes is not None:
            by_residuals = np.column_stack([by_residuals @ self.axes, -residuals[:, -1]])
        return by_residuals / (1 + self.inflation), by_scores / (1 + self.inflation)

    def precisions(self, residuals: Floats) -> Floats:
        return np.full(residuals.shape, 1 / (1 + self.inflation))

    def reduced(self, residuals: Floats, units: Floats, weights: Floats, dimension: int) -> tuple[Misfit, Floats]:
        axes = principal_axes(residuals, weights, dimension, _NEGLIGIBLE * units[0])
        return replace(self, axes=axes), projected(residuals, axes)

    def draw_unknowns(self, residuals: Floats, scores: Floats, rng: np.random.Generator) -> dict[str, Floats]:
        return self.local.likelihood.unknowns_at(scores)
