"""Attributes as netCDF shows them."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..manifest.types import decode, is_null, is_string, native

# On char data these are elements, so they stay bytes.
_ELEMENTS = ("_FillValue", "missing_value")


def as_netcdf_shows(attributes: Mapping[str, Any]) -> dict[str, Any]:
    """Take attributes that are arrays, as a group's contents have them."""
    shown = {name: _simplified(value) for name, value in attributes.items()}
    return {
        name: decode(value) if isinstance(value, bytes) and name not in _ELEMENTS else value
        for name, value in shown.items()
    }


def as_arrays(shown: Mapping[str, Any]) -> dict[str, Any]:
    """Return attributes that `as_netcdf_shows` turns into these."""
    text = np.dtype(object, metadata={"vlen": str})
    return {
        name: np.array(value, text if isinstance(value, str | list) else None)
        for name, value in shown.items()
    }


def _simplified(value: Any) -> Any:
    """Return several strings as a list, and one item of anything as itself."""
    dtype = value.dtype
    if is_null(value):
        return b"" if dtype == "S1" else np.array([], dtype)
    if dtype.kind == "S" and dtype.itemsize > 1:
        value = [decode(item) for item in value.flat]
    elif not value.ndim:
        value = value[()]
    elif is_string(dtype):
        value = value.tolist()
    if isinstance(value, np.ndarray) and not value.dtype.isnative:
        # netCDF4 would write these bytes as if they were in native order.
        value = value.astype(native(value.dtype))
    return value[0] if isinstance(value, np.ndarray | list) and len(value) == 1 else value
