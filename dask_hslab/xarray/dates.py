"""Dates, some of which may be missing. Where xarray asks cftime, it would give those the reference date."""

from __future__ import annotations

import contextlib
import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray
from xarray.coding.times import decode_cf_datetime

from ..cf.attributes import text_in
from ..cf.clock import is_missing_time, unclear_origin
from ..cf.units import time_units
from ..errors import FileChangedError, RefusedError
from ..manifest.dataset import StoredDataset
from ..manifest.derived import Values
from ..read.view import View
from .arrays import lazy_data

_FEW = 2**10


def as_dates(
    view: View,
    eager: bool,
    attributes: dict[str, Any],
    encoding: dict[str, Any],
    coder: xr.coders.CFDatetimeCoder,
) -> tuple[Any, bool]:
    """Return the dates that counts stand for, and whether any may be missing. Units move to `encoding`."""
    for name in "units", "calendar":
        if name in attributes:
            encoding[name] = attributes.pop(name)
    encoding["units"] = _readable_units(text_in(encoding, "units"), view.subject)
    dates = _Dates(
        subject=view.subject,
        units=encoding["units"],
        calendar=text_in(encoding, "calendar") or None,
        use_cftime=coder.use_cftime,
        time_unit=coder.time_unit,
    )

    # Their range decides their type. Of many, xarray too looks only at the first and the last.
    source = view.source
    few = _FEW if isinstance(source, StoredDataset | Values) else 2
    sees_all = eager or math.prod(view.shape) <= few
    counts = view.read() if sees_all else _ends(view)
    seen = dates(counts)
    may_have_gaps = not sees_all or bool(is_missing_time(counts).any())

    if isinstance(source, Values) and source.dates is not None and seen.dtype == source.dates.dtype:
        return source.dates, may_have_gaps
    if eager:
        return seen, may_have_gaps
    use_cftime = seen.dtype.kind == "O" or dates.use_cftime
    finish = replace(dates, use_cftime=use_cftime, dtype=seen.dtype)
    return lazy_data(view, seen.dtype, finish), may_have_gaps


def _readable_units(text: str, subject: str) -> str:
    """Return units of time as xarray and other programs read them."""
    units = time_units(text)
    if not units:
        return text
    if not units.instant:
        raise RefusedError(f"{subject}: {unclear_origin(text)}; decode_times=False gives the numbers")
    if units.multiple != 1:
        return text
    return units.text


def _ends(view: View) -> NDArray[Any]:
    """Return the first and the last count. A changed file of an index stops only those who read it."""
    ends = []
    for end in 0, -1:
        with contextlib.suppress(FileChangedError, FileNotFoundError):
            ends.append(view.index((end,) * len(view.shape)).read())
    return np.array(ends, view.dtype)


@dataclass(frozen=True)
class _Dates:
    """Turns counts into dates. A missing one is NaT, or among cftime's dates NaN."""

    subject: str
    units: str
    calendar: str | None
    use_cftime: bool | None
    time_unit: Any
    dtype: np.dtype[Any] | None = None  # of the variable, once some of it was seen

    def __call__(self, counts: NDArray[Any]) -> NDArray[Any]:
        missing = is_missing_time(counts)
        if not missing.all():
            if not missing.any():
                return self._decode(counts)
            known = self._decode(counts[~missing])
        elif self.dtype is None:  # the type is that of the origin
            known = self._decode(np.zeros(1, counts.dtype))[:0]
        else:
            known = np.empty(0, self.dtype)
        dates = np.full(counts.shape, "NaT" if known.dtype.kind == "M" else np.nan, known.dtype)
        dates[~missing] = known
        return dates

    def _decode(self, counts: NDArray[Any]) -> NDArray[Any]:
        try:
            return decode_cf_datetime(counts, self.units, self.calendar, self.use_cftime, self.time_unit)
        except (KeyError, OverflowError, TypeError, ValueError) as error:
            raise ValueError(
                f"{self.subject}: unable to decode time units {self.units!r} with the calendar "
                f"{self.calendar or 'standard'!r}: {error}; decode_times=False gives the numbers"
            ) from error
