"""The index's JSON records of types, arrays, attributes, forms and storage, in both directions.

What is read is untrusted. A record that is not as specified raises one of `MALFORMED`.
"""

from __future__ import annotations

import base64
import math
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.lib.format import descr_to_dtype, drop_metadata, dtype_to_descr
from numpy.typing import NDArray

from ...cf.times import clock_of
from ...hints import Settings
from ...manifest.chunks import POSITION, ChunkIndex
from ...manifest.dataset import Filter, StoredDataset
from ...manifest.heap import Heap
from ...manifest.tree import Tree
from ...manifest.types import enum_members, is_text, variable_item
from ...storage.file import File
from ..archive.forms import Form

MALFORMED = (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError, zlib.error)
Record = dict[str, Any]


def whole(value: Any, stop: int = 2**60) -> int:
    if type(value) is not int or not 0 <= value < stop:
        raise ValueError(f"{value!r:.40} is not a whole number from 0 to {stop - 1}")
    return value


def wholes(values: Any) -> tuple[int, ...]:
    if len(values) > 64:
        raise ValueError("a shape has over 64 axes")
    return tuple(map(whole, values))


def text(value: Any) -> str:
    if not isinstance(value, str):
        raise TypeError(f"{value!r:.40} is not text")
    return value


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
        members = {name: int(value) for name, value in record["enum"].items()}
        return np.dtype(np.iinfo(text(record["type"])).dtype, metadata={"enum": members})
    dtype: np.dtype[Any] = descr_to_dtype(record)
    if dtype.hasobject or dtype.shape or not dtype.itemsize or dtype.kind in "UT":
        raise ValueError(f"{dtype} is not a type of stored elements")
    return dtype


def array_record(array: NDArray[Any]) -> Record:
    if array.dtype.hasobject:
        return {"type": "text", "shape": array.shape, "data": list(map(text, array.flat))}
    return {"type": type_record(array.dtype), "shape": array.shape, "data": _base64(array.tobytes())}


def read_array(record: Record) -> NDArray[Any]:
    dtype, shape = read_type(record["type"]), wholes(record["shape"])
    if is_text(dtype):
        return np.array(list(map(text, record["data"])), dtype).reshape(shape)
    return np.frombuffer(bytearray(_bytes(record["data"])), dtype).reshape(shape)


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()


def _bytes(record: Any) -> bytes:
    return base64.b64decode(text(record), validate=True)


def attributes_record(attributes: Mapping[str, Any]) -> Record:
    """Take attributes as netCDF shows them."""
    return {
        name: value
        if isinstance(value, str)
        else array_record(np.array(value, object if isinstance(value, list) else None))
        for name, value in attributes.items()
    }


def read_attributes(record: Record) -> dict[str, Any]:
    arrays = {name: value if isinstance(value, str) else read_array(value) for name, value in record.items()}
    return {
        name: value if isinstance(value, str) else value.tolist() if is_text(value.dtype) else value[()]
        for name, value in arrays.items()
    }


def form_record(form: Form) -> Record:
    record = {"change": form.change, "type": type_record(form.dtype)}
    if form.gap is not None:
        record["gap"] = array_record(form.gap)
    if form.clock:
        record |= {"units": form.clock.units, "calendar": form.clock.calendar}
    return record


def read_form(record: Record) -> Form:
    change, dtype, clock = record["change"], read_type(record["type"]), None
    gap = read_array(record["gap"]) if "gap" in record else None
    if change == "recount":
        clock = clock_of({"units": record["units"], "calendar": record["calendar"], "dtype": "timedelta64"})
    sound = {
        "store": True,
        "unpack": dtype.kind in "biufc",
        "mask": dtype.kind == "f",
        "recount": clock and dtype == "i8",
    }
    if not sound[change] or (gap is not None and (gap.shape, gap.dtype) != ((), dtype)):
        raise ValueError(f"the form {change!r} does not fit {dtype}")
    return Form(change, dtype, gap, clock)


def is_direct(stored: StoredDataset) -> bool:
    """Tell whether a storage record holds all that a read needs."""
    plain = not stored.type_fallback_reason or stored.heap is not None
    return plain and stored.layout in ("chunked", "contiguous") and stored.rank == len(stored.shape)


def storage_record(stored: StoredDataset) -> Record:
    """Describe what is the same in files that store a variable alike."""
    record = {"name": stored.name, "type": type_record(stored.stored_dtype), "layout": stored.layout}
    if stored.chunks:
        record |= {"chunks": stored.chunks, "filters": [tuple(used) for used in stored.filters]}
    if stored.fill is not None:
        record["fill"] = _base64(stored.fill)
    if stored.heap:
        record["heap"] = [*stored.heap[:3], _base64(stored.heap.fill)]
    return record


def read_storage(
    record: Record, shape: tuple[int, ...], tree: Tree, file: File, settings: Settings
) -> StoredDataset:
    """Return a dataset of `shape` without an address."""
    dtype, layout, chunks, heap = read_type(record["type"]), record["layout"], None, None
    fill = _bytes(record["fill"]) if "fill" in record else None
    if "heap" in record:
        base, address_size, length_size, unwritten = record["heap"]
        heap = Heap(whole(base), whole(address_size), whole(length_size), _bytes(unwritten))
    if layout == "chunked":
        chunks = wholes(record["chunks"])
        if len(chunks) != len(shape) or not 0 < math.prod(chunks) * dtype.itemsize <= settings.max_chunk_size:
            raise ValueError(f"the chunk shape {chunks} is impossible, or over the hint max_chunk_size")
    sound_heap = heap is None or (is_text(dtype) and {heap.address_size, heap.length_size} <= {2, 4, 8})
    sound_layout = layout == "other" or (
        layout in ("chunked", "contiguous") and (heap or not dtype.hasobject)
    )
    if not (sound_heap and sound_layout) or (
        fill is not None and (dtype.hasobject or len(fill) != dtype.itemsize)
    ):
        raise ValueError(f"the storage of {record['name']!r} does not fit its type")
    filters = [
        Filter(whole(code), tuple(whole(value, 2**32) for value in parameters), text(name))
        for code, parameters, name in (record["filters"] if chunks else ())
    ]
    return StoredDataset(
        tree=tree,
        file=file,
        name=text(record["name"]),
        shape=shape,
        rank=len(shape),
        stored_dtype=dtype,
        stored_itemsize=heap.descriptor_size if heap else dtype.itemsize,
        layout="described in its own file" if layout == "other" else layout,
        chunks=chunks,
        filters=tuple(filters),
        fill=fill,
        address=None,
        type_fallback_reason="its elements are of variable length" if dtype.hasobject else None,
        raw_files=(),
        raw_folder=None,
        heap=heap,
    )


def packed_table(index: ChunkIndex) -> bytes:
    """Each column is stored as its steps, which are small and alike."""
    return zlib.compress(np.diff(index.rows, axis=0, prepend=0).T.astype("<i8").tobytes(), 1)


def read_table(packed: bytes, count: int, grid: tuple[int, ...]) -> ChunkIndex:
    inflater = zlib.decompressobj()
    steps = inflater.decompress(packed, 32 * whole(count, min(math.prod(grid), 2**57) + 1) + 1)
    if not inflater.eof or len(steps) != 32 * count:
        raise ValueError("a chunk table has the wrong size")
    rows = np.ascontiguousarray(np.frombuffer(steps, "<i8").reshape(4, count).cumsum(axis=1).T, np.int64)
    numbers = rows[:, POSITION].copy()
    if count and (
        rows.min() < 0 or int(numbers[-1]) >= math.prod(grid) or (numbers[1:] <= numbers[:-1]).any()
    ):
        raise ValueError("a chunk table is out of order")
    return ChunkIndex(grid, numbers, rows)
