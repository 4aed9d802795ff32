"""The direct reader: it plans tables for the kernel, and finds the bytes that they need."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..errors import CorruptChunkError
from ..files.file import ABSENT, ADDRESS, POSITION, SIZE, SKIPPED
from ..hdf5.index import chunk_index
from ..hdf5.links import open_object
from ..hints import Settings
from ..indexing.chunks import axis_table, touched
from ..indexing.patterns import Indices, Pattern, from_sorted
from ..kernel._kernel import ChunkFault, read_chunks
from ..kernel._pipeline import Pipeline
from ..kernel._placement import Placement
from ..kernel.filters import filter_obstacle, make_stage
from ..model.dataset import StoredDataset

_LOOKUP_BATCH = 4 * 2**20  # bytes fetched through HDF5 before its lock is released to decode them


def view_key(items: Iterable[int | slice | None]) -> tuple[Any, ...]:
    """Return an index that gives a view, even where no axis is left."""
    return *items, ...


class Destination(NamedTuple):
    """The elements at `patterns` go to `out`."""

    patterns: Sequence[Pattern]
    out: NDArray[Any]

    def cut(self, spans: Sequence[tuple[int, int]]) -> Destination:
        """Return the part between a start and a stop position on each axis."""
        patterns = [pattern.window(*span) for pattern, span in zip(self.patterns, spans, strict=True)]
        return Destination(patterns, self.out[view_key(itertools.starmap(slice, spans))])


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


def corrupt_chunk(stored: StoredDataset, corner: Sequence[int], cause: str) -> CorruptChunkError:
    part = f"the chunk at {tuple(corner[: stored.rank])}" if stored.chunks else "its data"
    return CorruptChunkError(f"{stored.where}: {part} {cause}")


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
        return corrupt_chunk(
            self._stored, [int(chunks[place]) * length for chunks, place, length in places], cause
        )


def _read_chunked(
    stored: StoredDataset, chunk_shape: tuple[int, ...], destination: Destination, settings: Settings
) -> list[Destination]:
    decoder = _Decoder(stored, chunk_shape, destination, settings)
    count = math.prod(map(len, decoder.numbers))
    if index := chunk_index(stored, count, settings):
        decoder.fetch(index.look_up(decoder.numbers))
        return decoder.undecided

    corners = [
        (chunks * length).tolist() for chunks, length in zip(decoder.numbers, chunk_shape, strict=True)
    ]
    pending = enumerate(itertools.product(*corners[: stored.rank]))
    room = min(2 * decoder.chunk_bytes + 2**16, stored.file.size)  # more than any filter makes of a chunk
    buffer = np.empty(room + min(_LOOKUP_BATCH, room * (count - 1)), np.uint8)
    position = -1
    while position < count - 1:
        rows, used = [], 0
        with open_object(stored.file, stored.name, settings) as found:
            for position, corner in pending:
                try:
                    skipped, data = found.id.read_direct_chunk(corner, out=buffer[used : used + room])
                except (OSError, RuntimeError, ValueError) as error:
                    # Before any chunk is written, HDF5 leaves the size that it reports unset.
                    if "not allocated" in str(error) or found.id.get_num_chunks() == 0:
                        rows.append((position, ABSENT, 0, 0))
                    elif "out buffer" in str(error):
                        raise decoder.corrupt(position, "declares an impossible stored size") from None
                    else:
                        decoder.leave_undecided([position])
                    continue
                rows.append((position, used, len(data), skipped))
                used += len(data)
                if used + room > len(buffer):
                    break
        decoder.decode(np.array(rows, np.int64).reshape(-1, 4), buffer)
    return decoder.undecided


def _read_in_stretches(
    stored: StoredDataset, address: int, destination: Destination, settings: Settings
) -> None:
    """Read contiguous data as if it were chunked, so that only stretches with selected elements travel."""
    chunk, shape = stored.effective_chunks, stored.shape
    strides = [math.prod(shape[axis + 1 :]) * stored.stored_itemsize for axis in range(len(shape))]
    # Cells span the axes behind this one whole. Along it, a shorter chunk may be left at the end.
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
