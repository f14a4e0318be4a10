"""A template's operators and functions. They act on each element of an array, and give finite real numbers or fail."""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from jinja2 import Undefined

from enkal.formats.templates import limits
from enkal.formats.templates.spelling import ARRAYS, Formatted, each, percent_formatted

BINARY: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "//": operator.floordiv,
    "%": operator.mod,
    "**": operator.pow,
}
UNARY: dict[str, Callable[[Any], Any]] = {"+": operator.pos, "-": operator.neg}


def binary(symbol: str, left: Any, right: Any) -> Any:
    if isinstance(left, str) or isinstance(right, str):
        return _with_text(symbol, left, right)
    if not isinstance(left, ARRAYS) and not isinstance(right, ARRAYS):
        return _of_numbers(symbol, left, right)
    # As objects, the elements follow the very rules of single numbers.
    arrays = np.array(left, object), np.array(right, object)
    try:
        shape = np.broadcast_shapes(*(array.shape for array in arrays))
    except ValueError:
        raise ValueError(f"arrays of shapes {arrays[0].shape} and {arrays[1].shape} cannot be combined") from None
    limits.spend(math.prod(shape))
    with np.errstate(all="ignore"):  # each element is checked by itself
        return np.frompyfunc(partial(_of_numbers, symbol), 2, 1)(*arrays).tolist()


def unary(symbol: str, value: Any) -> Any:
    return each(lambda item: UNARY[symbol](_number(item)), value)


def _of_numbers(symbol: str, left: Any, right: Any) -> Any:
    left, right = _number(left), _number(right)
    try:
        if symbol == "**":
            math.pow(left, right)  # it fails at once, where Python's own power would grow without end or be complex
        if math.isfinite(value := BINARY[symbol](left, right)):
            return value
    except (ArithmeticError, ValueError):
        pass
    raise ValueError(f"({left:.6g}) {symbol} ({right:.6g}) is not a finite real number")


def _with_text(symbol: str, left: Any, right: Any) -> Any:
    """Text can be joined, repeated, and used as a format."""
    if symbol == "+" and isinstance(left, str) and isinstance(right, str):
        return limits.joined("", [left, right])
    text, count = (left, right) if isinstance(left, str) else (right, left)
    if not isinstance(text, Formatted):
        if symbol == "%" and text is left:
            return percent_formatted(left, right)
        if symbol == "*" and isinstance(count, int):
            limits.check_length(len(text) * count)
            return text * count
    return _number(text)


def _number(value: Any) -> Any:
    if isinstance(value, (float, int)):
        return value
    if isinstance(value, str):
        raise TypeError(
            f"arithmetic needs numbers, but {value[:30]!r} is text. A filter or a format takes only the value next to "
            "it, so put brackets around the arithmetic, as in (2 * k) | width(10)"
        )
    if isinstance(value, Undefined):
        float(value)  # raises the error that names what is undefined
    raise TypeError(f"arithmetic needs numbers or regular arrays of them, not a {type(value).__name__}")


def _elementwise(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def of_number(value: Any) -> Any:
        try:
            return function(_number(value))
        except (OverflowError, ValueError):
            raise ValueError(f"{function.__name__}({value:.6g}) is not a finite real number") from None

    return lambda value: each(of_number, value)


FUNCTIONS = {
    function.__name__: _elementwise(function)
    for function in (abs, math.exp, math.log, math.log10, math.sqrt, math.sin, math.cos, math.tan)
}
