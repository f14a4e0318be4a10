"""How well an answer fits the data, whatever the method and the noise, and what its verdict says of that."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from enkal.core.method import Answer
from enkal.core.verdict import Verdict
from enkal.errors import listing
from enkal.linalg.backend import Floats
from enkal.problem.likelihoods.general import NoiseLikelihood
from enkal.problem.likelihoods.goodness import RARE, is_poor, outliers
from enkal.problem.likelihoods.likelihood import Likelihood
from enkal.results.checks import stressed

_MOST_MEMBERS, _MOST_NUMBERS = 200, 2**21
"""The directions in which the parameters move the outputs are found from so many members. With very many data fewer
will do, as no one datum can then drag the fit."""

_MOST_DIRECTIONS = 30
"""Beyond these, a fit seldom has the freedom to follow one datum."""

_ROUND_OFF = 1e-6
"""An error under this share of its datum may be single precision's, and is no outlier even in an exact fit."""

_FEWEST_FOR_SPREAD, _WORSE_THAN_CONSTANT = 5, 1.5
"""With that many data, errors of that many times their own sd do not come by chance."""


@dataclass(frozen=True)
class Fit:
    """How well the answer explains `data` observed values. `rmse` is in the data's units, for each key of the data.

    Where the noise is not Gaussian, `chi_square` is the sum of squares of the quantile residuals. A best fit has a
    `log_likelihood`, and an `aic` and a `bic` that count every parameter and every unknown of the noise.
    """

    chi_square: float
    data: int
    rmse: dict[str, float]
    log_likelihood: float | None = None
    aic: float | None = None
    bic: float | None = None


class GoodnessOfFit:
    """Of a best estimate, or of a posterior's mean prediction. `residuals` are its standardised ones."""

    def __init__(self, likelihood: Likelihood, answer: Answer) -> None:
        self._likelihood, self._observations, self._answer = likelihood, likelihood.observations, answer
        with np.errstate(invalid="ignore", over="ignore"):  # outputs without data need not be finite
            mean = answer.outputs.mean(axis=0, keepdims=True)
        if answer.best_outputs is not None:
            mean[0, : len(answer.best_outputs)] = answer.best_outputs[: mean.shape[1]]
        self._typical = {name: np.median(each, axis=0)[None] for name, each in answer.noise_unknowns.items()}
        variances, self._is_unknown = np.ones(self._observations.size), np.zeros(self._observations.size, bool)
        for unknown in likelihood.unknown_sds:
            self._typical[unknown.name] = np.array([_root_mean_square(answer.noise_unknowns[unknown.name])])
            variances[unknown.columns] = (self._typical[unknown.name] / unknown.reference) ** 2
            self._is_unknown[unknown.columns] = True
        self.residuals = likelihood.standardised(mean, self._typical)[0]
        if answer.scatter is not None:
            self.residuals *= np.sqrt(variances / (variances + answer.scatter))
        errors, sides = self._observations.observed(mean)[0] - self._observations.values, self._observed_sides
        self._errors = np.where(errors * sides > 0, 0, errors)  # an output beyond its limit is no error

    @property
    def _observed_sides(self) -> Floats:
        return self._observations.sides[self._observations.positions]

    @property
    def fit(self) -> Fit:
        rmse = {key: _root_mean_square(self._errors[at]) for key, at in self._observations.blocks()}
        return Fit(float(self.residuals @ self.residuals), self._observations.size, rmse)

    def judged(self, verdict: Verdict, dimension: int) -> Verdict:
        """Notes a fit that is too poor or too close, for all the data or else for one of their keys, and outliers."""
        return self._with_outliers(self._with_misfit(verdict, dimension), dimension)

    def _with_misfit(self, verdict: Verdict, dimension: int) -> Verdict:
        blocks = [(f" of {key!r}" if key else "", at) for key, at in self._observations.blocks()]
        # Counts and limits lie in the middle of their probability, so their residuals are smaller than normal ones.
        coarse = self._observed_sides != 0
        if isinstance(self._likelihood, NoiseLikelihood):
            coarse |= self._likelihood.is_discrete
        for where, at in [("", slice(None)), *(blocks if len(blocks) > 1 else [])]:
            chi_square, data = float(np.square(self.residuals[at]).sum()), len(self.residuals[at])
            measure = f"chi-square {chi_square:.4g} for {data:,} data{where}"
            rarity, degrees = RARE / len(blocks) if where else RARE, data - dimension - coarse[at].sum()
            if is_poor(chi_square, data, rarity):
                return stressed(
                    verdict,
                    f"Poor fit: {measure}, so the errors are {np.sqrt(chi_square / data):.2g} times the noise. "
                    "The noise may be understated, the model may lack something, or a better fit may lie elsewhere.",
                )
            if degrees > 0 and special.chdtr(degrees, chi_square) < rarity:
                advice = " Give each key its own noise, as a dict, or these data count for too little." if where else ""
                return verdict.noting(
                    f"The fit is closer than the noise allows: {measure}. The noise may be overstated.{advice}"
                )
        for where, at in blocks:  # an unknown noise level absorbs any misfit, so chi-square cannot show one
            error, spread = _root_mean_square(self._errors[at]), float(self._observations.values[at].std())
            is_telling = self._is_unknown[at].all() and at.stop - at.start >= _FEWEST_FOR_SPREAD
            if is_telling and error > _WORSE_THAN_CONSTANT * spread > 0:
                return stressed(
                    verdict,
                    f"Poor fit: the errors{where} (RMSE {error:.3g}) exceed the spread of the data themselves "
                    f"({spread:.3g}), so a constant would fit better. Check the model's inputs, outputs and units.",
                )
        return verdict

    def _with_outliers(self, verdict: Verdict, dimension: int) -> Verdict:
        observations = self._observations
        matters = np.abs(self._errors) > _ROUND_OFF * np.abs(observations.values)
        if not (found := [at for at in outliers(self.residuals, self._directions(dimension)) if matters[at]]):
            return verdict
        named = listing((f"{observations.label(at)} = {observations.values[at]:.6g}" for at in found), len(found))
        lead, them = ("An outlier", "it") if len(found) == 1 else (f"{len(found)} outliers", "them")
        return stressed(
            verdict,
            f"{lead}, much further from the fit than the other data: {named}. Check {them}. Only noise with "
            f"heavy tails, such as Student's t, keeps the answer from leaning towards {them}.",
        )

    def _directions(self, dimension: int) -> Floats:
        """The leading ones along which the members' residuals differ, as orthonormal columns."""
        members = min(_MOST_MEMBERS, 2 * dimension + 1, max(_MOST_NUMBERS // len(self.residuals), 2))
        outputs = self._answer.outputs[:: -(-len(self._answer.outputs) // members)]
        unknowns = {name: np.repeat(each, len(outputs), axis=0) for name, each in self._typical.items()}
        with np.errstate(all="ignore"):  # a member may lie anywhere
            changes = self._likelihood.standardised(outputs, unknowns)
            changes = np.nan_to_num(changes - changes[0], posinf=0, neginf=0)
            changes /= np.maximum(np.abs(changes).max(axis=1, keepdims=True), np.finfo(float).tiny)
        squares, mixes = np.linalg.eigh(changes @ changes.T)
        count = min(dimension, _MOST_DIRECTIONS, len(self.residuals) // 2, int(np.sum(squares > 1e-12 * squares[-1])))
        return np.linalg.qr(changes.T @ mixes[:, len(squares) - count :])[0]


def _root_mean_square(values: Floats) -> float:
    return float(np.sqrt(np.mean(values**2)))
