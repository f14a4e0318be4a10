"""A key column: its cells as they are spelled, and the numbers or instants that they stand for."""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import Any, Literal, TypeAlias
from unicodedata import normalize

import numpy as np

from enkal.errors import InputError
from enkal.formats import dates
from enkal.formats.cells import parsed
from enkal.formats.grid import Spellings
from enkal.formats.source import TableFormat
from enkal.linalg.backend import Floats, Indices

Key: TypeAlias = float | str | datetime
Kind: TypeAlias = Literal["names", "numbers", "times of day", "dates", "dates with a time zone"]

_EXACT_BELOW = 2**53
"""From here on, neighbouring whole numbers are one float."""
_IDENTIFIER = re.compile(r"\0(0\d+|\d+[DE]\d+)(?=\0)")
"""007 and 12E4 can be read as numbers, but nobody writes a quantity so."""


@dataclass(frozen=True, eq=False)
class KeyColumn:
    """Row `i` reads `texts[codes[i]]`, which stands for `values[codes[i]]`.

    A value is a number, or seconds for a date or a time of day. It is NaN for a text that is not of the column's
    `kind`, which is then a name.
    """

    texts: list[str]
    codes: Indices
    kind: Kind
    values: Floats
    as_written: bool = False
    """Whether rows differ only in how a value is spelled, as the wells 1.1 and 1.10 do."""
    form: TableFormat | None = None

    @classmethod
    def of(cls, spellings: Spellings, form: TableFormat) -> "KeyColumn":
        texts, codes = spellings
        kinds: dict[Kind, Floats] = {"numbers": _numbers(texts)}
        if form.dates or np.isnan(kinds["numbers"]).any():
            kind, seconds = _dates(texts, form)
            kinds = {kind: seconds} | kinds
            if np.isnan(seconds).all():
                kinds["times of day"] = np.array([dates.time_of_day(text) for text in texts], float)
        kind = max(kinds, key=lambda each: np.isfinite(kinds[each])[codes].sum())
        return cls(texts, codes, kind if np.isfinite(kinds[kind]).any() else "names", kinds[kind], form=form)

    @classmethod
    def given(cls, keys: Any, form: TableFormat) -> "KeyColumn":
        """From Python's or NumPy's numbers, texts, dates and times."""
        if isinstance(keys, KeyColumn):
            return keys
        dated = isinstance(keys, np.ndarray | np.generic) and keys.dtype.kind in "mM"
        return cls.of(Spellings.of([list(map(key_text, np.ravel(keys if dated else np.array(keys, object))))]), form)

    def __len__(self) -> int:
        return len(self.codes)

    @property
    def is_dates(self) -> bool:
        return self.kind in ("dates", "dates with a time zone")

    def at(self, rows: Any) -> "KeyColumn":
        return replace(self, codes=self.codes[rows])

    def text(self, row: int) -> str:
        return self.texts[self.codes[row]]

    def unread_date(self) -> str | None:
        """A cell that would be a date if the order of day, month and year were known."""
        names = (self.texts[code] for code in np.unique(self.codes[np.isnan(self.values)[self.codes]]).tolist())
        return next((text for text in names if any(dates.instant(text, order) for order in dates.ORDERS)), None)

    def labels(self) -> list[Key]:
        """Each row's key as results show it. Identifiers stay as they are written, though they look like numbers."""
        return list(map(self._labels().__getitem__, self.codes.tolist()))

    def as_array(self) -> Any:
        """The same as an array of numbers, of instants in UTC or of texts. A row without a key is NaN, NaT or ""."""
        labels = None if self.kind == "names" or self._looks_like_identifiers() else self.values
        if (
            labels is None
            or self.kind == "times of day"
            or any(self.texts[at] for at in np.flatnonzero(np.isnan(labels)))
        ):
            return np.array(list(map(key_text, self._labels())))[self.codes]
        if self.is_dates:
            labels = np.round(labels * 1e6).astype("timedelta64[us]") + np.datetime64(0, "us")
        return labels[self.codes]

    def _looks_like_identifiers(self) -> bool:
        return self.kind == "numbers" and (
            self.as_written or bool(_IDENTIFIER.search("\0".join(["", *self.texts, ""])))
        )

    def _labels(self) -> Sequence[Key]:
        labels: Sequence[Key] = self.texts
        if self.is_dates:
            zoned = self.kind == "dates with a time zone"
            labels = [text if math.isnan(value) else dates.moment_at(value, zoned) for text, value in self._pairs()]
        elif self.kind == "numbers" and not self._looks_like_identifiers():
            labels = [text if math.isnan(value) else value for text, value in self._pairs()]
        return labels

    def identity(self) -> list[float | str]:
        """Each row's key for a fingerprint, which does not change if a number is spelled another way."""
        numbers = self.values if self.kind == "numbers" else _numbers(self.texts)
        pairs = zip(self.texts, numbers.tolist(), strict=True)
        keys: list[float | str] = [text if self.as_written or math.isnan(number) else number for text, number in pairs]
        if self.is_dates and self.form and (self.form.dates or self.form.time_zone):
            keys = [text if math.isnan(value) else value for text, value in self._pairs()]
        return list(map(keys.__getitem__, self.codes.tolist()))

    def _pairs(self) -> "zip[tuple[str, float]]":
        return zip(self.texts, self.values.tolist(), strict=True)


def key_text(key: Any) -> str:
    """A key as a label shows it, and as a table could hold it."""
    if isinstance(key, np.datetime64 | np.timedelta64):
        key = key.astype(f"{key.dtype.kind}8[us]").item()
    if isinstance(key, datetime):
        return dates.date_text(key)
    if isinstance(key, timedelta):
        return dates.duration_text(key)
    text = normalize("NFC", str(key).strip())
    return text.removesuffix(".0") if isinstance(key, float | np.floating) else text


def _numbers(texts: list[str]) -> Floats:
    values = None
    if "_" not in "".join(texts):
        with suppress(ValueError):
            values = np.fromiter(map(float, texts), float, len(texts))
    if values is None:
        values = np.array([None if ":" in text else parsed(text) for text in texts], float)
    values[np.isinf(values)] = np.nan
    for at in np.flatnonzero(np.abs(values) >= _EXACT_BELOW).tolist():
        if texts[at].isdigit():
            values[at] = np.nan
    return values


def _dates(texts: list[str], form: TableFormat) -> tuple[Kind, Floats]:
    zone = dates.time_zone(form.time_zone) if form.time_zone else None
    seconds, examples = np.full(len(texts), np.nan), dict[bool, str]()
    order = form.dates or dates.order_shown(texts)
    for at, text in enumerate(texts):
        if moment := dates.instant(text, order):
            moment = dates.in_zone(moment, zone) if zone else moment
            seconds[at], examples[moment.tzinfo is not None] = dates.seconds_of(moment), text
    if len(examples) > 1:
        raise InputError(f"{examples[True]} has a time zone, but {examples[False]} has none. Set time_zone")
    return "dates with a time zone" if True in examples else "dates", seconds
