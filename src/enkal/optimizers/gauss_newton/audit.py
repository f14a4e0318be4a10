"""A last round of fresh runs, which tests what a descent claims: that this is a minimum, with these errors."""

import math
from dataclasses import dataclass

import numpy as np

from enkal.linalg.backend import Flags, Floats
from enkal.optimizers.linearization.optimality import Optimality, neighbour_correlation
from enkal.optimizers.linearization.uncertainty import Uncertainty

_ROUGH = 0.05  # of the noise; from here on, roughness can move a fit by enough to be worth measuring afresh
_FAR = 3.0  # standard errors, at the least
_CLEAR, _CLEAR_EACH = 6.0, 4.0  # times the roughness, and more by the root of the number of parameters
_NEAR = 0.1  # standard errors
_NEAR_PAIRS, _MOST_NEAR_PAIRS = 8, 20  # the first if the roughness equals the noise; they grow with its square
_LEAST_ALONG, _LEAST_OWN, _VANISHED = 0.7, 0.5, 0.2  # shares of the claimed response
_LEAST_ACROSS = 0.1  # of a ripple's sum of squares
_MOST_FALL = 0.6  # in squared standard errors for each parameter
_BY_CHANCE = 1.0  # what the roughness and the bend in long slopes may add to that
_SUPPORT = 25.0  # the data bear out a feature that lowers chi-square by this much
_MOST_RIPPLE = 0.55  # of the noise. Anything taller makes minima of its own, which further starts compare
_MOST_OF_SIGNAL = 0.05  # of the outputs' own spread. Anything taller is a part of the model, and no fault of a solver
_SMOOTH_SHAPE = 3.0  # sds of the correlation of neighbouring outputs, from which a bump has the model's own shape
_WIDESPREAD = 0.4  # the squared mean size of a ripple over its mean square; that of Gaussian noise is 0.64


def audit_moves(optimality: Optimality, most: int, rng: np.random.Generator) -> tuple[Floats, int]:
    """Pairs of moves from the fit, with each twin half of the rows later, and how many of the pairs are far ones.

    Those lie on the `most` longest axes of the error ellipsoid that have room, some standard errors out. For a smooth
    model that is far enough to move the outputs by their noise, which ripples cannot keep up with. For a rough one it
    is just clear of the roughness, and near pairs measure the residuals afresh.
    """
    local, share = optimality.local, optimality.roughness / optimality.noise
    units, rough = Uncertainty.of(optimality, optimality.noise).root[::-1], share > _ROUGH
    clear = share * (_CLEAR + _CLEAR_EACH * math.sqrt(optimality.count))
    far = units * max(_FAR, clear, 0 if rough else math.sqrt(len(local.model.residual)))
    far = far[np.linalg.norm(far, axis=1) < local.reach]
    pairs = min(math.ceil(_NEAR_PAIRS * share**2), _MOST_NEAR_PAIRS) if rough and len(units) else 0
    near = _NEAR / math.sqrt(max(len(units), 1)) * rng.standard_normal((pairs, len(units))) @ units
    if local.faces is not None:
        far = far[np.minimum(local.faces.room(far), local.faces.room(-far)) >= 1]
    moves = np.vstack([far[:most], near])
    return np.vstack([moves, -moves]), len(far[:most])


@dataclass(frozen=True, eq=False)
class Audit:
    """`ripple` is a sample of roughness that the probes took for the model's shape. The slopes are `overstated` if the
    outputs respond much less than they say, and the fit is `displaced` if fresh residuals put the minimum elsewhere.
    """

    ripple: Floats | None
    overstated: bool
    displaced: bool

    @classmethod
    def of(cls, optimality: Optimality, points: Floats, residuals: Floats, far: int, spread: float) -> "Audit":
        """From the runs after `audit_moves`. A pair counts if neither of its `residuals` is NaN.

        `spread` is that of the fitted outputs about their mean, in units of the noise.
        """
        local, model = optimality.local, optimality.local.model
        (ahead, behind), moves = np.split(residuals, 2), np.subtract(*np.split(points, 2)) / 2
        means, ok = (ahead + behind) / 2, np.isfinite(ahead + behind).all(axis=1)
        near, wide = ok & (np.arange(len(moves)) >= far), ok & (np.arange(len(moves)) < far)
        claimed = _response(optimality, moves[wide], model.change(moves[wide]))
        seen = _response(optimality, moves[wide], (ahead - behind)[wide] / 2)
        shares = np.linalg.lstsq(claimed.T, seen.T)[0]
        # Each axis's response beyond what the shorter axes give. An error within their span moves no fit.
        own = np.abs(np.diag(np.linalg.qr(shares[:, ::-1], mode="r")))
        fall = 0.0
        if near.any():
            afresh = local.shifted(means[near].mean(axis=0) - model.residual)
            fall = afresh.fall(afresh.step(optimality.least_damping))
            # Short slopes can hold a descent in a ripple's trough. Those across the far pairs are too long for that.
            here = _response(optimality, model.centre[None], model.residual[None] - local.objective.target)[0]
            fall = max(fall, np.square(here @ np.linalg.qr(seen.T)[0]).sum() - _BY_CHANCE * optimality.noise**2)
        brief, floors = np.diag(shares) < _LEAST_ALONG, _floors(optimality, moves[wide], means[wide])
        # A poor fit's moves are so long that the model's own bend hides a ripple. Its trough has no walls, though.
        open_ended = optimality.poor and ((np.diag(shares) < _VANISHED) & _unsupported(optimality, floors)).any()
        tallest = min(_MOST_RIPPLE * min(optimality.noise, 1), _MOST_OF_SIGNAL * spread)
        return cls(
            ripple=_ripple(optimality, means[wide][brief], floors[brief], tallest),
            overstated=bool(open_ended or (far < len(moves) and (own < _LEAST_OWN).any())),
            displaced=bool(fall > _MOST_FALL * optimality.count * optimality.noise**2),
        )

    @property
    def passed(self) -> bool:
        return self.ripple is None and not self.overstated and not self.displaced


def _floors(optimality: Optimality, moves: Floats, means: Floats) -> Floats:
    """Straight `moves` climb the walls of a curved valley. These are their pairs' `means`, back on its floor."""
    local = optimality.local
    backs = [local.undoing(mean - local.model.residual, move) for move, mean in zip(moves, means, strict=True)]
    return means + local.model.change(np.reshape(backs, moves.shape))


def _unsupported(optimality: Optimality, residuals: Floats) -> Flags:
    """Which of these fit hardly worse than the fit does."""
    return optimality.local.objective.misfit(residuals) - optimality.local.misfit < _SUPPORT * optimality.noise**2


def _ripple(optimality: Optimality, means: Floats, floors: Floats, tallest: float) -> Floats | None:
    """The tallest ripple at the fit, given the `means` and `floors` of the pairs across which its slopes did not last.

    Unlike a feature of the model, a ripple is low, is in most outputs, differs between neighbouring ones, and
    hardly improves the fit.
    A floor counts only if much of its difference from the fit is beyond the reach of any move.
    """
    local = optimality.local
    objective, residual = local.objective, local.model.residual
    beyond = [local.across(left) ** 2 > _LEAST_ACROSS * objective.squares(left) for left in floors - residual]
    means = np.vstack([means, floors[np.array(beyond, bool)]])
    bumps = (residual - means) / math.sqrt(1 + 1 / 2)  # one run less the mean of two, scaled to one run's share
    squares = objective.squares(bumps) / len(residual)
    by_chance = 2 + 10 / len(residual)  # about the most by which two samples of one roughness differ in mean square
    found = (
        (squares > max(by_chance * optimality.roughness**2, (_ROUGH * min(optimality.noise, 1)) ** 2))
        & (squares < tallest**2)
        & (np.abs(objective.weighted(bumps)).mean(axis=1) ** 2 > _WIDESPREAD * squares)
        & (neighbour_correlation(objective.weighted(bumps)) < _SMOOTH_SHAPE)
        & _unsupported(optimality, means)
    )
    return bumps[np.where(found, squares, 0).argmax()] if found.any() else None


def _response(optimality: Optimality, moves: Floats, changes: Floats) -> Floats:
    """The changes in all that the objective squares."""
    objective = optimality.local.objective
    return np.hstack([objective.weighted(changes), math.sqrt(objective.regularization) * moves])
