"""Dates and times of day, however they are spelled. Which number is the day and which the month is never guessed."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from zoneinfo import ZoneInfo

from enkal.errors import InputError

DAY_FIRST, MONTH_FIRST = ORDERS = ("day first", "month first")
SET_ORDER = 'For the file that has it, set dates = "day first" or "month first"'

_EPOCH = datetime(1970, 1, 1)
_EPOCH_IN_UTC = _EPOCH.replace(tzinfo=UTC)
_MONTHS = (
    *("january", "february", "march", "april", "may", "june"),
    *("july", "august", "september", "october", "november", "december"),
)
_CENTURY_PIVOT = 69
"""As in POSIX, a two-digit year from here on is in the 1900s, and an earlier one in the 2000s."""

_ISO = re.compile(r"\d{4}-\d\d-\d\d($|[T ]\d\d:)|\d{8}T\d{4}", re.A)
_OFFSET = r"(?:Z|(?:UTC|GMT)?[-+]\d\d?(?::?\d\d)?|UTC|GMT)"
_CLOCK = r"(?P<hour>\d{1,6}):(?P<minute>[0-5]\d)(?::(?P<second>[0-5]\d(?:[.,]\d+)?))? ?(?P<half>[ap]m)?"
_PART = r"(\d{1,4}|[a-z]{3,9})(?:st|nd|rd|th)?"
_YEAR_LAST = re.compile(r"(?:[a-z]+,? )?(\d\d?)[-/. ]+(\d\d?)[-/., ]+\d{4}(?!\d)", re.I | re.A)
_TIME_OF_DAY = re.compile(_CLOCK, re.I | re.A)
_DATE = re.compile(
    rf"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?{_PART}[-/. ]+{_PART}[-/., ]+(\d{{1,4}})"
    rf"(?:(?:T|[ ,_]+){_CLOCK} ?(?P<offset>{_OFFSET})?)?",
    re.I | re.A,
)


def looks_like_date(text: str) -> bool:
    return bool(_DATE.fullmatch(text) or (_ISO.match(text) and instant(text, None)))


def instant(text: str, order: str | None) -> datetime | None:
    """`order` is one of `ORDERS` or a pattern. Without it, a text that could mean two dates gives None."""
    if order and order not in ORDERS:
        with suppress(ValueError, re.error):
            return datetime.strptime(text, order)
        order = None
    if _ISO.match(text):
        try:
            return datetime.fromisoformat(text)
        except ValueError:  # it may still have 24:00, or pm
            pass
    if not (found := _DATE.fullmatch(" ".join(text.split()))):
        return None
    with suppress(ValueError, OverflowError):
        zone = _offset(found["offset"]) if found["offset"] else None
        return datetime(*_year_month_day(found[1], found[2], found[3], order), tzinfo=zone) + _on_the_clock(found)
    return None


def order_shown(texts: Iterable[str]) -> str | None:
    """The one order in which all these dates exist: 13/01/2024 rules out that the month is first."""
    possible = set(ORDERS)
    for text in texts:
        if found := _YEAR_LAST.match(text):
            possible -= {order for order, month in zip(ORDERS, (found[2], found[1]), strict=True) if int(month) > 12}
    return possible.pop() if len(possible) == 1 else None


def time_of_day(text: str) -> float | None:
    """The seconds in hours:minutes or hours:minutes:seconds."""
    if found := _TIME_OF_DAY.fullmatch(" ".join(text.split())):
        with suppress(ValueError):
            return _on_the_clock(found).total_seconds()
    return None


def time_zone(name: str) -> tzinfo:
    try:
        return _offset(name) if re.fullmatch(_OFFSET, name, re.I | re.A) else ZoneInfo(name)
    except (ValueError, KeyError, OSError):
        raise InputError(f"time_zone must be one such as 'UTC', '+01:00' or 'Europe/Paris', not {name!r}") from None


def in_zone(moment: datetime, zone: tzinfo) -> datetime:
    if moment.tzinfo:
        return moment
    local = moment.replace(tzinfo=zone)
    if local.utcoffset() != local.replace(fold=1).utcoffset():
        raise InputError(f"{moment} is skipped or repeated when the clocks change in {zone}. Write its offset from UTC")
    return local


def seconds_of(moment: datetime) -> float:
    """Since 1970. The machine's own time zone plays no part."""
    return (moment - (_EPOCH_IN_UTC if moment.tzinfo else _EPOCH)).total_seconds()


def moment_at(seconds: float, zoned: bool) -> datetime:
    """The inverse of `seconds_of`."""
    return (_EPOCH_IN_UTC if zoned else _EPOCH) + timedelta(seconds=seconds)


def date_text(moment: datetime) -> str:
    """As ISO 8601 has it, and at midnight just the date."""
    return moment.isoformat().removesuffix("T00:00:00").replace("+00:00", "Z")


def duration_text(duration: timedelta) -> str:
    """As `time_of_day` reads it."""
    minutes, seconds = divmod(duration.total_seconds(), 60)
    return f"{minutes // 60:.0f}:{minutes % 60:02.0f}:{seconds:09.6f}".removesuffix(".000000")


def _year_month_day(first: str, second: str, third: str, order: str | None) -> tuple[int, int, int]:
    if len(first) == 4 and first.isdigit():
        return int(first), _month(second), int(third)
    if len(third) == 4:
        year = int(third)
    elif len(third) == 2 and order:
        year = int(third) + (1900 if int(third) >= _CENTURY_PIVOT else 2000)
    else:
        raise ValueError("it is not known which number is the year")
    if first.isalpha() or (order == MONTH_FIRST and second.isdigit()):
        return year, _month(first), int(second)
    if second.isalpha() or order == DAY_FIRST or int(first) == int(second):
        return year, _month(second), int(first)
    raise ValueError("it is not known which number is the day")


def _month(text: str) -> int:
    return int(text) if text.isdigit() else [name.startswith(text.lower()) for name in _MONTHS].index(True) + 1


def _on_the_clock(found: re.Match[str]) -> timedelta:
    hours, seconds = int(found["hour"] or 0), float((found["second"] or "0").replace(",", "."))
    if half := found["half"]:
        if hours > 12:
            raise ValueError("no such hour")
        hours = hours % 12 + (12 if half.lower() == "pm" else 0)
    return timedelta(hours=hours, minutes=int(found["minute"] or 0), seconds=seconds)


def _offset(text: str) -> tzinfo:
    if not (found := re.search(r"([-+])(\d\d?):?(\d\d)?$", text)):
        return UTC
    ahead = timedelta(hours=int(found[2]), minutes=int(found[3] or 0))
    return timezone(ahead if found[1] == "+" else -ahead)
