"""Making a program's runs, or adopting those that were made while the study was away."""

import errno
import os
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Protocol, TypeAlias

from enkal.errors import InputError
from enkal.jobs import Job, LostRunError, ModelError
from enkal.programs import files as sources
from enkal.programs import process
from enkal.programs.outputs import is_text

Shapes: TypeAlias = Mapping[str, tuple[int, ...]]

_INPUTS = ".enkal-inputs"
_FULL = 2**18
_MOST_KEPT = 5
"""Of the temporary folders in which something went wrong. Nothing else would ever remove them."""
_LAST_BYTES, _LAST_LINES = 4000, 10


class Launchable(Protocol):
    """What a launcher needs of a program. `Program` describes each part."""

    base: Path
    keep_folders: bool

    def fingerprints(self) -> dict[str, str]: ...

    def sources(self) -> dict[str, Path]: ...

    def inputs(self, job: Job) -> tuple[list[str], dict[str, str]]: ...

    def fill(self, folder: Path, texts: Mapping[str, str]) -> None: ...

    def output_files(self) -> list[str]: ...

    def read(self, folder: Path, data: Shapes) -> Any: ...


class Launcher:
    """A program within one study, as a map from a job to its outputs or its `ModelError`."""

    def __init__(self, program: Launchable, data: Shapes) -> None:
        self.program, self._data = program, data
        self.environment: dict[str, str] = {}
        self._version = sources.text_digest(*program.fingerprints().values())
        self._digests = {path: sources.digest(path) for path in program.sources().values() if path.is_file()}
        self._processes, self._faulty = process.Processes(), 0

    def __call__(self, job: Job) -> Any:
        if job.folder:
            return self._run(job, job.folder)
        folder, outcome = Path(tempfile.mkdtemp(prefix="enkal-run-")), None
        try:
            outcome = self._run(job, folder)
        finally:
            ended = bool(outcome.details) if isinstance(outcome, ModelError) else _has_faults(outcome)
            self._faulty += ended
            if not (ended and self._faulty <= _MOST_KEPT) and not (self.program.keep_folders and outcome is not None):
                shutil.rmtree(folder, ignore_errors=True)
        if isinstance(outcome, ModelError) and not folder.exists():
            return type(outcome)(outcome.reason, outcome.details.partition("\n")[2])
        return outcome

    def _run(self, job: Job, folder: Path) -> Any:
        try:
            self._processes.wait_for(folder, job.timeout)
            if not self.has_finished(job, folder):
                self._processes.run(self.prepare(job, folder), folder, job.timeout, self.environment)
                _disown_if_disk_is_full(folder)
            return self.outcome(folder)
        except ModelError as error:
            return error

    def is_prepared(self, job: Job, folder: Path) -> bool:
        """Whether the folder was made for exactly this run."""
        if not (folder / _INPUTS).exists():
            return False
        command, texts = self.program.inputs(job)
        marks = self._mark(self._portable(command), texts), self._mark(command, texts)  # enkal 0.1 left the second
        return (folder / _INPUTS).read_text() in marks

    def has_finished(self, job: Job, folder: Path) -> bool:
        return process.has_ended(folder) and self.is_prepared(job, folder)

    def prepare(self, job: Job, folder: Path) -> list[str]:
        """Makes the folder afresh, and returns the command to run in it."""
        for path, digest in self._digests.items():
            if sources.digest(path) != digest:
                raise InputError(f"{path} has changed since the study began. Undo the change to go on")
        command, texts = self.program.inputs(job)
        if folder.exists() and any(folder.iterdir()):  # an empty one may be a temporary folder, which is private
            (folder / _INPUTS).unlink(missing_ok=True)
            shutil.rmtree(folder)
        folder.mkdir(parents=True, exist_ok=True)
        self.program.fill(folder, texts)
        (folder / _INPUTS).write_text(self._mark(self._portable(command), texts))
        return command

    def outcome(self, folder: Path) -> Any:
        """The outputs in a finished folder. Raises `ModelError` if the run failed."""
        status = process.status_of(folder)
        if (code := process.exit_code(status)) == 0:
            try:
                return self.program.read(folder, self._data)
            except InputError as error:
                status = str(error)
        kind = LostRunError if process.ended_from_outside(status) else ModelError
        written = list(filter(is_text, self.program.output_files()))
        blamed = [name for name in written if status.startswith(name)] or written
        raise kind(f"the program {process.ending(code)}" if code else status, _last_words(folder, blamed[:1]))

    def clear(self, folder: Path, outputs: Any) -> None:
        """Disposes of the folder of a run that worked, unless a forecast in it could not be read."""
        if not (_has_faults(outputs) or self.program.keep_folders):
            shutil.rmtree(folder, ignore_errors=True)

    def stop(self) -> None:
        self._processes.stop()

    def _portable(self, command: list[str]) -> list[str]:
        """Without the place of the study, which may be moved while its runs wait."""
        return [word.removeprefix(f"{self.program.base}{os.sep}") for word in command]

    def _mark(self, command: list[str], texts: dict[str, str]) -> str:
        return sources.text_digest(self._version, *command[1:], *texts.values())


def _disown_if_disk_is_full(folder: Path) -> None:
    """What a program did on a full disk says nothing about its parameters, so that run must be made again."""
    total, _, free = shutil.disk_usage(folder)
    if total and free < _FULL:
        (folder / process.STATUS).unlink()
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(folder))


def _has_faults(outputs: Any) -> bool:
    return isinstance(outputs, dict) and any(isinstance(value, Exception) for value in outputs.values())


def _last_words(folder: Path, outputs: list[str]) -> str:
    """Where to look, and the end of what the program printed and wrote, where it may have left its own error."""
    lines = [f"Its folder is {folder}"]
    for name in dict.fromkeys([process.STDERR, process.STDOUT, *outputs]):
        if (folder / name).is_file():
            with (folder / name).open("rb") as file:
                file.seek(max(file.seek(0, os.SEEK_END) - _LAST_BYTES, 0))
                text = file.read().decode(errors="replace")
            if "\0" not in text and (last := list(filter(str.strip, text.splitlines()))[-_LAST_LINES:]):
                lines += [f"{name} ends:", *(f"  {line}" for line in last)]
    return "\n".join(lines if len(lines) > 1 else [*lines, "It printed nothing."])
