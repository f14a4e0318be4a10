"""What a sensitivity analysis is asked. None of it decides where the runs lie, so one store serves any question."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from enkal.errors import positive_number, whole_number
from enkal.explaining.sobol.analysis import FEWEST_FRESH
from enkal.explaining.sobol.inputs import input_groups, require_independence
from enkal.linalg.backend import Indices
from enkal.problem.problem import Problem
from enkal.problem.truncation import with_truncated_prior
from enkal.samplers.emulated.exploration.plan import stage_size

TOLERANCE = 0.02
"""An index is seldom read more finely than this."""

_LEAST_ROUND = 32
"""So many fresh runs give the emulator's error to about an eighth."""

_RUNS_FOR_EACH, _LEAST_BUDGET, _MOST_BUDGET = 60, 600, 2000
"""The default budget. A smooth model needs a third of it, and more would narrow a rough one's intervals but slowly."""


@dataclass(frozen=True, kw_only=True)
class Question:
    """`groups` has the normal scores of each group of parameters."""

    groups: dict[str, Indices]
    outputs: Any
    log: Any
    labels: Mapping[str, str]
    tolerance: float
    members: int
    max_runs: int

    @classmethod
    def of(
        cls,
        problem: Problem,
        *,
        labels: Mapping[str, str],
        outputs: Any = None,
        log: Any = None,
        groups: Any = None,
        split: Any = None,
        tolerance: float = TOLERANCE,
        members: int | None = None,
        max_runs: int | None = None,
    ) -> "Question":
        """From the arguments of `sensitivity`, which it checks."""
        require_independence(problem := with_truncated_prior(problem))
        size = problem.prior.size
        usual = max(stage_size(size), _LEAST_ROUND)
        members = usual if members is None else whole_number("members", members, FEWEST_FRESH)
        budget = max(int(np.clip(_RUNS_FOR_EACH * size, _LEAST_BUDGET, _MOST_BUDGET)), 3 * members)
        return cls(
            groups=input_groups(problem.prior, groups, split, labels),
            outputs=outputs,
            log=log,
            labels=labels,
            tolerance=positive_number("tolerance", tolerance),
            members=members,
            max_runs=budget if max_runs is None else whole_number("max_runs", max_runs, size + FEWEST_FRESH),
        )
