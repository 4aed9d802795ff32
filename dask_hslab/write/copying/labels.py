"""From the labels of a coordinate, be they numbers, dates or names, to indices."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from dataclasses import replace
from fractions import Fraction
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ...cf.attributes import as_netcdf_shows, text_in
from ...cf.clock import Clock, clock_of
from ...cf.conversion import NOT_A_TIME
from ...cf.decoding import decode_for_xarray
from ...cf.units import time_units
from ...manifest.types import text_of
from ...read.view import View
from ...selection.patterns import Indices
from .longitudes import Circle, is_longitude, may_be_longitude

_ROUND_OFF = 4  # units in the last place, within which a value is its label
_YEAR_OR_DAY = re.compile(r"\d{4}|\d{8}")
_MOST_NAMED = 10

_Period: TypeAlias = tuple[Fraction, Fraction]  # the numbers at which a date starts, and before which it ends
_Sides: TypeAlias = tuple[Any, Any]  # for each value, whether it is at or after a label, and at or before it


def indices_of(name: str, view: View, attrs: Mapping[str, Any], wanted: Any) -> Indices:
    """Return where a coordinate has a label, any of a list, or those of a slice with both its ends."""
    labels: _NameLabels | _NumberLabels
    if view.dtype.kind in "OS":
        labels = _NameLabels(view)
    elif time_units(text_in(attrs, "units")):
        labels = _TimeLabels(view, attrs)
    elif is_longitude(attrs) or may_be_longitude(name, attrs):
        labels = _LongitudeLabels(view, attrs)
    else:
        labels = _NumberLabels(view, attrs)

    if isinstance(wanted, slice):
        indices = labels.between(wanted.start, wanted.stop)[:: wanted.step]
        found = [(f"{wanted.start} to {wanted.stop}", indices)]
    else:
        listed = wanted if np.ndim(wanted) else [wanted]
        found = [(str(label), labels.between(label, label)) for label in listed]
    if not found:
        raise ValueError(f"nothing is at an empty list; {labels.available()}")
    for label, indices in found:
        if not indices.size:
            raise ValueError(f"nothing is at {label}; {labels.available()}")
    return np.concatenate([indices for _, indices in found])


class _NameLabels:
    def __init__(self, view: View) -> None:
        values = view.read()
        if values.ndim == 2:
            items = [row.tobytes().partition(b"\0")[0] for row in values]
        else:
            items = values.tolist()
        self._names = [text_of(item).strip() for item in items]

    def between(self, first: Any, last: Any) -> Indices:
        if first != last:
            raise ValueError(f"names have no range, so list them; {self.available()}")
        return np.flatnonzero([name == str(text_of(first)) for name in self._names])

    def available(self) -> str:
        more = ", ..." if len(self._names) > _MOST_NAMED else ""
        return f"there is {', '.join(map(repr, self._names[:_MOST_NAMED]))}{more}"


class _NumberLabels:
    _KIND = "a number"

    def __init__(self, view: View, attrs: Mapping[str, Any], counts_time: bool = False) -> None:
        decoding = decode_for_xarray(view.subject, view.dtype, as_netcdf_shows(attrs), True, counts_time)
        self._attributes = decoding.attributes
        values = replace(view, conversion=decoding.conversion).read()
        self._known = np.isfinite(values) & (values != NOT_A_TIME)
        self._distinct = np.unique(values[self._known])
        self._values: NDArray[Any] = values
        self._slack: float = 0
        if values.dtype.kind == "f":
            self._values = values.astype(np.float64)
            round_off = _ROUND_OFF * np.finfo(values.dtype).eps * np.abs(self._distinct).max(initial=0)
            least_step = np.diff(self._distinct).min(initial=np.inf)
            self._slack = float(min(round_off, least_step / 4))

    def between(self, first: Any, last: Any) -> Indices:
        return self._inside(self._sides(first), self._sides(last))

    def available(self) -> str:
        if not self._distinct.size:
            return "it has no values"
        return f"it runs from {self._shown(self._distinct[0])} to {self._shown(self._distinct[-1])}"

    def _shown(self, value: Any) -> str:
        return str(value)

    def _inside(self, first: _Sides | None, last: _Sides | None) -> Indices:
        """Return what lies from one end to the other, whichever is the lower. None is an open end."""
        from_first, up_to_first = first or (True, True)
        from_last, up_to_last = last or (True, True)
        inside = np.flatnonzero(from_first & up_to_last & self._known)
        if inside.size or first is None or last is None:
            return inside
        return np.flatnonzero(from_last & up_to_first & self._known)

    def _sides(self, label: Any) -> _Sides | None:
        if label is None:
            return None
        number = self._number(label)
        return self._values >= number - self._slack, self._values <= number + self._slack

    def _number(self, label: Any) -> int | float:
        number = _as_number(label)
        if number is None:
            text = str(label).strip()
            advice = ", and a range is written FIRST..LAST" if ":" in text else ""
            raise ValueError(f"{text!r} is not {self._KIND}{advice}; {self.available()}")
        return number


def _as_number(label: Any) -> int | float | None:
    text = str(label).strip().replace("\N{MINUS SIGN}", "-")
    try:
        return int(text) if text.lstrip("+-").isdecimal() else float(text)
    except ValueError:
        return None


class _LongitudeLabels(_NumberLabels):
    def between(self, first: Any, last: Any) -> Indices:
        on_a_line = super().between(first, last)
        if first is None or last is None or not self._distinct.size:
            return on_a_line
        west, east = self._number(first), self._number(last)
        if not (math.isfinite(west) and math.isfinite(east)):
            return on_a_line
        circle = Circle(np.where(self._known, self._values, np.nan), self._slack)
        on_a_circle = circle.between(west, east)
        if is_longitude(self._attributes):
            return on_a_circle
        if np.array_equal(np.sort(on_a_circle), on_a_line):
            return on_a_line
        raise ValueError(
            f"{first} to {last} has other places if this is a longitude than if it is not, and neither its "
            f"units nor its standard_name tell; give a rising range of its own values; {self.available()}"
        )


class _TimeLabels(_NumberLabels):
    """A label is a date or a stored number. Digits alone can be either."""

    _KIND = "a date such as 2020-01-31T12:00"

    def __init__(self, view: View, attrs: Mapping[str, Any]) -> None:
        super().__init__(view, attrs, counts_time=True)
        self._clock = clock_of(self._attributes)

    def between(self, first: Any, last: Any) -> Indices:
        ends = [label for label in (first, last) if label is not None]
        numbers = [label for label in ends if _as_number(label) is not None]
        digits = [label.strip() for label in numbers if _is_like_a_date(label)]
        if len(digits) == len(ends) > 0:
            return self._by_digits(first, last, digits)
        if len(numbers) == len(ends):
            return super().between(first, last)
        if len(digits) < len(numbers):
            date = next(label for label in ends if _as_number(label) is None)
            self._date_sides(date)  # if it is no date either, that is the better error
            raise ValueError(
                f"{first} to {last} has a date at one end and a stored number at the other; write both as "
                "dates, as in 2020-01, or both as numbers, as in 15.0"
            )
        return self._by_dates(first, last)

    def _by_digits(self, first: Any, last: Any, digits: list[str]) -> Indices:
        as_numbers = super().between(first, last)
        try:
            as_dates = self._by_dates(first, last)
        except ValueError:  # such as 19999999, which is no day
            return as_numbers
        if not as_numbers.size or np.array_equal(as_numbers, as_dates):
            return as_dates
        is_among_numbers = any(self._distinct[0] <= int(text) <= self._distinct[-1] for text in digits)
        is_usual_date = all(_YEAR_OR_DAY.fullmatch(text) for text in digits)
        if is_usual_date and as_dates.size and not is_among_numbers:
            return as_dates
        if not (is_usual_date or as_dates.size):
            return as_numbers
        raise ValueError(
            f"{' to '.join(dict.fromkeys(digits))} could be dates or stored numbers; write "
            f"{_spelt_as_dates(first, last)} for dates, or {_spelt_as_numbers(first, last)} for numbers; "
            f"{self.available()}"
        )

    def _by_dates(self, first: Any, last: Any) -> Indices:
        return self._inside(self._date_sides(first), self._date_sides(last))

    def _date_sides(self, label: Any) -> _Sides | None:
        if label is None:
            return None
        start, stop = self._period(label)
        if self._values.dtype.kind in "iu":  # compared exactly, as nanoseconds need
            return self._values >= math.ceil(start), self._values < math.ceil(stop)
        return self._values >= float(start) - self._slack, self._values < float(stop) - self._slack

    def _period(self, label: Any) -> _Period:
        try:
            clock = self._clock or Clock.of(self._attributes, f"{label} cannot be found")
        except ValueError as error:
            raise ValueError(f"{error}; give stored numbers with a point, as in 12.0") from None
        text = str(label).strip().replace("/", "-")
        period = clock.period(text.zfill(4) if text.isdecimal() else text)
        if period is None:
            self._number(label)
            raise ValueError(f"{label} is not {self._KIND}")
        return period

    def _shown(self, value: Any) -> str:
        return str(self._clock.date(value) if self._clock else value)


def _is_like_a_date(label: Any) -> bool:
    """Tell whether a label is digits that could be a year, or a day such as 20200131."""
    if not isinstance(label, str):
        return False
    text = label.strip()
    return text.isdecimal() and (len(text) <= 4 or len(text) == 8)


def _spelt_as_dates(first: str | None, last: str | None) -> str:
    ends = []
    for label, month in (first, "01"), (last, "12"):
        text = (label or "").strip()
        if len(text) == 8:
            ends.append(f"{text[:4]}-{text[4:6]}-{text[6:]}")
        elif text:
            ends.append(f"{text.zfill(4)}-{month}")
        else:
            ends.append("")
    return "..".join(dict.fromkeys(ends))


def _spelt_as_numbers(first: str | None, last: str | None) -> str:
    ends = ["" if label is None else f"{label.strip()}.0" for label in (first, last)]
    return "..".join(dict.fromkeys(ends))
