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
from ..cf.clock import unclear_origin
from ..cf.conversion import NOT_A_TIME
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
    encoding |= {name: attributes.pop(name) for name in ("units", "calendar") if name in attributes}
    units = time_units(text := text_in(encoding, "units"))
    if units and not units.instant:
        raise RefusedError(f"{view.subject}: {unclear_origin(text)}; decode_times=False gives the numbers")
    encoding["units"] = units.text if units and units.multiple == 1 else text
    dates = _Dates(
        view.subject,
        encoding["units"],
        text_in(encoding, "calendar") or None,
        coder.use_cftime,
        coder.time_unit,
    )
    # Their range decides their type. Of many, xarray too looks only at the first and the last.
    source, size = view.source, math.prod(view.shape)
    whole = eager or size <= (_FEW if isinstance(source, StoredDataset | Values) else 2)
    counts = view.read() if whole else _ends(view)
    data = dates(counts)
    if isinstance(source, Values) and source.dates is not None and data.dtype == source.dates.dtype:
        data = source.dates
    elif not eager:
        data = lazy_data(
            view,
            data.dtype,
            replace(dates, use_cftime=data.dtype.kind == "O" or dates.use_cftime, dtype=data.dtype),
        )
    return data, not whole or bool(_is_missing(counts).any())


def _ends(view: View) -> NDArray[Any]:
    """Return the first and the last count. A changed file of an index stops only those who read it."""
    ends = []
    for end in 0, -1:
        with contextlib.suppress(FileChangedError, FileNotFoundError):
            ends.append(view.index((end,) * len(view.shape)).read())
    return np.array(ends, view.dtype)


def _is_missing(counts: NDArray[Any]) -> NDArray[np.bool]:
    return np.asarray(counts != counts if counts.dtype.kind == "f" else counts == np.int64(NOT_A_TIME))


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
        missing = _is_missing(counts)
        if missing.all():
            known = (
                self._decode(np.zeros(1, counts.dtype))[:0] if self.dtype is None else np.empty(0, self.dtype)
            )
        elif missing.any():
            known = self._decode(counts[~missing])
        else:
            return self._decode(counts)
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
