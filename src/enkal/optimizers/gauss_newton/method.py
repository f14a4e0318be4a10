"""The default optimiser: Gauss-Newton steps on slopes that an ensemble measures."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from enkal.core.failures import Outputs
from enkal.core.method import Answer, Diagnostics, Goal, Method, Study
from enkal.errors import InputError, positive_number
from enkal.optimizers.gauss_newton.descent import Descent
from enkal.optimizers.gauss_newton.minima import Minimum
from enkal.optimizers.gauss_newton.search import Search, SearchState, uses_jacobian
from enkal.optimizers.regularization.rules import Morozov, PointRule, rule_of
from enkal.optimizers.starts import at_edges
from enkal.problem.problem import Problem

_MOST_AT_ONCE, _DRAWS = 500, 3


@dataclass(frozen=True)
class GaussNewton(Method[SearchState]):
    """Levenberg-Marquardt steps, several dampings a round, on slopes that an ensemble around the step measures.

    It measures how rough the model is, and widens the ensemble until the slopes show through. Unless the fit is
    within a known noise, it starts again from other draws of the prior until starts agree. A round probes up to
    `members - 1` directions, each with one run if the model is smooth and two if it is rough.

    Args:
        tolerance: How near a minimum counts as converged, in standard errors, if the model is smooth enough.
    """

    tolerance: float = 0.003

    goal: ClassVar[Goal] = "best fit"
    state_type = SearchState
    takes_unknown_noise = True
    takes_stochastic_models = True
    takes_bounds = True
    takes_outliers = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "tolerance", positive_number("tolerance", self.tolerance))

    def default_members(self, problem: Problem) -> int:
        probes = 0 if uses_jacobian(problem) else problem.prior.dimension
        return probes + 5 + _DRAWS if probes <= _MOST_AT_ONCE else 100

    def default_max_runs(self, study: Study) -> int:
        return 100 * study.members + 4000

    def runs_needed(self, state: SearchState) -> int:
        if state.descent is None and state.minimum is None:
            assert state.stencil is not None
            # The probes share the fate of the point that they surround; the draws show if the model works.
            return 1 if len(state.points) - len(state.stencil["owners"]) - 1 <= _DRAWS else 2
        # Trial steps may all fail. But then a point that worked is run again, and if that fails the model is down.
        return int(state.blank)

    def start(self, study: Study, rng: np.random.Generator) -> SearchState:
        if not isinstance(rule := rule_of(study), PointRule | None):
            raise InputError(
                f"regularization={type(rule).__name__}() learns from an ensemble's members. Use it with ek.EKI()"
            )
        if isinstance(rule, Morozov) and study.likelihood.unknown_sds:
            raise InputError("Morozov's rule needs a known noise level, since a fitted one always matches the misfit")
        if not study.problem.prior.dimension:
            raise InputError("every realisation of the prior is the same, so there is nothing to fit")
        return Search.begun(study, self.tolerance, rng)

    def step(
        self, study: Study, state: SearchState, outputs: Outputs, rng: np.random.Generator
    ) -> tuple[SearchState, Diagnostics]:
        return Search(study, state, self.tolerance, rng).advanced(outputs)

    def answer(self, study: Study, state: SearchState, rng: np.random.Generator) -> Answer:
        minimum = Minimum(**state.minimum) if state.minimum else None
        if state.descent is not None:
            search, descent = Search(study, state, self.tolerance, rng), Descent.restored(state.descent)
            if minimum is None or search.cost(descent.best) < minimum.cost - minimum.margin:
                minimum = search.reached(descent, search.optimality(descent), "unfinished")
        assert minimum is not None
        best = study.problem.prior.points(minimum.scores[None])
        return Answer(
            points=best,
            outputs=minimum.outputs[None],
            emulated=False,
            verdict=minimum.verdict(at_edges(study.problem, minimum.scores)),
            best=best[0],
            best_outputs=minimum.outputs,
            noise_unknowns=dict(zip(study.likelihood.unknowns, minimum.noise_sds[:, None], strict=True)),
            scatter=np.full(study.problem.observations.size, minimum.roughness**2),
            error_root=minimum.error_root,
            regularization=minimum.regularization,
            failures_modelled=minimum.converged,
        )
