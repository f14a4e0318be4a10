"""A whole folder that holds a model, of which each run gets its own copy."""

import os
import re
import shutil
import stat
from collections.abc import Collection
from pathlib import Path

from enkal.errors import InputError

_NOT_THE_MODEL = re.compile(r"\.git|__pycache__|\.enkal-.*|.*\.((store|results)(\.old-\d+)?|round-\d+\.csv)")
_LOG = re.compile(r".*\.log|nohup\.out|slurm-[\d_]+\.out|.*\.[oe]\d+")
_EXECUTABLE_FORMATS = (b"\x7fELF", b"\xcf\xfa\xed\xfe")  # Linux's and macOS's
_MOST_FILES = 50_000


def is_enkals_own(path: Path) -> bool:
    """Whether it is, or lies in, what enkal or Python or git keeps beside a model."""
    return any(map(_NOT_THE_MODEL.fullmatch, path.parts))


def _is_store(entry: os.DirEntry[str]) -> bool:
    """One that was made from Python can have any name."""
    return os.path.isfile(mark := Path(entry, "study.json")) and b'"enkal"' in mark.read_bytes()


class ModelFolder:
    """The files in `source` as they are now, without enkal's own folders.

    Args:
        source: The folder.
        left_out: Paths within it that no run gets, such as the outputs of a run made by hand.
        linked: Files and folders within it that runs only read. They are linked, as are compiled programs, Python
            environments and whatever is a link already.
    """

    def __init__(self, source: Path, *, left_out: Collection[str] = (), linked: Collection[Path] = ()) -> None:
        self._source, self._left_out, self._shared = source, set(left_out), set(map(os.path.abspath, linked))
        self._folders, self._copied, self._linked = list[str](), dict[str, int](), list[str]()
        self._parts: set[str] = set()
        self._list("")

    def disregard(self, settings: Collection[Path], counted: Collection[str]) -> None:
        """Takes out of `sources` the files that state the study, and those that came after it began.

        `counted` are the names of the sources at that time, or none if it has not begun. A later file cannot matter
        unless one of those has changed to refer to it, so notes and plots can be saved beside the model.
        """
        apart = set(map(os.path.abspath, settings))
        self._parts = {
            name
            for name in self._parts
            if os.path.abspath(self._source / name) not in apart and (not counted or f"file {name}" in counted)
        }

    def sources(self) -> dict[str, Path]:
        """The files whose change would make it another model, by the names that a message gives them."""
        return {f"file {name}": self._source / name for name in sorted(self._parts)}

    def copy_into(self, folder: Path) -> None:
        for name in self._folders:
            (folder / name).mkdir(parents=True, exist_ok=True)
        for name in self._linked:
            (folder / name).symlink_to(self._source / name)
        for name, mode in self._copied.items():
            try:
                shutil.copyfile(self._source / name, folder / name)
            except FileNotFoundError:
                if name in self._parts:
                    raise
                continue  # such as an editor's temporary file
            os.chmod(folder / name, mode | stat.S_IWUSR)

    def _list(self, within: str) -> None:
        for entry in sorted(os.scandir(self._source / within), key=lambda entry: entry.name):
            name = within + entry.name
            if (
                name in self._left_out
                or is_enkals_own(Path(entry.name))
                or _is_store(entry)
                or not os.path.exists(entry)
            ):
                continue
            if len(self._copied) + len(self._folders) > _MOST_FILES:
                raise InputError(
                    f"{self._source} holds over {_MOST_FILES:,} files, and each run would get a copy of them all. "
                    "Give the model a folder of its own"
                )
            if entry.is_dir() and self._is_shared(entry, name):
                self._linked.append(name)
            elif entry.is_dir():
                self._folders.append(name)
                self._list(f"{name}/")
            elif entry.is_file():
                self._add_file(entry, name)

    def _add_file(self, entry: os.DirEntry[str], name: str) -> None:
        if self._is_shared(entry, name):
            self._linked.append(name)
        else:
            self._copied[name] = stat.S_IMODE(entry.stat().st_mode)
        # A file that is empty, or named as a log, may be where the study's own messages are going.
        if entry.stat().st_size and not _LOG.fullmatch(entry.name):
            self._parts.add(name)

    def _is_shared(self, entry: os.DirEntry[str], name: str) -> bool:
        if os.name == "nt" or any(written.startswith(f"{name}/") for written in self._left_out):
            return False  # Windows lets few users make links, and a run must never write through one
        if entry.is_symlink() or os.path.abspath(entry) in self._shared:
            return True
        if entry.is_dir():
            return Path(entry, "pyvenv.cfg").exists() or Path(entry, "conda-meta").exists()
        with open(entry, "rb") as file:
            return file.read(len(_EXECUTABLE_FORMATS[0])) in _EXECUTABLE_FORMATS
