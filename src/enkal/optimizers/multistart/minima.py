"""Where descents have ended, and what the residuals there say of the fit."""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from enkal.linalg.backend import Floats
from enkal.optimizers.gauss_newton.choice import Outcome
from enkal.optimizers.gauss_newton.descent import Descent
from enkal.optimizers.gauss_newton.probing import Probing
from enkal.optimizers.gauss_newton.setting import Setting
from enkal.optimizers.linearization.linear_model import LinearModel
from enkal.optimizers.linearization.optimality import UNCOMMON, Optimality, neighbour_correlation
from enkal.optimizers.linearization.scoring import Point
from enkal.optimizers.linearization.uncertainty import Uncertainty
from enkal.optimizers.objective import Objective
from enkal.optimizers.regularization.rules import rule_of

_PATTERN = 2.0  # sds of the correlation of neighbouring residuals, which independent noise exceeds once in forty
_SAME_PLACE = 3.0  # standard errors
_NEGLIGIBLE = 1e-3  # prior sds; ends as near as this are one place, however sharp the data
_CLOSING_IN = 10.0  # margins above a known minimum, from which a descent within its errors will surely end there
_USUAL_SPREAD = 10.0  # for data that do not vary, as when the model returns residuals: no sign of a missed signal


@dataclass(frozen=True, eq=False)
class Slopes:
    """What is known around an end, which is kept only while that is the best. `noise` is that of an `Optimality`."""

    model: LinearModel
    objective: Objective
    noise: float
    probing: Probing
    uncertainty: Uncertainty | None = None
    noise_root: Floats | None = None
    outputs: LinearModel | None = None


def _spread(setting: Setting, point: Point, slopes: Slopes, size: float) -> float:
    if not size:
        return math.inf
    observations = setting.study.problem.observations
    if not any(np.ptp(observations.values[at]) for _, at in observations.blocks()):
        return _USUAL_SPREAD
    return setting.spread(point, slopes.objective) / size


@dataclass(frozen=True, eq=False)
class Minimum:
    """The end of `hits` descents, of which `independent` began at random or where the user said.

    It is a minimum only if its `outcome` is "converged", and then lies within `accuracy` standard errors of one, which
    is 0 for an exact fit. A cost within `margin` of its own is the same. `errors` are those of its coordinates.
    The noise has the `chance` of leaving so large a `chi_square`. Neighbouring residuals are alike by `pattern` sds,
    as when a model misses a feature of the data. `spread` is that of the fitted outputs, over the residuals'
    size. Once it is `scanned`, it is known whether the model `oscillates`, and which better end the scan `leads_to`.
    """

    point: Point
    outcome: Outcome
    margin: float = 0.0
    errors: Floats | None = None
    slopes: Slopes | None = None
    chi_square: float = math.inf
    chance: float = 0.0
    pattern: float = 0.0
    spread: float = 0.0
    roughness: float = 0.0
    accuracy: float = math.inf
    hits: int = 1
    independent: int = 0
    scanned: bool = False
    oscillates: bool = False
    leads_to: int | None = None

    @classmethod
    def at(cls, setting: Setting, descent: Descent, optimality: Optimality | None) -> "Minimum":
        """Where a descent ends, or has got to."""
        assert descent.iterate is not None
        outcome = descent.outcome or "unfinished"
        point = descent.iterate.best if outcome in ("stalled", "subspace", "unfinished") else descent.iterate.here
        if optimality is None:
            return cls(point, outcome)
        local, exact = optimality.local, setting.is_exact(optimality.local, optimality.roughness)
        roughness = optimality.roughness if descent.probing.is_rough and not exact else 0.0
        slopes = Slopes(local.model, local.objective, optimality.noise, descent.probing.elsewhere())
        residuals = setting.scoring.standardised(point)
        weight = 0 if rule_of(setting.study) else setting.weight  # a rule's weight is no belief to be tested
        chi_square = float(residuals @ residuals + weight * point.coordinates @ point.coordinates)
        is_fitted = (
            setting.study.likelihood.unknown_sds or setting.study.likelihood.free
        )  # then to all of the residuals
        degrees = len(residuals) if is_fitted else min(optimality.degrees, len(residuals))
        chance = float(special.chdtrc(degrees, chi_square / (1 + roughness**2)))
        if outcome == "converged" and setting.whole:
            slopes = _with_errors(setting, point, slopes, descent, chance < UNCOMMON)
        size = math.sqrt(slopes.objective.misfit(point.residual) / len(point.residual))
        return cls(
            point,
            outcome,
            margin=optimality.margin,
            roughness=roughness,
            accuracy=0.0 if exact else optimality.accuracy,
            errors=slopes.uncertainty.errors() if slopes.uncertainty else None,
            slopes=slopes,
            chi_square=chi_square,
            chance=chance,
            pattern=float(neighbour_correlation(residuals)),
            spread=_spread(setting, point, slopes, size),
        )

    @property
    def converged(self) -> bool:
        return self.outcome == "converged"

    @property
    def poor(self) -> bool:
        return self.chance < UNCOMMON

    @property
    def patterned(self) -> bool:
        return self.pattern > _PATTERN

    @property
    def cost(self) -> float:
        return self.point.cost

    def ties_with(self, other: "Minimum") -> bool:
        return abs(self.cost - other.cost) <= max(self.margin, other.margin)

    def is_same(self, other: "Minimum") -> bool:
        """Ends without errors have only their cost to be told apart by."""
        if self.errors is None or other.errors is None:
            return self.ties_with(other)
        return self.ties_with(other) and self._is_near(other.point, _SAME_PLACE * np.maximum(self.errors, other.errors))

    def attracts(self, point: Point) -> bool:
        """Whether a descent has come so near that it need not finish."""
        if self.errors is None:
            return False
        return -self.margin < point.cost - self.cost < _CLOSING_IN * self.margin and self._is_near(point, self.errors)

    def _is_near(self, point: Point, distances: Floats) -> bool:
        return bool((np.abs(point.coordinates - self.point.coordinates) <= np.maximum(distances, _NEGLIGIBLE)).all())


def _with_errors(setting: Setting, point: Point, slopes: Slopes, descent: Descent, poor: bool) -> Slopes:
    """A poor fit widens Gaussian errors. So does a noise level that was fitted by least squares, since the parameters
    have absorbed some of the noise.
    """
    objective, noise_root = setting.scoring.for_errors(point, slopes.model)
    assert descent.iterate is not None
    optimality = setting.optimality(replace(descent.iterate, objective=objective), descent.probing)
    assert optimality is not None
    noise = optimality.stated_noise
    if noise_root is None and poor:
        noise = optimality.noise
    elif setting.study.likelihood.unknown_sds and not setting.weight:
        noise *= math.sqrt(len(point.residual) / optimality.degrees)
    return replace(
        slopes, uncertainty=Uncertainty.of(optimality, noise), noise_root=noise_root, outputs=descent.outputs
    )


def best_of(minima: list[Minimum]) -> int:
    """The index of the lowest end, or of one that ties with it and has converged."""
    lowest = min(minima, key=lambda each: each.cost)
    tied = [index for index, each in enumerate(minima) if each.ties_with(lowest)]
    return next((index for index in tied if minima[index].converged), tied[0])


def with_end(minima: list[Minimum], end: Minimum, origin: int | None) -> list[Minimum]:
    """After one more descent, which a scan of the minimum at `origin` began, or else an independent start."""
    minima = list(minima)
    index = next((index for index, each in enumerate(minima) if each is end or each.is_same(end)), len(minima))
    if index == len(minima):
        minima.append(replace(end, hits=0))
    known = kept = minima[index]
    if end.converged > known.converged or (not known.converged and end.cost < known.cost):
        kept = replace(end, leads_to=known.leads_to)
    minima[index] = replace(kept, hits=known.hits + 1, independent=known.independent + (origin is None))
    if origin is not None:
        source = minima[origin]
        reached = source if source.leads_to is None else minima[source.leads_to]
        if end.cost < reached.cost - reached.margin:
            minima[origin] = replace(source, leads_to=index)
    best = minima[best_of(minima)]
    return [each if each.ties_with(best) else replace(each, slopes=None) for each in minima]
