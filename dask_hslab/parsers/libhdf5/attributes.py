"""Reading attributes through libhdf5, each as an array of its full type."""

from typing import Any

import h5py
import numpy as np
from h5py import h5, h5a, h5d, h5p

from ...manifest.types import decode, encode, is_text
from .types import swap_sequences, type_info


def attribute_names(owner: Any) -> list[str]:
    """Return the names, in the order of creation where the file keeps that."""
    count = h5a.get_num_attrs(owner)
    has_order = count > 1 and owner.get_create_plist().get_attr_creation_order() & h5p.CRT_ORDER_TRACKED
    order = h5.INDEX_CRT_ORDER if has_order else h5.INDEX_NAME
    if isinstance(owner, h5d.DatasetID) and owner.get_create_plist().get_external_count():
        # To iterate, HDF5 opens the dataset again, and refuses if it is open with a prefix.
        return [decode(h5a.open(owner, index=number, index_type=order).name) for number in range(count)]
    names: list[bytes] = []
    h5a.iterate(owner, names.append, index_type=order)
    return [decode(name) for name in names]


def read_attribute(owner: Any, name: str) -> Any:
    """Return an attribute as an array, even a scalar one, or as h5py's `Empty`."""
    attribute = h5a.open(owner, encode(name))
    dtype, memory, _ = type_info(attribute.get_type())
    shape = attribute.shape
    if shape is None:
        return h5py.Empty(dtype)
    value = np.zeros(shape, dtype)
    attribute.read(value, mtype=memory)
    swap_sequences(value)
    if is_text(value.dtype):
        value.flat[:] = [decode(item) for item in value.flat]
    return value


def holds_references(dtype: np.dtype[Any]) -> bool:
    if not dtype.hasobject:
        return False
    if dtype.base.names:
        return any(holds_references(dtype.base[field]) for field in dtype.base.names)
    element = h5py.check_vlen_dtype(dtype.base)
    return holds_references(element) if isinstance(element, np.dtype) else element is None
