"""The links of a group: in a symbol table, in its header, or in a fractal heap.

A hard link is the address of a header. A soft link is a path, and an external one a pair of a file and a
path. A link of a kind that a program defined for itself is None.
"""

from cpython.unicode cimport PyUnicode_DecodeUTF8
from libc.stdint cimport int64_t, uint64_t

from ...storage.rounds import Unfetched

from ._headers cimport Header, local_heap
from ._image cimport UNDEFINED, Cursor, Image, checksum
from ._indexes cimport FractalHeap, Search, heap_at, records_of

cdef enum:
    LINK_NAMES = 5  # a kind of B-tree
    HARD = 0
    SOFT = 1
    EXTERNAL = 64
    CACHES_GROUP = 1  # what an entry of a symbol table has in its scratch pad
    CACHES_SOFT_LINK = 2


cdef str text(bytes stored):
    return PyUnicode_DecodeUTF8(stored, len(stored), "surrogateescape")


def read_links(Image image not None, Header group not None, bytes only=None):
    """Return the links by name, in h5py's order: of creation if that is kept, and else of the names' bytes.

    With `only`, look up that name without listing the others.
    """
    if group.link_info is None:
        return SymbolTable(image, group, only).links()
    cdef Cursor info = group.link_info.copy()  # IV.A.2.c
    if info.number(1) != 0:
        raise info.damage("it has an unknown version")
    cdef bint has_order = info.number(1) & 1
    info.skip(8 if has_order else 0)
    cdef int64_t heap = info.address()
    cdef list messages = group.link_messages
    if heap != UNDEFINED:
        messages = dense_messages(image, heap, info.address(), only)

    cdef Cursor message
    cdef list entries = []
    for message in messages:
        order, name, link = read_link(message.copy())
        if only is None or name == only:
            entries.append((order if has_order else 0, name, len(entries), link))
    entries.sort()
    cdef dict links = {text(name): link for _, name, _, link in entries}
    if len(links) < len(entries):
        raise info.damage("its group has a name twice")
    return links


def known_groups(Image image not None, Header group not None):
    """Return the addresses of members that a symbol table says are groups, so that none need be read."""
    if group.link_info is not None:
        return set()
    cdef SymbolTable table = SymbolTable(image, group, None)
    table.links()
    return table.groups


cdef list dense_messages(Image image, int64_t heap_address, int64_t tree, bytes only):
    """A record of the B-tree has the hash of a name, and the id of its link in the heap."""
    wanted = None if only is None else checksum(only, len(only))
    cdef FractalHeap heap = None
    try:
        heap = heap_at(image, heap_address)
    except Unfetched:
        pass  # the B-tree can be fetched in the same round
    cdef list records = records_of(image, tree, LINK_NAMES, 0, 4, wanted), messages = []
    if heap is None:
        raise Unfetched
    cdef Cursor record
    for record in records:
        record.skip(4)
        try:
            messages.append(heap.get(record, "link message"))
        except Unfetched:
            continue
    if len(messages) < len(records):
        raise Unfetched
    return messages


cdef tuple read_link(Cursor message):
    """IV.A.2.g. Return the order of creation, the name and the link."""
    cdef int version = message.number(1)
    cdef int flags = message.number(1)
    if version != 1 or flags > 0x1F:
        raise message.damage("its version or its flags are unknown")
    cdef int kind = message.number(1) if flags & 8 else HARD
    cdef uint64_t order = message.number(8) if flags & 4 else 0
    message.skip(1 if flags & 0x10 else 0)  # the character set
    cdef bytes name = checked_name(message.take(message.number(1 << (flags & 3))), message)
    if kind == HARD:
        return order, name, message.address()
    cdef Cursor target = message.part(message.number(2), "link message")
    if kind == SOFT:
        return order, name, text(target.take(target.left()))
    if kind < EXTERNAL:
        raise message.damage("its kind is unknown")
    if kind > EXTERNAL:
        return order, name, None
    target.skip(1)
    file = text(target.terminated())
    return order, name, (file, text(target.terminated()))


cdef bytes checked_name(bytes name, Cursor structure):
    if not name or name == b"." or b"/" in name or b"\0" in name:
        raise structure.damage(f"it has the impossible name {name[:80]!r}")
    return name


cdef class SymbolTable(Search):
    """III.A.1, III.B and III.C. A version 1 B-tree of names, which lie in a local heap."""

    cdef int64_t root, heap, names_address, names_size
    cdef Cursor names  # all of them, unless one is looked up
    cdef bytes only, previous
    cdef dict found
    cdef set groups

    def __init__(self, Image image not None, Header group not None, bytes only):
        if group.symbol_table is None:
            raise ValueError("the object is not a group")
        cdef Cursor message = group.symbol_table.copy()
        self.start(image, None)
        self.root = message.address()
        self.heap = message.address()
        self.only, self.previous, self.found, self.groups = only, b"", {}, set()

    cdef dict links(self):
        cdef Cursor heap
        try:
            heap = local_heap(self.image, self.heap, self.only is None)
        except Unfetched:
            if self.only is not None:
                raise
            self.incomplete = True  # the nodes can be fetched in the same rounds
        else:
            if self.only is None:
                self.names = heap
            else:
                self.names_size = heap.length()
                heap.skip(heap.length_size)
                self.names_address = heap.address()
        self.search_node(self.root, -1)
        self.finish()
        return self.found

    cdef bytes name_at(self, int64_t offset):
        cdef Cursor name
        cdef int64_t size = 256
        if self.names is not None:
            name = self.names.copy()
            name.skip(offset)
            return name.terminated()
        while True:
            size = max(min(size, self.names_size - offset), 0)
            name = self.image.cursor(self.names_address + offset, size, "local heap")
            if size >= self.names_size - offset or b"\0" in name.copy().take(size):
                return name.terminated()
            size *= 16

    cdef int search_node(self, int64_t address, int expected_level) except -1:
        """Child i has the names after key i, up to and with key i + 1."""
        cdef Image image = self.image
        cdef Cursor node = self.node(address, 8 + 2 * image.address_size, "B-tree of a group")
        if node is None:
            return 0
        node.expect(b"TREE", 0)
        cdef int level = node.number(1)
        cdef int count = node.number(2)
        if expected_level not in (-1, level) or count > 2 * image.group_node_k:
            raise node.damage("its level or its number of children is impossible")
        address += 8 + 2 * image.address_size + image.length_size
        node = self.node(address, count * (image.address_size + image.length_size), "B-tree of a group")
        cdef int64_t child, last
        while node is not None and node.left():
            child = node.address()
            last = node.length()
            if self.only is not None and self.name_at(last) < self.only:
                continue
            if level:
                self.search_node(child, level - 1)
            else:
                self.read_entries(child)
            if self.only is not None:
                break
        return 0

    cdef int read_entries(self, int64_t address) except -1:
        cdef Image image = self.image
        cdef Cursor node = self.node(address, 8, "symbol table")
        if node is None:
            return 0
        node.expect(b"SNOD", 1)
        node.skip(1)
        cdef int count = node.number(2)
        if count > 2 * image.group_leaf_k:
            raise node.damage("it has too many entries")
        node = self.node(address + 8, count * (image.length_size + image.address_size + 24), "symbol table")
        cdef bytes name
        cdef uint64_t cached, target
        while not self.incomplete and node.left():
            name = checked_name(self.name_at(node.length()), node)
            link = node.address()
            cached = node.number(8) & 0xFFFFFFFFU
            target = node.number(16) & 0xFFFFFFFFU
            if name <= self.previous or cached > CACHES_SOFT_LINK:
                raise node.damage("its entries are out of order, or of an unknown kind")
            self.previous = name
            if cached == CACHES_SOFT_LINK:
                link = text(self.name_at(target))
            elif cached == CACHES_GROUP:
                self.groups.add(link)
            if self.only is None or name == self.only:
                self.found[text(name)] = link
        return 0
