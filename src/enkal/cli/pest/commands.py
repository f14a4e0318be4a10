"""A control file's command lines, which are written for a shell and often for Windows."""

import os
import re
import shlex
import shutil
from collections.abc import Sequence
from pathlib import Path

from enkal.formats.pest.lines import Line, located

_WORD = re.compile(r""""([^"]*)"|'[^']*'|[^\s"'<>|&;()]+""")
_OPERATORS = ("&", "|", ";", "(")  # after which another command begins
_WINDOWS_ONLY = (".bat", ".cmd")
_SHELL_WORDS = {".", "cd", "command", "eval", "exec", "export", "for", "if", "set", "source", "time", "ulimit", "while"}


def shell_command(lines: Sequence[Line], folder: Path, root: Path) -> list[str]:
    """One command that starts in a copy of `root`, and runs the lines in its `folder` until one fails."""
    within = os.path.relpath(folder, root)
    if os.name == "nt":
        return [
            os.environ.get("COMSPEC", "cmd.exe"),
            "/c",
            " && ".join([f"cd {within}", *(line.text for line in lines)]),
        ]
    steps = [f"cd {shlex.quote(f'./{within}')}", *(f"( {_for_posix(line, folder, root)}\n)" for line in lines)]
    return ["/bin/sh", "-c", " &&\n".join(steps)]


def programs_on_path(lines: Sequence[Line], folder: Path) -> dict[str, Path]:
    """The program that each line starts, if it lies outside the folder."""
    names = [name for line in lines for name in _unquoted(line).words()[:1] if not located(folder, name).is_file()]
    return {name: Path(found) for name in names if (found := shutil.which(name))}


def _unquoted(line: Line) -> Line:
    """PEST allows quotes around a whole command."""
    words = line.words()
    return line._replace(text=words[0]) if len(words) == 1 and " " in words[0] and "/" not in words[0] else line


def _for_posix(line: Line, folder: Path, root: Path) -> str:
    """With files named as this system finds them. As on Windows, a program in the folder comes before the PATH."""
    text = _unquoted(line).text

    def mended(word: re.Match[str]) -> str:
        name, before = word[1] or word[0], text[: word.start()].rstrip()
        if name.lower() == "nul" and before.endswith(">"):
            return os.devnull
        path = located(folder, name)
        if not before or (before.endswith(_OPERATORS) and not before.endswith(">&") and os.path.isfile(path)):
            return _program(line, name, folder, root) or word[0]
        is_path = os.path.isfile(path) or ("\\" in name and path.parent != folder and os.path.isdir(path.parent))
        return shlex.quote(found) if is_path and (found := _from(folder, root, path, name)) != name else word[0]

    return _WORD.sub(mended, text)


def _program(line: Line, name: str, folder: Path, root: Path) -> str:
    """How to start the program that a command begins with, or nothing if it can stay as it is."""
    path = located(folder, name)
    if path.suffix.lower() in _WINDOWS_ONLY and not _has_shebang(path):
        line.refuse(f"{name} is a batch file for Windows. On this system, write its commands as a shell script")
    if os.path.isfile(path) and os.access(path, os.X_OK):
        return shlex.quote(os.path.join(".", _from(folder, root, path, name)))
    if shutil.which(name) or name in _SHELL_WORDS or re.search(r"[=$`~]", name):
        return ""
    if os.path.isfile(path):
        line.refuse(f"{name} is not executable. Run chmod +x on it, or put its interpreter first in the command")
    if name.lower().endswith(".exe"):
        stem = name[: -len(".exe")]
        return _program(line, stem, folder, root) or shlex.quote(stem)
    return line.refuse(f"the program {name!r} is neither in {folder} nor on the PATH")


def _from(folder: Path, root: Path, path: Path, name: str) -> str:
    """A path within the root starts from a run's copy of it. Any other is the same for all runs."""
    whole = Path(os.path.abspath(path))
    return str(whole) if os.path.isabs(name) or not whole.is_relative_to(root) else os.path.relpath(whole, folder)


def _has_shebang(path: Path) -> bool:
    return os.path.isfile(path) and path.read_bytes().startswith(b"#!")
