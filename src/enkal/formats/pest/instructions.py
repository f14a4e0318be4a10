"""Instruction files: how to find each observation in a model's output file."""

import re
from enum import Enum, auto
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple, NoReturn

from enkal.errors import InputError
from enkal.formats.cells import parsed
from enkal.formats.pest.lines import Line, delimiter_of, text_of

DUMMY = "dum"
"""The name of an observation that is read only to get past it."""

_BYTES = "latin-1"  # columns count bytes, and this encoding has one character for each
_SHOWN = 60


class Kind(Enum):
    MARKER = auto()
    ADVANCE = auto()
    WHITESPACE = auto()
    TAB = auto()
    FIXED = auto()
    SEMI_FIXED = auto()
    NON_FIXED = auto()


class Instruction(NamedTuple):
    """`text` is a marker or an observation's name. `first` is a number of lines or a column, which counts from 1."""

    kind: Kind
    line: Line
    text: str = ""
    first: int = 0
    last: int = 0


_OBSERVATIONS = (Kind.FIXED, Kind.SEMI_FIXED, Kind.NON_FIXED)
_FORMS = {
    Kind.NON_FIXED: re.compile(r"!(?P<name>[^!]+)!"),
    Kind.WHITESPACE: re.compile(r"w"),
    Kind.ADVANCE: re.compile(r"l(?P<first>\d{1,12})"),
    Kind.TAB: re.compile(r"t(?P<first>\d{1,12})"),
    Kind.FIXED: re.compile(r"\[(?P<name>[^\[\]]+)\](?P<first>\d{1,12}):(?P<last>\d{1,12})"),
    Kind.SEMI_FIXED: re.compile(r"\((?P<name>[^()]+)\)(?P<first>\d{1,12}):(?P<last>\d{1,12})"),
}


class InstructionFile:
    """`separators` are the characters that separate numbers, beside blanks, tabs and commas."""

    def __init__(self, path: Path, separators: str = "") -> None:
        self.text = text_of(path)
        first, *rest = (Line(path.name, number, text) for number, text in enumerate(self.text.split("\n"), 1))
        delimiter = delimiter_of(first, "pif", "![]():&")
        self._separators = " \t," + separators
        self._rows: list[list[Instruction]] = []
        for line in rest:
            text = line.text.strip()
            row = _instructions(line._replace(text=""), text.removeprefix("&"), delimiter)
            if text.startswith("&") and self._rows:
                self._rows[-1] += row
            elif row and row[0].kind not in (Kind.MARKER, Kind.ADVANCE):
                line.refuse("a line of instructions must begin with a marker, with an advance such as l1, or with &")
            elif row:
                self._rows.append(row)
        self.observations = [
            each for row in self._rows for each in row if each.kind in _OBSERVATIONS and each.text != DUMMY
        ]

    def read(self, path: Path, name: str) -> list[float]:
        """A value for each of `observations`. `name` is what a message calls the output file."""
        if not path.is_file():
            raise InputError(f"{name} was not written")
        output, values = _Output(path.read_text(_BYTES), name, self._separators), list[float]()
        for row in self._rows:
            markers = list(takewhile(lambda each: each.kind is Kind.MARKER, row))
            if markers:
                output.find_line(markers)
            for at in range(len(markers), len(row)):
                text = output.follow(row[at], row[at + 1] if at + 1 < len(row) else None)
                if text is not None and row[at].text != DUMMY:
                    values.append(output.number(text, row[at]))
        return values


def _instructions(line: Line, text: str, delimiter: str) -> list[Instruction]:
    if text.count(delimiter) % 2:
        line.refuse(f"a {delimiter} has no partner. It may stand only on both sides of a marker")
    found = []
    for at, piece in enumerate(text.split(delimiter)):
        if at % 2 == 0:
            found += [_instruction(line, word) for word in re.findall(r"![^!\s]+!|\S+", piece)]
        elif piece:
            found.append(Instruction(Kind.MARKER, line, piece.encode(errors="surrogateescape").decode(_BYTES)))
        else:
            line.refuse("a marker is empty")
    return found


def _instruction(line: Line, word: str) -> Instruction:
    for kind, form in _FORMS.items():
        if found := form.fullmatch(word.lower()):
            parts = found.groupdict()
            first = int(parts.get("first", 1))
            if not 1 <= first <= (last := int(parts.get("last", first))):
                line.refuse(f"in {word!r}, lines and columns count from 1, and the lower column comes first")
            return Instruction(kind, line, parts.get("name", ""), first, last)
    return line.refuse(f"{word!r} is no instruction. They look like l1, w, t20, !name!, [name]1:10 and (name)1:10")


class _Output:
    """A model's output file with a cursor, which starts above the first line and only ever moves on."""

    def __init__(self, text: str, name: str, separators: str) -> None:
        self._text, self._name, self._separators = text, name, separators
        self._gap = re.compile(f"[{re.escape(separators)}]+")
        self._word = re.compile(f"[^{re.escape(separators)}]+")
        self._line = ""
        self._end = -1  # of the line, in the text
        self._column = 0  # of the next character to read, from 0

    def find_line(self, markers: list[Instruction]) -> None:
        """Goes to the next line that has all of these markers in their order."""
        began = self._end
        while (at := self._text.find(markers[0].text, self._end + 1)) >= 0:
            self._go_to_line(self._text.rfind("\n", 0, at) + 1)
            if all(self._passed(marker.text) for marker in markers):
                return
        self._end, wanted = began, " and then ".join(repr(marker.text) for marker in markers)
        other_case = (
            markers[0].text.lower() in (rest := self._text[began + 1 :]).lower() and markers[0].text not in rest
        )
        hint = ", except in another letter case" if other_case else ""
        self._refuse(markers[0], f"no later line has {wanted}{hint}")

    def follow(self, instruction: Instruction, following: Instruction | None) -> str | None:
        """Moves the cursor. For an observation, returns the text of its number."""
        match instruction.kind:
            case Kind.MARKER:
                if not self._passed(instruction.text):
                    self._refuse(instruction, f"the rest of the line has no {instruction.text!r}")
            case Kind.ADVANCE:
                for _ in range(instruction.first):
                    if self._end + 1 >= len(self._text):
                        self._refuse(instruction, "the file ends too soon")
                    self._go_to_line(self._end + 1)
            case Kind.WHITESPACE:
                gap = self._gap.search(self._line, self._column)
                self._column = gap.end() if gap else self._refuse(instruction, "the line ends too soon")
            case Kind.TAB:
                self._column = instruction.first
            case Kind.FIXED:
                self._column = instruction.last
                return self._line[instruction.first - 1 : instruction.last].strip()
            case Kind.SEMI_FIXED:
                return self._word_touching(instruction)
            case Kind.NON_FIXED:
                return self._next_word(instruction, following)
        return None

    def number(self, text: str, instruction: Instruction) -> float:
        if (value := parsed(text)) is None:
            self._refuse(instruction, f"{instruction.text} is {text[:_SHOWN]!r}, which is not a number")
        return value

    def _go_to_line(self, start: int) -> None:
        end = self._text.find("\n", start)
        self._end = len(self._text) if end < 0 else end
        self._line, self._column = self._text[start : self._end], 0

    def _passed(self, marker: str) -> bool:
        if (at := self._line.find(marker, self._column)) >= 0:
            self._column = at + len(marker)
        return at >= 0

    def _word_touching(self, instruction: Instruction) -> str:
        word = self._word.search(self._line, instruction.first - 1)
        if not word or word.start() >= instruction.last:
            self._refuse(instruction, f"the columns {instruction.first} to {instruction.last} are blank")
        start, self._column = word.span()
        while start and self._line[start - 1] not in self._separators:
            start -= 1
        return self._line[start : self._column]

    def _next_word(self, instruction: Instruction, following: Instruction | None) -> str:
        """It ends early where the marker that follows it begins."""
        if not (word := self._word.search(self._line, self._column)):
            self._refuse(instruction, f"the line ends before {instruction.text}")
        start, self._column = word.span()
        if following and following.kind is Kind.MARKER:
            at = self._line.find(following.text, start + 1, self._column + len(following.text))
            self._column = at if at >= 0 else self._column
        return self._line[start : self._column]

    def _refuse(self, instruction: Instruction, problem: str) -> NoReturn:
        number = self._text.count("\n", 0, self._end) + 1 if self._end >= 0 else 0
        where = f"{self._name}, line {number}" if number else self._name
        raise InputError(f"{where}: {problem} ({instruction.line.file}, line {instruction.line.number})")
