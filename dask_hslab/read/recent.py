"""Small reads, from the chunks that were decoded last.

A loop of small reads would plan each anew, and decode the same chunk again and again. So a small read is
put together from whole cells, which are kept. All Slabs of a process share one bound on those.
"""

from __future__ import annotations

import itertools
import math
import threading
from bisect import bisect_right
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import HslabError
from ..manifest.dataset import StoredDataset
from ..selection.blocks import SMALLEST_SHARE
from ..selection.box import Box
from ..storage.cache import CACHE
from .cells import AxisCells, Cell, CellDecoder, Extent, Piece, cells_along_axes, is_watchable, read_cell
from .points import Points
from .view import View

_MOST_CELLS = 64  # of one read
# The kernel takes many cells in one call and on all cores. That is quicker, unless they are used again.
_FEW_CELLS, _WORTH_KEEPING = 8, 16 * 2**10
_SMALL_CELL = 256 * 2**10  # beside decoding a larger one, planning costs little
_DECODER_MEMORY = 2**19 + 4 * _SMALL_CELL  # a generous guess, with that of the kernel and a codec

_numbers = itertools.count()


class RecentCells:
    """The kept cells of one source. It returns None for a read that is better planned as a whole.

    It also does so after any failure, which the planned read then explains.
    """

    def __init__(self, view: View) -> None:
        self.source, self._settings = view.source, view.settings
        self._limit = 2 * view.settings.block_size
        self._number = next(_numbers)  # in the keys of its entries
        self._axes: list[AxisCells] | None = None
        self._seams: list[tuple[int, Any]] = []
        self._is_compressed = self._is_repeated = False

    def read(self, view: View, box: Box | None) -> NDArray[Any] | None:
        """Return the values of a view of this source. A `box` selects from a view that shows everything."""
        conversion = view.conversion
        if len(conversion.encodings) > 1:
            return None
        values = self._read_box(box) if box else self._read_view(view)
        if values is None:
            return None
        mask = None
        if not conversion.keeps(values.dtype):
            values, mask = conversion.apply(values)
        if not box:
            return view.present(values, mask)
        values = values.reshape(box.shape)
        if conversion.mask is True:
            return conversion.masked_array(values, None if mask is None else mask.reshape(values.shape))
        return values

    def _read_box(self, box: Box) -> NDArray[Any] | None:
        """Return the stored elements of a box, with an axis for each of the source's."""
        pieces, shape = [], []
        for cells, item in zip(self._cells(), box.items, strict=False):
            first, stop = (item.start, item.stop) if type(item) is range else (item, item + 1)
            pieces.append(cells.cut_range(first, stop, _MOST_CELLS))
            shape.append(stop - first)
        return self._assemble(pieces, shape, has_lists=False)

    def _read_view(self, view: View) -> NDArray[Any] | None:
        """Return the stored elements at the patterns of a view."""
        patterns = view.selection.patterns
        shape = [pattern.length for pattern in patterns]
        if math.prod(shape) > SMALLEST_SHARE:
            return None
        axes = zip(self._cells(), patterns, strict=False)
        pieces = [cells.cut(pattern, _MOST_CELLS) for cells, pattern in axes]
        return self._assemble(pieces, shape, has_lists=not all(pattern.contiguous for pattern in patterns))

    def _cells(self) -> list[AxisCells]:
        """Return the cells along each axis, or none if this source cannot be kept."""
        if self._axes is None:
            source = self.source
            is_plain = not (source.dtype.hasobject or isinstance(source, Points) or 0 in source.shape)
            if is_plain and self._settings.reader != "h5py" and all(map(is_watchable, source.leaves)):
                seams = [source.grid(axis).seams for axis in range(len(source.shape))]
                self._seams = [(axis, at.tolist()) for axis, at in enumerate(seams) if at is not None]
                self._is_compressed = any(leaf.filters for leaf in source.leaves)
                self._axes = cells_along_axes(source) if source.shape else []
            else:
                self._axes = []
        return self._axes

    def _assemble(self, pieces: list[list[Piece]], shape: list[int], has_lists: bool) -> NDArray[Any] | None:
        size = math.prod(shape) * self.source.dtype.itemsize
        if not pieces or size > SMALLEST_SHARE or not 0 < math.prod(map(len, pieces)) <= _MOST_CELLS:
            return None
        parts = [tuple(zip(*combined, strict=True)) for combined in itertools.product(*pieces)]
        cells: list[Any] = [CACHE.get((self._number, extents)) for extents, _, _ in parts]
        try:
            _check_unchanged(cells)
            if not all(cells) and not self._fill(cells, [extents for extents, _, _ in parts], size):
                return None
        except (HslabError, OSError):
            self._number = next(_numbers)  # which forgets all cells
            return None
        out = np.empty(shape, self.source.dtype)
        for cell, (_, within, target) in zip(cells, parts, strict=True):
            out[target] = _outer_index(cell.values, within) if has_lists else cell.values[within]
        return out

    def _fill(self, cells: list[Cell | None], extents: list[tuple[Extent, ...]], wanted: int) -> bool:
        """Decode the cells that are None, if that pays for a read of `wanted` bytes. Tell whether it did."""
        is_repeated, self._is_repeated = self._is_repeated, True
        sizes = {}
        for place, cell in enumerate(cells):
            if cell is None:
                lengths = [stop - start for start, stop in extents[place]]
                sizes[place] = math.prod(lengths) * self.source.dtype.itemsize
        total = sum(sizes.values())
        if total > (self._settings.block_size if self._is_compressed else max(_SMALL_CELL, 4 * wanted)):
            return False
        is_used_up = total == wanted and len(sizes) == len(cells)
        may_be_used_again = is_repeated and not is_used_up and total >= _WORTH_KEEPING * len(sizes)
        if len(sizes) > _FEW_CELLS and not may_be_used_again:
            return False
        number = self._number
        for place, size in sizes.items():
            cell = self._decode(extents[place]) if is_repeated and size <= _SMALL_CELL else None
            cell = cells[place] = cell or read_cell(self.source, extents[place], self._settings)
            if cell is None:
                return False
            if not is_used_up:
                CACHE.put((number, extents[place]), cell, size, self._limit)
        return True

    def _decode(self, extents: tuple[Extent, ...]) -> Cell | None:
        """Each thread has a decoder for each file and shape of cell."""
        file = [bisect_right(seams, extents[axis][0]) for axis, seams in self._seams]
        key = self._number, threading.get_ident(), *file, *[stop - start for start, stop in extents]
        decoder = CACHE.get(key)
        if decoder is None:
            decoder = CellDecoder.like(self.source, extents, self._settings) or False
            CACHE.put(key, decoder, _DECODER_MEMORY if decoder else 0, self._limit)
        return decoder.decode(extents) if decoder else None


def _check_unchanged(cells: Sequence[Cell | None]) -> None:
    checked: StoredDataset | None = None
    for cell in cells:
        for stored in cell.origins if cell else ():
            if stored is not checked:
                stored.file.check_stamps(stored.name)  # type: ignore[attr-defined]
                checked = stored


def _outer_index(values: NDArray[Any], key: Sequence[Any]) -> NDArray[Any]:
    values = values[tuple([item if type(item) is slice else slice(None) for item in key])]
    for axis, item in enumerate(key):
        if type(item) is not slice:
            values = values.take(item, axis)
    return values
