"""xarray's masking and unpacking as an `Encoding`, so that the kernel can do them in its place.

xarray knows no valid range and no default fill value. It casts to floats first and compares afterwards,
and we compare stored elements, so we take only the cases in which both give the same bits.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from .conversion import Conversion
from .encoding import Encoding

# In the order in which xarray moves them from a variable's attributes to its `encoding`.
INTERPRETED = ("missing_value", "_FillValue", "_Unsigned", "scale_factor", "add_offset")
_DURATIONS = ("days", "hours", "minutes", "seconds", "milliseconds", "microseconds", "nanoseconds")
_SINGLE, _DOUBLE = np.dtype("f4"), np.dtype("f8")


class Decoding(NamedTuple):
    """What xarray's `mask_and_scale` makes of one variable."""

    encoding: Encoding  # missing elements become NaN
    dtype: np.dtype[Any]
    attributes: dict[str, Any]  # those that remain
    moved: dict[str, Any]  # those that go to xarray's `encoding`
    warnings: tuple[str, ...] = ()  # for xarray's SerializationWarning

    @property
    def conversion(self) -> Conversion:
        return Conversion(self.dtype, "nan" if self.encoding.placeholders else False, (self.encoding,))


class _Declined(Exception):
    """Only xarray's own passes give its result."""


def decoding_like_xarray(name: str, dtype: np.dtype[Any], attributes: Mapping[str, Any]) -> Decoding | None:
    """Return how xarray masks and unpacks elements of `dtype`, or None if that must be left to xarray.

    `attributes` are as netCDF shows them. Times are declined if there is anything to mask or unpack.
    """
    moved = {key: attributes[key] for key in INTERPRETED if key in attributes}
    remaining = {key: value for key, value in attributes.items() if key not in moved}
    if not moved:
        return Decoding(Encoding(dtype), dtype, remaining, moved)
    if not _is_number(dtype) or is_time(attributes) or "_Encoding" in attributes:
        return None
    try:
        fills, warnings = _fill_values(name, dtype, moved)
        encoding = _encoding(dtype, moved, fills)
    except _Declined:
        return None
    return Decoding(encoding, encoding.unpacked or dtype, remaining, moved, warnings)


def is_time(attributes: Mapping[str, Any]) -> bool:
    """Tell whether xarray might take a variable for dates or durations."""
    units = str(attributes.get("units"))
    return "since" in units or units in _DURATIONS


def _is_number(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "iu" or dtype in (_SINGLE, _DOUBLE)


def _fill_values(
    name: str, dtype: np.dtype[Any], moved: Mapping[str, Any]
) -> tuple[set[Any], tuple[str, ...]]:
    """Return the values to mask, among which NaN does not count, and xarray's warnings about them."""
    fills: set[Any] = set()
    warnings = []
    for key in ("missing_value", "_FillValue"):
        if key not in moved:
            continue
        values = np.ravel(moved[key])
        if not _is_number(values.dtype):
            raise _Declined
        numbers = {value for value in values if value == value}
        if not numbers and dtype.kind != "f":
            raise _Declined
        fills |= numbers
        if len(fills) > 1:
            # In xarray's words, since programs filter warnings by their text.
            warnings.append(
                f"variable {name!r} has multiple fill values {fills} defined, decoding all values to NaN."
            )
    return fills, tuple(warnings)


def _encoding(dtype: np.dtype[Any], moved: Mapping[str, Any], fills: set[Any]) -> Encoding:
    compared = _signedness(dtype, moved["_Unsigned"]) if "_Unsigned" in moved else dtype
    if compared != dtype and "_FillValue" in moved:
        fill = moved["_FillValue"]
        if not isinstance(fill, np.integer):
            raise _Declined
        fills = (fills - {fill}) | {fill.astype(compared)}
    factor, offset = moved.get("scale_factor"), moved.get("add_offset")
    is_packed = factor is not None or offset is not None
    if not (fills or is_packed):
        return Encoding(compared, unpacked=None if compared == dtype else compared)
    if not all(isinstance(number, np.generic | None) for number in (factor, offset)):
        raise _Declined
    if not is_packed:
        unpacked = np.result_type(compared, _SINGLE)
    elif not fills and ("_FillValue" in moved or "missing_value" in moved):
        unpacked = compared  # xarray expects masking to have chosen the type, though NaN masks nothing
    else:
        unpacked = _unpacked_type(compared, factor, offset)
    matches = (_element(fill, compared, unpacked) for fill in fills)
    return Encoding(
        compared,
        placeholders=tuple(sorted({element for element in matches if element is not None})),
        unpacked=unpacked,
        factor=_operand(factor, unpacked),
        offset=_operand(offset, unpacked),
    )


def _signedness(dtype: np.dtype[Any], unsigned: Any) -> np.dtype[Any]:
    if dtype.kind == "f" or not isinstance(unsigned, str):
        raise _Declined
    kind = {"true": "u", "false": "i"}.get(unsigned, dtype.kind)
    return dtype if kind == dtype.kind else np.dtype(f"{kind}{dtype.itemsize}")


def _unpacked_type(compared: np.dtype[Any], factor: Any, offset: Any) -> np.dtype[Any]:
    if offset is None:
        if factor.dtype not in (_SINGLE, _DOUBLE):
            raise _Declined
        return _SINGLE if factor.dtype == _SINGLE else _DOUBLE
    both_single = factor is not None and factor.dtype == offset.dtype == _SINGLE
    wide_integer = compared.kind != "f" and compared.itemsize == 4
    return _SINGLE if both_single and not wide_integer else _DOUBLE


def _operand(number: Any, unpacked: np.dtype[Any]) -> Any:
    """Return a factor or an offset in the type of the result, which must not round it."""
    if number is None:
        return None
    if not _is_number(number.dtype) or not np.isfinite(number):
        raise _Declined
    if (operand := _exactly(number, unpacked)) is None:
        raise _Declined
    return operand


def _element(fill: Any, compared: np.dtype[Any], unpacked: np.dtype[Any]) -> Any:
    """Return the one stored element that equals `fill` once it is cast to `unpacked`, or None."""
    cast = _exactly(fill, unpacked)
    if cast is None:
        return None
    if compared.kind == "f":
        if compared.itemsize > unpacked.itemsize:
            raise _Declined  # many elements round to it
        return _exactly(cast, compared)
    if not cast.is_integer():
        return None
    limits, whole_up_to = np.iinfo(compared), 2 ** (np.finfo(unpacked).nmant + 1)
    if abs(int(cast)) >= whole_up_to and limits.max >= whole_up_to:
        raise _Declined  # likewise
    return compared.type(cast) if limits.min <= int(cast) <= limits.max else None


def _exactly(number: Any, dtype: np.dtype[Any]) -> Any:
    with np.errstate(over="ignore"):
        cast = number.astype(dtype)
    return cast if cast == number else None
