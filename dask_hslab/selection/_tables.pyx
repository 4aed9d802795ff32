# cython: cdivision=True
# (cdivision: every divisor is checked to be positive, and no dividend is negative.)
"""The planner's two innermost loops. In NumPy their calls would cost more than a small read does."""

import numpy as np

from cpython.buffer cimport PyBUF_C_CONTIGUOUS, PyBuffer_Release, PyObject_GetBuffer
from libc.stdint cimport int64_t

cdef object empty = np.empty
cdef object INT64 = np.dtype(np.int64)
cdef int64_t LARGEST = 1LL << 62


cdef int64_t* numbers_in(array) except? NULL:
    """Return the memory of a contiguous int64 array, which the caller keeps alive."""
    cdef Py_buffer view
    if array.dtype != INT64:
        raise TypeError("indices are int64")
    PyObject_GetBuffer(array, &view, PyBUF_C_CONTIGUOUS)
    cdef int64_t* numbers = <int64_t*>view.buf
    PyBuffer_Release(&view)
    return numbers


def regular_table(
    int64_t first, int64_t length, int64_t stride, int64_t block, int64_t phase, int64_t chunk_length
):
    """Return the columns of the `AxisTable` of `Runs`."""
    if not (0 <= first < LARGEST and 0 < length < LARGEST and 0 < chunk_length < LARGEST):
        raise ValueError("impossible pattern or chunk length")
    if not 0 <= phase < block <= stride < LARGEST or (length - 1 + phase) // block > LARGEST // stride:
        raise ValueError("impossible pattern")
    cdef int64_t origin = first - phase, along = length - 1 + phase
    cdef int64_t last = origin + along // block * stride + along % block
    cdef int64_t most = min(length, last // chunk_length - first // chunk_length + 1)
    numbers, bounds, pieces = empty(most, INT64), empty(most + 1, INT64), empty((most, 6), INT64)
    cdef int64_t* number = numbers_in(numbers)
    cdef int64_t* bound = numbers_in(bounds)
    cdef int64_t* piece = numbers_in(pieces)
    cdef int64_t position = 0, count = 0, index, border, stop
    while position < length:
        along = position + phase
        index = origin + along // block * stride + along % block
        number[count], bound[count] = index // chunk_length, count
        border = (number[count] + 1) * chunk_length - origin
        stop = min(border // stride * block + min(border % stride, block) - phase, length)
        piece[0], piece[1], piece[2] = index % chunk_length, stop - position, position
        piece[3], piece[4], piece[5] = stride, block, along % block
        piece += 6
        count += 1
        position = stop
    bound[count] = count
    if count < most:
        return numbers[:count], bounds[:count + 1], pieces[:count]
    return numbers, bounds, pieces


def combinations(list numbers not None):
    """Return a row for each way to take one number from every array, in C order."""
    cdef Py_ssize_t rank = len(numbers), axis, length, row, i, k, count, repeats
    total = 1  # a Python integer, which cannot overflow
    for along in numbers:
        if along.ndim != 1:
            raise ValueError("the numbers along an axis are a vector")
        total = total * <object>len(along)
    table = empty((total, rank), INT64)
    cdef int64_t* out = numbers_in(table)
    cdef int64_t* values
    count = repeats = total
    for axis in range(rank if count else 0):
        values, length = numbers_in(numbers[axis]), len(numbers[axis])
        repeats //= length
        row = 0
        while row < count:
            for i in range(length):
                for k in range(row, row + repeats):
                    out[k * rank + axis] = values[i]
                row += repeats
    return table
