"""Counting times from another origin, so that files with their own units of time can be joined."""

from __future__ import annotations

import datetime
import math
import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..cf.attributes import calendar_of, text_in
from ..cf.units import TIME_STEPS, time_units
from ..errors import RefusedError

NO_TIME = np.iinfo(np.int64).min
GREGORIAN = {"standard", "proleptic_gregorian"}  # they agree from the reform on
_REFORM = -141_427 * TIME_STEPS["days"]  # 1582-10-15
_STEPS = TIME_STEPS | {"months": 30 * TIME_STEPS["days"]}


class Clock(NamedTuple):
    """Counts steps of `step` nanoseconds from `origin`, which is in nanoseconds since 1970."""

    step: int
    origin: int
    calendar: str | None  # None for durations
    units: str


def clock_of(attributes: Mapping[str, Any]) -> Clock | None:
    """Return how a variable counts time, or None if it does not, or not in a way that cftime knows."""
    if not isinstance(units := attributes.get("units"), str):
        return None
    # "days" alone may as well count days of frost. xarray marks its durations.
    if units in TIME_STEPS and text_in(attributes, "dtype").startswith("timedelta64"):
        return Clock(TIME_STEPS[units], 0, None, units)
    return _clock(units, calendar_of(attributes)) if time_units(units) else None


@lru_cache(maxsize=2**14)
def _clock(text: str, calendar: str) -> Clock | None:
    units = time_units(text)
    if not units or units.step not in (_STEPS if calendar == "360_day" else TIME_STEPS):
        return None
    import cftime

    # cftime ends at microseconds, so the fraction of a second is counted here.
    whole, fraction, zone = re.split(r"(\.\d+|$)", units.origin, maxsplit=1)
    try:
        date = cftime.num2date(0, f"seconds since {whole}{zone}", calendar)
    except (OverflowError, TypeError, ValueError):
        return None
    epoch = cftime.datetime(1970, 1, 1, calendar=date.calendar, has_year_zero=date.has_year_zero)
    origin = (date - epoch) // datetime.timedelta(seconds=1) * 10**9 + int(fraction[1:10].ljust(9, "0"))
    return Clock(_STEPS[units.step], origin, calendar, units.text)


def common_clock(clocks: Sequence[Clock]) -> Clock:
    """Return the first clock, with finer steps if it takes those to count the others' steps whole."""
    first = clocks[0]
    divisor = math.gcd(*(each.step for each in clocks), *(each.origin - first.origin for each in clocks))
    if divisor == first.step:
        return first
    name, step = next(each for each in TIME_STEPS.items() if divisor % each[1] == 0)
    return first._replace(step=step, units=" ".join([name, *first.units.split()[1:]]))


def recount(
    counts: NDArray[Any], clock: Clock, target: Clock, dtype: np.dtype[Any], subject: str
) -> NDArray[Any]:
    """Return times as `target` counts them, in float64 or int64. NaN and NO_TIME are missing."""
    known = counts == counts if counts.dtype.kind == "f" else counts != NO_TIME
    result = np.full(counts.shape, np.nan if dtype.kind == "f" else NO_TIME, dtype)
    if not (counts := counts[known]).size:
        return result
    first, last = (end.item() * clock.step + clock.origin for end in (counts.min(), counts.max()))
    if clock.calendar != target.calendar and first < _REFORM:
        raise RefusedError(
            f"{subject}: its calendar is {clock.calendar!r}, and that of other files {target.calendar!r}; "
            "these give other dates before 1582, so correct one of them with preprocess"
        )
    factor, (shift, rest) = clock.step // target.step, divmod(clock.origin - target.origin, target.step)
    reach = max(abs(first - target.origin), abs(last - target.origin)) / target.step
    if rest or not factor or not reach < (2**53 if dtype.kind == "f" else 2**63):
        raise RefusedError(f"{subject}: its times, in {clock.units}, cannot be counted in {target.units}")
    if dtype.kind == "f":
        result[known] = counts.astype(dtype) * factor + shift
        return result
    if counts.dtype.kind == "f":
        counts, factor = (counts.astype(np.float64) * factor).astype(np.int64), 1  # as xarray rounds
    # Steps on the way may wrap round, but the result is known to fit.
    result[known] = (counts.astype(np.uint64) * np.uint64(factor) + np.uint64(shift % 2**64)).view(np.int64)
    return result
