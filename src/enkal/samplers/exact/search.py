"""Levenberg-Marquardt descents of the misfit from a widened prior, side by side, to find modes that draws miss.

A descent follows the residuals, so it reaches a mode from anywhere in its basin, however little of the prior fits.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from enkal.core.failures import Outputs
from enkal.core.least_squares import LeastSquares
from enkal.core.method import Study
from enkal.linalg.backend import Floats, Indices
from enkal.samplers.exact import target
from enkal.samplers.posterior import log_prior, precisions

MOST_SEARCHED = 100
"""Parameters. Each step of a descent takes a run for each."""

_STARTS, _HALVED_ABOVE = 64, 20  # with more parameters than this, the starts are half as many
_WIDER, _FURTHEST = 2.0, 4.5  # the starts' sd and largest score
_MOST_STEPS = 30
_TRIALS = np.array([1.0, 0.3, 0.05])  # lengths, as shares of the radius
_ARRIVED = 0.05  # the gain in log-posterior that is not worth a step
_MOST_NUMBERS = 2**22  # outputs in one round
_PROBE, _SHORTEST = 0.01, 1e-9  # a finite difference as a share of the radius, and the radius that ends a descent
_RETREAT, _RETREAT_COST = 0.7, 5  # a start that fails to run is scaled towards the centre, at this cost in steps


@dataclass(frozen=True, eq=False)
class ModeSearch:
    """Each descent is at one of `centres`, with `log_posteriors`, and has `steps_left` of up to `radii`.

    `roots` are R with R'R the covariance that the slopes there imply. A round takes the `active` descents.
    It measures their slopes, unless there are `moves` (descents, trials, parameters) to try.
    `known_mass` is the first descent's first mass, that of the place which the sampler had found.
    """

    centres: Floats
    log_posteriors: Floats
    steps_left: Indices
    radii: Floats
    roots: Floats
    active: Indices
    moves: Floats | None = None
    known_mass: float | None = None

    @classmethod
    def begun(cls, study: Study, best: Floats, rng: np.random.Generator) -> "ModeSearch":
        """One starts from the sampler's `best` point. The others are a Latin hypercube, so some start in each tail."""
        size = len(best)
        count = _STARTS if size <= _HALVED_ABOVE else _STARTS // 2
        levels = (rng.random((count - 1, size)).argsort(axis=0) + rng.random((count - 1, size))) / (count - 1)
        centres = np.vstack([best, np.clip(_WIDER * special.ndtri(levels), -_FURTHEST, _FURTHEST)])
        left, radii = np.full(count, _MOST_STEPS), np.full(count, size**0.5)
        return cls(centres, np.full(count, -np.inf), left, radii, np.zeros((count, size, size)), left[:0])._next(study)

    def masses(self) -> Floats:
        """The log of the posterior's mass around each, by Laplace's approximation and up to one constant."""
        return self.log_posteriors + np.log(np.maximum(np.vecdot(self.roots, self.roots), 1e-300)).sum(axis=1) / 2

    def points(self) -> Floats:
        size = self.centres.shape[1]
        moves = self._probes()[:, None, None] * np.eye(size + 1, size, -1) if self.moves is None else self.moves
        return (self.centres[self.active, None] + moves).reshape(-1, size)

    def advanced(self, study: Study, outputs: Outputs) -> "ModeSearch":
        """After the runs at `points`. It is over once no descent is active."""
        points = self.points()
        found = (target.log_likelihoods(study, points, outputs) + log_prior(points)).reshape(len(self.active), -1)
        search = self._probed(study, outputs, found) if self.moves is None else self._tried(found)
        if search.known_mass is None and search.log_posteriors[0] > -np.inf:
            search = replace(search, known_mass=float(search.masses()[0]))
        return search._next(study) if search.moves is None else search

    def _next(self, study: Study) -> "ModeSearch":
        most = _MOST_NUMBERS // ((self.centres.shape[1] + 1) * study.problem.observations.layout.size)
        return replace(self, active=np.flatnonzero(self.steps_left > 0)[: max(most, 1)])

    def _probes(self) -> Floats:
        """They shorten with the steps, and change sides in case the model fails on one."""
        return _PROBE * np.clip(self.radii, 1e-6, 1)[self.active] * (-1.0) ** self.steps_left[self.active]

    def _probed(self, study: Study, outputs: Outputs, found: Floats) -> "ModeSearch":
        centres, logs = self.centres.copy(), self.log_posteriors.copy()
        left, roots, ran = self.steps_left.copy(), self.roots.copy(), np.isfinite(found[:, 0])
        nowhere = self.active[~ran & np.isinf(logs[self.active])]
        centres[nowhere] *= _RETREAT
        left[nowhere] -= _RETREAT_COST
        left[self.active] -= 1
        active, seen = self.active[ran], np.isfinite(found[ran, 1:])
        local = self._expansion(study, outputs, found)
        logs[active], roots[active], full = found[ran, 0], local.root(), local.step()
        going = (local.fall(full) > 2 * _ARRIVED) | ~seen.all(axis=1)
        left[active[~going]] = 0
        lengths = _TRIALS[:, None] * np.clip(np.linalg.norm(full, axis=1), _SHORTEST, self.radii[active])
        moves = local.step(local.damping_for(lengths)).swapaxes(0, 1)[going] if going.any() else None
        return ModeSearch(centres, logs, left, self.radii, roots, active[going], moves, self.known_mass)

    def _expansion(self, study: Study, outputs: Outputs, found: Floats) -> LeastSquares:
        """Of minus twice the log-posterior, at each centre where that is finite. A probe that failed shows no slope."""
        finite, likelihood = np.isfinite(found), study.likelihood
        ran, residuals = finite[:, 0], np.zeros((*found.shape, outputs.residuals.shape[1]))
        if likelihood.is_least_squares:
            residuals[outputs.ok.reshape(found.shape)] = outputs.residuals
            residuals *= np.sqrt(precisions(study, residuals[:, 0]))[:, None]
        else:
            rows = finite.ravel()
            residuals[finite] = target.standardised(study, self.points()[rows], outputs.values[rows])
        residuals, seen, probes = residuals[ran], finite[ran, 1:], self._probes()[ran, None]
        slopes = (residuals[:, 1:] - residuals[:, :1]) * (seen / probes)[:, :, None]
        if likelihood.is_least_squares:
            return LeastSquares.of(slopes, residuals[:, 0], self.centres[self.active[ran]] * seen)
        # The residuals give only the curvature, which also takes the second-order term out of the true differences.
        rises = (found[ran, :1] - found[ran, 1:]) / probes - probes * (np.vecdot(slopes, slopes) + 1) / 2
        return LeastSquares.of(slopes, np.zeros_like(residuals[:, 0]), np.where(seen, rises, 0))

    def _tried(self, found: Floats) -> "ModeSearch":
        assert self.moves is not None
        centres, logs, radii, active = self.centres.copy(), self.log_posteriors.copy(), self.radii.copy(), self.active
        moves, better = self.moves[np.arange(len(active)), found.argmax(axis=1)], found.max(axis=1) > logs[active]
        centres[active[better]] += moves[better]
        logs[active[better]] = found.max(axis=1)[better]
        longer = np.minimum(4 * np.linalg.norm(moves, axis=1), 2 * centres.shape[1] ** 0.5)
        radii[active] = np.where(better, longer, radii[active] * _TRIALS[-1])
        left = np.where(radii > _SHORTEST, self.steps_left, 0)
        return replace(self, centres=centres, log_posteriors=logs, radii=radii, steps_left=left, moves=None)
