"""The files that make up a program: finding them, and telling when they have changed."""

import hashlib
import os
import shutil
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

from enkal.errors import InputError

_SCRIPTS = {".awk", ".bash", ".jar", ".jl", ".js", ".lua", ".m", ".pl", ".py", ".r", ".rb", ".sh", ".tcl"}


def existing(what: str, base: Path, path: str | os.PathLike[str]) -> Path:
    if not (found := base / Path(path).expanduser()).exists():
        raise InputError(f"{what} {found} does not exist")
    return found


def executable(name: str, base: Path) -> Path:
    """A path from `base`, or else a name on the PATH."""
    local = base / Path(name).expanduser()
    if found := shutil.which(local) or (None if os.path.dirname(name) else shutil.which(name)):
        return Path(found).absolute()
    if local.is_file():
        raise InputError(f"{local} is not executable. Run chmod +x on it, or put its interpreter first in the command")
    hint = ". Give each word of the command as an item of its own" * (" " in name)
    raise InputError(f"the program {name!r} is neither in {base} nor on the PATH{hint}")


def write_inputs(folder: Path, texts: Mapping[str, str], outputs: Iterable[str]) -> None:
    """Also makes room for the outputs. A copied folder may hold those of a run made by hand."""
    for target in {*texts, *outputs}:
        made_room(folder, target).unlink(missing_ok=True)
    for target, text in texts.items():
        (folder / target).write_bytes(text.encode(errors="surrogateescape"))


def made_room(folder: Path, target: str) -> Path:
    if "/" in target:
        (folder / target).parent.mkdir(parents=True, exist_ok=True)
    return folder / target


def is_code(path: Any) -> bool:
    return Path(path).suffix.lower() in _SCRIPTS or os.access(path, os.X_OK)


def text_digest(*texts: str) -> str:
    return hashlib.sha256(ascii(texts).encode()).hexdigest()[:24]


def digest(path: Path) -> str:
    """Of a file, or of a folder with all that it holds."""
    return text_digest(*(f"{file.relative_to(path)} {_file_digest(file, stamp(file))}" for file in _files_in(path)))


def stamp(file: Path) -> tuple[int, int]:
    found = file.stat()
    return found.st_size, found.st_mtime_ns


@lru_cache(maxsize=4096)
def _file_digest(file: Path, _stamp: tuple[int, int]) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def _files_in(path: Path) -> Iterator[Path]:
    if path.is_file():
        yield path
    elif path.is_dir():
        for child in sorted(path.iterdir()):
            if child.name not in ("__pycache__", ".git"):
                yield from _files_in(child)
