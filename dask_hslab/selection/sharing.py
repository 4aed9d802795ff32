"""How the blocks of a selection lie on the storage chunks of an axis, and which of them share a chunk."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from .axis import Axis, from_indices
from .blocks import MOST_CHUNKS, Grid, Sizes, borders_of, sizes_between
from .chunks import count_touched, touched
from .patterns import Indices, Pattern, from_ranges


class Coverage(NamedTuple):
    """The whole chunks that some blocks take their elements from."""

    whole: Pattern  # every index of those chunks
    sizes: Sizes  # blocks of `whole` that cut no chunk, with borders near those of the given blocks
    repeats: float  # how often the given blocks decode a chunk, on average
    gathered: int  # the most selected elements that one of `sizes` holds


def coverage_of(axis: Axis, sizes: Sizes, grid: Grid, length: int) -> Coverage:
    """`sizes` are the blocks of a non-empty axis, which selects from `length` indices."""
    pattern = axis.pattern
    chunks = grid.chunks
    if isinstance(chunks, int) and (chunks == 1 or count_touched(pattern, chunks) > MOST_CHUNKS):
        return Coverage(whole=pattern, sizes=sizes, repeats=1, gathered=max(sizes))

    numbers, bounds = touched(pattern, chunks)
    if isinstance(chunks, int):
        starts = numbers * chunks
        stops = np.minimum(starts + chunks, length)
    else:
        starts = chunks[numbers]
        stops = chunks[numbers + 1]
    offsets = borders_of(stops - starts)

    if axis.order is None:
        borders = np.unique(borders_of(sizes[::-1] if axis.backwards else sizes))
        at_borders = bounds.searchsorted(borders, "right") - 1
        decodes = len(numbers) + int(np.count_nonzero(bounds[at_borders] != borders))
        firsts = np.unique(at_borders)
        gathered = int(np.diff(bounds[firsts]).max())
    else:
        decodes = _count_meetings(bounds.searchsorted(axis.order, "right"), sizes)
        chunks_per_block = math.ceil(len(numbers) / len(sizes))
        firsts = np.append(np.arange(0, len(numbers), chunks_per_block), len(numbers))
        gathered = max(sizes)
    return Coverage(
        whole=from_ranges(starts, stops),
        sizes=sizes_between(offsets[firsts]),
        repeats=decodes / len(numbers),
        gathered=gathered,
    )


def _count_meetings(chunk_of_element: Indices, sizes: Sizes) -> int:
    """Count the pairs of a block and a chunk that have an element in common."""
    block_of_element = np.repeat(np.arange(len(sizes)), sizes)
    return len(np.unique(chunk_of_element * len(sizes) + block_of_element))


def index_within(axis: Axis, whole: Pattern) -> slice | Indices:
    """Return the index that takes an axis's elements from those at `whole`."""
    if whole.contiguous:
        inner = Axis(axis.pattern.shifted(-whole.first), axis.backwards, axis.order)
    else:
        inner = from_indices(whole.rank(axis.listed()))
    return inner.as_slice() or inner.listed()
