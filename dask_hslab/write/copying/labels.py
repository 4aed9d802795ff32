"""From the labels of a coordinate, be they numbers, dates or names, to indices."""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from datetime import timedelta
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...cf.attributes import PLACEHOLDERS, calendar_of, items_of, text_in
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
    is_text = coordinate.view.dtype.kind in "OSU"
    labels = _Names(coordinate) if is_text else _Numbers(coordinate)
    if isinstance(wanted, slice):
        parts = [
            (f"{wanted.start} to {wanted.stop}", labels.between(wanted.start, wanted.stop)[:: wanted.step])
        ]
    else:
        several = wanted if isinstance(wanted, list | tuple | range) or np.ndim(wanted) else [wanted]
        parts = [(label, labels.between(label, label)) for label in several]
    for label, indices in parts or [("an empty list", np.empty(0, np.intp))]:
        if not indices.size:
            raise ValueError(f"nothing is at {label}; {labels.available()}")
    return np.concatenate([indices for _, indices in parts])


class _Names:
    def __init__(self, coordinate: Variable) -> None:
        values = coordinate.view.read()
        items = [row.tobytes().partition(b"\0")[0] for row in values] if values.ndim == 2 else values.tolist()
        self._names = [text_of(item).strip() for item in items]

    def between(self, first: Any, last: Any) -> NDArray[np.intp]:
        """Names have no order but that of the file."""
        ends = [
            [place for place, name in enumerate(self._names) if name == str(text_of(label))]
            for label in (first, last)
        ]
        if first is not None and first == last:
            return np.array(ends[0], np.intp)
        ends = [[0] if first is None else ends[0], [len(self._names) - 1] if last is None else ends[1]]
        return np.arange(min(ends[0] + ends[1]), max(ends[0] + ends[1]) + 1) if all(ends) else np.arange(0)

    def available(self) -> str:
        return f"there is {', '.join(map(repr, self._names[:10]))}{', ...' if len(self._names) > 10 else ''}"


class _Numbers:
    def __init__(self, coordinate: Variable) -> None:
        attributes, stored = coordinate.attributes, coordinate.view.read()
        missing = [item for name in PLACEHOLDERS for item in items_of(attributes.get(name))]
        self._known = (stored == stored) & ~np.isin(stored, missing)
        if text_in(attributes, "_Unsigned").lower() == "true" and stored.dtype.kind == "i":
            stored = stored.view(f"u{stored.itemsize}")
        self._values, precision = stored, stored.dtype
        if "scale_factor" in attributes or "add_offset" in attributes:
            factor, offset = text_in(attributes, "scale_factor") or 1, text_in(attributes, "add_offset") or 0
            self._values, precision = stored * np.float64(factor) + np.float64(offset), np.dtype("f4")
        self._slack, self._digits = 0.0, 7 if precision == "f4" else 15
        if precision.kind == "f":
            self._values = self._values.astype(np.float64)
            distinct = np.unique(self._values[np.isfinite(self._values) & self._known])
            round_off = _ROUND_OFF * float(np.finfo(precision).eps) * np.abs(distinct).max(initial=0)
            self._slack = float(min(round_off, np.diff(distinct).min(initial=np.inf) / 4))
        self._units, self._calendar = time_units(text_in(attributes, "units")), calendar_of(attributes)
        self._is_longitude = bool(_EAST.fullmatch(text_in(attributes, "units")))

    def between(self, first: Any, last: Any) -> NDArray[np.intp]:
        from_first, up_to_first = self._sides(first)
        from_last, up_to_last = self._sides(last)
        inside = np.flatnonzero(from_first & up_to_last & self._known)
        if inside.size or first is None or last is None:
            return inside
        if self._is_longitude and self._number(first) > self._number(last) and self._ascends():
            # From 350 to 10 is across the meridian, and not the 340 degrees in between.
            return np.concatenate([np.flatnonzero(side & self._known) for side in (from_first, up_to_last)])
        return np.flatnonzero(from_last & up_to_first & self._known)

    def _ascends(self) -> bool:
        return bool((self._values[1:] > self._values[:-1]).all())

    def _sides(self, label: Any) -> tuple[Any, Any]:
        """Tell for each value whether it is at or after the label, and whether it is at or before it."""
        if label is None:
            return True, True
        # Integers are compared exactly, as nanoseconds need.
        bound: Callable[[Any], Any] = math.ceil if self._values.dtype.kind in "iu" else float
        if period := self._period(label):
            start, stop = (bound(end) - (self._slack or 0) for end in period)
            return self._values >= start, self._values < stop
        number = self._number(label)
        return self._values >= number - (self._slack or 0), self._values <= number + (self._slack or 0)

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
        import cftime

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
        return Fraction(steps[self._units.step] * self._units.multiple, 1000)

    def available(self) -> str:
        if not self._known.any():
            return "it has no values"
        ends = [self._values[self._known].min(), self._values[self._known].max()]
        if not (self._units and self._units.step in TIME_STEPS):
            digits = self._digits
            return f"it runs from {ends[0]:.{digits}g} to {ends[1]:.{digits}g}"
        import cftime

        counts = [round(Fraction(end.item()) * self._step()) for end in ends]
        first, last = cftime.num2date(counts, f"microseconds since {self._units.origin}", self._calendar)
        return f"it runs from {first} to {last}"
