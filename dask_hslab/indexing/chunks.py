"""Where a pattern meets the storage chunks of its axis."""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from .patterns import Indices, Pattern, Runs

# Every block of an array asks again about the axes that it spans whole.
_REMEMBERED_CHUNKS = 1024


class TouchedChunks(NamedTuple):
    """Chunk `numbers[i]` holds the pattern's positions `bounds[i]` to `bounds[i + 1]`, and at least one."""

    numbers: Indices
    bounds: Indices


class AxisTable(NamedTuple):
    """What the kernel copies along one axis: `pieces[bounds[i]:bounds[i + 1]]` from chunk `numbers[i]`.

    A piece is `Runs` within its chunk: first, length, output position, stride, block, phase.
    """

    numbers: Indices
    bounds: Indices
    pieces: Indices


def touched(pattern: Pattern, grid: int | Indices) -> TouchedChunks:
    """Find the chunks that a non-empty pattern touches. `grid` is their length, or all their borders."""
    if isinstance(grid, int):
        low, high = pattern.first // grid, pattern.last // grid
        if high - low >= pattern.length:
            # Fewer indices than chunks in between: going by the indices is the shorter way.
            numbers = pattern.listed() // grid
            starts = np.flatnonzero(np.diff(numbers, prepend=-1))
            return TouchedChunks(numbers[starts], np.append(starts, pattern.length))
        borders = np.arange(low, high + 2) * grid
    else:
        low, borders = 0, grid
    ranks = pattern.rank(borders)
    occupied = (ranks[1:] > ranks[:-1]).nonzero()[0]
    return TouchedChunks(occupied + low, np.append(ranks[occupied], pattern.length))


def axis_table(pattern: Pattern, chunk_length: int) -> AxisTable:
    """Cut a non-empty pattern into pieces that each lie in one chunk."""
    if isinstance(pattern, Runs):
        few = (pattern.last - pattern.first) // chunk_length < _REMEMBERED_CHUNKS
        return (_remembered_table if few else _regular_table)(pattern, chunk_length)
    indices = pattern.listed()
    numbers = indices // chunk_length
    new_chunk = np.diff(numbers, prepend=-1) != 0
    starts = np.flatnonzero(new_chunk | (np.diff(indices, prepend=-1) != 1))
    pieces = _pieces(indices[starts] % chunk_length, np.append(starts, pattern.length), 1, 1, 0)
    return AxisTable(numbers[new_chunk], np.append(np.flatnonzero(new_chunk[starts]), len(starts)), pieces)


def _regular_table(pattern: Runs, chunk_length: int) -> AxisTable:
    numbers, bounds = touched(pattern, chunk_length)
    starts = bounds[:-1]
    phases = (starts + pattern.phase) % pattern.block
    pieces = _pieces(pattern.at(starts) % chunk_length, bounds, pattern.stride, pattern.block, phases)
    return AxisTable(numbers, np.arange(len(bounds)), pieces)


_remembered_table = lru_cache(maxsize=256)(_regular_table)


def _pieces(firsts: Indices, bounds: Indices, stride: int, block: int, phases: Indices | int) -> Indices:
    pieces = np.empty((len(firsts), 6), np.int64)
    for column, values in enumerate((firsts, bounds[1:] - bounds[:-1], bounds[:-1], stride, block, phases)):
        pieces[:, column] = values
    return pieces
