"""When `EKI` stops, and what its verdict then is."""

import math
from dataclasses import dataclass, replace

import numpy as np

from enkal.core.ensemble import EnsembleState
from enkal.core.method import Study
from enkal.core.verdict import Level
from enkal.linalg.backend import Floats
from enkal.optimizers.eki.convergence import assess
from enkal.optimizers.reasons import CONVERGED, NOT_UNIQUE, PLATEAU, UNFINISHED
from enkal.optimizers.starts import at_edges
from enkal.problem.likelihoods.goodness import is_poor

_PATIENCE = 12

OUTCOMES: dict[str, tuple[Level, str]] = {
    "": ("unreliable", UNFINISHED),
    "converged": ("verified", CONVERGED),
    "not unique": ("verified", NOT_UNIQUE),
    "discrepancy": ("approximate", "Stopped by the discrepancy principle: the members fit to within the noise."),
    "subspace": (
        "unreliable",
        "Stalled: this is the best fit only among the directions that the members span. "
        "Use more members than parameters.",
    ),
    "plateau": ("unreliable", PLATEAU),
    "edge": (
        "unreliable",
        "Stalled at the edge of the prior's support for {edges}, where the scores no longer move the values. "
        "Widen the prior, or give that limit as `bounds`.",
    ),
    "bounds": (
        "unreliable",
        "Stalled short of the best fit within the bounds, as members that meet a bound lose the directions they need. "
        "Add inflation=ek.CovarianceInflation(), or use the default method.",
    ),
    "barrier": (
        "approximate",
        "Settled at the barrier's minimum, which is near the best fit. A greater sharpness goes nearer.",
    ),
    "stalled": (
        "unreliable",
        "Stalled: the ensemble shrank before it reached a minimum. The model may be rough or strongly nonlinear. "
        "Try more members, or a prior nearer the answer.",
    ),
}


@dataclass(frozen=True, kw_only=True, eq=False)
class EKIState(EnsembleState):
    """`points` are the `members`, then any runs that measure the slopes at their mean. `previous` is for momentum.

    `lowest` is the least sum of squares so far, and `idle` counts the rounds since it fell. `most_determined` is the
    most directions that the residuals have responded along. `checking` marks a last round, for the verdict alone.
    `radius` limits the step of covariance inflation, and `at_mean` was the sum of squares where it last began.
    A localised search ends with a run of the members' mean, which gives `mean_outputs`.
    """

    members: int
    weight: float
    previous: Floats | None = None
    radius: float = 0.5
    at_mean: float = math.inf
    finest_noise: float = 1.0
    lowest: float = math.inf
    idle: int = 0
    most_determined: int = 0
    checking: bool = False
    mean_outputs: Floats | None = None
    outcome: str = ""


def judged(
    study: Study, state: EKIState, stop: str, tolerance: float, scores: Floats, residuals: Floats, measured: str | None
) -> EKIState:
    """The state with this round's outcome. `residuals` include the prior's.

    `measured` is the outcome that the slopes at the mean show, or None if they were not measured.
    """
    data = study.problem.observations.size
    objective = float(np.vdot(residuals, residuals)) / len(residuals)
    misfits = np.vecdot(residuals[:, :data], residuals[:, :data])
    finest = state.finest_noise if state.steps else min(1.0, 1e-4 * math.sqrt(misfits.min() / data))
    # If the residuals are smaller than the stated noise, they are the better measure of a standard error.
    noise = min(1.0, max(math.sqrt(objective / data), finest))
    precision = tolerance * noise
    anomalies = residuals - residuals[0]
    extent = math.sqrt(np.vdot(anomalies, anomalies) / len(anomalies))
    idle = 0 if objective < state.lowest - precision**2 else state.idle + 1
    collapsed = measured is None and (
        extent <= 1e-12 * math.sqrt(objective) or np.ptp(scores, axis=0).max(initial=0) < 1e-11
    )

    outcome, determined = "", state.most_determined
    if extent <= 3 * math.sqrt(tolerance) * noise:
        outcome = measured if measured is not None else _at_minimum(study, state, scores, residuals, precision)
    elif not state.weight and not state.steps:
        determined = assess(scores, residuals, precision).determined
    if not outcome and stop == "discrepancy" and misfits.mean() <= data:
        outcome = "discrepancy"
    if stop == "budget":
        # A minimum that was found stays found while the fit stays as it was, though the ensemble shrinks away.
        if idle and objective < state.lowest + precision**2 and OUTCOMES[state.outcome][0] == "verified":
            outcome = state.outcome
        done = collapsed
    else:
        done = bool(outcome) or collapsed or idle >= _PATIENCE
    if done and outcome not in ("converged", "discrepancy") and at_edges(study.problem, scores.mean(axis=0)):
        outcome = "edge"
    return replace(
        state,
        done=bool(done),
        outcome=outcome or ("stalled" if done else ""),
        finest_noise=finest,
        lowest=min(objective, state.lowest),
        idle=idle,
        most_determined=determined,
    )


def _at_minimum(study: Study, state: EKIState, scores: Floats, residuals: Floats, precision: float) -> str:
    """The outcome if the ensemble can go no further, or "" if it can."""
    dimension, data = study.problem.prior.dimension, study.problem.observations.size
    if not precision:
        return "not unique"  # every member fits exactly
    found = assess(scores, residuals, precision)
    if not found.determined and np.ptp(scores, axis=0).max(initial=0) > 0.1:
        return "plateau"
    if not found.linear or found.distance > precision:
        return ""
    least = float(np.square(residuals.mean(axis=0)).sum())
    if found.spanned < dimension and least > precision**2:
        return "subspace" if len(scores) <= dimension else "stalled"
    if found.determined == dimension or state.weight:
        return "converged"
    if found.determined < state.most_determined and least > precision**2:
        return "plateau"  # a direction that mattered across the prior is flat here
    return "plateau" if is_poor(least, data) else "not unique"
