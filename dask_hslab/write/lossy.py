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
from .writer import Chunks


def spared_chunks(destination: OutputDataset, corner: tuple[int, ...], block: NDArray[Any]) -> Chunks | None:
    """Return the chunks of a block of whole chunks, or None if HDF5 can safely filter them all."""
    name, shape, dtype, chunks, filters, fill, lossy, *_ = destination
    assert chunks and fill and lossy
    delicate = np.isin(block, lossy.placeholders) | ~np.isfinite(block)
    padding = np.frombuffer(fill, dtype)[0]
    by_hdf5 = encode_fallback_reason(filters) is not None
    if filters[0].id == SCALE_OFFSET:  # it knows the dataset's fill value, but takes floats near it for that
        near = 10.0 ** -filters[0].parameters[1] if dtype.kind == "f" and padding else 0
        delicate = (delicate | (np.abs(block - np.float64(padding)) < near)) & (block != padding)
        padding = 0
    low = high = block
    for axis, (start, size, length) in enumerate(zip(corner, block.shape, chunks, strict=True)):
        firsts = np.arange(0, size, length)
        delicate = np.logical_or.reduceat(delicate, firsts, axis)
        low, high = np.minimum.reduceat(low, firsts, axis), np.maximum.reduceat(high, firsts, axis)
        if start + size == shape[axis] and size % length and (lossy.can_grow[axis] or (by_hdf5 and padding)):
            np.moveaxis(delicate, axis, 0)[-1] = True
    if filters[0].id == SCALE_OFFSET and dtype.kind != "f":  # it wraps what its bits cannot hold
        delicate |= high.astype(float) - low >= 2 ** filters[0].parameters[1] - 1
    if by_hdf5 and not delicate.any():
        return None
    places, data = [], []
    rows: list[tuple[int, int, int]] = []
    for index in np.ndindex(delicate.shape):
        part = block[
            tuple(slice(n * length, (n + 1) * length) for n, length in zip(index, chunks, strict=True))
        ]
        if by_hdf5 or delicate[index]:
            mask, (_, stored) = 2 ** len(filters) - 1, encode_chunks(part, chunks, dtype, (), fill)
            size = stored.size
        else:
            ((_, _, size, mask),), stored = encode_chunks(part, chunks, dtype, filters, bytes(dtype.itemsize))
        places.append(np.multiply(index, chunks) + corner)
        rows.append((rows[-1][0] + rows[-1][1] if rows else 0, size, mask))
        data.append(stored[:size])
    return Chunks(name, np.array(places, np.int64), np.array(rows, np.int64), np.concatenate(data))
