# cython: cdivision=True
# (cdivision: every divisor is checked to be positive, and no dividend is negative.)
"""Copying the selected elements of one chunk to their places in the output.

The constructor proves that every piece lies inside a chunk, and that the pieces tile the output.
The loops rely on that.
"""

from cpython.buffer cimport (
    PyBUF_C_CONTIGUOUS, PyBUF_STRIDES, PyBUF_WRITABLE, PyBuffer_Release, PyObject_GetBuffer
)
from libc.stdint cimport int64_t, uint8_t
from libc.stdlib cimport free

from ._common cimport NO_MEMORY, OK, Fault, read_exactly, reserve
from ._transfer cimport Elements, Transfer

cdef int64_t LARGEST = 1LL << 61  # sums of a few sizes below this cannot overflow

cdef enum:
    WINDOW = 256 * 1024  # stays in the processor's cache
    GAP = 8 * 1024  # reading across this much costs about what another system call does


cdef inline int64_t last_of(const Piece* piece) noexcept nogil:
    cdef int64_t along = piece.length - 1 + piece.phase
    return piece.first - piece.phase + along // piece.block * piece.stride + along % piece.block


cdef bint fits(const Piece* piece, int64_t size) noexcept nogil:
    if not (0 <= piece.first < size and 0 < piece.length <= size):
        return False
    if not 0 <= piece.phase < piece.block <= piece.stride < LARGEST:
        return False
    if (piece.length - 1 + piece.phase) // piece.block > (size + piece.phase) // piece.stride:
        return False
    return last_of(piece) < size


cdef int64_t rows_of(table, int columns, const void** memory) except -1:
    """Point `memory` at a table of int64 that the caller keeps alive, and return its number of rows."""
    cdef Py_buffer view
    PyObject_GetBuffer(table, &view, PyBUF_C_CONTIGUOUS)
    cdef bint sound = view.itemsize == 8 and view.ndim and view.len == view.shape[0] * columns * 8
    cdef int64_t rows = view.shape[0] if sound else 0
    memory[0] = view.buf
    PyBuffer_Release(&view)
    if not sound:
        raise ValueError("malformed table")
    return rows


cdef AxisPlan checked(table, int64_t chunk_size, int64_t out_length, int64_t step) except *:
    cdef AxisPlan axis
    cdef int64_t i, covered = 0, count = rows_of(table.pieces, 6, <const void**>&axis.pieces)
    axis.chunks, axis.step = rows_of(table.bounds, 1, <const void**>&axis.bounds) - 1, step
    if axis.chunks < 1 or axis.bounds[0] != 0 or axis.bounds[axis.chunks] != count:
        raise ValueError("malformed axis table")
    for i in range(axis.chunks):
        if axis.bounds[i] >= axis.bounds[i + 1]:
            raise ValueError("a chunk of the axis table is empty")
    for i in range(count):
        if not fits(&axis.pieces[i], chunk_size) or axis.pieces[i].target != covered or covered >= out_length:
            raise ValueError("a piece lies outside its chunk or out of turn")
        covered += axis.pieces[i].length
    if covered != out_length:
        raise ValueError("the pieces do not tile the output")
    return axis


cdef class Placement:
    """Fills `out` from chunks of `chunk_shape`, by a table for each of its axes.

    With `point_axes`, those axes of the chunk make the first axis of `out` together. The pieces of its
    table count elements from the start of the chunk.
    """

    def __cinit__(self, out, chunk_shape, tables, Transfer transfer not None, tuple point_axes=()):
        if out.dtype.hasobject:
            raise TypeError("bytes from a file cannot be placed in an object array")
        PyObject_GetBuffer(out, &self.out, PyBUF_STRIDES | PyBUF_WRITABLE)
        self.transfer, self.itemsize, self.tables = transfer, transfer.stored_size, list(tables)
        if self.out.itemsize != transfer.out_size:
            raise ValueError("the output is of another type")
        cdef int shown = self.out.ndim, first = 1 if point_axes else 0, axis
        if not len(self.tables) == shown <= MOST_AXES:
            raise ValueError("the tables and the output differ in rank")
        cdef int64_t size, spanned = 0
        self.chunk_length = self.chunk_count = 1
        for axis in range(len(chunk_shape) - 1, -1, -1):
            size = chunk_shape[axis]
            if not 0 < size < LARGEST // self.itemsize // self.chunk_length:
                raise ValueError("impossible chunk shape")
            if not first or axis not in point_axes:
                shown -= 1
                if shown < first:
                    break
                self.axes[shown] = checked(self.tables[shown], size, self.out.shape[shown], self.chunk_length)
                spanned += (size - 1) * self.chunk_length
            self.chunk_length *= size
        if shown != first:
            raise ValueError("the chunk shape and the output differ in rank")
        if first:
            self.axes[0] = checked(self.tables[0], self.chunk_length - spanned, self.out.shape[0], 1)
        for axis in range(self.out.ndim):
            self.chunk_count *= self.axes[axis].chunks

    def __dealloc__(self):
        PyBuffer_Release(&self.out)
        free(self.window.data)

    cdef void aim(self, int64_t position) noexcept nogil:
        """Turn to the touched chunk number `position`, counted in C order below `chunk_count`."""
        cdef int64_t[MOST_AXES] chunks
        cdef AxisPlan* axis
        cdef Level* level
        cdef int i
        for i in range(self.out.ndim - 1, -1, -1):
            chunks[i] = position % self.axes[i].chunks
            position //= self.axes[i].chunks

        self.depth, self.start, self.out_start = 0, 0, <uint8_t*>self.out.buf
        for i in range(self.out.ndim):
            axis, level = &self.axes[i], &self.levels[self.depth]
            level.pieces = axis.pieces + axis.bounds[chunks[i]]
            level.count = axis.bounds[chunks[i] + 1] - axis.bounds[chunks[i]]
            level.step, level.out_step = axis.step, self.out.strides[i]
            if level.count == 1 and level.pieces.length == 1:
                self.start += level.pieces.first * level.step
                self.out_start += level.pieces.target * level.out_step
            else:
                self.depth += 1

        # Fold away inner levels whose elements continue evenly, on both sides, into the next row.
        self.unit, self.step, self.out_step = 1, 1, self.out.itemsize
        if self.depth:
            self.step, self.out_step = self.levels[self.depth - 1].step, self.levels[self.depth - 1].out_step
        while self.depth:
            level = &self.levels[self.depth - 1]
            if level.count > 1 or level.pieces.stride != level.pieces.block:
                break
            if self.depth > 1 and (
                level[-1].step != level.step * level.pieces.length
                or level[-1].out_step != level.out_step * level.pieces.length
            ):
                break
            self.start += level.pieces.first * level.step
            self.out_start += level.pieces.target * level.out_step
            self.unit *= level.pieces.length
            self.depth -= 1

    cdef uint8_t* whole_destination(self) noexcept nogil:
        """Return where the chunk goes if it is wanted whole, unchanged and in one stretch; else NULL."""
        if self.unit == self.chunk_length and self.out_step == self.itemsize and self.transfer.verbatim:
            return self.out_start
        return NULL

    cdef void from_memory(self, const uint8_t* data, Origin origin) noexcept nogil:
        self.data, self.origin, self.dense_level = data, origin, -1
        self.walk(0, self.start, self.out_start)

    cdef Fault from_file(self, int descriptor, int64_t address) noexcept nogil:
        """Place an unfiltered chunk, reading little more of it than is selected."""
        self.origin, self.descriptor, self.address = IN_FILE, descriptor, address
        self.window_start = self.window_stop = self.horizon = 0
        self.dense_level = -1

        # Find the outermost level within which gaps are small enough to read across.
        cdef int64_t gap = GAP // self.itemsize + 1, reach = (self.unit - 1) * self.step + 1
        cdef int64_t extent = reach, first, last, selected, stretches, i
        cdef Level* level
        cdef int depth = self.depth - 1 if self.step <= gap else -1
        while depth >= 0:
            level = &self.levels[depth]
            first, last, selected, stretches = level.pieces.first, 0, 0, 0
            for i in range(level.count):
                last = max(last, last_of(&level.pieces[i]))
                selected += level.pieces[i].length
                if level.pieces[i].stride > 1:
                    stretches += level.pieces[i].length // level.pieces[i].block
                stretches += 1
            if (level.step - extent) > gap:
                break
            if (last - first + 1 - selected) * level.step // stretches > gap:
                break
            extent += (last - first) * level.step
            reach += last * level.step
            self.dense_level, self.dense_reach = depth, reach
            depth -= 1
        return self.walk(0, self.start, self.out_start)

    cdef Fault walk(self, int depth, int64_t element, uint8_t* out) noexcept nogil:
        if depth == self.depth:
            return self.copy(element, self.step, self.unit, out)
        if depth == self.dense_level:
            self.horizon = element + self.dense_reach
        cdef Level* level = &self.levels[depth]
        cdef bint innermost = depth == self.depth - 1
        cdef const Piece* piece
        cdef int64_t index, left, run, i, k
        cdef uint8_t* place
        cdef Fault fault = OK
        for i in range(level.count):
            piece = &level.pieces[i]
            index, left, place = piece.first, piece.length, out + piece.target * level.out_step
            if innermost and self.unit == 1 and piece.block == 1 and left > 1:
                fault = self.copy(element + index * level.step, self.step * piece.stride, left, place)
                left = 0
            run = left if piece.stride == piece.block else piece.block - piece.phase
            while left and not fault:
                run = min(run, left)
                if innermost:
                    fault = self.copy(element + index * level.step, self.step, run * self.unit, place)
                else:
                    for k in range(run):
                        fault = self.walk(
                            depth + 1, element + (index + k) * level.step, place + k * level.out_step
                        )
                        if fault:
                            break
                left -= run
                place += run * level.out_step
                index += run + piece.stride - piece.block
                run = piece.block
            if fault:
                break
        return fault

    cdef Fault copy(self, int64_t element, int64_t step, int64_t count, uint8_t* out) noexcept nogil:
        """Place `count` elements that lie `step` apart."""
        cdef int64_t size = self.itemsize
        cdef Elements elements
        if self.origin == IN_FILE:
            return self.fetch(element, step, count, out)
        if self.origin == PLAIN:
            elements = Elements(self.data + element * size, step * size, 1, count)
        elif self.origin == SHUFFLED:
            elements = Elements(self.data + element, step, self.chunk_length, count)
        else:
            elements = Elements(self.data, 0, 1, count)
        self.transfer.move(&elements, out, self.out_step)
        return OK

    cdef Fault fetch(self, int64_t element, int64_t step, int64_t count, uint8_t* out) noexcept nogil:
        cdef int64_t size = self.itemsize, room = WINDOW // size + 1, stop, held
        cdef const uint8_t* start
        cdef Elements elements
        cdef Fault fault
        if step == 1 and self.out_step == size and count * size >= GAP and self.transfer.whole_elements:
            fault = read_exactly(self.descriptor, out, count * size, self.address + element * size)
            self.transfer.finish(out, count)
            return fault
        if reserve(&self.window, room * size) == NULL:
            return NO_MEMORY
        while count:
            if not self.window_start <= element < self.window_stop:
                stop = element + 1 + ((count - 1) * step if step * size <= GAP else 0)
                self.window_start = element
                self.window_stop = min(max(stop, self.horizon), element + room)
                held = (self.window_stop - element) * size
                fault = read_exactly(self.descriptor, self.window.data, held, self.address + element * size)
                if fault:
                    return fault
            held = min(count, (self.window_stop - 1 - element) // step + 1)
            start = self.window.data + (element - self.window_start) * size
            elements = Elements(start, step * size, 1, held)
            self.transfer.move(&elements, out, self.out_step)
            out += held * self.out_step
            element += held * step
            count -= held
        return OK
