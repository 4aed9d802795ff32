"""Types, arrays, attributes, forms, storage and tables as the index records them, in both directions.

What is read is untrusted. A record that is not as specified raises one of `MALFORMED`.
"""

from __future__ import annotations

import math
import zlib
from collections.abc import Mapping
from typing import Any

import msgspec
import numpy as np
from numpy.lib.format import descr_to_dtype, drop_metadata, dtype_to_descr
from numpy.typing import NDArray

from ..archive.forms import Form
from ..archive.tiles import Tiling
from ..cf.attributes import as_arrays, as_netcdf_shows
from ..cf.clock import clock_of
from ..hints import Settings
from ..manifest.chunks import ChunkIndex
from ..manifest.dataset import Filter, StoredDataset
from ..manifest.heap import Heap
from ..manifest.mosaic import Mosaic, Source
from ..manifest.tree import ChunkLocator
from ..manifest.types import enum_members, is_text, variable_item
from ..selection.patterns import Indices
from ..storage.file import File
from .records import Array, Attributes, FormRecord, StorageRecord, TilingRecord

MALFORMED = (
    *(ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError),
    *(msgspec.ValidationError, zlib.error),
)


def type_record(dtype: np.dtype[Any]) -> Any:
    if is_text(dtype):
        return "text"
    if (item := variable_item(dtype)) is not None:
        return {"sequence": type_record(np.dtype(item))}
    if dtype.hasobject:
        raise TypeError("references, and records with fields of variable length, cannot be indexed")
    if members := enum_members(dtype):
        return {"enum": {name: int(value) for name, value in members.items()}, "type": dtype.str}
    return dtype_to_descr(drop_metadata(dtype))


def read_type(record: Any) -> np.dtype[Any]:
    if record == "text":
        return np.dtype(object, metadata={"vlen": str})
    if isinstance(record, dict) and "sequence" in record:
        return np.dtype(object, metadata={"vlen": read_type(record["sequence"])})
    if isinstance(record, dict):
        members = msgspec.convert(record["enum"], dict[str, int])
        return np.dtype(np.iinfo(str(record["type"])).dtype, metadata={"enum": members})
    dtype: np.dtype[Any] = descr_to_dtype(record)
    if dtype.hasobject or dtype.shape or not dtype.itemsize or dtype.kind in "UT":
        raise ValueError(f"{dtype} is not a type of stored elements")
    return dtype


def array_record(array: NDArray[Any]) -> Array:
    if array.dtype.kind in "OUT":
        return Array("text", array.shape, msgspec.convert(array.ravel().tolist(), list[str]))
    return Array(type_record(array.dtype), array.shape, array.tobytes())


def read_array(record: Array) -> NDArray[Any]:
    dtype = read_type(record.type)
    if is_text(dtype):
        return np.array(msgspec.convert(record.data, list[str]), dtype).reshape(record.shape)
    return np.frombuffer(bytearray(msgspec.convert(record.data, bytes)), dtype).reshape(record.shape)


def attributes_record(attributes: Mapping[str, Any]) -> Attributes:
    """They are recorded as netCDF shows them."""
    return {
        name: value if isinstance(value, str) else array_record(np.asarray(value))
        for name, value in as_netcdf_shows(attributes).items()
    }


def read_attributes(record: Attributes) -> dict[str, Any]:
    texts = as_arrays({name: value for name, value in record.items() if isinstance(value, str)})
    return {
        name: texts[name] if isinstance(value, str) else read_array(value) for name, value in record.items()
    }


def form_record(form: Form) -> FormRecord:
    clock = form.clock
    return FormRecord(
        change=form.change,
        type=type_record(form.dtype),
        gap=None if form.fill is None else array_record(form.fill),
        units=clock.units if clock else None,
        calendar=clock.calendar if clock else None,
        void=form.void,
    )


def read_form(record: FormRecord) -> Form:
    dtype = read_type(record.type)
    fill = read_array(record.gap) if record.gap else None
    clock = clock_of({"units": record.units, "calendar": record.calendar, "dtype": "timedelta64"})
    kinds = {"store": dtype.kind, "unpack": "biufc", "mask": "f", "recount": "iuf" if clock else ""}
    fill_fits = fill is None or (fill.shape == () and fill.dtype == dtype)
    if dtype.kind not in kinds[record.change] or not fill_fits:
        raise ValueError(f"the change {record.change!r} does not fit {dtype}")
    return Form(record.change, dtype, fill, clock, record.void)


def indexed_dataset(source: Source, file: File) -> StoredDataset | None:
    """Return the dataset of the file itself that a source is, or pads, if a record holds all of it."""
    stored: object = source
    if isinstance(source, Mosaic) and not source.virtual and len(source.tiles) == 1:
        stored = source.tiles[0].source
    if isinstance(stored, StoredDataset) and stored.file.path == file.path and _is_direct(stored):
        return stored
    return None


def _is_direct(stored: StoredDataset) -> bool:
    plain = not stored.type_fallback_reason or stored.heap is not None
    return plain and stored.layout in ("chunked", "contiguous") and stored.rank == len(stored.shape)


def storage_record(stored: StoredDataset) -> StorageRecord:
    """Describe what is the same in files that store a variable alike."""
    if not _is_direct(stored):
        return StorageRecord(stored.name, type_record(stored.dtype), "other")
    # The records take plain tuples, and not named ones.
    filters: Any = tuple(map(tuple, stored.filters))
    heap: Any = stored.heap and tuple(stored.heap)
    return StorageRecord(
        name=stored.name,
        type=type_record(stored.stored_dtype),
        layout="chunked" if stored.chunks else "contiguous",
        chunks=stored.chunks,
        filters=filters,
        fill=stored.fill,
        heap=heap,
    )


def read_storage(
    record: StorageRecord, shape: tuple[int, ...], locator: ChunkLocator, file: File, settings: Settings
) -> StoredDataset:
    """Return a dataset of `shape` without an address."""
    dtype = read_type(record.type)
    heap = Heap(*record.heap) if record.heap else None
    chunks = None
    filters: tuple[Filter, ...] = ()
    if record.layout == "chunked":
        chunks = record.chunks or ()
        filters = tuple(map(Filter._make, record.filters))
        has_each_axis = len(chunks) == len(shape) > 0
        if not (has_each_axis and 0 < math.prod(chunks) * dtype.itemsize <= settings.max_chunk_size):
            raise ValueError(f"the chunk shape {chunks} is impossible, or over the hint max_chunk_size")
    type_fits = is_text(dtype) if heap else (record.layout == "other" or not dtype.hasobject)
    fill_fits = record.fill is None or (not dtype.hasobject and len(record.fill) == dtype.itemsize)
    if not (type_fits and fill_fits):
        raise ValueError(f"the storage of {record.name!r} does not fit its type")
    return StoredDataset(
        tree=locator,
        file=file,
        name=record.name,
        shape=shape,
        rank=len(shape),
        stored_dtype=dtype,
        stored_itemsize=heap.descriptor_size if heap else dtype.itemsize,
        layout="described in its own file" if record.layout == "other" else record.layout,
        chunks=chunks,
        filters=filters,
        fill=record.fill,
        address=None,
        type_fallback_reason="its elements are of variable length" if dtype.hasobject else None,
        raw_files=(),
        raw_folder=None,
        heap=heap,
    )


def packed_table(rows: Indices) -> bytes:
    """Each column is stored as its steps, which are small and alike."""
    steps = rows.T.astype("<i8", order="C")
    steps[:, 1:] -= rows.T[:, :-1]
    return zlib.compress(steps.tobytes(), 1)


def read_table(packed: bytes, count: int, width: int, most: int) -> Indices:
    """Undo `packed_table`, for `count` rows of `width` numbers. No more than `most` rows are inflated."""
    inflater = zlib.decompressobj()
    steps = inflater.decompress(packed, 8 * width * min(count, most, 2**50) + 1)
    if not inflater.eof or len(steps) != 8 * width * count:
        raise ValueError("a table has the wrong size")
    columns = np.frombuffer(steps, "<i8").reshape(width, count).cumsum(axis=1)
    rows = np.ascontiguousarray(columns.T, np.int64)
    if rows.min(initial=0) < 0:
        raise ValueError("a table has a negative number")
    return rows


def read_chunk_table(packed: bytes, count: int, grid: tuple[int, ...]) -> ChunkIndex:
    index = ChunkIndex.of(grid, read_table(packed, count, 4, math.prod(grid)))
    if count and (int(index.numbers[-1]) >= math.prod(grid) or (np.diff(index.numbers) <= 0).any()):
        raise ValueError("a chunk table is out of order")
    return index


def tiling_record(tiling: Tiling) -> TilingRecord:
    rows = np.column_stack([tiling.files, tiling.corners, tiling.lengths])
    return TilingRecord(stacked=len(tiling.new_axes), count=len(tiling.files), table=packed_table(rows))


def read_tiling(record: TilingRecord, shape: tuple[int, ...], files: int) -> Tiling:
    rows = read_table(record.table, record.count, 1 + 2 * len(shape), files)
    numbers = rows[:, 0]
    corners, lengths = np.hsplit(rows[:, 1:], 2)
    inside = (numbers < files).all() and (lengths > 0).all() and (corners <= np.array(shape) - lengths).all()
    if not inside or record.stacked > len(shape) or (lengths[:, : record.stacked] != 1).any():
        raise ValueError("a tile lies outside its variable")
    return Tiling(numbers, corners, lengths, tuple(range(record.stacked)))
