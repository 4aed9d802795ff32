"""From one input of `to_hdf` to the model's variable: a new dataset, or rows for one that exists."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ..cf.attributes import (
    KINDS,
    PACKING,
    PLACEHOLDERS,
    SCALING,
    VALID_RANGE,
    Kind,
    differing,
    items_of,
    same_meaning,
)
from ..cf.encoding import Encoding, is_netcdf_fill
from ..cf.packing import Packing, check_kinds, fill_element, packing_for, stored_encoding
from ..manifest.model import Variable
from ..read.view import View
from .datasets import storable
from .hdf_options import storage_of
from .inputs import Input
from .layouts import OutputDataset
from .variables import to_write

_NETCDF_MARKS = ("_Netcdf4Coordinates", "_Netcdf4Dimid")
_DECODING = (*PLACEHOLDERS, *PACKING, *VALID_RANGE)
# Those attributes of a dataset that an append must know.
NEEDED_TO_APPEND = (*KINDS, *_NETCDF_MARKS, "NROWS")


def new_variable(
    given: Input, attrs: Mapping[str, Any], options: Mapping[str, Any], append_axis: int | None
) -> Variable:
    """Return the variable for a new dataset, which can grow along `append_axis`."""
    subject, asked = given.subject, options.get("dtype")
    dtype = storable(given.dtype if asked is None else asked)
    given = given.for_type(dtype)
    check_kinds(subject, given.dtype, dtype)
    if append_axis is not None:
        append_axis = given.axis(append_axis)
    options, filters = storage_of(given, dtype, options, append_axis)
    if not hasattr(asked, "id"):  # a named type of h5py stays itself
        options["dtype"] = dtype

    attributes = dict(given.attributes)
    if attrs.keys() & set(VALID_RANGE):  # which may be stated in another form
        attributes |= dict.fromkeys(VALID_RANGE)
    attributes |= attrs
    attributes = {name: value for name, value in attributes.items() if value is not None}
    fill = options.get("fillvalue")
    if fill is not None and dtype.kind in "iuf":
        fill = fill_element(subject, fill, dtype)
    if given.masked is not None:
        stated = attributes.get("_FillValue", fill)
        placeholder = fill_element(subject, given.fill(dtype) if stated is None else stated, dtype)
        attributes["_FillValue"] = placeholder
        if fill is None and dtype.kind != "O":
            fill = placeholder
    elif fill is None and given.dtype == dtype:
        fill = given.unwritten
    if "_FillValue" in attributes and given.dtype != dtype and dtype.kind in "iuf":
        attributes["_FillValue"] = fill_element(subject, attributes["_FillValue"], dtype)
    options["fillvalue"] = fill

    packing = _packing(given, attrs, dtype, _as_read_back(attributes), fill)
    return to_write(
        given.for_packing(packing),
        attributes,
        subject=subject,
        packing=packing,
        filters=filters,
        options=options,
    )


def _as_read_back(attributes: Mapping[str, Any]) -> dict[str, Any]:
    """The decoder goes by the types of numbers, and Python's own get NumPy's in the file."""
    numbers = {}
    for name in attributes.keys() & set(_DECODING):
        if (value := np.asarray(attributes[name])).dtype.kind in "biufc":
            numbers[name] = value[()]
    return {**attributes, **numbers}


def appended_variable(
    given: Input, attrs: Mapping[str, Any], old: OutputDataset, known: Mapping[str, Any], axis: int
) -> Variable:
    """Return the rows for the dataset `old`, of whose attributes those `NEEDED_TO_APPEND` are `known`."""
    given = given.for_type(old.dtype)
    axis = given.axis(axis)
    _refuse_relabelling(given, attrs, known)
    check_kinds(given.subject, given.dtype, old.dtype)
    changes = {
        name: value for name, value in attrs.items() if name not in known or KINDS.get(name) == Kind.LINK
    }
    if 0 not in given.shape:
        changes["actual_range"] = _range_of_all(known.get("actual_range"), attrs.get("actual_range"))
    if "NROWS" in known:  # of a table of PyTables
        changes["NROWS"] = np.asarray(known["NROWS"]).dtype.type(old.shape[0] + given.shape[0] * (axis == 0))

    has_numeric_fill = old.fill and old.dtype.kind in "iuf"
    fill = np.frombuffer(old.fill or b"", old.dtype)[0] if has_numeric_fill else None
    packing = _packing(given, attrs, old.dtype, known, fill)
    values = given.for_packing(packing)
    return to_write(values, changes, subject=given.subject, action="append", axis=axis, packing=packing)


def _refuse_relabelling(given: Input, attrs: Mapping[str, Any], known: Mapping[str, Any]) -> None:
    meant = {**given.attributes, **attrs}
    of_storage = differing(attrs, known, Kind.STORAGE, Kind.STORED_UNITS)
    changed = [name for name in of_storage if name in attrs and name != "actual_range"]
    for name in changed + differing(meant, known, Kind.MEANING):
        if name in meant and (name in known or name != "units"):
            raise ValueError(
                f"{given.subject}: another {name} would change the meaning of the rows that are there"
            )


def _range_of_all(old: Any, stated: Any) -> Any:
    """Return the new `actual_range`, or None to remove it. A stated one may be that of the new rows alone."""
    if old is None or stated is None:
        return stated
    ends = np.array([*items_of(old), *items_of(stated)])
    if ends.shape != (4,) or ends.dtype.kind not in "iuf":
        return stated
    return np.array([np.fmin.reduce(ends), np.fmax.reduce(ends)])


def _packing(
    given: Input, attrs: Mapping[str, Any], dtype: np.dtype[Any], attributes: Mapping[str, Any], fill: Any
) -> Packing:
    """Return how the input goes into a dataset of this type, with these attributes and HDF5's `fill`."""
    netcdf_fill = any(mark in attributes for mark in _NETCDF_MARKS)
    if fill is not None and dtype.kind in "iuf":
        netcdf_fill |= is_netcdf_fill(fill)
    own = _stored_by(given, attrs, dtype)
    source = stored_encoding(given.subject, given.dtype, own, netcdf_fill)
    source = source or _missing_already(given, own, attributes)
    packing = packing_for(given.subject, dtype, attributes, source, netcdf_fill=netcdf_fill)
    if given.dtype.kind in "biu" and _rescales(attributes) and not _rescales(own):
        raise TypeError(
            f"{given.subject}: the dataset is packed, and values of type {given.dtype} may or may not be; "
            f"give them as floats to have them packed, or as {dtype} with its scale_factor and add_offset "
            "in attrs to store them as they are"
        )
    return replace(packing, given_dtype=given.dtype)


def _stored_by(given: Input, attrs: Mapping[str, Any], dtype: np.dtype[Any]) -> Mapping[str, Any]:
    """Values are stored elements if attributes that come with them say so. Else they are yet to be packed."""
    if given.has_attributes or not np.can_cast(given.dtype, dtype, "equiv"):
        return given.stored_by
    names: tuple[str, ...] = _DECODING
    if dtype.kind in "fc" and attrs.keys() & set(SCALING):
        names = PLACEHOLDERS
    if given.masked is not None:  # then the mask says what is missing
        names = tuple(name for name in names if name in PACKING)
    return {name: attrs[name] for name in names if attrs.get(name) is not None}


def _missing_already(given: Input, own: Mapping[str, Any], attributes: Mapping[str, Any]) -> Encoding | None:
    """Return what tells the missing values of an input that has neither a fill value nor a packing.

    In a file, they are those outside its valid range, and netCDF's default. Other values are the user's own,
    and must be valid; but if their range is dropped, it is applied first.
    """
    has_range = bool(own.keys() & set(VALID_RANGE))
    netcdf_fill = given.unwritten is not None and is_netcdf_fill(given.unwritten)
    if not (has_range or netcdf_fill):
        return None
    if not isinstance(given.array, View) and all(same_meaning(name, own, attributes) for name in VALID_RANGE):
        return None
    return packing_for(given.subject, given.dtype, own, netcdf_fill=netcdf_fill).encoding


def _rescales(attributes: Mapping[str, Any]) -> bool:
    return not all(same_meaning(name, attributes, {}) for name in SCALING)
