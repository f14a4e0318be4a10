"""What the text of one cell means."""

import re
from collections.abc import Iterable
from unicodedata import normalize

NUMBER = re.compile(r"([+-]?(?:\d+\.?\d*|\.\d+))(?:[ed]([+-]?\d+)|([+-]\d{3}))?", re.I | re.A)
MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "none")
"""In lower case, the usual ways to say that there is no value."""
COMMENT_MARKS = ("#", "//", "%", "!", ";")


def parsed(text: str, decimal: str | None = ".") -> float | None:
    """The number that a cell holds, if it is one."""
    if decimal == ",":
        return None if "." in text else parsed(text.replace(",", "."))
    try:
        return None if "_" in text else float(text)
    except ValueError:
        # Fortran writes 1.0D+03, and drops the letter from an exponent of three digits: 1.0-100.
        found = NUMBER.fullmatch(text.replace("\u2212", "-"))
        if not found or (found[3] and "." not in found[1]):
            return None
        return float(f"{found[1]}e{found[2] or found[3] or 0}")


def is_number(text: str) -> bool:
    """With either decimal mark."""
    return bool(NUMBER.fullmatch(text.replace(",", ".").replace("\u2212", "-")))


def has_number(cells: Iterable[str]) -> bool:
    return any(map(is_number, cells))


def why_no_number(text: str, decimal: str) -> str:
    """The end of a message that says that a cell is not a number. It is empty if the cell does not show why."""
    if text.count(".") > 1 and re.fullmatch(r"[-+.\dEDed]+", text) and not re.fullmatch(r"-?\d+(\.\d{3})+", text):
        return ". If these are several numbers that touch, set widths"
    if re.fullmatch(r"[-+\d.,'\s]+", text) and re.search(r"\d", text):
        return f" with the decimal mark {decimal!r}. Set decimal, thousands or separator"
    if set(text) == {"*"}:
        return ": the value was too wide for its format"
    if text.startswith("="):
        return ", but a formula that was never calculated. Open the file in a spreadsheet, and save it"
    return ""


def plain(name: str) -> str:
    """Without what differs when two people type the same name."""
    return normalize("NFC", " ".join(name.split())).casefold()
