"""Running another model, or a scenario, over a study's answer."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from enkal.archive import PathLike
from enkal.core.failures import Failure, describe
from enkal.core.run_table import RunTable, shapes_of
from enkal.errors import FailedRunsError, FailedRunsWarning, InputError, whole_number
from enkal.jobs import is_failure
from enkal.problem.fingerprint import fingerprint
from enkal.problem.layout import Layout, Values, by_name, member
from enkal.programs.program import Program
from enkal.results.result import Result
from enkal.running.batch import Batch
from enkal.running.calling import Calling
from enkal.running.evaluate import evaluating
from enkal.running.progress import progress_bar
from enkal.running.recorder import Recorder, first_traceback
from enkal.running.round import Returned, Round
from enkal.store.identity import model_fingerprints
from enkal.store.store import Store

_LONE = "one array"


def predict(
    result: Result,
    forward: Callable[..., Any],
    *,
    draws: int = 100,
    workers: Any = 1,
    store: PathLike | None = None,
    vectorized: bool = False,
    stochastic: bool = False,
    version: str | None = None,
    timeout: float | None = None,
    retries: int = 0,
    progress: bool | None = None,
) -> Values:
    """What `forward` returns at posterior draws: an array or a dict of arrays, with a leading axis of draws.

    The draws are a random choice that depends only on the result, so two scenarios can be compared row by row. If
    the result has no more than `draws`, all are used. For a best fit there is one row, at the estimate.

    A failed run leaves a row of NaN and gives a `FailedRunsWarning`, whose `failures` lists them, each with
    its row as `member`. If all fail, this raises `FailedRunsError`. `vectorized`, `stochastic` and `version` are as
    in `Problem`, and the other options as in `sample`.
    """
    calling = Calling(
        forward=forward,
        vectorized=vectorized,
        stochastic=stochastic,
        version=None if version is None else str(version),
        timeout=timeout,
        retries=retries,
    )
    scenario = Scenario(result, calling, draws, store)
    outputs = scenario.finish(workers, progress=progress)
    if scenario.failed:
        warning = FailedRunsWarning(scenario.failure_report())
        warning.failures = scenario.failed
        warnings.warn(warning, stacklevel=2)
    return outputs


class Scenario(Recorder):
    """The runs of one prediction. A run's id is the index of its draw, so a store serves any number of draws."""

    def __init__(self, result: Result, calling: Calling, draws: int, store: PathLike | None) -> None:
        if not isinstance(result, Result):
            raise InputError(
                f"result must come from ek.sample, ek.optimize or ek.load; it is a {type(result).__name__}"
            )
        if not callable(calling.forward):
            raise InputError(f"forward must be a function, not a {type(calling.forward).__name__}")
        self._parameters = result.inputs
        named = by_name("result", self._parameters)
        self._calling = replace(calling, integers=tuple(key for key in named if named[key].dtype.kind == "i"))
        count = len(next(iter(named.values())))
        self.chosen = np.sort(np.random.default_rng(result.seed).permutation(count)[: whole_number("draws", draws, 1)])
        """The indices of the draws that are run."""
        self.failed: list[Failure] = []
        """Those of them that failed, once all have been run. `member` is the row in the outputs."""
        if isinstance(calling.forward, Program):
            calling.forward.check(member(self._parameters, 0), calling.stochastic, {}, all_used=False)
        # Other seeds than the calibration's, whose luck is already in the posterior.
        opened = None if store is None else Store(store)
        super().__init__(shapes_of(named), Layout({}, "output"), count, result.seed + 1, opened)
        if opened:
            identity = {"purpose": "a prediction", "result": fingerprint(named), "stochastic": calling.stochastic}
            self._open(identity, model_fingerprints(calling.forward, calling.version))

    @property
    def parameters(self) -> Values:
        return member(self._parameters, self.chosen)

    @property
    def waiting(self) -> int:
        return len(self.chosen) - int(np.count_nonzero(self._round.told[self.chosen]))

    def ask(self) -> Batch:
        rows = self.chosen[~self._round.told[self.chosen]]
        return Batch(rows, member(self._parameters, rows), self.seed)

    def record(self, ids: Any, outputs: Any) -> None:
        super().record(ids, outputs if is_failure(outputs) else _as_dict(outputs))

    def as_returned(self, outputs: Any, *, batched: bool) -> Returned:
        return super().as_returned(_as_dict(outputs), batched=batched)

    def progress(self) -> tuple[str, int, list[str]]:
        failed = len(self._round.errors)
        return "predicting", len(self.chosen), [f"{failed:,} failed"] if failed else []

    def finish(self, workers: Any, *, progress: bool | None) -> Values:
        """Makes the runs that are waiting, and returns the outputs of all."""
        calling = replace(self._calling, workers=workers)
        with progress_bar(self, progress) as show, evaluating(self, calling, show) as evaluate:
            evaluate(self.ask())
            if self.waiting:  # the failures that were stored are to be made again
                evaluate(self.ask())
            settled = self._round.settled()  # a copy, since these runs may have to be forgotten
            values, chosen = settled.values[self.chosen], set(self.chosen.tolist())
            reasons = {
                row: f"it gave no {key!r} of the usual shape" for key, ids in settled.gaps.items() for row in ids
            }
            empty = self.chosen[~np.isfinite(values).any(axis=1)].tolist()
            reasons |= dict.fromkeys(empty, "its outputs are not finite numbers of the usual shape")
            reasons |= {row: reason for row, (reason, _) in settled.errors.items()}
            reasons = {row: reason for row, reason in reasons.items() if row in chosen}
            if len(empty) == len(chosen):
                self._give_up(reasons)
        self.failed = [
            replace(each, member=int(np.searchsorted(self.chosen, each.id))) for each in self._failures(reasons, 1)
        ]
        outputs = settled.layout.split(values)
        return outputs.get(_LONE, outputs)

    def failure_report(self) -> str:
        reasons = {failure.member: failure.reason for failure in self.failed}
        return (
            f"{len(reasons):,} of {len(self.chosen):,} runs failed, and left NaN in their rows. The other rows "
            f"describe only the draws at which the model works.\n{describe(reasons).replace('  member', '  row')}"
        )

    def _points(self) -> Values:
        return self._parameters

    def _rewind(self, tables: list[RunTable]) -> None:
        self._round = Round(self.data, len(self._round.told))
        self._replay(tables)

    def _give_up(self, reasons: dict[int, str]) -> None:
        """When nothing works the fault is in the set-up, so the store asks for these runs again."""
        failures = self._failures(reasons, 1)
        self.failures += failures
        self._round.reopen(list(reasons))
        if self.store:
            self.store.save_state(self._saved_runs())
        raise FailedRunsError(f"every run failed:\n{describe(reasons)}{first_traceback(failures)}")


def _as_dict(outputs: Any) -> Any:
    return outputs if isinstance(outputs, Mapping) else {_LONE: outputs}
