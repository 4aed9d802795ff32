"""Describing a dataset from its header. All that a read will rely on is checked here."""

from __future__ import annotations

import contextlib
import math
import os
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...errors import CorruptChunkError, RefusedError
from ...hints import Settings
from ...manifest.chunks import IndexRoot
from ...manifest.dataset import Filter, StoredDataset
from ...manifest.heap import Heap
from ...manifest.tree import ChunkLocator
from ...manifest.types import decode, is_text, native, variable_item
from ...storage.external import RawStretch
from ...storage.file import File
from ...storage.local import LocalFile
from ._image import Cursor, Damage
from .chunks import read_table
from .datatypes import Datatype, TypeForm, parse_datatype, readable_part
from .reader import Place

_FEW_CHUNKS = 32
_MOST_FILTERS = 32
_FIRST_PLUGIN = 256
# Version 2 of the message leaves out the names of these.
_FILTER_NAMES = {1: "deflate", 2: "shuffle", 3: "fletcher32", 4: "szip", 5: "nbit", 6: "scaleoffset"}
_ORIGIN = "${ORIGIN}"


def describe_dataset(place: Place, tree: ChunkLocator, settings: Settings) -> StoredDataset:
    """Describe a dataset of any layout, and open none of the sources of a virtual one."""
    reader, name, header = place
    datatype, shape = parse_datatype(header.datatype, reader.address_size), header.shape
    if datatype.form is TypeForm.UNKNOWN:
        raise RefusedError(f"{place.where}: its type cannot be read: {datatype.cause}")
    if shape is None:
        raise ValueError(f"{place.where}: the dataset has a null dataspace, so neither shape nor data")
    if shape and max(shape) >= 2**60:
        raise RefusedError(f"{place.where}: the shape {shape} is too large to index")
    if header.fill and len(header.fill) != datatype.size:
        raise Damage("the fill value message is damaged: its size is not that of an element")
    item = datatype.innermost
    element_shape = () if item is datatype else np.empty((0,), datatype.dtype).shape[1:]

    filters: tuple[Filter, ...] = ()
    root = None
    if header.chunks is not None:
        filters = _filters(header.filters) if header.filters else ()
        root = _index_root(place, datatype, bool(filters), settings)
    elif header.data_address is not None:
        size = math.prod(shape) * datatype.size
        if reader.image is None and item.dtype.hasobject:
            size = 0  # libhdf5 tells only the size of such an element in memory
        _check_extent(place, size)

    stored = StoredDataset(
        tree=tree,
        file=reader.file,
        name=name,
        shape=shape + element_shape,
        rank=len(shape),
        stored_dtype=item.dtype,
        stored_itemsize=item.size,
        layout=header.layout,
        chunks=header.chunks and header.chunks + element_shape,
        filters=filters,
        fill=_fill(place, datatype),
        address=header.data_address,
        type_fallback_reason=None,
        raw_files=(),
        raw_folder=None,
        few_chunks=root and _few_chunks(place, root, settings),
        index_root=root,
        datatype=item.message,
        address_size=reader.address_size,
    )
    if item.form is not TypeForm.PLAIN:
        stored = _with_conversion(stored, place, datatype)
    if header.raw_files is not None:
        stored = _with_raw_files(stored, header.raw_files, settings)
    return stored


def _check_extent(place: Place, size: int) -> None:
    header, file = place.header, place.reader.file
    if header.stored_size is not None and header.stored_size < size:
        raise CorruptChunkError(
            f"{place.where}: the shape {header.shape} needs more than its {header.stored_size} stored bytes"
        )
    if not file.fallback_reason and (header.data_address or 0) + size > file.size:
        raise CorruptChunkError(f"{place.where}: its data lies past the end of the file")


def _index_root(place: Place, datatype: Datatype, is_filtered: bool, settings: Settings) -> IndexRoot | None:
    """Return None if only libhdf5 can find the chunks."""
    header = place.header
    shape, chunks = header.shape or (), header.chunks or ()
    size = math.prod(chunks) * datatype.size
    if size == 0 or len(chunks) != len(shape):
        raise RefusedError(f"{place.where}: the chunk shape {chunks} is impossible")
    if size > settings.max_chunk_size:
        raise RefusedError(
            f"{place.where}: a chunk of shape {chunks} takes {size} bytes, "
            f"over the hint max_chunk_size={settings.max_chunk_size}"
        )
    if header.chunk_index is None:
        return None
    if header.element_size != datatype.size:
        raise Damage("the layout message is damaged: its elements have another size than the dataset's type")
    grid = tuple([-(-length // step) for length, step in zip(shape, chunks, strict=True)])
    if math.prod(grid) >= 2**62:
        return None  # they have no positions in 64 bits
    kind, address, has_raw_edges, entry = header.chunk_index
    return IndexRoot(
        kind, address, shape, header.limits, chunks, grid, size, is_filtered, has_raw_edges, entry
    )


def _few_chunks(place: Place, root: IndexRoot, settings: Settings) -> bytes | None:
    """Return the table of a small dataset while its file is at hand. Coming back for it would cost more."""
    image = place.reader.image
    if image and place.reader.file.is_at_hand(settings) and math.prod(root.grid) <= _FEW_CHUNKS:
        try:
            return bytes(read_table(image, root, None))
        except Damage:
            return None  # a read of the chunks reports it
    return None


def _filters(described: bytes | list[tuple[int, int, tuple[int, ...], bytes]]) -> tuple[Filter, ...]:
    """Take a message, or what libhdf5 says of each filter."""
    if isinstance(described, bytes):
        return _parse_filters(described)
    return tuple(Filter(number, tuple(parameters), decode(name)) for number, _, parameters, name in described)


@lru_cache(maxsize=256)
def _parse_filters(message: bytes) -> tuple[Filter, ...]:
    """IV.A.2.l. Version 1 pads the name and the parameters to 8 bytes."""
    cursor = Cursor(message, "filter message", 8, 8)
    version, count = cursor.number(1), cursor.number(1)
    if version not in (1, 2) or count > _MOST_FILTERS:
        raise cursor.damage("its version or its number of filters is impossible")
    if version == 1:
        cursor.skip(6)
    filters = []
    for _ in range(count):
        number = cursor.number(2)
        name_size = 0
        if version == 1 or number >= _FIRST_PLUGIN:
            name_size = cursor.number(2)
        cursor.skip(2)
        parameter_count = cursor.number(2)
        if version == 1 and name_size % 8:
            raise cursor.damage("the name of a filter is not padded")
        name = decode(cursor.take(name_size).partition(b"\0")[0])
        parameters = tuple(cursor.number(4) for _ in range(parameter_count))
        if version == 1 and parameter_count % 2:
            cursor.skip(4)
        filters.append(Filter(number, parameters, name or _FILTER_NAMES.get(number, "")))
    return tuple(filters)


def _has_fill(place: Place) -> bool:
    """Without one, unwritten elements are zero."""
    header = place.header
    return header.fill is not None and not (header.never_filled and header.layout != "virtual")


def _fill(place: Place, datatype: Datatype) -> bytes | None:
    """Return the bytes of an unwritten item in its dtype, or None if there are no such."""
    item = datatype.innermost
    if item.dtype.hasobject:
        return None
    if not _has_fill(place):
        return bytes(item.dtype.itemsize)
    if datatype is item and item.form is TypeForm.PLAIN and place.header.fill:
        return place.header.fill
    with contextlib.suppress(Damage, TypeError):  # libhdf5 may have no way to convert it
        items = place.reader.fill_value(place.header).tobytes()
        first = items[: item.dtype.itemsize]
        return first if items == first * (len(items) // len(first)) else None
    return None


def _with_conversion(stored: StoredDataset, place: Place, datatype: Datatype) -> StoredDataset:
    """Add what it takes to read elements that are not stored as their dtype has them."""
    item, image = datatype.innermost, place.reader.image
    if item.has_references:
        reason = "its elements hold references"
    elif item.dtype.hasobject:
        reason = "its elements are of variable length"
    else:
        reason = "HDF5 converts its type on reading"
    if image is None and item.dtype.hasobject:
        return replace(stored, type_fallback_reason=reason)

    stored_fill = place.header.fill if _has_fill(place) else bytes(datatype.size)
    if not stored_fill or stored_fill != stored_fill[: item.size] * (datatype.size // item.size):
        stored_fill = None
    heap = None
    has_usual_sizes = image is not None and {image.address_size, image.length_size} <= {2, 4, 8}
    if image and has_usual_sizes and item.form is TypeForm.TEXT and stored_fill:
        text = image.variable_items(stored_fill[: item.size], 1)[0].partition(b"\0")[0]
        heap = Heap(image.base, image.address_size, image.length_size, text)
    return replace(
        stored,
        type_fallback_reason=reason,
        file_dtype=readable_part(item),
        stored_fill=stored_fill and stored_fill[: item.size],
        heap=heap,
    )


def _with_raw_files(
    stored: StoredDataset, listed: Sequence[tuple[bytes, int, int | None]], settings: Settings
) -> StoredDataset:
    holder = stored.file
    if holder.remote:
        raise RefusedError(f"{stored.where}: its data is in external raw files, which are read only locally")
    given = holder.access.efile_prefix if holder.access else b""
    folder = str(Path.cwd() / prefix_for(holder, "HDF5_EXTFILE_PREFIX", given))
    stretches = []
    for name, offset, size in listed:
        path = os.path.join(folder, os.fsdecode(name))
        file = LocalFile.at(path, stored.name, settings) if os.path.exists(path) else None
        if file and holder.fallback_reason:
            file = file.as_live()
        stretches.append(RawStretch(path, file, offset, 2**62 if size is None else min(size, 2**62)))
    room = sum(stretch.size for stretch in stretches)
    if stored.address_size and room < math.prod(stored.shape) * stored.stored_itemsize:
        raise Damage("the list of external files is damaged: they are too short for the dataset")
    files = tuple(stretch.file for stretch in stretches if stretch.file)
    return replace(stored, raw_files=files, raw_folder=folder, raw_stretches=tuple(stretches), address=None)


def prefix_for(holder: File, variable: str, given: bytes) -> str:
    """Return the folder for the files that a dataset names. `given` is that of the user's open dataset."""
    prefix = os.fsdecode(given) or os.environ.get(variable, "")
    if prefix.startswith(_ORIGIN):
        return os.path.dirname(holder.path) + os.sep + prefix.removeprefix(_ORIGIN).lstrip(os.sep)
    return prefix


def fill_element(place: Place, stored: StoredDataset) -> NDArray[Any] | None:
    """Return what an unwritten element holds, as an array without axes; or None if it has no such value."""
    if stored.fill is not None:
        return np.frombuffer(stored.fill, stored.stored_dtype).astype(stored.dtype).reshape(())
    element = np.zeros((), stored.dtype)
    item = variable_item(stored.dtype)
    if is_text(stored.dtype):
        element[()] = ""
        if _has_fill(place):
            element[()] = decode(place.reader.fill_value(place.header).flat[0] or b"")
    elif stored.dtype.kind == "O":
        element[()] = None if item is None else np.empty(0, native(item))
    elif not stored.dtype.hasobject:
        return None
    return element
