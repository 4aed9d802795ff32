"""New variables in their stored form, so that xarray has no value left to change."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Hashable, Mapping
from contextlib import suppress
from dataclasses import replace
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from ...cf.attributes import (
    CELL_BOUNDS,
    PACKING,
    PLACEHOLDERS,
    SCALING,
    VALID_RANGE,
    Kind,
    items_of,
    kind_of,
    same_meaning,
    text_in,
)
from ...cf.conversion import NOT_A_TIME
from ...cf.encoding import Encoding, default_fill, is_unpacked_range, read_encoding
from ...cf.packing import Packing, fill_element, packing_for, stored_encoding
from ...cf.units import TIME_STEPS, time_units
from ...manifest.types import encode, enum_members, native
from ..pieces import map_elements
from .library import with_user_type
from .rounding import rounded
from .times import Clock, choose_units, families, first_object, is_null, is_time, same_clock, stated_units

# In the order in which xarray writes them.
_STORAGE = ("add_offset", "scale_factor", "_FillValue", "missing_value", "_Unsigned")
_CLASSIC_TYPES = {"i8": "i4", "u8": "i4", "u4": "i4", "u2": "i2", "u1": "i1"}


class Context(NamedTuple):
    """What decides how the variables of one group are stored, beside their `encoding`."""

    subject: Callable[[Hashable], str]
    given: Mapping[Hashable, xr.Variable]  # with their own encodings, which `encoding=` replaces
    asked: Mapping[Hashable, Mapping[str, Any]]  # `encoding=`
    present: Mapping[Hashable, xr.Variable]  # those that the file has, undecoded
    growing: Hashable | None
    classic: bool


def stored_variables(
    variables: Mapping[Hashable, xr.Variable], context: Context
) -> dict[Hashable, xr.Variable]:
    """Return the variables that the file lacks, encoded. `variables` are copies, which are changed."""
    new = {name: variable for name, variable in variables.items() if name not in context.present}
    for name, variable in new.items():
        _take_over(variable, context.given[name], name in context.asked, context.growing in variable.dims)
    for family in families(variables):
        new |= _counted(family, variables, context)
    return {name: _stored(name, variable, context) for name, variable in new.items()}


def _is_as_read(variable: xr.Variable) -> bool:
    """xarray keeps the encoding through selecting and joining, and drops it when values are computed."""
    return "original_shape" in variable.encoding


def _take_over(variable: xr.Variable, given: xr.Variable, asked: bool, growing: bool) -> None:
    """Sort out what a variable brings from the file that it was read from."""
    attributes, encoding = variable.attrs, variable.encoding
    attributes |= {name: given.encoding[name] for name in CELL_BOUNDS if asked and name in given.encoding}
    if not _is_as_read(given):
        variable.attrs = {key: value for key, value in attributes.items() if kind_of(key) != Kind.PAST_LOSS}
        return
    if not asked and "least_significant_digit" in encoding:  # a record, and no order to round again
        variable.attrs = {"least_significant_digit": encoding.pop("least_significant_digit")} | attributes
    for key in [key for key in attributes if kind_of(key) == Kind.PAST_LOSS]:
        if key in encoding or "significant_digits" in encoding:
            del variable.attrs[key]
    whole = "units" in encoding and np.dtype(encoding.get("dtype", float)).kind in "iu"
    if growing and whole and not asked and variable.dtype.kind in "MmO":  # they suited that file's steps
        for key in "units", "dtype", *_STORAGE:
            encoding.pop(key, None)


def _counted(
    family: list[Hashable], variables: Mapping[Hashable, xr.Variable], context: Context
) -> dict[Hashable, xr.Variable]:
    """Return a time and its bounds as numbers in the same units. Leave out those that are so already."""
    parent, new = family[0], [name for name in family if name not in context.present]
    times = [name for name in new if is_time(variables[name])]
    fixed = {} if parent in times else stated_units(context.present.get(parent, variables[parent]))
    if not (times or fixed):
        return {}
    shared = fixed
    if not fixed:
        leader = variables[times[0]]
        stated = stated_units(leader) if leader.dtype.kind != "m" else leader.encoding
        growing, members = context.growing in leader.dims, [variables[name] for name in times]
        shared = choose_units(context.subject(times[0]), members, stated, growing, context.classic)
    counted = {}
    for name in new:
        subject, variable = context.subject(name), variables[name].to_base_variable()
        data, encoding = variable.data, variable.encoding
        if name not in times:
            if name == parent or not time_units(text_in(shared, "units")):
                continue
            own = stated_units(variable) or stated_units(context.given[parent])
            if "units" not in own and "units" not in stated_units(variables[parent]):
                raise ValueError(f"{subject}: these bounds of the dates {parent!r} are numbers without units")
            if "units" not in own or same_clock(own, shared):
                continue
            data = Clock.of(subject, own).dates(data, stored_encoding(subject, data.dtype, variable.attrs))
            variable.attrs = {k: v for k, v in variable.attrs.items() if k not in (*_STORAGE, *own)}
            encoding = {k: v for k, v in encoding.items() if k not in (*_STORAGE, "dtype")}
        elif clashing := shared.keys() & variable.attrs.keys():
            raise ValueError(f"{subject}: it is decoded, so its {min(clashing)} belongs in the encoding")
        if not any(
            same_clock(each, shared) for each in (context.given[name].encoding, context.asked.get(name, {}))
        ):
            variable.attrs = {k: v for k, v in variable.attrs.items() if kind_of(k) != Kind.STORED_UNITS}
        encoding = {"dtype": "f8"} | {k: v for k, v in encoding.items() if k not in ("units", "calendar")}
        dtype = _storable(np.dtype(encoding["dtype"]), context.classic)
        numbers = Clock.of(subject, shared).counted(data, dtype, encoding)
        has_no_fill = dtype.kind != "f" and all(encoding.get(key) is None for key in PLACEHOLDERS)
        if has_no_fill and not variable.chunks and is_null(data).any():
            encoding["_FillValue"] = NOT_A_TIME if dtype == "i8" else default_fill(dtype)
        counted[name] = xr.Variable(
            variable.dims, as_least_integer(numbers), variable.attrs | shared, encoding
        )
    return counted


def as_least_integer(numbers: Any) -> Any:
    """xarray has no masks, and shows a missing integer time as the least int64."""
    return map_elements(_filled, numbers, numbers.dtype) if numbers.dtype.kind == "i" else numbers


def _filled(numbers: Any) -> Any:
    return np.ma.filled(numbers, NOT_A_TIME)


def with_missing_times(packing: Packing, dtype: np.dtype[Any], attributes: Mapping[str, Any]) -> Packing:
    """Let a packing take the least int64 for a missing time, if the attributes are those of times."""
    units = text_in(attributes, "units")
    if dtype != np.int64 or packing.given or not (units in TIME_STEPS or time_units(units)):
        return packing
    fill = NOT_A_TIME if packing.fill is None and packing.dtype == np.int64 else packing.fill
    return replace(packing, fill=fill, given=Encoding(dtype, (np.int64(NOT_A_TIME),)))


def _storable(dtype: np.dtype[Any], classic: bool) -> np.dtype[Any]:
    plain = dtype.newbyteorder("=")  # netCDF4 warns of an order that is spelt out, even this machine's
    plain = np.dtype(np.float32) if plain == np.float16 else plain
    return np.dtype(_CLASSIC_TYPES.get(dtype.str[1:], plain)) if classic else plain


def _stored(name: Hashable, variable: xr.Variable, context: Context) -> xr.Variable:
    subject, given, classic = context.subject(name), context.given[name], context.classic
    variable.attrs = writable(variable.attrs)
    wanted = variable.encoding.get("dtype")
    sample = first_object(variable) if variable.dtype == object else None
    if isinstance(sample, np.ndarray) or variable.dtype.names:
        return with_user_type(variable)
    if isinstance(sample, Real):
        numbers = np.array(np.where(is_null(variable.values), np.nan, variable.values).tolist())
        variable = variable.to_base_variable().copy(data=numbers)
    if variable.dtype.kind not in "biufc":
        return _text(subject, variable, _is_as_read(variable))
    dtype = _storable(np.dtype(variable.dtype if wanted is None else wanted), classic)
    data, attributes = variable.data, dict(variable.attrs)
    encoding = {key: value for key, value in variable.encoding.items() if key not in ("dtype", *VALID_RANGE)}
    if dtype.kind not in "iufc":  # xarray has its own way to store bool
        return xr.Variable(
            variable.dims, map_elements(Packing(subject, dtype).pack, data, dtype), attributes, encoding
        )

    # Attributes describe the values as they are, and the encoding what is yet to be done to them.
    as_read, described = _is_as_read(given), dict(attributes)
    if not as_read and described.keys() & set(SCALING):
        stored_encoding(subject, data.dtype, described)  # which refuses values that are unpacked already
    omits_fill = encoding.get("_FillValue", True) is None
    storage = {key: value for key in _STORAGE if (value := encoding.pop(key, None)) is not None}
    for key in storage.keys() & attributes.keys():
        if key in SCALING or not same_meaning(key, storage, attributes):
            raise ValueError(f"{subject}: {key} is both among the attributes and in the encoding; drop one")
    attributes = _with_fitting_fills(subject, dtype, attributes | storage, as_read)
    if not described.keys() & set(PACKING):
        _convert_ranges(subject, dtype, attributes, given)

    # What the source called missing stays so, though xarray showed it as a number.
    unheeded = {*(VALID_RANGE if as_read else ()), *(SCALING if described.keys() & set(SCALING) else ())}
    adds_nan = dtype.kind == "f" and not omits_fill and "_FillValue" not in attributes
    # netCDF4 masks its default fill value. Elements that are given as they are stored may still hold it.
    is_final = _has_its_stored_form(dtype, attributes, given) if as_read else False
    is_final |= (
        data.dtype == dtype and not storage.keys() & set(PACKING) and context.growing not in variable.dims
    )
    netcdf_fill = not (adds_nan or is_final)
    own, heeded = ({k: v for k, v in each.items() if k not in unheeded} for each in (described, attributes))
    source = stored_encoding(subject, data.dtype, own, netcdf_fill)
    if source is None and as_read and enum_members(dtype) and data.dtype.kind != "f":
        source = Encoding(native(data.dtype))
    packing = packing_for(subject, dtype, heeded, source, netcdf_fill=netcdf_fill, fills_nan=True)
    if adds_nan:
        attributes["_FillValue"] = dtype.type(np.nan)
    elif (
        packing.fill is None
        and dtype.kind in "iu"
        and ("missing_value" in storage or _has_masked_blocks(data))
    ):
        attributes["_FillValue"] = default_fill(np.dtype(dtype.str))
        packing = packing_for(subject, dtype, heeded | {"_FillValue": attributes["_FillValue"]}, source)
    elif dtype.itemsize == 1 and not (as_read or classic or dtype.metadata):
        attributes.setdefault("_FillValue", False)  # no filling, or netCDF4 masks 255 and -127
    stored = map_elements(with_missing_times(packing, data.dtype, attributes).pack, data, dtype)
    stored = rounded(stored, encoding, packing.encoding or Encoding(dtype))
    stored = stored.view(dtype) if isinstance(stored, np.ndarray) else stored  # for the members of an enum
    return xr.Variable(variable.dims, stored, attributes, encoding | {"_FillValue": None})


def _has_masked_blocks(data: Any) -> bool:
    from dask.array.utils import meta_from_array

    return bool(np.ma.isMaskedArray(meta_from_array(data)))


def _text(subject: str, variable: xr.Variable, as_read: bool) -> xr.Variable:
    """xarray would cut strings to the width that the encoding has, which may be that of other strings."""
    encoding, wanted = variable.encoding, variable.encoding.get("dtype")
    if "_FillValue" in encoding and "missing_value" in encoding:
        variable.attrs["missing_value"] = encoding.pop("missing_value")
    if wanted is None or wanted is str or (dtype := np.dtype(wanted)).kind not in "SU":
        return variable
    if dtype.kind == "U":
        del encoding["dtype"]
    elif as_read or dtype.itemsize <= 1:
        encoding["dtype"] = "S1"
    else:
        if variable.dtype.kind != "S":
            variable.attrs["_Encoding"] = "utf-8"
        data = map_elements(Packing(subject, dtype).pack, variable.data, dtype)
        variable = xr.Variable(variable.dims, data, variable.attrs, encoding | {"dtype": "S1"})
    return variable


def _with_fitting_fills(
    subject: str, dtype: np.dtype[Any], attributes: dict[str, Any], as_read: bool
) -> dict[str, Any]:
    """Give the marks of missing values the variable's type. Files have some that no element can equal."""
    for key in [key for key in PLACEHOLDERS[:2] if key in attributes]:
        marks, holder = items_of(attributes[key]), dtype
        if "_Unsigned" in attributes and dtype.kind in "iu" and all(np.isreal(mark) for mark in marks):
            holder = np.dtype(f"{'i' if min(marks, default=0) < 0 else 'u'}{dtype.itemsize}")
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


def _has_its_stored_form(dtype: np.dtype[Any], attributes: Mapping[str, Any], given: xr.Variable) -> bool:
    before = given.attrs | given.encoding
    same_type = native(np.dtype(before.get("dtype", given.dtype))) == dtype
    return same_type and all(same_meaning(name, attributes, before) for name in PACKING)


def _convert_ranges(
    subject: str, dtype: np.dtype[Any], attributes: dict[str, Any], given: xr.Variable
) -> None:
    """Readers compare a valid range with the stored elements, so it is packed as they are."""
    before = given.encoding | given.attrs
    if _is_as_read(given) and _has_its_stored_form(dtype, attributes, given):
        attributes |= {name: given.encoding[name] for name in VALID_RANGE if name in given.encoding}
        return
    old_type = native(np.dtype(before.get("dtype", given.dtype)))
    new = read_encoding(subject, dtype, attributes, mask=False)
    old = read_encoding(subject, old_type, {k: before[k] for k in PACKING if k in before}, mask=False)
    packed = {}
    for name in [name for name in VALID_RANGE if name in attributes]:
        bounds = np.ravel(attributes[name])
        if bounds.dtype.kind not in "iuf":
            continue
        if _is_as_read(given) and old.scales and not is_unpacked_range(name, old_type, before):
            del attributes[name]  # it bounds the elements of another packing
        elif new.scales and (bounds.dtype != dtype or dtype.kind == "f"):
            factor = float(new.factor or 1)
            bounds = np.sort((bounds - np.float64(new.offset or 0)) / factor)
            if dtype.kind != "f":
                limits = np.iinfo(new.compared)
                bounds = np.clip(np.rint(bounds), limits.min, limits.max)
            del attributes[name]
            mirrored = {"valid_min": "valid_max", "valid_max": "valid_min"} if factor < 0 else {}
            packed[mirrored.get(name, name)] = bounds.astype(new.compared).astype(dtype.str)
    attributes |= packed


def writable(attributes: Mapping[Any, Any]) -> dict[Any, Any]:
    """Return attributes in a form that netCDF4 stores without change."""
    return {name: _writable(value) for name, value in attributes.items()}


def _writable(value: Any) -> Any:
    """Text that was not UTF-8 goes back as the bytes that it was. Text with NUL would be cut as a string."""
    if isinstance(value, list | tuple) and value and all(isinstance(item, str) for item in value):
        return value if all(_writable(item) is item for item in value) else list(map(encode, value))
    if isinstance(value, str):
        with suppress(UnicodeEncodeError):
            if b"\0" not in value.encode():
                return value
        return encode(value)
    if np.asarray(value).dtype.kind == "b":
        return np.asarray(value, np.int8)
    return value
