# cython: cdivision=True
# (cdivision: chunk lengths are checked to be positive.)
"""Listing a dataset's chunks with a C callback; h5py's `chunk_iter` builds Python objects for each."""

from cpython.bytes cimport PyBytes_FromStringAndSize
from libc.stdint cimport INT64_MAX, int64_t, uint64_t
from libc.stdlib cimport free, realloc

cdef enum:
    MOST_AXES = 32  # HDF5's limit

ctypedef int (*Visit)(const uint64_t*, unsigned, uint64_t, uint64_t, void*) noexcept nogil
ctypedef int (*ChunkIter)(int64_t, int64_t, Visit, void*) noexcept nogil


cdef extern from "Python.h":
    # Declared so that Cython raises whatever is pending.
    void* raise_pending "PyErr_Occurred"() except *


cdef struct Listing:
    int rank
    uint64_t[MOST_AXES] chunk_shape
    uint64_t[MOST_AXES] grid
    int64_t* rows
    int64_t count, capacity, most


cdef int visit(
    const uint64_t* corner, unsigned skipped, uint64_t address, uint64_t size, void* context
) noexcept nogil:
    cdef Listing* listing = <Listing*>context
    cdef uint64_t number = 0, chunk
    cdef int64_t* row
    cdef int axis
    for axis in range(listing.rank):
        chunk = corner[axis] // listing.chunk_shape[axis]
        if chunk >= listing.grid[axis]:
            return 0
        number = number * listing.grid[axis] + chunk
    if listing.count == listing.most:
        return -1
    if listing.count == listing.capacity:
        listing.capacity = 2 * listing.capacity + 64
        row = <int64_t*>realloc(listing.rows, listing.capacity * 4 * sizeof(int64_t))
        if row == NULL:
            return -1
        listing.rows = row
    row = listing.rows + 4 * listing.count
    row[0], row[3] = number, skipped
    row[1], row[2] = min(address, <uint64_t>INT64_MAX), min(size, <uint64_t>INT64_MAX)
    listing.count += 1
    return 0


def list_chunks(size_t chunk_iter, int64_t dataset, chunk_shape, grid, int64_t most):
    """Return rows of four int64 (number, address, size, filter mask), or None if HDF5 cannot list them.

    `chunk_iter` is the address of H5Dchunk_iter. The caller holds h5py's lock.
    """
    cdef Listing listing
    cdef int status
    if not 0 < len(chunk_shape) == len(grid) <= MOST_AXES or min(chunk_shape) < 1:
        raise ValueError("impossible chunk shape")
    listing.rank, listing.rows, listing.count, listing.capacity = len(grid), NULL, 0, 0
    listing.most = most
    for axis in range(listing.rank):
        listing.chunk_shape[axis], listing.grid[axis] = chunk_shape[axis], grid[axis]
    try:
        with nogil:
            status = (<ChunkIter>chunk_iter)(dataset, 0, visit, &listing)
        # A file object that fails under HDF5 leaves its exception set.
        raise_pending()
        if status < 0:
            return None
        return PyBytes_FromStringAndSize(<char*>listing.rows, listing.count * 4 * sizeof(int64_t))
    finally:
        free(listing.rows)
