"""The loop over chunks: read, undo the filters, place. It runs without the GIL."""

import os

from libc.errno cimport errno
from libc.stdint cimport int64_t, uint8_t, uint32_t
from libc.stdlib cimport free
from posix.stat cimport fstat, struct_stat

from ._common cimport (
    BAD_CHECKSUM, BAD_STREAM, DECLINED, NO_MEMORY, OK, OUTSIDE_FILE, READ_FAILED, TOO_LARGE, WRONG_SIZE,
    Fault, Scratch, read_exactly, reserve,
)
from ._pipeline cimport Chunk, Pipeline
from ._placement cimport PLAIN, REPEATED, SHUFFLED, Placement, rows_of

cdef enum:
    ABSENT = -1
    UNDECIDED = -2
    BATCH = 256 * 1024  # neighbouring chunks are read together, up to this much
    BATCH_GAP = 8 * 1024  # wide enough for the index nodes that lie between them
    SMALL_CHUNK = 32 * 1024  # an unfiltered chunk above this is read only where it is selected

REASONS = {
    OUTSIDE_FILE: "lies past the end of the file",
    TOO_LARGE: "is stored in more bytes than the hint max_chunk_size allows",
    BAD_CHECKSUM: "fails its Fletcher-32 checksum",
    BAD_STREAM: "cannot be decompressed",
    WRONG_SIZE: "decodes to the wrong size",
}


class ChunkFault(Exception):
    """Its arguments are the chunk's position among the touched chunks, and what is wrong with it."""


cdef struct Row:
    int64_t position, address, size, skipped


cdef struct Input:
    const uint8_t* memory  # NULL for a file
    int descriptor
    int64_t size, largest_chunk
    Scratch batch
    int64_t batch_start, batch_stop


cdef inline bint inside(const Row* row, const Input* source) noexcept nogil:
    return 0 <= row.address <= source.size and 0 <= row.size <= source.size - row.address


cdef Fault load(Input* source, const Row* row, const Row* end, Chunk* chunk) noexcept nogil:
    """Point `chunk` at the stored bytes of `row`, reading those of the next rows too if they are near."""
    cdef const Row* ahead = row + 1
    cdef int64_t stop = row.address + row.size
    cdef Fault fault
    chunk.size = row.size
    if source.memory != NULL:
        chunk.data = source.memory + row.address
        return OK
    if source.batch.data == NULL or row.address < source.batch_start or stop > source.batch_stop:
        while ahead < end and inside(ahead, source) and 0 <= ahead.address - stop <= BATCH_GAP:
            if ahead.address + ahead.size - row.address > BATCH:
                break
            stop = ahead.address + ahead.size
            ahead += 1
        source.batch_start, source.batch_stop = row.address, stop
        if reserve(&source.batch, max(stop - row.address, <int64_t>BATCH if ahead < end else 0)) == NULL:
            return NO_MEMORY
        fault = read_exactly(source.descriptor, source.batch.data, stop - row.address, row.address)
        if fault:
            return fault
    chunk.data = source.batch.data + (row.address - source.batch_start)
    return OK


cdef Fault read_one(
    Placement placement, Pipeline pipeline, Input* source, const Row* row, const Row* end, int64_t* decoded
) noexcept nogil:
    """Place a chunk. If it was short, or its codec declined it, set `decoded` to the bytes that it gave."""
    cdef Chunk chunk
    cdef uint32_t skipped = <uint32_t>row.skipped
    if not inside(row, source):
        return OUTSIDE_FILE
    if pipeline.is_raw(skipped):
        if row.size > pipeline.chunk_bytes:
            return WRONG_SIZE
        if source.memory == NULL and row.size == pipeline.chunk_bytes > SMALL_CHUNK:
            return placement.from_file(source.descriptor, row.address)
    elif row.size > source.largest_chunk:
        return TOO_LARGE

    cdef uint8_t* destination = placement.whole_destination()
    cdef Fault fault = load(source, row, end, &chunk)
    if not fault:
        fault = pipeline.undo(&chunk, skipped, destination)
    if fault == DECLINED:
        decoded[0] = 0
        return OK
    if fault == WRONG_SIZE:
        fault, decoded[0] = pipeline.pad(&chunk), chunk.size
    if not fault and chunk.data != destination:
        placement.from_memory(chunk.data, SHUFFLED if chunk.shuffled else PLAIN)
    return fault


def read_chunks(
    Placement placement not None,
    Pipeline pipeline not None,
    rows,
    origin,
    bytes fill,
    int64_t largest_chunk,
):
    """Decode and place the chunks in `rows`: position, address, stored size and filter mask.

    `origin` is a file descriptor or a byte buffer. A chunk at address -1 is absent and reads as `fill`.
    Without a `fill`, or at address -2, it is left to HDF5.

    Return the position and the decoded size of each chunk that is incomplete: it was short, and was
    padded with zeros, or its size is 0, and only HDF5 can decode it.
    """
    cdef const Row* row
    cdef int64_t count = rows_of(rows, 4, <const void**>&row)
    if placement.itemsize != pipeline.itemsize or (fill is not None and len(fill) != pipeline.itemsize):
        raise ValueError("the pipeline, the placement and the fill value are for different types")
    if pipeline.chunk_bytes != placement.chunk_length * placement.itemsize:
        raise ValueError("the pipeline and the placement are for different chunks")

    cdef const uint8_t[::1] memory
    cdef const uint8_t* fill_element = NULL
    if fill is not None:
        fill_element = fill
    cdef struct_stat status
    cdef Input source = Input(NULL, -1, 0, largest_chunk, Scratch(NULL, 0), 0, 0)
    if isinstance(origin, int):
        if fstat(origin, &status) != 0:
            raise OSError(errno, os.strerror(errno))
        source.descriptor, source.size = origin, status.st_size
    else:
        memory = origin
        source.size = memory.shape[0]
        source.memory = &memory[0] if source.size else <const uint8_t*>b""

    cdef const Row* end = row + count
    cdef Fault fault = OK
    cdef int error_number
    cdef int64_t decoded = -1
    incomplete = []
    with nogil:
        while row < end and 0 <= row.position < placement.chunk_count:
            placement.aim(row.position)
            if row.address == ABSENT and fill_element != NULL:
                placement.from_memory(fill_element, REPEATED)
            elif row.address == ABSENT or row.address == UNDECIDED:
                decoded = 0
            else:
                fault = read_one(placement, pipeline, &source, row, end, &decoded)
                if fault:
                    break
            if decoded >= 0:
                with gil:
                    incomplete.append((row.position, decoded))
                decoded = -1
            row += 1
        error_number = errno
        free(source.batch.data)

    if fault == NO_MEMORY:
        raise MemoryError("no memory to decode a chunk")
    if fault == READ_FAILED:
        raise OSError(error_number, os.strerror(error_number))
    if fault:
        raise ChunkFault(row.position, REASONS[fault])
    if row < end:
        raise ValueError("a chunk position is out of range")
    return incomplete
