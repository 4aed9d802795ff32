"""The direct reader: it plans tables for the kernel, and finds the bytes that they need."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..hints import Settings
from ..kernel._transfer import Unpacker
from ..kernel.filters import filter_fallback_reason
from ..kernel.transfer import has_fields
from ..manifest.chunks import ABSENT, POSITION
from ..manifest.dataset import StoredDataset
from ..selection._tables import combinations
from ..selection.chunks import axis_table
from ..selection.destination import Destination
from ..selection.patterns import Pattern, from_sorted
from ..storage.external import RawFiles
from ..storage.file import ADDRESS, SIZE
from .decoder import ChunkDecoder, element_in_file

_SMALL_RECORD = 8 * 2**10  # the kernel reads across gaps up to this


def fallback_reason(stored: StoredDataset, wanted: np.dtype[Any] | None = None) -> str | None:
    """Return why the kernel cannot be proved to read this dataset as HDF5 does, if so.

    `wanted` is the dataset's type, or a record of some of its fields.
    """
    is_located = stored.address_size and stored.layout in ("compact", "external")
    if not (stored.layout in ("chunked", "contiguous") or is_located):
        return f"its storage is {stored.layout}"
    if wanted is None:
        wanted = stored.dtype
    type_reason = stored.type_fallback_reason
    if type_reason and stored.file_dtype is not None and has_fields(stored.file_dtype, wanted):
        type_reason = None  # only other fields need converting
    return stored.file.fallback_reason or type_reason or filter_fallback_reason(stored.filters)


def read_directly(
    stored: StoredDataset, destination: Destination, settings: Settings, unpacker: Unpacker | None = None
) -> list[Destination]:
    """Fill a non-empty destination. Return the parts of it that only HDF5 can decide."""
    if stored.chunks:
        decoder = make_decoder(stored, stored.chunks, destination, settings, unpacker)
        decoder.read_chunks()
        return [
            _part_in_chunk(destination, decoder.chunks[at].tolist(), stored.chunks)
            for at in decoder.undecided
        ]
    if stored.raw_stretches:
        joined = replace(stored, file=RawFiles(stored.file, stored.raw_stretches))
        if stored.shape:
            _read_in_stretches(joined, 0, stored.effective_chunks, destination, settings, unpacker)
        else:
            read_directly(replace(joined, address=0, raw_stretches=()), destination, settings, unpacker)
    elif stored.address is not None and stored.record_stride:
        _read_records(stored, stored.address, destination, settings, unpacker)
    elif stored.address is not None and stored.file.remote and stored.shape:
        _read_in_stretches(stored, stored.address, stored.effective_chunks, destination, settings, unpacker)
    else:
        decoder = make_decoder(stored, stored.shape, destination, settings, unpacker)
        if stored.address is None:
            decoder.decode(np.array([[0, ABSENT, 0, 0]]), b"")
        else:
            decoder.fetch(np.array([[0, stored.address, decoder.chunk_bytes, 0]]))
        if decoder.undecided:
            return [destination]
    return []


def make_decoder(
    stored: StoredDataset,
    chunk_shape: tuple[int, ...],
    destination: Destination,
    settings: Settings,
    unpacker: Unpacker | None = None,
) -> ChunkDecoder:
    """Plan how chunks of this shape fill a non-empty destination."""
    tables = list(map(axis_table, destination.patterns, chunk_shape))
    chunks = combinations([table.numbers for table in tables])
    return ChunkDecoder(stored, chunk_shape, tables, chunks, destination.out, settings, unpacker)


def _part_in_chunk(destination: Destination, chunk: list[int], chunk_shape: tuple[int, ...]) -> Destination:
    spans = []
    for pattern, number, length in zip(destination.patterns, chunk, chunk_shape, strict=True):
        start = number * length
        spans.append((pattern.rank(start), pattern.rank(start + length)))
    return destination.cut(spans)


def _read_records(
    stored: StoredDataset,
    address: int,
    destination: Destination,
    settings: Settings,
    unpacker: Unpacker | None,
) -> None:
    """Read contiguous data whose records, the indices of axis 0, have other data between them."""
    records, *within = destination.patterns
    count = 0
    if stored.record_stride <= _SMALL_RECORD:
        # The last record is never a row of the table, since the file may end before that row would.
        count = records.rank(stored.shape[0] - 1)
    if count:
        values = _read_as_table(stored, records.window(0, count), within, settings)
        if unpacker:
            values = unpacker(values.astype(stored.dtype))
        destination.out[:count] = values
    rest = Destination([records.window(count, records.length), *within], destination.out[count:])
    stretch = stored.effective_chunks if stored.file.remote else stored.shape
    _read_in_stretches(stored, address, (1, *stretch[1:]), rest, settings, unpacker)


def _read_as_table(
    stored: StoredDataset, records: Pattern, within: list[Pattern], settings: Settings
) -> NDArray[Any]:
    """Small records are too many for a chunk each. Pick columns from a table with a row of words for each."""
    word = math.gcd(stored.stored_itemsize, stored.record_stride)
    table = replace(
        stored,
        shape=(stored.shape[0] - 1, stored.record_stride // word),
        stored_dtype=np.dtype(f"u{word}"),
        stored_itemsize=word,
        fill=None,
        record_stride=0,
    )
    record_shape = (*stored.shape[1:], stored.stored_itemsize // word)
    all_columns = np.arange(math.prod(record_shape)).reshape(record_shape)
    columns = all_columns[np.ix_(*(pattern.listed() for pattern in within))].ravel()
    words = np.empty((records.length, len(columns)), table.stored_dtype)
    read_directly(table, Destination([records, from_sorted(columns)], words), settings)
    return words.view(stored.stored_dtype).reshape([pattern.length for pattern in (records, *within)])


def strides_of(stored: StoredDataset) -> tuple[int, ...]:
    """Return the bytes from one index to the next along each axis of contiguous data."""
    itemsize = element_in_file(stored).itemsize
    strides = [math.prod(stored.shape[axis + 1 :]) * itemsize for axis in range(len(stored.shape))]
    return (stored.record_stride or strides[0], *strides[1:])


def _read_in_stretches(
    stored: StoredDataset,
    address: int,
    stretch: tuple[int, ...],
    destination: Destination,
    settings: Settings,
    unpacker: Unpacker | None,
) -> None:
    """Read contiguous data as if it were chunked, so that only stretches with selected elements travel."""
    shape = stored.shape
    strides = strides_of(stored)
    # Stretches span the axes behind this one whole. Along it, a shorter one may be left at the end.
    axis = max((axis for axis, size in enumerate(shape) if stretch[axis] < size), default=0)
    border = shape[axis] // stretch[axis] * stretch[axis]
    whole_stretches = (0, border, stretch[axis])
    short_stretch = (border, shape[axis], shape[axis] - border)
    for start, stop, length in whole_stretches, short_stretch:
        spans = [(0, pattern.length) for pattern in destination.patterns]
        spans[axis] = destination.patterns[axis].rank(start), destination.patterns[axis].rank(stop)
        patterns, out = destination.cut(spans)
        if out.size == 0:
            continue
        patterns = [*patterns[:axis], patterns[axis].shifted(-start), *patterns[axis + 1 :]]
        chunk_shape = (*stretch[:axis], length, *stretch[axis + 1 :])
        decoder = make_decoder(stored, chunk_shape, Destination(patterns, out), settings, unpacker)
        rows = np.zeros((len(decoder.chunks), 4), np.int64)
        rows[:, POSITION] = np.arange(len(rows))
        rows[:, SIZE] = decoder.chunk_bytes
        rows[:, ADDRESS] = (decoder.chunks * chunk_shape).dot(strides) + address + start * strides[axis]
        decoder.fetch(rows)
