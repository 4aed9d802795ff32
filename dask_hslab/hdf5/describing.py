"""Describing a dataset from its header."""

import math
from typing import Any

import h5py
import numpy as np
from h5py import h5d, h5p
from numpy.typing import NDArray

from ..errors import CorruptChunkError, RefusedError
from ..files.file import File
from ..hints import Settings
from ..model.dataset import Filter, StoredDataset
from ..model.tree import Tree
from ..model.types import decode, is_text
from .external import raw_files_of, raw_folder_of
from .heap import string_heap
from .links import OpenObject
from .records import file_dtype
from .types import type_info

_LAYOUTS = {
    h5d.COMPACT: "compact",
    h5d.CONTIGUOUS: "contiguous",
    h5d.CHUNKED: "chunked",
    h5d.VIRTUAL: "virtual",
}


def describe(
    opened: OpenObject,
    tree: Tree,
    settings: Settings,
    creation: h5p.PropDCID,
    shape: tuple[int, ...] | None = None,
) -> StoredDataset:
    """Describe a dataset from its header. `shape` stands in where asking HDF5 would open other files."""
    stored_type = opened.id.get_type()
    try:
        dtype, _, type_obstacle = type_info(stored_type)
    except (TypeError, ValueError) as error:
        raise RefusedError(f"{opened.where}: its type cannot be read: {error}") from error
    shape = opened.id.shape if shape is None else shape
    if shape is None:
        raise ValueError(f"{opened.where}: the dataset has a null dataspace, so neither shape nor data")
    rank, element_shape = len(shape), dtype.shape
    while dtype.base.shape:
        dtype = dtype.base
        element_shape += dtype.shape
    if max(shape, default=0) >= 2**60:
        raise RefusedError(f"{opened.where}: the shape {shape} is too large to index")
    heap = string_heap(opened, np.dtype((dtype.base, element_shape)), creation)
    # For a string, HDF5 tells the size of its pointer in memory.
    element_size = heap.descriptor_size * math.prod(element_shape) if heap else stored_type.get_size()

    layout, chunks, address, filters = _LAYOUTS[creation.get_layout()], None, None, []
    raw_files: tuple[File, ...] = ()
    if layout == "chunked":
        chunks = creation.get_chunk()
        _check_chunk_size(opened, chunks, element_size, rank, settings)
        chunks += element_shape
        for number in range(creation.get_nfilters()):
            code, _, parameters, name = creation.get_filter(number)
            filters.append(Filter(code, parameters, decode(name)))
    elif layout == "contiguous" and creation.get_external_count():
        layout, raw_files = "external", raw_files_of(opened, creation, settings)
    elif layout == "contiguous" and (size := opened.id.get_storage_size()):
        # Only the size shows whether there is data: behind a user block, no data has an address too.
        address = opened.id.get_offset()
        if (heap or not dtype.hasobject) and size < math.prod(shape) * element_size:
            raise CorruptChunkError(
                f"{opened.where}: the shape {shape} needs more than its {size} stored bytes"
            )
        if not opened.file.obstacle and address + size > opened.file.size:
            raise CorruptChunkError(f"{opened.where}: its data lies past the end of the file")
    return StoredDataset(
        tree=tree,
        file=opened.file,
        name=opened.name,
        shape=shape + element_shape,
        rank=rank,
        stored_dtype=dtype.base,
        stored_itemsize=element_size // math.prod(element_shape),
        layout=layout,
        chunks=chunks,
        filters=tuple(filters),
        fill=_fill(creation, dtype, layout),
        address=address,
        type_obstacle=type_obstacle,
        file_dtype=file_dtype(opened, stored_type) if type_obstacle else None,
        raw_files=raw_files,
        raw_folder=raw_folder_of(opened.id) if raw_files else None,
        heap=heap,
    )


def creation_properties(opened: OpenObject) -> h5p.PropDCID:
    """Return a dataset's creation properties; refuse any other object."""
    if isinstance(opened.id, h5d.DatasetID):
        return opened.id.get_create_plist()
    kind = "a group" if opened.is_group else "a named type"
    raise ValueError(f"{opened.where}: this is {kind}, not a dataset")


def _check_chunk_size(
    opened: OpenObject, chunks: tuple[int, ...], itemsize: int, rank: int, settings: Settings
) -> None:
    size = math.prod(chunks) * itemsize
    if size == 0 or len(chunks) != rank:
        raise RefusedError(f"{opened.where}: the chunk shape {chunks} is impossible")
    if size > settings.max_chunk_size:
        raise RefusedError(
            f"{opened.where}: a chunk of shape {chunks} takes {size} bytes, "
            f"over the hint max_chunk_size={settings.max_chunk_size}"
        )


def _fill(creation: h5p.PropDCID, dtype: np.dtype[Any], layout: str) -> bytes | None:
    never_used = layout != "virtual" and creation.get_fill_time() == h5d.FILL_TIME_NEVER
    if never_used or creation.fill_value_defined() != h5d.FILL_VALUE_USER_DEFINED:
        return None if dtype.hasobject else bytes(dtype.base.itemsize)
    if dtype.kind not in "biufc":
        return None
    value = np.zeros(1, dtype)
    creation.get_fill_value(value)
    return value.tobytes()


def fill_element(opened: OpenObject, stored: StoredDataset) -> NDArray[Any]:
    """Return the dataset's fill value, as an array without axes."""
    if stored.fill is not None:
        return np.frombuffer(stored.fill, stored.stored_dtype).astype(stored.dtype).reshape(())
    element = np.zeros((), stored.dtype)
    if is_text(stored.dtype):
        defined = opened.id.get_create_plist().fill_value_defined() == h5d.FILL_VALUE_USER_DEFINED
        element[()] = decode(h5py.Dataset(opened.id).fillvalue or b"") if defined else ""
    elif stored.dtype.kind == "O":
        base = h5py.check_vlen_dtype(stored.dtype)
        element[()] = None if base is None else np.empty(0, base)
    elif not stored.dtype.hasobject:
        element[()] = h5py.Dataset(opened.id).fillvalue
    return element
