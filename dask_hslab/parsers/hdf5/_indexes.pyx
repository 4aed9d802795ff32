"""The version 2 B-tree and the fractal heap, in which groups, attributes and chunks are indexed."""

from array import array

cimport cython
from libc.stdint cimport INT64_MAX, int64_t, uint64_t

from ...storage.rounds import Unfetched
from ._image import LeftToLibrary

from ._image cimport Cursor, Image, checksum, log2, width_of

cdef enum:
    DEEPEST = 32
    NODE_OVERHEAD = 10  # the signature, version, kind and checksum of a B-tree's node
    HUGE_OBJECTS = 1  # a kind of B-tree
    MANAGED = 0  # the kinds of object in a fractal heap
    HUGE = 1
    TINY = 2


cdef class Search:
    """A walk through an index, for all of its records or for those whose keys are `wanted`.

    A branch whose bytes are not fetched yet is passed over, so that one walk asks for all that it lacks.
    """

    cdef int start(self, Image image, wanted) except -1:
        """`wanted` is None, or ascending int64."""
        self.image, self.budget = image, image.size
        self.wants_all = wanted is None
        if wanted is not None:
            self.wanted = wanted
        return 0

    @cython.boundscheck(False)
    @cython.wraparound(False)
    cdef bint wants(self, int64_t low, int64_t high) noexcept:
        """Tell whether any key from `low` to `high`, both included, is wanted."""
        if self.wants_all:
            return True
        cdef Py_ssize_t first = 0, stop = self.wanted.shape[0], middle
        while first < stop:
            middle = (first + stop) // 2
            if self.wanted[middle] < low:
                first = middle + 1
            else:
                stop = middle
        return first < self.wanted.shape[0] and self.wanted[first] <= high

    cdef Cursor node(self, int64_t address, uint64_t size, str structure):
        """Return a cursor over a node, or None if it is not fetched yet."""
        cdef Cursor cursor
        try:
            cursor = self.image.cursor(address, size, structure)
        except Unfetched:
            self.incomplete = True
            return None
        self.budget -= size
        if self.budget < 0:
            raise cursor.damage("its index has more nodes than the file can hold")
        return cursor

    cdef int finish(self) except -1:
        if self.incomplete:
            raise Unfetched
        return 0

    cdef int64_t key(self, Cursor record) except -1:
        """Return the key of a record, and leave the cursor where it is."""
        raise NotImplementedError

    cdef int take(self, Cursor record) except -1:
        raise NotImplementedError


cdef class Records(Search):
    """Collects records whose key is a plain number."""

    cdef int64_t key(self, Cursor record) except -1:
        cdef Cursor field = record.copy()
        field.skip(self.key_offset)
        return field.number(self.key_size) & INT64_MAX

    cdef int take(self, Cursor record) except -1:
        self.found.append(record)
        return 0


cdef list records_of(Image image, int64_t address, int kind, int key_offset, int key_size, wanted):
    """Return a cursor for each record of a version 2 B-tree, or for each with the key `wanted`."""
    cdef Records records = Records.__new__(Records)
    records.start(image, None if wanted is None else array("q", [wanted]))
    records.found, records.key_offset, records.key_size = [], key_offset, key_size
    search_btree(records, address, kind)
    return records.found


cdef struct Geometry:
    int kind, record_size, count_size
    # By a node's depth: the most records in it, and the width of the count of all records below it.
    uint64_t most_records[DEEPEST + 1]
    int total_size[DEEPEST + 1]


cdef int search_btree(Search search, int64_t address, int kind) except -1:
    """III.A.2. Give `search` the records that it wants, in their order."""
    cdef Image image = search.image
    cdef Cursor header = image.cursor(address, 22 + image.address_size + image.length_size, "B-tree")
    header.expect(b"BTHD", 0)
    header.verify()
    if header.number(1) != <uint64_t>kind:
        raise header.damage("it is of the wrong kind")
    cdef Geometry geometry
    cdef uint64_t node_size = header.number(4)
    geometry.kind, geometry.record_size = kind, header.number(2)
    cdef int depth = header.number(2)
    header.skip(2)
    cdef int64_t root = header.address()
    cdef uint64_t count = header.number(2)
    if depth > DEEPEST or geometry.record_size == 0 or node_size < NODE_OVERHEAD + 64:
        raise header.damage("its depth or its sizes are impossible")

    # The widths of the counts in a node follow from how many records the nodes below it can hold.
    cdef uint64_t below = (node_size - NODE_OVERHEAD) // geometry.record_size
    cdef int level, pointer_size
    geometry.most_records[0], geometry.total_size[0] = below, 0
    geometry.count_size = width_of(below)
    for level in range(1, depth + 1):
        pointer_size = image.address_size + geometry.count_size + geometry.total_size[level - 1]
        geometry.most_records[level] = (
            (node_size - NODE_OVERHEAD - pointer_size) // (geometry.record_size + pointer_size)
        )
        below = (geometry.most_records[level] + 1) * below + geometry.most_records[level]
        geometry.total_size[level] = width_of(below)
    if count:
        search_node(search, &geometry, root, depth, count, 0, INT64_MAX)
    return search.finish()


cdef int search_node(
    Search search,
    const Geometry* geometry,
    int64_t address,
    int depth,
    uint64_t count,
    int64_t low,
    int64_t high,
) except -1:
    """The node's keys lie from `low` to `high`. An inner node has records too, between its children."""
    cdef uint64_t size = NODE_OVERHEAD + count * geometry.record_size
    if depth:
        size += (count + 1) * (
            search.image.address_size + geometry.count_size + geometry.total_size[depth - 1]
        )
    cdef Cursor node = search.node(address, size, "B-tree node")
    if node is None:
        return 0
    node.expect(b"BTIN" if depth else b"BTLF", 0)
    node.verify()
    if node.number(1) != <uint64_t>geometry.kind or count > geometry.most_records[depth]:
        raise node.damage("it does not fit its B-tree")

    cdef Cursor records = node.part(count * geometry.record_size, "B-tree node")
    cdef Cursor record = None
    cdef int64_t key, child
    cdef uint64_t number, child_count
    for number in range(count + 1):
        key = high
        if number < count:
            record = records.part(geometry.record_size, "B-tree record")
            key = search.key(record)
        if key < low:
            raise node.damage("its records are out of order")
        if depth:
            child = node.address()
            child_count = node.number(geometry.count_size)
            node.skip(geometry.total_size[depth - 1])
            if search.wants(low, key):
                search_node(search, geometry, child, depth - 1, child_count, low, key)
        if number < count and search.wants(key, key):
            search.take(record)
        low = key
    return 0


cdef FractalHeap heap_at(Image image, int64_t address):
    heap = image.heaps.get(address)
    if heap is None:
        heap = image.heaps[address] = FractalHeap(image, address)
    return heap


@cython.final
cdef class FractalHeap:
    """III.G. Objects lie in direct blocks, under a table of indirect ones whose rows double in size."""

    def __init__(self, Image image not None, int64_t address):
        cdef int size = 26 + 3 * image.address_size + 12 * image.length_size
        cdef Cursor header = image.cursor(address, size, "fractal heap")
        header.expect(b"FRHP", 0)
        self.image, self.header, self.address, self.blocks = image, header, address, {}
        self.id_size = header.number(2)
        cdef int pipeline_size = header.number(2)
        if pipeline_size:
            image.cursor(address, size + image.length_size + 4 + pipeline_size, "fractal heap").verify()
            raise LeftToLibrary("the names in a group are compressed")
        header.verify()
        self.has_checksums = header.number(1) & 2
        cdef uint64_t largest_object = header.number(4)
        header.skip(image.length_size)
        self.huge_tree = header.address()
        header.skip(image.address_size + 9 * image.length_size)
        self.width = header.number(2)
        self.first_block_size = header.length()
        cdef uint64_t largest_block = header.length()
        cdef int offset_bits = header.number(2)
        header.skip(2)
        self.root = header.address()
        self.root_rows = header.number(2)

        self.offset_size = (offset_bits + 7) // 8
        self.length_size = min((log2(largest_block) + 7) // 8, width_of(largest_object))
        self.first_row_bits = log2(self.first_block_size) + log2(self.width)
        self.direct_rows = log2(largest_block) - log2(self.first_block_size) + 2
        if (
            self.width != 1 << log2(self.width)
            or self.first_block_size != 1ULL << log2(self.first_block_size)
            or largest_block < self.first_block_size
            or offset_bits > 64
            or self.first_row_bits + self.root_rows > 62
        ):
            raise header.damage("its table of blocks is impossible")

    cdef Cursor get(self, Cursor heap_id, str structure):
        """Return a cursor over the object with this id."""
        cdef int flags = heap_id.number(1)
        cdef int kind = flags >> 4
        cdef uint64_t offset
        if kind == MANAGED:
            offset = heap_id.number(self.offset_size)
            return self.managed(offset, heap_id.number(self.length_size), structure)
        if kind == HUGE:
            return self.huge(heap_id, structure)
        if kind == TINY:
            return heap_id.part((flags & 15) + 1, structure)
        raise heap_id.damage("it refers to an unknown kind of object")

    cdef Cursor huge(self, Cursor heap_id, str structure):
        cdef Image image = self.image
        cdef Cursor place = heap_id
        cdef int place_size = image.address_size + image.length_size
        if self.id_size - 1 < place_size:  # else the id has room for the address and the length
            number = heap_id.number(min(self.id_size - 1, 8)) & INT64_MAX
            found = records_of(image, self.huge_tree, HUGE_OBJECTS, place_size, image.length_size, number)
            if len(found) != 1:
                raise self.header.damage("it lacks a large object")
            place = found[0]
        cdef int64_t address = place.address()
        return image.cursor(address, place.length(), structure)

    cdef Cursor managed(self, uint64_t offset, uint64_t length, str structure):
        """Offsets count through all blocks, with their headers. The first two rows have one block size."""
        cdef int64_t address = self.root
        cdef uint64_t start = 0, size = self.first_block_size, row_start, column
        cdef int rows = self.root_rows, row
        cdef Cursor block
        while rows:
            block = self.block(address, start, 0, rows)
            row, row_start, size = 0, 0, self.first_block_size
            if (offset - start) >> self.first_row_bits:
                row = log2(offset - start) - self.first_row_bits + 1
                if row >= rows:
                    raise self.header.damage("an object lies outside it")
                row_start, size = 1ULL << log2(offset - start), self.first_block_size << (row - 1)
            column = (offset - start - row_start) // size
            block.skip((row * <uint64_t>self.width + column) * block.address_size)
            address = block.address()
            start += row_start + column * size
            if row < self.direct_rows:
                break
            rows = log2(size) - self.first_row_bits + 1
            if not 0 < rows <= row:
                raise self.header.damage("its table of blocks is impossible")
        block = self.block(address, start, size, 0)
        if offset - start < <uint64_t>(block.at - block.start):
            raise block.damage("an object lies in its header")
        block.skip(offset - start - (block.at - block.start))
        return block.part(length, structure)

    cdef Cursor block(self, int64_t address, uint64_t offset, uint64_t size, int rows):
        """Return a cursor past the header of an indirect block of so many `rows`, or else a direct one."""
        key = address, offset, rows
        cdef Cursor block = self.blocks.get(key)
        if block is not None:
            return block.copy()
        cdef int header_size = 5 + self.image.address_size + self.offset_size
        if rows:
            size = header_size + <uint64_t>rows * self.width * self.image.address_size + 4
        block = self.image.cursor(address, size, "fractal heap block")
        block.expect(b"FHIB" if rows else b"FHDB", 0)
        if block.address() != self.address or block.number(self.offset_size) != offset:
            raise block.damage("it belongs elsewhere")
        if rows:
            block.verify()
        elif self.has_checksums:
            verify_direct_block(block)
        self.blocks[key] = block
        return block.copy()


cdef int verify_direct_block(Cursor block) except -1:
    """The checksum follows the header, and covers the whole block with itself as zeros."""
    cdef int64_t place = block.at - block.start
    cdef uint64_t stored = block.number(4)
    cdef Cursor whole = block.copy()
    whole.at = whole.start
    before = whole.take(place)
    whole.skip(4)
    cdef bytes zeroed = b"".join([before, bytes(4), whole.take(whole.left())])
    if checksum(zeroed, len(zeroed)) != stored:
        raise block.damage("it fails its checksum")
    return 0
