"""A text file's format, and the cells and numbers in one of its lines."""

import csv
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from pathlib import Path
from typing import Any
from unicodedata import normalize

from enkal.errors import InputError, one_of, whole_number

NUMBER = re.compile(r"([+-]?(?:\d+\.?\d*|\.\d+))(?:[ed]([+-]?\d+)|([+-]\d{3}))?", re.I | re.A)
_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods", ".numbers")


@dataclass(frozen=True, kw_only=True)
class TableFormat:
    """How a table is written. By default the header shows the separator, and the numbers show the decimal mark.

    `separator` " " means any run of blanks. `skip` counts lines at the top. `no_data` is what stands for a missing
    value, or a list of such.
    """

    separator: str | None = None
    decimal: str | None = None
    skip: int = 0
    no_data: float | str | Sequence[float | str] = ()
    encoding: str = "utf-8-sig"

    def __post_init__(self) -> None:
        if self.separator is not None and not (isinstance(self.separator, str) and len(self.separator) == 1):
            raise InputError(f"separator must be one character, such as ',', ';', '\\t' or ' ', not {self.separator!r}")
        if self.decimal is not None:
            one_of("decimal", self.decimal, (".", ","))
        object.__setattr__(self, "skip", whole_number("skip", self.skip, 0))
        marks = self.no_data if isinstance(self.no_data, list | tuple) else [self.no_data]
        if not all(isinstance(mark, str | Real) for mark in marks):
            raise InputError(f"no_data must be a number, a text or a list of them, not {self.no_data!r}")
        object.__setattr__(self, "no_data", tuple(marks))
        try:
            "".encode(self.encoding)
        except (LookupError, TypeError):
            raise InputError(f"encoding must name one, such as 'cp1252' or 'utf-16', not {self.encoding!r}") from None

    @property
    def marks(self) -> tuple[float | str, ...]:
        """All that stands for no data."""
        return self.no_data  # type: ignore[return-value]

    def lines(self, path: Path, name: str) -> list[str]:
        if path.suffix.lower() in _WORKBOOKS:
            raise InputError(f"{name} is a spreadsheet's workbook. Save its sheet as CSV")
        try:
            if "\0" not in (text := path.read_text(self.encoding)):
                return normalize("NFC", text.removeprefix("\ufeff")).split("\n")
        except UnicodeError:
            pass
        raise InputError(
            f"{name} is not {self.encoding.removesuffix('-sig').upper()} text. Save it as UTF-8 CSV, "
            "or set encoding, such as 'cp1252' or 'utf-16'"
        )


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


def why_no_number(text: str, decimal: str) -> str:
    """The end of a message that says that a cell is not a number."""
    if re.fullmatch(r"[-+\d.,' ]*\d[-+\d.,' ]*", text):
        return (
            f" with the decimal mark {decimal!r}. Set decimal or separator, "
            "and write numbers without thousands separators"
        )
    return ": the value was too wide for its format" * (set(text) == {"*"})


def as_key(text: str) -> float | str:
    value = parsed(text)
    return normalize("NFC", text) if value is None or not math.isfinite(value) else value


def key_text(part: float | str) -> str:
    return part if isinstance(part, str) else repr(part).removesuffix(".0")


def plain(name: str) -> str:
    return normalize("NFC", " ".join(name.split())).casefold()


def reader(lines: list[str], separator: str) -> Any:
    if separator == " ":
        lines = [line.replace("\t", " ").strip() for line in lines]
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)


def cells_of(line: str, separator: str) -> list[str]:
    try:
        return list(map(str.strip, next(reader([line], separator), [])))
    except csv.Error:
        return []
