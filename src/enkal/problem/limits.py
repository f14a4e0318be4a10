"""Data that are only limits, such as "<0.5" from an instrument that detects nothing smaller."""

from typing import Any

import numpy as np

from enkal.errors import InputError
from enkal.linalg.backend import Floats

SIDES = {"<": -1.0, ">": 1.0}
"""Where the measurement lies, relative to the value that is given."""


def split_limits(name: str, values: Any) -> tuple[Any, Floats | None]:
    """`values` without the signs of any limits among them, and their sides, or None if there is no limit."""
    try:
        if np.asarray(values).dtype.kind not in "OU":
            return values, None
    except (TypeError, ValueError, RuntimeError):  # it is ragged or lies on a device, which its reader will tell
        return values, None
    cells = np.array(values, object)
    sides = np.zeros(cells.shape)
    for at, cell in np.ndenumerate(cells):
        if isinstance(cell, str) and (text := cell.strip())[:1] in SIDES:
            try:
                cells[at], sides[at] = float(text[1:]), SIDES[text[0]]
            except ValueError:
                raise InputError(f"{name} holds {cell!r}, but a limit must be like '<0.5' or '>1500'") from None
    return (cells, sides) if sides.any() else (values, None)
