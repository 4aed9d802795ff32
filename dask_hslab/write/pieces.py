"""From an array to the tasks that encode it, each a block of whole storage chunks.

dask's arrays are imported only for those who bring one, since that takes longer than many a copy.
"""

from __future__ import annotations

import math
import uuid
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from dask.base import is_dask_collection
from dask.highlevelgraph import HighLevelGraph
from numpy.typing import NDArray

from ..cf.packing import Packing
from ..hints import Settings
from ..kernel.encoding import encode_chunks, encode_fallback_reason
from ..read.threads import core_count
from ..read.view import View
from .aligning import Blocks, aligned_blocks, held_in_memory, largest, merged_blocks, times_touched
from .budget import block_limit, check_chunk_fits
from .layouts import OutputDataset
from .lossy import spared_chunks
from .passthrough import is_stored_alike, unchanged_chunks
from .rechunking import BlockedArray, Box, Tasks, element_size, rechunked, shape_of, spilled_block_size
from .spill import BlockRef, SpillStore
from .writer import EncodedChunks, Piece, PlainValues

if TYPE_CHECKING:
    import dask.array as da

_SMALLEST_BLOCK = 2**20
_LARGEST_SPLIT = 8 * 2**20  # small enough for the allocator to use its memory again
_SMALL = 64 * 2**10  # bytes that are encoded sooner than a task starts
_BLOCKS_A_CORE = 4
_MOST_READS = 2  # of a source's chunks, before spilling them is cheaper
_BLOCKS_ASTRIDE = 3  # that a block touches when its borders move along one axis


class Content(NamedTuple):
    """An array, and the dataset whose end it fills. The chunks of a `View` may pass still compressed.

    If it starts in the middle of a chunk along `axis`, `head` may hold that chunk's old rows.
    """

    destination: OutputDataset
    array: da.Array | NDArray[Any] | View
    packing: Packing
    axis: int = 0
    head: da.Array | None = None


def encoding_tasks(contents: Sequence[Content], store: SpillStore, settings: Settings) -> Tasks:
    small, parts = [], []
    for content in _to_encode(contents, settings):
        if _is_small(content):
            small.append(content)
        else:
            parts.append(_tasks_of_blocks(content, store, settings))
    if small:
        parts.append(_tasks_of_small_arrays(small, store))
    weights = {key: size for tasks in parts for key, size in tasks.weights.items()}
    return Tasks(HighLevelGraph.merge(*(tasks.graph for tasks in parts)), weights)


def pieces_if_few(contents: Sequence[Content], settings: Settings) -> list[Piece] | None:
    """Encode at once what would make one task, and else return None."""
    if not all(map(_is_small, contents)) or weight_of(contents) > _SMALLEST_BLOCK:
        return None
    return list(map(_whole_piece, _to_encode(contents, settings)))


def _to_encode(contents: Sequence[Content], settings: Settings) -> Iterator[Content]:
    for content in contents:
        destination = content.destination
        if 0 in content.array.shape:
            continue
        if destination.chunks:
            chunk_bytes = math.prod(destination.chunks) * destination.dtype.itemsize
            check_chunk_fits(content.packing.subject, chunk_bytes, settings)
        yield _knowing_both_types(content)


def _is_small(content: Content) -> bool:
    return isinstance(content.array, np.ndarray) and content.head is None and weight_of([content]) <= _SMALL


def _knowing_both_types(content: Content) -> Content:
    """Tell the encoder what the dtypes alone do not: the bits that are stored, and the members of enums."""
    packing = replace(content.packing, narrow=content.destination.narrow)
    if packing.given_dtype is None:
        packing = replace(packing, given_dtype=content.array.dtype)
    return content._replace(packing=packing)


def weight_of(contents: Sequence[Content]) -> int:
    """Return the bytes that progress is counted in."""
    return sum(math.prod(content.array.shape) * content.destination.dtype.itemsize for content in contents)


def _tasks_of_small_arrays(contents: Sequence[Content], store: SpillStore) -> Tasks:
    """Return tasks that each encode several arrays whole."""
    batches: list[list[Content]] = []
    sizes: list[int] = []
    for content in contents:
        if not batches or sizes[-1] >= _SMALLEST_BLOCK:
            batches.append([])
            sizes.append(0)
        batches[-1].append(content)
        sizes[-1] += weight_of([content])
    name = f"hslab-encode-{uuid.uuid4().hex}"
    tasks: dict[Any, Any] = {}
    for number, batch in enumerate(batches):
        tasks[name, number] = (partial(_encode_whole, store, batch),)
    return Tasks(HighLevelGraph({name: tasks}, {name: set()}), dict(zip(tasks, sizes, strict=True)))


def _encode_whole(store: SpillStore, contents: Sequence[Content]) -> BlockRef:
    return store.put(*map(_whole_piece, contents))


def _whole_piece(content: Content) -> Piece:
    destination = content.destination
    block = content.packing.pack(content.array)
    corner = tuple(whole - size for whole, size in zip(destination.shape, block.shape, strict=True))
    return _piece(destination, corner, block)


def _tasks_of_blocks(content: Content, store: SpillStore, settings: Settings) -> Tasks:
    destination, given = content.destination, content.array
    if isinstance(given, View) and given.shape == destination.shape:
        array, blocks = _from_view(content, given, store, settings)
    else:
        array, blocks = _from_dask(content, store, settings)
    milestones: dict[Any, int] = {}
    if blocks != array.blocks:
        array, milestones = rechunked(array, blocks, store, settings)
    start = tuple(whole - sum(sizes) for whole, sizes in zip(destination.shape, blocks, strict=True))
    graph, weights = array.map("encode", partial(_encode, store, destination, start), settings)
    if milestones:  # spilling is half of the work
        total = sum(weights.values())
        weights = {key: size // 2 for key, size in (milestones | weights).items()}
        weights[next(reversed(weights))] += total - sum(weights.values())
    return Tasks(graph, weights)


def _from_view(
    content: Content, view: View, store: SpillStore, settings: Settings
) -> tuple[BlockedArray, Blocks]:
    """Return the view in the blocks to read, and the blocks to write. Where they differ, it is spilled."""
    destination, leaves = content.destination, view.source.leaves
    for leaf in leaves:
        if leaf.filters:
            check_chunk_fits(leaf.where, math.prod(leaf.effective_chunks) * leaf.stored_itemsize, settings)
    chunks = destination.chunks or (1,) * len(view.shape)
    itemsize = element_size(destination.dtype)
    most = max(min(settings.block_size, block_limit(settings)), 1)
    blocks = aligned_blocks(view.blocks(f"{most}B"), chunks, most // itemsize)
    fetch = partial(_read, content.packing, destination)
    may_pass = content.packing.keeps(view.dtype)
    if may_pass and any(is_stored_alike(leaf, destination) for leaf in leaves):
        if view.shape != view.source.shape:
            blocks = tuple(map(_with_partial_chunk_apart, blocks, chunks))
        fetch = partial(_pass_or_read, content.packing, destination)
    name = f"hslab-view-{uuid.uuid4().hex}"
    graph = HighLevelGraph({name: {name: view}}, {name: set()})
    array = BlockedArray(blocks, destination.dtype, graph, name, fetch)
    if times_touched(view.blocks("1B"), blocks) <= _MOST_READS:
        return array, blocks
    if not store.is_shared():
        return _from_dask(content, store, settings)
    most = max(spilled_block_size(math.prod(view.shape) * itemsize, settings), 1)
    array = replace(array, blocks=view.blocks(f"{most}B"), fetch=partial(_read, content.packing, destination))
    return array, _spilled_blocks(view.shape, chunks, itemsize, most)


def _with_partial_chunk_apart(sizes: tuple[int, ...], length: int) -> tuple[int, ...]:
    """A chunk that the selection cuts has to be encoded again, and so would all else in its block."""
    *others, last = sizes
    rest = last % length
    parts = [size for size in (last - rest, rest) if size]
    return (*others, *parts)


def _read(packing: Packing, destination: OutputDataset, box: Box, view: View) -> NDArray[Any]:
    return packing.pack(view.index(box).read_block())


def _pass_or_read(packing: Packing, destination: OutputDataset, box: Box, view: View) -> Any:
    chunks = unchanged_chunks(view.index(box), destination, [span.start for span in box])
    if chunks is not None and (destination.shows_fill or len(chunks.corners) == _chunks_in(box, destination)):
        return chunks
    return _read(packing, destination, box, view)


def _chunks_in(box: Box, destination: OutputDataset) -> int:
    lengths = destination.chunks or ()
    return math.prod(-(-size // length) for size, length in zip(shape_of(box), lengths, strict=True))


def _spilled_blocks(shape: tuple[int, ...], chunks: tuple[int, ...], itemsize: int, most: int) -> Blocks:
    share = max(math.prod(shape) * itemsize // (_BLOCKS_A_CORE * core_count()), _SMALLEST_BLOCK)
    return aligned_blocks([(size,) for size in shape], chunks, min(share, most) // itemsize)


def _from_dask(content: Content, store: SpillStore, settings: Settings) -> tuple[BlockedArray, Blocks]:
    """Like `_from_view`. dask moves the borders of blocks, where that holds few of them at a time."""
    import dask.array as da

    from ..read.graph import to_dask

    destination, array = content.destination, content.array
    if isinstance(array, View):
        array = to_dask(array, "auto")
    chunks = destination.chunks or (1,) * array.ndim
    itemsize = max(destination.dtype.itemsize, array.dtype.itemsize, 1)
    block_size = min(settings.block_size, block_limit(settings))
    share = array.size * itemsize // (_BLOCKS_A_CORE * core_count())
    split_size = min(max(share, _SMALLEST_BLOCK), _LARGEST_SPLIT, block_size)
    most = max(split_size // itemsize, 1)  # elements in a block
    in_memory = not isinstance(array, da.Array)
    if not isinstance(array, da.Array):
        array = _in_blocks(array, aligned_blocks([(size,) for size in array.shape], chunks, most))
    elif array.npartitions >= core_count() or not destination.chunks:
        most = max(block_size // itemsize, largest(array.chunks))
    stored: da.Array = map_elements(content.packing.pack, array, destination.dtype)
    if content.head is not None:
        stored = da.concatenate([content.head, stored], content.axis)
    blocks = stored.chunks
    if destination.chunks:
        blocks = _aligned_to_end(destination, blocks, partial(aligned_blocks, chunks=chunks, most=most))
        itemsize = element_size(destination.dtype)
        room = max(2 * block_limit(settings) // itemsize, _BLOCKS_ASTRIDE * largest(stored.chunks))
        if in_memory or held_in_memory(stored.chunks, blocks) <= room or not store.is_shared():
            stored = stored.rechunk(blocks, method="tasks")
        else:
            stored, blocks = _for_spilling(destination, stored, blocks, settings)
    fetch = partial(_checked, content.packing.subject)
    blocked = BlockedArray(
        stored.chunks, destination.dtype, stored.dask, stored.name, fetch, task_per_block=True
    )
    return blocked, blocks


def _for_spilling(
    destination: OutputDataset, stored: da.Array, blocks: Blocks, settings: Settings
) -> tuple[da.Array, Blocks]:
    """Return the array in blocks that are large enough to spill, and the blocks to write."""
    itemsize = element_size(destination.dtype)
    most_bytes = spilled_block_size(stored.size * itemsize, settings)

    def align(given: Blocks) -> Blocks:
        shape = tuple(map(sum, given))
        return _spilled_blocks(shape, destination.chunks or (), itemsize, most_bytes)

    blocks = _aligned_to_end(destination, blocks, align)
    merged = merged_blocks(stored.chunks, blocks, most_bytes // itemsize)
    return stored.rechunk(merged, method="tasks"), blocks


def _aligned_to_end(destination: OutputDataset, blocks: Blocks, align: Callable[[Blocks], Blocks]) -> Blocks:
    """Align blocks that fill a dataset's end. Their first chunk may have rows that are not written again."""
    axes = zip(destination.shape, blocks, destination.chunks or (), strict=True)
    gaps = [(whole - sum(sizes)) % length for whole, sizes, length in axes]
    blocks = align(tuple((sizes[0] + gap, *sizes[1:]) for sizes, gap in zip(blocks, gaps, strict=True)))
    return tuple((sizes[0] - gap, *sizes[1:]) for sizes, gap in zip(blocks, gaps, strict=True))


def _in_blocks(array: NDArray[Any], blocks: Blocks) -> da.Array:
    """Unlike `da.from_array`, this neither copies nor hashes the array."""
    from dask.array.core import Array, slices_from_chunks

    name = f"hslab-array-{uuid.uuid4().hex}"
    places = zip(np.ndindex(*map(len, blocks)), slices_from_chunks(blocks), strict=True)
    views = {(name, *index): array[(*box, ...)] for index, box in places}
    return Array(views, name, blocks, meta=np.empty((0,) * array.ndim, array.dtype))


def map_elements(function: Callable[[Any], NDArray[Any]], array: Any, dtype: np.dtype[Any]) -> Any:
    """Apply a function to a NumPy array now, or to each block of a dask array later."""
    if not is_dask_collection(array):
        return function(array)
    meta = np.empty((0,) * array.ndim, dtype)
    return array.map_blocks(function, meta=meta, name=f"hslab-pack-{uuid.uuid4().hex}")


def _checked(subject: str, box: Box, block: NDArray[Any]) -> NDArray[Any]:
    if block.shape != shape_of(box):
        raise ValueError(
            f"{subject}: a block has the shape {block.shape}, where the dask array says {shape_of(box)}"
        )
    return block


def _encode(
    store: SpillStore,
    destination: OutputDataset,
    start: tuple[int, ...],
    box: Box,
    block: NDArray[Any] | EncodedChunks,
) -> BlockRef:
    corner = tuple(first + span.start for first, span in zip(start, box, strict=True))
    if isinstance(block, EncodedChunks):
        return store.put(block)
    return store.put(_piece(destination, corner, block))


def _piece(destination: OutputDataset, corner: tuple[int, ...], block: NDArray[Any]) -> Piece:
    """Encode a block, or leave that to HDF5 if it starts within a chunk or has a filter that we lack."""
    name, chunks = destination.name, destination.chunks
    filters, fill = destination.filters, destination.fill
    if destination.lossy and not np.mod(corner, chunks or 1).any():
        spared = spared_chunks(destination, corner, block)
        if spared is not None:
            return spared
    if chunks is None or fill is None or encode_fallback_reason(filters) or np.mod(corner, chunks).any():
        return PlainValues(name, corner, np.require(block, requirements="C"))
    rows, data = encode_chunks(block, chunks, destination.dtype, filters, fill)
    counts = [-(-size // length) for size, length in zip(block.shape, chunks, strict=True)]
    corners = np.column_stack(np.unravel_index(rows[:, 0], counts)) * chunks + corner
    return EncodedChunks(name, corners, rows[:, 1:], data)
