# cython: cdivision=True
# (cdivision: every divisor is checked to be positive, and no dividend is negative.)
"""The filters that cut a chunk into blocks, and hand each block to another codec."""

from libc.stdint cimport INT32_MAX, int64_t, uint8_t, uint64_t
from libc.stdlib cimport free
from libc.string cimport memcpy

from ._codecs cimport Codec, big_endian, put_big_endian
from ._common cimport (
    BAD_STREAM, DECLINED, NO_MEMORY, WRONG_SIZE, Scratch, hs_bitshuffle, hs_bitunshuffle, reserve
)


# The LZ4 and bitshuffle filters frame their data alike: the total length in 8 bytes and the length
# of a block in 4, then each block behind its stored length in 4. All are big-endian.
cdef enum:
    FRAME_HEADER = 12


cdef inline void put_header(uint8_t* out, int64_t total, int64_t block) noexcept nogil:
    put_big_endian(out, 8, total)
    put_big_endian(out + 8, 4, block)


cdef inline int64_t next_block(const uint8_t** cursor, const uint8_t* end) noexcept nogil:
    """Step over a block's header, and return its stored length if it lies before `end`."""
    if end - cursor[0] < 4:
        return BAD_STREAM
    cdef int64_t stored = big_endian(cursor[0], 4)
    cursor[0] += 4
    return stored if stored <= end - cursor[0] else BAD_STREAM


cdef class Lz4Blocks(Codec):
    """The HDF5 LZ4 filter, which stores as it is any block that would not shrink."""

    cdef readonly Codec inner
    cdef int64_t block_size

    def __cinit__(self, Codec inner not None, int64_t block_size):
        self.inner = inner
        self.block_size = block_size if 0 < block_size < 1 << 30 else 1 << 30

    cdef int64_t decode(self, const uint8_t* data, int64_t size, uint8_t* out, int64_t room) noexcept nogil:
        if size < FRAME_HEADER:
            return BAD_STREAM
        if big_endian(data, 8) > <uint64_t>room:
            return WRONG_SIZE
        cdef int64_t total = big_endian(data, 8), block = big_endian(data + 8, 4), done = 0, stored
        cdef const uint8_t* cursor = data + FRAME_HEADER
        while done < total:
            block = min(block, total - done)
            stored = next_block(&cursor, data + size)
            if stored < 0 or block == 0:
                return BAD_STREAM
            if stored == block:
                memcpy(out + done, cursor, block)
            elif self.inner.decode(cursor, stored, out + done, block) != block:
                return BAD_STREAM
            cursor += stored
            done += block
        return total

    cdef int64_t encode(self, const uint8_t* data, int64_t size, uint8_t* out, int64_t room) noexcept nogil:
        cdef int64_t block = min(self.block_size, size), done = 0, used = FRAME_HEADER, stored
        if room < FRAME_HEADER:
            return DECLINED
        put_header(out, size, block)
        while done < size:
            block = min(block, size - done)
            if room - used - 4 < block:
                return DECLINED
            stored = self.inner.encode(data + done, block, out + used + 4, room - used - 4)
            if stored == DECLINED or stored >= block:
                memcpy(out + used + 4, data + done, block)
                stored = block
            elif stored <= 0:
                return stored
            put_big_endian(out + used, 4, stored)
            used += 4 + stored
            done += block
        return used


cdef inline int64_t default_block_length(int64_t element_size) noexcept nogil:
    return max(128, 8192 // element_size // 8 * 8)


cdef class Bitshuffle(Codec):
    """The bitshuffle filter. Without `inner` there is no frame, and `block_length` holds."""

    cdef readonly Codec inner
    cdef int64_t element_size, block_length
    cdef Scratch block, planes

    def __cinit__(self, Codec inner, int64_t element_size, int64_t block_length):
        if element_size < 1 or block_length < 0:
            raise ValueError("bitshuffle needs a positive element size")
        self.inner = inner
        self.element_size = element_size
        self.block_length = block_length

    def __dealloc__(self):
        free(self.block.data)
        free(self.planes.data)

    cdef int64_t decode(self, const uint8_t* data, int64_t size, uint8_t* out, int64_t room) noexcept nogil:
        cdef int64_t width = self.element_size, length = self.block_length, done = 0, block, stored
        cdef uint64_t declared = size
        cdef const uint8_t* cursor = data
        cdef const uint8_t* bits
        if self.inner is not None:
            if size < FRAME_HEADER:
                return BAD_STREAM
            declared, length = big_endian(data, 8), <int64_t>big_endian(data + 8, 4) // width
            cursor += FRAME_HEADER
        if declared > <uint64_t>room:
            return WRONG_SIZE
        cdef int64_t total = declared
        length = length or default_block_length(width)
        if length % 8 or total % width:
            return BAD_STREAM

        block = min(length, total // width) * width
        if reserve(&self.block, block) == NULL or reserve(&self.planes, block) == NULL:
            return NO_MEMORY
        while True:
            length = min(length, (total - done) // width // 8 * 8)
            if length == 0:
                break
            block = stored = length * width
            bits = cursor
            if self.inner is not None:
                stored = next_block(&cursor, data + size)
                if stored < 0 or self.inner.decode(cursor, stored, self.block.data, block) != block:
                    return BAD_STREAM
                bits = self.block.data
            hs_bitunshuffle(out + done, bits, self.planes.data, length, width)
            cursor += stored
            done += block

        # Up to seven elements remain, stored as they are.
        if total - done > data + size - cursor:
            return BAD_STREAM
        memcpy(out + done, cursor, total - done)
        return total

    cdef int64_t encode(self, const uint8_t* data, int64_t size, uint8_t* out, int64_t room) noexcept nogil:
        cdef int64_t width = self.element_size, done = 0, used = 0, block, stored
        cdef int64_t length = self.block_length or default_block_length(width)
        if length % 8 or size % width or length > INT32_MAX // width or room < size + FRAME_HEADER:
            return DECLINED
        if self.inner is not None:
            put_header(out, size, length * width)
            used = FRAME_HEADER

        block = min(length * width, size)
        if reserve(&self.block, block) == NULL or reserve(&self.planes, block) == NULL:
            return NO_MEMORY
        while True:
            length = min(length, (size - done) // width // 8 * 8)
            if length == 0:
                break
            block = stored = length * width
            if self.inner is None:
                hs_bitshuffle(out + used, data + done, self.planes.data, length, width)
            else:
                if room - used <= 4:
                    return DECLINED
                hs_bitshuffle(self.block.data, data + done, self.planes.data, length, width)
                stored = self.inner.encode(self.block.data, block, out + used + 4, room - used - 4)
                if stored <= 0:
                    return stored
                put_big_endian(out + used, 4, stored)
                used += 4
            used += stored
            done += block

        if size - done > room - used:
            return DECLINED
        memcpy(out + used, data + done, size - done)
        return used + size - done
