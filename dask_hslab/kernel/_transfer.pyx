# cython: cdivision=True
# (cdivision: every divisor is checked to be positive, and no dividend is negative.)
"""From stored elements to those of the output: picking fields, swapping bytes, masking and unpacking."""

import numpy as np

from libc.stdint cimport int64_t, uint8_t
from libc.stdlib cimport free, malloc
from libc.string cimport memchr, memcpy, memset

from ._common cimport hs_copy, hs_swap, hs_unshuffle


cdef extern from "unpacking.h" nogil:
    hs_unpack_loop hs_unpack_loop_for(int stored, int to_double)


cdef enum:
    BATCH = 1024  # numbers that are unpacked at a time; they stay in the processor's first cache
    RECORDS_BATCH = 32 * 1024  # likewise, the bytes of records whose fields are copied one after another

NUMBERS = tuple(map(np.dtype, "i1 u1 i2 u2 i4 u4 i8 u8 f4 f8".split()))  # in the order of unpacking.h
FLOATS = NUMBERS[8:]


cdef class Unpacker:
    """Turns numbers of the type `stored` into floats of `dtype`, with NaN for those that are missing.

    `tests` has two placeholders, the minimum and the maximum, in the type that numbers are compared as.
    `scaling` is None, or the factor and the offset, in the type to calculate in.
    """

    def __cinit__(self, stored, tests, bint has_placeholders, bint nan_is_missing, scaling, dtype):
        working = dtype if scaling is None else scaling.dtype
        if tests.dtype not in NUMBERS or working not in FLOATS or dtype not in FLOATS:
            raise ValueError("only numbers are unpacked, and only to floats")
        if tests.shape != (4,) or stored.itemsize != tests.itemsize:
            raise ValueError("the tests do not fit the stored type")
        self.stored, self.dtype = stored, dtype
        self.stored_size, self.out_size = stored.itemsize, dtype.itemsize
        cdef bytes packed = tests.tobytes()
        memcpy(self.encoding.tests, <char*>packed, len(packed))
        self.encoding.has_placeholders, self.encoding.nan_is_missing = has_placeholders, nan_is_missing
        if scaling is not None:
            self.encoding.scales = True
            self.encoding.factor, self.encoding.offset = scaling.tolist()
        self.unpack = hs_unpack_loop_for(NUMBERS.index(tests.dtype), FLOATS.index(working))
        if working != dtype:
            self.cast = hs_unpack_loop_for(NUMBERS.index(working), FLOATS.index(dtype))

    cdef void run(self, uint8_t* out, const uint8_t* data, int64_t count) noexcept nogil:
        """Unpack up to BATCH numbers that follow each other on both sides."""
        cdef uint8_t[BATCH * 8] working
        if self.cast == NULL:
            self.unpack(out, data, count, &self.encoding)
        else:
            self.unpack(working, data, count, &self.encoding)
            self.cast(out, working, count, &FROM_DOUBLE if self.out_size == 4 else &FROM_FLOAT)

    def __call__(self, values):
        """Return a new array of the unpacked values."""
        if values.dtype != self.stored:
            raise TypeError(f"expected {self.stored}, not {values.dtype}")
        result = np.empty(values.shape, self.dtype)
        cdef const uint8_t[::1] data = values.ravel().view(np.uint8)
        cdef uint8_t[::1] out = result.reshape(-1).view(np.uint8)
        cdef int64_t done = 0, count = result.size
        with nogil:
            while done < count:
                self.run(&out[done * self.out_size], &data[done * self.stored_size], min(count - done, BATCH))
                done += BATCH
        return result


cdef hs_encoding nothing_missing(dtype):
    cdef hs_encoding encoding
    cdef bytes tests = np.array([0, 0, -np.inf, np.inf], dtype).tobytes()
    memset(&encoding, 0, sizeof(encoding))
    memcpy(encoding.tests, <char*>tests, len(tests))
    return encoding


cdef hs_encoding FROM_FLOAT = nothing_missing("f4")
cdef hs_encoding FROM_DOUBLE = nothing_missing("f8")


cdef void tidy(
    const Field* field, int64_t swap_size, uint8_t* out, int64_t out_step, int64_t count
) noexcept nogil:
    """Swap the bytes of copied fields, and clear what follows the terminator of each string."""
    cdef int64_t length = field.string_length, i, k
    cdef uint8_t* string
    cdef uint8_t* end
    if swap_size and out_step == field.size:
        hs_swap(out, count * field.size // swap_size, swap_size)
    elif swap_size:
        for i in range(count):
            hs_swap(out + i * out_step, field.size // swap_size, swap_size)
    for i in range(count if length else 0):
        for k in range(field.size // length):
            string = out + i * out_step + k * length
            end = <uint8_t*>memchr(string, 0, length)
            if end != NULL:
                memset(end, 0, string + length - end)


cdef void copy_field(
    const Field* field, const Elements* elements, uint8_t* out, int64_t out_step
) noexcept nogil:
    cdef int64_t size = field.size, swap_size = field.swap_size, plane_step = elements.plane_step, byte
    cdef const uint8_t* start = elements.start + field.offset * plane_step
    if plane_step == 1:
        hs_copy(out, out_step, start, elements.step, elements.count, size)
    else:
        if swap_size == size:
            start += (size - 1) * plane_step
            plane_step, swap_size = -plane_step, 0
        if elements.step == 1 and out_step == size:
            hs_unshuffle(out, start, plane_step, elements.count, size)
        else:
            for byte in range(size):
                hs_copy(out + byte, out_step, start + byte * plane_step, elements.step, elements.count, 1)
    if swap_size or field.string_length:
        tidy(field, swap_size, out, out_step, elements.count)


cdef class Transfer:
    """How a stored element of `stored_size` bytes becomes one of `size`, and then goes through `unpacker`.

    A field is its offset on each side, its size, the size of the units whose bytes are reversed, and
    the length of the strings that end at their first NUL. The last two are 0 where there are none.
    The constructor proves that every field lies inside the element on both sides.
    """

    def __cinit__(self, int64_t stored_size, int64_t size, fields, Unpacker unpacker=None):
        self.count = len(fields)
        self.fields = <Field*>malloc(self.count * sizeof(Field) + 1)
        if self.fields == NULL:
            raise MemoryError
        if stored_size < 1 or size < 1 or self.count < 1:
            raise ValueError("impossible item size")
        cdef Field* field
        for i in range(self.count):
            field = &self.fields[i]
            field.offset, field.out_offset, field.size, field.swap_size, field.string_length = fields[i]
            if field.size < 1 or not 0 <= field.offset <= stored_size - field.size:
                raise ValueError("a field lies outside the stored element")
            if not 0 <= field.out_offset <= size - field.size:
                raise ValueError("a field lies outside the output's element")
            if min(field.swap_size, field.string_length) < 0 or (
                field.size % max(field.swap_size, 1) or field.size % max(field.string_length, 1)
            ):
                raise ValueError("a field is not made of whole units")
        field = self.fields
        if unpacker is not None and not (self.count == 1 and field.size == size == unpacker.stored_size):
            raise ValueError("the unpacker is for another type")
        self.stored_size, self.unpacker = stored_size, unpacker
        self.out_size = size if unpacker is None else unpacker.out_size
        self.whole_elements = unpacker is None and self.count == 1 and field.size == size == stored_size
        self.verbatim = self.whole_elements and not (field.swap_size or field.string_length)

    def __dealloc__(self):
        free(self.fields)

    cdef void move(self, Elements* elements, uint8_t* out, int64_t out_step) noexcept nogil:
        """Move the elements, using `elements` up. A copy of it would cost more than a short run does."""
        cdef int64_t left = elements.count, batch = left, i
        if self.unpacker is not None:
            batch = BATCH
        elif self.count > 1:
            batch = RECORDS_BATCH // self.stored_size + 1
        while left:
            elements.count = min(left, batch)
            if self.unpacker is not None:
                self.unpack(elements, out, out_step)
            else:
                for i in range(self.count):
                    copy_field(&self.fields[i], elements, out + self.fields[i].out_offset, out_step)
            left -= elements.count
            elements.start += elements.count * elements.step
            out += elements.count * out_step

    cdef void unpack(self, const Elements* elements, uint8_t* out, int64_t out_step) noexcept nogil:
        cdef uint8_t[BATCH * 8] gathered
        cdef uint8_t[BATCH * 8] unpacked
        cdef const Field* field = self.fields
        cdef const uint8_t* numbers = gathered
        if elements.plane_step == 1 and elements.step == field.size and not field.swap_size:
            numbers = elements.start + field.offset
        else:
            copy_field(field, elements, gathered, field.size)
        if out_step == self.out_size:
            self.unpacker.run(out, numbers, elements.count)
        else:
            self.unpacker.run(unpacked, numbers, elements.count)
            hs_copy(out, out_step, unpacked, self.out_size, elements.count, self.out_size)

    cdef void finish(self, uint8_t* out, int64_t count) noexcept nogil:
        """Complete the move of whole elements whose bytes were read straight into the output."""
        tidy(self.fields, self.fields.swap_size, out, self.out_size, count)
