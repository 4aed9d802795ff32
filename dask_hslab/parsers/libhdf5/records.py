"""How the bytes of an element lie in the file, where that is not simply the dtype that h5py gives."""

from __future__ import annotations

from typing import Any

import numpy as np
from h5py import h5t

from ...kernel.transfer import TERMINATED
from .links import OpenObject
from .types import type_info

# h5py shows a type as it lies in memory. In the file, a variable-length string takes this much more.
_STRING_GROWTH = 8


def file_dtype(opened: OpenObject, stored: h5t.TypeID) -> np.dtype[Any] | None:
    """Return the element as it lies in the file, without the fields that HDF5 must convert; or None."""
    dtype = type_info(stored).dtype
    if dtype.hasobject and (dtype.base.names is None or opened.handle.get_create_plist().get_sizes()[0] != 8):
        return None
    element = _readable(stored, dtype)
    while element is not None and element.shape:
        element = element.base
    return element


def _readable(stored: h5t.TypeID, dtype: np.dtype[Any]) -> np.dtype[Any] | None:
    kind = stored.get_class()
    if kind == h5t.ARRAY and dtype.subdtype:
        item = _readable(stored.get_super(), dtype.subdtype[0])
        return None if item is None else np.dtype((item, dtype.subdtype[1]))
    if kind == h5t.COMPOUND and dtype.names:
        return _readable_fields(stored, dtype.names, dtype)
    if dtype == np.dtype((np.void, stored.get_size())) or type_info(stored).fallback_reason is None:
        return dtype
    if dtype.kind == "S" and kind == h5t.STRING and stored.get_strpad() == h5t.STR_NULLTERM:
        return np.dtype(dtype.str, metadata=TERMINATED)
    return None


def _readable_fields(stored: h5t.TypeID, names: tuple[str, ...], dtype: np.dtype[Any]) -> np.dtype[Any]:
    layout: Any = {"names": [], "formats": [], "offsets": []}
    growth = 0
    for number in sorted(range(len(names)), key=stored.get_member_offset):
        member = stored.get_member_type(number)
        if (field := _readable(member, dtype[number])) is not None:
            layout["names"].append(names[number])
            layout["formats"].append(field)
            layout["offsets"].append(stored.get_member_offset(number) + growth)
        growth += _growth(member)
    readable: np.dtype[Any] = np.dtype(layout | {"itemsize": stored.get_size() + growth})
    return readable


def _growth(stored: h5t.TypeID) -> int:
    """Return how many more bytes a type takes in the file than in memory."""
    kind = stored.get_class()
    if kind == h5t.STRING:
        return _STRING_GROWTH if stored.is_variable_str() else 0
    if kind == h5t.ARRAY:
        return int(np.prod(stored.get_array_dims())) * _growth(stored.get_super())
    if kind == h5t.COMPOUND:
        return sum(_growth(stored.get_member_type(number)) for number in range(stored.get_nmembers()))
    return 0
