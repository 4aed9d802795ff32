"""Dates as they are written: the origin in units of time, or a date that a user types."""

from __future__ import annotations

import re
from typing import NamedTuple

_MONTHS = (
    *("january", "february", "march", "april", "may", "june"),
    *("july", "august", "september", "october", "november", "december"),
)
_TIME_AND_ZONE = r"""
    (?: (?:[T_]|,?\s+)
        (?: (?P<hour>\d\d?) (?::(?P<minute>\d\d?) (?::(?P<second>\d\d?))? )? | (?P<packed_time>\d{4}|\d{6}) )
        (?: (?: (?<=:\d\d) | (?<=:\d) | (?<=\d{6}) ) \. (?P<fraction>\d*) )?
        (?: \s* (?P<half>[AP]) \.?M\.? )?
    )?
    (?: \s* (?: Z | UTC? | GMT | \(UTC\) | \(GMT\) ) )?
    (?: (?P<sign> \s*[+-] | \s+ ) (?P<zone_hour>\d\d??) (?::?(?P<zone_minute>\d\d))? )?
"""
_DATES = (
    r"(?P<year>[+-]?\d{1,7}) - (?P<month>\d\d?) (?: - (?P<day>\d\d?) )?",
    r"(?P<year>\d{4}) (?P<month>\d\d) (?P<day>\d\d)",
    r"(?P<year>[+-]?\d{1,4})",
    r"(?P<year>\d{4}) / (?P<month>\d\d?) (?: / (?P<day>\d\d?) )?",
    r"(?P<year>\d{4}) [-/.\ ] (?P<month>\d\d?|[a-z]{3,9}) [-/.\ ] (?P<day>\d\d?)",
    r"(?P<day>\d\d?) [-\ ] (?P<month>[a-z]{3,9}) \.?,? [-\ ] (?P<year>\d{4})",
    r"(?P<month>[a-z]{3,9}) \.?\s+ (?P<day>\d\d?) ,?\s+ (?P<year>\d{4})",
    r"(?P<either>\d\d?) [-/.] (?P<other>\d\d?) [-/.] (?P<year>\d{4})",
)
_FORMS = [re.compile(date + _TIME_AND_ZONE, re.VERBOSE | re.IGNORECASE) for date in _DATES]


class Instant(NamedTuple):
    """A date and a time of day, in no particular calendar."""

    year: int
    month: int
    day: int
    hour: int
    minute: int
    second: int
    fraction: str  # the digits behind the seconds' point
    zone: int  # in minutes east of Greenwich
    fields: int  # how many of the first seven were written

    def __str__(self) -> str:
        """Spell it as both pandas and cftime read it."""
        digits = 5 if self.year < 0 else 4
        text = f"{self.year:0{digits}}-{self.month:02}-{self.day:02}"
        text += f" {self.hour:02}:{self.minute:02}:{self.second:02}"
        text += f".{self.fraction}".rstrip("0").rstrip(".")
        if self.zone:
            hours, minutes = divmod(abs(self.zone), 60)
            sign = "-" if self.zone < 0 else "+"
            text += f"{sign}{hours:02}:{minutes:02}"
        return text


def read_instant(text: str) -> Instant | None:
    """Read a date. Return None if it is none, or if it could mean two things, as 1-2-2000 does.

    >>> str(read_instant("31-1-1970 06:00 PM"))
    '1970-01-31 18:00:00'
    """
    for form in _FORMS:
        match = form.fullmatch(text)
        if match and (instant := _instant(match.groupdict(""))):
            return instant
    return None


def _instant(parts: dict[str, str]) -> Instant | None:
    date = _month_and_day(parts)
    time = [parts["hour"], parts["minute"], parts["second"]]
    if packed := parts["packed_time"]:
        time = [packed[:2], packed[2:4], packed[4:]]
    hour, minute, second = (int(digits or 0) for digits in time)
    if parts["half"]:
        if not 1 <= hour <= 12:
            return None
        hour %= 12
        if parts["half"].upper() == "P":
            hour += 12
    if date is None or hour > 23 or minute > 59 or second > 59:
        return None

    zone = 60 * int(parts["zone_hour"] or 0) + int(parts["zone_minute"] or 0)
    if zone > 14 * 60:
        return None
    if zone and parts["sign"] == "-" and not time[0]:
        return None  # 2000-01-01-06 may end in an hour or in a zone
    if parts["sign"].endswith("-"):
        zone = -zone
    if (time[0] or parts["sign"]) and not date[1]:
        return None  # 2000 06 may end in a month or in an hour

    month, day = (int(digits or 1) for digits in date)
    if not (1 <= month <= 12 and 1 <= day <= 31):
        return None
    fields = 1 + sum(map(bool, (*date, *time, parts["fraction"])))
    return Instant(int(parts["year"]), month, day, hour, minute, second, parts["fraction"], zone, fields)


def _month_and_day(parts: dict[str, str]) -> tuple[str, str] | None:
    """Return their digits, which are none if they were not written."""
    if "either" in parts:
        smaller, larger = sorted((parts["either"], parts["other"]), key=int)
        if int(smaller) == int(larger) or int(larger) > 12:
            return smaller, larger
        return None
    month, day = parts.get("month", ""), parts.get("day", "")
    if not month.isalpha():
        return month, day
    for number, name in enumerate(_MONTHS, 1):
        if name.startswith(month.lower()):
            return str(number), day
    return None
