"""Jinja2's filters, made to treat a list as an array of numbers."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial, wraps
from typing import Any, TypeAlias

import numpy as np

from enkal.formats.templates import limits
from enkal.formats.templates.arithmetic import FUNCTIONS
from enkal.formats.templates.spelling import (
    ARRAYS,
    Formatted,
    each,
    elements,
    in_columns,
    percent_formatted,
    spelled,
    writable,
)

Filter: TypeAlias = Callable[..., Any]

_FOR_EACH_ELEMENT = {"float", "int", "round"}
_OVER_ALL_ELEMENTS = {"max", "min", "sum"}
_OF_TEXT = {"capitalize", "center", "indent", "lower", "replace", "string", "title", "trim", "upper", "wordwrap"}
_AT_NO_COST = {"count", "d", "default", "first", "last", "length"}
_WITH_A_WIDTH = {"batch", "center", "indent", "round", "slice", "tojson", "width"}


def array_filters(built_in: Mapping[str, Filter], line_end: str) -> dict[str, Filter]:
    """`random` is left out, since a run must depend only on its parameters and its seed."""
    own: dict[str, Filter] = {"width": in_columns, "format": _format, "flatten": _flatten, "transpose": _transpose}
    filters = {**built_in, **FUNCTIONS, **own}
    return {name: _adapted(name, function, line_end) for name, function in filters.items() if name != "random"}


def _adapted(name: str, function: Filter, line_end: str) -> Filter:
    leading = int(hasattr(function, "jinja_pass_arg"))  # Jinja2 hands some filters its context before the value

    @wraps(function)
    def adapted(*arguments: Any, **options: Any) -> Any:
        context, value, settings = arguments[:leading], arguments[leading], arguments[leading + 1 :]
        if name in _WITH_A_WIDTH:
            limits.check_width(*settings[:1], *options.values())
        if name in _AT_NO_COST or (name in {"join", *_OVER_ALL_ELEMENTS} and "attribute" in options):
            return function(*arguments, **options)
        return _applied(name, lambda given: function(*context, given, *settings, **options), value, line_end)

    return adapted


def _applied(name: str, apply: Callable[[Any], Any], value: Any, line_end: str) -> Any:
    if name in _FOR_EACH_ELEMENT:
        return each(lambda item: apply(writable(item)), value)
    if name in _OF_TEXT:
        result = apply(spelled(value, line_end))
        result = result if isinstance(value, str) and not isinstance(value, Formatted) else Formatted(result)
    elif name == "join":
        result = Formatted(apply(list(map(partial(spelled, line_end=line_end), value))))
    elif isinstance(value, ARRAYS):
        limits.spend(len(value))
        result = apply(_flatten(value) if name in _OVER_ALL_ELEMENTS else value)
    else:
        result = apply(value if isinstance(value, Iterable) else writable(value))
    limits.check_size(result := list(result) if isinstance(result, Iterator) else result)
    return result


def _format(pattern: str, *values: Any, **named: Any) -> Any:
    return percent_formatted(str(pattern), named or (values[0] if len(values) == 1 else values))


def _flatten(array: Any) -> list[Any]:
    return list(elements(array))


def _transpose(array: Any) -> Any:
    return np.array(array, object).T.tolist()
