# cython: cdivision=True
# (cdivision: the divisors are constants, and no length is negative.)
"""The gzip filter, through libdeflate.

A shuffled chunk begins with the low bytes of its elements. They are often noise, which a compressor
searches at length for no gain, so they go into the stream as they are. Where the rest hardly shrinks either,
the quickest search does as well as those of levels 2 to 4.
"""

from libc.stdint cimport int64_t, uint8_t, uint32_t
from libc.string cimport memchr, memcpy, memset

from ._codecs cimport Codec, Destroy, put_big_endian, put_little_endian
from ._common cimport BAD_STREAM, DECLINED, NO_MEMORY, WRONG_SIZE

ctypedef void* (*CreateDecoder)() noexcept nogil
ctypedef void* (*CreateEncoder)(int) noexcept nogil
ctypedef int (*Decompress)(void*, const void*, size_t, void*, size_t, size_t*) noexcept nogil
ctypedef size_t (*Compress)(void*, const void*, size_t, void*, size_t) noexcept nogil
ctypedef uint32_t (*Adler32)(uint32_t, const void*, size_t) noexcept nogil

cdef enum:
    STRETCH = 2048  # bytes that are judged together
    REACH = 32768  # how far back deflate can refer
    LARGEST_STORED = 65535  # bytes in one uncompressed block
    POOR_RATIO = 3  # below this, the quickest search costs shuffled data under 3% in size
    MARKER = 0x5a  # any byte would do


cdef bint evenly_spread(const uint8_t* data) noexcept nogil:
    """Tell whether a Huffman code would save less than about 1% of a stretch."""
    cdef uint32_t[256] counts
    cdef uint32_t equal_pairs = 0, by_chance = STRETCH * (STRETCH - 1) // 256
    cdef int i
    memset(counts, 0, sizeof(counts))
    for i in range(STRETCH):
        counts[data[i]] += 1
    for i in range(256):
        equal_pairs += counts[i] * (counts[i] - 1)
    return equal_pairs < by_chance + by_chance // 10


cdef int count_repeats(const uint8_t* data, uint32_t* seen) noexcept nogil:
    """Count the markers in a stretch that are followed by the same four bytes as an earlier one.

    One byte in 256 is a marker, so each such repeat stands for 256 bytes that deflate could save.
    """
    cdef const uint8_t* end = data + STRETCH - 4
    cdef uint32_t following
    cdef int repeats = 0
    while True:
        data = <const uint8_t*>memchr(data, MARKER, end - data)
        if data == NULL:
            return repeats
        data += 1
        memcpy(&following, data, 4)
        repeats += seen[following % 1024] == following
        seen[following % 1024] = following


cdef int64_t leading_noise(const uint8_t* data, int64_t size) noexcept nogil:
    """Return how many bytes at the start of `data` are not worth compressing."""
    cdef uint32_t[1024] seen
    cdef int64_t length = 0, repeated = 0
    memset(seen, 0, sizeof(seen))
    while size - length >= STRETCH:
        repeated += 256 * count_repeats(data + length, seen)
        if repeated > length // 100:
            return max(length - REACH, 0)  # the compressor must see what is repeated
        if not evenly_spread(data + length):
            break
        length += STRETCH
    return length


cdef class Deflate(Codec):
    cdef Decompress decompress
    cdef Compress compress
    cdef Adler32 adler32
    cdef CreateDecoder create_decoder
    cdef CreateEncoder create_encoder
    cdef Destroy free_decoder, free_encoder
    cdef void* decoder
    cdef void* encoders[2]  # for the level that was asked for, and for the quickest
    cdef int level
    cdef bint last_was_poor
    cdef public bint follows_shuffle

    def __cinit__(self, library, int level):
        self.decompress = <Decompress><size_t>library["libdeflate_zlib_decompress"]
        self.compress = <Compress><size_t>library["libdeflate_deflate_compress"]
        self.adler32 = <Adler32><size_t>library["libdeflate_adler32"]
        self.create_decoder = <CreateDecoder><size_t>library["libdeflate_alloc_decompressor"]
        self.create_encoder = <CreateEncoder><size_t>library["libdeflate_alloc_compressor"]
        self.free_decoder = <Destroy><size_t>library["libdeflate_free_decompressor"]
        self.free_encoder = <Destroy><size_t>library["libdeflate_free_compressor"]
        self.level = level

    def __dealloc__(self):
        if self.decoder != NULL:
            self.free_decoder(self.decoder)
        for i in range(2):
            if self.encoders[i] != NULL:
                self.free_encoder(self.encoders[i])

    cdef int64_t decode(self, const uint8_t* data, int64_t size, uint8_t* out, int64_t room) noexcept nogil:
        if self.decoder == NULL:
            self.decoder = self.create_decoder()
        if self.decoder == NULL:
            return NO_MEMORY
        cdef size_t written = 0
        cdef int status = self.decompress(self.decoder, data, size, out, room, &written)
        if status == 0:
            return written
        return WRONG_SIZE if status == 3 else BAD_STREAM  # 3 is LIBDEFLATE_INSUFFICIENT_SPACE

    cdef int64_t encode(self, const uint8_t* data, int64_t size, uint8_t* out, int64_t room) noexcept nogil:
        cdef int64_t noise = leading_noise(data, size), used
        cdef bint quick = self.follows_shuffle and 1 < self.level <= 4 and (noise > 0 or self.last_was_poor)
        used = self.write_stream(data, size, noise, quick, out, room)
        self.last_was_poor = used * POOR_RATIO > size
        if quick and not self.last_was_poor:
            return self.write_stream(data, size, noise, False, out, room)
        return used

    cdef int64_t write_stream(
        self, const uint8_t* data, int64_t size, int64_t noise, bint quick, uint8_t* out, int64_t room
    ) noexcept nogil:
        if self.encoders[quick] == NULL:
            self.encoders[quick] = self.create_encoder(1 if quick else self.level)
        if self.encoders[quick] == NULL:
            return NO_MEMORY
        cdef int64_t done = 0, used = 2, length
        if room < noise + 5 * (noise // LARGEST_STORED + 1) + 6:
            return DECLINED
        put_big_endian(out, 2, zlib_header(self.level))
        while done < noise:
            length = min(noise - done, <int64_t>LARGEST_STORED)
            out[used] = 0  # an uncompressed block, and not the last
            put_little_endian(out + used + 1, 2, length)
            put_little_endian(out + used + 3, 2, ~length)
            memcpy(out + used + 5, data + done, length)
            used += 5 + length
            done += length

        length = self.compress(self.encoders[quick], data + done, size - done, out + used, room - used - 4)
        if length == 0:
            return DECLINED
        put_big_endian(out + used + length, 4, self.adler32(1, data, size))
        return used + length + 4


cdef inline int zlib_header(int level) noexcept nogil:
    if level < 6:
        return 0x7801 if level < 2 else 0x785e
    return 0x789c if level == 6 else 0x78da
