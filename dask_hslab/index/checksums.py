"""Checksums that tell an indexed file from another of its size, where its version cannot."""

from __future__ import annotations

import math
import zlib

import numpy as np

from ..archive.metadata import FileMetadata
from ..hints import Settings
from ..storage.file import File
from .fields import indexed_dataset, read_chunk_table

_HEAD = 64 * 2**10  # what the first request for a remote file brings
_MOST_METADATA = 16 * 2**20


def head_crc(file: File, name: str, settings: Settings) -> int:
    return zlib.crc32(file.head(_HEAD, name, settings))


def metadata_crc(metadata: FileMetadata, settings: Settings) -> int | None:
    """Return the checksum of all bytes but those that are read through the index, unless they are many.

    They include all that the index copies from the file: attributes, coordinates and the places of chunks.
    """
    file, extents = metadata.file, [np.array([[metadata.file.size, 0]])]
    for part in metadata.parts.values():
        stored = indexed_dataset(part.source, metadata) if part.values is None else None
        if stored and part.table:
            index = read_chunk_table(*part.table, stored.chunk_counts)
            extents.append(np.column_stack([index.addresses, index.sizes]))
        elif stored and stored.address is not None:
            count = max(stored.shape[0], 1) if stored.record_stride else 1
            starts = stored.address + np.arange(count) * stored.record_stride
            size = math.prod(stored.shape) // count * stored.stored_itemsize
            extents.append(np.column_stack([starts, np.full(count, size)]))
    addresses, sizes = np.concatenate(extents).T
    order = addresses.argsort()
    starts, stops = np.append(0, np.maximum.accumulate((addresses + sizes)[order])[:-1]), addresses[order]
    starts, stops = starts[starts < stops], stops[starts < stops]
    if (stops - starts).sum() > _MOST_METADATA:
        return None
    crc = 0
    with file.opening():
        for start, stop in zip(starts.tolist(), stops.tolist(), strict=True):
            crc = zlib.crc32(file.read_range(start, stop, "/", settings), crc)
    return crc
