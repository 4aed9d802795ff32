"""Describing where a dataset's variable-length strings lie."""

from typing import Any

import numpy as np
from h5py import h5d

from ...manifest.heap import Heap
from ...manifest.types import is_text
from .links import OpenObject


def string_heap(opened: OpenObject, dtype: np.dtype[Any]) -> Heap | None:
    """Return None unless the elements are variable-length strings that the kernel can find."""
    if not is_text(dtype.base):
        return None
    file_creation = opened.handle.get_create_plist()
    address_size, length_size = file_creation.get_sizes()
    if not {address_size, length_size} <= {2, 4, 8}:
        return None
    fill, creation = np.zeros(1, dtype.base), opened.id.get_create_plist()
    if creation.fill_value_defined() == h5d.FILL_VALUE_USER_DEFINED:
        if dtype.shape:
            return None  # h5py cannot fetch a fill value that is an array of strings
        creation.get_fill_value(fill)
    return Heap(file_creation.get_userblock(), address_size, length_size, fill[0] or b"")
