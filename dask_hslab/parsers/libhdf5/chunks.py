"""Asking libhdf5 for a dataset's chunks, where our own parser has not described it."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import h5py
import numpy as np
from h5py import h5s
from numpy.typing import NDArray

from ...errors import HslabError
from ...hints import Settings
from ...manifest.chunks import ABSENT, POSITION, UNDECIDED, ChunkIndex
from ...manifest.dataset import StoredDataset
from ...selection.patterns import Indices
from .lock import ask
from .messages import Cause, cause_of
from .opening import open_dataset

# So much is fetched through HDF5 before its lock is released to decode it.
_BATCH_BYTES, _BATCH_CHUNKS = 4 * 2**20, 4096


def has_chunks(stored: StoredDataset, settings: Settings) -> bool:
    def question() -> bool:
        with open_dataset(stored, settings) as dataset:
            return bool(dataset.get_storage_size())

    return ask(question)


def list_chunks(stored: StoredDataset, settings: Settings) -> ChunkIndex:
    """Return the table of all chunks."""

    def question() -> list[Any]:
        listed: list[Any] = []
        with open_dataset(stored, settings) as dataset:
            # HDF5 lists wrong coordinates for an extensible array whose unlimited axis is not the first, and
            # before 1.14.4 wrong addresses behind a user block.
            limits = dataset.get_space().get_simple_extent_dims(True)
            grows_late = limits.count(h5s.UNLIMITED) == 1 and limits[0] != h5s.UNLIMITED
            if grows_late or h5py.version.hdf5_version_tuple < (1, 14, 4) or math.prod(grid) >= 2**62:
                raise HslabError(
                    f"{stored.where}: HDF5 cannot list its chunks; `h5repack` makes a plain copy"
                )
            dataset.chunk_iter(listed.append)
        return listed

    grid = stored.chunk_counts[: stored.rank]
    rows = []
    for chunk in ask(question):
        coordinates = [
            start // length
            for start, length in zip(chunk.chunk_offset, stored.effective_chunks, strict=False)
        ]
        if all(map(int.__lt__, coordinates, grid)):
            rows.append(
                (np.ravel_multi_index(coordinates, grid), chunk.byte_offset, chunk.size, chunk.filter_mask)
            )
    return ChunkIndex.of(stored.chunk_counts, np.array(sorted(rows), np.int64).reshape(-1, 4))


def fetch_singly(
    stored: StoredDataset, chunks: Indices, settings: Settings
) -> Iterator[tuple[Indices, NDArray[np.uint8]]]:
    """Yield chunk tables for `chunks`, rows of coordinates in the grid, with the bytes that they refer to."""
    done, count = 0, len(chunks)
    chunk_bytes = math.prod(stored.effective_chunks) * stored.stored_itemsize
    room = min(2 * chunk_bytes + 2**16, stored.file.size)  # more than any filter makes of a chunk
    buffer = np.empty(room + min(_BATCH_BYTES, room * (count - 1)), np.uint8)
    while done < count:
        corners = (chunks[done : done + _BATCH_CHUNKS] * stored.effective_chunks)[:, : stored.rank]
        rows = ask(partial(_fetch_batch, stored, list(map(tuple, corners.tolist())), buffer, room, settings))
        rows[:, POSITION] += done
        done += len(rows)
        yield rows, buffer


def _fetch_batch(
    stored: StoredDataset,
    corners: list[tuple[int, ...]],
    buffer: NDArray[np.uint8],
    room: int,
    settings: Settings,
) -> Indices:
    """Read the chunks at `corners` as they are stored, until the buffer is full."""
    rows, used = [], 0
    with open_dataset(stored, settings) as dataset:
        for position, corner in enumerate(corners):
            try:
                skipped, data = dataset.read_direct_chunk(corner, out=buffer[used : used + room])
            except (OSError, RuntimeError, ValueError) as error:
                # Before any chunk is written, HDF5 leaves the size that it reports unset.
                absent = cause_of(error) is Cause.CHUNK_ABSENT or dataset.get_num_chunks() == 0
                if not absent and cause_of(error) is Cause.CHUNK_TOO_LARGE:
                    raise stored.corrupt_chunk(corner, "declares an impossible stored size") from None
                rows.append((position, ABSENT if absent else UNDECIDED, 0, 0))
                continue
            rows.append((position, used, len(data), skipped))
            used += len(data)
            if used + room > len(buffer):
                break
    return np.array(rows, np.int64)
