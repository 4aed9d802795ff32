"""Where a dataset's chunks lie in its file."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import h5py
import numpy as np
from h5py import h5d, h5s

from ..files.cache import CACHE
from ..files.file import ABSENT, ADDRESS, HDF5_LOCK, POSITION
from ..hints import Settings
from ..indexing.patterns import Indices
from ..model.dataset import StoredDataset
from ._listing import list_chunks
from .links import OpenObject, open_object

_ROW_BYTES = 32
_EXTENSIBLE_ARRAY = 4  # H5D_CHUNK_IDX_EARRAY
# Costs, in entries of the index listed: to look up one chunk, and to open the file for that.
_LOOKUP_COST = 64
_OPEN_COST = 4096
_REMOTE_LOOKUP_COST = 2048  # each may be a round trip, while a listing is fetched in parallel


class ChunkIndex(NamedTuple):
    """`rows` is a chunk table whose positions are `numbers`: ascending places in `grid`."""

    grid: tuple[int, ...]
    numbers: Indices
    rows: Indices

    def look_up(self, chunks: Sequence[Indices]) -> Indices:
        """Return the chunk table of every combination of `chunks`, numbered in C order."""
        wanted = np.zeros(1, np.int64)
        for along, size in zip(chunks, self.grid, strict=True):
            wanted = (wanted[:, None] * size + along).ravel()
        if len(self.numbers) == math.prod(self.grid):
            rows = self.rows.take(wanted, axis=0)
        else:
            rows = np.zeros((len(wanted), 4), np.int64)
            rows[:, ADDRESS] = ABSENT
            places = self.numbers.searchsorted(wanted)
            written = self.numbers.searchsorted(wanted, "right") > places
            rows[written] = self.rows[places[written]]
        rows[:, POSITION] = np.arange(len(wanted))
        return rows


def chunk_index(stored: StoredDataset, wanted: int, settings: Settings) -> ChunkIndex | None:
    """Return the index, or None if the `wanted` number of chunks must or had better be looked up singly.

    The index is built once single lookups have cost as much as it does. So reading a few chunks of
    a million never builds it, and a scan in small blocks soon does.
    """
    key = "index", stored.file.token, stored.name
    known = CACHE.get(key)
    if isinstance(known, ChunkIndex):
        return known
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


@cache
def _libhdf5() -> ctypes.CDLL:
    # Symbols are also looked up in what a module links to: the very library that h5py uses.
    return ctypes.CDLL(h5d.__file__)


def _lists_truly(opened: OpenObject) -> bool:
    """Tell whether this HDF5 lists the right coordinates and addresses for the dataset."""
    version = h5py.version.hdf5_version_tuple
    if version < (1, 14, 0) or not hasattr(_libhdf5(), "H5Dchunk_iter"):
        return False
    if version < (1, 14, 4) and opened.handle.get_create_plist().get_userblock():
        return False  # addresses leave out the user block
    limits = opened.id.get_space().get_simple_extent_dims(True)
    if limits.count(h5s.UNLIMITED) != 1 or limits[0] == h5s.UNLIMITED:
        return True
    # An extensible array that grows along a later axis is listed with wrong coordinates.
    kind = ctypes.c_int(_EXTENSIBLE_ARRAY)
    _libhdf5().H5Dget_chunk_index_type(ctypes.c_int64(opened.id.id), ctypes.byref(kind))
    return kind.value != _EXTENSIBLE_ARRAY


def _build(opened: OpenObject, stored: StoredDataset, grid: tuple[int, ...], limit: int) -> ChunkIndex | None:
    chunk_iter = ctypes.cast(_libhdf5().H5Dchunk_iter, ctypes.c_void_p).value or 0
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
