"""Refusing a size that can only be a slip, before anything of that size is made."""

from enkal.errors import InputError, whole_number
from enkal.linalg.storage.memory import require_memory

MOST_MEMBERS = 10_000_000
"""Ten times the most that a particle method uses, even on a model that costs nothing."""

MOST_TIME_STEPS = 100_000_000
"""Three years of seconds."""

MOST_VARIABLES, MOST_PER_SIDE = 100_000_000, 10_000
"""Of a built-in model: in all, and along each side of a square."""


def checked_size(name: str, value: object, least: int, most: int, numbers_each: int = 0) -> int:
    """`value` as an int from `least` to `most`, if memory can hold that many rows of `numbers_each` numbers."""
    if (size := whole_number(name, value, least)) > most:
        raise InputError(f"{name} is {size:,}, and the limit is {most:,}")
    require_memory(f"{name} = {size:,}", 8 * size * numbers_each, "Ask for fewer")
    return size
