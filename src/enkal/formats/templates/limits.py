"""What one filling of a template may cost, so that a slip in it ends in a message and not in a hung study."""

from collections.abc import Iterator, Sized
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

MOST_VALUES = 20_000_000
"""In one array, and of passes through loops within loops. The largest models have about ten million cells."""

MOST_STEPS = 5 * MOST_VALUES
"""Passes through loops and elements worked on, all together: a few operations on the largest array."""

MOST_CHARACTERS = 25 * MOST_VALUES
"""Enough for the largest array at full precision."""

MOST_WIDTH = 100_000
"""Of a column, an indent or a row of values."""

_SHALLOW, _MOST_DEEP_CALLS = 5, 20_000
"""Only recursion nests calls more deeply than this, and a call costs as much as a hundred other steps."""


@dataclass
class _Spent:
    steps: int = 0
    depth: int = 0
    deep_calls: int = 0
    passes: dict[int, int] = field(default_factory=dict)
    """For each loop, its length times those of the loops around it."""


_spent: ContextVar[_Spent] = ContextVar("spent")


@contextmanager
def counting() -> Iterator[None]:
    token = _spent.set(_Spent())
    try:
        yield
    finally:
        _spent.reset(token)


def spend(values: int) -> None:
    """Counts the work on an array of that many values, before it is done."""
    spent = _spent.get()
    spent.steps += values
    _refuse_over(MOST_VALUES, values, "values in one array")
    _refuse_over(MOST_STEPS, spent.steps, "steps of work")


def loop_over(items: Any, loop: int, outer_loop: int | None) -> Any:
    """The items of a loop, fixed before it starts, so that it cannot add to them."""
    items = items if isinstance(items, range) else list(items)
    passes = _spent.get().passes
    passes[loop] = len(items) * (1 if outer_loop is None else passes[outer_loop])
    _refuse_over(MOST_VALUES, passes[loop], "passes through its loops")
    spend(len(items))
    return items


@contextmanager
def calling() -> Iterator[None]:
    spent = _spent.get()
    spent.depth += 1
    spent.deep_calls += spent.depth > _SHALLOW
    _refuse_over(_MOST_DEEP_CALLS, spent.deep_calls, "recursive calls")
    try:
        yield
    finally:
        spent.depth -= 1


def check_size(value: Any) -> None:
    if isinstance(value, str):
        check_length(len(value))
    elif isinstance(value, Sized):
        _refuse_over(MOST_VALUES, len(value), "values in one array")


def check_length(characters: int) -> None:
    _refuse_over(MOST_CHARACTERS, characters, "characters")


def check_width(*arguments: Any) -> None:
    for argument in arguments:
        if isinstance(argument, int):
            _refuse_over(MOST_WIDTH, abs(argument), "as a width or a number of digits")


def joined(gap: str, texts: list[str]) -> str:
    check_length(sum(map(len, texts)) + len(gap) * len(texts))
    return gap.join(texts)


def _refuse_over(limit: int, count: int, what: str) -> None:
    if count > limit:
        raise ValueError(f"it asks for {count:,} {what}, and the limit is {limit:,}")
