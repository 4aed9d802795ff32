"""Units by their meaning, however they are spelt."""

from __future__ import annotations

import math
import re
from functools import lru_cache
from typing import NamedTuple

# The steps that xarray counts time in, and their lengths in nanoseconds.
TIME_STEPS = {
    "days": 86_400 * 10**9,
    "hours": 3_600 * 10**9,
    "minutes": 60 * 10**9,
    "seconds": 10**9,
    "milliseconds": 10**6,
    "microseconds": 10**3,
    "nanoseconds": 1,
}
# Those of cftime, with or without an "s". UDUNITS knows only some of them, and is slow to import.
_ABBREVIATIONS = {"d": "day", "h": "hour", "hr": "hour", "min": "minute", "s": "second", "sec": "second"}
_ABBREVIATIONS |= {"msec": "millisecond", "millisec": "millisecond", "microsec": "microsecond"}
_SHIFT = re.compile(r"(.+?)(?:\s+(since|after|from|ref)\s+|\s*@\s*)(.+)", re.IGNORECASE | re.DOTALL)
_INSTANT = re.compile(
    r"""(?: (?P<year>[+-]?\d{1,7}) (?:-(?P<month>\d\d?) (?:-(?P<day>\d\d?))? )? | (?P<date>\d{8}) )
    (?: (?:[T_]|\s+)
        (?: (?P<hour>\d\d?) (?::(?P<minute>\d\d?) (?::(?P<second>\d\d?))? )? | (?P<clock>\d{4}|\d{6}) )
        (?: (?<=:\d\d)\.|(?<=:\d)\.|(?<=\d{6})\. )? (?P<fraction>(?<=\.)\d*)?
    )?
    (?: \s*(?:Z|UTC|GMT) )?
    (?: (?: \s*(?P<sign>[+-]) | \s+ ) (?P<zone_hour>\d\d??) (?::?(?P<zone_minute>\d\d))? )?""",
    re.VERBOSE | re.IGNORECASE,
)
_PLAIN = re.compile(
    r"\w+ since -?\d+-\d\d?-\d\d?([ T]\d\d?:\d\d?(:\d\d?(\.\d+)?)?(Z| UTC| ?[+-]\d\d:\d\d)?)?"
)


class TimeUnits(NamedTuple):
    """A stored number, times `multiple`, counts `step` from `origin`."""

    step: str  # one of TIME_STEPS, or else as written: the length of a month is the calendar's affair
    multiple: int  # 1, but for steps that xarray lacks, such as weeks
    origin: str
    text: str  # "step since origin" for xarray and cftime; the given text, if they read that rightly


@lru_cache(maxsize=1024)
def time_units(units: str) -> TimeUnits | None:
    """Read units of time in any spelling of cftime or UDUNITS. Return None for other units.

    >>> time_units("sec since 2021-3-4 7:00:00 0:00").text  # pandas takes the zone for the time of day
    'seconds since 2021-03-04 07:00:00'
    """
    if not (match := _SHIFT.fullmatch(units.strip(" \t\n\0"))):
        return None
    written, word, date = match.groups()
    length, origin = _step(written), _origin(date)
    if word != "since" and not (length and origin and "-" in date[1:]):
        return None  # such as "K @ 273.15" or "days after sowing"
    step, multiple = length or (written.lower(), 1)
    is_plain = written == step and _PLAIN.fullmatch(units)
    return TimeUnits(step, multiple, origin or date, units if is_plain else f"{step} since {origin or date}")


def _step(written: str) -> tuple[str, int] | None:
    word = written.lower().removesuffix("s") or "s"
    if (name := _ABBREVIATIONS.get(word, word) + "s") in TIME_STEPS:
        return name, 1
    # To UDUNITS a month is 30.44 days, which is not what those who write it mean.
    if re.search("mon|year|yr", word) or not (scale := _conversion(written, "ns")):
        return None
    for name, length in TIME_STEPS.items():
        if (multiple := round(scale[1] / length)) and math.isclose(multiple * length, scale[1]):
            return name, multiple
    return None


def _origin(date: str) -> str | None:
    if not (match := _INSTANT.fullmatch(date)):
        return None
    day, clock = match["date"], match["clock"]
    days = (day[:4], day[4:6], day[6:]) if day else match.group("year", "month", "day")
    times = (clock[:2], clock[2:4], clock[4:]) if clock else match.group("hour", "minute", "second")
    year, month, day = (int(number or 1) for number in days)
    hour, minute, second, *zone = (int(n or 0) for n in (*times, *match.group("zone_hour", "zone_minute")))
    return (
        f"{year:0{4 + (year < 0)}}-{month:02}-{day:02} {hour:02}:{minute:02}:{second:02}"
        + f".{match['fraction'] or ''}".rstrip("0").rstrip(".")
        + (f"{match['sign'] or '+'}{zone[0]:02}:{zone[1]:02}" if any(zone) else "")
    )


def same_units(ours: str, theirs: str) -> bool:
    """Tell whether a number means the same in both. Equal text comes first: UDUNITS cannot parse "psu"."""
    if ours.split() == theirs.split():
        return True
    our_time, their_time = time_units(ours), time_units(theirs)
    if our_time or their_time:
        return our_time is not None and their_time is not None and our_time[:3] == their_time[:3]
    scale = _conversion(ours, theirs)
    return scale is not None and math.isclose(scale[0], 0, abs_tol=1e-12) and math.isclose(scale[1], 1)


@lru_cache(maxsize=1024)
def _conversion(units: str, target: str) -> tuple[float, float] | None:
    """Return what 0 and 1 are in `target`. None if UDUNITS cannot say, or lacks as without the extra."""
    try:
        import cf_units

        with cf_units.suppress_errors():
            ours, theirs = cf_units.Unit(units), cf_units.Unit(target)
            zero, one = ours.convert(0.0, theirs), ours.convert(1.0, theirs)
    except (ImportError, ValueError):
        return None
    return (zero, one) if math.isfinite(zero) else None  # UDUNITS turns hertz into seconds too
