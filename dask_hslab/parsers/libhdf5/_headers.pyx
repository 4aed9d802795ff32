"""Reading the header of an open object. h5py makes a Python object of every type, space and attribute.

The calls go through the table of HDF5's functions that h5py exports to compiled modules, so an error is
raised as h5py raises it. The caller holds h5py's lock.
"""

from cpython.bytes cimport PyBytes_FromStringAndSize
from cpython.pycapsule cimport PyCapsule_GetName, PyCapsule_GetPointer
from libc.stdint cimport int64_t, uint8_t, uint64_t

import math

import numpy as np
from h5py import defs, h5t

ctypedef int64_t Id

cdef enum:
    MOST_AXES = 32
    MOST_PARAMETERS = 256
    LONGEST_FILTER_NAME = 256
    # HDF5's constants.
    NULL_SPACE = 2
    CONTIGUOUS = 1
    CHUNKED = 2
    VIRTUAL = 3
    FILL_NEVER = 1
    FILL_USER_DEFINED = 2
    LAST_NUMBER_CLASS = 1  # integers, and then floats
    ORDER_TRACKED = 1
    BY_NAME = 0
    BY_CREATION = 1
    INCREASING = 0

cdef struct Sequence:
    size_t length
    uint64_t* items

cdef struct AttributeInfo:
    uint8_t order_is_valid
    unsigned order
    int character_set
    uint64_t size

ctypedef int (*Visit)(Id, const char*, const AttributeInfo*, void*) noexcept nogil

ctypedef Id (*GetId)(Id) except -1
ctypedef int (*GetNumber)(Id) except? -1
ctypedef uint64_t (*GetSize)(Id) except? 0
ctypedef uint64_t (*GetAddress)(Id) except *
ctypedef int (*GetInto)(Id, void*) except -1
ctypedef int (*ReadAs)(Id, Id, void*) except -1
ctypedef int (*GetTwo)(Id, void*, void*) except -1
ctypedef int (*GetChunk)(Id, int, void*) except -1
ctypedef int (*GetFilter)(Id, unsigned, void*, size_t*, void*, size_t, char*, void*) except -1
ctypedef int (*Iterate)(Id, int, int, void*, Visit, void*) except -1
ctypedef Id (*OpenByName)(Id, const char*, Id) except -1
ctypedef int (*Reclaim)(Id, Id, Id, void*) except -1


cdef void* function(str name) except NULL:
    capsule = defs.__pyx_capi__[name]
    return PyCapsule_GetPointer(capsule, PyCapsule_GetName(capsule))


cdef Iterate H5Aiterate = <Iterate>function("H5Aiterate")
cdef OpenByName H5Aopen = <OpenByName>function("H5Aopen")
cdef GetId H5Aget_space = <GetId>function("H5Aget_space")
cdef GetId H5Aget_type = <GetId>function("H5Aget_type")
cdef ReadAs H5Aread = <ReadAs>function("H5Aread")
cdef GetId H5Dget_create_plist = <GetId>function("H5Dget_create_plist")
cdef GetAddress H5Dget_offset = <GetAddress>function("H5Dget_offset")
cdef GetId H5Dget_space = <GetId>function("H5Dget_space")
cdef GetSize H5Dget_storage_size = <GetSize>function("H5Dget_storage_size")
cdef GetId H5Dget_type = <GetId>function("H5Dget_type")
cdef Reclaim H5Dvlen_reclaim = <Reclaim>function("H5Dvlen_reclaim")
cdef GetNumber H5Idec_ref = <GetNumber>function("H5Idec_ref")
cdef GetInto H5Pfill_value_defined = <GetInto>function("H5Pfill_value_defined")
cdef GetInto H5Pget_attr_creation_order = <GetInto>function("H5Pget_attr_creation_order")
cdef GetChunk H5Pget_chunk = <GetChunk>function("H5Pget_chunk")
cdef GetNumber H5Pget_external_count = <GetNumber>function("H5Pget_external_count")
cdef GetInto H5Pget_fill_time = <GetInto>function("H5Pget_fill_time")
cdef ReadAs H5Pget_fill_value = <ReadAs>function("H5Pget_fill_value")
cdef GetFilter H5Pget_filter = <GetFilter>function("H5Pget_filter")
cdef GetNumber H5Pget_layout = <GetNumber>function("H5Pget_layout")
cdef GetNumber H5Pget_nfilters = <GetNumber>function("H5Pget_nfilters")
cdef GetTwo H5Sget_simple_extent_dims = <GetTwo>function("H5Sget_simple_extent_dims")
cdef GetNumber H5Sget_simple_extent_ndims = <GetNumber>function("H5Sget_simple_extent_ndims")
cdef GetNumber H5Sget_simple_extent_type = <GetNumber>function("H5Sget_simple_extent_type")
cdef GetTwo H5Tencode = <GetTwo>function("H5Tencode")
cdef GetNumber H5Tget_class = <GetNumber>function("H5Tget_class")
cdef GetSize H5Tget_size = <GetSize>function("H5Tget_size")

cdef object REFERENCE_SEQUENCE = h5t.vlen_create(h5t.STD_REF_OBJ)


cdef int close(Id first, Id second, Id third) except -1:
    """Close those that were opened."""
    for opened in first, second, third:
        if opened:
            H5Idec_ref(opened)
    return 0


cdef tuple lengths(const uint64_t* values, int count):
    return tuple([values[axis] for axis in range(count)])


cdef tuple extent(Id space):
    """Return the shape and its limits, or None for both if the space is null."""
    cdef uint64_t[MOST_AXES] shape
    cdef uint64_t[MOST_AXES] limits
    cdef int rank = H5Sget_simple_extent_ndims(space)
    if rank > MOST_AXES:
        raise ValueError(f"a dataspace has {rank} axes")
    if rank == 0:
        return (None, None) if H5Sget_simple_extent_type(space) == NULL_SPACE else ((), ())
    H5Sget_simple_extent_dims(space, shape, limits)
    return lengths(shape, rank), lengths(limits, rank)


cdef bytes encoded(Id datatype):
    cdef uint8_t[128] usual
    cdef size_t size = sizeof(usual)
    H5Tencode(datatype, usual, &size)  # where the buffer is too small, this only sets the size
    if size < sizeof(usual):
        return PyBytes_FromStringAndSize(<char*>usual, size)
    H5Tencode(datatype, NULL, &size)
    key = bytearray(size)
    H5Tencode(datatype, <char*>key, &size)
    return bytes(key)


cdef class Header:
    """What a dataset's header says. HDF5 would open other files for the shape of a virtual one, so that is
    left out. `fill` is the stored bytes of a number that the user chose.
    """

    cdef readonly bytes type_key, fill
    cdef readonly object shape, limits, chunks, address
    cdef readonly list filters
    cdef readonly uint64_t type_size, stored_size
    cdef readonly int layout
    cdef readonly bint external, has_fill, never_filled, orders_attributes

    def __init__(self, Id dataset):
        cdef Id datatype = 0, space = 0, creation = 0
        try:
            datatype, creation = H5Dget_type(dataset), H5Dget_create_plist(dataset)
            self.type_key, self.type_size = encoded(datatype), H5Tget_size(datatype)
            self._read_storage(dataset, creation)
            self._read_fill(creation, datatype)
            if self.layout != VIRTUAL:
                space = H5Dget_space(dataset)
                self.shape, self.limits = extent(space)
        finally:
            close(datatype, space, creation)

    def form(self):
        """Return all of it but the address, to compare with another."""
        storage = self.layout, self.chunks, tuple(self.filters), self.external, self.stored_size
        return self.type_key, self.shape, self.limits, storage, self.has_fill, self.never_filled, self.fill

    cdef int _read_storage(self, Id dataset, Id creation) except -1:
        cdef uint64_t[MOST_AXES + 1] chunk_shape
        cdef unsigned flags = 0
        H5Pget_attr_creation_order(creation, &flags)
        self.orders_attributes = flags & ORDER_TRACKED
        self.layout, self.filters = H5Pget_layout(creation), []
        if self.layout == CHUNKED:
            self.chunks = lengths(chunk_shape, min(H5Pget_chunk(creation, MOST_AXES, chunk_shape), MOST_AXES))
            self.filters = [read_filter(creation, number) for number in range(H5Pget_nfilters(creation))]
        elif self.layout == CONTIGUOUS:
            self.external = H5Pget_external_count(creation) > 0
            # Only the size shows whether there is data: behind a user block, no data has an address too.
            self.stored_size = 0 if self.external else H5Dget_storage_size(dataset)
            self.address = H5Dget_offset(dataset) if self.stored_size else None
        return 0

    cdef int _read_fill(self, Id creation, Id datatype) except -1:
        cdef int defined = 0, time = 0
        cdef char[16] number
        H5Pfill_value_defined(creation, &defined)
        H5Pget_fill_time(creation, &time)
        self.has_fill, self.never_filled = defined == FILL_USER_DEFINED, time == FILL_NEVER
        is_number = 0 <= H5Tget_class(datatype) <= LAST_NUMBER_CLASS and self.type_size <= sizeof(number)
        if self.has_fill and is_number:
            H5Pget_fill_value(creation, datatype, number)
            self.fill = PyBytes_FromStringAndSize(number, self.type_size)
        return 0


def fill_value(Id creation, Id memory):
    """Return the fill value as the bytes of the type `memory`, which holds no pointers."""
    value = bytearray(H5Tget_size(memory))
    H5Pget_fill_value(creation, memory, <char*>value)
    return bytes(value)


cdef tuple read_filter(Id creation, unsigned number):
    """Return a filter's id, its parameters and its name."""
    cdef unsigned[MOST_PARAMETERS] parameters
    cdef char[LONGEST_FILTER_NAME + 1] name
    cdef size_t count = MOST_PARAMETERS, place
    cdef unsigned flags
    name[0] = name[LONGEST_FILTER_NAME] = 0
    code = H5Pget_filter(creation, number, &flags, &count, parameters, LONGEST_FILTER_NAME, name, NULL)
    count = min(count, <size_t>MOST_PARAMETERS)
    return code, tuple([parameters[place] for place in range(count)]), text(name)


cdef str text(const char* stored):
    return stored.decode("utf-8", "surrogateescape")


cdef int note_name(Id owner, const char* name, const AttributeInfo* info, void* sizes) noexcept with gil:
    (<dict>sizes)[text(name)] = info.size
    return 0


def attribute_sizes(Id owner, bint by_creation):
    """Return the names of the attributes, each with the bytes that its value takes."""
    cdef dict sizes = {}
    H5Aiterate(owner, BY_CREATION if by_creation else BY_NAME, INCREASING, NULL, note_name, <void*>sizes)
    return sizes


def plain_attribute(Id owner, bytes name, dict plain_types):
    """Return an attribute as an array, or None if it is empty or its type is not among `plain_types`.

    These map the encoding of a type to its dtype, and to the h5py type that reads into that.
    """
    cdef Id attribute = H5Aopen(owner, name, 0), datatype = 0, space = 0
    try:
        datatype, space = H5Aget_type(attribute), H5Aget_space(attribute)
        known, shape = plain_types.get(encoded(datatype)), extent(space)[0]
        if known is None or shape is None or 0 in shape:
            return None
        dtype, memory_type = known
        buffer = bytearray(math.prod(shape) * H5Tget_size(memory_type.id))
        H5Aread(attribute, memory_type.id, <char*>buffer)
        return np.ndarray(shape, dtype, buffer)
    finally:
        close(datatype, space, attribute)


def scale_addresses(Id dataset):
    """Return the address of the scale that was attached last to each axis, or None where there is none."""
    cdef Id attribute = H5Aopen(dataset, b"DIMENSION_LIST", 0), space = 0
    cdef Sequence[MOST_AXES] scales
    cdef int axis
    try:
        space = H5Aget_space(attribute)
        shape = extent(space)[0]
        if shape is None or len(shape) != 1 or not 0 < shape[0] <= MOST_AXES:
            return []
        H5Aread(attribute, REFERENCE_SEQUENCE.id, scales)
        addresses = [
            scales[axis].items[scales[axis].length - 1] if scales[axis].length else None
            for axis in range(shape[0])
        ]
        H5Dvlen_reclaim(REFERENCE_SEQUENCE.id, space, 0, scales)
        return addresses
    finally:
        close(space, attribute, 0)
