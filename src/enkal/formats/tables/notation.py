"""Decimal marks and thousands separators. `1,200` and `1.200` mean what the other numbers around them show."""

import math
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from enkal.formats.cells import is_number, parsed
from enkal.linalg.backend import Floats

_GROUPED = re.compile(r"[-+\u2212]?[1-9]\d{0,2}(?P<between>[.,'\u2019\s])\d{3}(?:(?P=between)\d{3})*(?P<rest>[.,]\d*)?")
_NEVER_DECIMAL = "'\u2019\u00a0\u202f\u2009"
"""Apostrophes and no-break spaces, which stand between digits only to group them."""
_EITHER = re.compile(r"[-+\u2212]?[1-9]\d{0,2}[.,]\d{3}")
_SHORT_WHOLE = re.compile(r"[-+]?\d{1,3}")
_LONG_WHOLE = re.compile(r"[-+]?\d{4,}")


@dataclass(frozen=True)
class Notation:
    decimal: str = "."
    thousands: str | None = None

    def standard(self, text: str) -> str | None:
        """A number with a decimal point and no separators, or None if the text is no number."""
        if (grouped := _GROUPED.fullmatch(text)) and (between := grouped["between"]) != self.decimal:
            shown = between in _NEVER_DECIMAL or (grouped["rest"] or "").startswith(self.decimal)
            if shown or between == self.thousands:
                text = text.replace(between, "")
        if parsed(text, self.decimal) is None:
            return None
        return text.replace(self.decimal, ".")

    def number(self, text: str) -> float | None:
        return parsed(self.standard(text) or "")

    def numbers(self, texts: list[str]) -> Floats:
        """NaN for a text that is no number."""
        joined = "\0".join(texts)
        if "_" not in joined and not (self.decimal == "," and "." in joined):
            with suppress(ValueError):
                standard = texts if self.decimal == "." else joined.replace(",", ".").split("\0")
                return np.fromiter(map(float, standard), float, len(texts))
        known = {text: math.nan if (number := self.number(text)) is None else number for text in set(texts)}
        return np.fromiter(map(known.__getitem__, texts), float, len(texts))


def decimal_shown(texts: Iterable[str]) -> str | None:
    """The mark of the first number that can be read with only one."""
    for text in texts:
        if (grouped := _GROUPED.fullmatch(text)) and grouped["rest"]:
            if grouped["rest"][0] != grouped["between"]:
                return grouped["rest"][0]
        elif is_number(text) and not _EITHER.fullmatch(text) and (mark := re.search("[.,]", text)):
            return mark[0]
    return None


def possible_thousands_point(texts: Iterable[str], *, usual: bool) -> str | None:
    """Where no number shows the decimal mark, one such as 1.200 that may well mean 1200.

    Unless such points are `usual` in the file's kind, it takes a last digit of 0 beside a whole number: no way of
    printing decimals gives both.
    """
    distinct = dict.fromkeys(texts)
    if any(map(_LONG_WHOLE.fullmatch, distinct)):
        return None
    pointed = [text for text in distinct if "." in text and _EITHER.fullmatch(text)]
    if not usual:
        pointed = [text for text in pointed if text.endswith("0")] if any(map(_SHORT_WHOLE.fullmatch, distinct)) else []
    return pointed[0] if pointed else None
