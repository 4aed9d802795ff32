"""From a block of values to the stored bytes of its chunks."""

from __future__ import annotations

import itertools
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..manifest.dataset import Filter
from ._deflate import Deflate
from ._encoder import Gatherer, encode_block
from ._pipeline import Pipeline, Shuffled
from .filters import FILTERS, Stage, filter_fallback_reason, left_to_hdf5, make_stage
from .transfer import swap_unit


def encode_fallback_reason(filters: tuple[Filter, ...]) -> str | None:
    """Return why the kernel cannot apply these filters in this process, if so."""
    if fallback_reason := filter_fallback_reason(filters):
        return fallback_reason
    for used in filters:
        encodes = FILTERS[used.id].encodes
        if encodes is not None and not encodes(used.parameters):
            return left_to_hdf5(used)
    return None


def encode_chunks(
    block: NDArray[Any],
    chunk_shape: tuple[int, ...],
    stored_dtype: np.dtype[Any],
    filters: tuple[Filter, ...],
    fill: bytes,
) -> tuple[NDArray[np.int64], NDArray[np.uint8]]:
    """Encode the chunks of a block that begins on a chunk's corner. `fill` pads those at its edges.

    Return a table and the stored bytes. A row holds a chunk's position in C order, its offset in those
    bytes, its size and its filter mask. Without filters, the bytes may be a view of the block.
    """
    if fallback_reason := encode_fallback_reason(filters):
        raise ValueError(fallback_reason)
    block, swap_size = _in_stored_layout(np.asarray(block), stored_dtype)
    chunk_shape = tuple(map(int, chunk_shape))
    gatherer = Gatherer(block, chunk_shape, swap_size, fill)
    chunk_bytes = math.prod(chunk_shape) * stored_dtype.itemsize
    if filters or swap_size or not _is_run_of_chunks(block, chunk_shape):
        pipeline = Pipeline(_stages(filters), chunk_bytes, stored_dtype.itemsize)
        return encode_block(gatherer, pipeline)
    return _as_it_lies(block, chunk_bytes)


def _as_it_lies(block: NDArray[Any], chunk_bytes: int) -> tuple[NDArray[np.int64], NDArray[np.uint8]]:
    """Return the table and the bytes of a block whose memory already holds its stored chunks."""
    positions = np.arange(block.nbytes // chunk_bytes, dtype=np.int64)
    offsets = positions * chunk_bytes
    sizes = np.full_like(positions, chunk_bytes)
    filter_masks = np.zeros_like(positions)
    rows = np.column_stack([positions, offsets, sizes, filter_masks])
    return rows, block.reshape(-1).view(np.uint8)


def _stages(filters: tuple[Filter, ...]) -> list[Stage]:
    stages = [make_stage(used) for used in filters]
    for before, stage in itertools.pairwise(stages):
        if isinstance(before, Shuffled) and isinstance(stage, Deflate):
            stage.follows_shuffle = True
    return stages


def _in_stored_layout(block: NDArray[Any], stored_dtype: np.dtype[Any]) -> tuple[NDArray[Any], int]:
    """Return the block with the stored type's fields, and the size of the units to reverse, or 0."""
    if block.dtype == stored_dtype:
        return block, 0
    if not np.can_cast(block.dtype, stored_dtype, "equiv"):
        raise TypeError(f"values of type {block.dtype} cannot be stored unconverted as {stored_dtype}")
    if stored_dtype.names is None:
        return block, swap_unit(stored_dtype)
    records = np.zeros(block.shape, stored_dtype)  # zeros, since the gaps between fields reach the file
    records[...] = block
    return records, 0


def _is_run_of_chunks(block: NDArray[Any], chunk_shape: tuple[int, ...]) -> bool:
    """Tell whether the block's memory holds whole chunks one after another, and little else."""
    if not block.flags.c_contiguous:
        return False
    # A view would keep all of a larger array in memory.
    if isinstance(block.base, np.ndarray) and block.base.nbytes > 2 * block.nbytes:
        return False
    for axis, length in enumerate(chunk_shape):
        if length > 1:
            later_axes_are_whole = block.shape[axis + 1 :] == chunk_shape[axis + 1 :]
            return later_axes_are_whole and block.shape[axis] % length == 0
    return True
