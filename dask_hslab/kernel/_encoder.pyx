# cython: cdivision=True
# (cdivision: every divisor is checked to be positive, and no dividend is negative.)
"""The loop over the chunks of a block that is written: gather, apply the filters. It runs without the GIL."""

import math

import numpy as np

from libc.stdint cimport int64_t, uint8_t, uint32_t
from libc.stdlib cimport free
from libc.string cimport memcpy

from ._common cimport NO_MEMORY, Scratch, hs_copy, hs_swap, reserve
from ._pipeline cimport Pipeline

cdef enum:
    MOST_AXES = 64  # NumPy's limit


cdef struct Axis:
    int64_t length, step, out_step  # the steps are in bytes


cdef void copy_region(
    uint8_t* out, const uint8_t* data, const Axis* axes, int rank, int64_t itemsize
) noexcept nogil:
    cdef int64_t i
    if rank == 1:
        hs_copy(out, axes.out_step, data, axes.step, axes.length, itemsize)
        return
    for i in range(axes.length):
        copy_region(out + i * axes.out_step, data + i * axes.step, axes + 1, rank - 1, itemsize)


cdef int append_axis(Axis* axes, int rank, Axis axis) noexcept nogil:
    """Add an inner axis, as a part of the last one if the steps allow. Return the new rank."""
    cdef Axis* last = &axes[rank - 1]
    if axis.length == 1:
        return rank
    if last.length == 1 or (
        last.step == axis.length * axis.step and last.out_step == axis.length * axis.out_step
    ):
        last[0] = Axis(last.length * axis.length, axis.step, axis.out_step)
        return rank
    axes[rank] = axis
    return rank + 1


cdef void repeat(uint8_t* out, int64_t size, const uint8_t* element, int64_t itemsize) noexcept nogil:
    cdef int64_t done = itemsize
    memcpy(out, element, itemsize)
    while done < size:
        memcpy(out + done, out, min(done, size - done))
        done *= 2


cdef class Gatherer:
    """Cuts an array into chunks, in C order, and reverses each `swap_size` bytes if that is not 0."""

    cdef object owned
    cdef const uint8_t* start
    cdef const uint8_t* fill
    cdef Axis[MOST_AXES] axes
    cdef int64_t[MOST_AXES] chunk_shape, grid
    cdef int rank
    cdef int64_t itemsize, swap_size, chunk_bytes, chunk_count
    cdef Scratch scratch

    def __cinit__(self, block, chunk_shape, int64_t swap_size, bytes fill not None):
        if not isinstance(block, np.ndarray) or block.dtype.hasobject:
            raise TypeError("only a NumPy array of plain values can be cut into chunks")
        if len(chunk_shape) != block.ndim or min(chunk_shape, default=1) < 1:
            raise ValueError(f"a block of shape {block.shape} cannot have chunks of shape {chunk_shape}")
        if not 0 < len(fill) == block.itemsize or swap_size < 0 or swap_size and len(fill) % swap_size:
            raise ValueError("the fill value or the byte order does not fit the elements")
        if math.prod(chunk_shape) * block.itemsize >= 1LL << 61:
            raise ValueError("an impossible chunk size")
        self.owned = block, fill
        self.start, self.fill = <const uint8_t*><size_t>block.ctypes.data, fill
        self.rank, self.itemsize, self.swap_size = block.ndim, block.itemsize, swap_size
        self.chunk_bytes, self.chunk_count = self.itemsize, 1
        for axis in reversed(range(self.rank)):
            self.axes[axis] = Axis(block.shape[axis], block.strides[axis], self.chunk_bytes)
            self.chunk_shape[axis] = chunk_shape[axis]
            self.grid[axis] = (self.axes[axis].length + self.chunk_shape[axis] - 1) // self.chunk_shape[axis]
            self.chunk_bytes *= self.chunk_shape[axis]
            self.chunk_count *= self.grid[axis]

    def __dealloc__(self):
        free(self.scratch.data)

    cdef const uint8_t* chunk(self, int64_t position, uint8_t* out) noexcept nogil:
        """Return a chunk's bytes: where they lie in the array if they can, and else copied to `out`."""
        cdef Axis[MOST_AXES] region
        cdef Axis along
        cdef const uint8_t* corner = self.start
        cdef int64_t size = self.itemsize, chunks_behind = self.chunk_count, first
        cdef int rank = 1, axis
        region[0] = Axis(1, self.itemsize, self.itemsize)
        for axis in range(self.rank):
            along = self.axes[axis]
            chunks_behind //= self.grid[axis]
            first = position // chunks_behind % self.grid[axis] * self.chunk_shape[axis]
            corner += first * along.step
            along.length = min(self.chunk_shape[axis], along.length - first)
            size *= along.length
            rank = append_axis(region, rank, along)

        cdef bint whole = size == self.chunk_bytes
        if whole and rank == 1 and region[0].step == self.itemsize and not self.swap_size:
            return corner
        if not whole:
            repeat(out, self.chunk_bytes, self.fill, self.itemsize)
            if self.swap_size:  # the swap below restores it
                hs_swap(out, self.chunk_bytes // self.swap_size, self.swap_size)
        copy_region(out, corner, region, rank, self.itemsize)
        if self.swap_size:
            hs_swap(out, self.chunk_bytes // self.swap_size, self.swap_size)
        return out


def encode_block(Gatherer gatherer not None, Pipeline pipeline not None):
    """Return the table of all chunks (position, offset, size and filter mask) and their stored bytes."""
    if pipeline.chunk_bytes != gatherer.chunk_bytes:
        raise ValueError("the pipeline and the block are for different chunks")
    table = np.empty((gatherer.chunk_count, 4), np.int64)
    # Pages that are never written cost nothing, and are given back below.
    stored = np.empty(len(table) * <object>pipeline.largest_encoded(), np.uint8)
    if gatherer.chunk_count == 0:
        return table, stored
    if pipeline.count and reserve(&gatherer.scratch, gatherer.chunk_bytes) == NULL:
        raise MemoryError("no memory to encode a chunk")

    cdef int64_t[:, ::1] rows = table
    cdef uint8_t* out = <uint8_t*><size_t>stored.ctypes.data
    cdef const uint8_t* chunk
    cdef int64_t position, used = 0, size = 0
    cdef uint32_t skipped
    with nogil:
        for position in range(gatherer.chunk_count):
            chunk = gatherer.chunk(position, gatherer.scratch.data if pipeline.count else out + used)
            size = pipeline.apply(chunk, out + used, &skipped)
            if size < 0:
                break
            rows[position, 0], rows[position, 1] = position, used
            rows[position, 2], rows[position, 3] = size, skipped
            used += size
    if size == NO_MEMORY:
        raise MemoryError("no memory to encode a chunk")
    if size < 0:
        raise ValueError("a compression library failed on a chunk")
    stored.resize(used, refcheck=False)
    return table, stored
