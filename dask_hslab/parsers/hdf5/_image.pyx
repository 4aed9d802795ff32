"""The bytes of an HDF5 file, and the cursor through which all of its structures are read.

Only this module touches raw memory. A cursor checks every step against the end of its structure, so the
parsers above it cannot stray, whatever the file says. Section numbers are those of the HDF5 File Format
Specification, version 3.
"""

cimport cython
from cpython.bytes cimport PyBytes_FromStringAndSize
from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memchr, memcmp, memcpy, memset

from ...storage.rounds import Unfetched

cdef uint64_t LARGEST_NUMBER = 1ULL << 62  # of an address or a size, so that sums of two cannot overflow
cdef uint64_t LARGEST_STRUCTURE = 1ULL << 28
cdef uint64_t LARGEST_COLLECTION = 1ULL << 33  # one sequence in it may be very long
cdef int64_t MOST_KEPT = 1 << 24  # bytes of pages, and of collections


class Damage(Exception):
    """A structure is not as the format specifies. The message names it, but not the file."""


class LeftToLibrary(Exception):
    """The file uses a rare feature that only libhdf5 reads."""


cdef inline uint32_t rotated(uint32_t word, int bits) noexcept nogil:
    return (word << bits) | (word >> (32 - bits))


cdef inline uint32_t word_at(const uint8_t* data) noexcept nogil:
    return data[0] | <uint32_t>data[1] << 8 | <uint32_t>data[2] << 16 | <uint32_t>data[3] << 24


cdef uint32_t checksum(const uint8_t* data, int64_t size) noexcept nogil:
    """Bob Jenkins' lookup3, which the format uses for checksums and for the hashes of names."""
    cdef uint32_t a = 0xDEADBEEFU + <uint32_t>size
    cdef uint32_t b = a, c = a
    cdef uint8_t tail[12]
    if size == 0:
        return c
    while size > 12:
        a += word_at(data)
        b += word_at(data + 4)
        c += word_at(data + 8)
        a, c = (a - c) ^ rotated(c, 4), c + b
        b, a = (b - a) ^ rotated(a, 6), a + c
        c, b = (c - b) ^ rotated(b, 8), b + a
        a, c = (a - c) ^ rotated(c, 16), c + b
        b, a = (b - a) ^ rotated(a, 19), a + c
        c, b = (c - b) ^ rotated(b, 4), b + a
        data += 12
        size -= 12
    memset(tail, 0, 12)
    memcpy(tail, data, size)
    a += word_at(tail)
    b += word_at(tail + 4)
    c += word_at(tail + 8)
    c = (c ^ b) - rotated(b, 14)
    a = (a ^ c) - rotated(c, 11)
    b = (b ^ a) - rotated(a, 25)
    c = (c ^ b) - rotated(b, 16)
    a = (a ^ c) - rotated(c, 4)
    b = (b ^ a) - rotated(a, 14)
    return (c ^ b) - rotated(b, 24)


@cython.final
@cython.freelist(64)
@cython.no_gc
cdef class Cursor:
    """A position in one structure. Numbers are little-endian."""

    def __cinit__(self):
        self.start = self.at = self.end = <const uint8_t*>b""

    def __init__(self, bytes data not None, str structure not None, int address_size, int length_size):
        self.data, self.structure, self.origin = data, structure, UNDEFINED
        self.address_size, self.length_size = address_size, length_size
        self.start = self.at = data
        self.end = self.start + len(data)

    cpdef object damage(self, str cause):
        place = "" if self.origin == UNDEFINED else f" at byte {self.origin}"
        return Damage(f"the {self.structure}{place} is damaged: {cause}")

    cpdef int64_t left(self) noexcept:
        return self.end - self.at

    cdef const uint8_t* advance(self, uint64_t size) except NULL:
        if size > <uint64_t>(self.end - self.at):
            raise self.damage("it ends before its contents do")
        self.at += size
        return self.at - size

    cpdef int skip(self, uint64_t size) except -1:
        self.advance(size)
        return 0

    cpdef uint64_t number(self, int size) except? 0xDEAD:
        """Of a field of over 8 bytes, return the lowest 8."""
        cdef const uint8_t* data = self.advance(size)
        cdef uint64_t value = 0
        cdef int place
        if size >= 8:
            return word_at(data) | <uint64_t>word_at(data + 4) << 32
        for place in range(size):
            value |= <uint64_t>data[place] << (8 * place)
        return value

    cpdef int64_t address(self) except -2:
        """Return an address, or UNDEFINED."""
        return number_or_undefined(self, self.address_size)

    cpdef int64_t limit(self) except -2:
        """Return a length, or UNDEFINED for one that is unlimited."""
        return number_or_undefined(self, self.length_size)

    cpdef int64_t length(self) except -1:
        cdef uint64_t value = self.number(self.length_size)
        if value >= LARGEST_NUMBER:
            raise self.damage(f"it has the impossible length {value}")
        return value

    cpdef bytes take(self, uint64_t size):
        return PyBytes_FromStringAndSize(<const char*>self.advance(size), size)

    cpdef bytes terminated(self):
        """Return the bytes before the next NUL, and pass that."""
        cdef const uint8_t* stop = <const uint8_t*>memchr(self.at, 0, self.end - self.at)
        if stop == NULL:
            raise self.damage("a name in it has no end")
        text = self.take(stop - self.at)
        self.at += 1
        return text

    cdef Cursor part(self, uint64_t size, str structure):
        """Pass over a structure within this one, and return a cursor for it."""
        cdef Cursor inner = self.copy()
        inner.start = self.advance(size)
        inner.end = self.at
        inner.structure = structure
        if self.origin != UNDEFINED:
            inner.origin += inner.start - self.start
        return inner

    cdef Cursor copy(self):
        cdef Cursor twin = Cursor.__new__(Cursor)
        twin.data, twin.structure, twin.origin = self.data, self.structure, self.origin
        twin.address_size, twin.length_size = self.address_size, self.length_size
        twin.start, twin.at, twin.end = self.start, self.at, self.end
        return twin

    cdef int expect(self, const char* signature, int version) except -1:
        """Pass a signature of four letters, and a version unless that is -1."""
        if memcmp(self.advance(4), signature, 4):
            raise self.damage("it lacks its signature")
        if version >= 0 and self.number(1) != <uint64_t>version:
            raise self.damage("it has an unknown version")
        return 0

    cdef int verify(self) except -1:
        """Compare the checksum in the last four bytes, and leave those out from here on."""
        if self.end - self.at < 4:
            raise self.damage("it ends before its checksum")
        self.end -= 4
        if checksum(self.start, self.end - self.start) != word_at(self.end):
            raise self.damage("it fails its checksum")
        return 0

    def verified(self):
        """Return this cursor, once the checksum at its end is verified."""
        self.verify()
        return self


cdef int64_t number_or_undefined(Cursor cursor, int size) except -2:
    cdef uint64_t value = cursor.number(size)
    if value == (~0ULL if size >= 8 else (1ULL << 8 * size) - 1):
        return UNDEFINED
    if value >= LARGEST_NUMBER:
        raise cursor.damage(f"it has the impossible address or length {value}")
    return value


@cython.final
cdef class Image:
    """The address space of one file, for one thread.

    `read(start, stop)` gives bytes of the file, and may raise `Unfetched`. Addresses count from `base`.
    """

    def __init__(self, read, int64_t size, int64_t page_size):
        if size < 0 or page_size <= 0:
            raise ValueError("impossible size of a file or a page")
        self.read, self.size, self.page_size = read, size, page_size
        self.address_size = self.length_size = 8
        self.shared_table = UNDEFINED
        self.group_leaf_k, self.group_node_k, self.chunk_node_k = 4, 16, 32
        self.pages, self.collections, self.heaps = {}, {}, {}

    def locate(self, int64_t base, int address_size, int length_size):
        """Take what the superblock says of addresses."""
        if not 0 <= base <= self.size or {address_size, length_size} - {2, 4, 8, 16, 32}:
            raise Damage(f"the superblock at byte {base} is damaged: its addresses have an impossible size")
        self.base, self.address_size, self.length_size = base, address_size, length_size

    cpdef Cursor cursor(self, int64_t address, uint64_t size, str structure):
        """Return a cursor over so many bytes at an address."""
        return self.window(address, size, structure, LARGEST_STRUCTURE)

    cdef Cursor window(self, int64_t address, uint64_t size, str structure, uint64_t largest):
        cdef int64_t room = self.size - self.base
        if address < 0:
            raise Damage(f"the address of a {structure} is damaged: it is undefined")
        cdef Cursor cursor = Cursor.__new__(Cursor)
        cursor.structure, cursor.origin = structure, self.base + min(address, <int64_t>LARGEST_NUMBER)
        cursor.address_size, cursor.length_size = self.address_size, self.length_size
        if address > room or size > <uint64_t>(room - address):
            raise cursor.damage("it lies past the end of the file")
        if size > largest:
            raise cursor.damage(f"it declares {size} bytes, and at most {largest} are read")

        cdef int64_t start = cursor.origin
        cdef int64_t within = start % self.page_size
        if within + <int64_t>size > self.page_size or size == 0:
            cursor.data, within = self.read_exactly(start, start + size), 0
        else:
            start -= within
            cursor.data = self.pages.get(start)
            if cursor.data is None:
                if len(self.pages) * self.page_size > MOST_KEPT:
                    self.pages.clear()
                cursor.data = self.read_exactly(start, min(start + self.page_size, self.size))
                self.pages[start] = cursor.data
        cursor.start = cursor.at = <const uint8_t*>cursor.data + within
        cursor.end = cursor.start + size
        return cursor

    cdef bytes read_exactly(self, int64_t start, int64_t stop):
        cdef bytes data = self.read(start, stop) if start < stop else b""
        if data is None or len(data) != stop - start:
            raise Damage(f"the file is truncated: it ends before byte {stop}")
        return data

    cpdef bytes heap_object(self, int64_t address, uint32_t index):
        """Return an object in a collection of the global heap."""
        found = self.collection(address).get(index)
        if found is None:
            place = self.base + address
            raise Damage(f"the global heap at byte {place} is damaged: it lacks its object {index}")
        return found

    cdef dict collection(self, int64_t address):
        """III.E. Return the objects by their index. The headers of both are padded to 8 bytes."""
        cdef dict objects = self.collections.get(address)
        if objects is not None:
            return objects
        cdef int header_size = (8 + self.length_size + 7) & ~7
        cdef int padding = header_size - 8 - self.length_size
        cdef Cursor cursor = self.cursor(address, header_size, "global heap")
        cursor.expect(b"GCOL", 1)
        cursor.skip(3)
        cdef int64_t size = cursor.length()
        cursor = self.window(address, size, "global heap", LARGEST_COLLECTION)
        cursor.skip(header_size)

        cdef int64_t index, length
        objects = {}
        while cursor.left() >= header_size:
            index = cursor.number(2)
            cursor.skip(6)
            length = cursor.length()
            cursor.skip(padding)
            if index:
                objects[index] = cursor.take(length)
                cursor.skip(min(-length & 7, cursor.left()))
            elif length < header_size:  # free space, whose size includes its header
                break
            else:
                cursor.skip(length - header_size)
        if self.collected + size > MOST_KEPT:
            self.collections, self.collected = {}, 0
        self.collections[address] = objects
        self.collected += size
        return objects

    cdef tuple variable_item(self, Cursor descriptor, uint64_t item_size):
        """Return the length and the bytes of the value of variable length that a descriptor refers to."""
        cdef uint64_t length = descriptor.number(4)
        cdef int64_t address = descriptor.address()
        cdef uint32_t index = descriptor.number(4)
        if address == 0:
            return 0, b""
        data = self.heap_object(address, index)
        if item_size >> 32 or <uint64_t>len(data) != length * item_size:
            place = self.base + address
            raise Damage(f"the global heap at byte {place} is damaged: its object {index} has the wrong size")
        return length, data

    def variable_items(self, bytes descriptors not None, uint64_t item_size):
        """Return the bytes of each value of variable length. One round fetches all their collections."""
        cdef Cursor cursor = Cursor(
            descriptors, "value of variable length", self.address_size, self.length_size
        )
        cdef list items = []
        cdef bint incomplete = False
        while cursor.left():
            try:
                items.append(self.variable_item(cursor, item_size)[1])
            except Unfetched:
                incomplete = True
        if incomplete:
            raise Unfetched
        return items


def checksum_of(bytes data not None):
    """Return the checksum that would follow these bytes in a file."""
    return checksum(data, len(data))
