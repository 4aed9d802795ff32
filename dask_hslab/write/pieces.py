"""From an array to the tasks that encode it, each a block of whole storage chunks."""

from __future__ import annotations

import itertools
import math
import uuid
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
from dask.array.core import slices_from_chunks
from dask.highlevelgraph import HighLevelGraph
from numpy.typing import NDArray

from ..cf.packing import Packing
from ..kernel.encoding import encode_chunks, encode_fallback_reason
from ..read.threads import core_count
from .aligning import aligned_blocks
from .layouts import OutputDataset
from .spill import BlockRef, SpillStore
from .writer import Chunks, Piece, Values

_SMALLEST_BLOCK = 2**20
_LARGEST_SPLIT = 8 * 2**20  # small enough for the allocator to use its memory again
_BLOCKS_A_CORE = 4


class Content(NamedTuple):
    """An array, and the dataset whose end it fills.

    If it starts in the middle of a chunk along `axis`, `head` may hold that chunk's old rows.
    """

    destination: OutputDataset
    array: da.Array | NDArray[Any]
    packing: Packing
    axis: int = 0
    head: da.Array | None = None


class Tasks(NamedTuple):
    """A graph, and for each of its keys that gives a ref the bytes that it stands for."""

    graph: HighLevelGraph
    weights: dict[Any, int]


def encoding_tasks(content: Content, store: SpillStore, block_size: int) -> Tasks:
    destination, name = content.destination, f"hslab-encode-{uuid.uuid4().hex}"
    array = _aligned(content, block_size)
    starts = [
        list(itertools.accumulate(sizes[:-1], initial=whole - size))
        for sizes, whole, size in zip(array.chunks, destination.shape, array.shape, strict=True)
    ]
    tasks: dict[Any, Any] = {}
    weights = {}
    for index in np.ndindex(array.numblocks):
        shape = tuple(sizes[number] for sizes, number in zip(array.chunks, index, strict=True))
        corner = tuple(along[number] for along, number in zip(starts, index, strict=True))
        if 0 not in shape:
            encode = partial(_encode, store, destination, content.packing.subject, corner, shape)
            tasks[name, *index] = (encode, (array.name, *index))
            weights[name, *index] = math.prod(shape) * destination.dtype.itemsize
    inputs: list[Any] = [array]
    return Tasks(HighLevelGraph.from_collections(name, tasks, inputs), weights)


def _aligned(content: Content, block_size: int) -> da.Array:
    """Return the elements to store, in blocks that share no chunk."""
    destination, array = content.destination, content.array
    chunks = destination.chunks or (1,) * array.ndim
    itemsize = max(destination.dtype.itemsize, array.dtype.itemsize, 1)
    share = array.size * itemsize // (_BLOCKS_A_CORE * core_count())
    most = max(min(max(share, _SMALLEST_BLOCK), _LARGEST_SPLIT, block_size) // itemsize, 1)
    if not isinstance(array, da.Array):
        array = _in_blocks(array, aligned_blocks([(size,) for size in array.shape], chunks, most))
    elif array.npartitions >= core_count() or not destination.chunks:
        most = max(block_size // itemsize, math.prod(map(max, array.chunks)))
    stored: da.Array = map_elements(content.packing.pack, array, destination.dtype)
    if not destination.chunks:
        return stored
    if content.head is not None:
        stored = da.concatenate([content.head, stored], content.axis)
    # Rows of the first chunk that are not written again take part in the alignment only.
    gaps = [
        (whole - size) % n for whole, size, n in zip(destination.shape, stored.shape, chunks, strict=True)
    ]
    blocks = [(sizes[0] + gap, *sizes[1:]) for sizes, gap in zip(stored.chunks, gaps, strict=True)]
    blocks = list(aligned_blocks(blocks, chunks, most))
    blocks = [(sizes[0] - gap, *sizes[1:]) for sizes, gap in zip(blocks, gaps, strict=True)]
    rechunked: da.Array = stored.rechunk(tuple(blocks), method="tasks")
    return rechunked


def _in_blocks(array: NDArray[Any], blocks: tuple[tuple[int, ...], ...]) -> da.Array:
    """Unlike `da.from_array`, this neither copies nor hashes the array."""
    name = f"hslab-array-{uuid.uuid4().hex}"
    places = zip(np.ndindex(*map(len, blocks)), slices_from_chunks(blocks), strict=True)
    views = {(name, *index): array[(*box, ...)] for index, box in places}
    return da.Array(views, name, blocks, meta=np.empty((0,) * array.ndim, array.dtype))


def map_elements(function: Callable[[Any], NDArray[Any]], array: Any, dtype: np.dtype[Any]) -> Any:
    """Apply a function to a NumPy array now, or to each block of a dask array later."""
    if not isinstance(array, da.Array):
        return function(array)
    meta = np.empty((0,) * array.ndim, dtype)
    return array.map_blocks(function, meta=meta, name=f"hslab-pack-{uuid.uuid4().hex}")


def _encode(
    store: SpillStore,
    destination: OutputDataset,
    subject: str,
    corner: tuple[int, ...],
    shape: tuple[int, ...],
    block: NDArray[Any],
) -> BlockRef:
    if block.shape != shape:
        raise ValueError(f"{subject}: a block has the shape {block.shape}, where the dask array says {shape}")
    return store.put(_piece(destination, corner, block))


def _piece(destination: OutputDataset, corner: tuple[int, ...], block: NDArray[Any]) -> Piece:
    name, _, dtype, chunks, filters, fill = destination
    if chunks is None or fill is None or encode_fallback_reason(filters) or np.mod(corner, chunks).any():
        return Values(name, corner, np.require(block, requirements="C"))
    rows, data = encode_chunks(block, chunks, dtype, filters, fill)
    counts = [-(-size // length) for size, length in zip(block.shape, chunks, strict=True)]
    corners = np.column_stack(np.unravel_index(rows[:, 0], counts)) * chunks + corner
    return Chunks(name, corners, rows[:, 1:], data)
