"""Sampling a posterior that is cheap to evaluate, by sequential Monte Carlo."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy import special

from enkal.core.weights import normalised, resample, tempering_step
from enkal.emulator.interpolant import Frame
from enkal.linalg.backend import Floats, Indices
from enkal.samplers.mixture import Mixture, fit_mixture
from enkal.samplers.posterior import log_prior

_MOST_STAGES = 80
_KEPT_SHARE = 0.45


class Target(Protocol):
    def log_likelihood(self, points: Floats) -> Floats: ...

    def with_gradient(self, points: Floats) -> tuple[Floats, Floats]:
        """The gradient only steers proposals, so it may be approximate."""


@dataclass(frozen=True, eq=False)
class Cloud:
    """Equally weighted draws with their log-density, whose integral has the logarithm `log_total`.

    `trail` holds points from every stage, so it covers the whole prior. The integral of any f is about the sum of
    f exp(`trail_log_volume`) over it, in units in which the density's own is 1.
    """

    points: Floats
    log_density: Floats
    log_total: float
    trail: Floats
    trail_log_volume: Floats


def sample_cloud(
    target: Target, earlier: Floats | None, valleys: Floats, count: int, rng: np.random.Generator
) -> Cloud:
    """Moves standard normal draws to the posterior through the densities prior x likelihood^t.

    `earlier` are draws from a like posterior, and `valleys` are ends of descents on this one. Jumps towards both
    keep a narrow mode from being lost on the way, and give a small one its due weight.
    """
    dimension = valleys.shape[1]
    informed = np.eye(dimension) if earlier is None else informed_axes(target, earlier)
    hint = None if earlier is None else _hint(target, earlier, valleys, informed, rng)
    # With many parameters the way is long and each step dear, so most particles join for the last stage only.
    final, count = count, count if dimension <= 12 else max(count // 4, 8 * dimension)
    particles = _Particles(target, rng.standard_normal((count, dimension)), informed, rng)
    log_totals, times, trail = [0.0], [0.0], [(particles.points, particles.log_likelihood)]
    while (left := 1 - times[-1]) > 0:
        log_likelihood = particles.log_likelihood
        step = left if len(times) == _MOST_STAGES else tempering_step(log_likelihood, left, _KEPT_SHARE * count)
        times.append(1.0 if step == left else times[-1] + step)
        log_totals.append(log_totals[-1] + special.logsumexp(step * log_likelihood) - np.log(count))
        particles.keep(resample(normalised(step * log_likelihood), final if step == left else count, rng))
        particles.mix(times[-1], hint, last=step == left)
        kept = np.linspace(0, len(particles.points) - 1, count).astype(int)
        trail.append((particles.points[kept], particles.log_likelihood[kept]))
    points, log_likelihood = (np.concatenate(part) for part in zip(*trail, strict=True))
    stages = special.logsumexp(np.outer(times, log_likelihood) - np.array(log_totals)[:, None], axis=0)
    log_volume = -stages - log_prior(points) - np.log(count) - log_totals[-1]
    log_density = log_prior(particles.points) + particles.log_likelihood
    return Cloud(particles.points, log_density, float(log_totals[-1]), points, log_volume)


def _hint(target: Target, earlier: Floats, valleys: Floats, informed: Floats, rng: np.random.Generator) -> Mixture:
    log_density = log_prior(valleys) + target.log_likelihood(valleys)
    deep_enough = np.minimum(log_density - log_density.max() + valleys.shape[1] + 3, 0)
    starts = np.vstack([valleys[resample(normalised(deep_enough), 600, rng)], rng.permutation(earlier)[:400]])
    particles = _Particles(target, starts, informed, rng)
    particles.scatter(Frame.of(earlier).root)
    return fit_mixture(particles.points @ informed, rng, detail=2)


def informed_axes(target: Target, draws: Floats) -> Floats:
    """Orthonormal columns along which the likelihood matters, the best informed first. Elsewhere the prior rules."""
    gradients = target.with_gradient(draws[:: -(-len(draws) // 500)])[1]
    information, axes = np.linalg.eigh(gradients.T @ gradients / len(gradients))
    matters = (np.cumsum(information) > 1) & (information > 0.02 * min(information[-1], 50)) if len(axes) > 6 else None
    return axes[:, ::-1][:, : len(axes) if matters is None else max(int(matters.sum()), 2)]


class _Particles:
    def __init__(self, target: Target, points: Floats, informed: Floats, rng: np.random.Generator) -> None:
        self._target, self._informed, self._rng = target, informed, rng
        self.points, self.log_likelihood = points, target.log_likelihood(points)
        self._stride = 1.0 / points.shape[1] ** 0.25

    def keep(self, rows: Indices) -> None:
        self.points, self.log_likelihood = self.points[rows], self.log_likelihood[rows]

    def scatter(self, root: Floats) -> None:
        """A few local moves, which spread the particles over their valleys without emptying the small ones."""
        self._stride *= 0.2
        for _ in range(4):
            self._glide(1.0, root)

    def mix(self, time: float, hint: Mixture | None, last: bool) -> None:
        """Sweeps of moves, until the particles hardly correlate with where they began."""
        fewest, most, memory = (5, 12, 0.1) if last else (1, 3, 0.55)
        along = self.points @ self._informed
        # Each half proposes for the other. A proposal fitted to the particles that it moves would drain the tails.
        fitted = [fit_mixture(half, self._rng) for half in np.array_split(along, 2)[::-1]]
        proposals = fitted if hint is None else [Mixture.joined(each, hint, 0.1 + 0.4 * time) for each in fitted]
        nearest = fitted[0].means[fitted[0].by_component(along).argmax(axis=0)]
        root = Frame.of(self.points - nearest @ self._informed.T).root
        start = self._features()
        for sweep in range(1, most + 1):
            accepted = self._jump(time, proposals)
            if accepted > 0.05:
                self._jump(time, proposals)
            if (accepted < 0.3 and (sweep % 2 or accepted < 0.1)) or along.shape[1] < self.points.shape[1]:
                self._glide(time, root)
            if sweep >= fewest and np.mean(start * self._features(), axis=0).max() < memory:
                break

    def _features(self) -> Floats:
        features = np.column_stack([self.points, self.points @ self._informed, self.log_likelihood])
        return (features - features.mean(axis=0)) / (features.std(axis=0) + 1e-300)

    def _accept(self, time: float, points: Floats, log_likelihood: Floats, bias: Floats) -> float:
        """The Metropolis test. Returns the share accepted."""
        change = log_prior(points) - log_prior(self.points) + time * (log_likelihood - self.log_likelihood) + bias
        accepted = change > -self._rng.standard_exponential(len(change))
        self.points = np.where(accepted[:, None], points, self.points)
        self.log_likelihood = np.where(accepted, log_likelihood, self.log_likelihood)
        return float(accepted.mean())

    def _jump(self, time: float, proposals: list[Mixture]) -> float:
        """An independence move along the informed axes, with a proposal for each half of the particles."""
        moves, biases = [], []
        for proposal, old in zip(proposals, np.array_split(self.points @ self._informed, 2), strict=True):
            new = proposal.draw(len(old), self._rng)
            moves.append(new - old)
            biases.append(proposal.log_density(old) - proposal.log_density(new))
        points, bias = self.points + np.vstack(moves) @ self._informed.T, np.concatenate(biases)
        return self._accept(time, points, self._target.log_likelihood(points), bias)

    def _glide(self, time: float, root: Floats) -> None:
        """A Hamiltonian move. Each particle draws its own stride, since the right one varies from place to place."""
        points = self.points
        stride = self._stride * np.exp(self._rng.uniform(-1.2, 0.4, (len(points), 1)))
        momentum = self._rng.standard_normal(points.shape)
        energy = 0.5 * np.vecdot(momentum, momentum)
        log_likelihood, gradient = self._target.with_gradient(points)
        for _ in range(int(np.clip(1.6 / self._stride, 2, 4 + np.sqrt(2 * points.shape[1])))):
            momentum += stride / 2 * ((time * gradient - points) @ root)
            points = np.clip(points + (stride * momentum) @ root.T, -1e3, 1e3)  # a path that diverges is rejected
            log_likelihood, gradient = self._target.with_gradient(points)
            momentum += stride / 2 * ((time * gradient - points) @ root)
        accepted = self._accept(time, points, log_likelihood, energy - 0.5 * np.vecdot(momentum, momentum))
        self._stride *= float(np.exp(1.5 * (accepted - 0.7)))
