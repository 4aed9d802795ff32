"""The kernel, set up to fill one array from the chunks of one dataset."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..counting import count
from ..hints import Settings
from ..kernel._kernel import ChunkFault, read_chunks
from ..kernel._pipeline import Pipeline
from ..kernel._placement import Placement
from ..kernel._transfer import Unpacker
from ..kernel.filters import make_stage
from ..kernel.transfer import make_transfer
from ..manifest.chunks import POSITION, SKIPPED, UNDECIDED
from ..manifest.dataset import StoredDataset
from ..selection.chunks import AxisTable
from ..selection.patterns import Indices
from ..storage.file import ADDRESS, SIZE


def element_in_file(stored: StoredDataset) -> np.dtype[Any]:
    """Return the type of the bytes that the kernel meets."""
    if stored.type_fallback_reason and stored.file_dtype is not None:
        return stored.file_dtype
    return stored.stored_dtype


def fill_in_file(stored: StoredDataset) -> bytes | None:
    """Return the bytes that the kernel gives an unwritten element, or None if only HDF5 can tell."""
    return stored.stored_fill if stored.type_fallback_reason else stored.fill


class ChunkDecoder:
    """`tables` has one table for each axis of `out`, and `chunks` the coordinates of each chunk they touch.

    `undecided` gains the positions of the chunks that only HDF5's own reader can be trusted with.
    """

    def __init__(
        self,
        stored: StoredDataset,
        chunk_shape: tuple[int, ...],
        tables: Sequence[AxisTable],
        chunks: Indices,
        out: NDArray[Any],
        settings: Settings,
        unpacker: Unpacker | None = None,
        point_axes: tuple[int, ...] = (),
    ) -> None:
        self.stored = stored
        self.chunks = chunks
        self._chunk_shape = chunk_shape
        self._settings = settings
        self.undecided: list[int] = []
        element = element_in_file(stored)
        self._itemsize = element.itemsize
        self.chunk_bytes = math.prod(chunk_shape) * self._itemsize
        transfer = make_transfer(element, unpacker.stored if unpacker else out.dtype, unpacker)
        self._placement = Placement(out, chunk_shape, tables, transfer, point_axes)
        self._pipeline = Pipeline(map(make_stage, stored.filters), self.chunk_bytes, self._itemsize)

    def read_chunks(self) -> None:
        """Find the chunks of a chunked dataset, and decode them."""
        if index := self.stored.tree.chunk_index(self.stored, self.chunks):
            self.fetch(index.look_up(self.chunks))
            return
        from ..parsers.libhdf5.chunks import fetch_singly

        for rows, data in fetch_singly(self.stored, self.chunks, self._settings):
            self.decode(rows, data)

    def fetch(self, rows: Indices) -> None:
        """Decode the chunks whose places in the file are listed in `rows`."""
        self.stored.file.fetch(rows, self.decode, self.stored.name, self._settings)

    def decode(self, rows: Indices, origin: int | bytes | NDArray[np.uint8]) -> None:
        """Decode chunks from `origin`: an open file's descriptor, or bytes that were fetched."""
        stored = self.stored
        if stored.filters and not stored.index_root and self.chunk_bytes in rows[:, SIZE].tolist():
            rows = self._without_doubtful_edges(rows)
        written = rows[rows[:, ADDRESS] >= 0, SIZE]
        count("chunks_decoded", len(written) if stored.chunks else 0)
        if isinstance(origin, int):  # a server's bytes were counted as they came
            count("bytes_read", int(written.sum()))
        try:
            incomplete = read_chunks(
                self._placement,
                self._pipeline,
                rows,
                origin,
                fill_in_file(stored),
                self._settings.max_chunk_size,
            )
        except ChunkFault as fault:
            position, cause = fault.args
            raise stored.corrupt_chunk(self._corner(position), cause) from None
        except OSError as error:
            raise OSError(error.errno, f"{stored.where}: {error.strerror}") from None
        for position, size in incomplete:
            if size == 0:
                self.undecided.append(position)
            elif size < self._bytes_in_extent(position):
                raise stored.corrupt_chunk(self._corner(position), "decodes to the wrong size")

    def _without_doubtful_edges(self, rows: Indices) -> Indices:
        """Partial edge chunks may be unfiltered, which a saved index or libhdf5 may not tell."""
        claims_a_filter = ~rows[:, SKIPPED] & (2 ** len(self.stored.filters) - 1) != 0
        whole_chunks = np.floor_divide(self.stored.shape, self._chunk_shape)
        on_edge = (self.chunks[rows[:, POSITION]] >= whole_chunks).any(axis=1)
        rows = rows.copy()
        rows[(rows[:, SIZE] == self.chunk_bytes) & claims_a_filter & on_edge, ADDRESS] = UNDECIDED
        return rows

    def _corner(self, position: int) -> list[int]:
        return [int(start) for start in self.chunks[position] * self._chunk_shape]

    def _bytes_in_extent(self, position: int) -> int:
        """Return how many bytes of a chunk it takes to reach its last element inside the dataset."""
        last = 0
        corner = self._corner(position)
        for start, length, size in zip(corner, self._chunk_shape, self.stored.shape, strict=True):
            last = last * length + min(length, size - start) - 1
        return (last + 1) * self._itemsize
