"""Gaussian noise on outputs that are emulated on a logarithmic scale, and whether that scale suits them better."""

from dataclasses import dataclass, replace

import numpy as np

from enkal.emulator.emulator import Emulator
from enkal.emulator.warp import Warp
from enkal.linalg.backend import Floats
from enkal.samplers.emulated.misfit import GaussianMisfit, Misfit
from enkal.samplers.emulated.training import TrainingSet

_KNEE = 3
"""Outputs within so many sds of the noise from zero stay on a linear scale, since the data cannot tell them apart."""

_WIDE = 5
"""The scale is tried if it stretches some run's residuals this many times more than another's."""

_MOST_DATA = 2000
"""It costs an exponential for each datum at every particle, which past so many data outweighs all other work."""

_MUST_LEAVE = 0.8
"""It is used if it leaves at most this share of the error, so that chance does not switch it on and off."""


@dataclass(frozen=True, eq=False)
class WarpedMisfit:
    """Gaussian noise, for residuals that are emulated on the scale of a `warp`.

    `working` takes those as if they were the residuals themselves, which near the data they are. If they were reduced,
    `expansion` gives all of the `whole` misfit's columns back, and then the length of what each group's axes leave out.
    """

    working: GaussianMisfit
    whole: GaussianMisfit
    warp: Warp
    expansion: Floats | None = None

    @property
    def best_scores(self) -> Floats:
        return np.empty(0)

    def inflated(self, inflation: float) -> "WarpedMisfit":
        return replace(self, working=self.working.inflated(inflation), whole=self.whole.inflated(inflation))

    def unwarped(self, residuals: Floats) -> Floats:
        return self.warp.inverse(residuals if self.expansion is None else residuals @ self.expansion)

    def log(self, residuals: Floats, scores: Floats | None = None) -> Floats:
        return self.whole.log(self.unwarped(residuals))

    def gradient(self, residuals: Floats, scores: Floats) -> tuple[Floats, Floats]:
        whole = self.unwarped(residuals)
        gradient = self.whole.gradient(whole, scores)[0] * self.warp.inverse_slope(whole)
        return gradient if self.expansion is None else gradient @ self.expansion.T, scores

    def precisions(self, residuals: Floats) -> Floats:
        return self.working.precisions(residuals)

    def reduced(self, residuals: Floats, units: Floats, weights: Floats, dimension: int) -> tuple[Misfit, Floats]:
        axes, membership = self.working.axes(residuals, units, weights, dimension), self.whole.squares.membership
        if all(each is None for each in axes):
            return self, residuals
        working, reduced = self.working.on_axes(residuals, axes)
        size, count = membership.shape
        expansion = np.zeros((reduced.shape[1], size + count))
        for group, each in enumerate(axes):
            rows, columns = (np.flatnonzero(of[:, group]) for of in (working.squares.membership, membership))
            if each is None:
                expansion[rows, columns] = 1
            else:
                expansion[np.ix_(rows[:-1], columns)], expansion[rows[-1], size + group] = each.T, 1
        whole = GaussianMisfit(replace(self.whole.squares, membership=np.vstack([membership, np.eye(count)])))
        return WarpedMisfit(working, whole, self.warp.extended(count), expansion), reduced

    def draw_unknowns(self, residuals: Floats, scores: Floats, rng: np.random.Generator) -> dict[str, Floats]:
        return self.whole.draw_unknowns(self.unwarped(residuals), scores, rng)


def worth_warping(training: TrainingSet, misfit: Misfit, residuals: Floats, fewest: int) -> WarpedMisfit | None:
    """The warped misfit, if the outputs range widely enough to try it. The `fewest` best runs come first."""
    if training.data is None or not isinstance(misfit, GaussianMisfit) or residuals.shape[1] > _MOST_DATA:
        return None
    warp = Warp(training.data, _KNEE * training.misfit.precisions(residuals[:fewest]).max(axis=0) ** -0.5)
    ratios = (np.linalg.norm(warp(residuals), axis=1) + 1e-300) / (np.linalg.norm(residuals, axis=1) + 1e-300)
    return WarpedMisfit(misfit, misfit, warp) if ratios.max() > _WIDE * ratios.min() else None


def better_of(plain: tuple[Emulator, Misfit], warped: tuple[Emulator, Misfit]) -> tuple[Emulator, Misfit]:
    return warped if _left_out_error(*warped) < _MUST_LEAVE * _left_out_error(*plain) else plain


def _left_out_error(emulator: Emulator, misfit: Misfit) -> float:
    """The typical length of the error in the residuals themselves, when a relevant run is left out."""
    fitted, left_out = map(misfit.unwarped, emulator.left_out())
    lengths = np.linalg.norm(fitted - left_out, axis=1) + 1e-300
    return float(np.exp(np.average(np.log(lengths), weights=emulator.relevance)))
