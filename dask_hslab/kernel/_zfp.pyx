# cython: cdivision=True
# (cdivision: the divisors are constants, and no length is negative.)
"""The ZFP filter. Its parameters hold ZFP's header, and a chunk holds the bare stream.

The library never checks where a stream ends. So it only ever sees a buffer that is as long as the
longest stream could be.
"""

from libc.stdint cimport int64_t, uint8_t, uint64_t
from libc.stdlib cimport free
from libc.string cimport memcpy, memset

from ._codecs cimport Codec, Destroy
from ._common cimport BAD_STREAM, DECLINED, NO_MEMORY, WRONG_SIZE, Scratch, reserve

ctypedef void* (*NewField)() noexcept nogil
ctypedef void* (*NewCoder)(void*) noexcept nogil
ctypedef void* (*OpenBits)(void*, size_t) noexcept nogil
ctypedef void (*Attach)(void*, const void*) noexcept nogil
ctypedef size_t (*ReadHeader)(void*, void*, unsigned) noexcept nogil
ctypedef size_t (*Run)(void*, void*) noexcept nogil
ctypedef size_t (*Count)(void*) noexcept nogil
ctypedef unsigned (*Rank)(void*) noexcept nogil
ctypedef void (*Limits)(void*, unsigned*, unsigned*, unsigned*, int*) noexcept nogil

cdef enum:
    ZFP_HEADER_FULL = 7
    WORD = 8  # the library reads and writes up to this many bytes at a time
    BLOCK_HEADER_BITS = 32  # at least what a block spends on its exponent, its precision and flags


cdef class Zfp(Codec):
    cdef Run decompress, compress
    cdef OpenBits open_bits
    cdef Attach set_bits, set_values
    cdef Destroy close_bits, close_coder, free_field
    cdef void* coder
    cdef void* field
    cdef int64_t chunk_bytes, shortest, longest
    cdef Scratch stream

    def __cinit__(self, library, bytes header not None):
        self.decompress = <Run><size_t>library["zfp_decompress"]
        self.compress = <Run><size_t>library["zfp_compress"]
        self.open_bits = <OpenBits><size_t>library["stream_open"]
        self.set_bits = <Attach><size_t>library["zfp_stream_set_bit_stream"]
        self.set_values = <Attach><size_t>library["zfp_field_set_pointer"]
        self.close_bits = <Destroy><size_t>library["stream_close"]
        self.close_coder = <Destroy><size_t>library["zfp_stream_close"]
        self.free_field = <Destroy><size_t>library["zfp_field_free"]
        self.coder = (<NewCoder><size_t>library["zfp_stream_open"])(NULL)
        self.field = (<NewField><size_t>library["zfp_field_alloc"])()
        if self.coder == NULL or self.field == NULL:
            raise MemoryError
        self.read_header(<ReadHeader><size_t>library["zfp_read_header"], header)

        cdef unsigned fewest_bits = 0
        (<Limits><size_t>library["zfp_stream_params"])(self.coder, &fewest_bits, NULL, NULL, NULL)
        cdef int64_t blocks = (<Count><size_t>library["zfp_field_blocks"])(self.field)
        cdef int64_t precision = (<Rank><size_t>library["zfp_field_precision"])(self.field)
        cdef int64_t block_length = 1 << 2 * (<Rank><size_t>library["zfp_field_dimensionality"])(self.field)
        if not 0 < blocks < 1LL << 40:
            raise ValueError("ZFP's header gives an impossible shape")
        self.chunk_bytes = (<Count><size_t>library["zfp_field_size_bytes"])(self.field)
        # Each value takes its bits, and one more that tells where they begin.
        cdef int64_t most_bits = max(BLOCK_HEADER_BITS + block_length * (precision + 1), fewest_bits)
        self.shortest = blocks * fewest_bits // 8
        self.longest = blocks * most_bits // 8 + 2 * WORD

    def __dealloc__(self):
        if self.coder != NULL:
            self.close_coder(self.coder)
        if self.field != NULL:
            self.free_field(self.field)
        free(self.stream.data)

    cdef read_header(self, ReadHeader read, bytes header):
        cdef uint64_t[4] words = [0, 0, 0, 0]  # the longest header has 148 bits
        memcpy(words, <const char*>header, min(<size_t>len(header), sizeof(words)))
        cdef void* bits = self.open_bits(words, sizeof(words))
        if bits == NULL:
            raise MemoryError
        self.set_bits(self.coder, bits)
        cdef int64_t length = read(self.coder, self.field, ZFP_HEADER_FULL)
        self.close_bits(bits)
        if not 0 < length <= 8 * len(header):
            raise ValueError("ZFP's header is damaged, or of another version or byte order")

    cdef int64_t run(self, Run function, const uint8_t* values) noexcept nogil:
        """Code between `values` and the stream. Return the stream's length, in whole words, or a Fault."""
        cdef void* bits = self.open_bits(self.stream.data, self.longest)
        if bits == NULL:
            return NO_MEMORY
        self.set_bits(self.coder, bits)
        self.set_values(self.field, values)
        cdef int64_t length = function(self.coder, self.field)
        self.close_bits(bits)
        return length or BAD_STREAM

    cdef int64_t decode(self, const uint8_t* data, int64_t size, uint8_t* out, int64_t room) noexcept nogil:
        if self.chunk_bytes > room:
            return WRONG_SIZE
        if size < self.shortest:
            return BAD_STREAM
        if reserve(&self.stream, self.longest) == NULL:
            return NO_MEMORY
        size = min(size, self.longest)
        memcpy(self.stream.data, data, size)
        memset(self.stream.data + size, 0, self.longest - size)
        cdef int64_t length = self.run(self.decompress, out)
        if length < 0:
            return length
        return self.chunk_bytes if length < size + WORD else BAD_STREAM

    cdef int64_t encode(self, const uint8_t* data, int64_t size, uint8_t* out, int64_t room) noexcept nogil:
        if size != self.chunk_bytes or self.shortest > room:
            return DECLINED
        if reserve(&self.stream, self.longest) == NULL:
            return NO_MEMORY
        cdef int64_t length = self.run(self.compress, data)
        if length > room:
            return DECLINED
        if length > 0:
            memcpy(out, self.stream.data, length)
        return length
