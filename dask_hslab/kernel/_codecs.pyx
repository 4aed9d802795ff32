"""Compressors that run without the GIL. Each takes the addresses of its library's C functions, by name."""

from cpython.buffer cimport PyBUF_READ, PyBUF_WRITE
from cpython.memoryview cimport PyMemoryView_FromMemory
from libc.limits cimport INT_MAX
from libc.stdint cimport int64_t, uint8_t
from libc.string cimport memcpy

from ._common cimport BAD_STREAM, DECLINED, NO_MEMORY, WRONG_SIZE

ctypedef void* (*Create)() noexcept nogil
ctypedef size_t (*ZstdDecode)(void*, void*, size_t, const void*, size_t) noexcept nogil
ctypedef size_t (*ZstdEncode)(void*, void*, size_t, const void*, size_t, int) noexcept nogil
ctypedef int (*Lz4Function)(const void*, void*, int, int) noexcept nogil
ctypedef unsigned (*LzfFunction)(const void*, unsigned, void*, unsigned) noexcept nogil
ctypedef int (*BloscValidate)(const void*, size_t, size_t*) noexcept nogil
ctypedef int (*BloscDecode)(const void*, void*, size_t, int) noexcept nogil
ctypedef int (*BloscEncode)(
    int, int, size_t, size_t, const void*, void*, size_t, const char*, size_t, int
) noexcept nogil


cdef class Codec:
    """One compressing filter, in both directions. An instance serves one thread at a time."""

    cdef int64_t decode(self, const uint8_t* data, int64_t size, uint8_t* out, int64_t room) noexcept nogil:
        """Write at most `room` bytes to `out`, and return their number or a Fault.

        DECLINED leaves a chunk to HDF5: it may be sound, but uses a feature that is not known here.
        """
        return BAD_STREAM

    cdef int64_t encode(self, const uint8_t* data, int64_t size, uint8_t* out, int64_t room) noexcept nogil:
        """The same for compressing. After DECLINED the chunk is stored without this filter."""
        return BAD_STREAM


cdef class Zstd(Codec):
    cdef ZstdDecode decompress
    cdef ZstdEncode compress
    cdef Create create_decoder, create_encoder
    cdef Destroy free_decoder, free_encoder
    cdef void* decoder
    cdef void* encoder
    cdef int level

    def __cinit__(self, library, int level):
        self.decompress = <ZstdDecode><size_t>library["ZSTD_decompressDCtx"]
        self.compress = <ZstdEncode><size_t>library["ZSTD_compressCCtx"]
        self.create_decoder = <Create><size_t>library["ZSTD_createDCtx"]
        self.create_encoder = <Create><size_t>library["ZSTD_createCCtx"]
        self.free_decoder = <Destroy><size_t>library["ZSTD_freeDCtx"]
        self.free_encoder = <Destroy><size_t>library["ZSTD_freeCCtx"]
        self.level = level

    def __dealloc__(self):
        if self.decoder != NULL:
            self.free_decoder(self.decoder)
        if self.encoder != NULL:
            self.free_encoder(self.encoder)

    cdef int64_t decode(self, const uint8_t* data, int64_t size, uint8_t* out, int64_t room) noexcept nogil:
        if self.decoder == NULL:
            self.decoder = self.create_decoder()
        if self.decoder == NULL:
            return NO_MEMORY
        cdef size_t written = self.decompress(self.decoder, out, room, data, size)
        if written > <size_t>room:  # error codes are the largest values of size_t
            return BAD_STREAM
        return written

    cdef int64_t encode(self, const uint8_t* data, int64_t size, uint8_t* out, int64_t room) noexcept nogil:
        if self.encoder == NULL:
            self.encoder = self.create_encoder()
        if self.encoder == NULL:
            return NO_MEMORY
        cdef size_t written = self.compress(self.encoder, out, room, data, size, self.level)
        if written > <size_t>room:
            return DECLINED
        return written


cdef class Lz4(Codec):
    cdef Lz4Function decompress, compress

    def __cinit__(self, library):
        self.decompress = <Lz4Function><size_t>library["LZ4_decompress_safe"]
        self.compress = <Lz4Function><size_t>library["LZ4_compress_default"]

    cdef int64_t decode(self, const uint8_t* data, int64_t size, uint8_t* out, int64_t room) noexcept nogil:
        if size > INT_MAX:
            return BAD_STREAM
        cdef int written = self.decompress(data, out, size, min(room, INT_MAX))
        return written if written >= 0 else BAD_STREAM

    cdef int64_t encode(self, const uint8_t* data, int64_t size, uint8_t* out, int64_t room) noexcept nogil:
        if size > INT_MAX:
            return DECLINED
        cdef int written = self.compress(data, out, size, min(room, INT_MAX))
        return written if written > 0 else DECLINED


cdef class Lzf(Codec):
    cdef LzfFunction decompress, compress

    def __cinit__(self, library):
        self.decompress = <LzfFunction><size_t>library["lzf_decompress"]
        self.compress = <LzfFunction><size_t>library["lzf_compress"]

    cdef int64_t decode(self, const uint8_t* data, int64_t size, uint8_t* out, int64_t room) noexcept nogil:
        # The library reads a first byte without looking at the length.
        if not 0 < size <= 0xffffffffLL:
            return BAD_STREAM
        cdef int64_t written = self.decompress(data, size, out, min(room, 0xffffffffLL))
        return written if written > 0 else BAD_STREAM

    cdef int64_t encode(self, const uint8_t* data, int64_t size, uint8_t* out, int64_t room) noexcept nogil:
        # Like h5py, leave a chunk alone unless it shrinks. The library reads two bytes unasked.
        if not 4 < size <= 0xffffffffLL:
            return DECLINED
        cdef int64_t written = self.compress(data, size, out, min(room, size - 1))
        return written if written > 0 else DECLINED


cdef class Blosc(Codec):
    cdef BloscDecode decompress
    cdef BloscEncode compress
    cdef BloscValidate validate
    cdef bytes compressor
    cdef const char* compressor_name
    cdef int64_t element_size, level, shuffle

    def __cinit__(self, library, str compressor, int64_t element_size, int64_t level, int64_t shuffle):
        self.decompress = <BloscDecode><size_t>library["blosc_decompress_ctx"]
        self.compress = <BloscEncode><size_t>library["blosc_compress_ctx"]
        self.validate = <BloscValidate><size_t>library["blosc_cbuffer_validate"]
        self.compressor = compressor.encode()
        self.compressor_name = self.compressor
        self.element_size, self.level, self.shuffle = element_size, level, shuffle

    cdef int64_t decode(self, const uint8_t* data, int64_t size, uint8_t* out, int64_t room) noexcept nogil:
        if size < 16:
            return BAD_STREAM
        # The library takes the length of its input from the header.
        cdef int64_t declared = little_endian(data + 12, 4)
        cdef size_t expected = 0
        if declared > size or self.validate(data, declared, &expected) != 0:
            return BAD_STREAM
        if expected > <size_t>room:
            return WRONG_SIZE
        cdef int written = self.decompress(data, out, expected, 1)
        return written if written >= 0 else BAD_STREAM

    cdef int64_t encode(self, const uint8_t* data, int64_t size, uint8_t* out, int64_t room) noexcept nogil:
        if size > INT_MAX - 16:
            return DECLINED
        cdef int written = self.compress(
            self.level, self.shuffle, self.element_size, size, data,
            out, min(room, size + 16), self.compressor_name, 0, 1,
        )
        if written == 0:
            return DECLINED
        return written if written > 0 else BAD_STREAM


cdef class InPython(Codec):
    """Calls two functions with the GIL, which they should release while they work.

    `decode(data, out)` returns how many bytes it wrote, and `encode(data)` the compressed bytes. Either
    returns None to decline. Their arguments are views of the kernel's memory, and must not be kept.
    """

    cdef object decompress, compress

    def __cinit__(self, decode, encode):
        self.decompress, self.compress = decode, encode

    cdef int64_t decode(self, const uint8_t* data, int64_t size, uint8_t* out, int64_t room) noexcept nogil:
        with gil:
            try:
                written = self.decompress(
                    PyMemoryView_FromMemory(<char*>data, size, PyBUF_READ),
                    PyMemoryView_FromMemory(<char*>out, room, PyBUF_WRITE),
                )
                if written is None:
                    return DECLINED
                return written if 0 < written <= room else WRONG_SIZE
            except MemoryError:
                return NO_MEMORY
            except Exception:
                return BAD_STREAM

    cdef int64_t encode(self, const uint8_t* data, int64_t size, uint8_t* out, int64_t room) noexcept nogil:
        with gil:
            try:
                encoded = self.compress(PyMemoryView_FromMemory(<char*>data, size, PyBUF_READ))
                return DECLINED if encoded is None else copy_out(encoded, out, room)
            except MemoryError:
                return NO_MEMORY
            except Exception:
                return BAD_STREAM


cdef int64_t copy_out(const uint8_t[::1] encoded, uint8_t* out, int64_t room) except? -1:
    if not 0 < encoded.shape[0] <= room:
        return DECLINED
    memcpy(out, &encoded[0], encoded.shape[0])
    return encoded.shape[0]
