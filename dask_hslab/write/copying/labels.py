"""From the labels of a coordinate, be they numbers, dates or names, to indices."""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from dataclasses import replace
from datetime import timedelta
from fractions import Fraction
from typing import Any

import cftime
import numpy as np
from numpy.typing import NDArray

from ...cf.attributes import as_netcdf_shows, calendar_of, text_in
from ...cf.conversion import NOT_A_TIME
from ...cf.decoding import decode_for_xarray
from ...cf.units import TIME_STEPS, time_units
from ...manifest.types import text_of
from .catalog import Variable

_DATE = re.compile(
    r"(\d{4}|-?\d{1,5}(?=-))(?:-(\d\d?)(?:-(\d\d?)(?:[T ](\d\d?)(?::(\d\d)(?::(\d\d)(?:\.(\d+))?)?)?)?)?)?"
    r"(?:Z|\+00:00)?"
)
_FIELDS = "year", "month", "day", "hour", "minute", "second", "microsecond"
_EAST = re.compile(r"degrees?_?e(ast)?", re.IGNORECASE)
_ROUND_OFF = 4  # units in the last place, within which a value is its label


def indices_of(coordinate: Variable, wanted: Any) -> NDArray[np.intp]:
    """Return where a coordinate has a label, any of a list, or those of a slice with both its ends."""
    labels = _Names(coordinate) if coordinate.view.dtype.kind in "OS" else _Numbers(coordinate)
    if isinstance(wanted, slice):
        found = {
            f"{wanted.start} to {wanted.stop}": labels.between(wanted.start, wanted.stop)[:: wanted.step]
        }
    else:
        found = {
            str(label): labels.between(label, label) for label in (wanted if np.ndim(wanted) else [wanted])
        }
    for label, indices in (found or {"an empty list": np.arange(0)}).items():
        if not indices.size:
            raise ValueError(f"nothing is at {label}; {labels.available()}")
    return np.concatenate([*found.values()])


class _Names:
    def __init__(self, coordinate: Variable) -> None:
        values = coordinate.view.read()
        items = [row.tobytes().partition(b"\0")[0] for row in values] if values.ndim == 2 else values.tolist()
        self._names = [text_of(item).strip() for item in items]

    def between(self, first: Any, last: Any) -> NDArray[np.intp]:
        if first != last:
            raise ValueError(f"names have no range, so list them; {self.available()}")
        return np.flatnonzero([name == str(text_of(first)) for name in self._names])

    def available(self) -> str:
        return f"there is {', '.join(map(repr, self._names[:10]))}{', ...' if len(self._names) > 10 else ''}"


class _Numbers:
    def __init__(self, coordinate: Variable) -> None:
        view, attributes = coordinate.view, as_netcdf_shows(coordinate.attributes)
        is_time = bool(time_units(text_in(attributes, "units")))
        conversion, attributes, _ = decode_for_xarray(view.subject, view.dtype, attributes, True, is_time)
        self._values = values = replace(view, conversion=conversion).read()
        self._known = np.isfinite(values) & (values != NOT_A_TIME)
        self._distinct = distinct = np.unique(values[self._known])
        self._slack: float = 0
        if values.dtype.kind == "f":
            self._values = values.astype(np.float64)
            round_off = _ROUND_OFF * np.finfo(values.dtype).eps * np.abs(distinct).max(initial=0)
            self._slack = float(min(round_off, np.diff(distinct).min(initial=np.inf) / 4))
        self._units, self._calendar = time_units(text_in(attributes, "units")), calendar_of(attributes)
        self._is_longitude = bool(_EAST.fullmatch(text_in(attributes, "units")))

    def between(self, first: Any, last: Any) -> NDArray[np.intp]:
        from_first, up_to_first = self._sides(first)
        from_last, up_to_last = self._sides(last)
        inside = np.flatnonzero(from_first & up_to_last & self._known)
        if inside.size or first is None or last is None:
            return inside
        if self._circles_the_globe() and self._number(first) > self._number(last):
            # From 350 to 10 is across the meridian, and not the 340 degrees in between.
            return np.concatenate([np.flatnonzero(side & self._known) for side in (from_first, up_to_last)])
        return np.flatnonzero(from_last & up_to_first & self._known)

    def _circles_the_globe(self) -> bool:
        steps = np.diff(self._values)
        return bool(
            self._is_longitude and (steps > 0).all() and steps.sum() + 1.5 * steps.max(initial=0) > 360
        )

    def _sides(self, label: Any) -> tuple[Any, Any]:
        """Tell for each value whether it is at or after the label, and whether it is at or before it."""
        if label is None:
            return True, True
        # Integers are compared exactly, as nanoseconds need.
        bound: Callable[[Any], Any] = math.ceil if self._values.dtype.kind in "iu" else float
        if period := self._period(label):
            start, stop = (bound(end) - self._slack for end in period)
            return self._values >= start, self._values < stop
        number = self._number(label)
        return self._values >= number - self._slack, self._values <= number + self._slack

    def _number(self, label: Any) -> int | float:
        text = str(label).strip().replace("\N{MINUS SIGN}", "-")
        try:
            return int(text) if text.lstrip("+-").isdecimal() else float(text)
        except ValueError:
            kind = "a date such as 2020-01-31T12:00" if self._units else "a number"
            advice = ", and a range is written FIRST..LAST" * (":" in text)
            raise ValueError(f"{text!r} is not {kind}{advice}; {self.available()}") from None

    def _period(self, label: Any) -> tuple[Fraction, Fraction] | None:
        """Return the numbers at which a date starts and ends: 2020-02 is all of that month."""
        text = re.sub(r"^(\d{4})(\d\d)(\d\d)(?=T|$)", r"\1-\2-\3", str(label).strip().replace("/", "-"))
        match = None if isinstance(label, int | float | np.number) else _DATE.fullmatch(text)
        if not (self._units and match):
            return None
        parts = (*match.groups()[:6], match[7] and match[7].ljust(6, "0")[:6])
        given: dict[str, Any] = {field: int(part) for field, part in zip(_FIELDS, parts, strict=True) if part}
        fields: dict[str, Any] = {"month": 1, "day": 1, "calendar": self._calendar} | given
        try:
            start = cftime.datetime(**fields)
        except ValueError:
            raise ValueError(f"the calendar {self._calendar!r} has no date {label}") from None
        if "day" in given:
            stop = start + timedelta(**{f"{_FIELDS[len(given) - 1]}s": 1})
        else:
            years, month = divmod(start.month - 1 + (1 if "month" in given else 12), 12)
            stop = start.replace(year=start.year + years, month=month + 1)
        counts = cftime.date2num([start, stop], f"microseconds since {self._units.origin}", self._calendar)
        return int(counts[0]) / self._step(), int(counts[1]) / self._step()

    def _step(self) -> Fraction:
        """Return the microseconds that the coordinate counts as one."""
        assert self._units
        steps = TIME_STEPS | ({"months": 30 * TIME_STEPS["days"]} if self._calendar == "360_day" else {})
        if self._units.step not in steps:
            raise ValueError(
                f"{self._units.step} have no fixed length; give numbers with a point, as in 12.0"
            )
        return Fraction(steps[self._units.step], 1000)

    def available(self) -> str:
        if not self._distinct.size:
            return "it has no values"
        ends = self._distinct[[0, -1]]
        if self._units and self._units.step in TIME_STEPS:
            counts = [round(Fraction(end) * self._step()) for end in ends.tolist()]
            ends = cftime.num2date(counts, f"microseconds since {self._units.origin}", self._calendar)
        return f"it runs from {ends[0]!s} to {ends[1]!s}"
