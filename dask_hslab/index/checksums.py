"""Checksums that tell an indexed file from another of its size, where its version cannot."""

from __future__ import annotations

import math
import zlib
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from ..hints import Settings
from ..manifest.chunks import ChunkIndex
from ..manifest.dataset import StoredDataset
from ..selection.patterns import Indices
from ..storage.file import ADDRESS, SIZE, File

_HEAD = 64 * 2**10  # what the first request for a remote file brings
_MOST_METADATA = 16 * 2**20


def head_crc(file: File, name: str, settings: Settings) -> int:
    return zlib.crc32(file.head(_HEAD, name, settings))


def data_extents(stored: StoredDataset, index: ChunkIndex | None) -> Indices:
    """Return a row of address and size for each stretch of a dataset's data. `index` has its chunks."""
    if index is not None:
        return index.rows[:, [ADDRESS, SIZE]]
    if stored.address is None:
        return np.zeros((0, 2), np.int64)
    count = max(stored.shape[0], 1) if stored.record_stride else 1
    starts = stored.address + np.arange(count) * stored.record_stride
    size = math.prod(stored.shape) // count * stored.stored_itemsize
    return np.column_stack([starts, np.full(count, size)])


def crc_outside(file: File, extents: list[Indices], settings: Settings) -> int | None:
    """Return the checksum of the bytes that lie in no row of address and size, unless they are many.

    Outside the data that is read through an index lies all that it copies from the file: attributes,
    coordinates and the places of chunks.
    """
    addresses, sizes = np.concatenate([np.array([[file.size, 0]]), *extents]).T
    order = addresses.argsort()
    starts, stops = np.append(0, np.maximum.accumulate((addresses + sizes)[order])[:-1]), addresses[order]
    starts, stops = starts[starts < stops], stops[starts < stops]
    if (stops - starts).sum() > _MOST_METADATA:
        return None
    crc = 0
    with file.opening():
        for piece in _read_together(file, list(zip(starts.tolist(), stops.tolist(), strict=True)), settings):
            crc = zlib.crc32(piece, crc)
    return crc


def _read_together(file: File, spans: list[tuple[int, int]], settings: Settings) -> list[bytes]:
    """Return the bytes of each span. A server is asked in one round for those that the head lacks."""
    pieces, far = [], []
    for number, (start, stop) in enumerate(spans):
        if file.remote and stop > _HEAD:
            far.append([number, start, stop - start, 0])
            pieces.append(b"")
        else:
            pieces.append(file.read_range(start, stop, "/", settings))

    def keep(rows: Indices, origin: int | bytes | NDArray[np.uint8]) -> None:
        assert not isinstance(origin, int)
        for number, at, size in rows[:, [0, ADDRESS, SIZE]].tolist():
            pieces[number] = bytes(origin[at : at + size])

    if far:
        file.fetch(np.array(far), keep, "/", replace(settings, max_chunk_size=_MOST_METADATA))
    return pieces
