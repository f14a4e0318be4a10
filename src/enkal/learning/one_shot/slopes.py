"""What the slopes at one point say: the residual's natural size, and how far the constrained best fit is."""

import math
from functools import cached_property

import numpy as np
from scipy import linalg

from enkal.core.least_squares import LeastSquares
from enkal.learning.one_shot.problem import Joint, under
from enkal.learning.one_shot.verdicts import Distances
from enkal.linalg.backend import Floats, Indices
from enkal.problem.likelihoods.goodness import is_poor

_STEP = 1e-6
_TRIALS, _TRIAL_STEP = 2, 1e-5
_FAR_SMALLER, _LEAST_SIZE = 1e-3, 1e-20
_SINGULAR = 1e-9  # a direction of the state that changes the scaled residual by less than this share does not count


def probed(problem: Joint, opening: bool) -> Indices:
    """The coordinates to probe. A network's weights are probed only at the opening, since its values say more."""
    every = np.arange(problem.prior.size)
    if opening or problem.model.network is None:
        return every
    return np.delete(every, slice(problem.parameters, problem.unknowns))


def probe_moves(problem: Joint, reach: Floats, opening: bool) -> Floats:
    """No move, a short one in each probed coordinate, a few in all at once to test the slopes, and their opposites.

    One-sided slopes would not do, since a fine grid multiplies their error by the square of its cells or more.
    """
    columns = probed(problem, opening)
    moves = np.zeros((len(columns) + _TRIALS, problem.prior.size))
    moves[np.arange(len(columns)), columns] = _STEP
    moves[-_TRIALS:, columns] = _TRIAL_STEP * np.random.default_rng(0).standard_normal((_TRIALS, len(columns)))
    moves[:, : problem.unknowns] *= reach
    return np.vstack([np.zeros(problem.prior.size), moves, -moves])


class Slopes:
    """From the outputs at `centre` plus each of `probe_moves`."""

    def __init__(self, problem: Joint, centre: Floats, reach: Floats, outputs: Floats, opening: bool) -> None:
        self.problem, self.centre, self.reach = problem, centre, reach
        rows, columns = np.hstack(problem.parts(outputs)), probed(problem, opening)
        ahead, behind = np.split(rows[1:], 2)
        changes, moves = (ahead - behind) / 2, probe_moves(problem, reach, opening)[1 : 1 + len(ahead)]
        slopes = np.zeros((problem.prior.size, rows.shape[1]))
        slopes[columns] = changes[:-_TRIALS] / moves[:-_TRIALS].sum(axis=1, keepdims=True)
        data = problem.reduced.observations.size
        self.misfit, self.residual = rows[0, :data], rows[0, data:]
        self._seen, self._felt = slopes[:, :data], slopes[:, data:]
        self._values = slice(problem.unknowns if problem.model.network else problem.parameters, None)
        errors = np.abs(changes[-_TRIALS:] - moves[-_TRIALS:] @ slopes)
        usual = np.linalg.norm(changes[:-_TRIALS], axis=0) * _TRIAL_STEP / _STEP
        self._smooth = bool((errors <= 1e-3 * usual + 1e-14 * np.abs(rows[0])).all())

    @cached_property
    def _row_sizes(self) -> Floats:
        """How much each equation responds to the state's values."""
        sizes = np.linalg.norm(self._felt[self._values], axis=0)
        return np.where(sizes > 0, sizes, self.term_sizes)

    @cached_property
    def term_sizes(self) -> Floats:
        """How much each equation responds to the unknowns, or its own size if it does not."""
        sizes = np.linalg.norm(self._felt[: self.problem.unknowns] * self.reach[:, None], axis=0)
        return np.where(sizes > 0, sizes, np.where(self.residual, np.abs(self.residual), 1))

    @cached_property
    def _solver(self) -> Floats | None:
        """The change in the state that makes a given change in the scaled residual.

        None if the equation leaves free some part of the state that is observed.
        """
        felt, seen = self._felt[self._values] / self._row_sizes, self._seen[self._values]
        if not len(felt):
            return None
        sizes = np.linalg.norm(felt, axis=1, keepdims=True)
        sizes[sizes == 0] = 1
        solver = np.linalg.pinv(felt / sizes, _SINGULAR) / sizes.T
        return solver if np.linalg.norm(seen - felt @ (solver @ seen)) <= 1e-4 * np.linalg.norm(seen) else None

    def scales(self) -> tuple[Floats, float]:
        """A size for each equation, and a first penalty for a residual that is divided by them.

        A residual of those sizes can move the outputs by about one noise sd. At that penalty the equation's error
        could explain the misfit along most directions, and not only along the few that the equation amplifies.
        """
        if self._solver is not None:
            sizes, effects = self._row_sizes, linalg.svdvals(self._solver @ self._seen[self._values])
        else:
            seen, felt = (each[: len(self.reach)] * self.reach[:, None] for each in (self._seen, self._felt))
            sizes = self.term_sizes
            effects = linalg.svdvals(seen)[:1] / (np.linalg.norm(felt / sizes, 2) or 1)
        effects = effects[effects > 1e-8 * effects[0]] if effects[0] else np.ones(1)
        first = 0.1 * (np.median(effects) / effects[0]) ** 2 / max(1.0, float(np.mean(self.misfit**2)))
        return sizes / effects[0], float(first)

    def distances(self, weight: float, state_weight: float) -> Distances | str:
        """The key in `OBSTACLES` if the slopes cannot tell. The weights are those of the two kinds of scores."""
        problem, count = self.problem, self.problem.parameters
        if not len(self._felt[self._values]):
            return "large"
        if not self._smooth or self._solver is None:
            return "free" if self._smooth else "rough"
        scaled, felt, seen = self.residual / self._row_sizes, self._felt / self._row_sizes, self._seen[self._values]
        correction, follows = -scaled @ self._solver, -felt[:count] @ self._solver
        misfit, slopes = self.misfit + correction @ seen, follows @ seen
        share, size = float(np.abs(correction).max()), 1.0
        if problem.model.network is None:
            scores = self.centre[count:]
            share, size = self._share_of_state(), float(self.reach[count:].max())
            misfit = np.r_[misfit, math.sqrt(state_weight) * (scores + correction)]
            slopes = np.hstack([slopes, math.sqrt(state_weight) * follows])
        misfit = np.r_[misfit, math.sqrt(weight) * self.centre[:count]]
        slopes = np.hstack([slopes, math.sqrt(weight) * np.eye(count)])
        axes, gains, _ = linalg.svd(slopes, full_matrices=False)
        local, cost = LeastSquares(axes.T, gains**2, slopes @ misfit @ axes), float(misfit @ misfit)
        # If the fit is closer than the noise, its misfit is the better measure of a standard error.
        noise = min(1.0, max(math.sqrt(cost / len(self.misfit)), 0.01))
        least = 1e-14 * float(local.curvatures.max()) + 1e-100
        determined = weight > 0 or (local.curvatures > least).all()
        return Distances(
            outputs=float(np.linalg.norm(correction @ seen)) / noise,
            state=share,
            left=float(np.abs(scaled + correction @ felt[self._values]).max()) / size,
            parameters=math.sqrt(max(float(local.fall(local.step(0.0 if weight else least))), 0)) / noise,
            cost=cost,
            poor=is_poor(cost, len(self.misfit)),
            error_root=local.root() if determined else None,
        )

    def sizes(self, assumed: Floats | float) -> Floats:
        """`assumed`, except for a field that started from zeros and is so small that short moves are long for it."""
        problem, sizes = self.problem, np.ones(self.problem.unknowns) * assumed
        medians = under("state", problem.prior.values(np.zeros((1, problem.prior.size))))
        for key, at in problem.fields.items():
            size = float(np.abs(self.centre[at]).max())
            if medians[key].any() or not _LEAST_SIZE < size < _FAR_SMALLER * sizes[at].max():
                continue
            # If solving the equation would change the field's size, it may be zero, and then no move is short enough.
            if not self._smooth or (self._solver is not None and np.abs(self._solved[at]).max() > size / 2):
                sizes[at] = size
        return sizes

    @cached_property
    def _solved(self) -> Floats:
        """The centre, with the state on a grid that solves the equation."""
        assert self._solver is not None
        return self.centre - np.pad(self.residual / self._row_sizes @ self._solver, (self.problem.parameters, 0))

    def _share_of_state(self) -> float:
        """The largest change that solving makes to a field on a grid, over the field's largest value.

        A field that solving takes to zero has no size but the stated one.
        """
        shares, values = [], under("state", self.problem.prior.values(np.array([self.centre, self._solved])))
        for key, at in self.problem.fields.items():
            now, solved = values[key]
            if np.abs(solved).max() <= _FAR_SMALLER * np.abs(now).max():
                shares.append(np.abs((self._solved - self.centre) / self.reach)[at].max())
            else:
                shares.append(np.abs(solved - now).max() / np.abs(values[key]).max())
        return float(max(shares))
