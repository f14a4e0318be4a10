"""Unscented Kalman inversion (Huang, Schneider and Stuart 2022; Huang, Huang, Reich and Stuart 2022)."""

import math
from dataclasses import dataclass, replace

import numpy as np

from enkal.core.failures import Outputs
from enkal.core.method import Diagnostics, Study
from enkal.errors import InputError, positive_number
from enkal.linalg.analysis import Analysis
from enkal.linalg.backend import Floats
from enkal.linalg.storage.memory import require_memory
from enkal.optimizers.linearization.directions import signed
from enkal.optimizers.settling import Settling, SettlingState
from enkal.problem.problem import Problem

_STEP = 0.5
_COPIES = 16  # of the sigma points and their residuals, at the peak of a step


@dataclass(frozen=True, kw_only=True, eq=False)
class UKIState(SettlingState):
    """A Gaussian with the mean `best` and the covariance `root.T @ root`, in scores."""

    root: Floats


@dataclass(frozen=True)
class UKI(Settling[UKIState]):
    """Kalman steps on a Gaussian, whose covariance is doubled before each and is measured at sigma points.

    Each step counts the data and the prior by half, so for a linear model the Gaussian tends to the posterior.
    For a nonlinear one, the mean settles where the slopes averaged over that Gaussian balance, near the best fit.

    The sigma points are the mean and a pair on each principal axis, min(2, sqrt(d)) sds out. With more than 2 d + 1
    members the pairs lie on more axes, which are drawn at random. An even number leaves the mean out.

    Args:
        tolerance: How near a minimum counts as converged, in standard errors.
    """

    tolerance: float = 0.01

    state_type = UKIState

    def __post_init__(self) -> None:
        object.__setattr__(self, "tolerance", positive_number("tolerance", self.tolerance))

    def default_members(self, problem: Problem) -> int:
        return 2 * problem.prior.dimension + 1

    def start(self, study: Study, rng: np.random.Generator) -> UKIState:
        dimension = study.problem.prior.dimension
        self.weight(study)
        if study.members < 2 * dimension:
            raise InputError(
                f"UKI needs at least {2 * dimension:,} members, two for each parameter; it has {study.members:,}"
            )
        size = 8 * _COPIES * study.members * (dimension + study.problem.observations.size)
        require_memory(f"UKI's {study.members:,} sigma points", size, "Use ek.EKI(), or the default method")
        mean, root = np.zeros(dimension), 0.5 * np.eye(dimension)
        return UKIState(points=_sigma_points(study, mean, root, rng), best=mean, root=root)

    def moved(
        self, study: Study, state: UKIState, outputs: Outputs, rng: np.random.Generator
    ) -> tuple[UKIState, Diagnostics]:
        pairs, dimension = study.members // 2, len(state.best)
        scores = study.problem.prior.scores(state.points)
        values = np.full((len(scores), outputs.residuals.shape[1]), np.nan)
        values[outputs.ok] = outputs.residuals
        rows = np.hstack([scores, values])
        ahead, behind = rows[:pairs], rows[pairs : 2 * pairs]
        whole = outputs.ok[:pairs] & outputs.ok[pairs : 2 * pairs]
        if study.members % 2 and outputs.ok[-1]:
            centre = rows[-1]
        elif whole.any():
            centre = (ahead + behind)[whole].mean(axis=0) / 2
        else:  # nothing shows the outputs at the mean, so look closer to it
            return _at(study, state, outputs, state.best, state.root / 2, rng), {}
        # A failed point is replaced by the mirror image of its twin, or else shows no response.
        deviations = rows[: 2 * pairs] - centre
        deviations = np.nan_to_num(np.where(np.isnan(deviations), -np.roll(deviations, pairs, axis=0), deviations))
        # These rows have the centre as their mean, and the sigma points' weighted covariance about it as their own.
        deviations *= math.sqrt((4 * pairs - 1) * dimension / (4 * pairs * _radius(dimension) ** 2))
        ensemble = centre + np.vstack([deviations, -deviations])
        members = ensemble[:, :dimension]
        analysis = Analysis(np.hstack([ensemble[:, dimension:], math.sqrt(self.weight(study)) * members]), _STEP)
        updated = analysis.square_root(_STEP).apply(members)
        mean = updated.mean(axis=0)
        _, sds, axes = np.linalg.svd((updated - mean) / math.sqrt(len(updated) - 1), full_matrices=False)
        sds = np.clip(sds, 1e-12, 1)  # a direction that the data do not see would otherwise widen without end
        distance = float(np.linalg.norm(axes @ (mean - state.best) / sds))
        state = replace(state, settled=distance < self.tolerance / 4)
        diagnostics = {"distance": distance, "spread": float(np.sqrt(np.mean(sds**2)))}
        return _at(study, state, outputs, mean, sds[:, None] * signed(axes), rng), diagnostics


def _at(
    study: Study, state: UKIState, outputs: Outputs, mean: Floats, root: Floats, rng: np.random.Generator
) -> UKIState:
    """The state with this Gaussian."""
    with np.errstate(invalid="ignore", over="ignore"):  # a forecast need not be finite
        best_outputs = outputs.values[outputs.ok].mean(axis=0)
    return replace(state, points=_sigma_points(study, mean, root, rng), best=mean, root=root, best_outputs=best_outputs)


def _radius(dimension: int) -> float:
    return min(2.0, math.sqrt(dimension))


def _sigma_points(study: Study, mean: Floats, root: Floats, rng: np.random.Generator) -> Floats:
    """Around `mean`, for twice the covariance that `root` gives."""
    pairs, dimension = study.members // 2, len(mean)
    frame = np.eye(dimension) if pairs == dimension else np.linalg.qr(rng.standard_normal((pairs, dimension)))[0]
    moves = _radius(dimension) * math.sqrt(pairs / dimension / (1 - _STEP)) * frame @ root
    return study.problem.prior.points(mean + np.vstack([moves, -moves, np.zeros((study.members % 2, dimension))]))
