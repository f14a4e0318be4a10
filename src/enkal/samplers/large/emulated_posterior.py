"""Drawing from the posterior that an emulator gives."""

from dataclasses import dataclass

import numpy as np

from enkal.emulator.large.emulator import Reduced
from enkal.linalg.backend import Floats, blocks
from enkal.samplers.large.hamiltonian import Chains, preconditioner
from enkal.samplers.large.noise import NoiseView, redrawn_scores
from enkal.samplers.large.target import Errors, Target, Working

_NEGLIGIBLE_ERROR = 1.0
"""Below this variance of the error in the log-likelihood, draws are from the exact likelihood, to be checked."""

_RUNG, _MOST_RUNGS = 4.0, 12
"""Chains that begin far off meet the likelihood at powers that rise by this factor."""

_FEWEST_STAGES, _MOST_STAGES = 2, 8
"""Of the warm-up. Each stage has its own working likelihood and mass matrix, for two trajectories."""

_STEADY = 0.2
"""The warm-up goes on while the logs of the working weights change by more than this."""

_STRAY = 4.0
"""Interquartile ranges below the median log-likelihood, which posterior draws all but never reach."""

_FEWEST_MOVES, _MOST_ROUGH_MOVES, _MOST_MOVES = 4, 24, 60
_ANY_COORDINATE, _LIKELIHOOD = 4.5, 1.5
"""Chains have mixed when none of their many coordinates is correlated with its start by more than the first of these
standard errors, nor their log-likelihood by more than the second. With unknown noise, that is slowest to change."""


@dataclass(frozen=True, eq=False)
class Sample:
    """Draws in the prior's scores, each with the residuals that it is `promised` and the noise's scores.

    `mean` and `promised_mean` are over several states of each chain. `mixed` says that the chains forgot where they
    were at the last sample.
    """

    points: Floats
    promised: Floats
    noise_scores: Floats
    mean: Floats
    promised_mean: Floats
    mixed: bool


class EmulatedPosterior:
    """Warmed-up chains from `starts`, near which the model gave `residuals` and the noise had `scores`.

    They move only in the directions in which the emulator changes. In all others, each draw is the prior's. `exact`
    says that the emulator's `errors` are negligible, so that the chains follow the true likelihood of its outputs.
    """

    def __init__(
        self,
        emulator: Reduced,
        errors: Errors,
        noise: NoiseView,
        starts: Floats,
        residuals: Floats,
        scores: Floats,
        rng: np.random.Generator,
    ) -> None:
        self._emulator, self._noise, self._rng, self._shape = emulator, noise, rng, starts.shape
        self._chains = Chains(emulator.model, emulator.along(starts), rng)
        self._promised, self._scores = residuals, redrawn_scores(noise, residuals, scores, rng)
        self.target, self.exact = Target(self._working(), errors), False
        self._gaussian = self.target.along(emulator.span)
        for power in self._ladder():
            self._warm_up(power)
        for stage in range(1, _MOST_STAGES + 1):
            before, working = self.target.working, self._working()
            self.target = Target(working, errors)
            self._gaussian = self.target.along(emulator.span)
            self.exact = errors.total(working.weights) < _NEGLIGIBLE_ERROR
            self._warm_up(1.0)
            self._replace_strays()
            if stage >= _FEWEST_STAGES and np.mean(np.abs(np.log(working.weights / before.weights))) < _STEADY:
                break

    def sample(self) -> Sample:
        """A new draw from each chain. They go on until they have mixed, if that is soon enough."""
        chains, emulator = self._chains, self._emulator
        first, means, promised_means = self._monitored(), [], []
        for moves in range(1, (_MOST_MOVES if self.exact else _MOST_ROUGH_MOVES) + 1):
            self._move(adapt=False, light=moves % 2 == 0)
            means.append(chains.points.mean(axis=0))
            promised_means.append(self._promised.mean(axis=0))
            memory = _correlations(first, self._monitored()) * np.sqrt(len(first))
            mixed = bool(memory.max() < _ANY_COORDINATE and (memory[-1] < _LIKELIHOOD or not self.exact))
            if moves >= _FEWEST_MOVES and mixed:
                break
        points = np.empty(self._shape, np.float32)
        for rows in blocks(*self._shape):
            free = self._rng.standard_normal(points[rows].shape)
            points[rows] = emulator.moved(free, chains.points[rows] - emulator.along(free))
        last = -max(_FEWEST_MOVES, len(means) // 2)
        mean = emulator.moved(np.zeros((1, self._shape[1])), np.mean(means[last:], axis=0)[None])[0]
        promised_mean = np.mean(promised_means[last:], axis=0)
        return Sample(points, self._promised, self._scores, mean, promised_mean, mixed)

    def _ladder(self) -> Floats:
        """Rising powers of the likelihood, from one at which the chains fit as they are to one just short of 1.

        A chain that began far off would turn its misfit into speed, and be flung out along the prior.
        """
        chains, data = self._chains, self._promised.shape[1]
        excess = -2 * np.median(self._gaussian.density(chains.predicted)[0]) - data
        rungs = np.log(max(excess / max(min(data, chains.points.shape[1]), 1), 1)) / np.log(_RUNG)
        return _RUNG ** -np.arange(min(round(rungs), _MOST_RUNGS), 0, -1.0)

    def _warm_up(self, power: float) -> None:
        """One stage, with the likelihood to that power."""
        chains, self._power = self._chains, power
        self._mass = preconditioner(chains.model, chains.points, self._gaussian.root_rows, self._rng).scaled(power)
        chains.move(self._density, self._mass, adapt=True)
        self._move(adapt=True, light=power == 1)

    def _replace_strays(self) -> None:
        """A chain that fits far worse than the rest is caught in a local minimum. It becomes a copy of another."""
        log = np.nan_to_num(self._density(self._chains.predicted)[0], nan=-np.inf)
        lower, middle, upper = np.quantile(log, [0.25, 0.5, 0.75], method="lower")
        donors = self._rng.choice(np.flatnonzero(log >= middle), len(log))
        rows = np.where(log < middle - _STRAY * (upper - lower + 1), donors, np.arange(len(log)))
        self._chains.keep(rows)
        self._promised, self._scores = self._promised[rows], self._scores[rows]

    def _move(self, *, adapt: bool, light: bool) -> None:
        """A trajectory, and then what is drawn given its end: the promised residuals and the noise's scores."""
        self._chains.move(self._density, self._mass, adapt=adapt, light=light)
        predicted = self._emulator.outputs(self._chains.predicted)
        self._promised = predicted if self.exact else self.target.promised(predicted, self._rng)
        self._scores = redrawn_scores(self._noise, self._promised, self._scores, self._rng)

    def _density(self, predicted: Floats) -> tuple[Floats, Floats]:
        if self.exact:
            residuals, span = self._emulator.outputs(predicted), self._emulator.span
            gradient = self._gradient(residuals)
            return self._noise.log(residuals, self._scores), gradient @ span.axes.T if span else gradient
        log, gradient = self._gaussian.density(predicted)
        return self._power * log, self._power * gradient

    def _gradient(self, residuals: Floats) -> Floats:
        return self._noise.gradient(residuals, self._scores)[:, : residuals.shape[1]]

    def _working(self) -> Working:
        return Working.near(self._promised, self._gradient(self._promised))

    def _monitored(self) -> Floats:
        return np.column_stack([self._chains.points, self._scores, self._noise.log(self._promised, self._scores)])


def _correlations(first: Floats, second: Floats) -> Floats:
    """Of each column of one with that of the other."""
    first, second = first - first.mean(axis=0), second - second.mean(axis=0)
    sizes = np.linalg.norm(first, axis=0) * np.linalg.norm(second, axis=0) + np.finfo(float).tiny
    return np.sum(first * second, axis=0) / sizes
