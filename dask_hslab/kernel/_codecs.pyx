# cython: cdivision=True
# (cdivision: every divisor is checked to be positive, and no dividend is negative.)
"""Decompressors that run without the GIL. Each takes the addresses of its library's C functions."""

from cpython.bytes cimport PyBytes_FromStringAndSize
from libc.limits cimport INT_MAX
from libc.stdint cimport int64_t, uint8_t, uint64_t
from libc.stdlib cimport free
from libc.string cimport memcpy

from ._common cimport BAD_STREAM, NO_MEMORY, WRONG_SIZE, Scratch, hs_bitunshuffle, reserve

ctypedef void* (*Create)() noexcept nogil
ctypedef void (*Destroy)(void*) noexcept nogil
ctypedef int (*Inflate)(void*, const void*, size_t, void*, size_t, size_t*) noexcept nogil
ctypedef size_t (*ZstdDecode)(void*, void*, size_t, const void*, size_t) noexcept nogil
ctypedef int (*Lz4Decode)(const void*, void*, int, int) noexcept nogil
ctypedef unsigned (*LzfDecode)(const void*, unsigned, void*, unsigned) noexcept nogil
ctypedef int (*BloscValidate)(const void*, size_t, size_t*) noexcept nogil
ctypedef int (*BloscDecode)(const void*, void*, size_t, int) noexcept nogil


cdef inline uint64_t big_endian(const uint8_t* data, int size) noexcept nogil:
    cdef uint64_t value = 0
    cdef int i
    for i in range(size):
        value = value << 8 | data[i]
    return value


cdef class Codec:
    """Undoes one compressing filter. An instance serves one thread at a time."""

    cdef int64_t decode(self, const uint8_t* data, int64_t size, uint8_t* out, int64_t room) noexcept nogil:
        """Write at most `room` bytes to `out`, and return their number or a Fault."""
        return BAD_STREAM


cdef class WithContext(Codec):
    cdef void* context
    cdef size_t function
    cdef Destroy destroy

    def __cinit__(self, size_t function, size_t create, size_t destroy):
        self.function = function
        self.destroy = <Destroy>destroy
        self.context = (<Create>create)()
        if self.context == NULL:
            raise MemoryError

    def __dealloc__(self):
        if self.context != NULL:
            self.destroy(self.context)


cdef class Deflate(WithContext):
    cdef int64_t decode(self, const uint8_t* data, int64_t size, uint8_t* out, int64_t room) noexcept nogil:
        cdef size_t written = 0
        cdef int status = (<Inflate>self.function)(self.context, data, size, out, room, &written)
        if status == 0:
            return written
        return WRONG_SIZE if status == 3 else BAD_STREAM  # 3 is LIBDEFLATE_INSUFFICIENT_SPACE


cdef class Zstd(WithContext):
    cdef int64_t decode(self, const uint8_t* data, int64_t size, uint8_t* out, int64_t room) noexcept nogil:
        cdef size_t written = (<ZstdDecode>self.function)(self.context, out, room, data, size)
        if written > <size_t>room:  # error codes are the largest values of size_t
            return BAD_STREAM
        return written


cdef class Lz4(Codec):
    cdef Lz4Decode function

    def __cinit__(self, size_t function):
        self.function = <Lz4Decode>function

    cdef int64_t decode(self, const uint8_t* data, int64_t size, uint8_t* out, int64_t room) noexcept nogil:
        if size > INT_MAX:
            return BAD_STREAM
        cdef int written = self.function(data, out, size, min(room, INT_MAX))
        return written if written >= 0 else BAD_STREAM


cdef class Lzf(Codec):
    cdef LzfDecode function

    def __cinit__(self, size_t function):
        self.function = <LzfDecode>function

    cdef int64_t decode(self, const uint8_t* data, int64_t size, uint8_t* out, int64_t room) noexcept nogil:
        # The library reads a first byte without looking at the length.
        if not 0 < size <= 0xffffffffLL:
            return BAD_STREAM
        cdef int64_t written = self.function(data, size, out, min(room, 0xffffffffLL))
        return written if written > 0 else BAD_STREAM


cdef class Blosc(Codec):
    cdef BloscDecode function
    cdef BloscValidate validate

    def __cinit__(self, size_t function, size_t validate):
        self.function = <BloscDecode>function
        self.validate = <BloscValidate>validate

    cdef int64_t decode(self, const uint8_t* data, int64_t size, uint8_t* out, int64_t room) noexcept nogil:
        if size < 16:
            return BAD_STREAM
        # The library takes the length of its input from the header.
        cdef int64_t declared = data[12] | data[13] << 8 | data[14] << 16 | <int64_t>data[15] << 24
        cdef size_t expected = 0
        if declared > size or self.validate(data, declared, &expected) != 0:
            return BAD_STREAM
        if expected > <size_t>room:
            return WRONG_SIZE
        cdef int written = self.function(data, out, expected, 1)
        return written if written >= 0 else BAD_STREAM


cdef class InPython(Codec):
    """Calls `function(data, room)` with the GIL; it should release the GIL while it works."""

    cdef object function

    def __cinit__(self, function):
        self.function = function

    cdef int64_t decode(self, const uint8_t* data, int64_t size, uint8_t* out, int64_t room) noexcept nogil:
        with gil:
            try:
                return copy_out(self.function(PyBytes_FromStringAndSize(<char*>data, size), room), out, room)
            except MemoryError:
                return NO_MEMORY
            except Exception:
                return BAD_STREAM


cdef int64_t copy_out(const uint8_t[::1] decoded, uint8_t* out, int64_t room) except? -1:
    if not 0 < decoded.shape[0] <= room:
        return WRONG_SIZE
    memcpy(out, &decoded[0], decoded.shape[0])
    return decoded.shape[0]


# The LZ4 and bitshuffle filters frame their data alike: the total length in 8 bytes and the length
# of a block in 4, then each block behind its stored length in 4. All are big-endian.
cdef enum:
    FRAME_HEADER = 12


cdef inline int64_t next_block(const uint8_t** cursor, const uint8_t* end) noexcept nogil:
    """Step over a block's header, and return its stored length if it lies before `end`."""
    if end - cursor[0] < 4:
        return BAD_STREAM
    cdef int64_t stored = big_endian(cursor[0], 4)
    cursor[0] += 4
    return stored if stored <= end - cursor[0] else BAD_STREAM


cdef class Lz4Blocks(Codec):
    """The HDF5 LZ4 filter, which stores as it is any block that would not shrink."""

    cdef Codec inner

    def __cinit__(self, Codec inner not None):
        self.inner = inner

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


cdef class Bitshuffle(Codec):
    """The bitshuffle filter. Without `inner` there is no frame, and `block_length` holds."""

    cdef Codec inner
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
        if length == 0:
            length = max(128, 8192 // width // 8 * 8)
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
