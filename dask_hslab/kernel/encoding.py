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
from .filters import FILTERS, Stage, filter_fallback_reason, filter_name, make_stage


def encode_fallback_reason(filters: tuple[Filter, ...]) -> str | None:
    """Return why the kernel cannot apply these filters in this process, if so."""
    if fallback_reason := filter_fallback_reason(filters):
        return fallback_reason
    for used in filters:
        if not FILTERS[used.id].encodes(used.parameters):
            return f"the {filter_name(used)} filter, as it is set up here, is left to HDF5"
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
        return encode_block(gatherer, Pipeline(_stages(filters), chunk_bytes, stored_dtype.itemsize))

    rows = np.zeros((block.nbytes // chunk_bytes, 4), np.int64)
    rows[:, 0] = np.arange(len(rows))
    rows[:, 1] = rows[:, 0] * chunk_bytes
    rows[:, 2] = chunk_bytes
    return rows, block.reshape(-1).view(np.uint8)


def _stages(filters: tuple[Filter, ...]) -> list[Stage]:
    stages = list(map(make_stage, filters))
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
        return block, stored_dtype.itemsize // (2 if stored_dtype.kind == "c" else 1)
    records = np.zeros(block.shape, stored_dtype)  # zeros, since the gaps between fields reach the file
    records[...] = block
    return records, 0


def _is_run_of_chunks(block: NDArray[Any], chunk_shape: tuple[int, ...]) -> bool:
    """Tell whether the block's memory holds whole chunks one after another, and little else."""
    owner = block.base if isinstance(block.base, np.ndarray) else block
    if not block.flags.c_contiguous or owner.nbytes > 2 * block.nbytes:
        return False
    first = next((axis for axis, length in enumerate(chunk_shape) if length > 1), block.ndim)
    if first == block.ndim:
        return True
    whole_behind = block.shape[first + 1 :] == chunk_shape[first + 1 :]
    return whole_behind and block.shape[first] % chunk_shape[first] == 0
