"""Chunk tables: where a dataset's chunks lie in its file.

A table has a row for each chunk: its position, its address, its stored size, and the mask of the filters
that were skipped for it.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..files.file import ADDRESS
from ..indexing.patterns import Indices

POSITION, SKIPPED = 0, 3
# In place of an address:
ABSENT = -1  # the chunk was never written
UNDECIDED = -2  # only HDF5's own reader can tell what the chunk holds


class ChunkIndex(NamedTuple):
    """`rows` is a chunk table whose positions are `numbers`: ascending places in `grid`."""

    grid: tuple[int, ...]
    numbers: Indices
    rows: Indices

    def look_up(self, numbers: Sequence[Indices]) -> Indices:
        """Return the chunk table of every combination of `numbers`, one from each axis, in C order."""
        wanted = np.zeros(1, np.int64)
        for along, size in zip(numbers, self.grid, strict=True):
            wanted = (wanted[:, None] * size + along).ravel()
        if len(self.numbers) == math.prod(self.grid):
            rows = self.rows.take(wanted, axis=0)
        else:
            rows = np.zeros((len(wanted), 4), np.int64)
            rows[:, ADDRESS] = ABSENT
            places = self.numbers.searchsorted(wanted)
            written = self.numbers.searchsorted(wanted, "right") > places
            rows[written] = self.rows[places[written]]
        rows[:, POSITION] = np.arange(len(wanted))
        return rows
