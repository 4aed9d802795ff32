"""Small reads, from the chunks that were decoded last.

A loop of small reads would plan each anew, and decode the same chunk again and again. So a small read is
put together from whole cells, which are kept. All Slabs of a process share one bound on those.
"""

from __future__ import annotations

import itertools
import math
import operator
import threading
from bisect import bisect_right
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ..errors import HslabError
from ..selection.blocks import SMALLEST_SHARE
from ..selection.box import Box
from ..selection.patterns import Pattern
from ..storage.cache import CACHE
from .cells import (
    AxisCells,
    Cell,
    CellDecoder,
    Extent,
    Piece,
    cells_along_axes,
    is_unchanged,
    read_cell,
    watchable_file,
)
from .points import Points
from .view import View

Extents: TypeAlias = tuple[Extent, ...]

_MOST_CELLS = 64  # of one read
# The kernel takes many cells in one call and on all cores. That is quicker, unless they are used again.
_FEW_CELLS = 8
_WORTH_KEEPING = 16 * 2**10
_SMALL_CELL = 256 * 2**10  # beside decoding a larger one, planning costs little
_DECODER_MEMORY = 64 * 2**10  # a guess for the kernel and a codec, beside four cells

_numbers = itertools.count()


class RecentCells:
    """The kept cells of one source. It returns None for a read that is better planned as a whole.

    It also does so after any failure, which the planned read then explains.
    """

    def __init__(self, view: View) -> None:
        self._source = view.source
        self._conversion = view.conversion
        self._settings = view.settings
        self._dtype = view.source.dtype
        self._converts = not view.conversion.keeps(self._dtype)
        self._limit = 2 * view.settings.block_size
        self._number = next(_numbers)  # in the keys of its entries
        self._was_read = False
        self._has_missed = False

    @cached_property
    def _axes(self) -> list[AxisCells]:
        """The cells along each axis, or none if this source cannot be kept."""
        source = self._source
        if self._dtype.hasobject or isinstance(source, Points) or not source.shape or 0 in source.shape:
            return []
        if self._settings.reader == "h5py" or not all(map(watchable_file, source.leaves)):
            return []
        return cells_along_axes(source)

    @cached_property
    def _seams(self) -> list[tuple[int, list[int]]]:
        """The axes along which files meet, and where."""
        found = []
        for axis in range(len(self._source.shape)):
            seams = self._source.grid(axis).seams
            if seams is not None:
                found.append((axis, seams.tolist()))
        return found

    @cached_property
    def _is_compressed(self) -> bool:
        return any(leaf.filters for leaf in self._source.leaves)

    def read(self, view: View, box: Box | None) -> NDArray[Any] | None:
        """Return the values of a view of this source. A `box` selects from a view that shows everything."""
        if not self._was_read:
            self._was_read = True
            if (box or view).shape == self._source.shape:  # most small datasets are read once, whole
                return None
        if not self._axes:
            return None
        try:
            values = self._read_box(box) if box else self._read_patterns(view.selection.patterns)
        except (HslabError, OSError):
            self._number = next(_numbers)  # which forgets all cells
            return None
        if values is None or (box and not self._converts):
            return values
        mask = None
        if self._converts:
            converted, mask = self._conversion.apply(values.reshape(-1))
            if mask is not None:
                mask = mask.reshape(values.shape)
            values = converted.reshape(values.shape)
        if not box:
            return view.present(values, mask)
        if self._conversion.mask is True:
            return self._conversion.masked_array(values, mask)
        return values

    def _read_box(self, box: Box) -> NDArray[Any] | None:
        """Most boxes lie within one cell, and need not be put together."""
        within: list[Any] = []
        extents = []
        count = 1
        for cells, item in zip(self._axes, box.items, strict=True):
            if type(item) is int:
                extent = cells.extent_at(item)
                within.append(item - extent[0])
            elif not item:
                return None
            else:
                extent = cells.extent_at(item.start)
                low, high = extent
                if item.stop > high:
                    return self._read_across_cells(box)
                within.append(slice(item.start - low, item.stop - low))
                count *= len(item)
            extents.append(extent)
        found = self._cells([tuple(extents)], count)
        if not found:
            return None
        return found[0][(*within, ...)].copy()

    def _read_across_cells(self, box: Box) -> NDArray[Any] | None:
        pieces = []
        shape = []
        for cells, item in zip(self._axes, box.items, strict=True):
            if type(item) is int:
                first, stop = item, item + 1
            else:
                first, stop = item.start, item.stop
            pieces.append(cells.cut_range(first, stop, _MOST_CELLS))
            shape.append(stop - first)
        values = self._assemble(pieces, shape, operator.getitem)
        if values is None:
            return None
        return values.reshape(box.shape)

    def _read_patterns(self, patterns: Sequence[Pattern]) -> NDArray[Any] | None:
        shape = [pattern.length for pattern in patterns]
        if not 0 < math.prod(shape) <= SMALLEST_SHARE:
            return None
        pieces = [
            cells.cut(pattern, _MOST_CELLS) for cells, pattern in zip(self._axes, patterns, strict=True)
        ]
        return self._assemble(pieces, shape, _outer_index)

    def _assemble(
        self, pieces: list[list[Piece]], shape: list[int], take: Callable[..., Any]
    ) -> NDArray[Any] | None:
        """Put a read together from the `pieces` along each axis. `take` indexes a cell."""
        if not 0 < math.prod(map(len, pieces)) <= _MOST_CELLS:
            return None
        # For each cell: its extents, what is taken from it, and where that goes.
        parts = [tuple(zip(*combined, strict=True)) for combined in itertools.product(*pieces)]
        found = self._cells([extents for extents, _, _ in parts], math.prod(shape))
        if not found:
            return None
        out = np.empty(shape, self._dtype)
        for values, (_, within, target) in zip(found, parts, strict=True):
            out[target] = take(values, within)
        return out

    def _cells(self, wanted: list[Extents], count: int) -> list[NDArray[Any]] | None:
        """Return the values of these cells, if that pays for a read of `count` elements."""
        if count * self._dtype.itemsize > SMALLEST_SHARE:
            return None
        number = self._number
        checked = None  # the files that were last found unchanged
        found: list[Any] = []
        missing: dict[int, Extents] = {}  # by their place in `found`
        for extents in wanted:
            cell = CACHE.get((number, extents))
            if cell is None:
                missing[len(found)] = extents
            elif cell.files != checked:
                checked = cell.files
                if not all(map(is_unchanged, checked)):
                    self._number = next(_numbers)
                    return None
            found.append(cell and cell.values)
        if missing and not self._fill(found, missing, count):
            return None
        return found

    def _fill(self, found: list[Any], missing: dict[int, Extents], count: int) -> bool:
        """Decode the missing cells into their places, if that pays. Tell whether it did."""
        is_repeated = self._has_missed
        self._has_missed = True
        itemsize = self._dtype.itemsize
        wanted = count * itemsize
        shapes = []
        decoded = 0
        for extents in missing.values():
            shape = [stop - start for start, stop in extents]
            shapes.append(shape)
            decoded += math.prod(shape) * itemsize

        # A planned read would decode compressed chunks whole too, but take only what it wants of others.
        most = self._settings.block_size if self._is_compressed else max(_SMALL_CELL, 4 * wanted)
        if decoded > most:
            return False
        is_used_up = decoded == wanted and len(missing) == len(found)
        may_serve_again = is_repeated and not is_used_up and decoded >= _WORTH_KEEPING * len(missing)
        if len(missing) > _FEW_CELLS and not may_serve_again:
            return False

        number = self._number
        for (place, extents), shape in zip(missing.items(), shapes, strict=True):
            size = math.prod(shape) * itemsize
            cell = None
            if is_repeated and size <= _SMALL_CELL:
                cell = self._decode(extents, shape)
            if cell is None:
                cell = read_cell(self._source, extents, self._settings)
            if cell is None:
                return False
            found[place] = cell.values
            if not is_used_up:
                CACHE.put((number, extents), cell, size, self._limit)
        return True

    def _decode(self, extents: Extents, shape: list[int]) -> Cell | None:
        """Each thread has a decoder for each file and shape of cell."""
        key = [self._number, threading.get_ident(), *shape]
        for axis, seams in self._seams:
            key.append(bisect_right(seams, extents[axis][0]))
        decoder: CellDecoder | Literal[False] | None = CACHE.get(tuple(key))
        if decoder is None:
            decoder = CellDecoder.like(self._source, extents, self._settings)
            if decoder is None:
                CACHE.put(tuple(key), False, 0, self._limit)  # so that it is not tried again
            else:
                size = _DECODER_MEMORY + 4 * math.prod(shape) * self._dtype.itemsize
                CACHE.put(tuple(key), decoder, size, self._limit)
        if not decoder:
            return None
        return decoder.decode(extents)


def _outer_index(values: NDArray[Any], key: Sequence[Any]) -> NDArray[Any]:
    """Apply a slice or a list to each axis, independently."""
    values = values[tuple([item if type(item) is slice else slice(None) for item in key])]
    for axis, item in enumerate(key):
        if type(item) is not slice:
            values = values.take(item, axis)
    return values
