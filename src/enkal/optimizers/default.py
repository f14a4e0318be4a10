"""The default optimiser: Gauss-Newton descents on slopes that an ensemble measures, from as many starts as it takes."""

import math
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np

from enkal.core.failures import Outputs
from enkal.core.method import Answer, Diagnostics, Goal, Method, Study
from enkal.errors import InputError, positive_number
from enkal.linalg.backend import Floats
from enkal.linalg.storage.sizes import checked_size
from enkal.optimizers.gauss_newton.descent import descent_from
from enkal.optimizers.gauss_newton.iterate import Iterate
from enkal.optimizers.gauss_newton.probing import Probing
from enkal.optimizers.gauss_newton.setting import Setting, uses_jacobian
from enkal.optimizers.linearization.space import SearchSpace
from enkal.optimizers.multistart.answer import answer_of
from enkal.optimizers.multistart.given import MOST_STARTS, as_lists, profiled_axes, start_scores
from enkal.optimizers.multistart.search import Plan, Search, SearchState, is_alone
from enkal.optimizers.regularization.rules import Morozov, PointRule, first_weight, rule_of
from enkal.problem.problem import Problem

_MOST_AT_ONCE, _OTHERWISE = 500, 100  # parameters that one round probes, and the members if there are more
_ROUGHNESS_RUNS, _DRAWS = 4, 3  # in the first round, beside its centre and probes
_OFF_CENTRE = 0.03  # the median can be a saddle, as it is for a mixture whose parts have equal priors
_ROUNDS, _SPARE_RUNS = 100, 4000  # the default budget: one long descent, and the starts of a small problem
_ROUNDS_FOR_MORE = 50  # for each descent that the user asks for, and each end of an interval
_CANDIDATES = 20  # earlier runs, the best by chi-square, among which the noise's unknowns and the prior decide


@dataclass(frozen=True)
class GaussNewton(Method[SearchState]):
    """Levenberg-Marquardt steps, several dampings a round, on slopes that an ensemble around the step measures.

    It measures how rough the model is, and widens the ensemble until the slopes show through. Unless a sharp fit is
    within a known noise, it scans each parameter for a better minimum, and starts again until starts agree. A round of
    one descent probes up to `members - 1` directions, each with one run if the model is smooth and two if it is rough.

    Args:
        tolerance: How near a minimum counts as converged, in standard errors, if the model is smooth enough.
        initial: Where to begin, shaped like the prior. A leading axis, or a list of dicts, gives several starts.
        starts: How many descents to make. By default, as many as it takes to trust the best.
        profile: True for profile-likelihood intervals, or the names of the parameters that are to have them.
        level: The confidence level of those intervals.
    """

    tolerance: float = 0.003
    initial: Any = field(default=None, repr=False)
    starts: int | None = field(default=None, repr=False)
    profile: Any = field(default=False, repr=False)
    level: float = field(default=0.95, repr=False)

    goal: ClassVar[Goal] = "best fit"
    state_type = SearchState
    takes_unknown_noise = True
    takes_any_noise = True
    takes_stochastic_models = True
    takes_bounds = True
    takes_outliers = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "tolerance", positive_number("tolerance", self.tolerance))
        object.__setattr__(self, "initial", None if self.initial is None else as_lists(self.initial))
        if self.starts is not None:
            object.__setattr__(self, "starts", checked_size("starts", self.starts, 1, MOST_STARTS))
        if not isinstance(self.profile, bool):
            names = [self.profile] if isinstance(self.profile, str) else self.profile
            if not isinstance(names, list | tuple) or not all(isinstance(name, str) for name in names):
                raise InputError(f"profile must be True, False or a list of parameters' names, not {self.profile!r}")
            object.__setattr__(self, "profile", tuple(names))
        if not positive_number("level", self.level) < 1:
            raise InputError(f"level must lie between 0 and 1, such as 0.95, not {self.level}")

    def default_members(self, problem: Problem) -> int:
        probes = 0 if uses_jacobian(problem) else problem.prior.dimension
        return 1 + probes + _ROUGHNESS_RUNS + _DRAWS if probes <= _MOST_AT_ONCE else _OTHERWISE

    def default_max_runs(self, study: Study) -> int:
        given = 0 if self.initial is None else len(start_scores(study.problem, self.initial))
        more = max(self.starts or 0, given, 1) - 1 + 2 * len(self._plan(study).profiled)
        return (_ROUNDS + _ROUNDS_FOR_MORE * more) * study.members + _SPARE_RUNS

    def runs_needed(self, state: SearchState) -> int:
        if not state.minima and all(each.iterate is None for each in state.descents):
            # The probes share the fate of the point that they surround; the draws show if the model works.
            trials = sum(len(each.batch) - each.probes for each in state.descents)
            return 1 if trials <= _DRAWS + len(state.descents) else 2
        # Trial steps may all fail. But then a point that worked is run again, and if that fails the model is down.
        return int(bool(state.descents) and all(each.blank for each in state.descents))

    def start(self, study: Study, rng: np.random.Generator) -> SearchState:
        """Probes near the prior's median, and draws from the prior with the members that are left."""
        setting = self._checked(study, rng)
        if self.initial is not None:
            return self.start_at(study, start_scores(study.problem, self.initial), rng)
        scores = _OFF_CENTRE / math.sqrt(setting.dimension) * rng.standard_normal((1, setting.dimension))
        descent = descent_from(setting, setting.space.drawn(study.problem, scores)[0], Probing())
        draws = setting.draws(max(study.members - len(descent.batch), 0))
        return self._begun(
            setting, descents=[replace(descent, batch=np.vstack([descent.batch, draws]))], origins=[None]
        )

    def start_at(self, study: Study, scores: Floats, rng: np.random.Generator) -> SearchState:
        """The first state of descents from one or more rows of normal scores. Its round only probes there."""
        setting, scores = self._checked(study, rng), np.atleast_2d(scores)
        if len(scores) > (most := 1 if is_alone(setting) else self.starts or MOST_STARTS):
            raise InputError(f"start has {len(scores):,} points, but there are to be only {most:,} starts")
        return self._begun(setting, waiting=setting.space.coordinates(scores))

    def start_from(
        self, study: Study, points: Floats, outputs: Outputs, rng: np.random.Generator
    ) -> SearchState | None:
        """The first descent begins at the best of the runs, unless the user has said where."""
        if self.initial is not None:
            return None
        setting, ran = self._checked(study, rng), np.flatnonzero(outputs.ok)
        scores, residuals = study.problem.prior.scores(points[ran]), setting.scoring.residuals(outputs)
        rankings = (outputs.chi_square, outputs.chi_square + setting.weight * np.vecdot(scores, scores))
        rows = np.unique([np.argsort(each, kind="stable")[:_CANDIDATES] for each in rankings])
        candidates = zip(
            setting.space.coordinates(scores[rows]), residuals[ran[rows]], outputs.values[ran[rows]], strict=True
        )
        best = min((setting.scoring.point(*each) for each in candidates), key=lambda point: point.cost)
        descent = descent_from(setting, best.coordinates, Probing())
        iterate = Iterate(best, best, math.sqrt(setting.dimension))
        return self._begun(setting, descents=[replace(descent, iterate=iterate)], origins=[None])

    def step(
        self, study: Study, state: SearchState, outputs: Outputs, rng: np.random.Generator
    ) -> tuple[SearchState, Diagnostics]:
        return Search(self._setting(study, state.weight, rng), state, self._plan(study)).advanced(outputs)

    def answer(self, study: Study, state: SearchState, rng: np.random.Generator) -> Answer:
        return answer_of(self._setting(study, state.weight, rng), state)

    def _setting(self, study: Study, weight: float, rng: np.random.Generator) -> Setting:
        return Setting(study, SearchSpace.of(study.problem, study.regularization), self.tolerance, weight, rng)

    def _plan(self, study: Study) -> Plan:
        return Plan(self.starts, profiled_axes(study.problem, self.profile) if self.profile else [], self.level)

    def _begun(self, setting: Setting, **parts: Any) -> SearchState:
        state = SearchState(points=np.empty(0), weight=setting.weight, **parts)
        return Search(setting, state, self._plan(setting.study)).planned()

    def _checked(self, study: Study, rng: np.random.Generator) -> Setting:
        """The first round's setting, unless this method cannot solve the problem."""
        if not isinstance(rule := rule_of(study), PointRule | None):
            raise InputError(
                f"regularization={type(rule).__name__}() learns from an ensemble's members. Use it with ek.EKI()"
            )
        if isinstance(rule, Morozov) and (study.likelihood.unknown_sds or not study.likelihood.is_least_squares):
            raise InputError("Morozov's rule needs a known noise level, since a fitted one always matches the misfit")
        if not study.problem.prior.dimension:
            raise InputError("every realisation of the prior is the same, so there is nothing to fit")
        setting = self._setting(study, first_weight(study), rng)
        if is_alone(setting) and (self.profile or (self.starts or 1) > 1):
            raise InputError(
                "several starts, and profiles, need a number for regularization and more members than parameters"
            )
        return setting


def with_settings(method: Method[Any], start: Any, starts: int | None, profile: Any) -> Method[Any]:
    """`method`, with those of these arguments of `optimize` that were given."""
    given = {"initial": start, "starts": starts, "profile": None if profile is False else profile}
    if not (given := {name: value for name, value in given.items() if value is not None}):
        return method
    if not isinstance(method, GaussNewton):
        raise InputError(f"start, starts and profile are for the default method, not {type(method).__name__}")
    return replace(method, **given)
