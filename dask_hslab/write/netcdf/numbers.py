"""Encoding numbers anew, together with the attributes that say how to read them."""

from __future__ import annotations

import warnings
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr
from dask.array.utils import meta_from_array

from ...cf.attributes import PACKING, PLACEHOLDERS, SCALING, VALID_RANGE, items_of, same_meaning, text_in
from ...cf.conversion import NOT_A_TIME
from ...cf.encoding import Encoding, default_fill
from ...cf.packing import Packing, fill_element, packing_for, stored_encoding
from ...cf.units import TIME_STEPS, time_units
from ...manifest.types import enum_members, native
from ..pieces import map_elements
from .ranges import has_its_stored_form, is_as_read, with_ranges
from .rounding import rounded

# In the order in which xarray writes them.
STORAGE = ("add_offset", "scale_factor", "_FillValue", "missing_value", "_Unsigned")


def reencoded(
    subject: str, variable: xr.Variable, dtype: np.dtype[Any], given: xr.Variable, grows: bool, classic: bool
) -> xr.Variable:
    """Return a variable as elements of `dtype`, with attributes by which they read back as its values.

    Its attributes describe the values as they are, and its encoding what is yet to be done to them. `given`
    is the variable with the encoding that it was read with. If it `grows`, other values will follow.
    """
    values = variable.data
    described = variable.attrs
    as_read = is_as_read(given)
    is_scaled = bool(described.keys() & set(SCALING))
    if is_scaled and not as_read:
        stored_encoding(subject, values.dtype, described)  # which refuses values that are unpacked already
    storage = _storage_asked(subject, variable)
    attributes = _with_fitting_fills(subject, dtype, described | storage, as_read)
    if not described.keys() & set(PACKING):
        values, attributes = with_ranges(subject, values, dtype, attributes, given)

    omits_fill = variable.encoding.get("_FillValue", True) is None
    adds_nan = dtype.kind == "f" and not omits_fill and "_FillValue" not in attributes
    # netCDF4 masks its default fill value. Elements that are given as they are stored may still hold it.
    is_unchanged = values.dtype == dtype and not storage.keys() & set(PACKING) and not grows
    netcdf_fill = not (adds_nan or is_unchanged or has_its_stored_form(dtype, attributes, given))
    # What the source called missing stays so, though xarray showed it as a number.
    unheeded: list[str] = []
    if as_read:
        unheeded += VALID_RANGE
    if is_scaled:
        unheeded += SCALING
    heeded = _without(attributes, unheeded)
    source = stored_encoding(subject, values.dtype, _without(described, unheeded), netcdf_fill)
    if source is None and as_read and enum_members(dtype) and values.dtype.kind != "f":
        source = Encoding(native(values.dtype))
    packing = packing_for(subject, dtype, heeded, source, netcdf_fill=netcdf_fill, fills_nan=True)

    may_be_missing = "missing_value" in storage or np.ma.isMaskedArray(meta_from_array(values))
    if adds_nan:
        attributes["_FillValue"] = dtype.type(np.nan)
    elif packing.fill is None and dtype.kind in "iu" and may_be_missing:
        attributes["_FillValue"] = default_fill(np.dtype(dtype.str))
        packing = packing_for(subject, dtype, heeded | {"_FillValue": attributes["_FillValue"]}, source)
    elif dtype.itemsize == 1 and not (as_read or classic or dtype.metadata):
        attributes.setdefault("_FillValue", False)  # no filling, or netCDF4 masks 255 and -127

    encoding = _without(variable.encoding, ("dtype", *VALID_RANGE, *STORAGE))
    stored = map_elements(with_missing_times(packing, values.dtype, attributes).pack, values, dtype)
    stored = rounded(subject, stored, encoding, packing.encoding or Encoding(dtype))
    if isinstance(stored, np.ndarray):
        stored = stored.view(dtype)  # for the members of an enum
    return xr.Variable(variable.dims, stored, attributes, encoding | {"_FillValue": None})


def _without(items: Mapping[str, Any], names: Collection[str]) -> dict[str, Any]:
    return {name: value for name, value in items.items() if name not in names}


def _storage_asked(subject: str, variable: xr.Variable) -> dict[str, Any]:
    storage = {key: variable.encoding[key] for key in STORAGE if variable.encoding.get(key) is not None}
    for key in storage.keys() & variable.attrs.keys():
        if key in SCALING or not same_meaning(key, storage, variable.attrs):
            raise ValueError(f"{subject}: {key} is both among the attributes and in the encoding; drop one")
    return storage


def with_missing_times(packing: Packing, dtype: np.dtype[Any], attributes: Mapping[str, Any]) -> Packing:
    """Let a packing take the least int64 for a missing time, if the attributes are those of times."""
    units = text_in(attributes, "units")
    if dtype != np.int64 or packing.given or not (units in TIME_STEPS or time_units(units)):
        return packing
    fill = NOT_A_TIME if packing.fill is None and packing.dtype == np.int64 else packing.fill
    return replace(packing, fill=fill, given=Encoding(dtype, (np.int64(NOT_A_TIME),)))


def _with_fitting_fills(
    subject: str, dtype: np.dtype[Any], attributes: dict[str, Any], as_read: bool
) -> dict[str, Any]:
    """Give the marks of missing values the variable's type. Files have some that no element can equal."""
    for key in [key for key in PLACEHOLDERS[:2] if key in attributes]:
        marks = items_of(attributes[key])
        holder = dtype
        if "_Unsigned" in attributes and dtype.kind in "iu" and all(np.isreal(mark) for mark in marks):
            kind = "i" if min(marks, default=0) < 0 else "u"
            holder = np.dtype(f"{kind}{dtype.itemsize}")
        try:
            if key == "_FillValue":
                attributes[key] = fill_element(subject, attributes[key], holder).astype(dtype.str)
            else:
                elements = np.array([fill_element(subject, mark, holder) for mark in marks], holder)
                attributes[key] = elements.astype(dtype.str)
        except (TypeError, ValueError):
            if key == "_FillValue":
                if not as_read:
                    raise
                del attributes[key]
            continue
        if key == "_FillValue" and attributes[key] != marks[0] and holder != dtype:
            message = f"{subject}: the _FillValue attribute can't be represented as {dtype}"
            warnings.warn(f"{message}, and becomes {attributes[key]}", xr.SerializationWarning, stacklevel=1)
    return attributes
