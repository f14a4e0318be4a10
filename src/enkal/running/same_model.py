"""Whether a Python model still gives the runs that a store holds. If its digests do not say so, one is made again."""

import warnings
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import takewhile
from typing import Any

import numpy as np

from enkal.errors import FailedRunsError, FailedRunsWarning, InputError
from enkal.jobs import described, is_failure
from enkal.linalg.backend import Floats
from enkal.problem.layout import Layout, Values, as_given, by_name, member
from enkal.problem.likelihoods.likelihood import Likelihood
from enkal.running.batch import Batch
from enkal.running.evaluate import Calling, evaluating
from enkal.running.function_digests import CODE, function_digests
from enkal.running.recorder import Recorder
from enkal.store.identity import model_fingerprints
from enkal.store.journal import Columns, Entry
from enkal.store.ledger import Returned

_MATTERS = 0.1
"""A change in the outputs of this length, in units of the noise, moves no posterior mean by more sds than this."""
_ROUND_OFF = 1e-4
_LATEST, _TRIES, _REPLICATES, _WITHIN_SCATTER = 20, 3, 6, 6.0


@contextmanager
def same_model(recorder: Recorder, calling: Calling, observations: Likelihood | None, finished: bool) -> Iterator[None]:
    """Refuses a function that is not the one whose runs the store holds, and otherwise records it there."""
    if not (store := recorder.store) or model_fingerprints(calling.forward):
        yield
        return
    with store.writing():
        now, known = function_digests(calling.forward), store.model()
        differing = {part for part, digest in now.items() if known and digest not in known.get(part, [])}
        # Whatever counts or logs the runs is left anywhere by an interruption.
        excused = known.get("interrupted") and not finished and CODE not in differing
        if differing and not excused:
            if not _confirmed(recorder, calling, observations, finished):
                yield
                return
            known = {}
        before = {part: sorted({digest, *known.get(part, [])}) for part, digest in now.items()}
        store.save_model(before | {"interrupted": not finished})
        yield
        after = function_digests(calling.forward)  # a model may fill caches and write files of its own
        store.save_model({part: sorted({digest, *before[part]}) for part, digest in after.items()})


def _confirmed(recorder: Recorder, calling: Calling, observations: Likelihood | None, finished: bool) -> bool:
    """Raises if the model has changed. False if it cannot run at all, and need not."""
    assert recorder.store is not None
    kept, reason = _candidates(recorder, observations), ""
    for entry, points in reversed(kept[-_TRIES:]):
        repeat = _Repeat(recorder, Batch(entry.row[:1].astype(np.intp), points, recorder.seed))
        with evaluating(repeat, calling, lambda: None) as evaluate:
            if not (runs := repeat.outputs(evaluate, observations)):
                reason = repeat.reason
                continue
            old, spread = _outputs(entry), [_outputs(other) for other, _ in kept]
            while (change := _change(old, runs, spread, observations)) and _may_be_scatter(runs):
                if not (more := repeat.outputs(evaluate, observations)):
                    break
                runs += more
        if change:
            raise InputError(
                f"{recorder.store.folder} holds the runs of another model: run {entry.row[0]:.0f} was made again, and "
                f"{change}. Undo the change, or use a new store. {recorder.store.how_to_insist}"
            )
        return True
    message = f"the model now fails where it worked for the runs in {recorder.store.folder} ({reason})"
    if reason and not finished:
        raise FailedRunsError(f"{message}. Mend it, or use a new store. {recorder.store.how_to_insist}")
    if reason:
        warnings.warn(f"{message}. The answer is that of the model which made them", FailedRunsWarning, stacklevel=6)
    return not reason


def _candidates(recorder: Recorder, observations: Likelihood | None) -> list[tuple[Entry, Values]]:
    """The latest runs that worked, the best fit last. Those of a large field are redrawn from the first round."""
    assert recorder.store is not None
    first = by_name("prior", recorder.first_points())
    layout, count = Layout({key: each.shape[1:] for key, each in first.items()}, ""), len(next(iter(first.values())))
    whole = recorder.as_kept(first).shape[1] == layout.size
    entries = takewhile(lambda entry: whole or entry.row[0] < count, recorder.store.all_runs())
    latest = list(deque((entry for entry in entries if _worked(entry, observations)), _LATEST))
    if observations:
        latest.sort(key=lambda entry: -np.abs(observations.residuals(_outputs(entry)[""])).sum())
    if whole:
        return [(entry, layout.split(entry.row[None, 1 : 1 + layout.size].copy())) for entry in latest]
    return [(entry, as_given(member(first, entry.row[:1].astype(np.intp)))) for entry in latest]


def _worked(entry: Entry, observations: Likelihood | None) -> bool:
    return isinstance(entry.outcome, Columns) and _usable(_outputs(entry), observations)


def _usable(outputs: dict[str, Floats], observations: Likelihood | None) -> bool:
    if observations:
        return bool(np.isfinite(observations.observations.observed(outputs[""])).all())
    return any(np.isfinite(values).any() for values in outputs.values())


class _Repeat(Recorder):
    """One run, which can be made any number of times and is kept nowhere."""

    def __init__(self, study: Recorder, batch: Batch) -> None:
        super().__init__(Layout({}, "output"), 1, study.seed, None)
        self._study, self._batch, self.reason = study, batch, ""
        self._returned: Returned | None = None

    def ask(self) -> Batch:
        return self._batch

    def progress(self) -> tuple[str, int, list[str]]:
        return "", 0, []

    def _points(self) -> Values:
        return self._batch.points

    def record(self, ids: Any, outputs: Any) -> None:
        if is_failure(outputs):
            self.reason = described(outputs).reason
        else:
            self._returned = self._study.as_returned(outputs, batched=np.ndim(ids) > 0)

    def outputs(self, evaluate: Callable[[Batch], None], observations: Likelihood | None) -> list[dict[str, Floats]]:
        """Those of one more run, or none if it fails."""
        self._returned, self.reason = None, "its outputs are not finite"
        evaluate(self._batch)
        if (returned := self._returned) is None:
            return []
        return [outputs] if _usable(outputs := _named(returned), observations) else []


def _outputs(entry: Entry) -> dict[str, Floats]:
    return _named(entry.returned())


def _named(returned: Returned) -> dict[str, Floats]:
    return {"": returned.fitted} | {key: each.ravel() for key, each in returned.forecasts.items() if each is not None}


def _may_be_scatter(runs: list[dict[str, Floats]]) -> bool:
    """A model that does not repeat itself is compared with its own scatter, which takes a few runs to see."""
    repeats = all(np.array_equal(values, runs[-1].get(key, []), equal_nan=True) for key, values in runs[0].items())
    return len(runs) == 1 or (len(runs) < _REPLICATES and not repeats)


def _change(
    old: dict[str, Floats], runs: list[dict[str, Floats]], others: list[dict[str, Floats]], data: Likelihood | None
) -> str:
    """How the new runs differ from the old one, if that matters."""
    for key, was in old.items():
        if not all(key in run for run in runs):  # a forecast that is no longer wanted
            continue
        if any(run[key].shape != was.shape for run in runs):
            return f"its output {key!r} has another shape"
        values = np.vstack([was, *(run[key] for run in runs)])
        if key:
            alike = [other[key] for other in others if key in other and other[key].shape == was.shape]
            spread = np.nan_to_num(alike).std(axis=0) + _ROUND_OFF / _MATTERS * np.nan_to_num(np.abs(was)).max(
                initial=0
            )
            scaled = np.nan_to_num(values) / np.maximum(spread * np.sqrt(was.size), 1e-100)
        elif data:
            scaled, values = _in_units_of_noise(data, values), data.observations.observed(values)
        else:
            continue
        scatter = np.sqrt(scaled[1:].var(axis=0, ddof=1).sum()) if len(runs) == _REPLICATES else 0.0
        if np.linalg.norm(gap := scaled[1:].mean(axis=0) - scaled[0]) > max(_MATTERS, _WITHIN_SCATTER * scatter):
            at = int(np.abs(gap).argmax())
            name = data.observations.label(at) if data and not key else f"a value of {key!r}"
            return f"{name} is now {values[1, at]:.7g}, where it was {values[0, at]:.7g}"
    return ""


def _in_units_of_noise(data: Likelihood, outputs: Floats) -> Floats:
    """An unknown level is taken to be no more than the first row's misfit."""
    residuals = data.residuals(outputs)
    for unknown in data.unknown_sds:
        residuals[:, unknown.columns] /= np.clip(np.sqrt(np.mean(residuals[0, unknown.columns] ** 2)), 1e-6, 1)
    return residuals
