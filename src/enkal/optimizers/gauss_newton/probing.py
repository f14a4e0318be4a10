"""How widely to probe: as narrowly as round-off allows, or widely enough to see through a rough model."""

import math
from dataclasses import dataclass, replace

import numpy as np

from enkal.linalg.backend import Flags, Floats
from enkal.optimizers.gauss_newton.audit import Audit
from enkal.optimizers.linearization.directions import signed
from enkal.optimizers.linearization.optimality import Optimality
from enkal.optimizers.linearization.probes import Stencil, clear_of
from enkal.optimizers.linearization.quadratic import Quadratic
from enkal.problem.region import Faces

# Lengths are in prior sds.
_FIRST_LENGTH = 1e-5  # of a narrow probe, before the roughness is known; it suits outputs with ten digits
_FINEST = 1e-7  # about the root of round-off, the best length for a forward difference
_COARSEST = 1e-4  # a model that needs longer narrow probes is probed widely
_FIRST_LINE = 1e-3  # too short for a smooth model to have a fourth difference, so any is roughness
_LONGEST_CHECK, _SHORTEST_CHECK = 0.03, 30  # of the line that checks narrow slopes; the second in probe lengths
_STRAIGHT = 0.05  # of the outputs' spread; over such a change a smooth model is nearly linear
_RECHECK = 10.0  # times shorter, which makes a smooth model's disagreement a hundred times smaller
_LENGTH_FACTORS = (1e-5, 100.0)  # the first leaves a move of a thousand times round-off
_FAR_OUT = 10.0  # beyond it, probes grow with the coordinates, as their round-off does
_AGREEMENT = 0.05  # between those slopes and that line's
_FIRST_WIDE, _FIRST_LIMIT = 0.05, 0.3  # of wide probes, before the roughness and before the bends are known
_FURTHEST = 2**6  # times the reach; a direction that shows nothing over that is flat

_SIGNAL = 25.0  # a wide probe changes the outputs by this many times their roughness, unless the model bends first
_LEAST_SIGNAL = 2.0  # and by this many times the noise, which no ripple keeps up with
_BEND_SHARES = (0.02, 0.3)  # of the signal: a smaller bend is harmless, and a larger one spoils any slope
_FEW_DATA = 6  # with more, errors from roughness average out and those from bends do not
_MOST_SURPRISE = 1.5  # times the signal that was aimed at
_GROWTH, _FREE_GROWTH = 1.5, 4.0  # of a line in one round, if it showed a bend and if not
_CUT, _DEEP_CUT = 0.3, 0.1  # the same for shortening; the second if its bend dwarfs its signal
_SAMPLES, _ENOUGH_SAMPLES = 8, 4  # of the roughness: those kept, and those that a verdict needs
_OUTLYING = 3.0  # times the median sample; a larger one has met a jump or a bend
_TINY = 1e-100  # stands for zero in a divisor


@dataclass(frozen=True, eq=False)
class Probing:
    """What is known of the model's roughness, and so how it is probed.

    A smooth model gets one probe of `length` in each direction. A rough one is probed `wide`: with a pair of members
    along each principal axis. `samples` are recent samples of the roughness in the residuals. `limits` are the
    longest probes that the model's bends allow along `directions`. `ripple` is a sample of roughness that is too broad
    for short probes to see, so no later sample counts as smaller. Once a longer line has `disagreed` with narrow
    probes, a shorter one is tried before the probes widen. Wide probes mistake a little of a smooth model's shape for
    roughness, so it `is_rough` only if a short line, rounded outputs or an audit have shown that.
    """

    wide: bool = False
    length: float = 0.0
    disagreed: bool = False
    is_rough: bool = False
    samples: Floats | None = None
    directions: Floats | None = None
    limits: Floats | None = None
    ripple: Floats | None = None

    def roughness(self, local: Quadratic) -> float:
        """The root mean square error of one weighted residual in one run."""
        data, size = len(local.model.residual), _size(local)
        if self.samples is None:
            return (self.length or _FIRST_LENGTH) ** 2 * size
        squares = local.objective.squares(self.samples)
        typical = squares[squares <= _OUTLYING**2 * np.median(squares)].mean()
        # The residuals hold the roughness too, so it cannot be much over twice as large as they are.
        most = 4 * local.misfit + data
        return max(math.sqrt(min(typical, most) / data), np.finfo(float).eps * size, _TINY)

    def sampled(self, optimality: Optimality) -> bool:
        """Whether the roughness and the slopes have been measured often enough to rest a verdict on."""
        if self.samples is None or optimality.spurious_fall < optimality.goal:
            return True
        return len(self.samples) >= _ENOUGH_SAMPLES and optimality.pooled > 1

    def elsewhere(self) -> "Probing":
        """How to begin at another point."""
        if not (self.is_rough and self.wide):
            return Probing()
        return Probing(wide=True, is_rough=True, samples=self.samples, ripple=self.ripple)

    def after_audit(self, audit: Audit) -> "Probing":
        """Wide enough to see through a ripple, or else shorter if the model's bends have got into the slopes."""
        if audit.ripple is not None:
            return Probing(wide=True, is_rough=True, samples=audit.ripple[None], ripple=audit.ripple)
        return replace(self, limits=self.limits / 2) if audit.overstated and self.limits is not None else self

    def narrow(
        self,
        axes: Floats,
        count: int,
        optimality: Optimality | None,
        spread: float,
        centre: Floats,
        faces: Faces | None,
        rng: np.random.Generator,
    ) -> Stencil:
        """A probe along each of `count` axes, and a longer line in a random direction.

        At first that line measures the roughness. Near the end it checks the slopes over about a standard error.
        Lengths vary at random, so that no two rounds meet the same error. `spread` is that of the weighted outputs.
        """
        local = optimality.local if optimality else None
        if faces is not None:
            away, free = clear_of(faces, axes * _LONGEST_CHECK)
            axes = np.vstack([away, _principal(local, free)])
        else:
            axes = _principal(local, axes)
        lengths = np.full(len(axes), (self.length or _FIRST_LENGTH) * max(1, np.abs(centre).max(initial=0) / _FAR_OUT))
        shares, probes = np.full(len(axes), _FIRST_LINE), 0 if self.length else 4
        if optimality is not None:
            factors = _length_factors(optimality.local, axes, spread)
            lengths, shares = np.minimum(lengths * factors, _FIRST_LINE), shares * np.minimum(factors, 1)
            if self.length and optimality.near:
                signal = min(_LEAST_SIGNAL * min(optimality.noise, 1), _STRAIGHT * spread or math.inf)
                shares = np.minimum(_lengths_for(optimality.local, axes, signal), _LONGEST_CHECK)
                shares, probes = np.maximum(shares / (_RECHECK if self.disagreed else 1), _SHORTEST_CHECK * lengths), 2
        line = np.minimum(shares, _LONGEST_CHECK) * rng.uniform(0.5, 1, len(axes)) @ axes / math.sqrt(len(axes))
        lines = np.vstack([(axes * (lengths * rng.uniform(0.8, 1.25, len(axes)))[:, None])[:count], line])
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
        if local is None or (faces is not None and (faces.room(np.vstack([lines, -lines])) < 2).any()):
            return stencil
        return replace(stencil, curves=np.array([local.curve(line) for line in stencil.lines]))

    def _limits(self, axes: Floats) -> Floats:
        """For each axis, the geometric mean of the limits, weighted by how near their directions lie to it."""
        if self.directions is None or self.limits is None:
            return np.full(len(axes), _FIRST_LIMIT)
        shares = (axes @ self.directions.T) ** 2 + _TINY
        return np.exp(shares @ np.log(self.limits) / shares.sum(axis=1))

    def _lengthened(self, optimality: Optimality | None, axes: Floats) -> Floats:
        if optimality is None or self.samples is None:
            return axes * np.minimum(self._limits(axes), _FIRST_WIDE)[:, None]
        local = optimality.local
        # Where the prior is only a guess at the scale, each further round at one point may go further afield.
        longest = local.reach * (2 if local.objective.regularization else min(2**optimality.pooled, _FURTHEST))
        lengths = _lengths_for(
            local, axes, max(_SIGNAL * optimality.roughness, _LEAST_SIGNAL * min(optimality.noise, 1))
        )
        return axes * np.minimum(np.minimum(self._limits(axes), longest), lengths)[:, None]

    def after_narrow(
        self, stencil: Stencil, local: Quadratic, moves: Floats, changes: Floats, ok: Flags
    ) -> tuple["Probing", bool]:
        """The probing after a narrow stencil, and whether its longer line bore the slopes out."""
        line, squares, probing = len(stencil.lines) - 1, local.objective.squares, self
        if not self.length and (fourth := stencil.term(line, 4, changes, ok)):
            roughness = math.sqrt(squares(fourth[0]) / changes.shape[1]) / fourth[1]
            length = math.sqrt(roughness / max(_size(local), _TINY))
            probing = replace(self, wide=length > _COARSEST, is_rough=length > _COARSEST, length=max(length, _FINEST))
        seen, move = stencil.term(line, 1, changes, ok), stencil.term(line, 1, moves, ok)
        if not (seen and move and local.model.lengths.all() and local.model.spans(move[0])):
            return probing, False
        expected = local.model.change(move[0])
        if squares(seen[0] - expected) > _AGREEMENT**2 * squares(expected):
            is_rounded = (seen[0] != 0)[~local.model.slopes.any(axis=0)].any()
            probing = replace(probing, is_rough=probing.is_rough or bool(is_rounded), disagreed=True)
            return replace(probing, wide=probing.is_rough or self.disagreed), False
        return probing, True

    def after_wide(self, stencil: Stencil, local: Quadratic, changes: Floats, ok: Flags) -> tuple["Probing", bool]:
        """With a new sample of the roughness and new limits from the bends, and whether no line was twice too long."""
        probing, lines = self._with_sample(stencil, local, changes, ok), stencil.lines[:-1]
        floor = probing.roughness(local) * math.sqrt(changes.shape[1])
        factors = np.full(len(lines), 0.5)  # a probe that failed was perhaps too long
        for line in range(len(lines)):
            slope, bend = (stencil.term(line, order, changes, ok) for order in (1, 2))
            if slope and bend:
                factors[line] = _stretch(local, slope[0], bend[0], floor, floor * bend[1])
                if local.objective.squares(local.model.change(stencil.curves[line])) > 4 * floor**2:
                    factors[line] = min(factors[line], _GROWTH)  # it bends, though its curve hid that
        lengths = np.linalg.norm(lines, axis=1)
        directions = lines / lengths[:, None]
        limits = np.maximum(lengths * factors, np.where(factors == _FREE_GROWTH, self._limits(directions), 0))
        return replace(probing, directions=directions, limits=np.maximum(limits, _FINEST)), bool(factors.min() >= 0.5)

    def _with_sample(self, stencil: Stencil, local: Quadratic, changes: Floats, ok: Flags) -> "Probing":
        last = len(stencil.lines) - 1
        if not (fourth := stencil.term(last, 4, changes, ok)):
            return self
        rounding = _rounding(changes[ok], changes[stencil.owners == last])
        sample = fourth[0] / fourth[1] + rounding
        if self.ripple is not None and local.objective.squares(sample) < local.objective.squares(self.ripple):
            sample = self.ripple
        older = [] if self.samples is None else list(self.samples[: _SAMPLES - 1])
        return replace(self, samples=np.vstack([sample, *older]), is_rough=self.is_rough or bool(rounding.any()))


def _lengths_for(local: Quadratic, axes: Floats, signal: float) -> Floats:
    """How far along each axis the typical weighted residual changes by `signal`."""
    squares = local.objective.squares(local.model.change(axes)) / len(local.model.residual)
    return signal / np.maximum(np.sqrt(squares), _TINY)


def _length_factors(local: Quadratic, axes: Floats, spread: float) -> Floats:
    """For narrow probes, whose best length is the root of the roughness over the second derivative.

    The model is taken to bend within a prior sd, or within the move that changes the outputs by their `spread`.
    """
    size = _size(local)
    lengths = _lengths_for(local, axes, 1.0)
    bends_within = np.minimum(lengths * max(spread, math.sqrt(local.misfit / len(local.model.residual)), 1), 1)
    return np.clip(np.sqrt(size * lengths * bends_within), *_LENGTH_FACTORS)


def _rounding(changes: Floats, on_line: Floats) -> Floats:
    """A sample of the error in outputs that move in steps, as printed ones do, where `on_line` is too short for it.

    Such an output takes two different values twice each among the `changes`, which a smooth or a clipped one does not.
    The error has the sd of a uniform one, and signs without a pattern.
    """
    gaps = np.diff(np.sort(np.vstack([changes, 0 * changes[0]]), axis=0), axis=0)
    repeats = (gaps == 0) & (np.vstack([np.ones_like(gaps[0]), gaps[:-1]]) > 0)
    stepped = repeats.sum(axis=0) > 1
    if not stepped.any():
        return 0 * changes[0]
    step = float(np.median(np.where(gaps > 0, gaps, np.inf)[:, stepped].min(axis=0)))
    tied = (np.diff(np.sort(np.vstack([on_line, 0 * changes[0]]), axis=0), axis=0) == 0).sum(axis=0) > 1
    return tied * step / math.sqrt(6) * np.cos(np.arange(len(tied)) ** 2.0)


def _stretch(local: Quadratic, slope: Floats, bend: Floats, floor: float, bend_floor: float) -> float:
    """By what factor a line should be lengthened. The floors are the sizes of the roughness in a run and in `bend`."""
    data = len(slope)
    aim = max(_SIGNAL * floor, _LEAST_SIGNAL * math.sqrt(data))
    signal, whole = (max(math.sqrt(local.objective.squares(term)), _TINY) for term in (slope, bend))
    by_chance = (1 + 3 * math.sqrt(2 / data)) * bend_floor**2  # three sds above the mean of a chi-square
    across, useful = math.sqrt(max(local.across(bend) ** 2 - by_chance, 0)), min(signal, aim)
    # The slope's relative error goes as the square of bend over signal. It may be as large as that from roughness.
    error_from_roughness = floor / useful * min(1, math.sqrt(_FEW_DATA / data))
    allowed = useful * float(np.clip(math.sqrt(error_from_roughness), *_BEND_SHARES))
    factor = max(allowed / across, _DEEP_CUT if across * _CUT > useful else _CUT) if across else math.inf
    # What a move could undo does harm too once it dwarfs the other lines' signals, for their errors then enter.
    surprise = max(whole, signal - aim)
    factor = min(factor, max(math.cbrt(_MOST_SURPRISE * aim / surprise), _CUT))
    bends = whole > max(2 * math.sqrt(by_chance), _BEND_SHARES[0] * signal, _TINY)
    return min(factor, _GROWTH if bends else _FREE_GROWTH)


def _size(local: Quadratic) -> float:
    """The scale of one weighted residual and of its change over a prior sd, against which round-off is measured."""
    squares = local.gains @ local.gains + local.misfit
    return math.sqrt(squares / len(local.model.residual))


def _principal(local: Quadratic | None, axes: Floats) -> Floats:
    """Another basis of the same space, along which the residuals change independently."""
    if local is None or not len(axes):
        return axes
    changes = local.objective.weighted(local.model.change(axes))
    return signed(np.linalg.svd(changes, full_matrices=len(axes) > changes.shape[1])[0].T @ axes)
