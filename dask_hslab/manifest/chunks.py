"""Chunk tables: where a dataset's chunks lie in its file.

A table has a row for each chunk: its position, its address, its stored size, and the mask of the filters
that were skipped for it.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ..selection.patterns import Indices
from ..storage.file import ADDRESS, SIZE

POSITION, SKIPPED = 0, 3
# In place of an address:
ABSENT = -1  # the chunk was never written
UNDECIDED = -2  # only HDF5's own reader can tell what the chunk holds


@lru_cache(maxsize=64)
def _steps(grid: tuple[int, ...]) -> Indices:
    return np.array([math.prod(grid[axis + 1 :]) for axis in range(len(grid))], np.int64)


def positions_in(grid: tuple[int, ...], chunks: Indices) -> Indices:
    """Return the place of each chunk in the grid, from a row of coordinates for each."""
    positions: Indices = chunks.dot(_steps(grid))
    return positions


class IndexRoot(NamedTuple):
    """What the header of an HDF5 dataset says of the index of its chunks. Shapes have its own axes only."""

    kind: str
    address: int  # -1 before any chunk is written
    shape: tuple[int, ...]
    limits: tuple[int | None, ...]
    chunks: tuple[int, ...]
    grid: tuple[int, ...]
    chunk_bytes: int
    is_filtered: bool
    has_raw_edges: bool  # whether chunks that reach past the shape skip the filters
    entry: tuple[int, int] | None  # the size and the mask of a lone chunk


class ChunkIndex(NamedTuple):
    """`rows` is a chunk table whose positions are `numbers`: ascending places in `grid`."""

    grid: tuple[int, ...]
    numbers: Indices
    rows: Indices

    @classmethod
    def of(cls, grid: tuple[int, ...], table: bytes | Indices) -> "ChunkIndex":
        rows = np.frombuffer(table, np.int64).reshape(-1, 4) if isinstance(table, bytes) else table
        return cls(grid, np.ascontiguousarray(rows[:, POSITION]), rows)

    @property
    def addresses(self) -> Indices:
        return self.rows[:, ADDRESS]

    @property
    def sizes(self) -> Indices:
        return self.rows[:, SIZE]

    def look_up(self, chunks: Indices) -> Indices:
        """Return the chunk table of `chunks`, which has a row of coordinates in the grid for each."""
        wanted = positions_in(self.grid, chunks)
        if len(self.numbers) == math.prod(self.grid):
            rows: Indices = self.rows.take(wanted, axis=0)
        else:
            rows = np.zeros((len(wanted), 4), np.int64)
            rows[:, ADDRESS] = ABSENT
            places = self.numbers.searchsorted(wanted)
            written = self.numbers.searchsorted(wanted, "right") > places
            rows[written] = self.rows[places[written]]
        rows[:, POSITION] = np.arange(len(wanted))
        return rows
