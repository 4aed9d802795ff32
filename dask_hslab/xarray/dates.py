"""Dates, some of which may be missing. Where xarray asks cftime, it would give those the reference date."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from ..cf.conversion import NOT_A_TIME


def is_missing(counts: NDArray[Any]) -> NDArray[np.bool]:
    return np.asarray(counts != counts if counts.dtype.kind == "f" else counts == np.int64(NOT_A_TIME))


@dataclass(frozen=True)
class Dates:
    """Turns counts into dates. A missing one is NaT, or among cftime's dates NaN."""

    subject: str
    attributes: dict[str, Any]  # the units, and any calendar
    coder: xr.coders.CFDatetimeCoder

    def __call__(self, counts: NDArray[Any], dtype: np.dtype[Any] | None = None) -> NDArray[Any]:
        """`dtype` is that of the variable's other dates, if some were seen."""
        missing = is_missing(counts)
        if missing.size and not missing.any():
            return self._decode(counts)
        if not missing.all():
            known = self._decode(counts[~missing])
        elif dtype is None:
            known = self._decode(np.zeros(1, counts.dtype))[:0]
        else:
            known = np.empty(0, dtype)
        dates = np.full(counts.shape, "NaT" if known.dtype.kind == "M" else np.nan, known.dtype)
        dates[~missing] = known
        return dates

    def _decode(self, counts: NDArray[Any]) -> NDArray[Any]:
        try:
            return self.coder.decode(xr.Variable("n", counts.ravel(), self.attributes)).values.reshape(
                counts.shape
            )
        except (OverflowError, ValueError) as error:
            raise ValueError(f"{self.subject}: {error}") from error
