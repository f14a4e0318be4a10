"""How a template's values become text. Only finite numbers, text and arrays of them do."""

import math
import re
from collections.abc import Callable, Iterator
from typing import Any

from jinja2 import Undefined

from enkal.formats.templates import limits

ARRAYS = (list, range)

_FORMAT_NUMBERS = re.compile(r"(?:%[-+ #0]*|\{[^{}:]*:[^{}\d]*)(\d*)\.?(\d*)")
"""The width and the precision of a % or {} format."""


class Formatted(str):
    """Numbers that have been made into text, so that arithmetic on them is a slip."""


class _Column(Formatted):
    """An element of an array in fixed columns, which have no gaps between them."""


def spelled(value: Any, line_end: str) -> str:
    """An array as numbers between spaces, a row to a line. A number prints as the shortest text that is exact."""
    if not isinstance(value, ARRAYS):
        return str(writable(value))
    limits.spend(len(value))
    if not value:
        return ""
    gap = line_end if isinstance(value[0], ARRAYS) else "" if isinstance(value[0], _Column) else " "
    return limits.joined(gap, [spelled(item, line_end) for item in value])


def writable(value: Any) -> Any:
    """`value`, if it is a number or text. What is undefined raises its own error when it is made into text."""
    if isinstance(value, float) and not math.isfinite(value):
        raise ValueError(f"{value} is not a number that a program can be given")
    if isinstance(value, tuple):
        raise TypeError("a comma makes several values of one. Write decimals with a point, and an array as [a, b]")
    if not isinstance(value, (float, int, str, Undefined)):
        kind = "function" if callable(value) else type(value).__name__
        raise TypeError(f"{'nothing' if value is None else f'a {kind}'} would be written in place of a number or text")
    return value


def each(function: Callable[[Any], Any], value: Any) -> Any:
    """`function` of a number, or of every element of an array."""
    if not isinstance(value, ARRAYS):
        return function(value)
    limits.spend(len(value))
    return [each(function, item) for item in value]


def elements(value: Any) -> Iterator[Any]:
    """Those of an array of any shape, row by row."""
    if isinstance(value, (list, range, tuple)):
        limits.spend(len(value))
        for item in value:
            yield from elements(item)
    else:
        yield value


def check_format(pattern: str, values: Any) -> None:
    for numbers in _FORMAT_NUMBERS.findall(pattern):
        limits.check_width(*(int(number) for number in numbers if number))
    for value in elements(values):
        writable(value)


def percent_formatted(pattern: str, values: Any) -> Any:
    """`pattern % values`, for each element if `values` is an array."""
    check_format(pattern, list(values.values()) if isinstance(values, dict) else values)
    return each(lambda value: Formatted(pattern % value), values)


def in_columns(value: Any, width: int) -> Any:
    kind = _Column if isinstance(value, ARRAYS) else Formatted
    return each(lambda number: kind(_in_width(writable(number), width)), value)


def _in_width(value: float, width: int) -> str:
    """As many digits as fit a fixed column, always with a decimal point, as Fortran's F and E formats need."""
    value = float(value)
    spellings = (
        text.replace("e-0", "e-").replace("e+0", "e").replace("e+", "e")
        for digits in range(17)
        for text in (f"{value:#.{digits}f}", f"{value:#.{digits}e}")
    )
    if not (fitting := [text for text in spellings if len(text) <= width]):
        raise ValueError(f"{value!r} does not fit in {width} characters")
    return min(fitting, key=lambda text: abs(float(text) - value)).rjust(width)
