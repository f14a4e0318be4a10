"""A folder that keeps the run table of one model, and the study that is a view of it."""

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
from enkal.core.run_table import Names, RunTable, Shapes
from enkal.errors import InputError, listing
from enkal.linalg.storage.spill import spilled
from enkal.programs.process import end_in, is_running, status_of
from enkal.store import format_1, log
from enkal.store.identity import VERSION, differences, model_differences
from enkal.store.lock import is_locked, locked

_STUDY, _MODEL, _LOG, _STATE, _RESULT, _LOCK = "study.json", "model.json", "runs.log", "state.npz", "result.npz", "lock"
_NAMES, _STEPS, _LOG_OF_FORMAT_1 = "names.json", "steps.json", "runs-format-1.log"

_SAVING_SHARE = 0.1
"""The most of a study's time that goes into saving its state."""


class Store:
    """The log of runs is the record. The state only saves replaying it from the start."""

    def __init__(self, folder: archive.PathLike) -> None:
        if not isinstance(folder, str | os.PathLike) or not os.fspath(folder):
            raise InputError(f"store must be the path of a folder, not {folder!r}")
        self.folder = Path(folder).expanduser().absolute()
        self.run_folders = self.folder / "runs"
        self.result_file = self.folder / _RESULT
        self._log = self.folder / _LOG
        self._writing = False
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
        archive.require_readable(self.folder, version)
        return study["identity"]

    @property
    def is_format_1(self) -> bool:
        return (self._json(_STUDY) or {}).get("version") == 1

    def model(self) -> dict[str, str]:
        """What is known of the model that made the runs: digests of its files, and any version that was stated."""
        model = self._json(_MODEL) or {}
        return {} if self.is_format_1 and "interrupted" in model else model  # those were digests of a function's code

    def save_model(self, model: Mapping[str, str]) -> None:
        if self._json(_MODEL) != model:
            self._write_json(_MODEL, model)

    def output_names(self) -> Names:
        return self._json(_NAMES) or {}

    def save_output_names(self, names: Names) -> None:
        """An output whose names change while the study goes on holds a mixture, and is left with none."""
        if not names:
            return
        if stored := self.output_names():
            names = {key: stored[key] if stored.get(key) == names.get(key) else [] for key in stored | names}
        if names != stored:
            self._write_json(_NAMES, names)

    def steps(self) -> dict[str, Any]:
        """Of an asynchronous study, by round: the runs that had ended in time for it, and where its plan begins."""
        return self._json(_STEPS) or {}

    def save_steps(self, steps: Mapping[str, Any]) -> None:
        with archive.replacing(self.folder / _STEPS) as file:
            file.write(json.dumps(steps).encode())

    @property
    def in_use(self) -> bool:
        return is_locked(self.folder / _LOCK)

    @property
    def last_written(self) -> float:
        return self._log.stat().st_mtime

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
        stored = self.identity()
        differing, changed = differences(stored, identity) if stored else [], model_differences(self.model(), model)
        if (differing or changed) and self._holds_work(only_the_model_differs=not differing):
            advice = "Undo the change, or move that folder away to start afresh"
            if not differing:
                advice += f". If the change cannot alter the outputs, delete {self.folder / _MODEL} to go on"
            elif "purpose" not in stored | identity and not model_differences(self.model(), model, reading=False):
                advice = "Undo the change, or name a new store and give this one as reuse"
            raise InputError(f"{self.folder} holds a study with other {' and '.join(differing + changed)}. {advice}")
        return not (differing or changed)

    def claim(self, identity: dict[str, Any], model: dict[str, str]) -> None:
        """Makes this the store of one study and one model, or refuses it untouched if it holds another's runs.

        A version that is new to runs of no stated version is not recorded here, but once they have passed a check.
        """
        if not (admitted := self.admits(identity, model)):
            self.clear()
        if not (admitted and self.identity()):
            self._write_study(identity)
        if self._json(_MODEL) is not None or self.is_format_1:
            model = self.model() | {part: digest for part, digest in model.items() if part != VERSION}
        self.save_model(model)
        if not self._log.exists():
            log.write(self._log, [])
        for abandoned in self.folder.glob(".*.partial"):
            abandoned.unlink()

    def clear(self) -> None:
        for name in (_RESULT, _STATE, _LOG, _LOG_OF_FORMAT_1, _NAMES, _STEPS, _MODEL):
            (self.folder / name).unlink(missing_ok=True)
        shutil.rmtree(self.run_folders, ignore_errors=True)

    def upgrade(self, tables: Iterable[RunTable]) -> None:
        """Gives a store of format 1 a log of these runs. Its old log is kept, so an interruption loses nothing."""
        if not (old := self.folder / _LOG_OF_FORMAT_1).exists():
            self._log.rename(old)
        log.write(self._log, tables)
        self._write_study(self.identity())

    def saved_state(self) -> dict[str, Any] | None:
        """The latest state, unless there is none or it is damaged."""
        try:
            return format_1.renamed(archive.read(self.folder / _STATE, "run", spilled))
        except (FileNotFoundError, InputError):
            return None

    def tables(self, parameters: Shapes | None = None, data: Shapes | None = None) -> list[RunTable]:
        """Every run, in the order in which they ended. It needs no lock.

        Format 1 kept no names, so there they come from `parameters` and, if the state has none either, from `data`.
        """
        if not self.is_format_1:
            return log.read(self._log)
        if state := self.saved_state():
            data = {key: tuple(shape) for key, shape in state["round"]["shapes"].items()}
        old = self.folder / _LOG_OF_FORMAT_1
        return format_1.read(old if old.exists() else self._log, parameters or {}, data or {})

    def begin_with(self, tables: Iterable[RunTable]) -> None:
        log.write(self._log, tables)

    def append(self, tables: Iterable[RunTable]) -> None:
        log.append(self._log, tables)

    def forget_failures(self, others: Iterable[RunTable], ids: Iterable[int]) -> None:
        """Keeps only the `others`. The folders of the runs `ids` go, and so does all that was worked out from them."""
        for name in (_RESULT, _STATE, _STEPS):
            (self.folder / name).unlink(missing_ok=True)
        Folders(self, ()).discard(ids)
        log.write(self._log, others)

    @property
    def save_is_due(self) -> bool:
        """False only while rounds are so quick that saving each would take too much of the time."""
        return time.monotonic() >= self._next_save

    def save_state(self, state: Mapping[str, Any]) -> None:
        began = time.monotonic()
        archive.write(self.folder / _STATE, "run", state)
        self._next_save = began + (time.monotonic() - began) / _SAVING_SHARE

    def _holds_work(self, *, only_the_model_differs: bool) -> bool:
        """False if no run has ever worked, so that a study which is still being set up can be mended."""
        tables = self.tables()
        if any(table.gave_numbers.any() for table in tables):
            return True
        if not only_the_model_differs and (state := self.saved_state()) and not state["failures"]:
            return True  # runs that were asked for may yet be told
        failed = [run_id for table in tables for run_id in table.ids.tolist()]
        folders = Folders(self, failed)
        ids = {int(name) for folder in self.run_folders.glob("*") if (name := folder.name.partition("-")[0]).isdigit()}
        return any(status_of(folder) == "0" or is_running(folder) for folder in map(folders.of, ids))

    def _stamps(self) -> list[Any]:
        found = [path.stat() for path in (self._log, self.folder / _STUDY) if path.exists()]
        return [(stat.st_ino, stat.st_size) for stat in found]

    def _json(self, name: str) -> dict[str, Any] | None:
        try:
            return dict(json.loads((self.folder / name).read_bytes()))
        except FileNotFoundError:
            return None
        except (ValueError, TypeError) as error:
            raise InputError(f"{self.folder / name} is damaged ({error})") from None

    def _write_study(self, identity: dict[str, Any]) -> None:
        self._write_json(_STUDY, {"enkal": "store", "version": archive.FORMAT_VERSION, "identity": identity})

    def _write_json(self, name: str, content: Mapping[str, Any]) -> None:
        with archive.replacing(self.folder / name) as file:
            file.write(json.dumps(content, indent=2).encode())


class Folders:
    """Where a program's runs are made. An attempt that follows a failure never shares that failure's folder."""

    def __init__(self, store: Store, failed_ids: Iterable[int]) -> None:
        self._parent, self._failed = store.run_folders, Counter(failed_ids)

    def of(self, run_id: int, retry: int = 0) -> Path:
        parts = [f"{run_id:06}"]
        if again := self._failed[run_id]:
            parts.append(f"again{again}")
        if retry:
            parts.append(f"retry{retry}")
        return self._parent / "-".join(parts)

    def discard(self, ids: Iterable[int]) -> None:
        """Removes those of every attempt at these runs, and ends any program that this machine is running there."""
        names = {self.of(run_id).name.partition("-")[0] for run_id in ids}
        for folder in self._parent.glob("*"):
            if folder.name.partition("-")[0] in names:
                end_in(folder)
                shutil.rmtree(folder, ignore_errors=True)
