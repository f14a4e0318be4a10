"""The ensemble Kalman filters that analyse the whole state at once, and the inflation that all of them share."""

from abc import abstractmethod
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

import numpy as np

from enkal.core.inflation import AdditiveInflation, check_inflation
from enkal.core.verdict import Verdict
from enkal.errors import InputError
from enkal.filters.methods.inflation import (
    AdaptiveInflation,
    Inflation,
    RelaxationToPrior,
    average,
    factor_of,
)
from enkal.filters.methods.members import Comparison, EnsembleFilter, Members
from enkal.filters.methods.method import Innovation
from enkal.filters.model.sensor import Sensor
from enkal.filters.model.state_space import StateSpace
from enkal.linalg.analysis import Analysis
from enkal.linalg.backend import Array, Floats, constant, equal_weights, like, namespace, standard_normal, widest
from enkal.linalg.gram import Signal
from enkal.linalg.roots import stated_root
from enkal.linalg.small import orthonormal
from enkal.linalg.transform import Transform

_NO_NOISE = 1e12


class Analysed(NamedTuple):
    """The log-determinant is that of the whitened innovation's covariance. `signal` is there if inflation adapts."""

    belief: Members
    chi_square: float
    log_determinant: float
    signal: Signal | None


@dataclass(frozen=True, kw_only=True)
class EnsembleKalman(EnsembleFilter):
    """`inflation` is a factor for the forecast's anomalies, 1 for none, or one of the kinds in `inflation`."""

    inflation: Inflation = field(default_factory=AdaptiveInflation)
    matches_moments: ClassVar[bool] = True

    def __post_init__(self) -> None:
        check_inflation(self.inflation, AdaptiveInflation, AdditiveInflation, RelaxationToPrior)

    @abstractmethod
    def analysed(
        self, model: StateSpace, belief: Members, sensor: Sensor, seen: Comparison, rng: np.random.Generator
    ) -> Analysed: ...

    def update(
        self, model: StateSpace, belief: Members, sensor: Sensor, data: Floats, rng: np.random.Generator
    ) -> tuple[Members, Innovation]:
        inflation, members = self.inflation, belief.members
        if isinstance(inflation, AdditiveInflation):
            noise = stated_root("the inflation's sd", inflation.sd, model.size)
            draws = noise.extended(model.size, np.zeros(model.unknowns)).added(members * 0, rng)
            members = members + _anomalies(draws)
        elif (factor := factor_of(inflation, belief.memory)) is not None:
            members = _widened(members, factor)
        before = Members(members, None, belief.past, belief.lag, belief.memory, belief.cache)
        seen = Comparison(members, None, sensor, data, rng)
        sensor = seen.sensor
        after, chi_square, log_determinant, signal = self.analysed(model, before, sensor, seen, rng)
        if isinstance(inflation, RelaxationToPrior):
            members = _widened(after.members, inflation.factor(before.moments()[1], after.moments()[1]))
            after = Members(members, None, after.past, after.lag, after.memory, after.cache)
        elif isinstance(inflation, AdaptiveInflation) and signal is not None:
            sds = before.moments()[1], after.moments()[1]
            after.memory = inflation.learned(belief.memory, *sds, signal, members.shape[0], model.constants)
        log_likelihood = sensor.log_density(chi_square, log_determinant)
        widening = average(factor_of(inflation, belief.memory))
        return after, Innovation(
            seen.residual, seen.sd, chi_square, log_likelihood, seen.ranks, members.shape[0], widening
        )

    def _globally(self, belief: Members, analysis: Analysis, transform: Transform) -> Analysed:
        signal = analysis.signal() if isinstance(self.inflation, AdaptiveInflation) else None
        return Analysed(belief.mapped(transform.apply), *analysis.innovation(), signal)

    def promise(self, model: StateSpace) -> Verdict:
        return Verdict("approximate", ("An ensemble Kalman filter takes each forecast to be Gaussian.",))

    @property
    def remedy(self) -> str:
        steps = "more members, ek.LETKF if the state is spread out in space, or a larger model_sd"
        return f"Try {steps if isinstance(self.inflation, AdaptiveInflation) else 'the default inflation, ' + steps}."


def _anomalies(members: Array) -> Array:
    return members - constant(equal_weights, members.shape[0], members) @ members


def _widened(members: Array, factor: float | Floats) -> Array:
    change = _anomalies(members)
    change *= factor - 1 if isinstance(factor, float) else like(factor - 1, members)
    change += members
    return change


@dataclass(frozen=True, kw_only=True)
class EnKF(EnsembleKalman):
    """The ensemble Kalman filter with perturbed observations: Algorithm 3 and (2.46) of Weissmann (2020).

    Covariances divide by J - 1 where (2.45) has J, and the perturbations are centred.

    With `mean_field` it is the "Kalman transport" of Stuart (2021): each member simulates an observation, noise
    included, and the gain is the sample regression of the state on those. That needs far more members than data.
    """

    mean_field: bool = False
    default_members: ClassVar[int] = 100

    def analysed(
        self, model: StateSpace, belief: Members, sensor: Sensor, seen: Comparison, rng: np.random.Generator
    ) -> Analysed:
        residuals = seen.whitened
        if not self.mean_field:
            analysis = Analysis(residuals)
            return self._globally(belief, analysis, analysis.transform("perturbed", 1.0, rng))
        members, data = residuals.shape
        if members <= data + 1:
            raise InputError(f"mean_field with {data:,} data needs at least {data + 2:,} members, and best many more")
        # The simulated observations hold their noise already, so the gain is the limit of no more of it.
        simulated = Analysis(residuals + standard_normal(rng, residuals.shape, residuals), _NO_NOISE)
        return self._globally(belief, Analysis(residuals), simulated.transform("unperturbed", _NO_NOISE, rng))


@dataclass(frozen=True, kw_only=True)
class ETKF(EnsembleKalman):
    """The ensemble transform Kalman filter with the symmetric square root (Hunt, Kostelich and Szunyogh 2007).

    Nothing is perturbed, and the members' mean and covariance obey (2.39) of Weissmann (2020) exactly.

    With many more members than variables, a nonlinear model drives all but a few of them into a clump (Sakov and Oke
    2008). So where there are over twice as many, `rotate` mixes them at random after each analysis. That changes
    neither their mean nor their covariance.
    """

    rotate: bool = True
    default_members: ClassVar[int] = 50

    def analysed(
        self, model: StateSpace, belief: Members, sensor: Sensor, seen: Comparison, rng: np.random.Generator
    ) -> Analysed:
        analysis = Analysis(seen.whitened)
        analysed = self._globally(belief, analysis, analysis.square_root(1.0))
        members, size = belief.members.shape
        if not self.rotate or members <= 2 * size + 1:
            return analysed
        return analysed._replace(belief=analysed.belief.mapped(_mixing(analysed.belief.members, rng).apply))


def _mixing(members: Array, rng: np.random.Generator) -> Transform:
    """The reflection that swaps the span of the anomalies with a random one, at right angles to it and to the mean."""
    xp, size = namespace(members), members.shape[1]
    offsets = widest(members - members[0, :])
    columns = [xp.ones_like(offsets[:, :1]), offsets, standard_normal(rng, offsets.shape, offsets)]
    basis = orthonormal(xp.concat(columns, axis=1))
    mirrors = basis[:, 1 : size + 1] - basis[:, size + 1 :]
    return Transform(-mirrors, mirrors.T)
