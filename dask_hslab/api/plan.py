"""`Plan`: how a selection will be read."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from dask.utils import format_bytes
from h5py import MultiBlockSlice

from ..engine.view import View
from ..indexing.axis import parse_axis
from ..indexing.chunks import touched
from ..indexing.hyperslabs import hyperslabs
from ..indexing.patterns import Indices, Pattern
from ..model.mosaic import Missing, Mosaic, Reshaped, Source


class Plan:
    """The dask blocks of a `Slab`, and what reading them takes. Made by `Slab.plan`."""

    def __init__(self, view: View, chunks: Any) -> None:
        self._view = view
        self._chunks = view.blocks(chunks)
        self._borders = [np.append(0, np.cumsum(sizes)) for sizes in self._chunks]

    @property
    def chunks(self) -> tuple[tuple[int, ...], ...]:
        """The block sizes along each axis, as in dask."""
        return self._chunks

    @property
    def direct(self) -> bool:
        """Whether the Cython reader serves the dataset."""
        return self._view.reason_for_h5py() is None

    def __getitem__(self, block: int | tuple[int, ...]) -> list[tuple[MultiBlockSlice, ...]]:
        """Return the hyperslabs that hold a block's elements, each once, in the order of storage."""
        numbers = block if isinstance(block, tuple) else (block,)
        if len(numbers) != len(self._chunks) or not all(isinstance(n, int | np.integer) for n in numbers):
            raise IndexError(f"a block is named by {len(self._chunks)} integers, not by {block!r}")
        key = []
        for axis, (number, borders) in enumerate(zip(numbers, self._borders, strict=True)):
            place = parse_axis(number, len(borders) - 1, axis)[0].pattern.first
            key.append(slice(*borders[place : place + 2]))
        patterns = self._view.selection.index(tuple(key)).patterns
        # The axes of an element that is an array are not the dataset's.
        element_rank = max((len(leaf.shape) - leaf.rank for leaf in self._view.source.leaves), default=0)
        own = patterns[: len(patterns) - element_rank]
        return list(itertools.product(*([MultiBlockSlice(*slab) for slab in hyperslabs(p)] for p in own)))

    def __str__(self) -> str:
        view = self._view
        reason = view.reason_for_h5py()
        costs = [cost for patterns, cuts in self._reads() for cost in _costs(view.source, patterns, cuts)]
        decodes, size = sum(count for count, _ in costs), sum(size for _, size in costs)
        chunks = sum(count for count, _ in _costs(view.source, view.selection.patterns, None))
        total = sum(math.prod(leaf.chunk_counts) for leaf in view.source.leaves if leaf.chunks)
        wanted = math.prod(view.shape) * view.source.dtype.itemsize
        lines = {
            "result": f"{view.shape} {view.dtype}",
            "blocks": f"{math.prod(map(len, self._chunks))}, of up to {tuple(map(max, self._chunks))}",
            "reader": f"h5py, because {reason}" if reason else "direct",
            "storage chunks": f"{chunks} of {total} touched, in {decodes} decodes" if total else "none",
            "bytes": f"{format_bytes(size)} decoded for {format_bytes(wanted)} wanted",
        }
        return "\n".join(
            [f"Plan for {view.subject}", *(f"  {label:<15} {text}" for label, text in lines.items())]
        )

    __repr__ = __str__

    def _reads(self) -> Iterator[tuple[tuple[Pattern, ...], tuple[Indices, ...]]]:
        """Yield patterns, with the positions at which blocks cut them. A shuffled list has one a block."""
        selection = self._view.selection
        options = []
        for stored, axis in enumerate(selection.axes):
            borders = (
                self._borders[selection.shown.index(stored)] if stored in selection.shown else np.arange(2)
            )
            if axis.order is None:
                options.append([(axis.pattern, axis.length - borders if axis.backwards else borders)])
            else:
                spans = itertools.pairwise(borders.tolist())
                options.append([(axis.window(*span).pattern, borders[:1]) for span in spans])
        for chosen in itertools.product(*options):
            yield tuple(pattern for pattern, _ in chosen), tuple(cuts for _, cuts in chosen)


def _costs(
    source: Source | Missing | Reshaped, patterns: Sequence[Pattern], cuts: Sequence[Indices] | None
) -> Iterator[tuple[int, int]]:
    """Yield, for each dataset read, how often a chunk is decoded and how many bytes that makes."""
    if isinstance(source, Missing) or not all(pattern.length for pattern in patterns):
        return
    if isinstance(source, Reshaped):
        yield from _costs(source.source, source.selection.patterns, None)  # at most
    elif isinstance(source, Mosaic):
        for tile, positions, selection in source.tile_reads(patterns):
            inner = [np.zeros(1, np.int64)] * len(selection)
            for axis, partner in enumerate(tile.axes):
                if cuts and partner is not None:
                    inner[partner] = positions[axis].rank(cuts[axis])
            yield from _costs(tile.source, selection, inner)
    elif source.chunks:
        bounds = [touched(*pair).bounds for pair in zip(patterns, source.chunks, strict=True)]
        count = math.prod(len(along) - 1 for along in (map(np.union1d, bounds, cuts) if cuts else bounds))
        yield count, count * math.prod(source.chunks) * source.stored_itemsize
    else:
        yield 0, math.prod(pattern.length for pattern in patterns) * source.stored_itemsize
