"""A one-shot inversion in one call."""

import copy
from dataclasses import replace
from typing import Any, cast

import numpy as np

from enkal.archive import PathLike
from enkal.core.method import Answer, Method, State
from enkal.errors import InputError, positive_number
from enkal.learning.one_shot.method import Penalized
from enkal.learning.one_shot.penalties import GrowingPenalty, increasing
from enkal.learning.one_shot.problem import Joint, OneShotProblem, prefixed, under
from enkal.learning.one_shot.result import OneShotResult
from enkal.learning.one_shot.stages import Stage
from enkal.optimizers.eki.method import EKI
from enkal.problem.layout import member
from enkal.running.defaults import method_for
from enkal.running.run import Run
from enkal.running.solve import finish


def one_shot(
    problem: OneShotProblem,
    method: Method[Any] | None = None,
    *,
    penalty: Any = None,
    regularization: float = 1.0,
    state_regularization: float = 0.0,
    tolerance: float = 0.01,
    members: int | None = None,
    max_runs: int | None = None,
    seed: int | None = None,
    workers: Any = 1,
    store: PathLike | None = None,
    timeout: float | None = None,
    retries: int = 0,
    progress: bool | None = None,
) -> OneShotResult:
    """Finds the parameters and the state together, under a growing penalty on the equation's residual.

    It minimises chi-square + penalty |residual / residual_sd|^2 + regularization |the prior's scores|^2
    + state_regularization |the state's scores|^2. As the penalty grows, that tends to what `optimize` finds with a
    solver. A run is one call of `residual` and `observe`. The arguments not listed are those of `optimize`.

    Args:
        problem: The equation, the observations, the prior and the data.
        method: The optimiser. By default it is `GaussNewton()`, or an `EKI` with growing steps if the penalty grows
            along the way.
        penalty: An increasing sequence, with a fresh search at each (Algorithm 12 of Weissmann 2020), or a
            `GrowingPenalty` (Algorithm 13). By default it is raised in steps until the answer passes its check,
            or along the way for a network.
        regularization: The weight of the prior, a number.
        state_regularization: The weight of the state's stated distribution. For a network, that of its weights.
        tolerance: How near the best fit that satisfies the equation counts as verified, in standard errors.
    """
    if not isinstance(problem, OneShotProblem):
        raise InputError(f"problem must be an ek.OneShotProblem, not a {type(problem).__name__}")
    if method is not None and getattr(method_for("best fit", method), "localization", None) is not None:
        raise InputError("one-shot inversion takes no localization")
    network, automatic = problem.joint.model.network is not None, penalty is None
    if automatic and network and isinstance(method, EKI | None):
        penalty = GrowingPenalty(until=100)
    penalties = times = None
    if isinstance(penalty, GrowingPenalty):
        if not isinstance(method, EKI | None):
            raise InputError(f"a GrowingPenalty needs ek.EKI(). Give {type(method).__name__} a sequence of penalties")
        penalties, times = penalty.course(network)
    elif penalty is not None:
        penalties = increasing(penalty)
    state_weight = positive_number("state_regularization", state_regularization, or_zero=True)
    run = OneShotRun(
        problem.joint,
        Penalized(method, penalties, times, automatic, state_weight, positive_number("tolerance", tolerance)),
        members=members,
        max_runs=max_runs,
        seed=seed,
        regularization=positive_number("regularization", regularization, or_zero=True),
        store=store,
    )
    return cast(OneShotResult, finish(run, workers=workers, timeout=timeout, retries=retries, progress=progress))


class OneShotRun(Run):
    """A run of the joint problem, whose result speaks of the user's own prior and data."""

    result_type = OneShotResult
    keeps_runs = False

    def _state_in(self, saved: dict[str, Any]) -> State | None:
        state = super()._state_in(saved)
        return state and cast(Penalized, self.method).resumed(self.study, cast(Stage, state))

    def _result_of(self, answer: Answer) -> OneShotResult:
        problem, reduced = cast(Joint, self.problem), copy.copy(self)
        reduced.study = replace(self.study, problem=problem.reduced)
        result = Run._result_of(reduced, answer)
        point = problem.prior.values(problem.padded(cast(Stage, self.state).answer.point[None]))
        state = problem.model.state(point if problem.vectorized else member(point, 0))
        fitted = result.context.fitted | prefixed("state", member(state, 0) if problem.vectorized else state)
        if problem.model.network:
            fitted["weights"] = point["weights"][0]
        residuals = prefixed("residual", under("residual", fitted))
        predictions = {key: value for key, value in result.predictions.items() if key not in residuals}
        squares = sum(float(np.vdot(each, each)) for each in residuals.values())
        changes: dict[str, Any] = {
            "predictions": predictions if isinstance(result.data, dict) else predictions["output"],
            "diagnostics": result.diagnostics | {"squared_residual": squares},
            "context": replace(result.context, fitted=fitted),
        }
        return OneShotResult(**vars(result) | changes)
