"""Sparing the chunks that a lossy filter would spoil. HDF5 lets each chunk skip its filters.

Such a filter changes a fill value, and loses the digits of its neighbours to it. NaN can spoil a whole chunk.
A chunk that an append has yet to fill would pass through it again, and lose more each time.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..kernel.encoding import encode_chunks, encode_fallback_reason
from .layouts import SCALE_OFFSET, OutputDataset
from .writer import EncodedChunks


def spared_chunks(
    destination: OutputDataset, corner: tuple[int, ...], block: NDArray[Any]
) -> EncodedChunks | None:
    """Return the chunks of a block of whole chunks, or None if HDF5 can safely filter them all."""
    dtype, fill = destination.dtype, destination.fill
    chunks, filters = destination.chunks, destination.filters
    assert chunks and fill
    by_hdf5 = encode_fallback_reason(filters) is not None
    delicate = _delicate_chunks(destination, corner, block, by_hdf5)
    if by_hdf5 and not delicate.any():
        return None
    places, rows, data = [], [], []
    offset = 0
    for index in np.ndindex(delicate.shape):
        starts = np.multiply(index, chunks)
        part = block[tuple(map(slice, starts, starts + chunks))]
        if by_hdf5 or delicate[index]:
            _, stored = encode_chunks(part, chunks, dtype, (), fill)
            size = stored.size
            mask = 2 ** len(filters) - 1  # a bit for each filter that is skipped
        else:
            table, stored = encode_chunks(part, chunks, dtype, filters, bytes(dtype.itemsize))
            _, _, size, mask = table[0]
        places.append(starts + corner)
        rows.append((offset, size, mask))
        data.append(stored[:size])
        offset += size
    return EncodedChunks(
        destination.name, np.array(places, np.int64), np.array(rows, np.int64), np.concatenate(data)
    )


def _delicate_chunks(
    destination: OutputDataset, corner: tuple[int, ...], block: NDArray[Any], by_hdf5: bool
) -> NDArray[np.bool]:
    """Tell for each chunk of a block whether the filter would spoil it."""
    dtype, chunks, lossy = destination.dtype, destination.chunks, destination.lossy
    assert chunks and destination.fill and lossy
    first_filter = destination.filters[0]
    delicate: NDArray[np.bool] = np.isin(block, lossy.placeholders) | ~np.isfinite(block)
    padding = np.frombuffer(destination.fill, dtype)[0]
    if first_filter.id == SCALE_OFFSET:
        # It knows the dataset's fill value, but takes floats near it for that.
        near = 10.0 ** -first_filter.parameters[1] if dtype.kind == "f" and padding else 0
        is_near_fill = np.abs(block - np.float64(padding)) < near
        delicate = (delicate | is_near_fill) & (block != padding)
        padding = 0
    low = high = block
    for axis, (start, size, length) in enumerate(zip(corner, block.shape, chunks, strict=True)):
        firsts = np.arange(0, size, length)
        delicate = np.logical_or.reduceat(delicate, firsts, axis)
        low = np.minimum.reduceat(low, firsts, axis)
        high = np.maximum.reduceat(high, firsts, axis)
        ends_within_chunk = start + size == destination.shape[axis] and size % length
        if ends_within_chunk and (lossy.can_grow[axis] or (by_hdf5 and padding)):
            np.moveaxis(delicate, axis, 0)[-1] = True
    if first_filter.id == SCALE_OFFSET and dtype.kind != "f":  # it wraps what its bits cannot hold
        delicate |= high.astype(float) - low >= 2 ** first_filter.parameters[1] - 1
    return delicate
