"""The outcome of a study as plain data, which summaries, plots and exports are made from."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from enkal.core.failures import Failure
from enkal.core.method import Goal
from enkal.core.run_table import RunTable
from enkal.core.verdict import Verdict
from enkal.linalg.backend import Floats, blocks
from enkal.problem.layout import Values, as_given, by_name
from enkal.problem.priors.angle import unwrapped
from enkal.results.best_fit import Minimum
from enkal.results.context import ProblemContext
from enkal.results.goodness import Fit


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class ResultData:
    """The attributes of a `Result`, which describes them."""

    estimate: Values
    standard_errors: Values
    regularization: float | None
    ensemble: Values
    noise_sd: dict[str, Values]
    field_settings: dict[str, Values]
    predictions: Values
    emulated: bool
    data: Values
    fit: Fit
    diagnostics: dict[str, float]
    verdict: Verdict
    runs: int
    rounds: int
    history: list[dict[str, Any]]
    failures: list[Failure]
    goal: Goal
    method: str
    seed: int
    context: ProblemContext
    prediction_errors: Values = None
    intervals: Values = None
    minima: list[Minimum] = field(default_factory=list)
    run_table: RunTable | None = None

    @property
    def samples(self) -> Values:
        """Equally weighted posterior draws. None for a best fit, whose ensemble is not a posterior."""
        return self.ensemble if self.goal == "posterior" else None

    @property
    def sd(self) -> Values:
        """The posterior's standard deviations, shaped like `samples`' members. None for a best fit."""
        if self.samples is None:
            return None
        draws = by_name("samples", self.unrolled(self.samples))
        return as_given({key: _sd(array) for key, array in draws.items()})

    def unrolled(self, values: Values) -> Values:
        """Values with a leading axis, with each angle taken within half a turn of its estimate."""
        named, centres = by_name("values", values), by_name("estimate", self.estimate)
        periods = self.context.periods.items()
        return as_given(named | {key: unwrapped(named[key], centres[key], period) for key, period in periods})

    @property
    def inputs(self) -> Values:
        """The draws, or one row at the best fit, as the model takes them: without noise levels or fields' settings."""
        named = by_name("result", self.estimate if self.samples is None else self.samples)
        rows = slice(None) if self.goal == "posterior" else None
        others = self.noise_sd | self.field_settings
        return as_given({key: np.asarray(array)[rows] for key, array in named.items() if key not in others})


def _sd(draws: Floats) -> Floats:
    """Over the leading axis, without a second array of their size."""
    flat = draws.reshape(len(draws), -1)
    sds = np.empty(flat.shape[1])
    for block in blocks(flat.shape[1], len(flat)):
        sds[block] = flat[:, block].std(axis=0, ddof=1, dtype=float)
    return sds.reshape(draws.shape[1:])[()]
