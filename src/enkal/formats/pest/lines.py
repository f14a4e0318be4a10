"""Finding the files of a PEST set-up, and reading their lines so that every mistake names its file and line."""

import math
import os
import re
from pathlib import Path
from typing import NamedTuple, NoReturn

from enkal.errors import InputError
from enkal.formats.cells import parsed

_WORD = re.compile(r""""([^"]*)"|'([^']*)'|(\S+)""")
_BEFORE_COMMENT = re.compile(r"""(?:"[^"]*"|'[^']*'|(?<=\S)[#~]|~/|[^#~])*""")


class Line(NamedTuple):
    """A line of a file. `file` is what a message calls it."""

    file: str
    number: int
    text: str

    def refuse(self, problem: str) -> NoReturn:
        raise InputError(f"{self.file}, line {self.number}: {problem}") from None

    def words(self) -> list[str]:
        """Blanks separate words, except between quotes."""
        if '"' not in self.text and "'" not in self.text:
            return self.text.split()
        return ["".join(groups) for groups in _WORD.findall(self.text)]

    def real(self, what: str, text: str) -> float:
        """The finite number that a word of this line holds."""
        value = parsed(text)
        if value is None or not math.isfinite(value):
            hint = ". Write it with a decimal point, and no commas" if "," in text else ""
            self.refuse(f"{what} must be a number, not {text!r}{hint}")
        return value

    def existing(self, folder: Path, name: str) -> Path:
        """The file that this line names."""
        if not (path := located(folder, name)).is_file():
            self.refuse(f"there is no file {name!r} in {folder}")
        return path


def located(folder: Path, name: str) -> Path:
    """The path that `name` would mean on Windows, where backslashes separate folders and letter case is ignored."""
    path = folder
    for part in Path(name.replace("\\", "/").replace("\0", "")).parts:
        if os.path.isdir(path) and not os.path.exists(path / part):
            part = next((other for other in sorted(os.listdir(path)) if other.lower() == part.lower()), part)
        path = path / part
    return path


def text_of(path: Path) -> str:
    """With "\\n" for every line end. Bytes that are not UTF-8 are kept, and can be written back as they were."""
    if "\0" in (text := path.read_text("utf-8-sig", "surrogateescape")):
        raise InputError(f"{path.name} is not plain text. Save it as UTF-8")
    return text.removesuffix("\x1a")  # with which DOS ended a file


def lines_of(path: Path) -> list[Line]:
    """The lines that say something, without the comments that begin with # or, as the manual prints them, ~."""
    lines, name = [], path.name
    for number, text in enumerate(text_of(path).split("\n"), 1):
        if ("#" in text or "~" in text) and (code := _BEFORE_COMMENT.match(text)):
            text = code[0]
        if text := text.strip():
            lines.append(Line(name, number, text))
    return lines


def delimiter_of(first: Line, kind: str, forbidden: str) -> str:
    """The character that follows "ptf" or "pif" on the first line. JUPITER's files begin with "jtf" or "jif"."""
    found = re.fullmatch(rf"\s*[pj]{kind[1:]}\s*(\S)\s*", first.text, re.I)
    if not found or found[1].isalnum() or found[1] in forbidden:
        first.refuse(f"the file must begin with {kind} and a delimiter, as in '{kind} ~', not {first.text[:40]!r}")
    return found[1]
