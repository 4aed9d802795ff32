"""Attributes as netCDF shows them."""

from typing import Any

import h5py
import numpy as np

from ..hdf5.attributes import attribute_names, holds_references, read_attribute
from ..hdf5.links import OpenObject, decode
from ..hdf5.types import native

# What netCDF-4 and dimension scales keep for themselves.
HIDDEN = frozenset(
    {
        "CLASS",
        "DIMENSION_LIST",
        "NAME",
        "REFERENCE_LIST",
        "_NCProperties",
        "_Netcdf4Coordinates",
        "_Netcdf4Dimid",
        "_nc3_strict",
    }
)
# On char data these are elements, so they stay bytes.
_ELEMENTS = ("_FillValue", "missing_value")


def visible_attributes(
    owner: OpenObject, left_out: list[str], names: list[str] | None = None
) -> dict[str, Any]:
    """Return an object's attributes, and note in `left_out` those that cannot be read."""
    attributes = {}
    for name in attribute_names(owner.id) if names is None else names:
        if name in HIDDEN:
            continue
        try:
            value, dtype = read_attribute(owner.id, name)
        except (OSError, TypeError, ValueError) as error:
            left_out.append(f"the attribute {name!r} of {owner.name!r} ({error})")
            continue
        if not holds_references(dtype):
            value = _simplified(value, dtype)
            attributes[name] = decode(value) if isinstance(value, bytes) and name not in _ELEMENTS else value
    return attributes


def _simplified(value: Any, dtype: np.dtype[Any]) -> Any:
    """Return several strings as a list, and one item of anything as itself."""
    if isinstance(value, h5py.Empty):
        return b"" if dtype == "S1" else np.array([], dtype)
    if dtype.kind == "S" and dtype.itemsize > 1:
        value = [decode(item) for item in value.flat] if isinstance(value, np.ndarray) else decode(value)
    elif isinstance(value, np.ndarray) and dtype.kind in "SO" and h5py.check_string_dtype(dtype):
        value = value.tolist()
    elif isinstance(value, np.ndarray) and not value.dtype.isnative:
        # netCDF4 would write these bytes as if they were in native order.
        value = value.astype(native(value.dtype))
    return value[0] if isinstance(value, np.ndarray | list) and len(value) == 1 else value
