cimport cython
from libc.stdint cimport int64_t, uint64_t

from ._image cimport Cursor, Image


cdef class Search:
    cdef Image image
    cdef const int64_t[::1] wanted
    cdef bint wants_all
    cdef int64_t budget
    cdef bint incomplete

    cdef int start(self, Image image, wanted) except -1
    cdef bint wants(self, int64_t low, int64_t high) noexcept
    cdef Cursor node(self, int64_t address, uint64_t size, str structure)
    cdef int finish(self) except -1
    cdef int64_t key(self, Cursor record) except -1
    cdef int take(self, Cursor record) except -1


cdef class Records(Search):
    cdef list found
    cdef int key_offset, key_size


@cython.final
cdef class FractalHeap:
    cdef Image image
    cdef Cursor header
    cdef int64_t address, root, huge_tree
    cdef int id_size, offset_size, length_size, width, root_rows, direct_rows, first_row_bits
    cdef uint64_t first_block_size
    cdef bint has_checksums
    cdef dict blocks

    cdef Cursor get(self, Cursor heap_id, str structure)
    cdef Cursor managed(self, uint64_t offset, uint64_t length, str structure)
    cdef Cursor huge(self, Cursor heap_id, str structure)
    cdef Cursor block(self, int64_t address, uint64_t offset, uint64_t size, int rows)


cdef int search_btree(Search search, int64_t address, int kind) except -1
cdef list records_of(Image image, int64_t address, int kind, int key_offset, int key_size, wanted)
cdef FractalHeap heap_at(Image image, int64_t address)
