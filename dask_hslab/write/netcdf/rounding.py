"""Dropping digits where an `encoding` asks for it, by the methods that netCDF's user guide describes."""

from __future__ import annotations

import math
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...cf.encoding import Encoding
from ..pieces import map_elements

_OPTIONS = ("least_significant_digit", "significant_digits", "quantize_mode")
# The attribute by which a file says that it has used each method.
_RECORDS = {
    "BitGroom": "_QuantizeBitGroomNumberOfSignificantDigits",
    "GranularBitRound": "_QuantizeGranularBitRoundNumberOfSignificantDigits",
    "BitRound": "_QuantizeBitRoundNumberOfSignificantBits",
}
_MOST_DIGITS = {4: 7, 8: 15}  # by the size of the float
_BITS_A_DIGIT = math.log(10) / math.log(2)


def record_of_rounding(
    subject: str, asked: Mapping[str, Any], dtype: np.dtype[Any], is_netcdf3: bool
) -> dict[str, Any]:
    """Return the attributes that say how a new variable was rounded. Refuse what cannot be done."""
    place, digits, mode = (asked.get(name) for name in _OPTIONS)
    record: dict[str, Any] = {}
    if digits is not None:
        if dtype.kind != "f":
            raise ValueError(f"{subject}: significant_digits applies only to floats, not to {dtype}")
        name = _RECORDS[_method(subject, dtype, digits, mode)]
        if not is_netcdf3:
            record[name] = np.int32(digits)
    if place is not None:
        record["least_significant_digit"] = place
    return record


def rounding_on_record(attributes: Mapping[str, Any]) -> dict[str, Any]:
    """Return the encoding that the attributes of a variable say it was rounded by."""
    asked = {"least_significant_digit": attributes.get("least_significant_digit")}
    for mode, name in _RECORDS.items():
        if name in attributes:
            asked |= {"significant_digits": attributes[name], "quantize_mode": mode}
    return asked


def _method(subject: str, dtype: np.dtype[Any], digits: Any, mode: str | None) -> str:
    mode = mode or "BitGroom"
    if mode not in _RECORDS:
        raise ValueError(f"{subject}: quantize_mode is one of {', '.join(_RECORDS)}, not {mode!r}")
    most = np.finfo(dtype).nmant if mode == "BitRound" else _MOST_DIGITS[dtype.itemsize]
    if not 1 <= digits <= most:
        raise ValueError(f"{subject}: in {dtype}, significant_digits is from 1 to {most}, not {digits}")
    return mode


def rounded(subject: str, stored: Any, asked: Mapping[str, Any], encoding: Encoding) -> Any:
    """Round the elements of a NumPy or a dask array. None becomes missing by it, or stops being so."""
    place, digits, mode = (asked.get(name) for name in _OPTIONS)
    if stored.dtype.kind != "f" or (place is None and digits is None):
        return stored
    if digits is not None:
        mode = _method(subject, stored.dtype, digits, mode)
    return map_elements(partial(_round, encoding, place, digits, mode), stored, stored.dtype)


def _round(encoding: Encoding, place: Any, digits: Any, mode: Any, stored: NDArray[Any]) -> NDArray[Any]:
    values = stored
    if place is not None:
        scale = np.float64(2.0 ** math.ceil(math.log2(10.0 ** int(place))))
        with np.errstate(over="ignore"):
            values = np.asarray(np.around(values * scale) / scale).astype(stored.dtype)
    if digits is not None:
        values = _quantized(values, int(digits), mode)
    spared = ~np.isfinite(values)
    for missing in encoding.missing(stored), encoding.missing(values):
        if missing is not None:
            spared = spared | missing
    return np.where(spared, stored, values)


def _quantized(values: NDArray[Any], digits: int, mode: str) -> NDArray[Any]:
    """Clear or set the last bits of each mantissa, so that the values compress."""
    flat = values.flatten()
    is_kept = (flat == 0) | ~np.isfinite(flat)
    if mode == "BitGroom":
        needed: Any = math.ceil(digits * _BITS_A_DIGIT) + 1
    elif mode == "BitRound":
        needed = digits
    else:
        needed = _bits_for(np.where(is_kept, 1, flat), digits)
    bits = flat.view(f"u{flat.itemsize}")
    width = np.finfo(flat.dtype).nmant
    one = bits.dtype.type(1)
    dropped = (one << np.clip(width - needed, 0, width).astype(bits.dtype)) - one
    if mode == "BitGroom":  # by turns, so that the errors cancel
        bits[::2] &= ~dropped
        bits[1::2] |= dropped
    else:
        bits += (dropped + one) >> one
        bits &= ~dropped
    return np.where(is_kept.reshape(values.shape), values, flat.reshape(values.shape))


def _bits_for(values: NDArray[Any], digits: int) -> NDArray[np.int64]:
    """Return the bits of its mantissa that each value needs for so many decimal digits."""
    mantissa, exponent = np.frexp(values.astype(np.float64))
    logarithm = np.log10(np.abs(mantissa))
    before_the_point = np.floor(exponent * (math.log(2) / math.log(10)) + logarithm) + 1
    power_of_the_step = np.floor(_BITS_A_DIGIT * (before_the_point - digits))
    bits = np.abs(np.floor(exponent - _BITS_A_DIGIT * logarithm) - power_of_the_step) - 1
    return np.asarray(bits, np.int64)
