"""CF's time units, so that files that count time differently can be joined without xarray or cftime."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

NO_TIME = np.iinfo(np.int64).min

# In nanoseconds.
UNITS = {
    "days": 86_400 * 10**9,
    "hours": 3_600 * 10**9,
    "minutes": 60 * 10**9,
    "seconds": 10**9,
    "milliseconds": 10**6,
    "microseconds": 10**3,
    "nanoseconds": 1,
}
_DAY, _SECOND, _MICROSECOND = UNITS["days"], UNITS["seconds"], UNITS["microseconds"]
_MONTHS = {"months": 30 * _DAY}  # only in the 360-day calendar
_SHORT = {"d": "day", "h": "hour", "hr": "hour", "min": "minute", "s": "second", "sec": "second"}
_SYNONYMS = {"gregorian": "standard", "365_day": "noleap", "366_day": "all_leap"}
_REAL = ("standard", "proleptic_gregorian")
_DAYS_BEFORE_MONTH = (0, 31, 59, 90, 120, 151, 181, 212, 243, 273, 304, 334)
_REFORM = (1582, 10, 15)  # the first day of the Gregorian calendar
_DATE = re.compile(
    r"(\d{1,4})(?:-(\d\d?)(?:-(\d\d?))?)?"
    r"(?:(?:T| +)(\d\d?)(?::(\d\d?)(?::(\d\d?)(?:\.(\d{0,9}))?)?)?)?"
    r" *(?:Z|UTC|GMT|(?<= )0?0:00|([+-])(\d\d|\d(?=:)):?(\d\d)?)?"
)


class Clock(NamedTuple):
    """Counts steps of `unit` from `origin`. Both are in nanoseconds, the origin from 1970 in its calendar."""

    unit: int
    origin: int
    calendar: str | None  # None for durations
    since: str  # the rest of the attribute `units`

    @property
    def units(self) -> str:
        return next(name for name, length in (UNITS | _MONTHS).items() if length == self.unit) + self.since

    def finest(self) -> Iterator[Clock]:
        """Yield clocks that hold what this one counts: first the most exact, then the one of widest range."""
        if self.calendar is None:
            yield self._replace(unit=1)
        elif self.calendar in _REAL:
            yield Clock(1, 0, self.calendar, " since 1970-01-01")
        yield self._replace(unit=_MICROSECOND)


def calendar_of(attributes: Mapping[str, Any]) -> str:
    name = str(attributes.get("calendar", "standard")).strip().lower()
    return _SYNONYMS.get(name, name)


def same_days(calendar: str, other: str) -> bool:
    """Tell whether two calendars agree, as these two do since 1582. xarray reads either as NumPy's."""
    return calendar == other or (calendar in _REAL and other in _REAL)


def clock_of(attributes: Mapping[str, Any]) -> Clock | None:
    """Return how a variable counts time, or None if it does not, or not in a way that is known here."""
    units = str(attributes.get("units"))
    # "days" alone may as well count days of frost. xarray marks its durations.
    is_duration = str(attributes.get("dtype")).startswith("timedelta64")
    return _clock(units, calendar_of(attributes)) if is_duration or " since " in units else None


@lru_cache(maxsize=1024)
def _clock(units: str, calendar: str) -> Clock | None:
    word, since, date = units.strip().partition(" since ")
    word = word.strip().lower()
    known = UNITS | _MONTHS if calendar == "360_day" else UNITS
    unit = known.get(_SHORT.get(word.removesuffix("s") or word, word.removesuffix("s")) + "s")
    if unit is None:
        return None
    if not since:
        return Clock(unit, 0, None, "")
    origin = _instant(date.strip(), calendar)
    return None if origin is None else Clock(unit, origin, calendar, since + date)


def _instant(text: str, calendar: str) -> int | None:
    if not (match := _DATE.fullmatch(text)):
        return None
    year, month, day = (int(number or 1) for number in match.group(1, 2, 3))
    hour, minute, second, zone_hour, zone_minute = (int(n or 0) for n in match.group(4, 5, 6, 9, 10))
    days = _day_number(year, month, day, calendar) if 1 <= month <= 12 and 1 <= day <= 31 else None
    # For the other calendars xarray asks cftime, which overlooks a zone such as -6:00.
    if days is None or (len(match[9] or "00") == 1 and calendar not in _REAL):
        return None
    zone = (60 * zone_hour + zone_minute) * (-1 if match[8] == "-" else 1)
    seconds = 60 * (60 * hour + minute - zone) + second
    return days * _DAY + seconds * _SECOND + int((match[7] or "").ljust(9, "0"))


def _day_number(year: int, month: int, day: int, calendar: str) -> int | None:
    """Return the days from 1970-01-01, or None for an unknown calendar."""
    if calendar == "360_day":
        return 360 * (year - 1970) + 30 * (month - 1) + day - 1
    common = 365 * (year - 1970) + _DAYS_BEFORE_MONTH[month - 1] + day - 1
    passed = year - (month <= 2)  # the last year whose end of February has passed
    julian = common + passed // 4 - 1969 // 4
    gregorian = julian - (passed // 100 - passed // 400) + (1969 // 100 - 1969 // 400)
    known = {"noleap": common, "all_leap": common + passed - 1969, "proleptic_gregorian": gregorian}
    if year > 0:  # the other two have no year 0
        lag = 13  # of the Julian calendar in 1970
        known |= {"julian": julian, "standard": gregorian if (year, month, day) >= _REFORM else julian + lag}
    return known.get(calendar)


def recount(numbers: NDArray[Any], clock: Clock, target: Clock) -> NDArray[np.int64]:
    """Return times as one of a clock's `finest` counts them. Raise OverflowError if it cannot."""
    step = clock.unit
    if numbers.dtype.kind == "f":
        numbers, step = _whole(numbers, clock)
    shift, remainder = divmod(clock.origin - target.origin, target.unit)
    if remainder or step % target.unit:
        raise OverflowError
    factor = step // target.unit
    if not numbers.size:
        return numbers.astype(np.int64)
    least, most = (int(number) * factor + shift for number in (numbers.min(), numbers.max()))
    if least <= NO_TIME or most >= -NO_TIME:
        raise OverflowError
    # Steps on the way may wrap round, but the result is known to fit.
    return (numbers.astype(np.uint64) * np.uint64(factor) + np.uint64(shift % 2**64)).view(np.int64)


def _whole(numbers: NDArray[Any], clock: Clock) -> tuple[NDArray[np.int64], int]:
    """Round fractional times as xarray does. Return whole steps, and their length."""
    numbers = numbers.astype(np.float64)
    reach = float(np.abs(numbers).max(initial=0)) * clock.unit
    in_range = max(reach, abs(clock.origin)) < 2**63
    if clock.calendar is None or (clock.calendar in _REAL and in_range):
        if not in_range:
            raise OverflowError
        return (numbers * clock.unit).astype(np.int64), 1
    if not reach / _MICROSECOND < 2**63:
        raise OverflowError
    # Here xarray uses cftime, which rounds to microseconds, and takes one beside a whole second for noise.
    exact = numbers.astype(np.longdouble) * clock.unit / _MICROSECOND
    rounded = np.rint(exact)
    if clock.unit >= _SECOND:
        beside = rounded % 10**6
        rounded = np.where(
            beside == 1, np.floor(exact), np.where(beside == 10**6 - 1, np.ceil(exact), rounded)
        )
    return rounded.astype(np.int64), _MICROSECOND


def plainest(counts: NDArray[np.int64], fine: Clock, wished: Clock) -> tuple[Clock, NDArray[np.int64]]:
    """Return the clock most like `wished` that counts all of these times in whole steps, and its counts."""
    # xarray passes through floats for some calendars, so larger counts would lose digits.
    exact = 2**53
    if counts.size:
        earliest = int(counts.min())
        common = int(np.gcd.reduce(counts.view(np.uint64) - np.uint64(earliest % 2**64))) * fine.unit
        first, last = (int(end) * fine.unit + fine.origin - wished.origin for end in (earliest, counts.max()))
        for unit in UNITS.values():
            whole = common % unit == first % unit == 0
            if fine.unit <= unit <= wished.unit and whole and max(-first, last) // unit < exact:
                steps = (counts.view(np.uint64) - np.uint64(earliest % 2**64)) // np.uint64(unit // fine.unit)
                return wished._replace(unit=unit), steps.astype(np.int64) + first // unit
    return (fine if counts.size else wished), counts
