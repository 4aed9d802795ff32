"""The one clock: which time a stored number stands for.

Reading, joining, selecting, appending and queries all count with it. cftime knows the calendars.
"""

from __future__ import annotations

import datetime
import math
from collections.abc import Mapping, Sequence
from fractions import Fraction
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..errors import RefusedError
from .attributes import calendar_of, text_in
from .conversion import NOT_A_TIME
from .instants import Instant, read_instant
from .units import TIME_STEPS, time_units

GREGORIAN = frozenset({"standard", "proleptic_gregorian"})  # they agree from the reform on
_DAY, _SECOND = TIME_STEPS["days"], TIME_STEPS["seconds"]
_REFORM = -141_427 * _DAY  # 1582-10-15
_EPOCH = datetime.date(1970, 1, 1).toordinal()
_MICROSECONDS = "microseconds since 1970-01-01"
_DAYS_IN = {("month", "360_day"): 30, ("common_year", "noleap"): 365}  # as in cftime


class Clock(NamedTuple):
    """A stored number counts steps of `step` nanoseconds from `origin`.

    The origin is in nanoseconds since 1970 in the calendar. Durations have the origin 0, and no calendar.
    """

    step: int
    origin: int
    calendar: str | None
    units: str

    @classmethod
    def of(cls, attributes: Mapping[str, Any], subject: str, durations: bool = False) -> Clock:
        """Return the clock that attributes state, or raise the reason why there is none."""
        units = text_in(attributes, "units")
        try:
            if durations:
                return _duration_clock(units)
            return _date_clock(units, calendar_of(attributes))
        except ValueError as error:
            raise RefusedError(f"{subject}: {error}") from None

    def is_like(self, other: Clock) -> bool:
        """Tell whether a number is the same time by both, however their units are spelt."""
        return (self.step, self.origin, self.calendar) == (other.step, other.origin, other.calendar)

    def with_step(self, name: str) -> Clock:
        """Return the clock that counts one of `TIME_STEPS` from the same origin."""
        units = time_units(self.units)
        text = name
        if units:
            _, since, origin = units.text.partition(" since ")
            text += since + origin
        return self._replace(step=TIME_STEPS[name], units=text)

    def period(self, text: str) -> tuple[Fraction, Fraction] | None:
        """Return the numbers at which a date starts and ends, or None if the text is no date.

        >>> start, end = clock_of({"units": "days since 2020-01-01"}).period("2020-02")
        >>> int(start), int(end)
        (31, 60)
        """
        instant = read_instant(text.strip())
        if instant is None or self.calendar is None:
            return None
        start = _nanoseconds(instant, self.calendar)
        if instant.fields > 2:  # a day, or a part of one
            last_digit = 10 ** max(9 - len(instant.fraction), 0)
            lengths = [_DAY, 3600 * _SECOND, 60 * _SECOND, _SECOND, last_digit]
            end = start + lengths[instant.fields - 3]
        else:
            months = 1 if instant.fields == 2 else 12
            years, month = divmod(instant.month - 1 + months, 12)
            following = instant._replace(year=instant.year + years, month=month + 1)
            end = _nanoseconds(following, self.calendar)
        return Fraction(start - self.origin, self.step), Fraction(end - self.origin, self.step)

    def split(self, times: NDArray[Any]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """Return the whole steps in each of a vector of times, none missing, and the nanoseconds left.

        They may be NumPy's dates or durations, or cftime's dates. What cannot be counted raises ValueError.
        """
        # Microseconds reach from any origin, where nanoseconds reach 292 years.
        micro, nano = self._since_1970(times)
        origin_micro, origin_nano = divmod(self.origin, 1000)
        micro = micro - origin_micro
        nano = nano - origin_nano
        if self.step % 1000:
            too_far = np.abs(micro) >= -NOT_A_TIME // 1000 - 1
            if too_far.any():
                raise ValueError(
                    f"the time {times[too_far][0]} is too far from the origin of the units {self.units!r}"
                )
            return np.divmod(micro * 1000 + nano, self.step)
        whole, rest = np.divmod(micro, self.step // 1000)
        carry, rest = np.divmod(rest * 1000 + nano, self.step)
        return whole + carry, rest

    def _since_1970(self, times: NDArray[Any]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """Return the microseconds since 1970 in this calendar, and the nanoseconds left."""
        if times.dtype.kind == "O":
            return self._microseconds(times), np.zeros(times.shape, np.int64)
        rounded = times.astype(f"{times.dtype.kind}8[us]")
        nano = (times - rounded).astype("m8[ns]").view(np.int64)
        micro = rounded.view(np.int64)
        if self.calendar in (None, "proleptic_gregorian"):
            return micro, nano
        if self.calendar != "standard":  # the same day of the same month
            return self._microseconds(rounded.astype(object)), nano
        if (micro < _REFORM // 1000).any():
            raise ValueError(
                f"the time {times.min()} is in the calendar 'proleptic_gregorian', not 'standard'"
            )
        return micro, nano

    def _microseconds(self, dates: NDArray[Any]) -> NDArray[np.int64]:
        import cftime

        if not dates.size:
            return np.zeros(0, np.int64)
        own = getattr(dates[0], "calendar", self.calendar)
        if own != self.calendar and ({own, self.calendar} != GREGORIAN or min(dates).year <= 1582):
            raise ValueError(f"the time {dates[0]} is in the calendar {own!r}, not {self.calendar!r}")
        return np.asarray(cftime.date2num(dates, _MICROSECONDS, own), np.int64)

    def dates(self, numbers: NDArray[Any]) -> NDArray[Any]:
        """Return cftime's dates, to the nearest microsecond, for numbers of which none is missing."""
        import cftime

        exact = [Fraction(number) * self.step + self.origin for number in numbers.ravel().tolist()]
        micro = np.array([round(nanoseconds / 1000) for nanoseconds in exact], np.int64)
        calendar: Any = self.calendar
        return np.asarray(cftime.num2date(micro, _MICROSECONDS, calendar)).reshape(numbers.shape)

    def date(self, number: Any) -> Any:
        return self.dates(np.array([number]))[0]


def clock_of(attributes: Mapping[str, Any]) -> Clock | None:
    """Return how a variable counts time, or None if it does not, or not in a way that can be followed."""
    if "units" not in attributes:
        return None
    units = text_in(attributes, "units")
    # "days" alone may as well count days of frost. xarray marks its durations.
    if units in TIME_STEPS and text_in(attributes, "dtype").startswith("timedelta64"):
        return _duration_clock(units)
    if not time_units(units):
        return None
    try:
        return _date_clock(units, calendar_of(attributes))
    except ValueError:
        return None


def unclear_origin(units: str) -> str:
    """Return the cause for refusing units whose origin could mean two dates, or none."""
    return (
        f"the origin of the units {units!r} cannot be read with certainty (year-month-day "
        "hour:minute:second can)"
    )


def _duration_clock(text: str) -> Clock:
    units = time_units(f"{text} since 1970-01-01")
    if time_units(text) or not units or units.step not in TIME_STEPS:
        raise ValueError(f"durations cannot be counted in the units {text!r}")
    return Clock(TIME_STEPS[units.step] * units.multiple, 0, None, text)


@lru_cache(maxsize=2**14)
def _date_clock(text: str, calendar: str) -> Clock:
    units = time_units(text)
    step = 0
    if units:
        days = _DAYS_IN.get((units.step.removesuffix("s"), calendar), 0)
        step = TIME_STEPS.get(units.step, days * _DAY) * units.multiple
    if not (units and step):
        raise ValueError(f"dates of the calendar {calendar!r} cannot be counted in the units {text!r}")
    if not units.instant:
        raise ValueError(unclear_origin(text))
    shown = units.text if units.multiple == 1 else text
    return Clock(step, _nanoseconds(units.instant, calendar), calendar, shown)


def _nanoseconds(instant: Instant, calendar: str) -> int:
    """Count from 1970 in a calendar."""
    try:
        days = _days(instant.year, instant.month, instant.day, calendar)
    except (OverflowError, TypeError, ValueError):
        raise ValueError(f"the calendar {calendar!r} has no date {str(instant).split()[0]}") from None
    seconds = 3600 * instant.hour + 60 * (instant.minute - instant.zone) + instant.second
    return days * _DAY + seconds * _SECOND + int(instant.fraction[:9].ljust(9, "0"))


def _days(year: int, month: int, day: int, calendar: str) -> int:
    if calendar in GREGORIAN and 1582 < year <= datetime.MAXYEAR:
        return datetime.date(year, month, day).toordinal() - _EPOCH
    import cftime

    if year == 0 and calendar in ("standard", "julian"):
        raise ValueError  # cftime would warn, and number the years before it in another way
    days: int = cftime.datetime(year, month, day, calendar=calendar).toordinal()
    epoch: int = cftime.datetime(1970, 1, 1, calendar=calendar).toordinal()
    return days - epoch


def common_clock(clocks: Sequence[Clock]) -> Clock:
    """Return the first clock, with finer steps if it takes those to count the others' steps whole."""
    first = clocks[0]
    steps = [clock.step for clock in clocks]
    shifts = [clock.origin - first.origin for clock in clocks]
    divisor = math.gcd(*steps, *shifts)
    units = time_units(first.units)
    if divisor == first.step and (not units or units.multiple == 1):
        return first
    return first.with_step(next(name for name, step in TIME_STEPS.items() if divisor % step == 0))


def is_missing_time(counts: NDArray[Any]) -> NDArray[np.bool]:
    """Return which counts are NaN, or among integers NOT_A_TIME."""
    if counts.dtype.kind == "f":
        return np.asarray(counts != counts)
    return np.asarray(counts == np.int64(NOT_A_TIME))


def recount(
    counts: NDArray[Any], clock: Clock, target: Clock, dtype: np.dtype[Any], subject: str
) -> NDArray[Any]:
    """Return times as `target` counts them, in float64 or int64. NaN and NOT_A_TIME are missing.

    The target's steps must divide those of `clock`, and the distance between the origins.
    """
    is_float = dtype.kind == "f"
    known = ~is_missing_time(counts)
    result = np.full(counts.shape, np.nan if is_float else NOT_A_TIME, dtype)
    counts = counts[known]
    if not counts.size:
        return result
    first = counts.min().item() * clock.step + clock.origin
    last = counts.max().item() * clock.step + clock.origin
    if clock.calendar != target.calendar and first < _REFORM:
        raise RefusedError(
            f"{subject}: its calendar is {clock.calendar!r}, and that of other files {target.calendar!r}; "
            "these give other dates before 1582, so correct one of them"
        )
    factor, finer = divmod(clock.step, target.step)
    shift, rest = divmod(clock.origin - target.origin, target.step)
    reach = max(abs(first - target.origin), abs(last - target.origin)) / target.step
    exact_below = 2**53 if is_float else 2**63
    if rest or finer or not reach < exact_below:
        raise RefusedError(f"{subject}: its times, in {clock.units}, cannot be counted in {target.units}")
    if is_float:
        result[known] = counts.astype(dtype) * factor + shift
        return result
    if counts.dtype.kind == "f":
        counts = (counts.astype(np.float64) * factor).astype(np.int64)  # as xarray rounds
        factor = 1
    # Steps on the way may wrap round, but the result is known to fit.
    result[known] = (counts.astype(np.uint64) * np.uint64(factor) + np.uint64(shift % 2**64)).view(np.int64)
    return result


def recount_stretches(
    counts: NDArray[Any],
    lengths: Sequence[int],
    origins: Sequence[int],
    clock: Clock,
    target: Clock,
    dtype: np.dtype[Any],
) -> NDArray[Any]:
    """Like `recount`, for stretches of a vector that each have their own origin in place of the clock's.

    It refuses what could not be counted from any of the origins, which may be more than it must.
    """
    for origin in min(origins), max(origins):
        recount(counts, clock._replace(origin=origin), target, dtype, "")
    shifts, rests = zip(*(divmod(origin - target.origin, target.step) for origin in origins), strict=True)
    if any(rests) or max(map(abs, shifts)) >= 2**63:
        raise RefusedError(f"times cannot be counted in {target.units}")
    result = recount(counts, target._replace(step=clock.step), target, dtype, "")
    known = result != NOT_A_TIME if dtype.kind == "i" else True
    np.add(result, np.repeat(shifts, lengths), out=result, where=known)
    return result
