"""Where a pattern meets the storage chunks of its axis."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ._tables import regular_table
from .patterns import Indices, Pattern, Ranges, Runs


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
        low = pattern.first // grid
        high = pattern.last // grid
        if high - low >= pattern.length:
            # Fewer indices than chunks in between: going by the indices is the shorter way.
            numbers = pattern.listed() // grid
            starts = np.flatnonzero(np.diff(numbers, prepend=-1))
            return TouchedChunks(numbers[starts], np.append(starts, pattern.length))
        borders = np.arange(low, high + 2) * grid
    else:
        low = 0
        borders = grid
    ranks = pattern.rank(borders)
    occupied = (ranks[1:] > ranks[:-1]).nonzero()[0]
    return TouchedChunks(occupied + low, np.append(ranks[occupied], pattern.length))


def count_touched(pattern: Pattern, chunk_length: int) -> int:
    """Count the chunks that a non-empty pattern touches, without listing them where it steps over none."""
    if isinstance(pattern, Runs) and pattern.stride - pattern.block < chunk_length:
        return pattern.last // chunk_length - pattern.first // chunk_length + 1
    return len(touched(pattern, chunk_length).numbers)


def axis_table(pattern: Pattern, chunk_length: int) -> AxisTable:
    """Cut a non-empty pattern into pieces that each lie in one chunk."""
    if isinstance(pattern, Runs):
        return AxisTable._make(
            regular_table(
                pattern.first, pattern.length, pattern.stride, pattern.block, pattern.phase, chunk_length
            )
        )
    if isinstance(pattern, Ranges):
        starts = np.union1d(pattern.bounds, touched(pattern, chunk_length).bounds)[:-1]
        firsts = pattern.at(starts)
    else:
        indices = pattern.listed()
        starts = np.flatnonzero((np.diff(indices, prepend=-2) != 1) | (indices % chunk_length == 0))
        firsts = indices[starts]
    numbers, within = np.divmod(firsts, chunk_length)
    new_chunk = np.flatnonzero(np.diff(numbers, prepend=-1))
    pieces = plain_pieces(within, np.append(starts, pattern.length))
    return AxisTable(numbers[new_chunk], np.append(new_chunk, len(starts)), pieces)


def plain_pieces(firsts: Indices, bounds: Indices) -> Indices:
    """Return pieces without gaps, of which the i-th fills the output from `bounds[i]` to `bounds[i + 1]`."""
    pieces = np.empty((len(firsts), 6), np.int64)
    pieces[:, 0] = firsts
    pieces[:, 1] = np.diff(bounds)
    pieces[:, 2] = bounds[:-1]
    pieces[:, 3:] = (1, 1, 0)  # stride, block and phase
    return pieces
