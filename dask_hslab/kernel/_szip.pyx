# cython: cdivision=True
# (cdivision: every divisor is checked to be positive, and no dividend is negative.)
"""The szip filter, through libaec. A chunk holds its decoded size in four bytes, and then the stream.

Szip codes samples of 8 or 16 bits, and wider elements as planes of bytes. It pads each line of
samples to whole blocks. That is undone here, since libaec's szip interface does not notice a padded
stream that ends early, and returns stray memory.
"""

from libc.stdint cimport INT32_MAX, int64_t, uint8_t
from libc.stdlib cimport free
from libc.string cimport memmove

from ._codecs cimport Codec, little_endian, put_little_endian
from ._common cimport BAD_STREAM, DECLINED, NO_MEMORY, WRONG_SIZE, Scratch, hs_unshuffle, reserve

cdef enum:
    SZ_MSB_OPTION_MASK = 16
    SZ_NN_OPTION_MASK = 32
    AEC_DATA_MSB = 4
    AEC_DATA_PREPROCESS = 8


cdef struct Settings:  # SZ_com_t
    int options, bits, block_length, line_length


cdef struct Stream:  # aec_stream
    const uint8_t* next_in
    size_t avail_in, total_in
    uint8_t* next_out
    size_t avail_out, total_out
    unsigned bits_per_sample, block_size, rsi, flags
    void* state


ctypedef int (*Decompress)(Stream*) noexcept nogil
ctypedef int (*Compress)(void*, size_t*, const void*, size_t, Settings*) noexcept nogil


cdef class Szip(Codec):
    cdef Decompress decompress
    cdef Compress compress
    cdef Settings settings
    cdef Stream blank
    cdef int64_t width, planes, line, padded_line  # all but `planes` in bytes
    cdef Scratch samples

    def __cinit__(self, library, int options, int block_length, int bits, int line_length):
        if bits not in (8, 16, 32, 64) or block_length < 1 or line_length < 1:
            raise ValueError("impossible settings for szip")
        self.decompress = <Decompress><size_t>library["aec_buffer_decode"]
        self.compress = <Compress><size_t>library["SZ_BufftoBuffCompress"]
        self.settings = Settings(options, bits, block_length, line_length)
        self.width = bits // 8
        self.planes = self.width if bits > 16 else 1

        cdef int64_t sample_size = self.width // self.planes
        self.blank.bits_per_sample = 8 * sample_size
        self.blank.block_size = block_length
        self.blank.rsi = (line_length - 1) // block_length + 1
        if options & SZ_MSB_OPTION_MASK:
            self.blank.flags |= AEC_DATA_MSB
        if options & SZ_NN_OPTION_MASK:
            self.blank.flags |= AEC_DATA_PREPROCESS
        self.line = line_length * sample_size
        self.padded_line = self.blank.rsi * sample_size * block_length

    def __dealloc__(self):
        free(self.samples.data)

    cdef int64_t decode(self, const uint8_t* data, int64_t size, uint8_t* out, int64_t room) noexcept nogil:
        if size <= 4:
            return BAD_STREAM
        cdef int64_t total = little_endian(data, 4), i
        if not 0 < total <= room or total % self.width:
            return WRONG_SIZE
        cdef int64_t lines = (total - 1) // self.line + 1
        cdef int64_t padded = total + (lines - 1) * (self.padded_line - self.line)
        cdef uint8_t* samples = out
        if padded > total or self.planes > 1:
            samples = reserve(&self.samples, padded)
        if samples == NULL:
            return NO_MEMORY

        cdef Stream stream = self.blank
        stream.next_in, stream.avail_in = data + 4, size - 4
        stream.next_out, stream.avail_out = samples, padded
        if self.decompress(&stream) != 0 or stream.total_out != <size_t>padded:
            return BAD_STREAM
        cdef uint8_t* unpadded = out if self.planes == 1 else samples
        if padded > total:
            for i in range(lines):
                size = min(self.line, total - i * self.line)
                memmove(unpadded + i * self.line, samples + i * self.padded_line, size)
        if self.planes > 1:
            hs_unshuffle(out, samples, total // self.planes, total // self.planes, self.planes)
        return total

    cdef int64_t encode(self, const uint8_t* data, int64_t size, uint8_t* out, int64_t room) noexcept nogil:
        if size % self.width or size > INT32_MAX or room < size + 4:
            return DECLINED
        cdef size_t written = size  # like HDF5, leave a chunk alone if it would grow
        if self.compress(out + 4, &written, data, size, &self.settings) != 0:
            return DECLINED
        put_little_endian(out, 4, size)
        return written + 4
