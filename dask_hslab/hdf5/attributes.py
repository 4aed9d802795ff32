"""Reading attributes, with h5py's values at about half its cost."""

from collections.abc import Container
from typing import Any

import h5py
import numpy as np
from h5py import h5, h5a, h5p

from ..model.types import decode, encode, is_text
from .types import type_info


def attribute_names(owner: Any, ordered: bool = True) -> list[str]:
    """Return the names, if `ordered` in the order of creation where the file keeps that."""
    names: list[bytes] = []
    if h5a.get_num_attrs(owner):
        tracked = ordered and owner.get_create_plist().get_attr_creation_order() & h5p.CRT_ORDER_TRACKED
        h5a.iterate(owner, names.append, index_type=h5.INDEX_CRT_ORDER if tracked else h5.INDEX_NAME)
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
    if is_text(value.dtype):
        value.flat[:] = [decode(item) for item in value.flat]
    return value


def read_attributes(owner: Any, only: Container[str] | None = None) -> dict[str, Any]:
    """Return the attributes, but for those of types that h5py cannot read, and references.

    A reference means nothing without its open file, and does not pickle.
    """
    attributes = {}
    for name in attribute_names(owner, ordered=only is None):
        if only is None or name in only:
            try:
                value = read_attribute(owner, name)
            except (OSError, TypeError, ValueError):
                if only is not None:
                    raise
                continue
            if not holds_references(value.dtype):
                attributes[name] = value[()] if isinstance(value, np.ndarray) else value
    return attributes


def holds_references(dtype: np.dtype[Any]) -> bool:
    if not dtype.hasobject:
        return False
    if dtype.base.names:
        return any(holds_references(dtype.base[field]) for field in dtype.base.names)
    element = h5py.check_vlen_dtype(dtype.base)
    return holds_references(element) if isinstance(element, np.dtype) else element is None
