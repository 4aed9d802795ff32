# cython: cdivision=True
# (cdivision: element sizes are checked to be positive, and no length is negative.)
"""Applying and undoing a dataset's filters on one chunk, in the order in which the file lists them."""

from libc.stdint cimport int64_t, uint8_t, uint32_t
from libc.stdlib cimport free
from libc.string cimport memcpy, memset

from ._codecs cimport Codec, little_endian, put_little_endian
from ._common cimport (
    BAD_CHECKSUM, BAD_STREAM, DECLINED, NO_MEMORY, OK, WRONG_SIZE,
    Fault, hs_fletcher32, hs_shuffle, hs_unshuffle, reserve,
)


cdef class Checksum:
    """The Fletcher-32 filter."""


cdef class Shuffled:
    """The shuffle filter."""

    cdef int64_t element_size

    def __cinit__(self, int64_t element_size):
        if element_size < 1:
            raise ValueError("shuffle needs a positive element size")
        self.element_size = element_size


cdef bint checksum_holds(const uint8_t* data, int64_t size) noexcept nogil:
    cdef uint32_t stored = little_endian(data + size, 4)
    cdef uint32_t actual = hs_fletcher32(data, size)
    # HDF5 before 1.6.3 swapped the bytes of each half.
    return stored == actual or stored == ((actual & 0x00ff00ffU) << 8 | (actual >> 8) & 0x00ff00ffU)


cdef void reorder(uint8_t* out, const uint8_t* data, int64_t size, int64_t width, bint undo) noexcept nogil:
    cdef int64_t count = size // width
    if count and undo:
        hs_unshuffle(out, data, count, count, width)
    elif count:
        hs_shuffle(out, data, count, width)
    memcpy(out + count * width, data + count * width, size - count * width)


def shuffle(const uint8_t[::1] data not None, uint8_t[::1] out not None, int64_t element_size, bint undo):
    """Apply or undo HDF5's shuffle. The buffers must not overlap."""
    if element_size < 1 or data.shape[0] != out.shape[0]:
        raise ValueError("shuffle needs a positive element size and buffers of one length")
    if data.shape[0]:
        with nogil:
            reorder(&out[0], &data[0], data.shape[0], element_size, undo)


cdef class Pipeline:
    """The filters of a dataset, first applied first, with scratch memory for one thread."""

    def __cinit__(self, filters, int64_t chunk_bytes, int64_t itemsize):
        self.owned = tuple(filters)
        if len(self.owned) > MOST_FILTERS or not 0 < itemsize <= chunk_bytes < 1LL << 61:
            raise ValueError("too many filters, or an impossible chunk size")
        self.count, self.chunk_bytes, self.itemsize = len(self.owned), chunk_bytes, itemsize
        for i, stage in enumerate(self.owned):
            if isinstance(stage, Codec):
                self.stages[i].codec = <PyObject*>stage
            elif isinstance(stage, Shuffled):
                self.stages[i].shuffle_size = (<Shuffled>stage).element_size
            elif isinstance(stage, Checksum):
                self.stages[i].checksum = True
            else:
                raise TypeError(f"not a filter: {stage!r}")

    def __dealloc__(self):
        free(self.scratch[0].data)
        free(self.scratch[1].data)
        free(self.padded.data)

    cdef bint is_raw(self, uint32_t skipped) noexcept nogil:
        """Tell whether a chunk with this filter mask is stored as it is."""
        return (~<int64_t>skipped & ((1LL << self.count) - 1)) == 0

    cdef Fault undo(self, Chunk* chunk, uint32_t skipped, uint8_t* destination) noexcept nogil:
        """Decode `chunk`, into `destination` if that is given and a codec comes last.

        A last shuffle by the item size is left for the placement, which undoes only what is selected.
        """
        cdef (Stage*)[MOST_FILTERS] applied
        cdef int64_t[MOST_FILTERS] size_before  # -1 behind a codec, where it is unknown
        cdef int64_t size = self.chunk_bytes, room
        cdef int count = 0, turn = 0, i
        cdef Stage* stage
        cdef uint8_t* out
        for i in range(self.count):
            stage = &self.stages[i]
            if skipped >> i & 1 or stage.shuffle_size == 1:
                continue
            applied[count], size_before[count] = stage, size
            count += 1
            if stage.codec != NULL:
                size = -1
            elif stage.checksum and size >= 0:
                size += 4

        chunk.shuffled = False
        for i in range(count - 1, -1, -1):
            stage = applied[i]
            if stage.checksum:
                chunk.size -= 4
                if chunk.size < 0 or not checksum_holds(chunk.data, chunk.size):
                    return BAD_CHECKSUM
                continue
            if i == 0 and stage.shuffle_size == self.itemsize:
                chunk.shuffled = True
                continue

            if stage.codec == NULL:
                room = chunk.size
            else:
                room = size_before[i] if size_before[i] >= 0 else 2 * self.chunk_bytes + 65536
            if i == 0 and stage.codec != NULL and destination != NULL:
                out = destination
            else:
                out = reserve(&self.scratch[turn], room)
                turn ^= 1
                if out == NULL:
                    return NO_MEMORY
            if stage.codec == NULL:
                reorder(out, chunk.data, chunk.size, stage.shuffle_size, True)
            else:
                chunk.size = (<Codec>stage.codec).decode(chunk.data, chunk.size, out, room)
                if chunk.size < 0:
                    return <Fault>chunk.size
            chunk.data = out
        return OK if chunk.size == self.chunk_bytes else WRONG_SIZE

    cdef Fault pad(self, Chunk* chunk) noexcept nogil:
        """Make a chunk whole with zeros, if `undo` gave WRONG_SIZE because it lacks its last elements.

        `chunk.size` stays the decoded size, from which the caller must judge whether any is missed.
        """
        if not 0 < chunk.size < self.chunk_bytes or chunk.size % self.itemsize:
            return WRONG_SIZE
        cdef uint8_t* out = reserve(&self.padded, self.chunk_bytes)
        if out == NULL:
            return NO_MEMORY
        # The planes of a short chunk are shorter than the placement expects.
        reorder(out, chunk.data, chunk.size, self.itemsize if chunk.shuffled else 1, True)
        memset(out + chunk.size, 0, self.chunk_bytes - chunk.size)
        chunk.data, chunk.shuffled = out, False
        return OK

    cdef int64_t largest_encoded(self) noexcept nogil:
        """Return the room that `apply` needs. A codec that would need more declines the chunk."""
        if self.count == 0:
            return self.chunk_bytes
        return self.chunk_bytes + self.chunk_bytes // 16 + 1024 + 4 * MOST_FILTERS

    cdef int64_t apply(self, const uint8_t* data, uint8_t* destination, uint32_t* skipped) noexcept nogil:
        """Encode a chunk into `destination`, and set its filter mask. Return its size or a Fault."""
        cdef int64_t size = self.chunk_bytes, room = self.largest_encoded(), written
        cdef int last_rewrite = -1, turn = 0, i
        cdef Stage* stage
        cdef uint8_t* out = NULL
        for i in range(self.count):
            if self.stages[i].codec != NULL or self.stages[i].shuffle_size > 1:
                last_rewrite = i

        skipped[0] = 0
        for i in range(self.count):
            stage = &self.stages[i]
            if stage.shuffle_size == 1:
                continue
            out = destination if i >= last_rewrite else reserve(&self.scratch[turn], room)
            if out == NULL:
                return NO_MEMORY
            if stage.checksum:
                if out != data:
                    memcpy(out, data, size)
                put_little_endian(out + size, 4, hs_fletcher32(out, size))
                size += 4
            elif stage.codec == NULL:
                reorder(out, data, size, stage.shuffle_size, False)
            else:
                # Leave room for any checksums that follow.
                written = (<Codec>stage.codec).encode(data, size, out, room - 4 * MOST_FILTERS)
                if written == DECLINED:
                    skipped[0] |= 1U << i
                    continue
                if written <= 0:
                    return written or BAD_STREAM
                size = written
            data = out
            turn ^= 1
        if data != destination:
            memcpy(destination, data, size)
        return size
