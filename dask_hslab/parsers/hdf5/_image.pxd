cimport cython
from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t

cdef enum:
    UNDEFINED = -1  # an address that is all ones

cdef class Cursor


@cython.final
cdef class Image:
    cdef readonly int64_t size, base
    cdef readonly int address_size, length_size
    cdef public int64_t shared_table
    cdef public int shared_indexes, group_leaf_k, group_node_k, chunk_node_k
    cdef readonly dict heaps
    cdef object read
    cdef int64_t page_size, collected
    cdef dict pages, collections

    cpdef Cursor cursor(self, int64_t address, uint64_t size, str structure)
    cdef Cursor window(self, int64_t address, uint64_t size, str structure, uint64_t largest)
    cdef bytes read_exactly(self, int64_t start, int64_t stop)
    cpdef bytes heap_object(self, int64_t address, uint32_t index)
    cdef dict collection(self, int64_t address)
    cdef tuple variable_item(self, Cursor descriptor, uint64_t item_size)


@cython.final
cdef class Cursor:
    cdef readonly int address_size, length_size
    cdef bytes data
    cdef const uint8_t* start
    cdef const uint8_t* at
    cdef const uint8_t* end
    cdef str structure
    cdef int64_t origin  # where `start` lies in the file

    cpdef object damage(self, str cause)
    cpdef int64_t left(self) noexcept
    cdef const uint8_t* advance(self, uint64_t size) except NULL
    cpdef int skip(self, uint64_t size) except -1
    cpdef uint64_t number(self, int size) except? 0xDEAD
    cpdef int64_t address(self) except -2
    cpdef int64_t length(self) except -1
    cpdef int64_t limit(self) except -2
    cpdef bytes take(self, uint64_t size)
    cpdef bytes terminated(self)
    cdef Cursor part(self, uint64_t size, str structure)
    cdef Cursor copy(self)
    cdef int expect(self, const char* signature, int version) except -1
    cdef int verify(self) except -1


cdef uint32_t checksum(const uint8_t* data, int64_t size) noexcept nogil


cdef inline int log2(uint64_t number) noexcept nogil:
    """Round down; 0 for 0."""
    cdef int bits = 0
    while number > 1:
        number >>= 1
        bits += 1
    return bits


cdef inline int width_of(uint64_t largest) noexcept nogil:
    """Return the bytes that the format gives a field whose values reach `largest`."""
    return log2(largest) // 8 + 1
