from libc.stdint cimport int64_t

from ._image cimport Cursor, Image

cdef enum Message:
    DATASPACE = 1
    LINK_INFO = 2
    DATATYPE = 3
    OLD_FILL = 4
    FILL = 5
    LINK = 6
    EXTERNAL_FILES = 7
    LAYOUT = 8
    FILTERS = 11
    ATTRIBUTE = 12
    SHARED_TABLE = 15
    CONTINUATION = 16
    SYMBOL_TABLE = 17
    BTREE_K = 19
    DRIVER_INFO = 20
    ATTRIBUTE_INFO = 21
    CACHE_IMAGE = 24
    LAST_KNOWN = 24

cdef enum:
    IS_SHARED = 2  # among the flags of a message


cdef class Header:
    cdef public int64_t address
    cdef public str kind
    cdef public object shape, limits, datatype, filters, fill, never_filled
    cdef public object layout, chunks, data_address, stored_size, element_size, chunk_index
    cdef public object raw_files, mappings

    cdef list link_messages, attribute_messages
    cdef Cursor link_info, symbol_table, attribute_info
    cdef bint orders_attributes


cdef Cursor shared_message(Image image, Cursor pointer, int kind)
cdef Cursor in_shared_heap(Image image, Cursor heap_id, int kind)
cdef tuple read_dataspace(Cursor message)
cdef Cursor local_heap(Image image, int64_t address, bint whole)
