"""What the exact samplers share: Metropolis tests that survive failed runs, and one pause to search for modes."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Any, ClassVar, TypeVar

import numpy as np

from enkal.core.failures import Outputs
from enkal.core.method import Answer, Diagnostics, Goal, Method, State, Study
from enkal.core.verdict import Verdict
from enkal.linalg.backend import Flags, Floats
from enkal.samplers.exact import target
from enkal.samplers.exact.modes import Modes, with_search
from enkal.samplers.exact.search import MOST_SEARCHED, ModeSearch
from enkal.samplers.mixture import Mixture
from enkal.samplers.posterior import drawn, log_prior

_MOST_FAILED = 400
"""So many failures in a row mean that the model is broken, wherever it is run."""

_FAILURE_WEIGHT = 0.2
"""A failed run may have been too long a step, or a crash that no step avoids, so it counts this much. The step size
then stays put where a sixth of the runs work and all of those are accepted, and cannot collapse above that."""


@dataclass(frozen=True, kw_only=True, eq=False)
class ExactState(State):
    """`points` are proposals from `members`, or those of a `search`. Once it has `searched`, that found `modes`.

    Between steps, `proposals` may hold them whole: the model gets no scores of the noise, nor any proposal that breaks
    a constraint.
    """

    members: Floats
    outputs: Floats | None = None
    log_likelihood: Floats
    proposals: Floats | None = None
    failed_in_a_row: int = 0
    search: ModeSearch | None = None
    searched: bool = False
    modes: Modes | None = None

    def log_posteriors(self) -> Floats:
        return self.log_likelihood + log_prior(self.members)

    def mode_mixture(self) -> Mixture | None:
        return None if self.modes is None else self.modes.mixture()

    def accepting(self, accepted: Flags, outputs: Outputs, log_likelihood: Floats) -> dict[str, Any]:
        """The fields that change when these proposals are accepted."""
        assert self.outputs is not None
        return {
            "members": np.where(accepted[:, None], self.points, self.members),
            "outputs": np.where(accepted[:, None], outputs.values, self.outputs),
            "log_likelihood": np.where(accepted, log_likelihood, self.log_likelihood),
        }

    def taken(self, rows: Any, *others: str) -> dict[str, Any]:
        """These rows of each field that has one for each member."""
        names = ("members", "outputs", "log_likelihood", *others)
        return {name: array[rows] for name in names if (array := vars(self)[name]) is not None}


S = TypeVar("S", bound=ExactState)


class Exact(Method[S]):
    """A sampler whose proposals take a Metropolis test. One that fails to run, or breaks a constraint, is rejected."""

    goal: ClassVar[Goal] = "posterior"
    takes_unknown_noise = True
    takes_any_noise = True
    takes_bounds = True
    takes_outliers = True

    @abstractmethod
    def sampled(self, study: Study, state: S, outputs: Outputs, rng: np.random.Generator) -> tuple[S, Diagnostics]:
        """One step of the sampler itself."""

    @abstractmethod
    def resumed(self, state: S, rng: np.random.Generator) -> S:
        """The state with the sampler's next proposals, once the search is over."""

    def runs_needed(self, state: S) -> int:
        return int(state.failed_in_a_row + len(state.points) >= _MOST_FAILED)

    def step(self, study: Study, state: S, outputs: Outputs, rng: np.random.Generator) -> tuple[S, Diagnostics]:
        failed = 0 if len(outputs.chi_square) else state.failed_in_a_row + len(outputs.ok)
        if failed != state.failed_in_a_row:
            state = replace(state, failed_in_a_row=failed)
        if state.proposals is None:
            return self._advanced(study, state, outputs, rng)
        outputs = _among_failures(outputs, _allowed(study, state.proposals))
        state, diagnostics = self._advanced(study, changed(state, points=state.proposals), outputs, rng)
        return for_model(study, state), diagnostics

    def _advanced(self, study: Study, state: S, outputs: Outputs, rng: np.random.Generator) -> tuple[S, Diagnostics]:
        if state.search is None:
            return self.sampled(study, state, outputs, rng)
        search = state.search.advanced(study, outputs)
        diagnostics = {"climbers": float(np.count_nonzero(search.steps_left > 0))}
        if len(search.active):
            return replace(state, search=search, points=search.points()), diagnostics
        return self.resumed(replace(state, search=None, modes=Modes.of(search)), rng), diagnostics

    def paused(self, study: Study, state: S, best: Floats, rng: np.random.Generator) -> S:
        """The state that begins the search, if the parameters are few enough. `best` is the best point so far."""
        state = replace(state, searched=True)
        if len(best) > MOST_SEARCHED:
            return self.resumed(state, rng)
        search = ModeSearch.begun(study, best, rng)
        return replace(state, search=search, points=search.points())


def exact_answer(
    study: Study,
    state: ExactState,
    points: Floats,
    outputs: Floats,
    verdict: Verdict,
    figures: Diagnostics,
    rng: np.random.Generator,
) -> Answer:
    """These draws, with a verdict that also rests on the search for modes."""
    if verdict.level != "unreliable":
        verdict = with_search(verdict, state.modes, study, float(state.log_posteriors().max()), points, outputs)
    draws, scores = target.split(study, points)
    return drawn(study, draws, outputs, verdict, rng, scores, diagnostics=figures, failures_modelled=True)


def for_model(study: Study, state: S) -> S:
    """The state with only what the model is to run as its points."""
    if study.problem.region is None and not study.likelihood.free:
        return state
    if not len(allowed := state.points[_allowed(study, state.points)]):
        allowed = state.members[:1]  # a round needs a run
    return changed(state, proposals=state.points, points=target.split(study, allowed)[0])


def _allowed(study: Study, points: Floats) -> Flags:
    region = study.problem.region
    return np.ones(len(points), bool) if region is None else region.excess(points) == 0


def _among_failures(outputs: Outputs, made: Flags) -> Outputs:
    """The runs that were `made`, with a failure in the place of each of the others."""
    outputs = outputs.part(slice(np.count_nonzero(made)))
    values, ok = np.full((len(made), outputs.values.shape[1]), np.nan), made.copy()
    values[made], ok[made] = outputs.values, outputs.ok
    return replace(outputs, values=values, ok=ok)


def changed(state: S, **changes: Any) -> S:
    """As `dataclasses.replace`, which costs as much as the rest of a chain's step."""
    new = object.__new__(type(state))
    vars(new).update(vars(state), **changes)
    return new


def step_size_changes(accepted: Flags, ok: Flags, aim: float) -> Floats:
    """How each proposal would change the log of the step size, so that a share `aim` of those that run is accepted."""
    return np.where(ok, accepted - aim, -_FAILURE_WEIGHT * (1 - aim))
