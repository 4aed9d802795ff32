"""The sizes of the blocks that a write works in. Pure arithmetic."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

Sizes = tuple[int, ...]  # the lengths of the blocks along one axis
Blocks = tuple[Sizes, ...]


def borders_of(sizes: Sizes) -> Sizes:
    return tuple(itertools.accumulate(sizes, initial=0))


def sizes_between(borders: Sequence[int]) -> Sizes:
    return tuple(stop - start for start, stop in itertools.pairwise(borders))


def largest(blocks: Sequence[Sizes]) -> int:
    """Return the number of elements in the largest block."""
    return math.prod(map(max, blocks))


def aligned_blocks(blocks: Sequence[Sizes], chunks: Sequence[int], most: int) -> Blocks:
    """Move each border to the nearest chunk border, and split blocks of over `most` elements.

    Each block then holds whole chunks, so no two tasks share one.
    """
    aligned = [_snapped(sizes, length) for sizes, length in zip(blocks, chunks, strict=True)]
    for axis, length in enumerate(chunks):
        if largest(aligned) > most:
            across = largest(aligned) // max(aligned[axis])
            step = max(most // across // length, 1) * length
            parts = (even_borders(size, -(-size // step), length) for size in aligned[axis])
            aligned[axis] = tuple(itertools.chain(*map(sizes_between, parts)))
    return tuple(aligned)


def _snapped(sizes: Sizes, length: int) -> Sizes:
    *inner, total = borders_of(sizes)
    borders = {min((border + length // 2) // length * length, total) for border in inner if border < total}
    return sizes_between(sorted({0, *borders, total}))


def even_borders(size: int, count: int, length: int) -> Sizes:
    """Cut `size` into `count` near-equal parts, between chunks of `length` if there are enough of them."""
    chunks = -(-size // length)
    if chunks < count:
        chunks, length = size, 1
    return tuple(min(chunks * part // count * length, size) for part in range(count + 1))


def merged_blocks(blocks: Blocks, towards: Blocks, most: int) -> Blocks:
    """Join neighbours, up to `most` elements. Those axes come first along which `towards` is longest."""
    merged = list(blocks)
    for axis in sorted(range(len(blocks)), key=lambda axis: max(blocks[axis]) / max(towards[axis])):
        longest, sizes = most * max(merged[axis]) // largest(merged), [0]
        for size in filter(None, blocks[axis]):
            if sizes[-1] and sizes[-1] + size > longest:
                sizes.append(0)
            sizes[-1] += size
        merged[axis] = tuple(sizes)
    return tuple(merged)


def _reaches(old: Sizes, new: Sizes) -> list[int]:
    """Return for each new block the joint length of the old ones that it touches."""
    before, after = np.array(borders_of(old)), np.array(borders_of(new))
    starts, stops = before.searchsorted(after[:-1], "right") - 1, before.searchsorted(after[1:])
    return list((before[stops] - before[starts]).tolist())


def times_touched(old: Blocks, new: Blocks) -> float:
    """Return how often each element is read on average, if every new block reads the old ones it needs."""
    return math.prod(sum(_reaches(*pair)) / sum(pair[0]) for pair in zip(old, new, strict=True))


def held_in_memory(old: Blocks, new: Blocks) -> int:
    """Estimate the elements that are held at once, if each old block is kept until its last use.

    Along one axis, blocks can be dropped as the work moves on. Along the others they are held from one
    border that both share to the next.
    """
    pairs = list(zip(old, new, strict=True))
    spans = [max(sizes_between(sorted({*borders_of(a)} & {*borders_of(b)}))) for a, b in pairs]
    reaches = [max(_reaches(*pair)) for pair in pairs]
    return min(math.prod(spans) // span * reach for span, reach in zip(spans, reaches, strict=True))


def steps_between(old: Blocks, new: Blocks, most_parts: int) -> list[Blocks]:
    """Return blocks that lead by equal steps to `new`, each cutting a block into about `most_parts`."""
    parts = math.prod(max(max(a) / max(b), 1) for a, b in zip(old, new, strict=True))
    count = max(math.ceil(math.log(parts, most_parts)), 1)

    def between(before: Sizes, after: Sizes, share: float) -> Sizes:
        total, length = sum(before), int(max(before) ** (1 - share) * max(after) ** share + 1e-9)
        return sizes_between([*range(0, total, max(length, 1)), total])

    shares = (step / count for step in range(1, count))
    return [*(tuple(between(a, b, share) for a, b in zip(old, new, strict=True)) for share in shares), new]
