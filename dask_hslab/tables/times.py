"""Times and durations, as Arrow's timestamps and durations."""

from __future__ import annotations

from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ..cf.clock import GREGORIAN, Clock
from ..cf.conversion import NOT_A_TIME
from .meanings import Meaning, Missing, either

# Arrow's units in nanoseconds, the coarsest first.
TICKS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
_GREGORIAN_REFORM = int(np.datetime64("1582-10-15", "s").astype(np.int64)) * 10**9


@dataclass(frozen=True)
class Times(Meaning):
    """Numbers that count the steps of a clock. A clock without a calendar counts durations."""

    clock: Clock
    unit: str
    zone: str | None = None

    @classmethod
    def counted_by(cls, clock: Clock, dtype: np.dtype[Any], zone: str | None = None) -> Times:
        """Take the coarsest unit that loses nothing, since it reaches the furthest."""
        if clock.calendar is not None and clock.calendar not in GREGORIAN:
            raise ValueError(f"its calendar is {clock.calendar!r}, and timestamps are Gregorian")
        coarsest = TICKS["s"]
        if dtype.kind == "f":
            coarsest = TICKS["us"] if clock.step > TICKS["s"] else TICKS["ns"]
        for unit, tick in TICKS.items():
            if tick <= coarsest and clock.step % tick == 0 and clock.origin % tick == 0:
                return cls(clock, unit, zone)
        raise AssertionError("a clock counts whole nanoseconds")

    @classmethod
    def of_numpy(cls, dtype: np.dtype[Any], zone: str | None = None) -> Times:
        """Return the meaning of NumPy's dates or durations, or of the integers that they hold."""
        unit, multiple = np.datetime_data(dtype)
        if unit not in ("W", "D", "h", "m", *TICKS):
            raise ValueError(f"Arrow cannot count in the steps of {dtype}")
        step = multiple * int(np.timedelta64(1, unit) / np.timedelta64(1, "ns"))  # type: ignore[call-overload]
        calendar = "proleptic_gregorian" if dtype.kind == "M" else None
        return cls.counted_by(Clock(step, 0, calendar, str(dtype)), np.dtype(np.int64), zone)

    @property
    def type(self) -> pa.DataType:
        if self.clock.calendar is None:
            return pa.duration(self.unit)
        return pa.timestamp(self.unit, self.zone)

    def to_arrow(self, values: NDArray[Any], missing: Missing) -> pa.Array:
        if values.dtype.kind in "Mm":
            values = values.view(np.int64)
        if values.dtype.kind == "f":
            missing = either(missing, np.isnan(values))
        elif values.dtype == np.int64:
            missing = either(missing, values == NOT_A_TIME)
        if missing is None or not missing.any():
            return pa.array(self._ticks(values), self.type)
        ticks = np.zeros(len(values), np.int64)
        ticks[~missing] = self._ticks(values[~missing])
        return pa.array(ticks, self.type, mask=missing)

    def _ticks(self, counts: NDArray[Any]) -> NDArray[np.int64]:
        if counts.size:
            self._check(counts.min().item())
            self._check(counts.max().item())
        factor = self.clock.step // TICKS[self.unit]
        shift = self.clock.origin // TICKS[self.unit]
        if counts.dtype.kind == "f":
            # Apart, so that the whole steps stay exact.
            fractions, whole = np.modf(counts.astype(np.float64))
            rest: NDArray[np.int64] = np.rint(fractions * factor).astype(np.int64)
            return _linear(whole.astype(np.int64), factor, shift) + rest
        return _linear(counts, factor, shift)

    def _check(self, count: float) -> None:
        too_far = ValueError(f"the time {count} ({self.clock.units}) does not fit {self.type}")
        if not abs(count) < 2**63:
            raise too_far
        nanoseconds = Fraction(count) * self.clock.step + self.clock.origin
        if abs(nanoseconds) > (2**63 - 1) * TICKS[self.unit]:
            raise too_far
        if self.clock.calendar == "standard" and nanoseconds < _GREGORIAN_REFORM:
            raise ValueError(f"the time {count} ({self.clock.units}) is Julian, and timestamps are Gregorian")


def _linear(counts: NDArray[Any], factor: int, shift: int) -> NDArray[np.int64]:
    """Steps on the way may wrap round, but the result is known to fit."""
    if (factor, shift) == (1, 0):
        return np.ascontiguousarray(counts, np.int64)
    return (counts.astype(np.uint64) * np.uint64(factor % 2**64) + np.uint64(shift % 2**64)).view(np.int64)


@dataclass(frozen=True)
class PyTablesTimes(Meaning):
    """HDF5's own type of time. In 4 bytes PyTables keeps seconds, and in 8 also microseconds below them."""

    stored: np.dtype[Any]

    @property
    def type(self) -> pa.DataType:
        return pa.timestamp("s" if self.stored.itemsize == 4 else "us")

    def to_arrow(self, values: NDArray[Any], missing: Missing) -> pa.Array:
        ticks = np.ascontiguousarray(values).view(self.stored).astype(np.int64)
        if self.stored.itemsize == 8:
            ticks = (ticks >> 32) * 10**6 + ticks.astype(np.int32)
        return pa.array(ticks, self.type, mask=missing)
