from cpython.ref cimport PyObject
from libc.stdint cimport int64_t, uint8_t, uint32_t

from ._common cimport Fault, Scratch


cdef enum:
    MOST_FILTERS = 32


cdef struct Chunk:
    const uint8_t* data
    int64_t size
    bint shuffled


cdef struct Stage:
    PyObject* codec  # NULL for the two filters below
    int64_t shuffle_size
    bint checksum


cdef class Pipeline:
    cdef tuple owned
    cdef Stage[MOST_FILTERS] stages
    cdef int count
    cdef int64_t chunk_bytes, itemsize
    cdef Scratch[2] scratch
    cdef Scratch padded

    cdef bint is_raw(self, uint32_t skipped) noexcept nogil
    cdef Fault undo(self, Chunk* chunk, uint32_t skipped, uint8_t* destination) noexcept nogil
    cdef Fault pad(self, Chunk* chunk) noexcept nogil
    cdef int64_t largest_encoded(self) noexcept nogil
    cdef int64_t apply(self, const uint8_t* data, uint8_t* destination, uint32_t* skipped) noexcept nogil
