"""Blocks to write: each holds whole storage chunks, so that no two tasks share a chunk."""

import itertools
import math
from collections.abc import Sequence

Sizes = tuple[int, ...]


def aligned_blocks(blocks: Sequence[Sizes], chunks: Sequence[int], most: int) -> tuple[Sizes, ...]:
    """Move each border to the nearest chunk border, and split blocks of over `most` elements."""
    aligned = [_snapped(sizes, length) for sizes, length in zip(blocks, chunks, strict=True)]
    for axis, length in enumerate(chunks):
        longest = max(aligned[axis])
        across = math.prod(map(max, aligned)) // longest
        if longest * across > most:
            step = max(most // across // length, 1) * length
            aligned[axis] = tuple(part for size in aligned[axis] for part in _split(size, step, length))
    return tuple(aligned)


def _snapped(sizes: Sizes, length: int) -> Sizes:
    *inner, total = itertools.accumulate(sizes)
    borders = {min((border + length // 2) // length * length, total) for border in inner if border < total}
    return tuple(stop - start for start, stop in itertools.pairwise(sorted({0, *borders, total})))


def _split(size: int, step: int, length: int) -> Sizes:
    borders = even_borders(size, -(-size // step), length)
    return tuple(stop - start for start, stop in itertools.pairwise(borders))


def even_borders(size: int, count: int, length: int) -> Sizes:
    """Cut `size` into `count` near-equal parts, between chunks of `length` if there are enough of them."""
    chunks = -(-size // length)
    if chunks < count:
        chunks, length = size, 1
    return tuple(min(chunks * part // count * length, size) for part in range(count + 1))
