"""Describing a dataset from its header."""

import math
from typing import Any

import h5py
import numpy as np
from h5py import h5d
from numpy.typing import NDArray

from ...errors import CorruptChunkError, RefusedError
from ...hints import Settings
from ...manifest.dataset import Filter, StoredDataset
from ...manifest.tree import ChunkLocator
from ...manifest.types import decode, is_text
from ._headers import Header, fill_value
from .external import raw_files_of, raw_folder_of
from .heap import string_heap
from .links import OpenObject
from .listing import list_few_chunks
from .records import file_dtype
from .types import known_type, type_info

_LAYOUTS = {
    h5d.COMPACT: "compact",
    h5d.CONTIGUOUS: "contiguous",
    h5d.CHUNKED: "chunked",
    h5d.VIRTUAL: "virtual",
}


def header_of(opened: OpenObject) -> Header:
    """Read a dataset's header; refuse any other object."""
    if isinstance(opened.id, h5d.DatasetID):
        return Header(opened.id.id)
    kind = "a group" if opened.is_group else "a named type"
    raise ValueError(f"{opened.where}: this is {kind}, not a dataset")


def mapped_shape(dataset: h5d.DatasetID) -> tuple[int, ...]:
    """Return the shape in a dataset's header. For that of a virtual one, HDF5 would open its sources."""
    creation = dataset.get_create_plist()
    is_mapped = creation.get_layout() == h5d.VIRTUAL and creation.get_virtual_count()
    shape: tuple[int, ...] = (creation.get_virtual_vspace(0) if is_mapped else dataset).shape
    return shape


def describe(
    opened: OpenObject, tree: ChunkLocator, settings: Settings, header: Header, shape: tuple[int, ...] | None
) -> StoredDataset:
    """Describe a dataset of `shape` from its header."""
    try:
        dtype, _, type_fallback_reason = known_type(header.type_key) or type_info(opened.id.get_type())
    except (TypeError, ValueError) as error:
        raise RefusedError(f"{opened.where}: its type cannot be read: {error}") from error
    if shape is None:
        raise ValueError(f"{opened.where}: the dataset has a null dataspace, so neither shape nor data")
    element_shape = dtype.shape
    while dtype.base.shape:
        dtype = dtype.base
        element_shape += dtype.shape
    if max(shape, default=0) >= 2**60:
        raise RefusedError(f"{opened.where}: the shape {shape} is too large to index")

    heap = string_heap(opened, np.dtype((dtype.base, element_shape))) if dtype.hasobject else None
    # For a string, HDF5 tells the size of its pointer in memory.
    element_size = heap.descriptor_size * math.prod(element_shape) if heap else header.type_size
    if header.chunks is not None:
        _check_chunk_size(opened, header.chunks, element_size, len(shape), settings)
    elif header.address is not None:
        if (heap or not dtype.hasobject) and header.stored_size < math.prod(shape) * element_size:
            raise CorruptChunkError(
                f"{opened.where}: the shape {shape} needs more than its {header.stored_size} stored bytes"
            )
        if not opened.file.fallback_reason and header.address + header.stored_size > opened.file.size:
            raise CorruptChunkError(f"{opened.where}: its data lies past the end of the file")
    raw_files = raw_files_of(opened, settings) if header.external else ()

    return StoredDataset(
        tree=tree,
        file=opened.file,
        name=opened.name,
        shape=shape + element_shape,
        rank=len(shape),
        stored_dtype=dtype.base,
        stored_itemsize=element_size // math.prod(element_shape),
        layout="external" if header.external else _LAYOUTS[header.layout],
        chunks=header.chunks and header.chunks + element_shape,
        filters=tuple(map(Filter._make, header.filters)),
        fill=_fill(opened, header, dtype, converted=bool(type_fallback_reason)),
        address=header.address,
        type_fallback_reason=type_fallback_reason,
        file_dtype=file_dtype(opened, opened.id.get_type()) if type_fallback_reason else None,
        raw_files=raw_files,
        raw_folder=raw_folder_of(opened.id) if raw_files else None,
        heap=heap,
        few_chunks=list_few_chunks(opened, header, settings),
    )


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


def _fill(opened: OpenObject, header: Header, dtype: np.dtype[Any], converted: bool) -> bytes | None:
    if not header.has_fill or (header.never_filled and header.layout != h5d.VIRTUAL):
        return None if dtype.hasobject else bytes(dtype.base.itemsize)
    if dtype.kind not in "biufc":
        return None
    if header.fill is not None and not converted:
        return header.fill
    return _converted_fill(opened)


def _converted_fill(opened: OpenObject) -> bytes:
    creation, memory = opened.id.get_create_plist(), type_info(opened.id.get_type()).memory
    return fill_value(creation.id, memory.id)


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
        element[()] = np.frombuffer(_converted_fill(opened), stored.stored_dtype).reshape(())
    return element
