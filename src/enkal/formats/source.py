"""A file that is to be read: where it is, how it is written, and which of its columns are wanted."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, fields
from numbers import Real
from pathlib import Path
from typing import Any, TextIO, TypeAlias

import numpy as np

from enkal.errors import InputError, one_of, whole_number
from enkal.formats.cells import parsed
from enkal.formats.dates import ORDERS, time_zone
from enkal.linalg.backend import Flags, Floats

Column: TypeAlias = str | int
"""A name in the header, or a position that counts from 1."""

MOST_BYTES = 200_000_000
"""Some ten million rows, which take about 1 GB to read."""

_SNIFFED_BYTES = 4096
_CONTROL_BYTES = re.compile(rb"[\x00-\x06\x0e-\x19]")
_UTF_16 = re.compile(rb"\xff\xfe|\xfe\xff|([^\0]\0){4}|(\0[^\0]){4}")


def _further() -> Any:
    """A setting that is not in `repr`, on which the fingerprints in stores rest."""
    return field(default=None, repr=False)


@dataclass(frozen=True, kw_only=True)
class TableFormat:
    """How a table is written, where the file itself does not show it.

    Args:
        separator: What stands between cells. " " means any run of blanks.
        decimal: The decimal mark.
        skip: How many lines at the top to pass over.
        no_data: What stands for a missing value, or a list of such.
        encoding: That of a text file.
        thousands: What stands between groups of three digits.
        widths: The width of each column, in a file that has no separators.
        comment: What begins a line that is no row; "" if nothing does.
        unit_rows: How many rows under the header to pass over.
        dates: "day first", "month first", or a pattern for `strptime` such as "%Y%m%d".
        time_zone: That of dates and times which state none, such as "UTC", "+01:00" or "Europe/Paris".
        time_of_day: A column whose times belong to the dates in a key column.
        sheet: The name of a workbook's sheet.
    """

    separator: str | None = None
    decimal: str | None = None
    skip: int = 0
    no_data: float | str | Sequence[float | str] = ()
    encoding: str = "utf-8-sig"
    thousands: str | None = _further()
    widths: Sequence[int] | None = _further()
    comment: str | None = _further()
    unit_rows: int | None = _further()
    dates: str | None = _further()
    time_zone: str | None = _further()
    time_of_day: str | int | None = _further()
    sheet: str | None = _further()

    def __post_init__(self) -> None:
        for name in ("comment", "dates", "time_zone", "sheet"):
            if not isinstance(getattr(self, name), str | None):
                raise InputError(f"{name} must be text, not {getattr(self, name)!r}")
        self._check_layout()
        self._check_numbers()
        if self.dates is not None and "%" not in self.dates and self.dates not in ORDERS:
            raise InputError(f"dates must be 'day first', 'month first' or a pattern like '%Y%m%d', not {self.dates!r}")
        if not isinstance(self.time_of_day, str | None):
            object.__setattr__(self, "time_of_day", whole_number("time_of_day", self.time_of_day, 1))
        if self.time_zone is not None:
            time_zone(self.time_zone)
        try:
            "".encode(self.encoding)
        except (LookupError, TypeError, ValueError):
            raise InputError(f"encoding must name one, such as 'cp1252' or 'utf-16', not {self.encoding!r}") from None

    def _check_layout(self) -> None:
        separator = self.separator
        if separator is not None and (not isinstance(separator, str) or len(separator) != 1 or separator in '"\r\n\0'):
            raise InputError(f"separator must be one character, such as ',', ';', '\\t' or ' ', not {separator!r}")
        object.__setattr__(self, "skip", whole_number("skip", self.skip, 0))
        if self.unit_rows is not None:
            object.__setattr__(self, "unit_rows", whole_number("unit_rows", self.unit_rows, 0))
        if self.widths is not None:
            if not (isinstance(self.widths, list | tuple) and self.widths) or separator:
                raise InputError(f"widths must be a list such as [6, 12, 12], with no separator, not {self.widths!r}")
            object.__setattr__(self, "widths", tuple(whole_number("a width", each, 1) for each in self.widths))

    def _check_numbers(self) -> None:
        if self.decimal is not None:
            one_of("decimal", self.decimal, (".", ","))
        if self.thousands is not None:
            one_of("thousands", self.thousands, [mark for mark in ".,' " if mark != self.decimal])
        marks = self.no_data if isinstance(self.no_data, list | tuple) else [self.no_data]
        if not all(isinstance(mark, str | Real) for mark in marks):
            raise InputError(f"no_data must be a number, a text or a list of them, not {self.no_data!r}")
        object.__setattr__(self, "no_data", tuple(marks))

    def further_settings(self) -> dict[str, Any]:
        """Those that `repr` leaves out."""
        return {each.name: getattr(self, each.name) for each in fields(self) if not each.repr}

    @property
    def marks(self) -> tuple[float | str, ...]:
        """All that stands for no data."""
        return self.no_data  # type: ignore[return-value]

    def is_no_data_text(self, text: str) -> bool:
        return any(isinstance(mark, str) and mark.strip().casefold() == text.casefold() for mark in self.marks)

    def is_no_data(self, values: Floats) -> Any:
        """A mark counts however it is spelled, and also as a program in single precision writes it."""
        found = np.zeros(np.shape(values), bool)
        for mark in self.marks:
            number = parsed(mark.strip().replace(",", ".")) if isinstance(mark, str) else mark
            if number is not None:
                found |= np.isclose(values, number, rtol=np.finfo(np.float32).eps / 2, atol=0)
        return found


@dataclass(frozen=True)
class Source:
    """What a format's reader is asked for."""

    path: Path
    name: str
    """The file as messages call it."""
    form: TableFormat = field(default_factory=TableFormat)
    columns: Sequence[Column] = ()
    """Those that hold numbers. With neither these nor keys, every number in the file is wanted."""
    keys: Sequence[Column] = ()
    by_hand: bool = False
    """Whether a person saved the file. Programs write no thousands separators, notes or footers."""
    is_wanted: Callable[[Column, list[str]], Flags] | None = None
    """Which of a key's cells may be those of a wanted row. A reader may leave out the rows of the others."""

    @property
    def used(self) -> list[Column]:
        return [*self.columns, *self.keys, *([self.form.time_of_day] if self.form.time_of_day else [])]

    @property
    def names(self) -> list[str]:
        """What the header must have. If there are none, there is no header."""
        return [column for column in self.used if isinstance(column, str)]

    def first_bytes(self) -> bytes:
        with self.path.open("rb") as file:
            return file.read(_SNIFFED_BYTES)

    def refuse_if_too_large(self, size: int | None = None) -> None:
        """`size` is the number of bytes once unpacked. By default it is that of the file."""
        size = self.path.stat().st_size if size is None else size
        if size > MOST_BYTES:
            raise InputError(
                f"{self.name} holds {size / 1e6:,.0f} MB, and the limit for a table is {MOST_BYTES / 1e6:.0f} MB. "
                "Keep only the rows and columns that are needed"
            )

    @contextmanager
    def opened(self) -> Iterator[TextIO]:
        """The file as text."""
        encoding = self.form.encoding
        try:
            with self.path.open(encoding=encoding) as file:
                if "\0" in file.read(_SNIFFED_BYTES):
                    raise UnicodeError
                file.seek(0)
                yield file
        except UnicodeError:
            first = self.first_bytes()
            if _CONTROL_BYTES.search(first) and not _UTF_16.match(first):
                raise InputError(
                    f"{self.name} is a binary file, in no format that enkal reads. Save it as UTF-8 CSV"
                ) from None
            raise InputError(
                f"{self.name} is not {encoding.removesuffix('-sig').upper()} text. Save it as UTF-8 CSV, "
                "or set encoding, such as 'cp1252' or 'utf-16'"
            ) from None
