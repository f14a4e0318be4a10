"""How widely to probe: as narrowly as round-off allows, or widely enough to see through a rough model."""

import math
from dataclasses import dataclass, replace

import numpy as np

from enkal.linalg.backend import Flags, Floats
from enkal.optimizers.gauss_newton.audit import Audit
from enkal.optimizers.linearization.directions import signed
from enkal.optimizers.linearization.linear_model import Quadratic
from enkal.optimizers.linearization.optimality import Optimality
from enkal.optimizers.linearization.probes import Stencil, clear_of
from enkal.problem.region import Faces

_FIRST_LENGTH, _FIRST_LINE, _LONGEST_CHECK = 1e-5, 1e-3, 0.03
_FINEST, _COARSEST = 1e-7, 1e-4
_SIGNAL = 25.0
"""A wide probe changes the outputs by this many times their roughness, unless the model bends first."""
_LEAST_SIGNAL = 2.0
_MOST_SURPRISE = 1.5
_GROWTH = 1.5
_AGREEMENT = 0.05
_SAMPLES = 8


@dataclass(frozen=True, eq=False)
class Probing:
    """What is known of the model's texture, and so how it is probed.

    A smooth model gets one probe of `length` in each direction. A rough one is probed `wide`: with a pair of members
    along each principal axis. `samples` are recent samples of the roughness in the residuals. `limits` are the
    longest probes that the model's bends allow along `directions`. `ripple` is a sample of roughness that is too broad
    for short probes to see, so no later sample counts as smaller. `cuts` counts the rounds whose probes proved
    too long although the fit was good.
    """

    wide: bool = False
    length: float = 0.0
    samples: Floats | None = None
    directions: Floats | None = None
    limits: Floats | None = None
    ripple: Floats | None = None
    cuts: int = 0

    def roughness(self, local: Quadratic) -> float:
        """The root mean square error of one weighted residual in one run."""
        data = len(local.model.residual)
        size = _size(local)
        if self.samples is None:
            return self.length**2 * size
        # The residuals hold the roughness too, so it cannot be much larger than they are.
        squares = local.objective.misfit(self.samples[: 5 + 20 // data])
        most = 4 * local.objective.misfit(local.model.residual) + data
        return max(math.sqrt(min(squares[squares <= 9 * np.median(squares)].mean(), most) / data), 1e-16 * size)

    def sampled(self, optimality: Optimality) -> bool:
        """Whether the roughness and the slopes have been measured often enough to rest a verdict on."""
        return (
            self.samples is None
            or (len(self.samples) > 3 and optimality.pooled > 1)
            or optimality.spurious_fall < optimality.goal
        )

    def relaxed(self, local: Quadratic) -> "Probing":
        """Narrow again, if the wide probes have found nothing but round-off."""
        round_off = 1e3 * _FINEST**2 * _size(local)
        if self.samples is None or math.sqrt(local.objective.misfit(self.samples).max()) > round_off:
            return self
        return Probing(length=self.length or _FIRST_LENGTH)

    def after_audit(self, audit: Audit) -> "Probing":
        """Wide enough to see through a ripple, or else shorter if the model's bends have got into the slopes."""
        if audit.ripple is not None:
            return Probing(wide=True, samples=audit.ripple[None], ripple=audit.ripple)
        return replace(self, limits=self.limits / 2) if audit.overstated and self.limits is not None else self

    def narrow(
        self,
        axes: Floats,
        count: int,
        optimality: Optimality | None,
        centre: Floats,
        faces: Faces | None,
        rng: np.random.Generator,
    ) -> Stencil:
        """A probe along each of `count` axes, and a longer line in a random direction.

        At first that line measures the roughness. Near the end it checks the slopes over about a standard error.
        """
        length = (self.length or _FIRST_LENGTH) * max(1.0, float(np.abs(centre).max(initial=0)) / 10)
        if faces is not None:
            axes = np.vstack(clear_of(faces, axes * _LONGEST_CHECK))
        shares, probes = np.full(len(axes), _FIRST_LINE), 0 if self.length else 4
        if optimality is not None and self.length and optimality.near:
            signal = 2 * math.sqrt(len(optimality.local.model.residual)) * min(optimality.noise, 1)
            gains = np.sqrt(optimality.local.objective.misfit(optimality.local.model.change(axes)))
            shares, probes = np.clip(signal / np.maximum(gains, 1e-100), 30 * length, _LONGEST_CHECK), 2
        line = shares * rng.uniform(0.5, 1, len(axes)) @ axes / math.sqrt(len(axes))
        lines = np.vstack([(axes * length * rng.uniform(0.8, 1.25, (len(axes), 1)))[:count], line])
        return Stencil.along(lines, np.r_[np.ones(len(lines) - 1, int), probes], faces)

    def wide_lines(
        self, optimality: Optimality | None, axes: Floats, faces: Faces | None, rng: np.random.Generator
    ) -> Stencil:
        """Pairs of probes along the principal axes within `axes`, and a shorter line across them for the roughness."""
        local = optimality.local if optimality else None
        lines = self._lengthened(optimality, _principal(local, axes))
        if faces is not None:
            away, free = clear_of(faces, lines)
            lines = self._lengthened(optimality, np.vstack([away, _principal(local, free)]))
        lines = lines * rng.uniform(0.8, 1, (len(lines), 1))
        across = rng.uniform(0.3, 0.6, len(lines)) @ lines / math.sqrt(len(lines))
        stencil = Stencil.along(np.vstack([lines, across]), np.r_[np.full(len(lines), 2), 4], faces)
        if optimality is None or (faces is not None and (faces.room(np.vstack([lines, -lines])) < 2).any()):
            return stencil
        return replace(stencil, curves=np.array([optimality.local.curve(line) for line in stencil.lines]))

    def _limits(self, axes: Floats) -> Floats:
        if self.directions is None or self.limits is None:
            return np.full(len(axes), 0.3)
        shares = (axes @ self.directions.T) ** 2 + 1e-9
        return np.exp(shares @ np.log(self.limits) / shares.sum(axis=1))

    def _lengthened(self, optimality: Optimality | None, axes: Floats) -> Floats:
        if optimality is None or self.samples is None:
            return axes * np.minimum(self._limits(axes), 0.05)[:, None]
        local = optimality.local
        signal = math.sqrt(len(local.model.residual)) * max(
            _SIGNAL * optimality.roughness, _LEAST_SIGNAL * min(optimality.noise, 1)
        )
        gains = np.sqrt(local.objective.misfit(local.model.change(axes)))
        # Where the prior is only a guess at the scale, each further look at one point may go further afield.
        longest = local.reach * (2 if local.objective.regularization else 2 ** min(optimality.pooled, 6))
        return axes * np.minimum(np.minimum(self._limits(axes), longest), signal / np.maximum(gains, 1e-100))[:, None]

    def after_narrow(
        self, stencil: Stencil, local: Quadratic, moves: Floats, changes: Floats, ok: Flags
    ) -> tuple["Probing", bool]:
        """The probing after a narrow stencil, and whether its longer line bore the slopes out."""
        line, weights, probing = len(stencil.lines) - 1, local.objective.weights, self
        if not self.length:
            probing = replace(self, length=_FIRST_LENGTH)
            if fourth := stencil.term(line, 4, changes, ok):
                size = _size(local) * math.sqrt(changes.shape[1])
                length = math.sqrt(float(np.linalg.norm(fourth[0] * weights)) / fourth[1] / max(size, 1e-100))
                probing = replace(self, wide=length > _COARSEST, length=max(length, _FINEST))
        seen, move = stencil.term(line, 1, changes, ok), stencil.term(line, 1, moves, ok)
        if not (seen and move and local.model.lengths.all()) or np.linalg.norm(
            move[0] - move[0] @ local.model.basis.T @ local.model.basis
        ) > 1e-3 * np.linalg.norm(move[0]):
            return probing, False
        expected = local.model.change(move[0])
        if np.linalg.norm((seen[0] - expected) * weights) > _AGREEMENT * np.linalg.norm(expected * weights):
            return replace(probing, wide=True), False
        return probing, True

    def after_wide(self, stencil: Stencil, local: Quadratic, changes: Floats, ok: Flags) -> tuple["Probing", bool]:
        """The probing with a new sample of the roughness and new limits from the bends, and whether they were kept."""
        probing, data = self._sampled(stencil, local, changes, ok), changes.shape[1]
        floor = probing.roughness(local) * math.sqrt(data)
        lines = stencil.lines[:-1]
        factors = np.full(len(lines), 0.5)  # a probe that failed was perhaps too long
        for line in range(len(lines)):
            slope, bend = (stencil.term(line, order, changes, ok) for order in (1, 2))
            if slope and bend:
                factors[line] = _stretch(local, slope[0], bend[0], floor, floor * bend[1], self.cuts > 1)
                if local.objective.misfit(local.model.change(stencil.curves[line])) > 4 * floor**2:
                    factors[line] = min(factors[line], _GROWTH)
        lengths = np.linalg.norm(lines, axis=1)
        directions = lines / lengths[:, None]
        limits = np.maximum(lengths * factors, np.where(factors == 4, self._limits(directions), 0))
        kept = bool(factors.min() >= 0.5)
        cuts = self.cuts + (not kept and local.objective.misfit(local.model.residual) < 2 * data)
        return replace(probing, directions=directions, limits=np.maximum(limits, _FINEST), cuts=int(cuts)), kept

    def _sampled(self, stencil: Stencil, local: Quadratic, changes: Floats, ok: Flags) -> "Probing":
        fourth, bend = (stencil.term(len(stencil.lines) - 1, order, changes, ok) for order in (4, 2))
        if not (fourth and bend):
            return self
        sample, data = fourth[0] / fourth[1], changes.shape[1]
        size = math.sqrt(local.objective.misfit(sample))
        known = math.inf if self.samples is None else self.roughness(local) * math.sqrt(data)
        if 30 * size < math.sqrt(local.objective.misfit(bend[0])):  # then it may be the model's own shape
            if size > known and 10 * local.across(sample) < local.across(bend[0]):
                return self
            sample = sample * min(1, local.across(sample) / max(size, 1e-100))
        # A line's bend holds the roughness too, so the straighter lines bound it.
        bends = (stencil.term(line, 2, changes, ok) for line in range(len(stencil.lines) - 1))
        if sizes := sorted(math.sqrt(local.objective.misfit(term[0])) / term[1] for term in bends if term):
            sample = sample * min(1, (2 + 10 / data) * sizes[len(sizes) // 4] / max(size, 1e-100))
        sample = sample + _rounding(changes[ok], changes[stencil.owners == len(stencil.lines) - 1])
        size = max(size, math.sqrt(local.objective.misfit(sample)))
        if self.ripple is not None and local.objective.misfit(sample) < local.objective.misfit(self.ripple):
            sample, size = self.ripple, math.sqrt(local.objective.misfit(self.ripple))
        older: Floats | list[Floats] = (
            [] if self.samples is None or 1e-9 * known < size < known / 100 else self.samples[: _SAMPLES - 1]
        )
        return replace(self, samples=np.vstack([sample, *older]))


def _rounding(changes: Floats, on_line: Floats) -> Floats:
    """A sample of the error in outputs that move in steps, as printed ones do, where `on_line` is too short for it.

    Such an output takes two different values twice each among the `changes`, which a smooth or a clipped one does not.
    """
    gaps = np.diff(np.sort(np.vstack([changes, 0 * changes[0]]), axis=0), axis=0)
    repeats = (gaps == 0) & (np.vstack([np.ones_like(gaps[0]), gaps[:-1]]) > 0)
    stepped = repeats.sum(axis=0) > 1
    if not stepped.any():
        return 0 * changes[0]
    step = float(np.median(np.where(gaps > 0, gaps, np.inf)[:, stepped].min(axis=0)))
    tied = (np.diff(np.sort(np.vstack([on_line, 0 * changes[0]]), axis=0), axis=0) == 0).sum(axis=0) > 1
    return tied * step / math.sqrt(6) * np.cos(np.arange(len(tied)) ** 2.0)


def _stretch(local: Quadratic, slope: Floats, bend: Floats, floor: float, bend_floor: float, wary: bool) -> float:
    """By what factor a line should be lengthened. `floor` is the size of one run's roughness.

    A bend can hide in the roughness, and lines then swing between too short and too long, so that no rounds can be
    pooled. Once it is `wary` of that, a line with a signal grows only as far as the largest hidden bend would allow.
    """
    data = len(slope)
    aim = max(_SIGNAL * floor, _LEAST_SIGNAL * math.sqrt(data))
    signal, whole = (max(math.sqrt(local.objective.misfit(term)), 1e-100) for term in (slope, bend))
    chance = (1 + 3 * math.sqrt(2 / data)) * bend_floor**2
    # The slope's relative error goes as the square of bend over signal. It may be as large as that from roughness.
    across, useful = math.sqrt(max(local.across(bend) ** 2 - chance, 1e-200)), min(signal, aim)
    allowed = min(max(math.sqrt(floor / useful * min(1, 2.4 / math.sqrt(data))), 0.02), 0.3) * useful
    factor = max(allowed / across, 0.1 if across > 3 * useful else 0.3) if across > 1e-50 else math.inf
    # What a move could undo does harm too once it dwarfs the other lines' signals, for their errors then enter.
    surprise = max(whole, signal - aim)
    factor = min(factor, max((_MOST_SURPRISE * aim / surprise) ** (1 / 3), 0.3))
    if wary and signal > floor:
        factor = min(factor**0.67, max(1.25, allowed / math.sqrt(max(chance - bend_floor**2, 1e-200))))
    return min(factor, _GROWTH if whole**2 > max(4 * chance, (0.02 * signal) ** 2, 1e-100) else 4.0)


def _size(local: Quadratic) -> float:
    """The scale of one weighted residual and of its change over a prior sd, against which round-off is measured."""
    return math.sqrt(
        (local.gains @ local.gains + local.objective.misfit(local.model.residual)) / len(local.model.residual)
    )


def _principal(local: Quadratic | None, axes: Floats) -> Floats:
    """Another basis of the same space, along which the residuals change independently."""
    if local is None or not len(axes):
        return axes
    changes = local.model.change(axes) * local.objective.weights
    return signed(np.linalg.svd(changes, full_matrices=len(axes) > changes.shape[1])[0].T @ axes)
