"""A variable as xarray shows it: unpacked, with NaN where it is missing, and with the attributes of that."""

from __future__ import annotations

from collections.abc import Container, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from .attributes import PACKING, PLACEHOLDERS, VALID_RANGE, items_of, text_in
from .conversion import Conversion, Mask
from .encoding import Encoding, is_unpacked_range, read_encoding
from .units import time_units


class Decoding(NamedTuple):
    """How a variable is read, and where its attributes go."""

    conversion: Conversion
    attributes: dict[str, Any]  # those that hold for the decoded values
    moved: dict[str, Any]  # those of the stored form, for xarray's `encoding`


def decode_for_xarray(
    subject: str, dtype: np.dtype[Any], attributes: Mapping[str, Any], netcdf_fill: bool, counts: bool = False
) -> Decoding:
    """Return how to mask and unpack numbers, into the type that xarray would choose. Others stay as stored.

    `counts` are about to become dates or durations. Integers then become int64, with NaT where they are
    missing, since floats would round them; and the units are spelt so that xarray reads them.
    """
    moved = {name: attributes[name] for name in (*PLACEHOLDERS, *PACKING) if name in attributes}
    if dtype.kind not in "biufc":
        return _as_stored(dtype, attributes, moved)

    # An integer that nothing else makes a float stays one, and so has no room for NaN.
    has_room = counts or dtype.kind == "f" or bool(moved.keys() - {"_Unsigned"})
    netcdf_fill = netcdf_fill and has_room
    encoding = read_encoding(subject, dtype, attributes, netcdf_fill=netcdf_fill, valid_range=False)
    encoding = encoding.without_nan()
    if dtype.kind == "f" and not encoding.placeholders and moved.keys() & set(PLACEHOLDERS):
        encoding = replace(encoding, unpacked=dtype)  # as xarray unpacks floats whose fill value is NaN

    remaining = _without(attributes, moved)
    moved = _as_applied(moved, dtype, encoding)
    moved |= _take_packed_ranges(remaining, dtype, encoding, attributes)
    if counts and (units := time_units(text_in(attributes, "units"))):
        remaining["units"] = units.text
        if units.multiple != 1:
            encoding = _multiplied(encoding, units.multiple)
            moved = {"dtype": np.dtype("f8")}  # no stored form goes with the new units

    mask: Mask = "nan" if encoding.placeholders else False
    conversion = Conversion(_decoded_type(encoding, counts), mask, encoding, subject=subject)
    return Decoding(conversion, remaining, moved)


def _as_stored(dtype: np.dtype[Any], attributes: Mapping[str, Any], of_storage: dict[str, Any]) -> Decoding:
    """Return the decoding of what is no number."""
    moved = {}
    # To hold NaN, xarray would make bytes objects, for which dask cannot choose blocks.
    if dtype.kind == "S" and "_Encoding" not in attributes:
        moved = {name: value for name, value in of_storage.items() if isinstance(value, bytes)}
    return Decoding(Conversion.unchanged(dtype), _without(attributes, moved), moved)


def _multiplied(encoding: Encoding, multiple: int) -> Encoding:
    """Return the encoding whose values are so many times as large, as days are for weeks."""
    factor = multiple * float(encoding.factor or 1)
    offset = multiple * float(encoding.offset or 0)
    return replace(encoding, unpacked=np.dtype("f8"), factor=factor, offset=offset)


def _decoded_type(encoding: Encoding, counts: bool) -> np.dtype[Any]:
    dtype = encoding.compared if encoding.unpacked is None else encoding.unpacked
    if not encoding.placeholders or dtype.kind not in "biu":
        return dtype
    if counts:
        return np.dtype(np.int64)
    return np.result_type(dtype, np.float32)


def _without(attributes: Mapping[str, Any], names: Container[str]) -> dict[str, Any]:
    return {name: value for name, value in attributes.items() if name not in names}


def _as_applied(moved: dict[str, Any], dtype: np.dtype[Any], encoding: Encoding) -> dict[str, Any]:
    """Return the attributes of the stored form in a way that lets a writer store the values again."""
    applied = {"scale_factor": encoding.factor, "add_offset": encoding.offset}
    applied |= dict.fromkeys(PLACEHOLDERS, next(iter(encoding.placeholders), None))
    for name in applied.keys() & moved.keys():
        if not _can_be_stored_again(moved[name], dtype):
            moved[name] = applied[name]
    moved = {name: value for name, value in moved.items() if value is not None}
    if encoding.compared != dtype:
        moved["_Unsigned"] = "true" if encoding.compared.kind == "u" else "false"
    if dtype.kind != "f" and encoding.placeholders and not moved.keys() & set(PLACEHOLDERS[:2]):
        moved["_FillValue"] = np.asarray(encoding.placeholders[0]).view(dtype)[()]
    return moved


def _can_be_stored_again(attribute: Any, dtype: np.dtype[Any]) -> bool:
    """An attribute cannot if it is empty, or text, or NaN for integers."""
    items = items_of(attribute)
    for item in items:
        if isinstance(item, str | bytes) or (item != item and dtype.kind in "iu"):
            return False
    return bool(items)


def _take_packed_ranges(
    remaining: dict[str, Any], dtype: np.dtype[Any], encoding: Encoding, attributes: Mapping[str, Any]
) -> dict[str, Any]:
    """Remove and return the valid ranges that do not hold once decoded. A copy would be masked by them."""
    rescaled = encoding.changes_numbers
    actual = remaining.get("actual_range")
    if rescaled and dtype.kind in "iu" and isinstance(actual, np.ndarray) and actual.dtype == dtype:
        remaining["actual_range"] = np.sort(encoding.unpack(actual.copy()))

    taken = {}
    for name in VALID_RANGE:
        if name not in remaining or is_unpacked_range(name, dtype, attributes):
            continue
        has_other_sign = encoding.compared != dtype and np.asarray(remaining[name]).dtype == dtype
        if rescaled or has_other_sign:
            taken[name] = remaining.pop(name)
    return taken
