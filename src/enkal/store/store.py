"""A folder that keeps a study: what it is, every finished run, and the method's latest state."""

import json
import os
import shutil
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import enkal.archive as archive
from enkal.errors import InputError, listing
from enkal.jobs import ModelError
from enkal.linalg.backend import Floats, Indices
from enkal.linalg.storage.spill import spilled
from enkal.programs.process import is_running, status_of
from enkal.store import journal
from enkal.store.identity import differences
from enkal.store.ledger import Ledger, Returned
from enkal.store.lock import is_locked, locked

FORMAT_VERSION = 1

_STUDY, _MODEL, _JOURNAL, _STATE, _LOCK = "study.json", "model.json", "runs.log", "state.npz", "lock"


class Store:
    """The journal of runs is the record, and the state only saves replaying it from the start.

    `kept` holds, by id, the runs that are in the journal but that the study has not taken up yet.
    """

    def __init__(self, folder: archive.PathLike) -> None:
        if not isinstance(folder, str | os.PathLike) or not os.fspath(folder):
            raise InputError(f"store must be the path of a folder, not {folder!r}")
        self.folder = Path(folder).expanduser().absolute()
        self.run_folders = self.folder / "runs"
        self.kept: dict[int, journal.Entry] = {}
        self._journal = self.folder / _JOURNAL
        self._start = self._end = 0
        self._columns, self._writing = b"", False
        self._left_as: list[Any] | None = None
        self._next_save = 0.0
        if not (self.folder / _STUDY).exists() and self.folder.exists():
            if not self.folder.is_dir():
                raise InputError(f"store must be a folder, but {self.folder} is a file")
            others = [path.name for path in self.folder.iterdir() if path.name != _LOCK and path.name[0] != "."]
            if others and _STUDY not in others:
                raise InputError(
                    f"{self.folder} is not a store, and it holds other files ({listing(others, len(others))}). "
                    "Name a new or empty folder"
                )

    def identity(self) -> dict[str, Any]:
        """What decides the course of the study that the store holds. It is empty for a new store."""
        if (study := self._json(_STUDY)) is None:
            return {}
        if not isinstance(version := study.get("version"), int) or not isinstance(study.get("identity"), dict):
            raise InputError(f"{self.folder / _STUDY} was not written by enkal, or it is damaged")
        if version > FORMAT_VERSION:
            raise InputError(
                f"{self.folder} has format version {version}; this enkal reads up to {FORMAT_VERSION}. Upgrade enkal"
            )
        return study["identity"]

    def model(self) -> dict[str, Any]:
        """The digests of the model that made the runs, if they are known."""
        return self._json(_MODEL) or {}

    def save_model(self, model: Mapping[str, Any]) -> None:
        if self.model() != model:
            self._write_json(_MODEL, model)

    @property
    def how_to_insist(self) -> str:
        return f"If the change cannot alter the outputs, delete {self.folder / _MODEL} to go on"

    @property
    def in_use(self) -> bool:
        return is_locked(self.folder / _LOCK)

    @property
    def last_written(self) -> float:
        return self._journal.stat().st_mtime

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Keeps other writers out. Between two such spells another may come, and this object is then out of date."""
        if self._writing:
            yield
            return
        self.folder.mkdir(parents=True, exist_ok=True)
        with locked(self.folder / _LOCK) as free:
            if not free:
                raise InputError(f"{self.folder} is in use by a study that is still going. Wait for it, or stop it")
            if self._left_as not in (None, self._stamps()):
                raise InputError(f"{self.folder} has moved on since this Run opened it. Open it again, with a new Run")
            self._writing = True
            try:
                yield
            finally:
                self._writing, self._left_as = False, self._stamps()

    def admits(self, identity: dict[str, Any], model: dict[str, str]) -> bool:
        """True if it is this study's store or a new one, False if it is another's but holds no work; else it raises."""
        stored, stored_model = self.identity(), self.model()
        differing = differences(stored, identity) if stored else []
        # An ask-and-tell session names no model, and a Python function is compared when it is about to be run.
        changed = differences(stored_model, model) if stored_model and model else []
        if (differing or changed) and self._holds_work(not differing):
            advice = "Undo the change, or move that folder away to start afresh"
            if not differing:
                advice += f". {self.how_to_insist}"
            raise InputError(f"{self.folder} holds a study with other {' and '.join(differing + changed)}. {advice}")
        return not (differing or changed)

    def claim(self, identity: dict[str, Any], model: dict[str, str]) -> None:
        """Makes this the store of one study and one model, or refuses it untouched if it holds another's runs."""
        if not self.admits(identity, model):
            for name in (_STATE, _JOURNAL, _MODEL):
                (self.folder / name).unlink(missing_ok=True)
            shutil.rmtree(self.run_folders, ignore_errors=True)
        if self.identity() != identity:
            self._write_json(_STUDY, {"enkal": "store", "version": FORMAT_VERSION, "identity": identity})
        if model:
            self.save_model(model)
        if not self._journal.exists():
            with archive.replacing(self._journal):
                pass
        for abandoned in self.folder.glob(".*.partial"):
            abandoned.unlink()

    def saved_state(self) -> dict[str, Any] | None:
        """The latest state, unless there is none or it is damaged."""
        try:
            return archive.read(self.folder / _STATE, "run", spilled)
        except (FileNotFoundError, InputError):
            return None

    def all_runs(self) -> Iterator[journal.Entry]:
        return (entry for entry, _ in journal.entries(self._journal, 0))

    def read_runs(self, state: Mapping[str, Any] | None) -> None:
        """Finds the runs that `state` does not account for, or all runs if it is None."""
        start, seen = state["journal"] if state else (0, 0)
        size = self._journal.stat().st_size if self._journal.exists() else 0
        self._start = min(start, size)
        entries, self._end = journal.read(self._journal, self._start) if size else ([], 0)
        # A state that knows of a failure may be asking for that run again.
        known = {failure["id"] for failure in state["failures"]} if state else set()
        self.kept = {
            int(entry.row[0]): entry for entry in entries if entry.position >= seen or entry.row[0] not in known
        }

    def append(self, ledger: Ledger, rows: Indices, worked: list[Returned], parameters: Floats) -> None:
        """Makes these runs durable. `parameters` has a row for every run of the round."""
        records = [
            journal.failure_record(ledger.first_id + row, parameters[row], *ledger.errors[row])
            for row in rows.tolist()
            if row in ledger.errors
        ]
        stated = self._columns
        for returned in worked if len(rows) else ():
            if (columns := journal.columns_record(parameters, returned)) != stated:
                records.append(stated := columns)
            records.append(journal.runs_record(returned.rows + ledger.first_id, parameters[returned.rows], returned))
        content = b"".join(records)
        journal.append(self._journal, self._end, content)
        self._end, self._columns = self._end + len(content), stated

    @property
    def save_is_due(self) -> bool:
        """False only while rounds are so quick that saving each would take over a tenth of the time."""
        return time.monotonic() >= self._next_save

    def save_state(self, state: Mapping[str, Any]) -> None:
        began = time.monotonic()
        if not self.kept:
            self._start, self._columns = self._end, b""
        archive.write(self.folder / _STATE, "run", {**state, "journal": [self._start, self._end]})
        self._next_save = began + 10 * (time.monotonic() - began)

    def _holds_work(self, only_the_model_differs: bool) -> bool:
        """False if no run has ever worked, so that a study which is still being set up can be mended."""
        state = self.saved_state()
        if state is None or state["ledger"]["first_id"] or state["ledger"]["told"].any():
            return True
        if not (state["failures"] or only_the_model_differs):  # runs that were asked for may yet be told
            return True
        self.read_runs(state)
        if not all(isinstance(entry.outcome, ModelError) for entry in self.kept.values()):
            return True
        folders = Folders(self, (failure["id"] for failure in state["failures"]))
        waiting = (folders.of(run_id) for run_id in range(len(state["ledger"]["told"])) if run_id not in self.kept)
        return any(status_of(folder) == "0" or is_running(folder) for folder in waiting)

    def _stamps(self) -> list[Any]:
        found = [path.stat() for path in (self._journal, self.folder / _STUDY) if path.exists()]
        return [(stat.st_ino, stat.st_size) for stat in found]

    def _json(self, name: str) -> dict[str, Any] | None:
        try:
            return dict(json.loads((self.folder / name).read_bytes()))
        except FileNotFoundError:
            return None
        except (ValueError, TypeError) as error:
            raise InputError(f"{self.folder / name} is damaged ({error})") from None

    def _write_json(self, name: str, content: Mapping[str, Any]) -> None:
        with archive.replacing(self.folder / name) as file:
            file.write(json.dumps(content, indent=2).encode())


class Folders:
    """Where a program's runs are made. An attempt that follows a failure never shares that failure's folder."""

    def __init__(self, store: Store, failed_ids: Iterable[int]) -> None:
        self._parent, self._failed = store.run_folders, Counter(failed_ids)

    def of(self, run_id: int, retry: int = 0) -> Path:
        again = self._failed[run_id]
        return self._parent / (f"{run_id:06}" + f"-again{again}" * bool(again) + f"-retry{retry}" * bool(retry))
