"""The default sampler for large problems."""

import copy
import math
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from enkal.core.failures import Outputs
from enkal.core.method import Answer, Diagnostics, Goal, Method, Study
from enkal.errors import InputError
from enkal.linalg.backend import Floats
from enkal.problem.priors.fitted import FEWEST_REALISATIONS, MOST_REALISATIONS, MOST_VALUES, FittedPrior
from enkal.problem.problem import Problem
from enkal.samplers.large.answer import large_answer
from enkal.samplers.large.kalman_steps import after_kalman_step
from enkal.samplers.large.reach import MOST_DATA, MOST_SCORES, MOST_UNKNOWNS, is_within_reach
from enkal.samplers.large.rounds import after_learning, after_mending, after_probing
from enkal.samplers.large.schedule import default_budget, first_round
from enkal.samplers.large.state import Drawn, LargeState

_DRAWS = 200
"""Their spread is then right to 5%. Their mean is better than that of so many independent draws."""

_MOST_FOR_ALL_DRAWS = 250_000
"""Of the scores of a draw. With more there are half as many draws, since memory then counts for more."""

_MOST_EARLIER_RUNS = 2000


@dataclass(frozen=True)
class LargeEmulated(Method[LargeState]):
    """Samples an emulator of all runs so far, for hundreds to a million unknowns.

    Each round fits the emulator, which learns where each output is sensitive, draws from its posterior by Hamiltonian
    chains with its error added to the noise, and runs those draws. They differ in every direction, so each run teaches
    something new. Once the error is negligible, fresh runs verify the draws. Otherwise, when more runs would change
    little or the budget ends, each draw is mended on real runs until it fits as the emulator promised.

    It is the default with over 100 parameters. `Draws` that look Gaussian become a Gaussian prior with a tapered
    covariance. `members` is the number of draws, and the most runs in a round.
    """

    goal: ClassVar[Goal] = "posterior"
    state_type = LargeState
    takes_unknown_noise = True
    takes_any_noise = True

    def default_members(self, problem: Problem) -> int:
        return _DRAWS if problem.prior.size <= _MOST_FOR_ALL_DRAWS else _DRAWS // 2

    def default_max_runs(self, study: Study) -> int:
        return default_budget(study)

    def runs_needed(self, state: LargeState) -> int:
        """A draw whose mending step fails stays where it was, and probes may well lie where the model fails."""
        return 0 if state.mending or state.probed is not None else super().runs_needed(state)

    def prepared(self, study: Study) -> Study:
        """The study, with a Gaussian in place of any `Draws`. Refuses one that is out of reach."""
        if not is_within_reach(study.problem):
            raise InputError(
                f"LargeEmulated takes at most {MOST_DATA:,} data and {MOST_UNKNOWNS:,} unknowns, or {MOST_SCORES:,} "
                "in smooth fields on grids. With very many data, the prior must vary mostly in a few hundred "
                f"directions. Draws must be {FEWEST_REALISATIONS} to {MOST_REALISATIONS:,} realisations of at most "
                f"{MOST_VALUES:,} values, and must look Gaussian. Use ek.ESMDA()"
            )
        if not study.problem.prior.members:
            return study
        problem = copy.copy(study.problem)
        problem.prior = FittedPrior(problem.prior)
        return replace(study, problem=problem)

    def start(self, study: Study, rng: np.random.Generator) -> LargeState:
        return LargeState(points=first_round(study, rng))

    def start_from(self, study: Study, points: Floats, outputs: Outputs, rng: np.random.Generator) -> LargeState:
        """Earlier runs may lie anywhere, so the prior's own round is made too, and they are learned from after it."""
        best_last = np.argsort(-outputs.chi_square, kind="stable")[-_MOST_EARLIER_RUNS:]
        rows = np.flatnonzero(outputs.ok)[best_last]
        scores = points[rows].astype(np.float32)
        earlier = Drawn(scores, outputs.values[rows], np.zeros((len(rows), study.likelihood.free)))
        return LargeState(
            points=self.start(study, rng).points, earlier=earlier, draws=earlier.part(slice(-_DRAWS, None))
        )

    def step(
        self, study: Study, state: LargeState, outputs: Outputs, rng: np.random.Generator
    ) -> tuple[LargeState, Diagnostics]:
        if state.probed is not None:
            state = after_probing(study, state, outputs)
        elif state.kalman_time:
            state = after_kalman_step(study, state, outputs, rng)
        else:
            state = (after_mending if state.mending else after_learning)(study, state, outputs, rng)
        assert state.learned is not None
        return state, {"drift": state.learned.drift, "emulator_error": math.sqrt(state.learned.error)}

    def answer(self, study: Study, state: LargeState, rng: np.random.Generator) -> Answer:
        return large_answer(study, state, rng)
