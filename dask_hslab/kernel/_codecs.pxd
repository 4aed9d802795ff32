from libc.stdint cimport int64_t, uint8_t


cdef class Codec:
    cdef int64_t decode(self, const uint8_t* data, int64_t size, uint8_t* out, int64_t room) noexcept nogil
