"""Filling a temporary netCDF-3 file. Any thread may bring a block, and swaps its bytes itself."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...parsers.netcdf3.header import VariableEntry
from ...storage.journal import write_at
from ..editing import start_write_back
from ..writer import Piece, PlainValues
from .layout import NetCDF3Layout, is_in_records, record_count, sections_of

_WINDOW = 2**20  # bytes of the file that are handled at once, so that they stay in the processor's cache
_COST_OF_A_WRITE = 16 * 2**10  # as many bytes are read and written again in the time of one more call


class NetCDF3Writer:
    """The file is empty, or a copy of the one that is added to. Nothing is buffered."""

    def __init__(self, descriptor: int, layout: NetCDF3Layout) -> None:
        self._descriptor: int | None = descriptor
        self._layout = layout
        self._lock = threading.Lock()
        self._move_records()
        self._move_fixed()
        self._write(layout.encoded.ljust(layout.sections.fixed.start, b"\0"), 0)
        os.ftruncate(descriptor, layout.file_size)

    def _open_descriptor(self) -> int:
        if self._descriptor is None:
            raise ValueError("the write has ended")  # tasks may outlive the failure of another
        return self._descriptor

    def _read(self, size: int, offset: int) -> NDArray[np.uint8]:
        data = np.zeros(size, np.uint8)
        rest = data.data
        while rest and (count := os.preadv(self._open_descriptor(), [rest], offset)):
            rest, offset = rest[count:], offset + count
        return data

    def _write(self, data: Any, offset: int) -> None:
        write_at(self._open_descriptor(), data, offset)

    def _move(self, old: range, start: int) -> None:
        """Move bytes towards the end of the file, the last ones first."""
        if start == old.start:
            return
        for offset in reversed(old[::_WINDOW]):
            data = self._read(min(_WINDOW, old.stop - offset), offset)
            self._write(data, offset - old.start + start)

    def _move_fixed(self) -> None:
        self._move(sections_of(self._layout.old).fixed, self._layout.sections.fixed.start)

    def _move_records(self) -> None:
        """Each old record becomes the start of a new one."""
        old, header = self._layout.old, self._layout.header
        source, target = sections_of(old).records, self._layout.sections.records
        count, size, new_size = record_count(old), old.record_size, header.record_size
        if not size:
            return
        if size == new_size:
            self._move(range(source, source + count * size), target)
            return
        step = max(_WINDOW // new_size, 1)
        for first in reversed(range(0, count, step)):
            start = source + first * size
            if step == 1:
                self._move(range(start, start + size), target + first * new_size)
                continue
            records = np.zeros((min(step, count - first), new_size), np.uint8)
            records[:, :size] = self._read(len(records) * size, start).reshape(-1, size)
            self._write(records.reshape(-1), target + first * new_size)

    def put(self, piece: Piece) -> None:
        assert isinstance(piece, PlainValues)
        entry = self._layout.header.variables[piece.name]
        strides = self._strides(entry)
        offset = entry.address + sum(index * step for index, step in zip(piece.corner, strides, strict=True))
        self._put(piece.data, entry.dtype, offset, strides)

    def put_all(self, pieces: Iterable[Piece]) -> None:
        for piece in pieces:
            self.put(piece)

    def _strides(self, entry: VariableEntry) -> tuple[int, ...]:
        header = self._layout.header
        strides, step = [], entry.dtype.itemsize
        for name in reversed(entry.dimensions):
            strides.append(step)
            step *= header.dimensions[name]
        if is_in_records(header, entry):
            strides[-1] = header.record_size
        return tuple(reversed(strides))

    def _put(self, values: NDArray[Any], dtype: np.dtype[Any], offset: int, strides: tuple[int, ...]) -> None:
        """Write a box of elements, in parts that are one stretch of the file, or have only small gaps."""
        span = dtype.itemsize + sum(
            (size - 1) * step for size, step in zip(values.shape, strides, strict=True)
        )
        rows_at_once = _WINDOW // strides[0] if strides else 0
        if span > _WINDOW and rows_at_once > 1:
            for first in range(0, len(values), rows_at_once):
                self._put(values[first : first + rows_at_once], dtype, offset + first * strides[0], strides)
        elif span <= _WINDOW and span == values.nbytes:
            data = np.ascontiguousarray(values, dtype).reshape(-1).view(np.uint8)
            with self._lock:
                self._write(data, offset)
                start_write_back(self._open_descriptor(), offset, offset + span)
        elif span <= min(_WINDOW, _count_stretches(values, strides) * _COST_OF_A_WRITE):
            with self._lock:  # the gaps belong to other blocks
                data = self._read(span, offset)
                np.ndarray(values.shape, dtype, data, strides=strides)[...] = values
                self._write(data, offset)
        else:
            for row in range(len(values)):
                self._put(values[row, ...], dtype, offset + row * strides[0], strides[1:])

    def close(self) -> None:
        """Let no task write any more. The descriptor stays open."""
        with self._lock:
            self._descriptor = None


def _count_stretches(values: NDArray[Any], strides: tuple[int, ...]) -> int:
    stretch = values.itemsize
    for size, step in zip(reversed(values.shape), reversed(strides), strict=True):
        if step != stretch:
            break
        stretch *= size
    return values.nbytes // stretch
