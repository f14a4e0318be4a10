"""The runs of a sensitivity analysis: one quasi-random sequence over the prior, made in growing rounds."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from enkal.core.failures import least_survivors, too_many_failed
from enkal.core.run_table import Names, RunTable, distinct
from enkal.emulator.design import prior_design
from enkal.errors import FailedRunsError, InputError, counted
from enkal.explaining.quantities import on_scale, places, shown_names
from enkal.explaining.sobol.analysis import FEWEST_FRESH, Analysis, Estimate, usable
from enkal.explaining.sobol.question import Question
from enkal.explaining.sobol.result import Sensitivity
from enkal.explaining.sobol.verdict import is_settled, judged
from enkal.jobs import is_failure
from enkal.linalg.backend import Flags, Floats, Indices
from enkal.problem.fingerprint import fingerprint
from enkal.problem.layout import UNNAMED, Layout, Values, member
from enkal.problem.problem import Problem
from enkal.problem.truncation import with_truncated_prior
from enkal.running.batch import Batch
from enkal.running.randomness import START, STEP, generator
from enkal.running.recorder import Recorder, first_traceback
from enkal.running.resuming.coordinates import points_of
from enkal.running.resuming.kept import KeptRuns
from enkal.running.round import Returned, Round
from enkal.store.identity import model_fingerprints
from enkal.store.store import Store

LONE = "output"
"""The name of a model's only array, if no data name it."""

_GROWTH = 0.3
"""A round adds this share of the runs so far. Each check then has enough runs, and few are made past the need."""

_MOST_OUTPUTS = 2000
"""The emulator is evaluated for every output at a million points or so."""


class Rounds(Recorder):
    """A run's id is its place in the sequence. Resuming goes through the stored runs again, so no state is saved."""

    def __init__(
        self,
        problem: Problem,
        question: Question,
        seed: int,
        store: Store | None,
        earlier: list[RunTable],
        names: Names,
    ) -> None:
        self._problem, self._question = problem, question
        first = min(question.members, question.max_runs)
        super().__init__(problem.prior.layout.shapes, problem.observations.layout, first, seed, store)
        if all(table.version == problem.version for table in earlier):
            self.version = problem.version
        if store:
            self._open(identity_of(problem, seed, names), model_fingerprints(problem.forward, self.version), earlier)
        else:
            self._rewind(earlier)

    @property
    def runs_at_hand(self) -> int:
        return self.runs + len(self._unclaimed)

    def tables(self) -> list[RunTable]:
        return self.store.tables() if self.store else self._earlier

    def _resume(self, saved: dict[str, Any] | None, tables: list[RunTable]) -> None:
        self._rewind(tables)

    def _rewind(self, tables: list[RunTable]) -> None:
        self._earlier = [table[table.ids < 0] for table in tables if table.ids.min() < 0]
        # With the same seed, a study must not take the runs that it reuses for fresh ones.
        self._key = int(fingerprint([fingerprint(table.parameter_rows) for table in self._earlier]), 16)
        self._kept, self._rounds, self._reused = KeptRuns(self._earlier), 0, 0
        self._analysis: Analysis | None = None
        self._estimate: Estimate | None = None
        self._round = Round(self.data, min(self._question.members, self._question.max_runs))
        self._replay(tables)

    def _scores(self) -> Floats:
        sequence = prior_design(self.ids_issued, self._problem.prior.size, generator(self.seed, self._key, START))
        return sequence[self._round.first_id :]

    def _points(self) -> Values:
        return self._problem.prior.values(self._scores())

    def ask(self) -> Batch:
        ids = self.waiting_ids
        return Batch(ids, member(self._points(), ids - self._round.first_id), self.seed)

    def record(self, ids: Any, outputs: Any) -> None:
        super().record(ids, outputs if is_failure(outputs) else self._named(outputs))

    def as_returned(self, outputs: Any, *, batched: bool) -> Returned:
        return super().as_returned(self._named(outputs), batched=batched)

    def _named(self, outputs: Any) -> Any:
        return outputs if self.data.shapes or isinstance(outputs, Mapping) else {LONE: outputs}

    def progress(self) -> tuple[str, int, list[str]]:
        estimate = self._estimate
        reach = [f"within {np.nanmax(estimate.margins, initial=0):.2g}"] if estimate and estimate.fresh else []
        return f"round {self._rounds + 1}", len(self._round.told), self._counts() + reach

    def advance(self) -> bool:
        """Takes in every round that is complete, and says whether more runs are wanted."""
        question = self._question
        while not self.waiting:
            self._step()
            size = min(max(question.members, int(_GROWTH * self.ids_issued)), question.max_runs - self.ids_issued)
            estimate = self._estimate
            # A last round that the budget cuts to under half would give a weaker check than the one before.
            is_short = size < max(FEWEST_FRESH, estimate.fresh // 2 if estimate else 0)
            if is_short or (estimate and is_settled(estimate, question.tolerance)):
                return False
            self._round.next_round(size)
            self._take_unclaimed()
        return True

    def _step(self) -> None:
        current = self._round
        current.settle()
        if self._analysis is None:
            self._columns, self._logged = self._chosen(current.layout)
        values = on_scale(current.values[:, self._columns], self._logged)
        unusable = f"its outputs{' or their logarithms' if self._logged.any() else ''} are not all finite numbers"
        reasons = dict.fromkeys(np.flatnonzero(~usable(values)[0]).tolist(), unusable)
        reasons |= {row: reason for row, (reason, _) in current.errors.items()}
        self._rounds += 1
        failures = self._failures(reasons, self._rounds)
        self.failures += failures
        if self._analysis is None:
            if len(values) - len(reasons) < (needed := least_survivors(len(values))):
                raise FailedRunsError(f"{too_many_failed(reasons, len(values), needed)}{first_traceback(failures)}")
            self._analysis = self._begun(current.layout)
        self._kept.add(self._as_table(np.arange(len(values)), current.layout.shapes, current.values))
        self._estimate = self._analysis.after(self._scores(), values) or self._estimate

    def _chosen(self, layout: Layout) -> tuple[Indices, Flags]:
        """The outputs to analyse, and which of them in logarithms."""
        question, named = self._question, Layout(layout.shapes, LONE, self.data.axes)
        columns, logged = np.arange(layout.size), np.empty(0, np.intp)
        if self.any_worked and question.outputs is not None:
            columns = places("outputs", question.outputs, named, LONE, question.labels)
        if self.any_worked and question.log is not None:
            logged = places("log", question.log, named, LONE, question.labels)
        if len(columns) > _MOST_OUTPUTS:
            raise InputError(f"the outputs have {len(columns):,} values. Name at most {_MOST_OUTPUTS:,} in outputs")
        return columns, np.isin(columns, logged)

    def _begun(self, layout: Layout) -> Analysis:
        prior = self._problem.prior
        earlier: tuple[Floats, Floats] = np.empty((0, prior.size)), np.empty((0, len(self._columns)))
        if self._earlier:
            runs = distinct(RunTable.joined(self._earlier))
            (points, placed), values = points_of(self._problem, runs), runs.outputs_as(layout.shapes)
            earlier = points[placed], on_scale(values[np.ix_(placed, self._columns)], self._logged)
            self._reused = int(placed.sum())
        arrays = np.searchsorted([at.stop for at in layout.slices.values()], self._columns, side="right")
        groups, tolerance = list(self._question.groups.values()), self._question.tolerance
        return Analysis(prior, groups, arrays, earlier, tolerance, generator(self.seed, 0, STEP))

    def result(self) -> Sensitivity:
        if (estimate := self._estimate) is None:
            raise FailedRunsError(f"too few of {counted(self.runs, 'run')} worked for an emulator. Raise max_runs")
        labels, layout = self._question.labels, Layout(self._round.layout.shapes, LONE, self.data.axes)
        names = shown_names(layout, LONE, labels, self._columns)
        names = [f"log {name}" if log else name for name, log in zip(names, self._logged, strict=True)]
        verdict = judged(estimate, self._question.tolerance, names, self.ids_issued - estimate.runs)
        if self._problem.stochastic:
            verdict = verdict.noting(
                "The model is random. The indices are those of its mean, and its scatter widens their intervals "
                "however many runs are made. To narrow them, have the model average several replicates."
            )
        if self._reused:
            verdict = verdict.noting(f"The emulator also learned from {counted(self._reused, 'run')} of earlier work.")
        if table := self._kept.joined():
            is_lone = not self.data.shapes and list(table.output_shapes) == [LONE]
            shapes = {UNNAMED: table.output_shapes[LONE]} if is_lone else table.output_shapes
            table = replace(table, output_shapes=shapes, version=self.version)
        shares, ends = estimate.shares.swapaxes(1, 2), estimate.ends.swapaxes(2, 3)
        return Sensitivity(
            inputs=list(self._question.groups),
            outputs=names,
            first_order=shares[0],
            total=shares[1],
            first_order_interval=ends[:, 0],
            total_interval=ends[:, 1],
            mean=estimate.mean,
            sd=estimate.sd,
            emulator_error=estimate.error,
            verdict=verdict,
            runs=self.runs,
            rounds=self._rounds,
            failures=self.failures,
            seed=self.seed,
            run_table=table,
        )


def identity_of(problem: Problem, seed: int, names: Names) -> dict[str, Any]:
    """All that decides where the runs lie and what they hold, apart from the model."""
    return {
        "purpose": "a sensitivity analysis",
        "prior": fingerprint(with_truncated_prior(problem).prior.identity()),
        "outputs": fingerprint([repr(problem.observations.layout.shapes), repr(names)]),
        "stochastic": problem.stochastic,
        "seed": seed,
    }
