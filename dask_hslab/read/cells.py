"""Reading a source one cell at a time. A cell is a storage chunk, or a short stretch of contiguous data."""

from __future__ import annotations

import itertools
import math
import os
from bisect import bisect_right
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ..hints import Settings
from ..manifest.chunks import ChunkIndex
from ..manifest.dataset import StoredDataset
from ..manifest.derived import Derived
from ..manifest.mosaic import Mosaic, Source
from ..manifest.versions import current
from ..selection.blocks import SMALLEST_SHARE, Grid
from ..selection.chunks import touched
from ..selection.destination import Destination
from ..selection.patterns import Pattern, Runs
from ..storage.local import LocalFile
from .datasets import reason_for_h5py
from .direct import make_decoder, strides_of
from .fields import Fields
from .sources import read

Extent: TypeAlias = tuple[int, int]  # where a cell starts and stops along one axis
# A cell's extent, what is taken from the cell, and where that goes.
Piece: TypeAlias = tuple[Extent, Any, slice]

_STRETCH = 8 * 2**10  # so many contiguous bytes take no longer to read than a few
_MOST_LISTED = 2**16  # chunks in a table that a decoder may keep from leaving the cache


class Cell(NamedTuple):
    """Stored elements, and the versions of the files that they came from."""

    values: NDArray[Any]
    files: Sequence[LocalFile]


def is_unchanged(file: LocalFile) -> bool:
    """Like the file's own `check_stamps`, which would take most of the time of a read from a kept cell."""
    status = os.stat(file.path)
    return (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns) == file.stamps[0]


class AxisCells:
    """The cells along one axis."""

    def __init__(self, grid: Grid, length: int) -> None:
        self._chunks = grid.chunks
        self._length = length
        self._borders: Sequence[int] = ()
        if not isinstance(grid.chunks, int):
            # Unlike an array, a memoryview gives Python's integers.
            self._borders = np.ascontiguousarray(grid.chunks).data

    def extent_at(self, index: int) -> Extent:
        if isinstance(self._chunks, int):
            start = index - index % self._chunks
            return start, min(start + self._chunks, self._length)
        after = bisect_right(self._borders, index)
        return self._borders[after - 1], self._borders[after]

    def cut_range(self, first: int, stop: int, most: int) -> list[Piece]:
        """Cut indices without gaps into pieces. Return none if there would be more than `most`."""
        pieces: list[Piece] = []
        at = first
        while at < stop:
            if len(pieces) == most:
                return []
            extent = self.extent_at(at)
            low, high = extent
            end = min(high, stop)
            pieces.append((extent, slice(at - low, end - low), slice(at - first, end - first)))
            at = end
        return pieces

    def cut(self, pattern: Pattern, most: int) -> list[Piece]:
        """Like `cut_range`, for any indices."""
        if pattern.contiguous:
            return self.cut_range(pattern.first, pattern.first + pattern.length, most)
        bounds = touched(pattern, self._chunks).bounds.tolist()
        if len(bounds) > most + 1:
            return []
        pieces: list[Piece] = []
        indices = pattern.listed()
        for start, stop in itertools.pairwise(bounds):
            extent = self.extent_at(int(indices[start]))
            pieces.append((extent, indices[start:stop] - extent[0], slice(start, stop)))
        return pieces


def cells_along_axes(source: Source) -> list[AxisCells]:
    """The cells are the storage chunks or, of contiguous data, a few whole rows."""
    grids = [source.grid(axis) for axis in range(len(source.shape))]
    if isinstance(source, StoredDataset) and not source.chunks:
        row = math.prod(source.shape[1:]) * source.stored_itemsize
        if row <= SMALLEST_SHARE:
            rows = max(_STRETCH // row, 1)
            if source.record_stride and row > _STRETCH // 8:  # other data lies between the rows
                rows = 1
            grids = [Grid(length) for length in (rows, *source.shape[1:])]
    return list(map(AxisCells, grids, source.shape))


def watchable_file(stored: StoredDataset) -> LocalFile | None:
    """Return the dataset's file, if one look at its stamp shows whether the dataset has changed."""
    file = stored.file
    if not isinstance(file, LocalFile) or file.fallback_reason or stored.raw_files:
        return None
    return file


def read_cell(source: Source, extents: Sequence[Extent], settings: Settings) -> Cell | None:
    """Read a cell of any source. Return None if there is no telling when its values go out of date."""
    patterns = _patterns_of(extents)
    datasets = _datasets_under(source, patterns)
    if datasets is None:
        return None
    files = []
    for stored in datasets:
        file = watchable_file(current(stored, settings))
        if file is None:
            return None
        files.append(file)
    return Cell(read(source, patterns, settings), files)


def _patterns_of(extents: Sequence[Extent]) -> list[Pattern]:
    return [Runs(start, stop - start) for start, stop in extents]


def _datasets_under(source: object, patterns: Sequence[Pattern]) -> list[StoredDataset] | None:
    """Return the datasets that decide the elements at `patterns`, if they are known."""
    if isinstance(source, StoredDataset):
        return [source]
    if isinstance(source, Fields):
        return _datasets_under(source.source, patterns[: len(source.source.shape)])
    found: list[StoredDataset] = []
    parts: list[tuple[object, Sequence[Pattern]]]
    if isinstance(source, Mosaic):
        if source.virtual:
            found.append(source.virtual)
        parts = [(tile.source, selection) for tile, _, selection in source.tile_reads(patterns)]
    elif isinstance(source, Derived) and source.inputs:
        parts = [(inner, patterns) for inner in source.inputs]
    else:
        return None
    for part in parts:
        datasets = _datasets_under(*part)
        if datasets is None:
            return None
        found += datasets
    return found


class CellDecoder:
    """Decodes cells of one shape from one dataset by one plan, since planning costs more than a small cell.

    `places` has, for each axis of the dataset, the source's axis and the index at which the dataset starts.
    """

    def __init__(
        self,
        stored: StoredDataset,
        file: LocalFile,
        places: list[tuple[int, int]],
        shape: list[int],
        settings: Settings,
    ) -> None:
        self._stored = stored
        self._files = (file,)
        self._places = places
        lengths = tuple(shape[axis] for axis, _ in places)
        self._buffer = np.zeros(shape, stored.dtype)  # zeros, since a read does not write the gaps in records
        destination = Destination([Runs(0, length) for length in lengths], self._buffer.reshape(lengths))
        self._decoder = make_decoder(stored, stored.chunks or lengths, destination, settings)
        self._steps = stored.chunks or strides_of(stored)
        self._chunk_count = math.prod(stored.chunk_counts)
        self._whole_index: ChunkIndex | None = None

    @classmethod
    def like(cls, source: Source, extents: Sequence[Extent], settings: Settings) -> CellDecoder | None:
        """Return a decoder for the cells of this one's shape and file, if each is one piece of that file."""
        found = _dataset_holding(source, extents)
        if found is None:
            return None
        stored, places = found
        stored = current(stored, settings)
        shape = [stop - start for start, stop in extents]
        lengths = [shape[axis] for axis, _ in places]
        file = watchable_file(stored)
        if not file or reason_for_h5py(stored, source.dtype, settings):
            return None
        if stored.dtype != source.dtype or not places or not _is_one_piece(stored, lengths):
            return None
        return cls(stored, file, places, shape, settings)

    def decode(self, extents: Sequence[Extent]) -> Cell | None:
        """Return None for a cell that is no chunk after all, or that only HDF5 can decide."""
        stored = self._stored
        decoder = self._decoder
        decoder.undecided.clear()
        if stored.chunks:
            numbers = []
            for (axis, origin), length in zip(self._places, self._steps, strict=True):
                number, rest = divmod(extents[axis][0] - origin, length)
                if rest:
                    return None
                numbers.append(number)
            decoder.chunks[0] = numbers
            self._read_chunk()
        else:
            address = stored.address or 0
            for (axis, origin), stride in zip(self._places, self._steps, strict=True):
                address += (extents[axis][0] - origin) * stride
            decoder.fetch(np.array([[0, address, decoder.chunk_bytes, 0]]))
        if decoder.undecided:
            return None
        return Cell(self._buffer.copy(), self._files)

    def _read_chunk(self) -> None:
        """Once all chunks are listed, hold on to the list: asking for it takes a tenth of a small read."""
        decoder = self._decoder
        index = self._whole_index or self._stored.tree.chunk_index(self._stored, decoder.chunks)
        if index is None:
            decoder.read_chunks()
            return
        if len(index.numbers) == self._chunk_count <= _MOST_LISTED:
            self._whole_index = index
        decoder.fetch(index.look_up(decoder.chunks))


def _dataset_holding(
    source: Source, extents: Sequence[Extent]
) -> tuple[StoredDataset, list[tuple[int, int]]] | None:
    """Find the dataset, alone or among joined files, that holds all of a cell. Also return its `places`."""
    if isinstance(source, StoredDataset):
        return source, [(axis, 0) for axis in range(len(extents))]
    if not isinstance(source, Mosaic) or source.virtual or not source.disjoint:
        return None
    # All cells between the same seams must lie in the same dataset.
    region = []
    for axis, (start, _) in enumerate(extents):
        length = source.shape[axis]
        seams = source.grid(axis).seams
        if seams is None:
            region.append((0, length))
        else:
            region.append(AxisCells(Grid(seams), length).extent_at(start))
    patterns = _patterns_of(region)
    tile_reads = list(source.tile_reads(patterns))
    if len(tile_reads) != 1:
        return None
    tile, positions, selection = tile_reads[0]
    is_covered = [along.length for along in positions] == [along.length for along in patterns]
    partners = [(axis, own) for axis, own in enumerate(tile.axes) if own is not None]
    is_in_order = [own for _, own in partners] == list(range(len(selection)))
    if not (isinstance(tile.source, StoredDataset) and is_covered and is_in_order):
        return None
    if not all(along.contiguous for along in selection):
        return None
    return tile.source, [(axis, region[axis][0] - selection[own].first) for axis, own in partners]


def _is_one_piece(stored: StoredDataset, lengths: Sequence[int]) -> bool:
    """Tell whether a cell of these lengths fits in one chunk, or is one stretch of contiguous bytes."""
    if stored.chunks:
        return all(length <= chunk for length, chunk in zip(lengths, stored.chunks, strict=True))
    first = next((axis for axis, length in enumerate(lengths) if length > 1), len(lengths))
    if stored.address is None or (stored.record_stride and first == 0):
        return False
    return tuple(lengths[first + 1 :]) == stored.shape[first + 1 :]
