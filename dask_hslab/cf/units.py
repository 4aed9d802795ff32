"""Units by their meaning, however they are spelt."""

from __future__ import annotations

import math
import re
from functools import lru_cache
from typing import NamedTuple

from .instants import Instant, read_instant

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
# A spelling that xarray and cftime read as we do.
_PLAIN = re.compile(
    r"\w+ since -?\d+-\d\d?-\d\d?([ T]\d\d?:\d\d?(:\d\d?(\.\d+)?)?(Z| UTC| ?[+-]\d\d:\d\d)?)?"
)
_FACTOR = re.compile(r"([^\W\d¹²³]+)(?:\^|\*\*)?\(?[+-]?(\d*)")
_SUPERSCRIPTS = str.maketrans("⁻¹²³", "-123")
_ANGLE = re.compile(r"rad(-?\d*)")


class TimeUnits(NamedTuple):
    """A stored number, times `multiple`, counts `step` from `origin`."""

    step: str  # one of TIME_STEPS, or else as written: the length of a month is the calendar's affair
    multiple: int  # 1, but for steps that xarray lacks, such as weeks
    origin: str
    text: str  # "step since origin" for xarray and cftime; the given text, if they read that rightly
    instant: Instant | None  # None if the origin cannot be read with certainty


@lru_cache(maxsize=2**14)
def time_units(units: str) -> TimeUnits | None:
    """Read units of time in any spelling of cftime or UDUNITS. Return None for other units.

    >>> time_units("sec since 2021-3-4 7:00:00 0:00").text  # pandas takes the zone for the time of day
    'seconds since 2021-03-04 07:00:00'
    """
    match = _SHIFT.fullmatch(units.strip(" \t\n\0"))
    if not match:
        return None
    written, word, date = match.groups()
    length = _step(written)
    instant = read_instant(date)
    if word != "since" and not (length and instant and "-" in date[1:]):
        return None  # such as "K @ 273.15" or "days after sowing"
    step, multiple = length or (written.lower(), 1)
    origin = str(instant or date)
    if written == step and _PLAIN.fullmatch(units):
        return TimeUnits(step, multiple, origin, units, instant)
    return TimeUnits(step, multiple, origin, f"{step} since {origin}", instant)


def _step(written: str) -> tuple[str, int] | None:
    word = written.lower().removesuffix("s") or "s"
    name = _ABBREVIATIONS.get(word, word) + "s"
    if name in TIME_STEPS:
        return name, 1
    # To UDUNITS a month is 30.44 days, which is not what those who write it mean.
    if re.search("mon|year|yr", word):
        return None
    scale = _conversion(written, "ns")
    if not scale:
        return None
    for name, length in TIME_STEPS.items():
        multiple = round(scale[1] / length)
        if multiple and math.isclose(multiple * length, scale[1]):
            return name, multiple
    return None


@lru_cache(maxsize=1024)
def same_units(ours: str, theirs: str) -> bool:
    """Tell whether a number means the same in both. Equal text comes first: UDUNITS cannot parse "psu".

    >>> same_units("kg kg-1", "g/g"), same_units("kg kg-1", "mol mol-1")
    (True, False)
    """
    if ours.split() == theirs.split():
        return True
    our_time, their_time = time_units(ours), time_units(theirs)
    if our_time and their_time:
        return our_time[:3] == their_time[:3]
    if our_time or their_time:
        return False
    scale = _conversion(ours, theirs)
    if scale is None or not math.isclose(scale[0], 0, abs_tol=1e-12) or not math.isclose(scale[1], 1):
        return False
    return _ratios(ours) == _ratios(theirs) and _angles(ours) == _angles(theirs)


def _ratios(units: str) -> set[str]:
    """Return the quantities that stand twice, as mass does in "g kg-1". UDUNITS cancels them."""
    factors = _FACTOR.findall(units.translate(_SUPERSCRIPTS))
    quantities = [_base_units(symbol + power) for symbol, power in factors]
    return {quantity for quantity in quantities if quantities.count(quantity) > 1} - {"", "1"}


def _angles(units: str) -> list[str]:
    """Return the power of the radian, which UDUNITS takes for 1 when it converts."""
    return _ANGLE.findall(_base_units(units))


def _base_units(units: str) -> str:
    """Return the product of SI base units without its factor, or nothing if UDUNITS cannot say."""
    import cf_units

    try:
        with cf_units.suppress_errors():
            definition: str = cf_units.Unit(units).definition
    except ValueError:
        return ""
    return definition.partition(" @")[0].split()[-1]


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
    if not math.isfinite(zero):  # UDUNITS turns hertz into seconds too
        return None
    return zero, one
