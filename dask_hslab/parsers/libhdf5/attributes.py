"""Reading attributes, with h5py's values at a fraction of its cost."""

from collections.abc import Container
from typing import Any

import h5py
import numpy as np
from h5py import h5, h5a, h5p

from ...manifest.types import decode, encode, is_text
from . import _headers
from ._headers import Header
from .types import PLAIN_TYPES, swap_sequences, type_info


def attribute_names(owner: Any, header: Header | None = None) -> list[str]:
    """Return the names, in the order of creation where the file keeps that. A dataset has its `header`."""
    if header and header.external:
        # To iterate, HDF5 opens the dataset again, and refuses if it is open with a prefix.
        order = h5.INDEX_CRT_ORDER if header.orders_attributes else h5.INDEX_NAME
        return [
            decode(h5a.open(owner, index=n, index_type=order).name) for n in range(h5a.get_num_attrs(owner))
        ]
    if header:
        return list(_headers.attribute_sizes(owner.id, header.orders_attributes))
    names = list(_headers.attribute_sizes(owner.id, False))
    if len(names) > 1 and owner.get_create_plist().get_attr_creation_order() & h5p.CRT_ORDER_TRACKED:
        return list(_headers.attribute_sizes(owner.id, True))
    return names


def read_attribute(owner: Any, name: str) -> Any:
    """Return an attribute as an array, even a scalar one, or as h5py's `Empty`."""
    if (plain := _headers.plain_attribute(owner.id, encode(name), PLAIN_TYPES)) is not None:
        return plain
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


def read_attributes(owner: Any, names: list[str], only: Container[str] | None) -> dict[str, Any]:
    """Return the attributes, but for those of types that h5py cannot read, and references.

    A reference means nothing without its open file, and does not pickle.
    """
    attributes = {}
    for name in names:
        if only is None or name in only:
            try:
                value = read_attribute(owner, name)
            except (OSError, TypeError, ValueError):
                if only is not None:
                    raise
                continue
            if not holds_references(value.dtype):
                attributes[name] = value
    return attributes


def holds_references(dtype: np.dtype[Any]) -> bool:
    if not dtype.hasobject:
        return False
    if dtype.base.names:
        return any(holds_references(dtype.base[field]) for field in dtype.base.names)
    element = h5py.check_vlen_dtype(dtype.base)
    return holds_references(element) if isinstance(element, np.dtype) else element is None
