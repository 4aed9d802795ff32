from libc.stdint cimport int64_t, uint8_t


cdef extern from "encoding.h" nogil:
    ctypedef struct hs_encoding:
        uint8_t[32] tests
        int has_placeholders, nan_is_missing, scales
        double factor, offset

    ctypedef void (*hs_unpack_loop)(uint8_t*, const uint8_t*, int64_t, const hs_encoding*) noexcept nogil


# Byte b of element i is at start[i * step + b * plane_step]. In a shuffled chunk, plane_step is not 1.
cdef struct Elements:
    const uint8_t* start
    int64_t step, plane_step, count


cdef struct Field:
    int64_t offset, out_offset, size, swap_size, string_length


cdef class Unpacker:
    cdef readonly object stored, dtype
    cdef int64_t stored_size, out_size
    cdef hs_encoding encoding
    cdef hs_unpack_loop unpack, cast

    cdef void run(self, uint8_t* out, const uint8_t* data, int64_t count) noexcept nogil


cdef class Transfer:
    cdef int64_t stored_size, out_size, count
    cdef Field* fields
    cdef Unpacker unpacker
    cdef bint whole_elements, verbatim

    cdef void move(self, Elements* elements, uint8_t* out, int64_t out_step) noexcept nogil
    cdef void unpack(self, const Elements* elements, uint8_t* out, int64_t out_step) noexcept nogil
    cdef void finish(self, uint8_t* out, int64_t count) noexcept nogil
