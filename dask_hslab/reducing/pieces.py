"""Going through a dask array in pieces that stay in the processor's cache.

The pieces of an array that is still a view of files are decoded one by one, and its blocks are never made.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from dask.array.core import Array
from dask.highlevelgraph import HighLevelGraph
from dask.typing import Key
from numpy.typing import NDArray

from ..read.graph import view_of_array
from ..read.view import View
from ..selection.blocks import SMALLEST_SHARE, Sizes
from ..selection.destination import view_key
from ..selection.patterns import Indices
from ..storage.descriptors import KeepingOpen

Span: TypeAlias = tuple[int, int]
Box: TypeAlias = tuple[slice, ...]
Data: TypeAlias = View | NDArray[Any]

# Each read of a view costs about as much as decoding half a megabyte.
_PIECE_BYTES = 8 * 2**20
# Of the blocks that a view is asked for. Larger ones would depend on the number of cores.
_FINEST_BYTES = SMALLEST_SHARE


def borders_of(sizes: Sequence[int]) -> Indices:
    return np.cumsum([0, *sizes], dtype=np.int64)


@dataclass(frozen=True)
class Region:
    """A box within a block or a view. `cuts` has the borders of its pieces along each axis."""

    cuts: tuple[tuple[int, ...], ...]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(along[-1] - along[0] for along in self.cuts)

    def pieces(self, data: Data) -> Iterator[tuple[Box, NDArray[Any]]]:
        """Yield the place of each piece within the region, and its values."""
        corner = [along[0] for along in self.cuts]
        with KeepingOpen():
            for spans in itertools.product(*map(itertools.pairwise, self.cuts)):
                box = tuple(itertools.starmap(slice, spans))
                place = tuple(
                    slice(start - origin, stop - origin)
                    for (start, stop), origin in zip(spans, corner, strict=True)
                )
                if isinstance(data, View):
                    yield place, data.index(box).read_block()
                else:
                    yield place, np.asanyarray(data)[view_key(box)]


class Supply:
    """Tells a task where to get a part of an array: from the view if there is one, or else from a block."""

    def __init__(self, array: Array) -> None:
        self.array = array
        self.view = view_of_array(array)
        self.block_borders = [borders_of(sizes) for sizes in array.chunks]
        # Where the array can be cut between tasks at no cost.
        self.finest_borders = self.block_borders
        if self.view is not None:
            self.finest_borders = [borders_of(sizes) for sizes in _finest_sizes(self.view, array.chunks)]
        self._view_key = f"view-of-{array.name}"

    def spans(self, index: Sequence[int]) -> list[Span]:
        """Return where a block starts and stops along each axis."""
        along_axes = zip(self.block_borders, index, strict=True)
        return [(int(borders[number]), int(borders[number + 1])) for borders, number in along_axes]

    def block_index(self, spans: Sequence[Span]) -> tuple[int, ...]:
        """Return the index of the block in which a box starts."""
        along_axes = zip(self.block_borders, spans, strict=True)
        return tuple(int(borders.searchsorted(start, "right")) - 1 for borders, (start, _) in along_axes)

    def region(self, spans: Sequence[Span]) -> tuple[Key, Region]:
        """Return the key of the data that has a box, and the box in that. Without a view, it is a block."""
        if self.view is None:
            shape = [stop - start for start, stop in spans]
            key = (self.array.name, *self.block_index(spans))
            return key, Region(_cuts_in_memory(shape, self.array.dtype.itemsize))

        cuts = []
        for borders, (start, stop) in zip(self.finest_borders, spans, strict=True):
            inside = borders[borders.searchsorted(start, "right") : borders.searchsorted(stop)]
            cuts.append([start, *inside.tolist(), stop])
        return self._view_key, Region(_thinned(cuts, self.array.dtype.itemsize))

    def joined(self, stretches: Sequence[Span]) -> list[Span]:
        """Return the fewest spans along an axis that cover these. Only a view can be read across blocks."""
        spans: list[Span] = []
        for start, stop in stretches:
            if self.view is not None and spans and spans[-1][1] == start:
                start, _ = spans.pop()
            spans.append((start, stop))
        return spans

    def graph(self, name: str, tasks: dict[Key, Any], others: Sequence[Any] = ()) -> HighLevelGraph:
        """Return the graph of tasks that use this supply, and the blocks of other arrays."""
        if self.view is None:
            others = [self.array, *others]
        else:
            tasks = {self._view_key: self.view, **tasks}
        return HighLevelGraph.from_collections(name, tasks, others)


def without_mask(values: NDArray[Any]) -> NDArray[Any]:
    """dask cannot always tell that the blocks of an array will be masked."""
    if not np.ma.is_masked(values):
        return np.asarray(values)
    if values.dtype.kind != "f":
        raise TypeError(
            f"a block of {values.dtype} has masked elements, though its dask array does not say so; "
            "convert the array to floats first"
        )
    return np.ma.filled(values, np.nan)


def _finest_sizes(view: View, blocks: Sequence[Sizes]) -> Sequence[Sizes]:
    # A server is asked for all chunks of a piece at once, so small pieces would only wait more often.
    if any(leaf.file.remote for leaf in view.source.leaves):
        return blocks
    sizes = list(view.blocks(f"{_FINEST_BYTES}B"))
    for axis, stored in enumerate(view.selection.shown):
        # Each piece of a list that is out of order could decode the same chunks again.
        if view.selection.axes[stored].order is not None:
            sizes[axis] = blocks[axis]
    return sizes


def _thinned(cuts: Sequence[Sequence[int]], itemsize: int) -> tuple[tuple[int, ...], ...]:
    """Leave out cuts, from the last axis to the first, until the pieces have their size."""
    largest = itemsize * math.prod(int(np.diff(along).max()) for along in cuts)
    room = _PIECE_BYTES // largest
    thinned = []
    for along in reversed(cuts):
        together = max(min(room, len(along) - 1), 1)
        room //= together
        thinned.append((*along[:-1:together], along[-1]))
    return tuple(reversed(thinned))


def _cuts_in_memory(shape: Sequence[int], itemsize: int) -> tuple[tuple[int, ...], ...]:
    cuts = []
    for axis, length in enumerate(shape):
        bytes_per_index = itemsize * math.prod(shape[axis + 1 :])
        step = max(_PIECE_BYTES // bytes_per_index, 1)
        cuts.append((*range(0, length, step), length))
    return tuple(cuts)
