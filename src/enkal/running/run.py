"""A study with the user in control: ask for points, run the model, tell the outputs."""

from dataclasses import replace
from typing import Any

import numpy as np

import enkal.archive as archive
from enkal.core.failures import Failure, Outputs, screen_runs, too_many_failed
from enkal.core.method import Method
from enkal.errors import FailedRunsError, InputError, chosen_seed, whole_number
from enkal.linalg.backend import Floats
from enkal.linalg.storage.spill import copied, is_mapped, spilled
from enkal.optimizers.regularization.penalty import penalized
from enkal.problem.layout import Values, as_given, by_name, member
from enkal.problem.likelihoods.general import NoiseLikelihood
from enkal.problem.problem import Problem
from enkal.programs.program import Program
from enkal.results.build import build_result
from enkal.results.result import Result
from enkal.running.batch import Batch
from enkal.running.defaults import method_for, planned, study_for
from enkal.running.randomness import generator
from enkal.running.recorder import Recorder, first_traceback
from enkal.store.identity import as_text, differences, model_fingerprints
from enkal.store.ledger import Ledger
from enkal.store.store import Store

_START, _STEP, _ANSWER = range(3)


class Run(Recorder):
    """The loop of `sample` and `optimize`, which take the same options. It never calls the model.

    Without a method it samples, unless `regularization` is given. With a `store`, outputs are on disk once they are
    told, and a new `Run` with the same arguments goes on from there.
    """

    def __init__(
        self,
        problem: Problem,
        method: Method[Any] | None = None,
        *,
        members: int | None = None,
        max_runs: int | None = None,
        seed: int | None = None,
        regularization: Any = None,
        store: archive.PathLike | None = None,
        keep_ensembles: bool = False,
    ) -> None:
        if not isinstance(problem, Problem):
            raise InputError(f"problem must be an ek.Problem, not a {type(problem).__name__}")
        self.problem, self._keep_ensembles = problem, bool(keep_ensembles)
        self.method = method_for(None if regularization is None else "best fit", method)
        self.method, regularization = penalized(self.method, regularization, problem.prior)
        self.study = study_for(problem, self.method, members, regularization)
        opened = None if store is None else Store(store)
        stored = opened.identity() if opened else {}
        if members is None and stored.get("method") == as_text(self.method) and not problem.prior.members:
            self.study = study_for(problem, self.method, stored.get("members"), regularization)
        self._named = self.method
        self.method, self.study = planned(self.method, self.study)
        self.seed = chosen_seed(stored.get("seed") if seed is None else seed)
        self.history: list[dict[str, Any]] = []
        self.state = self.method.start(self.study, self._generator(_START))
        super().__init__(problem.observations.layout, len(self.state.points), self.seed, opened)
        self._identity: dict[str, Any] = {}
        self.max_runs = self.method.default_max_runs(self.study) if max_runs is None else max_runs
        self._default_budget = max_runs is None
        if isinstance(problem.forward, Program):
            problem.forward.check(member(self._points(), 0), problem.stochastic, problem.observations.layout.shapes)
        if opened:
            self._resume(opened)

    @property
    def max_runs(self) -> int:
        """A round that would go past it is not begun. Raise it to go on."""
        return self._max_runs

    @max_runs.setter
    def max_runs(self, value: int) -> None:
        value = whole_number("max_runs", value, 1)
        if not self.history and value < len(self.state.points):
            raise InputError(
                f"max_runs is {value}, but the first round takes {len(self.state.points)} runs. "
                "Raise it, or lower members"
            )
        self._max_runs, self._default_budget = value, False

    @property
    def done(self) -> bool:
        """Whether the method has finished, or its next runs would go past `max_runs`."""
        self.advance()
        return self.state.done or self._over_budget()

    def ask(self) -> Batch:
        """The runs that are waiting for outputs, which are none once the study is done. It changes nothing."""
        if self.done:
            return Batch(np.empty(0, np.intp), self.study.problem.prior.values(self.state.points[:0]), self.seed)
        # Always from the whole round, so that round-off cannot depend on which runs are left.
        ids, points = self.waiting_ids, self._points()
        if self.store:
            self._flat_points(points)  # now, since making them again beside the batch would double the memory
        if len(ids) < len(self.state.points):
            rows, named = ids - self._ledger.first_id, by_name("prior", points)
            points = as_given({key: copied(each, rows=rows, to_file=is_mapped(each)) for key, each in named.items()})
        return Batch(ids, points, self.seed)

    def tell(self, ids: Any, outputs: Any) -> None:
        """Takes the outputs of some or all of the batch, in any order.

        `outputs` is shaped like the data with a leading axis, or is a list with an item for each id, or goes with a
        lone id. NaN, None or an exception marks a failed run. If too many of a round fail, this raises
        `FailedRunsError`, and `ask` gives those runs again.
        """
        with self.writing():
            self.record(ids, outputs)
            self.advance()

    def advance(self) -> None:
        """The second half of `tell`: if all of the round's runs are in, the method takes its step."""
        while not (self.state.done or self._ledger.waiting):
            if not self.store:
                self._step()
                continue
            with self.store.writing():
                self._step()
                last = self.state.done or self._over_budget()
                if last or self.store.save_is_due:
                    self.store.save_state(self._saved())
                if not last:
                    self._take_kept_runs()

    def _over_budget(self) -> bool:
        # Runs that were made again after too many had failed count only against a budget that the user set.
        return (self.ids_issued if self._default_budget else self.runs + self.waiting) > self.max_runs

    def _step(self) -> None:
        ledger, values = self._ledger, self._ledger.values
        members = len(ledger.told)
        if not self.history and len(ledger.errors) < members and isinstance(self.study.likelihood, NoiseLikelihood):
            # The noise may read outputs without data. Their shapes are not settled until enough runs have worked.
            (settled := Ledger.restored(ledger.data, ledger.saved() | {"gaps": {}})).settle()
            self.study, values = (
                replace(self.study, problem=self.study.problem.for_outputs(settled.layout)),
                settled.values,
            )
        keep_outliers = self.method.expects_outliers(self.state)
        residuals, chi_square, reasons = screen_runs(self.study.likelihood, values, keep_outliers=keep_outliers)
        if ledger.errors:
            reasons |= {row: reason for row, (reason, _) in ledger.errors.items()}
        failures = self._failures(reasons, len(self.history) + 1)
        if len(chi_square) < (needed := self.method.runs_needed(self.state)):
            self.failures += failures
            ledger.reopen(list(reasons))
            if self.store:
                self.store.save_state(self._saved())
            raise self._stopped_by(too_many_failed(reasons, members, needed), failures)
        ledger.settle()
        ok = ledger.told.copy()
        if reasons:
            ok[list(reasons)] = False
        typical = _median(chi_square)
        kept = self._ensembles() if self._keep_ensembles else {}
        outputs = Outputs(ledger.values, ok, residuals, chi_square)
        state, diagnostics = self.method.step(self.study, self.state, outputs, self._generator(_STEP))
        row = {"round": len(self.history) + 1, "runs": self.runs, "failed": len(reasons), "chi_square": typical}
        self.state = state
        self.history.append(row | diagnostics | kept)
        self.failures += failures
        ledger.next_round(0 if state.done else len(state.points))

    def _ensembles(self) -> dict[str, Values]:
        return {"parameters": self._points(), "outputs": self._ledger.layout.split(self._ledger.values.copy())}

    def worked(self, run_id: int) -> bool:
        row = run_id - self._ledger.first_id
        return bool(np.isfinite(self.problem.observations.observed(self._ledger.values[row : row + 1])).all())

    def progress(self) -> tuple[str, int, list[str]]:
        figures = [f"{self.runs:,} runs"] + [f"{len(self.failures):,} failed"] * bool(self.failures)
        figures += [f"chi-square {row['chi_square']:.4g}" for row in self.history[-1:]]
        return f"round {len(self.history) + 1}", len(self._ledger.told), figures

    def result(self) -> Result:
        """The answer so far. Before the method has finished, its verdict says so."""
        out_of_runs = self.done and not self.state.done
        if not self.history:
            raise InputError(f"there is no result yet: the first round still needs {self.waiting} runs")
        answer = self.method.answer(self.study, self.state, self._generator(_ANSWER))
        if out_of_runs and answer.verdict.level != "verified":
            reason = f"The budget of {self.max_runs:,} runs allows no further round. Raise max_runs to go on."
            answer = replace(answer, verdict=answer.verdict.noting(reason))
        return build_result(
            self.study,
            self.method,
            replace(answer, verdict=answer.verdict.noting(*self._ledger.notes())),
            outputs=self._ledger.layout,
            runs=self.runs,
            history=self.history,
            failures=self.failures,
            seed=self.seed,
        )

    def save(self, path: archive.PathLike) -> None:
        """Writes the whole study, with the runs of an unfinished round, as one file of plain data."""
        archive.write(path, "run", self._saved())

    @classmethod
    def load(
        cls, path: archive.PathLike, problem: Problem, method: Method[Any] | None = None, *, regularization: Any = None
    ) -> "Run":
        """Goes on from `Run.save`. The file holds no code, so give the same problem and method again.

        `regularization` is the `Penalty` again, if the study had one.
        """
        saved = archive.read(path, "run", spilled)
        identity = saved["identity"]
        method = method_for(saved["goal"], None) if method is None else method
        if regularization is None and getattr(method, "goal", None) == saved["goal"] == "best fit":
            regularization = identity["regularization"]
        run = cls(problem, method, members=identity["members"], seed=identity["seed"], regularization=regularization)
        if differing := differences(identity, run.identity()):
            raise InputError(f"{path} was saved with other {' and '.join(differing)}")
        if not run._restore(saved):
            raise InputError(f"{path} holds the state of another version of {type(run.method).__name__}")
        run._max_runs, run._default_budget = saved["max_runs"], saved["default_budget"]
        return run

    def identity(self) -> dict[str, Any]:
        """All that decides the study's course, apart from the model."""
        if not self._identity:
            settings = {"method": as_text(self._named), "members": self.study.members, "seed": self.seed}
            self._identity = self.problem.fingerprints() | settings
            self._identity["regularization"] = self.study.regularization
        return self._identity

    def _resume(self, store: Store) -> None:
        with store.writing():
            store.claim(self.identity(), model_fingerprints(self.problem.forward))
            # A state that is lost, unusable, or without the ensembles that are now wanted, is worked out from the runs.
            saved = store.saved_state()
            lacking = saved and self._keep_ensembles and not saved["keep_ensembles"]
            restored = saved is not None and not lacking and self._restore(saved)
            store.read_runs(saved if restored else None)
            if saved is None:
                store.save_state(self._saved())
            self._take_kept_runs()

    def _saved(self) -> dict[str, Any]:
        return {
            "identity": self.identity(),
            "goal": self.method.goal,
            "max_runs": self.max_runs,
            "default_budget": self._default_budget,
            "keep_ensembles": self._keep_ensembles,
            "history": self.history,
            "state": self.state,
        } | self._saved_runs()

    def _restore(self, saved: dict[str, Any]) -> bool:
        try:
            self.state = archive.restored(self.method.state_type, saved["state"])
        except TypeError:
            return False
        self.history, self._keep_ensembles = saved["history"], saved["keep_ensembles"]
        self._restore_runs(saved)
        if self.history:
            self.study = replace(self.study, problem=self.study.problem.for_outputs(self._ledger.layout))
        return True

    def first_points(self) -> Values:
        return self.study.problem.prior.values(self.method.start(self.study, generator(self.seed, 0, _START)).points)

    def _points(self) -> Values:
        return self.study.problem.prior.values(self.state.points)

    def _parameter_count(self) -> int:
        return self.problem.prior.layout.size

    def _generator(self, purpose: int) -> np.random.Generator:
        return generator(self.seed, len(self.history), purpose)

    def _stopped_by(self, error: FailedRunsError, failures: list[Failure]) -> FailedRunsError:
        how = "starting the study again" if self.store else "this error's `run`"
        kept = f"The runs that worked are kept: {how} asks for the others again."
        kept = kept if self.runs > len(self.failures) else f"Mend the model; {how} asks for these runs again."
        error.args, error.run = (f"{error}\n{kept}{first_traceback(failures)}",), self
        return error


def _median(values: Floats) -> float:
    """The upper one, or NaN if there are no values."""
    ordered = values.copy()
    ordered.sort()
    return ordered.item(len(ordered) // 2) if len(ordered) else np.nan
