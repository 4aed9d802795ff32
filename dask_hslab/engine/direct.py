"""The direct reader: it plans tables for the kernel, and finds the bytes that they need."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import CorruptChunkError
from ..files.file import ADDRESS, SIZE
from ..hdf5.chunks import fetch_singly
from ..hints import Settings
from ..indexing._tables import combinations
from ..indexing.chunks import axis_table, touched
from ..indexing.destination import Destination
from ..indexing.patterns import Indices, Pattern, from_sorted
from ..kernel._kernel import ChunkFault, read_chunks
from ..kernel._pipeline import Pipeline
from ..kernel._placement import Placement
from ..kernel.filters import filter_obstacle, make_stage
from ..model.chunks import ABSENT, POSITION, SKIPPED, UNDECIDED
from ..model.dataset import StoredDataset


def obstacle(stored: StoredDataset) -> str | None:
    """Return why the kernel cannot be proved to read this dataset as HDF5 does, if so."""
    if stored.layout not in ("chunked", "contiguous"):
        return f"its storage is {stored.layout}"
    return stored.file.obstacle or stored.type_obstacle or filter_obstacle(stored.filters)


def read_directly(stored: StoredDataset, destination: Destination, settings: Settings) -> list[Destination]:
    """Fill a non-empty destination. Return the parts of it that only HDF5 can decide."""
    undecided = []
    if stored.chunks:
        undecided = _read_chunked(stored, stored.chunks, destination, settings)
    elif stored.address is None:
        if stored.fill is None:
            return [destination]
        destination.out[...] = np.frombuffer(stored.fill, stored.stored_dtype)[0]
        return []
    elif stored.file.remote and stored.shape:
        _read_in_stretches(stored, stored.address, destination, settings)
    else:
        decoder = _Decoder(stored, stored.shape, destination, settings)
        decoder.fetch(np.array([[0, stored.address, decoder.chunk_bytes, 0]]))
    _swap_fields(destination.out, stored.stored_dtype)
    return undecided


def check_chunks(stored: StoredDataset, patterns: Sequence[Pattern], settings: Settings) -> None:
    """Decode the chunks that HDF5 is about to: from one that decodes short, it returns stray memory."""
    if (
        not stored.chunks
        or stored.stored_dtype.hasobject
        or stored.file.obstacle
        or filter_obstacle(stored.filters)
    ):
        return
    opaque = np.dtype((np.void, stored.stored_itemsize))
    one_each = [
        from_sorted(touched(pattern, length).numbers * length)
        for pattern, length in zip(patterns, stored.chunks, strict=True)
    ]
    out = np.empty([pattern.length for pattern in one_each], opaque)
    _read_chunked(
        replace(stored, stored_dtype=opaque, fill=None), stored.chunks, Destination(one_each, out), settings
    )


class _Decoder:
    """The kernel, set up for one destination of one dataset."""

    def __init__(
        self,
        stored: StoredDataset,
        chunk_shape: tuple[int, ...],
        destination: Destination,
        settings: Settings,
    ) -> None:
        self._stored, self._chunk_shape, self._destination, self._settings = (
            stored,
            chunk_shape,
            destination,
            settings,
        )
        self._tables = list(map(axis_table, destination.patterns, chunk_shape))
        self.numbers = [table.numbers for table in self._tables]
        self.undecided: list[Destination] = []
        dtype = stored.stored_dtype
        self.chunk_bytes = math.prod(chunk_shape) * dtype.itemsize
        self._placement = Placement(destination.out, chunk_shape, self._tables, _swap_size(dtype))
        self._pipeline = Pipeline(map(make_stage, stored.filters), self.chunk_bytes, dtype.itemsize)

    def fetch(self, rows: Indices) -> None:
        self._stored.file.fetch(rows, self.decode, self._stored.name, self._settings)

    def decode(self, rows: Indices, origin: int | bytes | NDArray[np.uint8]) -> None:
        stored = self._stored
        if (doubtful := self._doubtful(rows)).any():
            self.leave_undecided(rows[doubtful, POSITION].tolist())
            rows = rows[~doubtful]
        fill = stored.fill or bytes(stored.stored_dtype.itemsize)
        try:
            read_chunks(self._placement, self._pipeline, rows, origin, fill, self._settings.max_chunk_size)
        except ChunkFault as fault:
            raise self.corrupt(*fault.args) from None
        except OSError as error:
            raise OSError(error.errno, f"{stored.where}: {error.strerror}") from None

    def _doubtful(self, rows: Indices) -> NDArray[np.bool]:
        stored = self._stored
        doubtful: NDArray[np.bool] = rows[:, SIZE] == (self.chunk_bytes if stored.filters else -1)
        if doubtful.any():
            # A dataset may keep its partial edge chunks unfiltered, and then their masks do not say so.
            doubtful &= ~rows[:, SKIPPED] & (2 ** len(stored.filters) - 1) != 0
            places = np.unravel_index(rows[:, POSITION], [len(chunks) for chunks in self.numbers])
            whole = np.floor_divide(stored.shape, self._chunk_shape)
            doubtful &= np.any(
                [self.numbers[axis][at] >= whole[axis] for axis, at in enumerate(places)], axis=0
            )
        if stored.fill is None:
            doubtful |= rows[:, ADDRESS] == ABSENT
        doubtful |= rows[:, ADDRESS] == UNDECIDED
        return doubtful

    def _places(self, position: int) -> tuple[np.intp, ...]:
        return np.unravel_index(position, [len(chunks) for chunks in self.numbers])

    def leave_undecided(self, positions: list[int]) -> None:
        for position in positions:
            spans = []
            for (_, bounds, pieces), place in zip(self._tables, self._places(position), strict=True):
                _, lengths, targets, *_ = pieces[bounds[place] : bounds[place + 1]].T
                spans.append((int(targets[0]), int(targets[-1] + lengths[-1])))
            self.undecided.append(self._destination.cut(spans))

    def corrupt(self, position: int, cause: str) -> CorruptChunkError:
        places = zip(self.numbers, self._places(position), self._chunk_shape, strict=True)
        return self._stored.corrupt_chunk(
            [int(chunks[place]) * length for chunks, place, length in places], cause
        )


def _read_chunked(
    stored: StoredDataset, chunk_shape: tuple[int, ...], destination: Destination, settings: Settings
) -> list[Destination]:
    decoder = _Decoder(stored, chunk_shape, destination, settings)
    count = math.prod(map(len, decoder.numbers))
    if index := stored.tree.chunk_index(stored, count):
        decoder.fetch(index.look_up(combinations(decoder.numbers)))
    else:
        for rows, data in fetch_singly(stored, combinations(decoder.numbers), settings):
            decoder.decode(rows, data)
    return decoder.undecided


def _read_in_stretches(
    stored: StoredDataset, address: int, destination: Destination, settings: Settings
) -> None:
    """Read contiguous data as if it were chunked, so that only stretches with selected elements travel."""
    chunk, shape = stored.effective_chunks, stored.shape
    strides = [math.prod(shape[axis + 1 :]) * stored.stored_itemsize for axis in range(len(shape))]
    # Stretches span the axes behind this one whole. Along it, a shorter chunk may be left at the end.
    axis = max((axis for axis, size in enumerate(shape) if chunk[axis] < size), default=0)
    border = shape[axis] // chunk[axis] * chunk[axis]
    for start, stop, length in (0, border, chunk[axis]), (border, shape[axis], shape[axis] - border):
        spans = [(0, pattern.length) for pattern in destination.patterns]
        spans[axis] = destination.patterns[axis].rank(start), destination.patterns[axis].rank(stop)
        patterns, out = destination.cut(spans)
        if out.size == 0:
            continue
        patterns = [*patterns[:axis], patterns[axis].shifted(-start), *patterns[axis + 1 :]]
        stretch = (*chunk[:axis], length, *chunk[axis + 1 :])
        decoder = _Decoder(stored, stretch, Destination(patterns, out), settings)
        offsets = sum(np.ix_(*(decoder.numbers[i] * (stretch[i] * strides[i]) for i in range(len(shape)))))
        rows = np.zeros((np.size(offsets), 4), np.int64)
        rows[:, POSITION], rows[:, SIZE] = np.arange(len(rows)), decoder.chunk_bytes
        rows[:, ADDRESS] = np.ravel(offsets) + address + start * strides[axis]
        decoder.fetch(rows)


def _swap_size(dtype: np.dtype[Any]) -> int:
    if dtype.isnative or dtype.names:
        return 0
    return dtype.itemsize // 2 if dtype.kind == "c" else dtype.itemsize


def _swap_fields(records: NDArray[Any], stored_dtype: np.dtype[Any]) -> None:
    for field in stored_dtype.names or ():
        base = stored_dtype[field].base
        if base.names:
            _swap_fields(records[field], base)
        elif not base.isnative:
            records[field].byteswap(inplace=True)
