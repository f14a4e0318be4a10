"""Template files: a model's input file, with a parameter's name in each space that a number is to fill."""

import math
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from enkal.formats.pest.lines import Line, delimiter_of, text_of
from enkal.linalg.backend import Floats

_MOST_DIGITS = 15
"""Further digits would show only the round-off of scales and ties, which an iterative solver can magnify."""
_NARROW = 8
"""In a narrower space a leading zero makes way for one more digit. Some readers, such as JSON's, need the zero."""


class Space(NamedTuple):
    """`width` includes both delimiters."""

    parameter: str
    width: int
    line: Line


class TemplateFile:
    def __init__(self, path: Path) -> None:
        self.text = text_of(path)
        first, *rest = self.text.split("\n")
        delimiter = delimiter_of(Line(path.name, 1, first), "ptf", "")
        self.spaces: list[Space] = []
        for number, text in enumerate(rest, 2):
            if delimiter in text:
                self.spaces += _spaces(Line(path.name, number, ""), text, delimiter)
        between = os.linesep.join(rest).split(delimiter)[::2]
        self._format = "".join(
            text.replace("%", "%%") + f"%{space.width}s" for text, space in zip(between, self.spaces, strict=False)
        ) + between[-1].replace("%", "%%")
        self._order = [space.parameter for space in self.spaces]

    def filled(self, numbers: Mapping[str, str]) -> str:
        """The model's input file, with each parameter's number at the right of its spaces."""
        return self._format % tuple(map(numbers.__getitem__, self._order))


def _spaces(line: Line, text: str, delimiter: str) -> list[Space]:
    if text.count(delimiter) % 2:
        line.refuse(f"a {delimiter} has no partner. It may stand only on both sides of a parameter's name")
    spaces = []
    for inside in text.split(delimiter)[1::2]:
        if len(words := inside.split()) != 1:
            line.refuse(f"{delimiter}{inside}{delimiter} must hold the name of one parameter")
        spaces.append(Space(words[0].lower(), len(inside) + 2, line))
    return spaces


def narrowest(templates: Sequence[TemplateFile]) -> dict[str, Space]:
    """Each parameter's narrowest space. Its number is fitted to that, so that the model reads one value everywhere."""
    found: dict[str, Space] = {}
    for template in templates:
        for space in template.spaces:
            if space.parameter not in found or space.width < found[space.parameter].width:
                found[space.parameter] = space
    return found


class Speller:
    """Writes each parameter as a number that fits its narrowest space, with `zeros` before it if they are wanted."""

    def __init__(self, names: Sequence[str], spaces: Mapping[str, Space], *, exponent: bool, zeros: bool) -> None:
        self._written = [at for at, name in enumerate(names) if name in spaces]
        self._spaces = [spaces[names[at]] for at in self._written]
        self._exponent, self._zeros = exponent, zeros

    def numbers(self, values: Floats) -> dict[str, str]:
        """From a value for each of `names`. Raises `ValueError` if one does not fit."""
        numbers = {}
        for (name, width, line), value in zip(self._spaces, values[self._written].tolist(), strict=True):
            if not (text := spelled(value, width, exponent=self._exponent)):
                raise ValueError(f"{name} = {value:g} does not fit its space in {line.file}, line {line.number}")
            numbers[name] = text.zfill(width) if self._zeros else text
        return numbers

    def identity(self) -> list[str]:
        return [*(space.parameter for space in self._spaces), f"{self._exponent} {self._zeros}"]


def spelled(value: float, width: int, *, exponent: bool = True) -> str:
    """`value` with as many digits as fit, and with the decimal point without which Fortran would place its own.

    It is empty if not even one digit fits.
    """
    text = f"{value:.{_MOST_DIGITS}}"
    if len(text) <= width and "." in text and (exponent or "e" not in text):
        return text
    if not math.isfinite(value := float(text)):
        return ""
    spellings = [_in_decimals(value, width), _with_exponent(value, width) if exponent else ""]
    fitting = [text for text in spellings if text and (float(text) != 0 or value == 0)]
    return min(fitting, key=lambda text: abs(float(text) - value), default="")


def _in_decimals(value: float, width: int) -> str:
    no_zero = width < _NARROW and abs(value) < 1
    before_point = len(str(int(abs(value)))) + (value < 0) - no_zero
    for decimals in range(width - before_point - 1, -1, -1):  # rounding up can add a digit
        text = f"{value:#.{decimals}f}"
        if no_zero and decimals:
            text = text.replace("0.", ".", 1)
        if len(text) <= width:
            return text
    return ""


def _with_exponent(value: float, width: int) -> str:
    shortest = len("1.e0") + (value < 0)
    for decimals in range(min(width - shortest, _MOST_DIGITS - 1), -1, -1):
        digits, _, power = f"{value:#.{decimals}e}".partition("e")
        if len(text := f"{digits}e{int(power)}") <= width:
            return text
    return ""
