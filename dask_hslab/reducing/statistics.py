"""What each statistic accumulates, and how its value follows from that."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._loop import Loop


@dataclass(frozen=True)
class Statistic:
    """One of mean, sum, min, max, std, var and count, of an array of real numbers."""

    name: str
    given: np.dtype[Any]
    result: np.dtype[Any]
    skipna: bool = True
    min_count: int = 0
    ddof: int = 0
    is_weighted: bool = False

    @property
    def value_type(self) -> np.dtype[Any]:
        """The type in which the loop takes the values. It has a few wide ones, which hold the others."""
        is_extreme = self.name in ("min", "max")
        if self.name == "sum" and self.result.kind in "iu":
            return np.dtype(f"{self.result.kind}8")
        if np.can_cast(self.given, np.float32):
            return np.dtype(np.float32)
        if is_extreme and self.given.kind in "iu":
            return np.dtype(f"{self.given.kind}8")
        if is_extreme:
            return self.given.newbyteorder("=")
        return np.dtype(np.float64)

    @property
    def blank(self) -> NDArray[Any]:
        """The fields of a cell that has seen nothing. `steps.h` says what they are."""
        dtype = self.value_type
        if self.name in ("min", "max"):
            return np.array([self._beaten_by_all(dtype)], dtype)
        if self.name in ("std", "var"):
            return np.zeros(3, np.float64)
        return np.zeros(2, np.promote_types(dtype, f"{dtype.kind}8"))

    def _beaten_by_all(self, dtype: np.dtype[Any]) -> float:
        """Return the start of an extreme, which any value replaces."""
        if dtype.kind != "f":
            limits = np.iinfo(dtype)
            return limits.max if self.name == "min" else limits.min
        if self.skipna:
            return np.nan
        return np.inf if self.name == "min" else -np.inf

    def loop(self) -> Loop:
        """Return the compiled loop that adds values to cells."""
        if self.name in ("min", "max"):
            accumulator = self.name
        elif self.name in ("std", "var"):
            accumulator = "moments"
        elif self.is_weighted:
            accumulator = "weighted sum"
        else:
            accumulator = "sum"
        return Loop(accumulator, self.value_type, self.blank, self.skipna)

    @np.errstate(all="ignore")
    def finish(self, cells: NDArray[Any]) -> NDArray[Any]:
        """Return the statistic of each cell. The first axis of `cells` is that of the fields."""
        out = np.empty(cells.shape[1:], self.result)
        if self.name in ("min", "max"):
            out[...] = cells[0]
            return out

        count = cells[1]
        if self.name == "count":
            out[...] = count
        elif self.name == "sum":
            out[...] = cells[0]
            if self.min_count:
                out[count < self.min_count] = np.nan
        elif self.name == "mean":
            np.divide(cells[0], count, out=out)
            if self.is_weighted:
                out[count == 0] = np.nan  # weights may cancel
        else:
            variance = cells[2] / np.maximum(count - self.ddof, 0)
            variance[~np.isfinite(cells[0])] = np.nan  # as NumPy gives for infinite values
            out[...] = np.sqrt(variance) if self.name == "std" else variance
        return out
