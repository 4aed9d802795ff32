"""Listing all the chunks of an open dataset, and correcting what HDF5 lists wrongly."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence

import h5py
import numpy as np
from h5py import h5d, h5s

from ...hints import Settings
from ...manifest.chunks import POSITION, ChunkIndex
from ...manifest.dataset import StoredDataset
from ...selection.patterns import Indices
from ...storage.remote import RemoteFile
from . import _listing
from ._headers import Header
from .links import OpenObject
from .messages import Cause, cause_of
from .symbols import address_of

_LARGEST = 2**63 - 1
_FEW = 32


def version_fallback_reason(opened: OpenObject | None = None) -> str | None:
    """Return why this release of HDF5 cannot list the chunks of any file, or of the open one."""
    version, text = h5py.version.hdf5_version_tuple, h5py.version.hdf5_version
    if version < (1, 14, 0) or not address_of("H5Dchunk_iter"):
        return f"this build of HDF5 {text} cannot list chunks, as those from 1.14 can"
    if version < (1, 14, 4) and opened and opened.handle.get_create_plist().get_userblock():
        return f"HDF5 {text} lists wrong addresses behind a user block, which 1.14.4 mends"
    return None


def list_chunks(opened: OpenObject, stored: StoredDataset, most: int) -> ChunkIndex | None:
    """Return where the chunks lie, or None if there are more than `most` or HDF5 cannot tell."""
    if version_fallback_reason(opened):
        return None
    grid = stored.chunk_counts
    if leading := _leading_capacities(opened.id, stored):
        rows = _rows_growing_late(opened.id, stored, leading, most)
    else:
        rows = _rows(opened.id, stored, grid, most)
    return None if rows is None else ChunkIndex(grid, rows[:, POSITION].copy(), rows)


def list_few_chunks(opened: OpenObject, header: Header, settings: Settings) -> bytes | None:
    """Return the chunk table of a small dataset while it is open. Opening it again would cost far more."""
    file, shape, chunk_shape = opened.file, header.shape, header.chunks
    if (
        not (shape and chunk_shape and header.limits)
        or h5s.UNLIMITED in header.limits[1:]
        or file.fallback_reason
    ):
        return None
    grid = [-(-size // length) for size, length in zip(shape, chunk_shape, strict=True)]
    at_hand = not isinstance(file, RemoteFile) or file.is_small(settings)
    if not (at_hand and 0 < math.prod(grid) <= _FEW) or version_fallback_reason(opened):
        return None
    listing = _listed(opened.id, chunk_shape, grid, _FEW)
    positions = memoryview(listing or b"").cast("q")[POSITION::4]
    return listing if all(map(operator.lt, positions, positions[1:])) else None


def _listed(
    dataset: h5d.DatasetID, chunk_shape: Sequence[int], grid: Sequence[int], most: int
) -> bytes | None:
    chunk_iter = address_of("H5Dchunk_iter")
    return _listing.list_chunks(chunk_iter, dataset.id, chunk_shape, grid, most) if chunk_iter else None


def _rows(dataset: h5d.DatasetID, stored: StoredDataset, grid: Sequence[int], most: int) -> Indices | None:
    """Return the chunk table of what HDF5 lists inside `grid`, with the places in it as positions."""
    if math.prod(grid) > _LARGEST:
        return None
    chunk_shape, grid = stored.effective_chunks[: stored.rank], grid[: stored.rank]
    listing = _listed(dataset, chunk_shape, grid, min(most, math.prod(grid)))
    if listing is None:
        return None
    rows = np.frombuffer(listing, np.int64).reshape(-1, 4)
    # Every kind of index lists in ascending order; one that does not is damaged.
    return rows if (rows[1:, POSITION] > rows[:-1, POSITION]).all() else None


def _leading_capacities(dataset: h5d.DatasetID, stored: StoredDataset) -> list[int]:
    """Of a dataset that grows along one axis only, return the most chunks along each axis before it."""
    limits = dataset.get_space().get_simple_extent_dims(True)
    if limits.count(h5s.UNLIMITED) != 1:
        return []
    chunk_shape = stored.effective_chunks
    return [-(-limits[axis] // chunk_shape[axis]) for axis in range(limits.index(h5s.UNLIMITED))]


def _rows_growing_late(
    dataset: h5d.DatasetID, stored: StoredDataset, leading: list[int], most: int
) -> Indices | None:
    """Return the chunk table of a dataset that grows along one axis, which is not the first.

    Its index may be an extensible array, which numbers chunks as if that axis were first. HDF5 forgets this
    in a listing: it gives 0 for the leading axes, and folds their coordinates into that of the growing one.
    One chunk that only one of the two readings has shows which is right.
    """
    axis, grid = len(leading), stored.chunk_counts
    wide = (*grid[:axis], grid[axis] * math.prod(leading), *grid[axis + 1 :])
    rows = _rows(dataset, stored, wide, most)
    if rows is None or len(rows) == 0:
        return rows
    places = np.unravel_index(rows[:, POSITION], wide)
    as_listed = _placed(rows, places, grid)
    if np.any(places[:axis]):
        return as_listed
    growing, *before = np.unravel_index(places[axis], (grid[axis], *leading))
    unfolded = _placed(rows, (*before, growing, *places[axis + 1 :]), grid)

    disputed = np.setxor1d(as_listed[:, POSITION], unfolded[:, POSITION], assume_unique=True)
    if len(disputed) == 0:
        return as_listed if np.array_equal(as_listed, unfolded) else None
    written = _is_written(dataset, stored, disputed[0])
    if written is None:
        return None
    return as_listed if written == (disputed[0] in as_listed[:, POSITION]) else unfolded


def _placed(rows: Indices, places: Sequence[Indices], grid: Sequence[int]) -> Indices:
    """Return the rows whose `places` are inside `grid`, positioned there, in ascending order."""
    inside = np.all([along < count for along, count in zip(places, grid, strict=True)], axis=0)
    placed: Indices = rows[inside]
    placed[:, POSITION] = np.ravel_multi_index([along[inside] for along in places], grid)
    return placed[placed[:, POSITION].argsort()]


def _is_written(dataset: h5d.DatasetID, stored: StoredDataset, position: int) -> bool | None:
    """Look a chunk up as a read does, but leave no room for its bytes. None means that HDF5 failed."""
    corner = np.multiply(np.unravel_index(position, stored.chunk_counts), stored.effective_chunks)
    try:
        dataset.read_direct_chunk(corner[: stored.rank].tolist(), out=bytearray(1))
    except (OSError, RuntimeError, ValueError) as error:
        cause = cause_of(error)
        return (
            cause is Cause.CHUNK_TOO_LARGE if cause in (Cause.CHUNK_ABSENT, Cause.CHUNK_TOO_LARGE) else None
        )
    return True
