"""Profile-likelihood intervals: how far one parameter can move before the best fit of the others is too much worse."""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from enkal.linalg.backend import Floats
from enkal.optimizers.gauss_newton.descent import Descent, descent_from
from enkal.optimizers.gauss_newton.probing import Probing
from enkal.optimizers.gauss_newton.setting import Setting
from enkal.optimizers.linearization.uncertainty import ON_BOUND
from enkal.optimizers.multistart.minima import Minimum

_TOLERANCE = 0.01  # standard errors, for each descent; its cost then errs by far less than `_CLOSE` allows
_CLOSE = 0.05  # standard errors from the limit; interpolation does the rest
_COARSEST = 0.25  # the same; a model whose roughness hides more than this has no profile worth its runs
_FIRST_MOVE = 0.5  # prior sds, at the most
_MOST_GROWTH = 3.0  # of the distance in one move, which keeps the other parameters' guesses near their valley
_MOST_MOVES = 12
_FURTHEST = 30.0  # times the larger of a prior sd and a standard error; a profile that is still low there has no limit
_INSIDE = 0.1  # of a bracket, which a new value keeps from each end so that the bracket shrinks


@dataclass(frozen=True, eq=False)
class Profile:
    """The search for one end of an interval, in the `direction` -1 or 1 of the coordinate `axis`, of size `scale`.

    `inside` and `outside` are the nearest fits so far on each side of it. Each has the root of its rise in cost, in
    standard errors, which is nearly linear in the distance (Bates and Watts 1988). Once there is no `descent`, `limit`
    is the coordinate of the end: infinite if there is none, and NaN if it was not found.
    """

    axis: int
    direction: int
    scale: float
    inside: Floats
    inside_root: float = 0.0
    outside: Floats | None = None
    outside_root: float = math.inf
    descent: Descent | None = None
    moves: int = 0
    limit: float = math.nan

    @classmethod
    def begun(cls, setting: Setting, best: Minimum, axis: int, direction: int, level: float) -> "Profile":
        """The first guess is the end of the interval that the standard errors give."""
        assert best.slopes is not None
        assert best.slopes.uncertainty is not None
        root, centre = best.slopes.uncertainty.root, best.point.coordinates
        error = float(best.slopes.uncertainty.errors()[axis])
        scale = max(1.0, abs(centre[axis]), error if error < math.inf else 0)
        if ON_BOUND < error < math.inf:
            move = root[:, axis] @ root / error**2 * min(_root_at(level) * error, _FIRST_MOVE)
        else:
            move = _FIRST_MOVE * np.eye(1, len(centre), axis)[0]
        profile = cls(axis, direction, scale, centre)
        if _resolution(best) > _COARSEST:
            return profile
        return profile._moved_to(setting, best, centre + direction * move)

    def held(self, setting: Setting) -> Setting:
        """The setting of its descents."""
        return replace(setting, space=setting.space.holding(self.axis), tolerance=_TOLERANCE)

    def after(self, setting: Setting, best: Minimum, descent: Descent, level: float) -> "Profile":
        """After a round that led to `descent`."""
        if descent.outcome is None:
            return replace(self, descent=descent)
        target, found, root = _root_at(level), descent.batch[0], math.inf
        if descent.iterate is not None:
            found = descent.iterate.best.coordinates
            root = math.sqrt(max(descent.iterate.best.cost - best.cost, 0)) / _unit(best)
        if root > target and descent.outcome != "converged":  # it may be inside after all
            root = math.inf
        if root < target:
            profile = replace(self, inside=found, inside_root=root)
        else:
            profile = replace(self, outside=found, outside_root=root)
        guess = profile._guess(self, target)
        if abs(root - target) < max(_CLOSE, _resolution(best)):
            return replace(profile, descent=None, limit=float(guess[self.axis]))
        if profile.outside is None and abs(found[self.axis]) > _FURTHEST * self.scale:
            return replace(profile, descent=None, limit=self.direction * math.inf)
        if self.moves >= _MOST_MOVES:
            return replace(profile, descent=None)
        return profile._moved_to(setting, best, guess)

    def _guess(self, before: "Profile", target: float) -> Floats:
        """By the secant: between the fits on each side, or on from the last two that lay inside."""
        if self.outside is None:
            gain, missing = self.inside_root - before.inside_root, target - self.inside_root
            share = missing / gain if missing < _MOST_GROWTH * gain else _MOST_GROWTH
            return self.inside + share * (self.inside - before.inside)
        share = (target - self.inside_root) / (self.outside_root - self.inside_root) or 0.5
        if min(target - self.inside_root, self.outside_root - target) >= _CLOSE:
            share = min(max(share, _INSIDE), 1 - _INSIDE)
        return self.inside + share * (self.outside - self.inside)

    def _moved_to(self, setting: Setting, best: Minimum, guess: Floats) -> "Profile":
        """It ends where a bound allows no further move."""
        start = setting.space.projected(guess[None])[0]
        if (
            self.outside is None
            and self.direction * (start - self.inside)[self.axis]
            <= ON_BOUND * self.scale
            < abs(guess - start)[self.axis]
        ):
            return replace(self, descent=None, limit=float(self.inside[self.axis]))
        probing = Probing() if best.slopes is None else best.slopes.probing
        return replace(self, descent=descent_from(self.held(setting), start, probing), moves=self.moves + 1)


def _unit(best: Minimum) -> float:
    """A poor fit widens an interval as it does a standard error."""
    return best.slopes.noise if best.slopes is not None and best.poor else 1.0


def _resolution(best: Minimum) -> float:
    """The sd that roughness gives the root of a rise, two standard errors out."""
    return best.roughness * math.sqrt(2 * best.chi_square) / (2 * _unit(best) ** 2)


def _root_at(level: float) -> float:
    return float(special.ndtri((1 + level) / 2))
