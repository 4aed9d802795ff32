"""The indexes of a dataset's chunks. Each gives a chunk table: position, address, size and filter mask.

`wanted` is None for all chunks, or their ascending positions, and then only the nodes on the way are read.
"""

from cpython.bytearray cimport PyByteArray_AsString, PyByteArray_Resize
from libc.stdint cimport INT64_MAX, int64_t, uint8_t, uint64_t

from ._image cimport UNDEFINED, Cursor, Image, log2
from ._indexes cimport Search, search_btree

cdef enum:
    MOST_AXES = 32
    PLAIN_CHUNKS = 10  # the kinds of version 2 B-tree
    FILTERED_CHUNKS = 11


cdef class ChunkSearch(Search):
    """`chunk_bytes` is the size of an unfiltered chunk, which the newer indexes do not store."""

    cdef bytearray table
    cdef int64_t count, last_position, chunk_bytes
    cdef bint is_filtered
    cdef int entry_size  # of an address, and for filtered chunks of a size and a mask too

    def __init__(self, Image image not None, int64_t chunk_bytes, bint is_filtered, wanted):
        self.start(image, wanted)
        self.table, self.last_position = bytearray(), -1
        self.chunk_bytes, self.is_filtered = chunk_bytes, is_filtered

    cdef int add(
        self, Cursor node, int64_t position, int64_t address, uint64_t size, uint64_t mask
    ) except -1:
        if position <= self.last_position:
            raise node.damage("its chunks are out of order")
        if size == 0 or size >> 62:
            raise node.damage(f"a chunk in it has the size {size}")
        if 32 * self.count == len(self.table):
            PyByteArray_Resize(self.table, 64 * self.count + 32)
        cdef int64_t* row = <int64_t*>PyByteArray_AsString(self.table) + 4 * self.count
        row[0], row[1], row[2], row[3] = position, self.image.base + address, size, mask
        self.count += 1
        self.last_position = position
        return 0

    cdef int add_entry(self, Cursor entry, int64_t position) except -1:
        """Pass an entry of one of the newer indexes, and add its chunk if that is written and wanted."""
        cdef int64_t address = entry.address()
        cdef uint64_t size = self.chunk_bytes, mask = 0
        if self.is_filtered:
            size = entry.number(self.entry_size - entry.address_size - 4)
            mask = entry.number(4)
        if address != UNDEFINED and self.wants(position, position):
            self.add(entry, position, address, size, mask)
        return 0

    cdef int check_entry_size(self, Cursor header) except -1:
        cdef int rest = self.entry_size - header.address_size
        if not (5 <= rest <= 12 if self.is_filtered else rest == 0):
            raise header.damage("its entries do not fit the dataset's filters")
        return 0

    cdef bytearray result(self):
        self.finish()
        PyByteArray_Resize(self.table, 32 * self.count)
        return self.table


cdef class ChunkTree(ChunkSearch):
    """A B-tree of coordinates. Positions are those in `grid`, and chunks outside it are left out."""

    cdef int rank
    cdef uint64_t grid[MOST_AXES]
    cdef uint64_t steps[MOST_AXES]  # by which the stored coordinates go
    cdef bint is_inside  # whether the latest coordinates were

    cdef int set_grid(self, tuple grid, tuple steps) except -1:
        cells = 1
        if not 0 < len(grid) == len(steps) <= MOST_AXES:
            raise ValueError("impossible rank")
        self.rank = len(grid)
        for axis in range(self.rank):
            self.grid[axis], self.steps[axis] = grid[axis], steps[axis]
            cells *= grid[axis]
        if not 0 < cells <= INT64_MAX or 0 in steps:
            raise ValueError("impossible grid")
        return 0

    cdef int64_t position(self, Cursor coordinates) except -1:
        """Return how many chunks of the grid come before these coordinates."""
        cdef uint64_t position = 0, stored, along
        cdef int axis
        self.is_inside = True
        for axis in range(self.rank):
            stored = coordinates.number(8)
            along = stored // self.steps[axis]
            if along * self.steps[axis] != stored:
                raise coordinates.damage("a chunk in it starts off the grid")
            position *= self.grid[axis]
            if self.is_inside:
                position += min(along, self.grid[axis])
                self.is_inside = along < self.grid[axis]
        return position

    def version1(self, int64_t address, tuple grid, tuple chunk_shape):
        """III.A.1. A key has a size, a mask, and the chunk's first element with one more axis."""
        self.set_grid(grid, chunk_shape)
        self.search_node(address, -1, INT64_MAX)
        return self.result()

    cdef int search_node(self, int64_t address, int expected_level, int64_t high) except -1:
        cdef Image image = self.image
        cdef int header_size = 8 + 2 * image.address_size
        cdef Cursor node = self.node(address, header_size, "B-tree of chunks")
        if node is None:
            return 0
        node.expect(b"TREE", 1)
        cdef int level = node.number(1)
        cdef int count = node.number(2)
        if expected_level not in (-1, level) or count > 2 * image.chunk_node_k:
            raise node.damage("its level or its number of children is impossible")
        if count == 0 and expected_level != -1:
            raise node.damage("it is empty")
        cdef int64_t entry_size = 16 + 8 * self.rank + image.address_size
        node = self.node(address + header_size, count * entry_size, node.structure)

        cdef uint64_t size, mask
        cdef int64_t position, child, earlier_position = -1, earlier_child = UNDEFINED
        while node is not None and node.left():
            size = node.number(4)
            mask = node.number(4)
            position = self.position(node)
            if (node.number(8) and level == 0) or not earlier_position <= position <= high:
                raise node.damage("its keys are out of order")
            child = node.address()
            if child == UNDEFINED:
                raise node.damage("a child of it has no address")
            if level == 0 and self.is_inside and self.wants(position, position):
                self.add(node, position, child, size, mask)
            # An inner node's child is entered once the next key tells where it ends.
            if level and earlier_position >= 0 and self.wants(earlier_position, position):
                self.search_node(earlier_child, level - 1, position)
            earlier_position, earlier_child = position, child
        if level and earlier_position >= 0 and self.wants(earlier_position, high):
            self.search_node(earlier_child, level - 1, high)
        return 0

    def version2(self, int64_t address, tuple grid):
        """VII.E. A record is an entry, and then the chunk's coordinates in the grid."""
        self.set_grid(grid, (1,) * len(grid))
        search_btree(self, address, FILTERED_CHUNKS if self.is_filtered else PLAIN_CHUNKS)
        return self.result()

    cdef int64_t key(self, Cursor record) except -1:
        self.entry_size = record.left() - 8 * self.rank
        self.check_entry_size(record)
        cdef Cursor coordinates = record.copy()
        coordinates.skip(self.entry_size)
        return self.position(coordinates)

    cdef int take(self, Cursor record) except -1:
        cdef int64_t position = self.key(record)
        if self.is_inside:
            self.add_entry(record, position)
        return 0


cdef class ChunkArray(ChunkSearch):
    """An array of entries. Positions are the places in it, which go by the dataset's largest shape."""

    cdef int64_t header_address, page_length, length

    cdef int read_kind(self, Cursor header) except -1:
        if header.number(1) != <uint64_t>self.is_filtered:
            raise header.damage("it does not fit the dataset's filters")
        self.entry_size = header.number(1)
        return self.check_entry_size(header)

    cdef Cursor block(self, int64_t address, const char* signature, uint64_t contents_size):
        """Return a cursor over the contents of a block, or None if it is not fetched yet."""
        cdef Cursor block = self.node(
            address, 10 + self.image.address_size + contents_size, "array of chunks"
        )
        if block is None:
            return None
        block.expect(signature, 0)
        block.verify()
        block.skip(1)
        if block.address() != self.header_address:
            raise block.damage("it belongs to another array")
        return block

    cdef int add_entries(self, Cursor block, int64_t first, int64_t count) except -1:
        cdef int64_t position
        for position in range(first, min(first + count, self.length)):
            self.add_entry(block, position)
        return 0

    cdef int add_pages(
        self, int64_t address, int64_t first, int64_t count, const uint8_t* bitmap, int64_t bit
    ) except -1:
        """A page whose bit is clear was never written. Bits count from the most significant."""
        cdef int64_t stop = first + count, length
        cdef Cursor page
        while first < min(stop, self.length):
            length = min(self.page_length, stop - first)
            if bitmap[bit // 8] & 0x80 >> bit % 8 and self.wants(first, first + length - 1):
                page = self.node(address, length * self.entry_size + 4, "page of chunks")
                if page is not None:
                    page.verify()
                    self.add_entries(page, first, length)
            address += length * self.entry_size + 4
            first += length
            bit += 1
        return 0

    def fixed(self, int64_t address, int64_t length):
        """VII.C. `length` is how many chunks the largest shape has."""
        cdef Image image = self.image
        cdef Cursor header = image.cursor(address, 12 + image.length_size + image.address_size, "fixed array")
        header.expect(b"FAHD", 0)
        header.verify()
        self.read_kind(header)
        cdef int page_bits = header.number(1)
        if header.length() != length or length >> 48 or page_bits > 32:
            raise header.damage("its length does not fit the dataset")
        self.header_address, self.length, self.page_length = address, length, 1LL << page_bits
        address = header.address()
        if address == UNDEFINED:
            return self.result()

        cdef bint is_paged = length > self.page_length
        cdef int64_t pages = (length + self.page_length - 1) // self.page_length
        cdef int64_t size = (pages + 7) // 8 if is_paged else length * self.entry_size
        cdef Cursor block = self.block(address, b"FADB", size)
        if block is not None and is_paged:
            self.add_pages(address + 10 + image.address_size + size, 0, length, block.advance(size), 0)
        elif block is not None:
            self.add_entries(block, 0, length)
        return self.result()

    def extensible(self, int64_t address, int64_t length):
        """VII.D. The index block has the first entries, and the addresses of rows of data blocks.

        Row i has 2 ** (i // 2) blocks. The first rows are in the index block, and each later one is in a
        secondary block. Entries from `length` on lie outside the dataset.
        """
        cdef Image image = self.image
        cdef Cursor header = image.cursor(
            address, 16 + 6 * image.length_size + image.address_size, "extensible array"
        )
        header.expect(b"EAHD", 0)
        header.verify()
        self.read_kind(header)
        cdef int length_bits = header.number(1)
        cdef int own_entries = header.number(1)
        cdef int shortest_block = header.number(1)
        cdef int fewest_pointers = header.number(1)
        cdef int page_bits = header.number(1)
        header.skip(4 * image.length_size)
        self.header_address, self.length = address, min(header.length(), length)
        header.skip(image.length_size)
        address = header.address()
        cdef int rows = 1 + length_bits - log2(shortest_block), own_rows = 2 * log2(fewest_pointers)
        if (
            length_bits > 48
            or page_bits > 32
            or rows < own_rows
            or shortest_block != 1 << log2(shortest_block)
            or fewest_pointers != 1 << log2(fewest_pointers)
        ):
            raise header.damage("its parameters are impossible")
        self.page_length = 1LL << page_bits
        if address == UNDEFINED:
            return self.result()

        cdef int pointers = 2 * (fewest_pointers - 1) + rows - own_rows, offset_size = (length_bits + 7) // 8
        cdef Cursor index = self.block(
            address, b"EAIB", own_entries * self.entry_size + pointers * image.address_size
        )
        if index is None:
            return self.result()
        self.add_entries(index.part(own_entries * self.entry_size, index.structure), 0, own_entries)
        cdef int64_t first = own_entries, blocks, block_length
        cdef int row
        for row in range(rows):
            blocks, block_length = 1LL << row // 2, <int64_t>shortest_block << (row + 1) // 2
            if row < own_rows:
                self.add_row(index, first, blocks, block_length, offset_size, NULL)
            else:
                self.add_secondary(index.address(), first, blocks, block_length, offset_size)
            first += blocks * block_length
        return self.result()

    cdef int add_secondary(
        self, int64_t address, int64_t first, int64_t blocks, int64_t block_length, int offset_size
    ) except -1:
        if address == UNDEFINED or not self.wants(first, first + blocks * block_length - 1):
            return 0
        cdef int64_t bitmap_size = 0
        if block_length > self.page_length:
            bitmap_size = blocks * ((block_length // self.page_length + 7) // 8)
        cdef Cursor block = self.block(
            address, b"EASB", offset_size + bitmap_size + blocks * self.image.address_size
        )
        if block is None:
            return 0
        block.skip(offset_size)
        cdef const uint8_t* bitmap = block.advance(bitmap_size)
        return self.add_row(block, first, blocks, block_length, offset_size, bitmap)

    cdef int add_row(
        self,
        Cursor pointers,
        int64_t first,
        int64_t blocks,
        int64_t block_length,
        int offset_size,
        const uint8_t* bitmap,
    ) except -1:
        cdef bint is_paged = block_length > self.page_length
        cdef int64_t number, address, start, entries_size, first_page
        cdef Cursor block
        if is_paged and bitmap == NULL:
            raise pointers.damage("its first blocks are longer than a page")
        for number in range(blocks):
            address, start = pointers.address(), first + number * block_length
            if address == UNDEFINED or not self.wants(start, start + block_length - 1):
                continue
            entries_size = 0 if is_paged else block_length * self.entry_size
            block = self.block(address, b"EADB", offset_size + entries_size)
            if is_paged:
                address += 10 + self.image.address_size + offset_size
                first_page = number * (block_length // self.page_length)
                self.add_pages(address, start, block_length, bitmap, first_page)
            elif block is not None:
                block.skip(offset_size)
                self.add_entries(block, start, block_length)
        return 0
