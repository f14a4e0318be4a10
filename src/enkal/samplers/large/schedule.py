"""How many runs each round takes, and when learning ends, so that a budget buys the best answer that it can."""

import math
from dataclasses import dataclass

import numpy as np

from enkal.core.method import Study
from enkal.linalg.backend import Floats
from enkal.samplers.large.reach import latent_for

_LEARNING_RUNS, _MOST_LEARNING_RUNS = 1800, 4000
"""Without a budget, and with one. A fit's time grows as the cube of the runs."""

_MOST_SCORES = 80_000_000
"""Of all the runs that are learned from. A fit holds several arrays of this size."""

_ROUNDS_IN_A_BUDGET = 6
"""Fewer rounds would end before the runs had reached the posterior of a nonlinear model."""

_FIRST_ROUND, _FEWEST_DRAWS = 50, 20
LARGEST_ROUND = 200
"""Of those that only teach. Several rounds of this size teach more than one large one."""

ROUGH = 1.0
"""With a mean square error over this, in units of the noise, mending takes more than one round."""

_MENDING_SHARE, _MENDING_ROUNDS = 1 / 3, 3
"""The most of a budget that is set aside for mending then, and the most rounds."""


@dataclass(frozen=True)
class Schedule:
    """After `runs` runs, with an emulator whose mean square error for each datum is `error`."""

    study: Study
    runs: int = 0
    error: float = 0.0

    @property
    def draws(self) -> int:
        """The number of draws in the answer. With `Draws`, it is that of the realisations."""
        study = self.study
        if study.max_runs is None or study.problem.prior.members:
            return study.members
        return min(study.members, max(study.max_runs // _ROUNDS_IN_A_BUDGET, _FEWEST_DRAWS), study.max_runs)

    @property
    def left(self) -> int:
        return (self.study.max_runs or default_budget(self.study)) - self.runs

    @property
    def left_to_learn(self) -> int:
        """The rest of the budget is for mending."""
        budget, held = self.study.max_runs, max(_MOST_SCORES // latent_for(self.study.problem).size, 3 * self.draws)
        if budget is None:
            return min(max(_LEARNING_RUNS, _ROUNDS_IN_A_BUDGET * self.draws), held) - self.runs
        rough = min(int(_MENDING_SHARE * budget), _MENDING_ROUNDS * self.draws) if self.error > ROUGH else 0
        return min(budget - max(rough, self.draws), max(_MOST_LEARNING_RUNS, 3 * self.draws), held) - self.runs

    @property
    def draws_to_mend(self) -> int:
        """Fewer that fit are worth more than many that do not. A round of mending about halves the error."""
        if self.study.problem.prior.members:
            return self.draws
        rounds = 1 + math.log2(max(self.error / ROUGH, 1)) + (self.error > ROUGH)
        return min(self.draws, max(int(self.left / min(rounds, _MENDING_ROUNDS)), _FEWEST_DRAWS))

    def next_round(self, settled: bool = False) -> int:
        """Rounds start small, while each moves the runs far. The last one, or a `settled` one, has all the draws."""
        largest = min(self.draws, LARGEST_ROUND)
        size = min(max(self.runs // 2, largest // 2, _FEWEST_DRAWS), largest)
        left = self.left_to_learn
        if left < self.draws + size:
            return min(max(left, self.draws), self.study.members)
        return self.draws if settled else size


def first_round(study: Study, rng: np.random.Generator) -> Floats:
    """Draws of the prior. They do not depend on the budget, so a study that goes on with a larger one began alike.

    Some come in opposite pairs. With far fewer runs than unknowns, any outputs at unrelated points could be linear,
    or could as well be noise. The means of such pairs are equal only if they are linear.
    """
    if study.problem.prior.members:
        return study.problem.prior.initial(study.members, rng)
    scores = rng.standard_normal((min(study.members, _FIRST_ROUND), study.problem.prior.size))
    paired = paired_runs(len(scores))
    scores[1:paired:2] = -scores[:paired:2]
    return scores


def paired_runs(count: int) -> int:
    """How many of a first round of `count` come in pairs, at its start."""
    return 2 * (count // 7)


def default_budget(study: Study) -> int:
    return 2 * max(_LEARNING_RUNS, _ROUNDS_IN_A_BUDGET * study.members)
