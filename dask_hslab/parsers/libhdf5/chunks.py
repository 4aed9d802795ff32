"""Asking HDF5 for a dataset's chunks: for a list of them all, or for a few one by one."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import partial

import numpy as np
from numpy.typing import NDArray

from ...errors import HslabError
from ...hints import Settings
from ...manifest.chunks import ABSENT, POSITION, UNDECIDED, ChunkIndex
from ...manifest.dataset import StoredDataset
from ...selection.patterns import Indices
from ...storage.cache import CACHE
from .links import open_object
from .listing import list_chunks, version_fallback_reason
from .lock import HDF5_LOCK, ask
from .messages import Cause, cause_of

_BYTES_TO_LIST = 64  # for each chunk: its row, and a copy of it
# So much is fetched through HDF5 before its lock is released to decode it.
_BATCH_BYTES, _BATCH_CHUNKS = 4 * 2**20, 4096
# Costs, in entries of the index listed: to look up one chunk, and to open the file for that.
_LOOKUP_COST = 64
_OPEN_COST = 4096
_REMOTE_LOOKUP_COST = 2048  # each may be a round trip, while a listing is fetched in parallel


def chunk_index(stored: StoredDataset, wanted: int, settings: Settings) -> ChunkIndex | None:
    """Return the index, or None if the `wanted` number of chunks must or had better be looked up singly.

    Listing all chunks is slow, so a small read looks its chunks up one by one. Once such look-ups have
    cost as much as a listing would, all are listed, as soon happens in a scan with small blocks.
    """
    if stored.few_chunks is not None:
        return ChunkIndex.of(stored.chunk_counts, stored.few_chunks)
    known = CACHE.get(_key(stored))
    if isinstance(known, ChunkIndex):
        return known
    return ask(partial(_index_if_worthwhile, stored, wanted, settings))


def _key(stored: StoredDataset) -> tuple[str, ...]:
    """The cache holds the index, or the cost of the look-ups so far, which is infinite if listing failed."""
    return "index", stored.file.token, stored.name


def _index_if_worthwhile(stored: StoredDataset, wanted: int, settings: Settings) -> ChunkIndex | None:
    key, grid, limit = _key(stored), stored.chunk_counts, settings.index_cache_size
    with HDF5_LOCK:
        known = CACHE.get(key)
        if isinstance(known, ChunkIndex):
            return known
        spent = (known or 0) + _cost_singly(stored, wanted)
        if not math.prod(grid) <= spent < math.inf:
            CACHE.put(key, spent, 0, limit)
            return None
        with open_object(stored.file, stored.name, settings) as opened:
            index = list_chunks(opened, stored, limit // _BYTES_TO_LIST)
        if index is None:
            CACHE.put(key, math.inf, 0, limit)
        else:
            CACHE.put(key, index, index.rows.nbytes + index.numbers.nbytes, limit)
        return index


def _cost_singly(stored: StoredDataset, wanted: int) -> int:
    return _OPEN_COST + wanted * (_REMOTE_LOOKUP_COST if stored.file.remote else _LOOKUP_COST)


def all_chunks(stored: StoredDataset, settings: Settings) -> ChunkIndex:
    """Return the index of a chunked dataset, however large it is. It is not cached."""
    if stored.few_chunks is not None:
        return ChunkIndex.of(stored.chunk_counts, stored.few_chunks)

    def question() -> ChunkIndex:
        with open_object(stored.file, stored.name, settings) as opened:
            index = list_chunks(opened, stored, math.prod(stored.chunk_counts))
            if index is None:
                cause = (
                    version_fallback_reason(opened) or "their index is damaged, or has room for over 2**63"
                )
                raise HslabError(f"{stored.where}: its chunks cannot be listed: {cause}")
            return index

    return ask(question)


def lookup_note(stored: StoredDataset, wanted: int, settings: Settings) -> str | None:
    """Say so if `wanted` chunks of a dataset will be found by a slower route. Nothing is read to tell."""
    known, count = CACHE.get(_key(stored)), math.prod(stored.chunk_counts)
    if not stored.chunks or wanted == 0:
        return None
    if not isinstance(known, ChunkIndex) and stored.few_chunks is None:
        singly = "chunks are fetched one by one under HDF5's lock"
        if fallback_reason := version_fallback_reason():
            return f"{singly}, because {fallback_reason}"
        if known != math.inf and (known or 0) + _cost_singly(stored, wanted) < count:
            return f"{singly}, which for so few is quicker than listing all"
        if count > (most := settings.index_cache_size // _BYTES_TO_LIST):
            return f"{singly} if over {most} are written, because the hint index_cache_size holds no more"
        if known == math.inf:
            return f"{singly}, because HDF5 could not list them"
    return None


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
