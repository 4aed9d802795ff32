"""Types that hold less than their dtype does, such as 12-bit integers. HDF5 would clip values to them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from h5py import h5t
from numpy.typing import NDArray

from ..cf.packing import packing_for
from ..manifest.types import native
from ..parsers.libhdf5.types import type_info

_NUMBERS = (h5t.INTEGER, h5t.BITFIELD, h5t.FLOAT)


def check_range(stored: h5t.TypeID, values: NDArray[Any], attributes: Mapping[str, Any]) -> None:
    """Raise if the stored type changes a value. Floats may be rounded, but not to or from a missing one."""
    kind, (dtype, memory, is_converted) = stored.get_class(), type_info(stored)
    if not is_converted:
        return
    if kind == h5t.COMPOUND:
        for number, name in enumerate(values.dtype.names or ()):
            check_range(stored.get_member_type(number), values[name], {})
    elif kind == h5t.ARRAY:
        check_range(stored.get_super(), values, attributes)
    elif kind == h5t.VLEN and type_info(item := stored.get_super()).fallback_reason:
        for sequence in values.flat:
            check_range(item, np.asarray(sequence), {})
    elif kind in _NUMBERS and values.size:
        given = values.astype(dtype).reshape(-1)
        buffer = np.zeros(given.size * max(dtype.itemsize, stored.get_size()), np.uint8)
        kept = np.ndarray(given.shape, dtype, buffer)
        kept[:] = given
        h5t.convert(memory, stored, given.size, buffer)
        h5t.convert(stored, memory, given.size, buffer)
        if np.array_equal(given, kept, equal_nan=True):
            return
        lost = _changes_meaning(given, kept, attributes) if kind == h5t.FLOAT else given != kept
        if lost.any():
            raise ValueError(
                f"the file's type uses fewer bits than {dtype.name}, and would store {given[lost][0]} "
                f"as {kept[lost][0]}; save to a new dataset instead"
            )


def _changes_meaning(given: NDArray[Any], kept: NDArray[Any], attributes: Mapping[str, Any]) -> NDArray[Any]:
    """Mark the floats that overflow, or are missing on one side of the rounding only."""
    encoding = packing_for("the dataset", given.dtype, attributes).encoding
    assert encoding
    masks = (encoding.missing(each.astype(native(each.dtype))) for each in (given, kept))
    was_missing, is_missing = (False if mask is None else mask for mask in masks)
    changed: NDArray[Any] = (np.isfinite(given) != np.isfinite(kept)) | (was_missing != is_missing)
    return changed
