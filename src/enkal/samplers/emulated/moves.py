"""The Metropolis moves of a population of particles under prior x likelihood^temperature."""

from typing import Protocol

import numpy as np

from enkal.core.smc import correlations
from enkal.emulator.interpolant import Frame
from enkal.linalg.backend import Floats, Indices
from enkal.samplers.mixture import Mixture, fit_mixture
from enkal.samplers.posterior import log_prior

_SWEEPS, _LAST_SWEEPS = (1, 3, 0.55), (5, 12, 0.1)
"""The fewest and the most sweeps of moves, and the correlation with the start that ends them. On the way the
particles need only spread again after resampling; at the end they must have forgotten it."""

_DEFENSIVE_SHARES = 0.1, 0.5
"""Of the independence proposal, at the first and the last temperature. It was fitted at the last."""

_USELESS, _RARE, _COMMON = 0.05, 0.1, 0.3
"""Shares of independence moves that are accepted. The dearer Hamiltonian moves come in as those grow rarer."""

_TARGET_ACCEPTANCE, _ADAPTATION = 0.7, 1.5
"""Near the best share for Hamiltonian moves (Beskos et al. 2013), and how fast the log of the step follows it."""

_LOG_STEP_RANGE = -1.2, 0.4
"""Each particle draws its own step around the common one, since the right one varies from place to place."""

_PATH_LENGTH = 1.6
"""A quarter of a period, after which a Gaussian has forgotten its start."""

_DIVERGED = 1e3
"""A path is held within this many prior sds, where it is sure to be rejected but cannot overflow."""


class Target(Protocol):
    def log_likelihood(self, particles: Floats, floor: Floats | float = -np.inf, /) -> Floats:
        """Where it is below `floor`, any value below that will do."""

    def ordered(self, particles: Floats, /) -> Floats:
        """Where the model is symmetric, the target is one copy of its posterior, and this takes particles into it."""

    def gradient(self, particles: Floats, /) -> Floats:
        """It only steers proposals, so it may be approximate."""

    def with_gradient(self, particles: Floats, /) -> tuple[Floats, Floats]:
        """Both of them, for less than they cost apart."""


class Population:
    """Independence moves are along the columns of `informed` only."""

    def __init__(self, target: Target, points: Floats, informed: Floats, rng: np.random.Generator) -> None:
        self._target, self._informed, self._rng = target, informed, rng
        self.points, self.log_likelihood = points, target.log_likelihood(points)
        self._step = 1.0 / points.shape[1] ** 0.25

    def keep(self, rows: Indices) -> None:
        self.points, self.log_likelihood = self.points[rows], self.log_likelihood[rows]

    def spread_out(self, root: Floats) -> None:
        """Three short local moves, which spread the particles over their modes without emptying the small ones."""
        self._step *= 0.2
        for _ in range(3):
            self._hamiltonian_move(1.0, root)

    def mix(self, temperature: float, defensive: Mixture | None) -> float:
        """Sweeps of moves, until the particles hardly correlate with where they began.

        Returns the share of the last independence moves that were accepted.
        """
        fewest, most, memory = _LAST_SWEEPS if temperature == 1 else _SWEEPS
        along = self.points @ self._informed
        # Each half proposes for the other. A proposal fitted to the particles that it moves would drain the tails.
        proposals = fitted = [fit_mixture(half, self._rng) for half in np.array_split(along, 2)[::-1]]
        if defensive is not None:
            share = float(np.interp(temperature, [0, 1], _DEFENSIVE_SHARES))
            proposals = [Mixture.joined(each, defensive, share) for each in fitted]
        nearest = fitted[0].means[fitted[0].by_component(along).argmax(axis=0)]
        root = Frame.of(self.points - nearest @ self._informed.T).root
        start = self._features()
        for sweep in range(1, most + 1):
            accepted = self._independence_move(temperature, proposals)
            if accepted > _USELESS:
                self._independence_move(temperature, proposals)
            if accepted < (_COMMON if sweep % 2 else _RARE) or along.shape[1] < self.points.shape[1]:
                self._hamiltonian_move(temperature, root)
            if sweep >= fewest and np.nanmax(correlations(start, self._features()), initial=0) < memory:
                break
        return accepted

    def _features(self) -> Floats:
        return np.column_stack([self.points, self.points @ self._informed, self.log_likelihood])

    def _floor(self, temperature: float, points: Floats, log_ratio: Floats) -> Floats:
        """The log-likelihood that each needs to pass the Metropolis test. `log_ratio` is the proposal's."""
        margin = log_prior(points) - log_prior(self.points) + log_ratio + self._rng.standard_exponential(len(points))
        return self.log_likelihood - margin / temperature

    def _accept(self, points: Floats, log_likelihood: Floats, floor: Floats) -> float:
        """Returns the share that was accepted."""
        accepted = log_likelihood > floor
        self.points = np.where(accepted[:, None], points, self.points)
        self.log_likelihood = np.where(accepted, log_likelihood, self.log_likelihood)
        return float(accepted.mean())

    def _independence_move(self, temperature: float, proposals: list[Mixture]) -> float:
        """With a proposal for each half of the particles."""
        moves, log_ratios = [], []
        for proposal, old in zip(proposals, np.array_split(self.points @ self._informed, 2), strict=True):
            new = proposal.draw(len(old), self._rng)
            moves.append(new - old)
            log_ratios.append(proposal.log_density(old) - proposal.log_density(new))
        points = self.points + np.vstack(moves) @ self._informed.T
        floor = self._floor(temperature, points, np.concatenate(log_ratios))
        return self._accept(points, self._target.log_likelihood(points, floor), floor)

    def _hamiltonian_move(self, temperature: float, root: Floats) -> None:
        """Leapfrog steps, with `root @ root.T` as the inverse of the mass matrix."""
        points = self.points
        step = self._step * np.exp(self._rng.uniform(*_LOG_STEP_RANGE, (len(points), 1)))
        momentum = self._rng.standard_normal(points.shape)
        energy = 0.5 * np.vecdot(momentum, momentum)
        gradient = self._target.gradient(points)
        for left in reversed(range(int(np.clip(_PATH_LENGTH / self._step, 2, 4 + np.sqrt(2 * points.shape[1]))))):
            momentum += step / 2 * ((temperature * gradient - points) @ root)
            points = np.clip(points + (step * momentum) @ root.T, -_DIVERGED, _DIVERGED)
            if left:
                gradient = self._target.gradient(points)
            else:
                log_likelihood, gradient = self._target.with_gradient(points)
            momentum += step / 2 * ((temperature * gradient - points) @ root)
        floor = self._floor(temperature, points, energy - 0.5 * np.vecdot(momentum, momentum))
        accepted = self._accept(points, log_likelihood, floor)
        self._step *= float(np.exp(_ADAPTATION * (accepted - _TARGET_ACCEPTANCE)))
