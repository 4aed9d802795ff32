"""Dropping digits where an `encoding` asks for it, as netCDF4 would."""

from __future__ import annotations

import math
import uuid
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...cf.encoding import Encoding
from ..pieces import map_elements
from .library import using_netcdf4

_OPTIONS = ("least_significant_digit", "significant_digits", "quantize_mode")


def rounded(stored: Any, asked: Mapping[str, Any], encoding: Encoding) -> Any:
    """Round the elements of a NumPy or a dask array. None becomes missing by it, or stops being so."""
    if stored.dtype.kind != "f" or all(asked.get(name) is None for name in _OPTIONS[:2]):
        return stored
    return map_elements(
        partial(_round, encoding, [asked.get(name) for name in _OPTIONS]), stored, stored.dtype
    )


def _round(encoding: Encoding, options: list[Any], stored: NDArray[Any]) -> NDArray[Any]:
    values, (place, digits, mode) = stored, options
    if place is not None:
        scale = np.float64(2.0 ** math.ceil(math.log2(10.0 ** int(place))))
        with np.errstate(over="ignore"):
            values = np.asarray(np.around(values * scale) / scale).astype(stored.dtype)
    if digits is not None and stored.size:
        values = _quantize(values, int(digits), mode or "BitGroom")
    spared = ~np.isfinite(values)
    for missing in encoding.missing(stored), encoding.missing(values):
        spared = spared if missing is None else spared | missing
    return np.where(spared, stored, values)


def _quantize(values: NDArray[Any], digits: int, mode: Any) -> NDArray[Any]:
    """These methods are netCDF's own, so the values pass through a file in memory."""
    import netCDF4

    with using_netcdf4(), netCDF4.Dataset(uuid.uuid4().hex, "w", diskless=True) as file:
        file.createDimension("n", values.size)
        variable = file.createVariable(
            "v", values.dtype, ("n",), significant_digits=digits, quantize_mode=mode
        )
        variable.set_auto_maskandscale(False)
        variable[:] = np.ravel(values)
        return np.reshape(variable[:], values.shape)
