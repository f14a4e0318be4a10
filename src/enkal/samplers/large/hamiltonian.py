"""Many Hamiltonian chains side by side (Neal 2011), on an emulator with a standard normal prior."""

import math
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from enkal.emulator.large.emulator import Differentiable
from enkal.linalg.backend import Floats, Indices, like
from enkal.linalg.regression import LowRankUpdate

Density: TypeAlias = Callable[[Floats], tuple[Floats, Floats]]
"""From rows of predicted residuals to their log-likelihoods, and its gradient."""

_PROBES_AT_ONCE, _MOST_PROBES = 128, 4000

_FIRST_STEP, _LONGEST_STEP, _ACCEPTANCE = 0.3, 0.8, 0.8
"""Step sizes are in whitened coordinates, and adapt until about this share of the trajectories is accepted."""

_QUARTER_TURN = math.pi / 2
"""A trajectory this long takes a draw of a standard normal distribution to an independent one."""

_LIGHTNESS = 6.0
"""A light move has the mass I + F / this^2, for the data's curvature F. With all of F, a chain is slow to follow a
valley that bends into the directions that the data fix. With less it takes shorter steps, so both kinds are made."""

_MOST_STEPS = 30
_MOST_ITERATIONS, _ARRIVED = 40, 0.1
"""A descent ends when nine in ten rows could lower their cost by only about this much more."""

_SLIGHT = 0.3
"""Directions in which the data add less than this to the prior's curvature need no preconditioning."""


def preconditioner(
    model: Differentiable, points: Floats, root_rows: Callable[[Floats], Floats], rng: np.random.Generator
) -> LowRankUpdate:
    """I + J'A'A J, for the Jacobian J at the points' mean and `root_rows` A: the posterior's Gauss-Newton curvature.

    If the rows of A are very many, they are first added up in groups, with random signs.
    """
    predicted, pull = model(np.tile(points.mean(axis=0), (_PROBES_AT_ONCE, 1)))
    data = predicted.shape[1]
    count = min(data, _MOST_PROBES)
    probes, signs, rows = rng.permutation(data) % count, rng.choice([-1, 1], data), []
    for first in range(0, count, _PROBES_AT_ONCE):
        block, inside = (
            np.zeros(predicted.shape),
            np.flatnonzero((first <= probes) & (probes < first + _PROBES_AT_ONCE)),
        )
        block[probes[inside] - first, inside] = signs[inside]
        rows.append(pull(root_rows(block))[: count - first])
    return LowRankUpdate(np.vstack(rows), _SLIGHT)


class Chains:
    """Each chain has a step size of its own, since the curvature differs from place to place."""

    def __init__(self, model: Differentiable, points: Floats, rng: np.random.Generator) -> None:
        self.model, self.points, self._rng = model, points, rng
        self.predicted = model(points)[0]
        self._sizes = np.tile(like([_FIRST_STEP, 0.4 / _LIGHTNESS], points), (len(points), 1))

    def keep(self, rows: Indices) -> None:
        self.points, self.predicted, self._sizes = self.points[rows], self.predicted[rows], self._sizes[rows]

    @np.errstate(over="ignore", invalid="ignore")  # a trajectory that diverges is rejected
    def move(self, density: Density, mass: LowRankUpdate, *, adapt: bool, light: bool = False) -> None:
        """One trajectory of leapfrog steps, and its Metropolis test."""
        mass, usual = mass.scaled(_LIGHTNESS**-2) if light else mass, self._sizes[:, int(light), None]

        def at(points: Floats) -> tuple[Floats, Floats, Floats]:
            predicted, pull = self.model(points)
            log, gradient = density(predicted)
            return predicted, log - np.vecdot(points, points) / 2, mass.power(pull(gradient) - points, -1)

        points, momenta = self.points.copy(), self._rng.standard_normal(self.points.shape, self.points.dtype)
        predicted, log, acceleration = at(points)
        energy, velocities = np.vecdot(momenta, momenta) / 2 - log, mass.power(momenta, -0.5)
        steps = min(math.ceil(_QUARTER_TURN / np.median(usual)), _MOST_STEPS)
        sizes = np.minimum(usual, _QUARTER_TURN / steps) * like(self._rng.uniform(0.8, 1.2, (len(log), 1)), points)
        velocities -= sizes / 2 * acceleration
        for _ in range(steps):
            velocities += sizes * acceleration
            points += sizes * velocities
            predicted, log, acceleration = at(points)
        momenta = mass.power(velocities + sizes / 2 * acceleration, 0.5)
        chance = np.nan_to_num(np.exp(np.minimum(energy - np.vecdot(momenta, momenta) / 2 + log, 0)))[:, None]
        taken = self._rng.random(chance.shape) < chance
        self.points, self.predicted = np.where(taken, points, self.points), np.where(taken, predicted, self.predicted)
        if adapt:
            usual[:] = np.minimum(usual * np.exp(chance - _ACCEPTANCE), _LONGEST_STEP)


@np.errstate(over="ignore", invalid="ignore", divide="ignore")  # a step that overflows is not taken
def descended(model: Differentiable, density: Density, mass: LowRankUpdate, start: Floats, origin: Floats) -> Floats:
    """For each row, the minimum of |z - origin|^2 / 2 - density(model(z)), by Barzilai and Borwein's (1988) steps."""

    def at(points: Floats) -> tuple[Floats, Floats, Floats]:
        predicted, pull = model(points)
        log, gradient = density(predicted)
        moves = points - origin
        slope = moves - pull(gradient)
        return np.vecdot(moves, moves) / 2 - log, slope, mass.power(slope, -1)

    points, (cost, slope, step), sizes = start, at(start), np.ones((len(start), 1), start.dtype)
    for _ in range(_MOST_ITERATIONS):
        trial = points - sizes * step
        trial_cost, trial_slope, trial_step = at(trial)
        taken, curvature = (trial_cost < cost)[:, None], np.vecdot(step, slope - trial_slope)[:, None]
        secant = np.where(curvature > 0, np.vecdot(step, slope)[:, None] / curvature, 2)
        sizes = sizes * np.where(taken, secant, np.clip(np.nan_to_num(secant), 0.1, 0.5))
        points, slope, step = (
            np.where(taken, trial, points),
            np.where(taken, trial_slope, slope),
            np.where(taken, trial_step, step),
        )
        cost = np.fmin(trial_cost, cost)
        if np.quantile(np.vecdot(step, slope), 0.9) < _ARRIVED:
            break
    return points
