from libc.stdint cimport int64_t, uint8_t

from ._common cimport Fault, Scratch
from ._transfer cimport Transfer


cdef enum:
    MOST_AXES = 64  # NumPy's limit


cdef enum Origin:
    PLAIN
    SHUFFLED
    REPEATED  # one element, the fill value
    IN_FILE


# A row of AxisTable.pieces.
cdef struct Piece:
    int64_t first, length, target, stride, block, phase


cdef struct AxisPlan:
    const Piece* pieces
    const int64_t* bounds
    int64_t chunks
    int64_t step  # elements between neighbours in a chunk


# An axis along which the current chunk gives more than one element.
cdef struct Level:
    const Piece* pieces
    int64_t count, step, out_step


cdef int64_t rows_of(table, int columns, const void** memory) except -1


cdef class Placement:
    cdef Py_buffer out
    cdef list tables
    cdef Transfer transfer
    cdef AxisPlan[MOST_AXES] axes
    cdef int64_t itemsize, chunk_length, chunk_count

    # The current chunk. A position on the last level stands for `unit` evenly spaced elements.
    cdef Level[MOST_AXES] levels
    cdef int depth
    cdef int64_t start, unit, step, out_step
    cdef uint8_t* out_start

    # Where its elements come from.
    cdef Origin origin
    cdef const uint8_t* data
    cdef int descriptor, dense_level
    cdef int64_t address, dense_reach, horizon, window_start, window_stop
    cdef Scratch window

    cdef void aim(self, int64_t position) noexcept nogil
    cdef uint8_t* whole_destination(self) noexcept nogil
    cdef void from_memory(self, const uint8_t* data, Origin origin) noexcept nogil
    cdef Fault from_file(self, int descriptor, int64_t address) noexcept nogil
    cdef Fault walk(self, int depth, int64_t element, uint8_t* out) noexcept nogil
    cdef Fault copy(self, int64_t element, int64_t step, int64_t count, uint8_t* out) noexcept nogil
    cdef Fault fetch(self, int64_t element, int64_t step, int64_t count, uint8_t* out) noexcept nogil
