"""A model's time, such as 1.5 days, tied to the calendar."""

import re
from dataclasses import replace
from typing import Any

import numpy as np

from enkal.errors import InputError
from enkal.formats.keys.columns import KeyColumn, key_text
from enkal.formats.source import TableFormat

_SECONDS_IN = {"second": 1, "minute": 60, "hour": 3600, "day": 86_400, "week": 604_800}
_SHORT = {"s": "second", "sec": "second", "min": "minute", "h": "hour", "hr": "hour", "d": "day"}
_UNIT = re.compile(r"\s*(\d+\.?\d*)?\s*([a-z]+?)s?\s*")


class ModelTime:
    """The model's time is 0 at `start`, and counts in `unit`: "days", or a multiple such as "365.25 days".

    Times of day, such as 08:30, need only the unit.
    """

    def __init__(self, start: Any, unit: Any, form: TableFormat) -> None:
        found = _UNIT.fullmatch(unit.lower()) if isinstance(unit, str) else None
        self._seconds = found and float(found[1] or 1) * _SECONDS_IN.get(_SHORT.get(found[2], found[2]), 0)
        if not self._seconds:
            raise InputError(
                f"time_unit must be seconds, minutes, hours, days or weeks, not {unit!r}. "
                "Months and years differ in length, so give one such as '365.25 days'"
            )
        self._start = None if start is None else KeyColumn.given(start, form)
        if self._start is not None and (len(self._start) != 1 or self._start.kind in ("names", "numbers")):
            raise InputError(f"start must be a date, with or without a time, as in 2021-03-01 06:00, not {start!r}")

    def __repr__(self) -> str:
        start = None if self._start is None else key_text(self._start.labels()[0])
        return f"ModelTime({start}, {self._seconds} s)"

    def of(self, column: KeyColumn) -> KeyColumn:
        """Dates and times of day as the model's numbers."""
        start = self._start
        if column.kind in ("names", "numbers"):
            return column
        if start is None and column.is_dates:
            raise InputError("dates need start, the date at which the model's time is 0")
        if start is not None and start.kind != column.kind:
            example = column.texts[int(np.isfinite(column.values).argmax())]
            both_dates = start.is_dates and column.is_dates
            cause = "only one has a time zone. Set time_zone" if both_dates else "only one is a date"
            raise InputError(f"{example} cannot be counted from the start {start.text(0)}, as {cause}")
        origin = 0 if start is None else start.values[0]
        return replace(column, kind="numbers", values=(column.values - origin) / self._seconds)


def comparable(wanted: KeyColumn, found: KeyColumn, time: ModelTime | None) -> tuple[KeyColumn, KeyColumn]:
    """Both as the model's numbers, if only one has numbers."""
    if time and wanted.kind != found.kind and "numbers" in (wanted.kind, found.kind):
        return time.of(wanted), time.of(found)
    return wanted, found
