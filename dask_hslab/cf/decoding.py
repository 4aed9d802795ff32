"""A variable as xarray shows it: unpacked, with NaN where it is missing, and with the attributes of that."""

from __future__ import annotations

from collections.abc import Container, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from .attributes import PACKING, PLACEHOLDERS, VALID_RANGE, items_of, text_in
from .conversion import Conversion
from .encoding import Encoding, is_unpacked_range, read_encoding
from .units import time_units


class Decoding(NamedTuple):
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
        # To hold NaN, xarray would make bytes objects, for which dask cannot choose blocks.
        is_bytes = dtype.kind == "S" and "_Encoding" not in attributes
        moved = {name: value for name, value in moved.items() if is_bytes and isinstance(value, bytes)}
        return Decoding(Conversion.unchanged(dtype), _without(attributes, moved), moved)
    # An integer that nothing else makes a float stays one, and so has no room for NaN.
    has_room = counts or dtype.kind == "f" or bool(moved.keys() - {"_Unsigned"})
    encoding = read_encoding(
        subject, dtype, attributes, netcdf_fill=netcdf_fill and has_room, valid_range=False
    )
    encoding = replace(encoding, placeholders=tuple(each for each in encoding.placeholders if each == each))
    if dtype.kind == "f" and not encoding.placeholders and moved.keys() & set(PLACEHOLDERS):
        encoding = replace(encoding, unpacked=dtype)  # as xarray unpacks floats whose fill value is NaN
    remaining = _without(attributes, moved)
    moved = _as_applied(moved, dtype, encoding) | _take_packed_ranges(remaining, dtype, encoding, attributes)
    if counts and (units := time_units(text_in(attributes, "units"))):
        remaining["units"] = units.text
        if units.multiple != 1:
            factor, offset = units.multiple * float(encoding.factor or 1), float(encoding.offset or 0)
            encoding = replace(
                encoding, unpacked=np.dtype("f8"), factor=factor, offset=units.multiple * offset
            )
            moved = {"dtype": np.dtype("f8")}  # no stored form goes with the new units
    decoded = encoding.compared if encoding.unpacked is None else encoding.unpacked
    if encoding.placeholders and decoded.kind in "biu":
        decoded = np.dtype(np.int64) if counts else np.result_type(decoded, np.float32)
    conversion = Conversion(decoded, "nan" if encoding.placeholders else False, encoding, subject=subject)
    return Decoding(conversion, remaining, moved)


def _without(attributes: Mapping[str, Any], names: Container[str]) -> dict[str, Any]:
    return {name: value for name, value in attributes.items() if name not in names}


def _as_applied(moved: dict[str, Any], dtype: np.dtype[Any], encoding: Encoding) -> dict[str, Any]:
    """Return the attributes of the stored form in a way that lets a writer store the values again."""
    applied = {"scale_factor": encoding.factor, "add_offset": encoding.offset}
    applied |= dict.fromkeys(PLACEHOLDERS, next(iter(encoding.placeholders), None))
    for name in applied.keys() & moved.keys():
        items = items_of(moved[name])
        if not items or any(
            isinstance(item, str | bytes) or (item != item and dtype.kind in "iu") for item in items
        ):
            moved[name] = applied[name]
    moved = {name: value for name, value in moved.items() if value is not None}
    if encoding.compared != dtype:
        moved["_Unsigned"] = "true" if encoding.compared.kind == "u" else "false"
    if dtype.kind != "f" and encoding.placeholders and not moved.keys() & set(PLACEHOLDERS[:2]):
        moved["_FillValue"] = np.asarray(encoding.placeholders[0]).view(dtype)[()]
    return moved


def _take_packed_ranges(
    remaining: dict[str, Any], dtype: np.dtype[Any], encoding: Encoding, attributes: Mapping[str, Any]
) -> dict[str, Any]:
    """Remove and return the valid ranges that do not hold once decoded. A copy would be masked by them."""
    rescaled = encoding.factor not in (None, 1) or encoding.offset not in (None, 0)
    actual = remaining.get("actual_range")
    if rescaled and dtype.kind in "iu" and isinstance(actual, np.ndarray) and actual.dtype == dtype:
        remaining["actual_range"] = np.sort(encoding.unpack(actual.copy()))
    return {
        name: remaining.pop(name)
        for name in VALID_RANGE
        if name in remaining
        and not is_unpacked_range(name, dtype, attributes)
        and (rescaled or (encoding.compared != dtype and np.asarray(remaining[name]).dtype == dtype))
    }
