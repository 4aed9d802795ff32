"""Finding the attributes of an object, in its header or in a fractal heap."""

from libc.stdint cimport int64_t

from ...storage.rounds import Unfetched

from ._headers cimport (
    ATTRIBUTE, DATASPACE, DATATYPE, IS_SHARED, Header, in_shared_heap, read_dataspace, shared_message,
)
from ._image cimport UNDEFINED, Cursor, Image
from ._indexes cimport FractalHeap, heap_at, records_of

cdef enum:
    ATTRIBUTE_NAMES = 8  # a kind of B-tree
    HEAP_ID_SIZE = 8


def read_attributes(Image image not None, Header owner not None):
    """Return the name, the datatype message, the shape and the stored bytes of each attribute.

    They are in h5py's order: of creation if that is kept, and else of the names' bytes.
    """
    cdef list entries = []
    cdef Cursor message
    for order, flags, message in owner.attribute_messages or ():
        message = message.copy()
        if flags & IS_SHARED:
            message = shared_message(image, message, ATTRIBUTE)
        entries.append((order, message))
    if owner.attribute_info is not None:
        entries += dense_messages(image, owner.attribute_info.copy())
    if owner.orders_attributes:
        entries.sort(key=order_of)
    cdef list attributes = [read_attribute(image, message) for _, message in entries]
    if not owner.orders_attributes:
        attributes.sort(key=order_of)
    return attributes


def order_of(tuple entry):
    return entry[0]


cdef list dense_messages(Image image, Cursor info):
    """IV.A.2.v. A record of the B-tree has an id in the heap, flags, the order of creation and a hash."""
    if info.number(1) != 0:
        raise info.damage("it has an unknown version")
    info.skip(2 if info.number(1) & 1 else 0)
    cdef int64_t heap_address = info.address()
    if heap_address == UNDEFINED:
        return []
    cdef FractalHeap heap = None
    try:
        heap = heap_at(image, heap_address)
    except Unfetched:
        pass  # the B-tree can be fetched in the same round
    cdef list records = records_of(image, info.address(), ATTRIBUTE_NAMES, HEAP_ID_SIZE + 5, 4, None)
    if heap is None:
        raise Unfetched

    cdef list entries = []
    cdef Cursor record, heap_id
    cdef bint is_shared
    for record in records:
        heap_id = record.part(HEAP_ID_SIZE, "B-tree record")
        is_shared = record.number(1) & IS_SHARED
        order = record.number(4)
        try:
            if is_shared:
                entries.append((order, in_shared_heap(image, heap_id, ATTRIBUTE)))
            else:
                entries.append((order, heap.get(heap_id, "attribute message")))
        except Unfetched:
            continue
    if len(entries) < len(records):
        raise Unfetched
    return entries


cdef tuple read_attribute(Image image, Cursor message):
    """IV.A.2.m. Version 1 pads the name, the type and the space to 8 bytes."""
    cdef int version = message.number(1)
    cdef int flags = message.number(1)
    if version == 1:
        flags = 0
    if not 1 <= version <= 3 or flags > 3:
        raise message.damage("its version or its flags are unknown")
    cdef int name_size = message.number(2)
    cdef int type_size = message.number(2)
    cdef int space_size = message.number(2)
    cdef int padding = 7 if version == 1 else 0
    message.skip(1 if version == 3 else 0)  # the character set

    cdef bytes name = message.part(name_size, "attribute message").terminated()
    if not name or len(name) != name_size - 1:
        raise message.damage("its name has the wrong length")
    message.skip(-name_size & padding)
    cdef Cursor datatype = message.part(type_size, "datatype message")
    message.skip(-type_size & padding)
    cdef Cursor space = message.part(space_size, "dataspace message")
    message.skip(-space_size & padding)
    if flags & 1:
        datatype = shared_message(image, datatype, DATATYPE)
    if flags & 2:
        space = shared_message(image, space, DATASPACE)
    return name, datatype.take(datatype.left()), read_dataspace(space)[0], message.take(message.left())
