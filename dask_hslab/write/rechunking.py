"""Arrays as the tasks of a write see them, and giving one other blocks by way of the disk.

Turning maps into time series needs a part of every map for every series, so in memory it would hold all
the data. Here each block is cut up and spilled, and each new block is put together from its parts.
"""

from __future__ import annotations

import itertools
import math
import uuid
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from dask.highlevelgraph import HighLevelGraph
from numpy.typing import NDArray

from ..hints import Settings
from ..read.view import OBJECT_SIZE
from .aligning import Blocks, borders_of, largest, steps_between
from .budget import RESERVATIONS, block_limit
from .spill import Spilled, SpillStore

Box: TypeAlias = tuple[slice, ...]
_Borders: TypeAlias = Sequence[Sequence[int]]
_OnBox: TypeAlias = Callable[[Box, Any], Any]

# Below these sizes, handling a part costs more than moving its bytes, and then more than another pass.
_GOOD_PART, _SMALLEST_PART = 128 * 2**10, 16 * 2**10
_FEW_PARTS = 16


class Tasks(NamedTuple):
    """A graph, and for each of its keys that the writer waits for, the bytes that it stands for."""

    graph: HighLevelGraph
    weights: dict[Any, int]


@dataclass(frozen=True)
class BlockedArray:
    """`fetch` gives the block in a box, from the result of a task in the layer `name` of `graph`.

    A dask array has such a task for each block. Otherwise there is one for all, and `fetch` reads.
    """

    blocks: Blocks
    dtype: np.dtype[Any]
    graph: HighLevelGraph
    name: str
    fetch: Callable[[Box, Any], Any]
    task_per_block: bool = False

    def map(self, prefix: str, function: Callable[[Box, Any], Any], settings: Settings) -> Tasks:
        """Return tasks that each call `function` with a box and its block."""
        name = f"hslab-{prefix}-{uuid.uuid4().hex}"
        tasks: dict[Any, Any] = {}
        weights = {}
        spans = [map(slice, borders, borders[1:]) for borders in map(borders_of, self.blocks)]
        indices = np.ndindex(*map(len, self.blocks))
        for index, box in zip(indices, itertools.product(*spans), strict=True):
            size = math.prod(shape_of(box))
            if not size:
                continue
            origin: Hashable
            if self.task_per_block:  # the block is in memory before this task starts
                origin, reserved = (self.name, *index), 0
            else:
                origin, reserved = self.name, size * element_size(self.dtype)
            tasks[name, *index] = (partial(_run, function, self.fetch, box, reserved, settings), origin)
            weights[name, *index] = size * self.dtype.itemsize
        return Tasks(with_layer(self.graph, name, tasks, {self.name}), weights)


def _run(function: _OnBox, fetch: _OnBox, box: Box, reserved: int, settings: Settings, origin: Any) -> Any:
    with RESERVATIONS.for_block(reserved, settings) if reserved else nullcontext():
        return function(box, fetch(box, origin))


def with_layer(graph: HighLevelGraph, name: str, tasks: dict[Any, Any], inputs: set[str]) -> HighLevelGraph:
    return HighLevelGraph({**graph.layers, name: tasks}, {**graph.dependencies, name: inputs})


def shape_of(box: Box) -> tuple[int, ...]:
    return tuple(span.stop - span.start for span in box)


def element_size(dtype: np.dtype[Any]) -> int:
    """Return the bytes of memory that an element takes."""
    return OBJECT_SIZE if dtype.hasobject else max(dtype.itemsize, 1)


def spilled_block_size(total: int, settings: Settings) -> int:
    """Return the bytes of a block in rechunking `total` bytes. Larger blocks are cut into larger parts."""
    return min(max(settings.block_size, math.isqrt(total * _GOOD_PART)), block_limit(settings))


def rechunked(
    array: BlockedArray, blocks: Blocks, store: SpillStore, settings: Settings
) -> tuple[BlockedArray, dict[Any, int]]:
    """Return the array in other blocks, and keys that give None as its old blocks are spilled."""
    most_parts = max(largest(array.blocks) * element_size(array.dtype) // _SMALLEST_PART, _FEW_PARTS)
    milestones: dict[Any, int] = {}
    for step in steps_between(array.blocks, blocks, most_parts):
        old = [borders_of(sizes) for sizes in array.blocks]
        new = [borders_of(sizes) for sizes in step]
        graph, weights = array.map("spill", partial(_spill, store, new), settings)
        name = f"hslab-spilled-{uuid.uuid4().hex}"
        inputs = {key[0] for key in weights}
        graph = with_layer(graph, name, {name: (list, list(weights))}, inputs)
        if not milestones:
            milestones = {(f"done-{name}", *key[1:]): size for key, size in weights.items()}
            tasks = {done: (_nothing, key) for done, key in zip(milestones, weights, strict=True)}
            graph = with_layer(graph, f"done-{name}", tasks, inputs)
        gather = partial(_gather, store, old, new, array.dtype)
        array = replace(array, blocks=step, graph=graph, name=name, fetch=gather, task_per_block=False)
    return array, milestones


def _nothing(spilled: Spilled) -> None:
    return None


class _Overlap(NamedTuple):
    """Along one axis: the number of a block, and the `span` of a box that lies in it."""

    number: int
    span: slice


def _overlaps(span: slice, borders: Sequence[int]) -> Iterator[_Overlap]:
    for number in range(bisect_right(borders, span.start) - 1, bisect_left(borders, span.stop)):
        start, stop = max(borders[number], span.start), min(borders[number + 1], span.stop)
        yield _Overlap(number, slice(start - span.start, stop - span.start))


def _spill(store: SpillStore, new: _Borders, box: Box, block: NDArray[Any]) -> Spilled:
    """Spill the block's share of each new block that it touches, in C order."""
    spans = ([overlap.span for overlap in _overlaps(*pair)] for pair in zip(box, new, strict=True))
    return store.spill(np.ascontiguousarray(block[part]) for part in itertools.product(*spans))


def _gather(
    store: SpillStore, old: _Borders, new: _Borders, dtype: np.dtype[Any], box: Box, spilled: list[Spilled]
) -> NDArray[Any]:
    """Put a new block together. For each part, the numbers of its block and of itself add up axis by axis."""
    parts: list[tuple[int, int, Box]] = [(0, 0, ())]
    for span, before, after in zip(box, old, new, strict=True):
        own = bisect_right(after, span.start) - 1
        along = []
        for number, inside in _overlaps(span, before):
            # This old block was cut for `count` new ones, of which ours has the given `place`.
            first = bisect_right(after, before[number]) - 1
            count = bisect_left(after, before[number + 1]) - first
            place = own - first
            along.append((number, count, place, inside))
        parts = [
            (block * (len(before) - 1) + number, part * count + place, (*inner, inside))
            for block, part, inner in parts
            for number, count, place, inside in along
        ]
    values = np.empty(shape_of(box), dtype)
    for block, part, inner in parts:
        values[inner] = store.get(spilled[block], part)
    return values
