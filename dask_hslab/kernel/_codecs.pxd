from libc.stdint cimport int64_t, uint8_t, uint64_t

ctypedef void (*Destroy)(void*) noexcept nogil


cdef class Codec:
    cdef int64_t decode(self, const uint8_t* data, int64_t size, uint8_t* out, int64_t room) noexcept nogil
    cdef int64_t encode(self, const uint8_t* data, int64_t size, uint8_t* out, int64_t room) noexcept nogil


cdef inline uint64_t big_endian(const uint8_t* data, int size) noexcept nogil:
    cdef uint64_t value = 0
    cdef int i
    for i in range(size):
        value = value << 8 | data[i]
    return value


cdef inline uint64_t little_endian(const uint8_t* data, int size) noexcept nogil:
    cdef uint64_t value = 0
    cdef int i
    for i in range(size):
        value |= <uint64_t>data[i] << 8 * i
    return value


cdef inline void put_big_endian(uint8_t* out, int size, uint64_t value) noexcept nogil:
    cdef int i
    for i in range(size):
        out[size - 1 - i] = <uint8_t>(value >> 8 * i)


cdef inline void put_little_endian(uint8_t* out, int size, uint64_t value) noexcept nogil:
    cdef int i
    for i in range(size):
        out[i] = <uint8_t>(value >> 8 * i)
