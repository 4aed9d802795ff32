# cython: boundscheck=False, wraparound=False, cdivision=True
"""The loop that adds rows of values to the cells of an accumulator, without the GIL."""

import numpy as np

from libc.stdint cimport int64_t, uint8_t
from libc.string cimport memcpy


cdef extern from "steps.h" nogil:
    ctypedef struct hs_steps:
        const char* name
        char value_kind
        int64_t value_size
        int64_t field_size
        int64_t fields
        bint is_weighted
        void (*add)(void*, int64_t, const void*, const double*, int64_t, int) noexcept nogil
        void (*merge)(void*, int64_t, const void*, int64_t, int64_t, int) noexcept nogil

    const hs_steps* HS_STEPS


cdef enum:
    # A row that goes to one cell is first dealt out to up to so many, which vectors can work on together.
    MOST_LANES = 256
    LEAST_VALUES_PER_LANE = 8


cdef const hs_steps* find_steps(str name, object dtype) except NULL:
    cdef const hs_steps* steps = HS_STEPS
    while steps.name != NULL:
        is_for_type = chr(steps.value_kind) == dtype.kind and steps.value_size == dtype.itemsize
        if is_for_type and steps.name.decode() == name:
            return steps
        steps += 1
    raise TypeError(f"there is no accumulator {name!r} for {dtype}")


cdef const uint8_t[::1] bytes_of(object array):
    if not (array.flags.c_contiguous and array.flags.aligned and array.dtype.isnative):
        raise ValueError("the array must be contiguous, aligned and in native byte order")
    return array.reshape(-1).view(np.uint8)


cdef check_targets(const int64_t[::1] targets, int64_t rows, int64_t last):
    cdef int64_t row
    if targets.shape[0] != rows:
        raise ValueError(f"{targets.shape[0]} targets are given for {rows} rows")
    for row in range(rows):
        if targets[row] > last:
            raise IndexError(f"row {row} reaches past the last cell")


cdef class Loop:
    """`blank` has the fields of a cell that has seen nothing. Arrays of cells have a row for each field."""

    cdef const hs_steps* steps
    cdef object dtype
    cdef object blank
    cdef bint skip

    def __cinit__(self, str name, dtype, blank, bint skip):
        self.steps = find_steps(name, dtype)
        self.dtype = dtype
        self.blank = blank
        self.skip = skip
        self.check_cells(blank)

    cdef check_cells(self, cells):
        if len(cells) != self.steps.fields or cells.itemsize != self.steps.field_size:
            raise ValueError("the cells are those of another accumulator")
        if not cells.flags.writeable:
            raise ValueError("the cells are read-only")

    def add(
        self, cells, values, const int64_t[::1] targets, bint to_one_cell, weights=None, weight_rows=None
    ):
        """Add each row of `values` to the cells from its target on, or to that cell alone.

        A row with a negative target is left out. `weight_rows` gives each row its row of `weights`.
        """
        cdef int64_t rows, width, row
        cdef int64_t plane = cells.size // self.steps.fields
        rows, width = values.shape
        self.check_cells(cells)
        if values.dtype != self.dtype:
            raise TypeError(f"the values are {values.dtype}, not {self.dtype}")
        check_targets(targets, rows, plane - (1 if to_one_cell else width))
        if values.size == 0:
            return

        cdef const double[:, ::1] weight_table = weights
        cdef const int64_t[::1] weight_row = weight_rows
        if self.steps.is_weighted:
            if weights.shape[1] != width or weight_rows.min() < 0:
                raise ValueError("the weights do not fit the values")
            check_targets(weight_row, rows, len(weights) - 1)

        cdef int64_t lanes = 1
        while to_one_cell and lanes < MOST_LANES and 2 * lanes * LEAST_VALUES_PER_LANE <= width:
            lanes *= 2
        cdef const uint8_t[::1] blank_lanes = bytes_of(self.blank.repeat(lanes))
        cdef uint8_t[::1] scratch = np.empty_like(blank_lanes)
        cdef const uint8_t[::1] cell_bytes = bytes_of(cells)
        cdef const uint8_t[::1] value_bytes = bytes_of(values)
        cdef uint8_t* target
        cdef const uint8_t* data
        cdef const double* factors = NULL

        with nogil:
            for row in range(rows):
                if targets[row] < 0:
                    continue
                target = <uint8_t*>&cell_bytes[targets[row] * self.steps.field_size]
                data = &value_bytes[row * width * self.steps.value_size]
                if self.steps.is_weighted:
                    factors = &weight_table[weight_row[row], 0]
                if not to_one_cell:
                    self.steps.add(target, plane, data, factors, width, self.skip)
                elif lanes == 1:
                    self.deal(target, plane, 1, data, factors, width)
                else:
                    memcpy(&scratch[0], &blank_lanes[0], scratch.shape[0])
                    self.deal(&scratch[0], lanes, lanes, data, factors, width)
                    self.fold(&scratch[0], lanes)
                    self.steps.merge(target, plane, &scratch[0], lanes, 1, self.skip)

    cdef void deal(
        self, uint8_t* cells, int64_t plane, int64_t lanes,
        const uint8_t* data, const double* weights, int64_t n
    ) noexcept nogil:
        """Add `n` values to `lanes` cells in turn."""
        while n > 0:
            self.steps.add(cells, plane, data, weights, min(lanes, n), self.skip)
            data += lanes * self.steps.value_size
            if weights != NULL:
                weights += lanes
            n -= lanes

    cdef void fold(self, uint8_t* cells, int64_t lanes) noexcept nogil:
        """Merge cells into the first of them. Their number is a power of two."""
        cdef int64_t half = lanes // 2
        while half > 0:
            self.steps.merge(cells, lanes, cells + half * self.steps.field_size, lanes, half, self.skip)
            half //= 2

    def merge(self, cells, others, const int64_t[::1] targets):
        """Merge each row of `others`, of the shape (fields, rows, width), from its target on."""
        cdef int64_t fields, rows, width, row
        cdef int64_t size = self.steps.field_size
        cdef int64_t plane = cells.size // self.steps.fields
        fields, rows, width = others.shape
        self.check_cells(cells)
        if others.dtype != cells.dtype or fields != self.steps.fields:
            raise ValueError("the cells are those of another accumulator")
        check_targets(targets, rows, plane - width)
        if others.size == 0:
            return

        cdef const uint8_t[::1] cell_bytes = bytes_of(cells)
        cdef const uint8_t[::1] other_bytes = bytes_of(others)
        cdef uint8_t* target
        with nogil:
            for row in range(rows):
                if targets[row] >= 0:
                    target = <uint8_t*>&cell_bytes[targets[row] * size]
                    self.steps.merge(
                        target, plane, &other_bytes[row * width * size], rows * width, width, self.skip
                    )
