"""Copying values and attributes between open HDF5 objects, whatever their type."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import h5py
import numpy as np
from h5py import h5, h5a, h5d, h5p, h5r, h5s, h5t
from numpy.typing import NDArray

from ...parsers.libhdf5.attributes import holds_references
from ...parsers.libhdf5.plugins import provide_filter
from ...parsers.libhdf5.symbols import address_of

_STEP = 16 * 2**20  # bytes


def keeps_order(item: Any) -> bool:
    """Tell whether an object keeps its attributes or its members in the order of their creation."""
    creation = item.get_create_plist()
    if creation.get_attr_creation_order():
        return True
    return isinstance(item, h5py.h5g.GroupID) and bool(creation.get_link_creation_order())


def fill_value(dataset: h5d.DatasetID) -> Any:
    has_fill = dataset.get_create_plist().fill_value_defined() == h5d.FILL_VALUE_USER_DEFINED
    return h5py.Dataset(dataset).fillvalue if has_fill else None


def is_writable(dataset: h5d.DatasetID) -> bool:
    """Tell whether the values of a dataset can be written from NumPy arrays."""
    try:
        if dataset.shape is None or not _survives_numpy(dataset.dtype):
            return False
        fill_value(dataset)
    except (OSError, RuntimeError, TypeError):  # h5py has no type for a field, or cannot convert the fill
        return False
    return True


def _survives_numpy(dtype: np.dtype[Any]) -> bool:
    """Tell whether values pass through h5py unchanged. In sequences, it gets only native numbers right."""
    if dtype.names:
        return all(_survives_numpy(dtype[name].base) for name in dtype.names)
    if isinstance(item := h5py.check_vlen_dtype(dtype), np.dtype):
        return item.kind in "iuf" and item.isnative
    return not (dtype.shape or holds_references(dtype))


@contextmanager
def _raw_buffer(stored: h5t.TypeID, shape: tuple[int, ...]) -> Iterator[NDArray[Any]]:
    """Yield room for elements that are not converted. Those of variable length are pointers, to be freed."""
    values = np.zeros(shape, f"V{stored.get_size()}")
    try:
        yield values
    finally:
        if address := address_of("H5Treclaim"):
            reclaim = ctypes.PYFUNCTYPE(ctypes.c_int, *[ctypes.c_int64] * 3, ctypes.c_void_p)(address)
            space = h5s.create_simple((values.size,))
            reclaim(stored.id, space.id, 0, values.ctypes.data)


def copy_attribute(attribute: h5a.AttrID, owner: Any, name: bytes, new_type: h5t.TypeID) -> None:
    copy = h5a.create(owner, name, new_type, attribute.get_space())
    if attribute.shape is not None and math.prod(attribute.shape):
        stored = attribute.get_type().copy()
        with _raw_buffer(stored, attribute.shape) as values:
            attribute.read(values, stored)
            copy.write(values, stored)


def copy_dataset(source: h5d.DatasetID, group: Any, name: bytes, new_type: h5t.TypeID) -> h5d.DatasetID:
    """Copy a dataset without its attributes, onto a type that is named in the new file."""
    creation = source.get_create_plist()
    space = source.get_space()
    stored = source.get_type().copy()
    for number in range(creation.get_nfilters()):
        provide_filter(creation.get_filter(number)[0])
    copy = h5d.create(group, name, new_type, space, creation)
    shape = source.shape
    if shape is None or not source.get_storage_size() or has_references(source):
        return copy

    def copy_selected(lengths: tuple[int, ...]) -> None:
        with _raw_buffer(stored, lengths) as values:
            source.read(h5s.create_simple(lengths), space, values, stored)
            copy.write(h5s.create_simple(lengths), space, values, stored)

    if not shape:
        copy_selected(())
        return copy
    row_shape = shape[1:]
    row_bytes = max(math.prod(row_shape) * stored.get_size(), 1)
    rows = max(_STEP // row_bytes, 1)
    for start in range(0, shape[0], rows):
        corner = (start,) + (0,) * len(row_shape)
        lengths = (min(rows, shape[0] - start), *row_shape)
        space.select_hyperslab(corner, lengths)
        copy_selected(lengths)
    return copy


def has_references(item: h5a.AttrID | h5d.DatasetID) -> bool:
    return item.shape is not None and bool(item.get_type().detect_class(h5t.REFERENCE))


def copy_referring_attribute(
    attribute: h5a.AttrID, owner: Any, name: bytes, new_type: h5t.TypeID, moved: Callable[[Any], Any]
) -> None:
    """Copy an attribute with each of its references `moved`."""
    memory = h5t.py_create(attribute.dtype)
    values = np.zeros(attribute.shape, attribute.dtype)
    attribute.read(values, memory)
    values = _with_references(values, moved)
    if name == b"REFERENCE_LIST":  # HDF5 fails on users of a scale that are not there
        values = values[[bool(user[0]) for user in values]]
        if not values.size:
            return
    space = h5s.create_simple(values.shape[: len(attribute.shape)])
    h5a.create(owner, name, new_type, space).write(values, memory)


def copy_referring_values(source: h5d.DatasetID, copy: h5d.DatasetID, moved: Callable[[Any], Any]) -> None:
    """Copy a dataset's values with each of their references `moved`."""
    values = np.zeros(copy.shape, copy.dtype)
    memory = h5t.py_create(copy.dtype)
    source.read(h5s.ALL, h5s.ALL, values, memory)
    copy.write(h5s.ALL, h5s.ALL, _with_references(values, moved), memory)


def _with_references(values: Any, moved: Callable[[Any], Any]) -> Any:
    """Replace the references in an array, at any depth of records and sequences."""
    if isinstance(values, h5r.Reference):
        return moved(values)
    if not (isinstance(values, np.ndarray) and values.dtype.hasobject):
        return values
    if values.dtype.names:
        for field in values.dtype.names:
            _with_references(values[field], moved)
    else:
        for index in np.ndindex(values.shape):
            values[index] = _with_references(values[index], moved)
    return values


def link_names(group: Any) -> list[bytes]:
    """Return the names in a group, in the order of creation where the file keeps that."""
    names: list[bytes] = []
    is_tracked = group.get_create_plist().get_link_creation_order() & h5p.CRT_ORDER_TRACKED
    order = h5.INDEX_CRT_ORDER if is_tracked and len(group) else h5.INDEX_NAME
    group.links.iterate(names.append, idx_type=order)
    return names
