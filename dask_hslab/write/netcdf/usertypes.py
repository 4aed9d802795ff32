"""Records and rows of any length, which xarray does not write. In netCDF they need a type with a name."""

from __future__ import annotations

from functools import partial
from typing import Any

import h5py
import numpy as np
import xarray as xr
from numpy.typing import NDArray

from ...manifest.types import variable_item
from ..pieces import map_elements
from .attributes import netcdf_type
from .times import first_object


def has_user_type(variable: xr.Variable) -> bool:
    if variable.dtype.kind != "O":
        return bool(variable.dtype.names)
    if not variable.size:
        return _stated_item(variable) is not None
    return isinstance(first_object(variable), np.ndarray | list)  # tuples are a MultiIndex


def _stated_item(variable: xr.Variable) -> np.dtype[Any] | None:
    for dtype in variable.encoding.get("dtype"), variable.dtype:
        if isinstance(dtype, np.dtype) and isinstance(item := variable_item(dtype), np.dtype):
            return item
    return None


def stored_elements(subject: str, variable: xr.Variable) -> tuple[Any, np.dtype[Any]]:
    """Return the values of a variable that `has_user_type`, and their type."""
    if variable.dtype.names:
        dtype = _record_type(subject, variable.dtype, as_characters=True)
        return map_elements(partial(stored_records, subject), variable.data, dtype), dtype
    rows = variable.values
    kinds = {np.asarray(row).dtype for row in rows.flat if np.size(row)}
    stated = _stated_item(variable)
    if stated is not None or not kinds:
        kinds.add(np.dtype(stated))
    if any(kind.kind not in "iuf" for kind in kinds) or any(np.ndim(row) != 1 for row in rows.flat):
        raise TypeError(f"{subject}: each element must be a vector of integers or floats, if one is")
    return rows, h5py.vlen_dtype(netcdf_type(np.result_type(*kinds), classic=False))


def stored_records(subject: str, records: NDArray[Any]) -> NDArray[Any]:
    """Return records as C lays them out, with strings as vectors of characters."""
    aligned = np.zeros(records.shape, _record_type(subject, records.dtype, as_characters=False))
    aligned[...] = records
    return aligned.view(_record_type(subject, records.dtype, as_characters=True))


def _record_type(subject: str, dtype: np.dtype[Any], as_characters: bool) -> np.dtype[Any]:
    fields = []
    for name in dtype.names or ():
        item, shape = dtype[name].base, dtype[name].shape
        if item.names:
            item = _record_type(subject, item, as_characters)
        elif item.kind in "biuf":
            item = netcdf_type(np.dtype("i1" if item.kind == "b" else item.str), classic=False)
        elif item.kind != "S":
            raise TypeError(f"{subject}: the field {name!r} has the type {item}, which netCDF's records lack")
        elif as_characters and item.itemsize > 1:
            item, shape = np.dtype("S1"), (*shape, item.itemsize)
        fields.append((name, item, shape))
    return np.dtype(fields, align=True)
