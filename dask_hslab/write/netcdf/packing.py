"""xarray's CF encoding, with a check between its scaling and its cast."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from functools import partial
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray
from xarray.coders import CFDatetimeCoder, CFTimedeltaCoder
from xarray.coding.variables import CFScaleOffsetCoder

from ...cf.packing import Packing, check_kinds, fill_element
from ...manifest.types import enum_members
from ..pieces import map_elements

_FILLS = ("_FillValue", "missing_value")
_PACKING = (*_FILLS, "scale_factor", "add_offset", "_Unsigned")
_DURATIONS = ("days", "hours", "minutes", "seconds", "milliseconds", "microseconds", "nanoseconds")


def is_time(variable: xr.Variable) -> bool:
    if variable.dtype.kind != "O" or not variable.size:
        return variable.dtype.kind in "Mm"
    return hasattr(variable[(0,) * variable.ndim].values.item(), "calendar")


def share_time_units(variables: Mapping[Hashable, xr.Variable], field: str) -> None:
    """Give the bounds of a time its units and calendar, in their `attrs` or their `encoding`."""
    for variable in variables.values():
        own, bounds = getattr(variable, field), variable.attrs.get("bounds")
        if "since" in str(own.get("units")) and isinstance(bounds, str) and bounds in variables:
            for key in {"units", "calendar"} & set(own):
                getattr(variables[bounds], field).setdefault(key, own[key])


def checked(subject: str, variable: xr.Variable, more_fills: tuple[Any, ...] = ()) -> xr.Variable:
    """Encode times and scale, as xarray does first. What it does afterwards then cannot change a value."""
    timed = is_time(variable)
    if timed:
        variable = _as_numbers(subject, variable, keep_units=variable.chunks is not None)
    dtype = np.dtype(variable.encoding.get("dtype", variable.dtype))
    if variable.dtype.kind not in "biuf" or dtype.kind not in "iuf":
        return variable
    factor, offset = variable.encoding.get("scale_factor"), variable.encoding.get("add_offset")
    for number in factor, offset:
        if number is not None and (np.size(number) != 1 or not np.isfinite(number) or factor == 0):
            raise ValueError(
                f"{subject}: nothing can be packed with scale_factor={factor}, add_offset={offset}"
            )
    scales_integers = (factor is not None or offset is not None) and variable.dtype.kind != "f"
    if scales_integers and variable.encoding.keys() & set(_FILLS):  # xarray would divide in the integer type
        variable = _with_data(variable, variable.data.astype(np.float64))
    variable = CFScaleOffsetCoder().encode(variable)
    data, encoding = variable.data, variable.encoding

    compared = _signedness(dtype, encoding.get("_Unsigned"))
    given = [encoding[key] for key in _FILLS if encoding.get(key) is not None]
    fills = tuple(_fill(subject, fill, dtype, compared) for fill in (*given, *more_fills))
    units = str(variable.attrs.get("units"))
    # xarray shows missing integers in such units as NaT's number, even where it does not decode them.
    counts_time = timed or (data.dtype == np.int64 and (units in _DURATIONS or " since " in units))
    packing = Packing(subject, compared, fills, factor, offset, units if counts_time else None)
    if compared != dtype:
        # xarray's own cast overflows for large values, and without a fill value it drops the attribute.
        variable = _with_data(variable, map_elements(packing.store, data, compared).astype(dtype))
        if not given:
            variable.attrs["_Unsigned"] = variable.encoding.pop("_Unsigned")
        return variable
    if timed or dtype != data.dtype or any(fill == fill for fill in fills):
        data = map_elements(packing.check, data, data.dtype)
    if dtype.metadata and (members := enum_members(dtype)):
        data = map_elements(partial(_check_members, subject, members), data, data.dtype)
    if data.dtype.kind == "f" and fills and not _holds(data.dtype, fills[0]):
        data = data.astype(np.float64)  # xarray puts the fill value in before it casts
    return _with_data(variable, data)


def _with_data(variable: xr.Variable, data: Any) -> xr.Variable:
    return xr.Variable(variable.dims, data, variable.attrs, variable.encoding)


def _holds(dtype: np.dtype[Any], element: Any) -> bool:
    with np.errstate(over="ignore"):
        return bool(element != element or float(dtype.type(element)) == float(element))


def _signedness(dtype: np.dtype[Any], unsigned: Any) -> np.dtype[Any]:
    kind = {"true": "u", "false": "i"}.get(unsigned, dtype.kind)
    return dtype if dtype.kind in (kind, "f") else np.dtype(f"{kind}{dtype.itemsize}")


def _fill(subject: str, fill: Any, dtype: np.dtype[Any], compared: np.dtype[Any]) -> Any:
    """Under `_Unsigned`, a fill value may be given with either sign."""
    if compared == dtype:
        return fill_element(subject, fill, dtype)
    holder = np.dtype(f"{'i' if fill < 0 else 'u'}{dtype.itemsize}")
    return fill_element(subject, fill, holder).astype(compared)


def _check_members(subject: str, members: Mapping[str, int], values: NDArray[Any]) -> NDArray[Any]:
    strangers = ~np.isin(values, list(members.values())) & (values == values)
    if strangers.any():
        raise ValueError(f"{subject}: the value {values[strangers][0]} is not a member of the enum type")
    return values


def _as_numbers(subject: str, variable: xr.Variable, keep_units: bool) -> xr.Variable:
    """Where it sees all the times, xarray moves to finer units if they need them, unless `keep_units`."""
    coder = CFTimedeltaCoder() if variable.dtype.kind == "m" else CFDatetimeCoder()
    encoding = variable.encoding
    if keep_units and "units" in encoding:
        check = partial(_check_times, subject, coder, dict(encoding))
        variable = _with_data(variable, map_elements(check, variable.data, variable.dtype))
    return coder.encode(variable)


def _check_times(subject: str, coder: Any, encoding: dict[str, Any], times: NDArray[Any]) -> NDArray[Any]:
    flat = np.ravel(times)
    if flat.size and flat.dtype.kind == "O" and "calendar" in encoding:
        import cftime

        if flat[0].calendar != cftime.datetime(2000, 1, 1, calendar=encoding["calendar"].lower()).calendar:
            raise ValueError(
                f"{subject}: the time {flat[0]} is in the calendar {flat[0].calendar!r}, "
                f"not {encoding['calendar']!r}"
            )
    whole = np.dtype(encoding.get("dtype", float)).kind in "iu"
    if flat.size and whole and not {"scale_factor", "add_offset"} & set(encoding):
        exact = {key: encoding[key] for key in ("units", "calendar") if key in encoding} | {
            "dtype": np.dtype(float)
        }
        try:
            numbers = coder.encode(xr.Variable("time", flat, encoding=exact)).values
        except ValueError as error:
            raise ValueError(f"{subject}: {error}") from None
        if (finer := np.abs(numbers - np.rint(numbers)) > 0).any():
            raise ValueError(
                f"{subject}: the time {flat[finer][0]} is finer than the units {encoding['units']!r}"
            )
    return times


def as_stored(subject: str, variable: xr.Variable, stored: xr.Variable) -> Any:
    """Return the elements for a variable that a file has already, undecoded as `stored`, in its encoding."""
    if stored.dtype.kind not in "iuf":
        return _as_text(subject, variable, stored)
    attributes = stored.attrs
    units = attributes.get("units")
    encoding = {key: attributes[key] for key in _PACKING if key in attributes and key not in _FILLS}
    encoding["dtype"] = stored.encoding["dtype"]
    marks = [
        mark for key in _FILLS for mark in np.ravel(attributes.get(key, ())) if _fits(mark, stored.dtype)
    ]
    if marks:
        encoding["_FillValue"] = marks[0]
    if is_time(variable):
        if units is None or ("since" in units) == (variable.dtype.kind == "m"):
            raise ValueError(
                f"{subject}: times of type {variable.dtype} cannot be stored in the units {units!r}"
            )
        encoding["units"] = units
        if "since" in units:
            encoding["calendar"] = attributes.get("calendar", "standard")
        # xarray keeps to the units only if it sees the times a block at a time.
        variable = xr.Variable(variable.dims, variable.data).chunk({} if variable.chunks else -1)
    elif variable.dtype.kind not in "biuf":
        raise TypeError(f"{subject}: values of type {variable.dtype} cannot be stored as {stored.dtype}")
    elif None not in (units, variable.attrs.get("units")) and str(variable.attrs["units"]) != str(units):
        raise ValueError(f"{subject}: the units are {variable.attrs['units']!r}, and {units!r} in the file")
    elif "since" in str(units) and "units" not in variable.attrs:
        raise ValueError(f"{subject}: the file has times in {units!r}, and these are plain numbers")
    # The units tell whether the least int64 stands for a missing time.
    counted = {"units": units} if variable.dtype == np.int64 and units is not None else {}
    bare = xr.Variable(variable.dims, variable.data, counted, encoding)
    return xr.conventions.encode_cf_variable(checked(subject, bare, tuple(marks[1:])), name=subject).data


def _fits(mark: Any, dtype: np.dtype[Any]) -> bool:
    """Files hold marks for missing values that none of their elements can equal."""
    try:
        fill_element("", mark, dtype)
    except (TypeError, ValueError):
        return False
    return True


def _as_text(subject: str, variable: xr.Variable, stored: xr.Variable) -> Any:
    """netCDF keeps fixed-length strings as characters along one more axis."""
    check_kinds(subject, variable.dtype, np.dtype(object) if stored.dtype.kind in "UT" else stored.dtype)
    if variable.dtype.kind == "O":
        fill = "" if stored.dtype.kind == "S" else stored.attrs.get("_FillValue", "")
        # A block at a time, since dask does not see that None is missing.
        variable = _with_data(variable, map_elements(partial(_filled, fill), variable.data, variable.dtype))
    if stored.ndim == variable.ndim:
        return variable.data
    width = stored.shape[-1]
    packing = Packing(subject, np.dtype(f"S{width}"))
    values = variable.values
    if "_Encoding" in stored.attrs and values.dtype.kind != "S":
        values = np.strings.encode(values.astype(str), stored.attrs["_Encoding"])
    return np.ascontiguousarray(packing.pack(values)).reshape(-1).view("S1").reshape(*variable.shape, width)


def _filled(fill: Any, strings: NDArray[Any]) -> NDArray[Any]:
    return xr.DataArray(strings).fillna(fill).values
