"""The superblock, and object headers with the messages that say what an object is and where its data lies."""

from libc.stdint cimport int64_t, uint64_t

from ._image import Damage, LeftToLibrary

from ._image cimport UNDEFINED, Cursor, Image
from ._indexes cimport heap_at

cdef enum:
    MOST_AXES = 32
    MUST_BE_KNOWN = 0x80  # among the flags of a message
    IN_SHARED_HEAP = 1  # where a shared message is
    FILL_NEVER = 1

SIGNATURE = b"\x89HDF\r\n\x1a\n"
cdef tuple LAYOUTS = ("compact", "contiguous", "chunked", "virtual")
cdef tuple CHUNK_INDEXES = ("btree1", "single", "implicit", "fixed array", "extensible array", "btree2")
cdef tuple INDEX_PARAMETER_SIZES = (0, 0, 0, 1, 5, 6)  # the header of each index repeats them
cdef dict MESSAGE_NAMES = {
    DATASPACE: "dataspace message",
    DATATYPE: "datatype message",
    OLD_FILL: "fill value message",
    FILL: "fill value message",
    LINK: "link message",
    LAYOUT: "layout message",
    FILTERS: "filter message",
    ATTRIBUTE: "attribute message",
}


def read_superblock(Image image not None):
    """II.A. Return the root's address, the version, and whether a writer has marked the file as open.

    Return None if the file is not HDF5.
    """
    cdef int64_t base = 0
    while base + 8 <= image.size and image.cursor(base, 8, "superblock").take(8) != SIGNATURE:
        base = max(2 * base, 512)
    if base + 8 > image.size:
        return None
    cdef Cursor block = image.cursor(base + 8, 8, "superblock")
    cdef int version = block.number(1)
    if version > 3:
        raise Damage(f"the superblock at byte {base} is damaged: it has the unknown version {version}")
    block.skip(4 if version < 2 else 0)
    cdef int address_size = block.number(1)
    image.locate(base, address_size, block.number(1))

    if version < 2:
        block = image.cursor(0, 24 + 4 * version + 5 * address_size + image.length_size, "superblock")
        block.skip(16)
        image.group_leaf_k = block.number(2)
        image.group_node_k = block.number(2)
        flags = block.number(4)
        if version == 1:
            image.chunk_node_k = block.number(4) & 0xFFFF
    else:
        block = image.cursor(0, 16 + 4 * address_size, "superblock")
        block.verify()
        block.skip(11)
        flags = block.number(1)
    cdef int64_t stated_base = block.address()
    cdef int64_t extension = block.address()
    cdef int64_t end = block.address() - stated_base + base  # a user block may have been added later
    if version < 2:
        if block.address() != UNDEFINED:
            raise LeftToLibrary("it was written with a driver of its own")
        block.skip(image.length_size)
    cdef int64_t root = block.address()
    if end > image.size:
        raise Damage(f"the file is truncated: it has {image.size} bytes, and its superblock says {end}")
    if version >= 2 and extension != UNDEFINED:
        read_extension(image, extension)
    return root, version, flags != 0


cdef int read_extension(Image image, int64_t address) except -1:
    """II.C."""
    cdef Cursor message
    for kind, _, _, message in messages_at(image, address, None):
        if kind == CACHE_IMAGE:
            raise LeftToLibrary("its metadata is in a cache image")
        if kind == DRIVER_INFO:
            raise LeftToLibrary("it was written with a driver of its own")
        if kind == BTREE_K:
            message.skip(1)
            image.chunk_node_k = message.number(2)
            image.group_node_k = message.number(2)
            image.group_leaf_k = message.number(2)
        elif kind == SHARED_TABLE:
            message.skip(1)
            image.shared_table = message.address()
            image.shared_indexes = message.number(1)
    return 0


cdef list messages_at(Image image, int64_t address, Header header):
    """IV.A.1. Return the kind, the flags, the order of creation and a cursor for each message."""
    cdef Cursor block = image.cursor(address, 6, "object header")
    cdef int version = block.number(1), flags = 0, prefix_size = 16, size_place = 8, width = 4
    if version != 1:
        block.at = block.start
        block.expect(b"OHDR", 2)
        version, flags = 2, block.number(1)
        size_place = 6 + (16 if flags & 0x20 else 0) + (4 if flags & 0x10 else 0)
        width = 1 << (flags & 3)
        prefix_size = size_place + width
    block = image.cursor(address, prefix_size, "object header")
    block.skip(size_place)
    cdef uint64_t size = min(block.number(width), <uint64_t>image.size)
    block = image.cursor(address, prefix_size + size + (4 if version == 2 else 0), "object header")
    if version == 2:
        block.verify()
    block.skip(prefix_size)
    if header is not None:
        header.orders_attributes = flags & 4

    cdef list messages = [], continuations = []
    cdef int64_t room = image.size - size
    cdef set seen = {address}
    read_messages(block, version, flags & 4, messages, continuations)
    for address, size in continuations:  # each may add more
        room -= size
        if address in seen or room < 0:
            raise block.damage("its continuations lead in a circle")
        seen.add(address)
        block = image.cursor(address, size, "object header")
        if version == 2:
            block.expect(b"OCHK", -1)
            block.verify()
        read_messages(block, version, flags & 4, messages, continuations)
    return messages


cdef int read_messages(
    Cursor block, int version, bint has_order, list messages, list continuations
) except -1:
    cdef int header_size = 8 if version == 1 else 6 if has_order else 4
    cdef int kind, size, flags, order = 0
    cdef Cursor message
    while block.left() >= header_size:  # a shorter gap may be left
        kind = block.number(2 if version == 1 else 1)
        size = block.number(2)
        flags = block.number(1)
        if version == 1:
            block.skip(3)
        elif has_order:
            order = block.number(2)
        # Without a checksum, an unknown message is far more likely a damaged one that is needed.
        if kind > LAST_KNOWN and (version == 1 or flags & MUST_BE_KNOWN):
            raise block.damage(f"it has a message of the unknown type {kind}")
        if version == 1 and size % 8:
            raise block.damage("a message in it is not aligned")
        if kind == 0:
            block.skip(size)
            continue
        message = block.part(size, MESSAGE_NAMES.get(kind, "header message"))
        if kind == CONTINUATION:
            address = message.address()
            continuations.append((address, message.length()))
        else:
            messages.append((kind, flags, order, message))
    if version == 1 and block.left():
        raise block.damage("it ends within a message")
    return 0


cdef Cursor shared_message(Image image, Cursor pointer, int kind):
    """IV.A.2. Return the message that a shared one stands for: in a named type's header, or in a heap."""
    cdef int version = pointer.number(1)
    cdef int place = pointer.number(1)
    if not 1 <= version <= 3:
        raise pointer.damage("it has an unknown version")
    if version == 1:
        pointer.skip(6 + pointer.length_size)
    elif place == IN_SHARED_HEAP:
        return in_shared_heap(image, pointer, kind)
    for found, flags, _, message in messages_at(image, pointer.address(), None):
        if found == kind and not flags & IS_SHARED:
            return message
    raise pointer.damage("it refers to an object that lacks it")


cdef Cursor in_shared_heap(Image image, Cursor heap_id, int kind):
    """III.I. Each index of the table has a heap, for some kinds of message."""
    cdef int entry_size = 14 + 2 * image.address_size
    cdef Cursor table = image.cursor(
        image.shared_table, 8 + image.shared_indexes * entry_size, "table of shared messages"
    )
    table.expect(b"SMTB", -1)
    table.verify()
    cdef uint64_t kinds
    cdef int64_t heap
    while table.left():
        table.skip(2)
        kinds = table.number(2)
        table.skip(10 + image.address_size)
        heap = table.address()
        if kinds >> (FILL if kind == OLD_FILL else kind) & 1:
            return heap_at(image, heap).get(heap_id, MESSAGE_NAMES[kind])
    raise table.damage("it has no index for a message that is shared")


cdef Cursor local_heap(Image image, int64_t address, bint whole):
    """III.D. Return a cursor over the names, or unless `whole` one at their size and address."""
    cdef Cursor header = image.cursor(address, 8 + 2 * image.length_size + image.address_size, "local heap")
    header.expect(b"HEAP", 0)
    header.skip(3)
    if not whole:
        return header
    cdef int64_t size = header.length()
    header.skip(image.length_size)
    return image.cursor(header.address(), size, "local heap")


cdef class Header:
    """What an object's header says. `kind` is "group", "dataset" or "type"; all else is a dataset's.

    `datatype` and `filters` are the bytes of their messages, and `fill` is a stored element. A null
    dataspace has no `shape`, and an unlimited axis has None among the `limits`.
    """

    def __init__(self, int64_t address, str kind):
        self.address, self.kind = address, kind


def read_header(Image image not None, int64_t address):
    cdef Header header = Header.__new__(Header)
    header.address, header.link_messages, header.attribute_messages = address, [], []
    cdef Cursor message, space = None, layout = None, fill = None, old_fill = None, raw_files = None
    cdef int kind, flags
    for kind, flags, order, message in messages_at(image, address, header):
        if kind == ATTRIBUTE:
            header.attribute_messages.append((order, flags, message))
            continue
        if flags & IS_SHARED:
            if kind not in (DATASPACE, DATATYPE, OLD_FILL, FILL, FILTERS):
                raise message.damage("it is marked as shared, and cannot be")
            message = shared_message(image, message, kind)
        if kind == DATASPACE:
            space = message
        elif kind == DATATYPE:
            header.datatype = message.take(message.left())
        elif kind == FILTERS:
            header.filters = message.take(message.left())
        elif kind == LAYOUT:
            layout = message
        elif kind == FILL:
            fill = message
        elif kind == OLD_FILL:
            old_fill = message
        elif kind == EXTERNAL_FILES:
            raw_files = message
        elif kind == LINK:
            header.link_messages.append(message)
        elif kind == LINK_INFO:
            header.link_info = message
        elif kind == SYMBOL_TABLE:
            header.symbol_table = message
        elif kind == ATTRIBUTE_INFO:
            header.attribute_info = message

    if header.link_info is not None or header.symbol_table is not None:
        header.kind = "group"
    elif header.datatype is not None and space is None and layout is None:
        header.kind = "type"
    elif header.datatype is None or space is None or layout is None:
        place = image.base + address
        raise Damage(f"the object header at byte {place} is damaged: it is no group, dataset or type")
    else:
        header.kind = "dataset"
        header.shape, header.limits = read_dataspace(space)
        read_layout(image, layout, header)
        if fill is not None:
            read_fill(fill, header)
        elif old_fill is not None:
            header.fill = old_fill.take(old_fill.number(4)) or None
        if raw_files is not None:
            header.layout, header.raw_files = "external", read_raw_files(image, raw_files)
    return header


cdef tuple read_dataspace(Cursor message):
    """IV.A.2.b. Return the shape and its limits."""
    cdef int version = message.number(1)
    cdef int rank = message.number(1)
    cdef bint has_limits = message.number(1) & 1
    cdef int kind = message.number(1)
    if not 1 <= version <= 2 or rank > MOST_AXES:
        raise message.damage("its version or its rank is impossible")
    if version == 1:
        message.skip(4)
    elif kind > 2 or (kind == 1) != (rank > 0):
        raise message.damage("its kind does not fit its rank")
    elif kind == 2:
        return None, None
    cdef tuple shape = tuple([message.number(message.length_size) for _ in range(rank)])
    if not has_limits:
        return shape, shape
    cdef uint64_t unlimited = ~0ULL if message.length_size >= 8 else (1ULL << 8 * message.length_size) - 1
    cdef uint64_t size, limit
    cdef list limits = []
    for size in shape:
        limit = message.number(message.length_size)
        if size > limit:
            raise message.damage(f"an axis of the length {size} has the limit {limit}")
        limits.append(None if limit == unlimited else limit)
    return shape, tuple(limits)


cdef int read_layout(Image image, Cursor message, Header header) except -1:
    """IV.A.2.i."""
    cdef int version = message.number(1)
    cdef int rank = message.number(1) if version < 3 else 0
    cdef uint64_t layout = message.number(1)
    if not 1 <= version <= 5 or layout > (2 if version < 4 else 3):
        raise message.damage("its version or its class is unknown")
    header.layout = LAYOUTS[layout]
    cdef int64_t address = UNDEFINED
    if version < 3:
        message.skip(5)
        if header.layout != "compact":
            address = message.address()
        if header.layout == "chunked":
            read_chunk_shape(message, rank, 4, header)
            header.chunk_index = "btree1", address, False, None
            return 0
        message.skip(4 * rank)  # these versions store no size of contiguous data
    elif header.layout == "contiguous":
        address = message.address()
        header.stored_size = message.number(message.length_size)
    elif header.layout == "chunked":
        return read_chunked_layout(message, version, header)
    elif header.layout == "virtual":
        address = message.address()
        header.mappings = b"" if address == UNDEFINED else image.heap_object(address, message.number(4))
        return 0

    if header.layout == "compact":
        header.stored_size = message.number(4 if version < 3 else 2)
        header.data_address = message.origin + (message.at - message.start)
        message.skip(header.stored_size)
    elif address != UNDEFINED:
        header.data_address = image.base + address
    return 0


cdef int read_chunked_layout(Cursor message, int version, Header header) except -1:
    """`chunk_index` has its kind and address, whether edge chunks are unfiltered, and a lone entry."""
    cdef int flags = message.number(1) if version > 3 else 0
    cdef int rank = message.number(1)
    if version == 3:
        header.chunk_index = "btree1", message.address(), False, None
        return read_chunk_shape(message, rank, 4, header)
    read_chunk_shape(message, rank, message.number(1), header)
    cdef uint64_t kind = message.number(1)
    if flags > 3 or not 1 <= kind <= 5:
        raise message.damage("its flags or its kind of index are unknown")
    entry = None
    if CHUNK_INDEXES[kind] == "single" and flags & 2:
        size = message.length()
        entry = size, message.number(4)
    message.skip(INDEX_PARAMETER_SIZES[kind])
    header.chunk_index = CHUNK_INDEXES[kind], message.address(), bool(flags & 1), entry
    return 0


cdef int read_chunk_shape(Cursor message, int rank, int width, Header header) except -1:
    """The last of the lengths is the size of an element."""
    if not (2 <= rank <= MOST_AXES + 1 and 1 <= width <= 8):
        raise message.damage("its chunks have an impossible rank")
    header.chunks = tuple([message.number(width) for _ in range(rank - 1)])
    header.element_size = message.number(width)
    return 0


cdef int read_fill(Cursor message, Header header) except -1:
    """IV.A.2.f."""
    cdef int version = message.number(1)
    cdef int flags = message.number(1)
    cdef bint has_value
    if not 1 <= version <= 3 or flags > 0x3F:
        raise message.damage("its version or its flags are unknown")
    if version < 3:
        header.never_filled = message.number(1) == FILL_NEVER
        has_value = message.number(1)
    else:
        header.never_filled = (flags >> 2 & 3) == FILL_NEVER
        has_value = flags & 0x20
    cdef uint64_t size = message.number(4) if has_value else 0
    if 0 < size < 0xFFFFFFFFU:  # which is -1, for a value that is undefined
        header.fill = message.take(size)
    return 0


cdef list read_raw_files(Image image, Cursor message):
    """IV.A.2.h. Return the name, the offset and the size of each stretch. The last size may be None."""
    if message.number(1) != 1:
        raise message.damage("it has an unknown version")
    message.skip(5)
    cdef int count = message.number(2)
    cdef Cursor names = local_heap(image, message.address(), True), name
    stretches = []
    for _ in range(count):
        name = names.copy()
        name.skip(message.length())
        offset = message.length()
        size = message.limit()
        stretches.append((name.terminated(), offset, None if size == UNDEFINED else size))
    return stretches
