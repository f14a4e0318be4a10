"""A study with the user in control: ask for points, run the model, tell the outputs."""

from contextlib import suppress
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

import enkal.archive as archive
from enkal.core.failures import Outputs, screen_runs, too_many_failed
from enkal.core.method import Diagnostics, Method, Study
from enkal.core.run_table import Names
from enkal.errors import FailedRunsError, InputError, chosen_seed, whole_number
from enkal.linalg.backend import Floats
from enkal.linalg.storage.spill import copied, is_mapped, spilled
from enkal.optimizers.regularization.penalty import penalized
from enkal.problem.layout import Values, as_given, by_name, member
from enkal.problem.likelihoods.general import NoiseLikelihood
from enkal.problem.problem import Problem
from enkal.programs.program import Program
from enkal.results.result import Result
from enkal.running.batch import Batch
from enkal.running.defaults import default_method, method_for, planned, study_for
from enkal.running.randomness import ANSWER, STEP
from enkal.running.recorder import first_traceback
from enkal.running.resuming.format_1 import is_by_esmda
from enkal.running.resuming.names import names_of
from enkal.running.resuming.resumable import Resumable
from enkal.running.resuming.reuse import earlier_runs
from enkal.samplers.kalman.esmda import ESMDA
from enkal.store.format_1 import renamed
from enkal.store.identity import VERSION, as_text, differences, model_differences, model_fingerprints
from enkal.store.store import Store


class Run(Resumable):
    """The loop of `sample` and `optimize`, which take the same options. It never calls the model.

    Without a method it samples, unless `regularization` is given. With a `store`, outputs are on disk once they are
    told, and a new `Run` with the same arguments goes on from there.

    `output_names` has a name for each value of some outputs, by which a later study with other rows of data can reuse
    these runs. By default they come from the data's labels.
    """

    is_asynchronous: ClassVar[bool] = False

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
        reuse: Any = None,
        output_names: Names | None = None,
        keep_ensembles: bool = False,
        asynchronous: bool = False,
    ) -> None:
        if asynchronous:
            raise InputError("ask and tell go by whole rounds. Give asynchronous to ek.sample, which runs the model")
        if not isinstance(problem, Problem):
            raise InputError(f"problem must be an ek.Problem, not a {type(problem).__name__}")
        self.problem = problem
        method = method_for(None if regularization is None else "best fit", method)
        self._named, regularization = penalized(method, regularization, problem.prior)
        study = study_for(problem, self._named, members, regularization)
        opened = None if store is None else Store(store)
        stored = opened.identity() if opened else {}
        if members is None and stored.get("method") == as_text(self._named) and not problem.prior.members:
            study = study_for(problem, self._named, stored.get("members"), regularization)
        seed = chosen_seed(stored.get("seed") if seed is None else seed)
        super().__init__(*self._planned(study), seed, opened, bool(keep_ensembles))
        if opened and stored.get("method") and self._may_have_been_esmda():
            self._stay_with_esmda(opened.saved_state())
        self._identity: dict[str, Any] = {}
        if output_names is None and self.keeps_runs:
            output_names = names_of(problem.observations.layout)
        self._names = output_names or {}
        earlier = earlier_runs(reuse, problem, self._names)
        self._may_learn = bool(earlier or stored)
        self.max_runs = self.method.default_max_runs(self.study) if max_runs is None else max_runs
        self._default_budget = max_runs is None
        self.study = replace(self.study, max_runs=max_runs)
        if isinstance(problem.forward, Program):
            problem.forward.check(member(self._points(), 0), problem.stochastic, problem.observations.layout.shapes)
        if all(table.version == problem.version for table in earlier):
            self.version = problem.version
        if opened:
            with opened.writing():
                self._open(self.identity(), model_fingerprints(problem.forward, self.version), earlier)
                opened.save_output_names(self._names)
        elif earlier:
            self._begin(earlier)

    def _planned(self, study: Study) -> tuple[Method[Any], Study]:
        return planned(self._named, study)

    @property
    def max_runs(self) -> int:
        """A round that would go past it is not begun. Raise it to go on."""
        return self._max_runs

    @max_runs.setter
    def max_runs(self, value: int) -> None:
        value = whole_number("max_runs", value, 1)
        if not (self.history or self._may_learn) and value < len(self.state.points):
            raise InputError(
                f"max_runs is {value}, but the first round takes {len(self.state.points)} runs. "
                "Raise it, or lower members"
            )
        self._max_runs, self._default_budget = value, False
        self.study = replace(self.study, max_runs=value)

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
        if self.store or self._has_room():
            self._parameter_rows(points)  # now, since making them again would cost as much time and memory
        if len(ids) < len(self.state.points):
            rows, named = ids - self._round.first_id, by_name("prior", points)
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
        while not (self.state.done or self._round.waiting):
            with self.writing():
                self._step()
                last = self.state.done or self._over_budget()
                if self.store and (last or self.store.save_is_due):
                    self.store.save_state(self._saved())
                if not last:
                    self._take_unclaimed()

    def _over_budget(self) -> bool:
        # Runs that were made again after too many had failed count only against a budget that the user set.
        return (self.ids_issued if self._default_budget else self.runs + self.waiting) > self.max_runs

    def _step(self) -> None:
        current, values = self._round, self._round.values
        members = len(current.told)
        any_outputs = len(current.errors) < members
        if any_outputs and not current.is_settled and isinstance(self.study.likelihood, NoiseLikelihood):
            # The noise may read outputs without data. Their shapes are not settled until enough runs have worked.
            self._bind((settled := current.settled()).layout)
            values = settled.values
        keep_outliers = self.method.expects_outliers(self.state)
        residuals, chi_square, reasons = screen_runs(self.study.likelihood, values, keep_outliers=keep_outliers)
        if current.errors:
            reasons |= {row: reason for row, (reason, _) in current.errors.items()}
        if len(chi_square) < (needed := self.method.runs_needed(self.state)):
            raise self._reopened(reasons, members, needed)
        failures = self._failures(reasons, len(self.history) + 1)
        expected = current.layout
        current.settle()
        self._keep_round()
        self._rows = None  # they may be as large as the ensemble, which the step is about to copy
        ok = current.told.copy()
        if reasons:
            ok[list(reasons)] = False
        typical = median(chi_square)
        kept = self._ensembles() if self._keep_ensembles else {}
        diagnostics: Diagnostics = {}
        if self._learned and current.layout.shapes != expected.shapes:
            state = self._learned_again(self.tables())
        else:
            outputs = Outputs(current.values, ok, residuals, chi_square)
            state, diagnostics = self.method.step(self.study, self.state, outputs, self._generator(STEP))
        row = {"round": len(self.history) + 1, "runs": self.runs, "failed": len(reasons), "chi_square": typical}
        self.state = state
        self.history.append(row | diagnostics | kept)
        self.failures += failures
        current.next_round(0 if state.done else len(state.points))

    def _ensembles(self) -> dict[str, Values]:
        return {"parameters": self._points(), "outputs": self._round.layout.split(self._round.values.copy())}

    def worked(self, run_id: int) -> bool:
        row = run_id - self._round.first_id
        return bool(np.isfinite(self.problem.observations.observed(self._round.values[row : row + 1])).all())

    def progress(self) -> tuple[str, int, list[str]]:
        figures = self._counts() + [f"chi-square {row['chi_square']:.4g}" for row in self.history[-1:]]
        return f"round {len(self.history) + 1}", len(self._round.told), figures

    def result(self) -> Result:
        """The answer so far. Before the method has finished, its verdict says so."""
        out_of_runs = self.done and not self.state.done
        if not (self.history or self._learned):
            raise InputError(f"there is no result yet: the first round still needs {self.waiting} runs")
        if not (result := self._finished):
            answer = self.method.answer(self.study, self.state, self._generator(ANSWER))
            if out_of_runs and answer.verdict.level != "verified":
                reason = f"The budget of {self.max_runs:,} runs allows no further round. Raise max_runs to go on."
                answer = replace(answer, verdict=answer.verdict.noting(reason))
            result = self._result_of(answer)
        if self.store and self.state.done and not self.store.result_file.exists():
            with suppress(InputError, OSError), self.store.writing():  # the result matters more than its copy
                result.save(self.store.result_file)
        return result

    def save(self, path: archive.PathLike) -> None:
        """Writes the whole study, with the runs of an unfinished round, as one file of plain data."""
        if self._finished:
            raise InputError("this study was finished by another version of its method. Save its result instead")
        archive.write(path, "run", self._saved())

    @classmethod
    def load(
        cls, path: archive.PathLike, problem: Problem, method: Method[Any] | None = None, *, regularization: Any = None
    ) -> "Run":
        """Goes on from `Run.save`. The file holds no code, so give the same problem and method again.

        `regularization` is the `Penalty` again, if the study had one.
        """
        saved = renamed(archive.read(path, "run", spilled))
        identity = saved["identity"]
        method = method_for(saved["goal"], None) if method is None else method
        if regularization is None and getattr(method, "goal", None) == saved["goal"] == "best fit":
            regularization = identity["regularization"]
        kinds = {each.is_asynchronous: each for each in (*cls.__subclasses__(), cls)}
        kind = kinds["asynchronous" in identity]
        run = kind(problem, method, members=identity["members"], seed=identity["seed"], regularization=regularization)
        model = {} if saved.get("version") is None else {VERSION: saved["version"]}
        differing = differences(identity, run.identity())
        if differing := differing + model_differences(model, model_fingerprints(None, problem.version)):
            raise InputError(f"{path} was saved with other {' and '.join(differing)}")
        run.version = saved.get("version")
        if run._may_have_been_esmda():
            run._stay_with_esmda(saved)
        run._resume(saved, [] if run._state_in(saved) else run._tables_in(saved))
        run._max_runs, run._default_budget = saved["max_runs"], saved["default_budget"]
        run.study = replace(run.study, max_runs=None if run._default_budget else run.max_runs)
        return run

    def identity(self) -> dict[str, Any]:
        """All that decides the study's course, apart from the model."""
        if not self._identity:
            settings = {"method": as_text(self._named), "members": self.study.members, "seed": self.seed}
            self._identity = self.problem.fingerprints() | settings
            self._identity["regularization"] = self.study.regularization
        return self._identity

    def _may_have_been_esmda(self) -> bool:
        return self._named == default_method("posterior") and not isinstance(self.method, ESMDA)

    def _stay_with_esmda(self, saved: dict[str, Any] | None) -> None:
        if saved and is_by_esmda(saved["state"]):
            self.method, self.study = planned(ESMDA(), self.study)
            self._start_over()

    def _saved(self) -> dict[str, Any]:
        budget = {"max_runs": self.max_runs, "default_budget": self._default_budget}
        return {"identity": self.identity(), "goal": self.method.goal} | budget | super()._saved()

    def _reopened(self, reasons: dict[int, str], members: int, needed: int) -> FailedRunsError:
        """Asks for the failed runs again, and gives the error that stops the study."""
        failures, error = self._failures(reasons, len(self.history) + 1), too_many_failed(reasons, members, needed)
        self.failures += failures
        self._round.reopen(list(reasons))
        if self.store:
            self.store.save_state(self._saved())
        how = "starting the study again" if self.store else "this error's `run`"
        kept = f"The runs that worked are kept: {how} asks for the others again."
        kept = kept if self.runs > len(self.failures) else f"Mend the model; {how} asks for these runs again."
        error.args, error.run = (f"{error}\n{kept}{first_traceback(failures)}",), self
        return error


def median(values: Floats) -> float:
    """The upper one, or NaN if there are no values."""
    ordered = values.copy()
    ordered.sort()
    return ordered.item(len(ordered) // 2) if len(ordered) else np.nan
