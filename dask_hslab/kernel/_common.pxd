# Declarations and small helpers that the compiled modules share.

from libc.errno cimport EINTR, errno
from libc.stdint cimport int64_t, uint8_t, uint32_t
from libc.stdlib cimport free, malloc
from posix.unistd cimport pread


cdef extern from "bytewise.h" nogil:
    void hs_unshuffle(uint8_t* out, const uint8_t* planes, int64_t plane_step, int64_t count, int64_t size)
    void hs_shuffle(uint8_t* planes, const uint8_t* data, int64_t count, int64_t size)
    void hs_copy(uint8_t* out, int64_t out_step, const uint8_t* data, int64_t step, int64_t n, int64_t size)
    void hs_swap(uint8_t* data, int64_t count, int64_t size)
    uint32_t hs_fletcher32(const uint8_t* data, int64_t size)
    void hs_bitshuffle(uint8_t* out, const uint8_t* data, uint8_t* scratch, int64_t count, int64_t size)
    void hs_bitunshuffle(uint8_t* out, const uint8_t* data, uint8_t* scratch, int64_t count, int64_t size)


# Functions that return a count return one of these instead when they fail.
cdef enum Fault:
    OK = 0
    OUTSIDE_FILE = -1
    TOO_LARGE = -2
    BAD_CHECKSUM = -3
    BAD_STREAM = -4
    WRONG_SIZE = -5
    NO_MEMORY = -6
    READ_FAILED = -7
    DECLINED = -8  # no damage: the codec does not take this chunk


cdef struct Scratch:
    uint8_t* data
    int64_t capacity


cdef inline uint8_t* reserve(Scratch* scratch, int64_t size) noexcept nogil:
    """Return room for `size` bytes, or NULL. What the scratch held may be lost."""
    if scratch.data == NULL or scratch.capacity < size:
        free(scratch.data)
        scratch.data = <uint8_t*>malloc(size + 1)
        scratch.capacity = size
    return scratch.data


cdef inline Fault read_exactly(int descriptor, uint8_t* out, int64_t size, int64_t offset) noexcept nogil:
    cdef int64_t got
    while size > 0:
        # macOS refuses a read of 2 GiB.
        got = pread(descriptor, out, min(size, 1 << 30), offset)
        if got == 0:
            return OUTSIDE_FILE
        if got < 0:
            if errno == EINTR:
                continue
            return READ_FAILED
        out += got
        offset += got
        size -= got
    return OK
