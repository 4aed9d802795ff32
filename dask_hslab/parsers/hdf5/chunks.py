"""Finding the chunks of a dataset: all of them, or a few without listing the others."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from ...errors import DamagedFileError
from ...hints import Settings
from ...manifest.chunks import POSITION, SKIPPED, ChunkIndex, IndexRoot, positions_in
from ...manifest.dataset import StoredDataset
from ...selection.patterns import Indices
from ...storage.cache import CACHE
from ...storage.descriptors import KeepingOpen
from ...storage.file import ADDRESS, SIZE
from ...storage.rounds import in_rounds
from ._chunks import ChunkArray, ChunkTree
from ._image import Damage, Image
from .reader import open_image

_BYTES_TO_LIST = 64  # for each chunk: its row, and a copy of it
# Costs, in chunks listed: to begin a look-up, and for each chunk that it finds.
_SEARCH_COST = 4096
_LOOKUP_COST = 64
_REMOTE_LOOKUP_COST = 2048
_ALL_FILTERS = 2**32 - 1


def chunk_index(stored: StoredDataset, wanted: Indices | None, settings: Settings) -> ChunkIndex | None:
    """Return a table with all chunks, or with at least the `wanted` ones; None if only libhdf5 finds them.

    A small read looks up only its own chunks. Once such look-ups have cost as much as a listing would, all
    are listed and kept, as soon happens in a scan with small blocks.
    """
    grid, root = stored.chunk_counts, stored.index_root
    if stored.few_chunks is not None:
        return ChunkIndex.of(grid, stored.few_chunks)
    if root is None:
        return None
    # The cache holds the table, or the cost of the look-ups so far.
    key, limit = ("index", stored.file.token, stored.name), settings.index_cache_size
    known = CACHE.get(key)
    if isinstance(known, ChunkIndex):
        return known
    if wanted is not None:
        lookup_cost = _REMOTE_LOOKUP_COST if stored.file.remote else _LOOKUP_COST
        spent = (known or 0) + _SEARCH_COST + len(wanted) * lookup_cost
        if not math.prod(grid) <= min(spent, limit // _BYTES_TO_LIST):
            CACHE.put(key, spent, 0, limit)
            return _search(stored, root, np.unique(positions_in(grid, wanted)), settings)
    index = _search(stored, root, None, settings)
    CACHE.put(key, index, index.rows.nbytes + index.numbers.nbytes, limit)
    return index


@KeepingOpen()
def _search(stored: StoredDataset, root: IndexRoot, wanted: Indices | None, settings: Settings) -> ChunkIndex:
    def question() -> bytes | bytearray:
        image, _ = open_image(stored.file, stored.name, settings)
        return read_table(image, root, wanted)

    try:
        table = in_rounds(question)
    except Damage as damage:
        raise DamagedFileError(f"{stored.where}: {damage}") from None
    return ChunkIndex.of(stored.chunk_counts, np.frombuffer(table, np.int64).reshape(-1, 4))


def read_table(image: Image, root: IndexRoot, wanted: Indices | None) -> bytes | bytearray:
    """Return the rows of all chunks, or of those at the ascending positions `wanted`."""
    grid = root.grid
    if root.address < 0 or 0 in grid:
        return b""
    table: bytes | bytearray
    if root.kind in ("btree1", "btree2"):
        tree = ChunkTree(image, root.chunk_bytes, root.is_filtered, wanted)
        is_old = root.kind == "btree1"
        table = (
            tree.version1(root.address, grid, root.chunks) if is_old else tree.version2(root.address, grid)
        )
    elif root.kind == "single":
        if math.prod(grid) > 1:
            raise Damage("the layout message is damaged: it has one chunk for a shape that needs more")
        table = np.array(
            [0, image.base + root.address, *(root.entry or (root.chunk_bytes, 0))], np.int64
        ).tobytes()
    else:
        table = _read_array(image, root, grid, wanted)
    if root.has_raw_edges and root.is_filtered:
        return _with_raw_edges(table, root, grid)
    return table


def _with_raw_edges(table: bytes | bytearray, root: IndexRoot, grid: Sequence[int]) -> bytes:
    """A dataset may keep its partial edge chunks unfiltered, and then their masks do not say so."""
    rows = np.frombuffer(table, np.int64).reshape(-1, 4).copy()
    coordinates = np.unravel_index(rows[:, POSITION], grid)
    for along, size, length in zip(coordinates, root.shape, root.chunks, strict=True):
        rows[along >= size // length, SKIPPED] = _ALL_FILTERS
    return rows.tobytes()


def _read_array(
    image: Image, root: IndexRoot, grid: tuple[int, ...], wanted: Indices | None
) -> bytes | bytearray:
    """These indexes number chunks by the largest shape, with an unlimited axis moved to the front."""
    unlimited = [axis for axis, limit in enumerate(root.limits) if limit is None]
    if len(unlimited) != (root.kind == "extensible array"):
        raise Damage("the layout message is damaged: its kind of index does not fit the limits of the shape")
    order = unlimited + [axis for axis in range(len(grid)) if axis not in unlimited]
    limits = [root.limits[axis] for axis in order]
    roomy = tuple(
        grid[axis] if limit is None else -(-limit // root.chunks[axis])
        for axis, limit in zip(order, limits, strict=True)
    )
    if math.prod(roomy) >= 2**62:
        raise Damage("the dataspace message is damaged: its limits are too large for its index of chunks")
    is_renumbered = roomy != grid or order[0] != 0
    if is_renumbered and wanted is not None:
        coordinates = np.unravel_index(wanted, grid)
        wanted = np.sort(np.ravel_multi_index([coordinates[axis] for axis in order], roomy))

    table: bytes | bytearray
    if root.kind == "implicit":
        table = _implicit(image, root, math.prod(roomy), wanted)
    elif root.kind == "fixed array":
        table = ChunkArray(image, root.chunk_bytes, root.is_filtered, wanted).fixed(
            root.address, math.prod(roomy)
        )
    else:
        array = ChunkArray(image, root.chunk_bytes, root.is_filtered, wanted)
        table = array.extensible(root.address, math.prod(roomy))
    if not is_renumbered:
        return table

    rows = np.frombuffer(table, np.int64).reshape(-1, 4)
    moved = np.unravel_index(rows[:, POSITION], roomy)
    coordinates = tuple(moved[order.index(axis)] for axis in range(len(grid)))
    inside = np.all([along < count for along, count in zip(coordinates, grid, strict=True)], axis=0)
    rows = rows[inside]
    rows[:, POSITION] = np.ravel_multi_index([along[inside] for along in coordinates], grid)
    return bytes(rows[rows[:, POSITION].argsort()].tobytes())


def _implicit(image: Image, root: IndexRoot, count: int, wanted: Indices | None) -> bytes:
    """VII.B. All chunks were allocated at once, one after another."""
    start = image.base + root.address
    if root.is_filtered or start + count * root.chunk_bytes > image.size:
        raise Damage(
            "the layout message is damaged: its chunks are filtered, or lie past the end of the file"
        )
    positions = np.arange(count) if wanted is None else wanted
    rows = np.zeros((len(positions), 4), np.int64)
    rows[:, POSITION] = positions
    rows[:, ADDRESS] = start + positions * root.chunk_bytes
    rows[:, SIZE] = root.chunk_bytes
    return rows.tobytes()
