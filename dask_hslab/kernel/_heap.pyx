"""Variable-length strings, taken from the collections of an HDF5 file's global heap.

A collection is a header ("GCOL", version 1, its size) and then objects: each a header (its index, its
size) and its bytes, padded to a multiple of 8. The object of index 0 is free space.
"""

import os

import numpy as np

cimport cython
from cpython.unicode cimport PyUnicode_DecodeUTF8
from libc.errno cimport errno
from libc.stdint cimport INT64_MAX, int64_t, uint8_t, uint64_t
from libc.stdlib cimport free, malloc, realloc
from libc.string cimport memcmp, memcpy, strlen

from ._codecs cimport little_endian
from ._common cimport OUTSIDE_FILE, READ_FAILED, Scratch, read_exactly, reserve

cdef enum:
    HEADER = 16  # of a collection and of an object, padded; the size is at byte 8 in both
    INDICES = 65536
    EMPTY = 0  # the places in the gathered text of the two strings that have no object
    FILL = 1


cdef enum Flaw:
    SOUND
    OUTSIDE
    TOO_LARGE
    NO_COLLECTION
    OVERLAPS
    NO_OBJECT
    OTHER_LENGTH
    NO_MEMORY
    UNREADABLE

REASONS = {
    OUTSIDE: "lies past the end of the file",
    TOO_LARGE: "takes more bytes than the hint max_chunk_size allows",
    NO_COLLECTION: "has no valid header",
    OVERLAPS: "declares sizes that do not fit",
    NO_OBJECT: "lacks a string that the dataset refers to",
    OTHER_LENGTH: "holds a string of another length than the dataset says",
}


class HeapFault(Exception):
    """Its arguments are the collection's position among the addresses, and what is wrong with it."""


cdef struct Row:
    int64_t position, address, size, room


cdef struct Input:
    const uint8_t* memory  # NULL for a file
    int descriptor
    int64_t size, largest


cdef inline uint64_t number(const uint8_t* data, int size) noexcept nogil:
    # With a constant size, the compiler makes one load of the loop.
    return little_endian(data, 8) if size == 8 else little_endian(data, size)


@cython.final
cdef class Strings:
    """The strings that some descriptors refer to: `gather` each of the collections, then `decode`.

    A descriptor that equals `unwritten` stands for the string `fill`. One thread may use the object.
    """

    cdef readonly object addresses  # of the collections, ascending
    cdef readonly object sizes  # of those that `gather` was given only a part of; 0 for the others

    cdef const uint8_t[:, ::1] descriptors
    cdef int address_size, length_size
    # Neighbouring descriptors with one address are a run. Collection i has runs[bounds[i]:bounds[i + 1]].
    cdef const int64_t[:, ::1] runs
    cdef const int64_t[::1] bounds
    cdef int64_t[::1] missing_sizes, starts  # where each string is in `text`; -1 until it is gathered
    cdef char* text  # each string ends in a null
    cdef int64_t text_size, text_capacity
    cdef Scratch collection
    cdef int64_t* objects  # by index, where each is in the current collection; 0 if it has none
    cdef int64_t object_count

    def __cinit__(
        self,
        const uint8_t[:, ::1] descriptors not None,
        int address_size,
        int length_size,
        bytes unwritten not None,
        bytes fill not None,
    ):
        if address_size not in (2, 4, 8) or length_size not in (2, 4, 8):
            raise ValueError("impossible size of addresses or lengths")
        if not descriptors.shape[1] == len(unwritten) == address_size + 8:
            raise ValueError("the descriptors are of the wrong size")
        self.descriptors, self.address_size, self.length_size = descriptors, address_size, length_size
        self.objects = <int64_t*>malloc(INDICES * sizeof(int64_t))
        if self.objects == NULL or self.append(<const uint8_t*>b"", 0) or self.append(fill, len(fill)):
            raise MemoryError("no memory for strings")
        self.starts = np.empty(descriptors.shape[0], np.int64)

        runs = self.find_runs(unwritten)
        runs = runs[runs[:, 0].argsort(kind="stable")]
        firsts = np.flatnonzero(np.diff(runs[:, 0], prepend=0))
        self.runs, self.bounds, self.addresses = runs, np.append(firsts, len(runs)), runs[firsts, 0]
        self.missing_sizes = self.sizes = np.zeros(len(firsts), np.int64)

    def __dealloc__(self):
        free(self.text)
        free(self.collection.data)
        free(self.objects)

    @cython.boundscheck(False)
    @cython.wraparound(False)
    cdef object find_runs(self, const uint8_t* unwritten):
        """Return the address, start and stop of each run, and settle the strings that have no object."""
        table = np.empty((self.descriptors.shape[0], 3), np.int64)
        cdef int64_t[:, ::1] runs = table
        cdef int64_t i, address, previous = 0, count = 0
        cdef const uint8_t* descriptor
        with nogil:
            for i in range(self.descriptors.shape[0]):
                descriptor = &self.descriptors[i, 0]
                address = min(number(descriptor + 4, self.address_size), <uint64_t>INT64_MAX)
                self.starts[i] = -1 if address else EMPTY
                if descriptor[3] == unwritten[3] and not memcmp(descriptor, unwritten, self.address_size + 8):
                    self.starts[i], address = FILL, 0
                if address and address != previous:
                    runs[count, 0], runs[count, 1] = address, i
                    count += 1
                if address:
                    runs[count - 1, 2] = i + 1
                previous = address
        return table[:count]

    def gather(self, const int64_t[:, ::1] rows not None, origin, int64_t largest):
        """Copy the strings out of the collections in `rows`: position, address, size and room.

        `origin` is a file descriptor, or a byte buffer that has `size` bytes of each collection; one that
        turns out longer is noted in `sizes`. `room` is the most bytes that it can have.
        """
        if rows.shape[1] != 4:
            raise ValueError("malformed table of collections")
        cdef const uint8_t[::1] memory
        cdef Input source = Input(NULL, -1, 0, largest)
        if isinstance(origin, int):
            source.descriptor, source.size = origin, os.fstat(origin).st_size
        else:
            memory = origin
            source.size = memory.shape[0]
            source.memory = &memory[0] if source.size else <const uint8_t*>b""

        cdef const Row* row = NULL
        cdef Flaw flaw = SOUND
        cdef int64_t i
        cdef int error_number
        with nogil:
            for i in range(rows.shape[0]):
                row = <const Row*>&rows[i, 0]
                if not 0 <= row.position < self.missing_sizes.shape[0]:
                    raise ValueError("a collection's position is out of range")
                flaw = self.gather_one(row, &source)
                if flaw:
                    break
            error_number = errno

        if flaw == NO_MEMORY:
            raise MemoryError("no memory for strings")
        if flaw == UNREADABLE:
            raise OSError(error_number, os.strerror(error_number))
        if flaw:
            raise HeapFault(row.position, REASONS[flaw])

    cdef Flaw gather_one(self, const Row* row, const Input* source) noexcept nogil:
        cdef const uint8_t* data
        if row.size > source.largest:
            return TOO_LARGE
        cdef Flaw flaw = self.load(source, row.address, HEADER, &data)
        if flaw:
            return flaw
        cdef uint64_t size = number(data + 8, self.length_size)
        if memcmp(data, b"GCOL\x01", 5) or size < HEADER:
            return NO_COLLECTION
        if row.room < 0 or size > <uint64_t>row.room:
            return OVERLAPS
        if <int64_t>size > source.largest:
            return TOO_LARGE
        if source.memory != NULL and <int64_t>size > row.size:
            self.missing_sizes[row.position] = size
            return SOUND
        self.missing_sizes[row.position] = 0
        flaw = self.load(source, row.address, size, &data)
        if not flaw:
            flaw = self.list_objects(data, size)
        if not flaw:
            flaw = self.copy_strings(data, row.position)
        return flaw

    cdef Flaw load(
        self, const Input* source, int64_t address, int64_t size, const uint8_t** data
    ) noexcept nogil:
        if not (0 <= address <= source.size and size <= source.size - address):
            return OUTSIDE
        if source.memory != NULL:
            data[0] = source.memory + address
            return SOUND
        data[0] = reserve(&self.collection, size)
        if data[0] == NULL:
            return NO_MEMORY
        fault = read_exactly(source.descriptor, self.collection.data, size, address)
        return UNREADABLE if fault == READ_FAILED else OUTSIDE if fault == OUTSIDE_FILE else SOUND

    cdef Flaw list_objects(self, const uint8_t* data, int64_t size) noexcept nogil:
        """Fill `objects`, with only such as lie inside the collection."""
        cdef int64_t at = HEADER, count = 0, index
        cdef uint64_t length
        while at <= size - HEADER:
            index, length = little_endian(data + at, 2), number(data + at + 8, self.length_size)
            if index == 0:
                # The size of free space includes its header.
                if not HEADER <= length <= <uint64_t>(size - at):
                    break
                at += length
                continue
            if length > <uint64_t>(size - at - HEADER):
                return OVERLAPS
            while count <= index:
                self.objects[count] = 0
                count += 1
            self.objects[index] = at
            at += HEADER + ((length + 7) & ~7ULL)
        self.object_count = count
        return SOUND

    @cython.boundscheck(False)
    @cython.wraparound(False)
    cdef Flaw copy_strings(self, const uint8_t* data, int64_t position) noexcept nogil:
        cdef int64_t run, i, index, length
        cdef const uint8_t* header
        for run in range(self.bounds[position], self.bounds[position + 1]):
            for i in range(self.runs[run, 1], self.runs[run, 2]):
                length = little_endian(&self.descriptors[i, 0], 4)
                index = little_endian(&self.descriptors[i, 4 + self.address_size], 4)
                if index >= self.object_count or self.objects[index] == 0:
                    return NO_OBJECT
                header = data + self.objects[index]
                if number(header + 8, self.length_size) != <uint64_t>length:
                    return OTHER_LENGTH
                if self.append(header + HEADER, length):
                    return NO_MEMORY
                self.starts[i] = self.text_size - length - 1
        return SOUND

    cdef inline Flaw append(self, const uint8_t* string, int64_t length) noexcept nogil:
        cdef int64_t needed = self.text_size + length + 1
        cdef char* larger
        if needed > self.text_capacity:
            larger = <char*>realloc(self.text, 2 * needed)
            if larger == NULL:
                return NO_MEMORY
            self.text, self.text_capacity = larger, 2 * needed
        memcpy(self.text + self.text_size, string, length)
        self.text[needed - 1] = 0
        self.text_size = needed
        return SOUND

    def decode(self, object[::1] out not None):
        """Make a `str` for each descriptor. As in h5py, a string ends at its first null."""
        cdef int64_t i
        cdef const char* string
        if out.shape[0] != self.starts.shape[0]:
            raise ValueError("the output and the descriptors differ in length")
        for i in range(out.shape[0]):
            if self.starts[i] < 0:
                raise ValueError("a collection has not been gathered")
            string = self.text + self.starts[i]
            out[i] = PyUnicode_DecodeUTF8(string, strlen(string), "surrogateescape")


def decode_in_place(object[::1] values not None):
    """Turn the `bytes` that h5py has read into `str`, and what it has left unset into empty strings."""
    cdef bytes stored
    cdef int64_t i
    for i in range(values.shape[0]):
        stored = values[i] or b""
        values[i] = PyUnicode_DecodeUTF8(stored, len(stored), "surrogateescape")
