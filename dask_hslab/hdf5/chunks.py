"""Asking HDF5 for a dataset's chunks: for a list of them all, or for a few one by one."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Iterator
from functools import partial

import h5py
import numpy as np
from h5py import h5s
from numpy.typing import NDArray

from ..files.cache import CACHE
from ..hints import Settings
from ..indexing.patterns import Indices
from ..model.chunks import ABSENT, POSITION, UNDECIDED, ChunkIndex
from ..model.dataset import StoredDataset
from ._listing import list_chunks
from .links import OpenObject, open_object
from .lock import HDF5_LOCK, ask
from .messages import Cause, cause_of
from .symbols import libhdf5

_ROW_BYTES = 32
# So much is fetched through HDF5 before its lock is released to decode it.
_BATCH_BYTES, _BATCH_CHUNKS = 4 * 2**20, 4096
_EXTENSIBLE_ARRAY = 4  # H5D_CHUNK_IDX_EARRAY
# Costs, in entries of the index listed: to look up one chunk, and to open the file for that.
_LOOKUP_COST = 64
_OPEN_COST = 4096
_REMOTE_LOOKUP_COST = 2048  # each may be a round trip, while a listing is fetched in parallel


def chunk_index(stored: StoredDataset, wanted: int, settings: Settings) -> ChunkIndex | None:
    """Return the index, or None if the `wanted` number of chunks must or had better be looked up singly.

    Listing all chunks is slow, so a small read looks its chunks up one by one. Once such look-ups have
    cost as much as a listing would, all are listed, as soon happens in a scan with small blocks.
    """
    key = "index", stored.file.token, stored.name
    known = CACHE.get(key)
    if isinstance(known, ChunkIndex):
        return known
    return ask(partial(_index_if_worthwhile, key, stored, wanted, settings))


def _index_if_worthwhile(
    key: tuple[str, ...], stored: StoredDataset, wanted: int, settings: Settings
) -> ChunkIndex | None:
    grid, limit = stored.chunk_counts, settings.index_cache_size
    with HDF5_LOCK:
        known = CACHE.get(key)
        if isinstance(known, ChunkIndex):
            return known
        each = _REMOTE_LOOKUP_COST if stored.file.remote else _LOOKUP_COST
        spent = (known or 0) + _OPEN_COST + wanted * each
        if not math.prod(grid) <= spent < math.inf:
            CACHE.put(key, spent, 0, limit)
            return None
        with open_object(stored.file, stored.name, settings) as opened:
            index = _build(opened, stored, grid, limit) if _lists_truly(opened) else None
        if index is None:
            CACHE.put(key, math.inf, 0, limit)
        else:
            CACHE.put(key, index, index.rows.nbytes + index.numbers.nbytes, limit)
        return index


def _lists_truly(opened: OpenObject) -> bool:
    """Tell whether this HDF5 lists the right coordinates and addresses for the dataset."""
    version = h5py.version.hdf5_version_tuple
    if version < (1, 14, 0) or not hasattr(libhdf5(), "H5Dchunk_iter"):
        return False
    if version < (1, 14, 4) and opened.handle.get_create_plist().get_userblock():
        return False  # addresses leave out the user block
    limits = opened.id.get_space().get_simple_extent_dims(True)
    if limits.count(h5s.UNLIMITED) != 1 or limits[0] == h5s.UNLIMITED:
        return True
    # An extensible array that grows along a later axis is listed with wrong coordinates.
    kind = ctypes.c_int(_EXTENSIBLE_ARRAY)
    libhdf5().H5Dget_chunk_index_type(ctypes.c_int64(opened.id.id), ctypes.byref(kind))
    return kind.value != _EXTENSIBLE_ARRAY


def _build(opened: OpenObject, stored: StoredDataset, grid: tuple[int, ...], limit: int) -> ChunkIndex | None:
    chunk_iter = ctypes.cast(libhdf5().H5Dchunk_iter, ctypes.c_void_p).value or 0
    most = min(limit // (2 * _ROW_BYTES), math.prod(grid))
    listing = list_chunks(
        chunk_iter, opened.id.id, stored.effective_chunks[: stored.rank], grid[: stored.rank], most
    )
    if listing is None:
        return None
    rows = np.frombuffer(listing, np.int64).reshape(-1, 4)
    numbers = rows[:, POSITION].copy()
    # Every kind of index lists in ascending order; one that does not is damaged.
    return ChunkIndex(grid, numbers, rows) if (numbers[1:] > numbers[:-1]).all() else None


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
    with open_object(stored.file, stored.name, settings) as opened:
        for position, corner in enumerate(corners):
            try:
                skipped, data = opened.id.read_direct_chunk(corner, out=buffer[used : used + room])
            except (OSError, RuntimeError, ValueError) as error:
                # Before any chunk is written, HDF5 leaves the size that it reports unset.
                absent = cause_of(error) is Cause.CHUNK_ABSENT or opened.id.get_num_chunks() == 0
                if not absent and cause_of(error) is Cause.CHUNK_TOO_LARGE:
                    raise stored.corrupt_chunk(corner, "declares an impossible stored size") from None
                rows.append((position, ABSENT if absent else UNDECIDED, 0, 0))
                continue
            rows.append((position, used, len(data), skipped))
            used += len(data)
            if used + room > len(buffer):
                break
    return np.array(rows, np.int64)
